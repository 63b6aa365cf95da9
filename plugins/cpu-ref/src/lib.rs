//! `CpuRef`, Tenon's reference backend: every layer, for every data type, written to be read.
//!
//! It is the oracle that other backends are held against, the folder of constants, and the last
//! resort of placement. Kernels compute in `f64` or, for plain integers, in `i128`, and round once
//! when they store a result. Quantized arithmetic is TFLite's; `docs/cpu-ref.md` has the details.

#![forbid(unsafe_code)]

mod fixed_point;
mod format;
mod kernel;
mod kernels;
mod number;
mod walk;
mod widen;

use tenon_plugin::graph::layers::Attention;
use tenon_plugin::graph::{Graph, Layer, Op, Quantization, TensorId};
use tenon_plugin::{
    Backend, BackendInfo, Capabilities, Error, LayerSupport, NetworkId, Request, Result, Sequence,
    Setup, Workload, WorkloadFactory,
};

use crate::kernel::Signature;

/// The reference backend. It runs on the caller's thread and keeps no state.
#[derive(Debug)]
pub struct CpuRef;

impl Backend for CpuRef {
    const INFO: BackendInfo = BackendInfo::new("CpuRef", env!("CARGO_PKG_VERSION"), 2)
        .priority(i32::MIN)
        .never_optimizes();

    fn create(_: Setup) -> Result<Self> {
        Ok(Self)
    }

    fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(Self))
    }

    /// With `loads_constants`, the inputs of a folded constant stay in memory only for as long as
    /// the workload that folds it.
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.loads_constants = true;
        capabilities.light_workloads = true;
        let (name, value) = Attention::IGNORES_HIDDEN_KEYS;
        capabilities.properties.push((name.into(), value.into()));
        capabilities
    }
}

impl LayerSupport for CpuRef {
    fn supports(&self, _: &Graph, layer: &Layer) -> Result<()> {
        match &layer.op {
            Op::Custom(_) => Err(unknown(&layer.op)),
            _ => Ok(()),
        }
    }
}

impl WorkloadFactory for CpuRef {
    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        // Stored scales can fail to load, so they are held while the kernels take their shares.
        let scales = request.graph().quantizations().map(Quantization::load);
        let _loaded = scales.collect::<Result<Vec<_>, _>>()?;
        let infos =
            |ids: &[TensorId]| Vec::from_iter(ids.iter().map(|&id| request.graph().info(id)));
        let sequence = Sequence::per_layer(request, |layer| {
            let signature =
                Signature { inputs: &infos(&layer.inputs), outputs: &infos(&layer.outputs) };
            Ok(Box::new(kernels::prepare(&layer.op, signature).ok_or_else(|| unknown(&layer.op))?))
        })?;
        Ok(Box::new(sequence))
    }
}

fn unknown(op: &Op) -> Error {
    Error::unsupported(match op {
        Op::Custom(custom) => format!("the custom operator `{}` needs a plugin", custom.operator),
        _ => format!("it has no kernel for {op:?}"),
    })
}
