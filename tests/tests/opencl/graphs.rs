//! Graphs with random values, and what CpuRef makes of them.

use std::ops::Range;

use tenon::graph::layers::{BinaryFunction, Bounds, Conv2d, LocalResponseNorm};
use tenon::graph::{Granularity, Graph, GraphBuilder, Op, Quantization, TensorId, f16};
use tenon::{DataType, LoadOptions, Network, Tensor, TensorInfo};

use crate::shim::{Disguise, Shim};

pub struct Draft {
    pub builder: GraphBuilder,
    pub random: fastrand::Rng,
    inputs: Vec<Tensor>,
}

pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    expected: Vec<Tensor>,
    /// How far a float may be off, relative to the greatest of its tensor.
    pub tolerance: f32,
}

impl Draft {
    pub fn input(&mut self, shape: &[usize]) -> TensorId {
        let value = self.values(shape);
        self.given(value)
    }

    /// An input with this value.
    pub fn given(&mut self, value: Tensor) -> TensorId {
        let (name, info) = (format!("x{}", self.inputs.len()), value.info().clone());
        self.inputs.push(value);
        self.builder.input(name, info).unwrap()
    }

    /// An input of `Int32` or `Int64` with values in this range.
    pub fn integers(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        range: Range<i32>,
    ) -> TensorId {
        let values =
            Vec::from_iter((0..shape.iter().product()).map(|_| self.random.i32(range.clone())));
        let value = match data_type {
            DataType::Int32 => Tensor::from_slice(shape, &values),
            _ => Tensor::from_slice(shape, &Vec::from_iter(values.into_iter().map(i64::from))),
        };
        self.given(value.unwrap())
    }

    /// Any integers of a type, with scales of about `scale` and zero points near the type's middle.
    pub fn quantized(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        granularity: Granularity,
        scale: f32,
    ) -> Tensor {
        let groups = match granularity {
            Granularity::Axis(axis) => shape[axis],
            Granularity::Block { size, .. } => shape[0] * shape[1].div_ceil(size),
            _ => 1,
        };
        let middle = if data_type.is_signed_integer() { 0 } else { 1 << (data_type.bits() - 1) };
        let scales = Vec::from_iter((0..groups).map(|_| scale * (0.5 + self.random.f32())));
        let spread = i32::from(self.random.bool());
        let zero_points =
            Vec::from_iter((0..groups).map(|_| middle - 1 + self.random.i32(-spread..=spread)));
        let info = TensorInfo::new(data_type, shape).with_quantization(Quantization::new(
            granularity,
            scales,
            zero_points,
        ));
        let mut value = Tensor::zeros(info).unwrap();
        self.random.fill(value.bytes_mut());
        value
    }

    /// The elements of the input that was added last.
    pub fn last_input(&mut self) -> &mut [f32] {
        self.inputs.last_mut().unwrap().as_mut_slice().unwrap()
    }

    pub fn constant(&mut self, shape: &[usize]) -> TensorId {
        let value = self.values(shape);
        self.builder.constant(value).unwrap()
    }

    pub fn add(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
        self.builder.add(op, inputs).unwrap()
    }

    /// From 8 channels to 8.
    pub fn convolve(&mut self, x: TensorId) -> TensorId {
        let weights = self.constant(&[8, 3, 3, 8]);
        let op = Conv2d::new().pads_before([1; 2]).pads_after([1; 2]).activation(Bounds::RELU6);
        self.add(op, &[x, weights])
    }

    /// A layer that GpuCl leaves to the CPU.
    pub fn on_host(&mut self, x: TensorId) -> TensorId {
        self.add(LocalResponseNorm::new().after(1), &[x])
    }

    pub fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.random.usize(..values.len())]
    }

    pub fn around_vector(&mut self) -> usize {
        self.pick(&[1, 3, 4, 7, 8, 9, 15, 16, 17, 33])
    }

    pub fn sizes<const N: usize>(&mut self, least: usize, most: usize) -> [usize; N] {
        std::array::from_fn(|_| self.random.usize(least..=most))
    }

    pub fn bounds(&mut self) -> Bounds {
        self.pick(&[Bounds::NONE, Bounds::RELU, Bounds { min: -0.5, max: 0.25 }])
    }

    /// Some of `shape`'s axes become 1.
    pub fn thinned(&mut self, shape: &[usize]) -> Vec<usize> {
        shape.iter().map(|&size| self.pick(&[1, size, size])).collect()
    }

    pub fn shape(&self, id: TensorId) -> Vec<usize> {
        self.builder.info(id).shape().to_vec()
    }

    fn values(&mut self, shape: &[usize]) -> Tensor {
        let values = (0..shape.iter().product()).map(|_| self.random.f32() * 2.0 - 1.0);
        Tensor::from_slice(shape, &Vec::from_iter(values)).unwrap()
    }
}

impl Case {
    pub fn new(seed: u64, body: impl FnOnce(&mut Draft) -> Vec<TensorId>) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let mut draft = Draft { builder: GraphBuilder::new(), random, inputs: Vec::new() };
        let outputs = body(&mut draft);
        let graph = draft.builder.finish(&outputs).unwrap();
        let mut case = Self { graph, inputs: draft.inputs, expected: Vec::new(), tolerance: 1e-5 };
        let runtime = tenon_tests::builder().threads(1).build().unwrap();
        case.expected =
            case.run(&runtime.load_with(case.graph.clone(), &on(&["CpuRef"])).unwrap()).unwrap();
        case
    }

    /// Three convolutions, all for the device.
    pub fn chain() -> Self {
        Self::new(1, |draft| {
            let x = draft.input(&PICTURE);
            vec![(0..3).fold(x, |x, _| draft.convolve(x))]
        })
    }

    /// The device, the host and the device again, with a tensor that skips the host.
    pub fn detour() -> Self {
        Self::new(2, |draft| {
            let x = draft.input(&PICTURE);
            let first = draft.convolve(x);
            let second = draft.convolve(first);
            let away = draft.on_host(second);
            let back = draft.convolve(away);
            vec![draft.add(BinaryFunction::Add, &[back, first])]
        })
    }

    /// On GpuCl, and then CpuRef.
    pub fn load(&self, runtime: &tenon::Runtime) -> Network {
        runtime.load_with(self.graph.clone(), &on(&["GpuCl", "CpuRef"])).unwrap()
    }

    pub fn run(&self, network: &Network) -> tenon::Result<Vec<Tensor>> {
        network.run(&Vec::from_iter(self.inputs.iter().map(Tensor::view)))
    }

    #[track_caller]
    pub fn assert_runs(&self, network: &Network) {
        self.assert_right(&self.run(network).unwrap());
    }

    #[track_caller]
    pub fn assert_right(&self, outputs: &[Tensor]) {
        assert_eq!(outputs.len(), self.expected.len());
        for (output, expected) in outputs.iter().zip(&self.expected) {
            let info = expected.info();
            if !info.data_type().is_float() && info.quantization().is_none() {
                assert_eq!(output.bytes(), expected.bytes(), "in {:?}", self.graph);
                continue;
            }
            let [output, expected] = [output, expected].map(numbers);
            let finite = expected.iter().filter(|value| value.is_finite());
            let tolerance = match info.quantization() {
                Some(_) => 1.0,
                None => self.tolerance * finite.fold(1e-3f32, |most, value| most.max(value.abs())),
            };
            for (index, (&got, &wanted)) in output.iter().zip(&expected).enumerate() {
                let is_same = got == wanted || (got.is_nan() && wanted.is_nan());
                let is_right = is_same || (got - wanted).abs() <= tolerance;
                assert!(is_right, "element {index} is {got}, not {wanted}, in {:?}", self.graph);
            }
        }
    }
}

/// The stored values of floats or of 8-bit integers.
fn numbers(tensor: &Tensor) -> Vec<f32> {
    match tensor.info().data_type() {
        DataType::Float32 => tensor.as_slice().unwrap().to_vec(),
        DataType::Float16 => {
            tensor.as_slice::<f16>().unwrap().iter().map(|it| it.to_f32()).collect()
        }
        DataType::Int8 => tensor.bytes().iter().map(|&byte| f32::from(byte as i8)).collect(),
        _ => tensor.bytes().iter().map(|&byte| byte.into()).collect(),
    }
}

/// Runs a graph for each of many seeds with every layer on GpuCl, in large and in small work-groups.
/// `TENON_OPENCL_SEEDS` gives a slow simulator fewer.
pub fn compare(body: fn(&mut Draft) -> TensorId) {
    let seeds = std::env::var("TENON_OPENCL_SEEDS").map_or(60, |count| count.parse().unwrap());
    for (disguise, first) in [(Disguise::None, 0), (Disguise::DiscreteGpu, seeds)] {
        let shim = Shim::new(disguise);
        let runtime = shim.runtime();
        for seed in first..first + seeds {
            let case = Case::new(seed, |draft| vec![body(draft)]);
            case.assert_runs(&runtime.load_with(case.graph.clone(), &on(&["GpuCl"])).unwrap());
        }
    }
}

pub const PICTURE: [usize; 4] = [1, 16, 16, 8];
pub const PICTURE_BYTES: usize = 16 * 16 * 8 * 4;

/// These backends, with the graph left as it was built.
pub fn on(backends: &[&str]) -> LoadOptions {
    LoadOptions::new()
        .backends(backends.iter().copied())
        .disable_passes(tenon::Pass::ALL.iter().copied())
}

pub fn backends(network: &Network) -> Vec<String> {
    network.plan().unwrap().layers().iter().map(|layer| layer.backend.clone()).collect()
}

pub fn first_refusal(network: &Network) -> String {
    network.plan().unwrap().layers()[0].refusals[0].reason.clone()
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
