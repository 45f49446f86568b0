//! Kernels' names, short enough for a table.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_its_template_arguments() {
        for (whole, short) in [
            ("", ""),
            ("cast_bf16_f32", "cast_bf16_f32"),
            ("saxpy(float, float const*, float*)", "saxpy"),
            ("ntt::fold<8>(unsigned long*)", "fold<8>"),
            ("(anonymous namespace)::hash(void (*)(int))", "hash"),
            ("cutlass::Kernel<gemm::Tile<64> >(gemm::Tile<64>::Params)", "Kernel<Tile<64> >"),
        ] {
            assert_eq!(shorten(whole), short);
        }
    }
}
