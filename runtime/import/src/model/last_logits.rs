//! Gives only the logits of the last tokens. Simplification then spares the work of the others.

use std::sync::Arc;

use tenon_graph::TensorId;

use super::{Imported, Program};
use crate::error::{bail, ensure};
use crate::lower::Stride;
use crate::tracer::Tracer;
use crate::{Dimension, Port, Result};

/// The axis of `[batch, tokens, vocabulary]` that counts the tokens.
const TOKENS: usize = 1;

struct LastLogits {
    model: Arc<Imported>,
    output: usize,
    count: usize,
}

/// `model`, whose logits are those of at most `count` tokens.
pub(super) fn keep(model: Arc<Imported>, count: usize) -> Result<Imported> {
    let named = model.outputs.iter().position(|port| port.name == "logits");
    let similar = || model.outputs.iter().position(|port| port.name.contains("logits"));
    let Some(output) = named.or_else(similar) else {
        bail!("`logits-to-keep` needs an output whose name holds `logits`, and the model has none");
    };
    let mut outputs = model.outputs.clone();
    if let Some(axis) = outputs[output].dimensions.as_mut().and_then(|axes| axes.get_mut(TOKENS)) {
        *axis = match *axis {
            Dimension::Fixed(size) => Dimension::Fixed(size.min(count)),
            _ => Dimension::Variable { name: "logits_to_keep".into(), default: None },
        };
    }
    let program = Box::new(LastLogits { model: model.clone(), output, count });
    Ok(Imported { outputs, ..model.with_program(program) })
}

impl Program for LastLogits {
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        let mut outputs = self.model.program.trace(tracer, inputs)?;
        let (logits, name) = (outputs[self.output], &self.model.outputs[self.output].name);
        ensure!(
            tracer.rank(logits) == 3 && !tracer.is_padded(logits),
            "`logits-to-keep` needs logits of [batch, tokens, vocabulary], but `{name}` is {}",
            tracer.info(logits)
        );
        let tokens = tracer.shape(logits)[TOKENS];
        let last = Stride::contiguous(tokens.saturating_sub(self.count), tokens.min(self.count));
        tracer.name_layers(name.as_str());
        outputs[self.output] = tracer.slice_axis(logits, TOKENS, last)?;
        Ok(outputs)
    }

    fn scatters(&self) -> Vec<[usize; 2]> {
        self.model.program.scatters()
    }

    fn check_resizable(&self) -> Result<()> {
        self.model.program.check_resizable()
    }

    fn optional_inputs(&self) -> Vec<Port> {
        self.model.program.optional_inputs()
    }

    fn feeding(&self, name: &str) -> Option<(Port, Box<dyn Program>)> {
        let model = self.model.feeding(name)?;
        Some((model.inputs.last()?.clone(), Box::new(Self { model: model.into(), ..*self })))
    }
}
