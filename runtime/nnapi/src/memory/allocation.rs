//! Memory that the library makes from a description of the inputs and outputs that it will be.
//!
//! It is host memory. Its dimensions may be left open, and are then those of what was last written.

use std::sync::{Arc, Mutex, Weak};

use tenon::Tensor;

use crate::compilation::{Compiled, Side};
use crate::error::{Result, Status, bail, ensure};
use crate::lock;
use crate::model::{Dimensions, OperandType, combine};

#[derive(Clone)]
struct Role(Weak<Compiled>, Side, usize);

impl Role {
    fn is(&self, compiled: &Arc<Compiled>, side: Side, index: usize) -> bool {
        (self.0.as_ptr(), self.1, self.2) == (Arc::as_ptr(compiled), side, index)
    }
}

#[derive(Default)]
pub struct Description {
    roles: Vec<Role>,
    /// That of its roles, with `dimensions`.
    declared: Option<OperandType>,
    dimensions: Dimensions,
    is_finished: bool,
}

impl Description {
    fn check_unfinished(&self) -> Result {
        ensure!(!self.is_finished, BadState, "ANeuralNetworksMemoryDesc_finish has been called");
        Ok(())
    }

    pub fn add_role(&mut self, compiled: &Arc<Compiled>, side: Side, index: usize) -> Result {
        self.check_unfinished()?;
        let port = compiled.port(side, index)?;
        let is_new = !self.roles.iter().any(|role| role.is(compiled, side, index));
        ensure!(is_new, "{side} {index} is one of its roles already");
        let fits = self.declared.as_ref().is_none_or(|declared| declared.has_elements_of(port));
        ensure!(fits, "{side} {index} has another type than its other roles");
        let declared = port.refined(&self.dimensions)?;
        (self.dimensions, self.declared) = (declared.dimensions.clone(), Some(declared));
        self.roles.push(Role(Arc::downgrade(compiled), side, index));
        Ok(())
    }

    pub fn set_dimensions(&mut self, dimensions: &[usize]) -> Result {
        self.check_unfinished()?;
        let dimensions = combine(&self.dimensions, dimensions)?;
        self.declared = self.declared.as_ref().map(|it| it.refined(&dimensions)).transpose()?;
        self.dimensions = dimensions;
        Ok(())
    }

    pub fn finish(&mut self) -> Result {
        self.check_unfinished()?;
        ensure!(!self.roles.is_empty(), "it has no role");
        self.is_finished = true;
        Ok(())
    }

    pub fn allocate(&self) -> Result<Allocation> {
        let Some(declared) = self.declared.clone().filter(|_| self.is_finished) else {
            bail!(BadState, "call ANeuralNetworksMemoryDesc_finish first");
        };
        Ok(Allocation { declared, roles: self.roles.clone(), content: Mutex::default() })
    }
}

pub struct Allocation {
    pub declared: OperandType,
    roles: Vec<Role>,
    /// A write replaces it, so executions that are reading it are not disturbed.
    content: Mutex<Option<Arc<Tensor>>>,
}

impl Allocation {
    pub fn has_role(&self, compiled: &Arc<Compiled>, side: Side, index: usize) -> bool {
        self.roles.iter().any(|role| role.is(compiled, side, index))
    }

    pub fn read(&self) -> Result<Arc<Tensor>> {
        let unwritten = || Status::OpFailed.because("nothing has been written to the memory");
        lock(&self.content).clone().ok_or_else(unwritten)
    }

    pub fn write(&self, tensor: Arc<Tensor>) -> Result {
        combine(&self.declared.dimensions, tensor.info().shape())?;
        *lock(&self.content) = Some(tensor);
        Ok(())
    }

    pub fn clear(&self) {
        *lock(&self.content) = None;
    }
}
