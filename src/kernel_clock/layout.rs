//! Where things are in the buffer. `header/buffer.cuh` has the drawing, and describes each word.

use cudarc::driver::LaunchConfig;

use super::sample::Sample;
use crate::backend::cuda::buffer::Argument;
use crate::error::{Result, require};

pub(super) const MAX_REGIONS: usize = 32;
/// 8 GiB, well within what the header's 32-bit indices reach.
const MAX_WORDS: u128 = 1 << 30;
/// 1 MiB, which the host's cache holds.
const PIECE_WORDS: usize = 1 << 17;
/// A recorder for more blocks than this has slots for only [`SPREAD_BLOCKS`] of them.
const LARGE_GRID: u32 = 1024;

pub(super) const RELEASE: u32 = 2000;
pub(super) const COUNTERS: usize = 7;
pub(super) const LOSS_KINDS: usize = 5;
pub(super) const WARP_WORDS: usize = 8;
pub(super) const TOTALS: usize = 7;
pub(super) const RECORD_WORDS: usize = 4;
pub(super) const SHARED_SLOTS: usize = 256;
pub(super) const SPREAD_BLOCKS: usize = 512;
pub(super) const FIRST_SHARED_SLOT: usize =
    (COUNTERS + LOSS_KINDS * MAX_REGIONS).next_multiple_of(RECORD_WORDS);
pub(super) const SHARED_SLOT_WORDS: usize = (WARP_WORDS + TOTALS * MAX_REGIONS).next_power_of_two();
/// Above these bits, a shared slot's calls of region 0 count the exits of whole warps.
pub(super) const CALL_BITS: u32 = 48;
pub(super) const SCRATCH_SLOT: usize = FIRST_SHARED_SLOT + SHARED_SLOTS * SHARED_SLOT_WORDS;

/// Fills the slice with the buffer's words from an index on.
pub(super) type Read<'a> = &'a dyn Fn(usize, &mut [u64]) -> Result<()>;

/// What a recorder is asked to keep.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub launch: LaunchConfig,
    pub intervals: usize,
    pub one_in: u32,
    pub full_spread: bool,
}

/// The sizes of one recorder's buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub regions: u32,
    /// In the grid.
    pub blocks: u32,
    /// In each block.
    pub warps: u32,
    /// For each warp.
    pub intervals: u32,
    /// The blocks that record.
    pub sample: Sample,
    /// Whether most blocks of a large launch add their totals to the shared slots.
    pub shares: bool,
}

impl Layout {
    pub fn new(regions: usize, settings: Settings) -> Result<Self> {
        let Settings { launch, intervals, one_in, full_spread } = settings;
        let volume = |(x, y, z)| [x, y, z].map(u128::from).iter().product::<u128>();
        let blocks = u32::try_from(volume(launch.grid_dim)).unwrap_or(0);
        let threads = volume(launch.block_dim);
        require((1..=MAX_REGIONS).contains(&regions), "a recorder takes 1 to 32 region names")?;
        require(
            blocks > 0 && (1..=1024).contains(&threads),
            "a recorder's launch needs at least one block and fewer than 2^32, of 1 to 1024 threads",
        )?;
        require(
            (1..=Sample::SPARSEST).contains(&one_in),
            "a recorder samples one block in 1 to 1024",
        )?;
        let layout = Self {
            regions: regions as u32,
            blocks,
            warps: threads.div_ceil(32) as u32,
            intervals: intervals.try_into().unwrap_or(u32::MAX),
            sample: Sample { one_in },
            shares: blocks > LARGE_GRID && intervals == 0 && one_in == 1 && !full_spread,
        };
        require(
            layout.slots() as u128 * layout.slot_words() as u128 + SCRATCH_SLOT as u128
                <= MAX_WORDS,
            "a recorder holds at most 8 GiB: size it for fewer blocks, regions or intervals, \
             or use `sample_one_in`",
        )?;
        Ok(layout)
    }

    /// What the kernel is given.
    pub fn argument(&self, address: u64) -> Argument {
        let share_mask =
            || u32::MAX >> (self.blocks - 1).leading_zeros() & !(SPREAD_BLOCKS as u32 - 1);
        Argument {
            address,
            regions: self.regions,
            zero: 0,
            kind: 2 * RELEASE + u32::from(self.shares),
            intervals: self.intervals,
            blocks: self.blocks,
            threads: self.warps * 32,
            slot_words: self.slot_words() as u32,
            width: if self.shares { share_mask() } else { self.sample.width().unwrap_or(0) },
        }
    }

    /// Where a slot's records begin.
    pub fn first_record(&self) -> usize {
        (WARP_WORDS + TOTALS * self.regions as usize).next_multiple_of(RECORD_WORDS)
    }

    pub fn slot_words(&self) -> usize {
        self.first_record() + 2 * RECORD_WORDS * self.intervals as usize
    }

    /// How many blocks have slots of their own.
    fn rows(&self) -> usize {
        if self.shares { SPREAD_BLOCKS } else { self.sample.rows(self.blocks) }
    }

    /// The scratch slot, and those that are a warp's own.
    fn slots(&self) -> usize {
        1 + self.rows() * self.warps as usize
    }

    pub fn words(&self) -> usize {
        SCRATCH_SLOT + self.slots() * self.slot_words()
    }

    /// Gives `visit` each block's own slots, and its number, which for all but block 0 is arbitrary
    /// if slots are shared. They come a piece at a time, because fresh host memory for a whole
    /// buffer costs more than decoding it.
    pub fn each_block(&self, read: Read<'_>, mut visit: impl FnMut(u32, &[u64])) -> Result<()> {
        let block_words = self.slot_words() * self.warps as usize;
        let blocks = self.rows();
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

    fn settings(blocks: u32) -> Settings {
        let grid_dim = (blocks, 1, 1);
        let launch = LaunchConfig { grid_dim, block_dim: (64, 1, 1), shared_mem_bytes: 0 };
        Settings { launch, intervals: 0, one_in: 1, full_spread: false }
    }

    #[test]
    fn each_block_comes_once_whatever_the_pieces() -> Result<()> {
        let read: Read<'_> = &|first, words| {
            words.iter_mut().zip(first as u64..).for_each(|(word, index)| *word = index);
            Ok(())
        };
        for (blocks, intervals) in [(1, 0), (12_345, 0), (3, 20_000)] {
            let layout =
                Layout::new(3, Settings { intervals, full_spread: true, ..settings(blocks) })?;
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
    fn only_a_large_grid_that_keeps_totals_alone_shares_slots() -> Result<()> {
        for (settings, rows, shares) in [
            (settings(1024), 1024, false),
            (settings(1025), 512, true),
            (settings(u32::MAX), 512, true),
            (Settings { full_spread: true, ..settings(65_536) }, 65_536, false),
            (Settings { intervals: 1, ..settings(65_536) }, 65_536, false),
            (Settings { one_in: 3, ..settings(65_536) }, 21_846, false),
        ] {
            let layout = Layout::new(3, settings)?;
            assert_eq!((layout.rows(), layout.shares), (rows, shares), "{settings:?}");
        }
        Ok(())
    }

    #[test]
    fn the_release_is_the_crates_version() {
        let parts = env!("CARGO_PKG_VERSION").split(['.', '-']).take(3);
        assert_eq!(RELEASE, parts.fold(0, |sum, part| sum * 1000 + part.parse::<u32>().unwrap()));
    }
}
