//! Which blocks record. `SamplePlace` in the header makes the same choice, and explains it.

/// Shifts the squares. It is the fraction of the root of 29, in units of 2^-32, which also covers
/// strides of 128 and 256 evenly at one block in 64.
const SHIFT: u32 = 0x629a_292b;
/// Columns from one row's block to the next's. It is a prime above any row's length.
const STEP: u32 = 1931;

/// One block from each row of `one_in` consecutive blocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub one_in: u32,
}

impl Sample {
    pub const SPARSEST: u32 = 1024;

    /// A column's part of its row, in units of 2^-32. `None` if the sample is every block.
    pub fn width(self) -> Option<u32> {
        (1u64 << 32).div_ceil(self.one_in.into()).try_into().ok()
    }

    /// How many rows a grid of this many blocks reaches into.
    pub fn rows(self, blocks: u32) -> usize {
        let last = u64::from(blocks - 1);
        1 + self.width().map_or(last, |width| (last * u64::from(width)) >> 32) as usize
    }

    /// The number in the grid of this row's block.
    pub fn block(self, row: u32) -> u32 {
        let Some(width) = self.width() else { return row };
        let square = ((u64::from(row) * u64::from(width)) >> 32) as u32;
        let shift = square.wrapping_mul(square).wrapping_mul(SHIFT);
        let target = row.wrapping_mul(STEP).wrapping_mul(width).wrapping_add(shift);
        ((u64::from(row) << 32 | u64::from(target)) / u64::from(width)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many sampled blocks fall on each phase of a period.
    fn phases(one_in: u32, rows: u32, period: u32) -> Vec<u32> {
        let sample = Sample { one_in };
        let mut counts = vec![0; period as usize];
        (0..rows).for_each(|row| counts[(sample.block(row) % period) as usize] += 1);
        counts
    }

    #[test]
    fn each_row_and_each_column_of_a_square_has_one_block() {
        for one_in in (1..=64).chain([100, 128, 256, Sample::SPARSEST]) {
            let sample = Sample { one_in };
            assert!((0..3 * one_in).all(|row| sample.block(row) / one_in == row));
            assert_eq!(phases(one_in, 3 * one_in, one_in), vec![3; one_in as usize]);
            assert_eq!(sample.block(0), 0, "the first block calibrates");
        }
    }

    #[test]
    fn on_a_large_grid_every_phase_of_a_period_is_sampled() {
        for one_in in [2, 3, 8, 10, 64] {
            for period in (2..=132).chain([256, 512]) {
                let counts = phases(one_in, 200 * period, period);
                let are_seen = counts.iter().all(|count| (50..=400).contains(count));
                assert!(are_seen, "one in {one_in}, period {period}: {counts:?}");
            }
        }
    }
}
