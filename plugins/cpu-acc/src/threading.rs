//! Whether a workload as a whole is worth more than one thread.
//!
//! Each step asks only whether it repays a hand-over to a worker that is already waiting. But
//! between calls the workers fall asleep, and a small model's tensors and weights fit in one core's
//! caches. So a run that is over in a few dozen microseconds is fastest on its caller's thread.

use std::borrow::Cow;

use tenon_plugin::graph::{Graph, Layer, Op};

use crate::machine::Machine;

/// The least work that repays waking the workers: about 25 microseconds.
const MIN_PARALLEL_CYCLES: u64 = 100_000;

/// The bytes of weights that reach a core in a cycle.
const WEIGHT_BYTES: u64 = 16;

/// The machine to plan a whole workload for.
pub fn machine_for<'a>(machine: &'a Machine, graph: &Graph) -> Cow<'a, Machine> {
    let mut total = 0u64;
    let is_large = graph.layers().iter().any(|layer| {
        total = total.saturating_add(cycles(machine, graph, layer));
        total >= MIN_PARALLEL_CYCLES
    });
    if is_large { Cow::Borrowed(machine) } else { Cow::Owned(machine.serial()) }
}

/// A rough count of a layer's cycles on one thread. It assumes two vector multiply-adds a cycle.
pub fn cycles(machine: &Machine, graph: &Graph, layer: &Layer) -> u64 {
    let (work, lanes) = (graph.work_of(layer), machine.lanes as u64);
    match &layer.op {
        Op::Reshape(_) => 0,
        op if op.has_weights() => {
            let [input, weights, output] =
                [layer.inputs[0], layer.inputs[1], layer.outputs[0]].map(|id| graph.info(id));
            let has_dot = input.data_type().bits() == 8 && machine.dot.is_8_bit();
            let products = work / (2 * lanes) / if has_dot { 4 } else { 1 };
            let epilogues = (output.element_count() as u64 / lanes).saturating_mul(4);
            products + epilogues + weights.byte_size() as u64 / WEIGHT_BYTES
        }
        // Far too much for some layers, which then leaves the decision to their steps.
        _ => work / 2,
    }
}

#[cfg(test)]
mod tests {
    use tenon_plugin::graph::layers::{Conv2d, FullyConnected};
    use tenon_plugin::graph::{DataType, GraphBuilder, Quantization, Tensor, TensorInfo};

    use super::*;
    use crate::machine::Caches;
    use crate::simd::Arrays;
    use crate::testing::Threads;

    /// `count` equal 8-bit layers in a row.
    fn stack(op: Op, [input, weights]: [&[usize]; 2], count: usize) -> Graph {
        let quantization = || Some(Quantization::per_tensor(1.0, 0));
        let info = |shape| TensorInfo::new(DataType::Int8, shape).with_quantization(quantization());
        let mut builder = GraphBuilder::new();
        let mut x = builder.input("x", info(input)).unwrap();
        for _ in 0..count {
            let weights = builder.constant(Tensor::zeros(info(weights)).unwrap()).unwrap();
            x = builder.add_as(op.clone(), &[x, weights], DataType::Int8, quantization()).unwrap();
        }
        builder.finish(&[x]).unwrap()
    }

    #[test]
    fn only_a_workload_that_lasts_gets_threads() {
        let (wide, narrow) = (Box::new(Arrays::<16, 32, true>), Box::new(crate::simd::PORTABLE));
        let fast = Machine::new(wide, Caches::detect(), Box::new(Threads(2)));
        let slow = Machine::new(narrow, Caches::detect(), Box::new(Threads(2)));
        let threads = |machine, graph| machine_for(machine, &graph).threads_for(usize::MAX);
        let pointwise =
            |count| stack(Conv2d::new().into(), [&[1, 25, 5, 64], &[64, 1, 1, 64]], count);
        // The size of a keyword spotter.
        assert_eq!(threads(&fast, pointwise(5)), 1);
        assert_eq!(threads(&slow, pointwise(5)), 2);
        assert_eq!(threads(&fast, pointwise(50)), 2);
        // Few products, but their weights come from memory.
        let gemv = stack(FullyConnected::new().into(), [&[1, 1500], &[1500, 1500]], 1);
        assert_eq!(threads(&fast, gemv), 2);
    }
}
