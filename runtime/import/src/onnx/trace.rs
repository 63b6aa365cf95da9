//! Walks a compiled model with concrete shapes at hand.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tenon_graph::TensorId;

use super::call::Call;
use super::literal::Literal;
use super::program::{Body, Compiled, Slot, Step, Value};
use super::{growth, small};
use crate::budget::Effort;
use crate::error::{bail, ensure, invalid};
use crate::model::Program;
use crate::port::positions;
use crate::tracer::Tracer;
use crate::{Port, Result};

/// The state of one walk.
pub(super) struct Walk {
    constants: Arc<[Option<Literal>]>,
    values: Vec<Option<Value>>,
    pub model_inputs: Vec<TensorId>,
    /// See [`Compiled::shared_caches`].
    pub shared_caches: usize,
    /// How often each random node has drawn, by its output. In a loop it draws in every pass.
    pub draws: HashMap<Option<Slot>, u32>,
    /// The results of Fourier transforms.
    pub spectra: HashSet<TensorId>,
    /// See [`Call::stacks`].
    pub stacks: HashMap<TensorId, (Vec<TensorId>, TensorId)>,
}

impl Program for Compiled {
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        // About what the model becomes. Growing to that would copy every layer more than once.
        tracer.reserve(2 * self.constants.len(), 2 * self.body.steps.len());
        let values = vec![None; self.constants.len()];
        let mut walk = Walk {
            constants: self.constants.clone(),
            values,
            model_inputs: inputs.to_vec(),
            shared_caches: self.shared_caches,
            draws: HashMap::new(),
            spectra: HashSet::new(),
            stacks: HashMap::new(),
        };
        let mut inputs = Vec::from_iter(inputs.iter().copied().map(Value::Tensor));
        for (&slot, value) in self.fed.iter().zip(inputs.split_off(self.body.inputs.len())) {
            walk.define(tracer, slot, value)?;
        }
        let values = walk.body(tracer, &self.body, inputs)?;
        let mut outputs = Vec::with_capacity(values.len());
        for (value, port) in values.iter().zip(&self.outputs) {
            let Value::Tensor(id) = *value else { bail!("output `{}` is no tensor", port.name) };
            let (name, declared, found) = (&port.name, port.data_type, tracer.data_type(id));
            ensure!(found == declared, "output `{name}` is declared {declared}, but is {found}");
            // No node asks for this conversion.
            tracer.set_sources(Default::default()).name_layers(name.as_str());
            outputs.push(tracer.plain(id)?);
        }
        Ok(outputs)
    }

    fn scatters(&self) -> Vec<[usize; 2]> {
        let Body { inputs, outputs, steps, .. } = &*self.body;
        let [inputs, outputs] = [inputs, outputs].map(positions);
        let place = |ports: &HashMap<&Slot, usize>, slots: &[Option<Slot>]| {
            ports.get(slots.first()?.as_ref()?).copied()
        };
        let is_scatter = |step: &&Step| step.operator.contains("Scatter");
        let pair = |it: &Step| Some([place(&inputs, &it.inputs)?, place(&outputs, &it.outputs)?]);
        steps.iter().filter(is_scatter).filter_map(pair).collect()
    }

    fn in_place(&self) -> Vec<[usize; 2]> {
        let (inputs, outputs) = ((0..self.body.inputs.len()).rev(), (0..self.outputs.len()).rev());
        inputs.zip(outputs).take(self.shared_caches).map(Into::into).collect()
    }

    fn optional_inputs(&self) -> Vec<Port> {
        self.optional.iter().map(|(port, _)| port.clone()).collect()
    }

    fn feeding(&self, name: &str) -> Option<(Port, Box<dyn Program>)> {
        let mut program = self.clone();
        let index = program.optional.iter().position(|(port, _)| port.name == name)?;
        let (port, slot) = program.optional.remove(index);
        program.fed.push(slot);
        Some((port, Box::new(program)))
    }
}

impl Walk {
    /// Lowers every step of `body`. The outputs are held in the tracer until the caller is done.
    pub fn body(
        &mut self,
        tracer: &mut Tracer<'_>,
        body: &Body,
        inputs: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let (needed, found) = (body.inputs.len(), inputs.len());
        ensure!(needed == found, "its subgraph takes {needed} inputs, not {found}");
        tracer.budget.count_operator(body.inputs.len() + body.outputs.len())?;
        for (&slot, value) in body.inputs.iter().zip(inputs) {
            self.define(tracer, slot, value)?;
        }
        for step in &body.steps {
            let blame =
                |cause: crate::Error| cause.in_node(&step.name, &step.operator, Some(step.index));
            self.step(tracer, step).map_err(blame)?;
            self.release(tracer, &step.last_reads);
        }
        let outputs = body.outputs.iter().map(|&slot| self.value(tracer, slot));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        outputs.iter().try_for_each(|value| hold(tracer, value))?;
        self.release(tracer, &body.last_reads);
        Ok(outputs)
    }

    /// What `slot` holds. A constant enters the graph when it is first read.
    pub fn value(&mut self, tracer: &mut Tracer<'_>, slot: Slot) -> Result<Value> {
        if let Some(value) = &self.values[slot] {
            return Ok(value.clone());
        }
        let literal = self.constants[slot].as_ref().ok_or_else(|| invalid!("an input is unset"))?;
        Ok(self.values[slot].insert(Value::Tensor(tracer.literal(literal)?)).clone())
    }

    fn step(&mut self, tracer: &mut Tracer<'_>, step: &Step) -> Result<()> {
        tracer.check_cancelled()?;
        tracer.budget.count_operator(step.inputs.len() + step.outputs.len())?;
        tracer.budget.spend(Effort::Compute, step.listed)?;
        tracer.budget.spend(Effort::Read, step.name.len())?;
        tracer.set_sources(step.sources.clone()).name_layers(step.name.clone());
        let first_layer = tracer.graph().layers().len();
        let changes = |tracer: &Tracer<'_>| tracer.growth.as_ref().map(|growth| growth.changes);
        let (before, mut values) = (changes(tracer), Call::lower(tracer, self, step)?.0);
        if before.is_some() {
            let inputs = step.inputs.iter().flatten().flat_map(|&slot| &self.values[slot]);
            let was_touched = changes(tracer) != before
                || inputs.flat_map(Value::tensors).any(|&id| tracer.is_padded(id));
            growth::follow(tracer, &step.operator, was_touched, &mut values)?;
        }
        let fold = if before.is_some() { growth::fold } else { small::fold };
        let mut values = values.into_iter();
        for (index, slot) in step.outputs.iter().enumerate() {
            let value = values.next();
            let Some(slot) = *slot else { continue };
            let value = match value.ok_or_else(|| invalid!("it has no output {index}"))? {
                Value::Tensor(id) => Value::Tensor(fold(tracer, first_layer, id)?),
                other => other,
            };
            self.define(tracer, slot, value)?;
        }
        Ok(())
    }

    fn define(&mut self, tracer: &mut Tracer<'_>, slot: Slot, value: Value) -> Result<()> {
        hold(tracer, self.values[slot].insert(value))
    }

    fn release(&mut self, tracer: &mut Tracer<'_>, slots: &[Slot]) {
        for value in slots.iter().filter_map(|&slot| self.values[slot].take()) {
            value.tensors().iter().for_each(|&id| tracer.release(id));
        }
    }
}

fn hold(tracer: &mut Tracer<'_>, value: &Value) -> Result<()> {
    tracer.budget.spend(Effort::Copy, value.tensors().len())?;
    if let Value::Sequence(items) = value {
        // Any number of slots may hold a list of their own.
        tracer.budget.keep(size_of_val(&**items))?;
    }
    value.tensors().iter().for_each(|&id| tracer.hold(id));
    Ok(())
}

impl Tracer<'_> {
    /// `x` without the quantization that Tenon knows for it. In ONNX no tensor has one.
    pub(super) fn plain(&mut self, x: TensorId) -> Result<TensorId> {
        self.cast(x, self.data_type(x))
    }

    pub(super) fn literal(&mut self, literal: &Literal) -> Result<TensorId> {
        let Literal { name, info, data } = literal.clone();
        Ok(self.shared_constant(name, info, data)?)
    }
}
