//! Reading the value of `GPU_TIMER`.

use std::time::Duration;

use crate::output::duration;

/// Each means `report`.
const REPORT: [&str; 4] = ["report", "1", "on", "true"];
const OFF: [&str; 4] = ["", "0", "off", "false"];
/// Those with a path come first.
const KEYS: [&str; 5] = ["trace", "json", "baseline", "every", "skip"];
const PATH_KEYS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Words {
    pub report: bool,
    pub kernels: bool,
    pub trace: Option<String>,
    pub json: Option<String>,
    pub baseline: Option<String>,
    pub every: Option<Duration>,
    pub skip: Option<u64>,
}

impl Words {
    /// `None` if the value turns the profiler off. An error gives the cause.
    pub(super) fn parse(value: &str) -> Result<Option<Self>, String> {
        if is_one_of(value, &OFF) {
            return Ok(None);
        }
        let (mut words, pieces) = (Self::default(), Vec::from_iter(value.split(',')));
        let mut rest = &pieces[..];
        while let [piece, after @ ..] = rest {
            rest = after;
            match key_of(piece) {
                Some((key, start)) if KEYS[..PATH_KEYS].contains(&key) => {
                    let more;
                    (more, rest) = after.split_at(pieces_of_path(start, after));
                    more.last().map_or(Ok(()), |tail| refuse_near_miss(tail))?;
                    words.set(key, [&[start], more].concat().join(",").trim_end())?;
                }
                Some((key, value)) => words.set(key, value.trim())?,
                None if is_one_of(piece, &REPORT) => words.report = true,
                None if is_flag(piece) => words.kernels = true,
                None => {
                    refuse_near_miss(piece)?;
                    return Err(format!("{:?} is no known word", piece.trim()));
                }
            }
        }
        // A baseline is for printing against, and a run that names no output wants the report.
        words.report |= words.baseline.is_some() || words.trace.is_none() && words.json.is_none();
        Ok(Some(words))
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let bad = |form| format!("`{key}=` takes {form}");
        let path = || Some(value.to_owned()).filter(|path| !path.is_empty()).ok_or(bad("a path"));
        let was_set = match key {
            "trace" => self.trace.replace(path()?).is_some(),
            "json" => self.json.replace(path()?).is_some(),
            "baseline" => self.baseline.replace(path()?).is_some(),
            "every" => {
                let period = duration::parse(value).ok().filter(|period| !period.is_zero());
                self.every
                    .replace(period.ok_or(bad("a period with a unit, such as 10s"))?)
                    .is_some()
            }
            _ => self.skip.replace(value.parse().or(Err(bad("a whole number")))?).is_some(),
        };
        if was_set { Err(format!("`{key}=` is given twice")) } else { Ok(()) }
    }
}

/// How many of the pieces `after` a path's `start` are part of it, since a path may have commas.
/// It ends where only known words follow.
fn pieces_of_path(start: &str, after: &[&str]) -> usize {
    let is_key = |piece| key_of(piece).is_some_and(|(key, _)| !is_end_of_name(piece, key));
    let (mut taken, mut last) = (0, start);
    for (index, piece) in after.iter().take_while(|piece| !is_key(piece)).enumerate() {
        // In `trace=rank,1` the number tells files apart.
        let is_suffix = index == taken && is_one_of(piece, &REPORT[1..]) && !is_json(last);
        if is_suffix || !is_flag(piece) {
            (taken, last) = (index + 1, piece);
        }
    }
    taken
}

/// Whether a piece that looks like `word` is rather the end of a name, as in `lr=3,skip=2.json`.
fn is_end_of_name(piece: &str, word: &str) -> bool {
    is_json(piece) && !KEYS[..PATH_KEYS].contains(&word)
}

fn is_json(piece: &str) -> bool {
    piece.trim_end().ends_with(".json")
}

fn is_one_of(piece: &str, words: &[&str]) -> bool {
    words.iter().any(|word| piece.trim().eq_ignore_ascii_case(word))
}

fn is_flag(piece: &str) -> bool {
    is_one_of(piece, &REPORT) || is_one_of(piece, &["kernels"])
}

/// The known key before a piece's `=`, and the text after it.
fn key_of(piece: &str) -> Option<(&'static str, &str)> {
    let (key, value) = piece.split_once('=')?;
    Some((KEYS.into_iter().find(|known| is_one_of(key, &[known]))?, value))
}

/// A mistyped word after a path would otherwise become part of the file's name.
fn refuse_near_miss(piece: &str) -> Result<(), String> {
    let typed = piece.trim().split(['=', ':', ' ']).next().unwrap_or(piece).to_lowercase();
    let is_near = |word: &&str| strsim::osa_distance(&typed, word) <= 1 + word.len() / 7;
    match ["report", "kernels"].into_iter().chain(KEYS).find(is_near) {
        Some(word) if is_end_of_name(piece, word) => Ok(()),
        Some(key) if KEYS.contains(&key) => Err(format!("{:?} is nearly `{key}=`", piece.trim())),
        Some(word) => Err(format!("{:?} is nearly `{word}`", piece.trim())),
        None => Ok(()),
    }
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
        for value in ["report", "1", " on", "TRUE\n", "1,report"] {
            assert_eq!(parse(value), Words { report: true, ..Words::default() }, "{value:?}");
        }
    }

    #[test]
    fn a_path_keeps_its_commas_and_ends_at_known_words() {
        for (value, path, report) in [
            ("trace=a,b.json", "a,b.json", false),
            ("trace=out,v2", "out,v2", false),
            ("trace=run,export", "run,export", false),
            ("trace=a,", "a,", false),
            ("trace=a,report,b.json", "a,report,b.json", false),
            ("trace=lr=3,batch=8.json", "lr=3,batch=8.json", false),
            ("trace=lr=3,skip=2.json", "lr=3,skip=2.json", false),
            ("trace=n=8,kernel=ntt.json", "n=8,kernel=ntt.json", false),
            ("trace=rank,1", "rank,1", false),
            ("trace=cache,on,1,report", "cache,on,1", true),
            ("trace=t.json,on", "t.json", true),
            ("trace=t,kernels,1", "t", true),
            ("trace=a,b.json , Report", "a,b.json", true),
            ("on, trace=a,b,kernels,skip=1", "a,b", true),
        ] {
            let words = parse(value);
            assert_eq!((words.trace.as_deref(), words.report), (Some(path), report), "{value}");
        }
    }

    #[test]
    fn every_word_is_read_in_any_order() {
        let (json, baseline) = (Some("a,1.json".into()), Some("b".into()));
        let (every, skip) = (Some(Duration::from_millis(1500)), Some(2));
        let all = Words { report: true, kernels: true, trace: None, json, baseline, every, skip };
        let mut pieces = ["json=a,1.json", " baseline=b", "every = 1.5 s", "SKIP=2 ", "kernels"];
        for seed in 0..50 {
            fastrand::Rng::with_seed(seed).shuffle(&mut pieces);
            assert_eq!(parse(&pieces.join(",")), all, "{pieces:?}");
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
            ("trace=t.json,reprot", "nearly `report`"),
            ("trace=t.json,kernal,report", "nearly `kernels`"),
            ("json=a,evry=1s", "nearly `every=`"),
            ("json=a,every 1s", "nearly `every=`"),
            ("json=a,skip:1", "nearly `skip=`"),
            ("trace=a,jsno=b.json", "nearly `json=`"),
            ("trace=a,json", "nearly `json=`"),
            ("trace", "nearly `trace=`"),
            ("off,report", "\"off\" is no known word"),
            ("every=10", "a unit"),
            ("every=0s", "a unit"),
            ("skip=-1", "a whole number"),
            ("json=", "a path"),
            ("skip=1,skip=2", "twice"),
        ] {
            let error = Words::parse(value).unwrap_err();
            assert!(error.contains(cause), "{value}: {error}");
        }
    }
}
