//! Turns the shared flags into a runtime, a model, its inputs and a loaded network.

use std::time::{Duration, Instant};

use anyhow::Result;
use tenon::{ImportOptions, LoadOptions, Model, Network, Pass, Runtime, RuntimeBuilder, Tensor};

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
    /// What the network was loaded with, but for a compiled file.
    pub options: LoadOptions,
    pub network: Network,
    /// All that it took to get here, but for reading the inputs.
    pub load_time: Duration,
}

impl Session {
    pub fn open(opened: &Opened, arguments: &SessionArguments, missing: Missing) -> Result<Self> {
        let SessionArguments { load, tuned, compiled, recovery, .. } = arguments;
        let (mut model, opening_time) = (opened.model.clone(), opened.time);
        let inputs = inputs::gather(&mut model, &load.inputs, missing)?;

        let start = Instant::now();
        let runtime = caching_builder(load).recovery(*recovery).build()?;
        let options = tuned.iter().fold(load_options(&load.steering, &inputs), LoadOptions::tuned);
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

#[expect(unsafe_code, reason = "mapping a file")]
pub fn open_model(arguments: &ModelArguments) -> Result<Model> {
    let mut options = ImportOptions::default();
    options.signature.clone_from(&arguments.signature);
    // SAFETY: the help of `--mmap` has the user promise that the files do not change.
    unsafe { options.set_mmap(arguments.mmap) };
    arguments.limits.iter().try_for_each(|setting| options.limits.set(setting))?;
    Ok(Model::from_file_with(&arguments.path, &options)?)
}

pub fn runtime_builder(arguments: &RuntimeArguments) -> RuntimeBuilder {
    let mut builder = Runtime::builder().allow_world_writable(arguments.allow_world_writable);
    for folder in &arguments.backend_paths {
        builder = builder.backend_path(folder);
    }
    for (key, value) in &arguments.options {
        builder = builder.option(key, value);
    }
    if let Some(threads) = arguments.threads {
        builder = builder.threads(threads.get());
    }
    if let Some(timeout) = arguments.isolate_timeout {
        builder = builder.isolation_timeout(timeout);
    }
    let this_program = crate::THIS_PROGRAM.get().and_then(|words| words.split_first());
    match (&arguments.helper, this_program) {
        (Some(program), _) => builder = builder.helper(program),
        (None, Some((program, words))) => builder = builder.helper(program).helper_arguments(words),
        (None, None) => {}
    }
    builder.isolate_all(arguments.isolate)
}

pub fn caching_builder(arguments: &LoadArguments) -> RuntimeBuilder {
    arguments.cache.iter().fold(runtime_builder(&arguments.runtime), RuntimeBuilder::cache)
}

/// Options that prepare a network for the shapes of `inputs`.
pub fn load_options(arguments: &SteeringArguments, inputs: &[Tensor]) -> LoadOptions {
    steering_options(arguments)
        .input_shapes(inputs.iter().map(|input| input.info().shape()))
        .on_progress(progress::reporter())
}

pub fn disabled_passes(arguments: &SteeringArguments) -> impl Iterator<Item = Pass> {
    arguments.disabled_passes.iter().flat_map(|passes| passes.0.clone())
}

pub fn steering_options(arguments: &SteeringArguments) -> LoadOptions {
    let mut options =
        LoadOptions::new().disable_passes(disabled_passes(arguments)).strict(arguments.strict);
    if !arguments.backends.is_empty() {
        options = options.backends(&arguments.backends);
    }
    for (selector, backend) in &arguments.pin {
        options = options.pin(selector.clone(), backend);
    }
    for (selector, backend) in &arguments.forbid {
        options = options.forbid(selector.clone(), backend);
    }
    if let Some(seed) = arguments.seed {
        options = options.seed(seed);
    }
    if let Some(size) = arguments.min_subgraph {
        options = options.min_subgraph_size(size);
    }
    options
}
