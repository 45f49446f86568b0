//! The aligned table that every report prints.

use std::fmt;

use super::text::OneLine;

/// The first column is of labels, set left. The others are of figures, set right.
pub(crate) struct Table {
    /// The headings, and then the rows.
    lines: Vec<Vec<String>>,
    is_left: Vec<bool>,
}

impl Table {
    pub(crate) fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let headings = escaped(headings);
        let is_left = (0..headings.len()).map(|column| column == 0).collect();
        Self { lines: vec![headings], is_left }
    }

    /// Takes a cell for each heading, and escapes it, so that a user's label stays on its line.
    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut cells = escaped(cells);
        debug_assert_eq!(cells.len(), self.is_left.len());
        cells.resize(self.is_left.len(), String::new());
        self.lines.push(cells);
    }

    /// Each line's cells, padded to their column's width.
    fn padded(&self) -> impl Iterator<Item = Vec<String>> {
        let widest = |column: usize| self.lines.iter().map(|line| width(&line[column])).max();
        let widths: Vec<_> = (0..self.is_left.len()).filter_map(widest).collect();
        self.lines.iter().map(move |line| {
            let pad = |(column, cell): (usize, &String)| {
                let room = " ".repeat(widths[column] - width(cell));
                if self.is_left[column] { format!("{cell}{room}") } else { room + cell }
            };
            line.iter().enumerate().map(pad).collect()
        })
    }
}

/// With no newline at the end.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> =
            self.padded().map(|cells| cells.join("  ").trim_end().to_owned()).collect();
        f.write_str(&lines.join("\n"))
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
