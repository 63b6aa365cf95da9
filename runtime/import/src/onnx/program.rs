//! What a model becomes at load: steps over numbered slots.

use std::rc::Rc;
use std::sync::Arc;

use tenon_graph::{SourceNode, TensorId};

use super::call::Call;
use super::literal::Literal;
use crate::{Port, Result};

/// The number of a named tensor in the file. Subgraphs share the model's numbering.
pub(super) type Slot = usize;

#[derive(Clone)]
pub(super) struct Compiled {
    pub body: Arc<Body>,
    /// By slot.
    pub constants: Arc<[Option<Literal>]>,
    pub outputs: Vec<Port>,
    /// The inputs that have an initializer as their default.
    pub optional: Vec<(Port, Slot)>,
    /// The slots of those that are fed, which follow the model's own inputs.
    pub fed: Vec<Slot>,
    /// How many of the last inputs are pasts that have room for every token, and are given the same
    /// buffers as the last outputs.
    pub shared_caches: usize,
}

/// The model's graph, or a branch or loop body.
#[derive(Default)]
pub(super) struct Body {
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    /// The rank that the file gives each input, if it does.
    pub input_ranks: Vec<Option<usize>>,
    /// What the file says of each output, which is all that is known of a loop that never runs.
    pub declared: Vec<Option<Port>>,
    pub steps: Vec<Step>,
    /// The body's own slots that outlive its last step.
    pub last_reads: Vec<Slot>,
}

/// One node.
pub(super) struct Step {
    /// As in [`SourceNode::index`].
    pub index: usize,
    pub name: Arc<str>,
    /// This node alone, which its layers share in every trace.
    pub sources: Arc<[SourceNode]>,
    pub operator: String,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub lower: Lower,
    /// The total length of the node's attributes, which each trace is charged for.
    pub listed: usize,
    /// The slots that no later step reads, ascending.
    pub last_reads: Vec<Slot>,
}

type Lower = Box<dyn Fn(&mut Call<'_, '_>) -> Result<Outputs> + Send + Sync>;

/// What an operator makes of a node at load.
pub(super) enum Lowering {
    Constant(Literal),
    Layers(Lower),
}

/// A lowering that adds layers each time that its node is traced.
pub(super) fn layers<R: Into<Outputs>>(
    lower: impl Fn(&mut Call<'_, '_>) -> Result<R> + Send + Sync + 'static,
) -> Result<Lowering> {
    Ok(Lowering::Layers(Box::new(move |call| lower(call).map(R::into))))
}

/// What a slot holds during a trace. An optional that is set is simply its content.
#[derive(Debug, Clone)]
pub(super) enum Value {
    Tensor(TensorId),
    Sequence(Rc<[TensorId]>),
    EmptyOptional,
    /// A sequence that a rolled loop carries into this slot of its body, with the tensors that the
    /// turn has appended. Its other items differ from turn to turn, so nothing may read it.
    Growing(Slot, Rc<[TensorId]>),
}

impl Value {
    pub fn tensors(&self) -> &[TensorId] {
        match self {
            Self::Tensor(id) => std::slice::from_ref(id),
            Self::Sequence(ids) | Self::Growing(_, ids) => ids,
            Self::EmptyOptional => &[],
        }
    }
}

/// A node's results, in order. Those that the node leaves unnamed may be missing at the end.
pub(super) struct Outputs(pub Vec<Value>);

impl From<Vec<Value>> for Outputs {
    fn from(values: Vec<Value>) -> Self {
        Self(values)
    }
}

impl From<Value> for Outputs {
    fn from(value: Value) -> Self {
        Self(vec![value])
    }
}

impl From<Vec<TensorId>> for Outputs {
    fn from(ids: Vec<TensorId>) -> Self {
        Self(ids.into_iter().map(Value::Tensor).collect())
    }
}

impl From<TensorId> for Outputs {
    fn from(id: TensorId) -> Self {
        Value::Tensor(id).into()
    }
}
