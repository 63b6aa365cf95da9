//! One launch of a kernel.

use tenon_plugin::graph::TensorId;
use tenon_plugin::graph::layers::Bounds;

use crate::kernels::{Format, Variant};
use crate::weights::Layout;

/// A kernel with its arguments.
pub struct Launch {
    pub variant: Variant,
    /// The work-items that have work, or the teams.
    pub count: usize,
    /// For a kernel whose work-items form teams: the most that one team can keep busy.
    pub team: Option<usize>,
    /// In the kernel's order, after those that `count` and `team` stand for.
    pub arguments: Vec<Argument>,
    /// For a kernel that can take a tail: its output is cut into rows of this length, and each row
    /// into vectors.
    pub row: Option<usize>,
}

pub enum Argument {
    Tensor(Operand),
    /// A scalar or a vector.
    Words(Vec<u32>),
}

/// A tensor as a kernel gets it.
#[derive(Clone, Copy)]
pub struct Operand {
    pub storage: Storage,
    pub format: Format,
    pub zero_point: i32,
    /// The element of the storage that the kernel counts from.
    pub first: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    /// The bytes of a tensor. Only a constant can have a layout that is not plain.
    Tensor(TensorId, Layout),
    /// So many bytes, which pass from one launch of a layer to the next. A layer has at most one.
    Temporary(usize),
    /// One element whose bits are zero.
    Zero,
    /// The run's [`Fault`](crate::fault::Fault).
    Fault,
    /// The kernel does not touch it.
    Nothing,
}

impl Operand {
    pub const ABSENT: Self = Self::new(Storage::Nothing, Format::Absent);

    pub const fn new(storage: Storage, format: Format) -> Self {
        Self { storage, format, zero_point: 0, first: 0 }
    }
}

impl Launch {
    pub fn new(variant: impl Into<Variant>, count: usize) -> Self {
        Self { variant: variant.into(), count, team: None, arguments: Vec::new(), row: None }
    }

    /// Gives each of the `count` pieces of work to a team of up to `size` work-items.
    pub fn in_teams(self, size: usize) -> Self {
        Self { team: Some(size.max(1)), ..self }
    }

    pub fn taking_tail(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }

    /// Adds the next argument.
    pub fn with(mut self, value: impl Value) -> Self {
        self.arguments.push(Argument::Words(value.words()));
        self
    }

    /// Adds the next arguments, which are tensors.
    pub fn on<const N: usize>(mut self, tensors: [Operand; N]) -> Self {
        self.arguments.extend(tensors.map(Argument::Tensor));
        self
    }

    pub fn tensors(&mut self) -> impl Iterator<Item = &mut Operand> {
        self.arguments.iter_mut().filter_map(|argument| match argument {
            Argument::Tensor(operand) => Some(operand),
            Argument::Words(_) => None,
        })
    }
}

/// What a kernel takes as a number or a vector of numbers. Sizes have been checked to fit an `int`.
pub trait Value {
    fn words(self) -> Vec<u32>;
}

impl Value for usize {
    fn words(self) -> Vec<u32> {
        vec![self as u32]
    }
}

impl Value for isize {
    fn words(self) -> Vec<u32> {
        vec![self as u32]
    }
}

/// A `long`.
impl Value for i64 {
    fn words(self) -> Vec<u32> {
        vec![self as u32, (self >> 32) as u32]
    }
}

impl Value for bool {
    fn words(self) -> Vec<u32> {
        vec![self.into()]
    }
}

impl Value for f32 {
    fn words(self) -> Vec<u32> {
        vec![self.to_bits()]
    }
}

impl Value for Bounds {
    fn words(self) -> Vec<u32> {
        [self.min, self.max].words()
    }
}

impl<T: Value, const N: usize> Value for [T; N] {
    fn words(self) -> Vec<u32> {
        self.into_iter().flat_map(T::words).collect()
    }
}
