//! Which GPU a result is from.

use std::fmt;

use super::text::OneLine;

/// A GPU of any vendor, as its back end describes it. The clocks are those that it is rated for,
/// whatever it runs at now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    any(feature = "profile", feature = "suite"),
    derive(serde::Serialize, serde::Deserialize)
)]
pub(crate) struct Card {
    pub name: String,
    /// The driver's release, such as `580.178.04`, where the system tells it.
    pub driver: Option<String>,
    /// The newest interface that the driver supports, such as `CUDA 13.0`.
    #[cfg_attr(any(feature = "profile", feature = "suite"), serde(flatten, with = "saved_api"))]
    pub api: String,
    #[cfg_attr(any(feature = "profile", feature = "suite"), serde(rename = "sm_clock_mhz"))]
    pub core_clock_mhz: u32,
    pub memory_clock_mhz: u32,
    pub memory_bus_bits: u32,
    /// The most that its memory can move, where the back end knows that.
    pub peak_bytes_per_second: Option<u64>,
}

impl Card {
    /// As in `580.178.04 (CUDA 13.0)`.
    pub(crate) fn driver_version(&self) -> String {
        match &self.driver {
            Some(release) => format!("{} ({})", OneLine(release), OneLine(&self.api)),
            None => format!("for {}", OneLine(&self.api)),
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, driver {}, ", OneLine(&self.name), self.driver_version())?;
        write!(f, "core {} MHz, memory {} MHz", self.core_clock_mhz, self.memory_clock_mhz)
    }
}

/// Format version 1 has a field for CUDA's version alone. Any other interface is named in `api`.
#[cfg(any(feature = "profile", feature = "suite"))]
mod saved_api {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Field {
        Cuda(String),
        Api(String),
    }

    pub(super) fn serialize<S: Serializer>(api: &str, to: S) -> Result<S::Ok, S::Error> {
        let version = api.strip_prefix("CUDA ");
        version.map_or(Field::Api(api.into()), |version| Field::Cuda(version.into())).serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<String, D::Error> {
        Ok(match Field::deserialize(from)? {
            Field::Cuda(version) => format!("CUDA {version}"),
            Field::Api(api) => api,
        })
    }
}

#[cfg(all(test, any(feature = "profile", feature = "suite")))]
mod tests {
    use super::*;

    #[test]
    fn a_card_of_any_vendor_is_saved_and_read_again() {
        for (field, api) in [(r#""cuda":"12.8""#, "CUDA 12.8"), (r#""api":"HIP 6.3""#, "HIP 6.3")] {
            let clocks = r#""sm_clock_mhz":1980,"memory_clock_mhz":2619,"memory_bus_bits":5120"#;
            let fields = format!(r#""name":"A","driver":null,{field},{clocks}"#);
            let card: Card = serde_json::from_str(&format!(r#"{{"new":1,{fields}}}"#)).unwrap();
            let expected = format!("A, driver for {api}, core 1980 MHz, memory 2619 MHz");
            assert_eq!(card.to_string(), expected);
            assert!(serde_json::to_string(&card).unwrap().contains(&fields));
        }
    }
}
