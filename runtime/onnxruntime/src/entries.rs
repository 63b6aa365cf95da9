//! All that ONNX Runtime calls.
//!
//! It holds a factory for the library, a provider for each session and a kernel for each partition.
//! Each is a table of functions, which get the table's address back.

use std::ffi::{c_char, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use anyhow::ensure;
use ort_sys::{
    OrtApiBase, OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtHardwareDeviceType, OrtKernelContext,
    OrtKeyValuePairs, OrtLogger, OrtNode, OrtSessionOptions, OrtStatusPtr as Status,
};

use crate::NAME;
use crate::kernel::Kernel;
use crate::ort::{Api, Lent, Log, VERSION, abi};
use crate::provider::Provider;

/// A table, followed by the object that its functions work on.
#[repr(C)]
struct Object<Table, T> {
    table: Table,
    api: Api,
    inner: T,
}

type FactoryObject = Object<abi::Factory, ()>;
type ProviderObject = Object<abi::Provider, (Provider, Log)>;
type KernelObject = Object<abi::Kernel, (Kernel, Log)>;

impl<Table, T> Object<Table, T> {
    fn hand_over(table: Table, api: Api, inner: T) -> *mut Table {
        Box::into_raw(Box::new(Self { table, api, inner })).cast()
    }

    /// # Safety
    ///
    /// `table` must come from [`hand_over`](Self::hand_over), and not be released during `'a`.
    unsafe fn at<'a>(table: *const Table) -> &'a Self {
        // SAFETY: the caller's promise; the table is the first field.
        unsafe { &*table.cast() }
    }

    /// # Safety
    ///
    /// `table` must be null, or come from [`hand_over`](Self::hand_over) and not be used again.
    unsafe fn release(table: *mut Table) {
        if !table.is_null() {
            // SAFETY: the caller's promise. A panic has been printed, and nobody else can be told.
            let object = unsafe { Box::from_raw(table.cast::<Self>()) };
            let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(object)));
        }
    }
}

/// Makes the library's one factory.
///
/// # Safety
///
/// The arguments must be as ONNX Runtime passes them when it registers a library.
#[unsafe(export_name = "CreateEpFactories")]
pub unsafe extern "system" fn create_factories(
    _registered_name: *const c_char,
    base: *const OrtApiBase,
    _: *const OrtLogger,
    factories: *mut *mut abi::Factory,
    room: usize,
    count: *mut usize,
) -> Status {
    extern "system" fn vendor(_: *const abi::Factory) -> *const c_char {
        c"Tenon".as_ptr()
    }
    extern "system" fn vendor_id(_: *const abi::Factory) -> u32 {
        0
    }
    extern "system" fn own_version(_: *const abi::Factory) -> *const c_char {
        concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
    }
    extern "system" fn is_stream_aware(_: *const abi::Factory) -> bool {
        false
    }
    unsafe extern "system" fn create_data_transfer(
        _: *mut abi::Factory,
        made: *mut *mut c_void,
    ) -> Status {
        // SAFETY: it is ONNX Runtime's place for the result. Tensors pass in host memory.
        unsafe { made.write(ptr::null_mut()) };
        Status::default()
    }
    let table = abi::Factory {
        version: VERSION,
        name,
        vendor,
        supported_devices,
        create_provider,
        release_provider,
        vendor_id,
        own_version,
        unused: Default::default(),
        create_data_transfer,
        is_stream_aware,
        more_unused: Default::default(),
    };
    // SAFETY: the caller's promise.
    unsafe {
        Api::new(&*base).map_or_else(
            |status| status,
            |api| {
                api.serve(|| {
                    ensure!(room > 0, "there is no room for a factory");
                    factories.write(FactoryObject::hand_over(table, api, ()));
                    count.write(1);
                    Ok(())
                })
            },
        )
    }
}

/// Keeps the factory's few bytes, since a session that outlives its library's registration still
/// calls the table when it ends.
#[unsafe(export_name = "ReleaseEpFactory")]
pub extern "system" fn release_factory(_: *mut abi::Factory) -> Status {
    Status::default()
}

extern "system" fn name<Table>(_: *const Table) -> *const c_char {
    NAME.as_ptr()
}

/// Claims the CPU, whatever the backends run on, since tensors pass in host memory.
unsafe extern "system" fn supported_devices(
    this: *mut abi::Factory,
    hardware: *const *const OrtHardwareDevice,
    hardware_count: usize,
    devices: *mut *mut OrtEpDevice,
    room: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: the table is ours, and each list has the length that is given.
    unsafe {
        let api = FactoryObject::at(this).api;
        let is_cpu = |&device: &_| {
            (api.HardwareDevice_Type)(device) == OrtHardwareDeviceType::OrtHardwareDeviceType_CPU
        };
        let cpu = (0..hardware_count).map(|at| *hardware.add(at)).find(is_cpu).filter(|_| room > 0);
        count.write(cpu.is_some().into());
        let create = (*(api.GetEpApi)().cast::<abi::EpApi>()).create_device;
        cpu.map_or_else(Status::default, |cpu| create(this, cpu, ptr::null(), ptr::null(), devices))
    }
}

unsafe extern "system" fn create_provider(
    this: *mut abi::Factory,
    _: *const *const OrtHardwareDevice,
    _: *const *const OrtKeyValuePairs,
    _: usize,
    options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    made: *mut *mut abi::Provider,
) -> Status {
    let table = abi::Provider {
        version: VERSION,
        name,
        capability,
        compile,
        release_kernels,
        unused: Default::default(),
    };
    // SAFETY: the table is ours. The logger is the session's, and is not used in a release.
    unsafe {
        let api = FactoryObject::at(this).api;
        api.serve(|| {
            let (entries, log) =
                (Lent::new(api, options)?.entries()?, Log::new(Lent::new(api, logger)?)?);
            let provider = log.during(|| Provider::new(&entries, api.release))?;
            made.write(ProviderObject::hand_over(table, api, (provider, log)));
            Ok(())
        })
    }
}

unsafe extern "system" fn release_provider(_: *mut abi::Factory, provider: *mut abi::Provider) {
    // SAFETY: it is what `create_provider` gave.
    unsafe { ProviderObject::release(provider) }
}

unsafe extern "system" fn capability(
    this: *mut abi::Provider,
    graph: *const OrtGraph,
    support: *mut abi::SupportInfo,
) -> Status {
    // SAFETY: the table is ours, and the rest lives until this call ends.
    unsafe {
        let &Object { api, inner: (ref provider, ref log), .. } = ProviderObject::at(this);
        api.serve(|| {
            log.during(|| provider.claim(Lent::new(api, graph)?, Lent::new(api, support)?))
        })
    }
}

unsafe extern "system" fn compile(
    this: *mut abi::Provider,
    _: *const *const OrtGraph,
    fused_nodes: *const *const OrtNode,
    count: usize,
    kernels: *mut *mut abi::Kernel,
    context_nodes: *mut *mut OrtNode,
) -> Status {
    unsafe extern "system" fn create_state(
        _: *mut abi::Kernel,
        _: *mut c_void,
        made: *mut *mut c_void,
    ) -> Status {
        // SAFETY: it is ONNX Runtime's place for the result. A kernel is its own state.
        unsafe { made.write(ptr::null_mut()) };
        Status::default()
    }
    extern "system" fn release_state(_: *mut abi::Kernel, _: *mut c_void) {}

    // SAFETY: the table is ours, and each list has `count` places. ONNX Runtime releases what has
    // been written to them, also after a failure.
    unsafe {
        let &Object { api, inner: (ref provider, ref log), .. } = ProviderObject::at(this);
        let compile = |at| {
            let fused = Lent::new(api, *fused_nodes.add(at))?;
            let (kernel, context) =
                log.during(|| provider.compile(&fused.name()?, &fused.ports()?))?;
            let table = abi::Kernel { version: VERSION, create_state, compute, release_state };
            kernels.add(at).write(KernelObject::hand_over(table, api, (kernel, log.clone())));
            if let Some(node) = context {
                context_nodes.add(at).write(api.create_node(&node)?);
            }
            Ok(())
        };
        api.serve(|| (0..count).try_for_each(compile))
    }
}

unsafe extern "system" fn release_kernels(
    _: *mut abi::Provider,
    kernels: *mut *mut abi::Kernel,
    count: usize,
) {
    // SAFETY: they are what `compile` gave.
    (0..count).for_each(|at| unsafe { KernelObject::release(*kernels.add(at)) });
}

unsafe extern "system" fn compute(
    this: *mut abi::Kernel,
    _: *mut c_void,
    context: *mut OrtKernelContext,
) -> Status {
    // SAFETY: the table is ours, and the context lives until this call ends.
    unsafe {
        let &Object { api, inner: (ref kernel, ref log), .. } = KernelObject::at(this);
        api.serve(|| log.during(|| kernel.compute(Lent::new(api, context)?)))
    }
}
