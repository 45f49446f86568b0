//! Ending the profile at Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub fn serve(mut step: impl FnMut()) -> Result<(), Box<dyn std::error::Error>> {
    static STOP: AtomicBool = AtomicBool::new(false);
    let profile = gpu_timer::init_from_env()?;
    ctrlc::set_handler(|| {
        // A second Ctrl-C gives up on a step or a kernel that never ends.
        if STOP.swap(true, Relaxed) {
            std::process::exit(130);
        }
    })?;
    while !STOP.load(Relaxed) {
        step();
    }
    Ok(profile.finish()?)
}
