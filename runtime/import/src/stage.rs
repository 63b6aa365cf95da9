//! What specializing a model yields, and what it needs from its caller.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use tenon_graph::{Constant, DataType, Graph, Shape, Tensor, TensorInfo};

use crate::Result;
use crate::port::positions;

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

impl Stage {
    /// For each pair of a model's input and output: has the output updated in place, if the stage
    /// only writes rows into that input.
    pub(crate) fn update_in_place(&mut self, pairs: impl Iterator<Item = [usize; 2]>) {
        let places = positions(self.inputs.iter().copied());
        let pairs = Vec::from_iter(
            pairs.filter_map(|[input, output]| Some([*places.get(&input)?, output])),
        );
        if !pairs.is_empty() {
            self.graph.update_in_place(&pairs);
        }
    }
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

/// One thing that a run does before its last stage.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub enum Step {
    /// Fills this value with noise.
    Draw(usize, Noise),
    /// Runs a stage, and keeps its outputs.
    Run(Stage),
    /// Runs a rolled loop.
    Repeat(Box<Loop>),
    /// No later step reads this value, unless a stage writes it again first.
    Forget(usize),
}

/// A *rolled* loop: its body has been traced once, and the host runs it for each turn.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct Loop {
    /// Computes what is the same in every turn. It runs before the first turn, if there is one.
    pub prologue: Vec<Stage>,
    /// One turn.
    pub body: Vec<Step>,
    /// What the host does between the turns.
    pub control: LoopControl,
}

/// When a rolled loop ends, and how values enter and leave its turns.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct LoopControl {
    /// The name of the loop's node.
    pub name: Arc<str>,
    /// The most turns that it takes.
    pub count: Count<usize>,
    /// A carried `Bool`, which ends the loop if it is false before a turn.
    pub condition: Option<usize>,
    /// What each turn passes to the next.
    pub carried: Vec<Carried>,
    /// The rows that the turns read.
    pub scan_inputs: Vec<ScanInput>,
    /// The rows that the turns give.
    pub scan_outputs: Vec<ScanOutput>,
    /// Receives the number of turns, as an `Int64`. It is `None` if that number is `count`, or if no
    /// shape depends on it.
    pub turns: Option<usize>,
    /// The values that are of no use after the loop.
    pub locals: Range<usize>,
}

impl LoopControl {
    /// The number of turns, unless it depends on data.
    pub fn known_turns(&self) -> Option<u64> {
        match (self.count, self.condition) {
            (Count::Fixed(turns), None) => Some(turns),
            _ => None,
        }
    }
}

/// A limit on a loop's turns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Count<T> {
    /// `u64::MAX` if there is no limit.
    Fixed(u64),
    /// The one integer in this tensor.
    Data(T),
}

/// A tensor that each turn passes to the next.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct Carried {
    /// The value that the body reads. An earlier stage has written what the first turn finds there.
    pub current: usize,
    /// The value that holds the tensor after the loop.
    pub result: usize,
    /// How it changes in a turn.
    pub update: Update,
}

/// How a carried tensor changes in a turn.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub enum Update {
    /// The body writes the next tensor to `result`, and the two values trade buffers.
    Swap,
    /// The host adds this to the tensor's one integer.
    Add(i64),
    /// The host writes into the tensor in place, as a `ScatterNd` that replaces would. So filling a
    /// list costs a row for each turn, rather than a copy of the list.
    Scatter {
        /// The value in which the body gives the indices.
        indices: usize,
        /// The value in which the body gives the updates.
        updates: usize,
    },
}

/// Before each turn, the host copies the slice of `whole` at `start + step * turn` along `axis`. So
/// a backend with memory of its own is sent one row for each turn, rather than all of them.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct ScanInput {
    /// The value that is read.
    pub whole: usize,
    /// The axis along which it is read.
    pub axis: usize,
    /// The first turn's index. A negative index counts from the end.
    pub start: i64,
    /// What each turn adds to the index.
    pub step: i64,
    /// The value that receives the slice.
    pub row: usize,
    /// The description of that value.
    pub info: TensorInfo,
}

/// After each turn, the host appends `row` to `whole`, whose first axis counts the turns.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct ScanOutput {
    /// The value that the body writes.
    pub row: usize,
    /// The description of that value.
    pub info: TensorInfo,
    /// The value that holds all rows after the loop.
    pub whole: usize,
}

/// Computes whatever a shape or a branch depends on.
#[doc(hidden)]
pub trait Evaluator {
    /// Called before each node is lowered. Fails once the work has been cancelled.
    fn check_cancelled(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called in each turn of a loop that is traced turn by turn. Fails if the loop, which began at
    /// `start`, has taken too long.
    fn check_loop(&mut self, _start: Instant) -> Result<()> {
        Ok(())
    }

    /// The outputs of a graph that has no inputs.
    fn fold(&mut self, graph: &Graph) -> Result<Vec<Constant>>;

    /// Whether it takes [`Step::Repeat`]. Otherwise every loop is traced turn by turn.
    fn rolls_loops(&self) -> bool {
        false
    }

    /// Whether a backend of ABI level 1 may get the layers.
    fn reads_for_level_1(&self) -> bool {
        false
    }

    /// Whether every backend declares that hidden keys cannot reach the result of `Attention`.
    fn ignores_hidden_keys(&self) -> bool {
        false
    }

    /// Takes the next step on this run's data. It may put that off until a value is read.
    fn take(&mut self, step: Step) -> Result<()>;

    /// An input of the model, or an output of a stage that has run. Everything that is traced
    /// afterwards holds only for runs in which this value is the same.
    fn read(&mut self, value: usize) -> Result<Tensor>;

    /// The outputs of the one `Custom` layer in `graph`, if a backend can infer them.
    fn custom_outputs(&mut self, graph: &Graph) -> Result<Option<Vec<TensorInfo>>>;
}
