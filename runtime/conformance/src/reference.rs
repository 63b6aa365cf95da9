//! What `CpuRef` makes of a case, and of cases near it.

use tenon::graph::{Graph, GraphBuilder, Layer, Op};
use tenon::{DataType, LoadOptions, Pass, Result, Runtime, Tensor, TensorInfo};

use crate::numbers;

/// The value of each tensor of a graph, by its index.
pub(crate) type Values = Vec<Option<Tensor>>;

pub(crate) fn pick(values: &Values, ids: &[tenon::graph::TensorId]) -> Vec<Tensor> {
    ids.iter().filter_map(|id| values[id.index()].clone()).collect()
}

/// The graph's inputs and constants.
pub(crate) fn given(graph: &Graph, inputs: &[Tensor]) -> Values {
    let constants = graph.operands().iter().map(|operand| operand.value().ok()??.to_tensor().ok());
    let mut values = Vec::from_iter(constants);
    graph.inputs().iter().zip(inputs).for_each(|(id, x)| values[id.index()] = Some(x.clone()));
    values
}

/// Computes the missing `values`, layer by layer. `pass_on` gets each result with its layer and its
/// output index, and returns the tensor that later layers read.
pub(crate) fn complete(
    runtime: &Runtime,
    graph: &Graph,
    mut values: Values,
    mut pass_on: impl FnMut(&Layer, usize, Tensor) -> Tensor,
) -> Result<Values> {
    for layer in graph.layers() {
        let infos = layer.outputs.iter().map(|&id| graph.info(id).clone()).collect();
        let results = run(runtime, &layer.op, &pick(&values, &layer.inputs), infos)?;
        for (place, (id, result)) in layer.outputs.iter().zip(results).enumerate() {
            values[id.index()] = Some(pass_on(layer, place, result));
        }
    }
    Ok(values)
}

fn run(
    runtime: &Runtime,
    op: &Op,
    inputs: &[Tensor],
    outputs: Vec<TensorInfo>,
) -> Result<Vec<Tensor>> {
    let mut builder = GraphBuilder::new();
    let ids = inputs.iter().map(|input| builder.input("", input.info().clone()));
    let ids = ids.collect::<Result<Vec<_>, _>>()?;
    let outputs = builder.add_declared(op.clone(), &ids, outputs)?;
    let options = LoadOptions::new().backends(["CpuRef"]).disable_passes(Pass::ALL.iter().copied());
    let network = runtime.load_with(builder.finish(&outputs)?, &options)?;
    network.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))
}

/// The result of a layer with one quantized output before it is rounded, in stored units.
pub(crate) fn unrounded(
    runtime: &Runtime,
    op: &Op,
    operands: &[Tensor],
    output: &TensorInfo,
) -> Option<Vec<f64>> {
    let wide = |shape: &[usize]| TensorInfo::new(DataType::Float64, shape);
    let has_bias = matches!(
        op,
        Op::Conv2d(_)
            | Op::DepthwiseConv2d(_)
            | Op::TransposeConv2d(_)
            | Op::Conv3d(_)
            | Op::FullyConnected(_)
    );
    let mut reals = Vec::new();
    for (place, operand) in operands.iter().enumerate() {
        let (info, mut values) = (operand.info(), numbers::stored(&operand.view()));
        if has_bias && place == 2 {
            let (input, _) = operands[0].info().uniform_quantization()?;
            let weights = operands[1].info().quantization()?.scales().iter().cycle();
            values
                .iter_mut()
                .zip(weights)
                .for_each(|(x, &w)| *x *= f64::from(input) * f64::from(w));
        } else if info.quantization().is_some() {
            let scales = numbers::scales(info)?;
            (0..).zip(&mut values).for_each(|(at, x)| *x = (*x - scales(at).1) * scales(at).0);
        } else if !info.data_type().is_float() {
            reals.push(operand.clone());
            continue;
        }
        reals.push(numbers::from_stored(&wide(info.shape()), &values));
    }
    let result = match op {
        Op::Quantize(_) => reals.remove(0),
        _ => run(runtime, op, &reals, vec![wide(output.shape())]).ok()?.remove(0),
    };
    let (scales, range) = (numbers::scales(output)?, output.data_type().integer_range()?);
    let store = |(at, real): (usize, f64)| {
        (real / scales(at).0 + scales(at).1).clamp(*range.start() as f64, *range.end() as f64)
    };
    Some(numbers::stored(&result.view()).into_iter().enumerate().map(store).collect())
}
