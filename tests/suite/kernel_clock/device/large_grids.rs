//! Grids so large that most blocks share their slots.

use super::*;

on_gpu!("needs a GPU and NVRTC":
    totals_are_exact_and_the_spread_is_a_sample,
    the_sample_follows_the_launch_and_not_the_recorders_size,
    the_full_spread_finds_a_single_slow_block,
    bad_input_is_counted_as_with_a_slot_for_each_warp,
    lanes_that_disagree_about_what_is_open_do_not_wait_for_each_other,
);

/// The regions are long, since a spin ends about 10 µs late on an SM that is full of them.
fn totals_are_exact_and_the_spread_is_a_sample() -> AnyResult {
    let kernel = Kernel::new(
        "{ GPU_TIMER_SCOPE(timer, A); spin(2000);
           GPU_TIMER_SCOPE(timer, B); spin(4000); }
         if (blockIdx.x == 1 && blockIdx.y == 0) { GPU_TIMER_SCOPE(timer, C); spin(3000); }",
    )?;
    let launch = LaunchConfig { grid_dim: (32, 16, 4), ..grid(1, 80) };
    let mut recorder = kernel.recorder(launch, 0)?;
    (0..2).try_for_each(|_| kernel.launch(&recorder, launch))?;
    let report = recorder.report()?;
    assert_eq!((calls(&report), losses(&report)), ([6 * 2048, 6 * 2048, 6 * 4], vec![]));
    (0..).zip([6, 4, 3]).for_each(|(n, millis)| assert_per_call(&report, n, ms(millis)));
    assert_says(&report, "b (in a)");

    let spread = report.rows()[0].across_blocks().unwrap();
    assert_eq!((spread.count(), report.sampled_one_in()), (512, 1));
    assert_near(spread.median(), ms(12));
    assert_says(&report, "of a sample of 512 blocks");

    recorder.reset()?;
    assert_eq!(calls(&recorder.report()?), [0; 3]);
    Ok(())
}

fn the_sample_follows_the_launch_and_not_the_recorders_size() -> AnyResult {
    let kernel = Kernel::new("GPU_TIMER_SCOPE(timer, A); spin(200);")?;
    for (blocks, in_spread) in [(1, 1), (100, 100), (512, 512), (2048, 512)] {
        let mut recorder = kernel.recorder(grid(1 << 24, 32), 0)?;
        kernel.launch(&recorder, grid(blocks, 32))?;
        let report = recorder.report()?;
        assert_eq!(calls(&report), [blocks.into(), 0, 0]);
        assert_eq!(report.rows()[0].across_blocks().unwrap().count(), in_spread);
        assert_eq!(report.to_string().contains("of a sample"), blocks > 512);
        assert_per_call(&report, 0, us(200));
    }
    Ok(())
}

fn the_full_spread_finds_a_single_slow_block() -> AnyResult {
    let kernel = Kernel::new("GPU_TIMER_SCOPE(timer, A); spin(blockIdx.x == 1 ? 900 : 100);")?;
    let report = kernel.with_full_spread(grid(2048, 32), grid(2048, 32))?;
    let spread = report.rows()[0].across_blocks().unwrap();
    assert_eq!(spread.count(), 2048);
    assert_near(spread.max(), us(900));
    assert!(!report.to_string().contains("of a sample"));
    Ok(())
}

fn bad_input_is_counted_as_with_a_slot_for_each_warp() -> AnyResult {
    let kernel = Kernel::new(
        r#"timer.end(B);
           { GPU_TIMER_SCOPE(timer, A); gpu_timer::Region again(timer, A); }
           { GPU_TIMER_SCOPE(timer, 3 + blockIdx.x % 40); }
           { GPU_TIMER_SCOPE(timer, C - lane % 2); }
           __syncwarp();
           if (lane == 7) { GPU_TIMER_SCOPE(timer, C); }
           __syncwarp();
           if (blockIdx.x % 5 == 1) asm volatile("exit;");
           if (blockIdx.x % 5 == 2 && lane == 9) asm volatile("exit;");
           if (blockIdx.x % 5 == 3) timer.begin(B);"#,
    )?;
    let sized_for = grid(1100, 64);
    let rows = [sized_for, grid(1200, 64), grid(1100, 100), grid(1100, 40), grid(1100, 12)];
    let deeper_grid = LaunchConfig { grid_dim: (1100, 1, 2), ..sized_for };
    let taller_blocks = LaunchConfig { block_dim: (64, 2, 1), ..sized_for };
    for launch in rows.into_iter().chain([deeper_grid, taller_blocks]) {
        let mut recorder = kernel.recorder(sized_for, 0)?;
        kernel.launch(&recorder, launch)?;
        let shared = recorder.report()?;
        let own = kernel.with_full_spread(sized_for, launch)?;
        assert_eq!((calls(&shared), losses(&shared)), (calls(&own), losses(&own)));
        assert_eq!(shared.rows()[2].partial_calls(), own.rows()[2].partial_calls());
        for why in ["unknown regions", "exited", "left open", "no `begin`", "itself", "divergent"] {
            assert_says(&shared, why);
        }
    }
    Ok(())
}

fn lanes_that_disagree_about_what_is_open_do_not_wait_for_each_other() -> AnyResult {
    let kernel = Kernel::new(
        "if (lane >= 16) timer.begin(A);
         __syncwarp();
         { GPU_TIMER_SCOPE(timer, A); }
         __syncwarp();
         GPU_TIMER_SCOPE(timer, B);",
    )?;
    for (blocks, per_warp) in [(1100, 0), (2, 4)] {
        let mut recorder = kernel.recorder(grid(blocks, 32), per_warp)?;
        kernel.launch(&recorder, grid(blocks, 32))?;
        assert_eq!(calls(&recorder.report()?)[1], u64::from(blocks));
    }
    Ok(())
}
