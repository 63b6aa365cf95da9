//! Takes a network's graphs through simplification, placement and compilation.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use blake3::Hash;
use tenon_graph::{Constant, Graph, TensorInfo};
use tenon_import::Model;
use tenon_plugin::ErrorKind;

use super::Notifier;
use super::members::Members;
use crate::backend::{
    Backend, BackendNetwork, CompileControl, Outcome, ProgressCallback, Workload,
};
use crate::budget::Budget;
use crate::cancel::Stop;
use crate::compile::{Cache, Workloads};
use crate::contain::contain;
use crate::execute::{Executable, MemoryPool};
use crate::fingerprint::{Constants, Fingerprint};
use crate::fold::{ConstantFolder, Folding};
use crate::place::{self, Member, Part, Placement, Rules, Steering, SupportCache};
use crate::simplify::{passes_to_skip, simplify};
use crate::sync::lock;
use crate::{LoadOptions, REFERENCE, Result, Runtime};

pub(super) struct Compiler {
    pub options: LoadOptions,
    pub members: Members,
    cache: Option<Cache>,
    pub steering: Steering,
    reference: Arc<Backend>,
    model_inputs: Arc<[String]>,
    pub memory: Arc<MemoryPool>,
    /// The layer counts of the graphs that could not be placed whole. Another graph of such a size
    /// is most likely the same stage at another shape, so trying again would be wasted.
    refused_sizes: Mutex<HashSet<usize>>,
    /// One graph is compiled at a time. Runs at known shapes never take these locks.
    folder: Mutex<ConstantFolder>,
    support_cache: Mutex<SupportCache>,
    workloads: Mutex<Workloads>,
    stages: Mutex<HashMap<Hash, Weak<Executable>>>,
}

impl Compiler {
    pub fn new(
        runtime: &Runtime,
        model: &Model,
        options: &LoadOptions,
        notifier: &mut Notifier,
    ) -> Result<Self> {
        let members = Members::join(runtime, options, notifier)?;
        let steering = Steering::new(&options.policy, &members, members.listed)?;
        let reference = runtime.instance(REFERENCE)?;
        let folding = BackendNetwork::create(&reference, notifier.network)
            .map_err(|cause| reference.error(cause))?;
        Ok(Self {
            options: options.clone(),
            members,
            cache: runtime.cache(options.cache.as_deref()),
            steering,
            reference,
            model_inputs: model.inputs().iter().map(|port| port.name.clone()).collect(),
            memory: Arc::default(),
            refused_sizes: Mutex::default(),
            folder: Mutex::new(ConstantFolder::new(folding)),
            support_cache: Mutex::default(),
            workloads: Mutex::default(),
            stages: Mutex::default(),
        })
    }

    pub fn compile(&self, graph: Graph, budget: &mut Budget<'_>) -> Result<Arc<Executable>> {
        let cache = self.cache.as_ref();
        let mut failure = None;
        let placed = self.place_by(graph, budget, true, |network, part, control| {
            let workload = lock(&self.workloads).get(network, &part.graph, cache, control);
            workload.inspect_err(|cause| failure = Some((part.member, cause.clone())))
        });
        let (mut placement, workloads) =
            placed.map_err(|error| self.members.blame_busy(error, failure))?;
        // A backend that was lost meanwhile seems to refuse every layer. What becomes of those is
        // for the recovery to say.
        self.members.check_intact()?;
        self.steering.warn_of_last_resort(&placement);
        self.members.note_missing(&mut placement, &self.steering);
        self.assemble(placement, workloads)
    }

    /// `workloads` has one for each part.
    pub fn assemble(
        &self,
        placement: Placement,
        workloads: Vec<Arc<Workload>>,
    ) -> Result<Arc<Executable>> {
        let executable = Executable::new(placement, workloads, self.memory.clone(), &self.options)?;
        Ok(Arc::new(executable.explaining_errors(self.model_inputs.clone())))
    }

    /// For a stage, which other ways through the model and other turns of a loop often share.
    pub fn compile_shared(&self, graph: Graph, budget: &mut Budget<'_>) -> Result<Arc<Executable>> {
        // Two branches may compute alike. Pins, errors and profiles still go by their own names.
        let mut key = Fingerprint::default();
        graph.layers().iter().for_each(|layer| _ = key.bytes(&*layer.name));
        let key = key.graph(&graph, Constants::ById).finish();
        if let Some(executable) = lock(&self.stages).get(&key).and_then(Weak::upgrade) {
            return Ok(executable);
        }
        let executable = self.compile(graph, budget)?;
        lock(&self.stages).insert(key, Arc::downgrade(&executable));
        Ok(executable)
    }

    pub fn place<T>(
        &self,
        graph: Graph,
        budget: &mut Budget<'_>,
        compile: impl FnMut(&Arc<BackendNetwork>, &Part, CompileControl<'_>) -> Outcome<T>,
    ) -> Result<(Placement, Vec<T>)> {
        self.place_by(graph, budget, false, compile)
    }

    pub fn has_level_1_backend(&self) -> bool {
        self.members.iter().any(|member| member.backend.description.level == 1)
    }

    /// With `tries_whole`, `compile` must create the workload, which is then the test of support.
    fn place_by<T>(
        &self,
        graph: Graph,
        budget: &mut Budget<'_>,
        tries_whole: bool,
        mut compile: impl FnMut(&Arc<BackendNetwork>, &Part, CompileControl<'_>) -> Outcome<T>,
    ) -> Result<(Placement, Vec<T>)> {
        let (mut folder, stop) = (lock(&self.folder), budget.stop);
        let mut folding = Folding::new(&mut folder, budget);
        stop.check()?;
        budget.begin_plan(&graph, self.has_level_1_backend())?;
        let backends = self.members.iter().map(|member| member.backend.capabilities());
        let skipped = passes_to_skip(&self.options.disabled_passes, backends);
        let Self { members, steering, options, reference, .. } = self;
        let (policy, skipped_passes) = (&options.policy, &skipped[..]);
        let rules = Rules { members, steering, policy, skipped_passes, reference, stop };
        let graph = simplify(graph, &skipped, &mut folding)?;
        folding.check()?;
        let graph =
            Arc::new(place::adapt(graph, rules, &mut folding, &mut lock(&self.support_cache))?);
        folding.check()?;
        // An interruption cuts the passes short.
        stop.check()?;
        self.steering.warn_of_stale_file(&graph);
        let placed = self.with_control(stop, |control| {
            let mut compile = |part: &Part| {
                let Member { backend, network, .. } = &members[part.member];
                let network = network.as_ref().map_err(Clone::clone)?;
                let compiled =
                    budget.compile(backend, &part.graph, || compile(network, part, control));
                compiled.inspect_err(|cause| members.note_error(&backend.id, cause))
            };
            let size = graph.layers().len();
            if tries_whole && !lock(&self.refused_sizes).contains(&size) {
                if let Some(placed) = place::place_whole(&graph, rules, &mut compile)? {
                    return Ok(placed);
                }
                lock(&self.refused_sizes).insert(size);
            }
            place::place(graph, rules, &mut folding, &mut lock(&self.support_cache), compile)
        });
        folding.check().and(placed)
    }

    /// The host's progress callback is called by a backend, through which its panic cannot return.
    /// It is kept, and ends the work afterwards.
    pub fn with_control<T>(
        &self,
        stop: &Stop,
        work: impl FnOnce(CompileControl<'_>) -> Result<T>,
    ) -> Result<T> {
        let panic = Arc::new(Mutex::new(None));
        let progress = self.options.on_progress.clone().map(|report| {
            let panic = panic.clone();
            move |backend: &str, fraction: f32| {
                let reported = contain(|| {
                    report(backend, fraction);
                    Ok(())
                });
                if let Err(error) = reported {
                    lock(&panic).get_or_insert(error);
                }
            }
        });
        let progress = progress.as_ref().map(|report| report as &ProgressCallback);
        let result =
            work(CompileControl { stop, progress, strategy: &*self.options.memory_strategy });
        lock(&panic).take().map_or(result, Err)
    }

    pub fn fold(&self, graph: &Graph, budget: &mut Budget<'_>) -> Result<Vec<Constant>> {
        lock(&self.folder).evaluate(graph, budget)
    }

    /// Asks each backend in turn for the shape rule of the one custom layer in `graph`.
    pub fn custom_outputs(&self, graph: &Graph) -> Result<Option<Vec<TensorInfo>>> {
        for Member { backend, .. } in self.members.iter().filter(|member| member.network.is_ok()) {
            match backend.custom_outputs(graph) {
                Ok(outputs) => return Ok(Some(outputs)),
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                Err(error) => return Err(backend.error(error)),
            }
        }
        Ok(None)
    }

    /// Lets go of what only plans that are gone have used.
    pub fn end_specialization(&self) {
        lock(&self.folder).age();
        lock(&self.workloads).prune();
        lock(&self.stages).retain(|_, stage| stage.strong_count() > 0);
    }

    pub fn forget_folded(&self) {
        lock(&self.folder).forget();
        *lock(&self.support_cache) = SupportCache::default();
    }
}
