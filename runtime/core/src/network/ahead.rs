//! Compiling a model on one machine, and loading the result on another.

use std::path::Path;
use std::sync::Arc;

use tenon_graph::Shape;
use tenon_import::Model;

use super::traces::{StagePlan, Trace};
use super::{Loaded, Network, stages};
use crate::backend::CompileControl;
use crate::compile::CompiledFile;
use crate::execute::Executable;
use crate::fingerprint::{Constants, Fingerprint};
use crate::place::Part;
use crate::{Error, LoadOptions, Result, Runtime};

impl Network {
    pub(crate) fn compile_ahead(
        runtime: &Runtime,
        model: Model,
        options: &LoadOptions,
        path: &Path,
    ) -> Result<()> {
        let write = |network: &Loaded| {
            let (compiler, shapes) = (&network.compiler, network.load_shapes()?);
            let stage = stages::specialize(network, &network.input_infos(&shapes)?)?;
            let (placement, compiled) =
                compiler.place(stage.graph, &options.stop, |backend, part, control| {
                    let compiles = backend.backend.capabilities().compiles;
                    compiles.then(|| backend.compile(&part.graph, false, control)).transpose()
                })?;
            let file = CompiledFile {
                identity: network.identity(&shapes)?,
                shapes,
                inputs: stage.inputs,
                placement,
                compiled,
            };
            file.write(path, &network.model, &compiler.members)
                .map_err(|reason| Error::CompiledFile { path: path.into(), reason })
        };
        Self::open(runtime, model, options, write).map(drop)
    }
}

impl Loaded {
    pub fn adopt_compiled(&self, path: &Path) -> Result<()> {
        let (compiler, model) = (&self.compiler, &self.model);
        let unusable = |reason| Error::CompiledFile { path: path.into(), reason };
        let file =
            CompiledFile::read(path, model, &compiler.members, |shapes| self.identity(shapes).ok());
        let CompiledFile { shapes, inputs, placement, compiled, .. } = file.map_err(unusable)?;
        if placement.graph.outputs().len() != model.outputs().len() + model.states().len() {
            return Err(unusable("it does not give the model's outputs".into()));
        }
        let create = |part: &Part, compiled: &Option<Vec<u8>>, control: CompileControl<'_>| {
            let member = &compiler.members[part.member];
            let network = member.backend.check_level(&part.graph).and(member.network.clone());
            let workload = network.and_then(|network| {
                network.create_workload(&part.graph, compiled.as_deref(), control)
            });
            workload.map(Arc::new).map_err(|cause| match member.backend.error(cause) {
                Error::Cancelled => Error::Cancelled,
                error => unusable(format!("{error}; compile the model again for this machine")),
            })
        };
        let workloads = compiler.with_control(&compiler.options.stop, |control| {
            let parts = placement.parts.iter().zip(&compiled);
            parts.map(|(part, compiled)| create(part, compiled, control)).collect()
        })?;
        let executable = Arc::new(Executable::new(placement, workloads, &compiler.options)?);
        let shapes = self.input_infos(&shapes)?.iter().map(|info| info.shape().into()).collect();
        let last = StagePlan { executable, inputs, outputs: Vec::new() };
        self.traces.insert(Arc::new(Trace { shapes, events: Vec::new(), last, kept: true.into() }));
        Ok(())
    }

    /// Tells this model from any other. The ports' names tell a file's signatures apart.
    fn identity(&self, shapes: &[Shape]) -> Result<String> {
        let mut identity = Fingerprint::default();
        for port in self.model.inputs().iter().chain(self.model.outputs()) {
            identity.bytes(&port.name);
        }
        match self.model.content() {
            Some(content) => identity.bytes(content),
            None => identity.graph(
                &stages::specialize(self, &self.input_infos(shapes)?)?.graph,
                Constants::ByContent,
            ),
        };
        Ok(identity.finish().to_string())
    }
}
