//! Finds the helper program, and starts it.

use std::env::consts::EXE_SUFFIX;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::helper::{is_helper, may_be_helper};
use super::protocol::MARKER;
use super::{Process, Spawn, os};
use crate::discovery::own_file;
use crate::{Error, Result};

const CALL_LIMIT: Duration = Duration::from_secs(60);
/// The limit for opening or unloading a library. It is shorter, since nothing is compiled then.
const LIBRARY_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct Launcher {
    program: PathBuf,
    arguments: Vec<OsString>,
    limits: Limits,
    spawn: Spawn,
}

/// How long a plugin may take before it counts as hung.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub call: Duration,
    pub library: Duration,
}

impl Launcher {
    pub fn new(
        named: Option<PathBuf>,
        arguments: Vec<OsString>,
        timeout: Option<Duration>,
        spawn: Spawn,
    ) -> Result<Self> {
        // A helper that starts helpers would spawn copies of itself without end.
        if is_helper() {
            return Err(Error::Setting(
                "this program was started as a helper; call tenon::helper_main() first in main"
                    .into(),
            ));
        }
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Error::Setting("the timeout of isolation must be more than zero".into()));
        }
        let program = named.or_else(find).ok_or_else(|| {
            Error::Setting(
                "isolation needs a helper program: name the `tenon` command as the helper, \
                 or call tenon::helper_main() first in main"
                    .into(),
            )
        })?;
        // A restart may come after the working directory has changed. A bare name is for PATH.
        let has_folder = program.components().count() > 1;
        let program = std::path::absolute(&program).ok().filter(|_| has_folder).unwrap_or(program);
        let limits = Limits {
            call: timeout.unwrap_or(CALL_LIMIT),
            library: timeout.unwrap_or(LIBRARY_LIMIT),
        };
        Ok(Self { program, arguments, limits, spawn })
    }

    /// A helper that has answered the greeting, and has opened nothing yet.
    pub(super) fn launch(&self, plugin: String) -> Result<Process> {
        let start = || {
            let (orders, theirs) = os::pipe()?;
            let mut command = Command::new(&self.program);
            // Send the plugin's stdout to stderr, since the host's stdout may carry results.
            command.args(&self.arguments).arg(MARKER).stdout(std::io::stderr());
            std::io::Result::Ok(Process::new(
                (self.spawn)(command, theirs)?,
                orders,
                plugin,
                self.limits,
            ))
        };
        let program = self.program.display();
        let process = start().map_err(|error| {
            Error::System(format!("cannot start the helper {program}: {error}"))
        })?;
        process.greet().map_err(|why| {
            Error::Setting(format!("{program} cannot be the helper for isolation: {why}"))
        })?;
        Ok(process)
    }
}

/// This very program, or the command that is installed with this library.
fn find() -> Option<PathBuf> {
    if may_be_helper() {
        return std::env::current_exe().ok();
    }
    let (folder, name) = (own_file()?.parent()?, format!("tenon{EXE_SUFFIX}"));
    let beside = folder.join(&name);
    let installed = folder.parent().map(|root| root.join("bin").join(&name));
    [beside].into_iter().chain(installed).find(|program| program.is_file())
}
