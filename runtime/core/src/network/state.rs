//! The tensors that a session carries from run to run.

use std::fmt;
use std::sync::Arc;

use tenon_graph::Tensor;
use tenon_plugin::ErrorKind;

use super::Loaded;
use super::traces::StagePlan;
use crate::execute::{Binding, Bindings, StateTensor};
use crate::{Error, Result};

/// A run reads each state's current tensor. It updates that in place if its plan can, and otherwise
/// writes a spare one, which becomes current once the run has succeeded.
#[derive(Default)]
pub(super) struct State {
    current: Vec<StateTensor>,
    next: Vec<Next>,
    /// The load on whose devices some tensors are. It is dropped after their handles, so that its
    /// backends hear of the unload last.
    load: Option<Arc<Loaded>>,
}

#[derive(Default)]
struct Next {
    spare: Option<StateTensor>,
    is_written: bool,
}

/// The state during a run.
pub(super) struct BoundState<'a> {
    current: &'a [StateTensor],
    next: &'a mut [Next],
    load: &'a mut Option<Arc<Loaded>>,
}

impl State {
    pub fn new(current: Vec<StateTensor>) -> Self {
        Self { next: current.iter().map(|_| Next::default()).collect(), current, load: None }
    }

    /// Copies of the current values.
    pub fn to_tensors(&self) -> Result<Vec<Tensor>> {
        self.current.iter().map(StateTensor::to_tensor).collect()
    }

    /// Adds the states to a run's `inputs`.
    pub fn bind<'a>(&'a mut self, inputs: &mut Bindings<'a>) -> BoundState<'a> {
        let Self { current, next, load } = self;
        next.iter_mut().for_each(|next| next.is_written = false);
        inputs.extend(current.iter().map(Binding::of_state));
        BoundState { current, next, load }
    }

    /// Follows every run, with its error if it has failed.
    pub fn end_run(&mut self, error: Option<&Error>) {
        if self.load.is_none() {
            return;
        }
        let spares = self.next.iter().flat_map(|next| &next.spare);
        let mut tensors = self.current.iter().chain(spares);
        if let Some(Error::Backend { backend, cause }) = error
            && cause.kind() == ErrorKind::DeviceLost
        {
            tensors.clone().for_each(|tensor| tensor.note_loss(backend, cause));
        }
        if !tensors.any(StateTensor::is_on_device) {
            self.load = None;
        }
    }

    /// Moves on to what a run has written.
    pub fn commit(&mut self) {
        for (current, next) in self.current.iter_mut().zip(&mut self.next) {
            if let Some(spare) = next.spare.as_mut().filter(|_| next.is_written) {
                std::mem::swap(current, spare);
            }
        }
    }
}

impl BoundState<'_> {
    /// Leaves the devices of an earlier load, which the loss of a backend has ended.
    pub fn move_to(&mut self, load: &Arc<Loaded>) {
        if self.load.as_ref().is_some_and(|earlier| !Arc::ptr_eq(earlier, load)) {
            self.current.iter().for_each(StateTensor::leave_device);
            self.next.fill_with(Next::default);
        }
        let mut members = load.compiler.members.iter();
        let has_device = members.any(|member| member.backend.capabilities().tensor_handles);
        *self.load = has_device.then(|| load.clone());
    }

    /// Adds a binding for each output of `last` that `outputs` lacks. Those are the next values of
    /// the leading states, which are the values from `first` on. Any other states stay as they are.
    pub fn bind_next<'b>(&'b mut self, last: &StagePlan, first: usize, outputs: &mut Bindings<'b>) {
        let graph = last.executable.graph();
        for (value, (current, next)) in (first..).zip(self.current.iter().zip(&mut *self.next)) {
            let Some(&id) = graph.outputs().get(outputs.len()) else { break };
            next.is_written = last.twin_of(outputs.len()) != Some(value);
            let target = if next.is_written {
                // A variable may change its shape.
                next.spare.take_if(|spare| spare.info() != graph.info(id));
                next.spare.get_or_insert_with(|| StateTensor::zeros(graph.info(id).clone()))
            } else {
                current
            };
            outputs.push(Binding::of_state(target));
        }
    }

    /// Copies what the run has written on a device to the host.
    pub fn back_up_next(&self) -> Result<()> {
        let written = self.next.iter().filter(|next| next.is_written && self.load.is_some());
        written.flat_map(|next| &next.spare).try_for_each(StateTensor::back_up)
    }
}

impl Clone for State {
    fn clone(&self) -> Self {
        Self::new(self.current.clone())
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.current.iter().map(StateTensor::info)).finish()
    }
}
