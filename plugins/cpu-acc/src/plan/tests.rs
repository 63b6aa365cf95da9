//! Whole plans on every instruction set, with various caches and thread counts, against the
//! simplest portable plan. The end-to-end tests compare that plan with CpuRef.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tenon_plugin::graph::layers::{
    Attention, BinaryFunction, Bounds, Conv2d, Conv3d, DepthwiseConv2d, InputPrecision,
    IntegerConv2d, MatMul, TransposeConv2d, UnaryFunction,
};
use tenon_plugin::graph::{
    DataType, Graph, GraphBuilder, Op, Quantization, Tensor, TensorId, TensorInfo,
};

use super::{Action, plan};
use crate::machine::{Allocation, Caches, Machine, Services};
use crate::memory::elements;
use crate::steps::Buffers;
use crate::testing::{Aligned, Threads, assert_close, bytes, exact_in, floats, isas};
use crate::weight_cache::WeightCache;

/// Runs a graph on poisoned memory. Gives its output, and the names of its steps.
fn run(machine: &Machine, graph: &Graph, inputs: &[Tensor]) -> (Aligned, Vec<String>) {
    let copy = |data: &[u8]| {
        let mut copy = Aligned::filled(0, data.len());
        copy.copy_from_slice(data);
        copy
    };
    let mut values: HashMap<_, _> =
        graph.inputs().iter().zip(inputs).map(|(&id, tensor)| (id, copy(tensor.bytes()))).collect();
    let mut names = Vec::new();
    for group in plan(machine, &WeightCache::default(), graph, &|| Ok(())).unwrap() {
        let read = |place: usize| match &graph.operand(group.inputs[place]).constant {
            Some(constant) => constant.bytes().unwrap(),
            None => &*values[&group.inputs[place]],
        };
        let size = |place| group.outputs.get(place).map_or(0, |&id| graph.info(id).byte_size());
        let mut outputs = [0, 1, 2].map(|place| Aligned::filled(0xff, size(place)));
        let [output, second, third] = outputs.each_mut().map(|output| &mut **output);
        match &group.action {
            Action::View => output.copy_from_slice(read(0)),
            Action::Run(step) => {
                let scratch = &mut Aligned::filled(0xff, step.scratch_size());
                step.run(
                    machine,
                    Buffers {
                        inputs: &read,
                        output,
                        more_outputs: [second, third, &mut []],
                        scratch,
                    },
                )
                .unwrap();
            }
        }
        values.extend(group.outputs.iter().copied().zip(outputs));
        names.push(group.name);
    }
    (values.remove(&graph.outputs()[0]).unwrap(), names)
}

/// Makes graphs whose scales are powers of two and whose zero points are even, so that every
/// instruction set rounds alike.
struct Maker {
    rng: Rng,
    builder: GraphBuilder,
    data_type: DataType,
    inputs: Vec<Tensor>,
    fast_math: bool,
    /// Whether the next zero point is in the middle of its range, as for symmetric weights.
    symmetric: bool,
}

impl Maker {
    fn new(seed: u64, data_type: DataType) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            builder: GraphBuilder::new(),
            data_type,
            inputs: Vec::new(),
            fast_math: false,
            symmetric: false,
        }
    }

    fn quantization(&mut self, scale: f32) -> Option<Quantization> {
        let middle = if self.data_type == DataType::Uint8 { 128 } else { 0 };
        let zero_point = middle + if self.symmetric { 0 } else { 2 * self.rng.i32(-4..4) };
        (!self.data_type.is_float()).then(|| Quantization::per_tensor(scale, zero_point))
    }

    fn tensor(&mut self, shape: &[usize], magnitude: f32) -> Tensor {
        let info = TensorInfo::new(self.data_type, shape)
            .with_quantization(self.quantization(magnitude / 128.0));
        let count = info.element_count();
        if self.data_type.is_float() {
            // What is exact in float16's sums is also exact in bfloat16.
            let coarsest =
                if cfg!(target_arch = "aarch64") { DataType::Float16 } else { DataType::BFloat16 };
            let fit = |x: f32| if self.fast_math { exact_in(coarsest, x) } else { x };
            let values =
                Vec::from_iter(floats(&mut self.rng, count).iter().map(|x| fit(*x) * magnitude));
            return Tensor::from_slice(shape, &values).unwrap();
        }
        Tensor::from_bytes(info, &bytes(&mut self.rng, count)).unwrap()
    }

    fn input(&mut self, shape: &[usize]) -> TensorId {
        let tensor = self.tensor(shape, 1.0);
        self.inputs.push(tensor);
        self.builder.input("x", self.inputs[self.inputs.len() - 1].info().clone()).unwrap()
    }

    fn add(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
        let quantization = self.quantization(1.0 / 64.0);
        self.builder.add_as(op, inputs, self.data_type, quantization).unwrap()
    }

    /// A layer whose sums have `depth` terms.
    fn weighted(
        &mut self,
        op: impl Into<Op>,
        x: TensorId,
        shape: &[usize],
        depth: usize,
    ) -> TensorId {
        self.symmetric = self.rng.bool();
        let weights = self.tensor(shape, 2.0 / (depth.isqrt().next_power_of_two() as f32));
        self.symmetric = false;
        let weights = self.builder.constant(weights).unwrap();
        self.add(op, &[x, weights])
    }

    /// Compares every instruction set with the baseline, and returns the names of all steps run.
    fn check(self, output: TensorId, context: &str) -> Vec<String> {
        let graph = self.builder.finish(&[output]).unwrap();
        let portable = crate::isa::best_up_to("portable").1;
        let roomy = Caches { l1: 1 << 24, l2: 1 << 28 };
        let mut plain = Machine::new(portable, roomy, Box::new(Threads(1)));
        plain.winograd = false;
        let (expected, _) = run(&plain, &graph, &self.inputs);
        let (mut rng, mut all_names) = (self.rng, Vec::new());
        for (name, kernels) in isas() {
            let (l1, threads) = (1 << rng.usize(10..16), rng.usize(1..=3));
            let mut machine =
                Machine::new(kernels, Caches { l1, l2: 8 * l1 }, Box::new(Threads(threads)));
            machine.fast_math = self.fast_math;
            machine.shares = if threads == 3 { 4 } else { 1 };
            let (found, names) = run(&machine, &graph, &self.inputs);
            let context = format!("{context}: {name}, L1 of {l1}, {threads} threads, {names:?}");
            match graph.info(output).data_type() {
                DataType::Float32 => {
                    assert_close(elements(&found), elements(&expected), 1e-4, &context)
                }
                _ => assert!(*found == *expected, "{context}"),
            }
            all_names.extend(names);
        }
        all_names
    }
}

const TYPES: [DataType; 3] = [DataType::Float32, DataType::Int8, DataType::Uint8];

/// Eight threads, which note how many tasks the latest loop had.
struct Counted(Arc<Mutex<usize>>);

impl Services for Counted {
    fn thread_count(&self) -> usize {
        8
    }

    fn parallel_for(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        *self.0.lock().unwrap() = count;
        Threads(8).parallel_for(count, task);
    }

    fn allocate(&self, size: usize) -> tenon_plugin::Result<Allocation> {
        Threads(8).allocate(size)
    }
}

#[test]
fn unequal_cores_get_more_tasks_and_the_same_results() {
    let padded = Conv2d::new().pads_before([1; 2]).pads_after([1; 2]);
    let depthwise = DepthwiseConv2d::new().pads_before([1; 2]).pads_after([1; 2]);
    let layers: [(Op, [usize; 4], [usize; 4]); 2] = [
        (padded.into(), [1, 32, 16, 32], [64, 3, 3, 32]),
        (depthwise.into(), [1, 64, 64, 96], [1, 3, 3, 96]),
    ];
    for (op, input, weights) in layers {
        let mut maker = Maker::new(0, DataType::Int8);
        let x = maker.input(&input);
        let y = maker.weighted(op, x, &weights, 9 * 32);
        let graph = maker.builder.finish(&[y]).unwrap();
        let [(equal, few), (unequal, many)] = [1, 4].map(|shares| {
            let (tasks, caches) = (Arc::default(), Caches { l1: 64 << 10, l2: 2 << 20 });
            let kernels = crate::isa::best_up_to("portable").1;
            let mut machine = Machine::new(kernels, caches, Box::new(Counted(Arc::clone(&tasks))));
            machine.shares = shares;
            (run(&machine, &graph, &maker.inputs).0, *tasks.lock().unwrap())
        });
        // Tasks are whole tiles, so there may be a few less than four for each thread.
        assert!(few <= 2 * 8 && many > 3 * 8, "{few} tasks became {many}");
        assert!(*equal == *unequal);
    }
}

#[test]
fn convolutions() {
    for seed in 0..60 {
        let mut maker = Maker::new(seed, TYPES[seed as usize % 3]);
        maker.fast_math = seed % 2 == 1;
        let mut rng = maker.rng.fork();
        let mut pair = |most: usize| [0; 2].map(|_| rng.usize(1..=most));
        let ([height, width], [rows, columns], [batch, groups]) = (pair(9), pair(3), pair(2));
        let (depth, filters) = (if seed % 10 == 0 { 210 } else { pair(21)[0] }, pair(90)[0]);
        let op = Conv2d::new().strides(pair(2)).dilations(pair(2)).groups(groups);
        let op = op.pads_before(pair(3).map(|n| n - 1)).pads_after(pair(3).map(|n| n - 1));
        let x = maker.input(&[batch, height + 4, width + 4, depth * groups]);
        let y = maker.weighted(
            op,
            x,
            &[filters * groups, rows, columns, depth],
            rows * columns * depth,
        );
        let residual = maker.input(maker.builder.info(y).clone().shape());
        let sum = maker.add(BinaryFunction::Add, &[residual, y]);
        maker.check(sum, &format!("seed {seed}"));
    }
}

/// NEON takes the widest panels of a single row in one call.
#[test]
fn single_rows_across_many_panels() {
    for (seed, filters) in (0..).zip([31, 32, 33, 40, 48, 60, 64, 68, 96]) {
        for data_type in TYPES {
            let (mut maker, depth) = (Maker::new(seed, data_type), 3 + 9 * seed as usize);
            let [x, residual] = [depth, filters].map(|size| maker.input(&[1, 1, 1, size]));
            let residual =
                maker.weighted(Conv2d::new(), residual, &[filters, 1, 1, filters], filters);
            let y = maker.weighted(Conv2d::new(), x, &[filters, 1, 1, depth], depth);
            let sum = maker.add(BinaryFunction::Add, &[residual, y]);
            maker.check(sum, &format!("{filters} filters"));
        }
    }
}

/// Large enough to stay narrow: widened to floats, to 16 bits, or not at all.
#[test]
fn large_weights_of_8_bits_under_floats() {
    for seed in 0..8 {
        let mut maker = Maker::new(seed, TYPES[1 + seed as usize % 2]);
        maker.symmetric = maker.rng.bool();
        let weights = maker.tensor(&[84, 3, 3, 90], 1.0 / 16.0);
        let weights = maker.builder.constant(weights).unwrap();
        maker.data_type = DataType::Float32;
        let side = maker.rng.usize(1..=3);
        let x = maker.input(&[2, side, side, 90]);
        let precision = if seed < 5 { InputPrecision::Int8 } else { InputPrecision::Full };
        let op = Conv2d::new().pads_before([1; 2]).pads_after([1; 2]).input_precision(precision);
        let y = maker.add(op, &[x, weights]);
        maker.check(y, &format!("seed {seed}"));
    }
}

#[test]
fn integer_convolutions() {
    for seed in 0..12 {
        let mut maker = Maker::new(seed, TYPES[1 + seed as usize % 2]);
        let [groups, depth, filters] = [[1, 40, 70], [2, 5, 18], [9, 1, 9]][seed as usize % 3];
        let mut plain = |shape: &[usize], is_input: bool| {
            let info = TensorInfo::new(maker.data_type, shape);
            let data = bytes(&mut maker.rng, info.element_count());
            let tensor = Tensor::from_bytes(info.clone(), &data).unwrap();
            if !is_input {
                return maker.builder.constant(tensor).unwrap();
            }
            maker.inputs.push(tensor);
            maker.builder.input("x", info).unwrap()
        };
        let inputs = [
            plain(&[2, 5, 4, groups * depth], true),
            plain(&[filters, 3, 3, depth], false),
            plain(&[1], true),
            plain(&[filters], false),
        ];
        let op = IntegerConv2d::new().groups(groups).pads_before([1, 2]).pads_after([1, 0]);
        let y = maker.builder.add(op, &inputs).unwrap();
        maker.check(y, &format!("seed {seed}"));
    }
}

/// Enough work that threads cut their rows or their columns into several tasks each.
#[test]
fn large_gemms() {
    for (seed, rows) in (0..).zip([40, 100, 150]) {
        let mut maker = Maker::new(seed, DataType::Float32);
        let x = maker.input(&[1, rows, 1, 200]);
        let y = maker.weighted(Conv2d::new(), x, &[700, 1, 1, 200], 200);
        let result = maker.add(UnaryFunction::HardSwish, &[y]);
        maker.check(result, &format!("{rows} rows"));
    }
}

/// Weights that suit `vpmaddubsw`, except for a few that would saturate it.
#[test]
fn small_weights_with_outliers() {
    for seed in 0..24 {
        let mut maker = Maker::new(seed, TYPES[1 + seed as usize % 2]);
        let mut rng = maker.rng.fork();
        let (size, depth, filters) = (rng.usize(1..=2), rng.usize(130..260), rng.usize(1..40));
        let mut values =
            Vec::from_iter((0..filters * size * size * depth).map(|_| rng.i8(-64..=64)));
        for _ in 0..seed % 4 {
            let at = rng.usize(..values.len() - 2);
            values[at..at + 3].fill([i8::MIN, i8::MAX][rng.usize(..2)]);
        }
        let zero = if maker.data_type == DataType::Uint8 { 128 } else { 0 };
        let info = TensorInfo::new(maker.data_type, [filters, size, size, depth])
            .with_quantization(Quantization::per_tensor(1.0 / 512.0, zero.into()));
        let stored = Vec::from_iter(values.iter().map(|value| value.cast_unsigned() ^ zero));
        let weights = maker.builder.constant(Tensor::from_bytes(info, &stored).unwrap()).unwrap();
        let x = maker.input(&[1, 5, 4, depth]);
        let y = maker.add(Conv2d::new().pads_before([size - 1; 2]), &[x, weights]);
        maker.check(y, &format!("seed {seed}"));
    }
}

#[test]
fn fast_math_rounds_only_where_it_is_asked_for() {
    let mut maker = Maker::new(0, DataType::Float32);
    let x = maker.input(&[1, 3, 3, 64]);
    let y = maker.weighted(Conv2d::new(), x, &[20, 1, 1, 64], 64);
    let graph = maker.builder.finish(&[y]).unwrap();
    for (name, kernels) in isas() {
        let rounds = kernels.microkernels().fast_math_type().is_some();
        let mut machine = Machine::new(kernels, Caches::detect(), Box::new(Threads(1)));
        let exact = run(&machine, &graph, &maker.inputs).0;
        machine.fast_math = true;
        let fast = run(&machine, &graph, &maker.inputs).0;
        assert_eq!(*fast != *exact, rounds, "{name}");
        assert_close(elements(&fast), elements(&exact), 2e-2, name);
    }
}

/// A sum in float16 alone would stop at 2,048.
#[test]
fn fast_math_keeps_long_sums_in_float32() {
    const DEPTH: usize = 5_002;
    let mut maker = Maker::new(0, DataType::Float32);
    let ones = |rows| Tensor::from_slice([rows, 1, 1, DEPTH], &vec![1f32; rows * DEPTH]).unwrap();
    let (x, weights) = (maker.input(&[1, 1, 1, DEPTH]), maker.builder.constant(ones(9)).unwrap());
    let y = maker.add(Conv2d::new(), &[x, weights]);
    let graph = maker.builder.finish(&[y]).unwrap();
    for (name, kernels) in isas() {
        let mut machine = Machine::new(kernels, Caches::detect(), Box::new(Threads(1)));
        machine.fast_math = true;
        let found = run(&machine, &graph, &[ones(1)]).0;
        assert_eq!(elements::<f32>(&found), [DEPTH as f32; 9], "{name}");
    }
}

#[test]
fn inverted_residual_blocks() {
    let mut names = Vec::new();
    for seed in 0..45 {
        let mut maker = Maker::new(seed, TYPES[seed as usize % 3]);
        let mut rng = maker.rng.fork();
        let (narrow, size, stride) = (rng.usize(1..20), [3, 5][rng.usize(..2)], rng.usize(1..=2));
        let input = maker.input(&[rng.usize(1..=2), rng.usize(1..20), rng.usize(1..14), narrow]);
        let (mut x, mut wide) = (input, narrow);
        if seed % 5 > 0 {
            wide = rng.usize(1..100);
            x = maker.weighted(
                Conv2d::new().activation(Bounds::RELU6),
                x,
                &[wide, 1, 1, narrow],
                narrow,
            );
        }
        let op = DepthwiseConv2d::new()
            .strides([stride; 2])
            .pads_before([size / 2; 2])
            .pads_after([size / 2; 2]);
        x = maker.weighted(op, x, &[1, size, size, wide], size * size);
        x = maker.weighted(Conv2d::new(), x, &[narrow, 1, 1, wide], wide);
        if stride == 1 {
            x = maker.add(BinaryFunction::Add, &[x, input]);
        }
        names.extend(maker.check(x, &format!("seed {seed}")));
    }
    for name in
        ["Conv2d+DepthwiseConv2d+Conv2d+Binary", "Conv2d+DepthwiseConv2d", "DepthwiseConv2d+Conv2d"]
    {
        assert!(names.iter().any(|found| found == name), "no plan had a step {name}");
    }
}

#[test]
fn convolutions_that_suit_winograd() {
    for seed in 0..12 {
        let mut maker = Maker::new(seed, DataType::Float32);
        let mut rng = maker.rng.fork();
        let (depth, filters) = (rng.usize(16..40), rng.usize(16..80));
        let x = maker.input(&[rng.usize(1..=2), rng.usize(4..18), rng.usize(4..14), depth]);
        let op = Conv2d::new().pads_before([rng.usize(..3), 1]).pads_after([1, rng.usize(..8)]);
        let y = maker.weighted(op, x, &[filters, 3, 3, depth], 9 * depth);
        let residual = maker.input(maker.builder.info(y).clone().shape());
        let sum = maker.add(BinaryFunction::Add, &[y, residual]);
        let result = maker.add(UnaryFunction::HardSwish, &[sum]);
        maker.check(result, &format!("seed {seed}"));
    }
}

#[test]
fn transposed_convolutions() {
    for seed in 0..18 {
        let mut maker = Maker::new(seed, TYPES[seed as usize % 3]);
        let mut rng = maker.rng.fork();
        let (depth, filters, size) = (rng.usize(1..20), rng.usize(1..70), rng.usize(1..=4));
        let x = maker.input(&[rng.usize(1..=2), 9, 7, depth]);
        let op = TransposeConv2d::new()
            .strides([2; 2])
            .dilations([rng.usize(1..=3), rng.usize(1..=3)])
            .pads_before([rng.usize(..6), rng.usize(..6)])
            .output_size([rng.usize(16..21), 15]);
        let y = maker.weighted(op, x, &[filters, size, size, depth], 4 * depth);
        maker.check(y, &format!("seed {seed}"));
    }
}

#[test]
fn convolutions_of_volumes() {
    for seed in 0..9 {
        let mut maker = Maker::new(seed, TYPES[seed as usize % 3]);
        let (frames, side) = (maker.rng.usize(2..=6), [5, 24][maker.rng.usize(..2)]);
        let x = maker.input(&[1, frames, side, side, 8]);
        let op = Conv3d::new().pads_before([1; 3]).pads_after([1; 3]);
        let y = maker.weighted(op, x, &[8, 3, 3, 3, 8], 27 * 8);
        let sum = maker.add(BinaryFunction::Add, &[y, x]);
        assert_eq!(maker.check(sum, &format!("seed {seed}"))[0], "Conv3d+Binary");
    }
}

/// Enough pixels for several bands, and enough filters for threads to share the panels.
#[test]
fn weights_that_are_inputs() {
    for seed in 0..8 {
        let mut maker = Maker::new(seed, DataType::Float32);
        let (height, filters) = (maker.rng.usize(3..90), maker.rng.usize(30..100));
        let inputs = [&[1, height, 14, 5][..], &[filters, 3, 3, 5], &[filters]];
        let inputs = inputs.map(|shape| maker.input(shape));
        let y = match seed % 2 {
            0 => maker.add(Conv2d::new().pads_before([1; 2]), &inputs),
            _ => {
                let op = TransposeConv2d::new().strides([2; 2]).output_size([2 * height + 1, 28]);
                maker.add(op.dilations([1 + seed as usize / 4, 1]), &inputs)
            }
        };
        let residual = maker.input(maker.builder.info(y).clone().shape());
        let sum = maker.add(BinaryFunction::Add, &[y, residual]);
        maker.check(sum, &format!("seed {seed}"));
    }
}

#[test]
fn matmuls_and_attention() {
    for seed in 0..12 {
        let mut maker = Maker::new(seed, DataType::Float32);
        let [rows, depth, columns] = [120, 30, 90].map(|most| maker.rng.usize(1..most));
        let (a, b) = (
            maker.input(&[2, 1, depth, rows]),
            maker.input(&[1, 1 + seed as usize % 2, depth, columns]),
        );
        let y = maker.add(MatMul::new().transpose_a(true), &[a, b]);
        maker.check(y, &format!("seed {seed}"));

        // Enough keys for several key blocks.
        let (mut maker, columns) = (Maker::new(seed, DataType::Float32), 4 * columns);
        let shapes =
            [[1, 2, rows, depth], [1, 1, columns, depth], [1, 1, columns, 35], [1, 2, 1, columns]];
        let inputs = shapes.map(|shape| maker.input(&shape));
        let y = maker.add(Attention::new().scale(0.5).causal(rows <= columns), &inputs);
        maker.check(y, &format!("seed {seed}"));

        // So few queries that some instruction sets, or all, take them as they do in decoding.
        let (mut maker, rows) = (Maker::new(seed, DataType::Float32), 1 + rows % 8);
        let shapes = [[2, 6, rows, depth], [2, 2, columns, depth], [2, 2, columns, 35]];
        let inputs = shapes.map(|shape| maker.input(&shape));
        let y = maker.add(Attention::new().window(seed as usize % 2 * 70), &inputs);
        maker.check(y, &format!("seed {seed}"));
    }
}
