//! How each layer treats an axis that grows.
//!
//! Most layers compute the filled part of their output from the filled parts of their inputs, and
//! only pass the axis on. A layer that combines the elements along it is given neutral values in the
//! rest, and one that takes indices along it is given other indices.

use foldhash::HashMap;
use tenon_graph::layers::{
    Attention, BinaryFunction, Comparison, Gather, MatMul, Pad, Reduce, ReduceFunction, ScatterNd,
};
use tenon_graph::{DataType, Layer, Op, TensorId};

use super::{Axes, Extent};
use crate::error::{bail, ensure, invalid};
use crate::lower::Stride;
use crate::tracer::Tracer;
use crate::{Error, Result};

impl Tracer<'_> {
    /// Finds the growing axes of the layers that have been added since the last call. Some layers
    /// must be added again with other inputs, so this updates the `results` that the caller holds.
    pub fn follow_growth<'r>(
        &mut self,
        results: impl IntoIterator<Item = &'r mut TensorId>,
    ) -> Result<()> {
        let Some(first) = self.growth.as_ref().map(|growth| growth.followed) else { return Ok(()) };
        let mut replaced = HashMap::<TensorId, TensorId>::default();
        for index in first..self.graph().layers().len() {
            let layer = &self.graph().layers()[index];
            let is_affected = |id: &TensorId| replaced.contains_key(id) || self.is_padded(*id);
            // The lowering itself may have said how an output grows.
            let is_whole = |id| self.growth.as_ref().is_some_and(|it| it.settled.contains(id));
            let is_settled = layer.outputs.iter().all(|id| self.is_padded(*id) || is_whole(id))
                && !layer.inputs.iter().any(|id| replaced.contains_key(id));
            if is_settled || !layer.inputs.iter().any(is_affected) {
                continue;
            }
            let (layer, renamed) = (layer.clone(), |id| *replaced.get(id).unwrap_or(id));
            let inputs = Vec::from_iter(layer.inputs.iter().map(renamed));
            let outputs = self.follow(&layer, inputs)?;
            replaced.extend(layer.outputs.into_iter().zip(outputs).filter(|(old, new)| old != new));
        }
        results.into_iter().for_each(|id| *id = *replaced.get(id).unwrap_or(id));
        let count = self.graph().layers().len();
        self.growth.iter_mut().for_each(|growth| growth.followed = count);
        Ok(())
    }

    /// The outputs of `layer` on `inputs`, with their growing axes.
    fn follow(&mut self, layer: &Layer, mut inputs: Vec<TensorId>) -> Result<Vec<TensorId>> {
        let first = inputs[0];
        let takes_merged = matches!(layer.op, Op::Reshape(_) | Op::Gather(_));
        let is_merged = |&id: &TensorId| self.source_of(id) != id;
        ensure!(
            !inputs.iter().skip(takes_merged.into()).any(is_merged),
            "it computes on an axis that has the cache's length as a factor"
        );
        let mut axes =
            Axes::from_iter(inputs.iter().flat_map(|&id| self.growing_axes(id)).copied());
        axes.sort_unstable();
        axes.dedup();
        let only_first_grows = !inputs[1..].iter().any(|&id| self.is_padded(id));
        let keeps_sizes = |t: &Self| {
            let size = |id: TensorId, axis: usize| t.info(id).shape()[axis];
            let is_kept = |&axis: &usize| size(layer.outputs[0], axis) == size(first, axis);
            only_first_grows && axes.iter().all(is_kept)
        };
        match &layer.op {
            _ if !inputs.iter().any(|&id| self.is_padded(id)) => {}
            Op::Unary(_) | Op::Clamp(_) | Op::Cast(_) | Op::Broadcast(_) => {}
            Op::Binary(_) | Op::Compare(_) | Op::Select(_) => {}
            Op::CumSum(sum) if !(sum.reverse && axes.contains(&sum.axis)) => {}
            Op::Split(split) if !axes.contains(&split.axis) => {}
            Op::Pad(_) if keeps_sizes(self) => {}
            Op::Slice(slice) if keeps_sizes(self) && axes.iter().all(|&it| slice.steps[it] > 0) => {
            }
            Op::Concat(concat) if axes.contains(&concat.axis) => {
                let new = self.concat(&inputs[1..], concat.axis)?;
                ensure!(only_first_grows, "it puts something before the cache's rows");
                return Ok(vec![self.append(first, new, concat.axis)?]);
            }
            Op::Concat(_) => {}
            Op::Transpose(moved) => {
                let is_growing = |&axis: &usize| self.grows(first, moved.axes[axis]);
                axes = (0..moved.axes.len()).filter(is_growing).collect();
            }
            Op::Reshape(_) => return Ok(vec![self.follow_reshape(layer, first)?]),
            Op::Softmax(softmax) if axes.contains(&softmax.axis) => {
                ensure!(softmax.beta > 0.0, "its softmax cannot ignore unused keys");
                inputs[0] = self.fill_unused(first, softmax.axis, f64::NEG_INFINITY)?;
            }
            Op::Softmax(_) => {}
            Op::Reduce(reduce) => axes = self.follow_reduce(reduce, &mut inputs[0])?,
            Op::MatMul(product) => axes = self.follow_product(product, &mut inputs)?,
            Op::Gather(gather) => axes = self.follow_gather(gather, &mut inputs)?,
            Op::GatherNd(gather) if gather.batch_axes == 0 => {
                axes = self.follow_gather_nd(&mut inputs)?;
            }
            Op::ScatterNd(scatter) => return Ok(vec![self.follow_scatter(scatter, &inputs)?]),
            Op::Attention(attention) if self.counts_all_growth(attention, &inputs) => axes.clear(),
            op => return Err(no_rule(op)),
        }
        let outputs = self.with_inputs(layer, &inputs)?;
        outputs.iter().for_each(|&output| self.set_growing(output, axes.clone()));
        Ok(outputs)
    }

    fn with_inputs(&mut self, layer: &Layer, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        if layer.inputs == inputs {
            return Ok(layer.outputs.clone());
        }
        let outputs = layer.outputs.iter().map(|&id| self.info(id).clone()).collect();
        Ok(self.add_declared(layer.op.clone(), inputs, outputs)?)
    }

    /// The tensor that `x` is a reshape of, if that has merged a growing axis. Otherwise `x`.
    fn source_of(&self, x: TensorId) -> TensorId {
        self.growth.as_ref().and_then(|growth| growth.merged.get(&x)).copied().unwrap_or(x)
    }

    fn follow_reshape(&mut self, layer: &Layer, x: TensorId) -> Result<TensorId> {
        let (source, y) = (self.source_of(x), self.with_inputs(layer, &[x])?[0]);
        let (from, to) = (self.shape(source), self.shape(y));
        // An axis survives if the result has one of its size, after as many elements.
        let key =
            |shape: &[usize], axis: usize| (shape[..axis].iter().product::<usize>(), shape[axis]);
        let find = |&axis: &usize| (0..to.len()).find(|&it| key(&to, it) == key(&from, axis));
        match self.growing_axes(source).iter().map(find).collect::<Option<Axes>>() {
            Some(axes) => self.set_growing(y, axes),
            None => drop(self.growth.as_mut().map(|growth| growth.merged.insert(y, source))),
        }
        Ok(y)
    }

    fn follow_reduce(&mut self, reduce: &Reduce, x: &mut TensorId) -> Result<Axes> {
        let (combined, kept): (Axes, Axes) =
            self.growing_axes(*x).iter().copied().partition(|axis| reduce.axes.contains(axis));
        for axis in combined {
            let neutral = match reduce.function {
                ReduceFunction::Sum => 0.0,
                ReduceFunction::Product => 1.0,
                ReduceFunction::Max if self.data_type(*x) == DataType::Bool => 0.0,
                ReduceFunction::Max => f64::NEG_INFINITY,
                ReduceFunction::Min => f64::INFINITY,
                _ => bail!("it takes a mean over the cache's length"),
            };
            *x = self.fill_unused(*x, axis, neutral)?;
        }
        Ok(kept)
    }

    fn follow_product(&mut self, product: &MatMul, operands: &mut [TensorId]) -> Result<Axes> {
        let (rank, mut axes) = (self.rank(operands[0]), Axes::new());
        let inner_is_last = [!product.transpose_a, product.transpose_b];
        for (side, (x, inner_is_last)) in operands.iter_mut().zip(inner_is_last).enumerate() {
            let inner = rank - 2 + usize::from(inner_is_last);
            let kept = self.growing_axes(*x).iter().filter(|&&axis| axis != inner);
            axes.extend(kept.map(|&axis| if axis < rank - 2 { axis } else { rank - 2 + side }));
            if self.grows(*x, inner) && !self.is_zero_where_unused(*x, inner) {
                *x = self.fill_unused(*x, inner, 0.0)?;
            }
        }
        axes.sort_unstable();
        axes.dedup();
        Ok(axes)
    }

    /// Whether `x` is the weights of a softmax along `axis`, which gives none to what is not filled.
    /// A row of them may instead be all NaN, but then so is its product.
    fn is_zero_where_unused(&mut self, x: TensorId, axis: usize) -> bool {
        let Some(Layer { op, inputs, .. }) = self.producer(x).cloned() else { return false };
        let is_last = axis + 1 == self.rank(x);
        match op {
            Op::Softmax(softmax) => softmax.axis == axis && !softmax.log,
            Op::Cast(_) => self.is_zero_where_unused(inputs[0], axis),
            Op::Reshape(_) if is_last => {
                let last = self.rank(inputs[0]).saturating_sub(1);
                self.grows(inputs[0], last) && self.is_zero_where_unused(inputs[0], last)
            }
            // PyTorch replaces NaN weights by zeros.
            Op::Select(_) => {
                self.is_constant(inputs[1])
                    && self.read_f64(inputs[1]).is_ok_and(|value| value == 0.0)
                    && self.is_zero_where_unused(inputs[2], axis)
            }
            _ => false,
        }
    }

    fn follow_gather(&mut self, gather: &Gather, inputs: &mut [TensorId]) -> Result<Axes> {
        ensure!(gather.batch_axes == 0, "{}", no_rule(&gather.clone().into()));
        let (data, axis, picked) = (inputs[0], gather.axis, self.rank(inputs[1]));
        let own = Axes::from_slice(self.growing_axes(inputs[1]));
        let before = self.growing_axes(data).iter().filter(|&&it| it < axis).copied();
        let after =
            self.growing_axes(data).iter().filter(|&&it| it > axis).map(|it| it + picked - 1);
        let axes = before.chain(own.iter().map(|it| it + axis)).chain(after).collect();
        // An index that is out of range would fail the run, even where nobody reads the result.
        for axis in own {
            inputs[1] = self.fill_unused(inputs[1], axis, 0.0)?;
        }
        let source = self.source_of(data);
        match *self.growing_axes(source) {
            _ if source == data => inputs[1] = self.count_from_start(inputs[1], data, axis)?,
            [merged] if axis == 0 => {
                let [step, cell]: [usize; 2] = [(source, merged), (data, 0)]
                    .map(|(x, axis)| self.shape(x)[axis + 1..].iter().product());
                ensure!(cell > 0 && step.is_multiple_of(cell), "it picks several steps at once");
                let size = self.true_size(source, merged);
                inputs[1] = self.skip_unused(inputs[1], size, (step / cell) as i64)?;
            }
            _ => bail!("it picks from an axis that has the cache's length as a factor"),
        }
        Ok(axes)
    }

    fn follow_gather_nd(&mut self, inputs: &mut [TensorId]) -> Result<Axes> {
        let (data, last) = (inputs[0], self.rank(inputs[1]) - 1);
        let depth = self.shape(inputs[1])[last];
        let whole = self.growing_axes(data).iter().filter(|&&axis| axis >= depth);
        let picked = self.growing_axes(inputs[1]).iter().copied();
        let axes = picked.chain(whole.map(|axis| axis - depth + last)).collect();
        inputs[1] = self.padded_coordinates(inputs[1], data, |_| 0)?;
        Ok(axes)
    }

    /// Indices along an axis of `data`, of which none counts from the end of the unused part.
    fn count_from_start(
        &mut self,
        indices: TensorId,
        data: TensorId,
        axis: usize,
    ) -> Result<TensorId> {
        if !self.grows(data, axis) {
            return Ok(indices);
        }
        let size = self.extents(self.data_type(indices), &[], &[self.true_size(data, axis)])?;
        let zero = self.scalar_like(indices, 0.0)?;
        let is_negative = self.compare(Comparison::Less, indices, zero)?;
        let from_start = self.binary(BinaryFunction::Add, indices, size)?;
        self.select(is_negative, from_start, indices)
    }

    /// Coordinates in `data` that count from the start. Those that are not filled become `unused` of
    /// their axis.
    fn padded_coordinates(
        &mut self,
        indices: TensorId,
        data: TensorId,
        unused: impl Fn(usize) -> usize,
    ) -> Result<TensorId> {
        let (last, growing) =
            (self.rank(indices) - 1, Axes::from_slice(self.growing_axes(indices)));
        ensure!(!growing.contains(&last), "the number of its coordinates grows with the cache");
        let mut coordinates = Vec::new();
        for axis in 0..self.shape(indices)[last] {
            let own = self.slice_axis(indices, last, Stride::contiguous(axis, 1))?;
            let mut own = self.count_from_start(own, data, axis)?;
            self.set_growing(own, growing.clone());
            for &along in &growing {
                own = self.fill_unused(own, along, unused(axis) as f64)?;
            }
            coordinates.push(own);
        }
        self.concat(&coordinates, last)
    }

    /// Turns indices into rows of `size * step` elements into indices into the padded rows. A
    /// negative index lies in row -1, and so counts from the end of the filled part.
    fn skip_unused(&mut self, indices: TensorId, size: Extent, step: i64) -> Result<TensorId> {
        let unused = Extent::from(size.at(self.lengths()[1])) - size;
        let (data_type, scaled) = (self.data_type(indices), |Extent { slope, offset }| {
            [Extent { slope: slope * step, offset: offset * step }]
        });
        let pitch = self.extents(data_type, &[], &scaled(size))?;
        let pitch = self.binary_scalar(BinaryFunction::Max, pitch, 1.0)?;
        let gap = self.extents(data_type, &[], &scaled(unused))?;
        let rows = self.binary(BinaryFunction::FloorDiv, indices, pitch)?;
        let skipped = self.binary(BinaryFunction::Mul, rows, gap)?;
        self.binary(BinaryFunction::Add, indices, skipped)
    }

    /// An assignment to a slice, as in `mask[..., :length] = rows`. The updates that are not filled
    /// are sent to one more row of the data, which is then cut off.
    fn follow_scatter(&mut self, scatter: &ScatterNd, inputs: &[TensorId]) -> Result<TensorId> {
        let (data, depth) = (inputs[0], self.shape(inputs[1])[self.rank(inputs[1]) - 1]);
        let (shape, axis) = match *self.growing_axes(data) {
            [axis] if axis < depth => (self.shape(data), axis),
            _ => return Err(no_rule(&scatter.clone().into())),
        };
        let only_there = |value: usize| move |other: usize| if other == axis { value } else { 0 };
        let indices = self.padded_coordinates(inputs[1], data, only_there(shape[axis]))?;
        let after = (0..shape.len()).map(only_there(1)).collect();
        let room = Pad::new().before(vec![0; shape.len()]).after(after);
        let room = self.add(room, &[data])?;
        let written = self.add(scatter.clone(), &[room, indices, inputs[2]])?;
        let y = self.slice_axis(written, axis, Stride::contiguous(0, shape[axis]))?;
        self.set_growing(y, [axis]);
        Ok(y)
    }

    /// Whether only the keys grow, with their values and the mask, and the layer counts them.
    fn counts_all_growth(&self, attention: &Attention, inputs: &[TensorId]) -> bool {
        let fits = |(&id, allowed): (&TensorId, &[usize])| {
            !self.is_padded(id) || self.growing_axes(id) == allowed
        };
        attention.counted && inputs.iter().zip([&[][..], &[2], &[2], &[3]]).all(fits)
    }
}

fn no_rule(op: &Op) -> Error {
    invalid!("it needs a {} layer along an axis that grows with the cache", op.name())
}
