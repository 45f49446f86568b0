//! The suite, from its command line to what it prints and saves.

mod baseline;
mod saving;

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::process::ExitCode;
use std::ptr::{null, null_mut};

use gpu_timer::bench::Suite;

use super::*;

on_both!(a_fault_leaves_the_rest_not_run, a_failure_or_a_panic_is_a_row_and_the_others_run);
on_stand_in!(exact:
    each_group_is_a_table_with_the_best_of_each_input_marked,
    cases_with_the_same_inputs_stand_together,
    vs_best_does_not_depend_on_other_groups,
    flops_are_in_the_table_the_file_and_the_plot,
    filters_pick_cases_and_a_list_runs_none,
    under_cargo_test_each_case_runs_once,
    a_terminal_shows_the_name_of_each_case_as_it_begins,
    a_capture_left_open_leaves_the_rest_not_run,
    names_stay_text_in_every_output,
    a_plot_has_a_line_for_each_choice_and_the_peak,
    a_mistake_is_named_before_anything_runs,
);

/// Runs the suite, and gives its exit code and all that it printed.
fn run(suite: Suite<'_>, args: &[&str]) -> (u8, String) {
    let mut file = tempfile::tempfile().unwrap();
    let code = run_into(&file, suite, args);
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    (code, text)
}

fn run_into(file: &File, suite: Suite<'_>, args: &[&str]) -> u8 {
    let redirect = |targets: [i32; 2]| {
        std::io::stdout().flush().unwrap();
        // SAFETY: the descriptors are open, and this test has the process to itself.
        unsafe { assert_eq!([libc::dup2(targets[0], 1), libc::dup2(targets[1], 2)], [1, 2]) };
    };
    let out = std::io::stdout();
    let err = std::io::stderr();
    let before = [out.as_fd(), err.as_fd()].map(|fd| fd.try_clone_to_owned().unwrap());
    redirect([file.as_raw_fd(); 2]);
    let code = suite.run_with_args(args);
    redirect(before.each_ref().map(AsRawFd::as_raw_fd));
    (0..=2).find(|n| ExitCode::from(*n) == code).unwrap()
}

#[track_caller]
fn assert_refused(suite: Suite<'_>, args: &[&str], words: &str) {
    let calls = stand_in::calls(|| {
        let (code, text) = run(suite, args);
        assert!(code == 2 && text.contains(words), "{args:?}: {text}");
    });
    assert!(!calls.contains(&"cuLaunchKernel"));
}

/// Each test has its process, and so the current folder, to itself.
fn enter_new_folder() -> AnyResult<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    std::env::set_current_dir(&folder)?;
    Ok(folder)
}

/// A case that spins for `length` and claims to move `bytes`.
fn spin(rig: &Rig, length: Duration, bytes: u64) -> impl Fn(Bench) -> AnyResult<Measurement> {
    move |bench| Ok(bench.bytes(bytes).samples(20).run(|| rig.gpu.spin(&rig.stream, length))?)
}

fn sweep(rig: &Rig) -> Suite<'_> {
    let mut suite = Suite::new(&rig.stream);
    for (size, block, micros) in [(8, 64, 10), (8, 256, 8), (64, 64, 40), (64, 256, 50)] {
        let case = suite.case("sum", spin(rig, us(micros), size * 1_000_000));
        case.input("MB", size).choice("block", block);
    }
    suite
}

fn each_group_is_a_table_with_the_best_of_each_input_marked() -> AnyResult {
    let rig = steady_rig();
    let mut suite = sweep(&rig);
    for name in ["a", "b"] {
        let elsewhere = |bench: Bench| Ok(bench.run(|| Ok::<_, Infallible>(()))?);
        suite.case("other", elsewhere).choice("name", name);
    }
    let (code, text) = run(suite, &["--bench"]);
    let (card, rest) = text.split_once('\n').unwrap();
    assert!(card.starts_with("stand-in, driver "), "{card}");
    assert!(card.ends_with(", core 2000 MHz, memory 2000 MHz") && card.contains("CUDA 13.0"));
    let expected = "
sum

MB  block      time      bytes/s  of peak  vs best
8   64     10.00 µs  800.00 GB/s    40.0%    1.22x
8   256     8.00 µs    1.00 TB/s    50.0%     best
64  64     40.00 µs    1.60 TB/s    80.0%     best
64  256    50.00 µs    1.28 TB/s    64.0%    1.24x

other

name       time  notes
a     too short    [1]
b     too short    [1]

[1] less than an empty kernel: is the work on the benchmark's stream?

Ratios to the best count the device's gap after each call

Cases: 6 measured
";
    assert_eq!((code, rest), (0, expected));
    let (_, markdown) = run(sweep(&rig), &["--markdown", "MB=8/"]);
    let expected = "
### sum

| MB  | block |     time |     bytes/s | of peak | vs best |
| :-- | :--   |      --: |         --: |     --: |     --: |
| 8   | 64    | 10.00 µs | 800.00 GB/s |   40.0% |   1.22x |
| 8   | 256   |  8.00 µs |   1.00 TB/s |   50.0% |    best |
";
    assert_says(markdown, expected);
    Ok(())
}

fn cases_with_the_same_inputs_stand_together() -> AnyResult {
    let rig = steady_rig();
    let mut suite = Suite::new(&rig.stream);
    for (way, size) in [("b", 64), ("b", 8), ("a", 8), ("a", 64)] {
        suite.case("sum", spin(&rig, us(10), 1)).choice("way", way).input("MB", size);
    }
    let (_, text) = run(suite, &["--bench"]);
    let rows = text.lines().filter(|line| line.contains("10.00 µs")).map(|line| &line[..7]);
    assert_eq!(Vec::from_iter(rows), ["b    64", "a    64", "b    8 ", "a    8 "]);
    Ok(())
}

fn vs_best_does_not_depend_on_other_groups() -> AnyResult {
    let rig = &steady_rig();
    let mut suite = Suite::new(&rig.stream);
    suite.case("fuse", spin(rig, us(1), 1)).choice("way", "one");
    suite.case("fuse", spin(rig, us(5), 1)).choice("way", "three");
    for n in 0..3 {
        suite.case("ungated", |bench| Ok(bench.run(|| rig.stream.synchronize())?)).input("n", n);
    }
    assert_says(run(suite, &["--bench"]).1, " 3.00x\n");
    Ok(())
}

fn flops_are_in_the_table_the_file_and_the_plot() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    let mut suite = Suite::new(&rig.stream);
    suite.case("product", |bench| spin(&rig, us(10), 1000)(bench.flops(20_000_000)));
    let (_, text) = run(suite, &["--save", "a.json", "--plot", "a.svg"]);
    assert_says(text, "FLOP/s\n10.00 µs  100.00 MB/s     0.0%  2.00 TFLOP/s\n");
    assert_says(std::fs::read_to_string("a.json")?, "\"flops\": 20000000,");
    for words in ["floating-point operations per call", "2.0 TFLOP/s", "bytes per call"] {
        assert_says(std::fs::read_to_string("a.svg")?, words);
    }
    Ok(())
}

fn filters_pick_cases_and_a_list_runs_none() -> AnyResult {
    let rig = steady_rig();
    for (args, expected) in [
        (&["block=64"][..], "sum/MB=8/block=64\nsum/MB=64/block=64\n"),
        (&["MB=8", "256", "--skip", "=8/block=256"], "sum/MB=8/block=64\nsum/MB=64/block=256\n"),
        (&["--exact", "sum/MB=8/block=64", "sum"], "sum/MB=8/block=64\n"),
        (&["--format", "terse", "MB=8/block=64"], "sum/MB=8/block=64: test\n"),
        (&["--ignored"], ""),
    ] {
        let args = [args, &["--list", "--bench"]].concat();
        let calls = stand_in::calls(|| assert_eq!(run(sweep(&rig), &args), (0, expected.into())));
        assert!(!calls.contains(&"cuLaunchKernel"));
    }
    let (code, text) = run(sweep(&rig), &["--bench", "nothing"]);
    assert!(code == 0 && text.contains("no case matches"), "{text}");
    Ok(())
}

fn under_cargo_test_each_case_runs_once() -> AnyResult {
    let rig = steady_rig();
    for args in [
        &[][..],
        &["--nocapture", "--test-threads=1", "-q"],
        &["--format=json", "-Z", "unstable-options", "--show-output"],
        &["-Zunstable-options", "--report-time", "--shuffle-seed", "7", "--color", "always"],
        &["--bench", "--test"],
    ] {
        let calls = Cell::new(0);
        let mut suite = Suite::new(&rig.stream);
        suite.case("counted", |bench| {
            let work = || Ok::<_, Infallible>(calls.replace(calls.get() + 1));
            Ok(bench.samples(100).heat(ms(100)).run(work)?)
        });
        suite.case("broken", |_| Err("no input".into()));
        let (code, text) = run(suite, args);
        assert_says(text, "counted ... ok\nbroken ... failed: no input\n1 of 2 cases ran once");
        assert_eq!((code, calls.get()), (1, 1));
    }
    Ok(())
}

fn a_failure_or_a_panic_is_a_row_and_the_others_run() -> AnyResult {
    let rig = steady_rig();
    let mut suite = Suite::new(&rig.stream);
    suite.case("g", |bench| Ok(bench.run(|| Err::<(), _>("too\nbig"))?)).choice("n", 1);
    let mut calls = 0;
    let mut panics_behind_the_gate = || {
        calls += 1;
        assert!(calls < 3, "call {calls}");
        Ok::<_, Infallible>(())
    };
    suite.case("g", |bench| Ok(bench.run(&mut panics_behind_the_gate)?)).choice("n", 2);
    suite.case("g", spin(&rig, ms(2), 1)).choice("n", 3);
    let (code, text) = run(suite, &["--bench"]);
    for words in [
        "\n1   FAILED",
        "\n2   FAILED",
        "\n3  2.00 ms",
        "[1] failed: too\\nbig\n[2] failed: panicked: call 3\n",
        "failed: g/n=1\nfailed: g/n=2\n\nCases: 1 measured, 2 failed\n",
    ] {
        assert_says(&text, words);
    }
    assert_eq!(code, 1);
    Ok(())
}

fn a_fault_leaves_the_rest_not_run() -> AnyResult {
    let rig = steady_rig();
    let folder = tempfile::tempdir()?;
    let mut suite = Suite::new(&rig.stream);
    suite.case("before", spin(&rig, us(10), 1));
    // The fault comes after this case has returned its measurement.
    suite.case("faults", |bench| spin(&rig, us(10), 1)(bench).inspect(|_| rig.trap_after(ms(1))));
    suite.case("after", |_| unreachable!());
    let path = folder.path().join("saved.json");
    let (code, text) = run(suite, &["--save", path.to_str().unwrap()]);
    assert_says(&text, "a kernel faulted");
    assert_says(
        &text,
        "failed: faults\n\nnot run: after\n\nCases: 1 measured, 1 failed, 1 not run",
    );
    assert_says(std::fs::read_to_string(path)?, "\"error\": \"not run: ");
    assert_eq!(code, 1);
    Ok(())
}

fn a_capture_left_open_leaves_the_rest_not_run() -> AnyResult {
    let rig = steady_rig();
    let mut suite = Suite::new(&rig.stream);
    suite.case("graph", |_| capture(&rig.stream, || Err("no kernel".into())).map(|_| panic!()));
    suite.case("after", |_| unreachable!());
    let (code, text) = run(suite, &["--bench"]);
    assert_says(&text, "[1] failed: no kernel");
    assert!(code == 1 && text.contains("0 measured, 1 failed, 1 not run"), "{text}");
    Ok(())
}

fn a_terminal_shows_the_name_of_each_case_as_it_begins() -> AnyResult {
    let mut screen = 0;
    let mut terminal = 0;
    // SAFETY: this test has the process to itself, and the two new descriptors have no other owner.
    let [mut screen, terminal] = unsafe {
        std::env::set_var("TERM", "xterm");
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        [screen, terminal].map(|descriptor| File::from_raw_fd(descriptor))
    };
    let reader = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // Linux ends the reading with an error once the terminal is closed.
        let _ = screen.read_to_end(&mut shown);
        String::from_utf8(shown).unwrap()
    });
    let mut suite = Suite::new(Timeline::host());
    for n in 0..50 {
        suite.case("g", |_| Err("quick".into())).input("n", n);
    }
    run_into(&terminal, suite, &["--bench"]);
    drop(terminal);
    let shown = reader.join().unwrap();
    (0..50).for_each(|n| assert_says(&shown, &format!(" {n}/50 g/n={n} ")));
    Ok(())
}

fn names_stay_text_in_every_output() -> AnyResult {
    const NAME: &str = "<b>a|*b*\"\n\u{1b}[2J&漢";
    let rig = steady_rig();
    let folder = tempfile::tempdir()?;
    let suite = || {
        let mut suite = Suite::new(&rig.stream);
        suite.case(NAME, spin(&rig, us(10), 1000)).choice(NAME, NAME);
        suite
    };
    let [json, svg] = ["a.json", "a.svg"].map(|name| format!("{}/{name}", folder.path().display()));
    let (_, text) = run(suite(), &["--save", &json, "--plot", &svg]);
    let (_, markdown) = run(suite(), &["--baseline", &json, "--markdown"]);
    assert_says(&markdown, "1 unchanged");
    for (text, escaped) in [
        (text, r#"<b>a|*b*"\n\u{1b}[2J&漢"#),
        (markdown, r#"\<b\>a\|\*b\*"\\n\\u{1b}\[2J\&漢"#),
        (std::fs::read_to_string(svg)?, r"&lt;b&gt;a|*b*&quot;\n\u{1b}[2J&amp;漢"),
    ] {
        assert_eq!(text.matches(escaped).count(), 3, "{text}");
    }
    Ok(())
}

fn a_plot_has_a_line_for_each_choice_and_the_peak() -> AnyResult {
    let rig = steady_rig();
    let folder = tempfile::tempdir()?;
    let path = format!("{}/plot.svg", folder.path().display());
    assert_eq!(run(sweep(&rig), &["--plot", &path]).0, 0);
    let svg = std::fs::read_to_string(&path)?;
    for words in ["\nblock=64\n", "\nblock=256\n", "peak: 2.00 TB/s", "8 MiB", "stand-in, driver"] {
        assert_says(&svg, words);
    }
    // Four points, and a dot in the legend for each line.
    assert_eq!(svg.matches("<circle").count(), 6);

    let mut sizeless = Suite::new(&rig.stream);
    sizeless.case("a", |bench| Ok(bench.run(|| rig.gpu.spin(&rig.stream, ms(5)))?));
    let (code, text) = run(sizeless, &["--plot", &path]);
    assert!(code == 2 && text.contains("5.00 ms") && text.contains("nothing to plot"), "{text}");
    assert_eq!(std::fs::read_to_string(&path)?, svg);
    Ok(())
}

fn a_mistake_is_named_before_anything_runs() -> AnyResult {
    let rig = steady_rig();
    let folder = enter_new_folder()?;
    std::fs::write("short.json", &baseline::FORMAT_1[..200])?;
    std::fs::write("later.json", baseline::FORMAT_1.replace("version\": 1", "version\": 2"))?;
    std::fs::write("profile.json", baseline::FORMAT_1.replace("\"suite\"", "\"profile\""))?;
    std::fs::write("twice.json", baseline::FORMAT_1.replace("\"256\"", "\"64\""))?;
    for (args, words) in [
        (&["--baseline", "missing.json"][..], "missing.json`: No such file"),
        (&["--baseline", "short.json"], "short.json`: it is empty or cut short"),
        (&["--baseline", "later.json"], "later.json`: it has format version 2"),
        (&["--baseline", "profile.json"], "profile.json`: it is a saved profile"),
        (&["--baseline", "twice.json"], "twice.json`: it has the case `sum/MB=8/block=64` twice"),
        (&["--baseline", "a.json", "--threshold", "5"], "give a percentage"),
        (&["--save", "missing/a.json"], "missing/a.json`"),
        (&["--save", "a.json", "--plot", "a.json"], "a file of its own"),
        (&["--baseline", "./a", "--plot", "a"], "a file of its own"),
        (&["--plot", "a.png"], "writes SVG"),
        (&["--save", "a.json", "nothing"], "no case matches"),
        (&["--safe"], "--save"),
    ] {
        assert_refused(sweep(&rig), args, words);
    }
    let [mut same_name, mut same_axis] = [sweep(&rig), sweep(&rig)];
    same_name.case("sum", |_| unreachable!()).choice("block", 64).input("MB", 8);
    assert_refused(same_name, &[], "two cases are named `sum/block=64/MB=8`");
    same_axis.case("sum", |_| unreachable!()).input("n", 1).choice("n", 2);
    assert_refused(same_axis, &[], "two axes of one name");
    assert_eq!(folder.path().read_dir()?.count(), 4);
    Ok(())
}
