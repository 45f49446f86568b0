//! Saving results, and comparing with them.

use serde_json::Value;

use super::*;
use crate::bench::flush::saxpy;

/// A file that release 0.1.1 wrote. Every later release must read it, so it never changes.
pub const FORMAT_1: &str = include_str!("format-1.json");

on_both!(a_slower_kernel_fails_the_run_and_an_unchanged_one_passes);
on_stand_in!(exact:
    what_is_saved_has_every_field_of_format_1,
    a_baseline_shows_changes_and_the_cases_that_came_and_went,
    a_change_must_pass_both_parts_of_the_threshold,
    a_change_must_hold_when_measured_again,
    a_change_that_an_address_can_make_does_not_count,
    a_rival_within_an_address_of_the_best_is_marked,
    a_baseline_that_had_a_warning_says_so,
    work_that_writes_is_not_judged_against_release_0_1_1,
    work_is_judged_whatever_its_balance,
    only_a_judged_case_replaces_its_time_from_release_0_1_1,
    a_change_that_a_fault_leaves_unconfirmed_keeps_its_time_and_says_so,
);

/// [`FORMAT_1`], as if it were from this card.
pub fn of_the_stand_in() -> String {
    FORMAT_1.replace("NVIDIA H100 80GB HBM3", "stand-in")
}

/// A suite of one case, which takes each of these times in turn, and then keeps to the last.
pub fn changing<'a>(rig: &'a Rig, nanos: &'a [u64]) -> Suite<'a> {
    let mut suite = Suite::new(&rig.stream);
    let mut turn = 0;
    suite.case("spin", move |bench| {
        turn += 1;
        spin(rig, Duration::from_nanos(nanos[turn.min(nanos.len()) - 1]), 1)(bench)
    });
    suite
}

/// Saves a case that takes `before`, and runs one that takes `now` against it.
fn against(rig: &Rig, before: u64, now: &[u64], args: &[&str]) -> (u8, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    assert_eq!(run(changing(rig, &[before]), &["--save", path]).0, 0);
    run(changing(rig, now), &[args, &["--baseline", path]].concat())
}

fn a_slower_kernel_fails_the_run_and_an_unchanged_one_passes() -> AnyResult {
    let rig = steady_rig();
    let (code, text) = against(&rig, 100_000, &[105_000], &[]);
    assert!(code == 1 && text.contains("SLOWER +") && text.contains("slower: spin"), "{text}");
    let (code, text) = against(&rig, 100_000, &[100_000], &[]);
    assert!(code == 0 && text.contains("1 unchanged") && !text.contains("differs"), "{text}");
    Ok(())
}

fn a_change_must_pass_both_parts_of_the_threshold() -> AnyResult {
    let rig = steady_rig();
    for (before, now, args, code, words) in [
        (100_000, 102_900, &[][..], 0, "  +2.9%"),
        (100_000, 103_000, &[], 0, "  +3.0%"),
        (100_000, 103_100, &[], 1, "SLOWER +3.1%"),
        (100_000, 96_900, &[], 0, "faster -3.1%"),
        (2_000, 1_700, &[], 0, "1 unchanged"),
        (2_000, 2_280, &[], 0, "  +14.0%"),
        (2_000, 2_320, &[], 1, "SLOWER +16.0%"),
        (100_000, 104_000, &["--threshold", "5%"], 0, "  +4.0%"),
        (2_000, 2_200, &["--threshold=5%,0.1us"], 1, "SLOWER +10.0%"),
        (0, 5_000, &[], 1, "too short  SLOWER +5.00 µs"),
    ] {
        let (found, text) = against(&rig, before, &[now], args);
        assert!(found == code && text.contains(words), "{before} to {now}: {text}");
    }
    Ok(())
}

fn a_change_must_hold_when_measured_again() -> AnyResult {
    let rig = steady_rig();
    for (now, code, words) in [
        (&[120_000, 100_000, 120_000][..], 0, "  +0.0%"),
        (&[120_000, 120_000, 101_000], 0, "  +1.0%"),
        (&[80_000, 120_000], 1, "unconfirmed +20.0%"),
        (&[120_000, 120_000, 80_000], 1, "Cases: 1 measured, 0 unchanged, 1 unconfirmed"),
        (&[120_000, 130_000, 110_000, 100_000], 1, "SLOWER +10.0%"),
    ] {
        let (found, text) = against(&rig, 100_000, now, &[]);
        assert!(found == code && text.contains(words), "{now:?}: {text}");
    }
    Ok(())
}

/// A case for each way, which takes so many nanoseconds and may write after that.
fn writing<'a>(rig: &'a Rig, set: fn(Bench) -> Bench, ways: &[(u64, bool)]) -> Suite<'a> {
    let mut suite = Suite::new(&rig.stream);
    for (way, &(nanos, writes)) in ways.iter().enumerate() {
        let case = suite.case("work", move |bench| {
            let mut write = writes.then(|| saxpy(rig));
            Ok(set(bench).run(|| {
                rig.gpu.spin(&rig.stream, Duration::from_nanos(nanos))?;
                write.as_mut().map_or(Ok(()), |write| write())
            })?)
        });
        case.choice("way", way);
    }
    suite
}

fn a_change_that_an_address_can_make_does_not_count() -> AnyResult {
    const NOTE: &str = "this change does not count: a buffer's address";
    let rig = &steady_rig();
    let file = tempfile::NamedTempFile::new()?;
    let path = file.path().to_str().unwrap();
    let cold: fn(Bench) -> Bench = |bench| bench;
    for (set, writes, now, threshold, words) in [
        (cold, true, 2_900, "3%", NOTE),
        (cold, true, 1_100, "3%", NOTE),
        (Bench::flush_by_writing, false, 2_900, "1%", NOTE),
        (cold, true, 3_100, "3%", "1 slower"),
        (cold, true, 900, "3%", "1 faster"),
        (cold, true, 2_900, "0.3us", "1 slower"),
        (cold, false, 2_900, "3%", "1 slower"),
        (Bench::warm, true, 2_900, "3%", "1 slower"),
    ] {
        assert_eq!(run(writing(rig, set, &[(2_000, writes)]), &["--save", path]).0, 0);
        let args = ["--baseline", path, "--threshold", threshold];
        let (code, text) = run(writing(rig, set, &[(now, writes)]), &args);
        assert!(text.contains(words) && code == u8::from(words == "1 slower"), "{text}");
        assert_eq!(text.contains("0.30 µs, or 1 µs for"), threshold.ends_with('%'), "{text}");
    }
    Ok(())
}

fn a_rival_within_an_address_of_the_best_is_marked() -> AnyResult {
    let rig = &steady_rig();
    let alone = Bench::new(&rig.stream).run(saxpy(rig))?.median().unwrap().as_nanos() as u64;
    for (ways, marks) in [
        ([(2_000, true), (2_900, true)], 1),
        ([(2_000, true), (3_100, true)], 0),
        ([(2_000, false), (2_900, false)], 0),
        ([(2_000, true), (alone + 3_600, false)], 1),
    ] {
        let (_, text) = run(writing(rig, |bench| bench, &ways), &["--bench"]);
        assert_eq!(text.matches("[1]").count(), 2 * marks, "{text}");
        assert_eq!(text.matches("this may be as fast as the best").count(), marks, "{text}");
    }
    Ok(())
}

fn a_baseline_that_had_a_warning_says_so() -> AnyResult {
    let rig = steady_rig();
    let file = tempfile::NamedTempFile::new()?;
    let path = file.path().to_str().unwrap();
    stand_in::control(c"other process", 2_000_000, 0);
    assert_eq!(run(changing(&rig, &[100_000]), &["--save", path]).0, 0);
    let (_, still_busy) = run(changing(&rig, &[100_000]), &["--baseline", path]);
    assert_eq!(still_busy.matches("the device is busy").count(), 1, "{still_busy}");
    stand_in::control(c"other process", 0, 0);
    let (_, idle) = run(changing(&rig, &[100_000]), &["--baseline", path]);
    assert_says(idle, "[1] in the baseline: the device is busy");
    Ok(())
}

fn a_change_that_a_fault_leaves_unconfirmed_keeps_its_time_and_says_so() -> AnyResult {
    let rig = steady_rig();
    let file = tempfile::NamedTempFile::new()?;
    let path = file.path().to_str().unwrap();
    assert_eq!(run(changing(&rig, &[100_000]), &["--save", path]).0, 0);
    let mut suite = changing(&rig, &[120_000]);
    suite.case("faults", |bench| spin(&rig, us(10), 1)(bench).inspect(|_| rig.trap_after(us(1))));
    let (code, text) = run(suite, &["--baseline", path]);
    assert_says(&text, "unconfirmed +20.0%    [1]\n\n[1] the change did not show three times");
    assert!(code == 1 && !text.contains("slower"), "{text}");
    Ok(())
}

fn what_is_saved_has_every_field_of_format_1() -> AnyResult {
    let rig = steady_rig();
    let file = tempfile::NamedTempFile::new()?;
    let mut suite = sweep(&rig);
    suite.case("scan", |_| Err("out of memory".into()));
    assert_eq!(run(suite, &["--save", file.path().to_str().unwrap()]).0, 1);
    let saved: Value = serde_json::from_reader(std::fs::File::open(&file)?)?;
    let mut fixed: Value = serde_json::from_str(FORMAT_1)?;
    for case in 0..4 {
        fixed["result"]["cases"][case]["timing"]["gap_ns"] = 1000.into();
        fixed["result"]["cases"][case]["timing"]["flush_written"] = 0.0.into();
    }
    for field in ["/format_version", "/kind", "/result", "/machine/card/memory_bus_bits"] {
        assert_eq!(saved.pointer(field).unwrap(), fixed.pointer(field).unwrap());
    }
    assert_eq!(saved["machine"]["crate_version"], env!("CARGO_PKG_VERSION"));
    assert!(humantime::parse_rfc3339(saved["created"].as_str().unwrap())?.elapsed()? < ms(90_000));
    Ok(())
}

fn a_baseline_shows_changes_and_the_cases_that_came_and_went() -> AnyResult {
    let rig = steady_rig();
    let file = tempfile::NamedTempFile::new()?;
    // As an editor on Windows would save it.
    std::fs::write(&file, format!("\u{feff}{}", of_the_stand_in().replace('\n', "\r\n")))?;
    let suite = || {
        let mut suite = Suite::new(&rig.stream);
        for (size, block, micros) in [(8, 64, 10), (8, 256, 9), (64, 128, 30)] {
            let case = suite.case("sum", spin(&rig, us(micros), size * 1_000_000));
            case.choice("block", block).input("MB", size);
        }
        let warm = |bench: Bench| spin(&rig, us(20), 64_000_000)(bench.warm());
        suite.case("sum", warm).choice("block", 64).input("MB", 64);
        suite.case("scan", spin(&rig, us(10), 1000));
        suite
    };
    let (code, text) = run(suite(), &["--baseline", file.path().to_str().unwrap()]);
    for words in [
        "the driver differs: 570.86.10 (CUDA 12.8) in the baseline, ",
        "
block  MB      time      bytes/s  of peak  vs best  baseline         change  notes
64     8   10.00 µs  800.00 GB/s    40.0%    1.10x  10.00 µs          +0.0%      -
256    8    9.00 µs  888.89 GB/s    44.4%     best   8.00 µs  SLOWER +12.5%      -
128    64  30.00 µs    2.13 TB/s   106.7%    1.48x       new              -      -
64     64  20.00 µs    3.20 TB/s   160.0%     best  40.00 µs  faster -50.0%    [1]

[1] the conditions differ: cold L2 in the baseline, warm L2 now
",
        "no time\n",
        "\nnew: sum/block=128/MB=64\n\nwithout a baseline time: scan\n",
        "\ngone: sum/MB=64/block=256\n",
        "Cases: 5 measured, 1 unchanged, 1 new, 1 without a baseline time, 1 gone, 1 faster, 1 slower\n",
    ] {
        assert_says(&text, words);
    }
    assert_eq!(code, 1);

    // A case that a filter leaves out is not gone.
    let (code, text) = run(suite(), &["--baseline", file.path().to_str().unwrap(), "block=64"]);
    assert!(code == 0 && !text.contains("gone"), "{text}");
    Ok(())
}

/// The first two cases of [`FORMAT_1`], of which the first now writes.
fn with_a_writer(rig: &Rig) -> Suite<'_> {
    let mut suite = Suite::new(&rig.stream);
    let writes = |bench: Bench| Ok(bench.bytes(8_000_000).run(saxpy(rig))?);
    suite.case("sum", writes).input("MB", 8).choice("block", 64);
    suite.case("sum", spin(rig, us(8), 8_000_000)).input("MB", 8).choice("block", 256);
    suite
}

fn work_that_writes_is_not_judged_against_release_0_1_1() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    std::fs::write("m.json", of_the_stand_in())?;
    // A save of other cases does not make the old ones new.
    run(changing(&rig, &[1_000]), &["--save", "m.json"]);
    let (code, text) = run(with_a_writer(&rig), &["--baseline", "m.json"]);
    assert_says(&text, "49%    2.66x  10.00 µs       -  [1][2]\n");
    assert_says(&text, "Save the baseline again");
    assert!(code == 0 && text.contains("2 measured, 1 unchanged, 1 not judged"), "{text}");
    let (code, text) = run(with_a_writer(&rig), &["--baseline", "m.json", "block=64"]);
    assert!(code == 1 && text.contains("No case could be judged"), "{text}");
    Ok(())
}

fn work_is_judged_whatever_its_balance() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(sweep(&rig), &["--save", "m.json"]);
    let (code, text) = run(with_a_writer(&rig), &["--baseline", "m.json"]);
    assert!(code == 1 && text.contains("SLOWER") && !text.contains("differ"), "{text}");
    Ok(())
}

fn only_a_judged_case_replaces_its_time_from_release_0_1_1() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    std::fs::write("m.json", of_the_stand_in())?;
    let both = ["--baseline", "m.json", "--save", "m.json"];
    for _ in 0..2 {
        assert_says(run(with_a_writer(&rig), &both).1, "1 unchanged, 1 not judged");
    }
    assert_says(run(sweep(&rig), &both).1, "4 unchanged");
    assert_says(run(with_a_writer(&rig), &both).1, "1 unchanged, 2 gone, 1 slower");
    Ok(())
}
