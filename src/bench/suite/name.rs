//! What a case is called, and what makes it the same case in another run.

use std::collections::BTreeMap;
use std::fmt;

use crate::output::text::OneLine;

#[derive(Debug)]
pub(super) struct Name {
    pub group: String,
    pub axes: Vec<Axis>,
}

#[derive(Debug)]
pub(super) struct Axis {
    pub name: String,
    pub value: String,
    pub is_input: bool,
}

/// What makes a case the same one in another run: its group, and its axes in no order.
pub(super) type Key = (String, BTreeMap<String, String>);

impl Name {
    pub(super) fn key(&self) -> Key {
        let axes = self.axes.iter().map(|axis| (axis.name.clone(), axis.value.clone()));
        (self.group.clone(), axes.collect())
    }

    pub(super) fn value(&self, axis: &str) -> Option<String> {
        Some(self.axes.iter().find(|known| known.name == axis)?.value.clone())
    }

    pub(super) fn inputs(&self) -> BTreeMap<&str, &str> {
        let inputs = self.axes.iter().filter(|axis| axis.is_input);
        inputs.map(|axis| (&*axis.name, &*axis.value)).collect()
    }
}

/// As in `sum/size=4 MiB/block=256`, which is what a filter matches.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", OneLine(&self.group))?;
        self.axes.iter().try_for_each(|axis| write!(f, "/{axis}"))
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", OneLine(&self.name), OneLine(&self.value))
    }
}
