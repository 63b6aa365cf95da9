//! Opens and specializes a file without a backend, under limits that keep every attempt short.

use fastrand::Rng;
use tenon_graph::{Constant, DataType, Graph, Limit, Limits, Tensor, TensorInfo};
use tenon_import::{
    Count, Dimension, Error, Evaluator, ImportOptions, Loop, Model, Port, Result, Stage, Step,
};

/// Whatever the importer asks to have computed is made up: at random, or else all ones.
pub fn attempt(file: Vec<u8>, random: Option<Rng>) -> Result<Stage> {
    // Nothing runs, so tensors may be as large as makes arithmetic overflow.
    let limits = Limits::new()
        .with(Limit::TensorBytes, u64::MAX)
        .with(Limit::TotalBytes, 4 << 20)
        .with(Limit::FoldingWork, 4 << 20)
        .with(Limit::Layers, 1000)
        .with(Limit::LoopIterations, 40);
    within(limits, file, random)
}

/// Asserts that the file is refused in the name of `limit`, which is set to `most`.
#[track_caller]
pub fn assert_exceeds(file: &[u8], limit: Limit, most: u64) {
    let error = within(Limits::new().with(limit, most), file.into(), None).map(drop).unwrap_err();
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
    within(Limits::new().with(limit, needed), file.into(), None).unwrap();
    assert_exceeds(file, limit, needed - 1);
}

fn within(limits: Limits, file: Vec<u8>, random: Option<Rng>) -> Result<Stage> {
    let mut options = ImportOptions::default();
    options.limits = limits;
    let model = Model::from_bytes(file, &options)?;
    let mut inventor = Inventor { random, values: Vec::new() };
    let mut inputs = Vec::from_iter(model.inputs().iter().map(|port| inventor.input(port)));
    inputs.extend(model.states().iter().map(|state| state.info().clone()));
    inventor.values.extend(inputs.iter().cloned().enumerate());
    model.specialize(&inputs, &mut inventor)
}

struct Inventor {
    random: Option<Rng>,
    /// The inputs, and the outputs of the stages so far.
    values: Vec<(usize, TensorInfo)>,
}

impl Inventor {
    fn number(&mut self) -> i64 {
        const NUMBERS: [i64; 12] = [0, 0, 1, 1, 1, 2, 2, 3, 4, -1, i32::MAX as i64, i64::MAX];
        self.random.as_mut().and_then(|random| random.choice(NUMBERS)).unwrap_or(1)
    }

    fn input(&mut self, port: &Port) -> TensorInfo {
        let Some(dimensions) = &port.dimensions else {
            let shape = (0..self.number() % 5).map(|_| self.number() as usize);
            return port.info(&Vec::from_iter(shape));
        };
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => *size,
            Dimension::Variable { .. } => self.number() as usize,
        };
        port.info(&Vec::from_iter(dimensions.iter().map(size)))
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
        // Made-up turns could not agree with the rows of the scan outputs.
        let (Count::Fixed(turns), None) = (control.count, control.turns) else {
            return Err(Error::Invalid("the turns cannot be made up".into()));
        };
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

    /// The tests of limits are about unrolling, and damaged files should try rolling too.
    fn rolls_loops(&self) -> bool {
        self.random.is_some()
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
        self.tensor(&self.value(value).clone())
    }

    fn custom_outputs(&mut self, _: &Graph) -> Result<Option<Vec<TensorInfo>>> {
        Ok(None)
    }
}
