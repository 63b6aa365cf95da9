//! A run's outputs, whose memory the caller gives once their shapes are known.

use tenon_graph::{Tensor, TensorInfo, TensorViewMut};
use tenon_import::Port;

use super::ports;
use super::traces::StagePlan;
use crate::Result;
use crate::execute::Binding;

pub(super) trait Buffer {
    fn info(&self) -> &TensorInfo;
    fn bytes_mut(&mut self) -> &mut [u8];
    fn bind(&mut self) -> Binding<'_>;
}

/// Asks for each output once, even if the run is begun again after the loss of a backend.
pub(super) struct Allocated<'a, T> {
    ports: &'a [Port],
    buffers: Vec<Option<T>>,
    allocate: &'a mut dyn FnMut(usize, &TensorInfo) -> Result<T>,
}

impl<'a, T: Buffer> Allocated<'a, T> {
    pub fn new(
        ports: &'a [Port],
        allocate: &'a mut dyn FnMut(usize, &TensorInfo) -> Result<T>,
    ) -> Self {
        Self { ports, buffers: ports.iter().map(|_| None).collect(), allocate }
    }

    /// Makes sure that the output `index` has a buffer, of this description.
    pub fn request(&mut self, index: usize, info: &TensorInfo) -> Result<()> {
        let buffer = match &mut self.buffers[index] {
            Some(buffer) => buffer,
            empty => empty.insert((self.allocate)(index, info)?),
        };
        ports::check_output(&self.ports[index], info, buffer.info())
    }

    /// Requests the outputs that have no buffer yet, as `last` gives them.
    pub fn request_rest(&mut self, last: &StagePlan) -> Result<()> {
        let graph = last.executable.graph();
        for (index, &id) in graph.outputs().iter().enumerate().take(self.buffers.len()) {
            if self.buffers[index].is_none() {
                self.request(index, graph.info(id))?;
            }
        }
        Ok(())
    }

    /// By output.
    pub fn buffers(&mut self) -> &mut [Option<T>] {
        &mut self.buffers
    }

    pub fn finish(self) -> Vec<T> {
        self.buffers.into_iter().flatten().collect()
    }
}

impl Buffer for Tensor {
    fn info(&self) -> &TensorInfo {
        self.info()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }

    fn bind(&mut self) -> Binding<'_> {
        Binding::write_tensor(self)
    }
}

impl Buffer for TensorViewMut<'_> {
    fn info(&self) -> &TensorInfo {
        self.info()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }

    fn bind(&mut self) -> Binding<'_> {
        Binding::write(self)
    }
}
