//! What other threads do after the device has been found idle, and before CUPTI has left.

use super::*;

on_stand_in!(stand_in_only:
    a_kernel_launched_at_the_last_moment_may_wait_for_its_thread,
    a_later_profiler_has_records_if_it_stayed_at_the_last_moment,
    it_stays_if_a_graph_changes_hands_at_the_last_moment,
);

/// Drops the profiler, and has each of these run on a thread of its own once the device has been found idle.
fn at_the_last_moment(rig: &Rig, profiler: impl Send, works: &[&(dyn Fn() + Sync)]) {
    stand_in::control(c"stall turning off", 1, 0);
    std::thread::scope(|threads| {
        threads.spawn(|| drop(profiler));
        while stand_in::control(c"turning off is stalled", 0, 0) == 0 {
            std::thread::yield_now();
        }
        for work in works {
            threads.spawn(|| {
                rig.gpu.context.bind_to_thread().unwrap();
                work();
            });
            std::thread::sleep(ms(200));
        }
        stand_in::control(c"stall turning off", 0, 0);
    });
}

fn a_kernel_launched_at_the_last_moment_may_wait_for_its_thread() -> AnyResult {
    let rig = listening_rig();
    at_the_last_moment(&rig, installed(), &[&|| rig.held(|| ())]);
    assert_stayed(None);
    Ok(())
}

fn a_later_profiler_has_records_if_it_stayed_at_the_last_moment() -> AnyResult {
    let rig = listening_rig();
    // SAFETY: nothing reads it.
    let memory = unsafe { result::malloc_sync(64) }?;
    // SAFETY: it is not used again.
    let free = || unsafe { result::free_sync(memory) }.unwrap();
    let hold = || rig.held(|| std::thread::sleep(ms(5_000)));
    at_the_last_moment(&rig, installed(), &[&hold, &free]);
    assert_stayed(Some("the program has kept the driver or the device busy"));
    let (profiler, _on) = installed();
    rig.spin(ms(1));
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 1]");
    Ok(())
}

fn it_stays_if_a_graph_changes_hands_at_the_last_moment() -> AnyResult {
    let rig = listening_rig();
    let graph = Cloned::new(&capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?)?;
    let replay = || graph.launch(&rig.stream).unwrap();
    let profiler = installed();
    replay();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            at_the_last_moment(&rig, profiler, &[&replay]);
            is_done.store(true, Relaxed);
        });
        while !is_done.load(Relaxed) {
            replay();
            std::thread::sleep(us(200));
        }
    });
    assert_says(format!("{:?}", log::take()), "several threads replay one graph");
    replay();
    Ok(rig.stream.synchronize()?)
}
