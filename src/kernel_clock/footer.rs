//! The lines below a report's table: how it was measured, and what to beware of.

use super::{LeftOut, Report, Row};
use crate::output::duration::display;
use crate::output::summary::from_nanos;
use crate::output::text::OneLine;

/// What an empty region costs, where no warp has measured that.
const USUAL_EMPTY_CYCLES: u64 = 60;
/// The part of a warp's life that the timer may take without a warning.
const HEAVY: f64 = 0.1;
/// A sample of fewer blocks says little about the others.
const FEW_BLOCKS: u64 = 30;

pub(super) fn lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(sample(report));
    lines.extend(unusual_first_block(report));
    lines.extend(spread(report));
    if report.rows.iter().any(|row| row.calls > 0) || report.nanos_per_cycle.is_some() {
        lines.extend(clock(report));
        lines.extend(overhead(report));
    }
    let empty_cycles = report.empty_cycles.unwrap_or(USUAL_EMPTY_CYCLES);
    let called = report.rows.iter().filter(|row| row.calls > 0);
    lines.extend(called.flat_map(|row| cautions(row, empty_cycles)));
    lines.extend(report.left_out.iter().map(LeftOut::to_string));
    lines
}

fn sample(&Report { one_in, blocks, .. }: &Report) -> Option<String> {
    let advice = match blocks {
        1..FEW_BLOCKS => "; so few may not be typical, so lower `sample_one_in`",
        _ => "",
    };
    (one_in > 1).then(|| {
        format!(
            "a sample of one block in {one_in}: calls, cycles and totals are of the {blocks} that \
             recorded{advice}"
        )
    })
}

fn spread(&Report { is_spread_sampled, blocks, .. }: &Report) -> Option<String> {
    is_spread_sampled.then(|| {
        format!(
            "the last four columns are of a sample of {blocks} blocks, and the others of all; \
             `full_spread` finds a single slow block"
        )
    })
}

/// Block 0 is in every sample, and is the block that kernels most often give extra work.
fn unusual_first_block(report: &Report) -> Option<String> {
    let Report { one_in, blocks, first_block_share: share, .. } = *report;
    (one_in > 1 && share > 0.01 && share * blocks as f64 > 4.0).then(|| {
        format!(
            "block 0 has {:.0}% of the sample's cycles; work that only it does counts {one_in} \
             times too much in the shares",
            share * 100.0
        )
    })
}

fn clock(report: &Report) -> Vec<String> {
    let Some(nanos_per_cycle) = report.nanos_per_cycle else {
        return vec![match report.clock_stood_still {
            true => "no times: %globaltimer stood still, so cycles cannot be converted".into(),
            false => "no times: no warp ran for a tick of %globaltimer".into(),
        }];
    };
    let mut lines = vec![format!("measured clock: {:.0} MHz", 1e3 / nanos_per_cycle)];
    if report.rate_error > 0.01 {
        let percent = report.rate_error * 100.0;
        lines.push(format!(
            "times may be {percent:.0}% off: the warps ran for few ticks of %globaltimer"
        ));
    }
    if let Some(cycles) = report.empty_cycles {
        let time = display(from_nanos(cycles as f64 * nanos_per_cycle));
        lines.push(format!("an empty region costs {cycles} cycles ({time:.3})"));
    }
    lines
}

fn overhead(report: &Report) -> Vec<String> {
    let Some(part) = report.overhead else {
        return vec![
            "the timer's own cost is unknown: measuring it takes a whole warp of the first block \
             that ends its `Timer` together"
                .into(),
        ];
    };
    let warp = if report.one_in > 1 { "recording warp" } else { "warp" };
    let (at_least, because) = match report.rows.iter().any(|row| row.partial_calls > 0) {
        true => ("at least ", "; calls by part of a warp cost more"),
        false => ("", ""),
    };
    let mut lines = vec![format!(
        "the timer took {at_least}{:.1}% of a {warp}'s life, set-up and hand-over included{because}",
        part * 100.0
    )];
    if part > HEAVY {
        lines.push(format!("warning: {}", advice(part, report.one_in)));
    }
    lines
}

fn advice(part: f64, one_in: u32) -> &'static str {
    // The blocks outside the sample live for about the rest of a recording warp's life.
    let of_all_warps = part / (1.0 + f64::from(one_in - 1) * (1.0 - part));
    if one_in == 1 {
        "the timer changes this kernel; use sampling, as in \
         `Recorder::builder(..).sample_one_in(64)`, or time longer regions"
    } else if of_all_warps > HEAVY {
        "the timer changes this kernel; use sparser sampling, with a higher `sample_one_in`"
    } else {
        "these warps are so short that even with sampling the timer can slow the kernel; compare \
         it with a build that has GPU_TIMER_OFF"
    }
}

fn cautions(row: &Row, empty_cycles: u64) -> impl Iterator<Item = String> {
    let Row { calls, partial_calls, cycles, .. } = row;
    let label = OneLine(&row.label);
    let partial = (*partial_calls > 0).then(|| {
        format!(
            "{label}: {partial_calls} of {calls} calls were by part of a warp (divergent lanes); \
             such calls can overlap"
        )
    });
    // An empty region reads longer than its cheapest cost, while other warps take their turns.
    let empty = (cycles / calls / 2 < empty_cycles).then(|| {
        format!(
            "{label}: almost empty; if the compiler moved its work out, hold it with \
             `gpu_timer::pin`"
        )
    });
    partial.into_iter().chain(empty)
}
