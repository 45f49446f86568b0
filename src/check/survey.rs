//! Several checks in one table.

use std::fmt;

use super::sampler::clock;
use super::verdict::{Failure, Health};
use crate::output::{duration::display, table::Table, text::OneLine};
use crate::timeline::{AsTimeline, Capabilities, Timeline};

/// The checks of several clocks, which print as one table for a bug report.
///
/// ```
/// use gpu_timer::{Timeline, check::Survey};
///
/// let mut survey = Survey::new();
/// survey.check("host", Timeline::host());
/// survey.absent("CUDA", "turned off in the settings");
/// println!("{survey}");
/// assert!(survey.passed());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Survey {
    rows: Vec<(String, Finding)>,
}

#[derive(Clone, Debug)]
enum Finding {
    Checked(Capabilities, Result<Health, Failure>),
    Absent(String),
}

impl Survey {
    /// A survey with no rows. Does not wait.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs [`clock`] and adds its row. **Waits** as that does.
    pub fn check(&mut self, name: impl Into<String>, on: impl AsTimeline) {
        let timeline = Timeline::new(on);
        self.rows.push((name.into(), Finding::Checked(timeline.capabilities(), clock(timeline))));
    }

    /// Adds a row for a back end or device that is not there to check. Does not wait.
    pub fn absent(&mut self, name: impl Into<String>, reason: impl Into<String>) {
        self.rows.push((name.into(), Finding::Absent(reason.into())));
    }

    /// Whether every clock that was checked passed. An inconclusive one did not; an absent one
    /// does not count.
    pub fn passed(&self) -> bool {
        !self.rows.iter().any(|(_, finding)| matches!(finding, Finding::Checked(_, Err(_))))
    }
}

impl Finding {
    fn cells(&self, name: &str) -> [String; 5] {
        let (claims, health) = match self {
            Self::Checked(claims, result) => (Some(claims), result.as_ref().ok()),
            Self::Absent(_) => (None, None),
        };
        [
            Some(name.into()),
            claims.map(|claims| if claims.is_native() { "native" } else { "fallback" }.into()),
            claims.and_then(Capabilities::resolution).map(|step| format!("{} ns", step.as_nanos())),
            health.map(|health| display(health.tag_cost()).to_string()),
            health.map(Health::agreement),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".into()))
    }

    fn result(&self) -> String {
        match self {
            Self::Checked(_, Ok(health)) => format!("ok{}", health.caveat()),
            Self::Checked(_, Err(doubt @ Failure::Inconclusive)) => {
                format!("inconclusive: {doubt}")
            }
            Self::Checked(_, Err(failure)) => format!("FAILED: {failure}"),
            Self::Absent(reason) => format!("absent: {}", OneLine(reason)),
        }
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["clock", "tags", "resolution", "tag cost", "against the host"]);
        self.rows.iter().for_each(|(name, finding)| table.push(finding.cells(name)));
        // The results are sentences, which would stretch a column of figures.
        let table = table.to_string();
        let mut lines = table.lines();
        write!(f, "{}  result", lines.next().unwrap_or_default())?;
        for (line, (_, finding)) in lines.zip(&self.rows) {
            write!(f, "\n{line}  {}", finding.result())?;
        }
        Ok(())
    }
}
