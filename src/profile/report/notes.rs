//! The words for each note.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Coverage, Partial, Row};
use crate::backend::kernels::Overhead;
use crate::output::duration::display;
use crate::output::text::OneLine;
use crate::profile::model::{
    InFlightScopes, Kind, LeftOut, Limit, MOST_NAMED, Note, Overlap, Reason, UnfinishedScope,
};

const OVERLAPPED: &str = "streams overlapped: a scope's time includes waiting for other streams, so \
    shares can pass 100% and are not what removing a stage would save; on CUDA, kernel mode \
    (GPU_TIMER=kernels) divides up the wall time";

/// The lines that a note adds under the table of these rows.
pub(super) fn lines(note: &Note, rows: &[Row]) -> Vec<String> {
    match note {
        Note::Skipped { calls: 0, .. }
        | Note::Sampled { one_in: 1 }
        | Note::Pending(0)
        | Note::OutOfOrder(0)
        | Note::Overlap(Overlap::None) => Vec::new(),
        Note::Skipped { calls, only_skipped } => vec![skipped(*calls, only_skipped)],
        Note::Sampled { one_in } => sampled(*one_in, rows),
        Note::Window { after, length } => {
            vec![format!("window: {} of the run, from {} on", display(*length), display(*after))]
        }
        Note::Cut => vec!["a scope that was open at either end of the window is no call".into()],
        Note::TracePart { is_latest, length } => {
            let part = if *is_latest { "latest" } else { "first" };
            vec![format!("the trace covers only the {part} {}", display(*length))]
        }
        Note::WholeTrace => vec!["the trace covers the whole window".into()],
        Note::Strays(labels) => strays(labels, rows).into_iter().collect(),
        Note::Pending(count) => vec![format!("not finished yet: {count}")],
        Note::Unfinished(scopes) => unfinished(scopes),
        Note::ReplaysMayBeMissing => vec![
            "replays may be missing: the read could not wait for one graph; \
             to be sure of them, synchronize its stream first"
                .into(),
        ],
        Note::OutOfOrder(count) => vec![format!(
            "closed out of order: {count} (as across an `.await`, where a scope takes in other \
             tasks' work)"
        )],
        Note::Overlap(Overlap::Streams) => vec![OVERLAPPED.into()],
        Note::Overlap(Overlap::PastQueues(queues)) => vec![
            OVERLAPPED.into(),
            format!(
                "more streams were busy than the card has hardware queues ({queues}, set by \
                 CUDA_DEVICE_MAX_CONNECTIONS): timed events made them run in turn, which slows the \
                 program; kernel mode records no events"
            ),
        ],
        Note::LeftOut(left_out) => vec![left_out.to_string()],
        Note::Fault(error) => vec![format!("fault: {error}")],
        Note::InFlight { streams, has_more } => in_flight(streams, *has_more),
        Note::KernelMode { other_launcher, untraced_nodes, cut_copies, estimates, overhead } => {
            let mut lines = Vec::from_iter(other_launcher.as_deref().map(launched_elsewhere));
            lines.extend(kernel_mode(*untraced_nodes, *cut_copies, *estimates));
            lines.push(own_cost(*overhead));
            lines
        }
    }
}

/// What a comparison says of two runs that are not covered alike.
pub(super) fn differences(before: &Coverage, now: &Coverage) -> Vec<String> {
    let mut lines = Vec::new();
    if before.skipped_calls != now.skipped_calls {
        lines.push(format!(
            "the baseline skipped {}, and this run {}",
            first_calls(before.skipped_calls),
            first_calls(now.skipped_calls)
        ));
    }
    if before.sampled_one_in != now.sampled_one_in {
        lines.push(format!(
            "the baseline timed 1 in {} outermost scopes, and this run 1 in {}",
            before.sampled_one_in, now.sampled_one_in
        ));
    }
    for (run, count, change) in
        [("the baseline", before.left_out, "new"), ("this run", now.left_out, "gone")]
    {
        if count > 0 {
            lines.push(format!(
                "{run} left out {count} of its calls or launches, so a row may only seem {change}"
            ));
        }
    }
    if let Some(fault) = &before.fault {
        lines.push(format!("the baseline ended early, at a fault: {}", OneLine(fault)));
    } else if let Some(cause) = before.partial {
        lines.push(format!("the baseline is a {}", partial(cause)));
    }
    lines
}

pub(super) fn partial(cause: Partial) -> String {
    let cause = match cause {
        Partial::Fault => "the run had a fault",
        Partial::Ended => "the program ended before the window did",
        Partial::Exit => "the program called `exit`",
        Partial::Panic => "the program panicked",
        Partial::Running => "the program was still running",
    };
    format!("partial profile: {cause}")
}

/// What a run skipped, to follow the word `skipped`.
fn first_calls(calls: u64) -> String {
    match calls {
        0 => "no call".into(),
        1 => "the first call".into(),
        _ => format!("the first {calls} calls"),
    }
}

fn list(labels: &[Arc<str>], most: usize) -> String {
    let mut labels: Vec<&str> = labels.iter().map(|label| &**label).collect();
    if labels.len() > most {
        labels.splice(most.., ["and more"]);
    }
    OneLine(&labels.join(", ")).to_string()
}

fn skipped(calls: u64, only_skipped: &[Arc<str>]) -> String {
    let calls = first_calls(calls);
    let which = if only_skipped.is_empty() { "" } else { ", which left nothing of " };
    format!("skipped {calls} of each outermost scope{which}{}", list(only_skipped, 8))
}

fn strays(labels: &[Arc<str>], rows: &[Row]) -> Option<String> {
    let mut labels = labels.to_vec();
    labels.retain(|label| rows.iter().any(|row| row.label() == &**label));
    let names = list(&labels, MOST_NAMED);
    let line = format!(
        "outermost rows with calls inside a scope that began outside this profile: {names}"
    );
    (!labels.is_empty()).then_some(line)
}

fn sampled(one_in: u32, rows: &[Row]) -> Vec<String> {
    let mut lines = vec![format!(
        "sampled 1 in {one_in} outermost scopes; calls and totals are of those alone"
    )];
    if rows.iter().any(|row| row.kind() == Kind::Unscoped) {
        lines.push("launches in no scope are not sampled, so their share is too high".into());
    }
    lines
}

fn unfinished(scopes: &[UnfinishedScope]) -> Vec<String> {
    let line = |UnfinishedScope { stream, path, age, is_open }: &UnfinishedScope| {
        let state = if *is_open { "is still open" } else { "has not finished" };
        format!("{}: {} {state} after {}", OneLine(stream), OneLine(path), display(*age))
    };
    let mut lines: Vec<_> = scopes.iter().take(MOST_NAMED).map(line).collect();
    if scopes.len() > MOST_NAMED {
        lines.push(format!("and later scopes on {} more streams", scopes.len() - MOST_NAMED));
    }
    lines
}

fn in_flight(streams: &[InFlightScopes], has_more: bool) -> Vec<String> {
    let line = |InFlightScopes { stream, paths }: &InFlightScopes| {
        format!("in flight at the fault on {}: {}", OneLine(stream), OneLine(&paths.join(", ")))
    };
    let mut lines: Vec<_> = streams.iter().map(line).collect();
    // A fault takes with it the readings that nobody has collected yet.
    if has_more {
        lines.push(
            "there were more, and the first may have finished before the fault, unread".into(),
        );
    } else if streams.iter().flat_map(|stream| &stream.paths).count() > 1 {
        lines.push("the first of these may have finished before the fault, unread".into());
    }
    lines
}

fn launched_elsewhere(thread: &str) -> String {
    format!(
        "most launches came from a thread with no scopes, such as `{}`: to put them in a scope, \
         take `Parent::current()` in it, and `enter` that on the thread that launches",
        OneLine(thread)
    )
}

fn kernel_mode(untraced_nodes: u64, cut_copies: u64, estimates: u64) -> Vec<String> {
    let mut lines = Vec::new();
    if untraced_nodes > 0 {
        lines.push(format!(
            "graph nodes with no known capture: {untraced_nodes} (as in an earlier, child or \
             updated graph); they are under the scope around the launch, or in no scope"
        ));
    }
    if cut_copies > 0 {
        lines.push(format!(
            "copies that may read too long: {cut_copies} (CUPTI's end was wrong, so each ends \
             where the next work on its stream begins)"
        ));
    }
    if estimates > 0 {
        lines.push(format!(
            "busy times that are estimates: {estimates} (a kernel overlapped so many others that \
             they had been summed up already)"
        ));
    }
    lines
}

fn own_cost(overhead: Option<Overhead>) -> String {
    let Some(Overhead { call, record, .. }) = overhead else {
        return "`profiler` lacks CUPTI's part, which could not be measured at set-up: it is in the \
                driver's calls"
            .into();
    };
    let [launch, call] = [call + record, call].map(|nanos| display(Duration::from_nanos(nanos)));
    format!(
        "`profiler` is an estimate: tracing added {launch} to a launch at set-up, and {call} to other driver calls"
    )
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.reason {
            Reason::Over(Limit::LabelLength) => "labels cut",
            Reason::Over(Limit::KernelNames) => "launches under `(other names)`",
            Reason::Over(Limit::History) => "host events forgotten",
            Reason::Dropped => "records dropped",
            Reason::Over(Limit::TraceEvents) | Reason::Unplaced => "left out of the trace",
            _ => "left out",
        };
        write!(f, "{what}: {} (", self.count)?;
        match self.reason {
            Reason::Over(limit) => {
                write!(f, "Limit::{limit:?} is {}", self.limit.unwrap_or_default())
            }
            Reason::SplitByCapture => f.write_str(
                "only one end in a graph capture, a broken capture, or any capture on HIP",
            ),
            Reason::Overlapped => f.write_str("two copies of a graph ran at once"),
            Reason::NotExited => f.write_str("a span was not exited on the thread that entered it"),
            Reason::Failed => f.write_str("the device or the driver failed"),
            Reason::Dropped => {
                f.write_str("CUPTI had no room, or they could not be read or matched to a launch")
            }
            Reason::Unfinished => f.write_str("kernels or copies that had not ended"),
            Reason::Incomplete => f.write_str("calls that lost a record of what they launched"),
            Reason::Unplaced => {
                f.write_str("the device's clock could not be tied to the host's in time")
            }
        }?;
        f.write_str(")")
    }
}
