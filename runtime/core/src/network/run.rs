//! One run on its way through a trace's events.

use tenon_graph::{Limits, Tensor};

use super::Loaded;
use super::noise::RunSeed;
use super::traces::{Event, StagePlan};
use super::values::{Buffer, ValuePool, Values};
use crate::execute::{Binding, Bindings, RunContext};
use crate::{Plan, Result};

/// One stage of a run, with what it is given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PlannedStage {
    /// What the stage computes, and where.
    pub plan: Plan,
    /// One for each input of the plan's graph.
    pub inputs: Vec<Tensor>,
}

pub(super) struct Run<'a> {
    /// The model's inputs and states, which are the values with the lowest numbers.
    pub inputs: &'a [Binding<'a>],
    pub context: RunContext<'a>,
    pub limits: &'a Limits,
    pub values: Values,
    /// How many of its trace's events have happened.
    pub done: usize,
    /// How many turns its rolled loops have begun, and what those count for against `run_work`.
    pub turns: u64,
    pub turns_work: u64,
    /// How many of those turns belong to loops whose end depends on data.
    pub data_turns: u64,
    /// The stages that have run, if the caller wants them.
    pub watched: Option<Vec<PlannedStage>>,
    seed: RunSeed,
    pool: &'a ValuePool,
    /// Whether `values` has come from the pool. Most models have no events, and never touch it.
    has_borrowed: bool,
}

impl<'a> Run<'a> {
    pub fn new(
        network: &'a Loaded,
        inputs: &'a [Binding<'a>],
        context: RunContext<'a>,
        seed: RunSeed,
    ) -> Self {
        Self {
            inputs,
            context,
            limits: network.model.limits(),
            values: Values::default(),
            done: 0,
            turns: 0,
            turns_work: 0,
            data_turns: 0,
            watched: None,
            seed,
            pool: &network.values,
            has_borrowed: false,
        }
    }

    /// Takes the events that have not happened yet. Stops after an expectation that does not hold,
    /// and gives the value that differs.
    pub fn follow(&mut self, events: &[Event]) -> Result<Option<usize>> {
        while let Some(event) = events.get(self.done) {
            if !std::mem::replace(&mut self.has_borrowed, true) {
                self.values = self.pool.take();
            }
            self.done += 1;
            if let Event::Expect(value, expected) = event
                && self.bind(*value)?.bytes()? != expected.bytes()
            {
                return Ok(Some(*value));
            }
            self.take(event, 0)?;
        }
        Ok(None)
    }

    /// `turn` is 0 outside of rolled loops, and inside them is different in every turn.
    pub fn take(&mut self, event: &Event, turn: u64) -> Result<()> {
        match event {
            Event::Draw(value, noise) => {
                let mut buffer = self.values.renew(*value, &noise.info())?;
                let floats = bytemuck::cast_slice_mut(buffer.bytes_mut());
                self.seed.draw(*value, turn, noise, floats)?;
                self.values.insert(*value, buffer);
            }
            Event::Run(stage) => self.run_keeping(stage)?,
            Event::Repeat(repeat) => self.repeat(repeat)?,
            Event::Forget(value) => self.values.forget(*value),
            Event::Expect(..) => {}
        }
        Ok(())
    }

    pub fn bind(&self, value: usize) -> Result<Binding<'_>> {
        match self.inputs.get(value) {
            Some(input) => Ok(*input),
            None => self.values.get(value).map(Buffer::read),
        }
    }

    /// Returns the outputs that follow those in `outputs`.
    pub fn run_into(&self, stage: &StagePlan, outputs: &[Binding<'_>]) -> Result<Vec<Tensor>> {
        let count = stage.executable.graph().outputs().len();
        let mut rest = stage.allocate_outputs(outputs.len().min(count)..count)?;
        self.run_stage(
            stage,
            outputs.iter().copied().chain(rest.iter_mut().map(Binding::write_tensor)),
        )?;
        Ok(rest)
    }

    /// Runs a stage whose outputs are values.
    pub fn run_keeping(&mut self, stage: &StagePlan) -> Result<()> {
        self.watch(stage)?;
        let (graph, mut outputs) =
            (stage.executable.graph(), std::mem::take(&mut self.values.outputs));
        for (&value, &id) in stage.outputs.iter().zip(graph.outputs()) {
            outputs.push(self.values.renew(value, graph.info(id))?);
        }
        self.run_stage(stage, outputs.iter_mut().map(Buffer::write))?;
        for (&value, buffer) in stage.outputs.iter().zip(outputs.drain(..)) {
            self.values.insert(value, buffer);
        }
        self.values.outputs = outputs;
        Ok(())
    }

    /// Notes that `stage` is about to run, if the caller wants to know.
    pub fn watch(&mut self, stage: &StagePlan) -> Result<()> {
        if let Some(mut watched) = self.watched.take() {
            let inputs = stage.inputs.iter().map(|&value| self.bind(value)?.to_tensor());
            let (plan, inputs) = (stage.executable.plan.clone(), inputs.collect::<Result<_>>()?);
            watched.push(PlannedStage { plan, inputs });
            self.watched = Some(watched);
        }
        Ok(())
    }

    fn run_stage<'b>(
        &'b self,
        stage: &StagePlan,
        outputs: impl Iterator<Item = Binding<'b>>,
    ) -> Result<()> {
        let mut ports = Bindings::new();
        for &value in &stage.inputs {
            ports.push(self.bind(value)?);
        }
        ports.extend(outputs);
        stage.executable.run(&ports, self.context)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if self.has_borrowed {
            self.pool.give_back(std::mem::take(&mut self.values));
        }
    }
}
