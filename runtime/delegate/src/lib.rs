//! Tenon as an external delegate of LiteRT.
//!
//! This file is all that LiteRT calls. `litert` reads a subgraph into the importer's terms,
//! `selection` finds the nodes that the backends take, and a `kernel` runs each partition of them.

mod graph;
mod guard;
mod kernel;
mod litert;
mod options;
mod report;
mod selection;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use guard::{catching, release, serve};
use kernel::Kernel;
use litert::abi;
use options::Setup;
use selection::Selection;

/// LiteRT is given the address of the first field.
#[repr(C)]
struct Delegate {
    table: abi::Delegate,
    setup: Arc<Setup>,
}

thread_local! {
    /// Kernels on their way from `apply` to `init`, by their first node.
    static WAITING: RefCell<HashMap<c_int, Kernel>> = RefCell::default();
}

/// Makes a delegate, or tells `report_error` why not and gives null.
///
/// # Safety
///
/// `keys` and `values` must each be null or hold `count` pointers that are null or C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tflite_plugin_create_delegate(
    keys: *const *const c_char,
    values: *const *const c_char,
    count: usize,
    report_error: Option<unsafe extern "C" fn(*const c_char)>,
) -> *mut c_void {
    // LiteRT's Python passes an `int`, so the upper half of the register may hold anything.
    let count = count as u32 as usize;
    let texts = |array| {
        // SAFETY: the caller's promise.
        let pointers = unsafe { abi::slice::<*const c_char>(array, count) };
        let is_whole = pointers.len() == count && pointers.iter().all(|text| !text.is_null());
        ensure!(is_whole, "an option's name or value is a null pointer");
        // SAFETY: as above.
        Ok(pointers.iter().map(|&text| unsafe { litert::text(text) }))
    };
    match catching(|| Setup::new(texts(keys)?.zip(texts(values)?))) {
        Ok(setup) => {
            let flags = abi::ALLOW_DYNAMIC_TENSORS;
            let table = abi::Delegate { prepare: Some(apply), flags, ..Default::default() };
            Box::into_raw(Box::new(Delegate { table, setup: Arc::new(setup) })).cast()
        }
        Err(message) => {
            if let Some(report) = report_error {
                // SAFETY: it takes a C string, and does not keep it.
                unsafe { report(litert::c_text(&message).as_ptr()) };
            }
            ptr::null_mut()
        }
    }
}

/// Frees a delegate.
///
/// # Safety
///
/// `delegate` must be null, or come from [`tflite_plugin_create_delegate`] and not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tflite_plugin_destroy_delegate(delegate: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { release(delegate.cast::<Delegate>()) }
}

/// Called for each subgraph of an interpreter.
unsafe extern "C" fn apply(context: *mut abi::Context, table: *mut abi::Delegate) -> abi::Status {
    let kernel = abi::Registration {
        init: Some(init),
        free: Some(free),
        prepare: Some(prepare),
        invoke: Some(invoke),
        custom_name: c"TenonDelegate".as_ptr(),
        version: 1,
        ..Default::default()
    };
    // SAFETY: the context is LiteRT's and the table ours. What borrows from the model is dropped
    // here, or else in `free`, which the interpreter calls before it ends.
    unsafe {
        serve(context, |context| {
            let Delegate { setup, .. } =
                table.cast::<Delegate>().as_ref().context("the delegate is a null pointer")?;
            let tensors = context.declare_tensors();
            let Selection { nodes, kernels } =
                setup.logged(|| selection::select(context, tensors, setup))?;
            WAITING.set(kernels);
            let replaced = context.replace(&nodes, kernel, table);
            WAITING.take();
            replaced
        })
    }
}

unsafe extern "C" fn init(_: *mut abi::Context, params: *const c_char, _: usize) -> *mut c_void {
    // SAFETY: a delegate's kernel is given its partition, in place of an operator's options.
    let first_node = unsafe {
        let params = params.cast::<abi::DelegateParams>().as_ref();
        params.and_then(|params| abi::Array::elements(params.nodes_to_replace).first())
    };
    let kernel = first_node.and_then(|node| WAITING.with_borrow_mut(|all| all.remove(node)));
    kernel.map_or(ptr::null_mut(), |kernel| Box::into_raw(Box::new(kernel)).cast())
}

unsafe extern "C" fn free(_: *mut abi::Context, kernel: *mut c_void) {
    // SAFETY: it is what `init` gave.
    unsafe { release(kernel.cast::<Kernel>()) }
}

unsafe extern "C" fn prepare(context: *mut abi::Context, node: *mut abi::Node) -> abi::Status {
    // SAFETY: both are LiteRT's.
    unsafe { serve(context, |context| kernel_of(node)?.prepare(context)) }
}

unsafe extern "C" fn invoke(context: *mut abi::Context, node: *mut abi::Node) -> abi::Status {
    // SAFETY: both are LiteRT's, and this is its call to run the node.
    unsafe { serve(context, |context| kernel_of(node)?.invoke(context)) }
}

/// # Safety
///
/// `node` must be null or one of ours, in a call that lasts for `'a`.
unsafe fn kernel_of<'a>(node: *mut abi::Node) -> Result<&'a mut Kernel> {
    // SAFETY: the caller's promise; an interpreter is used by one thread at a time.
    let kernel = unsafe { node.as_ref().and_then(|node| node.user_data.cast::<Kernel>().as_mut()) };
    kernel.context("LiteRT made a partition that it had not announced")
}
