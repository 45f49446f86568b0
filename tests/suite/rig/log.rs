//! A logger that keeps what it is given.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};

#[derive(Debug)]
pub struct Line {
    pub level: Level,
    pub target: String,
    pub origin: (String, u32),
    pub text: String,
}

static LINES: Mutex<Vec<Line>> = Mutex::new(Vec::new());
static DROPS_LINES: AtomicBool = AtomicBool::new(false);

struct Keeper {
    targets: &'static str,
    hook: fn(),
}

impl Log for Keeper {
    fn enabled(&self, metadata: &Metadata) -> bool {
        (self.hook)();
        metadata.target().starts_with(self.targets)
    }

    fn log(&self, record: &Record) {
        if DROPS_LINES.load(Relaxed) {
            return;
        }
        let mut lines = LINES.lock().unwrap();
        (self.hook)();
        lines.push(Line {
            level: record.level(),
            target: record.target().into(),
            origin: (record.file().unwrap().into(), record.line().unwrap()),
            text: record.args().to_string(),
        });
    }

    fn flush(&self) {}
}

pub fn listen() {
    listen_to("gpu_timer", || {});
}

/// Listens at Debug to the targets with this prefix, and calls `hook` from inside the logger.
pub fn listen_to(targets: &'static str, hook: fn()) {
    log::set_logger(Box::leak(Box::new(Keeper { targets, hook }))).unwrap();
    log::set_max_level(LevelFilter::Debug);
}

/// Makes the logger drop lines that it calls enabled, as one with a second filter does.
pub fn drop_lines(drops: bool) {
    DROPS_LINES.store(drops, Relaxed);
}

#[cfg(feature = "cupti")]
pub fn is_empty() -> bool {
    LINES.lock().unwrap().is_empty()
}

pub fn take() -> Vec<Line> {
    std::mem::take(&mut LINES.lock().unwrap())
}

/// What stands before the colon in each line.
pub fn take_labels() -> Vec<String> {
    take().iter().map(|line| line.text.split(": ").next().unwrap().into()).collect()
}
