//! A table whose rows form a tree.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::table::Table;
use super::text::OneLine;

/// Takes each row after its parent, and draws the branches between them.
pub(crate) struct Tree {
    headings: &'static [&'static str],
    lines: Vec<Line>,
}

/// A row's first cell.
pub(crate) struct Label {
    pub name: String,
    /// It follows the name, and stays whole where that is cut.
    pub tail: String,
}

impl From<String> for Label {
    fn from(name: String) -> Self {
        Self { name, tail: String::new() }
    }
}

struct Line {
    depth: usize,
    is_detail: bool,
    label: Label,
    figures: Vec<String>,
}

impl Tree {
    pub(crate) fn new(headings: &'static [&'static str]) -> Self {
        Self { headings, lines: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// An outermost row has depth 0. It takes a figure for each heading but the first.
    pub(crate) fn push(&mut self, depth: usize, label: Label, figures: impl Into<Vec<String>>) {
        self.lines.push(Line { depth, is_detail: false, label, figures: figures.into() });
    }

    /// As [`push`](Self::push), for a part of its parent that gets a dot and no branch.
    pub(crate) fn push_detail(
        &mut self,
        depth: usize,
        label: Label,
        figures: impl Into<Vec<String>>,
    ) {
        self.lines.push(Line { depth, is_detail: true, label, figures: figures.into() });
    }

    pub(crate) fn table(self) -> Table {
        self.table_within(usize::MAX)
    }

    /// Cuts the labels to the room that the figures leave in this width.
    pub(crate) fn table_within(self, width: usize) -> Table {
        let widest = |(column, heading): (usize, &&str)| {
            let cells = self.lines.iter().map(|line| line.figures[column].width());
            cells.fold(heading.width(), usize::max) + Table::GAP.len()
        };
        let room = width.saturating_sub(self.headings[1..].iter().enumerate().map(widest).sum());
        let mut table = Table::new(self.headings);
        for (branch, Line { label, figures, .. }) in self.branches().into_iter().zip(self.lines) {
            let branch = cut(&branch, room / 2);
            let name_room = room.saturating_sub(branch.width() + label.tail.width());
            let name = cut(&OneLine(&label.name).to_string(), name_room);
            table.push([branch + &name + &label.tail].into_iter().chain(figures));
        }
        table
    }

    /// What stands before each label. That depends on the rows below, so this goes upward.
    fn branches(&self) -> Vec<String> {
        // For each depth from 1, whether a sibling follows.
        let mut goes_on = Vec::new();
        let bars = |goes_on: &[bool]| -> String {
            goes_on.iter().map(|goes_on| if *goes_on { "│  " } else { "   " }).collect()
        };
        let branch = |line: &Line| {
            goes_on.resize(line.depth, false);
            if line.is_detail {
                return bars(&goes_on) + "· ";
            }
            let Some((own, outer)) = goes_on.split_last_mut() else { return String::new() };
            bars(outer) + if std::mem::replace(own, true) { "├─ " } else { "└─ " }
        };
        let mut branches: Vec<_> = self.lines.iter().rev().map(branch).collect();
        branches.reverse();
        branches
    }
}

/// Takes out the middle: generated kernels' names share their starts and differ near their ends.
pub(crate) fn cut(text: &str, room: usize) -> String {
    fn fitting(letters: impl Iterator<Item = char>, room: usize) -> usize {
        let mut used = 0;
        let fits = |letter: &char| {
            // A variation selector has no width of its own, but widens the letter before it.
            used += letter.width().unwrap_or(0).max(1);
            used <= room
        };
        letters.take_while(fits).map(char::len_utf8).sum()
    }
    if text.width() <= room {
        return text.into();
    }
    let room = room.saturating_sub(1);
    let head = fitting(text.chars(), room - room / 3);
    let tail = fitting(text.chars().rev(), room / 3);
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_goes_on_until_the_last_sibling() {
        let mut tree = Tree::new(&["scope"]);
        for (depth, name) in [(0, "a"), (1, "k"), (1, "b"), (2, "c"), (1, "d"), (2, "k"), (0, "e")]
        {
            let push = if name == "k" { Tree::push_detail } else { Tree::push };
            push(&mut tree, depth, name.to_owned().into(), []);
        }
        let lines = ["scope", "a", "│  · k", "├─ b", "│  └─ c", "└─ d", "      · k", "e"];
        assert_eq!(tree.table().to_string(), lines.join("\n"));
    }

    #[test]
    fn a_long_name_loses_its_middle() {
        assert_eq!(cut("gemm_bf16_tile_128x64", 21), "gemm_bf16_tile_128x64");
        assert_eq!(cut("gemm_bf16_tile_128x64", 16), "gemm_bf16_…28x64");
    }

    #[test]
    fn a_table_fits_whatever_its_labels_and_keeps_its_figures() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let letters = ['a', ' ', '\n', '漢', '\u{301}', '❤', '\u{fe0f}', '\u{1b}'];
            let name = (0..random.usize(..300)).map(|_| random.choice(letters).unwrap()).collect();
            let figure = "9".repeat(random.usize(1..12));
            let mut tree = Tree::new(&["heading"; 8]);
            let label = Label { name, tail: " (graph)".into() };
            tree.push(random.usize(..64), label, vec![figure.clone(); 7]);
            let text = tree.table_within(120).to_string();
            assert_eq!(text.lines().count(), 2, "seed {seed}");
            assert!(text.lines().all(|line| line.width() <= 120), "seed {seed}:\n{text}");
            assert!(text.contains("(graph)") && text.matches(&figure).count() == 7, "seed {seed}");
        }
    }
}
