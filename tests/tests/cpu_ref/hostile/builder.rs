//! Builds a graph of whatever layers the validator lets through.

use std::sync::Arc;

use tenon::graph::layers::{Dequantize, Quantize};
use tenon::graph::schema::{Attribute, AttributeSchema, LayerSchema, Value};
use tenon::graph::{Constant, Granularity, Graph, GraphBuilder, Op, TensorId};
use tenon::{DataType, Tensor, TensorInfo};

use super::fuzz_input::FuzzInput;
use super::layers;
use super::weights::MOST_SMALL_WEIGHTS;

/// Only tensors that get data are kept small. Empty ones may have any axes.
const MOST_ELEMENTS: usize = 1 << 16;
const MOST_CONSTANT_ELEMENTS: usize = 2 * MOST_SMALL_WEIGHTS;

/// A layer's inputs, unless none fit.
pub type Inputs = Option<Vec<TensorId>>;

pub struct FuzzBuilder<'a> {
    pub fuzz: FuzzInput<'a>,
    pub builder: GraphBuilder,
    /// What the layers so far have given.
    results: Vec<TensorId>,
}

/// A graph, unless the validator has refused every layer.
pub fn graph(fuzz: &mut FuzzInput<'_>) -> Option<Graph> {
    let mut s =
        FuzzBuilder { fuzz: FuzzInput(fuzz.0), builder: GraphBuilder::new(), results: Vec::new() };
    for _ in 0..s.fuzz.pick(&[1, 1, 2, 2, 3, 4, 6, 9]) {
        let before = s.builder.clone();
        match s.layer() {
            Some(outputs) => s.results.extend(outputs),
            None => s.builder = before,
        }
    }
    let mut outputs = vec![*s.results.last()?];
    let (uses, is_tidy) = (s.builder.graph().use_counts(), !s.fuzz.one_in(4));
    let is_output = |id: &&TensorId| if is_tidy { uses[id.index()] == 0 } else { s.fuzz.one_in(2) };
    outputs.extend(s.results.iter().rev().skip(is_tidy.into()).filter(is_output));
    fuzz.0 = &fuzz.0[fuzz.0.len() - s.fuzz.0.len()..];
    s.builder.finish(&outputs).ok()
}

impl FuzzBuilder<'_> {
    fn layer(&mut self) -> Option<Vec<TensorId>> {
        let schema = self.fuzz.pick(Op::SCHEMAS);
        let x = self.first_input(layers::rank_of(schema.name))?;
        let mut op = self.attributes(schema, self.builder.info(x).rank());
        let mut inputs = layers::fit(self, &mut op, x)?;
        if self.fuzz.one_in(16) {
            self.damage(&mut op, &mut inputs)?;
        }
        if self.fuzz.one_in(4)
            && let Some(outputs) = op.decompose(&mut self.builder, &inputs).ok()?
        {
            // A long sequence would take up all the time.
            return Some(outputs).filter(|_| self.builder.graph().layers().len() < 120);
        }
        let mut outputs = self.builder.infer(&op, &inputs).ok()?;
        let first = self.other_elements(&op, &outputs[0]);
        let declared = [&[first], &outputs[1..]].concat();
        if op
            .check(&Vec::from_iter(inputs.iter().map(|&id| self.builder.info(id))), &declared)
            .is_ok()
        {
            outputs = declared;
        }
        if outputs.iter().any(|info| info.element_count() > MOST_ELEMENTS) {
            return None;
        }
        let mut outputs = self.builder.add_declared(op, &inputs, outputs).ok()?;
        if self.builder.info(outputs[0]).data_type() == DataType::Float32 && self.fuzz.one_in(8) {
            let stored =
                self.stored(self.builder.info(outputs[0]).clone().shape(), Granularity::Tensor);
            outputs =
                self.builder.add_declared(Quantize::new(), &outputs[..1], vec![stored]).ok()?;
        }
        Some(outputs)
    }

    /// A layer's first input: mostly the last result, if it has the rank.
    fn first_input(&mut self, rank: Option<usize>) -> Option<TensorId> {
        let suits = |id: &&TensorId| rank.is_none_or(|rank| self.builder.info(**id).rank() == rank);
        let skipped = self.fuzz.pick(&[0, 0, 0, 0, 0, 1, 2, 99]);
        if let Some(&earlier) = self.results.iter().rev().filter(suits).nth(skipped) {
            return Some(earlier);
        }
        let rank = rank.unwrap_or_else(|| self.fuzz.any_rank());
        let shape = self.fuzz.shape(rank);
        let info = self.fuzz.info(&shape);
        let is_constant = self.fuzz.one_in(8);
        self.source(info, is_constant)
    }

    /// An earlier result, an input or, mostly, a constant.
    pub fn operand(&mut self, info: TensorInfo) -> Option<TensorId> {
        let earlier = self.results.iter().find(|&&id| *self.builder.info(id) == info).copied();
        let is_constant = !self.fuzz.one_in(4);
        earlier.filter(|_| self.fuzz.one_in(2)).or_else(|| self.source(info, is_constant))
    }

    /// An operand with the elements of `x`.
    pub fn like(&mut self, x: TensorId, shape: &[usize]) -> Option<TensorId> {
        self.operand(self.builder.info(x).with_shape(shape))
    }

    /// Indices, mostly into an axis of this `size`.
    pub fn indices(&mut self, shape: &[usize], size: usize) -> Option<TensorId> {
        let data_type = self.fuzz.pick(&[DataType::Int64, DataType::Int32]);
        self.integers(TensorInfo::new(data_type, shape), size.saturating_sub(1))
    }

    /// A list of counts or starts, which mostly do not exceed `most`.
    pub fn counts(&mut self, length: usize, most: usize) -> Option<TensorId> {
        self.integers(TensorInfo::new(DataType::Int32, [length]), most)
    }

    /// Arbitrary data would seldom pick a late row, or leave a layer any keys or steps to work on.
    fn integers(&mut self, info: TensorInfo, most: usize) -> Option<TensorId> {
        if info.element_count() > MOST_ELEMENTS || self.fuzz.one_in(3) {
            return self.operand(info);
        }
        let few = [(); 3].map(|()| most - self.fuzz.below(most.saturating_add(1)));
        let (values, shape) = (few.into_iter().cycle().take(info.element_count()), info.shape());
        let tensor = match info.data_type() {
            DataType::Int32 => {
                Tensor::from_slice(shape, &Vec::from_iter(values.map(|it| it as i32)))
            }
            _ => Tensor::from_slice(shape, &Vec::from_iter(values.map(|it| it as i64))),
        };
        self.builder.constant(tensor.ok()?).ok()
    }

    pub fn source(&mut self, info: TensorInfo, is_constant: bool) -> Option<TensorId> {
        if info.element_count() > if is_constant { MOST_CONSTANT_ELEMENTS } else { MOST_ELEMENTS } {
            return None;
        }
        if info.data_type() == DataType::Float32 && self.fuzz.one_in(8) {
            let by =
                if is_constant { self.fuzz.granularity(info.rank()) } else { Granularity::Tensor };
            let stored = self.stored(info.shape(), by);
            let stored = self.source(stored, is_constant)?;
            return self.builder.add(Dequantize::new(), &[stored]).ok();
        }
        if !is_constant {
            return self.builder.input("input", info).ok();
        }
        let data = Arc::new(self.fuzz.data(&info));
        let constant = match self.fuzz.one_in(4) {
            true => Constant::deferred(None, info.clone(), move || Ok(data.clone())),
            false => Constant::new(data, 0..info.byte_size())?,
        };
        self.builder.shared_constant("constant", info, constant).ok()
    }

    pub fn stored(&mut self, shape: &[usize], by: Granularity) -> TensorInfo {
        use DataType::{Int2, Int4, Int8, Int16, Int32, Uint2, Uint4, Uint8};
        let data_type = self
            .fuzz
            .pick(&[Int8, Int8, Int8, Uint8, Uint8, Int16, Int4, Uint4, Int32, Int2, Uint2]);
        self.fuzz.quantized(data_type, shape, by)
    }

    /// What an output might be declared as, instead of what the rule infers.
    fn other_elements(&mut self, op: &Op, inferred: &TensorInfo) -> TensorInfo {
        let shape = inferred.shape();
        match op {
            Op::Quantize(_) => {
                let by = if self.fuzz.one_in(4) {
                    self.fuzz.granularity(shape.len())
                } else {
                    Granularity::Tensor
                };
                self.stored(shape, by)
            }
            Op::Cast(_) | Op::Dequantize(_) | Op::ArgReduce(_) => self.fuzz.info(shape),
            _ if self.fuzz.one_in(4) => self.fuzz.info(shape),
            _ => self.fuzz.quantized(inferred.data_type(), shape, Granularity::Tensor),
        }
    }

    /// A layer with random attributes. Of its operands, only the rank of the first is considered.
    fn attributes(&mut self, schema: &LayerSchema, rank: usize) -> Op {
        let mut attributes = Vec::new();
        for attribute in schema.attributes {
            attributes.push(Attribute { key: attribute.key, value: self.value(attribute, rank) });
            if Op::decode(schema.kind, &attributes).is_err() {
                attributes.pop();
            }
        }
        Op::decode(schema.kind, &attributes).expect("each attribute was tried")
    }

    fn value(&mut self, attribute: &AttributeSchema, rank: usize) -> Value {
        let (fuzz, mut value) = (&mut self.fuzz, (attribute.default)());
        let is_kept = fuzz.below(2) == 0;
        match (&mut value, attribute.name, attribute.choices) {
            (Value::Ints(code), _, Some(choices)) => {
                code[0] = choices.values[fuzz.below(choices.values.len())].code.into();
            }
            (Value::Ints(axis), "axis", _) => axis[0] = (rank.max(1) - 1 - fuzz.below(rank)) as i64,
            (Value::Ints(sizes), "size" | "output_size" | "window", _) => {
                sizes.iter_mut().for_each(|size| *size = fuzz.size() as i64);
            }
            _ if is_kept => {}
            (Value::Ints(ints), ..) => {
                let more = |int: &mut i64| *int = int.saturating_add(fuzz.amount(3) as i64);
                ints.iter_mut().for_each(more);
            }
            (Value::Floats(floats), name, _) => {
                let is_positive = name.ends_with("clip") || name.starts_with(['g', 'h']);
                floats.fill_with(|| if is_positive { fuzz.real().abs() } else { fuzz.real() });
                floats.sort_by(f32::total_cmp);
            }
            (Value::Bytes(_), ..) => {}
        }
        value
    }

    /// Changes one number or one operand of a layer that was made to fit.
    fn damage(&mut self, op: &mut Op, inputs: &mut Vec<TensorId>) -> Option<()> {
        let (mut attributes, place) = (op.attributes(), self.fuzz.below(inputs.len()));
        let (info, chosen) =
            (self.builder.info(inputs[place]).clone(), self.fuzz.below(attributes.len()));
        match (self.fuzz.below(5), attributes.get_mut(chosen)) {
            (0 | 1, Some(Attribute { value: Value::Ints(ints), .. })) if !ints.is_empty() => {
                let at = self.fuzz.below(ints.len());
                let options = [ints[at].wrapping_add(1), 0, -1, i64::MIN, self.fuzz.huge() as i64];
                ints[at] = self.fuzz.pick(&options);
                *op = Op::decode(op.schema().kind, &attributes).ok()?;
            }
            (2, _) => {
                let other = self.fuzz.info(info.shape());
                inputs[place] = self.operand(other)?;
            }
            (3, _) => drop(inputs.remove(place)),
            _ => {
                let (mut shape, axis) = (info.shape().to_vec(), self.fuzz.below(info.rank()));
                *shape.get_mut(axis)? = self.fuzz.size();
                inputs[place] = self.operand(info.with_shape(shape))?;
            }
        }
        Some(())
    }
}
