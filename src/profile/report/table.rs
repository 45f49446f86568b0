//! How a report prints.

use std::fmt;
use std::time::Duration;

use super::{Profile, Row, kernel_table};
use crate::output::duration::display;
use crate::output::table::Table;
use crate::profile::model::Kind;

const HEADINGS: [&str; 10] =
    ["scope", "calls", "total", "self", "share", "host", "min", "median", "p99", "max"];

/// The tables, and then a line for each note.
pub(super) fn write(f: &mut fmt::Formatter<'_>, profile: &Profile) -> fmt::Result {
    let Profile { rows, kernels, notes, .. } = profile;
    let mut tables = kernel_table::tables(rows, kernels);
    let marked = marked(rows);
    let is_narrow = !tables.is_empty();
    if !marked.is_empty() {
        let mut table = Table::new(HEADINGS);
        marked.into_iter().for_each(|row| tabulate(row, &mut table, "", ""));
        tables.push(table.to_string());
    }
    f.write_str(&if tables.is_empty() {
        "no scope was timed".into()
    } else {
        tables.join("\n\n")
    })?;
    notes.iter().try_for_each(|note| match is_narrow {
        true => kernel_table::write_note(f, note),
        false => write!(f, "\n{note}"),
    })
}

/// The outermost rows that kernel mode did not time: all the rows outside it, and OpenCL's in it.
fn marked(rows: &[Row]) -> Vec<&Row> {
    let within = |row| if Row::busy(row).is_some() { marked(&row.children) } else { vec![row] };
    rows.iter().flat_map(within).collect()
}

/// `branch` stands before the row's label, and `trunk` before its children's branches.
fn tabulate(row: &Row, table: &mut Table, branch: &str, trunk: &str) {
    let kind = match row.kind() {
        Kind::Device => String::new(),
        other => format!(" ({other})"),
    };
    let cell = |text: Option<String>| text.filter(|_| row.calls > 0).unwrap_or("-".into());
    let time = |time: Option<Duration>| cell(time.map(|time| display(time).to_string()));
    table.push([
        format!("{branch}{}{kind}", row.label()),
        row.calls.to_string(),
        time(Some(row.total)),
        time(Some(row.self_time)),
        cell(Some(format!("{:.1}%", row.share() * 100.0))),
        time(row.host_time()),
        time(row.min()),
        time(row.median()),
        time(row.p99()),
        time(row.max()),
    ]);
    let children: Vec<_> = row.children.iter().filter(|child| child.busy().is_none()).collect();
    for (index, child) in children.iter().enumerate() {
        let is_last = index + 1 == children.len();
        let [branch, more] = if is_last { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        tabulate(child, table, &format!("{trunk}{branch}"), &format!("{trunk}{more}"));
    }
}
