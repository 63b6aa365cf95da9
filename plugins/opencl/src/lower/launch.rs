//! One launch of a kernel.

use tenon_plugin::graph::TensorId;
use tenon_plugin::graph::layers::Bounds;

use crate::kernels::Source;
use crate::weights::Layout;

/// A kernel with its arguments, in the kernel's order.
pub struct Launch<T = Operand> {
    pub source: &'static Source,
    pub tensors: Vec<T>,
    pub items: Items,
    /// The arguments after those that `items` stands for, each a scalar or a vector.
    pub values: Vec<Vec<u32>>,
}

/// How many work-items have work.
#[derive(Clone, Copy)]
pub enum Items {
    Each(usize),
    /// A team for each line, as in `lines.cl`. Its size depends on the device.
    Lines {
        count: usize,
        length: usize,
        step: usize,
    },
}

#[derive(Clone, Copy)]
pub enum Operand {
    /// Only a constant can have a layout that is not plain.
    Tensor(TensorId, Layout),
    /// So many bytes, which pass from one launch of a layer to the next. A layer has at most one.
    Temporary(usize),
}

impl From<TensorId> for Operand {
    fn from(id: TensorId) -> Self {
        Self::Tensor(id, Layout::Plain)
    }
}

impl<T> Launch<T> {
    pub fn new(source: &'static Source, tensors: impl Into<Vec<T>>, items: Items) -> Self {
        Self { source, tensors: tensors.into(), items, values: Vec::new() }
    }

    /// Adds the next argument.
    pub fn with(mut self, value: impl Argument) -> Self {
        self.values.push(value.words());
        self
    }

    pub fn map<U>(self, place: impl FnMut(T) -> U) -> Launch<U> {
        let Self { source, tensors, items, values } = self;
        Launch { source, tensors: tensors.into_iter().map(place).collect(), items, values }
    }
}

/// What a kernel takes as an `int`, a `float` or a vector of them. Sizes have been checked to fit.
pub trait Argument {
    fn words(self) -> Vec<u32>;
}

impl Argument for usize {
    fn words(self) -> Vec<u32> {
        vec![self as u32]
    }
}

impl Argument for isize {
    fn words(self) -> Vec<u32> {
        vec![self as u32]
    }
}

impl Argument for bool {
    fn words(self) -> Vec<u32> {
        vec![self.into()]
    }
}

impl Argument for f32 {
    fn words(self) -> Vec<u32> {
        vec![self.to_bits()]
    }
}

impl Argument for Bounds {
    fn words(self) -> Vec<u32> {
        [self.min, self.max].words()
    }
}

impl<T: Argument, const N: usize> Argument for [T; N] {
    fn words(self) -> Vec<u32> {
        self.into_iter().flat_map(T::words).collect()
    }
}
