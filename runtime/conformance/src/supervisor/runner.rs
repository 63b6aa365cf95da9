//! Runs single cases, in as many child processes as it takes.

use std::time::{Duration, Instant};

use super::Check;
use super::child::Child;
use super::shrink::shrink;
use crate::generate::Catalogue;
use crate::protocol::{Outcome, Reply, Request};
use crate::recipe::Recipe;
use crate::{Backend, Failure, Fault, Result};

const SHRINKING_TIME: Duration = Duration::from_secs(20);
/// Each smaller case that still hangs costs a whole time limit.
const MOST_HANGS_IN_SHRINKING: usize = 2;

pub(super) struct Runner<'a> {
    pub backend: Backend,
    check: &'a Check,
    catalogue: Catalogue,
    child: Option<Child<'a>>,
}

impl<'a> Runner<'a> {
    pub fn start(check: &'a Check, mut catalogue: Catalogue) -> Result<Self> {
        let (child, backend) = Child::start(check)?;
        catalogue.arithmetic = backend.arithmetic;
        Ok(Self { backend, check, catalogue, child: Some(child) })
    }

    /// A case in the cell of `near` that the backend accepts, or else how the search ended.
    pub fn find(
        &mut self,
        near: &Recipe,
        is_accepted: bool,
        seed: u64,
    ) -> (Recipe, Option<Outcome>) {
        match self.request(&Request::Find { near: near.clone(), is_accepted, seed }) {
            (Reply::Found(recipe), _) => (recipe, None),
            (reply, asked) => (asked.unwrap_or_else(|| near.clone()), Some(outcome(reply))),
        }
    }

    pub fn run(&mut self, recipe: &Recipe) -> Outcome {
        outcome(self.request(&Request::Run(recipe.clone())).0)
    }

    /// How the backend takes being destroyed, unless it is gone already.
    pub fn stop(&mut self) -> Option<Outcome> {
        self.child.take().map(Child::stop)
    }

    fn request(&mut self, request: &Request) -> (Reply, Option<Recipe>) {
        let started = self.child.take().map_or_else(|| Child::start(self.check).map(|it| it.0), Ok);
        let mut child = match started {
            Ok(child) => child,
            Err(error) => {
                return (Reply::Unusable(format!("it does not start again: {error}")), None);
            }
        };
        let (reply, asked) = (child.request(request), child.asked.take());
        // After any other fault, the process cannot be trusted.
        let is_sound = match &reply {
            Reply::Ended(Outcome::Failed(fault, _)) => {
                matches!(fault, Fault::WrongResult | Fault::Rounding | Fault::Fusion)
            }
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
        let mut deadline = Instant::now() + SHRINKING_TIME;
        let mut tried = std::collections::HashSet::new();
        let mut messages = std::collections::HashMap::new();
        let mut fails = |candidate: &Recipe| {
            if Instant::now() > deadline || hangs == MOST_HANGS_IN_SHRINKING {
                return None;
            }
            let made = self.catalogue.case(candidate).ok()?.recipe;
            match tried.insert(made.clone()).then(|| self.run(&made))? {
                Outcome::Failed(seen, text) if seen == fault => {
                    if fault == Fault::Hang {
                        (hangs, deadline) = (hangs + 1, deadline + self.check.timeout);
                    }
                    messages.insert(made.clone(), text);
                    Some(made)
                }
                _ => None,
            }
        };
        if fault != Fault::Hang {
            reproduced = Some(fails(recipe).is_some());
        }
        let smallest = shrink(recipe.clone(), fails);
        if let Some(text) = messages.remove(&smallest) {
            message = text;
        }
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
