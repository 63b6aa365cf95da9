//! Writes a compiled file, with at most one copy of each constant.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Cursor, Write};

use tenon_graph::{Constant, Graph};
use tenon_import::{Model, ModelFile};

use super::data::{ALIGNMENT, Layout, Span, StoredConstant};
use super::header::{
    Header, StoredBackend, StoredNoise, StoredPart, StoredRefusal, external_hashes,
};
use super::interface::StoredInterface;
use super::{Compilation, CompiledSink, FORMAT, Result, verbatim};
use crate::Refusal;
use crate::compile::sealed::{SEAL, replace};
use crate::compile::stored_graph::indices;
use crate::compile::{Computation, StoredGraph, has_self_contained_blobs, identity};
use crate::place::{Member, Part, Placement};

impl Compilation {
    /// Without a `computation`, the file will be loaded with its model, and so refers to the weights
    /// in the model's file.
    pub fn write(
        &self,
        sink: &mut CompiledSink<'_>,
        (model, computation): (&Model, Option<Computation>),
        members: &[Member],
    ) -> Result<()> {
        let Placement { graph, refusals, parts } = &self.placement;
        let mut store = Store {
            needed: self.needed_constants(members),
            model: model.file().filter(|_| computation.is_none()),
            ..Store::default()
        };
        let blob = |(part, blob): (&Part, &Option<Constant>)| {
            blob.as_ref().map(|blob| store.blob(blob, &part.graph)).transpose()
        };
        let blobs = parts.iter().zip(&self.blobs).map(blob).collect::<Result<Vec<_>>>()?;
        let part = |(part, compiled): (&Part, Option<Span>)| StoredPart {
            backend: members[part.member].backend.id.to_string(),
            layers: part.layers.clone(),
            graph: StoredGraph::new(&part.graph, |constant| store.constant(constant)),
            inputs: indices(&part.inputs),
            outputs: indices(&part.outputs),
            compiled,
        };
        let refusal = |Refusal { backend, reason }| StoredRefusal { backend, reason };
        let refusals = refusals.iter().map(|list| list.iter().cloned().map(refusal).collect());
        let backend = |member: usize| {
            let backend = &members[member].backend.description;
            let (id, version) = (backend.id.clone(), backend.version.clone());
            StoredBackend { id, version, fingerprint: backend.capabilities.fingerprint.clone() }
        };
        let used = BTreeSet::from_iter(parts.iter().map(|part| part.member));
        let header = Header {
            model: identity(model)?,
            external: external_hashes(model)?,
            shapes: self.shapes.iter().map(|shape| shape.to_vec()).collect(),
            inputs: self.inputs.clone(),
            noise: self.noise.iter().map(StoredNoise::new).collect(),
            subgraphs: parts.iter().zip(blobs).map(part).collect(),
            graph: StoredGraph::new(graph, |constant| store.constant(constant)),
            refusals: refusals.collect(),
            backends: used.into_iter().map(backend).collect(),
            interface: Some(StoredInterface::new(model, self, &mut store.data)?),
            constants: store.constants,
            computation,
        };
        Ok(seal(sink, serde_json::to_vec(&header)?, &store.data)?)
    }

    /// The ids of the constants that a load may read. Any other is left from a layer that a blob,
    /// a decomposition or a substitution has replaced, and only its size is stored.
    fn needed_constants(&self, members: &[Member]) -> HashSet<u64> {
        let may_read = |(part, blob): &(&Part, &Option<Constant>)| {
            let backend = &members[part.member].backend.description.capabilities;
            blob.is_none() || !has_self_contained_blobs(backend)
        };
        let readers = self.placement.parts.iter().zip(&self.blobs).filter(may_read);
        let weights = readers.flat_map(|(part, _)| part.graph.constants());
        self.constants_of_host().chain(weights).map(Constant::id).collect()
    }
}

/// Decides where each constant is stored.
#[derive(Default)]
struct Store<'a> {
    needed: HashSet<u64>,
    /// The model's file, if weights may stay there.
    model: Option<&'a ModelFile>,
    data: Layout,
    constants: Vec<StoredConstant>,
    /// By id: an index into `constants`.
    indices: HashMap<u64, usize>,
}

impl Store<'_> {
    /// Stores the blob of `subgraph`. That stores the constants that it holds unchanged, too.
    fn blob(&mut self, blob: &Constant, subgraph: &Graph) -> Result<Span> {
        let (span, mut sizes) = (self.data.append(blob), HashMap::new());
        let new = subgraph.constants().filter(|constant| {
            let id = constant.id();
            self.needed.contains(&id)
                && !self.indices.contains_key(&id)
                && sizes.insert(id, constant.size()).is_none()
        });
        for (id, offset) in verbatim::find(blob.bytes()?, new)? {
            let start = span.start + offset;
            self.add(id, StoredConstant::Blob((start..start + sizes[&id]).into()));
        }
        Ok(span)
    }

    /// The index of `constant` among the file's constants.
    fn constant(&mut self, constant: &Constant) -> usize {
        if let Some(&index) = self.indices.get(&constant.id()) {
            return index;
        }
        let stored = if !self.needed.contains(&constant.id()) {
            StoredConstant::Omitted(constant.size())
        } else if let Some(range) = self.model.and_then(|file| file.range_of(constant)) {
            StoredConstant::Model(range.into())
        } else {
            StoredConstant::Data(self.data.append(constant))
        };
        self.add(constant.id(), stored)
    }

    fn add(&mut self, id: u64, stored: StoredConstant) -> usize {
        self.indices.insert(id, self.constants.len());
        self.constants.push(stored);
        self.constants.len() - 1
    }
}

fn seal(sink: &mut CompiledSink<'_>, mut header: Vec<u8>, data: &Layout) -> io::Result<()> {
    // JSON may end in spaces, which align the data.
    let header_start = SEAL + size_of::<u64>();
    let data_start = (header_start + header.len()).next_multiple_of(ALIGNMENT);
    header.resize(data_start - header_start, b' ');
    let fill = |sink: &mut dyn Write| {
        sink.write_all(&(header.len() as u64).to_le_bytes())?;
        sink.write_all(&header)?;
        data.write(sink)
    };
    match sink {
        CompiledSink::File(path) => replace(path, |file| FORMAT.stream(file, &[], fill)),
        CompiledSink::Bytes(bytes) => {
            // A load that is retried after a backend was lost must not append a second copy.
            bytes.clear();
            bytes.try_reserve_exact(data_start + data.size)?;
            FORMAT.stream(Cursor::new(&mut **bytes), &[], fill)
        }
    }
}
