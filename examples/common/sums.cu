// Three ways to add `count` floats to `*total`. `count` is a multiple of 4, and a block is a power of
// two from 32 to 1,024 threads.

typedef unsigned long long u64;

__device__ u64 first() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u64 stride() { return (u64)gridDim.x * blockDim.x; }

// Adds up one value from each thread of the block, by halves in shared memory.
__device__ void add_block(float value, float* total) {
    __shared__ float partial[1024];
    partial[threadIdx.x] = value;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}

// One thread for every four floats.
extern "C" __global__ void tree(const float4* x, u64 count, float* total) {
    float4 v = first() < count / 4 ? x[first()] : float4{};
    add_block(v.x + v.y + v.z + v.w, total);
}

// A grid that fills the device once, and loops over the floats one at a time.
extern "C" __global__ void strided(const float* x, u64 count, float* total) {
    float sum = 0;
    for (u64 i = first(); i < count; i += stride()) sum += x[i];
    add_block(sum, total);
}

// The same loop, with four floats in each load.
extern "C" __global__ void vector(const float4* x, u64 count, float* total) {
    float sum = 0;
    for (u64 i = first(); i < count / 4; i += stride()) {
        float4 v = x[i];
        sum += v.x + v.y + v.z + v.w;
    }
    add_block(sum, total);
}
