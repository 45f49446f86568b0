//! Emptying the cache, and paying for writes.

use cudarc::driver::DriverError;

use super::*;

on_stand_in!(exact:
    the_cache_is_flushed_before_each_sample_unless_warm,
    work_that_writes_pays_as_it_does_back_to_back,
    a_short_budget_or_a_slow_host_does_not_cut_the_balancing_short,
    a_periodic_stall_moves_no_reading_whatever_the_hosts_pace,
    each_case_has_a_balance_of_its_own,
    a_difference_that_an_address_can_make_is_not_claimed,
    work_that_cannot_be_gated_has_its_true_balance,
    a_case_is_not_called_for_anothers_balance,
    a_rare_wait_while_balancing_does_not_end_gating,
    a_slow_set_up_is_called_once_for_each_trial,
);

/// On the stand-in it takes 20 µs, and 3 µs more to write back what the call before it wrote.
pub fn saxpy(rig: &Rig) -> impl FnMut() -> Result<(), DriverError> {
    let x = rig.stream.alloc_zeros(4_000_000).unwrap();
    let mut y = rig.stream.alloc_zeros(4_000_000).unwrap();
    move || rig.gpu.saxpy(&rig.stream, &x, &mut y)
}

fn the_cache_is_flushed_before_each_sample_unless_warm() -> AnyResult {
    let rig = steady_rig();
    let flushes = |bench: Bench, bytes| {
        let run = || {
            let work = || {
                assert_eq!(stand_in::live(c"bytes set"), bytes);
                rig.gpu.spin(&rig.stream, ms(30))
            };
            bench.samples(10).run(work).unwrap();
        };
        let written = stand_in::calls(run).iter().filter(|c| **c == "cuMemsetD8Async").count();
        (stand_in::control(c"flushes read", 0, 0), written)
    };
    // The first call and ten samples, each with its floor. Balancing such long work takes a call and
    // a probe. The buffer is written once as it is made, and the stand-in's cache is 4 MiB.
    assert_eq!(flushes(Bench::new(&rig.stream), 8 << 20), (24, 1));
    assert_eq!(flushes(Bench::new(&rig.stream).flush_by_writing(), 8 << 20), (0, 23));
    assert_eq!(flushes(Bench::new(&rig.stream).warm(), 0), (0, 0));
    Ok(())
}

fn work_that_writes_pays_as_it_does_back_to_back() -> AnyResult {
    let rig = steady_rig();
    assert_eq!(Bench::new(&rig.stream).warm().run(saxpy(&rig))?.median(), Some(us(23)));
    let measured = Bench::new(&rig.stream).run(saxpy(&rig))?;
    assert_true(&measured, us(23));
    assert_eq!(measured.min(), measured.p95());
    assert_says(measured, "; cold L2, flush 49% written, ");
    Ok(())
}

fn a_short_budget_or_a_slow_host_does_not_cut_the_balancing_short() -> AnyResult {
    let rig = steady_rig();
    for bench in [Bench::new(&rig.stream).budget(us(1)), Bench::new(&rig.stream).samples(1)] {
        assert_true(&bench.run(saxpy(&rig))?, us(23));
    }
    let mut launch = saxpy(&rig);
    let mut calls = 0;
    let measured = Bench::new(&rig.stream).samples(3).run(|| {
        calls += 1;
        pause(ms(40));
        launch()
    })?;
    assert_true(&measured, us(23));
    assert!(calls < 35, "{calls}");
    Ok(())
}

fn a_periodic_stall_moves_no_reading_whatever_the_hosts_pace() -> AnyResult {
    let rig = steady_rig();
    stand_in::control(c"stall every", 100_000, 0);
    let mut launch = saxpy(&rig);
    for delay in (0..200).map(|halves| us(halves) / 2) {
        let measured = Bench::new(&rig.stream).samples(31).run(|| {
            pause(delay);
            launch()
        })?;
        assert_eq!(measured.median(), measured.min(), "{delay:?}: {measured}");
        assert_says(measured, "flush 49% written");
    }
    Ok(())
}

fn each_case_has_a_balance_of_its_own() -> AnyResult {
    let rig = steady_rig();
    let cases = [
        Case::new("reads", || rig.gpu.spin(&rig.stream, us(21))),
        Case::new("writes", saxpy(&rig)),
    ];
    let compared = Bench::new(&rig.stream).compare(cases)?;
    assert_says(&compared, "flush written");
    assert_says(&compared, "  -                                -\nwrites");
    assert_says(&compared, "49%  slower: 1.0");
    assert_says(&compared, "up to 1 µs, and the intervals allow for that");
    Ok(())
}

fn a_difference_that_an_address_can_make_is_not_claimed() -> AnyResult {
    let rig = &steady_rig();
    let reads = |nanos| Case::new("reads", move || rig.gpu.spin(&rig.stream, us(1) * nanos / 1000));
    let writes = || Case::new("writes", saxpy(rig));
    for (cases, is_claimed) in [
        ([reads(22_100), writes()], false),
        ([writes(), reads(22_100)], false),
        ([reads(21_800), writes()], true),
        ([reads(22_700), reads(22_900)], true),
    ] {
        let compared = Bench::new(&rig.stream).compare(cases)?;
        assert_eq!(compared.ratio(1).unwrap().is_different(), is_claimed, "{compared}");
    }
    Ok(())
}

fn work_that_cannot_be_gated_has_its_true_balance() -> AnyResult {
    let rig = steady_rig();
    let bench = Bench::new(&rig.stream);
    let wait = |()| rig.stream.synchronize();
    assert_says(
        bench.run(|| rig.gpu.spin(&rig.stream, us(10)).and_then(wait))?,
        "flush 0% written",
    );
    let mut write = saxpy(&rig);
    assert_says(bench.run(|| write().and_then(wait))?, "flush 49% written");
    Ok(())
}

fn a_case_is_not_called_for_anothers_balance() -> AnyResult {
    let rig = steady_rig();
    for (length, most) in [(ms(1000), 3), (ms(2), 16)] {
        let mut calls = 0;
        let reads = Case::new("reads", || {
            calls += 1;
            rig.gpu.spin(&rig.stream, length)
        });
        Bench::new(&rig.stream).samples(1).compare([reads, Case::new("writes", saxpy(&rig))])?;
        assert!(calls <= most, "{calls} calls of {length:?}");
    }
    Ok(())
}

fn a_rare_wait_while_balancing_does_not_end_gating() -> AnyResult {
    let rig = steady_rig();
    let mut write = saxpy(&rig);
    let mut calls = 0;
    let measured = Bench::new(&rig.stream).budget(ms(40)).run(|| {
        calls += 1;
        write().and_then(|()| if calls == 100 { rig.stream.synchronize() } else { Ok(()) })
    })?;
    assert_true(&measured, us(23));
    Ok(())
}

fn a_slow_set_up_is_called_once_for_each_trial() -> AnyResult {
    let rig = steady_rig();
    let mut write = saxpy(&rig);
    let mut calls = 0;
    let set_up = |calls: &mut u32| {
        *calls += 1;
        pause(ms(1000));
        Ok(())
    };
    assert_true(&Bench::new(&rig.stream).run_with_setup(&mut calls, set_up, |_| write())?, us(23));
    // The first call, five trials and one sample.
    assert_eq!(calls, 7);
    Ok(())
}

mod on_a_card {
    use super::*;

    on_gpu!("needs a real cache":
        a_copy_reads_as_it_does_on_buffers_that_rotate,
        the_same_work_on_another_buffer_is_no_difference,
    );

    fn the_same_work_on_another_buffer_is_no_difference() -> AnyResult {
        const BYTES: usize = 1 << 20;
        let s = &Rig::new().stream;
        let mut all = s.alloc_zeros::<u8>(32 * BYTES)?;
        for start in (0..all.len()).step_by(2 * BYTES) {
            let mut both = all.slice_mut(start..start + 2 * BYTES);
            let halves: [_; 2] = both.split_at_mut(BYTES).into();
            let cases = halves.map(|mut half| Case::new("", move || s.memset_zeros(&mut half)));
            let compared = Bench::new(s).compare(cases)?;
            assert!(!compared.ratio(1).unwrap().is_different(), "{compared}");
        }
        Ok(())
    }

    fn a_copy_reads_as_it_does_on_buffers_that_rotate() -> AnyResult {
        const BYTES: usize = 16 << 20;
        let rig = Rig::new();
        let from = rig.stream.alloc_zeros::<u8>(64 * BYTES)?;
        let mut to = rig.stream.alloc_zeros::<u8>(64 * BYTES)?;
        let mut measure = |bench: Bench, buffers: usize| {
            let mut starts = (0..buffers).map(|turn| turn * BYTES).cycle();
            bench.run(|| {
                let own = starts.next().map(|start| start..start + BYTES).unwrap();
                rig.stream.memcpy_dtod(&from.slice(own.clone()), &mut to.slice_mut(own))
            })
        };
        let truth = measure(Bench::new(&rig.stream).warm(), 64)?;
        let default = measure(Bench::new(&rig.stream), 1)?;
        let ratio = default.median().unwrap().div_duration_f64(truth.median().unwrap());
        assert!((0.93..1.07).contains(&ratio), "{default}\n{truth}");
        Ok(())
    }
}
