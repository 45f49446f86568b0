//! The stages of a toy prover, whose kernels are in `prover.cu`. It needs NVRTC.
//!
//! cudarc's event tracking is left on, and orders each buffer's uses across the streams.

use std::error::Error;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DriverError, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::{compile_ptx, sys};

const COLUMNS: usize = 4;
const ROWS: usize = 1 << 22;
/// The transform extends a witness of so many cells to a column.
const CELLS: usize = ROWS / 4;
/// So many rows are hashed to one digest.
const LEAF: usize = 4;
const DIGESTS: usize = ROWS / LEAF;
const ROUNDS: u64 = 64;
/// The field's prime, and a generator of its multiplicative group.
const P: u64 = 15 * (1 << 27) + 1;
const GENERATOR: u64 = 31;

type Queued = Result<(), DriverError>;

pub struct Prover {
    pub lanes: Vec<Lane>,
    pub stages: Stages,
    pub proof: Proof,
}

/// One column, and the stream that works on it.
pub struct Lane {
    pub stream: Arc<CudaStream>,
    seed: u64,
    witness: Vec<u32>,
    column: CudaSlice<u32>,
    digests: CudaSlice<u32>,
}

/// What the columns come together in.
pub struct Proof {
    pub stream: Arc<CudaStream>,
    digests: Vec<u32>,
    challenge: u32,
    values: CudaSlice<u32>,
}

pub struct Stages {
    /// The label of a stage that is to do nothing, to see what that saves. The proof is then wrong.
    pub removed: &'static str,
    ntt: CudaFunction,
    hash: CudaFunction,
    fold: CudaFunction,
}

impl Prover {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self, Box<dyn Error>> {
        // SAFETY: this only opens the library, which cudarc would otherwise panic without.
        if !unsafe { sys::is_culib_present() } {
            return Err("this needs NVRTC: put the folder of libnvrtc on the library path".into());
        }
        let constants = format!("const unsigned P = {P}, LEAF = {LEAF}, ROUNDS = {ROUNDS};\n");
        let module = context.load_module(compile_ptx(constants + include_str!("prover.cu"))?)?;
        let stages = Stages {
            removed: "",
            ntt: module.load_function("ntt_pass")?,
            hash: module.load_function("hash_leaves")?,
            fold: module.load_function("fold_column")?,
        };
        let lane = |seed| -> Result<_, DriverError> {
            let stream = context.new_stream()?;
            let column = stream.alloc_zeros(ROWS)?;
            let digests = stream.alloc_zeros(DIGESTS)?;
            Ok(Lane { stream, seed, witness: vec![0; CELLS], column, digests })
        };
        let lanes = (1..=COLUMNS as u64).map(lane).collect::<Result<_, _>>()?;
        let stream = context.new_stream()?;
        let values = stream.alloc_zeros(DIGESTS)?;
        let proof = Proof { stream, digests: vec![0; COLUMNS * DIGESTS], challenge: 0, values };
        Ok(Self { lanes, stages, proof })
    }

    /// Works out a few of the last proof's values on the CPU, from the witness and the challenge.
    /// All of them would take minutes.
    pub fn check(&self) -> Result<(), Box<dyn Error>> {
        let Proof { stream, digests, challenge, values } = &self.proof;
        let values = stream.clone_dtoh(values)?;
        for leaf in [0, DIGESTS / 3, DIGESTS - 1] {
            let mut value = 0;
            for (lane, digests) in self.lanes.iter().zip(digests.chunks(DIGESTS)) {
                let rows = (leaf * LEAF..(leaf + 1) * LEAF).map(|row| evaluate(&lane.witness, row));
                let digest = rows.fold(0, |state, row| permute(state + row));
                if digest != u64::from(digests[leaf]) {
                    return Err(format!("digest {leaf} differs from the CPU's").into());
                }
                value = permute(value + permute(digest + u64::from(*challenge)));
            }
            if value != u64::from(values[leaf]) {
                return Err(format!("value {leaf} of the proof differs from the CPU's").into());
            }
        }
        Ok(())
    }
}

impl Stages {
    pub fn fill(&self, lane: &mut Lane) {
        if self.removed != "fill" {
            for (row, cell) in (0..).zip(&mut lane.witness) {
                *cell = (0..4).fold(row + lane.seed, |x, _| x * x % P) as u32;
            }
        }
    }

    pub fn upload(&self, lane: &mut Lane) -> Queued {
        self.run("upload", || {
            lane.stream.memset_zeros(&mut lane.column)?;
            lane.stream.memcpy_htod(&lane.witness, &mut lane.column.slice_mut(..CELLS))
        })
    }

    pub fn ntt(&self, lane: &mut Lane) -> Queued {
        let pass = |half: u32| {
            let root = root_of_unity(2 * half as usize) as u32;
            let mut launch = lane.stream.launch_builder(&self.ntt);
            launch.arg(&mut lane.column).arg(&half).arg(&root);
            // SAFETY: each thread has its own two of the column's rows.
            unsafe { launch.launch(threads(ROWS / 2)) }.map(drop)
        };
        self.run("ntt", || (0..ROWS.ilog2()).rev().map(|bit| 1 << bit).try_for_each(pass))
    }

    pub fn hash(&self, lane: &mut Lane) -> Queued {
        let mut launch = lane.stream.launch_builder(&self.hash);
        launch.arg(&lane.column).arg(&mut lane.digests);
        // SAFETY: each thread reads one leaf of the column, and writes one digest.
        self.run("hash", || unsafe { launch.launch(threads(DIGESTS)) }.map(drop))
    }

    /// Waits for the lanes.
    pub fn read_back(&self, lanes: &[Lane], proof: &mut Proof) -> Queued {
        for (lane, digests) in lanes.iter().zip(proof.digests.chunks_mut(DIGESTS)) {
            proof.stream.join(&lane.stream)?;
            self.run("read back", || proof.stream.memcpy_dtoh(&lane.digests, digests))?;
        }
        proof.stream.synchronize()
    }

    /// Draws a challenge from all the digests. Each step needs the one before, so one core does it.
    pub fn transcript(&self, proof: &mut Proof) {
        if self.removed != "transcript" {
            let absorb = |state: u64, digest: &u32| (state ^ u64::from(*digest)).wrapping_mul(P);
            proof.challenge = (proof.digests.iter().fold(1, absorb) % P) as u32;
        }
    }

    /// Waits for the proof.
    pub fn fold(&self, lanes: &[Lane], proof: &mut Proof) -> Queued {
        self.run("fold", || {
            proof.stream.memset_zeros(&mut proof.values)?;
            for lane in lanes {
                let mut launch = proof.stream.launch_builder(&self.fold);
                launch.arg(&lane.digests).arg(&proof.challenge).arg(&mut proof.values);
                // SAFETY: each thread reads one digest, and updates one value.
                unsafe { launch.launch(threads(DIGESTS)) }?;
            }
            proof.stream.synchronize()
        })
    }

    fn run(&self, stage: &str, work: impl FnOnce() -> Queued) -> Queued {
        if self.removed == stage { Ok(()) } else { work() }
    }
}

/// Exactly so many, since every count here is a multiple of the block's size.
fn threads(count: usize) -> LaunchConfig {
    LaunchConfig::for_num_elems(count as u32)
}

/// What the transform leaves in a row: the polynomial's value at that row's point, by Horner's rule.
fn evaluate(coefficients: &[u32], row: usize) -> u64 {
    let reversed = row.reverse_bits() >> (usize::BITS - ROWS.ilog2());
    let point = power(root_of_unity(ROWS), reversed as u64);
    coefficients.iter().rev().fold(0, |sum, next| (sum * point + u64::from(*next)) % P)
}

fn permute(x: u64) -> u64 {
    (0..ROUNDS).fold(x, |x, round| power((x + round) % P, 7))
}

fn root_of_unity(order: usize) -> u64 {
    power(GENERATOR, (P - 1) / order as u64)
}

fn power(base: u64, exponent: u64) -> u64 {
    let factor = if exponent % 2 == 1 { base } else { 1 };
    if exponent < 2 { factor } else { factor * power(base * base % P, exponent / 2) % P }
}
