//! A network's handle, its ports and the layers that fell back.

use std::collections::HashSet;
use std::ffi::{c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tenon::Refusal;

use crate::arguments::{
    self, Store, array, borrow, destroy, element, pointer_to, query, result, text,
};
use crate::port::Port;
use crate::runtime::Runtime;
use crate::settings;
use crate::status::{Failure, Result, Status, guard};
use crate::tensor::{Tensor, each};

/// A model that is ready to run.
pub struct Network {
    pub(crate) inner: tenon::Network,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    fallbacks: Mutex<Fallbacks>,
    _store: Store,
}

/// A layer that a preferred backend refused or was not there to take, or that runs on the slow
/// reference backend, CpuRef. It belongs to its network, and may grow.
#[repr(C)]
pub struct Fallback {
    /// The layer's name.
    pub name: *const c_char,
    /// Its kind, such as "Conv2d".
    pub kind: *const c_char,
    /// Why each better backend refused it, or "" if none was asked.
    pub reason: *const c_char,
    /// The id of the backend that runs it.
    pub backend: *const c_char,
}

/// Only ever added to, since other threads may be holding pointers and indices.
#[derive(Default)]
struct Fallbacks {
    list: Vec<*const Fallback>,
    seen: HashSet<(String, String)>,
    store: Store,
}

impl Network {
    fn handle(inner: tenon::Network) -> *mut Self {
        let mut store = Store::default();
        let [inputs, outputs] = [inner.inputs(), inner.outputs()]
            .map(|ports| ports.iter().map(|port| Port::new(port, &mut store)).collect());
        let network = Self { inner, inputs, outputs, fallbacks: Mutex::default(), _store: store };
        drop(network.updated_fallbacks());
        Box::into_raw(Box::new(network))
    }

    /// Gives a plan for each stage. The inputs' pointers must be null or valid.
    pub(crate) unsafe fn prepare(&self, inputs: &[Tensor]) -> Result<Vec<tenon::Plan>> {
        Ok(if inputs.iter().all(|input| input.data.is_null()) {
            // SAFETY: the caller's promise.
            let shapes = each("input", inputs, |input| unsafe { input.sizes() })?;
            // Only this also prepares the steps that follow a decoder's prompt.
            self.inner.prepare(&shapes)?;
            self.inner.plans_at(&shapes)?
        } else {
            // SAFETY: as above.
            self.inner.plans_for(&each("input", inputs, |input| unsafe { input.view() })?)?
        })
    }

    fn fallbacks(&self) -> MutexGuard<'_, Fallbacks> {
        self.fallbacks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn updated_fallbacks(&self) -> MutexGuard<'_, Fallbacks> {
        let mut fallbacks = self.fallbacks();
        let Fallbacks { list, seen, store } = &mut *fallbacks;
        for layer in self.inner.fallbacks() {
            if seen.insert((layer.name.clone(), layer.kind.clone())) {
                let reasons = Vec::from_iter(layer.refusals.iter().map(Refusal::to_string));
                let texts = [layer.name, layer.kind, reasons.join("; "), layer.backend];
                let [name, kind, reason, backend] = texts.map(|text| store.text(text));
                list.push(store.array([Fallback { name, kind, reason, backend }]));
            }
        }
        fallbacks
    }
}

/// Loads a TFLite or ONNX file, and compiles it if its input shapes are known. Weights are read
/// when a plan needs them. If the file has been overwritten by then, that call fails.
/// A file from `tenon compile` may stand in for the model, and runs only at its compiled shapes.
///
/// It takes the settings for a network and for a model's file, such as "backends=Npu,CpuRef". With
/// "mmap=true", the files must not be overwritten while the network or a session of it lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_load(
    runtime: *const Runtime,
    path: *const c_char,
    settings: *const *const c_char,
    network: *mut *mut Network,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (network, runtime) =
            unsafe { (result(network, "network")?, borrow(runtime, "runtime")?) };
        // SAFETY: as above.
        let (path, settings) =
            unsafe { (text(path, "path")?, settings::read(settings, settings::NETWORK)?) };
        let path =
            arguments::path(path).ok_or_else(|| Failure::argument("`path` must be UTF-8"))?;
        let model = settings.open(path)?;
        *network = Network::handle(runtime.inner.load_with(model, &settings.load)?);
        Ok(())
    })
}

/// Like `tenon_network_load`, for a model or a compiled file in memory. The bytes are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_load_bytes(
    runtime: *const Runtime,
    data: *const c_void,
    size: usize,
    settings: *const *const c_char,
    network: *mut *mut Network,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (network, runtime) =
            unsafe { (result(network, "network")?, borrow(runtime, "runtime")?) };
        // SAFETY: as above.
        let (data, settings) = unsafe {
            (array(data.cast::<u8>(), size, "data")?, settings::read(settings, settings::NETWORK)?)
        };
        // A tensor is aligned, so weights are used where they lie, and its allocation can fail.
        let model = settings.open_bytes(tenon::Tensor::from_slice([size], data)?)?;
        *network = Network::handle(runtime.inner.load_with(model, &settings.load)?);
        Ok(())
    })
}

/// Frees the handle, which may be NULL. The model is unloaded when its last session and registered
/// buffer have gone too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_destroy(network: *mut Network) {
    // SAFETY: the header's rules.
    unsafe { destroy(network) }
}

/// Compiles for the shapes of these inputs now, and keeps the plan for as long as the network lives.
/// If every `data` is NULL, only `rank` and `shape` are read. A model whose shapes or branches depend
/// on its data needs whole sample inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_prepare(
    network: *const Network,
    inputs: *const Tensor,
    input_count: usize,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        borrow(network, "network")?.prepare(array(inputs, input_count, "inputs")?).map(drop)
    })
}

/// Frees the working memory that no run is using, on the host and on devices. The next run takes it
/// again. Sessions keep their state, and buffers stay registered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_release_memory(network: *const Network) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { borrow(network, "network") }.map(|network| network.inner.release_memory()))
}

/// How many inputs the model has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_input_count(
    network: *const Network,
    count: *mut usize,
) -> Status {
    let read = |it: &Network| Ok(it.inputs.len());
    // SAFETY: the header's rules.
    unsafe { query((network, "network"), (count, "count"), read) }
}

/// An input, in the model's order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_input(
    network: *const Network,
    index: usize,
    input: *mut *const Port,
) -> Status {
    let read = |it: &Network| pointer_to(&it.inputs, index, "input");
    // SAFETY: the header's rules.
    unsafe { query((network, "network"), (input, "input"), read) }
}

/// How many outputs the model has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_output_count(
    network: *const Network,
    count: *mut usize,
) -> Status {
    let read = |it: &Network| Ok(it.outputs.len());
    // SAFETY: the header's rules.
    unsafe { query((network, "network"), (count, "count"), read) }
}

/// An output, in the model's order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_output(
    network: *const Network,
    index: usize,
    output: *mut *const Port,
) -> Status {
    let read = |it: &Network| pointer_to(&it.outputs, index, "output");
    // SAFETY: the header's rules.
    unsafe { query((network, "network"), (output, "output"), read) }
}

/// How many layers have fallen back. A run at new shapes or the loss of a device may add to them, and
/// a model whose shapes are open has none before its first run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_fallback_count(
    network: *const Network,
    count: *mut usize,
) -> Status {
    let read = |it: &Network| Ok(it.updated_fallbacks().list.len());
    // SAFETY: the header's rules.
    unsafe { query((network, "network"), (count, "count"), read) }
}

/// One of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_fallback(
    network: *const Network,
    index: usize,
    fallback: *mut *const Fallback,
) -> Status {
    let read = |it: &Network| element(&it.fallbacks().list, index, "fallback").copied();
    // SAFETY: the header's rules.
    unsafe { query((network, "network"), (fallback, "fallback"), read) }
}
