//! Kernel mode's two tables: the scopes with their top kernels, and the top kernels of the run.

use std::fmt;
use std::time::Duration;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Row;
use super::names::shorten;
use crate::output::duration::display;
use crate::output::table::Table;
use crate::output::text::OneLine;
use crate::profile::model::Kind;

const WIDTH: usize = 120;
/// How many kernels are named under each scope, and for the whole run.
const TOP_OF_A_SCOPE: usize = 3;
const TOP_OF_THE_RUN: usize = 12;

const SCOPE_HEADINGS: [&str; 8] =
    ["scope", "busy", "share", "idle", "launches", "host", "calls", "median"];
const KERNEL_HEADINGS: [&str; 6] = ["top kernels", "busy", "share", "launches", "median", "max"];

/// The tables that have a row, and so none outside kernel mode. `kernels` is in order of time.
pub(super) fn tables(rows: &[Row], kernels: &[Row]) -> Vec<String> {
    let mut lines = Vec::new();
    for row in rows.iter().filter(|row| is_shown(row)) {
        // Between launches in no scope the device may be running the scopes' work.
        let has_idle = row.kind() != Kind::Unscoped || rows.len() == 1;
        add_scope(&mut lines, row, has_idle, "", "");
    }
    let scopes = (!lines.is_empty()).then(|| fit(SCOPE_HEADINGS, lines));
    let lines = top(kernels.iter().collect(), TOP_OF_THE_RUN).map(|kernels| {
        let (label, [busy, share, launches, median, max]) = summarize(&kernels);
        Line { label, figures: ["".into(), busy, share, launches, median, max] }
    });
    let top = (!kernels.is_empty()).then(|| fit(KERNEL_HEADINGS, lines.collect()));
    scopes.iter().chain(&top).map(Table::to_string).collect()
}

/// Whether the row or one below it was timed in kernel mode, and not by OpenCL's markers.
fn is_shown(row: &Row) -> bool {
    row.busy().is_some() || row.children().iter().any(is_shown)
}

/// A row's first cell, of which only the name is cut to fit.
#[derive(Default)]
struct Label {
    branch: String,
    name: String,
    tail: String,
}

struct Line<const COLUMNS: usize> {
    label: Label,
    /// The first is left empty, for the label.
    figures: [String; COLUMNS],
}

/// `branch` stands before this row's label, and `trunk` before its children's branches.
fn add_scope(lines: &mut Vec<Line<8>>, row: &Row, has_idle: bool, branch: &str, trunk: &str) {
    let tail = match row.kind() {
        Kind::Host | Kind::Graph => format!(" ({})", row.kind()),
        _ => String::new(),
    };
    let cell = |text: Option<String>| text.filter(|_| row.calls() > 0).unwrap_or("-".into());
    let launched = |text: Option<String>| cell(text.filter(|_| row.launches() > Some(0)));
    let is_scope = row.kind() != Kind::Unscoped;
    lines.push(Line {
        label: Label { branch: branch.into(), name: row.label().into(), tail },
        figures: [
            String::new(),
            launched(row.busy().map(time)),
            launched(Some(percent(row.share()))),
            launched(row.idle().filter(|_| has_idle).map(time)),
            cell(row.launches().map(|launches| launches.to_string())),
            cell(row.host_time().map(time)),
            cell(is_scope.then(|| row.calls().to_string())),
            launched(row.median().filter(|_| is_scope).map(time)),
        ],
    });

    let (kernels, scopes): (Vec<&Row>, Vec<&Row>) =
        (row.children().iter().filter(|row| is_shown(row)))
            .partition(|row| row.kind().is_operation());
    let bar = if scopes.is_empty() { "   " } else { "│  " };
    for kernels in top(kernels, TOP_OF_A_SCOPE) {
        let (label, [busy, share, launches, median, _]) = summarize(&kernels);
        let none = String::new;
        lines.push(Line {
            label: Label { branch: format!("{trunk}{bar}· "), ..label },
            figures: [none(), busy, share, none(), launches, none(), none(), median],
        });
    }
    for (index, scope) in scopes.iter().enumerate() {
        let is_last = index + 1 == scopes.len();
        let [branch, more] = if is_last { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        add_scope(lines, scope, true, &format!("{trunk}{branch}"), &format!("{trunk}{more}"));
    }
}

/// The first `count` kernels one by one, and then the rest together.
fn top(mut kernels: Vec<&Row>, count: usize) -> impl Iterator<Item = Vec<&Row>> {
    let rest = kernels.split_off(count.min(kernels.len()));
    kernels.into_iter().map(|kernel| vec![kernel]).chain((!rest.is_empty()).then_some(rest))
}

/// The label of one kernel or of several, and their busy time, share, launches, median and max.
fn summarize(kernels: &[&Row]) -> (Label, [String; 5]) {
    let (label, [median, max]) = match kernels {
        [one] => (label_of(one), [one.median(), one.max()]),
        _ => (Label { name: format!("{} more", kernels.len()), ..Label::default() }, [None; 2]),
    };
    let figures = [
        time(kernels.iter().map(|kernel| kernel.total()).sum()),
        percent(kernels.iter().map(|kernel| kernel.share()).sum()),
        kernels.iter().map(|kernel| kernel.calls()).sum::<u64>().to_string(),
        median.map(time).unwrap_or_default(),
        max.map(time).unwrap_or_default(),
    ];
    (label, figures)
}

fn label_of(operation: &Row) -> Label {
    let (name, nanos) = (operation.label(), operation.total().as_nanos().max(1) as f64);
    let Some(bytes) = operation.bytes() else {
        return Label { name: shorten(name), ..Label::default() };
    };
    let rate = bytes as f64 / nanos;
    let decimals = if rate < 1.0 { 3 } else { 1 };
    Label { name: name.into(), tail: format!(", {rate:.decimals$} GB/s"), ..Label::default() }
}

/// A kernel's name as the tables give it, in at most `room` columns.
pub(super) fn short_name(name: &str, room: usize) -> String {
    cut(&shorten(name), room)
}

fn time(time: Duration) -> String {
    display(time).to_string()
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Gives the labels the room that the figures leave.
fn fit<const N: usize>(headings: [&str; N], lines: Vec<Line<N>>) -> Table {
    let widest = |column: usize| {
        let cells = lines.iter().map(|line| line.figures[column].width());
        cells.fold(headings[column].width(), usize::max)
    };
    let room = WIDTH.saturating_sub((1..N).map(|column| widest(column) + 2).sum());
    let mut table = Table::new(headings);
    for Line { label: Label { branch, name, tail }, mut figures } in lines {
        let branch = cut(&branch, room / 2);
        let name_room = room.saturating_sub(branch.width() + tail.width());
        figures[0] = branch + &cut(&OneLine(&name).to_string(), name_room) + &tail;
        table.push(figures);
    }
    table
}

/// Takes out the middle: generated kernels' names share their starts and differ near their ends.
fn cut(text: &str, room: usize) -> String {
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
    let (head, tail) =
        (fitting(text.chars(), room - room / 3), fitting(text.chars().rev(), room / 3));
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// Writes a sentence on a new line, and on more where it is wider than the tables may be.
pub(super) fn write_note(f: &mut fmt::Formatter<'_>, note: &str) -> fmt::Result {
    let mut used = WIDTH;
    note.split(' ').try_for_each(|word| {
        let fits = used + 1 + word.width() <= WIDTH;
        used = word.width() + if fits { used + 1 } else { 0 };
        write!(f, "{}{word}", if fits { ' ' } else { '\n' })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let branch = "│  ".repeat(random.usize(..64));
            let figure = "9".repeat(random.usize(1..12));
            let label = Label { branch, name, tail: " (graph)".into() };
            let line = Line { label, figures: std::array::from_fn(|_| figure.clone()) };
            let text = fit(SCOPE_HEADINGS, vec![line]).to_string();
            assert_eq!(text.lines().count(), 2, "seed {seed}");
            assert!(text.lines().all(|line| line.width() <= WIDTH), "seed {seed}:\n{text}");
            assert!(text.contains("(graph)") && text.matches(&figure).count() >= 7, "seed {seed}");
        }
    }
}
