//! Computes layers on constants with `CpuRef`, and remembers the results.

use std::collections::HashMap;
use std::sync::Arc;

use blake3::Hash;
use tenon_graph::{Constant, Graph, GraphBuilder, Op, Tensor, TensorInfo};

use crate::backend::{BackendNetwork, CompileControl};
use crate::cancel::Stop;
use crate::fingerprint::{Constants, Fingerprint};
use crate::simplify::Folder;
use crate::{GreedyPacking, Result};

/// For how many specializations a result outlives its last use. Weights are used by every one,
/// while masks and positions that depend on a shape pass.
const PATIENCE: u64 = 4;

/// The longest chain of layers that is computed again whenever its result is loaded.
const DEEPEST_DEFERRAL: u8 = 4;

pub(crate) struct ConstantFolder {
    reference: Arc<BackendNetwork>,
    results: HashMap<Hash, (Vec<Constant>, u64)>,
    /// By id: how many layers lie between a deferred result and the model's own weights.
    depths: HashMap<u64, u8>,
    generation: u64,
}

impl ConstantFolder {
    pub fn new(reference: Arc<BackendNetwork>) -> Self {
        Self { reference, results: HashMap::new(), depths: HashMap::new(), generation: 0 }
    }

    /// The outputs of a graph without inputs. Their ids follow from the graph, so they are the
    /// same even if the result has been forgotten in between.
    pub fn evaluate(&mut self, graph: &Graph) -> Result<Vec<Constant>> {
        self.remember(graph, |reference, first_id| {
            let identify =
                |(index, tensor)| Constant::with_id(first_id.wrapping_add(index), Arc::new(tensor));
            Ok((0..).zip(compute(reference, graph)?).map(identify).collect())
        })
    }

    /// The one output of a graph without inputs, to be computed whenever it is loaded.
    fn defer(&mut self, graph: &Graph) -> Result<Vec<Constant>> {
        self.remember(graph, |reference, id| {
            let (reference, graph) = (reference.clone(), graph.clone());
            let info = graph.info(graph.outputs()[0]).clone();
            Ok(vec![Constant::deferred(Some(id), info, move || {
                let failed = |error| tenon_graph::Error::Tensor(format!("a constant: {error}"));
                Ok(Arc::new(compute(&reference, &graph).map_err(failed)?.swap_remove(0)))
            })])
        })
    }

    fn remember(
        &mut self,
        graph: &Graph,
        make: impl FnOnce(&Arc<BackendNetwork>, u64) -> Result<Vec<Constant>>,
    ) -> Result<Vec<Constant>> {
        let key = Fingerprint::default().graph(graph, Constants::ById).finish();
        if let Some((constants, last_used)) = self.results.get_mut(&key) {
            *last_used = self.generation;
            return Ok(constants.clone());
        }
        let first_id: [u64; 4] = bytemuck::cast(*key.as_bytes());
        let constants = make(&self.reference, first_id[0])?;
        self.results.insert(key, (constants.clone(), self.generation));
        Ok(constants)
    }

    /// Ends a specialization.
    pub fn age(&mut self) {
        self.generation += 1;
        self.results.retain(|_, (_, last_used)| self.generation - *last_used <= PATIENCE);
        let remembered = self.results.values().flat_map(|(constants, _)| constants);
        let depths = remembered.filter_map(|it| Some((it.id(), *self.depths.get(&it.id())?)));
        self.depths = depths.collect();
    }

    /// For a network that will never be specialized again.
    pub fn forget(&mut self) {
        self.results.clear();
    }
}

/// Deferred inputs are in memory only meanwhile.
fn compute(reference: &Arc<BackendNetwork>, graph: &Graph) -> Result<Vec<Tensor>> {
    let control =
        CompileControl { stop: &Stop::default(), progress: None, strategy: &GreedyPacking };
    let workload = reference.create_workload(graph, None, control);
    let outputs = workload.and_then(|workload| workload.evaluate(graph));
    outputs.map_err(|cause| reference.backend.error(cause))
}

/// Whether the layer is one of those that bring stored weights into a backend's form. No data
/// makes them fail, so they can be put off.
fn prepares_weights(op: &Op, outputs: &[TensorInfo]) -> bool {
    match op {
        Op::Transpose(_) | Op::Slice(_) | Op::Concat(_) | Op::Dequantize(_) => true,
        Op::Cast(_) | Op::Binary(_) => outputs[0].data_type().is_float(),
        _ => false,
    }
}

impl Folder for ConstantFolder {
    fn fold(
        &mut self,
        op: &Op,
        inputs: &[(&TensorInfo, &Constant)],
        outputs: &[TensorInfo],
    ) -> Option<Vec<Constant>> {
        let depth = |data: &Constant| self.depths.get(&data.id()).map_or(1, |depth| depth + 1);
        let deferred = inputs.iter().map(|(_, data)| *data).filter(|data| data.is_deferred());
        let depth = deferred.map(depth).max();
        let depth = depth.filter(|&it| it <= DEEPEST_DEFERRAL && prepares_weights(op, outputs));

        let mut builder = GraphBuilder::new();
        let add = |&(info, data): &(&TensorInfo, &Constant)| {
            builder.shared_constant("", info.clone(), data.clone())
        };
        let inputs = inputs.iter().map(add).collect::<Result<Vec<_>, _>>().ok()?;
        let outputs = builder.add_declared(op.clone(), &inputs, outputs.to_vec()).ok()?;
        let graph = builder.finish(&outputs).ok()?;
        let folded = match depth {
            Some(depth) => self.defer(&graph).inspect(|results| {
                self.depths.insert(results[0].id(), depth);
            }),
            None => self.evaluate(&graph),
        };
        folded.inspect_err(|error| tracing::debug!("{} is not folded: {error}", op.name())).ok()
    }
}
