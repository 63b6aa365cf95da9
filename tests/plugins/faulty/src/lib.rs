//! `CpuRef` as a plugin, with a fault of one's choice for `tenon check` to catch.

mod rewrite;
mod workload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tenon_cpu_ref::CpuRef;
use tenon_plugin::graph::layers::Conv2d;
use tenon_plugin::graph::{DataType, Graph, Layer, Op};
use tenon_plugin::{
    Backend, BackendInfo, Capabilities, Error, Host, LayerSupport, MemoryManager, NetworkId,
    Optimization, OptionInfo, Request, Result, Setup, Workload, WorkloadFactory,
};

use crate::workload::{Faulted, Idle};

const OPTIONS: &[OptionInfo] = &[
    OptionInfo::text("fault", "", "What it does wrong"),
    OptionInfo::text("declare", "", "A property, as NAME=VALUE"),
    OptionInfo::choice("takes", &["everything", "pointwise", "nothing"], "Which layers it accepts"),
    OptionInfo::integer("over_read", 0, "How far it says that it reads past a buffer"),
    OptionInfo::integer("compile_ms", 0, "How long it takes to make a workload"),
];

/// State that belongs in an instance.
static IS_POWERED: AtomicBool = AtomicBool::new(false);

struct Faulty {
    settings: Arc<Settings>,
    takes: String,
    capabilities: Capabilities,
}

struct Settings {
    fault: String,
    compile_time: Duration,
    host: Host,
}

impl Backend for Faulty {
    const INFO: BackendInfo = BackendInfo::new("Faulty", "1", 1).options(OPTIONS);

    fn create(Setup { host, options, .. }: Setup) -> Result<Self> {
        let mut capabilities = Capabilities::default();
        let declared = options.text("declare")?.split_once('=');
        capabilities.properties.extend(declared.map(|(name, value)| (name.into(), value.into())));
        capabilities.over_read = options.integer("over_read")? as u32;
        let fault = options.text("fault")?;
        capabilities.light_workloads = fault == "takes-the-refused";
        capabilities.loads_constants = fault == "released-constant";
        let compile_time = Duration::from_millis(options.integer("compile_ms")? as u64);
        let settings = Arc::new(Settings { fault: fault.into(), compile_time, host });
        if settings.fault == "crash-at-start" {
            std::process::abort();
        }
        IS_POWERED.store(true, Ordering::Relaxed);
        Ok(Self { settings, takes: options.text("takes")?.into(), capabilities })
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        if self.settings.fault == "leak" {
            std::mem::forget(self.settings.host.allocate(100)?);
        }
        Ok(Box::new(Factory { settings: self.settings.clone(), was_released: Arc::default() }))
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn optimize_subgraph(&self, subgraph: &Graph) -> Result<Optimization> {
        Ok(rewrite::optimize(&self.settings.fault, subgraph))
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        if self.settings.fault == "static-state" {
            IS_POWERED.store(false, Ordering::Relaxed);
        }
    }
}

impl LayerSupport for Faulty {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        if self.settings.fault == "crash-in-supports" && graph.info(layer.inputs[0]).rank() > 2 {
            std::process::abort();
        }
        match self.takes.as_str() {
            "everything" => CpuRef.supports(graph, layer),
            "pointwise" if is_pointwise(graph, layer) => Ok(()),
            _ => Err(Error::unsupported("it is picky")),
        }
    }
}

/// A plain 1×1 convolution of floats with constant weights and a bias, in blocks of 8 channels.
fn is_pointwise(graph: &Graph, layer: &Layer) -> bool {
    let &[_, weights, bias] = &layer.inputs[..] else { return false };
    let info = graph.info(weights);
    layer.op == Op::from(Conv2d::new())
        && info.data_type() == DataType::Float32
        && matches!(*info.shape(), [filters, 1, 1, depth] if filters % 8 == 0 && depth % 8 == 0)
        && [weights, bias].iter().all(|&id| graph.operand(id).constant.is_some())
}

struct Factory {
    settings: Arc<Settings>,
    was_released: Arc<AtomicBool>,
}

impl WorkloadFactory for Factory {
    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        std::thread::sleep(self.settings.compile_time);
        let is_dilated =
            |layer: &Layer| matches!(&layer.op, Op::Conv2d(op) if op.dilations != [1; 2]);
        if self.settings.fault == "false-claim" && request.graph().layers().iter().any(is_dilated) {
            return Err(Error::unsupported("it has no dilation after all"));
        }
        match self.settings.fault.as_str() {
            "compiler-hands-back" => return Err(request.hand_back(&[0], "it does not fit")),
            "heap-leak" => std::mem::forget(std::hint::black_box(vec![1u8; 100_000])),
            "takes-the-refused" if CpuRef.create_workload(request).is_err() => {
                return Ok(Box::new(Idle));
            }
            "released-constant" => {
                for constant in request.graph().constants() {
                    let data = constant.load()?.bytes()?.as_ptr();
                    // SAFETY: there is none; this is the fault.
                    unsafe { data.read_volatile() };
                }
            }
            _ => {}
        }
        let right = CpuRef.create_workload(request)?;
        Ok(Box::new(Faulted::new(right, self.settings.clone(), self.was_released.clone())))
    }

    fn memory_manager(&self) -> Option<&dyn MemoryManager> {
        Some(self)
    }
}

impl MemoryManager for Factory {
    fn acquire(&self) -> Result<()> {
        Ok(())
    }

    fn release(&self) {
        self.was_released.store(true, Ordering::Relaxed);
    }
}

tenon_plugin::export_backend!(Faulty);
