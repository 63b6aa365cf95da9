//! Finds or makes the plan for a run's inputs, running any earlier stages on the way. `traces`
//! defines the terms.

use std::sync::Arc;

use tenon_graph::TensorInfo;

use super::recording::{self, LiveRun};
use super::traces::{Event, Trace, need_data};
use super::{Loaded, Run, ports};
use crate::cancel::Stop;
use crate::{Error, Result};

/// Runs every stage but the last. Follows cached traces for as long as the data matches one, then
/// makes a new trace. With `prepares`, the trace is never evicted.
pub(super) fn advance(network: &Loaded, run: &mut Run<'_>, prepares: bool) -> Result<Arc<Trace>> {
    let (inputs, stop) = (run.inputs, run.context.stop);
    let shapes = || inputs.iter().map(|input| input.info().shape());
    let mut known = network.traces.find(|trace| trace.has_shapes(shapes()));
    // The trace that the run has left. It keeps the stages that have run alive, so that tracing anew
    // finds them compiled.
    let mut left = None;
    while let Some(trace) = known {
        let Some(value) = run.follow(&trace.events)? else {
            if prepares {
                trace.keep();
            }
            return Ok(trace);
        };
        let (found, done) = (run.bind(value)?, run.done);
        let found = found.bytes()?;
        known = network.traces.find(|other| {
            let history = trace.expectations(done - 1).chain([found]);
            other.has_shapes(shapes()) && other.expectations(done).eq(history)
        });
        left = Some(trace);
    }
    if !prepares && !network.compiler.options.compile_in_runs {
        let described: Vec<_> = inputs.iter().map(|input| ports::bare(input.info())).collect();
        return Err(Error::NotPrepared(described.join(", ")));
    }
    let (ports, states) = (network.model.inputs(), &inputs[network.model.inputs().len()..]);
    let infos = ports.iter().zip(shapes()).map(|(port, shape)| port.info(shape));
    let infos: Vec<_> = infos.chain(states.iter().map(|state| state.info().clone())).collect();
    let passed: &[Event] = left.as_ref().map_or(&[], |trace| &trace.events[..run.done - 1]);
    let trace = trace(network, &infos, stop, Some(LiveRun { run, passed }), prepares)?;
    // No expectation is left among these events, since the importer has read all that it needs.
    run.follow(&trace.events)?;
    Ok(trace)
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

fn trace(
    network: &Loaded,
    infos: &[TensorInfo],
    stop: &Stop,
    run: Option<LiveRun<'_, '_>>,
    kept: bool,
) -> Result<Arc<Trace>> {
    let made = recording::record(network, infos, stop, run, kept);
    let made = made.map(|trace| network.traces.insert(trace));
    // Do this after a failure too, or folded constants would pile up with each refused shape.
    network.compiler.end_specialization();
    made.inspect(|_| network.compiler.steering.warn_of_idle_rules())
}
