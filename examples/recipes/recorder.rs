//! A `metrics` recorder that keeps values in memory, where a service would have Prometheus.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use gpu_timer::profile::{Limit, Profiler};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

use super::exporting::export_every;
use crate::common::{AnyResult, ms};

/// Profiles `work` while a thread exports, and gives each metric's last value.
pub fn exported_during(work: impl FnOnce() -> AnyResult) -> AnyResult<BTreeMap<String, f64>> {
    let profiler = &Profiler::builder().limit(Limit::TraceEvents, 0).build()?;
    let _on = profiler.install();
    let memory = &Memory::default();
    std::thread::scope(|threads| -> AnyResult {
        let (running, stop) = mpsc::channel();
        let export = move || export_every(profiler, ms(10), &stop);
        let exporter = threads.spawn(|| metrics::with_local_recorder(memory, export));
        work()?;
        drop(running);
        Ok(exporter.join().map_err(|_| "the exporter panicked")??)
    })?;
    let cells = memory.0.lock().unwrap();
    Ok(cells.iter().map(|(name, (cell, read))| (name.clone(), read(cell.load(Relaxed)))).collect())
}

#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, (Arc<AtomicU64>, Read)>>);

/// What a cell's bits mean.
type Read = fn(u64) -> f64;

impl Memory {
    fn cell(&self, key: &Key, read: Read) -> Arc<AtomicU64> {
        let words: Vec<_> =
            [key.name()].into_iter().chain(key.labels().map(|l| l.value())).collect();
        self.0.lock().unwrap().entry(words.join(" ")).or_insert((Arc::default(), read)).0.clone()
    }
}

impl metrics::Recorder for Memory {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key, |count| count as f64))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key, f64::from_bits))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}
