//! Which GPU a result is from.

use std::fmt;

use super::text::OneLine;

/// A GPU and its driver. The clocks are those it is rated for, whatever it runs at now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    any(feature = "profile", feature = "suite"),
    derive(serde::Serialize, serde::Deserialize)
)]
pub(crate) struct Card {
    pub name: String,
    /// The driver's release, such as `580.178.04`, where the system tells it.
    pub driver: Option<String>,
    /// The newest CUDA that the driver supports, such as `13.0`.
    pub cuda: String,
    pub sm_clock_mhz: u32,
    pub memory_clock_mhz: u32,
    pub memory_bus_bits: u32,
}

impl Card {
    /// The most that its memory can move in a second. `None` if the driver does not tell.
    pub(crate) fn peak_bytes_per_second(&self) -> Option<f64> {
        // Memory moves data on both edges of its clock.
        let transfers = 2e6 * f64::from(self.memory_clock_mhz);
        Some(transfers * f64::from(self.memory_bus_bits) / 8.0).filter(|peak| *peak > 0.0)
    }

    /// As in `580.178.04 (CUDA 13.0)`.
    pub(crate) fn driver_version(&self) -> String {
        match &self.driver {
            Some(release) => format!("{} (CUDA {})", OneLine(release), OneLine(&self.cuda)),
            None => format!("for CUDA {}", OneLine(&self.cuda)),
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, driver {}, ", OneLine(&self.name), self.driver_version())?;
        write!(f, "SM {} MHz, memory {} MHz", self.sm_clock_mhz, self.memory_clock_mhz)
    }
}
