//! The tensors that a session carries from run to run.

use tenon_graph::Tensor;

use crate::Result;
use crate::execute::{Binding, Bindings, Executable};

/// A run reads each state's current tensor. It updates that in place if its plan can, and otherwise
/// writes a spare one, which becomes current once the run has succeeded.
#[derive(Debug, Clone, Default)]
pub(super) struct State {
    current: Vec<Tensor>,
    next: Vec<Next>,
}

#[derive(Debug, Clone, Default)]
struct Next {
    spare: Option<Tensor>,
    is_written: bool,
}

/// Where a run puts the next states.
pub(super) struct NextStates<'a>(&'a mut [Next]);

impl State {
    pub fn new(current: Vec<Tensor>) -> Self {
        Self { next: vec![Next::default(); current.len()], current }
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.current
    }

    /// The states as a run's inputs, and what gives its outputs.
    pub fn bind(&mut self) -> (impl ExactSizeIterator<Item = Binding<'_>>, NextStates<'_>) {
        self.next.iter_mut().for_each(|next| next.is_written = false);
        (self.current.iter_mut().map(Binding::write_tensor), NextStates(&mut self.next))
    }

    /// Follows a run that has succeeded.
    pub fn commit(&mut self) {
        for (current, next) in self.current.iter_mut().zip(&mut self.next) {
            if let Some(spare) = next.spare.as_mut().filter(|_| next.is_written) {
                std::mem::swap(current, spare);
            }
        }
    }
}

impl NextStates<'_> {
    /// Adds a binding for each output of `last` that `outputs` lacks. Those are the next values of
    /// the leading states, which were bound as `current`. Any other states stay as they are.
    pub fn bind<'b>(
        &'b mut self,
        last: &Executable,
        current: &[Binding<'b>],
        outputs: &mut Bindings<'b>,
    ) -> Result<()> {
        for (next, &current) in self.0.iter_mut().zip(current) {
            let Some(&id) = last.graph().outputs().get(outputs.len()) else { break };
            next.is_written = !last.updates_in_place(outputs.len());
            if !next.is_written {
                outputs.push(current);
                continue;
            }
            // A variable may change its shape.
            let info = last.graph().info(id);
            let spare = match next.spare.take().filter(|spare| spare.info() == info) {
                Some(spare) => spare,
                None => Tensor::zeros(info.clone())?,
            };
            outputs.push(Binding::write_tensor(next.spare.insert(spare)));
        }
        Ok(())
    }
}
