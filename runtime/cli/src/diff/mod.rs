//! Finds where a backend's results differ from those of the reference, `CpuRef`, on a real model.
//!
//! The reference computes every tensor. Each layer, and then each group of layers (a *run of
//! layers*), is given the reference's inputs, so an error shows only where it is made. A *turn* is
//! one execution of a stage, which in a loop has many.

mod alone;
mod drift;
mod stage;
mod together;

use anyhow::Result;
use indicatif::ProgressBar;
use tenon::{LoadOptions, Model, Pass, Plan, PlannedStage, Runtime, Tensor};

use self::stage::Stage;
use crate::inputs::views;

pub const REFERENCE: &str = "CpuRef";
/// A stage that runs more often, as in a loop, is examined on this many turns, evenly spread.
const MAX_TURNS: usize = 8;

pub struct Subject<'a> {
    pub runtime: &'a Runtime,
    /// The backends under test, in the order of preference.
    pub backends: Vec<String>,
    /// How the user steers placement, with no shapes.
    pub options: LoadOptions,
    /// The simplifications that are switched off.
    pub passes: Vec<Pass>,
    /// For the noise of random operators, so that a finding can be repeated.
    pub seed: u64,
    pub progress: ProgressBar,
}

#[derive(Default)]
pub struct Findings {
    /// Every layer of every stage, in the order of a run.
    pub layers: Vec<LayerFinding>,
    /// How many stretches of several layers were compared.
    pub stretches: usize,
    /// The first stretch that is wrong although each of its layers is right.
    pub fused: Option<FusedFault>,
}

pub struct LayerFinding {
    pub name: String,
    pub kind: &'static str,
    pub stage: usize,
    pub backend: String,
    /// In stored units. Absent if the layer was not compared.
    pub error: Option<f64>,
    /// The greatest finite magnitude in the reference's outputs, in the same units.
    pub peak: f64,
    pub is_quantized: bool,
    /// The mean signed error of a quantized layer that was compared, in steps.
    pub bias: Option<f64>,
    pub outcome: Outcome,
}

#[derive(PartialEq)]
pub enum Outcome {
    Right,
    Wrong(String),
    Skipped(&'static str),
    /// No backend under test got it.
    OnReference,
}

pub struct FusedFault {
    /// Indices into the findings' layers. The set is minimal: without any one layer, the rest pass.
    pub layers: Vec<usize>,
    pub problem: String,
}

/// A model with state is run `steps` times, each from the state that the reference left.
pub fn examine(
    subject: &Subject,
    model: &Model,
    inputs: &[Tensor],
    steps: usize,
) -> Result<Findings> {
    subject.progress.set_message("Running the reference");
    let mut findings = Findings::default();
    for (number, (plan, turns)) in stages(subject, model, inputs, steps)?.into_iter().enumerate() {
        if plan.layers().is_empty() {
            continue;
        }
        let plan = subject.with_equal_forms(plan.graph())?;
        let mut stage = Stage::new(subject, &plan, spread(turns))?;
        let first = findings.layers.len();
        for layer in 0..plan.layers().len() {
            findings.layers.push(alone::examine(&mut stage, layer, number)?);
            if stage.is_lost.get() {
                break;
            }
        }
        if findings.fused.is_none() && !stage.is_lost.get() {
            let (stretches, fault) = together::examine(&stage, &findings.layers[first..])?;
            findings.stretches += stretches;
            findings.fused = fault.map(|FusedFault { layers, problem }| FusedFault {
                layers: layers.iter().map(|layer| first + layer).collect(),
                problem,
            });
        }
        if stage.is_lost.get() {
            tracing::warn!("the backend is lost, so the rest of the model is not tested");
            break;
        }
    }
    Ok(findings)
}

/// The inputs of a stage, each time that it ran.
type Turns = Vec<Vec<Tensor>>;

/// Each stage that the reference passes through.
fn stages(
    subject: &Subject,
    model: &Model,
    inputs: &[Tensor],
    steps: usize,
) -> Result<Vec<(Plan, Turns)>> {
    let options = LoadOptions::new()
        .seed(subject.seed)
        .disable_passes(subject.passes.clone())
        .backends(subject.reference_first());
    let options = options.input_shapes(inputs.iter().map(|input| input.info().shape()));
    let network = subject.runtime.load_with(model.clone(), &options)?;
    let (mut found, mut session) = (Vec::<(Plan, Turns)>::new(), network.session());
    for step in 0..if model.states().is_empty() { 1 } else { steps } {
        if step > 0 {
            session.run(&views(inputs))?;
        }
        for PlannedStage { plan, inputs: given, .. } in session.stages_for(&views(inputs))? {
            match found.iter_mut().find(|(known, _)| std::ptr::eq(known.graph(), plan.graph())) {
                Some((_, turns)) => turns.push(given),
                None => found.push((plan, vec![given])),
            }
        }
    }
    Ok(found)
}

/// At most `MAX_TURNS` of `turns`, evenly spread, including the first and the last.
fn spread(mut turns: Turns) -> Turns {
    turns.dedup();
    let (last, count) = (turns.len() - 1, turns.len().min(MAX_TURNS));
    (0..count).map(|pick| std::mem::take(&mut turns[pick * last / (count - 1).max(1)])).collect()
}
