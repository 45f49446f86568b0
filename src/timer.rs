//! The timer.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, mem};

use crate::backend::{Mark, Wait};
use crate::error::{Error, Result};
use crate::output::{duration::display, text::pad};
use crate::sync::lock;
use crate::timeline::{AsTimeline, Timeline, TimelineRef};

/// Times the work queued on a stream, with the device's own clock.
///
/// ```
/// use gpu_timer::GpuTimer;
/// # let stream = gpu_timer::Timeline::host();
///
/// let t = GpuTimer::start(&stream);
/// // launch kernels
/// println!("{t}"); // 1.23 ms
/// ```
///
/// Printing with `{}` is a read, so it **waits** like [`elapsed`](Self::elapsed), and shows the
/// time as [`display`] does or else the cause of the failure. `Debug` and `Drop` never wait.
///
/// The timer keeps its stream and context alive, so as their last owner it releases them, which the
/// driver may wait for. It is `Send + Sync`, and concurrent reads each measure to an end of their
/// own. A read that fails changes nothing.
///
/// For users of sppark: [`new`](Self::new) is a `cuda_timer_t` that is not started, and
/// [`take`](Self::take) is its `get_elapsed()`.
#[derive(Default)]
pub struct GpuTimer {
    state: State,
    spares: Spares,
}

#[derive(Default)]
enum State {
    #[default]
    NotStarted,
    Failed(Error),
    Running(Running),
    Stopped(Stopped),
}

struct Running {
    timeline: Timeline,
    /// The only thread that can record the end, if the stream is the per-thread one.
    thread: Option<u64>,
    begin: Mark,
}

struct Stopped {
    begin: Mark,
    end: Mark,
    wait: Wait,
    reading: OnceLock<Duration>,
}

impl GpuTimer {
    /// A timer that is not started. Touches no driver and does not wait.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a timer behind all the work queued so far. Does not wait.
    ///
    /// A failure is kept, and comes out of every read. The driver blocks the making and destroying
    /// of events while any thread of the context is blocked on a full stream, so a new timer can
    /// block then. One that is [restarted](Self::restart) makes none.
    #[must_use = "a timer reports nothing unless it is read; `scope!` logs by itself"]
    pub fn start(on: impl AsTimeline) -> Self {
        let mut timer = Self::new();
        timer.restart(on);
        timer
    }

    /// [`start`](Self::start), but failing at once. Does not wait.
    ///
    /// # Errors
    /// [`Error::Capturing`], [`Error::DriverTooOld`] or [`Error::Driver`].
    pub fn try_start(on: impl AsTimeline) -> Result<Self> {
        let timer = Self::start(on);
        match timer.state {
            State::Failed(error) => Err(error),
            _ => Ok(timer),
        }
    }

    /// Starts again, whatever the state. Does not wait.
    ///
    /// In the same context as before, it reuses its events and allocates nothing. A failure is
    /// kept until the next restart.
    ///
    /// ```
    /// # let stream = gpu_timer::Timeline::host();
    /// let mut t = gpu_timer::GpuTimer::new();
    /// for round in 0..3 {
    ///     t.restart(&stream);
    ///     // launch kernels
    ///     println!("round {round}: {t}");
    /// }
    /// ```
    pub fn restart(&mut self, on: impl AsTimeline) {
        // In a loop on one stream, only the begin has to move.
        if let State::Running(running) = &mut self.state
            && running.is_on(on.timeline_ref())
        {
            if let Err(error) = on.timeline_ref().stream.record(&mut running.begin) {
                self.state = State::Failed(error);
            }
            return;
        }
        let spares = self.reset();
        self.state = match Running::begin(Timeline::new(on), spares) {
            Ok((running, end)) => {
                self.spares = Spares::new([Some(end), None]);
                State::Running(running)
            }
            Err(error) => State::Failed(error),
        };
    }

    /// The time from the start to the end of the work queued so far. **Waits** for that work.
    ///
    /// Like `Instant::elapsed`, it leaves the timer running. A [stopped](Self::stop) timer gives
    /// the time up to its stop.
    ///
    /// # Errors
    /// [`Error::NotStarted`], [`Error::Capturing`], [`Error::WrongThread`], a failure kept from
    /// the start or the stop, or [`Error::Driver`], which is how a kernel's fault shows.
    pub fn elapsed(&self) -> Result<Duration> {
        match &self.state {
            State::NotStarted => Err(Error::NotStarted),
            State::Failed(error) => Err(error.clone()),
            State::Running(running) => {
                let (reading, end) = running.read(&self.spares)?;
                self.spares.put(end);
                Ok(reading)
            }
            State::Stopped(stopped) => stopped.read(),
        }
    }

    /// Ends the timing behind the work queued so far. Does not wait.
    ///
    /// From then on every read gives that one value. A failure is kept until the next restart.
    /// On a timer that is not running, this does nothing.
    pub fn stop(&mut self) {
        self.state = match mem::take(&mut self.state) {
            State::Running(running) => match running.end(&self.spares) {
                Ok(end) => State::Stopped(Stopped {
                    wait: running.timeline.as_ref().wait,
                    begin: running.begin,
                    end,
                    reading: OnceLock::new(),
                }),
                Err(error) => State::Failed(error),
            },
            other => other,
        };
    }

    /// A stopped timer's reading, or `None` until the device gets there. Never waits.
    ///
    /// ```
    /// # let stream = gpu_timer::Timeline::host();
    /// let mut t = gpu_timer::GpuTimer::start(&stream);
    /// // launch kernels
    /// t.stop();
    /// while t.try_elapsed()?.is_none() {
    ///     // do something else
    /// }
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::StillRunning`] before [`stop`](Self::stop); otherwise as for
    /// [`elapsed`](Self::elapsed).
    pub fn try_elapsed(&self) -> Result<Option<Duration>> {
        match &self.state {
            State::NotStarted => Err(Error::NotStarted),
            State::Failed(error) => Err(error.clone()),
            State::Running(_) => Err(Error::StillRunning),
            State::Stopped(stopped) => stopped.try_read(),
        }
    }

    /// [`elapsed`](Self::elapsed), whose end becomes the next start, so that laps add up with no
    /// gap. **Waits.** A stopped timer gives its reading and stays stopped.
    ///
    /// ```
    /// # let stream = gpu_timer::Timeline::host();
    /// let mut t = gpu_timer::GpuTimer::start(&stream);
    /// // upload
    /// let upload = t.lap()?;
    /// // compute
    /// let compute = t.lap()?;
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`elapsed`](Self::elapsed).
    pub fn lap(&mut self) -> Result<Duration> {
        let State::Running(running) = &mut self.state else {
            return self.elapsed();
        };
        let (reading, end) = running.read(&self.spares)?;
        self.spares.put(mem::replace(&mut running.begin, end));
        Ok(reading)
    }

    /// [`elapsed`](Self::elapsed), and then the timer is not started. **Waits.**
    ///
    /// ```
    /// # let stream = gpu_timer::Timeline::host();
    /// let mut t = gpu_timer::GpuTimer::start(&stream);
    /// let reading = t.take()?;
    /// assert_eq!(t.to_string(), "timer not started");
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`elapsed`](Self::elapsed).
    pub fn take(&mut self) -> Result<Duration> {
        let reading = self.elapsed()?;
        self.spares = Spares::new(self.reset());
        Ok(reading)
    }

    /// Goes back to not started, and gives the marks that can be used again.
    fn reset(&mut self) -> [Option<Mark>; 2] {
        let [first, second] = mem::take(&mut self.spares).into_inner();
        match mem::take(&mut self.state) {
            State::NotStarted | State::Failed(_) => [first, second],
            State::Running(running) => [Some(running.begin), first.or(second)],
            State::Stopped(stopped) => [Some(stopped.begin), Some(stopped.end)],
        }
    }
}

impl Running {
    /// Also gives the mark for the end, so that making it is not part of the reading.
    fn begin(timeline: Timeline, spares: [Option<Mark>; 2]) -> Result<(Self, Mark)> {
        let stream = timeline.as_ref().stream;
        let [mut begin, end] = stream.pair(spares)?;
        stream.record(&mut begin)?;
        Ok((Self { thread: stream.thread(), timeline, begin }, end))
    }

    fn is_on(&self, other: TimelineRef<'_>) -> bool {
        let own = self.timeline.as_ref();
        other.stream.is(own.stream)
            && other.wait == own.wait
            && other.stream.thread() == self.thread
    }

    #[inline]
    fn end(&self, spares: &Spares) -> Result<Mark> {
        let stream = self.timeline.as_ref().stream;
        if stream.thread() != self.thread {
            return Err(Error::WrongThread);
        }
        let mut end = stream.mark(spares.take())?;
        stream.record(&mut end)?;
        Ok(end)
    }

    #[inline]
    fn read(&self, spares: &Spares) -> Result<(Duration, Mark)> {
        let end = self.end(spares)?;
        Ok((end.since(&self.begin, self.timeline.as_ref().wait)?, end))
    }
}

impl Stopped {
    fn read(&self) -> Result<Duration> {
        match self.reading.get() {
            Some(reading) => Ok(*reading),
            None => Ok(self.keep(self.end.since(&self.begin, self.wait)?)),
        }
    }

    fn try_read(&self) -> Result<Option<Duration>> {
        match self.reading.get() {
            Some(reading) => Ok(Some(*reading)),
            None => Ok(self.end.try_since(&self.begin)?.map(|reading| self.keep(reading))),
        }
    }

    fn keep(&self, reading: Duration) -> Duration {
        *self.reading.get_or_init(|| reading)
    }
}

/// Up to a pair of marks that are not in use. The lock is never held across a driver call.
#[derive(Default)]
struct Spares(Mutex<[Option<Mark>; 2]>);

impl Spares {
    fn new(marks: [Option<Mark>; 2]) -> Self {
        Self(Mutex::new(marks))
    }

    fn into_inner(self) -> [Option<Mark>; 2] {
        self.0.into_inner().unwrap_or_default()
    }

    fn take(&self) -> Option<Mark> {
        lock(&self.0).iter_mut().find_map(Option::take)
    }

    fn put(&self, mark: Mark) {
        if let Some(slot) = lock(&self.0).iter_mut().find(|slot| slot.is_none()) {
            *slot = Some(mark);
        }
    }
}

/// **Waits**, like [`GpuTimer::elapsed`].
impl fmt::Display for GpuTimer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.elapsed() {
            Ok(reading) => display(reading).fmt(f),
            Err(Error::NotStarted) => pad(f, "timer not started"),
            Err(error) => pad(f, &error.to_string()),
        }
    }
}

/// Never waits.
impl fmt::Debug for GpuTimer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_tuple("GpuTimer");
        match &self.state {
            State::NotStarted => f.field(&format_args!("not started")),
            State::Failed(error) => f.field(error),
            State::Running(_) => f.field(&format_args!("running")),
            State::Stopped(stopped) => {
                f.field(&format_args!("stopped")).field(&stopped.reading.get())
            }
        }
        .finish()
    }
}
