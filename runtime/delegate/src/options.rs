//! The options of `load_delegate`: Tenon's settings, Arm NN's names for some, and a few of its own.

use anyhow::{Context as _, Result, bail, ensure};
use tenon::{Limits, LoadOptions, Runtime, Scope, Settings};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, dispatcher};

/// Other names for Tenon's settings. The first three are Arm NN's.
const ALIASES: &[(&str, &str)] = &[
    ("cached-network-filepath", "cache"),
    ("dynamic-backends-path", "backend-path"),
    ("number-of-threads", "threads"),
    ("isolation-helper", "helper"),
    ("limits", "limit"),
];

/// Arm NN's other options, which a program that has moved from it may still pass.
const WITHOUT_EFFECT: &[&str] = &[
    "allow-expanded-dims",
    "counter-capture-period",
    "debug-data",
    "enable-external-profiling",
    "enable-fast-math",
    "file-only-external-profiling",
    "gpu-enable-profiling",
    "gpu-kernel-profiling-enabled",
    "gpu-mlgo-tuning-file",
    "gpu-tuning-file",
    "gpu-tuning-level",
    "incoming-capture-file",
    "infer-output-shape",
    "internal-profiling-detail",
    "memory-import",
    "outgoing-capture-file",
    "profiling-file-format",
    "reduce-fp32-to-fp16",
    "save-cached-network",
    "serialize-to-dot",
    "timeline-profiling",
];

/// What the kernels of one delegate share.
pub struct Setup {
    pub runtime: Runtime,
    pub load: LoadOptions,
    pub limits: Limits,
    /// Whether `load` has a compiled file, which is for all of a graph's nodes.
    pub is_compiled: bool,
    pub forbids_fallback: bool,
    pub profiles: bool,
    log: Dispatch,
}

impl Setup {
    pub fn new(pairs: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let Options { settings, severity, forbids_fallback, profiles, ignored, compiled, tuned } =
            Options::parse(pairs)?;
        let severity = if profiles { severity.max(LevelFilter::INFO) } else { severity };
        // LiteRT shows what a delegate reports only when it fails, so the rest goes here.
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time();
        let log = Dispatch::new(log.with_max_level(severity).finish());
        dispatcher::with_default(&log.clone(), || {
            for name in ignored {
                tracing::warn!(target: "tenon", "Arm NN's option `{name}` has no effect here");
            }
            let requested = settings.backends().map(Vec::from);
            let runtime = settings.runtime.build()?;
            let is_compiled = compiled.is_some();
            ensure!(!(is_compiled && tuned.is_some()), "give `compiled` or `tuned`, but not both");
            // When new shapes come, it is too late to give nodes back to LiteRT.
            let load = settings.load.last_resort(true);
            let load = match requested {
                Some(requested) => load.backends(available(&runtime, requested, forbids_fallback)?),
                // The file names the backends that it needs.
                None if is_compiled || tuned.is_some() => load,
                None => load.backends(runtime.backends_for_host(forbids_fallback)?),
            };
            let load =
                compiled.into_iter().fold(load, LoadOptions::compiled).match_by_content(true);
            let (load, limits) =
                (tuned.into_iter().fold(load, LoadOptions::tuned), settings.import.limits);
            Ok(Self { runtime, load, limits, is_compiled, forbids_fallback, profiles, log })
        })
    }

    /// Does `work` with this delegate's log.
    pub fn logged<T>(&self, work: impl FnOnce() -> T) -> T {
        dispatcher::with_default(&self.log, work)
    }
}

struct Options {
    settings: Settings,
    severity: LevelFilter,
    forbids_fallback: bool,
    profiles: bool,
    /// The names of those that were given and have no effect.
    ignored: Vec<String>,
    compiled: Option<String>,
    tuned: Option<String>,
}

impl Options {
    fn parse(mut pairs: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let settings = Settings::within(&[Scope::Runtime, Scope::Network]);
        let (forbids_fallback, profiles, ignored, compiled, tuned) = Default::default();
        let defaults = Self {
            settings,
            severity: LevelFilter::WARN,
            forbids_fallback,
            profiles,
            ignored,
            compiled,
            tuned,
        };
        pairs.try_fold(defaults, |options, (name, value)| {
            options.with(&name, &value).with_context(|| format!("the option `{name}`"))
        })
    }

    fn with(mut self, name: &str, value: &str) -> Result<Self> {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        match alias.map_or(name, |(_, setting)| setting) {
            "disable-tflite-runtime-fallback" => self.forbids_fallback = flag(value)?,
            "enable-internal-profiling" => self.profiles = flag(value)?,
            "logging-severity" => self.severity = severity(value)?,
            // Of the settings for a model's file, only these two can do without that file.
            "compiled" => self.compiled = Some(value.into()),
            "tuned" => self.tuned = Some(value.into()),
            #[cfg(test)]
            "panic" => panic!("told to {value}"),
            "backends" => {
                self.settings =
                    self.settings.set("backends", Vec::from_iter(list(value)).join(","))?;
            }
            name @ ("disable-pass" | "forbid" | "isolate" | "limit" | "pin") => {
                self.settings = self.settings.set_all(list(value).map(|item| (name, item)))?;
            }
            name @ ("backend-file" | "backend-path") if is_python_list(value) => {
                // A path may hold commas, and may be spelled `PosixPath('…')`.
                let quoted = value.split('\'').skip(1).step_by(2);
                self.settings = self.settings.set_all(quoted.map(|path| (name, path)))?;
            }
            name if WITHOUT_EFFECT.contains(&name) => self.ignored.push(name.into()),
            name => self.settings = self.settings.set_joined(name, value)?,
        }
        Ok(self)
    }
}

/// The items of `A,B`, or of `['A', 'B']`, which is how LiteRT's Python passes a list.
fn list(value: &str) -> impl Iterator<Item = &str> {
    let items = value.split(',').map(|item| item.trim_matches([' ', '[', ']', '(', ')', '\'']));
    items.filter(|item| !item.is_empty())
}

fn is_python_list(value: &str) -> bool {
    value == "[]" || (value.starts_with(['[', '(']) && value.contains('\''))
}

fn flag(value: &str) -> Result<bool> {
    match value.trim().to_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => bail!("`{value}` is none of true, false, 1 and 0"),
    }
}

fn severity(value: &str) -> Result<LevelFilter> {
    Ok(match value.trim().to_lowercase().as_str() {
        "trace" => LevelFilter::TRACE,
        "debug" => LevelFilter::DEBUG,
        "info" => LevelFilter::INFO,
        "warning" => LevelFilter::WARN,
        "error" => LevelFilter::ERROR,
        "fatal" => LevelFilter::OFF,
        _ => bail!("`{value}` is none of trace, debug, info, warning, error and fatal"),
    })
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The lines of this baseline, from each release that has it.
    fn released(baseline: &str) -> impl Iterator<Item = (String, String)> {
        let releases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released"));
        let files = releases.unwrap().map(|release| release.unwrap().path().join(baseline));
        let mut files = Vec::from_iter(files.filter(|file| file.is_file()));
        assert!(!files.is_empty(), "no release has {baseline}");
        files.sort();
        let text = String::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()));
        let pairs = text.lines().map(|line| line.split_once('=').expect("name=value"));
        Vec::from_iter(pairs.map(|(name, value)| (name.into(), value.into()))).into_iter()
    }

    #[test]
    fn every_released_option_is_taken() {
        let options = Options::parse(released("delegate-options.txt")).unwrap();
        assert_eq!(options.ignored, WITHOUT_EFFECT);
        assert_eq!(options.settings.backends().unwrap(), ["CpuAcc", "CpuRef"]);
        assert!(options.compiled.is_some() && options.tuned.is_some());
    }

    #[test]
    fn every_released_setting_is_taken() {
        // SAFETY: no file is opened.
        let defaults = unsafe { Settings::new().allow_mmap() };
        let settings = defaults.set_all(released("settings.txt")).unwrap();
        assert_eq!(settings.backends().unwrap(), ["CpuAcc", "CpuRef"]);
        assert_eq!(settings.import.kv_cache, Some(2048));
    }
}
