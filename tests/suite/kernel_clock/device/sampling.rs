//! Recorders that keep one block in many.

use super::*;

on_gpu!("needs a GPU and NVRTC":
    the_blocks_that_record_are_those_that_the_report_names,
    sampled_shares_follow_blocks_that_differ_with_a_period,
    bad_input_in_a_sample_is_counted_as_without_one,
);

fn the_blocks_that_record_are_those_that_the_report_names() -> AnyResult {
    // Each block spells its own number in its regions, as nine digits in base 3.
    let kernel = Kernel::new(
        "unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
         for (int i = 0; i < 9; i++, block /= 3) { GPU_TIMER_SCOPE(timer, block % 3); }",
    )?;
    let launch = LaunchConfig { grid_dim: (64, 25, 12), ..grid(1, 32) };
    for one_in in [1, 2, 3, 10, 64, 100] {
        let mut recorder = kernel.sampled(launch, one_in, 9)?;
        kernel.launch(&recorder, launch)?;
        let report = recorder.report()?;
        assert_eq!((report.sampled_one_in(), losses(&report)), (one_in, vec![]));
        assert_eq!(report.to_string().contains("a sample of one block in"), one_in > 1);
        assert_eq!(report.intervals().len() as u32, 9 * 19_200 / one_in);
        for (row, digits) in (0..).zip(report.intervals().chunks(9)) {
            let spelled =
                digits.iter().rfold(0, |number, digit| 3 * number + digit.region() as u32);
            assert_eq!((spelled, spelled / one_in), (digits[0].block(), row));
        }
    }
    Ok(())
}

fn sampled_shares_follow_blocks_that_differ_with_a_period() -> AnyResult {
    let kernel = Kernel::new(
        "if (blockIdx.x % 2 == 1) { GPU_TIMER_SCOPE(timer, A); spin(20); }
         if (blockIdx.x % 8 == 0) { GPU_TIMER_SCOPE(timer, B); spin(80); }
         if (blockIdx.x % 64 == 37) { GPU_TIMER_SCOPE(timer, C); spin(640); }",
    )?;
    let mut recorder = kernel.sampled(grid(50_000, 32), 64, 0)?;
    kernel.launch(&recorder, grid(50_000, 32))?;
    let report = recorder.report()?;
    assert!(report.rows().iter().all(|row| (row.share() - 1.0 / 3.0).abs() < 0.02), "{report}");
    Ok(())
}

fn bad_input_in_a_sample_is_counted_as_without_one() -> AnyResult {
    let kernel = Kernel::new(
        "timer.end(B); timer.begin(A); { GPU_TIMER_SCOPE(timer, 7); } { GPU_TIMER_SCOPE(timer, 70); }
         if (lane == 3) { GPU_TIMER_SCOPE(timer, C); }",
    )?;
    // It has room for four blocks of two warps, and the sample has ten blocks of three.
    let mut recorder = kernel.sampled(grid(4096, 64), 1024, 1)?;
    kernel.launch(&recorder, grid(10_240, 96))?;
    let report = recorder.report()?;
    assert_eq!((calls(&report), report.intervals().len()), ([0, 0, 8], 8));
    assert_says(&report, "16 calls (unknown regions, up to number 70");
    assert_eq!(losses(&report)[0], (Reason::OutsideGrid, "", 22));
    assert_eq!(losses(&report)[2..], [(Reason::LeftOpen, "a", 8), (Reason::NotBegun, "b", 8)]);
    Ok(())
}
