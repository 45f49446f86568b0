//! The self-check, and the example that runs it on every clock.

#[path = "../../examples/doctor.rs"]
pub mod doctor;

use std::process::ExitCode;
use std::time::Duration;

use gpu_timer::check::{self, Failure, Survey};
use gpu_timer::{Error, Timeline};

use crate::rig::*;

on_all!(a_sound_clock_passes, a_stalled_timeline_is_given_up_on);
on_both!(a_capture_is_refused_and_survives);
on_stand_in!(exact:
    a_small_drift_is_measured,
    a_clock_that_runs_fast_fails,
    a_clock_that_runs_slow_fails,
    a_clock_that_stands_still_fails,
    a_clock_that_goes_backwards_fails,
    the_doctor_checks_every_device_and_exits_with_the_verdict,
);

fn a_sound_clock_passes(rig: &impl Backend) -> AnyResult {
    rig.spin(ms(20));
    let health = check::clock(rig.timeline())?;
    assert!(health.drift().abs() < 0.002 + health.uncertainty(), "{health}");
    assert!(
        health.tag_cost() > Duration::ZERO && health.to_string().ends_with("a tag"),
        "{health}"
    );
    Ok(())
}

fn a_stalled_timeline_is_given_up_on(rig: &impl Backend) -> AnyResult {
    assert_eq!(rig.held(|| check::clock(rig.timeline())), Err(Failure::Inconclusive));
    Ok(())
}

fn a_capture_is_refused_and_survives() -> AnyResult {
    let rig = Rig::new();
    capture(&rig.stream, || {
        rig.spin(us(1));
        assert_eq!(check::clock(&rig.stream), Err(Failure::Timer(Error::Capturing)));
        Ok(())
    })
    .map(drop)
}

fn with_drift(ppm: i64) -> Result<check::Health, Failure> {
    let rig = Rig::new();
    stand_in::freeze(ppm);
    check::clock(&rig.stream)
}

fn a_small_drift_is_measured() -> AnyResult {
    let health = with_drift(5_000)?;
    assert!((health.drift() - 0.005).abs() < 0.0001 && health.uncertainty() < 0.005, "{health}");
    assert_says(health, "monotonic, +0.50");
    Ok(())
}

fn assert_rate(ppm: i64, rate: f64) -> AnyResult {
    let Err(Failure::WrongRate { device, host, .. }) = with_drift(ppm) else { panic!("passed") };
    assert!((device.div_duration_f64(host) - rate).abs() < 0.001, "{host:?} as {device:?}");
    Ok(())
}

fn a_clock_that_runs_fast_fails() -> AnyResult {
    assert_rate(100_000, 1.1)
}

fn a_clock_that_runs_slow_fails() -> AnyResult {
    assert_rate(-100_000, 0.9)
}

fn a_clock_that_stands_still_fails() -> AnyResult {
    assert_eq!(with_drift(-1_000_000), Err(Failure::StandsStill));
    Ok(())
}

fn a_clock_that_goes_backwards_fails() -> AnyResult {
    assert!(matches!(with_drift(-2_000_000), Err(Failure::Backwards { .. })));
    Ok(())
}

fn the_doctor_checks_every_device_and_exits_with_the_verdict() -> AnyResult {
    // SAFETY: this test has its process to itself.
    unsafe { std::env::set_var("OCL_ICD_VENDORS", env!("CARGO_TARGET_TMPDIR")) };
    // SAFETY: as above.
    unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", "-1") };
    let table = doctor::survey().to_string();
    let [_, host, first, second, hip, opencl] = table.lines().collect::<Vec<_>>()[..] else {
        panic!("{table}")
    };
    for (line, words) in [(host, "host"), (first, "device 0"), (second, "device 1")] {
        assert!(
            line.contains(words) && line.contains(" native ") && line.ends_with("  ok"),
            "{line}"
        );
    }
    assert_says(first, " 500 ns ");
    assert_says(hip, "absent: ");
    assert_says(opencl, "absent: ");
    assert_eq!(doctor::main(), ExitCode::SUCCESS);

    stand_in::force_reading(Some(0.0));
    assert_says(doctor::survey(), "FAILED: the clock stands still");
    assert_eq!(doctor::main(), ExitCode::FAILURE);
    Ok(())
}

#[test]
fn the_host_passes_and_a_surveys_rows_stay_on_their_lines() {
    let mut survey = Survey::new();
    survey.check("a\nb", None::<Timeline>);
    survey.absent("c", "d\ne");
    let table = survey.to_string();
    assert!(survey.passed() && table.lines().count() == 3, "{table}");
    assert!(table.ends_with(r"-  absent: d\ne"), "{table}");
    assert!(Timeline::host().capabilities().resolution().is_some_and(|step| step < ms(20)));
}
