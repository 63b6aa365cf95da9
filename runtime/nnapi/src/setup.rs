//! The one runtime of the process, and its settings, which come from the environment.

use std::sync::{LazyLock, OnceLock};

use tenon::{Limits, LoadOptions, Runtime, Scope, Settings};
use tracing::level_filters::LevelFilter;

use crate::device::Device;
use crate::error::{Result, Status, bail, ensure};

const VARIABLE: &str = "TENON_NNAPI_OPTIONS";

pub struct Setup {
    pub runtime: Runtime,
    /// With the usable backends of the setting `backends`, if that is given.
    pub load: LoadOptions,
    pub limits: Limits,
    requested: Option<Vec<String>>,
    devices: OnceLock<Vec<Device>>,
}

/// What the variable says. It is read once, at the first call that needs it.
static OPTIONS: LazyLock<Result<Options>> = LazyLock::new(|| {
    let options = Options::read().map_err(|error| error.about(VARIABLE));
    let level = options.as_ref().map_or(LevelFilter::WARN, |options| options.log);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time();
    // The subscriber is this library's own. A Rust program that links the library keeps its own.
    let _ = tracing::subscriber::set_global_default(log.with_max_level(level).finish());
    options
});

struct Options {
    log: LevelFilter,
    settings: Vec<(String, String)>,
}

impl Options {
    fn read() -> Result<Self> {
        let text = std::env::var_os(VARIABLE).unwrap_or_default();
        let Some(words) = text.to_str().and_then(shlex::split) else {
            bail!("it must be UTF-8, and its quotes must be closed");
        };
        let mut options = Self { log: LevelFilter::WARN, settings: Vec::new() };
        for word in words {
            match word.split_once('=') {
                Some(("log", level)) => {
                    options.log = level.parse().map_err(|why| Status::BadData.because(why))?;
                }
                Some((name, value)) => options.settings.push((name.into(), value.into())),
                None => bail!("`{word}` is no NAME=VALUE"),
            }
        }
        Ok(options)
    }
}

/// Sends what follows to standard error, at the level that the variable gives.
pub fn start_log() {
    LazyLock::force(&OPTIONS);
}

impl Setup {
    /// Whatever keeps the runtime from starting leaves the process without devices.
    pub fn get() -> Result<&'static Self> {
        static SETUP: LazyLock<Result<Setup>> = LazyLock::new(Setup::new);
        SETUP.as_ref().map_err(|error| Status::UnavailableDevice.because(error))
    }

    fn new() -> Result<Self> {
        let given = OPTIONS.as_ref().map_err(Clone::clone)?.settings.iter().cloned();
        let settings = Settings::within(&[Scope::Runtime, Scope::Network]).set_all(given);
        let settings = settings.map_err(|error| Status::BadData.because(error).about(VARIABLE))?;
        let (requested, is_strict) = (settings.backends().map(Vec::from), settings.is_strict());
        let runtime = settings.runtime.build()?;
        let requested = requested.map(|ids| usable(&runtime, ids, is_strict)).transpose()?;
        let load = requested.iter().fold(settings.load, LoadOptions::backends);
        // When new shapes come, it is too late for the client to choose other devices.
        let (load, limits) = (load.last_resort(true), settings.import.limits);
        Ok(Self { runtime, load, limits, requested, devices: OnceLock::new() })
    }

    /// In the order of preference. Backends that are used only when named are started for this.
    pub fn devices(&self) -> &[Device] {
        self.devices.get_or_init(|| match &self.requested {
            Some(ids) => {
                ids.iter().flat_map(|id| self.runtime.backend(id)).map(Device::new).collect()
            }
            None => {
                self.runtime.warn_of_missing_backends();
                self.runtime.backends().map(Device::new).collect()
            }
        })
    }

    /// The backends of a compilation that names no devices.
    pub fn default_backends(&self) -> Vec<String> {
        let defaults = || self.runtime.default_backends().map(|it| it.id.clone()).collect();
        self.requested.clone().unwrap_or_else(defaults)
    }
}

/// Drops the backends that cannot be used, saying why.
fn usable(runtime: &Runtime, requested: Vec<String>, is_strict: bool) -> Result<Vec<String>> {
    let (mut kept, mut reasons) = (Vec::new(), String::new());
    for id in requested {
        match runtime.backend(&id) {
            Ok(_) if kept.contains(&id) => {}
            Ok(_) => kept.push(id),
            Err(reason) => reasons += &format!("\n  {reason}"),
        }
    }
    ensure!(!kept.is_empty(), "none of the backends in {VARIABLE} can be used:{reasons}");
    if !reasons.is_empty() {
        ensure!(!is_strict, "`strict` is set in {VARIABLE}, but:{reasons}");
        tracing::warn!(target: "tenon", "going on with {}, since:{reasons}", kept.join(", "));
    }
    Ok(kept)
}
