//! A finished command's four stamps, and whether they can be believed.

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

/// Nanoseconds on the device's clock, none zero and none before the one that it follows.
#[derive(Clone, Copy)]
pub(crate) struct Stamps([u64; 4]);

impl Stamps {
    /// Also fails if the command took more than `longest` nanoseconds.
    pub(super) fn of(event: cl_event, longest: u64) -> Result<Self> {
        let (mut stamps, mut least) = ([0; 4], 1);
        for (stamp, (query, name)) in stamps.iter_mut().zip(QUERIES) {
            let answer = get_event_profiling_info(event, query);
            *stamp = answer.map_err(failed("clGetEventProfilingInfo"))?.to_ulong();
            if *stamp < least {
                return Err(Error::InvalidStamp { name });
            }
            least = *stamp;
        }
        let [.., start, end] = stamps;
        if end - start > longest {
            return Err(Error::InvalidStamp { name: "CL_PROFILING_COMMAND_END" });
        }
        Ok(Self(stamps))
    }

    pub(crate) fn at(&self, stage: Stage) -> u64 {
        self.0[stage as usize]
    }

    /// From one command's end to another's.
    pub(crate) fn since(&self, start: &Self) -> Result<Duration> {
        let (start, end) = (start.at(Stage::End), self.at(Stage::End));
        let by = Duration::from_nanos(end.abs_diff(start));
        if end < start { Err(Error::Reversed { by }) } else { Ok(by) }
    }
}
