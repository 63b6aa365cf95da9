//! The table through which a backend reaches the host's threads, log and memory.

use std::alloc::Layout;
use std::ffi::c_char;
use std::sync::{Arc, Weak};

use tenon_abi::{self as abi, TenonServices, TenonTask, Void};
use tenon_plugin::__private::wire;

use super::Pool;
use super::call::contain;
use crate::memory::{Allocator, MeteredBlocks};

pub(super) struct Services {
    raw: TenonServices,
    backend: Arc<str>,
    pool: Arc<Pool>,
    pub allocator: Arc<dyn Allocator>,
    blocks: MeteredBlocks,
}

// SAFETY: the only pointer in the table is to `self`, and nothing in it changes.
unsafe impl Send for Services {}
// SAFETY: as above.
unsafe impl Sync for Services {}

impl Services {
    pub fn new(backend: Arc<str>, pool: Arc<Pool>, allocator: Arc<dyn Allocator>) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let raw = TenonServices {
                size: size_of::<TenonServices>() as u32,
                thread_count: pool.thread_count() as u32,
                context: this.as_ptr().cast(),
                parallel_for,
                log,
                allocate,
                free,
                retain,
                release,
            };
            Self { raw, backend, pool, allocator, blocks: MeteredBlocks::default() }
        })
    }

    pub fn raw(&self) -> *const TenonServices {
        &self.raw
    }
}

unsafe fn services<'a>(context: *const Void) -> &'a Services {
    // SAFETY: a backend passes the table's own context, while its instance or a retain keeps it.
    unsafe { &*context.cast() }
}

unsafe extern "C" fn parallel_for(context: *const Void, count: u64, task: *const TenonTask) {
    // SAFETY: the contract makes the task callable for each index, from any thread.
    unsafe { services(context).pool.parallel_for(count, &*task) }
}

unsafe extern "C" fn log(context: *const Void, level: u32, text: *const c_char) {
    // SAFETY: the contract.
    let (backend, text) = unsafe { (&*services(context).backend, wire::string(text)) };
    contain(|| log_for(Some(backend), level, &text));
}

/// Passes on what a backend has logged at one of `TENON_LOG_*`.
pub(crate) fn log_for(backend: Option<&str>, level: u32, text: &str) {
    match level {
        abi::TENON_LOG_ERROR => tracing::error!(backend, "{text}"),
        abi::TENON_LOG_WARNING => tracing::warn!(backend, "{text}"),
        abi::TENON_LOG_INFO => tracing::info!(backend, "{text}"),
        _ => tracing::debug!(backend, "{text}"),
    }
}

fn layout(size: u64, alignment: u64) -> Option<Layout> {
    let layout = Layout::from_size_align(size.try_into().ok()?, alignment.try_into().ok()?).ok();
    layout.filter(|layout| layout.size() > 0)
}

unsafe extern "C" fn allocate(context: *const Void, size: u64, alignment: u64) -> *mut u8 {
    let Some(layout) = layout(size, alignment) else { return std::ptr::null_mut() };
    // SAFETY: the contract, and the size is not zero.
    contain(|| unsafe { services(context).blocks.allocate(&*services(context).allocator, layout) })
        .unwrap_or_default()
}

unsafe extern "C" fn free(context: *const Void, data: *mut u8, size: u64, alignment: u64) {
    if let Some(layout) = layout(size, alignment).filter(|_| !data.is_null()) {
        // SAFETY: by the contract, `allocate` gave `data` for this layout.
        contain(|| unsafe {
            services(context).blocks.free(&*services(context).allocator, data, layout)
        });
    }
}

unsafe extern "C" fn retain(context: *const Void) {
    // SAFETY: the context is that of a live `Arc`.
    unsafe { Arc::increment_strong_count(context.cast::<Services>()) }
}

unsafe extern "C" fn release(context: *const Void) {
    // SAFETY: by the contract, this undoes one `retain`.
    contain(|| unsafe { Arc::decrement_strong_count(context.cast::<Services>()) });
}
