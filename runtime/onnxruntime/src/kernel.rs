//! Runs one partition on ONNX Runtime's own tensors.

use anyhow::{Context as _, Result};
use ort_sys::OrtKernelContext;
use tenon::{LoadOptions, Model, Network, RunOptions};
use tenon_import::onnx_fragment::{Fragment, Weights};

use crate::graph::Graph;
use crate::options::Setup;
use crate::ort::{Call, Lent, Ports, Tensors};
use crate::shared_cache::SharedCache;

/// A partition that has been loaded.
pub struct Program {
    pub network: Network,
    shared_cache: Option<SharedCache>,
}

impl Program {
    /// `source` is what `model` was made from.
    pub fn load(
        setup: &Setup,
        model: Model,
        options: &LoadOptions,
        (weights, fragment): (&Weights, &Fragment),
    ) -> tenon::Result<Self> {
        let network = setup.runtime.load_with(model, options)?;
        let graph = Graph::new(&fragment.graph, &fragment.opsets);
        Ok(Self { shared_cache: SharedCache::load(setup, weights, &graph, &network)?, network })
    }

    /// The names of its own inputs and outputs.
    pub fn ports(&self) -> Ports {
        let [inputs, outputs] = [self.network.inputs(), self.network.outputs()]
            .map(|ports| ports.iter().map(|port| port.name.clone()).collect());
        Ports { inputs, outputs }
    }
}

pub struct Kernel {
    program: Program,
    /// Where the fused node has each of the program's ports.
    inputs: Vec<usize>,
    outputs: Vec<Option<usize>>,
}

impl Kernel {
    /// `names` has what the graph calls each of the program's ports.
    pub fn new(program: Program, names: &Ports, fused: &Ports) -> Result<Self> {
        let place = |among: &[String], name: &String| among.iter().position(|it| it == name);
        let inputs = names.inputs.iter().map(|name| {
            place(&fused.inputs, name)
                .with_context(|| format!("ONNX Runtime does not pass `{name}` to its partition"))
        });
        let outputs = names.outputs.iter().map(|name| place(&fused.outputs, name)).collect();
        Ok(Self { program, inputs: inputs.collect::<Result<_>>()?, outputs })
    }

    pub fn compute(&self, context: Lent<'_, OrtKernelContext>) -> Result<()> {
        let Program { network, shared_cache } = &self.program;
        let mut call = Call::new(context, &self.inputs, &self.outputs)?;
        if let Some(cache) = shared_cache
            && cache.run_if_shared(&mut call)?
        {
            return Ok(());
        }
        call.run(&[], |Tensors { inputs, allocate, .. }| {
            let inputs = Vec::from_iter(inputs.into_iter().flatten());
            let outputs = network.run_allocating(&inputs, &RunOptions::new(), allocate)?;
            shared_cache.iter().for_each(|cache| cache.note_growth(&inputs, &outputs));
            Ok(())
        })
    }
}
