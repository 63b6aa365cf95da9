//! Counts what backends allocate from the host while they compile for a network. That is their
//! packed weights, at the size that they really have.
//!
//! The ABI's `allocate` names no network, so a block goes to the one that its thread is compiling.

use std::alloc::Layout;
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::Allocator;
use crate::sync::lock;

/// The bytes that one network's backends hold. Its plans share them.
#[derive(Default, Clone)]
pub(crate) struct Meter(Arc<AtomicU64>);

struct Scope {
    meter: Meter,
    allowed: u64,
    /// What was needed when a block was refused.
    refused: Cell<Option<u64>>,
}

thread_local! {
    /// A pointer, since a destructor would keep the library that holds it from being unloaded.
    static SCOPE: Cell<*const Scope> = const { Cell::new(std::ptr::null()) };
}

impl Meter {
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Counts what is allocated during `compile`, and refuses what would take the meter beyond
    /// `allowed`. If it has refused a block, it also gives what was needed.
    pub fn measure<T>(&self, allowed: u64, compile: impl FnOnce() -> T) -> (T, Option<u64>) {
        struct Restore(*const Scope);

        impl Drop for Restore {
            fn drop(&mut self) {
                SCOPE.set(self.0);
            }
        }

        let scope = Scope { meter: self.clone(), allowed, refused: Cell::new(None) };
        let _restore = Restore(SCOPE.replace(&scope));
        (compile(), scope.refused.get())
    }
}

/// By address: the meter of each block of one backend that is counted.
#[derive(Default)]
pub(crate) struct MeteredBlocks(Mutex<HashMap<usize, Meter>>);

impl MeteredBlocks {
    /// Zeros, or null.
    ///
    /// # Safety
    ///
    /// The size must not be zero.
    pub unsafe fn allocate(&self, allocator: &dyn Allocator, layout: Layout) -> *mut u8 {
        // SAFETY: a scope is only there while `measure` is on this thread's stack.
        let (scope, size) = (unsafe { SCOPE.get().as_ref() }, layout.size() as u64);
        // While a block is filled, the weights that go into it are in memory too.
        let needed = |scope: &Scope| scope.meter.bytes().saturating_add(2 * size);
        if let Some(scope) = scope.filter(|scope| needed(scope) > scope.allowed) {
            scope.refused.set(Some(needed(scope)));
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promise.
        let block = unsafe { allocator.alloc_zeroed(layout) };
        if let Some(Scope { meter, .. }) = scope.filter(|_| !block.is_null()) {
            meter.0.fetch_add(size, Ordering::Relaxed);
            lock(&self.0).insert(block.addr(), meter.clone());
        }
        block
    }

    /// # Safety
    ///
    /// [`allocate`](Self::allocate) must have given `block` for this allocator and layout.
    pub unsafe fn free(&self, allocator: &dyn Allocator, block: *mut u8, layout: Layout) {
        if let Some(meter) = lock(&self.0).remove(&block.addr()) {
            meter.0.fetch_sub(layout.size() as u64, Ordering::Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { allocator.dealloc(block, layout) }
    }
}
