// Kernels that memory limits. Each block has 256 threads, and takes one row of 1,024 floats.

__device__ size_t own() { return (size_t)blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void copy(const float4* x, float4* y) { y[own()] = x[own()]; }

extern "C" __global__ void fill(const float4*, float4* y) { y[own()] = {1, 2, 3, 4}; }

extern "C" __global__ void saxpy(const float4* x, float4* y) {
    float4 a = x[own()], b = y[own()];
    y[own()] = {2 * a.x + b.x, 2 * a.y + b.y, 2 * a.z + b.z, 2 * a.w + b.w};
}

// `x` may be `y`.
template <int STEPS> __device__ void advance(const float4* x, float4* y) {
    float4 v = x[own()];
    for (int n = 0; n < STEPS; n++) v = {v.x / 2 + 1, v.y / 2 + 1, v.z / 2 + 1, v.w / 2 + 1};
    y[own()] = v;
}

extern "C" __global__ void step(const float4* x, float4* y) { advance<1>(x, y); }
extern "C" __global__ void fused(const float4* x, float4* y) { advance<3>(x, y); }

// Gives every thread of the block the combination of all their values.
template <typename Combine> __device__ float reduce(float value, Combine combine) {
    __shared__ float warps[8];
    for (int by = 16; by > 0; by /= 2) value = combine(value, __shfl_xor_sync(~0u, value, by));
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < 8; warp++) value = combine(value, warps[warp]);
    return value;
}

extern "C" __global__ void softmax(const float4* x, float4* y) {
    float4 v = x[own()];
    float top = fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w));
    top = reduce(top, [](float a, float b) { return fmaxf(a, b); });
    v = {__expf(v.x - top), __expf(v.y - top), __expf(v.z - top), __expf(v.w - top)};
    float scale = 1 / reduce(v.x + v.y + v.z + v.w, [](float a, float b) { return a + b; });
    y[own()] = {v.x * scale, v.y * scale, v.z * scale, v.w * scale};
}

// A block takes a tile of 32 by 32 in place of a row.
extern "C" __global__ void transpose(const float* x, float* y) {
    __shared__ float tile[32][33];
    size_t top = blockIdx.x / 32 * 32, left = blockIdx.x % 32 * 32, lane = threadIdx.x % 32;
    for (int n = threadIdx.x / 32; n < 32; n += 8) tile[n][lane] = x[(top + n) * 1024 + left + lane];
    __syncthreads();
    for (int n = threadIdx.x / 32; n < 32; n += 8) y[(left + n) * gridDim.x + top + lane] = tile[lane][n];
}
