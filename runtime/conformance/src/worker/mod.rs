//! The child process, which loads the plugin and runs the cases.

mod baseline;
mod canary;
mod capacity;
mod concurrency;
mod enlarge;
mod fences;
mod guarded;
mod handover;
mod imports;
mod leaks;
mod lifecycle;
mod oracle;
mod pages;
#[cfg(unix)]
mod peer;
mod process;
mod rebuild;
mod search;
mod subject;
mod trial;

use std::sync::mpsc;
use std::thread::ScopedJoinHandle;

use subject::BackendUnderTest;
use tenon::RuntimeBuilder;

use crate::generate::Catalogue;
use crate::protocol::{Introduction, Outcome, Reply, Request, enter};
use crate::recipe::{Recipe, Scenario};
use crate::{Fault, vendor};

/// Why a case did not pass.
type CaseResult<T = ()> = Result<T, Outcome>;

fn fail<T>(fault: Fault, message: impl Into<String>) -> CaseResult<T> {
    Err(Outcome::Failed(fault, message.into()))
}

fn skip<T>(reason: impl Into<String>) -> CaseResult<T> {
    Err(Outcome::Skipped(reason.into()))
}

/// The case is right on its own, so whatever goes wrong while `doing` this is such a `fault`.
fn blame<T>(fault: Fault, doing: &str, tried: CaseResult<T>) -> CaseResult<T> {
    tried.map_err(|outcome| match outcome {
        Outcome::Failed(_, seen) => Outcome::Failed(fault, format!("{doing}: {seen}")),
        other => other,
    })
}

/// Waits for a thread, and passes on its panic, which must not count as a pass.
fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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
    let exempt = |scenario: Scenario| Some((scenario, subject.exemption(scenario)?.into()));
    let exemptions = Scenario::LIFECYCLE.into_iter().filter_map(exempt).collect();
    Reply::Started(Introduction { backend: subject.summary.clone(), exemptions }).send();
    for request in requests {
        let reply = match request {
            Request::Find(quest) => {
                let found = search::find(&subject, &catalogue, &quest);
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
    if let Some(reason) = subject.exemption(recipe.scenario) {
        return skip(reason);
    }
    let case = catalogue.case(recipe).map_err(Outcome::Skipped)?;
    enter("being asked what it supports");
    subject.accepts(&case.graph).map_err(Outcome::Skipped)?;
    match recipe.scenario {
        Scenario::Guarded => trial::run(subject, &case),
        Scenario::Concurrent => concurrency::run(subject, &case),
        Scenario::Fences => fences::run(subject, &case),
        Scenario::Imports => imports::run(subject, &case),
        Scenario::Exports => handover::exports(subject, &case),
        Scenario::SubTensors => handover::sub_tensors(subject, &case),
        Scenario::Leaks => leaks::run(subject, &case),
        Scenario::Budget => capacity::run(subject, &case),
        scenario => lifecycle::run(scenario, subject, &case),
    }
}
