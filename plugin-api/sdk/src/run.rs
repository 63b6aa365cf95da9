//! What a workload is given for one run.

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use bytemuck::Pod;
use tenon_abi::{TENON_NO_LAYER, TenonBuffer, TenonRun};

use crate::wire::{self, c_string};
use crate::{Error, Result, TensorHandle};

/// One execution of a workload. No output overlaps another buffer.
#[non_exhaustive]
pub struct Run<'a> {
    /// One for each input of the subgraph.
    pub inputs: &'a [Input],
    /// One for each output of the subgraph. They hold whatever was left in them.
    pub outputs: &'a mut [Output<'a>],
    /// This run's own memory, aligned to 64 bytes. It holds whatever was left in it.
    pub scratch: &'a mut [u8],
    /// Cancellation, priority, fences and profiling.
    pub control: Control<'a>,
}

impl<'a> Run<'a> {
    /// # Safety
    ///
    /// Every buffer must be valid for `'a`, its handle being null or one of this SDK's, and no
    /// output may overlap another buffer or the scratch.
    pub(crate) unsafe fn new(
        inputs: &'a [TenonBuffer],
        outputs: &'a mut [TenonBuffer],
        scratch: &'a mut [u8],
        control: Control<'a>,
    ) -> Self {
        // SAFETY: both types are transparent wrappers, whose invariants the caller vouches for.
        let (inputs, outputs) = unsafe {
            (
                std::slice::from_raw_parts(inputs.as_ptr().cast(), inputs.len()),
                std::slice::from_raw_parts_mut(outputs.as_mut_ptr().cast(), outputs.len()),
            )
        };
        Self { inputs, outputs, scratch, control }
    }
}

/// The data of an input.
#[repr(transparent)]
pub struct Input(pub(crate) TenonBuffer);

/// The data of an output. Its lifetime is invariant, so it cannot be swapped into another run.
#[repr(transparent)]
pub struct Output<'a>(pub(crate) TenonBuffer, PhantomData<fn(&'a ()) -> Cell<&'a ()>>);

// SAFETY: an `Input` acts as a `&[u8]` or as a shared reference to a `Sync` handle.
unsafe impl Sync for Input {}
// SAFETY: an `Output` acts as a `&mut [u8]` or as a shared reference to a `Sync` handle.
unsafe impl Send for Output<'_> {}

impl Input {
    /// The bytes. Empty for a backend with tensor handles.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `Run::new` requires a valid buffer that nothing writes.
        unsafe { wire::slice(self.0.data, self.0.size) }
    }

    /// The elements. Panics if the tensor's size or alignment does not suit `T`.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        match self.bytes() {
            [] => &[],
            bytes => bytemuck::cast_slice(bytes),
        }
    }

    /// The backend's own handle.
    pub fn handle<H: TensorHandle>(&self) -> Result<&H> {
        // SAFETY: `Run::new` requires the handle to be null or this SDK's.
        unsafe { downcast(&self.0) }
    }
}

impl Output<'_> {
    /// The bytes. Empty for a backend with tensor handles.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: `Run::new` requires a valid buffer that overlaps no other.
        unsafe { wire::slice_mut(self.0.data, self.0.size) }
    }

    /// The elements. Panics if the tensor's size or alignment does not suit `T`.
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        match self.bytes_mut() {
            [] => &mut [],
            bytes => bytemuck::cast_slice_mut(bytes),
        }
    }

    /// The backend's own handle.
    pub fn handle<H: TensorHandle>(&self) -> Result<&H> {
        // SAFETY: `Run::new` requires the handle to be null or this SDK's.
        unsafe { downcast(&self.0) }
    }
}

/// # Safety
///
/// The buffer's handle must be null or a live `Box<dyn TensorHandle>`.
unsafe fn downcast<H: TensorHandle>(buffer: &TenonBuffer) -> Result<&H> {
    // SAFETY: the caller's promise.
    let handle = unsafe { buffer.handle.cast::<Box<dyn TensorHandle>>().as_ref() };
    let handle = handle.and_then(|handle| (&**handle as &dyn Any).downcast_ref());
    handle.ok_or_else(|| Error::failed(format!("the tensor is no {}", std::any::type_name::<H>())))
}

/// Cancellation, priority, fences and profiling of one run.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    raw: &'a TenonRun,
    /// When this part of the run began, counted from the start of the whole.
    pub(crate) origin: Duration,
}

// SAFETY: the ABI lets the run's functions be called from any thread.
unsafe impl Sync for Control<'_> {}
// SAFETY: as above.
unsafe impl Send for Control<'_> {}

impl<'a> Control<'a> {
    /// # Safety
    ///
    /// `raw` must be a valid run from the host.
    pub(crate) unsafe fn new(raw: &'a TenonRun) -> Self {
        Self { raw, origin: Duration::ZERO }
    }

    /// -1, 0 or 1: higher is more urgent.
    pub fn priority(&self) -> i32 {
        self.raw.priority
    }

    /// The time that was left until the caller's deadline when the workload began.
    pub fn timeout(&self) -> Option<Duration> {
        wire::decode_timeout(self.raw.timeout_ns)
    }

    /// Fails once the caller has cancelled or its deadline has passed.
    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        // SAFETY: the function is given its own context.
        let stop = unsafe { (self.raw.should_stop)(self.raw.context) };
        if stop == 0 { Ok(()) } else { Err(Error::cancelled()) }
    }

    /// The tickets that must finish before this submission begins, since they write its inputs.
    /// Empty unless the backend declares [`fences`](crate::Capabilities::fences). One in-order queue
    /// honours them without looking.
    pub fn fences(&self) -> &'a [u64] {
        // SAFETY: the list lasts as long as the run that points at it.
        unsafe { wire::slice(self.raw.fences, self.raw.fence_count) }
    }

    /// Whether a profile is being taken.
    pub fn is_profiling(&self) -> bool {
        self.raw.record.is_some()
    }

    /// Adds an event to the profile, if one is being taken. `layer` is an index into the subgraph,
    /// and `start` counts from the beginning of this workload's run.
    pub fn record(&self, name: &str, layer: Option<usize>, start: Duration, duration: Duration) {
        let Some(record) = self.raw.record else { return };
        let layer = layer.map_or(TENON_NO_LAYER, |index| index as u32);
        let [start, duration] = [self.origin + start, duration].map(|time| time.as_nanos() as u64);
        // SAFETY: the name outlives the call, and the function is given its own context.
        unsafe { record(self.raw.context, c_string(name).as_ptr(), layer, start, duration) };
    }
}
