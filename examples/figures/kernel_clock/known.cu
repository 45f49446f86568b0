// Kernels to measure regions with.

__device__ void spin(unsigned long long nanos) {
    for (auto start = gpu_timer::nanos(); gpu_timer::nanos() - start < nanos;) {}
}

// Region n lasts for the nth length, in nanoseconds.
extern "C" __global__ void known(unsigned long long first, unsigned long long second,
                                 unsigned long long third, int rounds, gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    for (int round = 0; round < rounds; round++) {
        { GPU_TIMER_SCOPE(timer, 0); spin(first); }
        { GPU_TIMER_SCOPE(timer, 1); spin(second); }
        { GPU_TIMER_SCOPE(timer, 2); spin(third); }
    }
}

// Every block spends 4 µs in region 0. One in `period` spends as much as all of them in region 1.
extern "C" __global__ void uneven(unsigned period, unsigned phase, gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    { GPU_TIMER_SCOPE(timer, 0); spin(4000); }
    if (blockIdx.x % period == phase) { GPU_TIMER_SCOPE(timer, 1); spin(4000 * period); }
}

// Nothing but arithmetic, in 100 regions.
extern "C" __global__ void busy(float *out, int steps, gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    float x = threadIdx.x;
    for (int round = 0; round < 100; round++) {
        GPU_TIMER_SCOPE(timer, 0);
#pragma unroll 20
        for (int step = 0; step < steps; step++) x = x * x + 0.1f;
    }
    if (x == 12345.0f) *out = x;  // never, but the compiler cannot tell and keeps the work
}
