//! The tensors that pass between the stages of a run, in buffers that later values and runs reuse.

use std::sync::Mutex;

use tenon_graph::{DataType, Tensor, TensorInfo};

use crate::execute::Binding;
use crate::sync::lock;
use crate::{Error, Result};

/// Smaller buffers are not told apart.
const LEAST_CAPACITY: usize = 256;

/// A network's [`Values`] that no run is using.
#[derive(Default)]
pub(super) struct ValuePool(Mutex<Vec<Values>>);

impl ValuePool {
    pub fn take(&self) -> Values {
        lock(&self.0).pop().unwrap_or_default()
    }

    pub fn give_back(&self, mut values: Values) {
        (0..values.live.len()).for_each(|value| values.forget(value));
        lock(&self.0).push(values);
    }

    pub fn release(&self) {
        let idle = std::mem::take(&mut *lock(&self.0));
        drop(idle);
    }
}

/// The values of one run, except its inputs.
#[derive(Default)]
pub(super) struct Values {
    /// By number.
    live: Vec<Option<Buffer>>,
    /// By ascending capacity.
    free: Vec<Buffer>,
    /// The buffers that a stage is writing. Empty between stages.
    pub outputs: Vec<Buffer>,
}

/// A tensor at the start of a block of memory. It is boxed, since most numbers have no value.
pub(super) struct Buffer(Box<(TensorInfo, Tensor)>);

impl Buffer {
    fn new(info: &TensorInfo, capacity: usize) -> Result<Self> {
        let block = Tensor::zeros(TensorInfo::new(DataType::Uint8, [capacity]))?;
        Ok(Self(Box::new((info.clone(), block))))
    }

    fn capacity(&self) -> usize {
        self.0.1.bytes().len()
    }

    pub fn info(&self) -> &TensorInfo {
        &self.0.0
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0.1.bytes()[..self.info().byte_size()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let (info, block) = &mut *self.0;
        &mut block.bytes_mut()[..info.byte_size()]
    }

    pub fn read(&self) -> Binding<'_> {
        Binding::read_bytes(self.info(), self.0.1.bytes())
    }

    pub fn write(&mut self) -> Binding<'_> {
        let (info, block) = &mut *self.0;
        Binding::write_bytes(info, block.bytes_mut())
    }
}

impl Values {
    pub fn get(&self, value: usize) -> Result<&Buffer> {
        self.live.get(value).and_then(Option::as_ref).ok_or_else(|| missing(value))
    }

    /// Takes a value out, so that it can be written while others are read.
    pub fn remove(&mut self, value: usize) -> Result<Buffer> {
        self.take(value).ok_or_else(|| missing(value))
    }

    pub fn insert(&mut self, value: usize, buffer: Buffer) {
        if value >= self.live.len() {
            self.live.resize_with(value + 1, || None);
        }
        self.forget(value);
        self.live[value] = Some(buffer);
    }

    pub fn forget(&mut self, value: usize) {
        if let Some(buffer) = self.take(value) {
            self.recycle(buffer);
        }
    }

    /// A buffer for the next content of `value`, to be [inserted](Self::insert) once it is written.
    /// Its bytes are arbitrary.
    pub fn renew(&mut self, value: usize, info: &TensorInfo) -> Result<Buffer> {
        match self.take(value) {
            Some(buffer) if buffer.info() == info => Ok(buffer),
            other => {
                other.into_iter().for_each(|buffer| self.recycle(buffer));
                self.allocate(info, info.byte_size())
            }
        }
    }

    /// Gives `buffer` a larger description, and keeps its bytes. The capacity doubles when it runs
    /// out, so growing by a row at a time takes linear time.
    pub fn grow(&mut self, buffer: &mut Buffer, info: TensorInfo) -> Result<()> {
        if info.byte_size() > buffer.capacity() {
            let mut larger = self.allocate(buffer.info(), info.byte_size().next_power_of_two())?;
            larger.bytes_mut().copy_from_slice(buffer.bytes());
            self.recycle(std::mem::replace(buffer, larger));
        }
        buffer.0.0 = info;
        Ok(())
    }

    /// A buffer with room for at least `size` bytes, and at most twice as many. So a small value
    /// never takes the buffer that a large one will need.
    pub fn allocate(&mut self, info: &TensorInfo, size: usize) -> Result<Buffer> {
        let size = size.max(LEAST_CAPACITY);
        let too_small = self.free.partition_point(|buffer| buffer.capacity() < size);
        if let Some(best) = self.free.get(too_small).map(Buffer::capacity)
            && best / 2 <= size
        {
            let end = self.free.partition_point(|buffer| buffer.capacity() <= best);
            let mut buffer = self.free.remove(end - 1);
            buffer.0.0.clone_from(info);
            return Ok(buffer);
        }
        // The new buffer can stand in for one that is a little smaller. Without this, a tensor that
        // grows from turn to turn would leave a buffer behind in each.
        if too_small > 0 && self.free[too_small - 1].capacity() >= size / 2 {
            self.free.remove(too_small - 1);
        }
        Buffer::new(info, size)
    }

    fn take(&mut self, value: usize) -> Option<Buffer> {
        self.live.get_mut(value)?.take()
    }

    fn recycle(&mut self, buffer: Buffer) {
        let place = self.free.partition_point(|other| other.capacity() <= buffer.capacity());
        self.free.insert(place, buffer);
    }
}

fn missing(value: usize) -> Error {
    Error::Binding(format!("the plan reads value {value}, which this run lacks"))
}
