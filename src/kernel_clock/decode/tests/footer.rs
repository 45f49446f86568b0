use super::*;

/// Four warps that each make `calls` calls in a life of 8,500 cycles, with 1,500 more around it.
fn short_warps(calls: u64, one_in: u32) -> Words {
    let sample = Sample { one_in };
    let mut words = Words::of(Layout { blocks: 2 * one_in, sample, ..Words::new(0).layout });
    for warp in 0..4 {
        words.life(warp, 8_500, 4_250);
        words.totals(warp, 0, &[("kCalls", calls), ("kCycles", 8_000)]);
    }
    words
}

#[test]
fn the_overhead_has_set_up_hand_over_and_calls_and_warns_above_a_tenth() {
    for (each, calls, percent, warns) in
        [(750, 10, 20, true), (0, 17, 10, false), (0, 170, 100, true)]
    {
        let mut words = short_warps(calls, 1);
        // Only the cheapest set-up counts.
        for (warp, wait) in [0, 900, 0, 50].into_iter().enumerate() {
            words.warp(warp, &[("kSetUpCycles", each + wait), ("kHandOverCycles", each)]);
        }
        let report = words.decode();
        assert_eq!(report.overhead(), Some(f64::from(percent) / 100.0));
        let text = report.to_string();
        assert!(text.contains(&format!("the timer took {percent}.0% of a warp's life")), "{text}");
        assert_eq!(text.contains("warning") && text.contains("sample_one_in(64)"), warns, "{text}");
    }
}

#[test]
fn a_sample_says_so_and_still_warns_of_short_warps() {
    for (one_in, advice) in [(2, "sparser sampling"), (64, "GPU_TIMER_OFF")] {
        let report = short_warps(10, one_in).decode();
        assert_eq!((report.sampled_one_in(), report.rows[0].calls()), (one_in, 40));
        let text = report.to_string();
        assert!(text.contains(&format!("a sample of one block in {one_in}: ")), "{text}");
        assert!(text.contains("of the 2 that recorded; so few may not be typical"), "{text}");
        assert!(text.contains("20.0% of a recording warp's life"), "{text}");
        assert!(text.contains("warning") && text.contains(advice), "{text}");
    }
}

#[test]
fn a_sample_points_out_a_first_block_that_is_unlike_the_others() {
    for (one_in, first, is_flagged) in [(64, 9_000, true), (64, 2_000, false), (1, 9_000, false)] {
        let sample = Sample { one_in };
        let mut words = Words::of(Layout { blocks: 10 * one_in, sample, ..Words::new(0).layout });
        (0..10).for_each(|block| words.call(2 * block, 0, if block == 0 { first } else { 1_000 }));
        let text = words.decode().to_string();
        assert_eq!(text.contains("block 0 has"), is_flagged, "{text}");
        assert_eq!(text.contains("50% of the sample's cycles"), is_flagged, "{text}");
    }
}

#[test]
fn an_overhead_that_was_not_measured_is_unknown() {
    let mut words = short_warps(10, 1);
    words.counter("kTick", 0);
    assert_eq!(words.decode().overhead(), None);
    assert!(words.decode().to_string().contains("the timer's own cost is unknown"));
}

#[test]
fn a_region_is_almost_empty_beside_the_measured_cost_of_an_empty_one() {
    for (tick, cost, cycles, is_flagged) in
        [(32, 60, 70, true), (32, 60, 120, false), (32, 165, 300, true), (0, 0, 70, true)]
    {
        let mut words = Words::new(0);
        words.counter("kTick", tick);
        words.counter("kEmptyCycles", cost);
        words.call(0, 0, cycles);
        assert_eq!(words.decode().to_string().contains("load: almost empty"), is_flagged);
    }
}

#[test]
fn a_clock_that_stood_still_gives_no_time_even_if_it_jumped_in_a_warps_life() {
    let mut words = Words::new(1);
    words.call(0, 0, 1_000);
    words.launch(0, CURSOR, at(7), &[(0, 5_000_000, 1_000)]);
    words.counter("kTick", NO_TICK);
    let report = words.decode();
    assert_eq!((report.rows[0].cycles(), report.rows[0].total()), (1_000, None));
    assert_eq!((report.intervals.len(), report.left_out[0].reason), (0, Reason::Unplaced));
    assert!(report.to_string().contains("no times: %globaltimer stood still"));
}
