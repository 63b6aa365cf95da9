//! An in-order queue, and the events of its commands.

use std::ptr::null;
use std::sync::Arc;
use std::time::Duration;

use cl3::command_queue as api;
use cl3::event::{self, get_event_info, get_event_profiling_info, release_event, wait_for_events};
use cl3::types::{CL_NON_BLOCKING, cl_event};
use tenon_plugin::{Error, Result};

use super::{Buffer, Context, Kernel, Object, Outcome, has_forked};

/// Runs its commands one after another. Queueing one never blocks.
pub struct Queue {
    object: Object,
    pub context: Arc<Context>,
}

/// A command that has been queued.
pub struct Event(Object);

impl Queue {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        context.check_alive()?;
        let (raw, device) = (context.object.raw, context.device.id);
        // SAFETY: the device is the context's.
        let raw = unsafe { api::create_command_queue(raw, device, api::CL_QUEUE_PROFILING_ENABLE) };
        let raw = context.check("clCreateCommandQueue", raw)?;
        Ok(Self { object: Object { raw, release: api::release_command_queue }, context })
    }

    /// Queues at least `count` work-items, in whole groups.
    ///
    /// # Safety
    ///
    /// The kernel's arguments must keep it within its buffers, and no other thread may be setting them.
    pub unsafe fn launch(&self, kernel: &Kernel, count: usize, group: usize) -> Result<Event> {
        let (queue, items) = (self.object.raw, count.next_multiple_of(group));
        // SAFETY: the caller's promise; each list has the one dimension.
        self.event("clEnqueueNDRangeKernel", unsafe {
            api::enqueue_nd_range_kernel(queue, kernel.0.raw, 1, null(), &items, &group, 0, null())
        })
    }

    /// # Safety
    ///
    /// `from` must be valid to read until the event has ended.
    pub unsafe fn write(&self, buffer: &Buffer, offset: usize, from: *const [u8]) -> Result<Event> {
        let (queue, raw, size) = (self.object.raw, buffer.object.raw, from.len());
        // SAFETY: the caller's promise. The driver checks the range.
        self.event("clEnqueueWriteBuffer", unsafe {
            api::enqueue_write_buffer(
                queue,
                raw,
                CL_NON_BLOCKING,
                offset,
                size,
                from.cast(),
                0,
                null(),
            )
        })
    }

    /// # Safety
    ///
    /// `to` must be valid to write until the event has ended.
    pub unsafe fn read(&self, buffer: &Buffer, offset: usize, to: *mut [u8]) -> Result<Event> {
        let (queue, raw, size) = (self.object.raw, buffer.object.raw, to.len());
        // SAFETY: as in `write`.
        self.event("clEnqueueReadBuffer", unsafe {
            api::enqueue_read_buffer(
                queue,
                raw,
                CL_NON_BLOCKING,
                offset,
                size,
                to.cast(),
                0,
                null(),
            )
        })
    }

    /// Copies to the device, and waits.
    pub fn upload(&self, buffer: &Buffer, offset: usize, from: &[u8]) -> Result<()> {
        self.context.check_alive()?;
        // SAFETY: `from` is borrowed until the wait has ended.
        self.wait(&[
            unsafe { self.write(buffer, offset, from) }.map_err(|error| self.abandon(error))?
        ])
    }

    /// Copies to the host, and waits.
    pub fn download(&self, buffer: &Buffer, offset: usize, to: &mut [u8]) -> Result<()> {
        self.context.check_alive()?;
        // SAFETY: as in `upload`.
        self.wait(&[unsafe { self.read(buffer, offset, to) }.map_err(|error| self.abandon(error))?])
    }

    /// Has the device begin on what has been queued.
    pub fn flush(&self) -> Result<()> {
        self.context.check("clFlush", api::flush(self.object.raw))
    }

    /// Follows a failure. It waits for everything, so that memory can be given back, and gives the
    /// graver error: some drivers call a lost device out of resources until it is waited for.
    pub fn abandon(&self, error: Error) -> Error {
        if has_forked() {
            return error;
        }
        self.context.check_work("clFinish", api::finish(self.object.raw)).err().unwrap_or(error)
    }

    /// Waits for commands, given in their order, and fails if one of them has.
    pub fn wait(&self, events: &[Event]) -> Result<()> {
        let Some(last) = events.last() else { return Ok(()) };
        let waited = wait_for_events(&[last.0.raw]);
        if waited.is_err() {
            // The others may still be using the run's memory.
            let _ = api::finish(self.object.raw);
        }
        // A command that fails need not fail those after it.
        self.context.check_work("a queued command", events.iter().try_for_each(Event::outcome))?;
        self.context.check_work("clWaitForEvents", waited)
    }

    fn event(&self, call: &str, raw: Outcome<cl_event>) -> Result<Event> {
        Ok(Event(Object { raw: self.context.check(call, raw)?, release: release_event }))
    }
}

impl Event {
    /// When the command was queued, began and ended, by the device's clock.
    pub fn times(&self) -> Option<[Duration; 3]> {
        let time = |name| {
            Some(Duration::from_nanos(get_event_profiling_info(self.0.raw, name).ok()?.to_ulong()))
        };
        Some([
            time(event::CL_PROFILING_COMMAND_QUEUED)?,
            time(event::CL_PROFILING_COMMAND_START)?,
            time(event::CL_PROFILING_COMMAND_END)?,
        ])
    }

    fn outcome(&self) -> Outcome {
        let status = get_event_info(self.0.raw, event::CL_EVENT_COMMAND_EXECUTION_STATUS)?.to_int();
        if status < 0 { Err(status) } else { Ok(()) }
    }
}
