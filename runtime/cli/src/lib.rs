//! The `tenon` command: a thin front over the runtime.
//!
//! The library is here for the executable and the Python wheel, and promises nothing: any release
//! may change it.
//!
//! Status 0 is success, 1 an error and 2 bad usage. Results go to standard output; logs, progress
//! and errors go to standard error.

#![deny(unsafe_code)]

mod arguments;
mod commands;
mod deviation;
mod diff;
mod files;
mod inputs;
mod naming;
mod numbers;
mod opened;
mod probes;
mod progress;
mod report;
mod saved;
mod session;
mod step;
mod streams;

use std::ffi::OsString;
use std::io;
use std::sync::OnceLock;

use anyhow::Result;
use clap::Parser;
use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format;

use crate::commands::{Arguments, Command, Verdict};
use crate::report::names;
pub use crate::report::text::visible_lines;
use crate::streams::{note, print};

/// The words that start this command again, for a child process. Inside a Python wheel they are
/// not the current executable.
static THIS_PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// Runs the command, and gives its exit status. `arguments` begin with the program's name, and
/// `this_program` is the command line that starts the same command again.
pub fn main(arguments: Vec<OsString>, this_program: Vec<OsString>) -> u8 {
    tenon::helper_main();
    THIS_PROGRAM.get_or_init(|| this_program);
    let Arguments { command, verbose, wide } = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    names::keep_whole(wide);
    start_logging(verbose);
    match carry_out(&command) {
        Ok(()) => 0,
        Err(error) => {
            let message = visible_lines(&names::shortened_in_message(&format!("{error:#}")));
            note(&format!("error: {message}\n"));
            1
        }
    }
}

fn carry_out(command: &Command) -> Result<()> {
    let outcome = commands::execute(command);
    match &outcome {
        Ok(results) => print(results)?,
        Err(error) => error.downcast_ref().map_or(Ok(()), |it: &Verdict| print(&it.results))?,
    }
    outcome.map(drop)
}

fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => Level::WARN,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Escape control characters, since messages quote names from models and plugins.
    let fields = format::debug_fn(|writer, field, value| {
        let value = visible_lines(&names::shortened_in_message(&format!("{value:?}")));
        match field.name() {
            "message" => write!(writer, "{value}"),
            name => write!(writer, "{name}={value}"),
        }
    });
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level);
    let logger = logger.fmt_fields(fields.delimited(" ")).without_time().with_target(false);
    // It would report a failed write with `eprintln!`, which then panics.
    let logger = logger.log_internal_errors(false);
    // A program that embeds the command may have a logger already.
    let _ = logger.try_init();
}
