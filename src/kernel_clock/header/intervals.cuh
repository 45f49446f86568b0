// Intervals: one record for each call, until the warp's slot is full.

namespace gpu_timer {
namespace detail {

struct Call { u32 region; u64 offset, length; };  // in cycles, as in a Record

// Fills a slot's two lists of records. The host keeps the earliest of them all.
//
// Lane 0 takes the last list for as long as its Timer lives, and keeps a cursor in a register. So a
// call by all 32 lanes costs one store.
//
// Other calls wait for a ticket to the first list, from an atomic. They are those by fewer lanes,
// and those of a launch that runs while another one has the cursor.
class IntervalWriter {
  public:
    GPU_TIMER_INLINE bool take_cursor(const Buffer &buffer, bool tries) {
        u32 used = tries ? atomicOr(cursor_word(buffer), kTaken) : u32(kTaken);
        cursor_ = used & kTaken ? kNoCursor : record(buffer, buffer.intervals() + used);
        return cursor_ != kNoCursor;
    }

    // Keeps a call by all 32 lanes, if this lane has the cursor and there is room.
    GPU_TIMER_INLINE void push(const Buffer &buffer, Call call) {
        bool keeps = (call.region < buffer.regions()) & (cursor_ < buffer.slot_end());
        store_call(buffer.at(cursor_), call, keeps);
        if (keeps) cursor_ += layout::kRecordWords;
    }

    // One lane calls this.
    GPU_TIMER_INLINE void push_by_ticket(const Buffer &buffer, Call call, Instant origin) const {
        u64 ticket = atomicAdd(buffer.at(layout::kTicketRecords), 1);
        if (ticket >= buffer.intervals()) return;
        u64 *own = buffer.at(record(buffer, u32(ticket)));
        store_call(own, call, true);
        store_origin(own, origin, Instant{nanos(), cycles()}.picos_per_cycle_since(origin));
    }

    // Gives the cursor up, and keeps or drops what this launch has pushed.
    GPU_TIMER_INLINE void release(const Buffer &buffer, bool keep, Instant origin, float rate) {
        if (cursor_ == kNoCursor) return;
        u32 used = *(volatile u32 *)cursor_word(buffer) - kTaken;
        u32 first = record(buffer, buffer.intervals() + used);
        // After a reset that raced with this launch, the count may be another's.
        u32 pushed = keep && cursor_ > first ? (cursor_ - first) / layout::kRecordWords : 0;
        if (pushed) store_origin(buffer.at(first), origin, rate);
        add(buffer.at(layout::kCursorRecords), u64(pushed) - kTaken);
    }

    // Makes room for one record, for timing an empty region in the scratch slot.
    GPU_TIMER_INLINE void rewind(const Buffer &scratch) {
        if (cursor_ != kNoCursor) cursor_ = scratch.slot_end() - layout::kRecordWords;
    }

  private:
    enum : u32 { kTaken = 1u << 31, kNoCursor = ~0u };

    static GPU_TIMER_INLINE u32 *cursor_word(const Buffer &buffer) {
        return (u32 *)buffer.at(layout::kCursorRecords);
    }

    // The index of the slot's nth record.
    static GPU_TIMER_INLINE u32 record(const Buffer &buffer, u32 n) {
        return buffer.slot_end() - (2 * buffer.intervals() - n) * layout::kRecordWords;
    }

    static GPU_TIMER_INLINE void store_call(u64 *record, Call call, bool does) {
        store(record, call.offset, u64(call.region) << 56 | call.length, does);
    }

    static GPU_TIMER_INLINE void store_origin(u64 *record, Instant origin, float rate) {
        u64 and_place = u64(__float_as_uint(rate)) << 32 | sm() << 16 | hardware_warp() << 8 | 1;
        store(record + layout::kOrigin, origin.nanos, and_place, true);
    }

    // An `if` in place of `does` would cost each call a branch.
    static GPU_TIMER_INLINE void store(u64 *words, u64 first, u64 second, bool does) {
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.u64 [%0], {%1, %2}; }"
                     : : "l"(__cvta_generic_to_global(words)), "l"(first), "l"(second),
                         "r"(u32(does)));
    }

    u32 cursor_;  // the index of the next record
};

}  // namespace detail
}  // namespace gpu_timer

