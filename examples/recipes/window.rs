//! Kernel mode for a few seconds of a running program.

use std::time::Duration;

use gpu_timer::profile::{Profiler, Report};

pub fn look_closer(length: Duration) -> gpu_timer::Result<Report> {
    let profiler = Profiler::builder().kernels().window().build()?;
    let on = profiler.install();
    std::thread::sleep(length);
    drop(on);
    profiler.report()
}
