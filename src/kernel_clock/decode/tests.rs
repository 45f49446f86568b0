mod footer;
mod intervals;
mod shared;

use std::mem::offset_of;
use std::time::Duration;

use super::*;
use crate::backend::cuda::buffer::Argument;
use crate::kernel_clock::HEADER;
use crate::kernel_clock::layout::{COUNTERS, RECORD_WORDS, RELEASE, SCRATCH_SLOT, SPREAD_BLOCKS};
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
        let sample = Sample { one_in: 1 };
        Self::of(Layout { regions: 3, blocks: 2, warps: 2, intervals, sample, shares: false })
    }

    fn of(layout: Layout) -> Self {
        let mut new = Self { words: vec![0; layout.words()], layout };
        new.counter("kTick", 32);
        new.counter("kEmptyCycles", 50);
        new
    }

    fn counter(&mut self, name: &str, value: u64) {
        self.words[index("Counter", name)] = value;
    }

    fn slot(&mut self, warp: usize) -> &mut [u64] {
        &mut self.words[SCRATCH_SLOT + (1 + warp) * self.layout.slot_words()..]
    }

    fn warp(&mut self, warp: usize, fields: &[(&str, u64)]) {
        fields.iter().for_each(|&(name, value)| self.slot(warp)[index("Warp", name)] = value);
    }

    fn life(&mut self, warp: usize, cycles: u64, nanos: u64) {
        self.warp(warp, &[("kExits", 1), ("kLifeCycles", cycles), ("kLifeNanos", nanos)]);
        self.warp(warp, &[("kSetUpCycles", 500), ("kHandOverCycles", 1_000)]);
    }

    fn totals(&mut self, warp: usize, region: usize, fields: &[(&str, u64)]) {
        for &(name, value) in fields {
            self.slot(warp)[WARP_WORDS + index("Total", name) * 3 + region] = value;
        }
    }

    /// One call, at 2 GHz.
    fn call(&mut self, warp: usize, region: usize, cycles: u64) {
        self.life(warp, 200_000, 100_000);
        self.totals(warp, region, &[("kCalls", 1), ("kCycles", cycles)]);
        self.totals(warp, region, &[("kConverted", cycles), ("kPicos", cycles * 500)]);
    }

    fn shared(&mut self, slot: usize, region: usize, fields: &[(&str, u64)]) {
        let totals = FIRST_SHARED_SLOT + slot * SHARED_SLOT_WORDS + WARP_WORDS;
        for &(name, value) in fields {
            self.words[totals + index("Total", name) * MAX_REGIONS + region] = value;
        }
    }

    /// Adds the calls of one launch to a list, each as (region, offset, cycles).
    fn launch(&mut self, warp: usize, list: &str, origin: Origin, calls: &[(u64, u64, u64)]) {
        let used = &mut self.slot(warp)[index("Warp", list)];
        let first = std::mem::replace(used, *used + calls.len() as u64) as usize;
        let first = first + usize::from(list == CURSOR) * self.layout.intervals as usize;
        let records = self.layout.first_record();
        let mut write = |place: usize, name, value| {
            self.slot(warp)[records + place * RECORD_WORDS + index("Record", name)] = value;
        };
        let Origin { nanos, picos_per_cycle, sm, hardware_warp } = origin;
        let rate = u64::from(picos_per_cycle.to_bits());
        write(first, "kOrigin", EPOCH + nanos);
        write(first, "kRateAndPlace", rate << 32 | sm << 16 | hardware_warp << 8 | 1);
        for (place, (region, offset, cycles)) in (first..).zip(calls) {
            write(place, "kOffset", *offset);
            write(place, "kRegionAndLength", region << 56 | cycles);
        }
    }

    fn decode(&self) -> Report {
        let names = ["load", "compute", "sto\nre"].into_iter().cycle().map(Arc::from);
        decode(&self.layout, &Vec::from_iter(names.take(self.layout.regions as usize)), &self.words)
    }
}

const EPOCH: u64 = 1_700_000_000_000_000_000;
const CURSOR: &str = "kCursorRecords";
const TICKETS: &str = "kTicketRecords";

#[derive(Clone, Copy)]
struct Origin {
    nanos: u64,
    picos_per_cycle: f32,
    sm: u64,
    hardware_warp: u64,
}

/// On SM 7, at 1 GHz.
fn at(nanos: u64) -> Origin {
    Origin { nanos, picos_per_cycle: 1000.0, sm: 7, hardware_warp: 3 }
}

#[test]
fn the_sizes_are_the_headers() {
    for (of, end, size) in [
        ("Counter", "kCounters", COUNTERS),
        ("Loss", "kLossKinds", LOSSES.len()),
        ("Warp", "kWarpWords", WARP_WORDS),
        ("Total", "kTotals", TOTALS),
        ("Record", "kRecordWords", RECORD_WORDS),
    ] {
        assert_eq!(index(of, end), size, "{of}");
    }
    assert!(HEADER.contains(&format!(
        "{RELEASE}, kMaxRegions = {MAX_REGIONS}, kSharedSlots = {SHARED_SLOTS}, \
         kSpreadBlocks = {SPREAD_BLOCKS}, kCallBits = {CALL_BITS} "
    )));
    assert!(HEADER.contains(&format!("kSharedSlotWords = {SHARED_SLOT_WORDS},")));
}

/// Releases 0.1.0 and 0.1.1 take the second and third numbers for their grid's blocks and warps,
/// and count each warp outside it in word 3.
#[test]
fn a_kernel_of_another_release_finds_no_slot_and_is_told_to_rebuild() {
    let mut words = Words::new(1);
    let argument = words.layout.argument(8);
    assert_eq!([offset_of!(Argument, zero), offset_of!(Argument, kind)], [12, 16]);
    assert!(argument.zero == 0 && argument.kind > 0 && index("Counter", "kOtherRelease") == 3);
    words.words[3] = 9;
    let text = words.decode().to_string();
    assert!(text.ends_with(
        "9 warps (the kernel has another release's header; rebuild it with this one's)"
    ));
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
    words.totals(1, 1, &[("kCalls", 1), ("kCycles", 10_000)]);
    words.totals(1, 1, &[("kConverted", 10_000), ("kPicos", 10_000_000)]);
    // Cycles that no warp has converted take the mean rate, 1.5 GHz.
    words.totals(2, 2, &[("kCalls", 1), ("kCycles", 9_000)]);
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
    words.launch(0, CURSOR, at(7), &[(0, 0, 20)]);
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
        words.totals(0, 0, &[("kCalls", 1), ("kCycles", 1_000)]);
        words.totals(0, 0, &[("kConverted", 1_000), ("kPicos", 1_024_000)]);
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
        let sample = Sample { one_in: rng.u32(1..3) };
        let shares = intervals == 0 && seed % 8 == 0;
        let layout = Layout { regions, blocks, warps, intervals, sample, shares };
        let kinds = rng.usize(1..=5);
        let mut word = || {
            let any = rng.u64(..);
            [any % 4, 0, any >> rng.u32(..64), any, u64::MAX][rng.usize(..kinds)]
        };
        let mut words = Words::of(layout);
        let unread = if layout.shares { 0..0 } else { FIRST_SHARED_SLOT..SCRATCH_SLOT };
        let (front, back) = words.words.split_at_mut(unread.end);
        front[..unread.start].iter_mut().chain(back).for_each(|slot| *slot = word());
        let report = words.decode();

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
