//! The JSON envelope that saved profiles and suites share. `docs/saved-results.md` describes it.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::card::Card;
use super::file::cannot_read;
use super::text::OneLine;

/// It changes only when a reader of the last version would misread a file. New fields do not.
const FORMAT_VERSION: u64 = 1;
/// Keeps a wrong path, such as a device's, from filling the memory.
const LARGEST_FILE_MIB: u64 = 256;

/// What one tool saves.
pub(crate) trait Payload: Serialize + DeserializeOwned {
    /// `suite` or `profile`.
    const KIND: &'static str;
}

/// A result, with when and where it was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Saved<T> {
    format_version: u64,
    kind: String,
    /// In RFC 3339, such as `2026-01-31T09:00:00Z`.
    pub created: String,
    pub machine: Machine,
    pub result: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    /// `None` where no CUDA device took part.
    pub card: Option<Card>,
    pub crate_version: String,
}

/// The fields that every version has. They are read first, since they say how to read the rest.
#[derive(Deserialize)]
struct Header {
    format_version: u64,
    kind: String,
}

impl<T: Payload> Saved<T> {
    /// A result that was made now.
    pub(crate) fn new(card: Option<Card>, result: T) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            kind: T::KIND.into(),
            created: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine: Machine { card, crate_version: env!("CARGO_PKG_VERSION").into() },
            result,
        }
    }

    /// Writes a field to a line, so that two results can be told apart with `diff`.
    pub(crate) fn write(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut out, self)?;
        writeln!(out)
    }

    /// Every error names the file and the cause.
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let file = std::fs::File::open(path);
        file.and_then(Self::read_from).map_err(|error| cannot_read(path, &error))
    }

    fn read_from(file: impl Read) -> io::Result<Self> {
        let mut file = file.take(LARGEST_FILE_MIB << 20);
        let text = io::read_to_string(&mut file)?;
        match file.limit() {
            0 => Err(format!("it is {LARGEST_FILE_MIB} MiB or larger")),
            // Some editors begin a file with a byte order mark.
            _ => Self::parse(text.trim_start_matches('\u{feff}')),
        }
        .map_err(|cause| io::Error::new(ErrorKind::InvalidData, OneLine(&cause).to_string()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let explain = |error: serde_json::Error| match error.is_eof() {
            true => format!("it is empty or cut short ({error}); save it again"),
            false => format!("it is not a saved {} ({error})", T::KIND),
        };
        let Header { format_version, kind } = serde_json::from_str(text).map_err(explain)?;
        if format_version != FORMAT_VERSION {
            return Err(format!(
                "it has format version {format_version}, and this gpu-timer reads version \
                 {FORMAT_VERSION}; update gpu-timer, or save it again"
            ));
        }
        if kind != T::KIND {
            return Err(format!("it is a saved {kind}, and not a saved {}", T::KIND));
        }
        serde_json::from_str(text).map_err(explain)
    }
}

impl Machine {
    /// What to tell a reader who compares times from the card `now` with this baseline's.
    pub(crate) fn differences(&self, now: Option<&Card>) -> Vec<String> {
        type Property = fn(&Card) -> String;
        let name =
            |card: Option<&Card>| card.map_or("no GPU".into(), |c| OneLine(&c.name).to_string());
        let differs = |what: &str, then: String, now: String| {
            (then != now).then(|| format!("the {what} differs: {then} in the baseline, {now} now"))
        };
        let mut found = Vec::from_iter(differs("card", name(self.card.as_ref()), name(now)));
        if let Some((then, now)) = self.card.as_ref().zip(now) {
            let clocks: Property =
                |c| format!("{} and {} MHz", c.core_clock_mhz, c.memory_clock_mhz);
            if found.is_empty() {
                found.extend(differs("rating of the clocks", clocks(then), clocks(now)));
            }
            found.extend(differs("driver", then.driver_version(), now.driver_version()));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Payload for Vec<u64> {
        const KIND: &'static str = "list";
    }

    fn card() -> Card {
        Card {
            name: "A".into(),
            driver: Some("580.1".into()),
            api: "CUDA 13.0".into(),
            core_clock_mhz: 1980,
            memory_clock_mhz: 2619,
            memory_bus_bits: 5120,
            peak_bytes_per_second: None,
        }
    }

    fn text() -> String {
        let mut bytes = Vec::new();
        Saved::new(Some(card()), vec![1, u64::MAX]).write(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    fn read(text: &str) -> io::Result<Saved<Vec<u64>>> {
        Saved::read_from(text.as_bytes())
    }

    #[test]
    fn a_file_that_was_saved_again_or_has_new_fields_reads_the_same() {
        let sorted = serde_json::from_str::<serde_json::Value>(&text()).unwrap().to_string();
        let windows = format!("\u{feff}{}", text().replace('\n', "\r\n"));
        for text in [text(), sorted, windows, text().replace('{', "{\"new\": [{}],")] {
            let saved = read(&text).unwrap();
            assert_eq!((saved.result, saved.machine.card), (vec![1, u64::MAX], Some(card())));
        }
    }

    #[test]
    fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
        let whole = text();
        for end in 0..whole.trim_end().len() {
            assert!(read(&whole[..end]).unwrap_err().to_string().contains("cut short"), "{end}");
        }
        for (text, cause) in [
            (r#"{"format_version": 2, "kind": "list"}"#, "has format version 2"),
            (&whole.replace("\"list\"", "\"profile\""), "a saved profile, and not a saved list"),
            (r#"{"traceEvents": []}"#, "not a saved list (missing field `format_version`"),
            ("<<<<<<< HEAD", "not a saved list (expected value at line 1"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        let missing = Saved::<Vec<u64>>::read("missing.json".as_ref()).unwrap_err();
        assert!(missing.to_string().contains("missing.json`"), "{missing}");
    }

    #[test]
    fn another_card_or_driver_is_named() {
        let machine = read(&text()).unwrap().machine;
        assert_eq!(machine.differences(Some(&card())), [""; 0]);
        assert_eq!(machine.differences(None), ["the card differs: A in the baseline, no GPU now"]);
        let other = Card { name: "B".into(), driver: Some("590.2".into()), ..card() };
        assert_eq!(
            machine.differences(Some(&other)),
            [
                "the card differs: A in the baseline, B now",
                "the driver differs: 580.1 (CUDA 13.0) in the baseline, 590.2 (CUDA 13.0) now"
            ]
        );
    }
}
