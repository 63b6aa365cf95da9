//! Turns the shared flags into a runtime, a model, its inputs and a loaded network.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::Result;
use tenon::{LoadOptions, Model, Network, Pass, Runtime, RuntimeBuilder, Settings, Tensor};

use crate::arguments::{
    LoadArguments, ModelArguments, RuntimeArguments, SessionArguments, SteeringArguments,
};
use crate::inputs::{self, Missing};
use crate::opened::Opened;
use crate::progress;

/// A network that is ready to run on `inputs`.
pub struct Session {
    pub runtime: Runtime,
    pub model: Model,
    pub inputs: Vec<Tensor>,
    /// What the network was loaded with, except for a compiled file.
    pub options: LoadOptions,
    pub network: Network,
    /// The time spent loading, not counting the reading of inputs.
    pub load_time: Duration,
}

impl Session {
    pub fn open(opened: &Opened, arguments: &SessionArguments, missing: Missing) -> Result<Self> {
        let SessionArguments { load, tuned, compiled, ignore_fingerprints, recovery, .. } =
            arguments;
        let (mut model, opening_time) = (opened.model.clone(), opened.time);
        let inputs = inputs::gather(&mut model, &load.inputs, missing)?;

        let start = Instant::now();
        let runtime = caching_builder(load)?.recovery(*recovery).build()?;
        let options = tuned.iter().fold(load_options(&load.steering, &inputs)?, LoadOptions::tuned);
        let options = options.ignore_fingerprints(*ignore_fingerprints);
        let network = match compiled {
            Some(path) => runtime.load_with(model.clone(), &options.clone().compiled(path)),
            None => runtime.load_with(model.clone(), &options),
        }?;
        Ok(Self {
            runtime,
            model,
            inputs,
            options,
            network,
            load_time: opening_time + start.elapsed(),
        })
    }
}

/// The settings that flags stand for.
#[derive(Default)]
struct Flags(Vec<(String, OsString)>);

impl Flags {
    fn each(mut self, name: &str, values: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.0.extend(values.into_iter().map(|value| (name.into(), value.into())));
        self
    }

    fn shown(self, name: &str, value: Option<impl ToString>) -> Self {
        self.each(name, value.map(|value| value.to_string()))
    }

    fn switch(self, name: &str, is_on: bool) -> Self {
        self.shown(name, Some(is_on))
    }

    #[expect(unsafe_code, reason = "mapping a file")]
    fn parse(self) -> tenon::Result<Settings> {
        // SAFETY: the help of `--mmap` has the user promise that the files do not change.
        let mut settings = unsafe { Settings::new().allow_mmap() };
        if let Some((program, words)) = crate::THIS_PROGRAM.get().and_then(|all| all.split_first())
        {
            settings.runtime = settings.runtime.helper(program).helper_arguments(words);
        }
        settings.set_all(self.0)
    }
}

/// Opens a model, or a compiled file in its place.
pub fn open_model(arguments: &ModelArguments) -> Result<Model> {
    Ok(model_settings(arguments)?.open(&arguments.path)?)
}

pub fn model_settings(arguments: &ModelArguments) -> Result<Settings> {
    let flags = Flags::default()
        .each("signature", &arguments.signature)
        .each("limit", &arguments.limits)
        .each("kv-cache", &arguments.kv_cache)
        .each("logits-to-keep", &arguments.logits_to_keep)
        .switch("copy", arguments.copy)
        .switch("mmap", arguments.mmap);
    Ok(flags.parse()?)
}

fn runtime_flags(arguments: &RuntimeArguments) -> Flags {
    let options = arguments.options.iter().map(|(name, value)| (name.clone(), value.into()));
    Flags(options.collect())
        .each("backend-path", &arguments.backend_paths)
        .each("backend-file", &arguments.backend_files)
        .switch("default-paths", !arguments.no_default_paths)
        .switch("allow-world-writable", arguments.allow_world_writable)
        .shown("threads", arguments.threads)
        .each("isolate", &arguments.isolate)
        .each("isolate-timeout", &arguments.isolate_timeout)
        .each("helper", &arguments.helper)
}

pub fn runtime_builder(arguments: &RuntimeArguments) -> Result<RuntimeBuilder> {
    Ok(runtime_flags(arguments).parse()?.runtime)
}

pub fn caching_builder(arguments: &LoadArguments) -> Result<RuntimeBuilder> {
    let flags = runtime_flags(&arguments.runtime).each("cache", &arguments.cache);
    Ok(flags.each("cache-limit", &arguments.cache_limit).parse()?.runtime)
}

/// Options that prepare a network for the shapes of `inputs`.
pub fn load_options(arguments: &SteeringArguments, inputs: &[Tensor]) -> Result<LoadOptions> {
    Ok(steering_options(arguments)?
        .input_shapes(inputs.iter().map(|input| input.info().shape()))
        .on_progress(progress::reporter()))
}

pub fn disabled_passes(arguments: &SteeringArguments) -> impl Iterator<Item = Pass> {
    let is_named = |name| arguments.disabled_passes.iter().any(|given| given.trim() == name);
    Pass::ALL.iter().copied().filter(move |pass| is_named("all") || is_named(pass.name()))
}

pub fn steering_options(arguments: &SteeringArguments) -> Result<LoadOptions> {
    let backends = Some(&arguments.backends).filter(|ids| !ids.is_empty());
    let flags = Flags::default()
        .each("backends", backends.map(|ids| ids.join(",")))
        .each("pin", &arguments.pin)
        .each("forbid", &arguments.forbid)
        .shown("min-subgraph", arguments.min_subgraph)
        .switch("strict", arguments.strict)
        .each("disable-pass", &arguments.disabled_passes)
        .shown("seed", arguments.seed);
    Ok(flags.parse()?.load)
}
