//! Finds or makes the plan for a run's inputs, running any earlier stages on the way. `traces`
//! defines the terms.

use std::collections::HashMap;
use std::sync::Arc;

use tenon_graph::{Constant, Graph, Tensor, TensorId, TensorInfo};
use tenon_import::{Evaluator, Noise, Stage};

use super::noise::RunSeed;
use super::traces::{Event, StagePlan, Trace, need_data};
use super::{Loaded, ports};
use crate::budget::Budget;
use crate::cancel::Stop;
use crate::execute::{Binding, Bindings, RunContext};
use crate::profile::PlanningClock;
use crate::{Error, Result};

/// A run in which only the last stage is left.
pub(super) struct Progress {
    pub trace: Arc<Trace>,
    pub values: Values,
}

/// A run's random tensors (*noise*) and the outputs of its stages so far, by value number. The
/// lowest numbers belong to the run's inputs.
#[derive(Default)]
pub(super) struct Values(HashMap<usize, Tensor>);

impl Values {
    pub fn run(
        &self,
        stage: &StagePlan,
        inputs: &[Binding<'_>],
        outputs: &[Binding<'_>],
        context: RunContext<'_>,
    ) -> Result<()> {
        let mut ports = Bindings::new();
        for &value in &stage.inputs {
            ports.push(self.bind(value, inputs)?);
        }
        ports.extend(outputs.iter().copied());
        stage.executable.run(&ports, context)
    }

    pub fn run_to_tensors(
        &self,
        stage: &StagePlan,
        inputs: &[Binding<'_>],
        context: RunContext<'_>,
    ) -> Result<Vec<Tensor>> {
        let graph = stage.executable.graph();
        let allocate = |&id: &TensorId| Tensor::zeros(graph.info(id).clone());
        let mut outputs = graph.outputs().iter().map(allocate).collect::<Result<Vec<_>, _>>()?;
        self.run(
            stage,
            inputs,
            &Bindings::from_iter(outputs.iter_mut().map(Binding::write_tensor)),
            context,
        )?;
        Ok(outputs)
    }

    fn run_keeping(
        &mut self,
        stage: &StagePlan,
        inputs: &[Binding<'_>],
        context: RunContext<'_>,
    ) -> Result<()> {
        let outputs = self.run_to_tensors(stage, inputs, context)?;
        self.0.extend(stage.outputs.iter().copied().zip(outputs));
        Ok(())
    }

    fn draw(&mut self, value: usize, noise: &Noise, seed: RunSeed) -> Result<()> {
        self.0.insert(value, seed.draw(value, noise)?);
        Ok(())
    }

    pub fn bind<'a>(&'a self, value: usize, inputs: &[Binding<'a>]) -> Result<Binding<'a>> {
        let binding =
            inputs.get(value).copied().or_else(|| self.0.get(&value).map(Binding::read_tensor));
        binding.ok_or_else(|| {
            Error::Binding(format!("the plan reads value {value}, which this run lacks"))
        })
    }
}

/// Runs every stage but the last. Follows cached traces for as long as the data matches one, then
/// makes a new trace. With `prepares`, the trace is never evicted.
pub(super) fn advance(
    network: &Loaded,
    inputs: &[Binding<'_>],
    context: RunContext<'_>,
    seed: RunSeed,
    prepares: bool,
) -> Result<Progress> {
    let shapes = || inputs.iter().map(|input| input.info().shape());
    let (mut values, mut done) = (Values::default(), 0);
    let mut known = network.traces.find(|trace| trace.has_shapes(shapes()));
    // Keeps the stages that have run alive, so that tracing anew finds them compiled.
    let mut _left = None;
    while let Some(trace) = known {
        known = match trace.events.get(done) {
            None => {
                if prepares {
                    trace.keep();
                }
                return Ok(Progress { trace, values });
            }
            Some(Event::Draw(value, noise)) => {
                values.draw(*value, noise, seed).map(|()| Some(trace.clone()))?
            }
            Some(Event::Run(stage)) => {
                values.run_keeping(stage, inputs, context).map(|()| Some(trace.clone()))?
            }
            Some(Event::Expect(value, expected)) => {
                match values.bind(*value, inputs)?.to_tensor()? {
                    found if found.bytes() == expected.bytes() => Some(trace.clone()),
                    found => network.traces.find(|other| {
                        let history = trace.expectations(done).chain([found.bytes()]);
                        other.has_shapes(shapes()) && other.expectations(done + 1).eq(history)
                    }),
                }
            }
        };
        (done, _left) = (done + 1, Some(trace));
    }
    if !prepares && !network.compiler.options.compile_in_runs {
        let described: Vec<_> = inputs.iter().map(|input| ports::bare(input.info())).collect();
        return Err(Error::NotPrepared(described.join(", ")));
    }
    let (ports, states) = (network.model.inputs(), &inputs[network.model.inputs().len()..]);
    let infos = ports.iter().zip(shapes()).map(|(port, shape)| port.info(shape));
    let infos: Vec<_> = infos.chain(states.iter().map(|state| state.info().clone())).collect();
    let run = Some(LiveRun { inputs, context, seed, values: &mut values, done });
    Ok(Progress { trace: trace(network, &infos, context.stop, run, prepares)?, values })
}

/// The trace for these inputs, if it needs no data. With `keeps`, the trace is never evicted.
pub(super) fn prepare(network: &Loaded, infos: &[TensorInfo], keeps: bool) -> Result<Arc<Trace>> {
    let suits = |trace: &Trace| {
        !need_data(&trace.events) && trace.has_shapes(infos.iter().map(TensorInfo::shape))
    };
    match network.traces.find(suits) {
        Some(trace) if keeps => Ok(trace).inspect(|trace| trace.keep()),
        Some(trace) => Ok(trace),
        None => trace(network, infos, &network.compiler.options.stop, None, keeps),
    }
}

/// The only stage of a model whose shapes and branches do not depend on data, before
/// simplification. Also returns which of the stage's values are noise.
pub(super) fn specialize(
    network: &Loaded,
    infos: &[TensorInfo],
) -> Result<(Stage, Vec<(usize, Noise)>)> {
    let budget = network.budget(&network.compiler.options.stop);
    let clock = PlanningClock::start(&network.planning_time, None);
    let mut tracing = Tracing { network, budget, clock, run: None, events: Vec::new() };
    let stage = network.model.specialize(infos, &mut tracing)?;
    tracing.budget.charge_run(&stage.graph)?;
    let noise = tracing.events.into_iter().filter_map(|event| match event {
        Event::Draw(value, noise) => Some((value, noise)),
        Event::Run(_) | Event::Expect(..) => None,
    });
    Ok((stage, noise.collect()))
}

fn trace(
    network: &Loaded,
    infos: &[TensorInfo],
    stop: &Stop,
    run: Option<LiveRun<'_>>,
    kept: bool,
) -> Result<Arc<Trace>> {
    let made = make_trace(network, infos, stop, run, kept).map(|it| network.traces.insert(it));
    // Do this after a failure too, or folded constants would pile up with each refused shape.
    network.compiler.end_specialization();
    made
}

fn make_trace(
    network: &Loaded,
    infos: &[TensorInfo],
    stop: &Stop,
    run: Option<LiveRun<'_>>,
    kept: bool,
) -> Result<Trace> {
    let recorder = run.as_ref().and_then(|run| run.context.recorder);
    let clock = PlanningClock::start(&network.planning_time, recorder);
    let mut tracing =
        Tracing { network, budget: network.budget(stop), clock, run, events: Vec::new() };
    let Stage { graph, inputs, outputs, .. } = network.model.specialize(infos, &mut tracing)?;
    let (compiler, Tracing { mut budget, events, clock: _clock, .. }) =
        (&network.compiler, tracing);
    budget.charge_run(&graph)?;
    let executable = if need_data(&events) {
        compiler.compile_shared(graph, &mut budget)
    } else {
        compiler.compile(graph, &mut budget)
    }?;
    budget.charge_plan(&executable.plan)?;
    let shapes = infos.iter().map(|info| info.shape().into()).collect();
    let last = StagePlan { executable, inputs, outputs };
    Ok(Trace { shapes, events, last, kept: kept.into() })
}

/// Answers the importer's calls during a specialization, and records them as events.
struct Tracing<'a, 'r> {
    network: &'a Loaded,
    budget: Budget<'a>,
    clock: PlanningClock<'a>,
    run: Option<LiveRun<'r>>,
    events: Vec<Event>,
}

struct LiveRun<'a> {
    inputs: &'a [Binding<'a>],
    context: RunContext<'a>,
    seed: RunSeed,
    values: &'a mut Values,
    /// How many events have happened already, while a known trace was being followed.
    done: usize,
}

fn no_data() -> Error {
    Error::ShapesUnknown(
        "the model's shapes or branches depend on its data, so it needs inputs to be planned"
            .into(),
    )
}

impl Evaluator for Tracing<'_, '_> {
    fn check_cancelled(&mut self) -> tenon_import::Result<()> {
        Ok(self.budget.stop.check()?)
    }

    fn fold(&mut self, graph: &Graph) -> tenon_import::Result<Vec<Constant>> {
        Ok(self.network.compiler.fold(graph, &mut self.budget)?)
    }

    fn run(&mut self, stage: Stage) -> tenon_import::Result<()> {
        let run = self.run.as_mut().ok_or_else(no_data)?;
        self.budget.note_importer(stage.importer_bytes);
        self.budget.charge_run(&stage.graph)?;
        let executable = self.network.compiler.compile_shared(stage.graph, &mut self.budget)?;
        self.budget.charge_plan(&executable.plan)?;
        let stage = StagePlan { executable, inputs: stage.inputs, outputs: stage.outputs };
        if self.events.len() >= run.done {
            self.clock.pause_for(|| run.values.run_keeping(&stage, run.inputs, run.context))?;
        }
        self.events.push(Event::Run(stage));
        Ok(())
    }

    fn read(&mut self, value: usize) -> tenon_import::Result<Tensor> {
        let run = self.run.as_ref().ok_or_else(no_data)?;
        let tensor = run.values.bind(value, run.inputs)?.to_tensor()?;
        self.events.push(Event::Expect(value, tensor.view().to_tensor()?));
        Ok(tensor)
    }

    fn draw(&mut self, value: usize, noise: Noise) -> tenon_import::Result<()> {
        if let Some(run) = self.run.as_mut().filter(|run| self.events.len() >= run.done) {
            run.values.draw(value, &noise, run.seed)?;
        }
        self.events.push(Event::Draw(value, noise));
        Ok(())
    }

    fn custom_outputs(&mut self, graph: &Graph) -> tenon_import::Result<Option<Vec<TensorInfo>>> {
        Ok(self.network.compiler.custom_outputs(graph)?)
    }
}
