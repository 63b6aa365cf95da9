//! The file that compiling ahead of time writes.
//!
//! It holds the graphs as they were placed, not a recipe for finding them again, so it stays valid
//! when a later Tenon simplifies or places differently. The content is the length of a JSON header
//! as a little-endian `u64`, the header, and the data that the header points into.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_graph::{Constant, DataType, Shape, Tensor, TensorInfo};
use tenon_import::Model;

use super::sealed::Format;
use super::stored_graph::{StoredGraph, indices};
use crate::Refusal;
use crate::place::{Member, Part, Placement};

const FORMAT: Format =
    Format { magic: b"TENONAOT", version: 1, name: "compiled file from `tenon compile`" };
const INCONSISTENT: &str = "its content contradicts itself";

/// A model that has been placed and compiled for one set of input shapes.
pub(crate) struct CompiledFile {
    /// Tells the model that it was made from.
    pub identity: String,
    pub shapes: Vec<Shape>,
    /// The model's input or state that each input of the graph is.
    pub inputs: Vec<usize>,
    pub placement: Placement,
    /// By part: its backend's bytes, if that has a compiler.
    pub compiled: Vec<Option<Vec<u8>>>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    model: String,
    shapes: Vec<Vec<usize>>,
    inputs: Vec<usize>,
    graph: StoredGraph,
    refusals: Vec<Vec<(String, String)>>,
    subgraphs: Vec<StoredPart>,
    constants: Vec<StoredConstant>,
}

#[derive(Serialize, Deserialize)]
struct StoredPart {
    backend: String,
    layers: Vec<usize>,
    graph: StoredGraph,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    compiled: Option<Range<usize>>,
}

/// Weights that the model's own file holds are not stored again.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredConstant {
    Model(Range<usize>),
    Data(Range<usize>),
}

impl CompiledFile {
    pub fn write(&self, path: &Path, model: &Model, members: &[Member]) -> Result<(), String> {
        let mut store = Store { model: model.content().unwrap_or_default(), ..Store::default() };
        let Placement { graph, refusals, parts } = &self.placement;
        let part = |(part, compiled): (&Part, &Option<Vec<u8>>)| StoredPart {
            backend: members[part.member].backend.id.to_string(),
            layers: part.layers.clone(),
            graph: StoredGraph::new(&part.graph, |constant| store.constant(constant)),
            inputs: indices(&part.inputs),
            outputs: indices(&part.outputs),
            compiled: compiled.as_ref().map(|bytes| store.append(bytes)),
        };
        let refusal = |refusal: &Refusal| (refusal.backend.clone(), refusal.reason.clone());
        let header = Header {
            model: self.identity.clone(),
            shapes: self.shapes.iter().map(|shape| shape.to_vec()).collect(),
            inputs: self.inputs.clone(),
            subgraphs: parts.iter().zip(&self.compiled).map(part).collect(),
            graph: StoredGraph::new(graph, |constant| store.constant(constant)),
            refusals: refusals.iter().map(|list| list.iter().map(refusal).collect()).collect(),
            constants: store.constants,
        };
        let header = serde_json::to_vec(&header).map_err(|error| error.to_string())?;
        let content = [&(header.len() as u64).to_le_bytes(), &header[..], &store.data].concat();
        FORMAT.write(path, &[], &content).map_err(|error| error.to_string())
    }

    /// `identify` gives the identity of `model` at the file's shapes.
    pub fn read(
        path: &Path,
        model: &Model,
        members: &[Member],
        identify: impl FnOnce(&[Shape]) -> Option<String>,
    ) -> Result<Self, String> {
        let content = FORMAT.read(path, &[])?;
        let (length, rest) = content.split_first_chunk().ok_or(INCONSISTENT)?;
        let (header, data) =
            rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or(INCONSISTENT)?;
        let header: Header = serde_json::from_slice(header).map_err(|error| error.to_string())?;
        let shapes: Vec<_> = header.shapes.iter().map(|shape| Shape::from_slice(shape)).collect();
        if identify(&shapes).as_ref() != Some(&header.model) {
            return Err("it was compiled from another model; compile this one again".into());
        }
        let constants = header.constants.iter().map(|constant| constant.restore(model, data));
        let constants = constants.collect::<Option<Vec<_>>>().ok_or(INCONSISTENT)?;
        let (graph, ids) = header.graph.restore(&constants).map_err(|error| error.to_string())?;
        let (mut parts, mut compiled) = (Vec::new(), Vec::new());
        for StoredPart { backend, layers, graph, inputs, outputs, compiled: range } in
            header.subgraphs
        {
            let absent =
                || format!("it needs the backend {backend}, which is not among those in use");
            let member = members
                .iter()
                .position(|member| *member.backend.id == backend)
                .ok_or_else(absent)?;
            let restore =
                || Ok((graph.restore(&constants)?.0, ids.find(&inputs)?, ids.find(&outputs)?));
            let (graph, inputs, outputs) =
                restore().map_err(|error: tenon_graph::Error| error.to_string())?;
            parts.push(Part { member, layers, graph, inputs, outputs });
            compiled.push(
                range
                    .map(|range| data.get(range).map(Vec::from).ok_or(INCONSISTENT))
                    .transpose()?,
            );
        }
        let refusal = |(backend, reason)| Refusal { backend, reason };
        let refusals = header
            .refusals
            .into_iter()
            .map(|list| list.into_iter().map(refusal).collect())
            .collect();
        let placement = Placement { graph, refusals, parts };
        if !placement.is_consistent() {
            return Err(INCONSISTENT.into());
        }
        Ok(Self { identity: header.model, shapes, inputs: header.inputs, placement, compiled })
    }
}

impl Placement {
    /// Whether the parts cover the graph once, in order, and agree with it on every tensor.
    fn is_consistent(&self) -> bool {
        let graph = &self.graph;
        let mut layers: Vec<_> = self.parts.iter().flat_map(|part| part.layers.clone()).collect();
        layers.sort_unstable();
        let mut ready = vec![false; graph.operands().len()];
        graph.inputs().iter().for_each(|input| ready[input.index()] = true);
        let part_fits = |part: &Part| {
            let inner = [part.graph.inputs(), part.graph.outputs()]
                .map(|ids| ids.iter().map(|&id| part.graph.info(id)));
            let outer =
                [&part.inputs, &part.outputs].map(|ids| ids.iter().map(|&id| graph.info(id)));
            inner.into_iter().zip(outer).all(|(inner, outer)| inner.eq(outer))
                && part.inputs.iter().all(|input| ready[input.index()])
                && part
                    .outputs
                    .iter()
                    .all(|output| !std::mem::replace(&mut ready[output.index()], true))
        };
        layers.into_iter().eq(0..graph.layers().len())
            && self.refusals.len() == graph.layers().len()
            && self.parts.iter().all(part_fits)
            && graph
                .outputs()
                .iter()
                .all(|&id| ready[id.index()] || graph.operand(id).constant.is_some())
    }
}

#[derive(Default)]
struct Store<'a> {
    model: &'a [u8],
    data: Vec<u8>,
    constants: Vec<StoredConstant>,
    by_id: HashMap<u64, usize>,
}

impl Store<'_> {
    fn append(&mut self, bytes: &[u8]) -> Range<usize> {
        self.data.extend_from_slice(bytes);
        self.data.len() - bytes.len()..self.data.len()
    }

    fn constant(&mut self, constant: &Constant) -> usize {
        if let Some(&index) = self.by_id.get(&constant.id()) {
            return index;
        }
        let loaded = constant.load();
        let bytes = loaded.as_ref().unwrap_or(constant).bytes();
        let stored = match bytes.first().and_then(|first| self.model.element_offset(first)) {
            Some(start) => StoredConstant::Model(start..start + bytes.len()),
            None => StoredConstant::Data(self.append(bytes)),
        };
        self.constants.push(stored);
        *self.by_id.entry(constant.id()).or_insert(self.constants.len() - 1)
    }
}

impl StoredConstant {
    fn restore(&self, model: &Model, data: &[u8]) -> Option<Constant> {
        struct Content(Model);

        impl AsRef<[u8]> for Content {
            fn as_ref(&self) -> &[u8] {
                self.0.content().unwrap_or_default()
            }
        }

        // The widest element has eight bytes, so content that is aligned to them keeps each
        // constant aligned as it was when the file was written.
        let bytes = match self {
            Self::Model(range) if model.content()?.as_ptr().cast::<u64>().is_aligned() => {
                return Constant::new(Arc::new(Content(model.clone())), range.clone());
            }
            Self::Model(range) => model.content()?.get(range.clone())?,
            Self::Data(range) => data.get(range.clone())?,
        };
        Tensor::from_bytes(TensorInfo::new(DataType::Uint8, [bytes.len()]), bytes)
            .ok()
            .map(Constant::from)
    }
}
