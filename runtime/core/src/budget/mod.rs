//! Holds one specialization of a model to the model's limits, before anything is computed or
//! allocated.

mod work;

use std::collections::HashSet;

use blake3::Hash;
use tenon_graph::{Graph, Layer, Limit, Limits};

pub(crate) use work::operations;

use crate::cancel::Stop;
use crate::{Plan, Result};

/// What a specialization has asked for so far, over all of its stages.
pub(crate) struct Budget<'a> {
    pub limits: Limits,
    pub stop: &'a Stop,
    spent: Spent,
}

#[derive(Default)]
struct Spent {
    folding_work: u64,
    folded_bytes: u64,
    run_work: u64,
    run_bytes: u64,
    folds: HashSet<Hash>,
    /// By address. The turns of a loop share a plan, and its working memory.
    plans: HashSet<usize>,
}

impl<'a> Budget<'a> {
    pub fn new(limits: Limits, stop: &'a Stop) -> Self {
        Self { limits, stop, spent: Spent::default() }
    }

    /// Pays for computing a graph of constants, unless it has paid for this `key`. Whether an
    /// earlier specialization has left the result plays no part, so a refusal can be repeated.
    pub fn fold(&mut self, key: Hash, graph: &Graph) -> Result<()> {
        self.stop.check()?;
        if self.spent.folds.contains(&key) {
            return Ok(());
        }
        for layer in graph.layers() {
            let work = add(&mut self.spent.folding_work, work::operations(graph, layer));
            let offender = format_args!("computing the constants up to {}", Named(layer));
            self.limits.check(Limit::FoldingWork, work, offender)?;
        }
        self.defer(key, graph)
    }

    /// Pays only for the room that the outputs of a graph of constants take.
    pub fn defer(&mut self, key: Hash, graph: &Graph) -> Result<()> {
        let (true, Some(last)) = (self.spent.folds.insert(key), graph.layers().last()) else {
            return Ok(());
        };
        let bytes = add(&mut self.spent.folded_bytes, output_bytes(graph));
        let offender = format_args!("keeping the constants up to {}", Named(last));
        Ok(self.limits.check(Limit::TotalBytes, bytes, offender)?)
    }

    /// Pays for running the layers of a stage, and for its outputs.
    pub fn run(&mut self, graph: &Graph) -> Result<()> {
        for layer in graph.layers() {
            let work = add(&mut self.spent.run_work, work::operations(graph, layer));
            let offender = format_args!("a run up to {}", Named(layer));
            self.limits.check(Limit::RunWork, work, offender)?;
        }
        self.allocate(output_bytes(graph))
    }

    /// Pays for the working memory of a stage's plan, which must outlive this budget.
    pub fn plan(&mut self, plan: &Plan) -> Result<()> {
        let is_new = self.spent.plans.insert(std::ptr::from_ref(plan).addr());
        self.allocate(if is_new { plan.memory().planned as u64 } else { 0 })
    }

    fn allocate(&mut self, bytes: u64) -> Result<()> {
        let bytes = add(&mut self.spent.run_bytes, bytes);
        Ok(self.limits.check(Limit::TotalBytes, bytes, "the memory of a run")?)
    }
}

fn add(total: &mut u64, amount: u64) -> u64 {
    *total = total.saturating_add(amount);
    *total
}

fn output_bytes(graph: &Graph) -> u64 {
    graph.outputs().iter().map(|&id| graph.info(id).byte_size() as u64).fold(0, u64::saturating_add)
}

struct Named<'a>(&'a Layer);

impl std::fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the layer `{}` ({})", self.0.name, self.0.op.name())
    }
}
