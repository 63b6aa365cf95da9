//! Recognises norms and GELU whose steps a QDQ quantizer has separated by roundings.
//!
//! Such a quantizer makes integer layers of the additions and products, and leaves the root or the
//! error function in floats. The steps between two quantized tensors are copied without their
//! roundings, and the passes are run on that copy. If one norm or GELU comes out, it is a *fusion*.
//! Placement decides whether to use it, since a backend may want the integer steps.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tenon_graph::layers::{BinaryFunction, Dequantize, Quantize, UnaryFunction};
use tenon_graph::{
    DataType, Graph, GraphBuilder, Layer, Op, Operand, Tensor, TensorId, read_integer,
};

use super::quantized::is_plain_rounding;
use super::{Folder, Pass, simplify};

/// TensorFlow's layer norm has the most steps: 12, each of which may need two conversions.
const MAX_STEPS: usize = 36;

pub(crate) struct Fusion {
    /// The layers that it replaces.
    pub layers: Vec<usize>,
    pub input: TensorId,
    pub output: TensorId,
    /// The fused layer, with a `Dequantize` and a `Quantize` if it computes in floats.
    pub graph: Graph,
    /// The index of the fused layer in `graph`.
    pub fused: usize,
}

impl Fusion {
    /// Whether the layer does more than change a tensor's quantization.
    pub fn computes(layer: &Layer) -> bool {
        !matches!(layer.op, Op::Quantize(_) | Op::Dequantize(_))
    }
}

/// No two fusions share a layer.
pub(crate) fn fusions_across_rounding(
    graph: &Graph,
    disabled: &[Pass],
    folder: &mut dyn Folder,
) -> Vec<Fusion> {
    let layers = graph.layers();
    if disabled.contains(&Pass::Quantized)
        || !layers.iter().any(|layer| matches!(layer.op, Op::Quantize(_)))
        || !layers.iter().any(|layer| is_float_core(graph, layer))
    {
        return Vec::new();
    }
    let mut search = Search {
        graph,
        uses: graph.use_counts(),
        readers: vec![Vec::new(); graph.operands().len()],
        is_fused: vec![false; layers.len()],
    };
    for (index, layer) in layers.iter().enumerate().filter(|(_, layer)| is_step(layer)) {
        search.variables(layer).for_each(|id| search.readers[id.index()].push(index));
    }
    let mut fusions = Vec::new();
    for &input in graph.inputs().iter().chain(layers.iter().flat_map(|layer| &layer.outputs)) {
        if graph.info(input).uniform_quantization().is_none() {
            continue;
        }
        // The longest stretch comes first, so that a norm gets its scale and its bias.
        let steps = search.steps_from(input);
        let fusion = (1..=steps.len())
            .rev()
            .find_map(|count| search.fuse(input, &steps[..count], disabled, folder));
        if let Some(fusion) = fusion {
            fusion.layers.iter().for_each(|&layer| search.is_fused[layer] = true);
            fusions.push(fusion);
        }
    }
    fusions
}

fn is_step(layer: &Layer) -> bool {
    matches!(layer.op, Op::Unary(_) | Op::Binary(_) | Op::Reduce(_)) || !Fusion::computes(layer)
}

/// Whether the layer may be the heart of a norm or a GELU, and is in floats. A pattern that is in
/// integers throughout must stay so.
fn is_float_core(graph: &Graph, layer: &Layer) -> bool {
    use UnaryFunction::{Erf, Rsqrt, Sqrt, Tanh};
    let is_core = match &layer.op {
        Op::Unary(unary) => matches!(unary.function, Sqrt | Rsqrt | Erf | Tanh),
        Op::Binary(binary) => binary.function == BinaryFunction::Pow,
        _ => false,
    };
    is_core && graph.info(layer.outputs[0]).data_type() == DataType::Float32
}

struct Search<'a> {
    graph: &'a Graph,
    uses: Vec<usize>,
    /// By tensor: the steps that read it.
    readers: Vec<Vec<usize>>,
    /// By layer.
    is_fused: Vec<bool>,
}

impl<'a> Search<'a> {
    fn layer(&self, index: usize) -> &'a Layer {
        &self.graph.layers()[index]
    }

    /// The layer's inputs that are not constant.
    fn variables(&self, layer: &'a Layer) -> impl Iterator<Item = TensorId> + use<'a> {
        let graph = self.graph;
        layer.inputs.iter().copied().filter(move |&id| graph.operand(id).constant.is_none())
    }

    /// The first steps that depend on `input` alone, ascending.
    fn steps_from(&self, input: TensorId) -> Vec<usize> {
        let (mut steps, mut known) = (Vec::new(), vec![input]);
        let mut pending = BTreeSet::from_iter(self.readers[input.index()].iter().copied());
        while let Some(index) = pending.pop_first().filter(|_| steps.len() < MAX_STEPS) {
            let layer = self.layer(index);
            if !self.is_fused[index] && self.variables(layer).all(|id| known.contains(&id)) {
                steps.push(index);
                known.push(layer.outputs[0]);
                pending.extend(&self.readers[layer.outputs[0].index()]);
            }
        }
        steps
    }

    /// The fusion that ends with the last of `steps`, if there is one.
    fn fuse(
        &self,
        input: TensorId,
        steps: &[usize],
        disabled: &[Pass],
        folder: &mut dyn Folder,
    ) -> Option<Fusion> {
        let output = self.layer(*steps.last()?).outputs[0];
        let (from, to) = (self.graph.info(input), self.graph.info(output));
        to.uniform_quantization().filter(|_| from.shape() == to.shape())?;

        // Going backwards leaves out the steps that the output does not need.
        let mut reads = HashMap::from_iter([(output, self.uses[output.index()])]);
        let (mut needed, mut layers, mut input_readers) = (Vec::new(), Vec::new(), 0);
        for &index in steps.iter().rev() {
            let layer = self.layer(index);
            let Some(&count) = reads.get(&layer.outputs[0]) else { continue };
            let opens = matches!(layer.op, Op::Dequantize(_)) && layer.inputs[0] == input;
            if count == self.uses[layer.outputs[0].index()] {
                layers.push(index);
            } else if !opens {
                return None;
            }
            let direct = self.variables(layer).filter(|&id| id == input).count();
            input_readers += if opens { count } else { direct };
            self.variables(layer).for_each(|id| *reads.entry(id).or_default() += 1);
            needed.push(layer);
        }
        needed.reverse();
        // Each pattern reads its input twice. A rounding before that is no part of the pattern.
        if input_readers < 2 || !needed.iter().any(|layer| is_float_core(self.graph, layer)) {
            return None;
        }
        if !self.rounds_plainly(&needed) {
            return None;
        }

        let graph = simplify(self.unrounded(input, &needed)?, disabled, folder).ok()?;
        let mut computing = graph.layers().iter().enumerate().filter(|it| Fusion::computes(it.1));
        let (fused, layer) = computing.next().filter(|_| computing.next().is_none())?;
        let is_whole = match &layer.op {
            Op::LayerNorm(_) => true,
            Op::Unary(it) => matches!(it.function, UnaryFunction::Gelu | UnaryFunction::GeluTanh),
            _ => false,
        };
        is_whole.then_some(Fusion { layers, input, output, graph, fused })
    }

    /// Whether no rounding between `steps` may stand for an activation.
    fn rounds_plainly(&self, steps: &[&Layer]) -> bool {
        let sources = steps.iter().flat_map(|layer| &*layer.sources).map(|node| &*node.name);
        let nodes = steps.iter().map(|layer| &*layer.name).chain(sources);
        let between = steps.iter().rev().skip(1).map(|layer| self.graph.operand(layer.outputs[0]));
        between
            .filter(|tensor| tensor.info.quantization().is_some())
            .all(|tensor| is_plain_rounding(&tensor.name, nodes.clone()))
    }

    /// `steps` in floats, with only their input and their output quantized.
    fn unrounded(&self, input: TensorId, steps: &[&Layer]) -> Option<Graph> {
        let (first, last, mut builder) = (steps.first()?, steps.last()?, GraphBuilder::new());
        let Operand { name, info, .. } = self.graph.operand(input).clone();
        let stored = builder.input(name, info).ok()?;
        builder.set_sources(first.sources.clone()).name_layers(first.name.clone());
        let mut reals =
            HashMap::from_iter([(input, builder.add(Dequantize::new(), &[stored]).ok()?)]);
        // The sources of a rounding pass to the next step.
        let mut inherited = Vec::new();
        for layer in steps {
            let real = if Fusion::computes(layer) {
                let sources = layer.sources.iter().cloned().chain(inherited.drain(..)).collect();
                builder.set_sources(sources).name_layers(layer.name.clone());
                let operand = |id: &TensorId| match reals.get(id) {
                    Some(&real) => Some(real),
                    None => real_constant(&mut builder, self.graph.operand(*id)),
                };
                let inputs = layer.inputs.iter().map(operand).collect::<Option<Vec<_>>>()?;
                builder.add(layer.op.clone(), &inputs).ok()?
            } else {
                inherited.extend(layer.sources.iter().cloned());
                *reals.get(&layer.inputs[0])?
            };
            reals.insert(layer.outputs[0], real);
        }
        let op = if Fusion::computes(last) { Quantize::new().into() } else { last.op.clone() };
        let Operand { name, info, .. } = self.graph.operand(last.outputs[0]).clone();
        let (real, sources) = (reals[&last.outputs[0]], last.sources.clone());
        let output = builder.add_named(last.name.clone(), sources, op, &[real], [(name, info)]);
        let output = output.ok()?[0];
        builder.finish(&[output]).ok()
    }
}

/// Adds the real values of a constant.
fn real_constant(builder: &mut GraphBuilder, operand: &Operand) -> Option<TensorId> {
    let Operand { name, info, constant, .. } = operand;
    let data = constant.as_ref()?;
    if let Some((scale, zero_point)) = info.uniform_quantization()
        && info.element_count() == 1
    {
        let stored = read_integer(info.data_type(), data.load().ok()?.bytes().ok()?, 0);
        let real = stored.saturating_sub(zero_point.into()) as f32 * scale;
        // The patterns need these two exactly, and quantizing may have moved them by a step.
        let is_near = |exact: &f32| (real - exact).abs() <= scale.min(exact / 128.0);
        let real = [0.5, 1.0].into_iter().find(is_near).unwrap_or(real);
        return builder.constant(Tensor::from_slice(info.shape(), &[real]).ok()?).ok();
    }
    let copy = builder.shared_constant(name.clone(), info.clone(), data.clone()).ok()?;
    if info.quantization().is_none() {
        Some(copy)
    } else {
        builder.add(Dequantize::new(), &[copy]).ok()
    }
}
