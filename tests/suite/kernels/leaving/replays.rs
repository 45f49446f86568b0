//! Leaving beside threads that replay graphs.

use std::sync::mpsc;
use std::time::Duration;

use super::*;

on_both!(
    it_leaves_at_the_next_replay_of_a_thread_that_was_idle,
    it_leaves_once_the_graph_that_it_waited_for_is_gone,
    a_thread_with_a_graph_is_held_only_in_a_replay,
    a_graph_is_safe_to_replay_for_the_first_time_while_it_leaves,
    a_graph_is_safe_to_hand_on_as_the_profiler_drops,
    a_replay_is_not_held_for_work_that_its_own_thread_must_end,
    it_stays_where_threads_share_a_graph,
    it_stays_where_a_thread_could_hand_on_its_other_graph,
    it_leaves_beside_several_graphs_that_are_never_handed_on,
    it_leaves_beside_the_one_graph_of_several_that_lives_on,
    it_stays_if_a_thread_that_replays_never_comes_back,
);

/// Runs `body` beside two threads, each of which replays the graph of a number when asked.
fn beside_replayers(rig: &Rig, body: impl FnOnce([&dyn Fn(usize); 2])) -> AnyResult {
    let graph = capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?;
    let graphs = &[Cloned::new(&graph)?, Cloned::new(&graph)?];
    std::thread::scope(|threads| {
        let [first, second] = [(); 2].map(|()| {
            let ((ask, asked), (answer, answered)) = (mpsc::channel::<usize>(), mpsc::channel());
            threads.spawn(move || {
                rig.gpu.context.bind_to_thread().unwrap();
                asked.iter().try_for_each(|number| answer.send(graphs[number].launch(&rig.stream)))
            });
            move |number| {
                ask.send(number).unwrap();
                answered.recv().unwrap().unwrap();
            }
        });
        body([&first, &second]);
    });
    Ok(rig.stream.synchronize()?)
}

fn it_leaves_at_the_next_replay_of_a_thread_that_was_idle() -> AnyResult {
    beside_replayers(&listening_rig(), |[replay, _]| {
        // A window may also begin before CUPTI has left after the one before.
        for is_idle_until_the_next in [false, true, false] {
            let (profiler, on) = installed();
            replay(0);
            assert_whole(&profiler.report().unwrap(), "(no scope) 1 [empty 1]");
            drop((profiler, on));
            assert_stayed(LATER);
            if !is_idle_until_the_next {
                (0..2).for_each(|_| replay(0));
                assert_stayed(None);
            }
        }
    })
}

fn it_leaves_once_the_graph_that_it_waited_for_is_gone() -> AnyResult {
    let rig = listening_rig();
    let graph = capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?;
    let profiler = installed();
    graph.launch()?;
    drop(profiler);
    rig.spin(us(1));
    assert_stayed(LATER);
    drop(graph);
    rig.spin(us(1));
    assert_stayed(None);
    Ok(())
}

fn a_thread_with_a_graph_is_held_only_in_a_replay() -> AnyResult {
    let rig = listening_rig();
    let graph = capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?;
    let profiler = Profiler::builder().kernels().build()?;
    graph.launch()?;
    let dropping = std::thread::spawn(|| drop(profiler));
    while !dropping.is_finished() {
        rig.spin(us(1));
        rig.sync();
    }
    assert_stayed(LATER);
    graph.launch()?;
    assert_stayed(None);
    Ok(())
}

/// Runs `meanwhile` beside a thread that begins, after a delay, to replay a graph again and again.
fn beside_late_replays(rig: &Rig, graph: &Cloned, delay: Duration, meanwhile: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            rig.gpu.context.bind_to_thread().unwrap();
            std::thread::sleep(delay);
            let mut last_ones = 0..2;
            while !is_done.load(Relaxed) || last_ones.next().is_some() {
                graph.launch(&rig.stream).unwrap();
                std::thread::sleep(us(50));
            }
        });
        meanwhile();
        is_done.store(true, Relaxed);
    });
    rig.sync();
}

/// The thread is unknown until then. Its graph is new, made under CUPTI, or replayed in the window before.
fn a_graph_is_safe_to_replay_for_the_first_time_while_it_leaves() -> AnyResult {
    let rig = listening_rig();
    let source = capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?;
    let mut graph = Cloned::new(&source)?;
    for window in 0..if stand_in::is_loaded() { 24 } else { 90 } {
        let new = Cloned::new(&source)?;
        let profiler = installed();
        match window % 3 {
            0 => graph = new,
            1 => graph = Cloned::new(&source)?,
            _ => {}
        }
        beside_late_replays(&rig, &graph, us(200) * window, || drop(profiler));
        // A thread that is late for the gate only puts leaving off.
        assert!(log::take().iter().all(|line| line.level == ::log::Level::Info));
        assert_stayed(None);
    }
    Ok(())
}

fn a_graph_is_safe_to_hand_on_as_the_profiler_drops() -> AnyResult {
    let rig = listening_rig();
    let graph = Cloned::new(&capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?)?;
    let profiler = installed();
    graph.launch(&rig.stream)?;
    beside_late_replays(&rig, &graph, ms(2), || drop(profiler));
    let shares = |line: &log::Line| line.text.ends_with("several threads replay one graph");
    while !log::take().iter().any(shares) {
        until_logged();
    }
    Ok(graph.launch(&rig.stream).and_then(|()| rig.stream.synchronize())?)
}

fn a_replay_is_not_held_for_work_that_its_own_thread_must_end() -> AnyResult {
    let rig = listening_rig();
    beside_replayers(&rig, |[replay, _]| {
        let profiler = installed();
        replay(0);
        drop(profiler);
        assert_stayed(LATER);
        rig.held(|| replay(0));
        // It had not yet given up, and the thread is idle again.
        until_logged();
        assert_stayed(LATER);
        replay(0);
        assert_stayed(None);
    })
}

fn it_stays_where_threads_share_a_graph() -> AnyResult {
    beside_replayers(&listening_rig(), |[first, second]| {
        let profiler = installed();
        first(0);
        second(0);
        drop(profiler);
        assert_stayed(Some("several threads replay one graph"));
        first(0);
    })
}

/// The gate holds the thread inside one graph, and cannot keep others from the second.
fn it_stays_where_a_thread_could_hand_on_its_other_graph() -> AnyResult {
    beside_replayers(&listening_rig(), |[first, second]| {
        let profiler = installed();
        (0..2).for_each(first);
        drop(profiler);
        assert_stayed(LATER);
        first(0);
        until_logged();
        assert_stayed(Some(
            "a thread replays several graphs; set GPU_TIMER_NO_GRAPH_HANDOFF=1 if no other thread \
             ever replays them",
        ));
        second(1);
    })
}

fn it_leaves_beside_several_graphs_that_are_never_handed_on() -> AnyResult {
    // SAFETY: this process has no other thread yet.
    unsafe { std::env::set_var("GPU_TIMER_NO_GRAPH_HANDOFF", "1") };
    beside_replayers(&listening_rig(), |[replay, _]| {
        for window in 0..20 {
            let profiler = installed();
            (0..2).for_each(replay);
            drop(profiler);
            assert_stayed(LATER);
            (0..2).for_each(|turn| replay((window + turn) % 2));
            assert_stayed(None);
        }
    })
}

fn it_leaves_beside_the_one_graph_of_several_that_lives_on() -> AnyResult {
    let rig = listening_rig();
    let graph = capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?;
    let profiler = installed();
    Cloned::new(&graph)?.launch(&rig.stream)?;
    graph.launch()?;
    drop(profiler);
    assert_stayed(LATER);
    graph.launch()?;
    assert_stayed(None);
    Ok(rig.stream.synchronize()?)
}

fn it_stays_if_a_thread_that_replays_never_comes_back() -> AnyResult {
    beside_replayers(&listening_rig(), |[first, second]| {
        let profiler = installed();
        first(0);
        second(1);
        drop(profiler);
        for _ in 0..3 {
            until_logged();
            assert_stayed(LATER);
            first(0);
        }
        until_logged();
        assert_stayed(Some("threads that replay graphs never did so at once"));
        second(1);
    })
}

/// The thread that tries to leave lets the others go before it says why it has failed.
fn until_logged() {
    while log::is_empty() {
        std::thread::sleep(ms(1));
    }
}
