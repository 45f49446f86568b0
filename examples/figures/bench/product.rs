//! bf16 matrix products in cuBLAS: one that throttles a card, and many that outrun the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::cublas::{CudaBlas, result, sys};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use gpu_timer::GpuTimer;
use gpu_timer::bench::Bench;

use super::micros;
use crate::common::{AnyResult, Gpu};

const SIDE: i32 = 8192;
const SECOND: Duration = Duration::from_secs(1);

pub struct Products {
    blas: CudaBlas,
    matrices: [CudaSlice<u16>; 3],
}

impl Products {
    pub fn new(s: &Arc<CudaStream>) -> AnyResult<Self> {
        // SAFETY: this only opens the library, which cudarc would otherwise panic without.
        if !unsafe { sys::is_culib_present() } {
            return Err("this needs cuBLAS: put the folder of libcublas on the library path".into());
        }
        // Zeros would draw far less power. These are from 0.5 to 2, with either sign.
        let mut random = fastrand::Rng::with_seed(1);
        let values = Vec::from_iter((0..SIDE * SIDE).map(|_| random.u16(..) & 0x80ff | 0x3f00));
        let matrices = [s.clone_htod(&values)?, s.clone_htod(&values)?, s.clone_htod(&values)?];
        Ok(Self { blas: CudaBlas::new(s.clone())?, matrices })
    }

    /// Multiplies a square matrix by one of `columns` columns. Each `layer` has a square of its
    /// own, until the buffer is used up.
    fn multiply(&self, side: i32, columns: i32, layer: i32) -> AnyResult {
        assert!(columns <= side);
        let [_, from, to] = self.matrices.each_ref().map(|m| m.device_ptr(m.stream()).0);
        // SAFETY: each matrix has at least `side` by `side` elements.
        unsafe { self.transform(side, columns, layer, [from, to]) }
    }

    /// # Safety
    /// Both addresses have `side` by `columns` elements after them.
    pub unsafe fn transform(
        &self,
        side: i32,
        columns: i32,
        layer: i32,
        [b, c]: [u64; 2],
    ) -> AnyResult {
        use sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let squares = &self.matrices[0];
        let offset = 2 * side * side * (layer % (SIDE / side).pow(2));
        let a = squares.device_ptr(squares.stream()).0 + offset as u64;
        let bf16 = sys::cudaDataType::CUDA_R_16BF;
        let [one, zero] = [&1f32, &0f32].map(std::ptr::from_ref);
        // SAFETY: the square is within its buffer, and the caller answers for the others.
        #[rustfmt::skip]
        return Ok(unsafe {
            result::gemm_ex(
                *self.blas.handle(), CUBLAS_OP_T, CUBLAS_OP_N, side, columns, side,
                one.cast(), a as _, bf16, side, b as _, bf16, side, zero.cast(), c as _, bf16, side,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }?);
    }
}

pub fn rested_and_hot(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let products = Products::new(s)?;
    let product = |side| products.multiply(side, side, 0);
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

/// A language model's step for one token is hundreds of products of a matrix and a vector. The
/// host cannot keep up with the small ones, and can with the large.
pub fn decode_step(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let products = Products::new(s)?;
    for side in [1024, 4096] {
        let step = || (0..585).try_for_each(|layer| products.multiply(side, 1, layer));
        println!("585 products of side {side}: {}", Bench::new(s).run(step)?);
        let began = Instant::now();
        (0..20).try_for_each(|_| step().and_then(|()| Ok(s.synchronize()?)))?;
        println!("in a program's loop: {:.0} µs", micros(began.elapsed()) / 20.0);
    }
    Ok(())
}
