//! Regions inside a kernel: the recorder as a resource here, and real kernels in `device`.

mod device;

use cudarc::driver::{DriverError, LaunchConfig, sys};
use gpu_timer::Error;
use gpu_timer::kernel_clock::{HEADER, Recorder, write_header};

use crate::common::grid;
use crate::rig::*;

on_both!(
    a_new_recorder_reports_no_time_rather_than_zero,
    bad_sizes_are_refused_with_the_rule,
    a_sample_fits_a_larger_grid_and_has_limits_of_its_own,
    a_capture_is_refused_and_survives,
    a_capture_on_another_stream_survives,
    the_threads_context_and_a_parked_error_are_left_alone,
    reset_does_not_wait,
    a_fault_is_an_error,
);
on_stand_in!(faults: any_failed_call_is_an_error_and_leaks_nothing, off_touches_no_driver);

const NAMES: [&str; 3] = ["a", "b", "c"];

fn whole_life(rig: &Rig) -> Result<(), Error> {
    let mut recorder = Recorder::with_intervals(&rig.stream, NAMES, grid(2, 64), 4)?;
    assert!(!recorder.is_off());
    recorder.reset()?;
    recorder.report().map(drop)
}

fn a_new_recorder_reports_no_time_rather_than_zero() -> AnyResult {
    let report = Recorder::new(&Rig::new().stream, NAMES, grid(4, 64))?.report()?;
    assert_eq!(report.rows().iter().map(|row| row.label()).collect::<Vec<_>>(), NAMES);
    assert!(report.rows().iter().all(|row| row.calls() == 0 && row.total().is_none()));
    assert_eq!((report.cycles_per_second(), report.empty_region_cycles()), (None, None));
    assert_eq!(report.left_out(), []);
    Ok(())
}

fn bad_sizes_are_refused_with_the_rule() -> AnyResult {
    let rig = Rig::new();
    let most = (u32::MAX, u32::MAX, u32::MAX);
    for (names, launch, per_warp, rule) in [
        (0, grid(1, 32), 0, "1 to 32 region names"),
        (33, grid(1, 32), 0, "1 to 32 region names"),
        (usize::MAX, grid(1, 32), 0, "1 to 32 region names"),
        (1, grid(0, 32), 0, "at least one block"),
        (1, grid(1, 0), 0, "1 to 1024 threads"),
        (1, grid(1, 1025), 0, "1 to 1024 threads"),
        (1, LaunchConfig { block_dim: most, ..grid(1, 1) }, 0, "1 to 1024 threads"),
        (1, LaunchConfig { grid_dim: most, ..grid(1, 1) }, 0, "fewer than 2^32"),
        (1, grid(1 << 26, 32), 1, "8 GiB"),
        (1, grid(1, 32), 1 << 32, "8 GiB"),
        (32, grid(u32::MAX, 1024), usize::MAX, "8 GiB"),
    ] {
        let names = std::iter::repeat_n("region", names);
        let error = Recorder::with_intervals(&rig.stream, names, launch, per_warp).unwrap_err();
        assert!(matches!(error, Error::InvalidSetting { .. }));
        assert_says(error, rule);
    }
    Ok(())
}

fn a_sample_fits_a_larger_grid_and_has_limits_of_its_own() -> AnyResult {
    let rig = Rig::new();
    let build = |launch, n| Recorder::builder(NAMES, launch).sample_one_in(n).build(&rig.stream);
    for (launch, n, rule) in [
        (grid(1, 32), 0, "one block in 1 to 1024"),
        (grid(1, 32), 1025, "one block in 1 to 1024"),
        (grid(1 << 27, 32), 2, "or use `sample_one_in`"),
    ] {
        assert_says(build(launch, n).unwrap_err(), rule);
    }
    let report = build(grid(1 << 25, 32), 1024)?.report()?;
    assert_eq!((report.sampled_one_in(), report.overhead()), (1024, None));
    assert_says(report, "a sample of one block in 1024");
    Ok(())
}

fn a_capture_is_refused_and_survives() -> AnyResult {
    let rig = Rig::new();
    let mut recorder = Recorder::new(&rig.stream, NAMES, grid(1, 32))?;
    let graph = capture(&rig.stream, || {
        rig.spin(us(1));
        assert_eq!(whole_life(&rig), Err(Error::Capturing));
        assert_eq!(recorder.reset(), Err(Error::Capturing));
        assert_eq!(recorder.report().unwrap_err(), Error::Capturing);
        drop(recorder);
        Ok(())
    })?;
    Ok(graph.launch()?)
}

fn a_capture_on_another_stream_survives() -> AnyResult {
    let rig = Rig::new();
    let other = rig.new_stream();
    let graph = capture(&other, || {
        rig.spin_on(&other, us(1));
        Ok(whole_life(&rig)?)
    })?;
    Ok(graph.launch()?)
}

fn the_threads_context_and_a_parked_error_are_left_alone() -> AnyResult {
    let rig = Rig::new();
    let parked = Err(DriverError(sys::CUresult::CUDA_ERROR_UNKNOWN));
    rig.gpu.context.record_err(parked);
    assert!(on_new_thread(|| whole_life(&rig).is_ok() && current_context().is_none()));
    assert_eq!(rig.gpu.context.check_err(), parked);
    Ok(())
}

fn reset_does_not_wait() -> AnyResult {
    let rig = Rig::new();
    let recorder = Recorder::new(&rig.stream, NAMES, grid(1, 32))?;
    Ok(rig.held(|| recorder.reset())?)
}

fn a_fault_is_an_error() -> AnyResult {
    let rig = Rig::new();
    let mut recorder = Recorder::new(&rig.stream, NAMES, grid(1, 32))?;
    rig.trap_after(ms(1));
    assert_fault(&recorder.report().unwrap_err());
    Ok(())
}

fn any_failed_call_is_an_error_and_leaks_nothing() -> AnyResult {
    let rig = Rig::new();
    whole_life(&rig)?; // The first one also asks for the driver's version.
    let before = stand_in::live(c"allocations");
    let calls = stand_in::calls(|| whole_life(&rig).unwrap());
    let recorder = Recorder::new(&rig.stream, NAMES, grid(1, 32))?;
    let freeing = calls.len() - stand_in::calls(|| drop(recorder)).len();
    for (nth, call) in calls[..freeing].iter().enumerate() {
        assert_says(stand_in::failing(nth, || whole_life(&rig)).0.unwrap_err(), call);
        assert_eq!(stand_in::live(c"allocations"), before, "after call {nth}, {call}");
    }
    Ok(())
}

fn off_touches_no_driver() -> AnyResult {
    let calls = stand_in::calls(|| {
        assert!(Recorder::off().is_off());
        assert_eq!(Recorder::off().reset(), Ok(()));
        assert_says(Recorder::off().report().unwrap_err(), "nothing to report");
    });
    assert_eq!(calls, [""; 0]);
    Ok(())
}

#[test]
fn the_header_is_written_once_and_repaired() -> AnyResult {
    let folder = format!("{}/header-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let path = write_header(format!("{folder}/include"))?;
    assert!(path.ends_with("include/gpu_timer.cuh") && !HEADER.contains("#include"));

    let long_ago = std::time::UNIX_EPOCH;
    std::fs::File::open(&path)?.set_modified(long_ago)?;
    assert_eq!(write_header(path.parent().unwrap())?.metadata()?.modified()?, long_ago);

    std::fs::write(&path, "stale")?;
    assert_eq!(std::fs::read_to_string(write_header(path.parent().unwrap())?)?, HEADER);
    Ok(std::fs::remove_dir_all(folder)?)
}
