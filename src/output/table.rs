//! The aligned table that every report prints.

use std::fmt;
use std::time::Duration;

use super::duration::display;
use super::text::OneLine;

/// The cell of a time that may be missing.
pub(crate) fn time(time: Option<Duration>) -> String {
    time.map_or("-".into(), |time| display(time).to_string())
}

/// The first column is of labels, set left. The others are of figures, set right.
pub(crate) struct Table {
    /// The headings, and then the rows.
    lines: Vec<Vec<String>>,
    /// How many columns are of labels.
    labels: usize,
}

impl Table {
    /// Between two columns.
    pub(crate) const GAP: &str = "  ";

    pub(crate) fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { lines: vec![escaped(headings)], labels: 1 }
    }

    /// A table of those columns in which some row has a cell. A missing cell prints as a dash.
    pub(crate) fn without_empty_columns<'a>(
        headings: impl IntoIterator<Item = &'a str>,
        rows: Vec<Vec<Option<String>>>,
    ) -> Self {
        let is_used = |(column, _): &(usize, _)| rows.iter().any(|row| row[*column].is_some());
        let (columns, headings): (Vec<_>, Vec<_>) =
            headings.into_iter().enumerate().filter(is_used).unzip();
        let mut table = Self::new(headings);
        for mut row in rows {
            table.push(columns.iter().map(|column| row[*column].take().unwrap_or("-".into())));
        }
        table
    }

    /// Takes a cell for each heading, and escapes it, so that a user's label stays on its line.
    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        let columns = self.lines[0].len();
        let mut cells = escaped(cells);
        debug_assert_eq!(cells.len(), columns);
        cells.resize(columns, String::new());
        self.lines.push(cells);
    }

    /// Each line's cells, padded to their column's width.
    fn padded(&self) -> impl Iterator<Item = Vec<String>> {
        let widest = |column: usize| self.lines.iter().map(|line| width(&line[column])).max();
        let widths: Vec<_> = (0..self.lines[0].len()).filter_map(widest).collect();
        self.lines.iter().map(move |line| {
            let pad = |(column, cell): (usize, &String)| {
                let room = " ".repeat(widths[column] - width(cell));
                if column < self.labels { format!("{cell}{room}") } else { room + cell }
            };
            line.iter().enumerate().map(pad).collect()
        })
    }
}

#[cfg(feature = "suite")]
impl Table {
    /// Makes this many of the first columns labels.
    pub(crate) fn labels(self, labels: usize) -> Self {
        Self { labels, ..self }
    }

    /// The table in GitHub's Markdown, with no newline at the end.
    pub(crate) fn markdown(&self) -> String {
        let escape = |cell: &String| super::text::Markdown(cell).to_string();
        let mut lines: Vec<Vec<_>> =
            self.lines.iter().map(|line| line.iter().map(escape).collect()).collect();
        let rule = |column| if column < self.labels { ":--" } else { "--:" }.to_owned();
        lines.insert(1, (0..lines[0].len()).map(rule).collect());
        let table = Self { lines, ..*self };
        let lines: Vec<_> =
            table.padded().map(|cells| format!("| {} |", cells.join(" | "))).collect();
        lines.join("\n")
    }
}

/// With no newline at the end.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.padded().enumerate().try_for_each(|(index, cells)| {
            let newline = if index == 0 { "" } else { "\n" };
            write!(f, "{newline}{}", cells.join(Self::GAP).trim_end())
        })
    }
}

fn escaped(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    cells.into_iter().map(|cell| OneLine(cell.as_ref()).to_string()).collect()
}

/// Wide characters take a library to measure, which the default features do without.
fn width(text: &str) -> usize {
    #[cfg(any(feature = "profile", feature = "suite"))]
    return unicode_width::UnicodeWidthStr::width(text);
    #[cfg(not(any(feature = "profile", feature = "suite")))]
    text.chars().count()
}
