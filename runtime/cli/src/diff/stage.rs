//! One graph of a model, the reference's value of each of its tensors, and pieces cut from it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use tenon::graph::{Graph, Op, TensorId};
use tenon::plugin::ErrorKind;
use tenon::{LoadOptions, Network, Pass, Plan, Tensor};
use tenon_conformance::{Arithmetic, Tolerance, numbers};

use super::{Outcome, REFERENCE, Subject, Turns};

pub type Values = HashMap<TensorId, Tensor>;

pub struct Stage<'a> {
    pub subject: &'a Subject<'a>,
    pub graph: &'a Graph,
    /// Where the layers run when the backends under test come first.
    pub placement: &'a Plan,
    /// For each turn: every tensor that is not constant, as the reference has it.
    pub references: Vec<Values>,
    /// By layer: the layer loaded alone, and the error that was seen in each of its outputs.
    pub singles: HashMap<usize, (Piece, Vec<f64>)>,
    /// A backend has crashed or lost its device, so nothing more can be run.
    pub is_lost: Cell<bool>,
    /// The means that their backends get as pools or convolutions.
    in_equal_form: HashSet<usize>,
    uses: Vec<usize>,
}

/// Some layers of a stage, loaded as a network of their own.
pub struct Piece {
    network: Network,
    inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
}

impl Subject<'_> {
    /// `CpuRef` first, then the backends under test for custom operators, which `CpuRef` lacks.
    pub(super) fn reference_first(&self) -> Vec<&str> {
        [REFERENCE].into_iter().chain(self.backends.iter().map(String::as_str)).collect()
    }

    /// A plan of `graph` with the equal forms that the backends under test would get in a real run.
    pub(super) fn with_equal_forms(&self, graph: &Graph) -> tenon::Result<Plan> {
        let options = self.options.clone().disable_passes(self.all_but_equal_forms());
        let backends = self.backends.iter().map(String::as_str).chain([REFERENCE]);
        self.runtime.load_with(graph.clone(), &options.backends(backends))?.plan()
    }

    /// The passes to switch off: a graph is already simplified, and must keep its layers.
    fn all_but_equal_forms(&self) -> impl Iterator<Item = Pass> {
        let is_off = |pass: &Pass| *pass != Pass::EqualForms || self.passes.contains(pass);
        Pass::ALL.iter().copied().filter(is_off)
    }

    fn load(&self, graph: Graph, backends: Vec<&str>) -> tenon::Result<Network> {
        let options = LoadOptions::new().disable_passes(self.all_but_equal_forms());
        self.runtime.load_with(graph, &options.backends(backends))
    }

    /// Whether the layer is a mean that `backend` takes only in an equal form, which may round twice.
    fn needs_equal_form(&self, graph: &Graph, index: usize, backend: &str) -> bool {
        let layer = &graph.layers()[index];
        let options = LoadOptions::new().disable_passes(Pass::ALL.iter().copied());
        let load = || {
            let (alone, _) = graph.extract(&[index], &layer.outputs);
            self.runtime.load_with(alone, &options.backends([backend]))
        };
        matches!(layer.op, Op::Reduce(_)) && matches!(load(), Err(tenon::Error::Unplaced { .. }))
    }
}

impl<'a> Stage<'a> {
    pub fn new(subject: &'a Subject<'a>, placement: &'a Plan, turns: Turns) -> Result<Self> {
        let graph = placement.graph();
        let (all, uses) = (Vec::from_iter(0..graph.layers().len()), graph.use_counts());
        let written = Vec::from_iter(graph.layers().iter().flat_map(|layer| layer.outputs.clone()));
        let reference = Piece::load(subject, graph, &all, written, subject.reference_first())?;
        let mut references = Vec::new();
        for given in turns {
            let mut values = Values::from_iter(graph.inputs().iter().copied().zip(given));
            let computed = reference.run(|id| &values[&id])?;
            values.extend(reference.outputs.iter().copied().zip(computed));
            references.push(values);
        }
        let needs_form = |&layer: &usize| {
            subject.needs_equal_form(graph, layer, &placement.layers()[layer].backend)
        };
        let in_equal_form = all.into_iter().filter(needs_form).collect();
        let (singles, is_lost) = Default::default();
        Ok(Self { subject, graph, placement, references, singles, is_lost, in_equal_form, uses })
    }

    pub fn backend_of(&self, layer: usize) -> &str {
        &self.placement.layers()[layer].backend
    }

    /// Loads these layers on their backend alone. `None` if the backend refuses them as a piece.
    pub fn load(&self, layers: &[usize]) -> tenon::Result<Option<Piece>> {
        let outputs = results(self.graph, &self.uses, layers);
        let backends = vec![self.backend_of(layers[0])];
        match Piece::load(self.subject, self.graph, layers, outputs, backends) {
            Err(tenon::Error::Unplaced { .. }) => Ok(None),
            loaded => loaded.map(Some),
        }
    }

    /// A backend's failure is a finding. Any other is an error of the command.
    pub fn blame(&self, error: tenon::Error) -> Result<Outcome> {
        let tenon::Error::Backend { cause, .. } = &error else { return Err(error.into()) };
        self.is_lost.set(cause.kind() == ErrorKind::DeviceLost);
        Ok(Outcome::Wrong(cause.to_string()))
    }

    pub fn load_on_reference(&self, layer: usize) -> Result<Piece> {
        let outputs = self.graph.layers()[layer].outputs.clone();
        Ok(Piece::load(
            self.subject,
            self.graph,
            &[layer],
            outputs,
            self.subject.reference_first(),
        )?)
    }

    /// How far from the reference the layer at this index may be in its output `id`.
    pub fn tolerance(&self, index: usize, id: TensorId) -> Result<Tolerance> {
        let layer = &self.graph.layers()[index];
        let output = layer.outputs.iter().position(|&output| output == id).unwrap_or(0);
        Ok(Tolerance::new(self.graph, layer, output, self.arithmetic(index)?))
    }

    /// What the backend of the layer at this index declares, or what an equal form may cost.
    pub fn arithmetic(&self, layer: usize) -> Result<Arithmetic> {
        let backend = self.subject.runtime.backend(self.backend_of(layer))?;
        let mut arithmetic = Arithmetic::declared(&backend.capabilities)?;
        if self.in_equal_form.contains(&layer) {
            arithmetic.rounding_steps.get_or_insert(1);
        }
        Ok(arithmetic)
    }

    /// What a layer reads in the reference's run, constants too.
    pub fn operands(&self, layer: usize, reference: &Values) -> Result<Vec<Tensor>> {
        let operand = |id: &TensorId| match self.graph.operand(*id).value()? {
            Some(constant) => Ok(constant.to_tensor()?),
            None => Ok(reference[id].clone()),
        };
        self.graph.layers()[layer].inputs.iter().map(operand).collect()
    }

    /// Whether one of these layers reads a NaN, of which its backend may make anything.
    pub fn is_unspecified(&self, layers: &[usize], reference: &Values) -> Result<bool> {
        let has_nan = |tensor: &Tensor| {
            tensor.info().data_type().is_float()
                && numbers::elements(&tensor.view()).any(f64::is_nan)
        };
        for &layer in layers {
            if self.arithmetic(layer)?.nan_unspecified
                && self.operands(layer, reference)?.iter().any(has_nan)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The outputs of `layers`. Tensors that only they read are left out, so fusion can remove them.
fn results(graph: &Graph, uses: &[usize], layers: &[usize]) -> Vec<TensorId> {
    let layers = || layers.iter().map(|&layer| &graph.layers()[layer]);
    let mut inside = HashMap::<TensorId, usize>::new();
    for &input in layers().flat_map(|layer| &layer.inputs) {
        *inside.entry(input).or_default() += 1;
    }
    let is_result = |id: &TensorId| inside.get(id) != Some(&uses[id.index()]);
    layers().flat_map(|layer| layer.outputs.iter().copied()).filter(is_result).collect()
}

impl Piece {
    fn load(
        subject: &Subject,
        graph: &Graph,
        layers: &[usize],
        outputs: Vec<TensorId>,
        backends: Vec<&str>,
    ) -> tenon::Result<Self> {
        let (part, inputs) = graph.extract(layers, &outputs);
        Ok(Self { network: subject.load(part, backends)?, inputs, outputs })
    }

    /// Runs on the tensors that `value` gives.
    pub fn run<'v>(&self, value: impl Fn(TensorId) -> &'v Tensor) -> tenon::Result<Vec<Tensor>> {
        let inputs: Vec<_> = self.inputs.iter().map(|&id| value(id).view()).collect();
        let outputs = self.network.run(&inputs);
        // Every layer has a piece, so keeping each one's working memory would add up.
        self.network.release_memory();
        outputs
    }
}
