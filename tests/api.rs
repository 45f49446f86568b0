//! The signatures and macro forms that releases have promised. `.ci/semver` finds an item that has
//! gone, but not one whose argument or result has changed its type.
//!
//! If a line here stops compiling, so does some user's program: change it only for a deliberate
//! break, with its upgrade step in `CHANGELOG.md`.
#![allow(dead_code, clippy::type_complexity, reason = "compiling is the check")]

use std::fmt::{Debug, Display};
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gpu_timer::cudarc::driver::{CudaEvent, CudaStream, DriverError};
use gpu_timer::*;

type Stream = Arc<CudaStream>;

/// Each function has the type after it.
macro_rules! signatures {
    ($($function:expr => $type:ty;)*) => { $(let _: $type = $function;)* };
}

/// Each of the types has all of the traits.
macro_rules! traits {
    ($($type:ty),* => $($bounds:tt)*) => {{
        fn has<T: $($bounds)*>() {}
        $(has::<$type>();)*
    }};
}

fn timer(s: &Stream, error: Error) {
    signatures! {
        GpuTimer::new => fn() -> GpuTimer;
        GpuTimer::start => fn(Stream) -> GpuTimer;
        GpuTimer::try_start => fn(Stream) -> Result<GpuTimer>;
        GpuTimer::restart => fn(&mut GpuTimer, Stream);
        GpuTimer::stop => fn(&mut GpuTimer);
        GpuTimer::elapsed => fn(&GpuTimer) -> Result<Duration, Error>;
        GpuTimer::try_elapsed => fn(&GpuTimer) -> Result<Option<Duration>>;
        GpuTimer::lap => fn(&mut GpuTimer) -> Result<Duration>;
        GpuTimer::take => fn(&mut GpuTimer) -> Result<Duration>;
        Tag::record => fn(Stream) -> Result<Tag>;
        Tag::from_event => fn(CudaEvent) -> Result<Tag>;
        Tag::duration_since => fn(&Tag, &Tag) -> Result<Duration>;
        Tag::try_duration_since => fn(&Tag, &Tag) -> Result<Option<Duration>>;
        Tag::profiling_info => fn(&Tag, Stage) -> Result<Duration>;
        |end, start| end - start => fn(&Tag, &Tag) -> Result<Duration>;
        Timeline::new => fn(Stream) -> Timeline;
        Timeline::host => fn() -> Timeline;
        Timeline::sleeping => fn(&Timeline) -> Timeline;
        Timeline::named => fn(&Timeline, String) -> Timeline;
        Parent::current => fn() -> Parent;
        Parent::enter => fn(&Parent) -> ParentGuard;
        Timeline::is_host => fn(&Timeline) -> bool;
        Timeline::capabilities => fn(&Timeline) -> Capabilities;
        Capabilities::is_native => fn(&Capabilities) -> bool;
        Capabilities::resolution => fn(&Capabilities) -> Option<Duration>;
        Scope::enter => fn(Stream, String) -> Scope;
        cuda_available => fn() -> bool;
        |time| display(time).to_string() => fn(Duration) -> String;
    }
    traits!(GpuTimer, Tag, Timeline, Capabilities, Stage, Error => Debug + Send + Sync);
    traits!(GpuTimer => Default + Display);
    traits!(Parent => Clone + Debug + Send + Sync);
    traits!(Timeline => Clone + From<Stream> + for<'a> From<&'a Stream>);
    traits!(Error => std::error::Error + Clone + PartialEq);
    traits!(Stream, &Stream, Timeline, &Timeline, Option<Stream>, &Option<&Timeline> => AsTimeline);
    traits!(&mut Stream, &mut Timeline, Option<&mut Stream> => AsTimeline);
    traits!(&CudaStream, &Stream, &Timeline => TagTarget);
    let _ = [Stage::Queued, Stage::Submitted, Stage::Start, Stage::End];

    let k = 20;
    scope!(s);
    scope!(s, "ntt 2^{k}");
    scope!(s, "ntt 2^{}", k);
    scope!(s, k);
    scope!(level: log::Level::Info, s);
    scope!(level: log::Level::Info, s, "msm");
    scope!(parent: &Parent::current(), s, "column {k}");

    use Error::*;
    match error {
        NotStarted | StillRunning | TimingDisabled | DifferentClocks | Capturing | WrongThread => {}
        Reversed { by: Duration { .. }, .. } | InvalidReading { milliseconds: 0f32, .. } => {}
        DriverTooOld { driver: 0u32, .. } | Driver { call: "", source: DriverError(_), .. } => {}
        InvalidSetting { rule: "", .. } | Unsupported { what: "", .. } => {}
        _ => {}
    }
}

fn bench(warning: bench::Warning) {
    use bench::*;
    type Work = fn() -> Result<u8, String>;
    type Step = fn(&mut u8) -> Result<(), String>;
    type Ran<T> = Result<T, RunError<String>>;
    signatures! {
        Bench::new => fn(Stream) -> Bench;
        Bench::warm => fn(Bench) -> Bench;
        Bench::budget => fn(Bench, Duration) -> Bench;
        [Bench::samples, Bench::bytes, Bench::items] => [fn(Bench, u64) -> Bench; 3];
        Bench::flush_by_writing => fn(Bench) -> Bench;
        Bench::heat => fn(Bench, Duration) -> Bench;
        [Case::bytes, Case::items] => [fn(Case<'static, String>, u64) -> Case<'static, String>; 2];
        Bench::flops => fn(Bench, u64) -> Bench;
        Case::flops => fn(Case<'static, String>, u64) -> Case<'static, String>;
        Measurement::flops_per_second => fn(&Measurement) -> Option<f64>;
        Measurement::host_time => fn(&Measurement) -> Option<Duration>;
        Measurement::share_of_peak => fn(&Measurement) -> Option<f64>;
        Measurement::sm_clock_mhz => fn(&Measurement) -> Option<u32>;
        Bench::run => fn(&Bench, Work) -> Ran<Measurement>;
        Bench::run_with_setup => fn(&Bench, &mut u8, Step, Step) -> Ran<Measurement>;
        Bench::compare => fn(&Bench, Vec<Case<'static, String>>) -> Ran<Comparison>;
        Case::new => fn(String, Work) -> Case<'static, String>;
        Case::with_setup => fn(String, &'static mut u8, Step, Step) -> Case<'static, String>;
        [Measurement::median, Measurement::min, Measurement::mean, Measurement::p95]
            => [fn(&Measurement) -> Option<Duration>; 4];
        [Measurement::noise, Measurement::bytes_per_second, Measurement::items_per_second]
            => [fn(&Measurement) -> Option<f64>; 3];
        [Measurement::raw, Measurement::floor] => [fn(&Measurement) -> Duration; 2];
        Measurement::interval => fn(&Measurement) -> Option<RangeInclusive<Duration>>;
        Measurement::raw_samples => fn(&Measurement) -> &[Duration];
        Measurement::stop_reason => fn(&Measurement) -> Stop;
        Measurement::warnings => fn(&Measurement) -> &[Warning];
        Comparison::measurements => fn(&Comparison) -> &[Measurement];
        Comparison::ratio => fn(&Comparison, usize) -> Option<Ratio>;
        Ratio::value => fn(&Ratio) -> f64;
        Ratio::interval => fn(&Ratio) -> Option<RangeInclusive<f64>>;
        Ratio::is_different => fn(&Ratio) -> bool;
        RunError::Closure => fn(String) -> RunError<String>;
        RunError::Timer => fn(Error) -> RunError<String>;
    }
    traits!(Bench, Measurement, Comparison, Ratio, Stop, Warning => Clone + Debug + Send + Sync);
    traits!(Measurement, Comparison, Ratio, Warning => Display);
    traits!(RunError<DriverError>, RunError<Box<dyn std::error::Error>> => std::error::Error);
    let _ = [Stop::Precise, Stop::Budget, Stop::Samples];
    let _ = [Warning::NotGated, Warning::Noisy, Warning::FloorDrifted, Warning::BelowFloor];
    let _ = matches!(warning, Warning::Discarded { samples: 0usize, .. });
    use Warning::*;
    match warning {
        QuickerThanKernel | LaunchesBlock | DeviceBusy | PersistingCache => {}
        HostBound { host: Duration { .. }, .. } | Throttled { mhz: 0u32, rated_mhz: 0u32, .. } => {}
        Drifted { from: Duration { .. }, to: Duration { .. }, .. } => {}
        Skewed { mean: Duration { .. }, p95: Duration { .. }, .. } => {}
        _ => {}
    }
}

#[cfg(feature = "suite")]
fn suite() {
    use bench::*;
    use std::process::ExitCode;
    type Measure = fn(Bench) -> Result<Measurement, Box<dyn std::error::Error>>;
    type Axis = for<'a> fn(&'a mut SuiteCase<'static>, String, u8) -> &'a mut SuiteCase<'static>;
    signatures! {
        Suite::new => fn(Stream) -> Suite<'static>;
        Suite::case => for<'a> fn(&'a mut Suite<'static>, String, Measure) -> &'a mut SuiteCase<'static>;
        Suite::run => fn(Suite<'static>) -> ExitCode;
        Suite::run_with_args => fn(Suite<'static>, Vec<String>) -> ExitCode;
        [SuiteCase::input, SuiteCase::choice] => [Axis; 2];
    }
}

fn kernel_clock(reason: kernel_clock::Reason) {
    use cudarc::driver::{LaunchArgs, LaunchConfig, PushKernelArg};
    use kernel_clock::*;
    signatures! {
        HEADER => &str;
        write_header => fn(PathBuf) -> io::Result<PathBuf>;
        Recorder::new => fn(&Stream, Vec<String>, LaunchConfig) -> Result<Recorder>;
        Recorder::with_intervals => fn(&Stream, Vec<String>, LaunchConfig, usize) -> Result<Recorder>;
        Recorder::builder => fn(Vec<String>, LaunchConfig) -> Builder;
        Builder::sample_one_in => fn(Builder, u32) -> Builder;
        Builder::full_spread => fn(Builder) -> Builder;
        Builder::intervals => fn(Builder, usize) -> Builder;
        Builder::build => fn(Builder, &Stream) -> Result<Recorder>;
        Report::overhead => fn(&Report) -> Option<f64>;
        Report::sampled_one_in => fn(&Report) -> u32;
        Recorder::off => fn() -> Recorder;
        Recorder::is_off => fn(&Recorder) -> bool;
        Recorder::report => fn(&mut Recorder) -> Result<Report>;
        Recorder::reset => fn(&Recorder) -> Result<()>;
        Report::rows => fn(&Report) -> &[Row];
        Report::intervals => fn(&Report) -> &[Interval];
        Report::left_out => fn(&Report) -> &[LeftOut];
        Report::cycles_per_second => fn(&Report) -> Option<f64>;
        Report::empty_region_cycles => fn(&Report) -> Option<u64>;
        Row::label => fn(&Row) -> &str;
        [Row::calls, Row::partial_calls, Row::cycles] => [fn(&Row) -> u64; 3];
        [Row::total, Row::per_call] => [fn(&Row) -> Option<Duration>; 2];
        Row::share => fn(&Row) -> f64;
        |row| Row::inside(row).collect() => fn(&Row) -> Vec<usize>;
        [Row::across_warps, Row::across_blocks] => [fn(&Row) -> Option<Spread>; 2];
        Spread::count => fn(&Spread) -> usize;
        [Spread::min, Spread::median, Spread::max] => [fn(&Spread) -> Duration; 3];
        Interval::region => fn(&Interval) -> usize;
        [Interval::block, Interval::warp, Interval::sm] => [fn(&Interval) -> u32; 3];
        [Interval::start, Interval::duration] => [fn(&Interval) -> Duration; 2];
        Interval::cycles => fn(&Interval) -> u64;
        LeftOut::reason => fn(&LeftOut) -> Reason;
        LeftOut::label => fn(&LeftOut) -> Option<&str>;
        LeftOut::count => fn(&LeftOut) -> u64;
    }
    #[cfg(feature = "profile")]
    signatures!(Report::write_chrome_trace => fn(&Report, std::fs::File) -> io::Result<()>;);
    traits!(Recorder, Report, Row, Spread, Interval, LeftOut, Reason => Debug + Send + Sync);
    traits!(Report, LeftOut => Clone + Display);
    traits!(LaunchArgs<'static> => PushKernelArg<&'static Recorder>);
    use Reason::*;
    let _ = [OutsideGrid, LeftOpen, NotBegun, Reentered, Diverged, Moved, Unfinished];
    let _ = OldHeader;
    let _ = matches!(reason, IntervalsFull | Unplaced | UnknownRegion { highest: 0u32, .. });
}

fn check(failure: check::Failure) {
    use check::*;
    signatures! {
        clock => fn(Stream) -> Result<Health, Failure>;
        [Health::drift, Health::uncertainty] => [fn(&Health) -> f64; 2];
        Health::tag_cost => fn(&Health) -> Duration;
        Survey::new => fn() -> Survey;
        Survey::check => fn(&mut Survey, String, Stream);
        Survey::absent => fn(&mut Survey, String, String);
        Survey::passed => fn(&Survey) -> bool;
    }
    traits!(Health, Failure, Survey => Debug + Display + Send + Sync);
    traits!(Failure => std::error::Error);
    use Failure::*;
    match failure {
        Backwards { by: Duration { .. }, .. } | MissesWork { by: Duration { .. }, .. } => {}
        WrongRate { device: Duration { .. }, host: Duration { .. }, .. } => {}
        StandsStill | Inconclusive | Timer(Error::NotStarted) => {}
        _ => {}
    }
}

#[cfg(feature = "profile")]
fn profile() {
    use profile::*;
    signatures! {
        Profiler::new => fn() -> Profiler;
        Profiler::builder => fn() -> Builder;
        Profiler::install => fn(&Profiler) -> Installed;
        Profiler::prepare => fn(&Profiler, Stream) -> Result<()>;
        [Profiler::report, Profiler::try_report, Profiler::take_report]
            => [fn(&Profiler) -> Result<Report>; 3];
        Builder::sample_one_in => fn(Builder, u32) -> Builder;
        Builder::limit => fn(Builder, Limit, usize) -> Builder;
        Builder::build => fn(Builder) -> Result<Profiler>;
        Report::rows => fn(&Report) -> &[Row];
        Report::left_out => fn(&Report) -> &[LeftOut];
        Report::fault => fn(&Report) -> Option<&Error>;
        Report::pending => fn(&Report) -> usize;
        Report::sampled_one_in => fn(&Report) -> u32;
        Report::write_chrome_trace => fn(&Report, std::fs::File) -> io::Result<()>;
        Row::label => fn(&Row) -> &str;
        Row::kind => fn(&Row) -> Kind;
        Row::calls => fn(&Row) -> u64;
        Row::share => fn(&Row) -> f64;
        Row::children => fn(&Row) -> &[Row];
        [Row::total, Row::self_time] => [fn(&Row) -> Duration; 2];
        [Row::host_time, Row::min, Row::median, Row::p99, Row::max]
            => [fn(&Row) -> Option<Duration>; 5];
        LeftOut::reason => fn(&LeftOut) -> Reason;
        LeftOut::count => fn(&LeftOut) -> u64;
        LeftOut::limit => fn(&LeftOut) -> Option<usize>;
        Builder::skip => fn(Builder, u64) -> Builder;
        Report::write_json => fn(&Report, std::fs::File) -> io::Result<()>;
        Report::compare => fn(&Report, &SavedReport) -> Comparison;
        Report::wall => fn(&Report) -> Option<Duration>;
        SavedReport::wall => fn(&SavedReport) -> Option<Duration>;
        [Row::wall, Row::latency, Row::max_latency] => [fn(&Row) -> Option<Duration>; 3];
        Row::idle_causes => fn(&Row) -> &[IdleCause];
        IdleCause::label => fn(&IdleCause) -> &str;
        IdleCause::time => fn(&IdleCause) -> Duration;
        |of| of.rows().chain(of.changes()).collect() => fn(&Comparison) -> Vec<&Difference>;
        Comparison::caveats => fn(&Comparison) -> &[String];
        |row| row.path().collect() => fn(&Difference) -> Vec<&str>;
        Difference::kind => fn(&Difference) -> Option<Kind>;
        Difference::basis => fn(&Difference) -> Basis;
        [Difference::before, Difference::now] => [fn(&Difference) -> Option<Duration>; 2];
        [Difference::frequency, Difference::seconds_added] => [fn(&Difference) -> f64; 2];
        SavedReport::read => fn(PathBuf) -> io::Result<SavedReport>;
        [SavedReport::rows, SavedReport::kernels] => [fn(&SavedReport) -> &[Row]; 2];
        SavedReport::notes => fn(&SavedReport) -> &[String];
        Report::kernels => fn(&Report) -> &[Row];
        [Row::busy, Row::idle] => [fn(&Row) -> Option<Duration>; 2];
        [Row::launches, Row::bytes] => [fn(&Row) -> Option<u64>; 2];
        init_from_env => fn() -> io::Result<EnvGuard>;
        EnvGuard::profiler => fn(&EnvGuard) -> Option<&Profiler>;
        EnvGuard::finish => fn(EnvGuard) -> io::Result<()>;
    }
    traits!(Profiler, Installed, Builder, Report, Row, EnvGuard => Debug + Send + Sync);
    traits!(Report, LeftOut, Kind, Comparison => Clone + Display);
    traits!(Profiler, Builder => Default);
    let _ = [Kind::Device, Kind::Graph, Kind::Host];
    use {Limit::*, Reason::*};
    let _ = [Pending, Labels, LabelLength, Depth, Streams, GraphScopes, RingSlots, TraceEvents];
    let _ = [Over(Depth), SplitByCapture, Overlapped, NotExited, Failed, Unplaced];
    let _ = [Kind::Kernel, Kind::Copy, Kind::Unscoped];
    let _ = [Over(KernelNames), Dropped, Unfinished, Incomplete];
}

#[cfg(feature = "cupti")]
fn kernel_mode(error: Error) {
    signatures! {
        profile::Builder::kernels => fn(profile::Builder) -> profile::Builder;
    }
    match error {
        Error::CuptiMissing | Error::CuptiInUse | Error::CuptiVersion { version: 0u32, .. } => {}
        Error::Cupti { call: "", code: 0u32, .. } => {}
        _ => {}
    }
}

#[cfg(feature = "tracing")]
fn layer() {
    signatures! {
        GpuLayer::new => fn(Stream) -> GpuLayer;
        GpuLayer::from_fn => fn(fn(&tracing::Metadata<'_>) -> Option<Stream>) -> GpuLayer;
    }
    traits!(GpuLayer => tracing_subscriber::Layer<tracing_subscriber::Registry> + Debug + Send + Sync);
}

#[cfg(feature = "opencl")]
fn opencl(error: Error) {
    use opencl3::{command_queue::CommandQueue, event::Event, types::cl_command_queue};
    signatures! {
        Timeline::from_opencl => fn(&CommandQueue) -> Result<Timeline>;
        Timeline::from_raw_opencl => unsafe fn(cl_command_queue) -> Result<Timeline>;
        Tag::from_opencl_event => fn(&Event) -> Result<Tag>;
        OpenClError::code => fn(OpenClError) -> i32;
    }
    traits!(OpenClError => std::error::Error + Copy + Send + Sync);
    match error {
        Error::OpenCl { call: "", source: OpenClError { .. }, .. } => {}
        Error::CommandFailed { source: OpenClError { .. }, .. } => {}
        Error::InvalidStamp { name: "", .. } => {}
        _ => {}
    }
}

fn raw_streams() {
    signatures! {
        Timeline::from_cuda_stream => unsafe fn(*mut std::ffi::c_void) -> Result<Timeline>;
    }
}

#[cfg(feature = "hip")]
fn hip(error: Error) {
    signatures! {
        Timeline::from_hip_stream => unsafe fn(*mut std::ffi::c_void) -> Result<Timeline>;
    }
    match error {
        Error::HipMissing | Error::Hip { call: "", code: 0u32, name: "", .. } => {}
        _ => {}
    }
}
