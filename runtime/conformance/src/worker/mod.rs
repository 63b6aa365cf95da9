//! The child process, which loads the plugin and runs the cases.

mod canary;
mod concurrency;
mod guarded;
mod lifecycle;
mod oracle;
mod pages;
mod process;
mod reference;
mod search;
mod subject;
mod trial;

use std::sync::mpsc;

use subject::BackendUnderTest;
use tenon::RuntimeBuilder;

use crate::generate::Catalogue;
use crate::protocol::{Outcome, Reply, Request, enter};
use crate::recipe::{Recipe, Scenario};
use crate::{Fault, vendor};

/// Why a case did not pass.
type CaseResult<T = ()> = Result<T, Outcome>;

fn fail<T>(fault: Fault, message: impl Into<String>) -> CaseResult<T> {
    Err(Outcome::Failed(fault, message.into()))
}

/// Serves a [`Check`](crate::Check) over standard input and output, until that is done.
///
/// `builder` sets up each runtime, with the backend's options and the number of threads. The
/// process ends by itself if the check's does.
pub fn serve(builder: &(dyn Fn() -> RuntimeBuilder + Sync)) {
    process::forgo_core_dumps();
    let (sender, requests) = mpsc::channel();
    // On a thread of its own, so that a plugin that hangs cannot keep an orphan alive.
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            serde_json::from_str::<Request>(&line).map(|request| sender.send(request)).ok();
        }
        process::end_at_once();
    });
    let Ok(Request::Start { plugin, cases }) = requests.recv() else { return };
    let started = vendor::read(&cases)
        .and_then(|cases| Ok((cases, BackendUnderTest::start(builder, &plugin)?)));
    let (mut catalogue, subject) = match started {
        Ok((cases, subject)) => (Catalogue::new(cases), subject),
        Err(error) => return Reply::Unusable(error.to_string()).send(),
    };
    catalogue.arithmetic = subject.summary.arithmetic;
    Reply::Started(subject.summary.clone()).send();
    for request in requests {
        let reply = match request {
            Request::Find { near, is_accepted, seed } => {
                let found = search::find(&subject, &catalogue, &near, is_accepted, seed);
                subject.unless_dead(found).map_or_else(Reply::Ended, Reply::Found)
            }
            Request::Run(recipe) => {
                let tried = subject.unless_dead(run(&subject, &catalogue, &recipe));
                Reply::Ended(tried.err().unwrap_or(Outcome::Passed))
            }
            Request::Start { .. } | Request::Stop => break,
        };
        reply.send();
    }
    enter("being destroyed");
    drop(subject);
    Reply::Ended(Outcome::Passed).send();
}

fn run(subject: &BackendUnderTest<'_>, catalogue: &Catalogue, recipe: &Recipe) -> CaseResult {
    let case = catalogue.case(recipe).map_err(Outcome::Skipped)?;
    enter("being asked what it supports");
    subject.accepts(&case.graph).map_err(Outcome::Skipped)?;
    match recipe.scenario {
        Scenario::Guarded => trial::run(subject, &case),
        Scenario::Concurrent => concurrency::run(subject, &case),
        scenario => lifecycle::run(scenario, subject, &case),
    }
}
