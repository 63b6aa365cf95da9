//! The float32 fallback's weights and bias. These floats exist only while they are being packed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use half::f16;
use half::slice::HalfFloatSliceExt;
use tenon_plugin::graph::{
    Constant, DataType, Granularity, Graph, Layer, LoadedQuantization, Op, Quantization, Tensor,
    TensorInfo, read_integer,
};
use tenon_plugin::{Error, Result};

use super::storage::SCALES;
use crate::memory::{elements, elements_mut};
use crate::steps::generic::ComputeType;

/// The layer's inputs after the first, as real values.
pub fn float_parameters(graph: &Graph, layer: &Layer) -> Result<Vec<(TensorInfo, Constant)>> {
    let mut infos = Vec::from_iter(layer.inputs[1..].iter().map(|&id| graph.info(id).clone()));
    if let Some(quantization) = infos[0].quantization()
        && let Some((input_scale, _)) = graph.info(layer.inputs[0]).uniform_quantization()
    {
        if !quantization.scales().iter().all(|scale| SCALES.contains(scale)) {
            return Err(Error::unsupported("its weights' scales must lie between 1e-15 and 1e10"));
        }
        let scales = effective_scales(graph, layer, quantization.scales());
        let steps = Vec::from_iter(scales.iter().map(|scale| scale * input_scale));
        let zeros = quantization.zero_points().to_vec();
        let weights = Quantization::new(quantization.granularity(), scales, zeros);
        infos[0] = infos[0].clone().with_quantization(weights);
        if let Some(bias) = infos.get_mut(1) {
            let granularity =
                if steps.len() == 1 { Granularity::Tensor } else { Granularity::Axis(0) };
            let zeros = vec![0; steps.len()];
            *bias = bias.clone().with_quantization(Quantization::new(granularity, steps, zeros));
        }
    }
    let parameter = |(&id, info)| match &graph.operand(id).constant {
        Some(data) => Ok(floats(info, data.clone())),
        None => Err(Error::unsupported("its weights and bias must be constant")),
    };
    layer.inputs[1..].iter().zip(infos).map(parameter).collect()
}

/// TFLite scales the 64-bit sums of an `int16` convolution by only 15 bits of the factor, which can
/// move a result by a whole step. These scales make the same factor.
fn effective_scales(graph: &Graph, layer: &Layer, scales: &[f32]) -> Vec<f32> {
    let [input, output] = [layer.inputs[0], layer.outputs[0]].map(|id| graph.info(id));
    let has_wide_sums = input.data_type() == DataType::Int16
        && !matches!(layer.op, Op::FullyConnected(_))
        && layer.inputs.get(2).is_none_or(|&id| graph.info(id).data_type() == DataType::Int64);
    let scale = |info: &TensorInfo| info.uniform_quantization().map_or(1.0, |it| f64::from(it.0));
    let shortened = |&weight: &f32| {
        let factor = scale(input) * f64::from(weight) / scale(output);
        let unit = f64::from_bits(factor.to_bits() & 0x7ff << 52) / 16384.0;
        let kept = (factor / unit).round().min(32767.0) * unit;
        (f64::from(weight) * kept / factor) as f32
    };
    if has_wide_sums { scales.iter().map(shortened).collect() } else { scales.to_vec() }
}

/// A deferred constant. Its id hashes all that its values depend on, so later plans hit the cache.
pub fn floats(info: TensorInfo, data: Constant) -> (TensorInfo, Constant) {
    let mut identity = DefaultHasher::new();
    let quantization = info.quantization().map(Quantization::identity);
    (data.id(), info.data_type() as u32, info.shape(), quantization).hash(&mut identity);
    let wide = TensorInfo::new(DataType::Float32, info.shape());
    let constant = Constant::deferred(Some(identity.finish()), wide.clone(), move || {
        let mut tensor = Tensor::zeros(TensorInfo::new(DataType::Float32, info.shape()))?;
        let values = elements_mut(tensor.bytes_mut());
        stored_values(info.data_type(), data.load()?.bytes()?, values);
        if let Some(quantization) = info.quantization() {
            dequantize(info.shape(), quantization.granularity(), &quantization.load()?, values);
        }
        Ok(Arc::new(tensor))
    });
    (wide, constant)
}

fn stored_values(data_type: DataType, bytes: &[u8], values: &mut [f32]) {
    if data_type.bits() < 8 {
        for (index, value) in values.iter_mut().enumerate() {
            *value = read_integer(data_type, bytes, index) as f32;
        }
    } else if data_type == DataType::Float16 {
        elements::<f16>(bytes).convert_to_f32_slice(values);
    } else {
        f32::load(data_type, bytes, values);
    }
}

fn dequantize(
    shape: &[usize],
    granularity: Granularity,
    parameters: &LoadedQuantization,
    values: &mut [f32],
) {
    let apply = |run: &mut [f32], group: usize| {
        let (scale, zero) = (parameters.scale(group), parameters.zero_point(group) as f32);
        run.iter_mut().for_each(|x| *x = (*x - zero) * scale);
    };
    let (axis, block) = match granularity {
        Granularity::Axis(axis) => (axis, None),
        Granularity::Block { axis, size } => (axis, Some(size)),
        _ => return apply(values, 0),
    };
    let (size, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    for (outer, slab) in values.chunks_mut(size * inner).enumerate() {
        for (index, run) in slab.chunks_mut(block.unwrap_or(1) * inner).enumerate() {
            let Some(block) = block else {
                apply(run, index);
                continue;
            };
            let first = (outer * size.div_ceil(block) + index) * inner;
            let groups = (first..first + inner).cycle();
            let length = if inner == 1 { run.len() } else { 1 };
            run.chunks_mut(length).zip(groups).for_each(|(part, group)| apply(part, group));
        }
    }
}
