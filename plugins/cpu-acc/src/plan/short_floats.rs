//! Rewrites a graph of 16-bit floats to compute in float32, so that every fusion applies to it.
//!
//! A tensor is rounded to 16 bits only where that shows: at an output, at a `Cast`, and before a
//! layer that is not continuous, such as a comparison. The weights of GEMMs keep their type.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Cast, UnaryFunction};
use tenon_plugin::graph::{DataType, Graph, GraphBuilder, Layer, Op, TensorId, TensorInfo};

use crate::steps::widened::{computes_on_reals, floats};

/// Each plan converts constants of up to this many elements, and holds the result. A run converts
/// the larger ones.
const MAX_CONVERTED: usize = 1 << 13;

/// The rewritten graph, with the same inputs and outputs.
pub struct Widened {
    pub graph: Graph,
    /// For each layer, the index of the original layer that it serves.
    pub origins: Vec<usize>,
}

impl Widened {
    /// `None` if the graph computes nothing in 16-bit floats.
    pub fn of(source: &Graph) -> Result<Option<Self>> {
        if !source.layers().iter().any(|it| is_continuous(&it.op) && is_widenable(source, it)) {
            return Ok(None);
        }
        let forms = vec![Forms::default(); source.operands().len()];
        let mut rewrite = Rewrite { source, builder: GraphBuilder::new(), forms };
        for &id in source.inputs() {
            let operand = source.operand(id);
            rewrite.forms[id.index()].stored =
                Some(rewrite.builder.input(operand.name.clone(), operand.info.clone())?);
        }
        source.outputs().iter().for_each(|id| rewrite.forms[id.index()].is_output = true);
        let mut origins = Vec::new();
        for (index, layer) in source.layers().iter().enumerate() {
            rewrite.add(layer)?;
            origins.resize(rewrite.builder.graph().layers().len(), index);
        }
        let outputs = source.outputs().iter().map(|&id| rewrite.stored(id));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        Ok(Some(Self { graph: rewrite.builder.finish(&outputs)?, origins }))
    }
}

fn is_short(info: &TensorInfo) -> bool {
    matches!(info.data_type(), DataType::Float16 | DataType::BFloat16)
}

/// Whether the layer has short activations. CpuAcc has no kernel that could cast an empty one.
fn is_widenable(graph: &Graph, layer: &Layer) -> bool {
    let inputs = if layer.op.has_weights() { &layer.inputs[..1] } else { &layer.inputs };
    let mut all = layer.inputs.iter().chain(&layer.outputs);
    inputs.iter().chain(&layer.outputs).any(|&id| is_short(graph.info(id)))
        && all.all(|&id| graph.info(id).element_count() > 0)
}

/// Whether leaving the inputs unrounded moves the results only by about as much.
fn is_continuous(op: &Op) -> bool {
    use UnaryFunction::{Ceil, Floor, IsNan, Round, Sign};
    match op {
        Op::Unary(op) => !matches!(op.function, Ceil | Floor | IsNan | Round | Sign),
        Op::Quantize(_) | Op::ArgReduce(_) => false,
        _ => computes_on_reals(op),
    }
}

fn only_moves(op: &Op) -> bool {
    matches!(
        op,
        Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Concat(_)
            | Op::Split(_)
            | Op::Slice(_)
            | Op::Pad(_)
            | Op::Broadcast(_)
            | Op::Gather(_)
            | Op::Select(_)
    )
}

/// The tensors of the new graph that stand for one of the old.
#[derive(Clone, Copy, Default)]
struct Forms {
    /// In its own type.
    stored: Option<TensorId>,
    /// In float32, if it is short.
    wide: Option<TensorId>,
    /// Whether its layer writes the wide form.
    is_made_wide: bool,
    is_output: bool,
}

struct Rewrite<'a> {
    source: &'a Graph,
    builder: GraphBuilder,
    forms: Vec<Forms>,
}

impl Rewrite<'_> {
    fn add(&mut self, layer: &Layer) -> Result<()> {
        let source = self.source;
        self.builder.name_layers(layer.name.clone());
        let is_widenable = is_widenable(source, layer);
        if is_widenable
            && matches!(layer.op, Op::Cast(_))
            && source.info(layer.outputs[0]).data_type() == DataType::Float32
        {
            self.forms[layer.outputs[0].index()].stored = Some(self.wide(layer.inputs[0], false)?);
            return Ok(());
        }
        let is_wide = is_widenable
            && !self.attends_to_cache(layer)
            && (is_continuous(&layer.op) || (only_moves(&layer.op) && self.is_mostly_wide(layer)));
        let is_gemm = matches!(layer.op, Op::FullyConnected(_) | Op::Conv2d(_));
        let input = |(place, &id): (usize, &TensorId)| {
            let is_packed = is_gemm && place == 1 && source.operand(id).constant.is_some();
            match is_wide && !is_packed {
                true => self.wide(id, place > 0 && layer.op.has_weights()),
                false => self.stored(id),
            }
        };
        let inputs = layer.inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let widens = |id| is_wide && is_short(source.info(id));
        let info = |&id: &TensorId| match widens(id) {
            true => TensorInfo::new(DataType::Float32, source.info(id).shape()),
            false => source.info(id).clone(),
        };
        let infos = layer.outputs.iter().map(info).collect();
        let results = self.builder.add_declared(layer.op.clone(), &inputs, infos)?;
        for (&id, result) in layer.outputs.iter().zip(results) {
            let forms = &mut self.forms[id.index()];
            forms.is_made_wide = widens(id);
            *(if widens(id) { &mut forms.wide } else { &mut forms.stored }) = Some(result);
            if forms.is_output {
                self.stored(id)?;
            }
        }
        Ok(())
    }

    /// Whether the largest short input is wide already. A table or a cache is moved as it is.
    fn is_mostly_wide(&self, layer: &Layer) -> bool {
        let shorts = layer.inputs.iter().filter(|&&id| is_short(self.source.info(id)));
        let rank = |&id: &TensorId| {
            (self.source.info(id).element_count(), self.forms[id.index()].is_made_wide)
        };
        shorts.map(rank).max().is_some_and(|(_, is_wide)| is_wide)
    }

    /// Whether the layer is attention to keys and values that exist only in 16 bits, and that
    /// outnumber the queries or are counted. Its kernels then widen just the rows that they read.
    fn attends_to_cache(&self, layer: &Layer) -> bool {
        let Op::Attention(op) = &layer.op else { return false };
        let rows = |place: usize| self.source.info(layer.inputs[place]).shape()[2];
        (op.counted || rows(1) > rows(0))
            && layer.inputs[1..3].iter().all(|id| !self.forms[id.index()].is_made_wide)
    }

    fn stored(&mut self, id: TensorId) -> Result<TensorId> {
        let operand = self.source.operand(id);
        let stored = match (self.forms[id.index()], &operand.constant) {
            (Forms { stored: Some(stored), .. }, _) => stored,
            (_, Some(data)) => self.builder.shared_constant(
                operand.name.clone(),
                operand.info.clone(),
                data.clone(),
            )?,
            (Forms { wide, .. }, None) => {
                self.builder.add_as(Cast::new(), wide.as_slice(), operand.info.data_type(), None)?
            }
        };
        self.forms[id.index()].stored = Some(stored);
        Ok(stored)
    }

    /// A constant that `is_parameter` of a layer with weights stays a constant, however large.
    fn wide(&mut self, id: TensorId, is_parameter: bool) -> Result<TensorId> {
        let operand = self.source.operand(id);
        if !is_short(&operand.info) {
            return self.stored(id);
        }
        let is_converted = is_parameter || operand.info.element_count() <= MAX_CONVERTED;
        let wide = match (&operand.constant, self.forms[id.index()].wide) {
            (_, Some(wide)) if !is_parameter => wide,
            (Some(data), _) if is_converted => {
                let (info, data) = floats(operand.info.clone(), data.clone());
                self.builder.shared_constant(operand.name.clone(), info, data)?
            }
            (_, Some(wide)) => wide,
            (_, None) => {
                let stored = self.stored(id)?;
                self.builder.add_as(Cast::new(), &[stored], DataType::Float32, None)?
            }
        };
        self.forms[id.index()].wide = Some(wide);
        Ok(wide)
    }
}
