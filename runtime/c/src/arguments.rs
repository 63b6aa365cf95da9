//! Checks what C passes in, and keeps what it is given pointers to.
//!
//! Each `unsafe` function here needs its pointer to be null or valid, as the header demands.

use std::any::Any;
use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;

use crate::status::{Failure, Result, Status, guard};

pub(crate) fn null(name: &str) -> Failure {
    Failure::argument(format!("`{name}` is NULL"))
}

pub(crate) unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: see the head of this file.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// Where a result goes. It is cleared at once, so that a failure leaves nothing stale.
pub(crate) unsafe fn result<'a, T: Default>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: see the head of this file. It is written first, since it may be uninitialised.
    unsafe {
        pointer.write(T::default());
        Ok(&mut *pointer)
    }
}

/// The whole of a call that gives one value of a handle. Each pointer comes with its name.
pub(crate) unsafe fn query<H, T: Default>(
    handle: (*const H, &str),
    value: (*mut T, &str),
    read: impl FnOnce(&H) -> Result<T>,
) -> Status {
    guard(|| {
        // SAFETY: see the head of this file.
        let (value, handle) = unsafe { (result(value.0, value.1)?, borrow(handle.0, handle.1)?) };
        *value = read(handle)?;
        Ok(())
    })
}

/// An empty array may be null.
pub(crate) unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Failure::argument(format!("`{name}` cannot have a length of {count}")))
        }
        // SAFETY: see the head of this file.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a [u8]> {
    // SAFETY: see the head of this file.
    let read = || unsafe { CStr::from_ptr(pointer) }.to_bytes();
    (!pointer.is_null()).then(read).ok_or_else(|| null(name))
}

/// Frees a handle, or does nothing with null.
pub(crate) unsafe fn destroy<T>(handle: *mut T) {
    guard(|| {
        // SAFETY: see the head of this file. The handle comes from `Box::into_raw`.
        drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
        Ok(())
    });
}

/// One of a list, for C to read.
pub(crate) fn pointer_to<T>(list: &[T], index: usize, what: &str) -> Result<*const T> {
    element(list, index, what).map(std::ptr::from_ref)
}

pub(crate) fn element<'a, T>(list: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    let missing = || format!("there is no {what} {index}; their count is {}", list.len());
    list.get(index).ok_or_else(|| Failure::argument(missing()))
}

/// Nothing, if the system's paths must be UTF-8 and these bytes are not.
#[cfg(unix)]
pub(crate) fn path(bytes: &[u8]) -> Option<PathBuf> {
    Some(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into())
}

#[cfg(not(unix))]
pub(crate) fn path(bytes: &[u8]) -> Option<PathBuf> {
    str::from_utf8(bytes).ok().map(PathBuf::from)
}

/// A model's names may hold zero bytes, at which C would stop reading.
pub(crate) fn c_text(text: impl Into<Vec<u8>>) -> CString {
    let bytes = text.into().into_iter().map(|byte| if byte == 0 { b'?' } else { byte });
    CString::new(Vec::from_iter(bytes)).unwrap_or_default()
}

/// Owns what a handle's structs point at. Nothing in it moves or changes until it is dropped.
#[derive(Default)]
pub(crate) struct Store(Vec<Box<dyn Any>>);

impl Store {
    pub fn array<T: 'static>(&mut self, values: impl IntoIterator<Item = T>) -> *const T {
        let values = Vec::from_iter(values);
        let pointer = if values.is_empty() { std::ptr::null() } else { values.as_ptr() };
        self.0.push(Box::new(values));
        pointer
    }

    pub fn text(&mut self, text: impl Into<Vec<u8>>) -> *const c_char {
        self.array(c_text(text).into_bytes_with_nul()).cast()
    }
}
