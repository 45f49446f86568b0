//! Reports that are saved, read back and compared.

use std::io::Write;

use gpu_timer::profile::{Kind, SavedReport};
use gpu_timer::{Timeline, scope};

use super::graphs::{captured_step, replay};
use super::*;

on_both!(a_report_reads_back_as_it_was, the_comparison_names_the_scope_that_changed);
on_stand_in!(exact:
    new_and_gone_rows_are_listed_and_equal_runs_show_no_change,
    a_row_that_is_gone_is_one_change_in_a_run_of_any_length,
    a_baseline_that_skipped_otherwise_or_faulted_is_told,
    a_run_that_left_scopes_out_or_sampled_is_told,
    the_deepest_tree_reads_back,
);

pub fn read_back(report: &Report) -> AnyResult<SavedReport> {
    let file = tempfile::NamedTempFile::new()?;
    report.write_json(&file)?;
    Ok(SavedReport::read(&file)?)
}

/// The rows of the list of largest changes, each up to its first figure.
pub fn largest_changes(comparison: &str) -> Vec<&str> {
    let list = comparison.lines().skip_while(|line| !line.starts_with("largest changes")).skip(1);
    list.take_while(|line| !line.is_empty()).map(|line| line.split("  ").next().unwrap()).collect()
}

fn a_report_reads_back_as_it_was() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed_with(Limit::LabelLength, 12);
    let graph = captured_step(&rig)?;
    for label in ["a\"b\n\u{1b}[31m", "注意", "a label that is cut"] {
        scope!(Timeline::host(), "request");
        scoped_spin(&rig, label, us(50));
        replay(&graph, 2);
    }
    let report = profiler.report()?;
    let saved = read_back(&report)?;
    assert_eq!(saved.to_string(), report.to_string());
    assert_eq!(outline(saved.rows()), outline(report.rows()));
    let figures = |row: &Row| {
        let times = [row.host_time(), row.min(), row.median(), row.p99(), row.max()];
        (row.kind(), row.total(), row.self_time(), row.share(), times)
    };
    assert!(saved.rows().iter().map(figures).eq(report.rows().iter().map(figures)));
    assert_says(&saved.notes()[0], "labels cut: 1");

    let mut json = Vec::new();
    report.write_json(&mut json)?;
    let json: Value = serde_json::from_slice(&json)?;
    assert_eq!(json["machine"]["card"]["name"], rig.gpu.context.name()?);
    assert!(report.write_json(&mut [0; 20][..]).is_err());
    Ok(())
}

fn the_comparison_names_the_scope_that_changed() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let run = |steps, fold| {
        rig.held(|| {
            for _ in 0..steps {
                scope!(&rig.stream, "prove");
                scoped_spin(&rig, "ntt", ms(4));
                scoped_spin(&rig, "fold", fold);
            }
        });
        profiler.take_report().unwrap()
    };
    // The runs differ in length too, which is no change for each call.
    let baseline = read_back(&run(10, ms(2)))?;
    let comparison = run(15, ms(3)).compare(&baseline).to_string();
    assert_eq!(largest_changes(&comparison), ["prove > fold"], "{comparison}");
    let row = comparison.lines().find(|line| line.starts_with("└─ fold")).unwrap();
    for cell in ["10 → 15", "2.00 ms", "3.00 ms", "+49."] {
        assert_says(row.replace("+50.0", "+49."), cell);
    }
    Ok(())
}

fn new_and_gone_rows_are_listed_and_equal_runs_show_no_change() -> AnyResult {
    stand_in::freeze(0);
    let (profiler, _on) = installed();
    let run = |stages: &[(&str, u64)]| {
        for _ in 0..2 {
            scope!(Timeline::host(), "step");
            for (label, millis) in stages {
                scope!(Timeline::host(), label);
                stand_in::skip(ms(*millis));
            }
        }
        profiler.take_report().unwrap()
    };
    let stages = [("same", 5), ("faster", 9), ("old\n", 2)];
    let baseline = read_back(&run(&stages))?;
    assert_says(run(&stages).compare(&baseline), "no row changed by more than 3%");
    let comparison =
        run(&[("fused", 1), ("same", 5), ("faster", 6)]).compare(&baseline).to_string();
    let tables = r"
largest changes               calls   before      now  change    in all
step (host) > faster (host)       2  9.00 ms  6.00 ms  -33.3%  -6.00 ms
step (host) > old\n (host)        2  2.00 ms        -    gone  -4.00 ms
step (host) > fused (host)        2        -  1.00 ms     new  +2.00 ms

scope             calls    before       now  change  median
step (host)           2  16.00 ms  12.00 ms  -25.0%  -25.0%
├─ fused (host)       2         -   1.00 ms     new       -
├─ same (host)        2   5.00 ms   5.00 ms   +0.0%   +0.0%
├─ faster (host)      2   9.00 ms   6.00 ms  -33.3%  -33.3%
└─ old\n (host)       2   2.00 ms         -    gone       -";
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(&comparison).ends_with(&words(tables)), "{comparison}");
    Ok(())
}

fn a_row_that_is_gone_is_one_change_in_a_run_of_any_length() -> AnyResult {
    stand_in::freeze(0);
    let (profiler, _on) = installed();
    let run = |steps, checks| {
        for _ in 0..steps {
            scope!(Timeline::host(), "step");
            stand_in::skip(ms(5));
            for _ in 0..checks {
                scope!(Timeline::host(), "check");
                for label in ["hash", "compare"] {
                    scope!(Timeline::host(), label);
                    stand_in::skip(ms(1));
                }
            }
        }
        profiler.take_report().unwrap()
    };
    let baseline = read_back(&run(2, 1))?;
    let comparison = run(10, 0).compare(&baseline).to_string();
    assert_eq!(largest_changes(&comparison), ["step (host) > check (host)"], "{comparison}");
    assert_says(comparison, "gone  -20.00 ms");
    Ok(())
}

fn a_baseline_that_skipped_otherwise_or_faulted_is_told() -> AnyResult {
    let compare = |skip, baseline: &str| -> AnyResult<String> {
        let report = Profiler::builder().skip(skip).build()?.report()?;
        Ok(report.compare(&read(baseline)?).to_string())
    };
    assert!(!compare(2, FORMAT_1)?.contains("skipped"));
    assert_says(
        compare(0, FORMAT_1)?,
        "the baseline skipped the first 2 calls, and this run no call",
    );

    let rig = Rig::new();
    let (profiler, _on) = installed();
    {
        scope!(&rig.stream, "doomed");
        rig.trap_after(us(1));
    }
    let report = profiler.report()?;
    assert_says(report.compare(&read_back(&report)?), "the baseline ended early, at a fault: ");
    Ok(())
}

fn a_run_that_left_scopes_out_or_sampled_is_told() -> AnyResult {
    let run = |limit, room| {
        let (profiler, _on) = installed_with(limit, room);
        for label in ["a", "b", "c"] {
            scope!(Timeline::host(), label);
        }
        profiler.report()
    };
    let short = run(Limit::Labels, 1)?;
    // What only the trace lacks is in the rows.
    let whole = run(Limit::TraceEvents, 1)?;
    assert!(!whole.compare(&read_back(&whole)?).to_string().contains("left out"));
    assert_says(whole.compare(&read_back(&short)?), "the baseline left out 2 ");
    assert_says(short.compare(&read_back(&whole)?), "this run left out 2 ");

    let against_0_1_1 = whole.compare(&read(FORMAT_1_LEFT_OUT)?).to_string();
    assert_says(&against_0_1_1, "the baseline left out 3 ");
    assert_says(&against_0_1_1, "the baseline timed 1 in 2 outermost scopes, and this run 1 in 1");
    Ok(())
}

fn the_deepest_tree_reads_back() -> AnyResult {
    fn recurse(levels: u32) {
        scope!(Timeline::host(), "level");
        (levels > 1).then(|| recurse(levels - 1));
    }
    let (profiler, _on) = installed_with(Limit::Depth, 512);
    recurse(512);
    let report = profiler.report()?;
    assert_eq!(read_back(&report)?.to_string(), report.to_string());
    Ok(())
}

const FORMAT_1: &str = include_str!("format-1.json");
const FORMAT_1_LEFT_OUT: &str = include_str!("format-1-left-out.json");

fn read(text: impl AsRef<[u8]>) -> std::io::Result<SavedReport> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("before.json"), text)?;
    SavedReport::read(folder.path().join("before.json"))
}

/// This file is never changed: what a release has saved must open in every later one.
#[test]
fn format_1_opens_whole() -> AnyResult {
    let saved = read(FORMAT_1)?;
    let [prove, unscoped] = saved.rows() else { panic!("{saved}") };
    assert_says(
        outline(saved.rows()),
        "prove 48 [upload 48 [memcpy HtoD 192], column 192 [extend 192 [",
    );
    assert_says(outline(saved.rows()), "download 48 [memcpy DtoH 48]], (no scope) 1 [memset 15]");
    let times = [
        Some(prove.total()),
        prove.busy(),
        prove.host_time(),
        prove.min(),
        prove.median(),
        prove.p99(),
        prove.max(),
    ];
    let nanos = [75_513_382, 74_193_524, 76_469_957, 1_498_523, 1_536_000, 1_673_723, 1_673_723];
    assert_eq!(times, nanos.map(|nanos| Some(Duration::from_nanos(nanos))));
    assert_eq!((prove.launches(), unscoped.kind()), (Some(8304), Kind::Unscoped));
    assert_eq!(prove.children()[0].children()[0].bytes(), Some(402_653_184));
    assert_eq!(saved.kernels().len(), 10);
    assert_says(saved.kernels()[0].label(), "prover::hash_level(unsigned long long const*, ");
    assert_eq!(saved.notes()[0], "skipped the first 2 calls of each outermost scope");
    Ok(())
}

#[test]
fn a_file_that_was_saved_again_reads_the_same() -> AnyResult {
    let mut sorted: Value = serde_json::from_str(FORMAT_1)?;
    sorted["result"]["rows"][0]["from a later release"] = 1.into();
    let new_fields = FORMAT_1.replace('{', "{\"new\": [{}],");
    let windows = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    let utf_16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(FORMAT_1.as_bytes())?;
    let texts = [sorted.to_string(), new_fields, windows].map(String::into_bytes);
    let report = Profiler::new().report()?;
    for bytes in texts.into_iter().chain([utf_16, gzip.finish()?]) {
        let saved = read(bytes)?;
        assert_eq!(saved.to_string(), read(FORMAT_1)?.to_string());
        let card = "the card differs: NVIDIA H100 80GB HBM3 in the baseline, no GPU now";
        assert_says(report.compare(&saved), card);
    }
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    for (text, cause) in [
        (FORMAT_1[..200].to_owned(), "cut short"),
        (r#"{"traceEvents": []}"#.into(), "not a saved profile (missing field `format_version`"),
        (FORMAT_1.replace("\"format_version\": 1", "\"format_version\": 2"), "format version 2"),
        (FORMAT_1.replace("\"profile\"", "\"suite\""), "a saved suite, and not a saved profile"),
        (FORMAT_1.replacen("\"depth\": 0", "\"depth\": 3", 1), "no parent"),
        (FORMAT_1.replace("\"kernel\"", "\"shader\""), "\"shader\" is no kind of row"),
        (FORMAT_1.replace("\"download\"", "\"upload\""), "it has the row `prove > upload` twice"),
        (FORMAT_1.replace("  \"created", "<<<<<<< HEAD\n  \"created"), "markers at line 4"),
    ] {
        let error = read(&text).unwrap_err();
        assert_says(&error, "before.json");
        assert_says(&error, cause);
    }
    for end in 0..FORMAT_1_LEFT_OUT.trim_end().len() {
        assert_says(read(&FORMAT_1_LEFT_OUT.as_bytes()[..end]).unwrap_err(), "cut short");
    }
    assert_says(read(b"{\"kind\": \"\xb5\"}").unwrap_err(), "save it again as UTF-8");
    assert_says(SavedReport::read("/dev/zero").unwrap_err(), "it has 64 MiB of text or more");
    assert_says(SavedReport::read("absent.json").unwrap_err(), "absent.json`");
}
