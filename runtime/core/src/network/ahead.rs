//! Compiling a model on one machine, and loading the result on another.

use std::path::Path;
use std::sync::Arc;

use tenon_import::Model;
use tenon_plugin::ErrorKind;

use super::traces::{Event, StagePlan, Trace};
use super::{Loaded, Network, recording};
use crate::backend::CompileControl;
use crate::compile::{CompiledFile, CompiledSink, CompiledSource};
use crate::place::Part;
use crate::{Error, LoadOptions, Result, Runtime, placement_file};

impl Runtime {
    /// Places and compiles a model, and writes the result to a file for [`LoadOptions::compiled`].
    ///
    /// It fails if a backend cannot be used or its compiler fails, where a load would fall back.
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
    /// format of its own. [`LoadOptions::compiled_bytes`] loads it.
    pub fn compile_to_bytes(
        &self,
        model: impl Into<Model>,
        options: &LoadOptions,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.compile_to(model.into(), options, CompiledSink::Bytes(&mut bytes))?;
        Ok(bytes)
    }

    fn compile_to(
        &self,
        model: Model,
        options: &LoadOptions,
        mut sink: CompiledSink<'_>,
    ) -> Result<()> {
        check_one_plan(&model, sink.path())?;
        let mut options = placement_file::resolve(self, &model, options)?.into_owned();
        options.policy.is_ahead = true;
        let write = |network: &Loaded| {
            let (compiler, shapes) = (&network.compiler, network.load_shapes()?);
            let (stage, mut noise) = recording::unrolled(network, &network.input_infos(&shapes)?)?;
            noise.retain(|(value, _)| stage.inputs.contains(value));
            let (placement, compiled) = compiler.place(
                stage.graph,
                &mut network.budget(&options.stop),
                |backend, part, control| {
                    let compiles = backend.backend.capabilities().compiles;
                    compiles.then(|| backend.compile(&part.graph, false, control)).transpose()
                },
            )?;
            // One that died while it was asked about layers seems merely to have refused them.
            compiler.members.check_intact()?;
            let file = CompiledFile { shapes, inputs: stage.inputs, noise, placement, compiled };
            let written = file.write(&mut sink, &network.model, &compiler.members);
            written.map_err(|reason| unusable(sink.path(), reason))
        };
        Network::open(self, model, &options, write).map(drop)
    }
}

impl Loaded {
    pub fn adopt_compiled(&self, source: &CompiledSource) -> Result<()> {
        let (compiler, model, path) = (&self.compiler, &self.model, source.path());
        check_one_plan(model, path)?;
        let file = CompiledFile::read(source, model, &compiler.members);
        let CompiledFile { shapes, inputs, noise, placement, compiled } =
            file.map_err(|reason| unusable(path, reason))?;
        // The machine that compiled it may have had other limits.
        let mut budget = self.budget(&compiler.options.stop);
        budget.charge_run(&placement.graph).map_err(|reason| unusable(path, reason))?;
        let planning = budget.begin_plan(&placement.graph, compiler.has_level_1_backend());
        planning.map_err(|reason| unusable(path, reason))?;
        let create = |part: &Part, compiled: &Option<Vec<u8>>, control: CompileControl<'_>| {
            let member = &compiler.members[part.member];
            let network = member.backend.check_level(&part.graph).and(member.network.clone());
            let workload = network.and_then(|network| {
                let create = || network.create_workload(&part.graph, compiled.as_deref(), control);
                budget.compile(&member.backend, &part.graph, create)
            });
            budget.check()?;
            workload.map(Arc::new).map_err(|cause| match member.backend.error(cause) {
                Error::Cancelled => Error::Cancelled,
                // A lost device is for recovery to deal with, and no fault of the file's.
                Error::Backend { backend, cause } if cause.kind() == ErrorKind::DeviceLost => {
                    Error::Backend { backend, cause }
                }
                error => {
                    unusable(path, format!("{error}; compile the model again for this machine"))
                }
            })
        };
        let workloads = compiler.with_control(&compiler.options.stop, |control| {
            let parts = placement.parts.iter().zip(&compiled);
            parts.map(|(part, compiled)| create(part, compiled, control)).collect()
        })?;
        let executable = compiler.assemble(placement, workloads)?;
        budget.charge_plan(&executable.plan).map_err(|reason| unusable(path, reason))?;
        let shapes = self.input_infos(&shapes)?.iter().map(|info| info.shape().into()).collect();
        let last = StagePlan { executable, inputs, outputs: Vec::new() };
        let events = noise.into_iter().map(|(value, noise)| Event::Draw(value, noise)).collect();
        self.traces.insert(Trace { shapes, events, last, kept: true.into() });
        Ok(())
    }
}

fn check_one_plan(model: &Model, path: &Path) -> Result<()> {
    let reason = "a compiled file holds one plan, and a model with `kv-cache` needs several; set \
                  `cache` to keep what backends compile";
    model.kv_cache().map_or(Ok(()), |_| Err(unusable(path, reason)))
}

fn unusable(path: &Path, reason: impl ToString) -> Error {
    Error::CompiledFile { path: path.into(), reason: reason.to_string() }
}
