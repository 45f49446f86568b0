// Kernels that are bound by memory. A block of 256 threads works on a row of 4,096 floats, and the
// regions are the load, two steps of arithmetic, and the store. With PIN, each load's value is used
// in its own region, which gives the true shares.

constexpr int THREADS = 256, EACH = 16;

template <class Join> __device__ float over_block(float x, Join join) {
    __shared__ float of_warps[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) x = join(x, __shfl_xor_sync(~0u, x, step));
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = x;
    __syncthreads();
    x = of_warps[0];
    for (int warp = 1; warp < THREADS / 32; warp++) x = join(x, of_warps[warp]);
    return x;
}

__device__ float plus(float a, float b) { return a + b; }
__device__ float larger(float a, float b) { return fmaxf(a, b); }
__device__ unsigned place(int i) { return (blockIdx.x * EACH + i) * THREADS + threadIdx.x; }

__device__ __forceinline__ void load(gpu_timer::Timer &timer, const float *in, float (&x)[EACH]) {
    GPU_TIMER_SCOPE(timer, 0);
    for (int i = 0; i < EACH; i++) x[i] = in[place(i)];
#ifdef PIN
    gpu_timer::pin(x);
#endif
}

extern "C" __global__ void softmax(const float *__restrict__ in, float *__restrict__ out,
                                   gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    float x[EACH], most = -3e38f, sum = 0;
    load(timer, in, x);
    {
        GPU_TIMER_SCOPE(timer, 1);
        for (float value : x) most = larger(most, value);
        most = over_block(most, larger);
    }
    {
        GPU_TIMER_SCOPE(timer, 2);
        for (float &value : x) sum += value = __expf(value - most);
        sum = over_block(sum, plus);
    }
    GPU_TIMER_SCOPE(timer, 3);
    for (int i = 0; i < EACH; i++) out[place(i)] = x[i] * __frcp_rn(sum);
}

extern "C" __global__ void layer_norm(const float *__restrict__ in, float *__restrict__ out,
                                      gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    float x[EACH], mean = 0, variance = 0;
    load(timer, in, x);
    {
        GPU_TIMER_SCOPE(timer, 1);
        for (float value : x) mean += value;
        mean = over_block(mean, plus) / (EACH * THREADS);
    }
    {
        GPU_TIMER_SCOPE(timer, 2);
        for (float value : x) variance += (value - mean) * (value - mean);
        variance = over_block(variance, plus) / (EACH * THREADS);
    }
    GPU_TIMER_SCOPE(timer, 3);
    for (int i = 0; i < EACH; i++) out[place(i)] = (x[i] - mean) * rsqrtf(variance + 1e-5f);
}
