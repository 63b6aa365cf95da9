//! A layer's twin in float32: a graph of that one layer, which is planned like any other.

use tenon_plugin::graph::layers::{BinaryFunction, Clamp, Rounding};
use tenon_plugin::graph::{DataType, Graph, GraphBuilder, Layer, Op, TensorInfo};
use tenon_plugin::{Error, Result};

use super::storage::Storage;
use super::weights::float_parameters;
use super::{Converted, Widened};
use crate::machine::Machine;
use crate::steps::Step;

pub struct Float32Fallback {
    pub graph: Graph,
    /// Of each input that is read during a run. Weights, which come after those, are converted once.
    inputs: Vec<Option<Storage>>,
    output: Option<Storage>,
    to_even: bool,
}

/// Whether a layer's result follows from the real values of its inputs, without jumps.
fn computes_on_reals(op: &Op) -> bool {
    use BinaryFunction::{FloorDiv, FloorMod, Rem};
    match op {
        Op::Binary(op) => !matches!(op.function, FloorDiv | FloorMod | Rem),
        Op::Unary(_) | Op::Clamp(_) | Op::Quantize(_) | Op::Dequantize(_) => true,
        Op::Pool2d(_) | Op::Resize(_) | Op::Reduce(_) | Op::ArgReduce(_) | Op::Softmax(_) => true,
        Op::MatMul(_) | Op::Attention(_) | Op::LayerNorm(_) | Op::LocalResponseNorm(_) => true,
        _ => has_weights(op),
    }
}

fn has_weights(op: &Op) -> bool {
    matches!(
        op,
        Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::TransposeConv2d(_) | Op::FullyConnected(_)
    )
}

impl Float32Fallback {
    /// `None` if the layer is of another kind, or has nothing to widen.
    pub fn of(graph: &Graph, layer: &Layer) -> Result<Option<Self>> {
        let is_narrow = |&id| {
            let (info, kind) = (graph.info(id), graph.info(id).data_type());
            info.quantization().is_some() || (kind.is_float() && kind.bits() == 16)
        };
        if !computes_on_reals(&layer.op)
            || !layer.inputs.iter().chain(&layer.outputs).any(is_narrow)
        {
            return Ok(None);
        }
        let widen = |info: &TensorInfo| {
            let storage = Storage::of(info)?;
            let wide = storage.map(|_| TensorInfo::new(DataType::Float32, info.shape()));
            Ok::<_, Error>((storage, wide.unwrap_or_else(|| info.clone())))
        };
        let (mut builder, mut ids, mut inputs) = (GraphBuilder::new(), Vec::new(), Vec::new());
        let weighted = has_weights(&layer.op);
        for &id in &layer.inputs[..if weighted { 1 } else { layer.inputs.len() }] {
            let (storage, info) = widen(graph.info(id))?;
            ids.push(builder.input("input", info)?);
            inputs.push(storage);
        }
        if weighted {
            for (info, data) in float_parameters(graph, layer)? {
                ids.push(builder.shared_constant("weights", info, data)?);
            }
        }
        let (op, to_even) = match &layer.op {
            Op::Quantize(op) => (Clamp::new().into(), op.rounding == Rounding::ToEven),
            Op::Dequantize(_) => (Clamp::new().into(), false),
            op => (op.clone(), false),
        };
        let (output, info) = widen(graph.info(layer.outputs[0]))?;
        let results = builder.add_declared(op, &ids, vec![info]).map_err(|_| {
            Error::unsupported("its types have no kernel, and do not fit in float32")
        })?;
        Ok(Some(Self { graph: builder.finish(&results)?, inputs, output, to_even }))
    }

    /// How many of the layer's inputs are read during a run.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// Whether the results are rounded to integers.
    pub fn is_quantized(&self) -> bool {
        matches!(self.output, Some(Storage::Bytes(_) | Storage::Shorts(_)))
    }

    /// The layer's own step, around that of its twin.
    pub fn wrap(&self, machine: &Machine, step: Box<dyn Step>) -> Box<dyn Step> {
        let mut used = 0;
        let convert = |storage: &Option<Storage>, id, used: &mut usize| {
            let count = self.graph.info(id).element_count();
            storage.map(|storage| Converted::new(machine, storage, count, used))
        };
        let inputs = self.inputs.iter().zip(self.graph.inputs());
        let inputs = inputs.map(|(storage, &id)| convert(storage, id, &mut used)).collect();
        let inputs_end = used;
        let output = convert(&self.output, self.graph.outputs()[0], &mut used);
        Box::new(Widened { step, inputs, output, to_even: self.to_even, ends: [inputs_end, used] })
    }
}
