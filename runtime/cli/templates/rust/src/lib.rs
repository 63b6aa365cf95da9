//! A Tenon backend.
//!
//! The host asks `supports` about each layer, gives connected layers to `create_workload`, and then
//! calls `run`, perhaps from many threads at once.

mod clamp;

use tenon_plugin::graph::{DataType, Graph, Layer, Op};
use tenon_plugin::{Backend, BackendInfo, Error, Host, LayerSupport, NetworkId, Request, Result};
use tenon_plugin::{Sequence, Setup, Workload, WorkloadFactory};

#[derive(Clone)]
struct Device {
    host: Host,
}

impl Device {
    /// Serves both `supports` and `create_workload`, which therefore cannot disagree.
    fn kernel(&self, graph: &Graph, layer: &Layer) -> Result<Box<dyn Workload>> {
        let mut tensors = layer.inputs.iter().chain(&layer.outputs);
        if tensors.any(|&id| graph.info(id).data_type() != DataType::Float32) {
            return Err(Error::unsupported("only float32 is supported"));
        }
        let host = self.host.clone();
        Ok(match &layer.op {
            Op::Clamp(op) => Box::new(clamp::Clamp { host, bounds: op.bounds }),
            _ => return Err(Error::unsupported("it has no kernel for this layer")),
        })
    }
}

impl Backend for Device {
    // The 1 is the highest ABI level that the kernels understand. With a priority above CpuAcc's
    // 100, this backend is asked first.
    const INFO: BackendInfo =
        BackendInfo::new("{{id}}", env!("CARGO_PKG_VERSION"), 1).priority(200);

    fn create(setup: Setup) -> Result<Self> {
        Ok(Self { host: setup.host })
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(self.clone()))
    }
}

impl LayerSupport for Device {
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
        self.kernel(graph, layer).map(drop)
    }
}

impl WorkloadFactory for Device {
    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let sequence = Sequence::per_layer(request, |layer| self.kernel(request.graph(), layer))?;
        Ok(Box::new(sequence))
    }
}

tenon_plugin::export_backend!(Device);
