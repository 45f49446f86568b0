//! The rigs that measure what `docs/figures.md` states:
//! `cargo run --release --example figures -- RIG [PART]...`.
//!
//! A build has the rigs and parts that its features allow. With no part named, a rig runs them all.

#[cfg(feature = "suite")]
mod bench;
mod common;
mod kernel_clock;
#[cfg(feature = "opencl")]
mod opencl;
mod overhead;
#[cfg(feature = "cupti")]
mod wall;

use std::process::ExitCode;

use common::AnyResult;

/// A name, and a function that takes the arguments after it.
type Rig = (&'static str, fn(&[String]) -> AnyResult);

const RIGS: &[Rig] = &[
    ("overhead", overhead::run),
    #[cfg(feature = "suite")]
    ("bench", bench::run),
    ("kernel_clock", kernel_clock::run),
    #[cfg(feature = "opencl")]
    ("opencl", opencl::run),
    #[cfg(feature = "cupti")]
    ("wall", wall::run),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[String]) -> AnyResult {
    let names: Vec<&str> = RIGS.iter().map(|(name, _)| *name).collect();
    let usage = || format!("name a rig; this build has {}", names.join(", "));
    let (wanted, parts) = arguments.split_first().ok_or_else(usage)?;
    let (_, rig) = RIGS.iter().find(|(name, _)| name == wanted).ok_or_else(usage)?;
    rig(parts)
}
