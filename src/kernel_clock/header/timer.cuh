// The timer, and the guard behind GPU_TIMER_SCOPE.

namespace gpu_timer {
namespace detail {

#ifdef GPU_TIMER_OFF

struct Timer {
    GPU_TIMER_INLINE explicit Timer(const Recorder &) {}
    GPU_TIMER_INLINE void begin(u32) {}
    GPU_TIMER_INLINE void end(u32, Loads = wait_for_loads) {}
    GPU_TIMER_NO_COPY(Timer);
};

struct Region {
    GPU_TIMER_INLINE Region(Timer &, u32, Loads = wait_for_loads) {}
    GPU_TIMER_NO_COPY(Region);
};

#else

// A warp's timer. Every thread makes one, and its destructor hands the totals to the recorder.
//
// When all 32 lanes make a call together, lane n adds region n's totals up in its registers. So a
// region touches no memory, and more regions take no more registers. A call by fewer lanes may
// lack lane n, so its leader adds it to the buffer at once.
//
// Set-up, a region's end and the hand-over each begin with the common case on a large grid: a whole
// warp with a shared slot. Every instruction there shows in a kernel with short blocks.
class Timer {
  public:
    GPU_TIMER_INLINE explicit Timer(const Recorder &from) : buffer_(from) { mode_ = set_up(); }
    GPU_TIMER_INLINE ~Timer() { if (mode_ != kOff) hand_over(); }
    GPU_TIMER_NO_COPY(Timer);

    GPU_TIMER_INLINE void begin(u32 region) {
        if (!bit(region) || (begun_ & bit(region))) lose(layout::kLeftOpen, region);
        // One region begins at a time. The `end` of a lane that names another counts the mistake.
        if (!bit(region) || !agrees_on(region)) return;
        open_ &= ~(begun_ & bit(region));
        begun_ |= bit(region);
        starts_[region] = open(region, __activemask());
    }

    GPU_TIMER_INLINE void end(u32 region, Loads loads = wait_for_loads) {
        if (!bit(region)) return;  // `begin` has counted it as unknown.
        if (!(begun_ & bit(region))) return lose(layout::kNotBegun, region);
        begun_ &= ~bit(region);
        close(region, starts_[region], loads, true);
    }

  private:
    friend class Region;

    // What is known of a call when it begins.
    struct Start {
        u32 lanes;   // those that began it
        u32 inside;  // a bit for each region that was open
        u64 cycles;
    };

    // What the warp keeps. The middle two are ways to keep intervals too: see IntervalWriter.
    enum Mode : u32 { kTotalsOnly, kByTicket, kByCursor, kOff };

    GPU_TIMER_INLINE Mode set_up() {
        u32 block = blockIdx.x;
        if (!buffer_.may_share()) {
            if (buffer_.skips_block()) return kOff;
        } else if (buffer_.shares_in_row() || (block = block_in_grid(), buffer_.shares_in_grid())) {
            lane_ = lane();
            sm_ = sm();
            buffer_.use_shared_slot(block);
            buffer_.add_running(1);
            return kTotalsOnly;
        }

        u32 entered = u32(cycles()), lanes = __activemask();
        lane_ = lane();
        sm_ = sm();
        // The votes show the compiler that the lanes agree, which makes branches on the mode cheap.
        if (!__any_sync(lanes, buffer_.find_slot())) return kOff;
        bool leads = is_leader(lanes), has_cursor = false;
        if (leads) buffer_.add_running(__popc(lanes));
        if (!buffer_.has_shared_slot()) {
            has_cursor = intervals_.take_cursor(buffer_, lane_ == 0 && buffer_.intervals());
            origin_ = Instant::now();
            if (leads) add(buffer_.at(layout::kSetUpCycles), u32(origin_.cycles) - entered);
        }
        __syncwarp(lanes);  // as in `close`
        if (!buffer_.intervals()) return kTotalsOnly;
        return __any_sync(lanes, has_cursor) ? kByCursor : kByTicket;
    }

    GPU_TIMER_INLINE Start open(u32 region, u32 lanes) {
        Start start = {lanes, open_, cycles()};
        open_ |= bit(region);
        return start;
    }

    // `by_hand` is true for `end`, where lanes may name other regions than they began together.
    GPU_TIMER_INLINE void close(u32 region, const Start &start, Loads loads, bool by_hand) {
        if (mode_ == kOff) return void(leave(region, start, 0, by_hand));
        u64 end = cycles_after(loads);
        u32 inside = leave(region, start, end, by_hand);
        u32 lanes = agrees_on(region) ? __activemask() : 1;  // one vote, where a ballot would be two
        bool is_new_call = bit(region) & ~start.inside;
        u32 absent = is_new_call ? ~(start.lanes & lanes) : ~0u;
        if (__builtin_expect((absent | mode_) == 0, true)) {
            return count(region, start.cycles, end, inside);
        }

        Call call = {region, start.cycles - origin_.cycles, end - start.cycles};
        if (!absent) {
            intervals_.push(buffer_, call);
            count(region, 0, call.length, inside);
            if (mode_ == kByCursor) return;
        }
        // Lanes part only between here and the `__syncwarp`. Without that, every call would spend
        // two instructions on bringing them together.
        u32 here = __activemask();
        bool apart = lanes != start.lanes || lanes != here;
        bool acts = is_leader(start.lanes) && (!absent || add_partial(call, start, apart, inside));
        bool needs_ticket = acts && mode_ != kTotalsOnly && region < buffer_.regions();
        if (needs_ticket && sm() == sm_) intervals_.push_by_ticket(buffer_, call, origin_);
        __syncwarp(here);
    }

    // Adds a call by all 32 lanes to the registers of one.
    GPU_TIMER_INLINE void count(u32 region, u64 start, u64 end, u32 inside) {
        if (lane_ != region) return;
        asm volatile("");  // Otherwise the compiler would add selections.
        totals_.calls++;
        totals_.cycles = totals_.cycles + end - start;
        totals_.nested += inside ? end - start : 0;
        totals_.inside |= inside & ~bit(region);
    }

    // A load has to end only where its value is first used, unless a fence comes before that.
    static GPU_TIMER_INLINE u64 cycles_after(Loads loads) {
#ifndef GPU_TIMER_NO_WAIT
        if (loads == wait_for_loads) asm volatile("fence.acq_rel.cta;" : : : "memory");
#endif
        return cycles();
    }

    // Marks the region as closed, and gives a bit for each region that held this call from start to
    // end. For scopes with constant regions, the compiler works all of this out.
    GPU_TIMER_INLINE u32 leave(u32 region, const Start &start, u64 end, bool by_hand) {
        open_ &= ~bit(region) | start.inside;
        // A region that is open now may have ended and begun again during this call.
        u32 maybe_reopened = start.cycles < last_overlap_ ? overlapped_ : 0;
        u32 inside = start.inside & open_ & ~maybe_reopened;
        if ((by_hand || begun_) && (open_ & ~inside)) {
            overlapped_ |= bit(region);
            last_overlap_ = end;
        }
        return inside;
    }

    // Adds a call by fewer than 32 lanes to the buffer, or counts it as a mistake and gives false.
    GPU_TIMER_INLINE bool add_partial(Call call, const Start &start, bool apart, u32 inside) {
        u32 region = call.region;
        layout::Loss loss = start.inside & bit(region) ? layout::kReentered
                            : apart                    ? layout::kDiverged
                            : sm() != sm_              ? layout::kMoved
                                                       : layout::kLossKinds;
        if (loss != layout::kLossKinds || region >= buffer_.regions()) {
            buffer_.add_losses(loss, region, 1);
            return false;
        }
        if (start.lanes != all_lanes()) add(buffer_.at(layout::kPartial, region), 1);
        buffer_.add_totals(region, {1, inside, call.length, call.length});
        return true;
    }

    GPU_TIMER_INLINE void lose(layout::Loss loss, u32 region) {
        if (mode_ != kOff && is_leader(__activemask())) buffer_.add_losses(loss, region, 1);
    }

    // Lanes that return early run this on their own, so it can run several times in one warp.
    GPU_TIMER_INLINE void hand_over() {
        for (; begun_; begun_ &= begun_ - 1) lose(layout::kLeftOpen, __ffs(begun_) - 1);
        u32 lanes = __activemask(), doubt = (sm() ^ sm_) | u32(totals_.cycles >> 32);
        if (!doubt & (lanes == ~0u) & buffer_.has_shared_slot()) {
            if (totals_.calls || lane_ == 0) buffer_.add_exit(lane_, totals_);
            return;
        }

        u64 age = cycles() - origin_.cycles;
        bool leads = is_leader(lanes), is_own = !buffer_.has_shared_slot();
        // A warp that was preempted can resume on another SM, whose counter is unrelated.
        bool moved = sm() != sm_ || totals_.cycles > (is_own ? age : ~0ull >> 1);
        bool is_kept = totals_.calls && !moved && lane_ < buffer_.regions();
        if (is_kept) buffer_.add_totals(lane_, totals_);
        if (totals_.calls && !is_kept) buffer_.add_losses(layout::kMoved, lane_, totals_.calls);
        if (leads) buffer_.add_running(-__popc(lanes));
        if (!is_own) return;

        float rate = moved ? 0 : end_life(leads);
        if (is_kept) {
            add(buffer_.at(layout::kConverted, lane_), totals_.cycles);
            add(buffer_.at(layout::kPicos, lane_), __float2ull_rn(totals_.cycles * rate));
        }
        intervals_.release(buffer_, !moved, origin_, rate);
        if (moved) return;
        if (leads) add(buffer_.at(layout::kHandOverCycles), u32(cycles() - origin_.cycles - age));
        if (block_in_grid() == 0 && lanes == all_lanes()) calibrate();
    }

    // Adds the warp's life to its slot, and gives the picoseconds that a cycle took in it.
    GPU_TIMER_INLINE float end_life(bool leads) const {
        Instant end = Instant::now();
        if (leads) {
            add(buffer_.at(layout::kExits), 1);
            add(buffer_.at(layout::kLifeCycles), end.cycles - origin_.cycles);
            add(buffer_.at(layout::kLifeNanos), end.nanos - origin_.nanos);
        }
        return end.picos_per_cycle_since(origin_);
    }

    // Once for each reset of the recorder, one warp times empty regions and %globaltimer's tick.
    GPU_TIMER_INLINE void calibrate() {
        u32 lanes = __activemask();
        bool is_first = is_leader(lanes) && !atomicExch(buffer_.counter(layout::kCalibrated), 1);
        if (!__any_sync(lanes, is_first)) return;
        buffer_.use_scratch_slot();
        open_ = 0;
        origin_ = {};
        u32 with_region = ~0u, two_reads = ~0u;
#pragma unroll 1
        for (int round = 0; round < 4; round++) {
            intervals_.rewind(buffer_);
            u32 before = u32(cycles()), start = u32(cycles());
            close(0, open(0, __activemask()), wait_for_loads, false);
            with_region = min(with_region, u32(cycles()) - start);
            two_reads = min(two_reads, start - before);
        }
        if (!is_first) return;
        *buffer_.counter(layout::kEmptyCycles) = with_region - two_reads;
        *buffer_.counter(layout::kTick) = measure_tick();
        // Unless the totals are used, the compiler drops the work that was to be timed.
        buffer_.add_totals(0, {totals_.calls, 0, totals_.cycles, 0});
    }

    // Gives all ones if %globaltimer stands still. The reads take hundreds of its usual ticks.
    static GPU_TIMER_INLINE u64 measure_tick() {
        u64 first = nanos();
#pragma unroll 1
        for (int read = 0; read < 1 << 16; read++) {
            if (u64 tick = nanos() - first) return tick;
        }
        return ~0ull;
    }

    // Whether the leader of the active lanes names this region too. For a constant this is free.
    static GPU_TIMER_INLINE bool agrees_on(u32 region) {
        u32 lanes = __activemask();
        return __shfl_sync(lanes, region, __ffs(lanes) - 1) == region;
    }

    Buffer buffer_;
    u32 mode_;  // the same in all lanes
    IntervalWriter intervals_;
    u32 lane_, sm_;  // Blocks that do not record never read these, or set them.
    Instant origin_;  // when set-up ended, in a warp with a slot of its own

    // These have a bit for each region.
    u32 open_ = 0;        // open now
    u32 begun_ = 0;       // opened by `begin`, and not yet ended
    u32 overlapped_ = 0;  // has ended while one that began later was open
    u64 last_overlap_ = 0;
    Start starts_[layout::kMaxRegions];  // With constant regions, only those in use take registers.

    // Those of the region that has this lane's number. Known zeros would make regions longer.
    Totals totals_ = {opaque(0u), 0, opaque(0u), 0};
};

// Times a region for as long as it lives, so an early return ends it too.
class Region {
  public:
    GPU_TIMER_INLINE Region(Timer &timer, u32 region, Loads loads = wait_for_loads)
        : timer_(timer), region_(region), loads_(loads),
          start_(timer.open(region, __activemask())) {}
    GPU_TIMER_INLINE ~Region() { timer_.close(region_, start_, loads_, false); }
    GPU_TIMER_NO_COPY(Region);

  private:
    Timer &timer_;
    const u32 region_;
    const Loads loads_;
    const Timer::Start start_;
};

#endif  // GPU_TIMER_OFF
}  // namespace detail

using detail::pin;
using detail::Region;
using detail::Timer;
}  // namespace gpu_timer

#undef GPU_TIMER_INLINE
#undef GPU_TIMER_NO_COPY
#endif  // GPU_TIMER_CUH

// Source that is appended to the header keeps its own line numbers.
#line 1
