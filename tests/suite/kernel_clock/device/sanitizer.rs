//! The tests of bad input, full buffers and old kernels, again under compute-sanitizer.

use std::process::Command;

use crate::rig::*;

on_gpu!("needs a GPU, NVRTC and compute-sanitizer": memcheck_is_clean, racecheck_is_clean);

const SANITIZED: &str = "GPU_TIMER_TEST_SANITIZED";
/// Those that hold however much the sanitizer slows their kernels.
const TESTS: [&str; 10] = [
    "gpu::warps_outside_the_recorder_are_counted",
    "gpu::off_records_nothing",
    "intervals::gpu::launches_and_replays_fill_the_room_to_its_last_record",
    "intervals::gpu::whole_and_partial_calls_share_the_room_in_order",
    "intervals::gpu::lanes_that_leave_early_lose_no_interval",
    "release_0_1_0::gpu::the_old_header_reads_true",
    "release_0_1_0::gpu::old_and_new_kernels_add_up_in_one_recorder",
    "release_0_1_0::gpu::ptx_written_to_the_old_layout_reads_true",
    "release_0_1_0::gpu::a_sampled_recorder_names_the_old_header",
    "sampling::gpu::bad_input_in_a_sample_is_counted_as_without_one",
];

pub fn is_on() -> bool {
    std::env::var_os(SANITIZED).is_some()
}

fn memcheck_is_clean() -> AnyResult {
    sanitize("memcheck", "ERROR SUMMARY: 0 errors")
}

fn racecheck_is_clean() -> AnyResult {
    sanitize("racecheck", "RACECHECK SUMMARY: 0 hazards")
}

/// The tests inherit this process's mark as a child, so they all run in the sanitized process.
fn sanitize(tool: &str, summary: &str) -> AnyResult {
    let output = Command::new("compute-sanitizer")
        .args(["--tool", tool])
        .arg(std::env::current_exe()?)
        .args(["--exact", "--ignored", "--test-threads=1"])
        .args(TESTS.map(|test| format!("kernel_clock::device::{test}")))
        .env(SANITIZED, "1")
        .output()
        .map_err(|error| format!("compute-sanitizer: {error}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    assert_says(&text, summary);
    assert_says(&text, &format!(" {} passed", TESTS.len()));
    Ok(())
}
