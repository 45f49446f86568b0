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
enum { kRelease = 2000, kMaxRegions = 32, kSharedSlots = 256, kSpreadBlocks = 512 };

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

// A shared slot uses only the first.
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

// Slots begin at multiples of a record's size.
enum {
    kFirstSharedSlot = (kCounters + u32(kLossKinds) * kMaxRegions + 3) / 4 * 4,
    kSharedSlotWords = kWarpWords + u32(kTotals) * kMaxRegions,
    kScratchSlot = kFirstSharedSlot + kSharedSlots * kSharedSlotWords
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

// The recorder's buffer, as one warp sees it.
class Buffer {
  public:
    GPU_TIMER_INLINE explicit Buffer(const Recorder &recorder) : recorder_(recorder) {}

    GPU_TIMER_INLINE u32 regions() const {
        u32 regions;  // As volatile `asm`, it is worked out at each use and takes no register.
        asm volatile("and.b32 %0, %1, 63;" : "=r"(regions) : "r"(recorder_.regions));
        return regions;
    }
    GPU_TIMER_INLINE u32 intervals() const { return recorder_.intervals; }

    // The common case, which needs no `find_slot`: a large launch of the recorder's own size.
    GPU_TIMER_INLINE bool whole_block_shares() const {
        return shares(recorder_.width) & (blocks_in_grid() == recorder_.blocks) &
               (threads_in_block() <= recorder_.threads);
    }

    // Whether this block has anything to do, if only to count itself as left out.
    GPU_TIMER_INLINE bool concerns_block() const {
        bool is_in_sample = place().to_target <= recorder_.width - 1;
        return (recorder_.kind != 0) & (is_in_sample | (recorder_.kind != layout::kSkips));
    }

    // Finds this warp's slot, or counts the warp as left out.
    GPU_TIMER_INLINE void find_slot() {
        u32 block = block_in_grid(), warp = warp_in_block(), warps = recorder_.threads / 32;
        bool is_ours = recorder_.kind / 2 == layout::kRelease;
        if (!is_ours || block >= recorder_.blocks || warp >= warps) {
            u32 counter = is_ours ? layout::kOutside : layout::kOtherRelease;
            if (is_leader(__activemask())) add(at(counter), 1);
        } else if (shares(share_mask(blocks_in_grid()))) {
            use_shared_slot();
        } else if (recorder_.kind != layout::kSkips || !place().wraps) {
            u32 row = recorder_.width ? place().row : block;
            if (recorder_.kind != layout::kSkips) row = scattered() % layout::kSpreadBlocks;
            slot_ = layout::kScratchSlot + (1 + row * warps + warp) * recorder_.slot_words;
        }
    }

    GPU_TIMER_INLINE void use_shared_slot() {
        u32 number = block_in_grid() % layout::kSharedSlots;
        slot_ = layout::kFirstSharedSlot + number * layout::kSharedSlotWords;
    }

    GPU_TIMER_INLINE void use_scratch_slot() { slot_ = layout::kScratchSlot; }
    GPU_TIMER_INLINE bool has_slot() const { return slot_ != kNoSlot; }
    GPU_TIMER_INLINE bool has_shared_slot() const { return slot_ < layout::kScratchSlot; }

    // Words are named by 32-bit indices, which take half the registers that pointers do. Being
    // opaque keeps the optimizer from holding a pointer for each of them.
    GPU_TIMER_INLINE u64 *at(u32 index) const { return recorder_.words + opaque(index); }
    GPU_TIMER_INLINE u64 *at(layout::Warp word) const { return at(slot_) + word; }
    GPU_TIMER_INLINE u64 *at(layout::Total total, u32 region) const {
        u32 row = has_shared_slot() ? u32(layout::kMaxRegions) : regions();
        return at(slot_ + region) + total * row + layout::kWarpWords;
    }
    GPU_TIMER_INLINE u32 slot_end() const { return opaque(slot_) + recorder_.slot_words; }

    // With 32 bits, ptxas has a cheap way to make one atomic of the same update by every lane.
    GPU_TIMER_INLINE void add_running(int threads) const {
        asm volatile("red.global.add.s32 [%0], %1;"
                     : : "l"(__cvta_generic_to_global(at(layout::kRunning))), "r"(threads));
    }

    GPU_TIMER_INLINE void add_calls(u32 region, u32 calls, u64 cycles, u64 nested,
                                    u32 inside) const {
        add(at(layout::kCalls, region), calls);
        add(at(layout::kCycles, region), cycles);
        if (!inside) return;
        add(at(layout::kNested, region), nested);
        set_bits(at(layout::kInside, region), inside);
    }

    // An unknown region is counted as that, whatever else is wrong with the call.
    GPU_TIMER_INLINE void add_losses(layout::Loss loss, u32 region, u32 calls) const {
        if (region < regions()) {
            add(at(layout::kCounters + u32(loss) * layout::kMaxRegions + region), calls);
        } else {
            add(at(layout::kUnknownCalls), calls);
            raise_to(at(layout::kUnknownId), region);
        }
    }

  private:
    enum : u32 { kNoSlot = ~0u };

    GPU_TIMER_INLINE SamplePlace place() const { return {block_in_grid(), recorder_.width}; }

    // An odd factor shuffles the launch's grid, rounded up to a power of two, and the first blocks
    // in the new order have slots of their own. This costs less than SamplePlace. A search chose
    // the factor, to leave out no stretch of any grid and no phase of a short period.
    static GPU_TIMER_INLINE u32 scattered() { return block_in_grid() * 0xada11c95u; }
    static GPU_TIMER_INLINE u32 share_mask(u32 blocks) {
        return ~0u >> __clz((blocks - 1) | 1) & ~(layout::kSpreadBlocks - 1u);
    }
    GPU_TIMER_INLINE bool shares(u32 mask) const {
        return (recorder_.kind == layout::kShares) & ((scattered() & mask) != 0);
    }

    const Recorder recorder_;
    u32 slot_ = kNoSlot;  // the index of its first word
};

}  // namespace detail
}  // namespace gpu_timer

