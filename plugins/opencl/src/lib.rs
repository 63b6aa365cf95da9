//! `GpuCl`: neural networks on an OpenCL 1.2 device, whose library is opened at run time.
//!
//! `lower` turns layers into launches of the `kernels`, `plan` gives their tensors places, and
//! `subgraph` queues them. Only `cl` calls OpenCL.

mod cl;
mod fault;
mod kernels;
mod lower;
mod memory;
mod network;
mod plan;
mod precision;
mod programs;
mod step;
mod subgraph;
mod tickets;
mod weights;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_plugin::graph::layers::Attention;
use tenon_plugin::graph::{Graph, Layer};
use tenon_plugin::{Backend, BackendContext, BackendInfo, Capabilities, Error, LayerSupport};
use tenon_plugin::{NetworkId, OptionInfo, Result, Setup, WorkloadFactory};

use crate::cl::{Context, Device, Queue};
use crate::lower::Tensors;
use crate::memory::Memory;
use crate::network::Network;
use crate::precision::Precision;
use crate::programs::Programs;

const OPTIONS: &[OptionInfo] = &[
    OptionInfo::text(
        "device",
        "auto",
        "gpu, accelerator, cpu, a device's number, or part of its name",
    ),
    OptionInfo::integer("memory", 0, "The most MiB of the device's memory to use; 0 for all"),
    OptionInfo::choice(
        "precision",
        Precision::NAMES,
        "Whether float32 may be stored, or also multiplied, as float16",
    ),
];

/// The alignment that GPUs ask of host memory that they are to use without a copy.
const PAGE: u32 = 4096;

struct GpuCl {
    context: Arc<Context>,
    programs: Arc<Programs>,
    memory_budget: u64,
    precision: Precision,
    /// Every device of the machine, for users.
    properties: Vec<(String, String)>,
}

impl Backend for GpuCl {
    const INFO: BackendInfo = BackendInfo::new("GpuCl", env!("CARGO_PKG_VERSION"), 2)
        .priority(50)
        .options(OPTIONS)
        .never_optimizes()
        .only_when_named();

    fn create(setup: Setup) -> Result<Self> {
        let mebibytes = u64::try_from(setup.options.integer("memory")?);
        let mebibytes = mebibytes.map_err(|_| Error::failed("its memory cannot be negative"))?;
        let devices = {
            // Some drivers show no device to a thread that asks while another is starting them.
            static STARTING: Mutex<()> = Mutex::new(());
            let _alone = lock(&STARTING);
            Device::all()?
        };
        let chosen = Device::choose(&devices, setup.options.text("device")?)?;
        let property = |(index, device): (usize, &Device)| {
            let mark = if index == chosen { ", in use" } else { "" };
            (format!("device {index}"), format!("{device}{mark}"))
        };
        let limit = if mebibytes == 0 { u64::MAX } else { mebibytes.saturating_mul(1 << 20) };
        let memory_budget = devices[chosen].memory.min(limit);
        let context = Arc::new(Context::new(devices[chosen].clone(), memory_budget)?);
        Ok(Self {
            programs: Arc::new(Programs::new(context.clone())),
            memory_budget,
            precision: Precision::new(
                setup.options.text("precision")?,
                context.device.computes_float16,
            ),
            properties: devices.iter().enumerate().map(property).collect(),
            context,
        })
    }

    fn capabilities(&self) -> Capabilities {
        let (device, mut has) = (&self.context.device, Capabilities::default());
        has.tensor_handles = true;
        has.sub_tensors = true;
        has.imports.host_pointer = device.shares_host_memory;
        has.alignment = match device.kind {
            "gpu" if device.shares_host_memory => PAGE,
            _ => device.alignment.clamp(4, PAGE).next_power_of_two(),
        };
        has.compiles = true;
        has.loads_constants = true;
        has.queues = true;
        has.fences = true;
        has.memory_budget = Some(self.memory_budget);
        has.fingerprint.clone_from(&self.programs.fingerprint);
        has.properties.clone_from(&self.properties);
        // In a forked child it leaves the driver alone, and says that its device is lost.
        has.properties.push(("fork_safe".into(), "true".into()));
        // Given the programs of another device, it builds its own from source.
        has.properties.push(("portable_bytes".into(), "true".into()));
        // Its programs are the same for any weights, so the cache need not read those.
        has.properties.push(("weight_independent_bytes".into(), "true".into()));
        has.properties.push(("precision".into(), self.precision.name().into()));
        if self.precision.stores_float16() {
            has.properties.push(("float_arithmetic".into(), "float16".into()));
        }
        let (name, value) = Attention::IGNORES_HIDDEN_KEYS;
        has.properties.push((name.into(), value.into()));
        has
    }

    fn context(&self) -> Option<&dyn BackendContext> {
        Some(self)
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(Network {
            precision: self.precision,
            programs: self.programs.clone(),
            memory: Memory::new(Queue::new(self.context.clone())?),
            weights: Default::default(),
            tickets: Arc::default(),
        }))
    }
}

impl LayerSupport for GpuCl {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        lower::check_sizes(graph, layer)?;
        lower::check(&Tensors::new(graph, self.precision), layer)
    }
}

impl BackendContext for GpuCl {
    /// Keeps a lost device out of later networks.
    fn before_load(&self, _: NetworkId) -> Result<()> {
        self.context.check_alive()
    }
}

/// A panic is reported by the call that it ends, and leaves nothing half changed under a lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

tenon_plugin::export_backend!(GpuCl);
