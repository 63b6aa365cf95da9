//! Opens and specializes a file without a backend, under limits that keep every attempt short.

use std::collections::HashMap;

use fastrand::Rng;
use tenon_graph::{Constant, DataType, Graph, Limit, Limits, Tensor, TensorInfo};
use tenon_import::{
    CachePorts, Dimension, Error, Evaluator, ImportOptions, Loop, Model, Port, Result, Stage, Step,
};

/// Nothing runs, so tensors may be as large as makes arithmetic overflow.
pub fn small_limits() -> ImportOptions {
    let mut options = ImportOptions::default();
    options.limits = Limits::new()
        .with(Limit::TensorBytes, u64::MAX)
        .with(Limit::TotalBytes, 4 << 20)
        .with(Limit::FoldingWork, 4 << 20)
        .with(Limit::Layers, 1000)
        .with(Limit::LoopIterations, 40);
    options
}

/// Tries the file in each way that its ports allow, and gives the first error. Whatever the importer
/// asks to have computed is made up: at random, or else all ones.
pub fn attempt(file: Vec<u8>, random: Option<Rng>) -> Result<()> {
    let (mut options, mut inventor) = (small_limits(), Inventor { random, ..Inventor::default() });
    inventor.rolls_loops = inventor.number() != 2;
    inventor.has_level_1 = inventor.number() == 0;
    let model = Model::from_bytes(file.clone(), &options)?;
    let mut outcome = inventor.exercise(&model);

    let has = |ports: &[Port], name: &str| ports.iter().any(|port| port.name.contains(name));
    let capacity = inventor.capacity();
    options.kv_cache =
        (has(model.inputs(), "input_ids") || has(model.inputs(), "tokens")).then_some(capacity);
    options.logits_to_keep = has(model.outputs(), "logits").then(|| inventor.number() as usize);
    if options.kv_cache.or(options.logits_to_keep).is_some() {
        outcome =
            outcome.and(Model::from_bytes(file, &options).and_then(|it| inventor.exercise(&it)));
    }
    // Few models suit another shape, so a refusal says nothing about the file.
    if let Ok(resized) = model.with_input_shape(0, &inventor.shape())
        && inventor.random.is_some()
    {
        drop(inventor.specialize(&resized));
    }
    outcome
}

/// Asserts that the file is refused in the name of `limit`, which is set to `most`.
#[track_caller]
pub fn assert_exceeds(file: &[u8], limit: Limit, most: u64) {
    let error = within(Limits::new().with(limit, most), file).unwrap_err();
    let text = error.to_string();
    assert!(text.contains(&format!("`{limit}=")) && text.len() < 1 << 17, "{text}");
    let mut cause = &error;
    while let Error::Node { cause: inner, .. } = cause {
        cause = inner;
    }
    assert!(matches!(cause, Error::Graph(tenon_graph::Error::Limit { .. })), "{cause:?}");
}

/// Asserts that the file is refused in the name of `limit`, as it is by default.
#[track_caller]
pub fn assert_exceeds_default(file: &[u8], limit: Limit) {
    assert_exceeds(file, limit, Limits::new().get(limit));
}

/// Asserts that `needed` is the least value of `limit` under which the file passes.
#[track_caller]
pub fn assert_needs(file: &[u8], limit: Limit, needed: u64) {
    within(Limits::new().with(limit, needed), file).unwrap();
    assert_exceeds(file, limit, needed - 1);
}

/// The tests of limits are about unrolling, so this rolls no loop.
fn within(limits: Limits, file: &[u8]) -> Result<()> {
    let mut options = ImportOptions::default();
    options.limits = limits;
    Inventor::default().specialize(&Model::from_bytes(file.to_vec(), &options)?)
}

/// Gives the pasts of a decoder `rows` tokens, and its masks `total`.
fn set_lengths(inputs: &mut [TensorInfo], cache: &CachePorts, rows: usize, total: usize) {
    let mut resize = |input: usize, axis: Option<usize>, size| {
        if let Some(info) = inputs.get_mut(input) {
            let mut shape = info.shape().to_vec();
            shape[axis.unwrap_or(info.rank() - 1)] = size;
            *info = info.with_shape(shape);
        }
    };
    for entry in cache.entries.iter().filter(|entry| entry.growing_axis().is_some()) {
        resize(entry.past, entry.growing_axis(), rows);
    }
    cache.masks.iter().for_each(|&mask| resize(mask, None, total));
}

#[derive(Default)]
struct Inventor {
    random: Option<Rng>,
    rolls_loops: bool,
    has_level_1: bool,
    /// The inputs, and the outputs of the stages so far.
    values: Vec<(usize, TensorInfo)>,
    /// The value that counts the turns of the last loop, and their number.
    turns: Option<(usize, i64)>,
}

impl Inventor {
    /// Specializes the model as it is, and with some optional inputs fed.
    fn exercise(&mut self, model: &Model) -> Result<()> {
        let (outcome, optional) = (self.specialize(model), model.optional_inputs());
        if optional.is_empty() {
            return outcome;
        }
        let fed =
            optional.iter().take(4).try_fold(model.clone(), |it, port| it.feeding(&port.name));
        outcome.and(self.specialize(&fed?))
    }

    /// A decoder is specialized as the runtime does: at one length, and then for every length.
    fn specialize(&mut self, model: &Model) -> Result<()> {
        let mut inputs = self.inputs(model);
        let Some(cache) = model.cache_ports() else { return self.trace(model, &inputs).map(drop) };
        let [_, count] = CachePorts::count_tokens(inputs[cache.tokens].shape());
        let rows = if cache.capacity.is_some() { 0 } else { self.number() as usize };
        set_lengths(&mut inputs, cache, rows, rows.saturating_add(count));
        let Stage { graph, .. } = self.trace(model, &inputs)?;

        // A session keeps the presents, which follow the model's outputs, as states.
        let states = &graph.outputs()[model.outputs().len()..];
        inputs.extend(states.iter().map(|&id| graph.info(id).clone()));
        let capacity = cache.capacity.unwrap_or_else(|| self.capacity());
        set_lengths(&mut inputs, cache, capacity, capacity);
        inputs.push(TensorInfo::new(DataType::Int32, [1]));
        self.trace(model, &inputs).map(drop)
    }

    fn trace(&mut self, model: &Model, inputs: &[TensorInfo]) -> Result<Stage> {
        (self.values, self.turns) = (inputs.iter().cloned().enumerate().collect(), None);
        model.specialize(inputs, self)
    }

    fn number(&mut self) -> i64 {
        const NUMBERS: [i64; 12] = [0, 0, 1, 1, 1, 2, 2, 3, 4, -1, i32::MAX as i64, i64::MAX];
        self.random.as_mut().and_then(|random| random.choice(NUMBERS)).unwrap_or(1)
    }

    fn capacity(&mut self) -> usize {
        const CAPACITIES: [usize; 8] = [1, 2, 3, 4, 8, 8, 64, 1 << 28];
        self.random.as_mut().and_then(|random| random.choice(CAPACITIES)).unwrap_or(8)
    }

    fn shape(&mut self) -> Vec<usize> {
        (0..self.number() % 5).map(|_| self.number() as usize).collect()
    }

    /// The inputs and the states. Open axes that have the same name get the same size.
    fn inputs(&mut self, model: &Model) -> Vec<TensorInfo> {
        let (mut inputs, mut symbols) = (Vec::new(), HashMap::new());
        for port in model.inputs() {
            let size = |dimension: &Dimension| match dimension {
                Dimension::Fixed(size) => *size,
                Dimension::Variable { name, .. } if name.is_empty() => self.number() as usize,
                Dimension::Variable { name, .. } => {
                    *symbols.entry(name.clone()).or_insert(self.number() as usize)
                }
            };
            let shape = port.dimensions.as_ref().map(|axes| Vec::from_iter(axes.iter().map(size)));
            inputs.push(port.info(&shape.unwrap_or_else(|| self.shape())));
        }
        inputs.extend(model.states().iter().map(|state| state.info().clone()));
        inputs
    }

    fn tensor(&mut self, info: &TensorInfo) -> Result<Tensor> {
        if info.element_count() > 1 << 12 {
            return Err(Error::Invalid(format!("{info} is too much to make up")));
        }
        let (mut tensor, data_type) = (Tensor::zeros(info.clone())?, info.data_type());
        for element in tensor.bytes_mut().chunks_mut(data_type.alignment()) {
            let bits = match (data_type, self.number()) {
                (DataType::Bool, number) => (number != 0).into(),
                (DataType::Float32, number) => (number as f32).to_bits().into(),
                (_, number) => number,
            };
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
        Ok(tensor)
    }

    /// Takes one turn, to check that each stage finds its inputs.
    fn repeat(&mut self, Loop { prologue, body, control }: Loop) -> Result<()> {
        self.values.extend(control.scan_inputs.iter().map(|scan| (scan.row, scan.info.clone())));
        prologue.into_iter().map(Step::Run).chain(body).try_for_each(|step| self.take(step))?;
        for carried in &control.carried {
            self.values.push((carried.result, self.value(carried.current).clone()));
        }
        let turns = control.known_turns().unwrap_or_else(|| self.number().unsigned_abs() % 50);
        if let Some(counter) = control.turns {
            self.values.push((counter, TensorInfo::new(DataType::Int64, [])));
            self.turns = Some((counter, turns as i64));
        }
        for scan in control.scan_outputs {
            let shape = [&[turns as usize], scan.info.shape()].concat();
            self.values.push((scan.whole, scan.info.with_shape(shape)));
        }
        Ok(())
    }

    fn value(&self, wanted: usize) -> &TensorInfo {
        let found = self.values.iter().rfind(|(value, _)| *value == wanted);
        &found.expect("only what has been computed is read").1
    }
}

impl Evaluator for Inventor {
    fn fold(&mut self, graph: &Graph) -> Result<Vec<Constant>> {
        assert!(graph.inputs().is_empty(), "only constants are folded");
        graph.outputs().iter().map(|&id| Ok(self.tensor(graph.info(id))?.into())).collect()
    }

    fn rolls_loops(&self) -> bool {
        self.rolls_loops
    }

    fn reads_for_level_1(&self) -> bool {
        self.has_level_1
    }

    fn ignores_hidden_keys(&self) -> bool {
        !self.has_level_1
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Draw(value, noise) => self.values.push((value, noise.info())),
            Step::Forget(forgotten) => self.values.retain(|(value, _)| *value != forgotten),
            Step::Run(Stage { graph, inputs, outputs, .. }) => {
                for (&value, &id) in inputs.iter().zip(graph.inputs()) {
                    assert_eq!(self.value(value), graph.info(id));
                }
                let infos = graph.outputs().iter().map(|&id| graph.info(id).clone());
                self.values.extend(outputs.into_iter().zip(infos));
            }
            Step::Repeat(repeat) => self.repeat(*repeat)?,
        }
        Ok(())
    }

    fn read(&mut self, value: usize) -> Result<Tensor> {
        match self.turns {
            Some((counter, turns)) if counter == value => Ok(Tensor::from_slice([], &[turns])?),
            _ => self.tensor(&self.value(value).clone()),
        }
    }

    fn custom_outputs(&mut self, _: &Graph) -> Result<Option<Vec<TensorInfo>>> {
        Ok(None)
    }
}
