//! The JSON envelope that saved profiles and suites share. `docs/saved-results.md` describes it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use flate2::bufread::MultiGzDecoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::card::Card;
use super::file::cannot_read;
use super::text::OneLine;

/// It changes only when a reader of the last version would misread a file. New fields do not.
const FORMAT_VERSION: u64 = 1;
/// Of text. It has room for about 150,000 rows, and keeps a wrong path from filling the memory.
const LARGEST_FILE_MIB: u64 = 64;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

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
    /// `None` where no CUDA or HIP device took part.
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
        File::open(path).and_then(Self::read_from).map_err(|error| cannot_read(path, &error))
    }

    /// An error gives only the cause.
    pub(crate) fn read_from(file: impl Read) -> io::Result<Self> {
        let bytes = unzip(file, LARGEST_FILE_MIB << 20)?;
        Self::parse(&bytes)
            .map_err(|cause| io::Error::new(ErrorKind::InvalidData, OneLine(&cause).to_string()))
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 >= LARGEST_FILE_MIB << 20 {
            return Err(format!("it has {LARGEST_FILE_MIB} MiB of text or more"));
        }
        // This follows a byte order mark, such as that of Windows' UTF-16.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed {
            return Err("it is not text in UTF-8, or is cut short; save it again as UTF-8".into());
        }
        let explain = |error| Self::explain(&error, &text);
        let Header { format_version, kind } = serde_json::from_str(&text).map_err(explain)?;
        if format_version != FORMAT_VERSION {
            return Err(format!(
                "it has format version {format_version}, and this gpu-timer reads version \
                 {FORMAT_VERSION}; update gpu-timer, or save it again"
            ));
        }
        if kind != T::KIND {
            return Err(format!("it is a saved {kind}, and not a saved {}", T::KIND));
        }
        serde_json::from_str(&text).map_err(explain)
    }

    fn explain(error: &serde_json::Error, text: &str) -> String {
        match text.lines().position(|line| line.starts_with("<<<<<<<")) {
            Some(index) => format!(
                "it has git's conflict markers at line {}; check out one side, or save it again",
                index + 1
            ),
            None if error.is_eof() => format!("it is empty or cut short ({error}); save it again"),
            None => format!("it is not a saved {} ({error})", T::KIND),
        }
    }
}

/// The kind of result that a regular file holds. It goes by the file's start, since a trace is long.
pub(crate) fn kind_at(path: &Path) -> Option<&'static str> {
    let file = path.is_file().then(|| File::open(path))?;
    let start = file.and_then(|file| unzip(file, 1024)).ok()?;
    let start = encoding_rs::UTF_8.decode(&start).0.replace(char::is_whitespace, "");
    let is_of = |kind: &&str| start.contains(&format!("\"kind\":\"{kind}\""));
    let is_trace = start.contains("\"displayTimeUnit\":") || start.contains("\"traceEvents\":");
    ["suite", "profile"].into_iter().find(is_of).or(is_trace.then_some("trace"))
}

/// Up to `limit` bytes of text. The name does not tell gzip: release 0.1.1 wrote plain JSON under any.
fn unzip(file: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut file = BufReader::new(file);
    let mut bytes = Vec::new();
    match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => MultiGzDecoder::new(file).take(limit).read_to_end(&mut bytes)?,
        false => file.take(limit).read_to_end(&mut bytes)?,
    };
    Ok(bytes)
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
