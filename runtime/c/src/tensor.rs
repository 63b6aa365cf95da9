//! The tensors of a run, as C sees them.

use std::ffi::{CString, c_char, c_void};
use std::ops::Range;
use std::sync::LazyLock;

use smallvec::SmallVec;
use tenon::graph::Shape;
use tenon::{DataType, TensorInfo, TensorView, TensorViewMut};

use crate::arguments::{Store, array, c_text};
use crate::status::{Failure, Result};

/// Large enough that a run of any usual model needs no allocation for its lists.
const USUAL_COUNT: usize = 16;

/// A dense tensor in row-major order, to be read. This struct never changes.
#[repr(C)]
pub struct Tensor {
    /// One of `TENON_DATA_TYPE_*`.
    pub data_type: u32,
    /// The number of axes.
    pub rank: i32,
    /// The size along each axis. May be NULL if there is none.
    pub shape: *const i64,
    /// The elements, aligned like one of them. May be NULL if there is none.
    pub data: *const c_void,
    /// Their size in bytes, exactly.
    pub size: usize,
}

/// A dense tensor in row-major order, to be written. This struct never changes.
#[repr(C)]
pub struct Buffer {
    /// One of `TENON_DATA_TYPE_*`.
    pub data_type: u32,
    /// The number of axes.
    pub rank: i32,
    /// The size along each axis. May be NULL if there is none.
    pub shape: *const i64,
    /// Room for the elements, aligned like one of them. May be NULL if there is none.
    pub data: *mut c_void,
    /// Its size in bytes, exactly.
    pub size: usize,
}

impl Tensor {
    pub(crate) fn without_data(info: &TensorInfo, store: &mut Store) -> Self {
        Self {
            data_type: info.data_type() as u32,
            rank: info.rank() as i32,
            shape: store.array(info.shape().iter().map(|&size| size as i64)),
            data: std::ptr::null(),
            size: info.byte_size(),
        }
    }

    /// It points into `tensor`, which must outlive it.
    pub(crate) fn of(tensor: &tenon::Tensor, store: &mut Store) -> Self {
        Self { data: tensor.bytes().as_ptr().cast(), ..Self::without_data(tensor.info(), store) }
    }

    /// The pointers must be null or valid, and nothing may write to the data meanwhile.
    pub(crate) unsafe fn view(&self) -> Result<TensorView<'_>> {
        // SAFETY: the caller's promise.
        unsafe {
            let info = info(self.data_type, self.rank, self.shape, self.size)?;
            Ok(TensorView::from_bytes(info, array(self.data.cast(), self.size, "data")?)?)
        }
    }

    /// `shape` must be null or valid.
    pub(crate) unsafe fn sizes(&self) -> Result<Shape> {
        // SAFETY: the caller's promise.
        unsafe { sizes(self.rank, self.shape) }
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr().saturating_add(self.size)
    }
}

impl Buffer {
    /// The pointers must be null or valid, and nothing else may use the data meanwhile.
    pub(crate) unsafe fn view(&self) -> Result<TensorViewMut<'_>> {
        // SAFETY: the caller's promise, and `array` has checked the pointer and the size.
        unsafe {
            let info = info(self.data_type, self.rank, self.shape, self.size)?;
            let bytes = match array(self.data.cast::<u8>(), self.size, "data")? {
                [] => &mut [],
                _ => std::slice::from_raw_parts_mut(self.data.cast(), self.size),
            };
            Ok(TensorViewMut::from_bytes(info, bytes)?)
        }
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr().saturating_add(self.size)
    }
}

/// `shape` must be null or valid.
pub(crate) unsafe fn describe(data_type: u32, rank: i32, shape: *const i64) -> Result<TensorInfo> {
    let data_type = DataType::from_code(data_type)
        .ok_or_else(|| Failure::argument(format!("{data_type} is no data type")))?;
    // SAFETY: the caller's promise.
    let info = TensorInfo::new(data_type, unsafe { sizes(rank, shape) }?);
    info.validate()?;
    Ok(info)
}

/// Also checks the size, before a slice of that length is made.
unsafe fn info(data_type: u32, rank: i32, shape: *const i64, size: usize) -> Result<TensorInfo> {
    // SAFETY: the caller's promise.
    let info = unsafe { describe(data_type, rank, shape) }?;
    match info.byte_size() {
        needed if needed == size => Ok(info),
        needed => Err(Failure::argument(format!("{info} needs {needed} bytes, but has {size}"))),
    }
}

unsafe fn sizes(rank: i32, shape: *const i64) -> Result<Shape> {
    let wrong = Failure::argument;
    let rank = usize::try_from(rank).map_err(|_| wrong(format!("its rank is {rank}")))?;
    // SAFETY: the caller's promise.
    let shape = unsafe { array(shape, rank, "shape") }?;
    let sizes: Option<Shape> = shape.iter().map(|&size| size.try_into().ok()).collect();
    sizes.ok_or_else(|| wrong(format!("its shape is {shape:?}; give the actual size of each axis")))
}

/// Converts each tensor of a list. A failure names the tensor by its `role` and index.
pub(crate) fn each<'a, T, V>(
    role: &str,
    list: &'a [T],
    convert: impl Fn(&'a T) -> Result<V>,
) -> Result<SmallVec<[V; USUAL_COUNT]>> {
    let named = |(index, item)| convert(item).map_err(|why| why.of(format_args!("{role} {index}")));
    list.iter().enumerate().map(named).collect()
}

/// The name of one of `TENON_DATA_TYPE_*`, such as "float32", or "unknown".
#[unsafe(no_mangle)]
pub extern "C" fn tenon_data_type_name(data_type: u32) -> *const c_char {
    static NAMES: LazyLock<Vec<(u32, CString)>> = LazyLock::new(|| {
        DataType::ALL.iter().map(|&known| (known as u32, c_text(known.to_string()))).collect()
    });
    let found = NAMES.iter().find(|(code, _)| *code == data_type);
    found.map_or(c"unknown".as_ptr(), |(_, name)| name.as_ptr())
}
