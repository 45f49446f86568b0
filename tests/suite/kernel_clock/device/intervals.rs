//! Which calls are kept as intervals, in what order, and where they lie.

use super::*;

on_gpu!("needs a GPU and NVRTC":
    intervals_lie_on_one_clock_and_a_full_buffer_keeps_the_totals,
    launches_and_replays_fill_the_room_to_its_last_record,
    whole_and_partial_calls_share_the_room_in_order,
    launches_that_run_at_once_keep_all_their_intervals,
    launches_that_run_at_once_and_overfill_the_room_keep_true_intervals,
    lanes_that_leave_early_lose_no_interval,
);

/// The regions of each warp's intervals, in their order.
fn regions_by_warp(report: &Report) -> Vec<Vec<usize>> {
    let warps = report.intervals().chunk_by(|a, b| (a.block(), a.warp()) == (b.block(), b.warp()));
    warps.map(|warp| warp.iter().map(|interval| interval.region()).collect()).collect()
}

fn intervals_lie_on_one_clock_and_a_full_buffer_keeps_the_totals() -> AnyResult {
    let kernel = Kernel::new(
        "for (int i = 0; i < 2; i++) { GPU_TIMER_SCOPE(timer, A); spin(100);
             GPU_TIMER_SCOPE(timer, B); spin(200); }",
    )?;
    let launch = grid(16, 64);
    let rig = &kernel.rig;
    let mut recorder = kernel.recorder(launch, 7)?;
    kernel.launch(&Recorder::off(), launch)?;
    rig.held(|| {
        kernel.launch(&recorder, launch)?;
        rig.spin(ms(2));
        kernel.launch(&recorder, launch)
    })?;
    let report = recorder.report()?;
    assert_eq!(
        (calls(&report), losses(&report)),
        ([128, 128, 0], vec![(Reason::IntervalsFull, "a", 32)])
    );
    assert_eq!(report.intervals().len(), 32 * 7);
    for (index, interval) in report.intervals().iter().enumerate() {
        let warp = index as u32 / 7;
        let call = index % 7;
        assert_eq!(
            (interval.block(), interval.warp(), interval.region()),
            (warp / 2, warp % 2, 1 - call % 2)
        );
        assert_near(interval.start(), us([100, 0, 400, 300, 2700, 2600, 3000][call]));
        assert_near(interval.duration(), us([200, 300][call % 2]));
    }
    assert!(report.intervals().iter().any(|interval| interval.sm() != report.intervals()[0].sm()));
    Ok(())
}

fn launches_and_replays_fill_the_room_to_its_last_record() -> AnyResult {
    let kernel = Kernel::new("GPU_TIMER_SCOPE(timer, B); spin(20);")?;
    let launch = grid(3, 80);
    let mut recorder = kernel.recorder(launch, 50)?;
    let graph = capture(&kernel.rig.stream, || kernel.launch(&recorder, launch))?;
    for _ in 0..26 {
        kernel.launch(&recorder, launch)?;
        graph.launch()?;
    }
    let report = recorder.report()?;
    assert_eq!(regions_by_warp(&report), vec![vec![1; 50]; 9]);
    assert_eq!(losses(&report), [(Reason::IntervalsFull, "b", 2 * 9)]);
    for warp in report.intervals().chunks(50) {
        assert!(warp.is_sorted_by(|a, b| a.start() + us(19) < b.start()));
    }

    recorder.reset()?;
    graph.launch()?;
    assert_eq!(regions_by_warp(&recorder.report()?), vec![vec![1]; 9]);
    Ok(())
}

fn whole_and_partial_calls_share_the_room_in_order() -> AnyResult {
    let kernel = Kernel::new(
        "for (int i = 0; i < 3; i++) {
             { GPU_TIMER_SCOPE(timer, A); spin(5); }
             if (lane == 9 * i) { GPU_TIMER_SCOPE(timer, B); spin(5); }
             __syncwarp();
             { GPU_TIMER_SCOPE(timer, C); spin(5); }
         }",
    )?;
    for per_warp in 1..=20 {
        let mut recorder = kernel.recorder(grid(2, 64), per_warp)?;
        (0..2).try_for_each(|_| kernel.launch(&recorder, grid(2, 64)))?;
        let first_calls = Vec::from_iter((0..per_warp.min(18)).map(|call| call % 3));
        assert_eq!(regions_by_warp(&recorder.report()?), vec![first_calls; 4]);
    }
    Ok(())
}

fn launches_that_run_at_once_keep_all_their_intervals() -> AnyResult {
    let kernel =
        Kernel::new("for (int i = 0; i < 4; i++) { GPU_TIMER_SCOPE(timer, A); spin(5000); }")?;
    let launch = grid(2, 64);
    let streams = [0; 3].map(|_| kernel.rig.new_stream());
    let mut recorder = kernel.recorder(launch, 16)?;
    kernel.launch(&recorder, launch)?;
    kernel.rig.sync();
    streams.iter().try_for_each(|stream| kernel.launch_on(stream, &recorder, launch))?;
    streams.iter().try_for_each(|stream| stream.synchronize())?;
    let report = recorder.report()?;
    assert_eq!((regions_by_warp(&report), losses(&report)), (vec![vec![0; 16]; 4], vec![]));
    report.intervals().iter().for_each(|interval| assert_near(interval.duration(), ms(5)));
    let starts = Vec::from_iter(report.intervals()[4..16].iter().map(|call| call.start()));
    assert!(starts[4].abs_diff(starts[0]) < ms(19), "the launches did not overlap: {starts:?}");
    Ok(())
}

fn launches_that_run_at_once_and_overfill_the_room_keep_true_intervals() -> AnyResult {
    let kernel =
        Kernel::new("for (int i = 0; i < 8; i++) { GPU_TIMER_SCOPE(timer, A); spin(5000); }")?;
    let launch = grid(2, 64);
    let streams = [0; 2].map(|_| kernel.rig.new_stream());
    let mut recorder = kernel.recorder(launch, 4)?;
    streams.iter().try_for_each(|stream| kernel.launch_on(stream, &recorder, launch))?;
    streams.iter().try_for_each(|stream| stream.synchronize())?;
    let report = recorder.report()?;
    assert_eq!(regions_by_warp(&report), [[0; 4]; 4]);
    assert_eq!(losses(&report), [(Reason::IntervalsFull, "a", 64 - 16)]);
    report.intervals().iter().for_each(|interval| assert_near(interval.duration(), ms(5)));
    Ok(())
}

fn lanes_that_leave_early_lose_no_interval() -> AnyResult {
    let kernel = Kernel::new(
        "{ GPU_TIMER_SCOPE(timer, A); spin(5); }
         if ((lane < 16) == blockIdx.x) return;
         for (int i = 0; i < 2; i++) { GPU_TIMER_SCOPE(timer, B); spin(50); }",
    )?;
    let mut recorder = kernel.recorder(grid(2, 32), 5)?;
    (0..2).try_for_each(|_| kernel.launch(&recorder, grid(2, 32)))?;
    let report = recorder.report()?;
    assert_eq!(regions_by_warp(&report), [[0, 1, 1, 0, 1]; 2]);
    assert_eq!(losses(&report), [(Reason::IntervalsFull, "b", 2)]);
    Ok(())
}
