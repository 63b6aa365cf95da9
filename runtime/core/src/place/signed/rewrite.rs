//! Copies a graph with `Int8` in place of `Uint8` in the given regions.

use std::sync::Arc;

use tenon_graph::layers::Quantize;
use tenon_graph::{
    Constant, DataType, Granularity, Graph, GraphBuilder, Layer, Op, Operand, Quantization, Result,
    Tensor, TensorId, TensorInfo,
};

use crate::fingerprint::Fingerprint;

/// A constant of more bytes is converted only when a backend loads it.
const LARGEST_EAGER_CONSTANT: usize = 1024;

/// Whether the layer only turns `Uint8` into `Int8` or back, and keeps the real values.
pub(in crate::place) fn converts_sign(graph: &Graph, layer: &Layer) -> bool {
    let Op::Quantize(_) = layer.op else { return false };
    let [a, b] = [layer.inputs[0], layer.outputs[0]].map(|id| graph.info(id));
    [(a, b), (b, a)].into_iter().any(|(unsigned, other)| {
        is_unsigned(unsigned) && signed(unsigned).is_ok_and(|it| it == *other)
    })
}

/// Whether the tensor is quantized `Uint8` that has an `Int8` form.
pub(super) fn is_unsigned(info: &TensorInfo) -> bool {
    info.data_type() == DataType::Uint8
        && info
            .quantization()
            .is_some_and(|it| !matches!(it.granularity(), Granularity::Block { .. }))
}

/// The `Int8` form of a tensor that [is unsigned](is_unsigned).
fn signed(info: &TensorInfo) -> Result<TensorInfo> {
    let lower = |label: &Quantization| {
        let loaded = label.load()?;
        let groups = 0..loaded.group_count();
        let parameters = groups.map(|it| (loaded.scale(it), loaded.zero_point(it) - 128));
        let (scales, zero_points) = parameters.unzip();
        Ok(Quantization::new(label.granularity(), scales, zero_points))
    };
    let label: Result<_> = info.quantization().map(lower).transpose();
    Ok(TensorInfo::new(DataType::Int8, info.shape()).with_quantization(label?))
}

/// The `Int8` form of `Uint8` data. Its id follows from the original's, so it is the same in every
/// specialization.
fn signed_data(data: &Constant) -> Result<Constant> {
    let hash = Fingerprint::default().bytes("signed").number(data.id()).finish();
    let [id, ..]: [u64; 4] = bytemuck::cast(*hash.as_bytes());
    let (info, original) = (TensorInfo::new(DataType::Int8, [data.size()]), data.clone());
    let converted = Constant::deferred(Some(id), info.clone(), move || {
        let mut tensor = Tensor::from_bytes(info.clone(), original.load()?.bytes()?)?;
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte ^= 0x80);
        Ok(Arc::new(tensor))
    });
    if data.size() > LARGEST_EAGER_CONSTANT { Ok(converted) } else { converted.load() }
}

/// A graph with the same inputs and outputs as its original, and with `Int8` in some regions.
pub(super) struct Relabelled {
    pub graph: Graph,
    /// The layers that convert a tensor, each with its region.
    pub border: Vec<(usize, usize)>,
}

impl Relabelled {
    /// `regions` has the region of each layer.
    pub fn new(source: &Graph, regions: &[Option<usize>]) -> Result<Self> {
        let mut copier = Copier {
            source,
            regions,
            producers: source.producers(),
            builder: GraphBuilder::new(),
            copies: vec![[None; 2]; source.operands().len()],
            border: Vec::new(),
        };
        for &id in source.inputs() {
            let Operand { name, info, .. } = source.operand(id).clone();
            copier.copies[id.index()][0] = Some(copier.builder.input(name, info)?);
        }
        (0..regions.len()).try_for_each(|layer| copier.add(layer))?;
        let outputs = source.outputs().iter().map(|&id| copier.find(id, None));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        Ok(Self { graph: copier.builder.finish(&outputs)?, border: copier.border })
    }
}

struct Copier<'a> {
    source: &'a Graph,
    regions: &'a [Option<usize>],
    producers: Vec<Option<usize>>,
    builder: GraphBuilder,
    /// By tensor: its copy as it was, and its copy as `Int8`.
    copies: Vec<[Option<TensorId>; 2]>,
    border: Vec<(usize, usize)>,
}

impl Copier<'_> {
    fn add(&mut self, index: usize) -> Result<()> {
        let source = self.source;
        let Layer { name, op, inputs, outputs, sources, .. } = &source.layers()[index];
        let inputs = inputs.iter().map(|&id| self.find(id, Some(index)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let described = outputs.iter().map(|&id| self.describe(id, Some(index)));
        let described = described.collect::<Result<Vec<_>>>()?;
        let copies = self.builder.add_named(
            name.clone(),
            sources.clone(),
            op.clone(),
            &inputs,
            described,
        )?;
        for (&id, copy) in outputs.iter().zip(copies.to_vec()) {
            let form = usize::from(self.is_signed_for(id, Some(index)));
            self.copies[id.index()][form] = Some(copy);
        }
        Ok(())
    }

    /// Whether this layer, or the caller if there is none, has the tensor as `Int8`.
    fn is_signed_for(&self, id: TensorId, layer: Option<usize>) -> bool {
        layer.is_some_and(|it| self.regions[it].is_some()) && is_unsigned(self.source.info(id))
    }

    fn describe(&self, id: TensorId, layer: Option<usize>) -> Result<(Arc<str>, TensorInfo)> {
        let Operand { name, info, .. } = self.source.operand(id);
        let info = if self.is_signed_for(id, layer) { signed(info)? } else { info.clone() };
        Ok((name.clone(), info))
    }

    /// The copy of a tensor that `reader` needs. Constants and conversions are added on first use.
    fn find(&mut self, id: TensorId, reader: Option<usize>) -> Result<TensorId> {
        let is_signed = self.is_signed_for(id, reader);
        let form = usize::from(is_signed);
        if let Some(copy) = self.copies[id.index()][form] {
            return Ok(copy);
        }
        let (name, info) = self.describe(id, reader)?;
        let copy = if let Some(data) = &self.source.operand(id).constant {
            let data = if is_signed { signed_data(data)? } else { data.clone() };
            self.builder.shared_constant(name, info, data)?
        } else {
            let inside = if is_signed { reader } else { self.producers[id.index()] };
            let found = inside.and_then(|it| Some((it, self.regions[it]?)));
            let Some(((inside, region), other)) = found.zip(self.copies[id.index()][1 - form])
            else {
                return Err(tenon_graph::Error::Graph(format!("relabelling lost `{name}`")));
            };
            self.border.push((self.builder.graph().layers().len(), region));
            // The prefix keeps the layer out of the patterns that select its neighbours.
            let title = format!("{}:{name}", if is_signed { "int8" } else { "uint8" }).into();
            let sources = self.source.layers()[inside].sources.clone();
            let op = Quantize::new().into();
            self.builder.add_named(title, sources, op, &[other], [(name, info)])?[0]
        };
        Ok(*self.copies[id.index()][form].insert(copy))
    }
}
