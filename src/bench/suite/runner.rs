//! Running the cases: one's failure does not stop the others, and a change is measured again.

use std::panic::{AssertUnwindSafe, catch_unwind};

use indicatif::{ProgressBar, ProgressStyle};

use super::baseline::{Baseline, Finding};
use super::case::SuiteCase;
use super::name::Name;
use super::results::{Outcome, Timing};
use crate::bench::Bench;
use crate::output::change::Verdict;
use crate::timer::GpuTimer;

/// How many more times a change has to show before it counts.
const CONFIRMATIONS: usize = 2;

pub(super) struct Row<'a> {
    pub name: &'a Name,
    pub outcome: Outcome,
    /// `None` without a baseline or a time.
    pub finding: Option<Finding>,
}

pub(super) struct Runner<'a> {
    bench: &'a Bench,
    /// Whether the stream can no longer be used, as after a fault.
    is_lost: bool,
}

impl<'a> Runner<'a> {
    pub(super) fn new(bench: &'a Bench) -> Self {
        Self { bench, is_lost: false }
    }

    pub(super) fn run(&mut self, case: &mut SuiteCase<'_>) -> Outcome {
        if self.is_lost {
            return Outcome::NotRun;
        }
        let result = catch_unwind(AssertUnwindSafe(|| (case.measure)(self.bench.clone())));
        // Waiting here also pins a late fault on the case that caused it.
        let health = GpuTimer::start(&self.bench.0.timeline).elapsed();
        self.is_lost = health.is_err();
        match (result, health) {
            (Ok(Ok(measured)), Ok(_)) => Outcome::Measured(Box::new(Timing::new(&measured))),
            (Ok(Ok(_)), Err(error)) => Outcome::Failed(error.to_string()),
            (Ok(Err(error)), _) => Outcome::Failed(format!("{error:#}")),
            (Err(panic), _) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                Outcome::Failed(format!("panicked: {}", text.unwrap_or("with no message")))
            }
        }
    }
}

pub(super) fn measure<'a>(
    bench: &Bench,
    cases: &'a mut [SuiteCase<'_>],
    baseline: Option<&Baseline>,
) -> Vec<Row<'a>> {
    // It draws on stderr, and only if that is a terminal.
    let progress = ProgressBar::new(cases.len() as u64);
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}");
    progress.set_style(style.expect("the template is valid"));
    let mut runner = Runner::new(bench);
    let mut run = |case: &mut SuiteCase<'_>| {
        progress.set_message(case.name.to_string());
        // The bar skips draws that come quickly, and would name the case before a slow one.
        progress.force_draw();
        let outcome = runner.run(case);
        progress.inc(1);
        outcome
    };
    let finding = |name: &Name, outcome: &Outcome| Some(baseline?.finding(name, outcome.timing()?));
    let verdict = |name: &Name, outcome: &Outcome| finding(name, outcome)?.verdict();

    let mut outcomes: Vec<_> = cases.iter_mut().map(&mut run).collect();
    // The second tries wait until every case has had its first, so a brief disturbance has passed.
    let mut suspects: Vec<_> = (0..cases.len()).collect();
    for _ in 0..CONFIRMATIONS {
        suspects.retain(|index| {
            let case = &mut cases[*index];
            let outcome = &mut outcomes[*index];
            let before = verdict(&case.name, outcome);
            if before.is_none_or(|verdict| verdict == Verdict::Unchanged) {
                return false;
            }
            progress.inc_length(1);
            match run(case) {
                Outcome::NotRun => return false,
                again => *outcome = again,
            }
            verdict(&case.name, outcome) == before
        });
    }
    progress.finish_and_clear();

    let rows = cases.iter().zip(outcomes).enumerate().map(|(index, (case, outcome))| {
        let is_confirmed = suspects.binary_search(&index).is_ok();
        let finding = finding(&case.name, &outcome).map(|finding| match finding {
            Finding::Judged(change, Verdict::Faster | Verdict::Slower) if !is_confirmed => {
                Finding::Unconfirmed(change)
            }
            finding => finding,
        });
        Row { name: &case.name, outcome, finding }
    });
    rows.collect()
}

impl Row<'_> {
    pub(super) fn timing(&self) -> Option<&Timing> {
        self.outcome.timing()
    }

    pub(super) fn verdict(&self) -> Option<Verdict> {
        self.finding?.verdict()
    }

    pub(super) fn is_unconfirmed(&self) -> bool {
        matches!(self.finding, Some(Finding::Unconfirmed(_)))
    }
}
