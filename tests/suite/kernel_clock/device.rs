//! The header on a real GPU, where NVRTC compiles each test's kernel.

mod intervals;
mod large_grids;
#[path = "../../../examples/kernel_clock/nvrtc.rs"]
mod nvrtc;
mod sampling;
mod sanitizer;

use std::time::Duration;

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use gpu_timer::kernel_clock::{HEADER, Reason, Recorder, Report};

use super::{NAMES, grid};
use crate::rig::*;

// The stand-in runs no kernel, so these are on the real driver alone.
on_gpu!("needs a GPU and NVRTC":
    scopes_explicit_and_nested_regions_read_true,
    overlapping_regions_are_not_nested,
    launches_and_replays_add_up_until_a_reset,
    each_warp_of_a_3d_grid_has_its_own_total,
    warps_outside_the_recorder_are_counted,
    misused_regions_are_counted_and_named,
    divergent_lanes_are_timed_or_counted,
    early_returns_and_exits_are_timed_or_counted,
    pinned_arithmetic_stays_in_its_region_unchanged,
    a_region_pays_for_its_own_loads_unless_it_says_otherwise,
    off_records_nothing,
    a_kernel_of_another_release_is_told_to_rebuild,
    the_footer_gives_the_timers_part_and_warns_of_short_warps,
    a_clock_that_stands_still_gives_cycles_and_no_time,
);

const PRELUDE: &str = r#"
enum { A, B, C };
__device__ void spin(unsigned long long micros) {
    for (auto start = gpu_timer::nanos(); gpu_timer::nanos() - start < micros * 1000;) {}
}
extern "C" __global__ void test(gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    [[maybe_unused]] const unsigned lane = threadIdx.x % 32;
"#;

struct Kernel {
    rig: Rig,
    function: CudaFunction,
}

impl Kernel {
    fn new(body: &str) -> AnyResult<Self> {
        Self::with_header(HEADER, body)
    }

    fn with_header(header: &str, body: &str) -> AnyResult<Self> {
        let rig = Rig::new();
        let module = nvrtc::module(&rig.stream, &format!("{header}{PRELUDE}{body}}}"))?;
        Ok(Self { rig, function: module.load_function("test")? })
    }

    fn recorder(&self, launch: LaunchConfig, per_warp: usize) -> AnyResult<Recorder> {
        Ok(Recorder::with_intervals(&self.rig.stream, NAMES, launch, per_warp)?)
    }

    fn sampled(&self, launch: LaunchConfig, one_in: u32, per_warp: usize) -> AnyResult<Recorder> {
        let builder = Recorder::builder(NAMES, launch).sample_one_in(one_in).intervals(per_warp);
        Ok(builder.build(&self.rig.stream)?)
    }

    fn launch(&self, recorder: &Recorder, launch: LaunchConfig) -> AnyResult {
        self.launch_on(&self.rig.stream, recorder, launch)
    }

    fn launch_on(
        &self,
        stream: &CudaStream,
        recorder: &Recorder,
        launch: LaunchConfig,
    ) -> AnyResult {
        // SAFETY: the kernel takes a recorder and touches no other memory.
        unsafe { stream.launch_builder(&self.function).arg(recorder).launch(launch) }?;
        Ok(())
    }

    /// One launch, in which each warp that the recorder is sized for has a slot of its own.
    fn with_full_spread(&self, sized_for: LaunchConfig, launch: LaunchConfig) -> AnyResult<Report> {
        let mut recorder =
            Recorder::builder(NAMES, sized_for).full_spread().build(&self.rig.stream)?;
        self.launch(&recorder, launch)?;
        Ok(recorder.report()?)
    }

    /// The totals of one launch, which must count the same calls and losses as with intervals on.
    fn run(&self, launch: LaunchConfig) -> AnyResult<Report> {
        let mut totals = self.recorder(launch, 0)?;
        let mut intervals = self.recorder(launch, 64)?;
        self.launch(&intervals, launch)?;
        self.launch(&totals, launch)?;
        let totals = totals.report()?;
        let intervals = intervals.report()?;
        eprintln!("{totals}\n{intervals}");
        assert_eq!((calls(&totals), totals.left_out()), (calls(&intervals), intervals.left_out()));
        assert_eq!(intervals.intervals().len() as u64, calls(&totals).iter().sum::<u64>());
        Ok(totals)
    }
}

fn calls(report: &Report) -> [u64; 3] {
    [0, 1, 2].map(|region| report.rows()[region].calls())
}

fn losses(report: &Report) -> Vec<(Reason, &str, u64)> {
    let all = report.left_out().iter();
    all.map(|lost| (lost.reason(), lost.label().unwrap_or(""), lost.count())).collect()
}

#[track_caller]
fn assert_per_call(report: &Report, region: usize, length: Duration) {
    assert_near(report.rows()[region].per_call().unwrap(), length);
}

fn scopes_explicit_and_nested_regions_read_true() -> AnyResult {
    let kernel = Kernel::new(
        "{ GPU_TIMER_SCOPE(timer, A); spin(200); timer.begin(B); spin(400); timer.end(B); }
         for (int i = 0; i < 2; i++) { gpu_timer::Region region(timer, C); spin(700); }",
    )?;
    for (launch, warps) in [(grid(1, 1), 1), (grid(1, 32), 1), (grid(8, 80), 24)] {
        let report = kernel.run(launch)?;
        assert_eq!((calls(&report), losses(&report)), ([warps, warps, 2 * warps], vec![]));
        for (region, micros, share) in [(0, 600, 0.3), (1, 400, 0.2), (2, 700, 0.7)] {
            assert_per_call(&report, region, us(micros));
            let row = &report.rows()[region];
            assert!((row.share() - share).abs() < 0.01 && row.partial_calls() == 0);
        }
        assert_says(&report, "b (in a)");
        assert!((5e8..4e9).contains(&report.cycles_per_second().unwrap()));
        assert!(report.empty_region_cycles().unwrap() > 0);
    }
    Ok(())
}

fn overlapping_regions_are_not_nested() -> AnyResult {
    // A pipeline, in which each of A and B is open again by the time the other ends.
    let kernel = Kernel::new(
        "timer.begin(A); spin(100);
         for (int i = 0; i <= blockIdx.x; i++) {
             timer.begin(B); timer.end(A); spin(900); timer.begin(A); timer.end(B);
             GPU_TIMER_SCOPE(timer, C); spin(100);
         }
         timer.end(A);
         { GPU_TIMER_SCOPE(timer, A); timer.begin(B); } timer.end(B);",
    )?;
    for launch in [grid(2, 32), grid(2, 5)] {
        let report = kernel.run(launch)?;
        assert_eq!((calls(&report), losses(&report)), ([7, 5, 3], vec![]));
        let inside = report.rows().iter().map(|row| Vec::from_iter(row.inside()));
        assert_eq!(Vec::from_iter(inside), [vec![], vec![], vec![0]]);
        for (row, micros) in report.rows().iter().zip([500.0, 2700.0, 300.0]) {
            assert!((row.share() - micros / 3200.0).abs() < 0.01);
        }
    }
    Ok(())
}

fn launches_and_replays_add_up_until_a_reset() -> AnyResult {
    let kernel = Kernel::new("GPU_TIMER_SCOPE(timer, blockIdx.x); spin(500);")?;
    let mut recorder = kernel.recorder(grid(3, 64), 0)?;
    kernel.launch(&recorder, grid(3, 64))?;
    let graph = capture(&kernel.rig.stream, || kernel.launch(&recorder, grid(2, 32)))?;
    (0..3).try_for_each(|_| graph.launch())?;
    let report = recorder.report()?;
    assert_eq!((calls(&report), losses(&report)), ([5, 5, 2], vec![]));
    let warps = report.rows()[0].across_warps().unwrap();
    assert_near(warps.min(), us(500));
    assert_near(warps.max(), us(2000));

    recorder.reset()?;
    graph.launch()?;
    assert_eq!(calls(&recorder.report()?), [1, 1, 0]);
    Ok(())
}

fn each_warp_of_a_3d_grid_has_its_own_total() -> AnyResult {
    let kernel = Kernel::new(
        "GPU_TIMER_SCOPE(timer, A);
         spin(200 * (1 + blockIdx.x + 2 * blockIdx.y + 6 * blockIdx.z) + 100 * threadIdx.z);",
    )?;
    let report =
        kernel.run(LaunchConfig { grid_dim: (2, 3, 2), block_dim: (8, 4, 3), ..grid(1, 1) })?;
    let row = &report.rows()[0];
    for (spread, count, micros) in
        [(row.across_warps(), 36, [200, 1400, 2600]), (row.across_blocks(), 12, [400, 1500, 2600])]
    {
        let spread = spread.unwrap();
        assert_eq!(spread.count(), count);
        for (reading, micros) in
            [spread.min(), spread.median(), spread.max()].into_iter().zip(micros)
        {
            assert_near(reading, us(micros));
        }
    }
    Ok(())
}

fn warps_outside_the_recorder_are_counted() -> AnyResult {
    let kernel =
        Kernel::new("GPU_TIMER_SCOPE(timer, C); if (lane) { GPU_TIMER_SCOPE(timer, B); }")?;
    let mut recorder = kernel.recorder(grid(4, 64), 2)?;
    kernel.launch(&recorder, LaunchConfig { grid_dim: (5, 10, 2), ..grid(1, 128) })?;
    let report = recorder.report()?;
    assert_eq!(
        (calls(&report), losses(&report)),
        ([0, 8, 8], vec![(Reason::OutsideGrid, "", 392)])
    );
    Ok(())
}

fn misused_regions_are_counted_and_named() -> AnyResult {
    let kernel = Kernel::new(
        "timer.end(B);
         timer.begin(B); spin(300); timer.begin(B); spin(100); timer.end(B);
         { GPU_TIMER_SCOPE(timer, C); spin(100); { GPU_TIMER_SCOPE(timer, C); spin(100); } }
         { GPU_TIMER_SCOPE(timer, 3); } { GPU_TIMER_SCOPE(timer, 32); }
         timer.begin(1000 + blockIdx.x); timer.end(1000 + blockIdx.x);
         timer.begin(A);",
    )?;
    for launch in [grid(2, 32), grid(2, 5)] {
        let report = kernel.run(launch)?;
        assert_eq!(calls(&report), [0, 2, 2]);
        assert_eq!(report.rows()[2].inside().count(), 0);
        assert_per_call(&report, 1, us(100));
        assert_per_call(&report, 2, us(200));
        assert_says(&report, "6 calls (unknown regions, up to number 1001");
        let open = Reason::LeftOpen;
        let unbegun = Reason::NotBegun;
        let again = Reason::Reentered;
        let expected = [(open, "a", 2), (open, "b", 2), (unbegun, "b", 2), (again, "c", 2)];
        assert_eq!(losses(&report)[1..], expected);
    }
    Ok(())
}

fn divergent_lanes_are_timed_or_counted() -> AnyResult {
    let kernel = Kernel::new(
        "if (lane == 7) { GPU_TIMER_SCOPE(timer, A); spin(300); }
         __syncwarp();
         { GPU_TIMER_SCOPE(timer, B); if (lane % 2) spin(200); }
         __syncwarp();
         { GPU_TIMER_SCOPE(timer, C - lane % 2); }
         __syncwarp();
         timer.begin(C);
         if (lane < 16) timer.end(C);
         __syncwarp();",
    )?;
    let report = kernel.run(grid(2, 64))?;
    assert_eq!(calls(&report), [4, 4, 0]);
    assert_per_call(&report, 0, us(300));
    assert_per_call(&report, 1, us(200));
    assert_says(&report, "a: 4 of 4 calls were by part of a warp");
    assert!(losses(&report).contains(&(Reason::Diverged, "c", 8)));

    for end in ["timer.end(C - lane % 2);", "if (lane % 2) timer.end(B); else timer.end(C);"] {
        let report = Kernel::new(&format!("timer.begin(C - lane % 2); {end}"))?.run(grid(2, 64))?;
        assert_eq!(
            (calls(&report), losses(&report)),
            ([0, 0, 4], vec![(Reason::NotBegun, "b", 4)])
        );
    }
    Ok(())
}

fn early_returns_and_exits_are_timed_or_counted() -> AnyResult {
    let kernel = Kernel::new(
        r#"{ GPU_TIMER_SCOPE(timer, A); spin(200); if (blockIdx.x == 0) return; }
         timer.begin(B);
         if (blockIdx.x == 1) return;
         timer.end(B);
         if (blockIdx.x == 2) asm volatile("exit;");
         if (lane < 20) return;
         GPU_TIMER_SCOPE(timer, C); spin(300);"#,
    )?;
    let mut recorder = kernel.recorder(grid(4, 32), 0)?;
    kernel.launch(&recorder, grid(4, 32))?;
    let report = recorder.report()?;
    assert_eq!(calls(&report), [3, 1, 1], "{report}");
    assert_per_call(&report, 0, us(200));
    assert_per_call(&report, 2, us(300));
    assert_eq!(losses(&report), [(Reason::Unfinished, "", 32), (Reason::LeftOpen, "b", 1)]);
    Ok(())
}

fn pinned_arithmetic_stays_in_its_region_unchanged() -> AnyResult {
    let kernel = Kernel::new(
        r#"unsigned x = lane; char odd[3] = {1, 2, 3}; double wide = 0.1;
         #define WORK(region, rounds) { GPU_TIMER_SCOPE(timer, region); gpu_timer::pin(x, odd, wide); \
             _Pragma("unroll") for (int i = 0; i < rounds; i++) x = x * x + 1; gpu_timer::pin(x); }
         #pragma unroll 1
         for (int round = 0; round < 20; round++) { WORK(A, 100) WORK(B, 200) WORK(C, 700) }
         if (x == 0 || odd[2] != 3 || wide != 0.1) __trap();"#,
    )?;
    let report = kernel.run(grid(1, 32))?;
    for (row, share) in report.rows().iter().zip([0.1, 0.2, 0.7]) {
        assert!((row.share() - share).abs() < 0.04, "{report}");
    }
    Ok(())
}

fn a_region_pays_for_its_own_loads_unless_it_says_otherwise() -> AnyResult {
    // No load here can hit in L1, and its value is first used in the second region.
    let body = |loads| {
        format!(
            r#"static float data[32 * 1024]; float x, sum = 0;
               #pragma unroll 1
               for (int i = 0; i < 32; i++) {{
                   {{ GPU_TIMER_SCOPE(timer, A {loads});
                      asm volatile("ld.cg.f32 %0, [%1];" : "=f"(x) : "l"(data + i * 1024 + lane)); }}
                   GPU_TIMER_SCOPE(timer, B); gpu_timer::pin(x); sum += x; gpu_timer::pin(sum);
               }}"#
        )
    };
    for (define, loads, pays) in [
        ("", "", true),
        ("", ", gpu_timer::no_wait", false),
        ("#define GPU_TIMER_NO_WAIT\n", "", false),
    ] {
        let report =
            Kernel::with_header(&format!("{define}{HEADER}"), &body(loads))?.run(grid(1, 32))?;
        assert_eq!(report.rows()[0].share() > 0.5, pays, "{define}{loads}\n{report}");
    }
    Ok(())
}

fn a_kernel_of_another_release_is_told_to_rebuild() -> AnyResult {
    let header = HEADER.replace("kRelease = ", "kRelease = 1 + ");
    let body = "GPU_TIMER_SCOPE(timer, A); timer.end(B); if (lane) { GPU_TIMER_SCOPE(timer, 9); }";
    let kernel = Kernel::with_header(&header, body)?;
    let launch = grid(1100, 40);
    for (one_in, per_warp) in [(1, 0), (1, 2), (64, 2)] {
        let mut recorder = kernel.sampled(launch, one_in, per_warp)?;
        kernel.launch(&recorder, launch)?;
        let report = recorder.report()?;
        assert_eq!(
            (calls(&report), losses(&report)),
            ([0; 3], vec![(Reason::OldHeader, "", 2200)])
        );
        assert_says(&report, "rebuild");
    }
    Ok(())
}

fn off_records_nothing() -> AnyResult {
    let body = "GPU_TIMER_SCOPE(timer, A); timer.end(B); if (lane) { GPU_TIMER_SCOPE(timer, 99); }";
    let mut kernel = Kernel::new(body)?;
    // A write through the null recorder would fault, and fail the report below.
    kernel.launch(&Recorder::off(), grid(4, 48))?;
    let source = format!("{PRELUDE}{body}}}");
    [_, kernel.function] = nvrtc::timed_and_plain(&kernel.rig.stream, "", &source, "test")?;
    let report = kernel.run(grid(4, 48))?;
    assert_eq!((calls(&report), losses(&report)), ([0; 3], vec![]));
    Ok(())
}

fn the_footer_gives_the_timers_part_and_warns_of_short_warps() -> AnyResult {
    let long = Kernel::new("GPU_TIMER_SCOPE(timer, A); spin(500);")?.run(grid(64, 64))?;
    assert!((1e-5..0.02).contains(&long.overhead().unwrap()), "{long}");
    assert!(!long.to_string().contains("warning"));

    // One region costs little beside 2 µs, so only set-up and hand-over can bring this warning.
    let kernel = Kernel::new("GPU_TIMER_SCOPE(timer, A); spin(2);")?;
    let short = kernel.with_full_spread(grid(20_000, 256), grid(20_000, 256))?;
    let row = &short.rows()[0];
    let empty = short.empty_region_cycles().unwrap();
    let regions_alone = (row.calls() * empty) as f64 / row.cycles() as f64;
    assert!(short.overhead().unwrap() > 2.0 * regions_alone, "{short}");
    assert_says(&short, "warning: the timer changes this kernel; use sampling");
    Ok(())
}

fn a_clock_that_stands_still_gives_cycles_and_no_time() -> AnyResult {
    let header = HEADER.replace("%%globaltimer", "12345");
    let body = "GPU_TIMER_SCOPE(timer, A);
                for (auto start = gpu_timer::cycles(); gpu_timer::cycles() - start < 100000;) {}";
    let kernel = Kernel::with_header(&header, body)?;
    let mut recorder = kernel.recorder(grid(2, 32), 1)?;
    kernel.launch(&recorder, grid(2, 32))?;
    let report = recorder.report()?;
    assert_eq!((calls(&report), losses(&report)), ([2, 0, 0], vec![(Reason::Unplaced, "a", 2)]));
    assert!(report.rows()[0].cycles() >= 200_000 && report.rows()[0].total().is_none());
    assert_says(&report, "no times: %globaltimer stood still");
    Ok(())
}
