//! A scope that waits and writes to the log.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use log::{Level, Metadata, Record};

use super::site::Site;
use crate::error::Error;
use crate::mute::is_muted;
use crate::output::{duration, duration::display, text::OneLine};
use crate::timeline::Timeline;
use crate::timer::GpuTimer;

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
        let mut text = String::new();
        // `to_string` would panic on a `Display` that fails; what it wrote will do.
        let _ = text.write_fmt(label);
        let suffix = match (timeline.name(), timeline.is_host()) {
            (Some(name), true) => format!(" ({}, host)", OneLine(name)),
            (Some(name), false) => format!(" ({})", OneLine(name)),
            (None, true) => " (host)".into(),
            (None, false) => String::new(),
        };
        Self { site, level, label: text, suffix, timer: GpuTimer::start(timeline) }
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

    /// The shortest time worth logging.
    fn minimum(&self) -> Duration {
        static MINIMUM: OnceLock<Duration> = OnceLock::new();
        // Logged only after the cell is set, so that no thread waits here behind a logger.
        let mut complaint = None;
        let minimum = *MINIMUM.get_or_init(|| {
            let value = std::env::var_os("GPU_TIMER_MIN").unwrap_or_default();
            let value = value.to_string_lossy();
            duration::parse(&value).unwrap_or_else(|cause| {
                complaint = Some(format!("GPU_TIMER_MIN={value:?} is ignored: {cause}"));
                Duration::ZERO
            })
        });
        if let Some(complaint) = complaint {
            self.log(Level::Warn, format_args!("{complaint}; write it like 5ms or 250us"));
        }
        minimum
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        static WARNED_OF_CAPTURE: AtomicBool = AtomicBool::new(false);
        if std::thread::panicking() {
            return;
        }
        let label = OneLine(&self.label);
        match self.timer.elapsed() {
            Ok(time) if time < self.minimum() => {}
            Ok(time) => {
                self.log(self.level, format_args!("{label}: {}{}", display(time), self.suffix));
            }
            Err(Error::Capturing) if WARNED_OF_CAPTURE.swap(true, Ordering::Relaxed) => {}
            Err(cause) => self.log(Level::Warn, format_args!("{label}: {cause}")),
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
