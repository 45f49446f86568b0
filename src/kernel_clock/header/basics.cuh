// Times regions inside a kernel, for the Rust crate gpu-timer. Needs C++11 and no other header.
//
//     enum { LOAD, COMPUTE };  // in the order of the host's names
//     extern "C" __global__ void kernel(float *data, gpu_timer::Recorder recorder) {
//         gpu_timer::Timer timer(recorder);
//         { GPU_TIMER_SCOPE(timer, LOAD); ... }
//         timer.begin(COMPUTE); ... timer.end(COMPUTE);
//     }
//
// A region waits at its end for the loads in flight, so that it pays for its own. If the kernel
// loads ahead on purpose, pass `gpu_timer::no_wait` after the region, or define GPU_TIMER_NO_WAIT.
//
// Define GPU_TIMER_OFF to compile timers and regions away.
//
// The header has four parts: basics, the buffer, intervals, and the timer.
#ifndef GPU_TIMER_CUH
#define GPU_TIMER_CUH

#define GPU_TIMER_INLINE __device__ __forceinline__
#define GPU_TIMER_NO_COPY(Type) Type(const Type &) = delete; Type &operator=(const Type &) = delete
#define GPU_TIMER_JOIN_(a, b) a##b
#define GPU_TIMER_JOIN(a, b) GPU_TIMER_JOIN_(a, b)

// Times the region from here to the end of the enclosing block. The guard is named after the line,
// so two scopes in one block need a line each.
#define GPU_TIMER_SCOPE(timer, ...) \
    ::gpu_timer::Region GPU_TIMER_JOIN(gpu_timer_region_, __LINE__)(timer, __VA_ARGS__)

namespace gpu_timer {

// The kernel parameter that the host's Recorder fills in. `Recorder{}` is null and records nothing.
struct Recorder {
    unsigned long long *words;
    unsigned regions;
    // With these two here, a kernel from any other release only counts its warps in `words[3]`.
    unsigned zero, kind;
    unsigned width;            // for SamplePlace, or if blocks share, a mask for `Buffer::shares`
    unsigned blocks, threads;  // the threads of a block, rounded up to whole warps
    unsigned intervals, slot_words;
};

// What a region does at its end about loads that are in flight.
enum Loads { wait_for_loads, no_wait };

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
// A clock read orders memory accesses but not arithmetic, and an empty `asm` is gone before ptxas
// schedules the code. So each word becomes both the condition and the target of a volatile load.
// The load never runs, since the condition also needs the GPU to have zero SMs.
template <class Value> GPU_TIMER_INLINE void pin(Value &value) {
#ifdef GPU_TIMER_OFF
    if (sizeof(Value)) return;  // The rest is still compiled, so both modes accept the same types.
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

// These reads are volatile so that each use reads again, and no register is spent on the value.
#define GPU_TIMER_SPECIAL_REGISTER(name, special)                 \
    GPU_TIMER_INLINE u32 name() {                                 \
        u32 value;                                                \
        asm volatile("mov.u32 %0, %%" special ";" : "=r"(value)); \
        return value;                                             \
    }
GPU_TIMER_SPECIAL_REGISTER(sm, "smid")
GPU_TIMER_SPECIAL_REGISTER(hardware_warp, "warpid")
GPU_TIMER_SPECIAL_REGISTER(lane, "laneid")
GPU_TIMER_SPECIAL_REGISTER(lower_lanes, "lanemask_lt")
GPU_TIMER_SPECIAL_REGISTER(thread_x, "tid.x")
GPU_TIMER_SPECIAL_REGISTER(thread_y, "tid.y")
GPU_TIMER_SPECIAL_REGISTER(thread_z, "tid.z")
#undef GPU_TIMER_SPECIAL_REGISTER

// Gives the value back, as one that the optimizer knows nothing about. It costs no instruction.
GPU_TIMER_INLINE u32 opaque(u32 value) { asm volatile("" : "+r"(value)); return value; }

// Atomic updates with no result, so that the warp does not wait for them at a region's end.
#define GPU_TIMER_REDUCTION(name, operation)                                \
    GPU_TIMER_INLINE void name(u64 *word, u64 value) {                      \
        asm volatile("red.global." operation " [%0], %1;"                   \
                     : : "l"(__cvta_generic_to_global(word)), "l"(value));  \
    }
GPU_TIMER_REDUCTION(add, "add.u64")
GPU_TIMER_REDUCTION(raise_to, "max.u64")
GPU_TIMER_REDUCTION(set_bits, "or.b64")
#undef GPU_TIMER_REDUCTION

GPU_TIMER_INLINE u32 bit(u32 n) { return n < 32 ? 1u << n : 0; }

GPU_TIMER_INLINE u32 block_in_grid() {
    return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}
GPU_TIMER_INLINE u32 blocks_in_grid() { return gridDim.x * gridDim.y * gridDim.z; }
GPU_TIMER_INLINE u32 threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }
GPU_TIMER_INLINE u32 warp_in_block() {
    return ((thread_z() * blockDim.y + thread_y()) * blockDim.x + thread_x()) / 32;
}

// A mask of the lanes that this warp has. The last warp of a block may have fewer than 32.
GPU_TIMER_INLINE u32 all_lanes() { return bit(threads_in_block() - warp_in_block() * 32) - 1; }

// Whether this is the lowest lane in the mask, which acts for them all.
GPU_TIMER_INLINE bool is_leader(u32 lanes) { return !(lanes & lower_lanes()); }

// Both clocks, read together.
struct Instant {
    u64 nanos, cycles;

    static GPU_TIMER_INLINE Instant now() {
        Instant now;
        // In the first round, an instruction cache miss can come between the two reads.
#pragma unroll 1
        for (int round = 0; round < 2; round++) now = {gpu_timer::nanos(), gpu_timer::cycles()};
        return now;
    }

    GPU_TIMER_INLINE float picos_per_cycle_since(Instant start) const {
        return __fdividef(1000.0f * (nanos - start.nanos), cycles - start.cycles);
    }
};

}  // namespace detail
}  // namespace gpu_timer

