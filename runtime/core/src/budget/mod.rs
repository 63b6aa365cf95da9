//! Checks one specialization of a model against the model's limits on work and memory. Each cost is
//! *charged* before the work is done or the memory is allocated.

mod bookkeeping;

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::{self, Display};
use std::time::Instant;

use blake3::Hash;
use tenon_graph::{Constant, Graph, Layer, Limit, Limits, TensorId};
use tenon_import::{Model, PageReuse};
use tenon_plugin::ErrorKind;

use crate::backend::{Backend, Outcome};
use crate::cancel::Stop;
use crate::memory::Meter;
use crate::{Error, Plan, Result};

const RUN: &str = "the model with the memory of a run";

/// What a specialization has asked for so far, over all of its stages.
pub(crate) struct Budget<'a> {
    pub limits: Limits,
    pub stop: &'a Stop,
    model: &'a Model,
    /// What the network's backends have packed, for this specialization or an earlier one.
    packed: &'a Meter,
    start: Instant,
    spent: RefCell<Spent>,
    /// Why a backend was stopped.
    fatal_error: RefCell<Option<Error>>,
    /// Weights are loaded and packed while a budget lasts.
    _page_reuse: PageReuse,
}

#[derive(Default)]
struct Spent {
    folding_work: u64,
    run_work: u64,
    /// The bytes of the results of folding.
    folded: u64,
    /// The bytes of the other constants that backends need in host memory.
    given: u64,
    /// The part of `given` that stays in memory in its original form.
    unpacked: u64,
    /// The bytes that the importer holds while it waits for a stage.
    importer: u64,
    /// The bytes of the finished plans.
    plans: u64,
    /// The temporary bytes of the plan that is being made.
    planning: u64,
    /// The bytes of the largest stage's inputs.
    inputs: u64,
    /// The bytes of the stages' outputs.
    run: u64,
    /// The bytes of the largest stage's working memory, which all stages share.
    working_memory: u64,
    folds: HashSet<Hash>,
    /// By id: the constants that are in `folded` or in `given`.
    constants: HashSet<u64>,
    /// By address, so that the iterations of a loop, which share a plan, are charged once.
    plans_seen: HashSet<usize>,
}

impl Spent {
    /// The bytes of all weights. The meter misses what a backend allocates by itself, so backends
    /// are assumed to hold at least one copy of what they were given.
    fn weights(&self, packed: u64) -> u64 {
        sum([self.folded, self.given.max(sum([self.unpacked, packed]))])
    }

    fn bytes(&self, packed: u64) -> u64 {
        let run = sum([self.inputs, self.run, self.working_memory]);
        sum([self.weights(packed), self.importer, self.plans, self.planning, run])
    }
}

impl<'a> Budget<'a> {
    pub fn new(model: &'a Model, packed: &'a Meter, stop: &'a Stop) -> Self {
        let (spent, fatal_error) = Default::default();
        Self {
            limits: *model.limits(),
            stop,
            model,
            packed,
            start: Instant::now(),
            spent,
            fatal_error,
            _page_reuse: PageReuse::begin(),
        }
    }

    /// Charges for folding `graph`, once for each `key`. The charge applies even if the result is
    /// cached from an earlier specialization, so that a refusal does not depend on history.
    pub fn charge_fold(&self, key: Hash, graph: &Graph) -> Result<()> {
        self.stop.check()?;
        let spent = &mut *self.spent.borrow_mut();
        let (true, Some(last)) = (spent.folds.insert(key), graph.layers().last()) else {
            return Ok(());
        };
        for layer in graph.layers() {
            let work = add(&mut spent.folding_work, graph.work_of(layer));
            let offender = format_args!("computing the constants up to {}", Named(layer));
            self.limits.check(Limit::FoldingWork, work, offender)?;
        }
        add(&mut spent.folded, bytes_of(graph, graph.outputs()));
        self.check_memory(spent, 0, format_args!("keeping the constants up to {}", Named(last)))
    }

    /// Records the constants that [`Self::charge_fold`] has charged for, so that they count once.
    pub fn note_folded(&self, results: &[Constant]) {
        self.spent.borrow_mut().constants.extend(results.iter().map(Constant::id));
    }

    /// Checks that a deferred constant fits. It is not charged, being in memory only while loaded.
    pub fn check_deferred(&self, graph: &Graph) -> Result<()> {
        let Some(last) = graph.layers().last() else { return Ok(()) };
        let offender = format_args!("computing the constant of {}", Named(last));
        self.check_memory(&self.spent.borrow(), bytes_of(graph, graph.outputs()), offender)
    }

    /// Notes what the importer holds by now, in a model of several stages.
    pub fn note_importer(&mut self, bytes: usize) {
        self.spent.get_mut().importer = bytes as u64;
    }

    /// Charges for running the layers of a stage, and for the stage's inputs and outputs.
    pub fn charge_run(&mut self, graph: &Graph) -> Result<()> {
        let spent = &mut *self.spent.borrow_mut();
        for layer in graph.layers() {
            let work = add(&mut spent.run_work, graph.work_of(layer));
            let offender = format_args!("a run up to {}", Named(layer));
            self.limits.check(Limit::RunWork, work, offender)?;
        }
        spent.inputs = spent.inputs.max(bytes_of(graph, graph.inputs()));
        add(&mut spent.run, bytes_of(graph, graph.outputs()));
        add(&mut spent.plans, bookkeeping::STAGE);
        self.check_memory(spent, 0, RUN)
    }

    /// Charges for the turns of a rolled loop whose count is known, and for the tensors that the
    /// host holds for it.
    pub fn charge_loop(&mut self, name: &str, work: u64, bytes: u64) -> Result<()> {
        let spent = &mut *self.spent.borrow_mut();
        let work = add(&mut spent.run_work, work);
        self.limits.check(Limit::RunWork, work, format_args!("a run up to the loop `{name}`"))?;
        add(&mut spent.run, bytes);
        self.check_memory(spent, 0, RUN)
    }

    /// Gives back the charge for a stage's output, which later outputs can take the place of.
    pub fn refund_output(&mut self, bytes: usize) {
        let run = &mut self.spent.get_mut().run;
        *run = run.saturating_sub(bytes as u64);
    }

    /// Checks that there is enough memory to simplify, place and compile `graph`. With
    /// `lists_scales`, a backend of level 1 may need its stored scales as lists.
    pub fn begin_plan(&self, graph: &Graph, lists_scales: bool) -> Result<()> {
        let spent = &mut *self.spent.borrow_mut();
        let lists = if lists_scales { bookkeeping::PEAK.of_stored_scales(graph) } else { 0 };
        spent.planning = sum([bookkeeping::PEAK.of(graph), lists]);
        self.check_memory(spent, 0, format_args!("planning {} layers", graph.layers().len()))
    }

    /// Has `backend` compile `subgraph` within the memory that is left. If the memory runs out or
    /// a file of the model has changed, no other backend should be tried: the outcome is then a
    /// cancellation, and [`check`](Self::check) gives the reason.
    pub fn compile<T>(
        &self,
        backend: &Backend,
        subgraph: &Graph,
        compile: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        self.try_compile(backend, subgraph, compile).unwrap_or_else(|fatal_error| {
            self.fatal_error.replace(Some(fatal_error));
            Err(tenon_plugin::Error::new(ErrorKind::Cancelled, "cancelled"))
        })
    }

    fn try_compile<T>(
        &self,
        backend: &Backend,
        subgraph: &Graph,
        compile: impl FnOnce() -> Outcome<T>,
    ) -> Result<Outcome<T>> {
        let spent = &mut *self.spent.borrow_mut();
        let offender = format_args!("holding the weights for {}", backend.id);
        let constants = subgraph.constants();
        // A device has memory of its own for the weights that it loads.
        let (on_device, loads) =
            (backend.capabilities().tensor_handles, backend.capabilities().loads_constants);
        let is_on_host = |constant: &&Constant| !(on_device && loads && constant.is_deferred());
        let new = constants.filter(is_on_host).filter(|it| spent.constants.insert(it.id()));
        let new = Vec::from_iter(new);
        add(&mut spent.given, sum(new.iter().map(|it| it.size() as u64)));
        add(&mut spent.planning, bookkeeping::SUBGRAPH);
        self.check_memory(spent, 0, offender)?;

        let beside_packed = sum([spent.bytes(0) - spent.weights(0), spent.folded, spent.unpacked]);
        let allowed = self.limits.get(Limit::TotalBytes).saturating_sub(beside_packed);
        let (outcome, refused) = self.packed.measure(allowed, compile);
        if outcome.is_err() {
            self.check_files()?;
            let packed = refused.unwrap_or_default();
            self.limits.check(Limit::TotalBytes, spent.bytes(packed), offender)?;
        }
        let unpacked = new.iter().filter(|it| it.is_resident());
        add(&mut spent.unpacked, sum(unpacked.map(|it| it.size() as u64)));
        self.check_memory(spent, 0, offender).map(|()| outcome)
    }

    /// Charges for a stage's plan, which must outlive this budget, and for its working memory.
    pub fn charge_plan(&mut self, plan: &Plan) -> Result<()> {
        let spent = &mut *self.spent.borrow_mut();
        spent.planning = 0;
        if spent.plans_seen.insert(std::ptr::from_ref(plan).addr()) {
            let subgraphs = bookkeeping::SUBGRAPH * plan.subgraphs().len() as u64;
            add(&mut spent.plans, sum([bookkeeping::KEPT.of(plan.graph()), subgraphs]));
            spent.working_memory = spent.working_memory.max(plan.memory().planned as u64);
        }
        self.check_memory(spent, 0, RUN)
    }

    /// Fails if [`compile`](Self::compile) has stopped a backend, or a file has changed.
    pub fn check(&self) -> Result<()> {
        self.fatal_error.take().map_or_else(|| self.check_files(), Err)
    }

    /// Fails if weights could not be read during this specialization.
    pub fn check_files(&self) -> Result<()> {
        Ok(self.model.check_reads_since(self.start)?)
    }

    fn check_memory(&self, spent: &Spent, more: u64, offender: impl Display) -> Result<()> {
        let bytes = sum([spent.bytes(self.packed.bytes()), more]);
        Ok(self.limits.check(Limit::TotalBytes, bytes, offender)?)
    }
}

fn add(total: &mut u64, amount: u64) -> u64 {
    *total = total.saturating_add(amount);
    *total
}

fn sum(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

fn bytes_of(graph: &Graph, tensors: &[TensorId]) -> u64 {
    sum(tensors.iter().map(|&id| graph.info(id).byte_size() as u64))
}

struct Named<'a>(&'a Layer);

impl Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the layer `{}` ({})", self.0.name, self.0.op.name())
    }
}
