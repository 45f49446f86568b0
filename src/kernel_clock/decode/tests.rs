mod footer;
mod intervals;

use std::time::Duration;

use super::*;
use crate::kernel_clock::HEADER;
use crate::kernel_clock::layout::RECORD_WORDS;
use crate::kernel_clock::sample::Sample;

fn decode(layout: &Layout, names: &[Arc<str>], all: &[u64]) -> Report {
    let read: Read<'_> = &|first, words| {
        words.copy_from_slice(&all[first..][..words.len()]);
        Ok(())
    };
    super::decode(layout, names, read).unwrap()
}

/// The names in one of the header's enums.
fn members(name: &str) -> Vec<&'static str> {
    let (_, rest) = HEADER.split_once(&format!("enum {name} {{")).unwrap();
    let lines = rest.split_once('}').unwrap().0.lines();
    let code = lines.filter_map(|line| line.split("//").next());
    code.flat_map(|line| line.split([' ', ','])).filter(|word| !word.is_empty()).collect()
}

fn index(of: &str, member: &str) -> usize {
    members(of).iter().position(|name| *name == member).unwrap()
}

/// A buffer that is written by the header's own names, so that the two layouts cannot drift apart.
struct Words {
    layout: Layout,
    words: Vec<u64>,
}

impl Words {
    /// Three regions, and two blocks of two warps.
    fn new(intervals: u32) -> Self {
        let layout =
            Layout { regions: 3, blocks: 2, warps: 2, intervals, sample: Sample { one_in: 1 } };
        let mut new = Self { words: vec![0; layout.words()], layout };
        new.counter("kTick", 32);
        new.counter("kEmptyCycles", 50);
        new.extra_counter("kSetUpCycles", (!500u32).into());
        new.extra_counter("kHandOverCycles", 2_000);
        new.extra_counter("kHandOvers", 2);
        new
    }

    fn counter(&mut self, name: &str, value: u64) {
        self.words[index("Counter", name)] = value;
    }

    fn extra_counter(&mut self, name: &str, value: u64) {
        self.words[SCRATCH_SLOT + index("ExtraCounter", name)] = value;
    }

    fn slot(&mut self, warp: usize) -> &mut [u64] {
        &mut self.words[SCRATCH_SLOT + (1 + warp) * self.layout.slot_words()..]
    }

    fn life(&mut self, warp: usize, cycles: u64, nanos: u64) {
        for (name, value) in [("kExits", 1), ("kLifeCycles", cycles), ("kLifeNanos", nanos)] {
            self.slot(warp)[index("Warp", name)] = value;
        }
    }

    fn totals(&mut self, warp: usize, region: usize, fields: &[(&str, u64)]) {
        for &(name, value) in fields {
            self.slot(warp)[WARP_WORDS + index("Total", name) * 3 + region] = value;
        }
    }

    /// One call, at 2 GHz.
    fn call(&mut self, warp: usize, region: usize, cycles: u64) {
        self.life(warp, 200_000, 100_000);
        self.totals(warp, region, &[("kCalls", 1), ("kCycles", cycles), ("kPicos", cycles * 500)]);
    }

    fn record(&mut self, warp: usize, place: usize, values: [u64; 5]) {
        for (name, value) in
            ["kOrigin", "kAge", "kOffset", "kLength", "kTag"].into_iter().zip(values)
        {
            let record = WARP_WORDS + TOTALS * 3 + place * RECORD_WORDS;
            self.slot(warp)[record + index("FullRecord", name)] = value;
        }
    }

    fn decode(&self) -> Report {
        let names = ["load", "compute", "sto\nre"].into_iter().cycle().map(Arc::from);
        decode(&self.layout, &Vec::from_iter(names.take(self.layout.regions as usize)), &self.words)
    }
}

fn tag(sm: u64, hardware_warp: u64, region: u64) -> u64 {
    sm << 32 | hardware_warp << 16 | (region + 1)
}

#[test]
fn the_sizes_are_the_headers() {
    let ends = [("Counter", "kCounters"), ("Loss", "kLossKinds"), ("Warp", "kWarpWords")];
    assert_eq!(ends.map(|(of, end)| index(of, end)), [COUNTERS, LOSSES.len(), WARP_WORDS]);
    assert_eq!(
        [index("Total", "kTotals"), index("FullRecord", "kRecordWords")],
        [TOTALS, RECORD_WORDS]
    );
    assert_eq!(index("ExtraCounter", "kExtraCounters"), EXTRA_COUNTERS);
    assert_eq!(members("ShortRecord").len(), RECORD_WORDS);
    assert!(HEADER.contains(&format!("kMaxRegions = {MAX_REGIONS} ")));
}

#[test]
fn the_table_shows_nesting_and_imbalance() {
    let mut words = Words::new(0);
    for (warp, cycles) in [2_000, 4_000, 6_000, 28_000].into_iter().enumerate() {
        words.call(warp, 0, cycles);
    }
    words.call(1, 1, 2_000);
    words.totals(1, 1, &[("kNested", 2_000), ("kInside", 1), ("kPartial", 1)]);
    let report = words.decode();
    assert_eq!(
        report.to_string(),
        "\
region             calls  cycles     total  per call   share  warps      min   median       max
load                   4   40000  20.00 µs   5.00 µs  100.0%      4  1.00 µs  2.50 µs  14.00 µs
compute (in load)      1    2000   1.00 µs   1.00 µs    5.0%      1  1.00 µs  1.00 µs   1.00 µs
sto\\nre                0       0         -         -       -      -        -        -         -
measured clock: 2000 MHz
an empty region costs 50 cycles (0.025 µs)
the timer took at least 0.8% of a warp's life, set-up and hand-over included; calls by part of a warp cost more
compute: 1 of 1 calls were by part of a warp (divergent lanes); such calls can overlap"
    );
    assert!(format!("{report:#}").contains("100.0%       2  2.00 µs  8.00 µs  14.00 µs"));
}

#[test]
fn each_launch_keeps_its_own_rate() {
    let mut words = Words::new(0);
    words.call(0, 0, 10_000);
    words.life(1, 100_000, 100_000);
    words.totals(1, 1, &[("kCalls", 1), ("kCycles", 10_000), ("kPicos", 10_000_000)]);
    // A warp that never got to its destructor leaves its cycles to the mean rate, 1.5 GHz.
    words.totals(2, 2, &[("kCalls", 1), ("kCycles", 9_000), ("kUnconverted", 9_000)]);
    let totals = Vec::from_iter(words.decode().rows.iter().map(Row::total));
    assert_eq!(totals, [5, 10, 6].map(|micros| Some(Duration::from_micros(micros))));
}

#[test]
fn regions_inside_one_that_was_left_open_share_the_whole() {
    let mut words = Words::new(0);
    for (region, cycles) in [(1, 1_000), (2, 3_000)] {
        words.call(0, region, cycles);
        words.totals(0, region, &[("kNested", cycles), ("kInside", 1)]);
    }
    assert_eq!(Vec::from_iter(words.decode().rows.iter().map(Row::share)), [0.0, 0.25, 0.75]);
}

#[test]
fn a_coarse_clock_is_flagged_and_a_still_one_gives_no_time() {
    let mut words = Words::new(1);
    words.call(0, 0, 20);
    words.record(0, 0, [7, 0, 0, 20, tag(0, 0, 0)]);
    words.life(0, 640, 320);
    let text = words.decode().to_string();
    assert!(text.contains("times may be 10% off") && text.contains("load: almost empty"));

    words.life(0, 40, 0);
    let report = words.decode();
    assert_eq!((report.rows[0].cycles(), report.rows[0].total()), (20, None));
    assert_eq!((report.intervals.len(), report.left_out[0].reason), (0, Reason::Unplaced));
    assert!(report.to_string().contains("no times"));
}

#[test]
fn a_short_warp_takes_the_mean_rate_with_or_without_a_measured_tick() {
    for tick in [1024, 0] {
        let mut words = Words::new(0);
        words.counter("kTick", tick);
        // Half a microsecond that happened to span a tick.
        words.life(0, 1_000, 1_024);
        words.totals(0, 0, &[("kCalls", 1), ("kCycles", 1_000), ("kPicos", 1_024_000)]);
        assert!(words.decode().to_string().contains("times may be 100% off"));

        words.life(1, 2_000_000, 1_000_000);
        let report = words.decode();
        assert_eq!(report.rows[0].total(), Some(Duration::from_nanos(500)));
        assert!(!report.to_string().contains("% off"));
    }
}

#[test]
fn every_loss_is_counted_and_named() {
    let mut words = Words::new(1);
    for (name, value) in [("kOutside", 9), ("kUnknownCalls", 8), ("kUnknownId", 40)] {
        words.counter(name, value);
    }
    for (count, loss) in (1..).zip(["kLeftOpen", "kNotBegun", "kReentered", "kDiverged", "kMoved"])
    {
        words.words[COUNTERS + index("Loss", loss) * MAX_REGIONS + 1] = count;
    }
    words.slot(3)[index("Warp", "kRunning")] = 32;
    words.call(0, 2, 1_000);
    let expected = [
        "9 warps (outside",
        "8 calls (unknown regions, up to number 40",
        "32 threads (still running",
        "1 call of compute (left open",
        "2 calls of compute (`end` with no",
        "3 calls of compute (entered from inside",
        "4 calls of compute (divergent",
        "5 calls of compute (the warp was preempted",
        "1 interval of sto\\nre (the buffer is full",
    ];
    let report = words.decode();
    assert_eq!(report.left_out.len(), expected.len());
    for line in expected {
        assert!(report.to_string().contains(&format!("\nleft out: {line}")), "{line}\n{report}");
    }
}

#[cfg(feature = "profile")]
fn trace(report: &Report) -> serde_json::Value {
    let mut json = Vec::new();
    report.write_chrome_trace(&mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

#[test]
fn any_buffer_decodes_to_a_report_that_holds_together() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [regions, blocks, warps, intervals] = [1..33, 1..4, 1..4, 0..5].map(|n| rng.u32(n));
        let layout =
            Layout { regions, blocks, warps, intervals, sample: Sample { one_in: rng.u32(1..3) } };
        let kinds = rng.usize(1..=5);
        let word = |_| {
            let any = rng.u64(..);
            [any % 4, 0, any >> rng.u32(..64), any, u64::MAX][rng.usize(..kinds)]
        };
        let report = Words { layout, words: (0..layout.words()).map(word).collect() }.decode();

        assert!(format!("{report}{report:#}{report:?}").lines().count() > regions as usize);
        assert!(report.left_out.iter().all(|lost| lost.count > 0), "seed {seed}");
        assert!(
            report.intervals.iter().all(|i| i.region() < regions as usize && i.block < 2 * blocks)
        );
        for row in &report.rows {
            assert!(row.share >= 0.0 && row.share.is_finite(), "seed {seed}");
            assert_eq!(row.total().is_some(), row.calls > 0 && report.nanos_per_cycle.is_some());
            for spread in row.warps.iter().chain(&row.blocks) {
                assert!(spread.min() <= spread.median() && spread.median() <= spread.max());
                assert!(spread.count as u64 <= row.calls, "seed {seed}");
            }
        }
        #[cfg(feature = "profile")]
        assert!(trace(&report)["traceEvents"].as_array().unwrap().len() > report.intervals.len());
    }
}
