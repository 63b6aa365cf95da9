//! Graphs with random values, and what CpuRef makes of them.

use tenon::graph::layers::{BinaryFunction, Bounds, Conv2d, LocalResponseNorm};
use tenon::graph::{Graph, GraphBuilder, Op, TensorId};
use tenon::{DataType, LoadOptions, Network, Tensor, TensorInfo};

pub struct Draft {
    pub builder: GraphBuilder,
    pub random: fastrand::Rng,
    inputs: Vec<Tensor>,
}

pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    expected: Vec<Tensor>,
}

impl Draft {
    pub fn input(&mut self, shape: &[usize]) -> TensorId {
        let (name, value) = (format!("x{}", self.inputs.len()), self.values(shape));
        self.inputs.push(value);
        self.builder.input(name, TensorInfo::new(DataType::Float32, shape)).unwrap()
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
        let mut case = Self { graph, inputs: draft.inputs, expected: Vec::new() };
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
            let [output, expected] = [output, expected].map(|it| it.as_slice::<f32>().unwrap());
            let finite = expected.iter().filter(|value| value.is_finite());
            let tolerance = 1e-5 * finite.fold(1e-3f32, |most, value| most.max(value.abs()));
            for (index, (&got, &wanted)) in output.iter().zip(expected).enumerate() {
                let is_same = got == wanted || (got.is_nan() && wanted.is_nan());
                let is_right = is_same || (got - wanted).abs() <= tolerance;
                assert!(is_right, "element {index} is {got}, not {wanted}, in {:?}", self.graph);
            }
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
