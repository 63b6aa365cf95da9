//! A second device, since the host asks for a descriptor only when another device would import it.
//! It takes any layer, and copies that layer's input to its output.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon::TensorInfo;
use tenon::graph::{Graph, Layer};
use tenon::plugin::{
    Access, Backend, BackendInfo, Capabilities, Error, ExternalMemory, LayerSupport, NetworkId,
    Request, Result, Run, Setup, Source, TensorHandle, TensorHandleFactory, Workload,
    WorkloadFactory,
};

pub(super) const ID: &str = "CheckPeer";

static IMPORTS: AtomicUsize = AtomicUsize::new(0);

/// The instance, its networks and its workloads, none of which has any state.
pub(super) struct Peer;

impl Peer {
    /// How many descriptors it has been given so far.
    pub fn imports() -> usize {
        IMPORTS.load(Ordering::Relaxed)
    }
}

impl Backend for Peer {
    const INFO: BackendInfo = BackendInfo::new(ID, "1", 1);

    fn create(_: Setup) -> Result<Self> {
        Ok(Self)
    }

    fn capabilities(&self) -> Capabilities {
        let mut has = Capabilities::default();
        (has.tensor_handles, has.imports.file_descriptor) = (true, true);
        has
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(Self))
    }
}

impl LayerSupport for Peer {
    fn supports(&self, _: &Graph, _: &Layer) -> Result<()> {
        Ok(())
    }
}

impl WorkloadFactory for Peer {
    fn create_workload(&self, _: &Request<'_>) -> Result<Box<dyn Workload>> {
        Ok(Box::new(Self))
    }

    fn tensor_handle_factory(&self) -> Option<&dyn TensorHandleFactory> {
        Some(self)
    }
}

impl Workload for Peer {
    fn run(&self, run: Run<'_>) -> Result<()> {
        for (input, output) in run.inputs.iter().zip(run.outputs) {
            let (input, output) = (input.handle::<Mapping>()?, output.handle::<Mapping>()?);
            let mut bytes = vec![0; input.size];
            input.read(&mut bytes)?;
            output.write(&bytes)?;
        }
        Ok(())
    }
}

impl TensorHandleFactory for Peer {
    fn create(&self, info: &TensorInfo) -> Result<Box<dyn TensorHandle>> {
        Mapping::open(libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0, info.byte_size())
    }

    fn import(&self, info: &TensorInfo, memory: &ExternalMemory) -> Result<Box<dyn TensorHandle>> {
        let Source::FileDescriptor(descriptor) = memory.source() else {
            return Err(Error::unsupported("it imports only descriptors"));
        };
        IMPORTS.fetch_add(1, Ordering::Relaxed);
        Mapping::open(libc::MAP_SHARED, descriptor, memory.offset() as usize, info.byte_size())
    }
}

/// A tensor of `size` bytes, at `offset` in a mapping that ends with it.
struct Mapping {
    start: *mut u8,
    offset: usize,
    size: usize,
}

// SAFETY: the mapping is its own, and one run at a time uses a handle.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn open(flags: i32, file: i32, offset: usize, size: usize) -> Result<Box<dyn TensorHandle>> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let start =
            unsafe { libc::mmap(null_mut(), (offset + size).max(1), access, flags, file, 0) };
        if start == libc::MAP_FAILED {
            let cause = std::io::Error::last_os_error();
            return Err(Error::failed(format!("the memory cannot be mapped: {cause}")));
        }
        Ok(Box::new(Self { start: start.cast(), offset, size }))
    }
}

impl TensorHandle for Mapping {
    fn map(&self, _: Access, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        // SAFETY: the bytes are mapped, and the host lets nothing else use them meanwhile.
        visit(unsafe { std::slice::from_raw_parts_mut(self.start.add(self.offset), self.size) });
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made.
        unsafe { libc::munmap(self.start.cast(), (self.offset + self.size).max(1)) };
    }
}
