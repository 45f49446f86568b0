use super::*;

const EPOCH: u64 = 1_700_000_000_000_000_000;

impl Words {
    /// Short records from `first` on, as (region, offset, cycles), of a launch on SM 7 at 1 GHz.
    fn launch(&mut self, first: usize, origin: u64, calls: &[(u64, u64, u64)]) {
        let records = self.layout.first_record();
        let origin_cycles = 5_000_000;
        let mut write = |place: usize, name, value| {
            self.slot(0)[records + place * RECORD_WORDS + index("ShortRecord", name)] = value;
        };
        write(first, "kOriginNanos", EPOCH + origin);
        write(first, "kOriginCycles", origin_cycles);
        write(first, "kRateAndPlace", u64::from(1000f32.to_bits()) << 32 | 7 << 16 | 3 << 8);
        for (place, (region, offset, cycles)) in (first..).zip(calls) {
            write(place, "kStartCycles", origin_cycles + offset);
            write(place, "kRegionAndLength", (region + 1) << 56 | cycles);
        }
    }

    fn used(&mut self, front: u64, back: u64) {
        self.slot(0)[index("Warp", "kUsed")] = back << 32 | front;
    }

    /// Each interval's region, start and length in nanoseconds.
    fn placed(&self) -> Vec<(u8, u64, u64)> {
        self.decode().intervals.iter().map(|i| (i.region, i.start_nanos, i.nanos)).collect()
    }
}

#[test]
fn intervals_are_placed_from_their_own_warps_start() {
    let mut words = Words::new(3);
    words.life(0, 200_000, 100_000);
    words.record(0, 0, [EPOCH + 500, 1_100, 200, 2_000, tag(5, 9, 1)]);
    words.record(0, 1, [EPOCH + 500, 1_100, 200, 2_000, tag(5, 9, 0)]);
    // Long enough to have a rate of its own, 1 GHz.
    words.record(0, 2, [EPOCH + 9_000, 50_000, 10_000, 40_000, tag(2, 0, 0)]);
    words.record(3, 1, [EPOCH, 1_000, 0, 2_000, tag(5, 4, 2)]);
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
fn short_records_take_the_origin_and_rate_of_their_own_launch() {
    let mut words = Words::new(6);
    words.life(0, 200_000, 100_000);
    // The first launch is too short for a rate of its own, and takes the mean of 2 GHz.
    words.launch(0, 0, &[(0, 0, 2_000), (1, 2_000, 4_000)]);
    words.launch(2, 10_000, &[(2, 100, 900), (0, 1_000, 40_000)]);
    // These never reached their hand-over.
    words.launch(4, 90_000, &[(1, 0, 500)]);
    words.used(4, 0);
    let expected = [(0, 0, 1_000), (1, 1_000, 2_000), (2, 10_100, 900), (0, 11_000, 40_000)];
    assert_eq!(words.placed(), expected);
    assert!(words.decode().intervals.iter().all(|i| (i.sm, i.hardware_warp) == (7, 3)));
}

#[test]
fn both_ends_of_a_slot_merge_in_order() {
    let mut words = Words::new(4);
    words.launch(0, 0, &[(0, 0, 1_000), (0, 10_000, 40_000)]);
    words.record(0, 3, [EPOCH, 3_030, 2_000, 1_000, tag(7, 3, 1)]);
    words.record(0, 2, [EPOCH, 21_030, 20_000, 1_000, tag(7, 3, 2)]);
    words.used(2, 2);
    let expected = [(0, 0, 1_000), (1, 2_000, 1_000), (2, 20_000, 1_000), (0, 10_000, 40_000)];
    assert_eq!(words.placed(), expected);
}

#[test]
fn launches_that_overwrote_each_other_keep_the_records_that_are_whole() {
    let mut words = Words::new(5);
    words.life(0, 100_000, 100_000);
    words.launch(0, 0, &[(0, 0, 100)]);
    // One launch filled the rest from the back, and another then wrote over all but one of them.
    let other = |offset| [EPOCH + 2_000, offset + 500, offset, 500, tag(1, 1, 2)];
    (1..5).for_each(|place| words.record(0, place, other(1_000 * place as u64)));
    words.launch(1, 1_000, &[(1, 0, 200), (1, 200, 200), (1, 400, 200), (1, 600, 200)]);
    words.record(0, 2, other(2_000));
    words.used(5, 4);
    let all = [(0, 0, 100), (1, 1_000, 200), (1, 1_400, 200), (1, 1_600, 200), (2, 4_000, 500)];
    assert_eq!(words.placed(), all);

    // A record has a start from one launch and a length from the other.
    words.record(0, 4, [EPOCH + 2_000, 4_500, 5_000_600, 500, tag(1, 1, 2)]);
    assert_eq!(words.placed(), [all[0], all[1], all[2], all[4]]);

    // Without its first record, a launch's others must not take the origin of the one before.
    words.record(0, 1, other(1_000));
    assert_eq!(words.placed(), [all[0], (2, 3_000, 500), all[4]]);
}

#[test]
fn a_sampled_interval_has_its_blocks_number_in_the_grid() {
    let mut words = Words::new(1);
    words.layout.sample = Sample { one_in: 64 };
    words.life(0, 200_000, 100_000);
    words.record(2, 0, [EPOCH, 1_000, 0, 2_000, tag(0, 0, 0)]);
    assert_eq!(words.decode().intervals[0].block(), 64 + 1931 % 64);
}
