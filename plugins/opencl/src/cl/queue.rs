//! An in-order queue, and the events of its commands.

use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use tenon_plugin::{Error, Result};

use super::api::{Api, Raw};
use super::status::{Outcome, outcome};
use super::{Buffer, Context, Kernel, Object, Property, has_forked, property};

const PROFILING_ENABLE: u64 = 1 << 1;
const NON_BLOCKING: u32 = 0;
const EXECUTION_STATUS: u32 = 0x11d3;
const TIME_QUEUED: u32 = 0x1280;
const TIME_STARTED: u32 = 0x1282;
const TIME_ENDED: u32 = 0x1283;

/// Runs its commands one after another. Queueing one never blocks.
pub struct Queue {
    object: Object,
    pub context: Arc<Context>,
}

/// A command that has been queued.
pub struct Event(Object, &'static Api);

impl Queue {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        context.check_alive()?;
        let (api, raw, device) = (context.device.api, context.object.raw, context.device.id);
        // SAFETY: the device is the context's.
        let object = Object::new(api.release_queue, |status| unsafe {
            (api.create_queue)(raw, device, PROFILING_ENABLE, status)
        });
        Ok(Self { object: context.check("clCreateCommandQueue", object)?, context })
    }

    /// Queues at least `count` work-items, in whole groups.
    ///
    /// # Safety
    ///
    /// The kernel's arguments must keep it within its buffers, and no other thread may be setting them.
    pub unsafe fn launch(&self, kernel: &Kernel, count: usize, group: usize) -> Result<Event> {
        let (queue, items) = (self.object.raw, count.next_multiple_of(group));
        // SAFETY: the caller's promise; each list has the one dimension.
        self.event("clEnqueueNDRangeKernel", |api, event| unsafe {
            (api.launch)(queue, kernel.0.raw, 1, null(), &items, &group, 0, null(), event)
        })
    }

    /// # Safety
    ///
    /// `from` must be valid to read until the event has ended.
    pub unsafe fn write(&self, buffer: &Buffer, offset: usize, from: *const [u8]) -> Result<Event> {
        let (queue, raw, size) = (self.object.raw, buffer.object.raw, from.len());
        // SAFETY: the caller's promise. The driver checks the range.
        self.event("clEnqueueWriteBuffer", |api, event| unsafe {
            (api.write)(queue, raw, NON_BLOCKING, offset, size, from.cast(), 0, null(), event)
        })
    }

    /// # Safety
    ///
    /// `to` must be valid to write until the event has ended.
    pub unsafe fn read(&self, buffer: &Buffer, offset: usize, to: *mut [u8]) -> Result<Event> {
        let (queue, raw, size) = (self.object.raw, buffer.object.raw, to.len());
        // SAFETY: as in `write`.
        self.event("clEnqueueReadBuffer", |api, event| unsafe {
            (api.read)(queue, raw, NON_BLOCKING, offset, size, to.cast(), 0, null(), event)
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
        // SAFETY: the object is a queue.
        self.context
            .check("clFlush", outcome(unsafe { (self.context.device.api.flush)(self.object.raw) }))
    }

    /// Follows a failure. It waits for everything, so that memory can be given back, and gives the
    /// graver error: some drivers call a lost device out of resources until it is waited for.
    pub fn abandon(&self, error: Error) -> Error {
        if has_forked() {
            return error;
        }
        self.context.check_work("clFinish", self.finish()).err().unwrap_or(error)
    }

    /// Waits for commands, given in their order, and fails if one of them has.
    pub fn wait(&self, events: &[Event]) -> Result<()> {
        let Some(last) = events.last() else { return Ok(()) };
        // SAFETY: the list has one event.
        let waited = outcome(unsafe { (last.1.wait)(1, &last.0.raw) });
        if waited.is_err() {
            // The others may still be using the run's memory.
            let _ = self.finish();
        }
        // A command that fails need not fail those after it.
        self.context.check_work("a queued command", events.iter().try_for_each(Event::outcome))?;
        self.context.check_work("clWaitForEvents", waited)
    }

    fn finish(&self) -> Outcome {
        // SAFETY: the object is a queue.
        outcome(unsafe { (self.context.device.api.finish)(self.object.raw) })
    }

    fn event(&self, call: &str, enqueue: impl FnOnce(&Api, *mut Raw) -> i32) -> Result<Event> {
        let (api, mut raw) = (self.context.device.api, null_mut());
        self.context.check(call, outcome(enqueue(api, &raw mut raw)))?;
        Ok(Event(Object { raw, release: api.release_event }, api))
    }
}

impl Event {
    /// When the command was queued, began and ended, by the device's clock.
    pub fn times(&self) -> Option<[Duration; 3]> {
        // SAFETY: the object is an event.
        let time = |name| unsafe { property(self.1.event_time, self.0.raw, name) }.value().ok();
        Some([time(TIME_QUEUED)?, time(TIME_STARTED)?, time(TIME_ENDED)?].map(Duration::from_nanos))
    }

    fn outcome(&self) -> Outcome {
        // SAFETY: the object is an event.
        let status: i32 =
            unsafe { property(self.1.event_info, self.0.raw, EXECUTION_STATUS) }.value()?;
        if status < 0 { Err(status) } else { Ok(()) }
    }
}
