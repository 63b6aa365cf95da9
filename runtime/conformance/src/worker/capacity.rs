//! Fills a backend's memory budget with networks, and empties it again.
//!
//! A full device must say that it is out of memory, and must keep its networks right. Whatever it
//! fails to free, of handles, workloads or networks, leaves room for fewer networks the next time.

use std::time::{Duration, Instant};

use tenon::Network;

use super::baseline::Baseline;
use super::subject::BackendUnderTest;
use super::{CaseResult, blame, fail, skip};
use crate::Fault;
use crate::generate::Case;
use crate::protocol::{Outcome, enter, enter_slow};

/// A device's memory is often the host's too, so a larger budget is not filled.
pub(super) const MOST_FILLED: u64 = 1 << 30;
const MOST_NETWORKS: usize = 2048;
/// For the first filling, which the others repeat.
const PATIENCE: Duration = Duration::from_secs(30);
const DOING: &str = "filling its memory budget with networks";

struct Filling<'a> {
    subject: &'a BackendUnderTest<'a>,
    case: &'a Case,
    baseline: Baseline<'a>,
    /// Networks that share their weights may never fill it.
    most: usize,
}

pub(super) fn run(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    let budget = subject.capabilities.memory_budget.unwrap_or(0);
    let budget = usize::try_from(budget).unwrap_or(usize::MAX);
    let most = budget.div_ceil(case.bytes().max(1)).saturating_mul(2);
    if most > MOST_NETWORKS {
        return skip("the case is too small to fill its memory budget");
    }
    let filling = Filling { subject, case, baseline: Baseline::new(subject, case)?, most };

    let networks = filling.fill(PATIENCE)?;
    for (turn, network) in (1..).zip(&networks) {
        const DOING: &str = "running while its memory is full";
        enter(DOING);
        blame(Fault::MemoryBudget, DOING, filling.baseline.ask(turn, network))?;
    }
    let first = networks.len();
    drop(networks);
    // One loss may be a pool or a cache that the first filling has left.
    let second = filling.fill(Duration::MAX)?.len();
    let third = if second < first { filling.fill(Duration::MAX)?.len() } else { second };
    if third < second || third == 0 {
        let counts = format!("{first} networks, then {second}, and then {third}");
        return fail(Fault::Leak, format!("its memory holds {counts}, though all were unloaded"));
    }
    Ok(())
}

impl Filling<'_> {
    /// As many networks as there is room for, each of which has run.
    fn fill(&self, patience: Duration) -> CaseResult<Vec<Network>> {
        let (start, mut networks) = (Instant::now(), Vec::new());
        while networks.len() < self.most {
            if start.elapsed() > patience {
                return skip("filling its memory budget takes too long");
            }
            enter_slow(DOING);
            let loaded = self.subject.load(&self.case.graph);
            match loaded.and_then(|it| self.baseline.ask(networks.len(), &it).map(|()| it)) {
                Err(Outcome::OutOfMemory(..)) => break,
                tried => networks.push(blame(Fault::MemoryBudget, DOING, tried)?),
            }
        }
        Ok(networks)
    }
}
