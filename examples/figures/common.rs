//! The examples' work to time, and the ways that the rigs measure it.

#[path = "../common/mod.rs"]
mod work;

use std::time::Instant;

pub use work::*;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs the ways in turn, from a different one each round, and gives the median of what each gave.
pub fn interleave<const N: usize>(
    rounds: usize,
    ways: [&mut dyn FnMut() -> AnyResult<f64>; N],
) -> AnyResult<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..rounds {
        for way in (0..N).map(|offset| (round + offset) % N) {
            samples[way].push(ways[way]()?);
        }
    }
    Ok(samples.map(median))
}

/// The mean time of a call to `work`, in nanoseconds.
#[inline(always)]
pub fn nanos_each(calls: u32, mut work: impl FnMut() -> AnyResult) -> AnyResult<f64> {
    let start = Instant::now();
    for _ in 0..calls {
        work()?;
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(calls))
}

/// The process's resident memory in MiB, on Linux.
pub fn resident_mib() -> AnyResult<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let (_, rest) = status.split_once("VmRSS:").ok_or("no VmRSS")?;
    Ok(rest.split_whitespace().next().ok_or("no VmRSS")?.parse::<f64>()? / 1024.0)
}

/// Those of a rig's parts that are `wanted` by name, or all of them if none is.
pub fn chosen<F: Copy>(
    parts: &[(&'static str, F)],
    wanted: &[String],
) -> AnyResult<Vec<(&'static str, F)>> {
    let names: Vec<&str> = parts.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(format!("no section {unknown}; this build has {}", names.join(", ")).into());
    }
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    Ok(parts.iter().copied().filter(|(name, _)| is_wanted(name)).collect())
}
