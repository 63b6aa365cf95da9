//! Holds the opening of a model, or one specialization, to the model's limits.
//!
//! A few bytes of a file can ask for any amount of work: through a size, a loop, or by naming one
//! large thing many times. Any cost that the file's length does not bound is charged here first.

use std::cell::Cell;

use tenon_graph::{Limit, Limits, Tensor, TensorInfo};

use crate::Result;
use crate::error::ensure;

/// What one element costs, in the operations of [`Limit::FoldingWork`].
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// The element is read or converted.
    Read = 4,
    /// The element is copied.
    Copy = 16,
    /// The element is computed or sorted by scalar code in the importer.
    Compute = 64,
    /// The element is a layer, or a number that describes a layer.
    Plan = 1024,
}

/// An operator counts as one more operator for every this many operands.
const OPERANDS_PER_OPERATOR: usize = 8;

/// A hard cap on nesting, whatever the limits say, because each level takes stack.
const MAX_LEVELS: usize = 64;

pub(crate) struct Budget {
    limits: Limits,
    operators: Cell<u64>,
    work: Cell<u64>,
    bytes: Cell<u64>,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, operators: Cell::new(0), work: Cell::new(0), bytes: Cell::new(0) }
    }

    pub fn count_operators(&self, count: usize) -> Result<()> {
        self.add(&self.operators, Limit::Layers, count as u64, "the model")
    }

    /// Counts one operator, or one pass through a subgraph, with this many inputs and outputs.
    pub fn count_operator(&self, operands: usize) -> Result<()> {
        self.count_operators(1 + operands / OPERANDS_PER_OPERATOR)
    }

    pub fn spend(&self, effort: Effort, elements: usize) -> Result<()> {
        let work = (elements as u64).saturating_mul(effort as u64);
        self.add(&self.work, Limit::FoldingWork, work, "preparing the model")
    }

    /// Counts memory that the model will hold beside its file.
    pub fn keep(&self, bytes: usize) -> Result<()> {
        self.add(&self.bytes, Limit::TotalBytes, bytes as u64, "holding the model")
    }

    /// Counts a constant that is about to be made.
    pub fn keep_tensor(&self, name: &str, info: &TensorInfo) -> Result<()> {
        self.check_tensor(name, info)?;
        self.keep(info.byte_size())
    }

    /// Charges for a constant, and allocates it as zeros for the caller to fill.
    pub fn zeros(&self, name: &str, info: TensorInfo) -> Result<Tensor> {
        self.keep_tensor(name, &info)?;
        Ok(Tensor::zeros(info)?)
    }

    /// Checks `count` against the limit without charging, for operators that are counted later.
    pub fn check_operators(&self, count: usize) -> Result<()> {
        Ok(self.limits.check(Limit::Layers, count, "the model")?)
    }

    pub fn check_tensor(&self, name: &str, info: &TensorInfo) -> Result<()> {
        Ok(self.limits.check_tensor(info, name)?)
    }

    pub fn check_rank(&self, name: &str, rank: usize) -> Result<()> {
        Ok(self.limits.check(Limit::Rank, rank, format_args!("the tensor `{name}`"))?)
    }

    /// The model's own graph has a depth of 1.
    pub fn check_nesting(&self, depth: usize) -> Result<()> {
        self.limits.check(Limit::Nesting, depth, "the model")?;
        ensure!(
            depth <= MAX_LEVELS,
            "the model calls itself, or nests more than {MAX_LEVELS} deep, which no setting allows"
        );
        Ok(())
    }

    pub fn check_iterations(&self, count: impl TryInto<u64>) -> Result<()> {
        Ok(self.limits.check(Limit::LoopIterations, count, "its loop")?)
    }

    fn add(&self, total: &Cell<u64>, limit: Limit, amount: u64, offender: &str) -> Result<()> {
        total.set(total.get().saturating_add(amount));
        Ok(self.limits.check(limit, total.get(), offender)?)
    }
}

/// Makes room for `more` items. A lack of memory is an error.
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = items.len().saturating_add(more).saturating_mul(size_of::<T>());
    Ok(items.try_reserve(more).map_err(|_| tenon_graph::Error::OutOfMemory(bytes))?)
}

/// `collect`, for as many items as a file asks for. A lack of memory is an error.
pub(crate) fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let (items, mut all) = (items.into_iter(), Vec::new());
    let (least, most) = items.size_hint();
    reserve(&mut all, least)?;
    if most == Some(least) {
        all.extend(items);
        return Ok(all);
    }
    for item in items {
        reserve(&mut all, 1)?;
        all.push(item);
    }
    Ok(all)
}
