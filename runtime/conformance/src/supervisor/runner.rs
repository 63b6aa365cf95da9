//! Runs single cases, in as many child processes as it takes.

use std::time::{Duration, Instant};

use super::Check;
use super::child::Child;
use super::shrink::shrink;
use crate::generate::Catalogue;
use crate::protocol::{Introduction, Outcome, Quest, Reply, Request};
use crate::recipe::{Recipe, Scenario};
use crate::{Backend, Error, Failure, Fault, Result};

const SHRINKING_TIME: Duration = Duration::from_secs(20);
/// Each smaller case that still hangs costs a whole time limit.
const MOST_HANGS_IN_SHRINKING: usize = 2;
/// Any device has memory for a case of this many bytes.
const SMALL: usize = 1 << 18;

pub(super) struct Runner<'a> {
    pub backend: Backend,
    /// The scenarios that do not apply to the backend, and why not.
    pub exemptions: Vec<(Scenario, String)>,
    pub catalogue: Catalogue,
    /// What the latest cases have left untried, and why.
    pub omissions: Vec<(String, String)>,
    pub start: Instant,
    deadline: Option<Instant>,
    /// How much of the budget is left for shrinking.
    shrinking_time: Duration,
    check: &'a Check,
    child: Option<Child<'a>>,
}

impl<'a> Runner<'a> {
    pub fn start(check: &'a Check, mut catalogue: Catalogue, start: Instant) -> Result<Self> {
        let deadline = start.checked_add(check.budget).filter(|_| !check.budget.is_zero());
        let (child, Introduction { backend, exemptions }) = Child::start(check, deadline)?;
        catalogue.arithmetic = backend.arithmetic;
        Ok(Self {
            backend,
            exemptions,
            catalogue,
            omissions: Vec::new(),
            start,
            deadline,
            shrinking_time: deadline.map_or(Duration::MAX, |_| check.budget / 3),
            check,
            child: Some(child),
        })
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// A case that the backend accepts, or else how the search ended, and at which case.
    pub fn find(&mut self, quest: Quest) -> Result<Recipe, (Recipe, Outcome)> {
        let near = quest.near.clone();
        match self.request(&Request::Find(quest)) {
            (Reply::Found(recipe), _) => Ok(recipe),
            (reply, asked) => Err((asked.unwrap_or(near), outcome(reply))),
        }
    }

    /// Never [`Outcome::OutOfMemory`]: a new process tells what that means.
    pub fn run(&mut self, recipe: &Recipe) -> Outcome {
        let mut run = || outcome(self.request(&Request::Run(recipe.clone())).0);
        let seen = match run() {
            Outcome::OutOfMemory(_, seen) => seen,
            other => return other,
        };
        match run() {
            Outcome::Passed => {
                let cause = "a new instance has room, so earlier cases have left memory behind";
                Outcome::Failed(Fault::Leak, format!("{seen}; {cause}"))
            }
            Outcome::OutOfMemory(fault, seen) => match self.catalogue.case(recipe) {
                Ok(case) if case.bytes() > SMALL => Outcome::Skipped(seen),
                _ => Outcome::Failed(fault, seen),
            },
            other => other,
        }
    }

    /// How the backend takes being destroyed, unless it is gone already.
    pub fn stop(&mut self) -> Option<Outcome> {
        self.child.take().map(Child::stop)
    }

    fn request(&mut self, request: &Request) -> (Reply, Option<Recipe>) {
        let start = || Child::start(self.check, self.deadline).map(|(child, _)| child);
        let mut child = match self.child.take().map_or_else(start, Ok) {
            Ok(child) => child,
            Err(Error::Budget) => return (Reply::Ended(Outcome::OutOfTime), None),
            Err(error) => {
                return (Reply::Unusable(format!("it does not start again: {error}")), None);
            }
        };
        let (reply, asked) = (child.request(request), child.asked.take());
        self.omissions.append(&mut child.omissions);
        // After any other fault, the process cannot be trusted.
        let is_sound = match &reply {
            Reply::Ended(Outcome::Failed(fault, _)) => matches!(
                fault,
                Fault::WrongResult | Fault::Rounding | Fault::BiasedRounding | Fault::Fusion
            ),
            Reply::Ended(Outcome::OutOfMemory(..) | Outcome::OutOfTime) => false,
            _ => true,
        };
        self.child = is_sound.then_some(child);
        (reply, asked)
    }

    /// The report of a failure as it was seen.
    pub fn describe(
        &self,
        group: usize,
        recipe: &Recipe,
        fault: Fault,
        message: String,
    ) -> Failure {
        let layers = self.catalogue.case(recipe).map(|case| case.describe()).unwrap_or_default();
        Failure { group, fault, message, case: Some(recipe.to_string()), layers, reproduced: None }
    }

    /// The report of the smallest case that fails in the same way.
    pub fn reduce(
        &mut self,
        group: usize,
        recipe: &Recipe,
        fault: Fault,
        mut message: String,
    ) -> Failure {
        let (mut hangs, mut reproduced) = (0, None);
        self.child = None;
        let start = Instant::now();
        let mut deadline = start + SHRINKING_TIME.min(self.shrinking_time / 4);
        let mut tried = std::collections::HashSet::new();
        let mut messages = std::collections::HashMap::new();
        let mut fails = |candidate: &Recipe| {
            let is_late = Instant::now() > deadline || self.is_out_of_time();
            if is_late || hangs == MOST_HANGS_IN_SHRINKING {
                return None;
            }
            let made = self.catalogue.case(candidate).ok()?.recipe;
            match tried.insert(made.clone()).then(|| self.run(&made))? {
                Outcome::Failed(seen, text) if seen == fault => {
                    if fault == Fault::Hang {
                        (hangs, deadline) = (hangs + 1, deadline + self.check.timeout);
                    }
                    reproduced.get_or_insert(true);
                    messages.insert(made.clone(), text);
                    Some(made)
                }
                Outcome::OutOfTime => None,
                _ => {
                    reproduced.get_or_insert(false);
                    None
                }
            }
        };
        if fault != Fault::Hang {
            fails(recipe);
        }
        // These need a large case, and each try takes long.
        let is_kept =
            matches!(recipe.scenario, Scenario::Fences | Scenario::Leaks | Scenario::Budget);
        let smallest = if is_kept { recipe.clone() } else { shrink(recipe.clone(), fails) };
        self.shrinking_time = self.shrinking_time.saturating_sub(start.elapsed());
        self.omissions.clear();
        if let Some(text) = messages.remove(&smallest) {
            message = text;
        }
        let reproduced = reproduced.filter(|_| fault != Fault::Hang);
        Failure { reproduced, ..self.describe(group, &smallest, fault, message) }
    }
}

fn outcome(reply: Reply) -> Outcome {
    match reply {
        Reply::Ended(outcome) => outcome,
        Reply::Unusable(reason) => Outcome::Failed(Fault::Lifecycle, reason),
        other => Outcome::Failed(Fault::Crash, format!("the child process answered {other:?}")),
    }
}
