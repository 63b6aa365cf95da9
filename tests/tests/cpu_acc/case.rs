//! Makes random graphs, and inputs for them, from a seed.

use std::ops::RangeInclusive;

use fastrand::Rng;
use tenon::graph::layers::Bounds;
use tenon::graph::{
    DataType, Granularity, GraphBuilder, Op, Quantization, Tensor, TensorId, TensorInfo, bf16, f16,
};

/// The types that CpuAcc computes in.
pub const TYPES: &[DataType] = &[DataType::Float32, DataType::Int8, DataType::Uint8];
/// Those, and some that it widens to floats.
pub const REALS: &[DataType] = {
    use DataType::{Float16, Float32, Int8, Int16, Uint8};
    &[Float32, Int8, Uint8, Int16, Float32, Int8, Uint8, Float16]
};
pub const FLOAT: &[DataType] = &[DataType::Float32];

pub struct Case {
    pub rng: Rng,
    pub builder: GraphBuilder,
    pub data_type: DataType,
    pub inputs: Vec<Tensor>,
    /// Whether float inputs also hold NaN, infinities and negative zero.
    pub special_floats: bool,
    /// Whether bytes and zero points are at the ends of their range, and scales far apart.
    pub extreme: bool,
    /// Whether weights, and whether biases, are inputs rather than constants.
    pub variable: [bool; 2],
}

impl Case {
    pub fn new(seed: u64, data_type: DataType) -> Self {
        let (rng, builder) = (Rng::with_seed(seed), GraphBuilder::new());
        Self {
            rng,
            builder,
            data_type,
            inputs: Vec::new(),
            special_floats: false,
            extreme: false,
            variable: [false; 2],
        }
    }

    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        self.rng.usize(range)
    }

    pub fn pair(&mut self, range: RangeInclusive<usize>) -> [usize; 2] {
        [self.size(range.clone()), self.size(range)]
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Below, at and above the widths of vectors and panels.
    pub fn channels(&mut self) -> usize {
        self.pick(&[1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 48, 65])
    }

    /// Of rank 1 to 4.
    pub fn shape(&mut self) -> Vec<usize> {
        let mut shape: Vec<_> =
            (0..self.size(0..=3)).map(|_| self.pick(&[1, 2, 3, 5, 11])).collect();
        shape.push(self.channels());
        shape
    }

    pub fn shape_of(&self, id: TensorId) -> Vec<usize> {
        self.builder.info(id).shape().to_vec()
    }

    pub fn bounds(&mut self) -> Bounds {
        self.pick(&[
            Bounds::NONE,
            Bounds::NONE,
            Bounds::RELU,
            Bounds::RELU6,
            Bounds { min: -0.3, max: 0.6 },
        ])
    }

    fn zero_point(&mut self, data_type: DataType) -> i32 {
        let offset = if self.extreme { self.pick(&[-128, 127]) } else { self.rng.i32(-40..40) };
        offset + if data_type == DataType::Uint8 { 128 } else { 0 }
    }

    fn scale(&mut self, magnitude: f32) -> f32 {
        let spread = if self.extreme { self.pick(&[0.02, 1.0, 1.0, 30.0]) } else { 1.0 };
        magnitude / 128.0 * (0.7 + self.rng.f32()) * spread
    }

    /// One that spans about this magnitude.
    pub fn quantization(&mut self, magnitude: f32) -> Option<Quantization> {
        let magnitude = match self.data_type {
            DataType::Int8 | DataType::Uint8 => magnitude,
            DataType::Int16 => magnitude / 256.0,
            _ => return None,
        };
        Some(Quantization::per_tensor(self.scale(magnitude), self.zero_point(self.data_type)))
    }

    pub fn info(&mut self, shape: &[usize], magnitude: f32) -> TensorInfo {
        TensorInfo::new(self.data_type, shape).with_quantization(self.quantization(magnitude))
    }

    /// Random bytes, or floats up to this magnitude.
    pub fn fill(&mut self, info: TensorInfo, magnitude: f32) -> Tensor {
        let mut tensor = Tensor::zeros(info).unwrap();
        let mut real = || (self.rng.f32() * 2.0 - 1.0) * magnitude;
        if let Ok(values) = tensor.as_mut_slice::<f32>() {
            values.fill_with(real);
        } else if let Ok(values) = tensor.as_mut_slice::<f16>() {
            values.fill_with(|| f16::from_f32(real()));
        } else if let Ok(values) = tensor.as_mut_slice::<bf16>() {
            values.fill_with(|| bf16::from_f32(real()));
        } else if let Ok(values) = tensor.as_mut_slice::<f64>() {
            values.fill_with(|| real().into());
        } else if tensor.info().data_type() == DataType::Bool {
            tensor.bytes_mut().fill_with(|| self.rng.u8(0..=1));
        } else if self.extreme {
            let ends =
                if tensor.info().data_type() == DataType::Int8 { [0x80, 0x7f] } else { [0, 0xff] };
            let (usual, odds) = (self.size(0..=1), self.pick(&[2, 50]));
            tensor.bytes_mut().fill_with(|| ends[usual ^ usize::from(self.rng.u8(..odds) == 0)]);
        } else {
            self.rng.fill(tensor.bytes_mut());
        }
        tensor
    }

    pub fn given(&mut self, tensor: Tensor) -> TensorId {
        let id = self.builder.input(format!("x{}", self.inputs.len()), tensor.info().clone());
        self.inputs.push(tensor);
        id.unwrap()
    }

    pub fn input_like(&mut self, info: TensorInfo, magnitude: f32) -> TensorId {
        let mut tensor = self.fill(info, magnitude);
        if let (true, Ok(values)) = (self.special_floats, tensor.as_mut_slice::<f32>()) {
            for special in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0] {
                values[self.rng.usize(..values.len())] = special;
            }
        }
        self.given(tensor)
    }

    pub fn input(&mut self, shape: &[usize], magnitude: f32) -> TensorId {
        let info = self.info(shape, magnitude);
        self.input_like(info, magnitude)
    }

    pub fn constant(&mut self, info: TensorInfo, magnitude: f32) -> TensorId {
        let tensor = self.fill(info, magnitude);
        self.builder.constant(tensor).unwrap()
    }

    fn parameter(&mut self, tensor: Tensor, is_variable: bool) -> TensorId {
        if is_variable { self.given(tensor) } else { self.builder.constant(tensor).unwrap() }
    }

    /// A layer whose output has a quantization of its own, for results of about this magnitude.
    pub fn add(&mut self, op: impl Into<Op>, inputs: &[TensorId], magnitude: f32) -> TensorId {
        let quantization = self.quantization(magnitude);
        self.builder.add_as(op, inputs, self.data_type, quantization).unwrap()
    }

    /// A layer with weights of this shape, whose filters lie along `axis`, and perhaps a bias.
    pub fn weighted(
        &mut self,
        op: impl Into<Op>,
        x: TensorId,
        shape: &[usize],
        axis: usize,
    ) -> TensorId {
        let filters = shape[axis];
        let magnitude = 1.5 / ((shape.iter().product::<usize>() / filters) as f32).sqrt();
        let mut info = self.info(shape, magnitude);
        let is_wide = self.data_type == DataType::Int16;
        if is_wide || (!self.data_type.is_float() && self.rng.bool()) {
            // Mostly TFLite's symmetric form, but ONNX also has a zero point for each filter.
            let (data_type, is_symmetric) = (self.pick(&TYPES[1..]), self.rng.u8(..4) > 0);
            let data_type = if is_symmetric { DataType::Int8 } else { data_type };
            let scales = (0..filters).map(|_| self.scale(magnitude)).collect();
            let zeros = (0..filters)
                .map(|_| if is_symmetric { 0 } else { self.zero_point(data_type) })
                .collect();
            info = TensorInfo::new(data_type, shape).with_quantization(Quantization::new(
                Granularity::Axis(axis),
                scales,
                zeros,
            ));
        }
        let weights = self.fill(info, magnitude);
        let mut inputs = vec![x, self.parameter(weights, self.variable[0])];
        if self.rng.u8(..4) > 0 {
            let bias = match self.data_type {
                kind if kind.is_float() => self.fill(TensorInfo::new(kind, [filters]), 0.5),
                _ if is_wide && self.rng.bool() => {
                    let sums =
                        Vec::from_iter((0..filters).map(|_| self.rng.i64(-999_999..999_999)));
                    Tensor::from_slice([filters], &sums).unwrap()
                }
                _ => Tensor::from_slice(
                    [filters],
                    &Vec::from_iter((0..filters).map(|_| self.rng.i32(-4000..4000))),
                )
                .unwrap(),
            };
            inputs.push(self.parameter(bias, self.variable[1]));
        }
        let range = if self.extreme { self.pick(&[2.0, 100.0]) } else { 2.0 };
        self.add(op, &inputs, range)
    }
}
