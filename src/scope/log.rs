//! A scope that waits and writes to the log.
//!
//! A logger may call a line enabled and then drop it, as `tracing`'s bridge does beside a layer with
//! a filter of its own. Only formatting shows that a line is written. So until a target's lines are
//! known to be, the wait is part of formatting one. From then on it comes before the logger is
//! called, since a logger may format under a lock that other threads need.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use log::{Level, Metadata, Record};

use super::site::Site;
use crate::backend::nap;
use crate::error::Error;
use crate::mute::is_muted;
use crate::output::duration::{self, display};
use crate::output::text::{OneLine, formatted};
use crate::timeline::Timeline;
use crate::timer::GpuTimer;

/// The longest wait inside the logger, whose lock the stream's work may need in order to end.
const PATIENCE: Duration = Duration::from_secs(5);

thread_local! {
    /// The targets and levels whose last line on this thread was written.
    static WRITTEN: RefCell<BTreeSet<(&'static str, Level)>> = RefCell::default();
}

pub(super) struct Logged {
    site: Site,
    level: Level,
    label: String,
    /// Says which timeline it was.
    suffix: String,
    timer: GpuTimer,
}

impl Logged {
    pub(super) fn begin(
        site: Site,
        level: Level,
        timeline: Timeline,
        label: fmt::Arguments<'_>,
    ) -> Self {
        let suffix = match (timeline.name(), timeline.is_host()) {
            (Some(name), true) => format!(" ({}, host)", OneLine(name)),
            (Some(name), false) => format!(" ({})", OneLine(name)),
            (None, true) => " (host)".into(),
            (None, false) => String::new(),
        };
        Self { site, level, label: formatted(label), suffix, timer: GpuTimer::start(timeline) }
    }

    fn log(&self, level: Level, message: fmt::Arguments<'_>) {
        if enabled(&self.site, level) {
            let mut record = Record::builder();
            record.level(level).target(self.site.target).args(message);
            record.module_path_static(self.site.module);
            record.file_static(Some(self.site.file)).line(Some(self.site.line));
            in_logger(|| log::logger().log(&record.build()));
        }
    }

    /// Logs the time that `read` gives, and calls that only if the line is written. Says whether
    /// the line was written with no time.
    fn log_time(&self, read: &dyn Fn() -> Option<Duration>) -> bool {
        let line = Line { scope: self, read, time: OnceCell::new() };
        self.log(self.level, format_args!("{line}"));
        let key = (self.site.target, self.level);
        let _ = WRITTEN.try_with(|written| match line.time.get() {
            Some(_) => written.borrow_mut().insert(key),
            None => written.borrow_mut().remove(&key),
        });
        line.time.get() == Some(&None)
    }

    fn last_line_was_written(&self) -> bool {
        let key = (self.site.target, self.level);
        WRITTEN.try_with(|written| written.borrow().contains(&key)).unwrap_or(false)
    }

    /// `None` if the reading fails, or does not come within [`PATIENCE`].
    fn wait_briefly(&self) -> Option<Duration> {
        let began = Instant::now();
        loop {
            match self.timer.try_elapsed() {
                Ok(None) if began.elapsed() < PATIENCE => nap(began.elapsed()),
                reading => return reading.ok().flatten(),
            }
        }
    }

    /// The shortest time worth logging.
    fn minimum(&self) -> Duration {
        const UNREAD: u64 = u64::MAX;
        // Not a `OnceLock`, which a forked child could inherit locked.
        static NANOS: AtomicU64 = AtomicU64::new(UNREAD);
        if NANOS.load(Relaxed) == UNREAD {
            let value = std::env::var_os("GPU_TIMER_MIN").unwrap_or_default();
            let value = value.to_string_lossy();
            let parsed = duration::parse(&value);
            let nanos = parsed.as_ref().map_or(0, Duration::as_nanos).min((UNREAD - 1).into());
            let is_first = NANOS.compare_exchange(UNREAD, nanos as u64, Relaxed, Relaxed).is_ok();
            if is_first && let Err(cause) = parsed {
                let complaint = format!("GPU_TIMER_MIN={value:?} is ignored: {cause}");
                self.log(Level::Warn, format_args!("{complaint}; write it like 5ms or 250us"));
            }
        }
        Duration::from_nanos(NANOS.load(Relaxed))
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        static WARNED_OF_CAPTURE: AtomicBool = AtomicBool::new(false);
        if std::thread::panicking() {
            return;
        }
        self.timer.stop();
        let minimum = self.minimum();
        // With a minimum, only the time can tell whether there is a line at all.
        let may_be_unseen = minimum.is_zero() && !self.last_line_was_written();
        if may_be_unseen && self.timer.try_elapsed() == Ok(None) {
            let lacks_time = self.log_time(&|| self.wait_briefly());
            if !lacks_time {
                return;
            }
        }
        match self.timer.elapsed() {
            Ok(time) if time < minimum => {}
            Ok(time) => _ = self.log_time(&|| Some(time)),
            Err(Error::Capturing) if WARNED_OF_CAPTURE.swap(true, Relaxed) => {}
            Err(cause) => self.log(Level::Warn, format_args!("{}: {cause}", OneLine(&self.label))),
        }
    }
}

/// A scope's line, which reads its time when it is first formatted.
struct Line<'a> {
    scope: &'a Logged,
    read: &'a dyn Fn() -> Option<Duration>,
    time: OnceCell<Option<Duration>>,
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Logged { label, suffix, .. } = self.scope;
        match self.time.get_or_init(self.read) {
            Some(time) => write!(f, "{}: {}{suffix}", OneLine(label), display(*time)),
            None => write!(f, "{}: no time yet", OneLine(label)),
        }
    }
}

#[inline]
pub(super) fn enabled(site: &Site, level: Level) -> bool {
    level <= log::STATIC_MAX_LEVEL && level <= log::max_level() && logger_wants(site.target, level)
}

#[cold]
fn logger_wants(target: &str, level: Level) -> bool {
    let metadata = Metadata::builder().level(level).target(target).build();
    !is_muted() && in_logger(|| log::logger().enabled(&metadata)).unwrap_or(false)
}

/// Calls the logger unless a scope on this thread is already in it, so that a logger with a scope
/// of its own does not recurse.
fn in_logger<T>(call: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            INSIDE.set(false);
        }
    }
    (!INSIDE.replace(true)).then(|| {
        let _leave = Leave;
        call()
    })
}
