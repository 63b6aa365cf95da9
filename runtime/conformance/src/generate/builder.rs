//! A case while it is being made.

use fastrand::Rng;
use tenon::TensorInfo;
use tenon::graph::layers::Bounds;
use tenon::graph::{Error, GraphBuilder, Op, Result, TensorId};

use super::fill::{Fill, Values};
use super::quantization::Scales;
use super::sampler::Sampler;
use crate::Arithmetic;
use crate::recipe::Elements;

/// How large a case may be.
struct Limits {
    /// Of one tensor.
    elements: usize,
    /// Of one layer.
    products: usize,
}

/// These keep a case within milliseconds on the reference.
const RANDOM: Limits = Limits { elements: 1 << 16, products: 1 << 23 };
/// A case whose sizes are given may be as large as a layer of a real model.
const GIVEN: Limits = Limits { elements: 1 << 23, products: 1 << 28 };

const ACTIVATIONS: [Bounds; 7] = [
    Bounds::NONE,
    Bounds::NONE,
    Bounds::RELU,
    Bounds::RELU6,
    Bounds { min: -1.0, max: 1.0 },
    Bounds { min: 0.5, max: 2.25 },
    Bounds { min: f32::NEG_INFINITY, max: -0.75 },
];

/// The outputs of a layer, or why these choices make none.
pub(crate) type Outputs = Result<Vec<TensorId>>;

pub(crate) struct CaseBuilder {
    pub sampler: Sampler,
    pub builder: GraphBuilder,
    /// What the next layer works on.
    pub elements: Elements,
    pub scales: Scales,
    /// Whether there are several layers. Their values are then moderate and their functions
    /// continuous, since one layer's rounding is the next one's input.
    pub is_chain: bool,
    /// In a chain, what each layer so far has read or given. The next reads the last.
    pub links: Vec<TensorId>,
    /// One for each input of the graph.
    pub fills: Vec<Fill>,
    pub data: Rng,
    pub arithmetic: Arithmetic,
}

pub(crate) fn unusable(reason: &str) -> Error {
    Error::Graph(reason.into())
}

impl CaseBuilder {
    pub fn new(mut sampler: Sampler, elements: Elements, arithmetic: Arithmetic) -> Self {
        Self {
            data: Rng::with_seed(sampler.int("data", 0..=9999) as u64),
            sampler,
            builder: GraphBuilder::new(),
            elements,
            scales: Scales::Extreme,
            is_chain: false,
            links: Vec::new(),
            fills: Vec::new(),
            arithmetic,
        }
    }

    fn limits(&self) -> Limits {
        if self.sampler.is_random() { RANDOM } else { GIVEN }
    }

    /// Gives up on a tensor that is too large. Call it before making anything of that size.
    pub fn afford_tensor(&self, info: &TensorInfo) -> Result<()> {
        let is_affordable = info.element_count() <= self.limits().elements;
        if is_affordable { Ok(()) } else { Err(unusable("too many elements")) }
    }

    pub fn shape(&self, id: TensorId) -> Vec<usize> {
        self.builder.info(id).shape().to_vec()
    }

    /// A tensor of the same elements as `id`, in another shape.
    pub fn like(&self, id: TensorId, shape: &[usize]) -> TensorInfo {
        self.builder.info(id).with_shape(shape)
    }

    /// The variant of the layer that the case's cell stands for.
    pub fn variant<T: Copy>(&mut self, options: &[T]) -> T {
        self.sampler.pick(super::VARIANT, options)
    }

    pub fn activation(&mut self) -> Bounds {
        self.sampler.pick("activation", &ACTIVATIONS)
    }

    /// These values, now and then with special floats among them.
    pub fn spiced(&mut self, values: Values, specials: &[f64]) -> Fill {
        let is_float = self.elements.data_type.is_float();
        let is_special = is_float && !self.is_chain && self.sampler.one_in(4, "special");
        let is_given = |x: &f64| is_special && !(x.is_nan() && self.arithmetic.nan_unspecified);
        Fill { values, specials: specials.iter().copied().filter(is_given).collect() }
    }

    /// A layer's first input: in a chain the last link, whatever its shape, and else a new one.
    pub fn first_input(&mut self, shape: &[usize], fill: impl Into<Fill>) -> Result<TensorId> {
        if let Some(&last) = self.links.last() {
            return Ok(last);
        }
        let info = self.tensor("input", shape);
        let id = self.operand("input", info, fill, false)?;
        self.links.push(id);
        Ok(id)
    }

    /// Like [`first_input`](Self::first_input), of any shape with at least this rank.
    pub fn any_first_input(&mut self, rank: usize, fill: impl Into<Fill>) -> Result<TensorId> {
        let shape = match self.links.last() {
            Some(_) => Vec::new(),
            None if self.is_chain => self.image_shape(&[1, 1]),
            None => self.sampler.shape(rank),
        };
        let id = self.first_input(&shape, fill)?;
        if self.shape(id).len() < rank { Err(unusable("too few axes")) } else { Ok(id) }
    }

    /// `[N, …, C]`, with at least these sizes between.
    pub fn image_shape(&mut self, least: &[usize]) -> Vec<usize> {
        if let Some(&last) = self.links.last() {
            return self.shape(last);
        }
        let batches: &[usize] = if self.is_chain { &[1, 2] } else { &[1, 2, 2, 3, 0] };
        let mut shape = vec![self.sampler.seldom(4, "batch", batches)];
        for (least, name) in least.iter().zip(&["frames", "height", "width"][3 - least.len()..]) {
            shape.push(least - 1 + self.sampler.size(name));
        }
        shape.push(self.sampler.width("channels"));
        shape
    }

    /// A tensor that is an input of the graph or a constant.
    pub fn operand(
        &mut self,
        name: &str,
        info: TensorInfo,
        fill: impl Into<Fill>,
        is_constant: bool,
    ) -> Result<TensorId> {
        self.afford_tensor(&info)?;
        info.validate()?;
        if !is_constant {
            self.fills.push(fill.into());
            return self.builder.input(name, info);
        }
        let id = self.builder.constant(fill.into().tensor(
            &info,
            &mut self.data,
            self.arithmetic.float16,
        ))?;
        self.builder.name_tensor(id, name);
        Ok(id)
    }

    /// An operand that is as likely to be a constant as an input.
    pub fn either(
        &mut self,
        name: &str,
        info: TensorInfo,
        fill: impl Into<Fill>,
    ) -> Result<TensorId> {
        let is_constant = self.sampler.flag(&format!("constant_{name}"));
        self.operand(name, info, fill, is_constant)
    }

    /// An operand that models nearly always hold as a constant.
    pub fn parameter(
        &mut self,
        name: &str,
        info: TensorInfo,
        fill: impl Into<Fill>,
    ) -> Result<TensorId> {
        let is_constant = !self.sampler.one_in(10, &format!("variable_{name}"));
        self.operand(name, info, fill, is_constant)
    }

    /// Adds a layer whose outputs are as its shape rule gives them.
    pub fn add(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Outputs {
        let op = op.into();
        let outputs = self.builder.infer(&op, inputs)?;
        self.add_declared(op, inputs, outputs)
    }

    /// Adds a layer whose one output may have a quantization of its own.
    pub fn add_rescaled(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Outputs {
        let op = op.into();
        let mut outputs = self.builder.infer(&op, inputs)?;
        if outputs[0].quantization().is_some() && self.rescales() {
            outputs[0] = self.tensor("output", outputs[0].shape());
        }
        self.add_declared(op, inputs, outputs)
    }

    fn rescales(&mut self) -> bool {
        self.sampler.number("rescaled", 0..=1, |rng| usize::from(rng.u8(..4) > 0)) == 1
    }

    pub fn add_declared(
        &mut self,
        op: impl Into<Op>,
        inputs: &[TensorId],
        outputs: Vec<TensorInfo>,
    ) -> Outputs {
        outputs.iter().try_for_each(|info| self.afford_tensor(info))?;
        self.builder.add_declared(op, inputs, outputs)
    }

    /// Gives up on a layer that takes the product of these many multiplications.
    pub fn afford(&self, factors: &[usize]) -> Result<()> {
        let products = factors.iter().fold(1usize, |product, &n| product.saturating_mul(n));
        if products > self.limits().products { Err(unusable("too many products")) } else { Ok(()) }
    }
}
