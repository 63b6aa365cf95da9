//! Settings as names and texts, so that every front offers the same ones.

use std::ffi::OsStr;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use crate::suggest::hint;
use crate::{
    CompiledFile, Error, ImportOptions, LoadOptions, Model, Pass, Result, RuntimeBuilder, Selector,
    is_compiled_file,
};

/// What a setting applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Scope {
    /// A runtime: its plugins, threads and cache. Backends' own options belong here.
    Runtime,
    /// A model's file, or a file that was made for that model.
    File,
    /// A network, wherever its model came from.
    Network,
}

/// The options of a runtime, an import and a load, filled in from names and texts.
///
/// ```
/// # std::env::set_current_dir("../../tests/examples").unwrap();
/// let settings = tenon::Settings::new().set("threads", "2")?.set("backends", "CpuRef")?;
/// let model = settings.open("digits.tflite")?;
/// let network = settings.runtime.build()?.load_with(model, &settings.load)?;
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Settings {
    /// Builds the runtime.
    pub runtime: RuntimeBuilder,
    /// For opening the model.
    pub import: ImportOptions,
    /// For loading the model.
    pub load: LoadOptions,
    fed: Vec<String>,
    scopes: &'static [Scope],
    may_map: bool,
}

#[derive(Clone, Copy)]
enum Setter {
    Runtime(fn(RuntimeBuilder, Value<'_>) -> Result<RuntimeBuilder>),
    Import(Scope, fn(&mut Settings, Value<'_>) -> Result<()>),
    Load(Scope, fn(LoadOptions, Value<'_>) -> Result<LoadOptions>),
}

/// Every setting except the backends' own options. docs/settings.md describes each.
#[rustfmt::skip]
const SETTINGS: &[(&str, Setter)] = {
    use {Scope::{File, Network}, Setter::{Import, Load, Runtime}};
    &[
        ("backend-path", Runtime(|runtime, value| Ok(runtime.backend_path(value.raw)))),
        ("backend-file", Runtime(|runtime, value| Ok(runtime.backend_file(value.raw)))),
        ("default-paths", Runtime(|runtime, value| Ok(runtime.default_paths(value.flag()?)))),
        ("allow-world-writable", Runtime(|runtime, value| Ok(runtime.allow_world_writable(value.flag()?)))),
        ("threads", Runtime(|runtime, value| Ok(runtime.threads(value.parse("a count")?)))),
        ("cache", Runtime(|runtime, value| Ok(runtime.cache(value.raw)))),
        ("cache-limit", Runtime(|runtime, value| Ok(runtime.cache_limit(value.bytes()?)))),
        ("isolate", Runtime(isolate)),
        ("isolate-timeout", Runtime(|runtime, value| Ok(runtime.isolation_timeout(value.seconds()?)))),
        ("recovery", Runtime(|runtime, value| Ok(runtime.recovery(value.parse("fall-back, fail or restart:N")?)))),
        ("helper", Runtime(|runtime, value| Ok(runtime.helper(value.raw).helper_arguments([""; 0])))),
        ("signature", Import(File, |all, value| value.text().map(|name| all.import.signature = Some(name.into())))),
        ("feed", Import(File, |all, value| value.text().map(|name| all.fed.push(name.into())))),
        ("kv-cache", Import(File, |all, value| value.parse("a count of tokens").map(|count| all.import.kv_cache = Some(count)))),
        ("logits-to-keep", Import(File, |all, value| value.parse("a count of tokens").map(|count| all.import.logits_to_keep = Some(count)))),
        ("copy", Import(File, |all, value| value.flag().map(|copy| all.import.copy = copy))),
        ("mmap", Import(File, mmap)),
        ("compiled", Load(File, |load, value| Ok(load.compiled(value.raw)))),
        ("tuned", Load(File, |load, value| Ok(load.tuned(value.raw)))),
        ("ignore-fingerprints", Load(Network, |load, value| Ok(load.ignore_fingerprints(value.flag()?)))),
        ("limit", Import(Network, |all, value| Ok(value.text()?.split(',').try_for_each(|one| all.import.limits.set(one))?))),
        ("backends", Load(Network, |load, value| Ok(load.backends(value.list()?)))),
        ("strict", Load(Network, |load, value| Ok(load.strict(value.flag()?)))),
        ("pin", Load(Network, |load, value| value.rule().map(|(layers, id)| load.pin(layers, id)))),
        ("forbid", Load(Network, |load, value| value.rule().map(|(layers, id)| load.forbid(layers, id)))),
        ("min-subgraph", Load(Network, |load, value| Ok(load.min_subgraph_size(value.parse("a count")?)))),
        ("disable-pass", Load(Network, disable_passes)),
        ("seed", Load(Network, |load, value| Ok(load.seed(value.parse("a whole number")?)))),
        ("plan-cache-size", Load(Network, |load, value| Ok(load.plan_cache_size(value.parse("a count")?)))),
        ("plan-cache-bytes", Load(Network, |load, value| Ok(load.plan_cache_bytes(value.bytes()?)))),
        ("compile-in-runs", Load(Network, |load, value| Ok(load.compile_in_runs(value.flag()?)))),
    ]
};

impl Settings {
    /// The defaults.
    pub fn new() -> Self {
        Self::within(&[Scope::Runtime, Scope::File, Scope::Network])
    }

    /// The defaults, for a front that can honour only the settings of these scopes.
    #[doc(hidden)]
    pub fn within(scopes: &'static [Scope]) -> Self {
        let (import, load, fed) = Default::default();
        Self { runtime: RuntimeBuilder::new(), import, load, fed, scopes, may_map: false }
    }

    /// Lets the setting `mmap` be switched on, which is otherwise an error.
    ///
    /// # Safety
    ///
    /// Whoever sets `mmap` must keep the promise of [`ImportOptions::set_mmap`].
    pub unsafe fn allow_mmap(self) -> Self {
        Self { may_map: true, ..self }
    }

    /// The names that [`set`](Self::set) takes, beside backends' options such as `CpuAcc.isa`.
    #[doc(hidden)]
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let taken = SETTINGS.iter().filter(|(_, setter)| self.scopes.contains(&setter.scope()));
        taken.map(|&(name, _)| name)
    }

    /// Applies one setting. One that holds a list, such as `backend-path`, may be repeated.
    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Result<Self> {
        let value = Value { name, raw: value.as_ref() };
        let option =
            Setter::Runtime(|runtime, value| Ok(runtime.option(value.name, value.text()?)));
        let known = SETTINGS.iter().find(|(known, _)| *known == name).map(|&(_, setter)| setter);
        let unknown = || format!("there is no setting `{name}`; {}", hint(name, self.names()));
        let setter = known.or(name.contains('.').then_some(option));
        match setter.ok_or_else(|| Error::Setting(unknown()))? {
            setter if !self.scopes.contains(&setter.scope()) => {
                let owner = match setter.scope() {
                    Scope::Runtime => "a runtime",
                    Scope::File => "a model's file",
                    Scope::Network => "a network",
                };
                let message =
                    format!("the setting `{name}` is for {owner}, and does not apply here");
                return Err(Error::Setting(message));
            }
            Setter::Runtime(set) => self.runtime = set(self.runtime, value)?,
            Setter::Import(_, set) => set(&mut self, value)?,
            Setter::Load(_, set) => self.load = set(self.load, value)?,
        }
        Ok(self)
    }

    /// Like [`set`](Self::set), for a front whose options have each name only once. One value holds
    /// all the repeats of a setting: paths are joined as in `PATH`, and rules by commas.
    #[doc(hidden)]
    pub fn set_joined(self, name: &str, value: impl AsRef<OsStr>) -> Result<Self> {
        let value = Value { name, raw: value.as_ref() };
        match name {
            "backend-path" | "backend-file" => {
                let paths =
                    std::env::split_paths(value.raw).filter(|it| !it.as_os_str().is_empty());
                self.set_all(paths.map(|path| (name, path)))
            }
            "pin" | "forbid" => self.set_all(value.list()?.map(|rule| (name, rule))),
            _ => self.set(name, value.raw),
        }
    }

    /// Applies settings in order.
    pub fn set_all(
        self,
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<OsStr>)>,
    ) -> Result<Self> {
        settings.into_iter().try_fold(self, |all, (name, value)| all.set(name.as_ref(), value))
    }

    /// Opens a model's file, or a compiled file in its place, as the settings say.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Model> {
        self.feed(match is_compiled_file(&path) {
            true => CompiledFile::open(path, &self.import)?.model()?,
            false => Model::from_file_with(path, &self.import)?,
        })
    }

    /// Like [`open`](Self::open), for a file's content. It keeps `bytes` for the weights.
    pub fn open_bytes(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
        self.feed(match CompiledFile::recognizes(bytes.as_ref()) {
            true => CompiledFile::from_bytes(bytes, &self.import)?.model()?,
            false => Model::from_bytes(bytes, &self.import)?,
        })
    }

    /// The model with the inputs that the setting `feed` has named.
    fn feed(&self, model: Model) -> Result<Model> {
        Ok(self.fed.iter().try_fold(model, |model, name| model.feeding(name))?)
    }

    /// What the setting `backends` has listed, if it was given.
    #[doc(hidden)]
    pub fn backends(&self) -> Option<&[String]> {
        self.load.backends.as_deref()
    }

    /// Whether the setting `strict` is on.
    #[doc(hidden)]
    pub fn is_strict(&self) -> bool {
        self.load.policy.strict
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

impl Setter {
    fn scope(self) -> Scope {
        match self {
            Self::Runtime(_) => Scope::Runtime,
            Self::Import(scope, _) | Self::Load(scope, _) => scope,
        }
    }
}

fn isolate(runtime: RuntimeBuilder, value: Value<'_>) -> Result<RuntimeBuilder> {
    Ok(match value.flag() {
        Ok(all) => runtime.isolate_all(all),
        Err(_) => value.list()?.fold(runtime, RuntimeBuilder::isolate),
    })
}

fn mmap(settings: &mut Settings, value: Value<'_>) -> Result<()> {
    let mmap = value.flag()?;
    if mmap && !settings.may_map {
        return Err(value.wrong("false in a program that does not allow mapping"));
    }
    // SAFETY: the promise made to `allow_mmap`.
    unsafe { settings.import.set_mmap(mmap) };
    Ok(())
}

fn disable_passes(load: LoadOptions, value: Value<'_>) -> Result<LoadOptions> {
    value.list()?.try_fold(load, |load, name| match name {
        "all" => Ok(load.disable_passes(Pass::ALL.iter().copied())),
        _ => Ok(load.disable_passes([name.parse().map_err(Error::Setting)?])),
    })
}

/// A setting's value, with the setting's name for errors.
#[derive(Clone, Copy)]
struct Value<'a> {
    name: &'a str,
    /// A path need not be UTF-8.
    raw: &'a OsStr,
}

impl<'a> Value<'a> {
    fn wrong(self, expected: &str) -> Error {
        let (name, value) = (self.name, self.raw.display());
        Error::Setting(format!("the setting `{name}` must be {expected}, but is `{value}`"))
    }

    fn text(self) -> Result<&'a str> {
        self.raw.to_str().ok_or_else(|| self.wrong("UTF-8"))
    }

    fn parse<T: FromStr>(self, expected: &str) -> Result<T> {
        self.text()?.trim().parse().map_err(|_| self.wrong(expected))
    }

    fn flag(self) -> Result<bool> {
        match &*self.text()?.trim().to_lowercase() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(self.wrong("true or false")),
        }
    }

    fn list(self) -> Result<impl Iterator<Item = &'a str>> {
        Ok(self.text()?.split(',').map(str::trim).filter(|item| !item.is_empty()))
    }

    fn bytes(self) -> Result<u64> {
        let bytes = tenon_graph::parse_amount(self.text()?.trim());
        bytes.ok_or_else(|| self.wrong("a number of bytes, such as 4096 or 8G"))
    }

    fn seconds(self) -> Result<Duration> {
        const EXPECTED: &str = "a number of seconds above 0";
        let seconds = Some(self.parse(EXPECTED)?).filter(|seconds: &f64| *seconds > 0.0);
        // Thirty years are as good as for ever, and can be added to the present.
        let time = seconds.map(|seconds| Duration::from_secs_f64(seconds.min(1e9)));
        time.filter(|time| !time.is_zero()).ok_or_else(|| self.wrong(EXPECTED))
    }

    fn rule(self) -> Result<(Selector, &'a str)> {
        let expected = || self.wrong("PATTERN=BACKEND, such as kind:Softmax=CpuRef");
        let (pattern, backend) = self.text()?.rsplit_once('=').ok_or_else(expected)?;
        let kind = pattern.strip_prefix("kind:").map(|kind| Selector::Kind(kind.into()));
        Ok((kind.unwrap_or_else(|| Selector::Name(pattern.into())), backend))
    }
}
