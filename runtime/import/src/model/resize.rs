//! Gives an input a shape that the file does not declare.

use std::sync::Arc;

use tenon_graph::TensorId;

use super::{Imported, Model, Program};
use crate::error::bail;
use crate::tracer::Tracer;
use crate::{Dimension, Port, Result};

impl Model {
    /// The same model, whose input number `input` takes `shape`. Clones are not affected.
    ///
    /// A TFLite input can be resized even along an axis that the file fixes, as in LiteRT. The
    /// outputs' shapes are then open, and loading fails at any operator that the shape does not
    /// suit. Other models take only the shapes that they declare.
    pub fn with_input_shape(self, input: usize, shape: &[usize]) -> Result<Self> {
        let Some(port) = self.inputs().get(input) else { bail!("the model has no input {input}") };
        if port.accepts_shape(shape) {
            return Ok(self);
        }
        let info = port.info(shape);
        self.imported.program.check_resizable()?;
        self.limits.check_tensor(&info, &port.name)?;
        info.validate()?;

        let mut inputs = self.inputs().to_vec();
        inputs[input].dimensions = Some(shape.iter().copied().map(Dimension::Fixed).collect());
        Ok(self.with_inputs(inputs))
    }

    /// The same model, whose inputs take any shape, as those of an interpreter's partition must.
    #[doc(hidden)]
    pub fn with_open_inputs(self) -> Self {
        let inputs = self.inputs().iter().map(open).collect();
        self.with_inputs(inputs)
    }

    fn with_inputs(self, inputs: Vec<Port>) -> Self {
        let original = &self.imported;
        let imported = Arc::new(Imported {
            inputs,
            outputs: original.outputs.iter().map(open).collect(),
            // A past may have lost the axis along which it grew.
            cache: None,
            ..original.with_program(Box::new(Resized(Arc::clone(original))))
        });
        Self { imported, ..self }
    }
}

fn open(port: &Port) -> Port {
    Port { dimensions: None, ..port.clone() }
}

/// Wraps the original program, which can be traced for any input shapes.
struct Resized(Arc<Imported>);

impl Program for Resized {
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        self.0.program.trace(tracer, inputs)
    }

    fn check_resizable(&self) -> Result<()> {
        self.0.program.check_resizable()
    }
}
