// The buffer: where things are in it, and which warps get a part of it.
//
// It is an array of 64-bit words, which starts as zeros. Each warp that records has a slot.
//
//     buffer  | Counter | losses[Loss][32] | scratch slot | slots[blocks][warps] |
//     slot    | Warp | totals[Total][regions] | records[intervals][Record] |
//
// A capitalized name is an enum below, with a word for each member. Empty regions are timed in the
// scratch slot, whose first words also hold the ExtraCounters.
//
// Kernels built with release 0.1.0 use this layout too, so no word in it may move.

namespace gpu_timer {
namespace detail {
namespace layout {

enum { kMaxRegions = 32 };

enum Counter {
    kCalibrated,    // 1 once a warp has set out to measure the next two
    kEmptyCycles,   // the cost of an empty region
    kTick,          // %globaltimer's step in nanoseconds, or all ones if it stood still
    kOutside,       // warps that found no slot
    kUnknownCalls,  // calls of regions that have no name
    kUnknownId,     // the highest such region
    kCounters
};

// Why a call was not timed. The host's `Reason` describes each.
enum Loss { kLeftOpen, kNotBegun, kReentered, kDiverged, kMoved, kLossKinds };

enum { kScratchSlot = kCounters + u32(kLossKinds) * kMaxRegions };

enum ExtraCounter {
    kSampleOutside,   // kOutside for a sampled recorder, where kOutside counts 0.1.0's warps
    kSetUpCycles,     // the least that making a Timer took, with its bits inverted
    kHandOverCycles,  // spent in destroying Timers, by the warps that measure that
    kHandOvers,       // how many times those warps did so
    kExtraCounters
};

enum Warp {
    kRunning,     // threads that have made a Timer and not yet destroyed it
    kExits,       // how many times the warp, or a part of it, destroyed its Timer
    kLifeCycles,  // from making the Timer to destroying it, summed over those exits
    kLifeNanos,   // the same on %globaltimer
    kUsed,        // which records are in use: see IntervalWriter
    kWarpWords
};

enum Total {
    kCycles,
    kCalls,
    kPicos,        // kCycles as picoseconds, at the clock rate of each launch
    kNested,       // the part of kCycles that was inside another region
    kInside,       // a bit for each such region
    kUnconverted,  // the part of kCycles that is not yet in kPicos
    kPartial,      // calls by only some of the warp's lanes
    kTotals
};

// A record holds one call, in one of two forms. The origin is when the warp made its Timer.
enum FullRecord {
    kOrigin,  // on %globaltimer
    kAge,     // nanoseconds from the origin to the call's end
    kOffset,  // cycles from the origin to the call's start
    kLength,  // the call's cycles
    kTag,     // SM << 32 | hardware warp << 16 | region + 1
    kRecordWords
};

// The words marked * are the same for a whole launch, and only its first record has them.
enum ShortRecord {
    kOriginNanos,      // *
    kOriginCycles,     // *
    kStartCycles,      // the cycle counter at the call's start
    kRegionAndLength,  // region + 1 << 56 | the call's cycles
    kRateAndPlace      // * picoseconds per cycle, as a float << 32 | SM << 16 | hardware warp << 8
};

}  // namespace layout

// Where a block stands in a sample of one in n.
//
// Picture the blocks in rows of n, and the rows in squares of n. Each row has one sampled block,
// 1931 columns on from the row before. That is a prime, so each column of a square gets one too.
// Each square is shifted by a multiple of its number squared. A shift that grew evenly would keep
// in step with some stride, and miss most of its phases.
//
// Every warp of every block works this out, so it uses no division. Places in a row are fractions
// of 2^32, and a column's `width` is 2^32 / n.
struct SamplePlace {
    u32 row;
    u32 column;     // where the block's column starts
    u32 to_target;  // from there to the row's sampled place, wrapping around

    GPU_TIMER_INLINE SamplePlace(u32 block, u32 width) {
        row = __umulhi(block, width);
        column = block * width;
        u32 square = __umulhi(row, width);
        to_target = (row * 1931 - block) * width + square * square * 0x629a292bu;
    }
};

// The recorder's buffer, as one warp sees it.
//
// A sampled recorder sets `warps` to zero, so that a kernel built with release 0.1.0 finds no slot.
// Its `blocks` holds the width of a column, and its `regions` holds three sizes:
//
//     | blocks that record: 21 bits | warps in each, less 1: 5 bits | regions: 6 bits |
class Buffer {
  public:
    GPU_TIMER_INLINE explicit Buffer(const Recorder &recorder) : recorder_(recorder) {}

    GPU_TIMER_INLINE u32 regions() const {
        u32 regions;  // As volatile `asm`, it is worked out at each use and takes no register.
        asm volatile("and.b32 %0, %1, 63;" : "=r"(regions) : "r"(recorder_.regions));
        return regions;
    }

    GPU_TIMER_INLINE u32 intervals() const { return recorder_.intervals; }

    // How many blocks have slots.
    GPU_TIMER_INLINE u32 blocks() const {
        return is_sampled() ? recorder_.regions >> 11 : recorder_.blocks;
    }

    // The null recorder reads as a sample whose columns have no width, so no block is in it.
    GPU_TIMER_INLINE bool records_this_block() const {
        return !is_sampled() | (sample_place().to_target < recorder_.blocks);
    }

    // In a block that records, finds this warp's slot, or counts the warp as outside the grid.
    GPU_TIMER_INLINE void find_slot() {
        u32 row = u32(block_in_grid()), warps = recorder_.warps, warp = warp_in_block();
        slot_ = 0;
        if (!recorder_.words) return;
        if (is_sampled()) {
            SamplePlace place = sample_place();
            // A rounded-up width makes the last column wrap around onto the first.
            if (place.to_target > ~place.column) return;
            row = place.row;
            warps = (recorder_.regions >> 6 & 31) + 1;
        }
        if (block_in_grid() >> 32 == 0 && row < blocks() && warp < warps) {
            u32 slot_words = layout::kWarpWords + layout::kTotals * regions() +
                             layout::kRecordWords * intervals();
            slot_ = layout::kScratchSlot + (1 + row * warps + warp) * slot_words;
        } else if (is_leader(__activemask())) {
            add(is_sampled() ? index(layout::kSampleOutside) : u32(layout::kOutside), 1);
        }
    }

    // With one region, every index in the slot is a constant and takes no register.
    GPU_TIMER_INLINE void use_scratch_slot() {
        slot_ = layout::kScratchSlot;
        recorder_.regions = 1;
    }

    GPU_TIMER_INLINE bool has_slot() const { return slot_ != 0; }

    // Words are named by 32-bit indices, which take half the registers that pointers do.
    GPU_TIMER_INLINE u32 index(layout::ExtraCounter counter) const {
        return layout::kScratchSlot + u32(counter);
    }
    GPU_TIMER_INLINE u32 index(layout::Warp word) const { return slot() + word; }
    GPU_TIMER_INLINE u32 index(layout::Total total, u32 region) const {
        return slot() + layout::kWarpWords + total * regions() + region;
    }
    GPU_TIMER_INLINE u32 record_index(u32 record) const {
        return index(layout::kTotals, 0) + record * layout::kRecordWords;
    }
    GPU_TIMER_INLINE u64 *at(u32 index) const { return recorder_.words + index; }

    // An atomic addition that the warp does not wait for.
    static GPU_TIMER_INLINE void add(u64 *word, u64 value) {
        asm volatile("red.global.add.u64 [%0], %1;"
                     : : "l"(__cvta_generic_to_global(word)), "l"(value));
    }

    GPU_TIMER_INLINE void add(u32 index, u64 value) const { add(at(index), value); }

    GPU_TIMER_INLINE void add_calls(u32 region, u32 calls, u64 cycles, u64 nested,
                                    u32 inside) const {
        add(index(layout::kCalls, region), calls);
        add(index(layout::kCycles, region), cycles);
        if (!inside) return;
        add(index(layout::kNested, region), nested);
        atomicOr((u32 *)at(index(layout::kInside, region)), inside);
    }

    // An unknown region is counted as that, whatever else is wrong with the call.
    GPU_TIMER_INLINE void add_losses(layout::Loss loss, u32 region, u32 calls) const {
        if (region < regions()) {
            add(layout::kCounters + u32(loss) * layout::kMaxRegions + region, calls);
        } else {
            add(layout::kUnknownCalls, calls);
            atomicMax((u32 *)at(layout::kUnknownId), region);
        }
    }

  private:
    GPU_TIMER_INLINE bool is_sampled() const { return recorder_.warps == 0; }

    GPU_TIMER_INLINE SamplePlace sample_place() const {
        u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        return SamplePlace(block, recorder_.blocks);
    }

    // Otherwise the optimizer would keep every index made from `slot_` in a register.
    GPU_TIMER_INLINE u32 slot() const { return opaque(slot_); }

    Recorder recorder_;
    u32 slot_;  // set by `find_slot`: the index of the slot's first word, or 0 if there is none
};

}  // namespace detail
}  // namespace gpu_timer

