//! Conversions between the ABI's structs and safe types. The host uses them too.

mod capabilities;
mod constant;
mod decode;
mod encode;
mod quantization;

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

pub(crate) use capabilities::EncodedCapabilities;
pub use capabilities::{decode_capabilities, decode_sources, encode_sources};
pub use decode::{DecodedGraph, decode_graph, decode_info};
pub use encode::{EncodedGraph, EncodedTensor, check_level};
pub use quantization::TensorAttributes;
use tenon_abi::{TENON_OK, TenonStatus};

use crate::ErrorKind;

/// The kind that a status stands for, or `None` for success.
pub fn error_kind(status: TenonStatus) -> Option<ErrorKind> {
    use ErrorKind::{Busy, Cancelled, DeviceLost, OutOfMemory, Stale, Unavailable, Unsupported};
    let kinds = [Unsupported, Unavailable, Busy, OutOfMemory, DeviceLost, Cancelled, Stale];
    let known = kinds.into_iter().find(|&kind| kind as TenonStatus == status);
    (status != TENON_OK).then_some(known.unwrap_or(ErrorKind::Failed))
}

/// Text for C, which cannot hold a zero byte.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Text from C. Null is empty.
///
/// # Safety
///
/// `raw` must be null or end in a zero byte.
pub unsafe fn string(raw: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { text(raw) }.to_string_lossy().into_owned()
}

/// Like [`string`], without a copy. The text must also stay unchanged for `'a`.
unsafe fn text<'a>(raw: *const c_char) -> &'a CStr {
    // SAFETY: the caller's promise.
    if raw.is_null() { c"" } else { unsafe { CStr::from_ptr(raw) } }
}

/// A list from C. Null is empty.
///
/// # Safety
///
/// `data` must be null or point at `count` values that stay unchanged for `'a`.
pub unsafe fn slice<'a, T>(data: *const T, count: impl Into<u64>) -> &'a [T] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(data, count.into() as usize) }
}

/// A list from C that may be written. Null is empty.
///
/// # Safety
///
/// `data` must be null or point at `count` values that nothing else uses for `'a`.
pub unsafe fn slice_mut<'a, T>(data: *mut T, count: impl Into<u64>) -> &'a mut [T] {
    if data.is_null() {
        return &mut [];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(data, count.into() as usize) }
}

pub(crate) fn decode_timeout(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds != u64::MAX).then(|| Duration::from_nanos(nanoseconds))
}
