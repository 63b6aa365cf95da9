//! Runs one partition on LiteRT's own tensors.

use std::ffi::c_int;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tenon::graph::Shape;
use tenon::{Network, Tensor};

use crate::graph::Part;
use crate::litert::Context;
use crate::options::Setup;
use crate::report::{self, Profile};

pub struct Kernel {
    first_node: c_int,
    part: Part,
    /// `None` if the partition only derives constants, which other kernels do for themselves.
    network: Option<Network>,
    setup: Arc<Setup>,
    /// The input shapes that were last prepared.
    shapes: Option<Vec<Shape>>,
    /// What a run reads, while it writes the variables themselves.
    states: Vec<Tensor>,
    profile: Profile,
}

impl Kernel {
    pub fn new(first_node: c_int, part: Part, network: Option<Network>, setup: Arc<Setup>) -> Self {
        let (states, profile) = Default::default();
        Self { first_node, part, network, setup, shapes: None, states, profile }
    }

    /// Compiles for the shapes that the inputs have now, and gives the outputs theirs.
    pub fn prepare(&mut self, context: &mut Context) -> Result<()> {
        let Self { first_node, part, network: Some(network), setup, .. } = self else {
            return Ok(());
        };
        let shapes = part.sources().map(|tensor| context.shape(tensor));
        let shapes = shapes.collect::<Result<Vec<_>>>()?;
        let mut outputs = setup.logged(|| network.output_infos(&shapes))?;
        if self.shapes.as_ref() != Some(&shapes) {
            setup.logged(|| report::partition(*first_node, network, &shapes, &outputs));
        }
        let states = outputs.split_off(part.outputs.len());
        for (&tensor, info) in part.outputs.iter().zip(&outputs) {
            context.resize(tensor, info.shape())?;
        }
        for (state, shape) in states.iter().zip(&shapes[part.inputs.len()..]) {
            ensure!(
                state.shape() == &shape[..],
                "a variable of shape {shape:?} would become {state}"
            );
        }
        self.states = states.into_iter().map(Tensor::zeros).collect::<Result<_, _>>()?;
        self.shapes = Some(shapes);
        Ok(())
    }

    /// LiteRT does not prepare again after its own `RESHAPE` has met a new target shape.
    fn follow_inputs(&mut self, context: &mut Context) -> Result<()> {
        let prepared = self.shapes.iter().flatten();
        let is_same = |(tensor, shape)| context.shape(tensor).is_ok_and(|now| &now == shape);
        if self.part.sources().zip(prepared).all(is_same) {
            return Ok(());
        }
        self.part.outputs.iter().try_for_each(|&tensor| context.make_dynamic(tensor))?;
        self.prepare(context)
    }

    /// # Safety
    ///
    /// LiteRT must have called for this kernel to run.
    pub unsafe fn invoke(&mut self, context: &mut Context) -> Result<()> {
        self.follow_inputs(context)?;
        let Self { part, network: Some(network), setup, states, profile, .. } = self else {
            return Ok(());
        };
        for (state, &tensor) in states.iter_mut().zip(&part.variables) {
            let current = context.view(tensor, state.info().data_type())?;
            state.bytes_mut().copy_from_slice(current.bytes());
        }
        let inputs = part.inputs.iter().zip(network.inputs());
        let inputs = inputs.map(|(&tensor, port)| context.view(tensor, port.data_type));
        let inputs = inputs.chain(states.iter().map(|state| Ok(state.view())));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = part.targets().zip(network.outputs()).map(|(tensor, port)| {
            // SAFETY: LiteRT keeps a running node's tensors apart, the targets are distinct and
            // none of them is an input, and the variables have been copied.
            unsafe { context.view_mut(tensor, port.data_type) }
        });
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        if !setup.profiles {
            return Ok(setup.logged(|| network.run_into(&inputs, &mut outputs))?);
        }
        let (results, events) = setup.logged(|| network.profile(&inputs))?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.bytes_mut().copy_from_slice(result.bytes());
        }
        profile.add(events);
        Ok(())
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.setup.logged(|| self.profile.log(self.first_node));
    }
}
