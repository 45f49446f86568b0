// The product of the example's tiled.cu, but each step loads the next one's tiles into registers
// before it computes. With AHEAD, the region of those loads says that they are meant to end late.

enum { LOAD, COMPUTE, STORE };

constexpr int TILE = 64, DEPTH = 16, ROUNDS = TILE * DEPTH / 256;

extern "C" __global__ void __launch_bounds__(256)
pipelined(const float *a, const float *b, float *c, int side, gpu_timer::Recorder recorder) {
    gpu_timer::Timer timer(recorder);
    __shared__ __align__(16) float a_tile[TILE][DEPTH], b_tile[DEPTH][TILE];
    const int thread = threadIdx.y * 16 + threadIdx.x, row = threadIdx.y * 4, column = threadIdx.x * 4;
    a += blockIdx.y * TILE * side;
    b += blockIdx.x * TILE;
    c += blockIdx.y * TILE * side + blockIdx.x * TILE;
    float sums[4][4] = {}, next_a[ROUNDS], next_b[ROUNDS];
    auto fetch = [&](int step) {
        for (unsigned round = 0, i = thread; round < ROUNDS; round++, i += 256) {
            next_a[round] = a[i / DEPTH * side + step + i % DEPTH];
            next_b[round] = b[(step + i / TILE) * side + i % TILE];
        }
    };

    fetch(0);
    for (int step = DEPTH; step <= side; step += DEPTH) {
        {
#ifdef AHEAD
            GPU_TIMER_SCOPE(timer, LOAD, gpu_timer::no_wait);
#else
            GPU_TIMER_SCOPE(timer, LOAD);
#endif
            for (unsigned round = 0, i = thread; round < ROUNDS; round++, i += 256) {
                a_tile[i / DEPTH][i % DEPTH] = next_a[round];
                b_tile[i / TILE][i % TILE] = next_b[round];
            }
            if (step < side) fetch(step);
            __syncthreads();  // This also keeps the compiler from moving the loads down.
        }
        GPU_TIMER_SCOPE(timer, COMPUTE);
        for (int k = 0; k < DEPTH; k++)
            for (int y = 0; y < 4; y++)
                for (int x = 0; x < 4; x++) sums[y][x] += a_tile[row + y][k] * b_tile[k][column + x];
        __syncthreads();
    }

    GPU_TIMER_SCOPE(timer, STORE);
    for (int y = 0; y < 4; y++)
        for (int x = 0; x < 4; x++) c[(row + y) * side + column + x] = sums[y][x];
}
