//! Which scope a launch goes to, and what the scope's figures are.

use gpu_timer::profile::Kind;
use gpu_timer::{Scope, Timeline, scope};

use super::*;

on_both!(
    a_thread_that_launches_for_the_scopes_of_another_is_named,
    a_thread_in_a_scope_from_before_the_profiler_is_not_said_to_have_none,
    a_kernel_does_not_take_the_name_of_an_unloaded_one,
    a_scope_under_an_entered_parent_has_its_own_call,
    a_launch_goes_to_the_innermost_scope_of_its_thread_on_any_stream,
    waiting_is_idle_time_and_overlap_counts_once,
    a_program_with_no_scopes_gets_its_kernels,
    launches_in_no_scope_have_a_share,
    copies_and_memsets_are_rows_with_their_bytes,
    a_call_with_no_launch_counts_in_calls_and_host_time_only,
    a_failed_launch_is_nothing_to_wait_for,
    a_scope_that_closes_out_of_order_keeps_its_own_launches,
    launches_of_a_call_that_is_not_sampled_go_to_no_row,
    threads_that_launch_at_once_each_keep_their_own,
    calls_on_events_cost_no_thread_its_launches,
);
on_stand_in!(stand_in_only: a_scope_makes_no_driver_call, each_device_is_busy_by_itself, a_copy_whose_end_is_wrong_is_cut_and_counted);

fn a_launch_goes_to_the_innermost_scope_of_its_thread_on_any_stream() -> AnyResult {
    let rig = rig();
    let (other, (profiler, _on)) = (rig.new_stream(), installed());
    for _ in 0..2 {
        scope!(Timeline::host(), "step");
        rig.spin(ms(1));
        rig.sync();
        scope!(&rig.stream, "inner");
        rig.spin_on(&other, ms(3));
        other.synchronize()?;
        on_new_thread(|| rig.gpu.empty(&other))?;
    }
    let report = profiler.report()?;
    assert_whole(&report, "step 2 [inner 2 [spin 2], spin 2], (no scope) 1 [empty 2]");

    let (step, inner) = (row(&report, &["step"]), row(&report, &["step", "inner"]));
    assert_busy(step, ms(8));
    assert_near(step.self_time(), ms(2));
    assert_near(step.median().unwrap(), ms(4));
    assert_busy(inner, ms(6));
    assert_eq!([step, inner].map(Row::launches), [Some(4), Some(2)]);
    assert_eq!(
        [step, inner, &inner.children()[0]].map(Row::kind),
        [Kind::Host, Kind::Device, Kind::Kernel]
    );
    assert!(step.host_time().unwrap() >= ms(8));

    assert_eq!(outline(report.kernels()), "spin 4, empty 2");
    assert_near(report.kernels()[0].max().unwrap(), ms(3));
    assert_near(report.kernels()[0].min().unwrap(), ms(1));
    Ok(())
}

fn waiting_is_idle_time_and_overlap_counts_once() -> AnyResult {
    let rig = rig();
    let (other, (profiler, _on)) = (rig.new_stream(), installed());
    rig.held(|| -> AnyResult {
        let fold = Scope::enter(&rig.stream, "fold");
        rig.spin(ms(1));
        {
            scope!(&other, "beside");
            other.join(&rig.stream)?;
            rig.spin_on(&other, ms(4));
            rig.spin(ms(3));
        }
        rig.stream.join(&other)?;
        on_new_thread(|| rig.spin(ms(10)));
        rig.spin(ms(1));
        drop(fold);
        Ok(())
    })?;
    let report = profiler.report()?;
    let (fold, beside) = (row(&report, &["fold"]), row(&report, &["fold", "beside"]));
    assert_busy(fold, ms(6));
    assert_near(fold.idle().unwrap(), ms(10));
    assert_near(fold.total(), ms(16));
    assert_busy(beside, ms(4));
    assert_busy(&beside.children()[0], ms(7));
    Ok(())
}

fn a_program_with_no_scopes_gets_its_kernels() -> AnyResult {
    let rig = rig();
    let profiler = Profiler::builder().kernels().build()?;
    rig.spin(ms(1));
    let on = profiler.install();
    (0..3).for_each(|_| rig.spin(ms(2)));
    drop(on);
    rig.spin(ms(1));
    let report = profiler.report()?;
    assert_whole(&report, "(no scope) 1 [spin 3]");
    assert_busy(&report.rows()[0], ms(6));
    assert_eq!((report.rows()[0].kind(), report.rows()[0].launches()), (Kind::Unscoped, Some(3)));
    assert_eq!(outline(report.kernels()), "spin 3");
    Ok(())
}

fn launches_in_no_scope_have_a_share() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    rig.spin(ms(2));
    {
        scope!(Timeline::host(), "work");
        rig.spin(ms(6));
    }
    let report = profiler.report()?;
    let percent = |row: &Row| (row.share() * 100.0).round();
    let rows =
        [row(&report, &["(no scope)"]), row(&report, &["work", "spin"]), &report.kernels()[0]];
    assert_eq!(rows.map(percent), [25.0, 75.0, 100.0]);
    Ok(())
}

fn copies_and_memsets_are_rows_with_their_bytes() -> AnyResult {
    const BYTES: usize = 4_000_000;
    let rig = rig();
    let (mut one, mut two) = (rig.stream.alloc_zeros::<u8>(BYTES)?, rig.stream.alloc_zeros(BYTES)?);
    let (profiler, _on) = installed();
    {
        scope!(&rig.stream, "move");
        rig.stream.memcpy_htod(&vec![1; BYTES], &mut one)?;
        rig.stream.memcpy_dtod(&one, &mut two)?;
        rig.stream.memset_zeros(&mut two)?;
    }
    let report = profiler.report()?;
    assert_eq!(row(&report, &["move"]).launches(), Some(3));
    for name in ["memcpy HtoD (pageable)", "memcpy DtoD", "memset"] {
        let copy = row(&report, &["move", name]);
        assert_eq!((copy.kind(), copy.calls(), copy.bytes()), (Kind::Copy, 1, Some(BYTES as u64)));
        let rate = BYTES as f64 / copy.total().as_nanos() as f64;
        assert_says(&report, &format!("{name}, {rate:.0$} GB/s", if rate < 1.0 { 3 } else { 1 }));
    }
    Ok(())
}

fn a_call_with_no_launch_counts_in_calls_and_host_time_only() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    for launches in [0, 1, 0] {
        scope!(&rig.stream, "maybe");
        (0..launches).for_each(|_| rig.spin(ms(2)));
        scope!(&rig.stream, "never");
        std::thread::sleep(ms(1));
    }
    let report = profiler.report()?;
    assert_whole(&report, "maybe 3 [never 3, spin 1]");
    assert_near(row(&report, &["maybe"]).min().unwrap(), ms(2));
    let never = row(&report, &["maybe", "never"]);
    assert_eq!(
        (never.busy(), never.launches(), never.min()),
        (Some(Duration::ZERO), Some(0), None)
    );
    assert!(never.host_time().unwrap() >= ms(3));
    Ok(())
}

fn a_failed_launch_is_nothing_to_wait_for() -> AnyResult {
    let rig = rig();
    let (foreign, (profiler, _on)) = (rig.foreign_stream(), installed());
    {
        scope!(&rig.stream, "wrong context");
        assert!(rig.gpu.empty(&foreign).is_err());
    }
    assert_whole(&profiler.try_report()?, "wrong context 1");
    Ok(())
}

fn a_scope_that_closes_out_of_order_keeps_its_own_launches() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let [outer, inner] = ["outer", "inner"].map(|label| Scope::enter(&rig.stream, label));
    rig.spin(ms(1));
    drop(outer);
    rig.spin(ms(2));
    drop(inner);
    let report = profiler.report()?;
    assert_whole(&report, "outer 1 [inner 1 [spin 2]]");
    assert_busy(row(&report, &["outer"]), ms(1));
    assert_busy(row(&report, &["outer", "inner"]), ms(3));
    Ok(())
}

fn launches_of_a_call_that_is_not_sampled_go_to_no_row() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), install(Profiler::builder().sample_one_in(4)));
    for _ in 0..12 {
        scope!(&rig.stream, "step");
        scope!(&rig.stream, "inner");
        rig.spin(us(10));
    }
    assert_whole(&profiler.report()?, "step 3 [inner 3 [spin 3]]");
    Ok(())
}

fn threads_that_launch_at_once_each_keep_their_own() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    std::thread::scope(|threads| {
        for worker in 1..=4 {
            let (rig, stream) = (&rig, rig.new_stream());
            threads.spawn(move || {
                for _ in 0..500 {
                    scope!(&stream, worker);
                    (0..worker).for_each(|_| rig.gpu.empty(&stream).unwrap());
                }
            });
        }
        (0..20).for_each(|_| drop(profiler.try_report()));
    });
    let report = profiler.report()?;
    assert_eq!((report.rows().len(), report.pending()), (4, 0));
    for worker in 1..=4 {
        let row = row(&report, &[&worker.to_string()]);
        assert_eq!((row.calls(), row.launches()), (500, Some(500 * worker)));
    }
    Ok(())
}

fn a_scope_makes_no_driver_call() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let calls = stand_in::calls(|| {
        profiler.prepare(&rig.stream).unwrap();
        scope!(&rig.stream, "free");
    });
    assert_eq!(calls, [""; 0]);
    rig.spin(ms(1));
    let calls = stand_in::calls(|| drop(profiler.report()));
    assert!(calls.iter().all(|call| *call == "cuCtxGetStreamPriorityRange"), "{calls:?}");
    Ok(())
}

fn each_device_is_busy_by_itself() -> AnyResult {
    let (rig, second) = (rig(), crate::common::Gpu::open(1)?);
    let (stream, (profiler, _on)) = (second.context.new_stream()?, installed());
    {
        scope!(&rig.stream, "both");
        rig.spin(ms(30));
        second.spin(&stream, ms(20))?;
    }
    let report = profiler.report()?;
    assert_busy(&report.rows()[0], ms(50));
    assert_near(report.rows()[0].total(), ms(50));
    Ok(())
}

fn a_copy_whose_end_is_wrong_is_cut_and_counted() -> AnyResult {
    let rig = rig();
    let (from, mut to) = (rig.stream.alloc_zeros::<u8>(64)?, rig.stream.alloc_zeros(64)?);
    let (profiler, _on) = installed();
    for late in [0, 2_000_000] {
        stand_in::control(c"end copies late", late, 0);
        rig.held(|| rig.stream.memcpy_dtod(&from, &mut to).map(|()| rig.spin(ms(3))))?;
        let report = profiler.take_report()?;
        assert_busy(row(&report, &["(no scope)", "memcpy DtoD"]), us(1));
        assert_eq!(report.to_string().contains("copies that may read too long: 1"), late > 0);
    }
    Ok(())
}

fn a_scope_under_an_entered_parent_has_its_own_call() -> AnyResult {
    let rig = rig();
    let (profiler, _on) = installed();
    let work_under = |parent: &gpu_timer::Parent| {
        let _inside = parent.enter();
        rig.spin(us(100));
        drop(gpu_timer::Parent::current());
        (0..3).for_each(|_| crate::profile::scoped_spin(&rig, "child", us(100)));
    };
    {
        scope!(&rig.stream, "request");
        let parent = gpu_timer::Parent::current();
        on_new_thread(|| work_under(&parent));
        rig.spin(us(100));
    }
    assert_whole(&profiler.take_report()?, "request 1 [child 3 [spin 3], spin 2]");
    work_under(&gpu_timer::Parent::current());
    assert_whole(&profiler.report()?, "child 3 [spin 3], (no scope) 1 [spin 1]");
    Ok(())
}

fn a_kernel_does_not_take_the_name_of_an_unloaded_one() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let names: Vec<_> = (10..30).map(|number| format!("kernel_{number}")).collect();
    for name in &names {
        let ptx = crate::common::PTX.replace(".entry empty(", &format!(".entry {name}("));
        let kernel =
            rig.gpu.context.load_module(cudarc::nvrtc::Ptx::from_src(ptx))?.load_function(name)?;
        // SAFETY: the kernel takes no argument.
        unsafe { rig.stream.launch_builder(&kernel).launch(crate::common::ONE_THREAD) }?;
        rig.sync();
    }
    let report = profiler.report()?;
    let mut found: Vec<_> = report.kernels().iter().map(Row::label).collect();
    found.sort();
    assert_eq!(found, names);
    Ok(())
}

fn a_thread_that_launches_for_the_scopes_of_another_is_named() -> AnyResult {
    let (rig, (profiler, _on)) =
        (rig(), install(Profiler::builder().limit(gpu_timer::profile::Limit::TraceEvents, 0)));
    for (has_parent, own_launches, is_named) in
        [(false, 0, true), (false, 2, false), (true, 0, false)]
    {
        let parent = {
            scope!(Timeline::host(), "step");
            (0..own_launches).for_each(|_| rig.spin(us(10)));
            gpu_timer::Parent::current()
        };
        std::thread::scope(|threads| {
            let framework = std::thread::Builder::new().name("framework".into());
            framework
                .spawn_scoped(threads, || {
                    let _inside = has_parent.then(|| parent.enter());
                    rig.spin(us(10));
                })
                .map(drop)
        })?;
        let text = profiler.take_report()?.to_string();
        assert_eq!(
            ["`framework`", "`Parent::current()`"].map(|words| text.contains(words)),
            [is_named; 2],
            "{text}"
        );
    }
    Ok(())
}

fn a_thread_in_a_scope_from_before_the_profiler_is_not_said_to_have_none() -> AnyResult {
    let rig = rig();
    scope!(&rig.stream, "long request");
    let (profiler, _on) = installed();
    on_new_thread(|| drop(Scope::enter(Timeline::host(), "short request")));
    rig.spin(us(10));
    let text = profiler.report()?.to_string();
    assert_says(&text, "outside this profile: (no scope)");
    assert!(!text.contains("`Parent::current()`"), "{text}");
    Ok(())
}

/// The run is long enough for those calls to be sampled, if one thread makes them all.
fn calls_on_events_cost_no_thread_its_launches() -> AnyResult {
    let rig = rig();
    for threads in [1, 4] {
        let streams: Vec<_> = (0..threads).map(|_| rig.new_stream()).collect();
        let (profiler, _on) = installed();
        let work = |stream| {
            for _ in 0..12_000 / threads {
                scope!(Timeline::host(), "step");
                (0..4).for_each(|_| drop(rig.gpu.context.new_event(None).unwrap()));
                rig.gpu.empty(stream).unwrap();
            }
        };
        std::thread::scope(|all| streams.iter().for_each(|stream| _ = all.spawn(|| work(stream))));
        assert_whole(&profiler.report()?, "step 12000 [empty 12000]");
    }
    Ok(())
}
