//! `MatMul` of two float tensors, neither of which need be constant.

use tenon_plugin::graph::{DataType, Graph, Layer, layers};
use tenon_plugin::{Error, Result};

use super::post_ops::PostOps;
use super::{Buffers, Step};
use crate::gemm::{DynamicGemm, Panel};
use crate::kernels::transpose;
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements, elements_mut, split_scratch, total_scratch};

/// The shapes of a layer.
pub struct Shapes {
    op: layers::MatMul,
    /// The leading axes of both operands.
    batches: [Vec<usize>; 2],
    /// Rows, depth and columns.
    sizes: [usize; 3],
}

impl Shapes {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::MatMul) -> Result<Self> {
        let [a, b, output] =
            [layer.inputs[0], layer.inputs[1], layer.outputs[0]].map(|id| graph.info(id));
        if a.data_type() != DataType::Float32 {
            return Err(Error::unsupported("it multiplies two variable tensors only in float32"));
        }
        let leading = output.rank() - 2;
        let sizes = [
            output.shape()[leading],
            a.shape()[leading + usize::from(!op.transpose_a)],
            output.shape()[leading + 1],
        ];
        Ok(Self {
            op: op.clone(),
            batches: [a, b].map(|info| info.shape()[..leading].to_vec()),
            sizes,
        })
    }

    fn count(&self) -> usize {
        self.batches[0].iter().zip(&self.batches[1]).map(|(a, b)| a.max(b)).product()
    }

    /// Which matrix of each operand makes matrix `index` of the output.
    fn operands(&self, mut index: usize) -> [usize; 2] {
        let (mut places, mut strides) = ([0; 2], [1; 2]);
        for (&a, &b) in self.batches[0].iter().zip(&self.batches[1]).rev() {
            for (side, size) in [a, b].into_iter().enumerate() {
                places[side] += index % size * strides[side];
                strides[side] *= size;
            }
            index /= a.max(b);
        }
        places
    }
}

pub struct MatMul {
    shapes: Shapes,
    gemm: DynamicGemm,
    /// The bands of each output matrix.
    bands: usize,
    /// How many tasks share a band's panels.
    splits: usize,
    /// The bytes of a packed panel, and of a band of the first operand if it must be transposed.
    parts: [usize; 2],
    post_ops: PostOps,
    workers: Workers,
}

impl MatMul {
    pub fn new(machine: &Machine, shapes: Shapes, post_ops: PostOps) -> Self {
        let (count, [rows, depth, columns]) = (shapes.count(), shapes.sizes);
        // Packing costs about as much as a vector's worth of rows, and each band packs again.
        let factors = [count, rows + machine.lanes, depth + 4, columns.div_ceil(machine.lanes)];
        let threads = machine.threads_for(factors.into_iter().fold(1, usize::saturating_mul) / 2);
        let mut bands = rows.div_ceil((machine.caches.l2 / 8 / depth).clamp(96, 2048));
        let is_uneven = count * bands < 4 * threads && !(count * bands).is_multiple_of(threads);
        if is_uneven && rows > columns {
            bands = bands.next_multiple_of(threads).min(rows);
        }
        let band = rows.div_ceil(bands);
        let gemm = DynamicGemm::new(machine, [band, depth, columns], shapes.op.transpose_b);
        let splits = if is_uneven && rows <= columns { threads.min(gemm.panels.len()) } else { 1 };
        let parts =
            [4 * gemm.panel_words(), if shapes.op.transpose_a { 4 * band * depth } else { 0 }];
        Self {
            shapes,
            gemm,
            bands,
            splits,
            parts,
            post_ops,
            workers: machine.workers(threads, total_scratch(parts)),
        }
    }
}

impl Step for MatMul {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, [height, depth, columns]) = (SharedSlice::new(output), self.shapes.sizes);
        let bands = self.shapes.count() * self.bands;
        self.workers.run(machine, self.splits * bands, scratch, &|task, scratch| {
            let (index, rows) =
                (task % bands / self.bands, share(height, self.bands, task % self.bands));
            let panels =
                &self.gemm.panels[share(self.gemm.panels.len(), self.splits, task / bands)];
            let ([left, right], [packed, transposed]) =
                (self.shapes.operands(index), split_scratch(scratch, self.parts));
            let a = &elements::<u32>(inputs(0))[left * height * depth..];
            let b = &elements(inputs(1))[right * depth * columns..][..depth * columns];
            let (packed, transposed) = (elements_mut(packed), elements_mut(transposed));
            let a = if self.shapes.op.transpose_a {
                transpose((&a[rows.start..], height), (transposed, depth), [depth, rows.len()]);
                &transposed[..rows.len() * depth]
            } else {
                &a[rows.start * depth..rows.end * depth]
            };
            let rows = index * height + rows.start..index * height + rows.end;
            let block = output.skip(4 * rows.start * columns);
            // SAFETY: no two tasks have the same panels of the same rows.
            unsafe {
                for panel in panels {
                    self.gemm.pack(panel, b, packed);
                    self.gemm.multiply(machine, bytemuck::cast_slice(a), (panel, packed), block);
                }
                self.post_ops.apply_to_block(
                    machine,
                    inputs,
                    block,
                    rows,
                    Panel::columns_of(panels),
                );
            }
        });
        Ok(())
    }
}
