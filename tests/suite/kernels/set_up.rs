//! Finding CUPTI, and sharing it.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_timer::{Error, init_from_env, scope};
use libloading::Library;

use super::*;

on_both!(
    another_profilers_own_kernels_are_not_the_programs,
    set_up_before_any_context_leaves_none_behind,
    another_subscriber_is_an_error_that_names_the_tools,
    the_latest_installed_profiler_gets_the_launches,
    gpu_timer_can_ask_for_kernel_mode,
    the_last_report_gets_what_a_running_kernel_held_back,
);
on_stand_in!(
    stand_in_only: an_unknown_version_is_refused,
    cupti_12_is_read_too,
    a_later_minor_version_is_read_too,
    a_library_that_cannot_subscribe_hides_no_other_and_is_named,
    profilers_may_come_and_go_while_threads_launch,
);
on_stand_in!(cards: the_saved_card_is_the_one_that_did_the_work);

fn another_subscriber_is_an_error_that_names_the_tools() -> AnyResult {
    extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    let rig = rig();
    drop(installed());
    // SAFETY: the library is loaded already, and the types are those of its header.
    unsafe {
        let (cupti, mut other) = (Library::new("libcupti.so.13")?, 0_usize);
        let subscribe =
            cupti.get::<extern "C" fn(&mut usize, *const (), usize) -> u32>("cuptiSubscribe")?;
        assert_eq!(subscribe(&mut other, ignore as *const (), 0), 0);
        assert_eq!(Profiler::builder().kernels().build().unwrap_err(), Error::CuptiInUse);
        set_gpu_timer("kernels");
        assert_says(init_from_env().unwrap_err(), "nsys, ncu, compute-sanitizer");
        assert_eq!(cupti.get::<extern "C" fn(usize) -> u32>("cuptiUnsubscribe")?(other), 0);
    }
    let (profiler, _on) = installed();
    rig.spin(us(10));
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 1]");
    Ok(())
}

fn the_latest_installed_profiler_gets_the_launches() -> AnyResult {
    let (rig, (first, _on)) = (rig(), installed());
    let work = |label: &str| {
        scope!(&rig.stream, label);
        rig.spin(us(10));
    };
    work("one");
    let (second, second_on) = installed();
    work("two");
    let (events, events_on) = crate::profile::installed();
    work("three");
    drop((second_on, events_on));
    work("four");
    assert_whole(&first.report()?, "one 1 [spin 1], four 1 [spin 1]");
    assert_whole(&second.report()?, "two 1 [spin 1]");
    let events = events.report()?;
    assert_whole(&events, "three 1");
    let three = &events.rows()[0];
    assert_eq!(
        (three.busy(), three.idle(), three.launches(), events.kernels().len()),
        (None, None, None, 0)
    );
    Ok(())
}

fn profilers_may_come_and_go_while_threads_launch() -> AnyResult {
    let (rig, is_done) = (Arc::new(rig()), Arc::new(AtomicBool::new(false)));
    // Each thread names its scopes after its kernel.
    let workers = ["spin", "empty"].map(|kernel| {
        let (stream, rig, is_done) = (rig.new_stream(), rig.clone(), is_done.clone());
        std::thread::spawn(move || {
            while !is_done.load(Relaxed) {
                scope!(&stream, kernel);
                match kernel {
                    "spin" => rig.spin_on(&stream, us(1)),
                    _ => rig.gpu.empty(&stream).unwrap(),
                }
                stream.synchronize().unwrap();
            }
        })
    });
    for round in 0..20 {
        let (profiler, _on) = installed();
        let _other = (round % 2 == 1).then(|| Profiler::builder().kernels().build().unwrap());
        let has_call = |row: &&Row| row.label() != "(no scope)" && row.launches() > Some(0);
        let report = poll(|| {
            let report = profiler.try_report()?;
            Ok((report.rows().iter().filter(has_call).count() == 2).then_some(report))
        })?;
        assert_eq!(report.left_out(), [], "{report}");
        for row in report.rows().iter().filter(has_call) {
            assert_eq!(row.launches(), Some(row.calls()), "{report}");
            assert!(row.children().iter().all(|child| child.label() == row.label()), "{report}");
        }
    }
    is_done.store(true, Relaxed);
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    Ok(())
}

fn gpu_timer_can_ask_for_kernel_mode() -> AnyResult {
    let (rig, folder) = (rig(), tempfile::tempdir()?);
    let path = folder.path().join("t.json");
    let trace = format!("trace={}", path.display());
    for value in [
        "kernels",
        " Kernels , report",
        &format!("kernels,{trace}"),
        &format!("{trace},kernels,report"),
    ] {
        set_gpu_timer(value);
        let guard = init_from_env()?;
        rig.spin(us(10));
        assert_eq!(outline(guard.profiler().unwrap().report()?.kernels()), "spin 1", "{value}");
        guard.finish()?;
        assert_eq!(path.exists(), value.contains("trace"), "{value}");
    }
    assert_says(std::fs::read_to_string(path)?, r#""cat":"kernel""#);
    Ok(())
}

fn the_last_report_gets_what_a_running_kernel_held_back() -> AnyResult {
    let (rig, file) = (rig(), tempfile::NamedTempFile::new()?);
    set_gpu_timer(&format!("kernels,trace={}", file.path().display()));
    let (other, guard) = (rig.new_stream(), init_from_env()?);
    stand_in::hurry();
    rig.spin(if stand_in::is_loaded() { ms(1_000_000) } else { ms(33_000) });
    rig.spin_on(&other, us(10));
    guard.finish()?;
    let trace = std::fs::read_to_string(file.path())?;
    assert_says(&trace, r#""name":"spin""#);
    assert_says(&trace, "left out: 1 (kernels or copies that had not ended)");
    Ok(())
}

fn an_unknown_version_is_refused() -> AnyResult {
    let _rig = rig();
    for version in [17, 29, 140_000] {
        stand_in::control(c"cupti version", version, 0);
        // A machine with a toolkit has a second library, which kernel mode would go on to.
        if let Err(error) = Profiler::builder().kernels().build() {
            assert_says(&error, &format!("stand-in/libcuda.so, of API version {version}: put a"));
        } else {
            assert!(std::fs::read_to_string("/proc/self/maps")?.contains("cuda/"), "{version}");
        }
    }
    Ok(())
}

fn a_later_minor_version_is_read_too() -> AnyResult {
    let rig = rig();
    stand_in::control(c"cupti version", 130_901, 0);
    let (profiler, _on) = installed();
    rig.spin(us(10));
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 1]");
    Ok(())
}

fn a_library_that_cannot_subscribe_hides_no_other_and_is_named() -> AnyResult {
    let refuses = "static int answers[] = { 15, 35, 40, 41, 15 }, calls;
        int cuptiGetVersion(int *version) { *version = 130001; return 0; }
        int cuptiSubscribe() { return answers[calls++]; }";
    stand_in::load_cupti_with("libcupti.so.13", refuses);
    let rig = Rig::new();
    for advice in ["nvidia-smi", "administrators", "virtual GPU", "Confidential Computing"] {
        let Err(error) = Profiler::builder().kernels().build() else {
            // A machine with a toolkit has a second library already.
            assert!(std::fs::read_to_string("/proc/self/maps")?.contains("cuda/"));
            return Ok(());
        };
        assert_says(&error, "/libcupti.so.13 (API version 130001)");
        assert_says(&error, advice);
    }
    stand_in::load_cupti("libcupti.so.12");
    let (profiler, _on) = installed();
    rig.spin(us(10));
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 1]");
    Ok(())
}

fn cupti_12_is_read_too() -> AnyResult {
    let rig = rig();
    stand_in::control(c"cupti version", 20, 0);
    let (profiler, _on) = installed();
    let [old, new] = ["old", "new"].map(|label| {
        capture(&rig.stream, || {
            scope!(&rig.stream, label);
            Ok(rig.gpu.empty(&rig.stream)?)
        })
    });
    let graph = old?;
    graph.launch()?;
    crate::rig::graphs::update(&graph, &new?)?;
    graph.launch()?;
    assert_whole(&profiler.report()?, "old 1 [empty 1], new 1 [empty 1]");
    Ok(())
}

fn the_saved_card_is_the_one_that_did_the_work() -> AnyResult {
    let _first = rig();
    let second = crate::common::Gpu::open(1)?;
    let (profiler, _on) = installed();
    second.spin(&second.context.default_stream(), ms(1))?;
    let mut json = Vec::new();
    profiler.report()?.write_json(&mut json)?;
    assert_says(String::from_utf8(json)?, "second stand-in");
    Ok(())
}

/// The other profiler launches a stamp to tie its clock to the host's.
fn another_profilers_own_kernels_are_not_the_programs() -> AnyResult {
    let rig = rig();
    let (by_events, _on) = crate::profile::installed();
    let graph = capture(&rig.stream, || {
        crate::profile::scoped_spin(&rig, "step", us(1));
        Ok(())
    })?;
    let (by_kernels, _on) = installed();
    std::thread::sleep(ms(50));
    by_events.report()?;
    assert_whole(&by_kernels.report()?, "");
    drop(graph);
    Ok(())
}

fn set_up_before_any_context_leaves_none_behind() -> AnyResult {
    if stand_in::is_loaded() {
        stand_in::load_cupti("libcupti.so.13");
        stand_in::control(c"one device", 0, 0);
    }
    let (profiler, _on) = installed();
    let mut is_active = 0;
    // SAFETY: the pointers are to locals.
    unsafe { cudarc::driver::sys::cuDevicePrimaryCtxGetState(0, &mut 0, &mut is_active) }
        .result()?;
    assert_eq!((is_active, current_context()), (0, None));
    let report = profiler.report()?;
    assert_whole(&report, "");
    let is_alone = cudarc::driver::CudaContext::device_count()? == 1;
    assert_says(report, if is_alone { "is an estimate" } else { "could not be measured" });
    Ok(())
}
