// The timer, and the guard behind GPU_TIMER_SCOPE.

namespace gpu_timer {
namespace detail {

#ifdef GPU_TIMER_OFF

struct Timer {
    GPU_TIMER_INLINE explicit Timer(const Recorder &) {}
    GPU_TIMER_INLINE void begin(u32) {}
    GPU_TIMER_INLINE void end(u32) {}
    GPU_TIMER_NO_COPY(Timer);
};

struct Region {
    GPU_TIMER_INLINE Region(Timer &, u32) {}
    GPU_TIMER_NO_COPY(Region);
};

#else

// A warp's timer. Every thread makes one, and its destructor hands the totals to the recorder.
//
// When all 32 lanes make a call together, lane n adds region n's totals up in its registers. So a
// region touches no memory, and more regions take no more registers. A call by fewer lanes may
// lack lane n, so its leader adds it to the buffer at once.
class Timer {
  public:
    GPU_TIMER_INLINE explicit Timer(const Recorder &recorder)
        : buffer_(recorder), recording_(buffer_.records_this_block()) {
        if (recording_) set_up();
    }

    GPU_TIMER_INLINE ~Timer() {
        if (!recording_) return;
        asm volatile("");  // Two branches, so that other blocks leave at the first.
        if (buffer_.has_slot()) hand_over();
    }

    GPU_TIMER_NO_COPY(Timer);

    GPU_TIMER_INLINE void begin(u32 region) {
        if (!bit(region) || (begun_ & bit(region))) lose(layout::kLeftOpen, region);
        if (!bit(region)) return;
        open_ &= ~(begun_ & bit(region));
        begun_ |= bit(region);
        starts_[region] = open(region, lanes_naming(region));
    }

    GPU_TIMER_INLINE void end(u32 region) {
        if (!bit(region)) return;  // `begin` has counted it as unknown.
        if (!(begun_ & bit(region))) return lose(layout::kNotBegun, region);
        begun_ &= ~bit(region);
        close(region, starts_[region], true);
    }

  private:
    friend class Region;

    // What is known of a call when it begins.
    struct Start {
        u32 lanes;   // those that began it
        u32 inside;  // a bit for each region that was open
        u64 cycles;
    };

    // Blocks that do not record skip this, and never read what it sets.
    GPU_TIMER_INLINE void set_up() {
        u32 entered = u32(cycles()), lanes = __activemask();
        // Known zeros would be loaded in the other blocks too.
        calls_ = opaque(0u);
        cycles_ = opaque(0ull);
        has_unconverted_ = opaque(0u);
        intervals_.set_up();
        lane_ = lane();
        sm_ = sm();
        buffer_.find_slot();
        bool leads = buffer_.has_slot() && is_leader(lanes);
        if (leads) buffer_.add(buffer_.index(layout::kRunning), __popc(lanes));
        if (buffer_.intervals()) intervals_.claim_front(buffer_, lanes, leads && lanes == ~0u);
        origin_ = now();
        if (leads && measures_overhead()) {
            // A new warp can wait long for its first turns, which is no cost of the timer's.
            u32 spent = u32(origin_.cycles) - entered;
            atomicMax((u32 *)buffer_.at(buffer_.index(layout::kSetUpCycles)), ~spent);
        }
    }

    // All warps would queue up at the overhead's counters, so only about eight blocks use them.
    GPU_TIMER_INLINE bool measures_overhead() const {
        const u32 golden_ratio = 0x9e3779b9;  // Its multiples spread evenly over 32 bits.
        return __umulhi(u32(block_in_grid()) * golden_ratio, buffer_.blocks()) < 8;
    }

    GPU_TIMER_INLINE Start open(u32 region, u32 lanes) {
        Start start = {lanes, open_, cycles()};
        open_ |= bit(region);
        return start;
    }

    // `by_hand` is true for `end`, where lanes may name other regions than they began together.
    GPU_TIMER_INLINE void close(u32 region, const Start &start, bool by_hand = false) {
        u64 end = cycles();
        u32 inside = leave(region, start, end, by_hand);
        if (!recording_) return;

        // Being opaque keeps the subtraction out of the blocks that do not record.
        u64 length = opaque(end) - start.cycles;
        u32 lanes = lanes_naming(region);
        bool is_new_call = bit(region) & ~start.inside;
        u32 absent = is_new_call ? ~(start.lanes & lanes) : ~0u;
        if ((absent | (lane_ ^ region)) == 0) {
            calls_++;
            cycles_ += length;
            nested_ += inside ? length : 0;
            inside_ |= inside & ~bit(region);
        }
        if (__builtin_expect((absent | buffer_.intervals()) == 0, true)) return;

        intervals_.push_front(buffer_, absent == 0, lane_ == 0, region, start.cycles, length);
        if (absent == 0 && intervals_.owns_front()) return;

        if (!buffer_.has_slot()) return;
        bool keeps_call = absent ? close_partial(region, start, lanes, length, inside) : lane_ == 0;
        if (keeps_call && buffer_.intervals() && region < buffer_.regions() && sm() == sm_) {
            intervals_.push_back(buffer_, origin_, region, start.cycles, length);
        }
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
    GPU_TIMER_INLINE bool close_partial(u32 region, const Start &start, u32 lanes, u64 length,
                                        u32 inside) {
        layout::Loss loss = start.inside & bit(region) ? layout::kReentered
                            : lanes != start.lanes     ? layout::kDiverged
                            : sm() != sm_              ? layout::kMoved
                                                       : layout::kLossKinds;
        if (!is_leader(start.lanes)) return false;
        if (loss != layout::kLossKinds || region >= buffer_.regions()) {
            buffer_.add_losses(loss, region, 1);
            return false;
        }
        if (lanes != all_lanes()) buffer_.add(buffer_.index(layout::kPartial, region), 1);
        has_unconverted_ = 1;
        buffer_.add_calls(region, 1, length, length, inside);
        buffer_.add(buffer_.index(layout::kUnconverted, region), length);
        return true;
    }

    GPU_TIMER_INLINE void lose(layout::Loss loss, u32 region) {
        if (!recording_ || !buffer_.has_slot()) return;
        if (is_leader(__activemask())) buffer_.add_losses(loss, region, 1);
    }

    // Lanes that return early run this on their own, so it can run several times in one warp.
    GPU_TIMER_INLINE void hand_over() {
        Instant end = now();
        u32 used_before = intervals_.used_before(buffer_);  // Asked for early, it arrives in time.
        u64 life_nanos = end.nanos - origin_.nanos, life_cycles = end.cycles - origin_.cycles;
        u32 lanes = __activemask();
        for (; begun_; begun_ &= begun_ - 1) lose(layout::kLeftOpen, __ffs(begun_) - 1);
        // A warp that was preempted can resume on another SM, whose counter is unrelated.
        bool moved = sm() != sm_ || cycles_ > life_cycles;
        if (is_leader(lanes)) {
            u64 *warp = buffer_.at(buffer_.index(layout::kRunning));
            Buffer::add(warp + layout::kRunning, -(long long)__popc(lanes));
            if (!moved) {
                Buffer::add(warp + layout::kExits, 1);
                Buffer::add(warp + layout::kLifeCycles, life_cycles);
                Buffer::add(warp + layout::kLifeNanos, life_nanos);
            }
        }
        float picos_per_cycle = __fdividef(1000.0f * life_nanos, life_cycles);
        hand_over_totals(moved, picos_per_cycle);
        if (lane_ == 0 && intervals_.owns_front()) {
            intervals_.release_front(buffer_, used_before, !moved, origin_, picos_per_cycle);
        }
        if (is_leader(lanes) && measures_overhead() && !moved) {
            buffer_.add(buffer_.index(layout::kHandOvers), 1);
            buffer_.add(buffer_.index(layout::kHandOverCycles), u32(cycles()) - u32(end.cycles));
        }
        if (block_in_grid() == 0 && (lanes == all_lanes() || has_unconverted_)) calibrate();
    }

    GPU_TIMER_INLINE void hand_over_totals(bool moved, float picos_per_cycle) {
        if (calls_ && (moved || lane_ >= buffer_.regions())) {
            buffer_.add_losses(layout::kMoved, lane_, calls_);
        } else if (calls_) {
            buffer_.add_calls(lane_, calls_, cycles_, nested_, inside_);
            add_time(lane_, cycles_, picos_per_cycle);
        }
        if (!has_unconverted_ || moved) return;
#pragma unroll 1
        for (u32 region = 0; region < buffer_.regions(); region++) {
            u64 *unconverted = buffer_.at(buffer_.index(layout::kUnconverted, region));
            add_time(region, atomicExch(unconverted, 0), picos_per_cycle);
        }
    }

    GPU_TIMER_INLINE void add_time(u32 region, u64 cycles, float picos_per_cycle) {
        u32 word = buffer_.index(layout::kPicos, region);
        buffer_.add(word, __float2ull_rn(cycles * picos_per_cycle));
    }

    // Once for each reset of the recorder, one warp times empty regions and %globaltimer's tick.
    GPU_TIMER_INLINE void calibrate() {
        u32 lanes = __activemask();
        bool is_first = is_leader(lanes) && atomicExch(buffer_.at(layout::kCalibrated), 1) == 0;
        if (!__any_sync(lanes, is_first)) return;
        buffer_.use_scratch_slot();
        open_ = 0;
        origin_ = {};
        u32 with_region = ~0u, two_reads = ~0u;
#pragma unroll 1
        for (int round = 0; round < 4; round++) {
            intervals_.rewind(buffer_);
            u32 start = u32(cycles());
            close(0, open(0, __activemask()));
            with_region = min(with_region, u32(cycles()) - start);
        }
#pragma unroll 1
        for (int round = 0; round < 2; round++) {
            u32 start = u32(cycles());
            two_reads = min(two_reads, u32(cycles()) - start);
        }
        if (!is_first) return;
        *buffer_.at(layout::kEmptyCycles) = with_region - two_reads;
        *buffer_.at(layout::kTick) = measure_tick();
        // Unless the totals are used, the compiler drops the work that was to be timed.
        buffer_.add_calls(0, calls_, cycles_, 0, 0);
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

    // The active lanes that name the same region as their leader. For a constant this is one vote.
    static GPU_TIMER_INLINE u32 lanes_naming(u32 region) {
        u32 lanes = __activemask();
        return __ballot_sync(lanes, __shfl_sync(lanes, region, __ffs(lanes) - 1) == region);
    }

    Buffer buffer_;
    const bool recording_;  // the same in a whole block, which makes it cheap to branch on
    IntervalWriter intervals_;

    u32 lane_, sm_ = 0;
    Instant origin_ = {};  // when set-up ended

    // These have a bit for each region.
    u32 open_ = 0;        // open now
    u32 begun_ = 0;       // opened by `begin`, and not yet ended
    u32 overlapped_ = 0;  // has ended while one that began later was open
    u64 last_overlap_ = 0;
    Start starts_[layout::kMaxRegions];  // With constant regions, only those in use take registers.

    // The totals of the region that has this lane's number.
    u32 calls_, inside_ = 0;
    u64 cycles_, nested_ = 0;
    u32 has_unconverted_;  // whether this lane has added to kUnconverted
};

// Times a region for as long as it lives, so an early return ends it too.
class Region {
  public:
    GPU_TIMER_INLINE Region(Timer &timer, u32 region)
        : timer_(timer), region_(region), start_(timer.open(region, __activemask())) {}
    GPU_TIMER_INLINE ~Region() { timer_.close(region_, start_); }
    GPU_TIMER_NO_COPY(Region);

  private:
    Timer &timer_;
    const u32 region_;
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
