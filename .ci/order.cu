// Work that tempts the compiler to move it, for .ci/kernel-clock to find in the SASS.
// Each region has an instruction of its own.

extern "C" __global__ void order(const float *__restrict__ in, float *__restrict__ out, float y,
                                 int n, gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    float x, z = y;
    // A read-only load, which could go anywhere before its use.
    { GPU_TIMER_SCOPE(timer, 0); x = in[threadIdx.x]; }
    // Arithmetic, which could sink into the branch that uses it.
    { GPU_TIMER_SCOPE(timer, 1); x = __sinf(__sinf(x)); gpu_timer::pin(x); }
    // Arithmetic that could rise out of its loop.
#pragma unroll 1
    for (int i = 0; i < n; i++) {
        GPU_TIMER_SCOPE(timer, 2);
        z = y;
        gpu_timer::pin(z);
        z = __cosf(__cosf(z));
        gpu_timer::pin(z);
    }
    // A loop, which needs no pin.
    timer.begin(3);
#pragma unroll 1
    for (int i = 0; i < n; i++) z = __log2f(z);
    timer.end(3);
    { GPU_TIMER_SCOPE(timer, 4); if (n > 5) out[threadIdx.x] = x + z; }
}
