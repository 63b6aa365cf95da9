//! Runs one network on several threads at once, while another thread loads and unloads.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use tenon::{Network, Tensor};

use super::oracle::Oracle;
use super::subject::BackendUnderTest;
use super::{CaseResult, join, skip};
use crate::Fault;
use crate::generate::Case;
use crate::protocol::{Outcome, enter, enter_slow};

const THREADS: u64 = 4;
/// A backend that declares more runs at once gets more threads, up to this.
const MOST_THREADS: u64 = 64;
const RUNS: usize = 24;
/// Runs that are this slow overlap anyway, so a few are enough.
const ENOUGH: Duration = Duration::from_millis(20);
const LEAST_RUNS: usize = 3;

pub(super) fn run(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    let oracles = Vec::from_iter((0..THREADS).map(|set| Oracle::new(subject, case, set)));
    if oracles.iter().any(Oracle::must_fail) {
        return skip("its runs must fail");
    }
    enter_slow("compiling");
    let network = subject.load(&case.graph)?;
    enter("running");
    let mut answers = Vec::new();
    for oracle in &oracles {
        let answer = oracle.put_to(&network);
        oracle.judge(&answer)?;
        answers.push(answer.unwrap_or_default());
    }

    enter("running and loading on several threads at once");
    let declared = subject.capabilities.concurrent_runs.map_or(0, u64::from);
    let threads = declared.clamp(THREADS, MOST_THREADS) as usize;
    let start = Barrier::new(threads + 1);
    let outcome = thread::scope(|scope| {
        let (network, start) = (&network, &start);
        let tasks = oracles.iter().zip(&answers).cycle().take(threads);
        let runners = Vec::from_iter(tasks.map(|(oracle, alone)| {
            scope.spawn(move || {
                start.wait();
                let began = Instant::now();
                let mut runs =
                    (0..RUNS).take_while(|&run| run < LEAST_RUNS || began.elapsed() < ENOUGH);
                runs.try_for_each(|_| ask_again(oracle, network, alone))
            })
        }));
        start.wait();
        let other = subject.load(&case.graph);
        let loaded = other.and_then(|other| ask_again(&oracles[0], &other, &answers[0]));
        runners.into_iter().map(join).fold(loaded, Result::and)
    });
    outcome.map_err(|outcome| match outcome {
        Outcome::Failed(_, seen) => {
            Outcome::Failed(Fault::Race, format!("{seen}; one run at a time is right"))
        }
        other => other,
    })
}

/// Judging takes longer than running, and would keep the runs apart.
fn ask_again(oracle: &Oracle<'_>, network: &Network, alone: &[Tensor]) -> CaseResult {
    let answer = oracle.put_to(network);
    if answer.as_ref().is_ok_and(|answer| answer == alone) { Ok(()) } else { oracle.judge(&answer) }
}
