//! Readings that would mislead come with a warning, and plain ones with none.

use std::time::Instant;

use cudarc::driver::{DevicePtr, sys};

use super::*;

on_both!(
    plain_work_gets_no_warning_and_has_a_clock,
    a_host_that_cannot_keep_up_is_the_limit,
    a_slow_call_now_and_then_is_not_hidden_by_the_median,
    a_reading_that_drifts_is_reported,
    scopes_are_off_during_a_run,
    a_small_memset_is_not_blamed_on_the_stream,
    a_persisting_window_is_reported_and_left_alone,
    room_set_aside_for_persisting_lines_is_reported,
    a_thread_that_fills_the_device_is_reported,
);
on_stand_in!(exact:
    a_throttled_clock_is_reported_and_a_locked_one_is_not,
    heating_runs_the_work_back_to_back_before_the_budget,
    another_process_is_reported,
    a_context_without_the_persisting_limit_is_measured,
    one_stall_of_the_machine_is_no_skew,
    blocking_launches_are_not_blamed_on_the_closure,
);

fn spin_for(rig: &Rig, mut length: impl FnMut() -> Duration) -> AnyResult<Measurement> {
    Ok(Bench::new(&rig.stream).run(|| rig.gpu.spin(&rig.stream, length()))?)
}

fn plain_work_gets_no_warning_and_has_a_clock() -> AnyResult {
    let rig = steady_rig();
    for length in [us(1), us(20), ms(2)] {
        let measured = spin_for(&rig, || length)?;
        assert_eq!(measured.warnings(), [], "{measured}");
        assert!((300..4000).contains(&measured.sm_clock_mhz().unwrap()), "{measured}");
        assert!((us(1) / 2..us(100)).contains(&measured.host_time().unwrap()), "{measured}");
    }
    let on_host =
        Bench::new(Timeline::host()).bytes(1).samples(1).run(|| rig.stream.synchronize())?;
    assert_eq!(
        (on_host.host_time(), on_host.sm_clock_mhz(), on_host.share_of_peak()),
        (None, None, None)
    );
    Ok(())
}

fn a_host_that_cannot_keep_up_is_the_limit() -> AnyResult {
    let rig = steady_rig();
    let slow_host = Case::new("slow host", || {
        pause(us(3100));
        rig.gpu.spin(&rig.stream, us(500))
    });
    let steady = Case::new("steady", || rig.gpu.spin(&rig.stream, ms(1)));
    let compared = Bench::new(&rig.stream).compare([steady, slow_host])?;
    let [steady, slow_host] = compared.measurements() else { panic!() };
    let [Warning::HostBound { host, .. }] = slow_host.warnings() else { panic!("{compared}") };
    assert!((ms(3)..ms(4)).contains(host) && slow_host.host_time() == Some(*host));
    assert_eq!(steady.warnings(), []);
    assert_says(&compared, "faster: 0.50");
    assert_says(&compared, "\nslow host: at the host's pace, it takes 3.");
    Ok(())
}

fn a_slow_call_now_and_then_is_not_hidden_by_the_median() -> AnyResult {
    let rig = steady_rig();
    let mut calls = 0;
    let mut uneven = |usual: Duration| {
        calls += 1;
        usual * if calls % 7 == 0 { 15 } else { 1 }
    };
    // The longer the work, the fewer the samples in which to see it.
    for usual in [us(5), ms(2)] {
        let measured = spin_for(&rig, || uneven(usual))?;
        assert_true(&measured, usual);
        let [Warning::Skewed { mean, .. }] = measured.warnings() else { panic!("{measured}") };
        assert!((usual * 2..usual * 4).contains(mean), "{measured}");
    }
    let launch = |length| rig.gpu.spin(&rig.stream, length);
    let cases = [Case::new("a", || launch(us(100))), Case::new("b", || launch(uneven(us(90))))];
    let compared = Bench::new(&rig.stream).samples(70).compare(cases)?;
    for words in ["faster: 0.", "\nb: the median misleads", "\nb: by the mean, it takes 2."] {
        assert_says(&compared, words);
    }
    Ok(())
}

fn one_stall_of_the_machine_is_no_skew() -> AnyResult {
    let rig = steady_rig();
    let mut calls = 0;
    let measured = spin_for(&rig, || {
        calls += 1;
        ms(if calls == 20 { 40 } else { 2 })
    })?;
    assert!(measured.mean() > Some(ms(3)) && measured.warnings().is_empty(), "{measured}");
    Ok(())
}

fn a_reading_that_drifts_is_reported() -> AnyResult {
    let rig = steady_rig();
    let mut length = ms(1);
    let measured = Bench::new(&rig.stream).samples(60).run(|| {
        length += us(1);
        rig.gpu.spin(&rig.stream, length)
    })?;
    let [Warning::Drifted { from, to, .. }] = measured.warnings() else { panic!("{measured}") };
    assert!((us(38)..us(42)).contains(&(*to - *from)), "{measured}");
    Ok(())
}

fn scopes_are_off_during_a_run() -> AnyResult {
    let rig = steady_rig();
    let work = || {
        gpu_timer::scope!(&rig.stream, "work");
        rig.gpu.spin(&rig.stream, us(5))
    };
    log::listen();
    assert_true(&Bench::new(&rig.stream).run(work)?, us(5));
    work()?;
    assert_eq!(log::take_labels(), ["work"]);
    #[cfg(feature = "profile")]
    {
        let profiler = gpu_timer::profile::Profiler::new();
        let _installed = profiler.install();
        assert_true(&Bench::new(&rig.stream).run(work)?, us(5));
        work()?;
        assert_eq!(profiler.report()?.rows()[0].calls(), 1);
    }
    Ok(())
}

fn a_small_memset_is_not_blamed_on_the_stream() -> AnyResult {
    let rig = steady_rig();
    let mut small = rig.stream.alloc_zeros::<u8>(4096)?;
    let measured = Bench::new(&rig.stream).run(|| rig.stream.memset_zeros(&mut small))?;
    assert!(!measured.warnings().contains(&Warning::BelowFloor), "{measured}");
    if stand_in::is_loaded() {
        assert_eq!(measured.warnings(), [Warning::QuickerThanKernel]);
    }
    Ok(())
}

fn a_persisting_window_is_reported_and_left_alone() -> AnyResult {
    let rig = steady_rig();
    let data = rig.stream.alloc_zeros::<u8>(4096)?;
    let window = sys::CUaccessPolicyWindow {
        base_ptr: data.device_ptr(&rig.stream).0 as _,
        num_bytes: data.len(),
        hitRatio: 1.0,
        hitProp: sys::CUaccessProperty::CU_ACCESS_PROPERTY_PERSISTING,
        missProp: sys::CUaccessProperty::CU_ACCESS_PROPERTY_NORMAL,
    };
    let id = sys::CUstreamAttrID::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
    let value = sys::CUstreamAttrValue { accessPolicyWindow: window };
    // SAFETY: the stream is alive, and the value is the one that the attribute names.
    unsafe { sys::cuStreamSetAttribute(rig.stream.cu_stream(), id, &value) }.result()?;
    // The second run shows that the first left the window in place.
    for _ in 0..2 {
        assert_eq!(spin_for(&rig, || us(20))?.warnings(), [Warning::PersistingCache]);
    }
    let warm = Bench::new(&rig.stream).warm().run(|| rig.gpu.spin(&rig.stream, us(20)))?;
    assert_eq!(warm.warnings(), []);
    Ok(())
}

/// Lines stay after their window has ended, and a launch can have a window of its own.
fn room_set_aside_for_persisting_lines_is_reported() -> AnyResult {
    let rig = steady_rig();
    let limit = sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
    let most = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE;
    rig.gpu.context.set_limit(limit, rig.gpu.context.attribute(most)? as usize)?;
    assert_eq!(spin_for(&rig, || us(20))?.warnings(), [Warning::PersistingCache]);
    rig.gpu.context.set_limit(limit, 0)?;
    assert_eq!(spin_for(&rig, || us(20))?.warnings(), []);
    Ok(())
}

fn a_context_without_the_persisting_limit_is_measured() -> AnyResult {
    let rig = steady_rig();
    stand_in::control(c"no limit", 0, 0);
    assert_eq!(spin_for(&rig, || us(20))?.warnings(), []);
    Ok(())
}

fn a_thread_that_fills_the_device_is_reported() -> AnyResult {
    let rig = steady_rig();
    let other = rig.new_stream();
    let x = other.alloc_zeros(1 << 26)?;
    let mut y = other.alloc_zeros(1 << 26)?;
    if stand_in::is_loaded() {
        stand_in::control(c"crowd", 1_000_000, 0);
    }
    // The set-up plays the other thread, so that its work is always there.
    let measured = Bench::new(&rig.stream).budget(ms(200)).run_with_setup(
        &mut y,
        |y| (0..8).try_for_each(|_| rig.gpu.saxpy(&other, &x, y)),
        |_| rig.gpu.spin(&rig.stream, us(5)),
    )?;
    assert!(measured.warnings().contains(&Warning::DeviceBusy), "{measured}");
    assert_says(&measured, "the device is busy");
    Ok(())
}

fn another_process_is_reported() -> AnyResult {
    let rig = steady_rig();
    stand_in::control(c"other process", 2_000_000, 0);
    let cases = ["a", "b"].map(|label| spin_case(&rig, label, us(5)));
    let compared = Bench::new(&rig.stream).compare(cases)?;
    assert!(compared.measurements().iter().all(|m| m.warnings() == [Warning::DeviceBusy]));
    assert_eq!(compared.to_string().matches("the device is busy").count(), 1, "{compared}");
    let long = spin_for(&rig, || ms(1500))?;
    assert_eq!((long.raw_samples().len(), long.warnings()), (1, &[Warning::DeviceBusy][..]));
    Ok(())
}

fn a_throttled_clock_is_reported_and_a_locked_one_is_not() -> AnyResult {
    let rig = steady_rig();
    let set_clock = |mhz| stand_in::control(c"lock clock", mhz, 0);
    set_clock(1200);
    let locked = spin_for(&rig, || us(100))?;
    assert_eq!((locked.sm_clock_mhz(), locked.warnings()), (Some(1200), &[][..]));

    set_clock(2000);
    stand_in::control(c"throttle", 1880, 0);
    let dipped = spin_for(&rig, || ms(10))?;
    assert_eq!((dipped.sm_clock_mhz(), dipped.warnings()), (Some(1880), &[][..]));
    stand_in::control(c"throttle", 1500, 0);
    let heavy = spin_for(&rig, || ms(10))?;
    assert!(matches!(heavy.warnings(), [Warning::Throttled { mhz: 1500, rated_mhz: 2000, .. }]));
    assert_says(heavy, "throttled: the SM clock ran at 1500 of 2000 MHz");
    assert_eq!(spin_for(&rig, || us(100))?.warnings(), []);

    // The same low clock is throttling once the card has been seen to go faster.
    set_clock(1200);
    assert_says(spin_for(&rig, || us(100))?, "throttled");
    Ok(())
}

fn heating_runs_the_work_back_to_back_before_the_budget() -> AnyResult {
    let rig = steady_rig();
    let began = Instant::now();
    let mut calls = 0;
    // This card is slow once it has worked for 0.4 s.
    let measured = Bench::new(&rig.stream).heat(ms(500)).run(|| {
        calls += 1;
        rig.gpu.spin(&rig.stream, us(if calls > 4000 { 120 } else { 100 }))
    })?;
    assert_true(&measured, us(120));
    assert_says(&measured, "cold L2, heated, flush 0% written, 20 samples until precise");
    let busy = us(100) * 4000 + us(120) * (calls - 4000);
    assert!(began.elapsed() < ms(800) && busy > began.elapsed().mul_f64(0.95));
    Ok(())
}

fn blocking_launches_are_not_blamed_on_the_closure() -> AnyResult {
    let rig = steady_rig();
    stand_in::control(c"block launches", 0, 0);
    let cases = ["a", "b"].map(|label| spin_case(&rig, label, us(50)));
    let compared = Bench::new(&rig.stream).compare(cases)?;
    assert_eq!(compared.measurements()[1].warnings(), [Warning::NotGated, Warning::LaunchesBlock]);
    assert_says(&compared, "unset CUDA_LAUNCH_BLOCKING");
    assert!(["closure", "a: ", "b: "].iter().all(|blame| !compared.to_string().contains(blame)));
    Ok(())
}
