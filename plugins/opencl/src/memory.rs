//! A network's working memory: a pool of buffers, and the tensors that live in them.

use std::sync::{Arc, Mutex};

use tenon_plugin::graph::TensorInfo;
use tenon_plugin::{Error, ExternalMemory, MemoryManager, Result, Source};
use tenon_plugin::{TensorHandle, TensorHandleFactory};

use crate::cl::{Buffer, Queue};
use crate::lock;

/// A network's queue, and the memory that its runs use.
#[derive(Clone)]
pub struct Memory(Arc<Pool>);

struct Pool {
    queue: Queue,
    /// The tensors inside every subgraph. The queue is in order, so all runs can share it, as long
    /// as each is queued under this lock.
    scratch: Mutex<Option<Arc<Buffer>>>,
    /// Every buffer that has been lent. One that nothing else refers to is free.
    buffers: Mutex<Vec<Arc<Buffer>>>,
}

/// A tensor at the edge of a subgraph.
pub struct Tensor {
    memory: Memory,
    pub buffer: Arc<Buffer>,
    /// In bytes.
    pub offset: usize,
    pub size: usize,
    /// For an imported tensor: the host's memory that the buffer stands for.
    host: Option<*mut u8>,
}

// SAFETY: the pointer is only given to the driver, during a run, which has the tensor to itself.
unsafe impl Send for Tensor {}
// SAFETY: as above.
unsafe impl Sync for Tensor {}

impl Memory {
    pub fn new(queue: Queue) -> Self {
        Self(Arc::new(Pool { queue, scratch: Mutex::default(), buffers: Mutex::default() }))
    }

    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// Lets `enqueue` have a queue, and scratch of at least `size` bytes, to itself. After a
    /// failure, the device has finished with whatever was queued.
    pub fn take_turn(
        &self,
        size: usize,
        is_profiled: bool,
        enqueue: impl FnOnce(&Queue, &Buffer) -> Result<()>,
    ) -> Result<()> {
        let (queue, mut scratch) = (self.queue(), lock(&self.0.scratch));
        let large_enough = scratch.take().filter(|buffer| buffer.size() >= size);
        let scratch = scratch.insert(large_enough.map_or_else(|| self.borrow(size), Ok)?);
        if !is_profiled {
            return enqueue(queue, scratch).map_err(|error| queue.abandon(error));
        }
        // A queue that times its commands is slower, so a profiled run gets its own. Waiting before
        // and after keeps that run in order with the others.
        queue.finish()?;
        let timed = Queue::timed(queue.context.clone())?;
        enqueue(&timed, scratch).map_err(|error| timed.abandon(error))?;
        timed.finish()
    }

    /// The smallest free buffer that is not wastefully large, or else a new one.
    fn borrow(&self, size: usize) -> Result<Arc<Buffer>> {
        let mut buffers = lock(&self.0.buffers);
        let is_free = |buffer: &Arc<Buffer>| Arc::strong_count(buffer) == 1;
        let fits =
            |it: &&Arc<Buffer>| is_free(it) && (size..=size.saturating_mul(2)).contains(&it.size());
        if let Some(buffer) = buffers.iter().filter(fits).min_by_key(|buffer| buffer.size()) {
            return Ok(buffer.clone());
        }
        // So the pool never holds more than was once in use at one time.
        buffers.retain(|buffer| !is_free(buffer));
        let buffer = self.queue().context.allocate(size);
        let buffer = Arc::new(buffer.map_err(|error| self.queue().abandon(error))?);
        buffers.push(buffer.clone());
        Ok(buffer)
    }

    fn tensor(&self, buffer: Arc<Buffer>, size: usize, host: Option<*mut u8>) -> Box<Tensor> {
        Box::new(Tensor { memory: self.clone(), buffer, offset: 0, size, host })
    }
}

impl MemoryManager for Memory {
    fn acquire(&self) -> Result<()> {
        self.queue().context.check_alive()
    }

    fn release(&self) {
        lock(&self.0.scratch).take();
        lock(&self.0.buffers).clear();
    }
}

impl TensorHandleFactory for Memory {
    fn create(&self, info: &TensorInfo) -> Result<Box<dyn TensorHandle>> {
        Ok(self.tensor(self.borrow(info.byte_size())?, info.byte_size(), None))
    }

    fn import(&self, info: &TensorInfo, memory: &ExternalMemory) -> Result<Box<dyn TensorHandle>> {
        let (context, size) = (&self.queue().context, info.byte_size());
        let (Source::HostPointer(base), None, 1..) = (memory.source(), memory.strides(), size)
        else {
            return Err(Error::unsupported("it imports only dense tensors in host memory"));
        };
        let start = base.wrapping_add(memory.offset() as usize);
        if !start.addr().is_multiple_of(context.device.alignment.max(4) as usize) {
            return Err(Error::unsupported("the memory is not aligned as the device needs"));
        }
        // SAFETY: the host keeps the memory for as long as the handle, and waits for every run.
        let buffer = match unsafe { context.wrap(start, size) } {
            Ok(Some(buffer)) => Arc::new(buffer),
            // Another buffer is over these bytes. Each run then queues a real copy.
            Ok(None) => self.borrow(size)?,
            Err(error) => return Err(self.queue().abandon(error)),
        };
        Ok(self.tensor(buffer, size, Some(start)))
    }
}

/// A driver may keep a copy of imported memory. Writing or reading a buffer at its own host address
/// is how OpenCL is told to bring the two into step, and copies nothing where they are one.
impl Tensor {
    /// Queues what makes the host's writes visible to the device.
    pub fn take_from_host(&self, queue: &Queue) -> Result<()> {
        // SAFETY: imported memory stays valid until the run has been waited for.
        let write = |bytes: *mut [u8]| unsafe { queue.write(&self.buffer, self.offset, bytes) };
        self.host_bytes().map_or(Ok(()), write)
    }

    /// Queues what makes the device's writes visible to the host.
    pub fn give_to_host(&self, queue: &Queue) -> Result<()> {
        // SAFETY: as in `take_from_host`.
        let read = |bytes| unsafe { queue.read(&self.buffer, self.offset, bytes) };
        self.host_bytes().map_or(Ok(()), read)
    }

    fn host_bytes(&self) -> Option<*mut [u8]> {
        Some(std::ptr::slice_from_raw_parts_mut(self.host?.wrapping_add(self.offset), self.size))
    }
}

impl TensorHandle for Tensor {
    fn read(&self, destination: &mut [u8]) -> Result<()> {
        match self.host_bytes() {
            _ if destination.is_empty() => {}
            // SAFETY: imported memory is valid, and no run is using the tensor.
            Some(bytes) => destination.copy_from_slice(unsafe { &*bytes }),
            None => self.memory.queue().download(&self.buffer, self.offset, destination)?,
        }
        Ok(())
    }

    fn write(&self, source: &[u8]) -> Result<()> {
        match self.host_bytes() {
            _ if source.is_empty() => {}
            // SAFETY: as in `read`.
            Some(bytes) => unsafe { &mut *bytes }.copy_from_slice(source),
            None => self.memory.queue().upload(&self.buffer, self.offset, source)?,
        }
        Ok(())
    }

    fn sub_tensor(&self, info: &TensorInfo, offset: usize) -> Result<Box<dyn TensorHandle>> {
        let mut part = self.memory.tensor(self.buffer.clone(), info.byte_size(), self.host);
        part.offset = self.offset + offset;
        Ok(part)
    }
}
