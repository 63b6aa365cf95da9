//! Quantization by a tensor's own range, and the integer GEMM that follows it.

use tenon_plugin::graph::{DataType, Granularity, Graph, Layer, Quantization, TensorInfo};
use tenon_plugin::{Error, Result};

use super::elementwise::unclamped;
use super::{Buffers, Step};
use crate::codec::Codec;
use crate::gemm::Conv;
use crate::kernels::{Quant8, Reduction};
use crate::machine::{Machine, Workers};
use crate::memory::{CACHE_LINE, elements, elements_mut};
use crate::weights::{View, Weights};

pub struct DynamicQuantize {
    /// The elements that one task takes.
    chunk: usize,
    chunks: usize,
    workers: Workers,
}

impl DynamicQuantize {
    pub fn new(machine: &Machine, count: usize) -> Self {
        let threads = machine.threads_for(2 * count / machine.lanes);
        let chunk = count.div_ceil(threads).next_multiple_of(CACHE_LINE).min(machine.caches.l1 / 8);
        Self { chunk, chunks: count.div_ceil(chunk), workers: machine.workers(threads, 0) }
    }
}

impl Step for DynamicQuantize {
    fn scratch_size(&self) -> usize {
        8 * self.chunks
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [scale_output, zero_output, _], scratch } =
            buffers;
        let (kernels, values) = (&*machine.kernels, elements::<f32>(inputs(0)));
        let chunk =
            |index: usize| &values[index * self.chunk..values.len().min((index + 1) * self.chunk)];
        self.workers.run_chunks(machine, (scratch, 8), &mut [], |index, extremes, _| {
            let found = [Reduction::Min, Reduction::Max]
                .map(|reduction| kernels.reduce(reduction, chunk(index)));
            elements_mut(extremes).copy_from_slice(&found);
        });
        let least = kernels.reduce(Reduction::Min, elements(scratch)).clamp(f32::NEG_INFINITY, 0.0);
        let greatest = kernels.reduce(Reduction::Max, elements(scratch)).clamp(0.0, f32::INFINITY);
        let scale = Some((greatest - least) / 255.0).filter(|&scale| scale != 0.0).unwrap_or(1.0);
        let zero_point = (-least / scale).round_ties_even() as u8;
        (elements_mut(scale_output)[0], zero_output[0]) = (scale, zero_point);

        let bytes = Quant8 { signed: false, scale, zero_point: zero_point.into() };
        let sink = unclamped(Codec::Bytes(bytes)).ties_to_even(true);
        self.workers.run_chunks(machine, (output, self.chunk), &mut [], |index, output, _| {
            sink.encode(kernels, chunk(index), output);
        });
        Ok(())
    }
}

/// An `IntegerMatMul` by one constant matrix, as a fully connected layer.
pub fn integer_matmul_conv(graph: &Graph, layer: &Layer) -> Result<Conv> {
    let [a, b, a_zero, b_zero] = [0, 1, 2, 3].map(|place| graph.operand(layer.inputs[place]));
    let [depth, filters] = [2, 1].map(|back| b.info.shape()[b.info.rank() - back]);
    let (Some(data), Some(zeros)) = (&b.constant, &b_zero.constant) else {
        return Err(Error::unsupported(
            "its second operand and that one's zero point must be constant",
        ));
    };
    if b.info.element_count() != depth * filters || a_zero.info.element_count() != 1 {
        return Err(Error::unsupported(
            "it needs one matrix of weights, and one zero point for the rest",
        ));
    }
    let info = TensorInfo::new(b.info.data_type(), [filters, depth]);
    let mut weights = Weights { info, data: data.clone(), view: View::Columns };
    let zero_points = zeros.bytes()?.iter().cycle().take(filters).map(|&byte| weights.value(byte));
    let quantization =
        Quantization::new(Granularity::Axis(0), vec![1.0; filters], zero_points.collect());
    weights.info = weights.info.with_quantization(quantization);
    let input = Quant8 { signed: a.info.data_type() == DataType::Int8, scale: 1.0, zero_point: 0 };
    Conv::bare_gemm(a.info.element_count() / depth, Codec::Bytes(input), weights)
}
