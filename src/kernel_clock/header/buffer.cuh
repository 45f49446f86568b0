// The buffer: where things are in it, and which warps get a part of it.
//
// It is an array of 64-bit words, which starts as zeros. Each warp that records has a slot of its
// own, except on a large grid. There most blocks add their totals to the shared slots, which stay
// in the cache.
//
//     buffer  | Counter | losses[Loss][32] | shared slots | scratch slot | slots[blocks][warps] |
//     slot    | Warp | totals[Total][regions] | padding | records[2][intervals][Record] |
//
// A capitalized name is an enum below, with a word for each member. A shared slot has room for 32
// regions and no records. Empty regions are timed in the scratch slot.

namespace gpu_timer {
namespace detail {
namespace layout {

// The release is the crate's version, with three digits for each part.
enum { kRelease = 2000, kMaxRegions = 32, kSharedSlots = 256, kSpreadBlocks = 512, kCallBits = 48 };

// A recorder's `kind`. Either the blocks outside the user's sample skip the timer, or all but
// kSpreadBlocks of a launch share slots.
enum Kind { kSkips = 2 * kRelease, kShares };

enum Counter {
    kCalibrated,    // 1 once a warp has set out to measure the next two
    kEmptyCycles,   // the cost of an empty region
    kTick,          // %globaltimer's step in nanoseconds, or all ones if it stood still
    kOtherRelease,  // warps of a kernel that has another release's header
    kOutside,       // warps that found no slot
    kUnknownCalls,  // calls of regions that have no name
    kUnknownId,     // the highest such region
    kCounters
};

// Why a call was not timed. The host's `Reason` describes each.
enum Loss { kLeftOpen, kNotBegun, kReentered, kDiverged, kMoved, kLossKinds };

// A shared slot uses only the first, and whole warps do not take themselves off it. They count
// their exits in region 0's kCalls, above kCallBits, which saves them an atomic.
enum Warp {
    kRunning,         // threads that have made a Timer and not yet destroyed it, modulo 2^32
    kExits,           // how many times the warp, or a part of it, destroyed its Timer
    kLifeCycles,      // from making the Timer to destroying it, summed over those exits
    kLifeNanos,       // the same on %globaltimer
    kSetUpCycles,     // spent in making Timers
    kHandOverCycles,  // spent in destroying them
    kTicketRecords,   // how many records each list has: see IntervalWriter
    kCursorRecords,
    kWarpWords
};

enum Total {
    kCycles,
    kCalls,
    kNested,     // the part of kCycles that was inside another region
    kInside,     // a bit for each such region
    kPartial,    // calls by only some of the warp's lanes
    kConverted,  // the part of kCycles that is also in kPicos
    kPicos,      // at the clock rate of each launch
    kTotals
};

// One call. The origin is when the warp made its Timer. A record without the last two words has
// those of the record before it.
enum Record {
    kOffset,           // cycles from the origin to the call's start
    kRegionAndLength,  // region << 56 | the call's cycles
    kOrigin,           // on %globaltimer
    kRateAndPlace,     // picoseconds a cycle, as a float << 32 | SM << 16 | hardware warp << 8 | 1
    kRecordWords
};

// Slots begin at multiples of a record's size. Their words are numbered from the first slot on.
enum {
    kFirstSlot = (kCounters + u32(kLossKinds) * kMaxRegions + 3) / 4 * 4,
    kSharedSlotWords = 256,  // a power of two, so that one instruction finds a slot
    kScratchSlot = kSharedSlots * kSharedSlotWords
};

}  // namespace layout

// Where a block stands in a sample of one in n.
//
// Picture the blocks in rows of n, and the rows in squares of n. Each row has one sampled block,
// 1931 columns on from the row before. That is a prime, so each column of a square gets one too.
// Each square is shifted by a multiple of its number squared. A shift that grew evenly would keep
// in step with some stride, and miss most of its phases.
//
// Every warp works this out, so it uses no division. Places in a row are fractions of 2^32, and a
// column's `width` is 2^32 / n. For one in one, that wraps around to zero.
struct SamplePlace {
    u32 row;
    u32 to_target;  // from the start of the block's column to the row's sampled place
    bool wraps;     // whether a rounded-up width has carried that past the row's end

    GPU_TIMER_INLINE SamplePlace(u32 block, u32 width) {
        row = __umulhi(block, width);
        u32 square = __umulhi(row, width);
        to_target = (row * 1931 - block) * width + square * square * 0x629a292bu;
        wraps = to_target > ~(block * width);
    }
};

// Some calls of one region.
struct Totals { u32 calls, inside; u64 cycles, nested; };

// The recorder's buffer, as one thread sees it.
class Buffer {
  public:
    GPU_TIMER_INLINE explicit Buffer(const Recorder &recorder) : recorder_(recorder) {}

    GPU_TIMER_INLINE u32 regions() const { return opaque(recorder_.regions); }
    GPU_TIMER_INLINE u32 intervals() const { return recorder_.intervals; }
    GPU_TIMER_INLINE bool may_share() const { return recorder_.kind == layout::kShares; }

    // The common cases, which need no `find_slot`: a large launch of the recorder's own size. With
    // one dimension, that takes half the instructions to tell.
    GPU_TIMER_INLINE bool shares_in_row() const {
        u32 misfit = (gridDim.y | gridDim.z | blockDim.y | blockDim.z) ^ 1;
        return !opaque(misfit | (gridDim.x ^ recorder_.blocks)) & shares(blockIdx.x, blockDim.x);
    }
    GPU_TIMER_INLINE bool shares_in_grid() const {
        return (blocks_in_grid() == recorder_.blocks) & shares(block_in_grid(), threads_in_block());
    }

    // Whether this block has nothing to do, not even to count itself as left out.
    GPU_TIMER_INLINE bool skips_block() const {
        bool is_in_sample = place().to_target <= recorder_.width - 1;
        return (recorder_.kind == 0) | (!is_in_sample & (recorder_.kind == layout::kSkips));
    }

    // Gives whether this warp has a slot, and counts it if it is left out.
    GPU_TIMER_INLINE bool find_slot() {
        u32 block = block_in_grid(), warp = warp_in_block(), warps = recorder_.threads / 32;
        bool is_ours = recorder_.kind / 2 == layout::kRelease;
        if (!is_ours || block >= recorder_.blocks || warp >= warps) {
            u32 reason = is_ours ? layout::kOutside : layout::kOtherRelease;
            if (is_leader(__activemask())) add(counter(reason), 1);
            return false;
        }
        u32 row = recorder_.width ? place().row : block;
        u32 last_place = ~0u >> __clz((blocks_in_grid() - 1) | (layout::kSpreadBlocks - 1));
        if (may_share()) row = scattered(block) & last_place;
        slot_ = layout::kScratchSlot + (1 + row * warps + warp) * recorder_.slot_words;
        if (may_share() && row >= layout::kSpreadBlocks) use_shared_slot(block);
        return may_share() || !place().wraps;
    }

    GPU_TIMER_INLINE void use_shared_slot(u32 block) {
        slot_ = scattered(block) & (layout::kScratchSlot - layout::kSharedSlotWords);
    }
    GPU_TIMER_INLINE void use_scratch_slot() { slot_ = layout::kScratchSlot; }
    GPU_TIMER_INLINE bool has_shared_slot() const { return opaque(slot_) < layout::kScratchSlot; }

    // Words are named by 32-bit indices, which take half the registers that pointers do. Being
    // opaque keeps the optimizer from holding a pointer for each of them.
    GPU_TIMER_INLINE u64 *counter(u32 index) const { return recorder_.words + opaque(index); }
    GPU_TIMER_INLINE u64 *at(u32 index) const { return counter(index) + layout::kFirstSlot; }
    GPU_TIMER_INLINE u64 *at(layout::Warp word) const { return at(slot_) + word; }
    GPU_TIMER_INLINE u64 *at(layout::Total total, u32 region) const {
        u32 row = has_shared_slot() ? u32(layout::kMaxRegions) : regions();
        return at(slot_ + total * row + region) + layout::kWarpWords;
    }
    GPU_TIMER_INLINE u32 slot_end() const { return opaque(slot_) + recorder_.slot_words; }

    // With 32 bits, ptxas has a cheap way to make one atomic of the same update by every lane.
    GPU_TIMER_INLINE void add_running(int threads) const {
        asm volatile("red.global.add.s32 [%0], %1;"
                     : : "l"(__cvta_generic_to_global(at(layout::kRunning))), "r"(threads));
    }

    GPU_TIMER_INLINE void add_totals(u32 region, const Totals &totals) const {
        add(at(layout::kCalls, region), totals.calls);
        add(at(layout::kCycles, region), totals.cycles);
        if (totals.inside) add(at(layout::kNested, region), totals.nested);
        if (totals.inside) set_bits(at(layout::kInside, region), totals.inside);
    }

    // For a whole warp's exit from a shared slot. The host counts a region that has no name.
    GPU_TIMER_INLINE void add_exit(u32 region, const Totals &totals) const {
        auto rows = (u64(*)[layout::kMaxRegions])(at(slot_ + region) + layout::kWarpWords);
        add(rows[layout::kCalls], 1ull << layout::kCallBits | totals.calls);
        add(rows[layout::kCycles], totals.cycles);
        if (totals.inside) add(rows[layout::kNested], totals.nested);
        if (totals.inside) set_bits(rows[layout::kInside], totals.inside);
    }

    // An unknown region is counted as that, whatever else is wrong with the call.
    GPU_TIMER_INLINE void add_losses(layout::Loss loss, u32 region, u32 calls) const {
        if (region < regions()) {
            add(counter(layout::kCounters + u32(loss) * layout::kMaxRegions + region), calls);
        } else {
            add(counter(layout::kUnknownCalls), calls);
            raise_to(counter(layout::kUnknownId), region);
        }
    }

  private:
    GPU_TIMER_INLINE SamplePlace place() const { return {block_in_grid(), recorder_.width}; }

    // An odd factor shuffles the launch's grid, rounded up to a power of two, and the first blocks
    // in the new order have slots of their own. This costs less than SamplePlace. A search chose
    // the factor, to leave out no stretch of any grid and no phase of a short period.
    static GPU_TIMER_INLINE u32 scattered(u32 block) { return block * 0xada11c95u; }
    GPU_TIMER_INLINE bool shares(u32 block, u32 threads) const {
        return ((scattered(block) & recorder_.width) != 0) & (threads <= recorder_.threads);
    }

    const Recorder recorder_;
    u32 slot_;  // the index of its first word
};

}  // namespace detail
}  // namespace gpu_timer

