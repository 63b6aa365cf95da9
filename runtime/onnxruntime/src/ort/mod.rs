//! ONNX Runtime's C API, behind safe calls.

pub mod abi;
mod attribute;
mod call;
mod graph;
mod log;
mod session;
mod threads;
mod value;

use std::ffi::{CStr, CString, OsStr, c_char};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail};
pub use call::{Call, Tensors};
pub use graph::{Offer, Ports};
pub use log::Log;
use ort_sys::{OrtApi, OrtApiBase, OrtErrorCode, OrtStatusPtr};
pub use threads::SessionThreads;

/// The version of the API that is used, which is also the minor version of the release that added it.
pub const VERSION: u32 = 24;

/// The functions of one ONNX Runtime. A process may have several: the Python module and GenAI each
/// bring their own.
#[derive(Clone, Copy)]
pub struct Api {
    table: &'static OrtApi,
    /// The minor version of its release.
    pub release: u32,
}

impl Deref for Api {
    type Target = OrtApi;

    fn deref(&self) -> &OrtApi {
        self.table
    }
}

impl Api {
    /// The functions, or else the status that says that this ONNX Runtime is too old.
    ///
    /// # Safety
    ///
    /// `base` must be ONNX Runtime's, which must outlive all that is made with the result.
    pub unsafe fn new(base: &OrtApiBase) -> Result<Self, OrtStatusPtr> {
        // SAFETY: the caller's promise. Every release has version 1, whose first entry makes a status.
        unsafe {
            let version = c_str((base.GetVersionString)()).to_string_lossy();
            let release = version.split('.').nth(1).and_then(|minor| minor.parse().ok());
            if let Some(table) = (base.GetApi)(VERSION).as_ref() {
                return Ok(Self { table, release: release.unwrap_or(VERSION) });
            }
            let message = format!("Tenon needs ONNX Runtime 1.{VERSION} or later, not {version}");
            Err(((*(base.GetApi)(1)).CreateStatus)(
                OrtErrorCode::ORT_FAIL,
                c_text(&message).as_ptr(),
            ))
        }
    }

    /// Does `work` for ONNX Runtime, which gets an error or a panic as a status.
    pub fn serve(self, work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
        let outcome = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Err(anyhow!("panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default()))
        });
        let Err(error) = outcome else { return OrtStatusPtr::default() };
        // Not `ORT_EP_FAIL`, on which Python's session drops the provider and runs again.
        let (code, message) = (OrtErrorCode::ORT_FAIL, c_text(&format!("Tenon: {error:#}")));
        // SAFETY: it copies the C string.
        unsafe { (self.CreateStatus)(code, message.as_ptr()) }
    }

    /// Takes over a status that one of these functions has returned.
    pub fn check(self, status: OrtStatusPtr) -> Result<()> {
        if status.0.is_null() {
            return Ok(());
        }
        // SAFETY: the status is ours, and its message is copied before it is released.
        unsafe {
            let message = c_str((self.GetErrorMessage)(status.0)).to_string_lossy().into_owned();
            (self.ReleaseStatus)(status.0);
            bail!(message)
        }
    }

    /// What `call` writes to its last argument.
    fn get<T: Default>(self, call: impl FnOnce(*mut T) -> OrtStatusPtr) -> Result<T> {
        let mut result = T::default();
        self.check(call(&raw mut result)).map(|()| result)
    }
}

/// An object that ONNX Runtime lends for `'a`.
pub struct Lent<'a, T> {
    api: Api,
    raw: &'a T,
}

impl<T> Clone for Lent<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Lent<'_, T> {}

/// A function of the API that writes one thing about an object.
type Getter<T, R> = unsafe extern "system" fn(*const T, *mut R) -> OrtStatusPtr;
/// A function of the API that writes a list of this length.
type Lister<T, U> = unsafe extern "system" fn(*const T, *mut *const U, usize) -> OrtStatusPtr;

impl<'a, T> Lent<'a, T> {
    /// # Safety
    ///
    /// `raw` must be null, or an object of this API's that lives for `'a`.
    pub unsafe fn new(api: Api, raw: *const T) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { raw.as_ref() }.context("ONNX Runtime passed a null pointer")?;
        Ok(Self { api, raw })
    }

    pub fn raw(self) -> *const T {
        self.raw
    }

    fn get<R: Default>(self, getter: Getter<T, R>) -> Result<R> {
        // SAFETY: the object is alive, and the getter writes one `R`.
        self.api.get(|result| unsafe { getter(self.raw, result) })
    }

    /// The number of a C enum. A newer release may give one that the Rust enum lacks.
    fn code<R>(self, getter: Getter<T, R>) -> Result<i32> {
        const { assert!(size_of::<R>() == size_of::<i32>()) };
        // SAFETY: as in `get`.
        self.api.get(|result: *mut i32| unsafe { getter(self.raw, result.cast()) })
    }

    /// A name. Two that are not UTF-8 might become the same, so such a name is an error.
    fn text(self, getter: Getter<T, *const c_char>) -> Result<String> {
        // SAFETY: the object owns the C string.
        Ok(unsafe { c_str(self.get(getter)?) }.to_str().context("a name is not UTF-8")?.into())
    }

    /// A part of the object, if it has one.
    fn part<U>(self, getter: Getter<T, *const U>) -> Result<Option<Lent<'a, U>>> {
        // SAFETY: a part lives as long as the object.
        Ok(unsafe { Lent::new(self.api, self.get(getter)?) }.ok())
    }

    /// A list of parts. An optional input or output that is left out is `None`.
    fn parts<U>(
        self,
        count: Getter<T, usize>,
        list: Lister<T, U>,
    ) -> Result<Vec<Option<Lent<'a, U>>>> {
        let mut parts = vec![std::ptr::null(); self.get(count)?];
        // SAFETY: the list has the length that was asked for, and parts live as long as the object.
        unsafe {
            self.api.check(list(self.raw, parts.as_mut_ptr(), parts.len()))?;
            Ok(parts.into_iter().map(|part| Lent::new(self.api, part).ok()).collect())
        }
    }
}

/// An object that is ours to release.
struct Owned<T>(*mut T, unsafe extern "system" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is its own release function, which takes null too.
        unsafe { (self.1)(self.0) }
    }
}

/// # Safety
///
/// `pointer` must be null, or a C string that lives for `'a`.
unsafe fn c_str<'a>(pointer: *const c_char) -> &'a CStr {
    // SAFETY: the caller's promise.
    if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } }
}

/// A model's own names may hold a zero, which would end a message early.
fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// # Safety
///
/// `pointer` must be null or a C string.
pub unsafe fn path(pointer: *const c_char) -> PathBuf {
    // SAFETY: the caller's promise.
    OsStr::from_bytes(unsafe { c_str(pointer) }.to_bytes()).into()
}
