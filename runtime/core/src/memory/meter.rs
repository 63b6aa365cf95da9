//! Counts the host memory that backends allocate while they compile for a network, which gives the
//! real size of their packed weights.
//!
//! The ABI's `allocate` names no network, so a block is charged to the network that the calling
//! thread is compiling.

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
    /// The total that the last refused allocation would have needed.
    refused: Cell<Option<u64>>,
}

thread_local! {
    /// A raw pointer, since a thread-local with a destructor would keep `libtenon` from unloading.
    static SCOPE: Cell<*const Scope> = const { Cell::new(std::ptr::null()) };
}

impl Meter {
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Counts what is allocated during `compile`, and refuses allocations beyond `allowed` bytes in
    /// total. After a refusal, the second result is the total that would have been needed.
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

/// The meter that each of a backend's blocks was charged to, by the block's address.
#[derive(Default)]
pub(crate) struct MeteredBlocks(Mutex<HashMap<usize, Meter>>);

impl MeteredBlocks {
    /// Allocates zeroed memory, or returns null.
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
