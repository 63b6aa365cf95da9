//! The GEMM micro-kernels, and the table from which each instruction set gets its own.

mod bfloat16;
#[cfg(target_arch = "aarch64")]
mod float16;
mod float32;
#[cfg(target_arch = "aarch64")]
mod i8mm;
mod int8;
mod job;
#[cfg(target_arch = "x86_64")]
mod maddubs;
mod pack;
mod skinny;
mod tile;

use std::any::Any;
use std::sync::Arc;

use tenon_plugin::Result;
use tenon_plugin::graph::DataType;

pub use self::job::{Epilogue, Gemm, MAX_PANEL_LANES, NO_BIAS, Row, Scaling, Span};
pub use self::pack::{Depth, PanelSource};
use crate::simd::Simd;

/// The height of every tile divides this.
pub const TILE_MULTIPLE: usize = 24;

/// The micro-kernels of one instruction set on this processor.
#[derive(Clone)]
pub struct Microkernels {
    pub float32: Arc<dyn Microkernel>,
    /// For float32 with only a few columns.
    pub skinny: Arc<dyn Microkernel>,
    /// For any 8-bit layer.
    pub int8: Arc<dyn Microkernel>,
    /// Faster, but each suits only some layers. The first that accepts a layer runs it.
    pub specialized: Vec<Arc<dyn Microkernel>>,
}

impl Microkernels {
    pub fn of<S: Simd>(isa: S) -> Self {
        // The table. A row applies to the instruction set that its constructor takes.
        let specialized: Vec<Option<Arc<dyn Microkernel>>> = vec![
            #[cfg(target_arch = "x86_64")]
            row(&isa, |avx2: crate::simd::Avx2<false>| Some(maddubs::Maddubs(avx2))),
            #[cfg(target_arch = "x86_64")]
            row(&isa, |avx512: crate::simd::Avx512<false>| Some(maddubs::Maddubs(avx512))),
            #[cfg(target_arch = "x86_64")]
            row(&isa, bfloat16::avx512::detect),
            #[cfg(target_arch = "aarch64")]
            row(&isa, bfloat16::neon::detect),
            #[cfg(target_arch = "aarch64")]
            row(&isa, float16::detect),
            #[cfg(test)]
            row(&isa, bfloat16::scalar_model::detect),
        ];
        // These rows take every 8-bit layer, in place of the general micro-kernel.
        let int8: Vec<Option<Arc<dyn Microkernel>>> = vec![
            #[cfg(target_arch = "aarch64")]
            row(&isa, i8mm::detect),
        ];
        Self {
            float32: Arc::new(float32::Float32(isa.floats())),
            skinny: Arc::new(skinny::Skinny(isa.floats())),
            int8: int8.into_iter().flatten().next().unwrap_or_else(|| Arc::new(int8::Int8(isa))),
            specialized: specialized.into_iter().flatten().collect(),
        }
    }

    /// The type that `fast_math` rounds operands to, if it has any effect.
    pub fn fast_math_type(&self) -> Option<DataType> {
        self.specialized.iter().map(|kernel| kernel.spec().input).find(|input| input.is_float())
    }
}

/// The row's micro-kernel, if `isa` is an `S` and `new` finds the extensions that it needs.
fn row<S: Simd, M: Microkernel + 'static>(
    isa: &dyn Any,
    new: fn(S) -> Option<M>,
) -> Option<Arc<dyn Microkernel>> {
    Some(Arc::new(new(*isa.downcast_ref::<S>()?)?))
}

/// A GEMM's inner loop, with the packing of both its operands. A value exists only if the
/// processor can run it. Each call does a whole band or panel, so dynamic dispatch costs little.
pub trait Microkernel: Send + Sync {
    fn spec(&self) -> Spec;

    /// `Some` if a specialized micro-kernel takes this layer. The list names the input words that
    /// it reads a second time, after all others, and is usually empty.
    fn accepts(&self, _: &mut Problem) -> Result<Option<Vec<usize>>> {
        Ok(None)
    }

    /// Converts activations to [`Spec::input`]. XOR with `flip` makes 8-bit activations unsigned.
    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]);

    /// Writes one panel of weights into zeroed memory, in the order in which `run` reads them.
    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]);

    /// # Safety
    /// The output must be writable, and no other thread may touch the job's columns of its rows,
    /// or write those of the residual. The offsets of the rows must ascend.
    unsafe fn run(&self, job: &Gemm);

    /// Runs a job of one row, and the same for the panels that follow it: `count` in all, each with
    /// `size` words of weights. The epilogue must be [`Epilogue::Float`] or [`Epilogue::Bytes`].
    /// Returns `false`, and does nothing, if the micro-kernel takes them only one at a time.
    ///
    /// # Safety
    /// As for [`run`](Self::run), for each panel.
    unsafe fn run_row(&self, _job: &Gemm, _count: usize, _size: usize) -> bool {
        false
    }
}

/// A micro-kernel's types and tile.
#[derive(Debug, Clone, Copy)]
pub struct Spec {
    /// Tells its packing from all others in the weight cache.
    pub name: &'static str,
    /// The type of staged activations. Floats are summed in `f32`, and integers in `i32`.
    pub input: DataType,
    /// The type of packed weights.
    pub weights: DataType,
    /// The rows of the tallest tile (MR).
    pub rows: usize,
    /// A panel's width is a multiple of this.
    pub lanes: usize,
    /// The fastest panel has this many times `lanes` columns (NR).
    pub vectors: usize,
    /// How many words of a column are packed next to each other (KR). Zeros pad the last of them.
    pub step: usize,
}

impl Spec {
    /// For a micro-kernel that uses the shared tiles.
    fn tiled<S: Simd>(name: &'static str, input: DataType, weights: DataType) -> Self {
        let vectors = if S::REGISTERS >= 32 { 4 } else { 2 };
        Self { name, input, weights, rows: tile::MAX_ROWS, lanes: S::LANES, vectors, step: 1 }
    }

    /// What staging subtracts from an unsigned 8-bit activation.
    pub fn input_offset(self) -> u8 {
        if self.input == DataType::Int8 { 0x80 } else { 0 }
    }

    /// The words of one column's packed weights that multiply this many words of input.
    pub fn weight_words(self, input_words: usize) -> usize {
        (input_words * self.weights.bits()).div_ceil(self.input.bits()).next_multiple_of(self.step)
    }

    /// Where a column's word lies in a packed panel of this many lanes.
    pub fn place(self, word: usize, column: usize, lanes: usize) -> usize {
        (word / self.step * lanes + column) * self.step + word % self.step
    }
}

/// What a specialized micro-kernel is told of a layer.
pub struct Problem<'a> {
    /// As the general micro-kernel for the layer's type would read it.
    pub depth: Depth,
    /// Whether the activations are float32, rather than 8-bit.
    pub is_float: bool,
    pub fast_math: bool,
    /// Whether the layer is 8-bit, and all zero points of its weights, made signed, are zero.
    pub is_symmetric: bool,
    /// Gives the largest magnitude that 8-bit weights have at each position in a filter. If all
    /// that it gives exceed 64, they may be too low.
    pub max_magnitudes: &'a mut dyn FnMut() -> Result<Vec<u8>>,
}

impl Problem<'_> {
    /// Whether a micro-kernel for `fast_math` may take the layer.
    fn may_round_to_16_bits(&self) -> bool {
        // An odd span would multiply the next activation by zero, which is NaN if that is infinite.
        self.is_float && self.fast_math && self.depth.span_length.is_multiple_of(2)
    }
}
