//! Kernels' names, as their source spells them.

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

#[cfg(all(test, feature = "cupti"))]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        for name in ["f", "i", "cast_bf16_f32", "_Znot a symbol", ""] {
            assert_eq!(demangle(name), name);
        }
    }

    #[test]
    fn a_name_is_whole_when_demangled() {
        for (symbol, whole) in [
            ("_Z5saxpyfPKfPf", "saxpy(float, float const*, float*)"),
            ("_ZN3ntt4foldILi8EEEvPm", "ntt::fold<8>(unsigned long*)"),
            ("_ZN12_GLOBAL__N_14hashEPFviE", "(anonymous namespace)::hash(void (*)(int))"),
            (
                "_ZN7cutlass6KernelIN4gemm4TileILi64EEEEEvNT_6ParamsE",
                "cutlass::Kernel<gemm::Tile<64> >(gemm::Tile<64>::Params)",
            ),
        ] {
            assert_eq!(demangle(symbol), whole);
        }
    }
}
