//! What a backend can do and what it needs.

/// Kinds of memory that can be shared without a copy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sources {
    /// Memory that the host process can address.
    pub host_pointer: bool,
    /// A file descriptor that can be mapped, such as a dma-buf or a memfd.
    pub file_descriptor: bool,
}

/// What a backend can do and what it needs. The default suits one that computes on the CPU.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Workloads take and give the backend's own tensor handles, not host memory.
    pub tensor_handles: bool,
    /// Its handles make sub-tensors.
    pub sub_tensors: bool,
    /// The memory that it can make a handle over.
    pub imports: Sources,
    /// How its handles can be shared.
    pub exports: Sources,
    /// It compiles to bytes, which the host caches and can store ahead of time.
    pub compiles: bool,
    /// Its workloads are submitted and waited for, rather than run.
    pub queues: bool,
    /// A submission begins only after its [`fences`](crate::Control::fences), so the host does not
    /// wait between two of its workloads. Its tickets are unique within a network.
    pub fences: bool,
    /// It gets every layer of a graph, or none.
    pub all_or_nothing: bool,
    /// It reads large constants through [`Constant::load`](crate::graph::Constant::load), and drops
    /// them once it has a copy in its own form. They then take no memory in the host.
    pub loads_constants: bool,
    /// The most workloads that may be in progress at once. Zero counts as `None`.
    pub concurrent_runs: Option<u32>,
    /// The most bytes that all networks together may hold in its handles and workloads. Zero
    /// counts as `None`.
    pub memory_budget: Option<u64>,
    /// The alignment that host buffers need beyond their elements': 0 or a power of two, up to 4096.
    pub alignment: u32,
    /// How many bytes it may read past the end of a host buffer. Constants are not padded.
    pub over_read: u32,
    /// Names the hardware and driver. Cached bytes are only offered under the same fingerprint.
    pub fingerprint: String,
    /// Facts for users, as names and values.
    pub properties: Vec<(String, String)>,
    /// Its workloads are small and quick to make, and those of a network share their packed weights.
    /// The host then keeps the plans of many shapes. It may also offer a whole graph straight to
    /// [`create_workload`](crate::WorkloadFactory::create_workload), which must fail with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the backend does not run every layer.
    pub light_workloads: bool,
}
