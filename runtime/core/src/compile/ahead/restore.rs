//! Rebuilds a compiled file's graphs, and checks that they suit the model and the backends.

use std::collections::HashSet;
use std::time::Instant;

use tenon_graph::{Constant, Limit, Limits, Shape};
use tenon_import::Model;

use super::data::StoredConstant;
use super::header::{StoredNoise, StoredRefusal};
use super::{Compilation, CompiledFile, INCONSISTENT, Result, consistency};
use crate::Refusal;
use crate::compile::blobs::has_portable_blobs;
use crate::compile::{Computation, Omissions, Renumbering};
use crate::place::{Member, Part, Placement};

impl CompiledFile {
    /// The ids of the backends that have subgraphs, best first.
    pub(crate) fn backend_ids(&self) -> Vec<&str> {
        let (header, mut seen) = (&self.0.header, HashSet::new());
        let ids = header.backends.iter().map(|backend| &*backend.id);
        let ids = ids.chain(header.subgraphs.iter().map(|part| &*part.backend));
        ids.filter(|&id| seen.insert(id)).collect()
    }

    /// Fails if a blob is for other hardware than its backend has here.
    pub(crate) fn check_fingerprints(&self, members: &[Member]) -> Result<()> {
        let header = &self.0.header;
        for backend in members.iter().map(|member| &member.backend.description) {
            let (id, here) = (&backend.id, &backend.capabilities.fingerprint);
            let stored = header.backends.iter().find(|stored| stored.id == *id);
            let there = stored.map_or("", |stored| &stored.fingerprint);
            let mut parts = header.subgraphs.iter().filter(|part| part.backend == *id);
            // An instance that only compiles may know no fingerprint.
            if !(there.is_empty() || here.is_empty() || there == here)
                && parts.any(|part| part.compiled.is_some())
                && !has_portable_blobs(&backend.capabilities)
            {
                return Err(format!(
                    "it was compiled for `{there}`, and {id} here is `{here}`; compile the model \
                     again with the options of {id} that choose this target, or set \
                     `ignore-fingerprints` if its vendor says that the two are compatible"
                )
                .into());
            }
        }
        Ok(())
    }

    /// Fails if the file could not be read at some time since `start`.
    pub(crate) fn check_reads_since(&self, start: Instant) -> crate::Result<()> {
        self.0.bytes.failure_since(start).map_or(Ok(()), |error| Err(error.into()))
    }

    /// What the file computes, and the shapes of its inputs, for a host without the model's file.
    pub(crate) fn computation(&self) -> Result<(&Computation, &[Vec<usize>])> {
        let lacking = "it can be loaded only with its model's file, being of version 1 or having \
                       its weights there; compile the model again";
        Ok((self.0.header.computation.as_ref().ok_or(lacking)?, &self.0.header.shapes))
    }

    /// The compilation for `model`. With a `renumbering`, that model is known to compute the same as
    /// the file's, but with its ports in another order.
    pub(crate) fn restore(
        &self,
        model: &Model,
        renumbering: Option<&Renumbering>,
        members: &[Member],
    ) -> Result<(Compilation, Omissions)> {
        let is_original = renumbering.is_none() && !model.is_compiled();
        if is_original {
            self.0.header.check_model(model)?;
        } else if self.0.header.has_weights_in_model() {
            return Err(INCONSISTENT.into());
        }
        let member = |id: &str| {
            let absent = || format!("it needs the backend {id}, which is not among those in use");
            Ok(members.iter().position(|member| *member.backend.id == *id).ok_or_else(absent)?)
        };
        let (compilation, omissions) =
            self.rebuild(Some(model), *model.limits(), renumbering, member)?;
        let mut shapes = model.inputs().iter().zip(&compilation.shapes);
        if let Some((port, shape)) = shapes.find(|(port, shape)| !port.accepts_shape(shape)) {
            let name = &port.name;
            return Err(format!(
                "it was compiled for {shape:?}, which contradicts input `{name}` ({port}); \
                 resize the input as it was then, or compile again"
            )
            .into());
        }
        let fits = consistency::fits_model(&compilation, model);
        if fits { Ok((compilation, omissions)) } else { Err(INCONSISTENT.into()) }
    }

    /// Without a model, the weights in its file count as omitted. `member` numbers the backends.
    pub(super) fn rebuild(
        &self,
        model: Option<&Model>,
        limits: Limits,
        renumbering: Option<&Renumbering>,
        member: impl Fn(&str) -> Result<usize>,
    ) -> Result<(Compilation, Omissions)> {
        let header = &self.0.header;
        // The constants within blobs share their bytes with the blobs, so they are counted apart.
        let (mut data, mut within_blobs) = (self.data(), self.data());
        let (mut omissions, mut left_in_model) = <(Omissions, Omissions)>::default();
        let constant = |stored: &StoredConstant| match (*stored, model) {
            (StoredConstant::Data(span), _) => data.take(span),
            (StoredConstant::Blob(span), _) => within_blobs.take(span),
            (StoredConstant::Omitted(size), _) => Ok(omissions.constant(None, size)),
            (StoredConstant::Model(span), None) => Ok(left_in_model.constant(None, span.len())),
            (StoredConstant::Model(span), Some(model)) => {
                let constant = model.file().and_then(|it| it.constant_at(span.start..span.end));
                Ok(constant.ok_or(INCONSISTENT)?)
            }
        };
        let constants = header.constants.iter().map(constant).collect::<Result<Vec<_>>>()?;
        let order = renumbering.map(|it| &it.outputs[..]);
        let (graph, ids) = header.graph.restore_reordered(&constants, limits, order)?;
        let (mut parts, mut blobs) = (Vec::new(), Vec::new());
        for part in &header.subgraphs {
            parts.push(Part {
                member: member(&part.backend)?,
                layers: part.layers.clone(),
                graph: part.graph.restore(&constants, limits)?.0.into(),
                inputs: ids.find(&part.inputs)?,
                outputs: ids.find(&part.outputs)?,
            });
            let blob = part.compiled.map(|span| data.take(span)).transpose()?;
            let size = blob.as_ref().map_or(0, Constant::size);
            limits.check(Limit::TotalBytes, size, "reading a backend's compiled bytes")?;
            blobs.push(blob);
        }
        let refusal = |StoredRefusal { backend, reason }: &StoredRefusal| Refusal {
            backend: backend.clone(),
            reason: reason.clone(),
        };
        let refusals = header.refusals.iter().map(|list| list.iter().map(refusal).collect());
        let mut compilation = Compilation {
            shapes: header.shapes.iter().map(|shape| Shape::from_slice(shape)).collect(),
            inputs: header.inputs.clone(),
            noise: header.noise.iter().map(StoredNoise::restore).collect(),
            placement: Placement { graph: graph.into(), refusals: refusals.collect(), parts },
            blobs,
        };
        if let Some(Renumbering { shapes, values, .. }) = renumbering {
            compilation.shapes.clone_from(shapes);
            let noise = compilation.noise.iter_mut().map(|(value, _)| value);
            for value in compilation.inputs.iter_mut().chain(noise) {
                *value = *values.get(value).ok_or(INCONSISTENT)?;
            }
        }
        let holds = consistency::holds(&compilation, &omissions);
        if holds { Ok((compilation, omissions)) } else { Err(INCONSISTENT.into()) }
    }
}
