//! A finished command's four timestamps, and which of them can be believed.

use std::time::Duration;

use opencl3::event::{
    CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START,
    CL_PROFILING_COMMAND_SUBMIT, get_event_profiling_info,
};
use opencl3::types::cl_event;

use super::failed;
use crate::backend::Stage;
use crate::error::{Error, Result};

/// In the order of [`Stage`].
const QUERIES: [(u32, &str); 4] = [
    (CL_PROFILING_COMMAND_QUEUED, "CL_PROFILING_COMMAND_QUEUED"),
    (CL_PROFILING_COMMAND_SUBMIT, "CL_PROFILING_COMMAND_SUBMIT"),
    (CL_PROFILING_COMMAND_START, "CL_PROFILING_COMMAND_START"),
    (CL_PROFILING_COMMAND_END, "CL_PROFILING_COMMAND_END"),
];
/// What Mesa's rusticl answers for every command on a device that has no clock.
const PLACEHOLDERS: [u64; 4] = [0, 1, 2, 3];
/// NVIDIA's markers last about 1 µs. A longer one has another command's stamp: see `commands.rs`.
const LONGEST_NVIDIA_MARKER: u64 = 20_000;

/// What a command's start and end must satisfy, besides being in order and not zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Validation {
    /// Nothing. Intel's CPU runtime leaves a marker's earlier stamps zero, and times it rightly.
    EachStamp,
    /// All four stamps are valid. On NVIDIA, one that is not means that start and end are stale.
    AllStamps,
    /// As `AllStamps`, and the command is as short as a marker on NVIDIA.
    NvidiaMarker,
}

/// Nanoseconds on the device's clock, as the driver gave them.
#[derive(Clone, Copy)]
pub(crate) struct Stamps {
    nanos: [u64; 4],
    validation: Validation,
}

impl Stamps {
    pub(super) fn of(event: cl_event, validation: Validation) -> Result<Self> {
        let mut nanos = [0; 4];
        for (stamp, (query, _)) in nanos.iter_mut().zip(QUERIES) {
            let answer = get_event_profiling_info(event, query);
            *stamp = answer.map_err(failed("clGetEventProfilingInfo"))?.to_ulong();
        }
        Ok(Self { nanos, validation })
    }

    /// Fails only if this stage's stamp cannot be believed.
    pub(crate) fn at(&self, stage: Stage) -> Result<u64> {
        let index = stage as usize;
        if self.is_in_order(index) && self.nanos != PLACEHOLDERS && !self.is_stale(stage) {
            Ok(self.nanos[index])
        } else {
            Err(Error::InvalidStamp { name: QUERIES[index].1 })
        }
    }

    /// Whether the command has a start stamp at all.
    pub(super) fn has_start(&self) -> bool {
        self.nanos[Stage::Start as usize] > 0
    }

    /// Whether a stamp is not zero, and not before that of an earlier stage.
    fn is_in_order(&self, index: usize) -> bool {
        let stamp = self.nanos[index];
        stamp > 0 && self.nanos[..index].iter().all(|earlier| *earlier <= stamp)
    }

    /// Whether the device may have written this stamp for another command.
    fn is_stale(&self, stage: Stage) -> bool {
        let [.., start, end] = self.nanos;
        let all_in_order = (0..QUERIES.len()).all(|index| self.is_in_order(index));
        match (stage, self.validation) {
            (Stage::Queued | Stage::Submitted, _) | (_, Validation::EachStamp) => false,
            (_, Validation::AllStamps) => !all_in_order,
            (_, Validation::NvidiaMarker) => !all_in_order || end - start > LONGEST_NVIDIA_MARKER,
        }
    }

    /// From one command's end to another's.
    pub(crate) fn since(&self, start: &Self) -> Result<Duration> {
        let start = start.at(Stage::End)?;
        let end = self.at(Stage::End)?;
        let by = Duration::from_nanos(end.abs_diff(start));
        if end < start { Err(Error::reversed(by)) } else { Ok(by) }
    }
}
