//! Where things are in the buffer. `namespace layout` in the header says the same.

use cudarc::driver::LaunchConfig;

use crate::error::{Error, Result};
use crate::timeline::cuda::buffer::Argument;

pub(super) const MAX_REGIONS: usize = 32;
/// 4 GiB, well within what the header's 32-bit indices reach.
const MAX_WORDS: u128 = 1 << 29;

/// The words before the header's table of losses, which has a row for each kind.
pub(super) const COUNTERS: usize = 6;
pub(super) const LOSS_KINDS: usize = 5;
pub(super) const HEADER_WORDS: usize = COUNTERS + LOSS_KINDS * MAX_REGIONS;
pub(super) const WARP_WORDS: usize = 5;
pub(super) const FIELDS: usize = 7;
pub(super) const RECORD_WORDS: usize = 5;

/// The sizes for a launch, with no address yet.
pub(super) fn plan(regions: usize, launch: LaunchConfig, intervals: usize) -> Result<Argument> {
    let volume = |(x, y, z)| [x, y, z].map(u128::from).iter().product::<u128>();
    let (blocks, threads) = (volume(launch.grid_dim), volume(launch.block_dim));
    let require = |holds: bool, rule| holds.then_some(()).ok_or(Error::InvalidSetting { rule });
    require((1..=MAX_REGIONS).contains(&regions), "a recorder takes 1 to 32 region names")?;
    require(
        blocks > 0 && (1..=1024).contains(&threads),
        "a recorder's launch needs at least one block, of 1 to 1024 threads",
    )?;
    let warps = threads.div_ceil(32);
    let slot = (WARP_WORDS + FIELDS * regions) as u128 + RECORD_WORDS as u128 * intervals as u128;
    require(
        slot.saturating_mul(1 + blocks * warps) <= MAX_WORDS - HEADER_WORDS as u128,
        "a recorder holds at most 4 GiB: size it for fewer blocks, regions or intervals",
    )?;
    let [regions, blocks, warps, intervals] =
        [regions as u32, blocks as u32, warps as u32, intervals as u32];
    Ok(Argument { address: 0, regions, blocks, warps, intervals })
}

pub(super) fn slot_words(sizes: &Argument) -> usize {
    WARP_WORDS + FIELDS * sizes.regions as usize + RECORD_WORDS * sizes.intervals as usize
}

/// The first slot is no warp's: empty regions are timed in it.
pub(super) fn words(sizes: &Argument) -> usize {
    HEADER_WORDS + (1 + sizes.blocks as usize * sizes.warps as usize) * slot_words(sizes)
}
