//! Faults of arithmetic and geometry: a layer is replaced by layers that are nearly the same.

use tenon_plugin::Optimization;
use tenon_plugin::graph::layers::{BinaryFunction, Bounds, Cast, Dequantize, Quantize, Rounding};
use tenon_plugin::graph::{
    DataType, Graph, GraphBuilder, Op, Result, Tensor, TensorId, TensorInfo,
};

/// One layer, with its inputs in a new graph.
struct Rewrite {
    builder: GraphBuilder,
    op: Op,
    inputs: Vec<TensorId>,
    outputs: Vec<TensorInfo>,
}

pub fn optimize(fault: &str, graph: &Graph) -> Optimization {
    let mut optimization = Optimization::default();
    for (index, layer) in graph.layers().iter().enumerate() {
        if fault == "second-thoughts" {
            optimization.hand_back(&[index], "it would be slow here");
        } else if let Ok(Some(replacement)) = replace(fault, graph, index) {
            optimization.substitute(&[index], replacement, &layer.inputs, &layer.outputs);
        }
    }
    optimization
}

fn replace(fault: &str, graph: &Graph, index: usize) -> Result<Option<Graph>> {
    let (layer, mut builder) = (&graph.layers()[index], GraphBuilder::new());
    let inputs = layer.inputs.iter().map(|&id| builder.input("", graph.info(id).clone()));
    let inputs = inputs.collect::<Result<_>>()?;
    let outputs = layer.outputs.iter().map(|&id| graph.info(id).clone()).collect();
    let mut rewrite = Rewrite { builder, op: layer.op.clone(), inputs, outputs };
    let first = layer.inputs[0];
    match (fault, &mut rewrite.op) {
        ("padding" | "two-faults", Op::Conv2d(op)) if op.pads_before[1] > 0 => {
            op.pads_before[1] -= 1;
            op.pads_after[1] += 1;
        }
        ("two-faults", Op::Conv2d(op)) => op.activation.max = f32::INFINITY,
        ("long-rows", Op::Softmax(op)) if graph.info(first).shape()[op.axis] > 3000 => {
            op.beta = 2.0
        }
        ("narrow-bias", Op::FullyConnected(_)) if layer.inputs.len() == 3 => {
            let Some(bias) = graph.operand(layer.inputs[2]).value()? else { return Ok(None) };
            let mut bias = bias.to_tensor()?;
            if bias.info().data_type() == DataType::Int32 {
                for bytes in bias.bytes_mut().as_chunks_mut().0 {
                    *bytes = i32::from_ne_bytes(*bytes).clamp(-(1 << 28), 1 << 28).to_ne_bytes();
                }
            }
            rewrite.inputs[2] = rewrite.builder.constant(bias)?;
        }
        ("ignored-attribute", Op::Pool2d(op)) => op.count_padding = false,
        ("ties", Op::Quantize(op)) => op.rounding = Rounding::ToEven,
        ("swapped-operands", Op::Binary(_)) if graph.operand(first).constant.is_some() => {
            rewrite.inputs.reverse();
        }
        // As if it had been fused into the layer before, as a ReLU.
        ("fusion", Op::Clamp(op)) if graph.producers()[first.index()].is_some() => {
            op.bounds = Bounds { max: f32::INFINITY, ..op.bounds };
        }
        ("truncation", Op::Binary(_)) => return rewrite.lowered(0.499),
        ("biased-rounding", Op::Binary(_)) => return rewrite.lowered(0.08),
        ("float16", _) => return rewrite.in_float16(),
        _ => return Ok(None),
    }
    let outputs = rewrite.builder.add_declared(rewrite.op, &rewrite.inputs, rewrite.outputs)?;
    rewrite.builder.finish(&outputs).map(Some)
}

impl Rewrite {
    /// Takes a part of a step off a quantized result before it is rounded.
    fn lowered(mut self, steps: f64) -> Result<Option<Graph>> {
        let (b, output) = (&mut self.builder, &self.outputs[0]);
        let Some((scale, _)) = output.uniform_quantization() else { return Ok(None) };
        let reals =
            self.inputs.iter().map(|&x| b.add_as(Dequantize::new(), &[x], DataType::Float64, None));
        let reals = reals.collect::<Result<Vec<_>>>()?;
        let result = b.add(self.op, &reals)?;
        let part = Tensor::from_slice(vec![1; output.rank()], &[f64::from(scale) * steps])?;
        let part = b.constant(part)?;
        let lowered = b.add(BinaryFunction::Sub, &[result, part])?;
        let outputs = b.add_declared(Quantize::new(), &[lowered], self.outputs)?;
        self.builder.finish(&outputs).map(Some)
    }

    fn in_float16(mut self) -> Result<Option<Graph>> {
        let b = &mut self.builder;
        let narrow = |info: &TensorInfo| match info.data_type() {
            DataType::Float32 => TensorInfo::new(DataType::Float16, info.shape()),
            _ => info.clone(),
        };
        let cast =
            |b: &mut GraphBuilder, x, to| Ok(b.add_declared(Cast::new(), &[x], vec![to])?[0]);
        let inputs = self.inputs.iter().map(|&x| cast(b, x, narrow(b.info(x))));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let results =
            b.add_declared(self.op, &inputs, self.outputs.iter().map(narrow).collect())?;
        let outputs = results.into_iter().zip(self.outputs).map(|(y, info)| cast(b, y, info));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        self.builder.finish(&outputs).map(Some)
    }
}
