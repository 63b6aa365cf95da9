//! What all of a mock's objects share: its settings, its journal and its checks on the host.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::ThreadId;
use std::time::Duration;

use tenon_plugin::{Capabilities, Error, ErrorKind, Host, Options, Result, Setup, Sources};

pub struct Device {
    pub host: Host,
    pub options: Options,
    pub capabilities: Capabilities,
    pub running: Gauge,
    pub held: Gauge,
    pub next_ticket: AtomicU64,
    /// Those that have not been waited for.
    pub open_tickets: Mutex<HashSet<u64>>,
    journal: Option<File>,
    only_thread: Option<ThreadId>,
}

/// A quantity that the host has promised to keep below a limit.
pub struct Gauge {
    level: AtomicU64,
    limit: Option<u64>,
}

impl Gauge {
    pub fn raise(&self, by: u64) -> Result<()> {
        let level = self.level.fetch_add(by, Ordering::SeqCst) + by;
        match self.limit {
            Some(limit) if level > limit => {
                Err(Error::failed(format!("the host let {level} pass the limit {limit}")))
            }
            _ => Ok(()),
        }
    }

    pub fn lower(&self, by: u64) {
        self.level.fetch_sub(by, Ordering::SeqCst);
    }
}

impl Device {
    pub fn new(Setup { host, options, .. }: Setup, single_threaded: bool) -> Result<Self> {
        let capabilities = capabilities(&options)?;
        Ok(Self {
            running: Gauge { level: 0.into(), limit: capabilities.concurrent_runs.map(u64::from) },
            held: Gauge { level: 0.into(), limit: capabilities.memory_budget },
            next_ticket: 0.into(),
            open_tickets: Mutex::default(),
            journal: File::options().append(true).create(true).open(options.text("journal")?).ok(),
            only_thread: single_threaded.then(|| std::thread::current().id()),
            host,
            options,
            capabilities,
        })
    }

    pub fn text(&self, option: &str) -> &str {
        self.options.text(option).expect("a declared option")
    }

    /// Begins a call that can fail.
    pub fn enter(&self, call: &str, detail: impl Display) -> Result<()> {
        self.note(call, detail);
        self.check(call)
    }

    pub fn note(&self, call: &str, detail: impl Display) {
        if let Some(mut journal) = self.journal.as_ref() {
            let warning = if self.is_on_right_thread() { "" } else { " on the wrong thread" };
            let line = format!("{call} {detail}{warning}");
            journal.write_all(format!("{}\n", line.trim()).as_bytes()).expect("a writable journal");
        }
    }

    pub fn check(&self, call: &str) -> Result<()> {
        self.panic_if_told(call);
        assert!(self.is_on_right_thread(), "{call} is on the wrong thread");
        if self.has_file("unplugged") {
            Err(Error::new(ErrorKind::DeviceLost, "it is unplugged"))
        } else if self.text("fail_at") == call {
            let kind = match self.text("failure") {
                "busy" => ErrorKind::Busy,
                "full" => ErrorKind::OutOfMemory,
                _ => ErrorKind::Failed,
            };
            Err(Error::new(kind, format!("told to fail at {call}")))
        } else {
            Ok(())
        }
    }

    pub fn panic_if_told(&self, call: &str) {
        assert!(self.text("panic_at") != call, "told to panic at {call}");
    }

    /// Waits until the test removes the gate, or `check_cancelled` fails.
    pub fn pass_gate(&self, check_cancelled: impl Fn() -> Result<()>) -> Result<()> {
        while self.has_file("gate") {
            check_cancelled()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn has_file(&self, option: &str) -> bool {
        !self.text(option).is_empty() && Path::new(self.text(option)).exists()
    }

    fn is_on_right_thread(&self) -> bool {
        self.only_thread.is_none_or(|thread| thread == std::thread::current().id())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.note("destroy", "");
    }
}

fn capabilities(options: &Options) -> Result<Capabilities> {
    let sources = |name| {
        let (mut sources, choice) = (Sources::default(), options.text(name)?);
        sources.host_pointer = matches!(choice, "pointer" | "both");
        sources.file_descriptor = matches!(choice, "descriptor" | "both");
        Ok::<_, Error>(sources)
    };
    let mut capabilities = Capabilities::default();
    capabilities.tensor_handles = options.bool("handles")?;
    capabilities.sub_tensors = options.bool("sub_tensors")?;
    capabilities.imports = sources("imports")?;
    capabilities.exports = sources("exports")?;
    capabilities.compiles = options.text("compiler")? == "full";
    capabilities.queues = options.bool("queues")?;
    capabilities.fences = options.bool("fences")?;
    capabilities.all_or_nothing = options.bool("all_or_nothing")?;
    capabilities.concurrent_runs =
        Some(options.integer("concurrent_runs")? as u32).filter(|&limit| limit > 0);
    capabilities.memory_budget = Some(options.integer("budget")? as u64).filter(|&limit| limit > 0);
    capabilities.alignment = options.integer("alignment")? as u32;
    capabilities.over_read = options.integer("over_read")? as u32;
    capabilities.fingerprint = std::fs::read_to_string(options.text("driver")?).unwrap_or_default();
    capabilities.properties = vec![("chip".into(), options.text("target")?.into())];
    Ok(capabilities)
}
