//! Builds small graphs with seeded data, and compares them with their simplified forms.

use std::sync::LazyLock;

use tenon::{LoadOptions, Pass, Plan, Runtime};
use tenon_graph::layers::{BinaryFunction, Bounds, Clamp, Conv2d, Dequantize, Quantize, Rounding};
use tenon_graph::{
    DataType, Granularity, Graph, GraphBuilder, Op, Quantization, Tensor, TensorId, TensorInfo,
    bf16, f16,
};

pub const TO_NHWC: [usize; 4] = [0, 2, 3, 1];
pub const TO_NCHW: [usize; 4] = [0, 3, 1, 2];

#[derive(Clone)]
pub struct Net {
    pub builder: GraphBuilder,
    inputs: Vec<Tensor>,
    seed: u64,
    state: u64,
}

impl Net {
    pub fn new(seed: u64) -> Self {
        Self { builder: GraphBuilder::new(), inputs: Vec::new(), seed, state: seed }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed >> 33) as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn shape(&self, x: TensorId) -> Vec<usize> {
        self.builder.info(x).shape().to_vec()
    }

    /// Floats from `low` up to `high`.
    pub fn noise(&mut self, shape: &[usize], low: f32, high: f32) -> Tensor {
        let mut value = |_| low + (high - low) * self.below(1 << 16) as f32 / 65536.0;
        let values: Vec<_> = (0..shape.iter().product::<usize>()).map(&mut value).collect();
        Tensor::from_slice(shape, &values).unwrap()
    }

    pub fn bytes(&mut self, data_type: DataType, shape: &[usize], label: Quantization) -> Tensor {
        let info = TensorInfo::new(data_type, shape).with_quantization(label);
        let bytes: Vec<_> = (0..info.byte_size()).map(|_| self.below(256) as u8).collect();
        Tensor::from_bytes(info, &bytes).unwrap()
    }

    pub fn input_of(&mut self, value: Tensor) -> TensorId {
        let id = self.builder.input(format!("x{}", self.inputs.len()), value.info().clone());
        self.inputs.push(value);
        id.unwrap()
    }

    pub fn input(&mut self, shape: &[usize]) -> TensorId {
        let value = self.noise(shape, -2.0, 2.0);
        self.input_of(value)
    }

    pub fn constant(&mut self, value: Tensor) -> TensorId {
        self.builder.constant(value).unwrap()
    }

    pub fn floats(&mut self, shape: &[usize], values: &[f32]) -> TensorId {
        self.constant(Tensor::from_slice(shape, values).unwrap())
    }

    pub fn weights(&mut self, shape: &[usize]) -> TensorId {
        let value = self.noise(shape, -0.5, 0.5);
        self.constant(value)
    }

    pub fn positive(&mut self, shape: &[usize]) -> TensorId {
        let value = self.noise(shape, 0.5, 1.5);
        self.constant(value)
    }

    #[track_caller]
    pub fn add(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
        self.builder.add(op, inputs).unwrap()
    }

    /// A constant of one element, with the rank of `like`.
    pub fn scalar(&mut self, like: TensorId, value: f32) -> TensorId {
        self.floats(&vec![1; self.shape(like).len()], &[value])
    }

    pub fn with(&mut self, function: BinaryFunction, x: TensorId, scalar: f32) -> TensorId {
        let scalar = self.scalar(x, scalar);
        self.add(function, &[x, scalar])
    }

    pub fn clamp(&mut self, x: TensorId, min: f32, max: f32) -> TensorId {
        self.add(Clamp::new().bounds(Bounds { min, max }), &[x])
    }

    pub fn relu(&mut self, x: TensorId) -> TensorId {
        self.clamp(x, 0.0, f32::INFINITY)
    }

    #[track_caller]
    pub fn transpose(&mut self, x: TensorId, axes: &[usize]) -> TensorId {
        self.builder.transpose(x, axes).unwrap()
    }

    #[track_caller]
    pub fn reshape(&mut self, x: TensorId, shape: &[usize]) -> TensorId {
        self.builder.reshape(x, shape).unwrap()
    }

    /// A channels-last convolution that keeps the picture's size.
    pub fn conv(&mut self, x: TensorId, filters: usize, kernel: usize) -> TensorId {
        let weights = self.weights(&[filters, kernel, kernel, self.shape(x)[3]]);
        let bias = self.weights(&[filters]);
        let pads = [kernel / 2; 2];
        self.add(Conv2d::new().pads_before(pads).pads_after(pads), &[x, weights, bias])
    }

    /// A channels-first convolution over one or two axes, as the ONNX importer gives it.
    pub fn onnx_conv(&mut self, x: TensorId, filters: usize) -> TensorId {
        if let [batch, channels, length] = self.shape(x)[..] {
            let x = self.transpose(x, &[0, 2, 1]);
            let x = self.reshape(x, &[batch, 1, length, channels]);
            let y = self.conv(x, filters, 1);
            let y = self.reshape(y, &[batch, length, filters]);
            return self.transpose(y, &[0, 2, 1]);
        }
        let x = self.transpose(x, &TO_NHWC);
        let y = self.conv(x, filters, 3);
        self.transpose(y, &TO_NCHW)
    }

    pub fn quantize(&mut self, x: TensorId, scale: f32, zero_point: i32) -> TensorId {
        let op = Quantize::new().rounding(Rounding::ToEven);
        let label = Quantization::per_tensor(scale, zero_point);
        self.builder.add_as(op, &[x], DataType::Int8, Some(label)).unwrap()
    }

    pub fn dequantize(&mut self, x: TensorId) -> TensorId {
        self.add(Dequantize::new(), &[x])
    }

    /// The real values of an `Int8` input.
    pub fn dequantized_input(&mut self, shape: &[usize], scale: f32, zero_point: i32) -> TensorId {
        let value = self.bytes(DataType::Int8, shape, Quantization::per_tensor(scale, zero_point));
        let input = self.input_of(value);
        self.dequantize(input)
    }

    /// The real values of `Int8` weights with a scale for each index along `axis`.
    pub fn dequantized_weights(&mut self, shape: &[usize], axis: usize) -> TensorId {
        let label =
            Quantization::new(Granularity::Axis(axis), scales(shape[axis]), vec![0; shape[axis]]);
        let value = self.bytes(DataType::Int8, shape, label);
        let weights = self.constant(value);
        self.dequantize(weights)
    }

    /// The graph that runs with these passes off, and its results.
    pub fn run(&self, outputs: &[TensorId], disabled: &[Pass]) -> (Graph, Vec<Tensor>) {
        static RUNTIME: LazyLock<Runtime> =
            LazyLock::new(|| Runtime::builder().threads(1).build().unwrap());
        let options =
            LoadOptions::new().backends(["CpuRef"]).disable_passes(disabled.iter().copied());
        let (plan, results) = self.run_on(&RUNTIME, &options, outputs);
        (plan.graph().clone(), results)
    }

    pub fn run_on(
        &self,
        runtime: &Runtime,
        options: &LoadOptions,
        outputs: &[TensorId],
    ) -> (Plan, Vec<Tensor>) {
        let network = runtime.load_with(self.builder.clone().finish(outputs).unwrap(), options);
        let network = network.unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        let results = network.run(&Vec::from_iter(self.inputs.iter().map(Tensor::view))).unwrap();
        (network.plan().unwrap(), results)
    }

    /// The graph with these passes off, which must give what the original gives.
    #[track_caller]
    pub fn simplified_without(&self, outputs: &[TensorId], disabled: &[Pass]) -> Graph {
        self.compare(outputs, disabled, &self.run(outputs, Pass::ALL).1)
    }

    #[track_caller]
    pub fn compare(&self, outputs: &[TensorId], disabled: &[Pass], expected: &[Tensor]) -> Graph {
        let (graph, found) = self.run(outputs, disabled);
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(expected) {
            assert!(
                agree(found, expected),
                "seed {}, without {disabled:?}: {} became {}\nfound {:?}\nexpected {:?}",
                self.seed,
                kinds(self.builder.graph()),
                kinds(&graph),
                numbers(found),
                numbers(expected),
            );
        }
        graph
    }

    /// Checks that the graph becomes layers of these kinds, and needs `pass` for that.
    #[track_caller]
    pub fn becomes(&self, outputs: &[TensorId], pass: Pass, expected: &str) -> Graph {
        let graph = self.simplified_without(outputs, &[]);
        assert_eq!(kinds(&graph), expected);
        assert_ne!(kinds(&self.simplified_without(outputs, &[pass])), expected, "without {pass}");
        graph
    }

    /// Checks that `pass` makes no difference to the graph's layers.
    #[track_caller]
    pub fn is_left_by(&self, outputs: &[TensorId], pass: Pass) {
        let [on, off] = [&[][..], &[pass]].map(|off| kinds(&self.simplified_without(outputs, off)));
        assert_eq!(on, off);
    }
}

/// A runtime with the plugin `QuirkyA`, which refuses these kinds and data types.
pub fn lacking(lacks: &str) -> Runtime {
    let folder = tenon_tests::PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    let runtime = tenon_tests::builder().backend_file(folder.file("quirky_a")).threads(1);
    runtime.option("QuirkyA.lacks", lacks).build().unwrap()
}

/// `QuirkyA`, and then `CpuRef`.
pub fn quirky_first() -> LoadOptions {
    LoadOptions::new().backends(["QuirkyA", "CpuRef"])
}

/// The backend of each subgraph.
pub fn subgraphs(plan: &Plan) -> Vec<&str> {
    plan.subgraphs().iter().map(|subgraph| &*subgraph.backend).collect()
}

/// The greatest difference between two tensors of one description, in steps if they are quantized.
pub fn distance(a: &Tensor, b: &Tensor) -> f64 {
    assert_eq!(a.info(), b.info());
    numbers(a).iter().zip(numbers(b)).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

pub fn scales(count: usize) -> Vec<f32> {
    (0..count).map(|index| 0.002 + 0.0005 * index as f32).collect()
}

/// The layers' kinds, or their functions where they have one.
pub fn kinds(graph: &Graph) -> String {
    let kind = |op: &Op| match op {
        Op::Unary(unary) => format!("{:?}", unary.function),
        Op::Binary(binary) => format!("{:?}", binary.function),
        _ => op.name().to_owned(),
    };
    Vec::from_iter(graph.layers().iter().map(|layer| kind(&layer.op))).join(" ")
}

/// Floats may differ by rounding, and quantized values by one step.
fn agree(found: &Tensor, expected: &Tensor) -> bool {
    let (ours, theirs) = (numbers(found), numbers(expected));
    let largest = theirs.iter().filter(|x| x.is_finite()).fold(1.0, |most, x| x.abs().max(most));
    let tolerance = match expected.info() {
        info if info.data_type().is_float() => 2e-5 * largest,
        info if info.quantization().is_some() => 1.0,
        _ => 0.0,
    };
    let is_close =
        |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan());
    found.info() == expected.info() && ours.iter().zip(&theirs).all(is_close)
}

pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    match tensor.info().data_type() {
        DataType::Float32 => tensor.as_slice::<f32>().unwrap().iter().map(|&x| x.into()).collect(),
        DataType::Float16 => tensor.as_slice::<f16>().unwrap().iter().map(|&x| x.into()).collect(),
        DataType::BFloat16 => {
            tensor.as_slice::<bf16>().unwrap().iter().map(|&x| x.into()).collect()
        }
        DataType::Int8 => tensor.as_slice::<i8>().unwrap().iter().map(|&x| x.into()).collect(),
        _ => tensor.bytes().iter().map(|&byte| byte.into()).collect(),
    }
}
