//! What a lowering sees when its node is traced.

use std::collections::{HashMap, HashSet};
use std::ops::{Deref, DerefMut, Range};

use tenon_graph::{DataType, Shape, TensorId};

use super::program::{Body, Outputs, Step, Value};
use super::trace::Walk;
use crate::budget::{Effort, reserve};
use crate::error::{bail, invalid};
use crate::growth::Extent;
use crate::lower::resolve_axis;
use crate::tracer::{Header, Rolled, Tracer, Turn};
use crate::{Noise, Result};

/// The tracer, and the inputs of the node that is being lowered.
pub(super) struct Call<'c, 't> {
    tracer: &'c mut Tracer<'t>,
    walk: &'c mut Walk,
    step: &'c Step,
    inputs: Vec<Option<Value>>,
    /// The results of subgraphs, held until the node is done.
    held: Vec<TensorId>,
    /// The part of `held` that a loop's latest turn carries.
    last_turn: Range<usize>,
    /// The 16-bit type that the node's results go back to, if it is computed in `Float32`.
    rounded_to: Option<DataType>,
}

impl<'c, 't> Call<'c, 't> {
    pub fn lower(
        tracer: &'c mut Tracer<'t>,
        walk: &'c mut Walk,
        step: &'c Step,
    ) -> Result<Outputs> {
        let inputs = step.inputs.iter().map(|slot| slot.map(|slot| walk.value(tracer, slot)));
        let inputs = inputs.map(Option::transpose).collect::<Result<_>>()?;
        let mut call = Self {
            tracer,
            walk,
            step,
            inputs,
            held: Vec::new(),
            last_turn: 0..0,
            rounded_to: None,
        };
        let mut outputs = (step.lower)(&mut call)?;
        if let Some(data_type) = call.rounded_to {
            call.convert(outputs.0.iter_mut(), DataType::Float32, data_type)?;
        }
        call.held.iter().for_each(|&id| call.tracer.release(id));
        Ok(outputs)
    }

    /// If the first input is a 16-bit float, widens every input of that type, and has the results
    /// rounded back once. A lowering of several layers begins with this, since a tensor between
    /// two of its layers could overflow where the operator's result does not.
    pub fn compute_in_float32(&mut self) -> Result<()> {
        let narrow = self.data_type(self.labelled(0)?);
        if narrow.is_float() && narrow.bits() == 16 {
            let mut inputs = std::mem::take(&mut self.inputs);
            self.convert(inputs.iter_mut().flatten(), narrow, DataType::Float32)?;
            (self.inputs, self.rounded_to) = (inputs, Some(narrow));
        }
        Ok(())
    }

    fn convert<'v>(
        &mut self,
        values: impl Iterator<Item = &'v mut Value>,
        from: DataType,
        to: DataType,
    ) -> Result<()> {
        for value in values {
            if let Value::Tensor(id) = value
                && self.data_type(*id) == from
            {
                *id = self.cast(*id, to)?;
            }
        }
        Ok(())
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn has(&self, index: usize) -> bool {
        matches!(self.inputs.get(index), Some(Some(_)))
    }

    /// Whether the node names its output `index`.
    pub fn wants(&self, index: usize) -> bool {
        matches!(self.step.outputs.get(index), Some(Some(_)))
    }

    /// Whether anything reads the node's output `index`.
    pub fn is_read(&self, index: usize) -> bool {
        let slot = self.step.outputs.get(index).copied().flatten();
        slot.is_some_and(|slot| self.step.last_reads.binary_search(&slot).is_err())
    }

    /// An input of any kind.
    pub fn any(&self, index: usize) -> Result<Value> {
        let value = self.inputs.get(index).cloned().flatten();
        value.ok_or_else(|| invalid!("its input {index} is missing"))
    }

    /// An input with any quantization (*label*) that its producer attached. ONNX tensors have none.
    pub fn labelled(&self, index: usize) -> Result<TensorId> {
        tensor(&self.any(index)?)
    }

    /// An input for an operator that only moves data. Per-tensor quantization is kept, so that no
    /// `Cast` comes between quantized layers.
    pub fn movable(&mut self, index: usize) -> Result<TensorId> {
        let x = self.labelled(index)?;
        let is_movable = self.info(x).uniform_quantization().is_some();
        if is_movable { Ok(x) } else { self.plain(x) }
    }

    pub fn input(&mut self, index: usize) -> Result<TensorId> {
        let x = self.labelled(index)?;
        self.plain(x)
    }

    pub fn optional(&mut self, index: usize) -> Result<Option<TensorId>> {
        self.has(index).then(|| self.input(index)).transpose()
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&mut self) -> Result<[TensorId; N]> {
        let mut ids = [self.input(0)?; N];
        for (index, id) in ids.iter_mut().enumerate().skip(1) {
            *id = self.input(index)?;
        }
        Ok(ids)
    }

    pub fn all_inputs(&mut self) -> Result<Vec<TensorId>> {
        (0..self.input_count()).map(|index| self.input(index)).collect()
    }

    /// The values of an input.
    pub fn ints(&mut self, index: usize) -> Result<Vec<i64>> {
        let x = self.input(index)?;
        self.read_i64s(x)
    }

    pub fn optional_ints(&mut self, index: usize) -> Result<Option<Vec<i64>>> {
        self.has(index).then(|| self.ints(index)).transpose()
    }

    /// The values of an input, which may depend on the length of a cache.
    pub fn sizes(&mut self, index: usize) -> Result<Vec<Extent>> {
        let x = self.input(index)?;
        self.read_extents(x)
    }

    /// An input that is a shape, as it is when the cache is full, and the axes that grow.
    pub fn padded_shape(&mut self, index: usize) -> Result<(Vec<i64>, Vec<usize>)> {
        let sizes = self.sizes(index)?.into_iter().map(|size| self.padded_size(size));
        let (sizes, grow): (Vec<_>, Vec<_>) = sizes.collect::<Result<_>>()?;
        Ok((sizes, (0..grow.len()).filter(|&axis| grow[axis]).collect()))
    }

    /// The one value of an input.
    pub fn int(&mut self, index: usize) -> Result<i64> {
        let x = self.input(index)?;
        self.read_i64(x)
    }

    pub fn optional_int(&mut self, index: usize) -> Result<Option<i64>> {
        self.has(index).then(|| self.int(index)).transpose()
    }

    /// The one value of an input.
    pub fn real(&mut self, index: usize) -> Result<f64> {
        let x = self.input(index)?;
        self.read_f64(x)
    }

    /// The axis of `x` that a possibly negative number names.
    pub fn axis(&self, x: TensorId, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank(x))
    }

    /// Lowers one of the node's subgraphs.
    pub fn run(&mut self, body: &Body, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let outputs = self.walk.body(self.tracer, body, inputs)?;
        for tensors in outputs.iter().map(Value::tensors) {
            reserve(&mut self.held, tensors.len())?;
            self.held.extend(tensors);
        }
        self.tracer.begin_node(self.step.index, self.step.name.clone());
        Ok(outputs)
    }

    /// Like [`run`](Self::run), for one turn of a loop. The first `carried` results replace those of
    /// the turn before, which are let go.
    pub fn run_turn(
        &mut self,
        body: &Body,
        inputs: Vec<Value>,
        carried: usize,
    ) -> Result<Vec<Value>> {
        let start = self.held.len() - self.last_turn.len();
        let outputs = self.run(body, inputs)?;
        let count: usize = outputs.iter().take(carried).map(|value| value.tensors().len()).sum();
        let replaced = std::mem::replace(&mut self.last_turn, start..start + count);
        self.held.drain(replaced).for_each(|id| self.tracer.release(id));
        Ok(outputs)
    }

    /// Tries to roll the node's loop, as [`Tracer::roll`] does. `turn` traces one turn.
    pub fn roll(
        &mut self,
        header: &Header,
        mut turn: impl FnMut(&mut Tracer, &mut Walk, &[TensorId]) -> Result<Turn>,
    ) -> Result<Option<Rolled>> {
        self.budget.spend(Effort::Copy, self.walk.draws.len())?;
        let (draws, walk) = (self.walk.draws.clone(), &mut *self.walk);
        let rolled =
            self.tracer.roll(self.step.index, &self.step.name, header, &mut |t, carried| {
                walk.draws.clone_from(&draws);
                turn(t, walk, carried)
            })?;
        if rolled.is_none() {
            walk.draws = draws;
        }
        Ok(rolled)
    }

    /// The sequences that are the rows of one tensor, by first item, each with that tensor.
    pub fn stacks(&mut self) -> &mut HashMap<TensorId, (Vec<TensorId>, TensorId)> {
        &mut self.walk.stacks
    }

    /// The model's input at `index`.
    pub fn model_input(&self, index: usize) -> TensorId {
        self.walk.model_inputs[index]
    }

    /// Whether the caller gives this past room for every token, and its buffer to the present too.
    pub fn is_shared_cache(&self, past: TensorId) -> bool {
        self.walk.model_inputs.iter().rev().take(self.walk.shared_caches).any(|&it| it == past)
    }

    /// The results of the Fourier transforms so far.
    pub fn spectra(&mut self) -> &mut HashSet<TensorId> {
        &mut self.walk.spectra
    }

    /// Random `Float32` values that are new in each run: standard normal, or else uniform in
    /// `[0, 1)`. As in ONNX Runtime, two nodes with the same seed draw the same values.
    pub fn draw(&mut self, shape: Shape, is_normal: bool, seed: Option<u32>) -> Result<TensorId> {
        let node = self.step.outputs.iter().flatten().next().copied();
        let pass = self.walk.draws.entry(node).and_modify(|count| *count += 1).or_default();
        let seed = seed.map(|seed| u64::from(*pass) << 32 | u64::from(seed));
        self.tracer.noise(&self.step.name, Noise { shape, is_normal, seed })
    }
}

/// The tensor that `value` is.
pub(super) fn tensor(value: &Value) -> Result<TensorId> {
    match value {
        Value::Tensor(id) => Ok(*id),
        Value::Sequence(_) | Value::Growing(..) => bail!("it needs a tensor, not a sequence"),
        Value::EmptyOptional => bail!("it needs a tensor, not an empty optional"),
    }
}

impl<'t> Deref for Call<'_, 't> {
    type Target = Tracer<'t>;

    fn deref(&self) -> &Tracer<'t> {
        self.tracer
    }
}

impl DerefMut for Call<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.tracer
    }
}
