// Kernels whose blocks end within microseconds, so that the timer's set-up and hand-over count.

// The textbook sum: one element for each of a block's 256 threads, and a tree in shared memory.
extern "C" __global__ void reduce(const float *in, float *out, unsigned count,
                                  gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    __shared__ float sums[256];
    const unsigned thread = threadIdx.x, index = blockIdx.x * blockDim.x + thread;
    {
        GPU_TIMER_SCOPE(timer, 0);
        sums[thread] = index < count ? in[index] : 0;
        __syncthreads();
    }
    {
        GPU_TIMER_SCOPE(timer, 1);
        for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
            if (thread < half) sums[thread] += sums[thread + half];
            __syncthreads();
        }
    }
    GPU_TIMER_SCOPE(timer, 2);
    if (thread == 0) out[blockIdx.x] = sums[0];
}

// A load, a little arithmetic and a store, for one element in each thread.
extern "C" __global__ void map(const float *in, float *out, unsigned count,
                               gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    float x;
    { GPU_TIMER_SCOPE(timer, 0); x = in[min(index, count - 1)]; }
    {
        GPU_TIMER_SCOPE(timer, 1);
#pragma unroll
        for (int step = 0; step < 256; step++) x = x * x + 0.1f;
    }
    GPU_TIMER_SCOPE(timer, 2);
    if (index < count) out[index] = x;
}
