//! Runs a case three times, with every buffer between guards.

use std::sync::Arc;

use tenon::graph::{Constant, Graph, TensorId};
use tenon::{Network, Tensor, TensorView, TensorViewMut};

use super::guarded::{Fit, Guarded};
use super::oracle::Oracle;
use super::rebuild::with_constants;
use super::subject::BackendUnderTest;
use super::{CaseResult, fail, process};
use crate::generate::Case;
use crate::protocol::{Outcome, Reply, Stage, enter, enter_slow};
use crate::{Fault, numbers};

const RUNS: [(Fit, &str); 3] = [
    (Fit::Middle, "running"),
    (Fit::End, "running with each tensor just before an unreadable page"),
    (Fit::Start, "running with each tensor just after an unreadable page, and read-only inputs"),
];

/// A tensor that the backend may only read, and where the backend has it.
struct ReadOnlyTensor<'a> {
    name: &'a str,
    bytes: &'a [u8],
    memory: Arc<Guarded>,
}

pub(super) fn run(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    let oracles = [0, 1].map(|set| Oracle::new(subject, case, set));
    let (graph, constants) =
        with_guarded_constants(&case.graph).map_err(|error| Outcome::Skipped(error.to_string()))?;
    let network = match subject.load_watched(&graph) {
        // A constant index that is out of range may be noticed early.
        Err(Outcome::Failed(..)) if oracles[0].must_fail() => return Ok(()),
        loaded => loaded?,
    };
    check_untouched(&constants)?;
    for ((fit, doing), oracle) in RUNS.into_iter().zip(oracles.iter().cycle()) {
        let is_first = fit == Fit::Middle;
        Reply::Entering(Stage { doing: doing.into(), is_slow: false, is_fenced: !is_first }).send();
        let answer = run_guarded(subject, &network, &graph, &oracle.inputs, fit)?;
        check_untouched(&constants)?;
        if let Err(outcome) = oracle.judge(&answer) {
            return Err(explain(subject, &case.graph, oracle, is_first, outcome));
        }
    }
    enter("unloading");
    drop(network);
    if subject.watch.take_overrun() {
        return fail(Fault::OutOfBounds, "it wrote outside memory that the host allocated for it");
    }
    Ok(())
}

/// Tells a wrong result that comes of an earlier run, or of fusion, from one that is just wrong.
fn explain(
    subject: &BackendUnderTest<'_>,
    graph: &Graph,
    oracle: &Oracle<'_>,
    is_first: bool,
    outcome: Outcome,
) -> Outcome {
    let Outcome::Failed(Fault::WrongResult | Fault::Rounding, seen) = &outcome else {
        return outcome;
    };
    enter_slow("running the case again");
    if !is_first && subject.load(graph).and_then(|fresh| oracle.ask(&fresh)).is_ok() {
        let cause = "a first run gets this right, so it relies on what an earlier one left behind";
        return Outcome::Failed(Fault::StaleState, format!("{seen}; {cause}"));
    }
    if graph.layers().len() > 1 && oracle.is_right_layer_by_layer(subject) {
        return Outcome::Failed(Fault::Fusion, format!("{seen}; each layer alone is right"));
    }
    outcome
}

fn run_guarded(
    subject: &BackendUnderTest<'_>,
    network: &Network,
    graph: &Graph,
    inputs: &[Tensor],
    fit: Fit,
) -> CaseResult<tenon::Result<Vec<Tensor>>> {
    let capabilities = &subject.capabilities;
    // With less alignment than the backend asks for, the runtime would hand it copies.
    let wanted = (capabilities.alignment as usize).max(1);
    let alignment = |id: TensorId| graph.info(id).data_type().alignment().max(wanted);
    let name = |id: TensorId| &*graph.operand(id).name;
    let mut lent = Vec::new();
    for (&id, input) in graph.inputs().iter().zip(inputs) {
        let mut memory = Guarded::holding(input.bytes(), alignment(id), fit);
        if fit == Fit::Start {
            memory.seal();
        }
        lent.push(ReadOnlyTensor { name: name(id), bytes: input.bytes(), memory: memory.into() });
    }
    let room = |&id: &TensorId| Guarded::new(graph.info(id).byte_size(), alignment(id), fit);
    let mut outputs = Vec::from_iter(graph.outputs().iter().map(room));

    // SAFETY: this thread alone runs networks here.
    let is_poisoned = fit != Fit::Middle && unsafe { subject.watch.poison() };
    let outcome = run_into(network, graph, &lent, &mut outputs);
    if !process::has_usual_float_mode() {
        return fail(
            Fault::FloatMode,
            "after a run, the caller flushes subnormals or rounds otherwise",
        );
    }
    check_untouched(&lent)?;
    let ports = || graph.outputs().iter().zip(&outputs);
    ports().try_for_each(|(&id, memory)| check_guards(name(id), memory))?;
    if is_poisoned && outcome.is_ok() {
        // A backend that reads past the end of buffers always gets copies.
        let copies = lent.iter().map(|lent| (lent.name, lent.bytes));
        let mut copies =
            Vec::from_iter(copies.chain(ports().map(|(&id, y)| (name(id), y.as_ref()))));
        let gets_copies = capabilities.over_read > 0 && !capabilities.tensor_handles;
        copies.retain(|(_, bytes)| gets_copies && !bytes.is_empty());
        // SAFETY: as above.
        if let Some(trespass) = unsafe { subject.watch.trespass(&copies, wanted) } {
            return fail(Fault::OutOfBounds, trespass);
        }
    }
    let results = ports().map(|(&id, memory)| numbers::from_bytes(graph.info(id), memory.as_ref()));
    Ok(outcome.map(|()| results.collect()))
}

fn run_into(
    network: &Network,
    graph: &Graph,
    inputs: &[ReadOnlyTensor<'_>],
    outputs: &mut [Guarded],
) -> tenon::Result<()> {
    let (mut sources, mut destinations) = (Vec::new(), Vec::new());
    for (&id, input) in graph.inputs().iter().zip(inputs) {
        sources.push(TensorView::from_bytes(graph.info(id).clone(), (*input.memory).as_ref())?);
    }
    for (&id, output) in graph.outputs().iter().zip(outputs) {
        destinations.push(TensorViewMut::from_bytes(graph.info(id).clone(), output.bytes_mut())?);
    }
    network.run_into(&sources, &mut destinations)
}

fn check_guards(name: &str, memory: &Guarded) -> CaseResult {
    let failure = |place| fail(Fault::OutOfBounds, format!("it wrote up to {place} `{name}`"));
    memory.trespass().map_or(Ok(()), failure)
}

fn check_untouched(tensors: &[ReadOnlyTensor<'_>]) -> CaseResult {
    tensors.iter().try_for_each(|ReadOnlyTensor { name, bytes, memory }| {
        if (**memory).as_ref() != *bytes {
            return fail(
                Fault::ChangedInput,
                format!("it changed `{name}`, which it may only read"),
            );
        }
        check_guards(name, memory)
    })
}

/// A copy of the graph in which each constant ends at an unreadable page.
fn with_guarded_constants(graph: &Graph) -> tenon::graph::Result<(Graph, Vec<ReadOnlyTensor<'_>>)> {
    let mut lent = Vec::new();
    let copy = with_constants(graph, |operand, constant| {
        let (bytes, alignment) = (constant.bytes()?, operand.info.data_type().alignment());
        let memory = Arc::new(Guarded::holding(bytes, alignment, Fit::End));
        lent.push(ReadOnlyTensor { name: &operand.name, bytes, memory: memory.clone() });
        Ok(Constant::with_id(constant.id(), memory))
    })?;
    Ok((copy, lent))
}
