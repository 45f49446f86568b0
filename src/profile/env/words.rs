//! Reading the value of `GPU_TIMER`: words with commas between, where a path may be in double quotes.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::output::duration;

/// Each means `report`.
const REPORT: [&str; 4] = ["report", "1", "on", "true"];
const OFF: [&str; 3] = ["0", "off", "false"];
/// All the other words, without their `=`.
const OTHERS: [&str; 6] = ["kernels", "trace", "json", "baseline", "every", "skip"];
/// These are common in names too, as in `runs for june`, so they are words only before an `=`.
const COMMON: [&str; 3] = ["sample", "after", "for"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Words {
    pub report: bool,
    pub kernels: bool,
    pub trace: Option<String>,
    pub json: Option<String>,
    pub baseline: Option<String>,
    pub every: Option<Duration>,
    pub skip: Option<u64>,
    pub sample: Option<NonZeroU32>,
    pub after: Option<Duration>,
    /// `for=`.
    pub length: Option<Duration>,
}

impl Words {
    /// `None` if the value turns the profiler off. An error gives the cause.
    pub(super) fn parse(value: &str) -> Result<Option<Self>, String> {
        if value.trim().is_empty() || is_one_of(value, &OFF) {
            return Ok(None);
        }
        let mut is_quoted = false;
        let ends_word = |letter| {
            is_quoted ^= letter == '"';
            letter == ',' && !is_quoted
        };
        let mut words = Self::default();
        for word in value.split(ends_word) {
            words.add(word.trim())?;
        }
        // A baseline is for printing against, and a run that names no output wants the report.
        words.report |= words.baseline.is_some() || words.trace.is_none() && words.json.is_none();
        Ok(Some(words))
    }

    pub(super) fn is_window(&self) -> bool {
        self.after.is_some() || self.length.is_some()
    }

    fn add(&mut self, word: &str) -> Result<(), String> {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let key = key.trim().to_ascii_lowercase();
        let value = value.trim();
        let named = |cause| format!("`{key}=` {cause}");
        let result = match &*key {
            "trace" => return set(&mut self.trace, path(value)).map_err(named),
            "json" => return set(&mut self.json, path(value)).map_err(named),
            "baseline" => return set(&mut self.baseline, path(value)).map_err(named),
            "every" => set(&mut self.every, period(value)),
            "skip" => set(&mut self.skip, value.parse().or(Err("takes a whole number".into()))),
            "sample" => {
                set(&mut self.sample, value.parse().or(Err("takes a whole number from 1".into())))
            }
            "after" => set(&mut self.after, delay(value)),
            "for" => set(&mut self.length, period(value)),
            _ => return self.add_flag(word).map_err(|cause| lost_comma(word).unwrap_or(cause)),
        };
        result.map_err(|cause| lost_comma(value).unwrap_or(named(cause)))
    }

    fn add_flag(&mut self, word: &str) -> Result<(), String> {
        match word {
            "" => return Err("it has a comma too many".into()),
            _ if is_one_of(word, &REPORT) => self.report = true,
            _ if is_one_of(word, &["kernels"]) => self.kernels = true,
            _ => return Err(format!("{word:?} is no known word")),
        }
        Ok(())
    }
}

fn set<T>(setting: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    setting.replace(value?).map_or(Ok(()), |_| Err("is given twice".into()))
}

fn period(value: &str) -> Result<Duration, String> {
    let period = duration::parse(value).ok().filter(|period| !period.is_zero());
    period.ok_or("takes a period with a unit, such as 10s".into())
}

fn delay(value: &str) -> Result<Duration, String> {
    let delay = duration::parse(value).ok().filter(|_| !value.is_empty());
    delay.ok_or("takes a time with a unit, such as 30s".into())
}

fn path(value: &str) -> Result<String, String> {
    let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let path = quoted.unwrap_or(value);
    if path.is_empty() {
        return Err("takes a path".into());
    }
    if path.contains('"') || value.starts_with(['\'', '‘', '“']) {
        return Err("takes a path with no quotes, or with \" at both its ends".into());
    }
    match later_word(path).or(path.ends_with(';').then_some(";")) {
        // It would otherwise become part of the file's name.
        Some(word) if quoted.is_none() => Err(format!(
            "has `{word}` in its path; separate words with commas, or put the path in double quotes"
        )),
        _ => Ok(path.into()),
    }
}

fn lost_comma(text: &str) -> Option<String> {
    later_word(text).map(|word| format!("`{word}` needs a comma before it"))
}

/// The first known word that follows a space or a semicolon.
fn later_word(text: &str) -> Option<&str> {
    let is_gap = |letter: char| letter == ';' || letter.is_whitespace();
    text.match_indices(is_gap).find_map(|(at, gap)| {
        let rest = &text[at + gap.len()..];
        let key = rest.split(|letter| is_gap(letter) || letter == '=').next()?;
        let has_value = rest[key.len()..].trim_start().starts_with('=');
        let is_word = [&REPORT[..], &OFF, &OTHERS].iter().any(|words| is_one_of(key, words));
        (is_word || has_value && is_one_of(key, &COMMON)).then_some(key)
    })
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(value: &str) -> Words {
        Words::parse(value).unwrap().unwrap()
    }

    #[test]
    fn on_and_off_have_their_usual_spellings() {
        for value in ["", " ", "0", "0 ", " off ", "OFF", "False"] {
            assert_eq!(Words::parse(value), Ok(None), "{value:?}");
        }
        for value in ["report", "1", " on", "TRUE\r\n", "1,report"] {
            assert_eq!(parse(value), Words { report: true, ..Words::default() }, "{value:?}");
        }
    }

    #[test]
    fn a_path_ends_at_a_comma_unless_it_is_quoted() {
        for (value, path, report) in [
            ("trace=rank,1", "rank", true),
            ("trace = t.json , Report", "t.json", true),
            ("trace=lr=3.json", "lr=3.json", false),
            ("trace=runs for june", "runs for june", false),
            ("trace=lr=3/runs for june", "lr=3/runs for june", false),
            ("trace=report", "report", false),
            (r"trace=C:\Bob's runs\my report.json", r"C:\Bob's runs\my report.json", false),
            (r#"trace="t.json""#, "t.json", false),
            (r#"trace="a,report""#, "a,report", false),
            (r#"trace= " run 1;kernels" ,on"#, " run 1;kernels", true),
        ] {
            let words = parse(value);
            assert_eq!((words.trace.as_deref(), words.report), (Some(path), report), "{value}");
        }
    }

    #[test]
    fn every_word_is_read_in_any_order() {
        let all = Words {
            report: true,
            kernels: true,
            trace: None,
            json: Some("a,1".into()),
            baseline: Some("b,c".into()),
            every: Some(Duration::from_millis(1500)),
            skip: Some(2),
            sample: NonZeroU32::new(16),
            after: Some(Duration::from_secs(90)),
            length: Some(Duration::from_secs(10)),
        };
        let mut words = [
            "json=\"a,1\"",
            " baseline=\"b,c\"",
            "every = 1.5 s",
            "SKIP=2 ",
            "kernels",
            "sample=16",
            "after=1m 30s",
            "For=10s",
        ];
        for seed in 0..50 {
            fastrand::Rng::with_seed(seed).shuffle(&mut words);
            assert_eq!(parse(&words.join(",")), all, "{words:?}");
        }
    }

    #[test]
    fn the_report_is_printed_unless_another_output_is_named() {
        for value in ["kernels", "skip=1", "every=1s", "json=a,baseline=a"] {
            assert!(parse(value).report, "{value}");
        }
        assert!(!parse("kernels,json=a").report);
    }

    #[test]
    fn a_mistake_is_named() {
        for (value, cause) in [
            ("json=a.json kernels", "`json=` has `kernels` in its path"),
            ("json=a.json;report", "has `report` in its path"),
            ("json=a.json; Trace = t.json", "has `Trace` in its path"),
            ("json=a.json\tskip=1", "has `skip` in its path"),
            ("json=a.json;", "has `;` in its path"),
            ("json=a.json,verbose", "\"verbose\" is no known word"),
            ("json=a,b.json", "\"b.json\" is no known word"),
            ("json=a,every 1s", "\"every 1s\" is no known word"),
            ("json=a.json,", "a comma too many"),
            ("json=\"a.json", "at both its ends"),
            ("json=\"a.json\" kernels", "at both its ends"),
            ("json='a.json'", "at both its ends"),
            ("\"json=a.json\"", "no known word"),
            ("kernels report", "`report` needs a comma before it"),
            ("kernels after=1s", "`after` needs a comma before it"),
            ("after=1s for=1s", "`for` needs a comma before it"),
            ("every=1m 30s;kernels", "`kernels` needs a comma before it"),
            ("skip=1 json=a.json", "`json` needs a comma before it"),
            ("sample=16 report", "`report` needs a comma before it"),
            ("skip = 1 s", "a whole number"),
            ("kernels=0", "no known word"),
            ("off,report", "\"off\" is no known word"),
            ("every=10", "a unit"),
            ("every=0s", "a unit"),
            ("for=0s", "a unit"),
            ("for=10", "a unit"),
            ("after=", "a unit"),
            ("after=-1s", "a unit"),
            ("sample=0", "a whole number from 1"),
            ("sample=1/16", "a whole number from 1"),
            ("json=a.json for=1s", "has `for` in its path"),
            ("json=a.json;after =1s", "has `after` in its path"),
            ("skip=-1", "a whole number"),
            ("trace", "`trace=` takes a path"),
            ("json=\"\"", "takes a path"),
            ("skip=1,skip=2", "twice"),
        ] {
            let error = Words::parse(value).unwrap_err();
            assert!(error.contains(cause), "{value}: {error}");
        }
    }
}
