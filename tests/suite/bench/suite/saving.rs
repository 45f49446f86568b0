//! No run loses what an earlier one saved, and no gate passes by accident.

use std::fs;

use serde_json::Value;

use super::*;

on_stand_in!(exact:
    a_save_replaces_the_cases_that_it_measured_and_keeps_the_rest,
    a_case_that_fails_keeps_its_saved_time,
    a_save_keeps_what_another_target_saved_during_the_run,
    a_save_keeps_the_cases_of_release_0_1_1_whole,
    a_file_of_another_card_or_kind_is_not_saved_into,
    a_run_that_fails_its_gate_leaves_its_baseline,
    an_unconfirmed_change_does_not_become_the_baseline,
    small_slowdowns_do_not_move_the_baseline,
    another_cards_baseline_judges_no_case,
    another_targets_cases_are_not_gone,
    a_gate_that_judged_no_case_fails,
    a_plot_does_not_replace_saved_results,
);

const SAVE: [&str; 2] = ["--save", "m.json"];
const GATE: [&str; 2] = ["--baseline", "m.json"];
const BOTH: [&str; 4] = ["--baseline", "m.json", "--save", "./m.json"];

/// Each case is a group, and takes this many microseconds. One of none fails.
fn suite_of<'a>(rig: &'a Rig, cases: &[(&str, u64)]) -> Suite<'a> {
    let mut suite = Suite::new(&rig.stream);
    for &(group, micros) in cases {
        suite.case(group, move |bench| match micros {
            0 => Err("out of memory".into()),
            _ => spin(rig, us(micros), 1)(bench),
        });
    }
    suite
}

fn saved_cases() -> Vec<Value> {
    let saved: Value = serde_json::from_slice(&fs::read("m.json").unwrap()).unwrap();
    saved["result"]["cases"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_saved(expected: &[(&str, u64)]) {
    let cases = saved_cases();
    let micros = |case: &Value| case["timing"]["median_ns"].as_u64().unwrap_or(0) / 1000;
    let found = cases.iter().map(|case| (case["group"].as_str().unwrap(), micros(case)));
    assert_eq!(Vec::from_iter(found), expected);
}

fn a_save_replaces_the_cases_that_it_measured_and_keeps_the_rest() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(suite_of(&rig, &[("a", 10), ("b", 20), ("c", 30)]), &SAVE);
    let changed = || suite_of(&rig, &[("a", 100), ("b", 15), ("c", 30)]);
    let (code, text) = run(changed(), &[&BOTH[..], &["b"]].concat());
    assert!(code == 0 && text.ends_with("m.json`: 1 written, 2 kept from before\n"), "{text}");
    assert_saved(&[("a", 10), ("b", 15), ("c", 30)]);
    assert_eq!(run(changed(), &GATE).0, 1);
    Ok(())
}

fn a_case_that_fails_keeps_its_saved_time() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(suite_of(&rig, &[("a", 10), ("b", 20)]), &SAVE);
    let (code, text) = run(suite_of(&rig, &[("a", 0), ("b", 0), ("c", 0)]), &SAVE);
    assert!(code == 1 && text.contains("1 written, 2 kept"), "{text}");
    assert_saved(&[("a", 10), ("b", 20), ("c", 0)]);
    Ok(())
}

fn a_save_keeps_what_another_target_saved_during_the_run() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    let mut suite = Suite::new(&rig.stream);
    suite.case("a", |bench| {
        run(suite_of(&rig, &[("other", 20)]), &SAVE);
        spin(&rig, us(10), 1)(bench)
    });
    assert_eq!(run(suite, &SAVE).0, 0);
    assert_saved(&[("other", 20), ("a", 10)]);
    Ok(())
}

fn a_save_keeps_the_cases_of_release_0_1_1_whole() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    let old = baseline::of_the_stand_in().replace("\"raw_ns\"", "\"later\": 1, \"raw_ns\"");
    fs::write("m.json", old)?;
    let mut before = saved_cases();
    for case in &mut before[..4] {
        case["timing"]["driver"] = "570.86.10 (CUDA 12.8)".into();
    }
    assert_says(run(suite_of(&rig, &[("a", 10)]), &SAVE).1, "1 written, 5 kept");
    assert_eq!(saved_cases()[..5], before);
    assert_says(run(sweep(&rig), &GATE).1, "[1] its baseline time is from the driver 570.86.10");
    Ok(())
}

fn a_file_of_another_card_or_kind_is_not_saved_into() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    for (old, words) in [
        (
            baseline::FORMAT_1,
            "it has the times of NVIDIA H100 80GB HBM3, and this run is on stand-in",
        ),
        (&baseline::FORMAT_1.replace("\"suite\"", "\"profile\""), "it is a saved profile"),
        (&baseline::FORMAT_1[..900], "Remove it, or name another file"),
    ] {
        fs::write("m.json", old)?;
        assert_refused(sweep(&rig), &SAVE, words);
        assert_eq!(fs::read_to_string("m.json")?, old);
    }
    Ok(())
}

fn a_run_that_fails_its_gate_leaves_its_baseline() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(suite_of(&rig, &[("a", 10), ("b", 20)]), &SAVE);
    fs::hard_link("m.json", "link.json")?;
    let before = fs::read("m.json")?;
    let slower = || suite_of(&rig, &[("a", 5), ("b", 40)]);
    for args in [BOTH, ["--baseline", "link.json", "--save", "m.json"]] {
        let (code, text) = run(slower(), &args);
        assert!(code == 1 && text.contains("use `--save` without `--baseline`"), "{text}");
        assert_eq!(fs::read("m.json")?, before);
    }
    assert_says(run(slower(), &[&GATE[..], &["--save", "new.json"]].concat()).1, "2 written");
    assert_eq!([SAVE, GATE].map(|args| run(slower(), &args).0), [0, 0]);
    Ok(())
}

fn an_unconfirmed_change_does_not_become_the_baseline() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(suite_of(&rig, &[("spin", 100), ("steady", 10)]), &SAVE);
    let mut suite = baseline::changing(&rig, &[80_000, 120_000]);
    suite.case("steady", spin(&rig, us(10), 1));
    let (code, text) = run(suite, &BOTH);
    assert!(code == 0 && text.contains("1 unconfirmed"), "{text}");
    assert_saved(&[("spin", 100), ("steady", 10)]);
    Ok(())
}

fn small_slowdowns_do_not_move_the_baseline() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(suite_of(&rig, &[("a", 100)]), &SAVE);
    let dated = fs::read_to_string("m.json")?.replace("\"created\": \"20", "\"created\": \"19");
    fs::write("m.json", &dated)?;
    assert_eq!([102, 104].map(|micros| run(suite_of(&rig, &[("a", micros)]), &BOTH).0), [0, 1]);
    assert_eq!(fs::read_to_string("m.json")?, dated);
    Ok(())
}

fn another_cards_baseline_judges_no_case() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    fs::write("m.json", baseline::FORMAT_1)?;
    let (code, text) = run(sweep(&rig), &GATE);
    assert_says(&text, "the card differs: NVIDIA H100 80GB HBM3 in the baseline, stand-in now");
    assert!(code == 1 && text.contains("0 unchanged, 4 not judged"), "{text}");
    Ok(())
}

fn another_targets_cases_are_not_gone() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(suite_of(&rig, &[("a", 10)]), &SAVE);
    run(suite_of(&rig, &[("b", 10)]), &SAVE);
    assert_says(run(suite_of(&rig, &[("a", 10)]), &GATE).1, "Cases: 1 measured, 1 unchanged\n");
    Ok(())
}

fn a_gate_that_judged_no_case_fails() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    run(suite_of(&rig, &[("a", 10), ("failed", 0)]), &SAVE);
    let mut with_an_axis = Suite::new(&rig.stream);
    with_an_axis.case("a", spin(&rig, us(30), 1)).input("type", "f32");
    for suite in [with_an_axis, suite_of(&rig, &[("failed", 10)])] {
        let (code, text) = run(suite, &GATE);
        assert!(code == 1 && text.contains("No case could be judged"), "{text}");
    }
    assert_eq!(run(suite_of(&rig, &[("a", 10), ("new", 10)]), &GATE).0, 0);
    Ok(())
}

fn a_plot_does_not_replace_saved_results() -> AnyResult {
    let rig = steady_rig();
    let _folder = enter_new_folder()?;
    std::os::unix::fs::symlink("m.json", "soft.svg")?;
    assert_refused(sweep(&rig), &["--save", "m.json", "--plot", "soft.svg"], "a file of its own");
    run(suite_of(&rig, &[("a", 10)]), &SAVE);
    fs::hard_link("m.json", "hard.svg")?;
    for link in ["soft.svg", "hard.svg"] {
        for others in [&GATE[..], &SAVE, &[]] {
            assert_refused(sweep(&rig), &[others, &["--plot", link]].concat(), "a file of its own");
        }
    }
    assert_saved(&[("a", 10)]);
    fs::write("profile", baseline::FORMAT_1.replace("\"suite\"", "\"profile\""))?;
    assert_refused(sweep(&rig), &["--plot", "profile"], "a file of its own");
    Ok(())
}
