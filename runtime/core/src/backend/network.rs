//! A backend's object for one network, from which its workloads and handles come.

use std::sync::{Arc, Mutex};

use tenon_abi::{TENON_COMPILE_TRANSIENT, TenonByteSink, TenonWorkload, Void};
use tenon_graph::Graph;
use tenon_plugin::__private::wire;
use tenon_plugin::{Error, ErrorKind};

use super::request::{Receipt, with_request};
use super::{Backend, CompileControl, Object, Outcome, Workload, required};
use crate::sync::lock;

pub(crate) struct BackendNetwork {
    pub backend: Arc<Backend>,
    pub(super) object: Object,
    acquisitions: Mutex<usize>,
}

/// Keeps a backend's working memory acquired. The last one to go releases it.
pub(crate) struct Acquisition(Arc<BackendNetwork>);

impl BackendNetwork {
    pub fn create(backend: &Arc<Backend>, network: u64) -> Outcome<Arc<Self>> {
        let mut object = backend.object;
        // After a fork no call would be given the object. It is an error only if it gets layers.
        let create = backend.table().network.create_network;
        if let Some(create) = create.filter(|_| backend.check_device().is_ok()) {
            // SAFETY: the instance is alive.
            backend.caller.try_call(|message| unsafe {
                create(backend.object.0, network, &mut object.0, message)
            })?;
        }
        Ok(Arc::new(Self { backend: backend.clone(), object, acquisitions: Mutex::new(0) }))
    }

    /// With `is_transient`, the bytes are good only for this network's next `create_workload`.
    pub fn compile(
        &self,
        graph: &Graph,
        is_transient: bool,
        control: CompileControl<'_>,
    ) -> Outcome<Vec<u8>> {
        /// Nothing once memory has run out.
        type Bytes = Mutex<Option<Vec<u8>>>;

        unsafe extern "C" fn append(context: *mut Void, data: *const u8, size: u64) {
            // SAFETY: the context is the list below, and the contract covers the bytes.
            let (mut bytes, more) =
                unsafe { (lock(&*context.cast::<Bytes>()), wire::slice(data, size)) };
            bytes.take_if(|bytes| bytes.try_reserve(more.len()).is_err());
            bytes.iter_mut().for_each(|bytes| bytes.extend_from_slice(more));
        }

        let (backend, bytes) = (&self.backend, Bytes::new(Some(Vec::new())));
        let compile = required(backend.table().compiler.compile)?;
        let sink = TenonByteSink { context: std::ptr::from_ref(&bytes).cast_mut().cast(), append };
        let flags = if is_transient { TENON_COMPILE_TRANSIENT } else { 0 };
        with_request(backend, graph, None, flags, control, |request| {
            // SAFETY: the request and the sink outlive the call.
            backend
                .caller
                .try_call(|message| unsafe { compile(self.object.0, request, &sink, message) })
        })?
        .verdict?;
        let no_room = || Error::new(ErrorKind::OutOfMemory, "no memory for what it has compiled");
        lock(&bytes).take().ok_or_else(no_room)
    }

    pub fn create_workload(
        self: &Arc<Self>,
        graph: &Graph,
        compiled: Option<&[u8]>,
        control: CompileControl<'_>,
    ) -> Outcome<Workload> {
        let backend = &self.backend;
        let create = required(backend.table().core.create_workload)?;
        let size = size_of::<TenonWorkload>() as u32;
        let mut raw =
            TenonWorkload { size, object: std::ptr::null_mut(), scratch_size: 0, device_size: 0 };
        let Receipt { slack, verdict } =
            with_request(backend, graph, compiled, 0, control, |request| {
                // SAFETY: the request outlives the call, and the workload keeps the constants.
                backend.caller.try_call(|message| unsafe {
                    create(self.object.0, request, &mut raw, message)
                })
            })?;
        // It is adopted whatever the verdict, so that it is destroyed.
        let workload = Workload::adopt(self.clone(), &raw, graph, slack);
        verdict.and(workload)
    }

    pub fn acquire(self: &Arc<Self>) -> Outcome<Acquisition> {
        self.backend.check_device()?;
        let mut count = lock(&self.acquisitions);
        if let Some(acquire) = self.backend.table().network.acquire_memory.filter(|_| *count == 0) {
            // SAFETY: the network is alive, and its memory is not acquired.
            self.backend.caller.try_call(|message| unsafe { acquire(self.object.0, message) })?;
        }
        *count += 1;
        Ok(Acquisition(self.clone()))
    }
}

impl Acquisition {
    pub fn is_of(&self, network: &Arc<BackendNetwork>) -> bool {
        Arc::ptr_eq(&self.0, network)
    }
}

impl Drop for Acquisition {
    fn drop(&mut self) {
        let BackendNetwork { backend, object, acquisitions } = &*self.0;
        let mut count = lock(acquisitions);
        *count -= 1;
        if let Some(release) = backend.table().network.release_memory.filter(|_| *count == 0) {
            // SAFETY: every run and every handle of working memory lives within an acquisition.
            backend.caller.call(|| unsafe { release(object.0) });
        }
    }
}

impl Drop for BackendNetwork {
    fn drop(&mut self) {
        let block = self.backend.table().network;
        if let Some(destroy) = block.create_network.and(block.destroy_network) {
            // SAFETY: its workloads and handles hold an `Arc` of it, and so are gone.
            self.backend.caller.call(|| unsafe { destroy(self.object.0) });
        }
    }
}
