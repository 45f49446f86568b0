//! The manual. These modules hold no code.
//!
//! If you are new to GPU timing, begin with [`events`].

/// Makes a module of each page in `docs/`. Its examples are tested if the condition after `if`
/// holds. `links.md` comes first, so that its definitions of links win over the page's own.
macro_rules! pages {
    ($($module:ident = $file:literal $(if $tested:meta)?;)*) => {$(
        #[cfg_attr(
            any(not(doctest), all($($tested)?)),
            doc = concat!(include_str!("manual/links.md"), "\n", include_str!(concat!("../docs/", $file)))
        )]
        pub mod $module {}
    )*};
}

pages! {
    bench = "bench.md";
    check = "check.md";
    development = "development.md";
    events = "events.md";
    existing_programs = "existing-programs.md" if feature = "tracing";
    figures = "figures.md";
    kernel_clock = "kernel-clock.md";
    kernels = "kernels.md" if feature = "cupti";
    opencl = "opencl.md" if feature = "opencl";
    other_streams = "other-streams.md" if feature = "hip";
    profiler = "profiler.md" if feature = "profile";
    real_runs = "real-runs.md";
    // Never tested here: it quotes `examples/recipes` without the imports, and the suite runs those.
    recipes = "recipes.md" if any();
    saved_results = "saved-results.md";
    suite = "suite.md" if feature = "suite";
    wall_time = "wall-time.md";
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
