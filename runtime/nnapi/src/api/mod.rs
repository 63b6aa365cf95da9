//! The C functions.
//!
//! A pointer that may be null is an `Option`, and an object is a `Box`. The promise that each
//! function needs from its caller is the API's own: every pointer is null or valid, and every list
//! has the length that is given beside it.

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod compilation;
mod device;
mod event;
mod execution;
mod memory;
mod model;
mod table;

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use crate::device::Device;
use crate::error::{Result, Status, bail, catching, ensure};
use crate::model::{Dimensions, Kind, OperandType};
use crate::setup;

const FEATURE_LEVEL_5: i64 = 31;
/// No tensor of Tenon's has more.
const MAX_RANK: u32 = 64;

/// Where a function puts a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Does a function's work, and logs why it has failed, if it has.
fn serve<F: FnOnce() -> Result>(work: F) -> Status {
    setup::start_log();
    let Err(error) = catching(work) else { return Status::NoError };
    // A closure's type is named after the function that it is in.
    let function = std::any::type_name::<F>().rsplit("::").nth(1).unwrap_or_default();
    match error.status {
        // This is how a client learns an output's shape.
        Status::OutputInsufficientSize => tracing::debug!(target: "tenon", "{function}: {error}"),
        _ => tracing::error!(target: "tenon", "{function}: {error}"),
    }
    error.status
}

fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Status::UnexpectedNull.because("an argument is null"))
}

/// For a pointer to a string, a list or data, which cannot be an `Option`.
fn non_null<T>(pointer: *const T) -> Result {
    required((!pointer.is_null()).then_some(()))
}

fn put<T>(out: Out<T>, value: impl FnOnce() -> Result<T>) -> Result {
    required(out)?.write(value()?);
    Ok(())
}

/// Gives the caller a new object, or null if there is none.
fn create<T>(out: Out<Option<Box<T>>>, object: impl FnOnce() -> Result<T>) -> Result {
    let out = required(out)?.write(None);
    *out = Some(Box::new(object()?));
    Ok(())
}

fn release<T>(object: Option<Box<T>>) {
    // A panic has been printed, and the caller cannot be told.
    let _ = catching(|| {
        drop(object);
        Ok(())
    });
}

/// # Safety
///
/// `items` must be null, or point to `count` of them that stay as they are for `'a`.
unsafe fn list<'a, T>(items: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!items.is_null(), UnexpectedNull, "a list of {count} is null");
    ensure!(items.is_aligned(), "a list is misaligned");
    ensure!(count <= isize::MAX as usize / size_of::<T>(), "no list has {count} items");
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(items, count) })
}

/// A list of objects, none of which may be null.
///
/// # Safety
///
/// As for [`list`].
unsafe fn objects<T>(items: *const Option<&T>, count: u32) -> Result<Vec<&T>> {
    // SAFETY: the caller's promise.
    unsafe { list(items, count as usize) }?.iter().copied().map(required).collect()
}

/// The devices that a client has chosen.
///
/// # Safety
///
/// As for [`list`].
unsafe fn devices(items: *const Option<&Device>, count: u32) -> Result<Vec<&'static Device>> {
    non_null(items)?;
    // SAFETY: the caller's promise.
    crate::device::chosen(&unsafe { objects(items, count) }?)
}

/// # Safety
///
/// As for [`list`].
unsafe fn dimensions(sizes: *const u32, rank: u32) -> Result<Dimensions> {
    ensure!(rank <= MAX_RANK, "a tensor has at most {MAX_RANK} axes, not {rank}");
    // SAFETY: the caller's promise.
    Ok(unsafe { list(sizes, rank as usize) }?.iter().map(|&size| size as usize).collect())
}

/// The client keeps its own descriptor, and may close it at any time.
fn duplicate(descriptor: c_int) -> Result<OwnedFd> {
    // SAFETY: it touches no memory, and fails for a number that is no descriptor.
    match unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) } {
        -1 => bail!("cannot use the descriptor {descriptor}: {}", std::io::Error::last_os_error()),
        // SAFETY: it is new, and nobody else has it.
        duplicate => Ok(unsafe { OwnedFd::from_raw_fd(duplicate) }),
    }
}

/// 0 means none.
fn timeout(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds > 0).then(|| Duration::from_nanos(nanoseconds))
}

/// `ANeuralNetworksOperandType`.
#[repr(C)]
pub struct RawOperandType {
    code: i32,
    rank: u32,
    dimensions: *const u32,
    scale: f32,
    zero_point: i32,
}

impl RawOperandType {
    /// # Safety
    ///
    /// Its dimensions must be as [`list`] needs them.
    unsafe fn read(&self) -> Result<OperandType> {
        ensure!(self.rank == 0 || !self.dimensions.is_null(), "the type's dimensions are null");
        // SAFETY: the caller's promise.
        let dimensions = unsafe { dimensions(self.dimensions, self.rank) }?;
        OperandType::new(Kind::from_code(self.code)?, dimensions, self.scale, self.zero_point)
    }
}
