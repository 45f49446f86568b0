//! The profiler's folders import only those below them.

use std::path::{Path, PathBuf};

/// From the top down.
const LAYERS: [&str; 6] = ["env", "collect", "record", "source", "report", "model"];

/// A module's own file, and those in its folder.
fn files(module: &Path) -> Vec<PathBuf> {
    let inner = module.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let inner =
        inner.filter(|path| path.is_file()).flat_map(|path| files(&path.with_extension("")));
    inner.chain([module.with_extension("rs")]).collect()
}

#[test]
fn no_module_of_the_profiler_imports_one_above_it() {
    let profile = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/profile");
    for (depth, layer) in LAYERS.into_iter().enumerate() {
        for file in files(&profile.join(layer)) {
            let text = std::fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for line in code {
                // A path through the root's re-exports, or a list of paths, could hide its layer.
                for path in line.split("crate::profile::").skip(1) {
                    let is_below = LAYERS[depth..].iter().any(|layer| path.starts_with(layer));
                    assert!(is_below || layer == "env", "{file:?}: {line}");
                }
                let is_above = |above: &&str| line.contains(&format!("super::{above}::"));
                assert!(!LAYERS[..depth].iter().any(is_above), "{file:?}: {line}");
            }
        }
    }
}
