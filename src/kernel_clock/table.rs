//! A report as text.

use std::fmt;

use super::{Report, footer};
use crate::output::rate::percent;
use crate::output::table::{Table, time};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let across = if f.alternate() { "blocks" } else { "warps" };
        let mut table = Table::new([
            "region", "calls", "cycles", "total", "per call", "share", across, "min", "median",
            "max",
        ]);
        for row in &self.rows {
            let spread = if f.alternate() { row.blocks } else { row.warps };
            let inside: Vec<&str> = row.inside().map(|outer| self.rows[outer].label()).collect();
            table.push([
                match inside[..] {
                    [] => row.label.to_string(),
                    _ => format!("{} (in {})", row.label, inside.join(", ")),
                },
                row.calls.to_string(),
                row.cycles.to_string(),
                time(row.total()),
                time(row.per_call()),
                if row.calls > 0 { percent(row.share) } else { "-".into() },
                spread.map_or("-".into(), |spread| spread.count.to_string()),
                time(spread.map(|spread| spread.min())),
                time(spread.map(|spread| spread.median())),
                time(spread.map(|spread| spread.max())),
            ]);
        }
        write!(f, "{table}")?;
        footer::lines(self).iter().try_for_each(|line| write!(f, "\n{line}"))
    }
}
