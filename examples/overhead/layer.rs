//! Empty.
pub fn cost(_: &crate::common::Gpu) -> crate::common::AnyResult {
    todo!()
}
