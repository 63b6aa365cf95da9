//! Builds the graph of one specialization, and finds the values that its shapes depend on.

mod induction;
mod roll;

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::time::Instant;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
pub(crate) use roll::{Header, Rolled, Turn};
use tenon_graph::layers::Custom;
use tenon_graph::{
    Constant, Graph, GraphBuilder, Layer, Limits, Op, Operand, Tensor, TensorId, TensorInfo,
};

use crate::budget::{Budget, Effort};
use crate::error::ensure;
use crate::growth::Growth;
use crate::{Evaluator, Noise, Result, Stage, Step};

/// A [`GraphBuilder`] that can also tell the value of a tensor.
///
/// Nothing is computed until a value is asked for. The layers that the value needs then become a
/// *stage*, which the evaluator runs. Layers that no output needs never leave the tracer.
pub(crate) struct Tracer<'a> {
    pub budget: Budget,
    /// Set while a decoder is traced for every length of its cache.
    pub growth: Option<Growth>,
    builder: GraphBuilder,
    evaluator: &'a mut dyn Evaluator,
    /// By tensor index. Lags behind the builder until [`Tracer::catch_up`].
    facts: Vec<Facts>,
    layers_seen: usize,
    folded: HashMap<TensorId, Constant>,
    allows_stages: bool,
    /// The bodies of the loops that are being rolled, outermost first.
    scopes: Vec<Scope>,
    /// Computed tensors for which nothing may be waiting any more.
    idle: Vec<TensorId>,
}

#[derive(Clone, Copy, Default)]
struct Facts {
    producer: Option<usize>,
    /// Layers that read the tensor and have not run, plus the importer's holds.
    waiting: usize,
    depends_on_input: bool,
    /// Whether a stage that has already run outputs the tensor.
    computed: bool,
    /// Whether its producer has been in a stage, and so no longer waits for its inputs.
    has_run: bool,
    /// The depth of the innermost rolled loop whose turns it differs in, or 0.
    depth: usize,
}

/// The body of a loop, while it is traced in order to be rolled. Its steps are held back, so that
/// the attempt can be given up.
#[derive(Default)]
struct Scope {
    first_tensor: usize,
    first_layer: usize,
    prologue: Vec<Stage>,
    steps: Vec<Step>,
    /// The tensors whose values its steps read.
    read: BTreeSet<usize>,
    /// [`Facts::waiting`] of the tensors from outside, as it was before the body changed it.
    waiting_before: HashMap<TensorId, usize>,
}

impl<'a> Tracer<'a> {
    pub fn new(evaluator: &'a mut dyn Evaluator, limits: Limits) -> Self {
        Self {
            budget: Budget::new(limits),
            growth: None,
            builder: GraphBuilder::with_limits(limits),
            evaluator,
            facts: Vec::new(),
            layers_seen: 0,
            folded: HashMap::new(),
            allows_stages: true,
            scopes: Vec::new(),
            idle: Vec::new(),
        }
    }

    pub fn check_cancelled(&mut self) -> Result<()> {
        self.evaluator.check_cancelled()
    }

    /// Times a loop that is traced turn by turn, after `turns` of them. The first two compile the
    /// loop's stages, so `start` is set only then.
    pub fn check_loop(&mut self, turns: u64, start: &mut Option<Instant>) -> Result<()> {
        match turns {
            0 | 1 => Ok(()),
            _ => self.evaluator.check_loop(*start.get_or_insert_with(Instant::now)),
        }
    }

    /// Makes it an error to ask for a value that depends on the inputs.
    pub fn forbid_stages(&mut self) {
        self.allows_stages = false;
    }

    /// Whether `id` is the same in every run at these shapes, so that asking for it is cheap.
    pub fn is_constant(&mut self, id: TensorId) -> bool {
        self.catch_up();
        !self.facts[id.index()].depends_on_input
    }

    /// Whether to read data that a level-2 layer would take as an input, since the values may allow
    /// a layer that a backend of level 1 runs whole.
    pub fn reads_for_level_1(&self) -> bool {
        self.allows_stages && self.evaluator.reads_for_level_1()
    }

    /// Whether NaN in a hidden key or value has no effect on any backend's `Attention`.
    pub fn ignores_hidden_keys(&self) -> bool {
        self.evaluator.ignores_hidden_keys()
    }

    /// The layer that gives `id`, unless it is an input or a constant.
    pub fn producer(&mut self, id: TensorId) -> Option<&Layer> {
        self.catch_up();
        Some(&self.graph().layers()[self.facts[id.index()].producer?])
    }

    /// The value of `id`. Unless it is constant, this ends a stage.
    pub fn value(&mut self, id: TensorId) -> Result<Tensor> {
        self.budget.spend(Effort::Read, self.info(id).element_count())?;
        self.check_readable(id)?;
        if !self.is_constant(id) {
            ensure!(self.allows_stages, "its shapes or layers depend on the values of its inputs");
            ensure!(self.scopes.is_empty(), "its shapes or layers may differ from turn to turn");
            self.compute(&[id], &[])?;
            return self.evaluator.read(id.index());
        }
        let constant = match self.known(id) {
            Some(constant) => constant.clone(),
            None => {
                let stage = self.cut(&self.layers_for(&[id]), &[id])?;
                let constant = self.evaluator.fold(&stage.graph)?.remove(0);
                self.folded.insert(id, constant.clone());
                constant
            }
        };
        Ok(Tensor::from_bytes(self.info(id).clone(), constant.bytes()?)?)
    }

    /// Declares that layers yet to be added will read `id`, so a stage that computes `id` must
    /// output it. This affects only speed: a tensor that was not kept is computed again.
    pub fn hold(&mut self, id: TensorId) {
        self.catch_up();
        self.add_waiting(id, 1);
    }

    /// Undoes one [`hold`](Self::hold).
    pub fn release(&mut self, id: TensorId) {
        self.add_waiting(id, -1);
    }

    /// A tensor that holds new random values in each run.
    pub fn noise(&mut self, name: &str, noise: Noise) -> Result<TensorId> {
        self.budget.keep_tensor(name, &noise.info())?;
        let id = self.builder.input(name, noise.info())?;
        self.emit(Step::Draw(id.index(), noise)).map(|()| id)
    }

    /// Adds a custom layer. Its outputs are the `declared` ones unless a backend knows better.
    pub fn add_custom(
        &mut self,
        layer: Custom,
        inputs: &[TensorId],
        declared: Vec<TensorInfo>,
    ) -> Result<Vec<TensorId>> {
        self.budget.spend(Effort::Copy, layer.options.len() + layer.operator.len())?;
        let outputs = self.builder.add_declared(layer.clone(), inputs, declared.clone())?;
        let alone = self.cut(&[self.graph().layers().len() - 1], &outputs)?;
        match self.evaluator.custom_outputs(&alone.graph)? {
            Some(known) if known != declared => Ok(self.add_declared(layer, inputs, known)?),
            _ => Ok(outputs),
        }
    }

    /// The last stage.
    pub fn finish(mut self, outputs: &[TensorId]) -> Result<Stage> {
        self.catch_up();
        let layers = self.layers_for(outputs);
        self.charge_cut(&layers)?;
        let importer_bytes = self.builder.bytes();
        let graph = std::mem::take(&mut self.builder).into_graph();
        self.stage(graph.into_part(&layers, outputs), outputs, importer_bytes)
    }

    fn emit(&mut self, step: Step) -> Result<()> {
        let Some(scope) = self.scopes.last_mut() else { return self.evaluator.take(step) };
        scope.steps.push(step);
        Ok(())
    }

    /// Ends a stage after which the `wanted` tensors have values. For each pair in `copies`, the
    /// stage also writes the first tensor to the value of the second.
    fn compute(&mut self, wanted: &[TensorId], copies: &[(TensorId, TensorId)]) -> Result<()> {
        self.catch_up();
        let sources = copies.iter().map(|&(source, _)| source);
        self.hoist(&Vec::from_iter(wanted.iter().copied().chain(sources)))?;
        let Some(stage) = self.stage_for(wanted, copies)? else { return Ok(()) };
        self.emit(Step::Run(stage))?;
        if self.scopes.is_empty() { self.forget_idle(wanted) } else { Ok(()) }
    }

    /// The stage for [`compute`](Self::compute), unless it has nothing to do. Its outputs count as
    /// computed from now on.
    fn stage_for(
        &mut self,
        wanted: &[TensorId],
        copies: &[(TensorId, TensorId)],
    ) -> Result<Option<Stage>> {
        let (sources, targets): (Vec<_>, Vec<_>) = copies.iter().copied().unzip();
        let layers = self.layers_for(&[wanted, &sources].concat());
        self.note_read(wanted.iter().map(|id| id.index()));
        if layers.is_empty() && copies.is_empty() {
            return Ok(None);
        }
        let mut kept = Vec::<TensorId>::new();
        for &index in &layers {
            let Layer { inputs, outputs, .. } = &self.builder.graph().layers()[index];
            let mut is_first_run = false;
            for output in outputs {
                is_first_run = !std::mem::replace(&mut self.facts[output.index()].has_run, true);
            }
            kept.extend(outputs);
            if is_first_run {
                inputs.clone().into_iter().for_each(|input| self.add_waiting(input, -1));
            }
        }
        let wanted = HashSet::<&TensorId>::from_iter(wanted);
        kept.retain(|id| {
            let Facts { waiting, depends_on_input, computed, .. } = self.facts[id.index()];
            depends_on_input && !computed && (waiting > 0 || wanted.contains(id))
        });
        let mut stage = self.cut(&layers, &[&kept[..], &sources].concat())?;
        stage.outputs = kept.iter().chain(&targets).map(|id| id.index()).collect();
        kept.iter().for_each(|id| self.facts[id.index()].computed = true);
        self.note_read(stage.inputs.iter().copied());
        Ok(Some(stage))
    }

    fn note_read(&mut self, values: impl IntoIterator<Item = usize>) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.read.extend(values);
        }
    }

    /// Frees the values for which nothing waits, except the `wanted` ones, which are about to be read.
    fn forget_idle(&mut self, wanted: &[TensorId]) -> Result<()> {
        let spared = HashSet::<&TensorId>::from_iter(wanted);
        for id in std::mem::replace(&mut self.idle, wanted.to_vec()) {
            let facts = &mut self.facts[id.index()];
            if facts.computed && facts.waiting == 0 && !spared.contains(&id) {
                facts.computed = false;
                self.evaluator.take(Step::Forget(id.index()))?;
            }
        }
        Ok(())
    }

    fn add_waiting(&mut self, id: TensorId, change: isize) {
        let facts = &mut self.facts[id.index()];
        let before = facts.waiting;
        facts.waiting = before.saturating_add_signed(change);
        match self.scopes.last_mut() {
            Some(scope) if id.index() < scope.first_tensor => {
                scope.waiting_before.entry(id).or_insert(before);
            }
            None if facts.computed && facts.waiting == 0 => self.idle.push(id),
            _ => {}
        }
    }

    fn catch_up(&mut self) {
        let (graph, innermost) = (self.builder.graph(), self.scopes.len());
        let fresh = |operand: &Operand| match operand.constant {
            Some(_) => Facts::default(),
            None => Facts { depends_on_input: true, depth: innermost, ..Facts::default() },
        };
        self.facts.extend(graph.operands()[self.facts.len()..].iter().map(fresh));
        for index in self.layers_seen..graph.layers().len() {
            let layer = &self.graph().layers()[index];
            let mut facts = Facts { producer: Some(index), ..Facts::default() };
            // Nothing says that a custom layer gives the same result twice.
            if matches!(layer.op, Op::Custom(_)) {
                (facts.depends_on_input, facts.depth) = (true, innermost);
            }
            for position in 0..layer.inputs.len() {
                let input = self.graph().layers()[index].inputs[position];
                self.add_waiting(input, 1);
                facts.depends_on_input |= self.facts[input.index()].depends_on_input;
                facts.depth = facts.depth.max(self.facts[input.index()].depth);
            }
            for output in &self.builder.graph().layers()[index].outputs {
                self.facts[output.index()] = facts;
            }
            self.layers_seen = index + 1;
        }
    }

    fn known(&self, id: TensorId) -> Option<&Constant> {
        self.graph().operand(id).constant.as_ref().or_else(|| self.folded.get(&id))
    }

    /// Whether `id` is data from outside the body that is being rolled, which has a value by the time
    /// that the loop begins.
    fn is_captured(&self, id: TensorId) -> bool {
        let is_outside = self.scopes.last().is_some_and(|scope| id.index() < scope.first_tensor);
        is_outside && self.facts[id.index()].depends_on_input
    }

    /// The layers that must still run to give `wanted`, ascending.
    fn layers_for(&self, wanted: &[TensorId]) -> Vec<usize> {
        let (mut pending, mut layers) = (wanted.to_vec(), HashSet::new());
        while let Some(id) = pending.pop() {
            let facts = self.facts[id.index()];
            if let Some(producer) = facts.producer
                && !facts.computed
                && !self.is_captured(id)
                && !self.folded.contains_key(&id)
                && layers.insert(producer)
            {
                pending.extend(&self.graph().layers()[producer].inputs);
            }
        }
        let mut layers = Vec::from_iter(layers);
        layers.sort_unstable();
        layers
    }

    fn cut(&self, layers: &[usize], outputs: &[TensorId]) -> Result<Stage> {
        self.charge_cut(layers)?;
        self.stage(self.graph().extract(layers, outputs), outputs, self.builder.bytes())
    }

    fn charge_cut(&self, layers: &[usize]) -> Result<()> {
        // A tensor that was not kept is recomputed, so one layer can be in many stages.
        let operands = layers.iter().map(|&index| self.graph().layers()[index].inputs.len());
        self.budget.spend(Effort::Plan, layers.len() + operands.sum::<usize>())
    }

    /// The stage of a part of the graph, whose inputs are the tensors `sources` of the whole.
    fn stage(
        &self,
        (part, sources): (Graph, Vec<TensorId>),
        outputs: &[TensorId],
        importer_bytes: usize,
    ) -> Result<Stage> {
        let outputs = outputs.iter().map(|id| id.index()).collect();
        let inputs = sources.iter().filter(|&id| !self.folded.contains_key(id));
        let inputs: Vec<_> = inputs.map(|id| id.index()).collect();
        let unfolded = inputs.len() == sources.len();
        let graph = if unfolded { part } else { self.bind_folded(&part, &sources)? };
        Ok(Stage { graph, inputs, outputs, importer_bytes })
    }

    /// `part` with constants in place of the inputs whose values have been folded.
    fn bind_folded(&self, part: &Graph, sources: &[TensorId]) -> Result<Graph> {
        let mut builder = GraphBuilder::new();
        let bind = |(source, &input): (&TensorId, &TensorId)| {
            let Operand { name, info, .. } = part.operand(input).clone();
            match self.folded.get(source) {
                Some(constant) => builder.shared_constant(name, info, constant.clone()),
                None => builder.input(name, info),
            }
        };
        let inputs = sources.iter().zip(part.inputs()).map(bind).collect::<Result<Vec<_>, _>>()?;
        let outputs = builder.inline(part, &inputs)?;
        Ok(builder.finish(&outputs)?)
    }
}

impl Deref for Tracer<'_> {
    type Target = GraphBuilder;

    fn deref(&self) -> &GraphBuilder {
        &self.builder
    }
}

impl DerefMut for Tracer<'_> {
    fn deref_mut(&mut self) -> &mut GraphBuilder {
        &mut self.builder
    }
}
