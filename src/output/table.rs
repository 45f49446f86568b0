//! The aligned table that every report prints.

use std::fmt;

use super::text::OneLine;

/// The first column is of labels, set left. The others are of figures, set right.
pub(crate) struct Table<const COLUMNS: usize>(Vec<[String; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub(crate) fn new(headings: [&str; COLUMNS]) -> Self {
        Self(vec![headings.map(String::from)])
    }

    /// Escapes the cells, so that a user's label stays on its line.
    pub(crate) fn push(&mut self, cells: [String; COLUMNS]) {
        self.0.push(cells.map(|cell| OneLine(&cell).to_string()));
    }
}

/// With no newline at the end.
impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.0.iter().map(|line| width(&line[column])).max().unwrap_or(0)
        });
        for (index, line) in self.0.iter().enumerate() {
            for (column, cell) in line.iter().enumerate() {
                let room = " ".repeat(widths[column] - width(cell));
                match (index, column) {
                    (0, 0) => write!(f, "{cell}{room}"),
                    (_, 0) => write!(f, "\n{cell}{room}"),
                    _ => write!(f, "  {room}{cell}"),
                }?;
            }
        }
        Ok(())
    }
}

/// Wide characters take a library to measure, which the default features do without.
fn width(text: &str) -> usize {
    #[cfg(feature = "profile")]
    return unicode_width::UnicodeWidthStr::width(text);
    #[cfg(not(feature = "profile"))]
    text.chars().count()
}
