//! The `tenon` executable.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    let this_program = env::current_exe().map_or_else(|_| "tenon".into(), Into::into);
    tenon_cli::main(env::args_os().collect(), vec![this_program]).into()
}
