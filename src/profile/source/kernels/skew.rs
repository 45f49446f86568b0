//! Lining records up with their launches.
//!
//! CUPTI ties a device's clock to the host's with an error of up to about 10 µs, which differs from
//! one process to the next. Where launches are only that far apart, it would decide the idle causes.

use std::collections::BTreeMap;

use super::launch::Launch;
use crate::backend::kernels::{LaunchId, Operation};

/// In nanoseconds: an idle device starts a kernel about this long after its launch returns.
const USUAL_DELAY: i64 = 2_000;
/// A longer delay is a real one.
const MOST_SKEW: i64 = 25_000;
/// A device's own gaps are shorter, so a kernel that follows such a gap was not queued.
const IDLE: u64 = 5_000;
const FEWEST_DELAYS: usize = 32;

/// How many nanoseconds too late each device's records were, when that was last seen.
#[derive(Default)]
pub(super) struct Skew(BTreeMap<u32, i64>);

impl Skew {
    /// Every operation keeps its length.
    pub(super) fn remove<'a>(
        &mut self,
        records: &[Operation<'a>],
        launches: &BTreeMap<LaunchId, Launch>,
    ) -> Vec<Operation<'a>> {
        self.measure(records, launches);
        let mut records = records.to_vec();
        // One that still starts before its launch is moved, as are those that it then runs into.
        // This has where the last on a stream was moved: its new end, and by how much.
        let mut moved = BTreeMap::<_, (u64, u64)>::new();
        for Operation { launch, stream, time, .. } in &mut records {
            let Some(time) = time else { continue };
            let skew = self.0.get(&stream.device).copied().unwrap_or(0);
            *time = time.start.saturating_add_signed(-skew)..time.end.saturating_add_signed(-skew);
            let Some(launch) = launches.get(launch) else { continue };
            let before = moved.remove(&(stream.device, stream.id));
            let pushed = before.map_or(0, |(end, by)| end.saturating_sub(time.start).min(by));
            let by = launch.began.saturating_sub(time.start).max(pushed);
            if by > 0 {
                *time = time.start + by..time.end + by;
                moved.insert((stream.device, stream.id), (time.end, by));
            }
        }
        records
    }

    /// By the median delay of the kernels that found their device idle.
    fn measure(&mut self, records: &[Operation<'_>], launches: &BTreeMap<LaunchId, Launch>) {
        let mut devices = BTreeMap::<u32, (u64, Vec<i64>)>::new();
        for Operation { launch, stream, time, .. } in records {
            let Some(time) = time else { continue };
            let (busy_until, delays) = devices.entry(stream.device).or_default();
            if time.start >= *busy_until + IDLE {
                let kernel = launches.get(launch).filter(|launch| launch.symbol.is_some());
                let returned = kernel.and_then(|launch| launch.launched.returned);
                let delay = returned.map(|returned| time.start as i64 - returned as i64);
                delays.extend(delay.filter(|delay| delay.abs() < MOST_SKEW));
            }
            *busy_until = time.end.max(*busy_until);
        }
        for (device, (_, mut delays)) in devices {
            if delays.len() >= FEWEST_DELAYS {
                delays.sort_unstable();
                let skew = delays[delays.len() / 2] - USUAL_DELAY;
                self.0.insert(device, if skew.abs() > USUAL_DELAY { skew } else { 0 });
            }
        }
    }
}
