//! Where things are in the buffer. `namespace layout` in the header says the same.

use cudarc::driver::LaunchConfig;

use crate::backend::cuda::buffer::Argument;
use crate::error::{Result, require};

pub(super) const MAX_REGIONS: usize = 32;
/// 4 GiB, well within what the header's 32-bit indices reach.
const MAX_WORDS: u128 = 1 << 29;
/// 1 MiB, which the host's cache holds.
const PIECE_WORDS: usize = 1 << 17;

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

/// Fills the slice with the buffer's words from an index on.
pub(super) type Read<'a> = &'a dyn Fn(usize, &mut [u64]) -> Result<()>;

/// Gives `visit` each block's number and slots. They come a piece at a time, because fresh host
/// memory for a whole buffer costs more than decoding it.
pub(super) fn each_block(
    sizes: &Argument,
    read: Read<'_>,
    mut visit: impl FnMut(u32, &[u64]),
) -> Result<()> {
    let (block_words, blocks) = (slot_words(sizes) * sizes.warps as usize, sizes.blocks as usize);
    let at_once = (PIECE_WORDS / block_words).clamp(1, blocks);
    let mut piece = vec![0; at_once * block_words];
    for first in (0..blocks).step_by(at_once) {
        let piece = &mut piece[..at_once.min(blocks - first) * block_words];
        read(HEADER_WORDS + slot_words(sizes) + first * block_words, piece)?;
        (first as u32..)
            .zip(piece.chunks(block_words))
            .for_each(|(block, slots)| visit(block, slots));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_comes_once_whatever_the_pieces() -> Result<()> {
        let read: Read<'_> = &|first, words| {
            words.iter_mut().zip(first as u64..).for_each(|(word, index)| *word = index);
            Ok(())
        };
        for (blocks, intervals) in [(1, 0), (12_345, 0), (3, 20_000)] {
            let sizes = Argument { address: 0, regions: 2, blocks, warps: 2, intervals };
            let (mut numbers, mut seen) = (Vec::new(), Vec::new());
            each_block(&sizes, read, |block, slots| {
                numbers.push(block);
                seen.extend_from_slice(slots);
            })?;
            assert!(numbers.into_iter().eq(0..blocks));
            let first = HEADER_WORDS + slot_words(&sizes);
            assert!(seen.into_iter().eq(first as u64..words(&sizes) as u64));
        }
        Ok(())
    }
}
