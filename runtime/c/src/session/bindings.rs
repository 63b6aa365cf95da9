//! The registered buffers that are bound to a session's inputs and outputs.

use std::sync::Arc;

use tenon::{Input, Output};

use crate::arguments::element;
use crate::shared_buffer::Registration;
use crate::status::{Failure, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Input,
    Output,
}

pub(super) struct Bindings {
    /// The inputs, and then the outputs.
    ports: Vec<Option<Arc<Registration>>>,
    input_count: usize,
    /// The buffers of the run that is under way, in the order of `ports`.
    claimed: Vec<tenon::SharedBuffer>,
    /// Empty lists, whose room spares a run two allocations.
    room: (Vec<Input<'static>>, Vec<Output<'static>>),
}

impl Bindings {
    pub fn new(input_count: usize, output_count: usize) -> Self {
        let (ports, (claimed, room)) = (vec![None; input_count + output_count], Default::default());
        Self { ports, input_count, claimed, room }
    }

    /// Gives the buffer that was bound before.
    pub fn bind(
        &mut self,
        role: Role,
        index: usize,
        buffer: Option<Arc<Registration>>,
    ) -> Result<Option<Arc<Registration>>> {
        let (inputs, outputs) = self.ports.split_at_mut(self.input_count);
        let (ports, what) =
            if role == Role::Input { (inputs, "input") } else { (outputs, "output") };
        element(ports, index, what)?;
        Ok(std::mem::replace(&mut ports[index], buffer))
    }

    /// Takes every bound buffer for one run, or none. [`release`](Self::release) must follow.
    pub fn claim(&mut self) -> Result {
        self.check()?;
        for (port, buffer) in self.ports.iter().flatten().enumerate() {
            match buffer.claim() {
                Ok(buffer) => self.claimed.push(buffer),
                Err(failure) => {
                    self.release();
                    return Err(failure.of(self.name(port)));
                }
            }
        }
        Ok(())
    }

    pub fn release(&mut self) {
        let buffers = self.ports.iter().flatten().zip(self.claimed.drain(..));
        buffers.for_each(|(registration, buffer)| registration.give_back(buffer));
    }

    /// Calls `run` with the claimed buffers. There are no outputs if none is bound.
    pub fn lend<T>(&mut self, run: impl FnOnce(&mut [Input<'_>], &mut [Output<'_>]) -> T) -> T {
        let (read, written) = self.claimed.split_at_mut(self.input_count);
        let (mut inputs, mut outputs) = std::mem::take(&mut self.room);
        inputs.extend(read.iter_mut().map(Input::Shared));
        outputs.extend(written.iter_mut().map(Output::Shared));
        let result = run(&mut inputs, &mut outputs);
        self.room = (recycle(inputs), recycle(outputs));
        result
    }

    fn check(&self) -> Result {
        let has_outputs = self.ports[self.input_count..].iter().any(Option::is_some);
        let needed = if has_outputs { self.ports.len() } else { self.input_count };
        if let Some(port) = self.ports[..needed].iter().position(Option::is_none) {
            let advice = "bind every input, and every output or none";
            return Err(Failure::argument(format!("{} has no buffer; {advice}", self.name(port))));
        }
        let buffers = || self.ports.iter().flatten();
        for (port, buffer) in buffers().enumerate() {
            let clashes = |other: &Arc<Registration>| {
                Arc::ptr_eq(buffer, other) || (port >= self.input_count && buffer.overlaps(other))
            };
            if let Some(other) = buffers().take(port).position(clashes) {
                let [port, other] = [port, other].map(|port| self.name(port));
                return Err(Failure::argument(format!("{port} overlaps {other}")));
            }
        }
        Ok(())
    }

    fn name(&self, port: usize) -> String {
        match port.checked_sub(self.input_count) {
            Some(output) => format!("output {output}"),
            None => format!("input {port}"),
        }
    }
}

/// Ends the borrows of a list's items. Collecting in place keeps its allocation.
fn recycle<T, U>(mut list: Vec<T>) -> Vec<U> {
    list.clear();
    list.into_iter().map(|_| unreachable!("it is empty")).collect()
}
