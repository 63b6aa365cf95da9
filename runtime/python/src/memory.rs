//! Tensors cross through the buffer protocol, so the module is tied to no version of NumPy.

use std::ffi::c_int;
use std::ptr::NonNull;

use pyo3::prelude::{Bound, PyAny, PyErr, PyResult};
use pyo3::{ffi, pyclass, pymethods};
use tenon::{DataType, Network, RunOptions, Tensor, TensorInfo, TensorView, TensorViewMut};

use crate::outputs::{Block, OutputPool};

/// The dense memory of an array, which cannot be freed or resized while this lives.
///
/// PyO3's own buffer refuses scalars and bfloat16. Being `!Send`, this is dropped with the GIL.
pub struct Borrowed(Box<ffi::Py_buffer>);

impl Borrowed {
    pub fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: the GIL is held, and the box keeps the view in its place.
        match unsafe { ffi::PyObject_GetBuffer(array.as_ptr(), &mut *view, ffi::PyBUF_ND) } {
            0 => Ok(Self(view)),
            _ => Err(PyErr::fetch(array.py())),
        }
    }

    pub fn rank(&self) -> usize {
        self.0.ndim as usize
    }

    pub fn view(&self, data_type: DataType) -> tenon::Result<TensorView<'_>> {
        let ffi::Py_buffer { buf, len, shape, ndim, .. } = *self.0;
        // SAFETY: the exporter keeps both valid until the release, and sizes are not negative.
        // Like any NumPy routine, a run relies on no other thread writing its inputs.
        let (shape, bytes) =
            unsafe { (slice(shape.cast(), ndim as _), slice(buf.cast(), len as _)) };
        Ok(TensorView::from_bytes(TensorInfo::new(data_type, shape), bytes)?)
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // SAFETY: the view was filled, and this thread holds the GIL.
        unsafe { ffi::PyBuffer_Release(&mut *self.0) }
    }
}

/// # Safety
///
/// Unless `count` is 0, that many elements must be valid for `'a`.
unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// An output's bytes, which a NumPy array takes for its own.
#[pyclass(frozen, module = "tenon._native")]
pub struct Memory {
    bytes: NonNull<[u8]>,
    /// Its bytes are never looked at again, since Python may be writing them.
    owner: Block,
}

// SAFETY: the pointer is to the owner's heap memory, which a run and then Python use alone.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

/// An output, before it becomes an array.
pub struct Output {
    pub info: TensorInfo,
    pub memory: Memory,
}

impl Output {
    fn new(info: TensorInfo, mut owner: Block) -> Self {
        let bytes = (&mut owner.bytes_mut()[..info.byte_size()]).into();
        Self { info, memory: Memory { bytes, owner } }
    }

    /// Runs `network` into memory from `pool`.
    pub fn of_run(
        network: &Network,
        inputs: &[TensorView<'_>],
        pool: &OutputPool,
    ) -> tenon::Result<Vec<Self>> {
        let mut outputs = Vec::from_iter(network.outputs().iter().map(|_| None));
        network.run_allocating(inputs, &RunOptions::new(), |index, info| {
            let output = Self::new(info.clone(), pool.take(info.byte_size())?);
            let mut bytes = output.memory.bytes;
            outputs[index] = Some(output);
            // SAFETY: `outputs` outlives the views, and nothing else uses the bytes until then.
            Ok(TensorViewMut::from_bytes(info.clone(), unsafe { bytes.as_mut() })?)
        })?;
        let outputs = Vec::from_iter(outputs.into_iter().flatten());
        pool.end_run(outputs.iter().map(|output| &output.memory.owner));
        Ok(outputs)
    }
}

impl From<Tensor> for Output {
    fn from(tensor: Tensor) -> Self {
        Self::new(tensor.info().clone(), tensor.into())
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let bytes = this.get().bytes;
        let (data, size) = (bytes.as_ptr().cast(), bytes.len() as isize);
        // SAFETY: the view is Python's, and comes to hold a reference that keeps the bytes alive.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), data, size, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
