//! The backend in the fuzzer's helper: `CpuRef`, extended to exercise every kind of request.

use tenon_cpu_ref::CpuRef;
use tenon_graph::{Graph, Layer, TensorInfo};
use tenon_plugin::{
    Backend, BackendInfo, Capabilities, Error, ErrorKind, LayerSupport, NetworkId, Optimization,
    OptionInfo, Request, Result, Setup, Workload, WorkloadFactory,
};

/// The name of a layer that it hands back.
pub(super) const UNWANTED: &str = "u";
const COMPILED: &[u8] = b"program";
/// Limits a mutated graph, which may be valid and yet take hours.
const MAX_ELEMENTS: usize = 1000;

pub(super) struct FuzzedBackend;

impl Backend for FuzzedBackend {
    const INFO: BackendInfo = BackendInfo::new("Fuzzed", "1", 1).options(&[
        OptionInfo::choice("mode", &["fast", "exact"], ""),
        OptionInfo::integer("count", 3, ""),
    ]);

    fn create(_: Setup) -> Result<Self> {
        Ok(Self)
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(Self))
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.compiles = true;
        capabilities.properties = vec![("key".into(), "value".into())];
        capabilities
    }

    /// Replaces all the layers by themselves.
    fn optimize_subgraph(&self, subgraph: &Graph) -> Result<Optimization> {
        let (mut reply, layers) = (Optimization::default(), subgraph.layers());
        match layers.iter().position(|layer| &*layer.name == UNWANTED) {
            Some(index) => reply.hand_back(&[index], "no"),
            None => {
                let all = Vec::from_iter(0..layers.len());
                reply.substitute(&all, subgraph.clone(), subgraph.inputs(), subgraph.outputs());
            }
        }
        Ok(reply)
    }
}

impl LayerSupport for FuzzedBackend {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        CpuRef.supports(graph, layer)
    }

    fn custom_outputs(&self, graph: &Graph, layer: &Layer) -> Result<Vec<TensorInfo>> {
        Ok(layer.inputs.iter().map(|&id| graph.info(id).clone()).collect())
    }
}

impl WorkloadFactory for FuzzedBackend {
    fn compile(&self, request: &Request<'_>) -> Result<Vec<u8>> {
        request.report_progress(0.5);
        Ok(COMPILED.into())
    }

    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let extent = |shape: &[usize]| shape.iter().map(|&size| size.max(1)).product::<usize>();
        if request.graph().operands().iter().any(|it| extent(it.info.shape()) > MAX_ELEMENTS) {
            return Err(Error::unsupported("too large"));
        }
        if request.compiled() != Some(COMPILED) {
            return Err(Error::new(ErrorKind::Stale, "not its bytes"));
        }
        CpuRef.create_workload(request)
    }
}
