//! A backend whose options make it act as any kind of device, or misbehave.
//!
//! It writes what happens to it to a journal file, and fails when the host breaks a limit that it
//! has declared. Its arithmetic is its own, on `float32`.

mod device;
mod memory;
mod optimize;
mod program;
mod workload;

use std::sync::Arc;

use device::Device;
use tenon_plugin::graph::{Graph, Layer, Op, TensorInfo};
use tenon_plugin::{
    Backend, BackendContext, BackendInfo, Capabilities, Error, ErrorKind, LayerSupport, LogLevel,
    NetworkId, Optimization, OptionInfo, Result, Setup, WorkloadFactory,
};

const SOURCES: &[&str] = &["none", "pointer", "descriptor", "both"];
const OPTIONS: &[OptionInfo] = &[
    OptionInfo::text("journal", "", "A file to which each call is appended"),
    OptionInfo::text("gate", "", "A file; runs and compilations wait for as long as it exists"),
    OptionInfo::text("unplugged", "", "A file; the device is lost for as long as it exists"),
    OptionInfo::text("refuse", "", "Refuses layers whose name or kind holds this"),
    OptionInfo::text("hand_back", "", "Hands back layers whose name holds this"),
    OptionInfo::text("reject", "", "Its compiler hands back layers whose name or kind holds this"),
    OptionInfo::choice("rejects", workload::REJECTIONS, "How its compiler hands them back"),
    OptionInfo::integer("clock", 1, "How fast it runs").run_time_only(),
    OptionInfo::text("fail_at", "", "The call that fails"),
    OptionInfo::choice("failure", &["plain", "busy", "full"], "How that call fails"),
    OptionInfo::text("panic_at", "", "The call that panics"),
    OptionInfo::text("driver", "", "A file that holds the driver's version"),
    OptionInfo::text("target", "small", "The chip that it compiles for"),
    OptionInfo::choice("compiler", &["none", "full", "run-only"], "Whether it compiles to bytes"),
    OptionInfo::choice("fuse", optimize::FUSIONS, "How it replaces a product and the sum after it"),
    OptionInfo::choice("imports", SOURCES, "The memory that it imports"),
    OptionInfo::choice("exports", SOURCES, "How it exports memory"),
    OptionInfo::bool("present", true, "Whether the device is there"),
    OptionInfo::bool("handles", false, "Whether it has memory of its own"),
    OptionInfo::bool("declines", false, "Whether it declines each import and export after all"),
    OptionInfo::bool("sub_tensors", false, "Whether it has sub-tensors"),
    OptionInfo::bool("fences", false, "Whether it takes a run whose inputs are still queued"),
    OptionInfo::bool("queues", false, "Whether it puts off each run until it is waited for"),
    OptionInfo::bool("all_or_nothing", false, "Whether it wants whole graphs"),
    OptionInfo::integer("concurrent_runs", 0, "The most runs at once"),
    OptionInfo::integer("budget", 0, "The size of its memory"),
    OptionInfo::integer("workload_size", 0, "The memory that each workload holds"),
    OptionInfo::integer("alignment", 0, "The alignment that it needs"),
    OptionInfo::integer("over_read", 0, "How far it reads past a buffer"),
    OptionInfo::real("factor", 3.0, "What its custom operator multiplies by"),
];

/// `MockA` for 0, `MockB`, which is at level 2, for 1, and the single-threaded `MockSolo` for 2.
pub struct Mock<const WHICH: usize>(Arc<Device>);

impl<const WHICH: usize> Backend for Mock<WHICH> {
    const INFO: BackendInfo = match WHICH {
        0 => BackendInfo::new("MockA", "1", 1).priority(300),
        1 => BackendInfo::new("MockB", "1", 2).priority(200),
        _ => BackendInfo::new("MockSolo", "1", 1).priority(400).single_threaded().only_when_named(),
    }
    .options(OPTIONS);

    fn create(setup: Setup) -> Result<Self> {
        if !setup.options.bool("present")? && !setup.compile_only {
            return Err(Error::new(ErrorKind::Unavailable, "no card in the slot"));
        }
        setup.host.log(LogLevel::Warning, "the mock has started");
        let device = Device::new(setup, WHICH == 2)?;
        device.enter("create", "")?;
        Ok(Self(Arc::new(device)))
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        self.0.enter("create_network", "")?;
        Ok(Box::new(workload::Factory(self.0.clone())))
    }

    fn capabilities(&self) -> Capabilities {
        self.0.capabilities.clone()
    }

    fn context(&self) -> Option<&dyn BackendContext> {
        Some(self)
    }

    fn optimize_subgraph(&self, subgraph: &Graph) -> Result<Optimization> {
        self.0.enter("optimize", subgraph.layers().len())?;
        optimize::optimize(subgraph, self.0.text("hand_back"), self.0.text("fuse"))
    }
}

impl<const WHICH: usize> LayerSupport for Mock<WHICH> {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        self.0.enter("supports", "")?;
        let unwanted = self.0.text("refuse");
        if !unwanted.is_empty() && (layer.name.contains(unwanted) || layer.op.name() == unwanted) {
            return Err(Error::unsupported("it was told to refuse"));
        }
        program::kernel(graph, layer, 0.0).map(drop)
    }

    fn custom_outputs(&self, graph: &Graph, layer: &Layer) -> Result<Vec<TensorInfo>> {
        match &layer.op {
            Op::Custom(custom) if custom.operator == "Scale" => {
                Ok(vec![graph.info(layer.inputs[0]).clone()])
            }
            _ => Err(Error::unsupported("it only knows Scale")),
        }
    }
}

impl<const WHICH: usize> BackendContext for Mock<WHICH> {
    fn before_load(&self, network: NetworkId) -> Result<()> {
        self.0.enter("before_load", network)
    }

    fn after_load(&self, _: NetworkId, succeeded: bool) {
        self.0.note("after_load", succeeded);
    }

    fn after_run(&self, _: NetworkId, succeeded: bool) {
        self.0.note("after_run", succeeded);
    }

    fn before_unload(&self, network: NetworkId) {
        self.0.note("before_unload", network);
    }

    fn after_unload(&self, network: NetworkId) {
        self.0.note("after_unload", network);
    }
}
