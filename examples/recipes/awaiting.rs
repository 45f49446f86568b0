//! Reading a stopped timer under tokio without blocking the executor.

use std::time::Duration;

use gpu_timer::GpuTimer;

pub async fn elapsed(stopped: &GpuTimer) -> gpu_timer::Result<Duration> {
    loop {
        if let Some(time) = stopped.try_elapsed()? {
            return Ok(time);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
