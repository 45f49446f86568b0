//! The manual. These modules hold no code.
//!
//! - Time something: [`events`]
//! - Find what holds a program up: [`wall_time`]
//! - Profile in production: [`profiler`], [`traces`], [`recipes`]
//! - Benchmark a kernel, and catch regressions: [`mod@bench`], [`suite`]
//! - Look inside a kernel: [`kernel_clock`]
//! - Other libraries and back ends: [`existing_programs`], [`other_streams`], [`opencl`], [`check`]
//! - Reference: [`GPU_TIMER`](environment), [`kernels`], [`limits`], [`saved_results`], [`figures`],
//!   [`development`]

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
    environment = "environment.md";
    events = "events.md";
    existing_programs = "existing-programs.md" if feature = "tracing";
    figures = "figures.md";
    kernel_clock = "kernel-clock.md";
    kernels = "kernels.md";
    limits = "limits.md" if feature = "profile";
    opencl = "opencl.md" if feature = "opencl";
    other_streams = "other-streams.md";
    profiler = "profiler.md" if feature = "profile";
    // Never tested here: it quotes `examples/recipes` in part, and the suite runs those.
    recipes = "recipes.md" if any();
    saved_results = "saved-results.md";
    suite = "suite.md" if feature = "suite";
    traces = "traces.md";
    wall_time = "wall-time.md" if feature = "cupti";
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
