//! The tests of bad input and full buffers, again under compute-sanitizer.

use std::process::Command;

use crate::rig::*;

on_gpu!("needs a GPU, NVRTC and compute-sanitizer": memcheck_is_clean, racecheck_is_clean);

/// Those that hold however much the sanitizer slows their kernels.
const TESTS: [&str; 8] = [
    "gpu::warps_outside_the_recorder_are_counted",
    "gpu::off_records_nothing",
    "gpu::a_kernel_of_another_release_is_told_to_rebuild",
    "intervals::gpu::launches_and_replays_fill_the_room_to_its_last_record",
    "intervals::gpu::whole_and_partial_calls_share_the_room_in_order",
    "intervals::gpu::lanes_that_leave_early_lose_no_interval",
    "large_grids::gpu::bad_input_is_counted_as_with_a_slot_for_each_warp",
    "sampling::gpu::bad_input_in_a_sample_is_counted_as_without_one",
];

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
        .output()
        .map_err(|error| format!("compute-sanitizer: {error}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    assert_says(&text, summary);
    assert_says(&text, &format!(" {} passed", TESTS.len()));
    Ok(())
}
