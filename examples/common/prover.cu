// The kernels of a toy prover, on integers modulo the prime P. `prover.rs` defines P, LEAF and
// ROUNDS, and launches exactly one thread for each result.

typedef unsigned int u32;
typedef unsigned long long u64;

__device__ u32 thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u32 add(u32 a, u32 b) { return (a + b) % P; }
__device__ u32 mul(u32 a, u32 b) { return (u64)a * b % P; }

__device__ u32 power(u32 base, u32 exponent) {
    u32 result = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2) result = mul(result, base);
        base = mul(base, base);
    }
    return result;
}

// It has the cost of a real hash's rounds, and none of their security.
__device__ u32 permute(u32 x) {
    for (u32 round = 0; round < ROUNDS; round++) {
        x = add(x, round);
        u32 cube = mul(mul(x, x), x);
        x = mul(mul(cube, cube), x);
    }
    return x;
}

// One pass of a number-theoretic transform, on pairs that are `half` apart. `root` has order
// 2 * half. The passes, from the widest down, leave the values in bit-reversed order.
extern "C" __global__ void ntt_pass(u32* column, u32 half, u32 root) {
    u32 offset = thread() % half;
    u32* pair = column + 2 * thread() - offset;
    u32 a = pair[0];
    u32 b = pair[half];
    pair[0] = add(a, b);
    pair[half] = mul(add(a, P - b), power(root, offset));
}

extern "C" __global__ void hash_leaves(const u32* column, u32* digests) {
    u32 state = 0;
    for (u32 row = 0; row < LEAF; row++) state = permute(add(state, column[thread() * LEAF + row]));
    digests[thread()] = state;
}

extern "C" __global__ void fold_column(const u32* digests, u32 challenge, u32* proof) {
    proof[thread()] = permute(add(proof[thread()], permute(add(digests[thread()], challenge))));
}
