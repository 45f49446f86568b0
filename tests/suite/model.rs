//! Random calls and failures, against a plain model of the timer's rules.

use std::time::Duration;

use gpu_timer::{Error, GpuTimer};

use crate::rig::*;

on_stand_in!(random_calls_follow_the_rules);

/// Kernels come in whole units, far longer than the calls between them.
const UNIT: Duration = ms(100);

/// Times are in units of work queued since the test began.
#[derive(Clone, Copy, Debug)]
enum Model {
    NotStarted,
    Failed,
    Running { begin: u32 },
    Stopped { begin: u32, end: u32, read: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Units(u32),
    NotYet,
    NotStarted,
    StillRunning,
    Failed,
}

impl From<Result<Option<Duration>, Error>> for Answer {
    fn from(result: Result<Option<Duration>, Error>) -> Self {
        match result {
            Ok(Some(reading)) => Self::Units(reading.div_duration_f64(UNIT).round() as u32),
            Ok(None) => Self::NotYet,
            Err(Error::NotStarted) => Self::NotStarted,
            Err(Error::StillRunning) => Self::StillRunning,
            Err(Error::Driver { .. }) => Self::Failed,
            Err(other) => panic!("{other}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Restart,
    Stop,
    Elapsed,
    TryElapsed,
    Lap,
    Take,
}

impl Call {
    fn on_timer(self, timer: &mut GpuTimer, rig: &Rig) -> Option<Answer> {
        match self {
            Self::Restart => timer.restart(&rig.stream),
            Self::Stop => timer.stop(),
            Self::Elapsed => return Some(timer.elapsed().map(Some).into()),
            Self::TryElapsed => return Some(timer.try_elapsed().into()),
            Self::Lap => return Some(timer.lap().map(Some).into()),
            Self::Take => return Some(timer.take().map(Some).into()),
        }
        None
    }

    /// `queued` and `done` are how much work has been queued and how much has run.
    fn on_model(
        self,
        model: Model,
        queued: u32,
        done: u32,
        fails: bool,
    ) -> (Model, Option<Answer>) {
        use {Call::*, Model::*};
        let (next, answer) = match (self, model) {
            (Restart, _) | (Stop, Running { .. }) if fails => return (Failed, None),
            (Restart, _) => return (Running { begin: queued }, None),
            (Stop, Running { begin }) => {
                return (Stopped { begin, end: queued, read: false }, None);
            }
            (Stop, _) => return (model, None),
            (_, NotStarted) => return (model, Some(Answer::NotStarted)),
            (_, Failed) => return (model, Some(Answer::Failed)),
            (TryElapsed, Running { .. }) => return (model, Some(Answer::StillRunning)),
            (_, Running { .. } | Stopped { read: false, .. }) if fails => {
                return (model, Some(Answer::Failed));
            }
            (TryElapsed, Stopped { end, .. }) if end > done => {
                return (model, Some(Answer::NotYet));
            }
            (Lap, Running { begin }) => (Running { begin: queued }, queued - begin),
            (_, Running { begin }) => (model, queued - begin),
            (_, Stopped { begin, end, .. }) => (Stopped { begin, end, read: true }, end - begin),
        };
        (if self == Take { NotStarted } else { next }, Some(Answer::Units(answer)))
    }
}

fn random_calls_follow_the_rules() -> AnyResult {
    use Call::*;
    let rig = Rig::new();
    stand_in::freeze(0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut timer = GpuTimer::new();
        let mut model = Model::NotStarted;
        let mut queued = 0;
        let mut done = 0;
        for step in 0..40 {
            if random.bool() {
                let units = random.u32(1..4);
                rig.spin(UNIT * units);
                queued += units;
            }
            let call = random
                .choice([Restart, Restart, Stop, Stop, Elapsed, TryElapsed, Lap, Take])
                .unwrap();
            let nth = if random.u8(..4) == 0 { random.usize(..6) } else { 1 << 40 };
            let (answer, fails) = stand_in::failing(nth, || call.on_timer(&mut timer, &rig));
            let (next, expected) = call.on_model(model, queued, done, fails);
            assert_eq!(answer, expected, "seed {seed}, step {step}: {call:?} on {model:?}");
            model = next;

            // A read may have waited for part of the queue, so finish it all to know `done`.
            if matches!(call, Elapsed | Lap | Take) || random.u8(..4) == 0 {
                rig.sync();
                done = queued;
            }
            stand_in::skip(us(50));
        }
        rig.sync();
        drop(timer);
        assert_eq!(stand_in::live(c"events"), 0, "seed {seed}");
    }
    Ok(())
}
