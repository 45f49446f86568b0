// Times regions inside a kernel, for the Rust crate gpu-timer. Needs C++11 and no other header.
//
//     enum { LOAD, COMPUTE };  // in the order of the host's names
//     extern "C" __global__ void kernel(float *data, gpu_timer::Recorder recorder) {
//         gpu_timer::Timer timer(recorder);
//         { GPU_TIMER_SCOPE(timer, LOAD); ... }
//         timer.begin(COMPUTE); ... timer.end(COMPUTE);
//     }
//
// Define GPU_TIMER_OFF to compile timers and regions away.
#ifndef GPU_TIMER_CUH
#define GPU_TIMER_CUH

#define GPU_TIMER_INLINE __device__ __forceinline__
#define GPU_TIMER_NO_COPY(Type) Type(const Type &) = delete; Type &operator=(const Type &) = delete
#define GPU_TIMER_JOIN_(a, b) a##b
#define GPU_TIMER_JOIN(a, b) GPU_TIMER_JOIN_(a, b)

// Times the region from here to the end of the enclosing block. A line has room for one per block.
#define GPU_TIMER_SCOPE(timer, region) \
    ::gpu_timer::Region GPU_TIMER_JOIN(gpu_timer_region_, __LINE__)(timer, region)

namespace gpu_timer {

// The kernel parameter that the host's Recorder fills in. `Recorder{}` is null and records nothing.
struct Recorder {
    unsigned long long *words;
    unsigned regions, blocks, warps, intervals;
};

// This SM's cycle counter. Reads from two SMs cannot be compared.
GPU_TIMER_INLINE unsigned long long cycles() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%clock64;" : "=l"(now) : : "memory");
    return now;
}

// %globaltimer: nanoseconds on a clock that all SMs share, in coarse ticks.
GPU_TIMER_INLINE unsigned long long nanos() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
    return now;
}

namespace detail {

typedef unsigned int u32;
typedef unsigned long long u64;

// Holds variables in place: they are computed or loaded before this point, and used only after it.
//
// Reads of a clock order memory accesses, but not arithmetic on registers, and ptxas never sees an
// empty `asm`. So each word decides whether a load replaces it, which takes a GPU with no SM.
template <class Value> GPU_TIMER_INLINE void pin(Value &value) {
#ifdef GPU_TIMER_OFF
    if (sizeof(Value)) return;  // the rest is still compiled, so both modes take the same code
#endif
    u32 words[(sizeof(Value) + 3) / 4] = {};
    memcpy(words, &value, sizeof(Value));
#pragma unroll
    for (u32 &word : words) {
        asm volatile("{ .reg .pred never; .reg .u32 sms, either;"
                     "mov.u32 sms, %%nsmid; or.b32 either, sms, %0; setp.eq.u32 never, either, 0;"
                     "@never ld.volatile.shared.u32 %0, [sms]; }"
                     : "+r"(word));
    }
    memcpy(&value, words, sizeof(Value));
}

template <class Value> GPU_TIMER_INLINE void pin(const Value &) {
    static_assert(sizeof(Value) == 0, "gpu_timer::pin needs a variable that is not const");
}

template <class Value, class... More> GPU_TIMER_INLINE void pin(Value &value, More &...more) {
    pin(value);
    pin(more...);
}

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

// The buffer, as layout.rs reads it: a header, a slot for timing empty regions, and one per warp.
// A slot has the warp's words, then each field for each region, then the intervals.
namespace layout {
enum { kMaxRegions = 32 };
enum Header { kCalibrated, kEmptyCycles, kTick, kOutside, kUnknownCalls, kUnknownId, kLosses };
enum Loss { kOpen, kUnbegun, kReentered, kDiverged, kMoved, kLossKinds };
enum Warp { kRunning, kPasses, kLifeCycles, kLifeNanos, kTickets, kWarpWords };
enum Field { kCycles, kCalls, kPicos, kNested, kInside, kUnrated, kPartial, kFields };
enum Record { kOrigin, kAge, kOffset, kLength, kTag, kRecordWords };
enum { kHeaderWords = kLosses + u32(kLossKinds) * kMaxRegions };
}

// A warp's timer. Every thread makes one, and its destructor hands the totals to the recorder.
//
// While a warp runs as one, lane n keeps region n's totals in registers, so a region touches no
// memory and the number of regions costs no registers. Otherwise the first lane adds to memory.
class Timer {
  public:
    GPU_TIMER_INLINE explicit Timer(const Recorder &recorder) : to_(recorder) {
        u32 lanes = __activemask(), warp = thread() / 32;
        if (to_.words && block() < to_.blocks && warp < to_.warps) {
            slot_ = slot(1 + u32(block()) * to_.warps + warp);
            if (leads(lanes)) add(slot_ + layout::kRunning, __popc(lanes));
        } else if (to_.words && leads(lanes)) {
            add(layout::kOutside, 1);
        }
        born_ = now();
    }

    GPU_TIMER_INLINE void begin(u32 region) {
        if (!bit(region) || (begun_ & bit(region))) lose(layout::kOpen, region);
        if (!bit(region)) return;
        open_ &= ~(begun_ & bit(region));
        begun_ |= bit(region);
        marks_[region] = open(region);
    }

    GPU_TIMER_INLINE void end(u32 region) {
        if (!bit(region)) return;  // `begin` has counted it as unknown
        if (!(begun_ & bit(region))) return lose(layout::kUnbegun, region);
        begun_ &= ~bit(region);
        close(region, marks_[region], true);
    }

    GPU_TIMER_INLINE ~Timer() {
        if (!slot_) return;
        Instant end = now();
        u64 life_nanos = end.nanos - born_.nanos, life_cycles = end.cycles - born_.cycles;
        u32 lanes = __activemask();
        for (; begun_; begun_ &= begun_ - 1) lose(layout::kOpen, __ffs(begun_) - 1);
        // A warp that was preempted can resume on another SM, whose counter is unrelated.
        bool moved = sm() != sm_ || cycles_ > life_cycles;
        if (leads(lanes)) {
            add(slot_ + layout::kRunning, -(long long)__popc(lanes));
            if (!moved) {
                add(slot_ + layout::kPasses, 1);
                add(slot_ + layout::kLifeCycles, life_cycles);
                add(slot_ + layout::kLifeNanos, life_nanos);
            }
        }
        float picos_per_cycle = __fdividef(1000.0f * life_nanos, life_cycles);
        if (calls_ && (moved || lane() >= to_.regions)) {
            count_loss(layout::kMoved, lane(), calls_);
        } else if (calls_) {
            add_calls(lane(), calls_, cycles_, nested_, inside_);
            add(cell(layout::kPicos, lane()), __float2ull_rn(cycles_ * picos_per_cycle));
        }
#pragma unroll 1
        for (u32 region = 0; strayed_ && !moved && region < to_.regions; region++) {
            u64 unrated = atomicExch(to_.words + cell(layout::kUnrated, region), 0);
            add(cell(layout::kPicos, region), __float2ull_rn(unrated * picos_per_cycle));
        }
        if (block() == 0 && (lanes == whole_warp() || strayed_)) calibrate();
    }
    GPU_TIMER_NO_COPY(Timer);

  private:
    friend class Region;

    struct Instant { u64 nanos, cycles; };

    struct Mark {
        u32 lanes;   // those that began the call
        u32 inside;  // the regions that were open then
        u64 cycles;
    };

    // Reads twice, because the first time an instruction cache miss can come between the clocks.
    static GPU_TIMER_INLINE Instant now() {
        Instant now;
#pragma unroll 1
        for (int round = 0; round < 2; round++) now = {nanos(), cycles()};
        return now;
    }

    GPU_TIMER_INLINE Mark open(u32 region) {
        Mark mark = {lanes_at(region), open_, cycles()};
        open_ |= bit(region);
        return mark;
    }

    // `by_name`: the lanes may name other regions here than they did at the start.
    GPU_TIMER_INLINE void close(u32 region, const Mark &mark, bool by_name = false) {
        u64 end = cycles(), length = end - mark.cycles;
        open_ &= ~bit(region) | mark.inside;
        // A call is not nested in one that ended during it, even if that region has begun again.
        u32 inside = mark.inside & open_ & ~(mark.cycles < cut_at_ ? cut_ : 0);
        if ((by_name || begun_) && (open_ & ~inside)) cut_ |= bit(region), cut_at_ = end;
        u32 lanes = by_name ? lanes_at(region) : __activemask();
        u32 missing = bit(region) & ~mark.inside ? ~(mark.lanes & lanes) : ~0u;
        // Counting first, and taking it back if need be, leaves the usual path with one branch.
        count(region, 1, length, inside);
        if (__builtin_expect((missing | to_.intervals) == 0, true)) return;
        bool keeps = missing ? close_stray(region, mark, length, inside) : lane_ == 0;
        if (missing) count(region, -1, -length, inside);
        if (keeps && to_.intervals) write_interval(region, mark, length);
    }

    GPU_TIMER_INLINE void count(u32 region, int calls, u64 length, u32 inside) {
        if (lane_ != region) return;
        calls_ += calls;
        cycles_ += length;
        nested_ += inside ? length : 0;
        inside_ |= inside & ~bit(region);
    }

    // Ends a call that is not a whole warp's, or is a mistake. Says whether this lane kept it.
    GPU_TIMER_INLINE bool close_stray(u32 region, const Mark &mark, u64 length, u32 inside) {
        u32 lanes = __activemask();
        if (!leads(mark.lanes) || !slot_) return false;
        layout::Loss loss = mark.inside & bit(region) ? layout::kReentered
                            : lanes != mark.lanes     ? layout::kDiverged
                            : sm() != sm_             ? layout::kMoved
                                                      : layout::kLossKinds;
        if (loss != layout::kLossKinds || region >= to_.regions) {
            count_loss(loss, region, 1);
            return false;
        }
        strayed_ = true;
        add_calls(region, 1, length, length, inside);
        add(cell(layout::kUnrated, region), length);
        if (lanes != whole_warp()) add(cell(layout::kPartial, region), 1);
        return true;
    }

    GPU_TIMER_INLINE void write_interval(u32 region, const Mark &mark, u64 length) {
        if (!slot_ || region >= to_.regions) return;
        u32 here = sm(), place = seat();
        u64 age = nanos() - born_.nanos;
        u32 ticket = atomicAdd((u32 *)(to_.words + own() + layout::kTickets), 1);
        if (ticket >= to_.intervals || here != sm_) return;
        u64 *record = to_.words + (cell(layout::kFields, 0) + ticket * layout::kRecordWords);
        record[layout::kOrigin] = born_.nanos;
        record[layout::kAge] = age;
        record[layout::kOffset] = mark.cycles - born_.cycles;
        record[layout::kLength] = length;
        record[layout::kTag] = u64(sm_) << 32 | place << 16 | (region + 1);
    }

    // Once for each reset of the recorder, one warp times empty regions and %globaltimer's tick.
    GPU_TIMER_INLINE void calibrate() {
        u32 lanes = __activemask();
        u32 taken = leads(lanes) && atomicExch(to_.words + layout::kCalibrated, 1) == 0;
        if (!__any_sync(lanes, taken)) return;
        slot_ = slot(0);
        open_ = 0;
        u64 bare = ~0ull, around = ~0ull;
#pragma unroll 1
        for (int round = 0; round < 4; round++) {
            u64 before = cycles(), start = cycles();
            close(0, open(0));
            around = min(around, cycles() - start);
            bare = min(bare, start - before);
        }
        if (!taken) return;
        u64 last = nanos(), next;
        while ((next = nanos()) == last) {}
        to_.words[layout::kTick] = next - last;
        to_.words[layout::kEmptyCycles] = around - bare;
        // Unless the totals are used, the compiler drops the work that was to be timed.
        add_calls(0, calls_, cycles_, 0, 0);
    }

    GPU_TIMER_INLINE void add_calls(u32 region, u32 calls, u64 cycles, u64 nested, u32 inside) {
        add(cell(layout::kCalls, region), calls);
        add(cell(layout::kCycles, region), cycles);
        if (!inside) return;
        add(cell(layout::kNested, region), nested);
        atomicOr((u32 *)(to_.words + cell(layout::kInside, region)), inside);
    }

    GPU_TIMER_INLINE void lose(layout::Loss loss, u32 region) {
        if (slot_ && leads(__activemask())) count_loss(loss, region, 1);
    }

    // An unknown region is counted as that, whatever else is wrong with the call.
    GPU_TIMER_INLINE void count_loss(layout::Loss loss, u32 region, u32 calls) {
        if (region < to_.regions) {
            add(layout::kLosses + u32(loss) * layout::kMaxRegions + region, calls);
        } else {
            add(layout::kUnknownCalls, calls);
            atomicMax((u32 *)(to_.words + layout::kUnknownId), region);
        }
    }

    GPU_TIMER_INLINE void add(u32 word, u64 value) {
        asm volatile("red.global.add.u64 [%0], %1;"
                     : : "l"(__cvta_generic_to_global(to_.words + word)), "l"(value));
    }

    GPU_TIMER_INLINE u32 slot(u32 index) const {
        u32 cells = layout::kFields * to_.regions, records = layout::kRecordWords * to_.intervals;
        return layout::kHeaderWords + index * (layout::kWarpWords + cells + records);
    }

    GPU_TIMER_INLINE u32 cell(layout::Field field, u32 region) const {
        return own() + layout::kWarpWords + field * to_.regions + region;
    }

    // `slot_`, hidden from the optimizer, which would keep every address made from it in registers.
    GPU_TIMER_INLINE u32 own() const {
        u32 slot = slot_;
        asm volatile("" : "+r"(slot));
        return slot;
    }

    // The active lanes that name the same region as the first. For a constant this is one vote.
    static GPU_TIMER_INLINE u32 lanes_at(u32 region) {
        u32 lanes = __activemask();
        return __ballot_sync(lanes, __shfl_sync(lanes, region, __ffs(lanes) - 1) == region);
    }

    // The lanes that this warp has: the last warp of a block may have fewer than 32.
    static GPU_TIMER_INLINE u32 whole_warp() {
        return bit(blockDim.x * blockDim.y * blockDim.z - thread() / 32 * 32) - 1;
    }

    static GPU_TIMER_INLINE bool leads(u32 lanes) { return lane() + 1 == u32(__ffs(lanes)); }
    static GPU_TIMER_INLINE u32 bit(u32 n) { return n < 32 ? 1u << n : 0; }

    static GPU_TIMER_INLINE u32 thread() {
        return (thread_z() * blockDim.y + thread_y()) * blockDim.x + thread_x();
    }

    static GPU_TIMER_INLINE u64 block() {
        return u64(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }

// Volatile, so that the rare paths read these again and no register is spent on keeping them.
#define GPU_TIMER_REGISTER(name, special)                         \
    static GPU_TIMER_INLINE u32 name() {                          \
        u32 value;                                                \
        asm volatile("mov.u32 %0, %%" special ";" : "=r"(value)); \
        return value;                                             \
    }
    GPU_TIMER_REGISTER(sm, "smid")
    GPU_TIMER_REGISTER(seat, "warpid")
    GPU_TIMER_REGISTER(lane, "laneid")
    GPU_TIMER_REGISTER(thread_x, "tid.x")
    GPU_TIMER_REGISTER(thread_y, "tid.y")
    GPU_TIMER_REGISTER(thread_z, "tid.z")
#undef GPU_TIMER_REGISTER

    const Recorder to_;
    const u32 lane_ = lane(), sm_ = sm();
    u32 slot_ = 0;  // the first word of this warp's slot, or 0 if it has none
    u32 open_ = 0, begun_ = 0;  // a bit for each open region, and for each that `begin` opened
    u32 cut_ = 0;     // a bit for each region that has ended while a later one was open,
    u64 cut_at_ = 0;  // and when that last happened
    u32 calls_ = 0, inside_ = 0;  // these four are for the region that has this lane's number
    u64 cycles_ = 0, nested_ = 0;
    Instant born_;
    bool strayed_ = false;  // whether this lane has added a call to memory, with no time yet
    Mark marks_[layout::kMaxRegions];  // with constant regions, only those in use take registers
};

// Times a region for as long as it lives, so an early return ends it too.
class Region {
  public:
    GPU_TIMER_INLINE Region(Timer &timer, u32 region)
        : timer_(timer), region_(region), mark_(timer.open(region)) {}
    GPU_TIMER_INLINE ~Region() { timer_.close(region_, mark_); }
    GPU_TIMER_NO_COPY(Region);

  private:
    Timer &timer_;
    const u32 region_;
    const Timer::Mark mark_;
};

#endif  // GPU_TIMER_OFF
}  // namespace detail

using detail::pin;
using detail::Region;
using detail::Timer;
}  // namespace gpu_timer

#undef GPU_TIMER_INLINE
#undef GPU_TIMER_NO_COPY
#endif  // GPU_TIMER_CUH. Source that is appended to this keeps its own line numbers:
#line 1
