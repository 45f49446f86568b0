//! Kernels that were built for release 0.1.0. The `.cuh` beside this is its header, unchanged.

use cudarc::nvrtc::Ptx;

use super::*;

on_gpu!("needs a GPU and NVRTC":
    the_old_header_reads_true,
    old_and_new_kernels_add_up_in_one_recorder,
    ptx_written_to_the_old_layout_reads_true,
    a_sampled_recorder_names_the_old_header,
);

const OLD_HEADER: &str = include_str!("release_0_1_0.cuh");
const BODY: &str = "{ GPU_TIMER_SCOPE(timer, A); spin(200);
                      GPU_TIMER_SCOPE(timer, B); spin(300); }
                    if (lane == 5) { GPU_TIMER_SCOPE(timer, C); spin(100); }";

fn hand_written() -> AnyResult<Kernel> {
    let rig = Rig::new();
    let module = rig.gpu.context.load_module(Ptx::from_src(include_str!("release_0_1_0.ptx")))?;
    Ok(Kernel { rig, function: module.load_function("test")? })
}

/// A sanitizer stretches the kernels, so this is a lower bound with room above it.
#[track_caller]
fn assert_lengths(report: &Report) {
    for interval in report.intervals() {
        let length = interval.duration();
        let least = us([495, 297, 98][interval.region()]);
        assert!(least < length && (length < least + us(20) || sanitizer::is_on()), "{interval:?}");
    }
}

fn the_old_header_reads_true() -> AnyResult {
    let kernel = Kernel::with_header(OLD_HEADER, BODY)?;
    let report = kernel.run(grid(4, 80))?;
    assert_eq!((calls(&report), losses(&report)), ([12; 3], vec![]));
    assert!(report.empty_region_cycles().is_some() && report.overhead().is_none());
    assert_says(&report, "b (in a)");
    if !sanitizer::is_on() {
        (0..).zip([500, 300, 100]).for_each(|(n, micros)| assert_per_call(&report, n, us(micros)));
    }
    Ok(())
}

fn old_and_new_kernels_add_up_in_one_recorder() -> AnyResult {
    let old = Kernel::with_header(OLD_HEADER, BODY)?;
    let new = Kernel::new(BODY)?;
    let mut recorder = old.recorder(grid(2, 64), 12)?;
    for kernel in [&old, &new, &old, &new] {
        kernel.launch(&recorder, grid(2, 64))?;
        kernel.rig.sync();
    }
    let report = recorder.report()?;
    assert_eq!((calls(&report), losses(&report)), ([16; 3], vec![]));
    assert!(report.intervals().iter().map(|call| call.region()).eq([1, 0, 2].repeat(16)));
    assert_lengths(&report);
    Ok(())
}

fn ptx_written_to_the_old_layout_reads_true() -> AnyResult {
    let kernel = hand_written()?;
    let mut recorder = kernel.recorder(grid(3, 1), 1)?;
    kernel.launch(&recorder, grid(4, 1))?;
    let report = recorder.report()?;
    assert_eq!((calls(&report), losses(&report)), ([3, 0, 0], vec![(Reason::OutsideGrid, "", 1)]));
    assert!(report.intervals().iter().map(|interval| interval.block()).eq(0..3));
    assert_per_call(
        &report,
        0,
        report.intervals().iter().map(|i| i.duration()).sum::<Duration>() / 3,
    );
    assert_lengths(&report);
    Ok(())
}

fn a_sampled_recorder_names_the_old_header() -> AnyResult {
    let misuse = format!("{BODY} timer.end(A); timer.begin(B); GPU_TIMER_SCOPE(timer, 9);");
    for (kernel, threads, warps) in
        [(Kernel::with_header(OLD_HEADER, &misuse)?, 80, 600), (hand_written()?, 1, 200)]
    {
        let mut recorder = kernel.sampled(grid(200, threads), 64, 2)?;
        kernel.launch(&recorder, grid(200, threads))?;
        let report = recorder.report()?;
        assert_eq!(
            (calls(&report), losses(&report)),
            ([0; 3], vec![(Reason::OldHeader, "", warps)])
        );
        assert_says(&report, "the kernel has the old header of 0.1.0");
    }
    Ok(())
}
