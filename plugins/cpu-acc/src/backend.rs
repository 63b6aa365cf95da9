//! CpuAcc as the SDK sees it.

use std::sync::Arc;

use tenon_plugin::graph::layers::Attention;
use tenon_plugin::graph::{DataType, Graph, Layer};
use tenon_plugin::{
    Backend, BackendInfo, Capabilities, Cores, LayerSupport, NetworkId, OptionInfo, Request,
    Result, Run, Sequence, Setup, Workload, WorkloadFactory,
};

use crate::isa::{self, Isa};
use crate::kernels::FloatMode;
use crate::machine::{Caches, Machine};
use crate::plan::{self, Action, Widened};
use crate::short_copies::PendingCopies;
use crate::steps::{Buffers, Step};
use crate::threading;
use crate::weight_cache::WeightCache;

/// The backend: SIMD kernels for the processor that it finds, on the host's threads.
pub struct CpuAcc {
    machine: Arc<Machine>,
    isa: &'static Isa,
}

impl Backend for CpuAcc {
    const INFO: BackendInfo = BackendInfo::new("CpuAcc", env!("CARGO_PKG_VERSION"), 2)
        .priority(100)
        .options(&[
            OptionInfo::choice("isa", isa::CHOICES, "The highest instruction set that it may use"),
            OptionInfo::bool(
                "winograd",
                true,
                "Fewer products, but more rounding, in 3x3 convolutions",
            ),
            OptionInfo::bool(
                "fast_math",
                false,
                "Round weights and their inputs to 16 bits, where the processor multiplies those",
            ),
        ])
        .never_optimizes();

    fn create(setup: Setup) -> Result<Self> {
        let (isa, kernels) = isa::best_up_to(setup.options.text("isa")?);
        let cores = Cores::detect().fastest(setup.host.thread_count());
        let mut machine = Machine::new(kernels, Caches::of(&cores), Box::new(setup.host));
        machine.shares = cores.shares_per_thread();
        machine.winograd = setup.options.bool("winograd")?;
        machine.fast_math = setup.options.bool("fast_math")?;
        Ok(Self { machine: Arc::new(machine), isa })
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(Factory { machine: self.machine.clone(), cache: WeightCache::default() }))
    }

    fn capabilities(&self) -> Capabilities {
        let Caches { l1, l2 } = self.machine.caches;
        let fast_math = |data_type| match self.machine.gemm.fast_math_type() == Some(data_type) {
            true if self.machine.fast_math => "in use",
            true => "available",
            false => "unavailable",
        };
        let mut capabilities = Capabilities::default();
        capabilities.loads_constants = true;
        capabilities.light_workloads = true;
        let (hidden_keys, ignored) = Attention::IGNORES_HIDDEN_KEYS;
        capabilities.properties = vec![
            ("isa".into(), self.isa.name.into()),
            ("bfloat16".into(), fast_math(DataType::BFloat16).into()),
            ("float16".into(), fast_math(DataType::Float16).into()),
            ("caches".into(), format!("{} KiB L1, {} KiB L2", l1 >> 10, l2 >> 10)),
            (hidden_keys.into(), ignored.into()),
        ];
        if fast_math(DataType::Float16) == "in use" {
            capabilities.properties.push(("float_arithmetic".into(), "float16".into()));
        }
        capabilities
    }
}

impl LayerSupport for CpuAcc {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        plan::describe(&self.machine, graph, layer).map(drop)
    }
}

struct Factory {
    machine: Arc<Machine>,
    cache: WeightCache,
}

impl WorkloadFactory for Factory {
    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let widened = Widened::of(request.graph())?;
        let graph = widened.as_ref().map_or(request.graph(), |it| &it.graph);
        let mut sequence = Sequence::builder_for(request, graph);
        let proceed = || request.check_cancelled();
        let machine = threading::machine_for(&self.machine, graph);
        let mut copies = PendingCopies::default();
        for group in plan::plan(&machine, &self.cache, graph, &proceed)? {
            let layer = widened.as_ref().map_or(group.layer, |it| it.origins[group.layer]);
            if let Action::Run(step) = &group.action
                && let Some(lines) = step.short_copies()
            {
                copies.add(&mut sequence, (layer, &group), lines)?;
                continue;
            }
            match group.action {
                Action::View => copies.alias(&mut sequence, group.outputs[0], group.inputs[0])?,
                Action::Run(step) => {
                    copies.flush(&mut sequence)?;
                    let workload = Box::new(StepWorkload { machine: self.machine.clone(), step });
                    sequence.push(layer, &group.name, &group.inputs, &group.outputs, workload)?;
                }
            }
        }
        copies.flush(&mut sequence)?;
        Ok(Box::new(InStandardMode(sequence.finish()?)))
    }
}

/// Runs the steps in the standard floating-point mode, whatever the application has set.
struct InStandardMode(Sequence);

impl Workload for InStandardMode {
    fn scratch_size(&self) -> usize {
        self.0.scratch_size()
    }

    fn run(&self, run: Run<'_>) -> Result<()> {
        let _mode = FloatMode::standard();
        self.0.run(run)
    }
}

/// A step, with the machine that it was planned for.
struct StepWorkload {
    machine: Arc<Machine>,
    step: Box<dyn Step>,
}

impl Workload for StepWorkload {
    fn scratch_size(&self) -> usize {
        self.step.scratch_size()
    }

    fn run(&self, run: Run<'_>) -> Result<()> {
        let (inputs, mut outputs) = (run.inputs, run.outputs.iter_mut());
        let mut next = || outputs.next().map_or(&mut [][..], |output| output.bytes_mut());
        let buffers = Buffers {
            inputs: &|index| inputs[index].bytes(),
            output: next(),
            more_outputs: [next(), next(), next()],
            scratch: run.scratch,
        };
        self.step.run(&self.machine, buffers)
    }
}
