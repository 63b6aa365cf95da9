//! Constant folding: computes layers on constants with `CpuRef`, and caches the results.
//!
//! A *deferred* constant holds no data, and is read or computed each time it is loaded. Layers that
//! only prepare deferred weights give deferred results, so that the weights do not stay in memory
//! beside a backend's packed copy.

use std::sync::Arc;

use blake3::Hash;
use foldhash::HashMap;
use tenon_graph::{
    self as graph, Constant, Graph, GraphBuilder, Limit, Limits, Op, Tensor, TensorInfo,
};

use crate::backend::{BackendNetwork, CompileControl};
use crate::budget::Budget;
use crate::cancel::Stop;
use crate::fingerprint::{Constants, Fingerprint};
use crate::simplify::{Foldable, Folder};
use crate::{Error, GreedyPacking, Result};

/// A result is evicted after this many specializations without a use. Every specialization uses the
/// weights, so they stay; masks and positions that belong to one shape are evicted.
const MAX_UNUSED_AGE: u64 = 4;

/// The longest chain of deferred layers. The whole chain is recomputed at each load of its result.
const DEEPEST_DEFERRAL: u8 = 4;

pub(crate) struct ConstantFolder {
    reference: Arc<BackendNetwork>,
    results: HashMap<Hash, (Vec<Constant>, u64)>,
    /// By id: how many layers lie between a deferred result and the model's own weights.
    depths: HashMap<u64, u8>,
    /// By id: the deferred constants that a part has been cut from.
    tables: HashMap<u64, Table>,
    generation: u64,
}

/// A constant from which each shape may take another part, such as a table of positions.
struct Table {
    /// When a new part was last cut from it.
    last_cut: u64,
    /// Keeps the data in memory, once two specializations have cut different parts.
    loaded: Option<Constant>,
}

impl ConstantFolder {
    pub fn new(reference: Arc<BackendNetwork>) -> Self {
        let (results, depths, tables) = Default::default();
        Self { reference, results, depths, tables, generation: 0 }
    }

    /// Computes the outputs of a graph without inputs. Their ids come from the graph's fingerprint,
    /// so a result that is evicted and recomputed keeps its id.
    pub fn evaluate(&mut self, graph: &Graph, budget: &Budget<'_>) -> Result<Vec<Constant>> {
        let (key, limits) = (key(graph), budget.limits);
        budget.charge_fold(key, graph)?;
        let results = self.remember(key, |reference, first_id| {
            let identify =
                |(index, tensor)| Constant::with_id(first_id.wrapping_add(index), Arc::new(tensor));
            Ok((0..).zip(compute(reference, graph, &limits)?).map(identify).collect())
        });
        // If a model file has changed, report that: `CpuRef` only saw an input fail to load.
        let results = results.or_else(|error| budget.check_files().and(Err(error)))?;
        budget.note_folded(&results);
        Ok(results)
    }

    /// The one output of a graph without inputs, as a deferred constant.
    fn defer(&mut self, graph: &Graph, budget: &Budget<'_>) -> Result<Vec<Constant>> {
        budget.check_deferred(graph)?;
        self.remember(key(graph), |reference, id| {
            let (reference, graph) = (reference.clone(), graph.clone());
            let info = graph.info(graph.outputs()[0]).clone();
            let size = info.byte_size();
            Ok(vec![Constant::deferred(Some(id), info, move || {
                match compute(&reference, &graph, &Limits::NONE) {
                    Ok(mut outputs) => Ok(Arc::new(outputs.swap_remove(0))),
                    Err(error) if error.is_out_of_memory() => Err(graph::Error::OutOfMemory(size)),
                    Err(error) => Err(graph::Error::Tensor(format!("a constant: {error}"))),
                }
            })])
        })
    }

    fn remember(
        &mut self,
        key: Hash,
        make: impl FnOnce(&Arc<BackendNetwork>, u64) -> Result<Vec<Constant>>,
    ) -> Result<Vec<Constant>> {
        if let Some((constants, last_used)) = self.results.get_mut(&key) {
            *last_used = self.generation;
            return Ok(constants.clone());
        }
        let first_id: [u64; 4] = bytemuck::cast(*key.as_bytes());
        let constants = make(&self.reference, first_id[0])?;
        self.results.insert(key, (constants.clone(), self.generation));
        Ok(constants)
    }

    /// Notes that a part of `table` has been computed anew, so that the next need not read the file.
    fn note_cut(&mut self, table: &Constant) {
        let fresh = Table { last_cut: self.generation, loaded: None };
        let entry = self.tables.entry(table.id()).or_insert(fresh);
        if entry.last_cut < self.generation && entry.loaded.is_none() {
            entry.loaded = table.load().ok();
        }
        entry.last_cut = self.generation;
    }

    /// Evicts old results. Called at the end of each specialization.
    pub fn age(&mut self) {
        self.generation += 1;
        self.results.retain(|_, (_, last_used)| self.generation - *last_used <= MAX_UNUSED_AGE);
        self.tables.retain(|_, table| self.generation - table.last_cut <= MAX_UNUSED_AGE);
        let remembered = self.results.values().flat_map(|(constants, _)| constants);
        let depths = remembered.filter_map(|it| Some((it.id(), *self.depths.get(&it.id())?)));
        self.depths = depths.collect();
    }

    /// Drops every result, for a network that will never be specialized again.
    pub fn forget(&mut self) {
        self.results.clear();
        self.tables.clear();
    }
}

fn key(graph: &Graph) -> Hash {
    Fingerprint::default().graph(graph, Constants::ById).finish()
}

/// Runs `graph` on `CpuRef`. Deferred inputs are in memory only during the call.
fn compute(reference: &Arc<BackendNetwork>, graph: &Graph, limits: &Limits) -> Result<Vec<Tensor>> {
    let blame = |cause| reference.backend.error(cause);
    let control =
        CompileControl { stop: &Stop::default(), progress: None, strategy: &GreedyPacking };
    let workload = reference.create_workload(graph, None, control).map_err(blame)?;
    limits.check(Limit::TotalBytes, workload.scratch_size, "computing a constant")?;
    workload.evaluate(graph).map_err(blame)
}

/// Whether the layer is of a kind that converts stored weights to a backend's form. Such layers
/// cannot fail on any data, so deferring them hides no error.
fn prepares_weights(op: &Op, outputs: &[TensorInfo]) -> bool {
    match op {
        Op::Transpose(_) | Op::Slice(_) | Op::Concat(_) | Op::Dequantize(_) => true,
        Op::Cast(_) if outputs[0].data_type().bits() < 8 => true,
        Op::Cast(_) | Op::Binary(_) => outputs[0].data_type().is_float(),
        _ => false,
    }
}

/// The [`Folder`] that the passes use during one specialization.
pub(crate) struct Folding<'a, 'b> {
    folder: &'a mut ConstantFolder,
    budget: &'a Budget<'b>,
    /// A cancellation or an exceeded limit, kept for `check`. A pass cannot report the error
    /// itself: it only sees that a layer was not folded.
    fatal_error: Option<Error>,
}

impl<'a, 'b> Folding<'a, 'b> {
    pub fn new(folder: &'a mut ConstantFolder, budget: &'a Budget<'b>) -> Self {
        Self { folder, budget, fatal_error: None }
    }

    /// Fails if a limit has been passed, a file of the model has changed, or the work is cancelled.
    pub fn check(&mut self) -> Result<()> {
        self.fatal_error.take().map_or_else(|| self.budget.check(), Err)
    }
}

impl Folder for Folding<'_, '_> {
    fn limits(&self) -> Limits {
        self.budget.limits
    }

    fn fold(&mut self, layer: Foldable<'_>) -> Option<Vec<Constant>> {
        let Self { folder, budget, fatal_error: None } = self else { return None };
        let Foldable { name, op, inputs, outputs } = layer;
        let depth = |data: &Constant| folder.depths.get(&data.id()).map_or(1, |depth| depth + 1);
        let deferred = inputs.iter().map(|(_, data)| *data).filter(|data| data.is_deferred());
        let depth = deferred.map(depth).max();
        let depth = depth.filter(|&it| it <= DEEPEST_DEFERRAL && prepares_weights(op, outputs));

        let table = inputs
            .first()
            .map(|(_, data)| *data)
            .filter(|data| data.is_deferred() && matches!(op, Op::Slice(_) | Op::Gather(_)));
        let known_results = folder.results.len();

        let mut builder = GraphBuilder::new();
        let add = |&(info, data): &(&TensorInfo, &Constant)| {
            builder.shared_constant("", info.clone(), data.clone())
        };
        let inputs = inputs.iter().map(add).collect::<Result<Vec<_>, _>>().ok()?;
        builder.name_layers(name.clone());
        let outputs = builder.add_declared(op.clone(), &inputs, outputs.to_vec()).ok()?;
        let graph = builder.finish(&outputs).ok()?;
        let folded = match depth {
            Some(depth) => folder.defer(&graph, budget).inspect(|results| {
                folder.depths.insert(results[0].id(), depth);
            }),
            None => folder.evaluate(&graph, budget),
        };
        if let Some(table) = table.filter(|_| folder.results.len() > known_results) {
            folder.note_cut(table);
        }
        let note = |error: Error| match error {
            Error::Cancelled | Error::Graph(graph::Error::Limit { .. }) => {
                self.fatal_error = Some(error);
            }
            _ => tracing::debug!("{} is not folded: {error}", op.name()),
        };
        folded.map_err(note).ok()
    }
}
