use super::*;

/// A large grid, of which two warps have slots of their own.
fn large_grid() -> Words {
    let mut words = Words::of(Layout { blocks: 2048, shares: true, ..Words::new(0).layout });
    words.call(0, 0, 2_000);
    words.call(2, 0, 6_000);
    words
}

#[test]
fn totals_are_of_all_blocks_and_the_spread_says_that_it_is_a_sample() {
    let mut words = large_grid();
    assert!(!words.decode().to_string().contains("sample"), "no block has shared a slot");
    // The mean rate falls to 1.5 GHz, but the first region's own is still 2 GHz.
    words.life(1, 200_000, 200_000);
    words.shared(0, 0, &[("kCalls", 10), ("kCycles", 40_000)]);
    words.shared(SHARED_SLOTS - 1, 0, &[("kCalls", 8), ("kCycles", 32_000)]);
    words.shared(7, 1, &[("kCalls", 1), ("kCycles", 30_000), ("kNested", 30_000), ("kInside", 1)]);
    let report = words.decode();
    let rows = report.rows.iter().map(|row| (row.calls(), row.total(), row.share()));
    let us = |micros| Some(Duration::from_micros(micros));
    assert_eq!(Vec::from_iter(rows), [(20, us(40), 1.0), (1, us(20), 0.375), (0, None, 0.0)]);

    let spread = report.rows[0].across_warps().unwrap();
    assert_eq!((spread.count(), Some(spread.min()), Some(spread.max())), (2, us(1), us(3)));
    assert!(report.rows[1].across_warps().is_none() && report.sampled_one_in() == 1);
    assert!(report.to_string().contains("the last four columns are of a sample of 2 blocks"));
}

#[test]
fn regions_with_no_name_and_unfinished_threads_are_counted() {
    let mut words = large_grid();
    words.counter("kUnknownCalls", 1);
    words.counter("kUnknownId", 4);
    words.shared(1, 3, &[("kCalls", 10)]);
    words.shared(2, 31, &[("kCalls", 100)]);
    // Of 2^16 + 5 warps, all but two have exited.
    words.words[FIRST_SHARED_SLOT + index("Warp", "kRunning")] = 32 * ((1 << 16) + 5);
    words.shared(0, 0, &[("kCalls", 3 << CALL_BITS | 7)]);
    words.shared(0, 1, &[("kCalls", 2 << CALL_BITS | 2)]);
    let report = words.decode();
    let lost = report.left_out.iter().map(|lost| (lost.reason, lost.count));
    let expected = [(Reason::UnknownRegion { highest: 31 }, 111), (Reason::Unfinished, 64)];
    assert_eq!(Vec::from_iter(lost), expected);
    assert_eq!([report.rows[0].calls(), report.rows[1].calls()], [9, 2]);
}

#[test]
fn the_overhead_counts_the_full_hand_over_only_for_the_warps_that_make_it() {
    let mut words = large_grid();
    words.shared(0, 0, &[("kCalls", 126)]);
    let around = 500.0 + 1_000.0 / 64.0;
    assert_eq!(words.decode().overhead(), Some((around + 50.0) / (around + 200_000.0)));
}

#[test]
fn the_spreads_sample_leaves_out_no_stretch_of_a_grid_and_no_phase() {
    let factor = HEADER.split_once("return block * 0x").unwrap().1;
    let stride = u32::from_str_radix(&factor[..8], 16).unwrap().wrapping_pow(u32::MAX);
    for power in 10..=32 {
        let last = u32::MAX >> (32 - power);
        let rows = 0..SPREAD_BLOCKS as u32;
        let mut blocks = Vec::from_iter(rows.map(|row| row.wrapping_mul(stride) & last));
        blocks.sort();
        assert!(blocks.windows(2).all(|pair| pair[1] - pair[0] <= 3 << (power - 9)), "{power}");
        // The smallest grid that is rounded up to this power, and the largest.
        for blocks in [&blocks[..blocks.partition_point(|block| *block <= last / 2)], &blocks] {
            for period in 2..=32 {
                let seen = |phase| blocks.iter().filter(|block| *block % period == phase).count();
                let least = (0..period).map(seen).min().unwrap();
                assert!(2 * least * period as usize >= blocks.len(), "{power}, {period}");
            }
        }
    }
}
