//! The subcommands, each in a module with its own flags.

mod backends;
mod bench;
mod check;
mod compile;
mod completions;
mod diff;
mod inspect;
mod new;
mod plan;
mod run;
mod tune;

use std::fmt;

use anyhow::Result;
use clap::{ArgAction, Parser, Subcommand};

/// Runs TFLite and ONNX models on backends that are plugins.
#[derive(Parser)]
#[command(name = "tenon", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Log more to standard error; repeat for still more
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    pub verbose: u8,
    /// Show long names whole in tables and messages
    #[arg(long, global = true, display_order = 100)]
    pub wide: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the backends, the folders searched and everything skipped
    Backends(backends::BackendsArguments),
    /// Show a model's inputs, outputs, layers and sizes
    Inspect(inspect::InspectArguments),
    /// Show which backend gets which layers, and why the others refused
    Plan(plan::PlanArguments),
    /// Run a model once
    Run(run::RunArguments),
    /// Time whole inferences
    Bench(bench::BenchArguments),
    /// Compile a model ahead of time, into a file that runs in its place
    Compile(compile::CompileArguments),
    /// Time placements on this machine, and save the best for --tuned
    Tune(tune::TuneArguments),
    /// Find the first layer at which a backend leaves CpuRef
    Diff(diff::DiffArguments),
    /// Hold a plugin against CpuRef: the conformance suite
    Check(check::CheckArguments),
    /// The child process of `check`
    #[command(hide = true)]
    CheckWorker(check::WorkerArguments),
    /// Write a small working backend, to build your own from
    New(new::NewArguments),
    /// Print a shell's completion script
    Completions(completions::CompletionsArguments),
}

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
