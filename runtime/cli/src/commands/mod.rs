//! One module for each subcommand.

mod backends;
mod bench;
pub mod check;
mod compile;
pub mod completions;
pub mod diff;
mod inspect;
pub mod new;
mod plan;
mod run;
pub mod tune;

use std::fmt;

use anyhow::Result;

use crate::arguments::Command;

/// Carries out a command, and returns what goes to standard output.
pub fn execute(command: &Command) -> Result<String> {
    match command {
        Command::Backends(arguments) => backends::execute(arguments),
        Command::Inspect(arguments) => inspect::execute(arguments),
        Command::Plan(arguments) => plan::execute(arguments),
        Command::Run(arguments) => run::execute(arguments),
        Command::Bench(arguments) => bench::execute(arguments),
        Command::Compile(arguments) => compile::execute(arguments),
        Command::Tune(arguments) => tune::execute(arguments),
        Command::Diff(arguments) => diff::execute(arguments),
        Command::Check(arguments) => check::execute(arguments),
        Command::CheckWorker(arguments) => check::serve(arguments),
        Command::New(arguments) => new::execute(arguments),
        Command::Completions(arguments) => completions::execute(arguments),
    }
}

/// The error of a command that did its work and found a fault. Its results are still printed.
#[derive(Debug)]
pub struct Verdict {
    pub results: String,
    pub complaint: String,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.complaint)
    }
}

impl std::error::Error for Verdict {}
