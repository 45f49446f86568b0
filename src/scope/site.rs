//! Where in the caller's source a scope stands.

/// What a log record says of its origin.
#[derive(Clone, Copy)]
pub struct Site {
    /// The log target.
    pub target: &'static str,
    /// The caller's module, where it is known.
    pub module: Option<&'static str>,
    /// The caller's file.
    pub file: &'static str,
    /// The caller's line.
    pub line: u32,
}

/// The name, within `module`, of the function that the item `inner` is declared in.
pub fn function_name<F>(inner: F, module: &str) -> &'static str {
    let path = std::any::type_name_of_val(&inner);
    let path = path.rsplit_once("::").map_or(path, |(outer, _)| outer);
    let path = path.trim_end_matches("::{{closure}}");
    path.strip_prefix(module).and_then(|rest| rest.strip_prefix("::")).unwrap_or(path)
}
