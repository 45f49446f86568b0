//! Kernels' names, as their source spells them.

/// A C++ or Rust symbol as its source would spell it. Any other name stays as it is. Rust's keep
/// their hashes, which can be all that tells two instances of a generic kernel apart.
#[cfg(feature = "cupti")]
pub(super) fn demangle(symbol: &str) -> String {
    use cpp_demangle::{DemangleOptions, Symbol};
    let symbol = without_module(symbol).unwrap_or(symbol);
    // The libraries also read names with no prefix, and would turn a kernel called `f` into `float`.
    if symbol.starts_with('_')
        && let Ok(rust) = rustc_demangle::try_demangle(symbol)
    {
        return rust.to_string();
    }
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    let options = DemangleOptions::new().no_return_type();
    let demangled = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    demangled.unwrap_or_else(|| symbol.to_owned())
}

/// In relocatable device code, nvcc puts an id of the file, after its length, before a local symbol.
#[cfg(feature = "cupti")]
fn without_module(symbol: &str) -> Option<&str> {
    let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
    rest.get(length.parse().ok()?..)?.strip_prefix('_')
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
        for name in ["f", "i", "cast_bf16_f32", "_Znot a symbol", "RNvC1a1b", "__nv_static_9_k", ""]
        {
            assert_eq!(demangle(name), name);
        }
    }

    #[test]
    fn a_name_is_whole_when_demangled() {
        for (symbol, whole) in [
            ("_Z5saxpyfPKfPf", "saxpy(float, float const*, float*)"),
            ("_ZN3ntt4foldILi8EEEvPm", "ntt::fold<8>(unsigned long*)"),
            ("_ZN12_GLOBAL__N_14hashEPFviE", "(anonymous namespace)::hash(void (*)(int))"),
            ("__nv_static_30__f5235e80_9_my_ntt_cu_d589cb60__ZN1a3st2EPf", "a::st2(float*)"),
            ("_ZN6prover3ntt4fold17h0196d7a5f3fb16a0E", "prover::ntt::fold::h0196d7a5f3fb16a0"),
            (
                "_RINvNtCs2aGwRIcy7Al_6prover3ntt4foldyKj8_EB4_",
                "prover[194d815487b6cd5b]::ntt::fold::<u64, 8usize>",
            ),
            (
                "_ZN7cutlass6KernelIN4gemm4TileILi64EEEEEvNT_6ParamsE",
                "cutlass::Kernel<gemm::Tile<64> >(gemm::Tile<64>::Params)",
            ),
        ] {
            assert_eq!(demangle(symbol), whole);
        }
    }
}
