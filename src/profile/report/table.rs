//! How a report prints, and the table of the scopes that were timed by marks, stamps or the host.

use std::fmt;
use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use super::{Profile, Row, kernel_table};
use crate::output::duration::display;
use crate::output::rate::percent;
use crate::output::text::OneLine;
use crate::output::tree::Tree;

const HEADINGS: &[&str] =
    &["scope", "calls", "total", "self", "share", "host", "min", "median", "p99", "max"];

/// The tables, and then a line for each note.
pub(super) fn write(f: &mut fmt::Formatter<'_>, profile: &Profile) -> fmt::Result {
    let mut tables = kernel_table::tables(&profile.rows, &profile.kernels);
    let width = if tables.is_empty() { usize::MAX } else { kernel_table::WIDTH };
    let mut tree = Tree::new(HEADINGS);
    add_outermost(&mut tree, &profile.rows);
    if !tree.is_empty() {
        tables.push(tree.table().to_string());
    }
    if tables.is_empty() {
        tables.push("no scope was timed".into());
    }
    f.write_str(&tables.join("\n\n"))?;
    // A file's notes can hold anything.
    profile.notes.iter().try_for_each(|note| write_note(f, &OneLine(note).to_string(), width))
}

/// The rows that kernel mode did not time: all the rows outside it, and OpenCL's in it.
fn add_outermost(tree: &mut Tree, rows: &[Row]) {
    for row in rows {
        match row.busy() {
            Some(_) => add_outermost(tree, row.children()),
            None => add_scope(tree, row, None, 0),
        }
    }
}

/// Every share in a tree is on the base of its `root`, the outermost row that has any time.
fn add_scope(tree: &mut Tree, row: &Row, root: Option<&Row>, depth: usize) {
    let root = root.or((!row.total().is_zero()).then_some(row));
    let share = root.map_or(0.0, |root| root.share() * row.total().div_duration_f64(root.total()));
    let cell = |text: Option<String>| text.filter(|_| row.calls() > 0).unwrap_or("-".into());
    let time = |time: Option<Duration>| cell(time.map(|time| display(time).to_string()));
    let figures = [
        row.calls().to_string(),
        time(Some(row.total())),
        time(Some(row.self_time())),
        cell(Some(percent(share))),
        time(row.host_time()),
        time(row.min()),
        time(row.median()),
        time(row.p99()),
        time(row.max()),
    ];
    tree.push(depth, row.label_with_kind(), figures);
    for child in row.children().iter().filter(|child| child.busy().is_none()) {
        add_scope(tree, child, root, depth + 1);
    }
}

/// Writes a sentence on a new line, and on more where it is too wide.
fn write_note(f: &mut fmt::Formatter<'_>, note: &str, width: usize) -> fmt::Result {
    let mut room = 0;
    note.split(' ').try_for_each(|word| {
        let fits = word.width() < room;
        room = if fits { room - 1 } else { width }.saturating_sub(word.width());
        write!(f, "{}{word}", if fits { ' ' } else { '\n' })
    })
}
