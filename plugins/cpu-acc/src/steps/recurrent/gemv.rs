//! The product of float weights with a single sample, which a recurrent layer takes at every step.

use std::sync::Arc;

use tenon_plugin::Result;

use crate::gemm::Conv;
use crate::kernels::{FloatMode, GEMV_VECTORS};
use crate::machine::{Machine, Workers};
use crate::memory::{elements, elements_mut};
use crate::weight_cache::{Packed, WeightCache};

pub struct Gemv {
    /// Panels of `[depth, width]`.
    panels: Arc<Packed>,
    /// Padded to whole panels.
    bias: Vec<f32>,
    width: usize,
    /// The panels that one task takes.
    share: usize,
    workers: Workers,
}

impl Gemv {
    /// `conv` is a float32 GEMM of one row, without bounds.
    pub fn new(machine: &Machine, cache: &WeightCache, conv: &Conv) -> Result<Self> {
        let (filters, depth, width) = (conv.filters, conv.channels, GEMV_VECTORS * machine.lanes);
        let count = filters.div_ceil(width);
        let layout = ("gemv", &[filters, width][..]);
        let panels = cache.get::<f32>(
            machine,
            &conv.weights,
            layout,
            count * width * depth,
            |weights, packed| {
                for (index, panel) in packed.chunks_mut(width * depth).enumerate() {
                    let rows = weights.filters(index * width..filters.min((index + 1) * width));
                    for (lane, row) in elements::<f32>(&rows).chunks(depth).enumerate() {
                        panel[lane..]
                            .iter_mut()
                            .step_by(width)
                            .zip(row)
                            .for_each(|(to, from)| *to = *from);
                    }
                }
            },
        )?;
        let mut bias = vec![0.0; count * width];
        if let Some(given) = &conv.bias {
            bias[..filters].copy_from_slice(elements(given.bytes()?));
        }
        // Threads meet after every step, which repays only half as well as one long loop.
        let threads = machine.threads_for(filters * depth / machine.lanes / 2);
        let (share, workers) = (count.div_ceil(threads), machine.workers(threads, 0));
        Ok(Self { panels, bias, width, share, workers })
    }

    /// Steps should take turns at going `backwards`. Each then starts with the panels that the step
    /// before it has left in the cache.
    pub fn run(&self, machine: &Machine, input: &[f32], output: &mut [u8], backwards: bool) {
        let (panels, width, size) =
            (self.panels.words::<f32>(), self.width, self.width * input.len());
        let chunks = (output, 4 * self.share * width);
        self.workers.run_chunks(machine, chunks, &mut [], |task, output, _| {
            let _mode = FloatMode::flushing();
            let multiply = |(index, output): (usize, &mut [f32])| {
                let index = task * self.share + index;
                let (panel, bias) =
                    (&panels[index * size..][..size], &self.bias[index * width..][..width]);
                machine.kernels.gemv(panel, bias, input, output);
            };
            let parts = elements_mut(output).chunks_mut(width).enumerate();
            if backwards { parts.rev().for_each(multiply) } else { parts.for_each(multiply) }
        });
    }
}
