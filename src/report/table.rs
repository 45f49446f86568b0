//! A profile as an aligned table.

use std::fmt;
use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use super::duration::display;
use super::profile::{Kind, Report, Row};
use super::text::OneLine;

const HEADINGS: [&str; 10] =
    ["scope", "calls", "total", "self", "share", "host", "min", "median", "p99", "max"];

type Line = [String; HEADINGS.len()];

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            f.write_str("no scope was timed")?;
        } else {
            let mut lines = vec![HEADINGS.map(String::from)];
            self.rows.iter().for_each(|row| add_lines(&mut lines, row, "", ""));
            write_aligned(f, &lines)?;
        }
        self.notes().iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

/// `branch` stands before this row's label, and `trunk` before its children's branches.
fn add_lines(lines: &mut Vec<Line>, row: &Row, branch: &str, trunk: &str) {
    let clock = match row.kind() {
        Kind::Device => "",
        Kind::Graph => " (graph)",
        Kind::Host => " (host)",
    };
    let cell = |text: Option<String>| text.filter(|_| row.calls > 0).unwrap_or_else(|| "-".into());
    let time = |time: Option<Duration>| cell(time.map(|time| display(time).to_string()));
    lines.push([
        format!("{branch}{}{clock}", OneLine(row.label())),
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
    for (index, child) in row.children.iter().enumerate() {
        let [branch, more] =
            if index + 1 < row.children.len() { ["├─ ", "│  "] } else { ["└─ ", "   "] };
        add_lines(lines, child, &format!("{trunk}{branch}"), &format!("{trunk}{more}"));
    }
}

fn write_aligned(f: &mut fmt::Formatter<'_>, lines: &[Line]) -> fmt::Result {
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].width()).max().unwrap_or(0)
    });
    for (index, [label, figures @ ..]) in lines.iter().enumerate() {
        let newline = if index == 0 { "" } else { "\n" };
        write!(f, "{newline}{label}{}", " ".repeat(widths[0] - label.width()))?;
        for (figure, width) in figures.iter().zip(&widths[1..]) {
            write!(f, "  {figure:>width$}")?;
        }
    }
    Ok(())
}
