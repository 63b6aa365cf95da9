//! Submits a chain's layers one by one, each with the one before as its fence.
//!
//! The layers are large, so the later ones are submitted while the first is still at work. A queue
//! that starts them early, or in another order, makes them read the previous run's tensors.

use std::thread;

use tenon::Tensor;

use super::baseline::{self, Baseline};
use super::subject::BackendUnderTest;
use super::{CaseResult, blame, fail, join, skip};
use crate::generate::Case;
use crate::protocol::{enter, enter_slow};
use crate::{Fault, numbers};

const RUNS: usize = 4;
/// Other runs keep the queue busy, so that a run's submissions wait in it together.
const THREADS: usize = 3;

pub(super) fn run(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    const DOING: &str = "running subgraphs with only fences between them";
    enter_slow("compiling");
    let options = subject.options(&case.graph).layer_by_layer();
    // The host waits for each subgraph whose results are watched.
    let waited = subject.load_with(&case.graph, &options.clone().on_tensor(|_, _, _| ()))?;
    let baseline = Baseline::from(&waited, subject, case)?;
    drop(waited);

    enter_slow("compiling");
    let fenced = subject.load_with(&case.graph, &options)?;
    let plan = fenced.plan().or_else(|error| skip(error.to_string()))?;
    if plan.subgraphs().iter().filter(|subgraph| !subgraph.is_view).count() < 2 {
        return skip("it accepts no chain of two layers that run");
    }
    let take_turns = |first: usize| {
        (first..first + RUNS).try_for_each(|turn| {
            enter(DOING);
            let answer = baseline::run(&fenced, baseline.inputs(turn));
            if let Ok(outputs) = &answer {
                outputs.iter().zip(baseline.outputs(turn)).try_for_each(|(a, b)| compare(a, b))?;
            }
            baseline.judge(turn, &answer)
        })
    };
    blame(Fault::Fence, DOING, take_turns(0))?;
    let crowded = thread::scope(|scope| {
        let runners = Vec::from_iter((0..THREADS).map(|it| scope.spawn(move || take_turns(it))));
        runners.into_iter().map(join).fold(Ok(()), Result::and)
    });
    blame(Fault::Fence, &format!("{DOING}, on several threads"), crowded)
}

/// Finds a difference that no order of arithmetic explains. The reference would take long to.
fn compare(found: &Tensor, waited: &Tensor) -> CaseResult {
    if found == waited {
        return Ok(());
    }
    let [found, waited] = [found, waited].map(|tensor| numbers::stored(&tensor.view()));
    let limit = numbers::peak(&waited) / 4.0;
    match found.iter().zip(&waited).filter(|(a, b)| numbers::distance(**a, **b) > limit).count() {
        0 => Ok(()),
        wrong => {
            let count = found.len();
            fail(
                Fault::Fence,
                format!("{wrong} of {count} results are not what they are when the host waits"),
            )
        }
    }
}
