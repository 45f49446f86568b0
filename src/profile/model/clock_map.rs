//! From a device's clock to the host's, which runs at another rate.

use std::sync::Mutex;

use crate::sync::lock;

/// Past this many points, the older half is thinned to every other one.
const POINTS: usize = 65_536;
/// Beyond the points, the rate is that of about this many at the near end.
const BASELINE: usize = 40;

/// Straight lines between sync points, the moments that are known on both clocks, in nanoseconds.
#[derive(Default)]
pub(crate) struct ClockMap(Mutex<Points>);

#[derive(Default)]
struct Points {
    precise: Vec<Point>,
    /// Used only while there is no precise point.
    rough: Option<Point>,
}

#[derive(Clone, Copy)]
struct Point {
    device: i64,
    host: i64,
}

impl ClockMap {
    pub(crate) fn add(&self, device: i64, host: i64, precise: bool) {
        let mut points = lock(&self.0);
        let point = Point { device, host };
        if !precise {
            points.rough = Some(point);
        } else if points.precise.last().is_none_or(|last| last.device < device) {
            // All at once, so that no later scope allocates.
            let room = POINTS - points.precise.len();
            points.precise.reserve_exact(room);
            if room == 0 {
                let mut keep = (0..).map(|index| index >= POINTS / 2 || index % 2 == 0);
                points.precise.retain(|_| keep.next() == Some(true));
            }
            points.precise.push(point);
        }
    }

    /// `None` if no moment is known yet.
    pub(crate) fn to_host(&self, device: [i64; 2]) -> Option<[i64; 2]> {
        let points = lock(&self.0);
        let known =
            if points.precise.is_empty() { points.rough.as_slice() } else { &points.precise };
        let last = known.len().checked_sub(1)?;
        Some(device.map(|device| {
            let (near, far) = match known.partition_point(|point| point.device <= device) {
                0 => (known[0], known[last.min(BASELINE)]),
                next if next > last => (known[last], known[last.saturating_sub(BASELINE)]),
                next => (known[next - 1], known[next]),
            };
            let rate = match far.device - near.device {
                0 => 1.0,
                span => (far.host - near.host) as f64 / span as f64,
            };
            near.host + ((device - near.device) as f64 * rate).round() as i64
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_between_and_beyond_the_points() {
        let map = ClockMap::default();
        assert_eq!(map.to_host([0, 0]), None);
        map.add(0, 70, false);
        assert_eq!(map.to_host([-5, 5]), Some([65, 75]));
        for (device, host) in [(1_000, 100), (2_000, 1_200), (3_000, 2_200)] {
            map.add(device, host, true);
        }
        map.add(4_000, 0, false);
        assert_eq!(map.to_host([1_500, 2_500]), Some([650, 1_700]));
        assert_eq!(map.to_host([0, 4_000]), Some([-950, 3_250]));
    }

    #[test]
    fn old_points_are_thinned_and_still_serve() {
        let map = ClockMap::default();
        for step in 0..3 * POINTS as i64 {
            map.add(step * 10_000, step * 10_004, true);
        }
        assert!(lock(&map.0).precise.len() <= POINTS);
        assert_eq!(map.to_host([5_000, 1_000_000_000]), Some([5_002, 1_000_400_000]));
    }
}
