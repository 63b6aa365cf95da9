//! The exact product of two 8-bit tensors that are both known only during a run.
//!
//! Floats hold a sum of 256 such products exactly. So the depth is cut into blocks, which become
//! one more batch axis of a float `MatMul`, and the blocks' sums are added as integers.

use tenon_plugin::graph::{DataType, GraphBuilder, TensorInfo, layers};
use tenon_plugin::{Error, Result};

use super::generic::{ComputeType, Operand};
use super::matmul::{MatMul, Shapes};
use super::post_ops::PostOps;
use super::{Buffers, Inputs, Step};
use crate::gemm::MAX_INT8_DEPTH;
use crate::machine::Machine;
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};

const MAX_BLOCK_DEPTH: usize = 256;

pub struct IntegerMatMul {
    matmul: MatMul,
    types: [DataType; 2],
    zero_points: [Operand; 2],
    /// Rows, depth and columns.
    sizes: [usize; 3],
    blocks: usize,
    /// The depth of a block. The last block is padded with zeros.
    block: usize,
    /// The bytes of both operands and the sums as floats, of a row's zero points, and of the
    /// scratch memory of the `MatMul`.
    parts: [usize; 5],
}

impl IntegerMatMul {
    pub fn new(machine: &Machine, inputs: &[&TensorInfo]) -> Result<Self> {
        let leading = inputs[0].rank() - 2;
        let [rows, depth] = [0, 1].map(|axis| inputs[0].shape()[leading + axis]);
        let (columns, blocks) = (inputs[1].shape()[leading + 1], depth.div_ceil(MAX_BLOCK_DEPTH));
        if depth > MAX_INT8_DEPTH {
            return Err(Error::unsupported("its sums could overflow 32 bits"));
        }
        let block = depth.div_ceil(blocks);
        let mut builder = GraphBuilder::new();
        let mut floats = |info: &TensorInfo, matrix: [usize; 2]| {
            let shape = [&info.shape()[..leading], &[blocks], &matrix].concat();
            builder.input("operand", TensorInfo::new(DataType::Float32, shape))
        };
        let (a, b) = (floats(inputs[0], [rows, block])?, floats(inputs[1], [block, columns])?);
        let op = layers::MatMul::new();
        let sums = builder.add(op.clone(), &[a, b])?;
        let graph = builder.finish(&[sums])?;
        let shapes = Shapes::new(&graph, &graph.layers()[0], &op)?;
        let matmul = MatMul::new(machine, shapes, PostOps::default());
        let [a, b, sums] = [a, b, sums].map(|id| graph.info(id).byte_size());
        Ok(Self {
            parts: [a, b, sums, 4 * block.max(columns), matmul.scratch_size()],
            matmul,
            types: [0, 1].map(|side| inputs[side].data_type()),
            zero_points: [0, 1].map(|side| Operand::new(inputs[side + 2], inputs[side])),
            sizes: [rows, depth, columns],
            blocks,
            block,
        })
    }

    /// Writes an operand's elements from `first` on, minus their zero points.
    fn subtract_zero_points(
        &self,
        inputs: Inputs,
        side: usize,
        first: usize,
        [values, zeros]: [&mut [f32]; 2],
    ) {
        f32::load(self.types[side], &inputs(side)[first..], values);
        self.zero_points[side].load(inputs(side + 2), first, &mut zeros[..values.len()]);
        values.iter_mut().zip(zeros).for_each(|(value, zero)| *value -= *zero);
    }

    fn convert_operands(&self, inputs: Inputs, [a, b, zeros]: [&mut [f32]; 3]) {
        let (Self { blocks, block, .. }, [rows, depth, columns]) = (self, self.sizes);
        for (index, values) in a.chunks_mut(*block).enumerate() {
            let (row, start) =
                (index / (blocks * rows) * rows + index % rows, index / rows % blocks * block);
            let (real, padding) = values.split_at_mut(depth.saturating_sub(start).min(*block));
            self.subtract_zero_points(inputs, 0, row * depth + start.min(depth), [real, zeros]);
            padding.fill(0.0);
        }
        for (matrix, values) in b.chunks_mut(blocks * block * columns).enumerate() {
            let (real, padding) = values.split_at_mut(depth * columns);
            for (row, values) in (matrix * depth..).zip(real.chunks_mut(columns)) {
                self.subtract_zero_points(inputs, 1, row * columns, [values, zeros]);
            }
            padding.fill(0.0);
        }
    }
}

impl Step for IntegerMatMul {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts)
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let [a, b, sums, zeros, scratch] = split_scratch(buffers.scratch, self.parts);
        self.convert_operands(buffers.inputs, [&mut *a, &mut *b, zeros].map(elements_mut));
        let (inputs, more_outputs) = (&|side| [&*a, &*b][side], Default::default());
        self.matmul.run(machine, Buffers { inputs, output: sums, more_outputs, scratch })?;
        let size = self.sizes[0] * self.sizes[2];
        let matrices = elements_mut::<i32>(buffers.output).chunks_mut(size);
        for (totals, sums) in matrices.zip(elements::<f32>(sums).chunks(self.blocks * size)) {
            totals.fill(0);
            for block in sums.chunks(size) {
                totals.iter_mut().zip(block).for_each(|(total, &sum)| *total += sum as i32);
            }
        }
        Ok(())
    }
}
