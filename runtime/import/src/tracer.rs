//! Builds the graph of one specialization, and finds the values that its shapes depend on.

use std::ops::{Deref, DerefMut};

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use tenon_graph::layers::Custom;
use tenon_graph::{
    Constant, Graph, GraphBuilder, Layer, Limits, Op, Operand, Tensor, TensorId, TensorInfo,
};

use crate::budget::{Budget, Effort};
use crate::error::ensure;
use crate::{Evaluator, Noise, Result, Stage};

/// A [`GraphBuilder`] that can also tell the value of a tensor.
///
/// Nothing is computed until a value is asked for. The layers that the value needs then become a
/// *stage*, which the evaluator runs. Layers that no output needs never leave the tracer.
pub(crate) struct Tracer<'a> {
    pub budget: Budget,
    builder: GraphBuilder,
    evaluator: &'a mut dyn Evaluator,
    /// By tensor index. Lags behind the builder until [`Tracer::catch_up`].
    facts: Vec<Facts>,
    layers_seen: usize,
    folded: HashMap<TensorId, Constant>,
    allows_stages: bool,
}

#[derive(Clone, Copy, Default)]
struct Facts {
    producer: Option<usize>,
    /// Layers that read the tensor and have not run, plus the importer's holds.
    waiting: usize,
    depends_on_input: bool,
    /// Whether a stage that has already run outputs the tensor.
    computed: bool,
}

impl<'a> Tracer<'a> {
    pub fn new(evaluator: &'a mut dyn Evaluator, limits: Limits) -> Self {
        Self {
            budget: Budget::new(limits),
            builder: GraphBuilder::with_limits(limits),
            evaluator,
            facts: Vec::new(),
            layers_seen: 0,
            folded: HashMap::new(),
            allows_stages: true,
        }
    }

    pub fn check_cancelled(&mut self) -> Result<()> {
        self.evaluator.check_cancelled()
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

    /// The layer that gives `id`, unless it is an input or a constant.
    pub fn producer(&mut self, id: TensorId) -> Option<&Layer> {
        self.catch_up();
        Some(&self.graph().layers()[self.facts[id.index()].producer?])
    }

    /// The value of `id`. Unless it is constant, this ends a stage.
    pub fn value(&mut self, id: TensorId) -> Result<Tensor> {
        self.budget.spend(Effort::Read, self.info(id).element_count())?;
        if !self.is_constant(id) {
            ensure!(self.allows_stages, "its shapes or layers depend on the values of its inputs");
            self.compute(id)?;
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
        self.facts[id.index()].waiting += 1;
    }

    /// Undoes one [`hold`](Self::hold).
    pub fn release(&mut self, id: TensorId) {
        let waiting = &mut self.facts[id.index()].waiting;
        *waiting = waiting.saturating_sub(1);
    }

    /// A tensor that holds new random values in each run.
    pub fn noise(&mut self, name: &str, noise: Noise) -> Result<TensorId> {
        self.budget.keep_tensor(name, &noise.info())?;
        let id = self.builder.input(name, noise.info())?;
        self.evaluator.draw(id.index(), noise).map(|()| id)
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
        let graph = std::mem::take(&mut self.builder).finish(&[])?;
        self.stage(graph.into_part(&layers, outputs), outputs, importer_bytes)
    }

    fn compute(&mut self, id: TensorId) -> Result<()> {
        let layers = self.layers_for(&[id]);
        if layers.is_empty() {
            return Ok(());
        }
        let members = || layers.iter().map(|&index| &self.builder.graph().layers()[index]);
        for input in members().flat_map(|layer| &layer.inputs) {
            let waiting = &mut self.facts[input.index()].waiting;
            *waiting = waiting.saturating_sub(1);
        }
        let is_needed = |output: &TensorId| {
            let facts = self.facts[output.index()];
            *output == id || (facts.waiting > 0 && facts.depends_on_input && !facts.computed)
        };
        let kept: Vec<_> = members().flat_map(|l| l.outputs.clone()).filter(is_needed).collect();
        let stage = self.cut(&layers, &kept)?;
        kept.iter().for_each(|output| self.facts[output.index()].computed = true);
        self.evaluator.run(stage)
    }

    fn catch_up(&mut self) {
        let graph = self.builder.graph();
        let fresh = |operand: &Operand| Facts {
            depends_on_input: operand.constant.is_none(),
            ..Facts::default()
        };
        self.facts.extend(graph.operands()[self.facts.len()..].iter().map(fresh));
        for (index, layer) in graph.layers().iter().enumerate().skip(self.layers_seen) {
            let mut varies = matches!(layer.op, Op::Custom(_));
            for input in &layer.inputs {
                self.facts[input.index()].waiting += 1;
                varies |= self.facts[input.index()].depends_on_input;
            }
            for output in &layer.outputs {
                self.facts[output.index()] =
                    Facts { producer: Some(index), depends_on_input: varies, ..Facts::default() };
            }
        }
        self.layers_seen = graph.layers().len();
    }

    fn known(&self, id: TensorId) -> Option<&Constant> {
        self.graph().operand(id).constant.as_ref().or_else(|| self.folded.get(&id))
    }

    /// The layers that must still run to give `wanted`, ascending.
    fn layers_for(&self, wanted: &[TensorId]) -> Vec<usize> {
        let (mut pending, mut layers) = (wanted.to_vec(), HashSet::new());
        while let Some(id) = pending.pop() {
            let facts = self.facts[id.index()];
            if let Some(producer) = facts.producer
                && !facts.computed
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
