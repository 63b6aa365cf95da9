//! A session's configuration: Tenon's settings as provider options, and a few of ONNX Runtime's own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use tenon::graph::GraphBuilder;
use tenon::{ImportOptions, LoadOptions, Runtime, RuntimeBuilder, Settings};

use crate::ort::SessionThreads;
use crate::{NAME, wheel};

/// The settings that are about a whole model's file, which is ONNX Runtime's affair.
const FOR_WHOLE_MODELS: &[&str] =
    &["compiled", "feed", "kv-cache", "logits-to-keep", "signature", "tuned"];

pub type Entries = BTreeMap<String, OsString>;

/// What the partitions of one session share.
pub struct Setup {
    pub runtime: Runtime,
    pub import: ImportOptions,
    pub load: LoadOptions,
    pub backends: Vec<String>,
    /// Whether a backend that takes nearly every layer is among those.
    pub has_cpu: bool,
    /// Whether a node that is left over fails the session.
    pub forbids_fallback: bool,
}

impl Setup {
    pub fn new(entries: &Entries) -> Result<Self> {
        let settings = settings(entries)?;
        let (listed, is_strict) = (settings.backends().map(Vec::from), settings.is_strict());
        let runtime = settings.runtime.build()?;
        let backends = listed.map_or_else(|| runtime.backends_for_host(is_strict), Ok)?;
        // When new shapes come, it is too late to give nodes back to ONNX Runtime.
        let load = settings.load.backends(&backends).last_resort(true);
        let has_cpu = backends.iter().any(|id| id == "CpuAcc" || id == "CpuRef");
        let load = load.adapters_on_cpu(!has_cpu);
        // Some settings are checked only by a load, and ONNX Runtime may merely log an error then.
        runtime.support(GraphBuilder::new().finish(&[])?, &load)?;
        let forbids_fallback = is_on(entries, "session.disable_cpu_ep_fallback");
        Ok(Self { runtime, import: settings.import, load, backends, has_cpu, forbids_fallback })
    }
}

/// Whether one of ONNX Runtime's own switches is on.
pub fn is_on(entries: &Entries, key: &str) -> bool {
    entries.get(key).is_some_and(|value| value == "1")
}

fn settings(entries: &Entries) -> Result<Settings> {
    let prefix = format!("ep.{}.", NAME.to_string_lossy().to_lowercase());
    let wheel::Environment { backend_paths, helper } = wheel::environment();
    // SAFETY: the manual has the caller promise that a mapped file does not change.
    let mut settings = unsafe { Settings::new().allow_mmap() };
    if let Some((program, arguments)) = helper.split_first() {
        settings.runtime = settings.runtime.helper(program).helper_arguments(arguments);
    }
    if !entries.contains_key(&format!("{prefix}threads")) {
        settings.runtime = settings.runtime.executor(Arc::new(SessionThreads));
    }
    for (key, value) in entries {
        let Some(name) = key.strip_prefix(&prefix) else { continue };
        ensure!(
            !FOR_WHOLE_MODELS.contains(&name),
            "the setting `{name}` is for a whole model, and does not apply to a provider"
        );
        settings = settings
            .set_joined(name, value)
            .with_context(|| format!("the provider option `{name}`"))?;
    }
    settings.runtime =
        backend_paths.into_iter().fold(settings.runtime, RuntimeBuilder::backend_path);
    Ok(settings)
}
