//! What specializing a model yields, and what it needs from its caller.

use tenon_graph::{Constant, DataType, Graph, Shape, Tensor, TensorInfo};

use crate::Result;

/// A part of a model in which every shape is fixed. Most models are one stage.
///
/// Stages pass each other numbered values. The model's inputs and states are the first numbers.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Stage {
    /// The layers.
    pub graph: Graph,
    /// The value that each input of the graph reads.
    pub inputs: Vec<usize>,
    /// The value that each output of the graph is.
    pub outputs: Vec<usize>,
    /// About how much memory the importer holds for the model so far.
    pub importer_bytes: usize,
}

/// Random `Float32` values, which the host draws anew for each run. To a backend they are one more
/// input, so no plugin needs a generator and no run needs a new plan.
#[derive(Debug, Clone, PartialEq, Eq)]
#[doc(hidden)]
pub struct Noise {
    /// The shape.
    pub shape: Shape,
    /// Whether they follow the standard normal distribution, or lie evenly from 0 up to 1.
    pub is_normal: bool,
    /// The model's own seed for them, if it has one.
    pub seed: Option<u64>,
}

impl Noise {
    /// The tensor that holds the values.
    pub fn info(&self) -> TensorInfo {
        TensorInfo::new(DataType::Float32, self.shape.clone())
    }
}

/// Computes whatever a shape or a branch depends on.
#[doc(hidden)]
pub trait Evaluator {
    /// Called before each node is lowered. Fails once the work has been cancelled.
    fn check_cancelled(&mut self) -> Result<()> {
        Ok(())
    }

    /// The outputs of a graph that has no inputs.
    fn fold(&mut self, graph: &Graph) -> Result<Vec<Constant>>;

    /// Runs a stage on this run's data, and keeps its outputs.
    fn run(&mut self, stage: Stage) -> Result<()>;

    /// An input of the model, or an output of a stage that has run. Everything that is traced
    /// afterwards holds only for runs in which this value is the same.
    fn read(&mut self, value: usize) -> Result<Tensor>;

    /// Says that `value` is noise, before any stage reads it. An evaluator that runs no stage can
    /// ignore this.
    fn draw(&mut self, _value: usize, _noise: Noise) -> Result<()> {
        Ok(())
    }

    /// The outputs of the one `Custom` layer in `graph`, if a backend can infer them.
    fn custom_outputs(&mut self, graph: &Graph) -> Result<Option<Vec<TensorInfo>>>;
}
