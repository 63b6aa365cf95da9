//! Puts a case among other backends' layers, so that its tensors are exported, imported or nested.

use tenon::graph::layers::{Cast, Concat};
use tenon::graph::{Graph, GraphBuilder, Result, TensorId};
use tenon::{Runtime, Selector, Tensor};

use super::baseline::{self, Baseline};
use super::rebuild::add_inputs;
use super::subject::{BackendUnderTest, not_loaded};
use super::{CaseResult, blame, skip};
use crate::generate::Case;
use crate::protocol::{enter, enter_slow};
use crate::{Fault, numbers};

/// The name of the layers that another backend runs.
const NEIGHBOUR: &str = "neighbour";
const REFERENCE: &str = "CpuRef";
const RUNS: usize = 4;
/// How many copies of a case write into one tensor.
const PIECES: usize = 3;

pub(super) fn exports(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    let baseline = Baseline::new(subject, case)?;
    if subject.capabilities.exports.host_pointer {
        let doing = "reading a result through the pointer that it exports";
        blame(Fault::Export, doing, beside_host(subject, case, &baseline, doing))?;
    }
    #[cfg(unix)]
    if subject.capabilities.exports.file_descriptor {
        use super::peer::{ID, Peer};

        let doing = "reading a result through the descriptor that it exports";
        enter_slow("starting another instance");
        let (runtime, before) = (subject.another(|it| it.register::<Peer>())?, Peer::imports());
        blame(Fault::Export, doing, beside((&runtime, ID), subject, case, &baseline, doing))?;
        if Peer::imports() == before {
            crate::protocol::omit("exporting a descriptor", "it declines, so the host copies");
        }
    }
    Ok(())
}

/// Runs the case between layers on the host, whose memory it shares in whichever way it can.
pub(super) fn beside_host(
    subject: &BackendUnderTest<'_>,
    case: &Case,
    baseline: &Baseline<'_>,
    doing: &str,
) -> CaseResult {
    beside((&subject.runtime, REFERENCE), subject, case, baseline, doing)
}

fn beside(
    (runtime, neighbour): (&Runtime, &str),
    subject: &BackendUnderTest<'_>,
    case: &Case,
    baseline: &Baseline<'_>,
    doing: &str,
) -> CaseResult {
    let graph = between_copies(&case.graph).or_else(|error| skip(error.to_string()))?;
    let options = subject.options(&graph).pin(Selector::Name(NEIGHBOUR.into()), neighbour);
    enter_slow("compiling");
    let network = runtime.load_with(graph, &options).or_else(not_loaded)?;
    enter(doing);
    (0..RUNS).try_for_each(|turn| baseline.ask(turn, &network))
}

/// `graph`, with a layer that only copies before each input and after each output.
fn between_copies(graph: &Graph) -> Result<Graph> {
    let copy = |builder: &mut GraphBuilder, ids: Vec<TensorId>| {
        let copy = |id| {
            let info = builder.info(id).clone();
            Ok(builder.name_layers(NEIGHBOUR).add_declared(Cast::new(), &[id], vec![info])?[0])
        };
        ids.into_iter().map(copy).collect::<Result<Vec<_>>>()
    };
    let mut builder = GraphBuilder::new();
    let inputs = add_inputs(&mut builder, graph)?;
    let inputs = copy(&mut builder, inputs)?;
    let outputs = builder.inline(graph, &inputs)?;
    let outputs = copy(&mut builder, outputs)?;
    builder.finish(&outputs)
}

/// Has several copies of the case write into sub-tensors of one tensor, and reads them both ways.
pub(super) fn sub_tensors(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    const DOING: &str = "writing results into sub-tensors of one tensor";
    let &[output] = case.graph.outputs() else { return skip("the case has several outputs") };
    let (baseline, info) = (Baseline::new(subject, case)?, case.graph.info(output));
    let graph = joined(&case.graph).or_else(|error| skip(error.to_string()))?;
    let options = subject.options(&graph).pin(Selector::Name(NEIGHBOUR.into()), REFERENCE);
    enter_slow("compiling");
    let network = blame(Fault::SubTensor, DOING, subject.load_with(&graph, &options))?;
    if !network.plan().is_ok_and(|plan| plan.subgraphs().last().is_some_and(|it| it.is_view)) {
        return skip("no case has results whose size is a multiple of its alignment");
    }
    enter(DOING);
    for turn in 0..RUNS {
        let inputs = (turn..turn + PIECES).flat_map(|turn| baseline.inputs(turn).iter().cloned());
        let judged = match baseline::run(&network, &Vec::from_iter(inputs)) {
            Ok(outputs) => {
                let pieces = outputs[0].bytes().chunks(info.byte_size().max(1));
                let pieces = pieces.map(|bytes| numbers::from_bytes(info, bytes));
                let judge = |(turn, piece): (usize, Tensor)| baseline.judge(turn, &Ok(vec![piece]));
                (turn..).zip(pieces).chain([(turn + 1, outputs[1].clone())]).try_for_each(judge)
            }
            failed => baseline.judge(turn, &failed),
        };
        blame(Fault::SubTensor, DOING, judged)?;
    }
    Ok(())
}

/// Copies of `graph` side by side. The outputs are all their results in one, and the second alone.
fn joined(graph: &Graph) -> Result<Graph> {
    let (mut builder, mut pieces) = (GraphBuilder::new(), Vec::new());
    for _ in 0..PIECES {
        let inputs = add_inputs(&mut builder, graph)?;
        pieces.extend(builder.inline(graph, &inputs)?);
    }
    let whole = builder.name_layers(NEIGHBOUR).add(Concat::new().axis(0), &pieces)?;
    builder.finish(&[whole, pieces[1]])
}
