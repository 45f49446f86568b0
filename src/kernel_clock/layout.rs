//! Where things are in the buffer. `header/buffer.cuh` has the drawing, and describes each word.

use cudarc::driver::LaunchConfig;

use super::sample::Sample;
use crate::backend::cuda::buffer::Argument;
use crate::error::{Result, require};

pub(super) const MAX_REGIONS: usize = 32;
/// 4 GiB, well within what the header's 32-bit indices reach.
const MAX_WORDS: u128 = 1 << 29;
/// The argument has 21 bits for these.
const MAX_SAMPLED_BLOCKS: u128 = 2_000_000;
/// 1 MiB, which the host's cache holds.
const PIECE_WORDS: usize = 1 << 17;

pub(super) const COUNTERS: usize = 6;
pub(super) const LOSS_KINDS: usize = 5;
pub(super) const SCRATCH_SLOT: usize = COUNTERS + LOSS_KINDS * MAX_REGIONS;
pub(super) const EXTRA_COUNTERS: usize = 4;
pub(super) const WARP_WORDS: usize = 5;
pub(super) const TOTALS: usize = 7;
pub(super) const RECORD_WORDS: usize = 5;

/// Fills the slice with the buffer's words from an index on.
pub(super) type Read<'a> = &'a dyn Fn(usize, &mut [u64]) -> Result<()>;

/// The sizes of one recorder's buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub regions: u32,
    /// Those that record.
    pub blocks: u32,
    /// In each block.
    pub warps: u32,
    /// For each warp.
    pub intervals: u32,
    pub sample: Sample,
}

impl Layout {
    pub fn new(
        regions: usize,
        launch: LaunchConfig,
        intervals: usize,
        one_in: u32,
    ) -> Result<Self> {
        let volume = |(x, y, z)| [x, y, z].map(u128::from).iter().product::<u128>();
        let grid = volume(launch.grid_dim);
        let threads = volume(launch.block_dim);
        require((1..=MAX_REGIONS).contains(&regions), "a recorder takes 1 to 32 region names")?;
        require(
            grid > 0 && (1..=1024).contains(&threads),
            "a recorder's launch needs at least one block, of 1 to 1024 threads",
        )?;
        require(
            (1..=Sample::SPARSEST).contains(&one_in),
            "a recorder samples one block in 1 to 1024",
        )?;
        let blocks = grid.div_ceil(one_in.into());
        let warps = threads.div_ceil(32);
        let slot =
            (WARP_WORDS + TOTALS * regions) as u128 + RECORD_WORDS as u128 * intervals as u128;
        require(
            slot.saturating_mul(1 + blocks * warps) <= MAX_WORDS - SCRATCH_SLOT as u128,
            "a recorder holds at most 4 GiB: size it for fewer blocks, regions or intervals, \
             or use `sample_one_in`",
        )?;
        require(
            one_in == 1 || blocks <= MAX_SAMPLED_BLOCKS,
            "a sample holds at most 2,000,000 blocks: raise `sample_one_in`",
        )?;
        let [regions, blocks, warps, intervals] =
            [regions as u32, blocks as u32, warps as u32, intervals as u32];
        Ok(Self { regions, blocks, warps, intervals, sample: Sample { one_in } })
    }

    /// What the kernel is given. The header's `Buffer` says why a sample is packed this way.
    pub fn argument(&self, address: u64) -> Argument {
        let Self { regions, blocks, warps, intervals, sample } = *self;
        let (regions, blocks, warps) = match sample.width() {
            None => (regions, blocks, warps),
            Some(width) => (blocks << 11 | (warps - 1) << 6 | regions, width, 0),
        };
        Argument { address, regions, blocks, warps, intervals }
    }

    /// Where a slot's records begin.
    pub fn first_record(&self) -> usize {
        WARP_WORDS + TOTALS * self.regions as usize
    }

    pub fn slot_words(&self) -> usize {
        self.first_record() + RECORD_WORDS * self.intervals as usize
    }

    pub fn words(&self) -> usize {
        SCRATCH_SLOT + (1 + self.blocks as usize * self.warps as usize) * self.slot_words()
    }

    /// Gives `visit` each block's number in the grid, and its slots. They come a piece at a time,
    /// because fresh host memory for a whole buffer costs more than decoding it.
    pub fn each_block(&self, read: Read<'_>, mut visit: impl FnMut(u32, &[u64])) -> Result<()> {
        let block_words = self.slot_words() * self.warps as usize;
        let blocks = self.blocks as usize;
        let at_once = (PIECE_WORDS / block_words).clamp(1, blocks);
        let mut piece = vec![0; at_once * block_words];
        for first in (0..blocks).step_by(at_once) {
            let piece = &mut piece[..at_once.min(blocks - first) * block_words];
            read(SCRATCH_SLOT + self.slot_words() + first * block_words, piece)?;
            for (row, slots) in (first as u32..).zip(piece.chunks(block_words)) {
                visit(self.sample.block(row), slots);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(blocks: u32, intervals: usize, one_in: u32) -> Result<Layout> {
        let grid_dim = (blocks, 1, 1);
        let block_dim = (64, 1, 1);
        Layout::new(3, LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }, intervals, one_in)
    }

    #[test]
    fn each_block_comes_once_whatever_the_pieces() -> Result<()> {
        let read: Read<'_> = &|first, words| {
            words.iter_mut().zip(first as u64..).for_each(|(word, index)| *word = index);
            Ok(())
        };
        for (blocks, intervals) in [(1, 0), (12_345, 0), (3, 20_000)] {
            let layout = layout(blocks, intervals, 1)?;
            let mut numbers = Vec::new();
            let mut seen = Vec::new();
            layout.each_block(read, |block, slots| {
                numbers.push(block);
                seen.extend_from_slice(slots);
            })?;
            assert!(numbers.into_iter().eq(0..blocks));
            let first = SCRATCH_SLOT + layout.slot_words();
            assert!(seen.into_iter().eq(first as u64..layout.words() as u64));
        }
        Ok(())
    }

    #[test]
    fn without_sampling_the_argument_and_the_size_are_those_of_0_1_0() -> Result<()> {
        let layout = layout(10, 4, 1)?;
        let Argument { address, regions, blocks, warps, intervals } = layout.argument(8);
        assert_eq!((address, regions, blocks, warps, intervals), (8, 3, 10, 2, 4));
        assert_eq!((size_of::<Argument>(), layout.words()), (24, 166 + 21 * (5 + 7 * 3 + 5 * 4)));
        Ok(())
    }

    #[test]
    fn a_sample_shrinks_the_buffer_and_offers_0_1_0_no_slot() -> Result<()> {
        let sampled = layout(50_000, 4, 64)?;
        assert_eq!((sampled.words(), sampled.argument(8).warps), (layout(782, 4, 1)?.words(), 0));
        Ok(())
    }
}
