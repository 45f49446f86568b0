//! The behaviour suite.
//!
//! `cargo test` runs it against the stand-in driver in `tests/stand_in`.
//! `cargo test -- --ignored` runs the same tests against the real one, and fails without a GPU.
#![cfg(target_os = "linux")]

#[path = "../../examples/common/mod.rs"]
mod common;
#[macro_use]
mod rig;

mod captures;
mod driver;
mod faults;
mod model;
mod resources;
mod scope;
mod tag;
mod timer;
