//! Turns lists of "name=value" into the runtime's options. A new option costs no new symbol.

use std::ffi::c_char;
use std::str::FromStr;
use std::time::Duration;

use tenon::{ImportOptions, LoadOptions, Model, Network, Runtime, RuntimeBuilder};

use crate::arguments::{path, text};
use crate::status::{Failure, Result};

pub(crate) struct Setting<'a> {
    name: &'a str,
    value: &'a [u8],
}

/// `list` must be null, or end with null.
pub(crate) unsafe fn read<'a>(list: *const *const c_char) -> Result<Vec<Setting<'a>>> {
    // SAFETY: the caller's promise, and the walk stops at the null.
    let entry = |index| unsafe { text(*list.add(index), "settings") }.ok();
    let entries = (0..).take_while(|_| !list.is_null()).map_while(entry);
    entries.map(Setting::split).collect()
}

impl<'a> Setting<'a> {
    fn split(entry: &'a [u8]) -> Result<Self> {
        let split = entry.iter().position(|&byte| byte == b'=').and_then(|at| {
            Some(Self { name: str::from_utf8(&entry[..at]).ok()?, value: &entry[at + 1..] })
        });
        let entry = String::from_utf8_lossy(entry);
        split.ok_or_else(|| Failure::setting(format!("the setting `{entry}` is not name=value")))
    }

    fn wrong(&self, expected: &str) -> Failure {
        let (name, value) = (self.name, String::from_utf8_lossy(self.value));
        Failure::setting(format!("the setting `{name}` must be {expected}, but is `{value}`"))
    }

    fn unknown(&self, owner: &str, known: &str) -> Failure {
        Failure::setting(format!("{owner} has no setting `{}`; it has {known}", self.name))
    }

    fn text(&self) -> Result<&'a str> {
        str::from_utf8(self.value).map_err(|_| self.wrong("UTF-8"))
    }

    fn parse<T: FromStr>(&self, expected: &str) -> Result<T> {
        self.text()?.parse().map_err(|_| self.wrong(expected))
    }

    fn flag(&self) -> Result<bool> {
        self.parse("true or false")
    }

    fn ids(&self) -> Result<impl Iterator<Item = &'a str>> {
        Ok(self.text()?.split(',').map(str::trim))
    }

    fn seconds(&self) -> Result<Duration> {
        const EXPECTED: &str = "a positive number of seconds";
        let duration = Duration::try_from_secs_f64(self.parse(EXPECTED)?).ok();
        duration.filter(|duration| !duration.is_zero()).ok_or_else(|| self.wrong(EXPECTED))
    }
}

pub(crate) fn for_runtime(settings: &[Setting<'_>]) -> Result<RuntimeBuilder> {
    const KNOWN: &str = "backend-path, default-paths, allow-world-writable, threads, cache, \
        isolate, isolate-timeout, recovery, helper and Backend.option";
    settings.iter().try_fold(Runtime::builder(), |builder, setting| {
        Ok(match setting.name {
            "backend-path" => builder.backend_path(path(setting.value)),
            "default-paths" => builder.default_paths(setting.flag()?),
            "allow-world-writable" => builder.allow_world_writable(setting.flag()?),
            "threads" => builder.threads(setting.parse("a count")?),
            "cache" => builder.cache(path(setting.value)),
            "isolate" => match setting.flag() {
                Ok(all) => builder.isolate_all(all),
                Err(_) => setting.ids()?.fold(builder, RuntimeBuilder::isolate),
            },
            "isolate-timeout" => builder.isolation_timeout(setting.seconds()?),
            "recovery" => builder.recovery(setting.parse("fall-back, fail or restart:N")?),
            "helper" => builder.helper(path(setting.value)),
            #[cfg(test)]
            "panic" => panic!("told to {}", setting.text()?),
            name if name.contains('.') => builder.option(name, setting.text()?),
            _ => return Err(setting.unknown("a runtime", KNOWN)),
        })
    })
}

/// How a model is opened and loaded.
pub(crate) struct ForNetwork<'a> {
    pub import: ImportOptions,
    fed: Vec<&'a str>,
    load: LoadOptions,
}

impl ForNetwork<'_> {
    pub fn load(&self, runtime: &Runtime, model: Model) -> Result<Network> {
        let model = self.fed.iter().try_fold(model, |model, name| model.feeding(name))?;
        Ok(runtime.load_with(model, &self.load)?)
    }
}

pub(crate) fn for_network<'a>(settings: &[Setting<'a>]) -> Result<ForNetwork<'a>> {
    const KNOWN: &str =
        "backends, strict, signature, feed, seed, copy, mmap, limit, compiled and tuned";
    let (mut import, mut fed, mut load) =
        (ImportOptions::default(), Vec::new(), LoadOptions::new());
    for setting in settings {
        match setting.name {
            "backends" => load = load.backends(setting.ids()?),
            "strict" => load = load.strict(setting.flag()?),
            "signature" => import.signature = Some(setting.text()?.into()),
            "feed" => fed.push(setting.text()?),
            "seed" => load = load.seed(setting.parse("a whole number")?),
            "copy" => import.copy = setting.flag()?,
            // SAFETY: the header has the caller promise that a mapped file does not change.
            "mmap" => unsafe { import.set_mmap(setting.flag()?) },
            "limit" => import.limits.set(setting.text()?)?,
            "compiled" => load = load.compiled(path(setting.value)),
            "tuned" => load = load.tuned(path(setting.value)),
            _ => return Err(setting.unknown("a network", KNOWN)),
        }
    }
    Ok(ForNetwork { import, fed, load })
}
