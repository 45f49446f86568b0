//! How a report prints, and the table of the scopes that were timed by marks, stamps or the host.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::{Profile, Row, headline, kernel_table};
use crate::output::rate::percent;
use crate::output::table::time;
use crate::output::text::OneLine;
use crate::output::tree::Tree;
use crate::profile::model::Kind;

const HEADINGS: &[&str] =
    &["scope", "calls", "total", "self", "share", "host", "min", "median", "p99", "max"];

/// The headline, the tables, and then a line for each note.
pub(super) fn write(f: &mut fmt::Formatter<'_>, profile: &Profile) -> fmt::Result {
    let mut tables = kernel_table::tables(profile);
    let width = if tables.is_empty() { usize::MAX } else { kernel_table::WIDTH };
    let mut tree = Tree::new(HEADINGS);
    add_outermost(&mut tree, &profile.rows, profile.coverage.streams_overlapped);
    if !tree.is_empty() {
        tables.push(tree.table().to_string());
    }
    if tables.is_empty() {
        tables.push("no scope was timed".into());
    }
    for paragraph in headline::paragraphs(profile) {
        paragraph.iter().try_for_each(|line| writeln!(f, "{}", wrap(line, width)))?;
        writeln!(f)?;
    }
    f.write_str(&tables.join("\n\n"))?;
    for note in profile.account_lines().iter().chain(&profile.notes) {
        write!(f, "\n{}", wrap(note, width))?;
    }
    Ok(())
}

/// The rows that kernel mode did not time: all the rows outside it, and OpenCL's in it.
fn add_outermost(tree: &mut Tree, rows: &[Row], overlapped: bool) {
    for row in rows {
        match row.busy() {
            Some(_) => add_outermost(tree, row.children(), overlapped),
            None => add_scope(tree, row, None, overlapped, 0),
        }
    }
}

/// In seconds, the least that a tree's calls lasted. A scope on the host can end long before the
/// work that it has queued.
fn span(root: &Row, overlapped: bool) -> f64 {
    fn on_streams(row: &Row) -> Vec<&Row> {
        if row.kind() == Kind::Host {
            row.children().iter().flat_map(on_streams).collect()
        } else {
            vec![row]
        }
    }
    let total = |row: &Row| row.total().as_secs_f64();
    // Calls that overlap are sure to have taken only as long as one of them.
    let in_turn = |row: &Row| total(row) * (root.calls() as f64 / row.calls() as f64).min(1.0);
    let rows = on_streams(root).into_iter();
    total(root).max(if overlapped {
        rows.map(in_turn).fold(0.0, f64::max)
    } else {
        rows.map(total).sum()
    })
}

/// A whole tree has one share for each second, from its outermost row that has any time.
fn add_scope(tree: &mut Tree, row: &Row, rate: Option<f64>, overlapped: bool, depth: usize) {
    let own_rate = || (!row.total().is_zero()).then(|| row.share() / span(row, overlapped));
    let rate = rate.or_else(own_rate);
    let share = rate.unwrap_or(0.0) * row.total().as_secs_f64();
    let figures = [
        time(Some(row.total())),
        time(Some(row.self_time())),
        percent(share),
        time(row.host_time()),
        time(row.min()),
        time(row.median()),
        time(row.p99()),
        time(row.max()),
    ];
    let figures = figures.map(|figure| if row.calls() > 0 { figure } else { "-".into() });
    let figures = [&[row.calls().to_string()][..], &figures].concat();
    tree.push(depth, row.label_with_kind(), figures);
    for child in row.children().iter().filter(|child| child.busy().is_none()) {
        add_scope(tree, child, rate, overlapped, depth + 1);
    }
}

/// A sentence, on several lines where it is too wide. One from a file can hold anything.
fn wrap(sentence: &str, width: usize) -> String {
    let sentence = OneLine(sentence).to_string();
    // A figure stays with its unit.
    let mut before = ' ';
    let is_break =
        |letter| !std::mem::replace(&mut before, letter).is_ascii_digit() && letter == ' ';
    let mut lines = Vec::<String>::new();
    for word in sentence.split(is_break) {
        match lines.last_mut() {
            Some(line) if width == usize::MAX || line.width() + word.width() < width => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_figure_is_wrapped_with_its_unit() {
        assert_eq!(super::wrap("host code 1.81 ms, and more", 16), "host code\n1.81 ms, and\nmore");
    }
}
