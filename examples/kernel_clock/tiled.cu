// C = A × B for square matrices whose side is a multiple of TILE and of DEPTH.
// A block of 16 × 16 threads computes one tile of C, and each thread 4 × 4 of its elements.

enum { LOAD, COMPUTE, STORE };

constexpr int TILE = 64;
#ifndef DEPTH
#define DEPTH 64
#endif

extern "C" __global__ void __launch_bounds__(256)
tiled(const float *a, const float *b, float *c, int side, gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    __shared__ __align__(16) float a_tile[TILE][DEPTH], b_tile[DEPTH][TILE];
    const int thread = threadIdx.y * 16 + threadIdx.x, row = threadIdx.y * 4, column = threadIdx.x * 4;
    a += blockIdx.y * TILE * side;
    b += blockIdx.x * TILE;
    c += blockIdx.y * TILE * side + blockIdx.x * TILE;
    float sums[4][4] = {};

    for (int step = 0; step < side; step += DEPTH) {
        {
            GPU_TIMER_SCOPE(timer, LOAD);
#pragma unroll 4
            for (int round = 0; round < TILE * DEPTH / 256; round++) {
                const unsigned i = round * 256 + thread;
                a_tile[i / DEPTH][i % DEPTH] = a[i / DEPTH * side + step + i % DEPTH];
                b_tile[i / TILE][i % TILE] = b[(step + i / TILE) * side + i % TILE];
            }
            __syncthreads();
        }
        {
            GPU_TIMER_SCOPE(timer, COMPUTE);
#pragma unroll 8
            for (int k = 0; k < DEPTH; k++)
                for (int y = 0; y < 4; y++)
                    for (int x = 0; x < 4; x++) sums[y][x] += a_tile[row + y][k] * b_tile[k][column + x];
            __syncthreads();
        }
    }

    timer.begin(STORE);
    for (int y = 0; y < 4; y++)
        for (int x = 0; x < 4; x++) c[(row + y) * side + column + x] = sums[y][x];
    timer.end(STORE);
}
