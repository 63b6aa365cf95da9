//! Compiling a model on one machine, and loading the result on another.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tenon_graph::{Constant, Shape};
use tenon_import::{ImportOptions, Model, Noise, Stage};
use tenon_plugin::ErrorKind;

use super::traces::{Event, StagePlan, Trace};
use super::{Loaded, Network, recording};
use crate::backend::CompileControl;
use crate::compile::{
    Compilation, CompiledSink, CompiledSource, Computation, DeviceMemory, Renumbering, unusable,
};
use crate::place::Part;
use crate::{CompiledFile, Error, LoadOptions, Result, Runtime, placement_file};

const NEEDS_ONE_PLAN: &str = "a compiled file holds one plan, and a model with `kv-cache` needs \
                              several; set `cache` to keep what backends compile";

impl Runtime {
    /// Places and compiles a model, and writes the result to a file. That file can be loaded alone,
    /// by [`load_compiled`](Self::load_compiled), or with the model, by [`LoadOptions::compiled`].
    ///
    /// It fails if a backend cannot be used or its compiler fails, where a load would fall back.
    /// A subgraph that exceeds its backend's memory budget goes to the next backend, with a warning.
    pub fn compile(
        &self,
        model: impl Into<Model>,
        options: &LoadOptions,
        file: impl AsRef<Path>,
    ) -> Result<()> {
        let (model, path): (Model, _) = (model.into(), file.as_ref());
        model.check_output(path)?;
        self.compile_to(model, options, CompiledSink::File(path))
    }

    /// Like [`compile`](Self::compile), but gives the file's content, for a host that stores it in a
    /// format of its own. [`CompiledFile::from_bytes`] and [`LoadOptions::compiled_bytes`] take it.
    pub fn compile_to_bytes(
        &self,
        model: impl Into<Model>,
        options: &LoadOptions,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.compile_to(model.into(), options, CompiledSink::Bytes(&mut bytes))?;
        Ok(bytes)
    }

    /// Loads a file from [`compile`](Self::compile), without its model. The network runs only at the
    /// shapes that it was compiled for, and needs each backend that got layers.
    ///
    /// To set limits, or to copy or map the file, load [`CompiledFile::model`] instead.
    pub fn load_compiled(&self, file: impl AsRef<Path>, options: &LoadOptions) -> Result<Network> {
        self.load_with(CompiledFile::open(file, &ImportOptions::default())?.model()?, options)
    }

    fn compile_to(
        &self,
        model: Model,
        options: &LoadOptions,
        mut sink: CompiledSink<'_>,
    ) -> Result<()> {
        if model.kv_cache().is_some() {
            return Err(unusable(sink.path(), NEEDS_ONE_PLAN));
        }
        let mut options = placement_file::resolve(self, &model, options)?.into_owned();
        options.policy.is_ahead = true;
        Network::open(self, model, &options, |loaded| loaded.write_compiled(&mut sink)).map(drop)
    }

    /// `options` with their compiled file opened, or with the file that `model` stands for. Without
    /// a list of backends, they get one that has the file's.
    pub(super) fn open_compiled<'a>(
        &self,
        model: &Model,
        options: &'a LoadOptions,
    ) -> Result<Cow<'a, LoadOptions>> {
        let file = match (CompiledFile::of(model), &options.compiled) {
            (Some(file), _) => {
                check_needs_no_model(options).map_err(|reason| file.error(reason))?;
                file
            }
            (None, Some(source)) => source.open(*model.limits())?,
            (None, None) => return Ok(Cow::Borrowed(options)),
        };
        if model.kv_cache().is_some() {
            return Err(file.error(NEEDS_ONE_PLAN));
        }
        let (mut options, mut ids) = (options.clone(), file.backend_ids());
        if options.backends.is_none() && options.policy.file.is_none() {
            if !model.is_compiled() || ids.is_empty() {
                let defaults = self.default_list(options.policy.needs_every_backend())?;
                // A load with the model can do without a backend that has died.
                ids.retain(|id| !defaults.contains(id) && !self.may_have_died(id));
                ids.extend(defaults);
            }
            for id in &ids {
                let lacking = |cause| file.error(format!("it needs the backend {id}: {cause}"));
                self.backend(id).map_err(lacking)?;
            }
            options = options.backends(ids);
        }
        options.compiled = Some(CompiledSource::Open(file));
        Ok(Cow::Owned(options))
    }
}

/// Fails for the options that only a load of the model itself can honour.
fn check_needs_no_model(options: &LoadOptions) -> Result<(), String> {
    let policy = &options.policy;
    let wishes = [
        ("`compiled`", options.compiled.is_some()),
        ("`tuned`", policy.file.is_some()),
        ("`pin`", !policy.pins.is_empty()),
        ("`forbid`", !policy.bans.is_empty()),
        ("looking at each layer's output", policy.is_layer_by_layer),
    ];
    match wishes.into_iter().find(|&(_, is_set)| is_set) {
        Some((wish, _)) => {
            Err(format!("it is compiled already, and {wish} needs the model itself"))
        }
        None => Ok(()),
    }
}

/// Moves a subgraph that its device has no room for to the next backend, as a load would.
fn too_large(backend: &str, part: &Part, cause: &tenon_plugin::Error) -> tenon_plugin::Error {
    tracing::warn!(backend, "cannot hold {} layers: {cause}", part.layers.len());
    let layers = (0..part.graph.layers().len() as u32).collect();
    tenon_plugin::Error::handing_back(vec![(layers, cause.to_string())])
}

impl Loaded {
    fn write_compiled(&self, sink: &mut CompiledSink<'_>) -> Result<()> {
        let (compiler, shapes) = (&self.compiler, self.load_shapes()?);
        let (stage, noise) = self.only_stage(&shapes)?;
        let stands_alone = !compiler.options.has_weights_in_model;
        let computation = stands_alone.then(|| Computation::of(&stage, &noise));
        let mut devices = Vec::from_iter(compiler.members.iter().map(DeviceMemory::of));
        let mut budget = self.budget(&compiler.options.stop);
        let (placement, made) =
            compiler.place(stage.graph, &mut budget, |network, part, control| {
                let (blob, working_memory) = DeviceMemory::measure(control, |control| {
                    let compiles = network.backend.capabilities().compiles;
                    let bytes = compiles.then(|| network.compile(&part.graph, false, control));
                    Ok(bytes.transpose()?.and_then(|bytes| {
                        let range = 0..bytes.len();
                        Constant::new(Arc::new(bytes), range)
                    }))
                })?;
                let size = blob.as_ref().map_or(0, Constant::size);
                let reservation = devices[part.member].reserve(&part.graph, size, working_memory);
                Ok((
                    blob,
                    reservation.map_err(|cause| too_large(&network.backend.id, part, &cause))?,
                ))
            })?;
        // One that died while it was asked about layers seems merely to have refused them.
        compiler.members.check_intact()?;
        compiler.steering.warn_of_idle_rules();
        let blobs = made.into_iter().map(|(blob, _reservation)| blob).collect();
        let compilation = Compilation { shapes, inputs: stage.inputs, noise, placement, blobs };
        let written = compilation.write(sink, (&self.model, computation), &compiler.members);
        written.map_err(|reason| unusable(sink.path(), reason))
    }

    /// The model at these shapes with its loops unrolled, and the noise that it reads.
    fn only_stage(&self, shapes: &[Shape]) -> Result<(Stage, Vec<(usize, Noise)>)> {
        let (stage, mut noise) = recording::unrolled(self, &self.input_infos(shapes)?)?;
        noise.retain(|(value, _)| stage.inputs.contains(value));
        Ok((stage, noise))
    }

    pub fn adopt_compiled(&self, source: &CompiledSource) -> Result<()> {
        let (compiler, start) = (&self.compiler, Instant::now());
        let (file, options) = (source.open(*self.model.limits())?, &compiler.options);
        let renumbering =
            options.matches_by_content.then(|| self.renumbering(&file)).transpose()?;
        let restored = file.restore(&self.model, renumbering.as_ref(), &compiler.members);
        let (Compilation { shapes, inputs, noise, placement, blobs }, omissions) =
            restored.map_err(|reason| file.error(reason))?;
        if !options.ignores_fingerprints {
            file.check_fingerprints(&compiler.members).map_err(|reason| file.error(reason))?;
        }
        // The machine that compiled it may have had other limits.
        let mut budget = self.budget(&options.stop);
        budget.charge_run(&placement.graph).map_err(|reason| file.error(reason))?;
        let planning = budget.begin_plan(&placement.graph, compiler.has_level_1_backend());
        planning.map_err(|reason| file.error(reason))?;
        let create = |part: &Part, blob: &Option<Constant>, control: CompileControl<'_>| {
            let member = &compiler.members[part.member];
            let blob = blob.as_ref().map(Constant::load).transpose()?;
            let blob = blob.as_ref().map(Constant::bytes).transpose()?;
            let network = member.backend.check_level(&part.graph).and(member.network.clone());
            let workload = network.and_then(|network| {
                let create = || network.create_workload(&part.graph, blob, control);
                budget.compile(&member.backend, &part.graph, create)
            });
            budget.check()?;
            file.check_reads_since(start)?;
            let workload = omissions.check_unread().and(workload);
            workload.map(Arc::new).map_err(|cause| match member.backend.error(cause) {
                Error::Cancelled => Error::Cancelled,
                // The state of a device is no fault of the file's, and recovery deals with a lost one.
                Error::Backend { backend, cause }
                    if matches!(
                        cause.kind(),
                        ErrorKind::DeviceLost | ErrorKind::Busy | ErrorKind::OutOfMemory
                    ) =>
                {
                    Error::Backend { backend, cause }
                }
                error => file.error(format!("{error}; compile the model again for this machine")),
            })
        };
        let workloads = compiler.with_control(&options.stop, |control| {
            let parts = placement.parts.iter().zip(&blobs);
            parts.map(|(part, blob)| create(part, blob, control)).collect()
        })?;
        let executable = compiler.assemble(placement, workloads)?;
        budget.charge_plan(&executable.plan).map_err(|reason| file.error(reason))?;
        let shapes = self.input_infos(&shapes)?.iter().map(|info| info.shape().into()).collect();
        let last = StagePlan { executable, inputs, outputs: Vec::new() };
        let events = noise.into_iter().map(|(value, noise)| Event::Draw(value, noise)).collect();
        self.traces.insert(Trace { shapes, events, last, kept: true.into() });
        Ok(())
    }

    /// How the file's ports map to this model's. It fails unless the two compute the same.
    fn renumbering(&self, file: &CompiledFile) -> Result<Renumbering> {
        let (theirs, their_shapes) = file.computation().map_err(|reason| file.error(reason))?;
        let trace = |shapes: &[Shape]| {
            self.only_stage(shapes).map(|(stage, noise)| Computation::of(&stage, &noise))
        };
        let own_shapes = self.load_shapes()?;
        let ours = trace(&own_shapes)?;
        let mut shapes = own_shapes.clone();
        for (there, here) in theirs.paired_inputs(&ours) {
            if let Some((shape, theirs)) = shapes.get_mut(here).zip(their_shapes.get(there)) {
                *shape = theirs[..].into();
            }
        }
        // Another model's shapes may not work out at all.
        let ours = if shapes == own_shapes { Some(ours) } else { trace(&shapes).ok() };
        let other = "it computes something else than this model; compile this one again";
        ours.and_then(|ours| theirs.renumbering(&ours, shapes)).ok_or_else(|| file.error(other))
    }
}
