//! `scope!` and `Scope` with a logger, and with nobody.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ::log::{Level, LevelFilter};
use gpu_timer::{GpuTimer, Scope, Timeline, scope};

use crate::rig::*;

on_all!(a_scope_logs_its_kernels_time_and_origin, a_panic_neither_waits_nor_logs);
on_stand_in!(logged:
    every_form_of_label_works,
    every_way_out_of_a_block_logs,
    an_unheard_scope_evaluates_nothing_and_calls_no_driver,
    a_logger_may_use_timers_and_scopes,
    a_scope_waits_only_while_its_lines_are_written,
    work_that_needs_the_loggers_lock_ends,
    a_first_scope_that_fails_in_its_wait_warns,
    a_label_stays_on_one_line,
    the_minimum_hides_short_scopes,
    a_bad_minimum_is_quoted_once,
);

fn a_scope_logs_its_kernels_time_and_origin(rig: &impl Backend) -> AnyResult {
    log::listen();
    let began = exact_stopwatch();
    let line = line!() + 2;
    {
        scope!(level: Level::Info, rig.timeline(), "outer");
        let inner = Scope::enter(rig.timeline(), "inner");
        rig.spin(ms(5));
        drop(inner);
        rig.spin(ms(10));
    }
    let [inner, outer] = &log::take()[..] else { panic!("not two lines") };
    let inner_time = humantime::parse_duration(inner.text.trim_start_matches("inner: "))?;
    let outer_time = humantime::parse_duration(outer.text.trim_start_matches("outer: "))?;
    // The inner scope ended before the second kernel began.
    assert_covers(inner_time, ms(5), began.elapsed() - ms(10));
    assert_covers(outer_time, ms(15), began.elapsed());
    assert_eq!([inner.level, outer.level], [Level::Debug, Level::Info]);
    assert_eq!([&inner.target, &outer.target], ["gpu_timer::scope", "gpu_timer::suite::scope"]);
    assert_eq!(outer.origin, (file!().into(), line));
    assert_eq!(inner.origin, (file!().into(), line + 1));
    Ok(())
}

fn a_panic_neither_waits_nor_logs(rig: &impl Backend) -> AnyResult {
    log::listen();
    let doomed = || {
        scope!(rig.timeline());
        std::panic::resume_unwind(Box::new(()));
    };
    assert!(rig.held(|| catch_unwind(AssertUnwindSafe(doomed))).is_err());
    assert_eq!(log::take_labels(), [""; 0]);
    Ok(())
}

fn every_form_of_label_works() -> AnyResult {
    struct Prover;
    impl Prover {
        fn prove(host: &Timeline) {
            scope!(host);
        }
    }
    log::listen();
    let host = Timeline::host();
    let k = 20;
    let name = String::from("{fold}");
    Some(()).inspect(|()| {
        scope!(level: Level::Info, &host,);
        scope!(&host, "ntt 2^{k}");
        scope!(&host, "{} of {n}", 1, n = 2,);
        scope!(&host, name);
        scope!(host, k + 1);
    });
    Prover::prove(&host);
    let own = "every_form_of_label_works";
    let method = format!("{own}::Prover::prove");
    assert_eq!(log::take_labels(), ["21", &name, "1 of 2", "ntt 2^20", own, &method]);
    drop(Scope::enter(&host, "cpu"));
    assert!(log::take()[0].text.ends_with("s (host)"));
    Ok(())
}

fn every_way_out_of_a_block_logs() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let early = || {
        scope!(&rig.stream, "question mark");
        "x".parse::<u8>()?;
        AnyResult::Ok(())
    };
    assert!(early().is_err());
    for round in 0.. {
        scope!(&rig.stream, "round {round}");
        if round == 1 {
            break;
        }
    }
    assert_eq!(log::take_labels(), ["question mark", "round 0", "round 1"]);
    Ok(())
}

fn an_unheard_scope_evaluates_nothing_and_calls_no_driver() -> AnyResult {
    fn never<T>() -> T {
        panic!("evaluated")
    }
    let rig = Rig::new();
    let unheard = || {
        let calls = stand_in::calls(|| {
            scope!(never::<Timeline>(), "{}", never::<u8>());
            scope!(&rig.stream, never::<u8>());
            let _guard = Scope::enter(&rig.stream, "guard");
        });
        assert_eq!(calls, [""; 0]);
    };
    unheard();
    log::listen_to("suite", || {});
    unheard();
    ::log::set_max_level(LevelFilter::Info);
    unheard();
    Ok(())
}

fn a_logger_may_use_timers_and_scopes() -> AnyResult {
    let rig = Rig::new();
    log::listen_to("gpu_timer", || {
        let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
        scope!(&stream, "in the logger");
        GpuTimer::start(&stream).elapsed().unwrap();
    });
    drop(Scope::enter(&rig.stream, "first"));
    drop(Scope::enter(&rig.stream, "second"));
    assert_eq!(log::take_labels(), ["first", "second"]);
    Ok(())
}

fn a_scope_waits_only_while_its_lines_are_written() -> AnyResult {
    let rig = Rig::new();
    let spin = |label| {
        scope!(&rig.stream, label);
        rig.spin(ms(20));
    };
    log::listen();
    log::drop_lines(true);
    rig.held(|| ["dropped"; 3].map(spin));

    log::drop_lines(false);
    for label in ["first", "second"] {
        spin(label);
        assert!(rig.is_idle());
        let [line] = &log::take()[..] else { panic!("not one line") };
        assert!(line.text.starts_with(label) && line.text.ends_with(" ms"), "{line:?}");
    }

    // It takes one line to find that the filter has changed.
    log::drop_lines(true);
    spin("dropped");
    rig.held(|| ["dropped"; 3].map(spin));
    Ok(())
}

/// The logger formats under its lock, and the stream goes on only once another thread has had that.
fn work_that_needs_the_loggers_lock_ends() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let mut lines = std::thread::scope(|threads| {
        rig.held(|| {
            threads.spawn(|| drop(Scope::enter(&rig.stream, "held")));
            stand_in::until_a_thread_waits();
            log::take()
        })
    });
    lines.extend(log::take());
    let [first, second] = &lines[..] else { panic!("not two lines") };
    assert_eq!(first.text, "held: no time yet");
    humantime::parse_duration(second.text.trim_start_matches("held: "))?;
    Ok(())
}

fn a_first_scope_that_fails_in_its_wait_warns() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    {
        scope!(&rig.stream, "doomed");
        rig.trap_after(ms(50));
    }
    let line = log::take().pop().unwrap();
    assert_eq!(line.level, Level::Warn);
    assert_says(&line.text, "a kernel faulted");
    Ok(())
}

fn a_label_stays_on_one_line() -> AnyResult {
    log::listen();
    drop(Scope::enter(Timeline::host(), "a\r\nb\x1b[2J\u{2028}\"é\""));
    assert_eq!(log::take_labels(), [r#"a\r\nb\u{1b}[2J\u{2028}"é""#]);
    Ok(())
}

fn short_and_long_scopes(minimum: &str) {
    // SAFETY: this test has its process to itself.
    unsafe { std::env::set_var("GPU_TIMER_MIN", minimum) };
    let rig = Rig::new();
    stand_in::freeze(0);
    log::listen();
    for (label, length) in [("short", ms(4)), ("long", ms(6))] {
        scope!(&rig.stream, label);
        rig.spin(length);
    }
}

fn the_minimum_hides_short_scopes() -> AnyResult {
    short_and_long_scopes("5 ms");
    assert_eq!(log::take_labels(), ["long"]);
    Ok(())
}

fn a_bad_minimum_is_quoted_once() -> AnyResult {
    short_and_long_scopes("5 parsecs");
    assert_eq!(log::take_labels(), [r#"GPU_TIMER_MIN="5 parsecs" is ignored"#, "short", "long"]);
    Ok(())
}
