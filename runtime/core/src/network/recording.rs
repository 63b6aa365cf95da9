//! Specializes a model: answers the importer's calls, and records them as a trace.

use std::collections::HashMap;
use std::time::Instant;

use tenon_graph::{Constant, Graph, Tensor, TensorInfo};
use tenon_import::{Evaluator, Loop, Noise, Stage, Step};

use super::traces::{Event, LoopPlan, StagePlan, Trace, forget_early, need_data};
use super::{Loaded, Run};
use crate::budget::Budget;
use crate::cancel::Stop;
use crate::profile::PlanningClock;
use crate::simplify::ignores_hidden_keys;
use crate::{Error, Result};

/// What a turn of a rolled loop counts for against `run_work`, beside its layers. It stands for the
/// microsecond or so that the host takes, and makes a loop with an empty body reach the limit too.
const TURN_WORK: u64 = 4096;

/// The run whose data a specialization follows.
pub(super) struct LiveRun<'a, 'r> {
    pub run: &'a mut Run<'r>,
    /// The events of a known trace that the run has agreed with. The new trace begins alike.
    pub passed: &'a [Event],
}

/// Compiles the trace for these inputs. Without a run, it fails if the trace depends on data.
pub(super) fn record(
    network: &Loaded,
    infos: &[TensorInfo],
    stop: &Stop,
    live: Option<LiveRun<'_, '_>>,
    kept: bool,
) -> Result<Trace> {
    let mut recording = Recording::new(network, stop, live);
    let Stage { graph, inputs, outputs, .. } = network.model.specialize(infos, &mut recording)?;
    recording.compile_pending()?;
    let (compiler, Recording { mut budget, mut events, clock: _running, .. }) =
        (&network.compiler, recording);
    budget.charge_run(&graph)?;
    let executable = if need_data(&events) {
        compiler.compile_shared(graph, &mut budget)
    } else {
        compiler.compile(graph, &mut budget)
    }?;
    budget.charge_plan(&executable.plan)?;
    let shapes = infos.iter().map(|info| info.shape().into()).collect();
    let last = StagePlan { executable, inputs, outputs };
    forget_early(&mut events, &last);
    Ok(Trace { shapes, events, last, kept: kept.into() })
}

/// The only stage of a model whose shapes and branches do not depend on data, with its loops
/// unrolled, and before simplification. Also returns which of the stage's values are noise.
pub(super) fn unrolled(
    network: &Loaded,
    infos: &[TensorInfo],
) -> Result<(Stage, Vec<(usize, Noise)>)> {
    let mut recording = Recording::new(network, &network.compiler.options.stop, None);
    recording.rolls_loops = false;
    let stage = network.model.specialize(infos, &mut recording).map_err(|error| {
        match error.into() {
        Error::ShapesUnknown(_) => Error::ShapesUnknown(
            "the model's shapes or branches depend on its data, so it cannot be compiled ahead; \
             set `cache` to keep what backends compile".into(),
        ),
        error => error,
    }
    })?;
    recording.budget.charge_run(&stage.graph)?;
    // Any other step would have been followed by a read.
    let noise = recording.pending.into_iter().filter_map(|step| match step {
        Step::Draw(value, noise) => Some((value, noise)),
        _ => None,
    });
    Ok((stage, noise.collect()))
}

/// What the last stage gives for these inputs, if no shape or branch depends on data. It compiles
/// nothing.
pub(super) fn output_infos(network: &Loaded, infos: &[TensorInfo]) -> Result<Vec<TensorInfo>> {
    let mut recording = Recording::new(network, &network.compiler.options.stop, None);
    let graph = network.model.specialize(infos, &mut recording)?.graph;
    Ok(graph.outputs().iter().map(|&id| graph.info(id).clone()).collect())
}

/// The graph of each stage of a model whose shapes and branches do not depend on data, before
/// simplification.
pub(super) fn graphs(network: &Loaded, infos: &[TensorInfo]) -> Result<Vec<Graph>> {
    fn add(step: Step, graphs: &mut Vec<Graph>) {
        match step {
            Step::Run(stage) => graphs.push(stage.graph),
            Step::Repeat(repeat) => {
                graphs.extend(repeat.prologue.into_iter().map(|stage| stage.graph));
                repeat.body.into_iter().for_each(|step| add(step, graphs));
            }
            Step::Draw(..) | Step::Forget(_) => {}
        }
    }
    let mut recording = Recording::new(network, &network.compiler.options.stop, None);
    recording.blames_reader = true;
    let (last, mut graphs) = (network.model.specialize(infos, &mut recording)?, Vec::new());
    recording.pending.into_iter().for_each(|step| add(step, &mut graphs));
    graphs.push(last.graph);
    graphs.iter().try_for_each(|graph| recording.budget.charge_run(graph))?;
    Ok(graphs)
}

struct Recording<'a, 'l, 'r> {
    network: &'a Loaded,
    budget: Budget<'a>,
    clock: PlanningClock<'a>,
    live: Option<LiveRun<'l, 'r>>,
    rolls_loops: bool,
    /// Whether a lack of data is the fault of the node that needs it, and not the caller's.
    blames_reader: bool,
    events: Vec<Event>,
    /// The steps that follow `events`. They are compiled only once a value is read or the model
    /// ends, so a specialization that fails for lack of data has compiled nothing.
    pending: Vec<Step>,
    /// The size of each value that a stage has written and that has not been forgotten.
    sizes: HashMap<usize, usize>,
}

impl<'a, 'l, 'r> Recording<'a, 'l, 'r> {
    fn new(network: &'a Loaded, stop: &'a Stop, live: Option<LiveRun<'l, 'r>>) -> Self
    where
        'r: 'a,
    {
        let (budget, (events, pending, sizes)) = (network.budget(stop), Default::default());
        let recorder = live.as_ref().and_then(|live| live.run.context.recorder);
        let clock = PlanningClock::start(&network.planning_time, recorder);
        Self {
            network,
            budget,
            clock,
            live,
            rolls_loops: true,
            blames_reader: false,
            events,
            pending,
            sizes,
        }
    }

    fn compile_pending(&mut self) -> Result<()> {
        for step in std::mem::take(&mut self.pending) {
            let event = self.compile(step, 1)?;
            self.events.push(event);
        }
        Ok(())
    }

    /// `times` is how often a run is known to take the step.
    fn compile(&mut self, step: Step, times: u64) -> Result<Event> {
        Ok(match step {
            Step::Draw(value, noise) => Event::Draw(value, noise),
            Step::Run(stage) => Event::Run(self.compile_stage(stage)?),
            Step::Repeat(repeat) => Event::Repeat(self.compile_loop(*repeat, times)?.into()),
            Step::Forget(value) => {
                self.budget.refund_output(self.sizes.remove(&value).unwrap_or(0));
                Event::Forget(value)
            }
        })
    }

    fn compile_stage(&mut self, stage: Stage) -> Result<StagePlan> {
        let Stage { graph, inputs, outputs, importer_bytes, .. } = stage;
        self.budget.note_importer(importer_bytes);
        self.budget.charge_run(&graph)?;
        let sizes = graph.outputs().iter().map(|&id| graph.info(id).byte_size());
        self.sizes.extend(outputs.iter().copied().zip(sizes));
        let executable = self.network.compiler.compile_shared(graph, &mut self.budget)?;
        self.budget.charge_plan(&executable.plan)?;
        Ok(StagePlan { executable, inputs, outputs })
    }

    fn compile_loop(&mut self, repeat: Loop, times: u64) -> Result<LoopPlan> {
        let Loop { prologue, body, control } = repeat;
        // Turns that depend on data are counted as the run takes them.
        let turns = control.known_turns().unwrap_or(0);
        let turn_work = body.iter().map(work_of).fold(TURN_WORK, u64::saturating_add);
        let rows = control.scan_outputs.iter().map(|scan| scan.info.byte_size() as u64);
        let stacked = rows.fold(0, u64::saturating_add).saturating_mul(turns);
        let all_turns = turns.saturating_mul(times);
        self.budget.charge_loop(&control.name, turn_work.saturating_mul(all_turns), stacked)?;
        let prologue = prologue.into_iter().map(|stage| self.compile_stage(stage));
        let prologue = prologue.collect::<Result<_>>()?;
        let body = body.into_iter().map(|step| self.compile(step, all_turns));
        Ok(LoopPlan { prologue, body: body.collect::<Result<_>>()?, control, turn_work })
    }
}

/// The work of a step in a loop's body, with each element that passes through the host. An inner
/// loop counts its turns itself.
fn work_of(step: &Step) -> u64 {
    let of_stage = |Stage { graph, .. }: &Stage| {
        let outputs = graph.outputs().iter().map(|&id| graph.info(id).element_count() as u64);
        let layers = graph.layers().iter().map(|layer| graph.work_of(layer));
        layers.chain(outputs).fold(0, u64::saturating_add)
    };
    match step {
        Step::Draw(_, noise) => noise.info().element_count() as u64,
        Step::Run(stage) => of_stage(stage),
        Step::Repeat(repeat) => repeat.prologue.iter().map(of_stage).fold(0, u64::saturating_add),
        Step::Forget(_) => 0,
    }
}

fn no_data() -> Error {
    Error::ShapesUnknown(
        "the model's shapes or branches depend on its data, so it needs inputs to be planned"
            .into(),
    )
}

impl Evaluator for Recording<'_, '_, '_> {
    fn check_cancelled(&mut self) -> tenon_import::Result<()> {
        Ok(self.budget.stop.check()?)
    }

    fn check_loop(&mut self, start: Instant) -> tenon_import::Result<()> {
        Ok(self.budget.stop.check_loop(start)?)
    }

    fn fold(&mut self, graph: &Graph) -> tenon_import::Result<Vec<Constant>> {
        Ok(self.network.compiler.fold(graph, &mut self.budget)?)
    }

    fn rolls_loops(&self) -> bool {
        self.rolls_loops
    }

    fn reads_for_level_1(&self) -> bool {
        self.network.compiler.has_level_1_backend()
    }

    fn ignores_hidden_keys(&self) -> bool {
        let mut members = self.network.compiler.members.iter();
        members.all(|member| ignores_hidden_keys(member.backend.capabilities()))
    }

    fn take(&mut self, step: Step) -> tenon_import::Result<()> {
        self.pending.push(step);
        Ok(())
    }

    fn read(&mut self, value: usize) -> tenon_import::Result<Tensor> {
        if self.blames_reader {
            return Err(tenon_import::Error::Invalid(
                "its shapes or branches depend on data".into(),
            ));
        }
        if self.live.is_some() {
            self.compile_pending()?;
        }
        let LiveRun { run, passed } = self.live.as_mut().ok_or_else(no_data)?;
        let tensor = match passed.get(self.events.len()) {
            // The run may have forgotten this value since.
            Some(Event::Expect(_, seen)) => seen.view().to_tensor()?,
            _ => {
                self.clock.pause_for(|| run.follow(&self.events))?;
                run.done = self.events.len() + 1;
                run.bind(value)?.to_tensor()?
            }
        };
        self.events.push(Event::Expect(value, tensor.view().to_tensor()?));
        Ok(tensor)
    }

    fn custom_outputs(&mut self, graph: &Graph) -> tenon_import::Result<Option<Vec<TensorInfo>>> {
        Ok(self.network.compiler.custom_outputs(graph)?)
    }
}
