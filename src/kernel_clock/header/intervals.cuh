// Intervals: one record for each call, until the warp's slot is full.

namespace gpu_timer {
namespace detail {

// Fills a slot's records from both ends.
//
// Calls by all 32 lanes go to the front, as short records. The warp owns that end while its Timer
// lives, so it keeps its place in a register and needs no atomic.
//
// Other calls go to the back, as full records, and find their place with an atomic. They are those
// by fewer lanes, which cannot update the other lanes' registers, and those of a launch that runs
// while another one owns the front.
//
// The slot's word kUsed counts both:
//
//     | the front is owned: 1 bit | records at the back: 31 bits | records at the front: 32 bits |
class IntervalWriter {
  public:
    GPU_TIMER_INLINE void set_up() { next_ = end_ = 0; }

    // Takes the front for these lanes, if their leader asks for it and no other launch has it.
    GPU_TIMER_INLINE void claim_front(const Buffer &buffer, u32 lanes, bool asks) {
        u64 used = asks ? atomicOr(used_word(buffer), owned()) : owned();
        used = __shfl_sync(lanes, used, __ffs(lanes) - 1);
        if (used & owned()) return;
        next_ = buffer.record_index(front_end(buffer, used));
        end_ = buffer.record_index(back_start(buffer, used));
    }

    GPU_TIMER_INLINE bool owns_front() const { return next_ != 0; }

    // Writes the call if it `belongs` at the front and there is room. It has no branch.
    GPU_TIMER_INLINE void push_front(const Buffer &buffer, bool belongs, bool is_lane_0, u32 region,
                                     u64 start, u64 length) {
        // Only the lane that last pushed to the back knows how much room is left.
        bool fits = __all_sync(__activemask(), next_ < end_) & belongs &
                    (region < buffer.regions());
        // Given an `if`, the compiler would start on the address only after the vote.
        asm volatile("{ .reg .pred writes; setp.ne.u32 writes, %0, 0;"
                     "@writes st.global.u64 [%1], %2; @writes st.global.u64 [%1 + 8], %3; }"
                     : : "r"(u32(fits & is_lane_0)),
                         "l"(__cvta_generic_to_global(buffer.at(next_) + layout::kStartCycles)),
                         "l"(start), "l"(u64(region + 1) << 56 | length));
        if (fits) next_ += layout::kRecordWords;
    }

    // Writes the call if there is room. One lane calls this.
    GPU_TIMER_INLINE void push_back(const Buffer &buffer, Instant origin, u32 region, u64 start,
                                    u64 length) {
        const u64 one_at_back = 1ull << 32;
        u64 age = nanos() - origin.nanos;
        u64 used = atomicAdd(used_word(buffer), one_at_back);
        u32 back = back_start(buffer, used), index = buffer.record_index(back - 1);
        // The owner's own records are not in `used` yet, but `next_` is past them.
        if (back <= u32(used) || index < next_) {
            return buffer.add(buffer.index(layout::kUsed), -one_at_back);
        }
        end_ = min(end_, index);
        u64 *record = buffer.at(index);
        record[layout::kOrigin] = origin.nanos;
        record[layout::kAge] = age;
        record[layout::kOffset] = start - origin.cycles;
        record[layout::kLength] = length;
        record[layout::kTag] = u64(sm()) << 32 | hardware_warp() << 16 | (region + 1);
    }

    // How many records were at the front when this launch claimed it.
    GPU_TIMER_INLINE u32 used_before(const Buffer &buffer) const {
        return owns_front() ? *(volatile u32 *)used_word(buffer) : 0;
    }

    // Gives the front up, and keeps or drops what this launch pushed there. One lane calls this.
    GPU_TIMER_INLINE void release_front(const Buffer &buffer, u32 used_before, bool keep,
                                        Instant origin, float picos_per_cycle) const {
        u32 first = buffer.record_index(front_end(buffer, used_before));
        u32 pushed = keep && next_ > first ? (next_ - first) / layout::kRecordWords : 0;
        if (pushed) {
            u64 *record = buffer.at(first);
            record[layout::kOriginNanos] = origin.nanos;
            record[layout::kOriginCycles] = origin.cycles;
            record[layout::kRateAndPlace] =
                u64(__float_as_uint(picos_per_cycle)) << 32 | sm() << 16 | hardware_warp() << 8;
        }
        buffer.add(buffer.index(layout::kUsed), pushed - owned());
    }

    // Makes room for one record at the front of the scratch slot, for timing an empty region.
    GPU_TIMER_INLINE void rewind(const Buffer &scratch) {
        if (!owns_front()) return;
        next_ = scratch.record_index(0);
        end_ = scratch.record_index(1);
    }

  private:
    static GPU_TIMER_INLINE u64 owned() { return 1ull << 63; }

    static GPU_TIMER_INLINE u64 *used_word(const Buffer &buffer) {
        return buffer.at(buffer.index(layout::kUsed));
    }

    // The free records are those from `front_end` up to `back_start`.
    static GPU_TIMER_INLINE u32 front_end(const Buffer &buffer, u64 used) {
        return min(u32(used), buffer.intervals());
    }

    static GPU_TIMER_INLINE u32 back_start(const Buffer &buffer, u64 used) {
        return buffer.intervals() - min(u32((used & ~owned()) >> 32), buffer.intervals());
    }

    // The indices of the next record at the front, and of the end of the room for them. Both are
    // zero in a warp that does not own the front.
    u32 next_, end_;
};

}  // namespace detail
}  // namespace gpu_timer

