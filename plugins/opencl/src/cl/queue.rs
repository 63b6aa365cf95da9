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
    is_timed: bool,
}

/// A command that has been queued.
pub struct Event(Object, &'static Api);

impl Queue {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        Self::create(context, false)
    }

    /// A queue whose launches have events, with the device's times.
    pub fn timed(context: Arc<Context>) -> Result<Self> {
        Self::create(context, true)
    }

    fn create(context: Arc<Context>, is_timed: bool) -> Result<Self> {
        context.check_alive()?;
        let (api, raw, device) = (context.device.api, context.object.raw, context.device.id);
        let properties = if is_timed { PROFILING_ENABLE } else { 0 };
        // SAFETY: the device is the context's.
        let object = Object::new(api.release_queue, |status| unsafe {
            (api.create_queue)(raw, device, properties, status)
        });
        Ok(Self { object: context.check("clCreateCommandQueue", object)?, context, is_timed })
    }

    /// Queues at least `count` work-items, in whole groups. A timed queue gives their event.
    ///
    /// # Safety
    ///
    /// The kernel's arguments must keep it within its buffers, and no other thread may be setting them.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        count: usize,
        group: usize,
    ) -> Result<Option<Event>> {
        let (items, mut event) = (count.next_multiple_of(group), null_mut());
        let place = if self.is_timed { &raw mut event } else { null_mut() };
        // SAFETY: the caller's promise; each list has the one dimension.
        self.call("clEnqueueNDRangeKernel", |api, queue| unsafe {
            (api.launch)(queue, kernel.0.raw, 1, null(), &items, &group, 0, null(), place)
        })?;
        Ok(self.is_timed.then(|| self.own(event)))
    }

    /// # Safety
    ///
    /// `from` must be valid to read until the command has ended.
    pub unsafe fn write(&self, buffer: &Buffer, offset: usize, from: *const [u8]) -> Result<()> {
        let (raw, size) = (buffer.object.raw, from.len());
        // SAFETY: the caller's promise. The driver checks the range.
        self.call("clEnqueueWriteBuffer", |api, queue| unsafe {
            (api.write)(queue, raw, NON_BLOCKING, offset, size, from.cast(), 0, null(), null_mut())
        })
    }

    /// # Safety
    ///
    /// `to` must be valid to write until the command has ended.
    pub unsafe fn read(&self, buffer: &Buffer, offset: usize, to: *mut [u8]) -> Result<()> {
        let (raw, size) = (buffer.object.raw, to.len());
        // SAFETY: as in `write`.
        self.call("clEnqueueReadBuffer", |api, queue| unsafe {
            (api.read)(queue, raw, NON_BLOCKING, offset, size, to.cast(), 0, null(), null_mut())
        })
    }

    /// An event that ends when all the commands so far have.
    pub fn mark(&self) -> Result<Event> {
        let mut event = null_mut();
        // SAFETY: the list of events is empty.
        self.call("clEnqueueMarkerWithWaitList", |api, queue| unsafe {
            (api.mark)(queue, 0, null(), &raw mut event)
        })?;
        Ok(self.own(event))
    }

    /// Copies to the device, and waits.
    pub fn upload(&self, buffer: &Buffer, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: `from` is borrowed until the command has ended.
        self.complete(|| unsafe { self.write(buffer, offset, from) })
    }

    /// Copies to the host, and waits.
    pub fn download(&self, buffer: &Buffer, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: as in `upload`.
        self.complete(|| unsafe { self.read(buffer, offset, to) })
    }

    /// Has the device begin on what has been queued.
    pub fn flush(&self) -> Result<()> {
        // SAFETY: the object is a queue.
        self.call("clFlush", |api, queue| unsafe { (api.flush)(queue) })
    }

    /// Waits for everything that has been queued.
    pub fn finish(&self) -> Result<()> {
        // SAFETY: the object is a queue.
        let status = unsafe { (self.context.device.api.finish)(self.object.raw) };
        self.context.check_work("clFinish", outcome(status))
    }

    /// Follows a failure. It waits for everything, so that memory can be given back, and gives the
    /// graver error: some drivers call a lost device out of resources until it is waited for.
    pub fn abandon(&self, error: Error) -> Error {
        if has_forked() { error } else { self.finish().err().unwrap_or(error) }
    }

    /// Waits for an event, and fails if its commands have.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: the list has one event.
        let waited = outcome(unsafe { (event.1.wait)(1, &event.0.raw) });
        let ended = self.context.check_work("a queued command", event.outcome());
        // After a failure, other commands may still be using the run's memory.
        ended
            .and_then(|()| self.context.check_work("clWaitForEvents", waited))
            .map_err(|error| self.abandon(error))
    }

    /// Queues a command, and returns when it has ended, even if it has failed.
    fn complete(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.context.check_alive()?;
        self.wait(&enqueue().and_then(|()| self.mark()).map_err(|error| self.abandon(error))?)
    }

    fn call(&self, name: &str, call: impl FnOnce(&Api, Raw) -> i32) -> Result<()> {
        self.context.check(name, outcome(call(self.context.device.api, self.object.raw)))
    }

    fn own(&self, raw: Raw) -> Event {
        let api = self.context.device.api;
        Event(Object { raw, release: api.release_event }, api)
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
