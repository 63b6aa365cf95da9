//! Methods with which rules add layers to a draft. They return `None` for an invalid layer.

use std::cell::OnceCell;

use smallvec::SmallVec;
use tenon_graph::layers::{Broadcast, Cast, Reshape, Transpose};
use tenon_graph::{Constant, DataType, Op, Quantization, Shape, Tensor, TensorInfo};

use super::{Draft, Node, Value, ValueId, Values};

impl Draft<'_> {
    /// Adds a layer with one output, whose shape and type are inferred.
    pub fn add(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Option<ValueId> {
        self.add_many(op.into(), inputs)?.first().copied()
    }

    /// Adds a layer, and infers the shapes and types of its outputs.
    pub fn add_many(&mut self, op: Op, inputs: &[ValueId]) -> Option<Values> {
        let outputs = op.infer(&self.infos(inputs)).ok()?;
        Some(self.push(op, inputs, outputs))
    }

    /// Adds a layer whose one output is `info`.
    pub fn add_as(
        &mut self,
        op: impl Into<Op>,
        inputs: &[ValueId],
        info: TensorInfo,
    ) -> Option<ValueId> {
        Some(self.add_many_as(op.into(), inputs, &[info])?[0])
    }

    /// Adds a layer whose outputs are `infos`.
    pub fn add_many_as(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        infos: &[TensorInfo],
    ) -> Option<Values> {
        op.check(&self.infos(inputs), infos).ok()?;
        Some(self.push(op, inputs, infos.iter().cloned()))
    }

    /// Adds a layer whose one output can stand in for `like`.
    pub fn add_like(
        &mut self,
        op: impl Into<Op>,
        inputs: &[ValueId],
        like: ValueId,
    ) -> Option<ValueId> {
        self.add_as(op, inputs, self.info(like).clone())
    }

    /// Adds a layer that the caller knows to be valid.
    pub fn push(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        outputs: impl IntoIterator<Item = TensorInfo>,
    ) -> Values {
        let outputs: Values = outputs.into_iter().map(|info| self.push_value(info, None)).collect();
        let Node { name, sources, .. } = &self[self.namesake];
        let (name, sources, inputs) = (name.clone(), sources.clone(), Values::from_slice(inputs));
        self.push_node(Node { name, op, inputs, outputs: outputs.clone(), sources, alive: false });
        outputs
    }

    pub fn constant(&mut self, info: TensorInfo, data: Constant) -> ValueId {
        self.push_value(info, Some(data))
    }

    /// A tensor of one repeated element. The tensor is a `Broadcast` layer and not a new constant,
    /// so that folding gives it the same id in every specialization.
    pub fn filled<T: tenon_graph::Element>(&mut self, shape: &[usize], with: T) -> Option<ValueId> {
        let one = Tensor::from_slice(Shape::from_elem(1, shape.len()), &[with]).ok()?;
        let one = self.constant(one.info().clone(), one.into());
        self.broadcast(one, shape)
    }

    pub fn broadcast(&mut self, value: ValueId, shape: &[usize]) -> Option<ValueId> {
        if self.shape(value) == shape {
            return Some(value);
        }
        self.add(Broadcast::new().shape(shape.to_vec()), &[value])
    }

    pub fn reshape(&mut self, value: ValueId, shape: &[usize]) -> Option<ValueId> {
        if self.shape(value) == shape {
            return Some(value);
        }
        self.add(Reshape::new().shape(shape.to_vec()), &[value])
    }

    pub fn transpose(&mut self, value: ValueId, axes: &[usize]) -> Option<ValueId> {
        if axes.is_sorted() {
            return Some(value);
        }
        self.add(Transpose::new().axes(axes.to_vec()), &[value])
    }

    /// Casts floats to the type `to`. If `value` was itself cast from that type, returns the
    /// original, which avoids rounding twice.
    pub fn cast(&mut self, value: ValueId, to: DataType) -> Option<ValueId> {
        let mut forms = [value].into_iter().chain(self.cast_source(value));
        let existing = forms.find(|&form| self.data_type(form) == to);
        existing
            .or_else(|| self.add_as(Cast::new(), &[value], TensorInfo::new(to, self.shape(value))))
    }

    pub fn widen(&mut self, value: ValueId) -> Option<ValueId> {
        self.cast(value, DataType::Float32)
    }

    /// Reinterprets the same stored integers under another quantization, or none.
    pub fn relabel(&mut self, value: ValueId, label: Option<Quantization>) -> Option<ValueId> {
        if self.info(value).quantization() == label.as_ref() {
            return Some(value);
        }
        self.add_as(Cast::new(), &[value], self.info(value).clone().with_quantization(label))
    }

    fn push_value(&mut self, info: TensorInfo, data: Option<Constant>) -> ValueId {
        self.values.push(Value {
            name: self[self.namesake].name.clone(),
            info,
            producer: None,
            readers: 0,
            foldable: data.is_some(),
            data: data.map_or_else(OnceCell::new, |data| Some(data).into()),
            replacement: None,
        });
        ValueId(self.values.len() as u32 - 1)
    }

    fn infos(&self, values: &[ValueId]) -> SmallVec<[&TensorInfo; 6]> {
        values.iter().map(|&value| self.info(value)).collect()
    }
}
