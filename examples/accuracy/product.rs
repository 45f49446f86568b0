//! A bf16 matrix product in cuBLAS, which draws enough power to throttle a card.

use std::sync::Arc;
use std::time::Duration;

use cudarc::cublas::{CudaBlas, result, sys};
use cudarc::driver::{CudaStream, DevicePtr};
use gpu_timer::GpuTimer;
use gpu_timer::bench::Bench;

use crate::common::{AnyResult, Gpu};
use crate::micros;

const SIDE: i32 = 8192;
const SECOND: Duration = Duration::from_secs(1);

pub fn rested_and_hot(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    // SAFETY: this only opens the library, which cudarc would otherwise panic without.
    if !unsafe { sys::is_culib_present() } {
        return Err("this needs cuBLAS: put the folder of libcublas on the library path".into());
    }
    // Zeros would draw far less power. These are from 0.5 to 2, with either sign.
    let mut random = fastrand::Rng::with_seed(1);
    let values = Vec::from_iter((0..SIDE * SIDE).map(|_| random.u16(..) & 0x80ff | 0x3f00));
    let matrices = [s.clone_htod(&values)?, s.clone_htod(&values)?, s.clone_htod(&values)?];
    let [a, b, c] = matrices.each_ref().map(|matrix| matrix.device_ptr(s).0);
    let blas = CudaBlas::new(s.clone())?;
    let product = |n: i32| {
        use sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let (bf16, [one, zero]) =
            (sys::cudaDataType::CUDA_R_16BF, [&1f32, &0f32].map(std::ptr::from_ref));
        // SAFETY: each matrix has at least `n` by `n` elements.
        #[rustfmt::skip]
        return unsafe {
            result::gemm_ex(
                *blas.handle(), CUBLAS_OP_T, CUBLAS_OP_N, n, n, n,
                one.cast(), a as _, bf16, n, b as _, bf16, n, zero.cast(), c as _, bf16, n,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
    };

    println!("side 128: {}", Bench::new(s).run(|| product(128))?);
    println!("side 8,192, rested: {}", Bench::new(s).samples(20).run(|| product(SIDE))?);
    std::thread::sleep(SECOND);
    println!("500 samples: {}", Bench::new(s).samples(500).run(|| product(SIDE))?);
    std::thread::sleep(SECOND);
    println!("heated for 1 s: {}", Bench::new(s).heat(SECOND).run(|| product(SIDE))?);
    let timer = GpuTimer::start(s);
    (0..1000).try_for_each(|_| product(SIDE))?;
    println!("1,000 back to back, by one timer: {:.2} µs each", micros(timer.elapsed()?) / 1e3);
    Ok(())
}
