//! `Clamp`, which is also the ReLU family.

use tenon_plugin::graph::layers::Bounds;
use tenon_plugin::{Host, Result, Run, Workload};

/// How many elements one parallel task computes.
const GRAIN: usize = 16384;

pub struct Clamp {
    pub host: Host,
    pub bounds: Bounds,
}

impl Workload for Clamp {
    fn run(&self, run: Run<'_>) -> Result<()> {
        let input = run.inputs[0].as_slice::<f32>();
        let output = run.outputs[0].as_mut_slice::<f32>();
        self.host.parallel_chunks(output, GRAIN, |task, chunk| {
            for (y, x) in chunk.iter_mut().zip(&input[task * GRAIN..]) {
                *y = x.clamp(self.bounds.min, self.bounds.max);
            }
        });
        Ok(())
    }
}
