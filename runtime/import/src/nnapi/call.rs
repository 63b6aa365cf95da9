//! One operation while it is traced: its operands, and the way to TFLite's lowerings.

use std::ops::{Deref, DerefMut};

use tenon_graph::{DataType, TensorId};

use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::{resolve_axis, to_size};
use crate::tflite::dialect::{Builtin, requantize};
use crate::tflite::fragment::{Content, Declared, Options, Value};
use crate::tracer::Tracer;

/// One of a TFLite operator's options.
pub(super) type Setting = (&'static str, Value);

pub(super) fn int(name: &'static str, value: impl Into<i64>) -> Setting {
    (name, Value::Int(value.into()))
}

pub(super) fn options(settings: &[Setting]) -> Options {
    let mut options = Options::default();
    settings.iter().for_each(|(name, value)| options.set(*name, value.clone()));
    options
}

pub(super) struct Call<'c, 't> {
    tracer: &'c mut Tracer<'t>,
    inputs: Vec<Option<TensorId>>,
    /// What the lowering is to give.
    pub outputs: Vec<Declared>,
    /// Whether `Float32` stands for the model's `Float16`.
    is_widened: bool,
}

impl<'c, 't> Call<'c, 't> {
    pub fn new(
        tracer: &'c mut Tracer<'t>,
        inputs: &[Option<TensorId>],
        outputs: Vec<Declared>,
    ) -> Self {
        Self { tracer, inputs: inputs.into(), outputs, is_widened: false }
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn input(&self, position: usize) -> Result<TensorId> {
        match self.inputs.get(position) {
            Some(&Some(id)) => Ok(id),
            _ => bail!("its input {position} is omitted"),
        }
    }

    pub fn all(&self) -> Result<Vec<TensorId>> {
        (0..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// An input that the model or an execution may omit.
    pub fn optional(&self, position: usize) -> Option<TensorId> {
        self.inputs.get(position)?.filter(|&id| self.info(id).element_count() > 0)
    }

    /// Whether there is an `INT32` at this position, which tells the forms of some operations apart.
    pub fn has_int(&self, position: usize) -> bool {
        self.input(position).is_ok_and(|id| self.data_type(id) == DataType::Int32)
    }

    pub fn int(&mut self, position: usize) -> Result<i64> {
        let id = self.input(position)?;
        self.read_i64(id)
    }

    pub fn int_or(&mut self, position: usize, default: i64) -> Result<i64> {
        self.optional(position).map_or(Ok(default), |id| self.read_i64(id))
    }

    pub fn size(&mut self, position: usize) -> Result<usize> {
        to_size(self.int(position)?)
    }

    /// False if it is omitted.
    pub fn flag(&mut self, position: usize) -> Result<bool> {
        Ok(self.int_or(position, 0)? != 0)
    }

    pub fn real(&mut self, position: usize) -> Result<f32> {
        let id = self.input(position)?;
        Ok(self.read_f64(id)? as f32)
    }

    /// An axis of the first input, which is the last if it is omitted.
    pub fn axis(&mut self, position: usize) -> Result<usize> {
        resolve_axis(self.int_or(position, -1)?, self.rank(self.input(0)?))
    }

    /// A fused activation. TFLite has the same codes, and more.
    pub fn activation(&mut self, position: usize) -> Result<Setting> {
        let code = self.int(position)?;
        ensure!((0..=3).contains(&code), "the fused activation {code} is unknown");
        Ok(int("activation", code))
    }

    /// Makes an operation on `Float16` compute in `Float32`, and round only its results. This is
    /// for a lowering of several layers, whose inner values could overflow or lose their digits.
    pub fn compute_in_float32(&mut self) -> Result<()> {
        for id in self.inputs.iter_mut().flatten() {
            if self.tracer.data_type(*id) == DataType::Float16 {
                *id = self.tracer.cast(*id, DataType::Float32)?;
                self.is_widened = true;
            }
        }
        let half = Content::Numbers(DataType::Float16);
        for output in self.outputs.iter_mut().filter(|output| output.content == half) {
            output.content = Content::Numbers(DataType::Float32);
        }
        Ok(())
    }

    /// The result of TFLite's operator `name`.
    pub fn tflite(
        &mut self,
        name: &'static str,
        settings: &[Setting],
        inputs: &[TensorId],
    ) -> Result<TensorId> {
        let inputs = Vec::from_iter(inputs.iter().copied().map(Some));
        Ok(self.tflite_many(name, settings, &inputs)?[0])
    }

    /// The outputs of TFLite's operator `name`, and then its next states.
    pub fn tflite_many(
        &mut self,
        name: &'static str,
        settings: &[Setting],
        inputs: &[Option<TensorId>],
    ) -> Result<Vec<TensorId>> {
        let (options, outputs) = (options(settings), &self.outputs);
        Builtin { name, options, inputs, outputs, intermediates: &[] }.lower(self.tracer)
    }

    /// Holds the results against the declared outputs. Results beyond those are optional ones.
    pub fn finish(self, results: Vec<TensorId>) -> Result<Vec<TensorId>> {
        let Self { tracer: t, outputs, is_widened, .. } = self;
        let conform = |(mut y, output): (TensorId, &Declared)| {
            let is_scalar = output.has_rank && output.shape.is_empty();
            if !is_scalar {
                // A tensor has at least one axis.
                y = t.raise_rank(y, 1)?;
            }
            let (found, declared) = (t.shape(y), &output.shape);
            let fits = found.len() == declared.len()
                && found.iter().zip(declared).all(|(found, size)| *size == 0 || size == found);
            ensure!(
                fits || !output.has_rank,
                "it gives the shape {found:?}, but {} is declared as {declared:?}",
                output.name
            );
            if is_widened && t.data_type(y) == DataType::Float32 {
                t.cast(y, DataType::Float16)
            } else {
                requantize(t, y, &output.info()?)
            }
        };
        results.into_iter().zip(&outputs).map(conform).collect()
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
