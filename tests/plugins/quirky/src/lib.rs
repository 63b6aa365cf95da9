//! The reference's kernels, made slow or wrong in chosen places, for `tenon tune` and `tenon diff`.

use std::time::Duration;

use tenon_cpu_ref::CpuRef;
use tenon_plugin::graph::{DataType, Graph, Layer};
use tenon_plugin::{
    Backend, BackendInfo, Capabilities, Error, LayerSupport, NetworkId, OptionInfo, Request,
    Result, Run, Setup, Workload, WorkloadFactory,
};

/// Far more than a busy machine adds to a small model.
const DELAY: Duration = Duration::from_millis(100);

const OPTIONS: &[OptionInfo] = &[
    OptionInfo::text("lacks", "", "Layers of these kinds or data types, joined by &, are refused"),
    OptionInfo::text("min_subgraph_size", "", "What it declares as that property"),
    OptionInfo::bool("float16", false, "It declares float16 arithmetic"),
    OptionInfo::text("slow", "", "Each layer of this kind is slow"),
    OptionInfo::bool("slow_start", false, "Each subgraph is slow, as if its tensors travelled far"),
    OptionInfo::text("wrong", "", "A subgraph that holds these kinds, joined by &, is wrong"),
    OptionInfo::real("by", 1.0, "What is then added to one result: a number, or steps"),
    OptionInfo::bool("spares_zero", false, "It is right after all if an input is all zeros"),
    OptionInfo::text("fails", "", "A subgraph that holds these kinds fails to run"),
    OptionInfo::bool("aborts", false, "It fails by ending the process"),
];

/// `QuirkyA` for 0, and `QuirkyB` for 1.
#[derive(Clone)]
pub struct Quirky<const WHICH: usize> {
    lacks: String,
    min_subgraph_size: String,
    float16: bool,
    slow: String,
    slow_start: bool,
    wrong: String,
    by: f64,
    spares_zero: bool,
    fails: String,
    aborts: bool,
}

impl<const WHICH: usize> Backend for Quirky<WHICH> {
    const INFO: BackendInfo =
        BackendInfo::new(["QuirkyA", "QuirkyB"][WHICH], "1", 1).only_when_named().options(OPTIONS);

    fn create(Setup { options, .. }: Setup) -> Result<Self> {
        Ok(Self {
            lacks: options.text("lacks")?.into(),
            min_subgraph_size: options.text("min_subgraph_size")?.into(),
            float16: options.bool("float16")?,
            slow: options.text("slow")?.into(),
            slow_start: options.bool("slow_start")?,
            wrong: options.text("wrong")?.into(),
            by: options.real("by")?,
            spares_zero: options.bool("spares_zero")?,
            fails: options.text("fails")?.into(),
            aborts: options.bool("aborts")?,
        })
    }

    fn capabilities(&self) -> Capabilities {
        let mut has = Capabilities::default();
        if !self.min_subgraph_size.is_empty() {
            has.properties.push(("min_subgraph_size".into(), self.min_subgraph_size.clone()));
        }
        if self.float16 {
            has.properties.push(("float_arithmetic".into(), "float16".into()));
        }
        has
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(self.clone()))
    }
}

impl<const WHICH: usize> LayerSupport for Quirky<WHICH> {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        if self.lacks.split('&').any(|kind| kind == layer.op.name()) {
            return Err(Error::unsupported("it lacks this kind"));
        }
        let types = layer.inputs.iter().chain(&layer.outputs).map(|&id| graph.info(id).data_type());
        let mut names = types.map(|it| format!("{it:?}"));
        if let Some(name) = names.find(|name| self.lacks.split('&').any(|it| it == name)) {
            return Err(Error::unsupported(format!("it lacks the type {name}")));
        }
        CpuRef.supports(graph, layer)
    }
}

impl<const WHICH: usize> WorkloadFactory for Quirky<WHICH> {
    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let graph = request.graph();
        let count = |kind: &str| graph.layers().iter().filter(|it| it.op.name() == kind).count();
        let holds = |kinds: &str| kinds.split('&').all(|kind| count(kind) > 0);
        let last = graph.outputs().last().map(|&id| graph.info(id).data_type());
        Ok(Box::new(Spoilt {
            right: CpuRef.create_workload(request)?,
            delay: DELAY * (count(&self.slow) as u32 + u32::from(self.slow_start)),
            error: last.filter(|_| holds(&self.wrong)).map(|data_type| (data_type, self.by)),
            spares_zero: self.spares_zero,
            fails: holds(&self.fails),
            aborts: self.aborts,
        }))
    }
}

struct Spoilt {
    right: Box<dyn Workload>,
    delay: Duration,
    error: Option<(DataType, f64)>,
    spares_zero: bool,
    fails: bool,
    aborts: bool,
}

impl Workload for Spoilt {
    fn scratch_size(&self) -> usize {
        self.right.scratch_size()
    }

    fn run(&self, run: Run<'_>) -> Result<()> {
        std::thread::sleep(self.delay);
        if self.fails && self.aborts {
            std::process::abort();
        } else if self.fails {
            return Err(Error::failed("it was told to fail"));
        }
        let has_zeros = run.inputs.iter().any(|input| input.bytes().iter().all(|&byte| byte == 0));
        let error = self.error.filter(|_| !(self.spares_zero && has_zeros));
        let first = run.outputs.last_mut().map(|output| output.bytes_mut().as_mut_ptr());
        self.right.run(run)?;
        // SAFETY: the output lasts until this call returns, and the tests have no empty ones.
        unsafe {
            match error.zip(first) {
                Some(((DataType::Float32, by), first)) => *first.cast::<f32>() += by as f32,
                Some(((DataType::Int8, by), first)) => *first = (*first).wrapping_add(by as u8),
                _ => {}
            }
        }
        Ok(())
    }
}
