//! `after=` and `for=`: a thread that profiles one stretch of the run.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::outputs::Outputs;
use super::profiling::{Background, End, Profiling};
use super::words::Words;
use crate::output::duration::display;
use crate::output::stderr;
use crate::profile::Profiler;
use crate::profile::collect::Read;
use crate::profile::model::Note;
use crate::profile::report::Partial;

#[derive(Debug)]
pub(super) struct Window {
    thread: Background<Stage>,
    set_up: Instant,
    has_end: bool,
}

/// How far the thread got.
#[derive(Debug)]
enum Stage {
    Before(Box<Outputs>),
    Open(Profiling, Instant),
    /// A failure has been told.
    Over(io::Result<()>),
}

impl Window {
    /// With no `after=` it is open as this returns.
    pub(super) fn start(
        words: &Words,
        profiler: Arc<Profiler>,
        outputs: Outputs,
    ) -> io::Result<Self> {
        let Words { after, length, every, kernels, .. } = *words;
        let set_up = Instant::now();
        let opened = profiler.clone();
        let open = move |outputs| -> io::Result<_> {
            Ok(Stage::Open(Profiling::start(opened.clone(), outputs, every)?, Instant::now()))
        };
        let after = after.unwrap_or_default();
        let first = if after.is_zero() { open(outputs)? } else { Stage::Before(Box::new(outputs)) };
        if kernels {
            crate::backend::find_tracer().map_err(io::Error::other)?;
        }
        let thread = Background::start(move |sleep| {
            let stage = match first {
                Stage::Before(outputs) if sleep(after) => open(*outputs).unwrap_or_else(|error| {
                    over(Err(io::Error::other(format!("the window did not open: {error}"))))
                }),
                stage => stage,
            };
            match stage {
                Stage::Open(profiling, opened) if length.is_some_and(sleep) => {
                    let stage = over(close(profiling, set_up, opened, false, End::Drop));
                    profiler.empty();
                    stage
                }
                stage => stage,
            }
        })?;
        Ok(Self { thread, set_up, has_end: length.is_some() })
    }

    /// For when the program ends. A failure that the thread has told is given only to `finish`.
    pub(super) fn finish(self, end: End) -> io::Result<()> {
        match self.thread.stop()? {
            Stage::Before(outputs) => {
                let time = display(self.set_up.elapsed());
                stderr::tell(format_args!(
                    "the program ended after {time}, before the window began"
                ));
                outputs.write_last(&Profiler::new().instance().report(Read::Finished))
            }
            Stage::Open(profiling, opened) => {
                close(profiling, self.set_up, opened, self.has_end, end)
            }
            Stage::Over(result) if end == End::Finish => result,
            Stage::Over(_) => Ok(()),
        }
    }
}

/// The program may go on for days, so a failure is told at once.
fn over(result: io::Result<()>) -> Stage {
    Stage::Over(result.inspect_err(|error| stderr::tell(error)))
}

fn close(
    profiling: Profiling,
    set_up: Instant,
    opened: Instant,
    is_early: bool,
    end: End,
) -> io::Result<()> {
    let note = Note::Window { after: opened - set_up, length: opened.elapsed() };
    profiling.finish(end, |report| {
        report.add_note(&note);
        if is_early {
            report.mark_partial(Partial::Ended);
        }
    })
}
