//! Kernels' names: whole for the API and the trace, short for the table.

/// A C++ symbol as its source would spell it. Any other name stays as it is.
#[cfg(feature = "cupti")]
pub(super) fn demangle(symbol: &str) -> String {
    use cpp_demangle::{DemangleOptions, Symbol};
    // The library also reads a bare type, and would turn a kernel called `f` into `float`.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    let options = DemangleOptions::new().no_return_type();
    let demangled = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    demangled.unwrap_or_else(|| symbol.to_owned())
}

#[cfg(not(feature = "cupti"))]
pub(super) fn demangle(symbol: &str) -> String {
    symbol.into()
}

/// A demangled name without its parameters and namespaces. Template arguments stay, since they
/// are often all that tells two kernels apart.
pub(super) fn shorten(name: &str) -> String {
    let name = without_parameters(name).replace("(anonymous namespace)::", "");
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut parts = name.split("::").peekable();
    let mut short = String::new();
    while let Some(part) = parts.next() {
        if parts.peek().is_none() {
            short += part;
        } else if part.ends_with(is_word) {
            short += part.trim_end_matches(is_word);
        } else {
            short = short + part + "::";
        }
    }
    short
}

fn without_parameters(name: &str) -> &str {
    if !name.ends_with(')') {
        return name;
    }
    let mut depth = 0;
    let opening = name.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    opening.filter(|at| *at > 0).map_or(name, |at| &name[..at])
}

#[cfg(all(test, feature = "cupti"))]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        for name in ["f", "i", "cast_bf16_f32", "_Znot a symbol", ""] {
            assert_eq!(demangle(name), name);
            assert_eq!(shorten(name), name);
        }
    }

    #[test]
    fn a_name_is_whole_when_demangled_and_keeps_its_template_arguments_when_short() {
        for (symbol, whole, short) in [
            ("_Z5saxpyfPKfPf", "saxpy(float, float const*, float*)", "saxpy"),
            ("_ZN3ntt4foldILi8EEEvPm", "ntt::fold<8>(unsigned long*)", "fold<8>"),
            ("_ZN12_GLOBAL__N_14hashEPFviE", "(anonymous namespace)::hash(void (*)(int))", "hash"),
            (
                "_ZN7cutlass6KernelIN4gemm4TileILi64EEEEEvNT_6ParamsE",
                "cutlass::Kernel<gemm::Tile<64> >(gemm::Tile<64>::Params)",
                "Kernel<Tile<64> >",
            ),
        ] {
            assert_eq!(demangle(symbol), whole);
            assert_eq!(shorten(whole), short);
        }
    }
}
