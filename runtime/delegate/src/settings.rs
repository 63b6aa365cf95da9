//! What the kernels of one delegate share: a runtime, the backends that could be had, and a log.

use anyhow::{Result, ensure};
use tenon::{Limits, Runtime};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, dispatcher};

use crate::options::Options;

pub const REFERENCE: &str = "CpuRef";

pub struct Settings {
    pub runtime: Runtime,
    pub backends: Vec<String>,
    pub limits: Limits,
    pub forbids_fallback: bool,
    pub profiles: bool,
    log: Dispatch,
}

impl Settings {
    pub fn new(options: Options) -> Result<Self> {
        let Options { runtime, backends, limits, severity, forbids_fallback, profiles, ignored } =
            options;
        let severity = if profiles { severity.max(LevelFilter::INFO) } else { severity };
        // LiteRT shows what a delegate reports only when it fails, so the rest goes here.
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time();
        let log = Dispatch::new(log.with_max_level(severity).finish());
        let (runtime, backends) = dispatcher::with_default(&log, || -> Result<_> {
            for name in ignored {
                tracing::warn!(target: "tenon", "Arm NN's option `{name}` has no effect here");
            }
            let runtime = runtime.build()?;
            let backends = match backends {
                Some(requested) => available(&runtime, requested, forbids_fallback)?,
                None => default_backends(&runtime, forbids_fallback)?,
            };
            Ok((runtime, backends))
        })?;
        Ok(Self { runtime, backends, limits, forbids_fallback, profiles, log })
    }

    /// Does `work` with this delegate's log.
    pub fn logged<T>(&self, work: impl FnOnce() -> T) -> T {
        dispatcher::with_default(&self.log, work)
    }
}

/// LiteRT's own kernels are faster than `CpuRef`, so that is used only if there is nothing else.
fn default_backends(runtime: &Runtime, is_strict: bool) -> Result<Vec<String>> {
    if is_strict {
        runtime.check_no_backend_is_missing()?;
    }
    runtime.warn_of_missing_backends();
    let usual = runtime.default_backends().filter(|backend| backend.id != REFERENCE);
    let ids: Vec<_> = usual.map(|backend| backend.id.clone()).collect();
    Ok(if ids.is_empty() { vec![REFERENCE.into()] } else { ids })
}

/// Drops the backends that cannot be used, saying why.
fn available(runtime: &Runtime, requested: Vec<String>, is_strict: bool) -> Result<Vec<String>> {
    ensure!(!requested.is_empty(), "the option `backends` names no backend");
    let (mut kept, mut reasons) = (Vec::new(), Vec::new());
    for id in requested {
        match runtime.backend(&id) {
            Ok(_) => kept.push(id),
            Err(reason) => reasons.push(reason.to_string()),
        }
    }
    ensure!(!kept.is_empty(), "none of the backends can be used:\n  {}", reasons.join("\n  "));
    for reason in reasons {
        ensure!(!is_strict, "`disable-tflite-runtime-fallback` is set, but {reason}");
        tracing::warn!(target: "tenon", "going on with {}, since {reason}", kept.join(", "));
    }
    Ok(kept)
}
