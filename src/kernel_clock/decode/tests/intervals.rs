use super::*;

impl Words {
    /// Each interval's region, start and length in nanoseconds.
    fn placed(&self) -> Vec<(u8, u64, u64)> {
        self.decode().intervals.iter().map(|i| (i.region, i.start_nanos, i.nanos)).collect()
    }
}

#[test]
fn intervals_are_placed_from_their_own_warps_start() {
    let mut words = Words::new(3);
    words.life(0, 200_000, 100_000);
    let first = Origin { sm: 5, hardware_warp: 9, ..at(500) };
    words.launch(0, CURSOR, first, &[(1, 200, 2_000), (0, 200, 2_000)]);
    // The others take the mean rate of 2 GHz, but this is long enough to have its own.
    words.launch(0, CURSOR, Origin { sm: 2, ..at(9_000) }, &[(0, 10_000, 40_000)]);
    words.launch(3, TICKETS, Origin { sm: 5, hardware_warp: 4, ..at(0) }, &[(2, 0, 2_000)]);
    let report = words.decode();
    let found = report.intervals.iter().map(|i| {
        ((i.block(), i.warp(), i.sm(), i.region()), i.start().as_nanos(), i.duration().as_nanos())
    });
    let expected = [
        ((0, 0, 5, 1), 600, 1_000),
        ((0, 0, 5, 0), 600, 1_000),
        ((0, 0, 2, 0), 19_000, 40_000),
        ((1, 1, 5, 2), 0, 1_000),
    ];
    assert_eq!(Vec::from_iter(found), expected);

    #[cfg(feature = "profile")]
    {
        let trace = trace(&report);
        let events = trace["traceEvents"].as_array().unwrap();
        let slices = events.iter().filter(|event| event["cat"] == "gpu").map(|slice| {
            let track = events.iter().find(|event| event["tid"] == slice["tid"]).unwrap();
            format!("{} {} {} {}", track["args"]["name"], slice["name"], slice["ts"], slice["dur"])
        });
        let expected = [
            r#""SM 2" "load" 19.0 40.0"#,
            r#""SM 5" "sto\nre" 0.0 1.0"#,
            r#""SM 5 (2)" "load" 0.6 1.0"#,
            r#""SM 5 (2)" "compute" 0.6 1.0"#,
        ];
        assert_eq!(Vec::from_iter(slices), expected);
    }
}

#[test]
fn records_take_the_origin_and_rate_of_their_own_launch() {
    let mut words = Words::new(6);
    words.life(0, 200_000, 100_000);
    // The first launch is too short for a rate of its own, and takes the mean of 2 GHz.
    words.launch(0, CURSOR, at(0), &[(0, 0, 2_000), (1, 2_000, 4_000)]);
    words.launch(0, CURSOR, at(10_000), &[(2, 100, 900), (0, 1_000, 40_000)]);
    // This one never reached its hand-over, and so still has the cursor.
    words.launch(0, CURSOR, at(90_000), &[(1, 0, 500)]);
    words.warp(0, &[(CURSOR, 1 << 31 | 4)]);
    let expected = [(0, 0, 1_000), (1, 1_000, 2_000), (2, 10_100, 900), (0, 11_000, 40_000)];
    assert_eq!(words.placed(), expected);
    assert!(words.decode().intervals.iter().all(|i| (i.sm, i.hardware_warp) == (7, 3)));
}

#[test]
fn the_two_lists_merge_in_order_and_the_earliest_are_kept() {
    let all = [(0, 0, 1_000), (1, 2_000, 1_000), (2, 20_000, 1_000), (0, 10_000, 40_000)];
    for room in 2..=4 {
        let mut words = Words::new(room);
        words.life(0, 100_000, 100_000);
        words.launch(0, CURSOR, at(0), &[(0, 0, 1_000), (0, 10_000, 40_000)]);
        words.launch(0, TICKETS, at(0), &[(1, 2_000, 1_000)]);
        words.launch(0, TICKETS, at(0), &[(2, 20_000, 1_000)]);
        assert_eq!(words.placed(), all[..room as usize]);
    }
}

#[test]
fn a_sampled_interval_has_its_blocks_number_in_the_grid() {
    let sample = Sample { one_in: 64 };
    let mut words = Words::of(Layout { blocks: 128, sample, ..Words::new(1).layout });
    words.life(0, 200_000, 100_000);
    words.launch(2, CURSOR, at(0), &[(0, 0, 2_000)]);
    assert_eq!(words.decode().intervals[0].block(), 64 + 1931 % 64);
}
