//! The benchmark.

mod flush;
mod hangs;
#[cfg(feature = "suite")]
mod suite;
mod warnings;

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use gpu_timer::Timeline;
use gpu_timer::bench::{Bench, Case, Measurement, Stop, Warning};

use crate::rig::*;

on_both!(
    kernels_of_known_length_read_true_however_slow_the_host,
    an_empty_kernel_is_too_short_and_not_zero,
    neither_the_set_up_nor_the_first_call_is_timed,
    a_longer_kernel_is_found_and_an_equal_one_is_not,
    a_varying_kernel_uses_up_the_budget_and_is_called_noisy,
);
on_stand_in!(exact:
    a_result_prints_as_one_line,
    an_integrated_gpu_has_no_peak,
    a_comparison_shows_each_cases_own_throughput,
    a_drifting_floor_is_reported,
    readings_that_split_between_two_steps_do_not_use_up_the_budget,
    a_sure_but_tiny_gap_is_no_difference,
    a_ratio_is_that_of_a_stream_of_calls,
    cases_take_turns_and_warm_their_own_data,
    the_host_times_the_closure_and_not_its_drop,
);

/// A new rig, whose time does not depend on the machine's load if it is the stand-in.
fn steady_rig() -> Rig {
    let rig = Rig::new();
    if stand_in::is_loaded() {
        stand_in::freeze_but_for_spins();
    }
    rig
}

fn pause(time: Duration) {
    if stand_in::is_loaded() { stand_in::skip(time) } else { std::thread::sleep(time) }
}

fn spin_case<'a>(
    rig: &'a Rig,
    label: &str,
    length: Duration,
) -> Case<'a, impl std::error::Error + use<>> {
    Case::new(label, move || rig.gpu.spin(&rig.stream, length))
}

/// Far nearer than a plain event pair, which is 7 µs over.
#[track_caller]
fn assert_true(measured: &Measurement, length: Duration) {
    let error = measured.median().unwrap().abs_diff(length);
    assert!(error < us(1) / 2 + length / 200, "{length:?} read as {measured}");
    assert!(!measured.warnings().contains(&Warning::NotGated), "{measured}");
}

fn kernels_of_known_length_read_true_however_slow_the_host() -> AnyResult {
    let rig = steady_rig();
    for (length, host) in [(us(1), ms(0)), (us(5), ms(1)), (ms(1), ms(0)), (us(5), ms(70))] {
        let measured = Bench::new(&rig.stream).run(|| {
            pause(host);
            rig.gpu.spin(&rig.stream, length)
        })?;
        assert_true(&measured, length);
        let median = measured.median().unwrap();
        assert!((measured.raw() - measured.floor()).abs_diff(median).as_nanos() <= 1);
        assert!([measured.min(), Some(median), measured.p95()].is_sorted());
        assert!(measured.interval().unwrap().contains(&median));
    }
    for stream in [rig.gpu.context.default_stream(), rig.gpu.context.per_thread_stream()] {
        assert_true(&Bench::new(&stream).run(|| rig.gpu.spin(&stream, us(20)))?, us(20));
    }
    Ok(())
}

fn an_empty_kernel_is_too_short_and_not_zero() -> AnyResult {
    let rig = steady_rig();
    let bench = Bench::new(&rig.stream).bytes(1);
    let measured = bench.run(|| rig.gpu.empty(&rig.stream))?;
    assert_eq!([measured.median(), measured.min(), measured.mean(), measured.p95()], [None; 4]);
    assert_eq!((measured.bytes_per_second(), measured.interval()), (None, None));
    assert_says(&measured, "too short to tell from the floor (raw ");
    assert_eq!(measured.warnings(), []);
    let other = rig.new_stream();
    let elsewhere = bench.run(|| rig.gpu.empty(&other))?;
    assert_eq!(elsewhere.warnings(), [Warning::BelowFloor], "{elsewhere}");
    let compared = bench.compare([spin_case(&rig, "a", us(0)), spin_case(&rig, "b", us(9))])?;
    assert!(compared.ratio(1).is_none(), "{compared}");
    Ok(())
}

fn neither_the_set_up_nor_the_first_call_is_timed() -> AnyResult {
    let rig = steady_rig();
    let mut calls = [0, 0];
    let measured = Bench::new(&rig.stream).budget(ms(200)).run_with_setup(
        &mut calls,
        |[setups, _]| {
            *setups += 1;
            rig.spin(us(300));
            rig.stream.synchronize()
        },
        |[setups, works]| {
            *works += 1;
            assert_eq!(setups, works);
            rig.gpu.spin(&rig.stream, if *works == 1 { ms(300) } else { us(10) })
        },
    )?;
    assert_true(&measured, us(10));
    assert_eq!(measured.stop_reason(), Stop::Precise);
    assert!(measured.raw_samples().iter().all(|sample| *sample < ms(300)));
    Ok(())
}

fn a_longer_kernel_is_found_and_an_equal_one_is_not() -> AnyResult {
    let rig = steady_rig();
    let cases = [("a", 100), ("same", 100), ("slow\ner", 103), ("fast", 50)];
    let compared =
        Bench::new(&rig.stream).compare(cases.map(|(label, n)| spin_case(&rig, label, us(n))))?;
    for (case, (_, micros)) in cases.into_iter().enumerate() {
        let ratio = compared.ratio(case).unwrap();
        assert_true(&compared.measurements()[case], us(micros));
        assert!((ratio.value() - (micros + 1) as f64 / 101.0).abs() < 0.01, "{compared}");
        assert!(ratio.interval().unwrap().contains(&ratio.value()));
        assert_eq!(ratio.is_different(), micros != 100);
    }
    for words in ["no difference found: ", "slow\\ner", "slower: 1.0", "faster: 0."] {
        assert_says(&compared, words);
    }
    assert!(compared.ratio(4).is_none());
    Ok(())
}

fn a_varying_kernel_uses_up_the_budget_and_is_called_noisy() -> AnyResult {
    let rig = steady_rig();
    let mut random = fastrand::Rng::with_seed(1);
    let bench = Bench::new(&rig.stream).budget(ms(100));
    let measured = bench.run(|| rig.gpu.spin(&rig.stream, us(random.u64(100..300))))?;
    assert_eq!(measured.stop_reason(), Stop::Budget);
    assert!((0.3..0.7).contains(&measured.noise().unwrap()), "{measured}");
    assert_says(&measured, "until the budget ran out); high noise");

    let longer_than_the_budget = bench.run(|| rig.gpu.spin(&rig.stream, ms(150)))?;
    assert_true(&longer_than_the_budget, ms(150));
    assert_eq!(
        (longer_than_the_budget.raw_samples().len(), longer_than_the_budget.interval()),
        (1, None)
    );
    Ok(())
}

fn a_result_prints_as_one_line() -> AnyResult {
    let rig = steady_rig();
    let bench = Bench::new(&rig.stream).samples(30).bytes(8_000_000).flops(15_000_000).items(2_500);
    let measured = bench.run(|| rig.gpu.spin(&rig.stream, us(5)))?;
    assert_eq!(
        measured.to_string(),
        "5.00 µs ± 0.00 µs, 1.60 TB/s, 80.0% of peak, 3.00 TFLOP/s, 500.00 Mitem/s (min 5.00 µs, \
         mean 5.00 µs, p95 5.00 µs, noise 0.0%; raw 7.00 µs, host 1.00 µs, SM 2000 MHz, \
         floor 2.00 µs; cold L2, flush 0% written, 30 samples)"
    );
    assert_eq!((measured.stop_reason(), measured.items_per_second()), (Stop::Samples, Some(5e8)));
    assert_eq!(measured.flops_per_second(), Some(3e12));
    Ok(())
}

fn an_integrated_gpu_has_no_peak() -> AnyResult {
    let rig = steady_rig();
    stand_in::control(c"integrate", 0, 0);
    let measured = Bench::new(&rig.stream).bytes(5_000).run(|| rig.gpu.spin(&rig.stream, us(5)))?;
    assert_eq!(measured.share_of_peak(), None);
    assert_says(measured, ", 1.00 GB/s (min");
    Ok(())
}

fn a_comparison_shows_each_cases_own_throughput() -> AnyResult {
    let rig = steady_rig();
    let cases = [spin_case(&rig, "f32", us(8)), spin_case(&rig, "f16", us(5)).bytes(4_000_000)];
    let compared = Bench::new(&rig.stream).samples(9).bytes(8_000_000).compare(cases)?;
    assert_eq!(
        compared.to_string(),
        "case   median  noise      bytes/s  of peak           time against the first\n\
         f32   8.00 µs   0.0%    1.00 TB/s    50.0%                                -\n\
         f16   5.00 µs   0.0%  800.00 GB/s    40.0%  faster: 0.667x (0.667 to 0.667)\n\
         floor 2.00 µs; cold L2, 9 samples\n\
         ratios count a gap of 1.00 µs after each call"
    );
    let cases = [spin_case(&rig, "", us(8)).items(16), spin_case(&rig, "", us(8)).flops(8_000)];
    let compared = Bench::new(&rig.stream).compare(cases)?;
    let rates = compared.measurements().iter().map(Measurement::items_per_second);
    assert_eq!(Vec::from_iter(rates), [Some(2e6), None]);
    assert_says(&compared, "1.00 GFLOP/s");
    Ok(())
}

fn a_drifting_floor_is_reported() -> AnyResult {
    let rig = steady_rig();
    stand_in::slow_down(20);
    let measured = Bench::new(&rig.stream).run(|| rig.gpu.spin(&rig.stream, us(200)))?;
    assert_eq!(measured.warnings(), [Warning::FloorDrifted]);
    assert_says(&measured, "; the floor drifted");
    assert_true(&measured, us(200));
    Ok(())
}

fn readings_that_split_between_two_steps_do_not_use_up_the_budget() -> AnyResult {
    let rig = steady_rig();
    for (step, stop) in [(200, Stop::Precise), (1000, Stop::Budget)] {
        let mut lengths = [us(5), us(5) + Duration::from_nanos(step)].into_iter().cycle();
        let bench = Bench::new(&rig.stream).budget(ms(100));
        let measured = bench.run(|| rig.gpu.spin(&rig.stream, lengths.next().unwrap()))?;
        assert!(
            measured.stop_reason() == stop && measured.raw_samples().len() >= 500,
            "{measured}"
        );
    }
    Ok(())
}

fn a_sure_but_tiny_gap_is_no_difference() -> AnyResult {
    let rig = steady_rig();
    let cases = || [1000, 1004, 1006].map(|micros| spin_case(&rig, "", us(micros)));
    let compared = Bench::new(&rig.stream).compare(cases())?;
    let [tiny, small] = [1, 2].map(|case| compared.ratio(case).unwrap());
    assert!(!tiny.interval().unwrap().contains(&1.0));
    assert_eq!([tiny.is_different(), small.is_different()], [false, true]);
    let long = [50, 100].map(|millis| spin_case(&rig, "", ms(millis)));
    assert!(Bench::new(&rig.stream).compare(long)?.ratio(1).unwrap().is_different());
    let unsure = Bench::new(&rig.stream).samples(8).compare(cases())?.ratio(2).unwrap();
    assert_eq!(unsure.to_string(), "no difference found: 1.006x (too few samples)");
    Ok(())
}

fn a_ratio_is_that_of_a_stream_of_calls() -> AnyResult {
    let rig = &steady_rig();
    let launches = |count| move || (0..count).try_for_each(|_| rig.gpu.spin(&rig.stream, us(2)));
    let cases = [Case::new("fused", launches(1)), Case::new("three", launches(3))];
    let compared = Bench::new(&rig.stream).compare(cases)?;
    let medians = compared.measurements().iter().map(Measurement::median);
    assert_eq!(Vec::from_iter(medians), [Some(us(2)), Some(us(8))]);
    assert_eq!(compared.ratio(1).unwrap().value(), 3.0);
    Ok(())
}

fn cases_take_turns_and_warm_their_own_data() -> AnyResult {
    let rig = steady_rig();
    for (bench, expected) in
        [(Bench::new(&rig.stream), "ab ab ab ba"), (Bench::new(&rig.stream).warm(), "ab aabb bbaa")]
    {
        let order = RefCell::new(String::new());
        let case = |name| {
            let rig = &rig;
            let order = &order;
            Case::new(name, move || {
                order.borrow_mut().push(name);
                rig.gpu.spin(&rig.stream, ms(30))
            })
        };
        bench.samples(2).compare(['a', 'b'].map(case))?;
        assert_eq!(order.take(), expected.replace(' ', ""));
    }
    Ok(())
}

fn the_host_times_the_closure_and_not_its_drop() -> AnyResult {
    struct SlowToDrop;
    impl Drop for SlowToDrop {
        fn drop(&mut self) {
            stand_in::skip(ms(1));
        }
    }
    stand_in::freeze(0);
    let work = || {
        stand_in::skip(us(40));
        Ok::<_, Infallible>(SlowToDrop)
    };
    let calls = stand_in::calls(|| {
        let measured = Bench::new(Timeline::host()).run(work).unwrap();
        assert_eq!((measured.median(), measured.warnings()), (Some(us(40)), &[][..]));
        assert_says(measured, "; host, ");
    });
    assert_eq!(calls, [""; 0]);
    Ok(())
}
