//! Adding a run's results to a file, without losing those that it has.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use super::results::{SavedCase, SavedSuite, model};
use crate::output::card::Card;
use crate::output::file::{OutputFile, quoted};
use crate::output::saved::Saved;
use crate::output::text::OneLine;

pub(super) struct ResultsFile<'a> {
    pub path: &'a Path,
    file: OutputFile,
    card: Option<&'a Card>,
}

impl<'a> ResultsFile<'a> {
    /// Fails now if a save would.
    pub(super) fn new(path: &'a Path, card: Option<&'a Card>) -> io::Result<Self> {
        let new = Self { path, file: OutputFile::new(path)?, card };
        if new.file.is_replaced() && path.metadata().is_ok_and(|old| old.len() > 0) {
            let refuse =
                |error| io::Error::other(format!("cannot save into {}: {error}", quoted(path)));
            File::open(path).and_then(|old| new.read(&old)).map_err(refuse)?;
        }
        Ok(new)
    }

    pub(super) fn save(&self, new: &[SavedCase]) -> io::Result<Counts> {
        let mut counts = Counts::default();
        // The file is read again, since another target may have saved into it meanwhile.
        self.file.update(|old, out| {
            let now = Saved::new(self.card.cloned(), SavedSuite { cases: Vec::new() });
            let mut saved = old.map_or(Ok(now.clone()), |old| self.read(old))?;
            let [then, driver] =
                [&saved, &now].map(|s| s.machine.card.as_ref().map(Card::driver_version));
            let mut cases = saved.result.cases.clone();
            for timing in cases.iter_mut().flat_map(|case| &mut case.timing) {
                let own = timing.driver.take().or(then.clone());
                timing.driver = if own == driver { None } else { own };
            }
            counts = merge(&mut cases, new);
            if counts.written > 0 || old.is_none() {
                saved = now;
                saved.result.cases = cases;
            }
            saved.write(out)
        })?;
        Ok(counts)
    }

    fn read(&self, old: &File) -> io::Result<Saved<SavedSuite>> {
        let refuse = |cause| io::Error::other(format!("{cause}. Remove it, or name another file"));
        let old = Saved::<SavedSuite>::read_from(old).map_err(|error| refuse(error.to_string()))?;
        let [then, now] = [old.machine.card.as_ref(), self.card].map(model);
        if then != now {
            let [then, now] = [then, now].map(OneLine);
            return Err(refuse(format!("it has the times of {then}, and this run is on {now}")));
        }
        old.result.index().map_err(refuse)?;
        Ok(old)
    }
}

/// How many of the file's cases a save wrote, and how many it left as they were.
#[derive(Default)]
pub(super) struct Counts {
    pub written: usize,
    pub kept: usize,
}

/// A case keeps its place, so that a `diff` shows only the times. A failure does not replace a time.
fn merge(cases: &mut Vec<SavedCase>, new: &[SavedCase]) -> Counts {
    let index: BTreeMap<_, _> = cases.iter().map(SavedCase::key).zip(0..).collect();
    let mut written = 0;
    for case in new {
        match index.get(&case.key()).map(|position: &usize| &mut cases[*position]) {
            Some(old) if old.timing.is_some() && case.timing.is_none() => continue,
            Some(old) => old.clone_from(case),
            None => cases.push(case.clone()),
        }
        written += 1;
    }
    Counts { written, kept: cases.len() - written }
}
