//! Makes graphs, validating each tensor and layer as it is added.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::layers::{Reshape, Transpose};
use crate::{
    Constant, DataType, Error, Graph, Layer, Limit, Limits, Op, Operand, Quantization, Result,
    SourceNode, Tensor, TensorId, TensorInfo,
};

/// How often a graph's own structs are in memory at once. Its lists double as they grow, and a
/// part that is extracted to be compiled is a copy.
const COPIES: usize = 3;

/// Builds a [`Graph`]. A layer can only read tensors that exist already, so no cycle can form.
#[derive(Debug, Clone)]
pub struct GraphBuilder {
    graph: Graph,
    layer_name: Option<Arc<str>>,
    layer_sources: Arc<[SourceNode]>,
    limits: Limits,
    /// The memory that the layers, the tensors and the constants that own their data take.
    bytes: usize,
    /// The layers, as [`Limit::Layers`] counts them.
    counted_layers: usize,
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl GraphBuilder {
    /// An empty graph, which may grow to any size.
    pub fn new() -> Self {
        Self::with_limits(Limits::NONE)
    }

    /// An empty graph that refuses tensors, layers and owned constants beyond `limits`.
    #[doc(hidden)]
    pub fn with_limits(limits: Limits) -> Self {
        let (graph, layer_sources) = Default::default();
        Self { graph, layer_name: None, layer_sources, limits, bytes: 0, counted_layers: 0 }
    }

    /// Makes room for this many more tensors and layers.
    #[doc(hidden)]
    pub fn reserve(&mut self, tensors: usize, layers: usize) {
        self.graph.operands.reserve_exact(tensors);
        self.graph.layers.reserve_exact(layers);
    }

    /// What the graph is held to.
    #[doc(hidden)]
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// What has been built so far. It has no outputs yet.
    #[doc(hidden)]
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// About how much memory it holds, without the data of shared constants.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The description of a tensor. May panic if `id` is of another builder.
    pub fn info(&self, id: TensorId) -> &TensorInfo {
        self.graph.info(id)
    }

    /// Names the layers that are added from now on, and their tensors. Until then, a layer is
    /// named by its kind and place.
    pub fn name_layers(&mut self, name: impl Into<Arc<str>>) -> &mut Self {
        self.layer_name = Some(name.into());
        self
    }

    /// Says that the layers that are added from now on come from this node, and names them after it.
    #[doc(hidden)]
    pub fn begin_node(&mut self, index: usize, name: Arc<str>) -> &mut Self {
        self.set_sources([SourceNode { index, name: name.clone() }].into()).name_layers(name)
    }

    /// Gives these [sources](Layer::sources) to the layers that are added from now on.
    #[doc(hidden)]
    pub fn set_sources(&mut self, sources: Arc<[SourceNode]>) -> &mut Self {
        self.layer_sources = sources;
        self
    }

    /// Renames a tensor. May panic if `id` is of another builder.
    pub fn name_tensor(&mut self, id: TensorId, name: impl Into<Arc<str>>) {
        self.graph.operands[id.0].name = name.into();
    }

    /// Adds an input of the graph.
    pub fn input(&mut self, name: impl Into<Arc<str>>, info: TensorInfo) -> Result<TensorId> {
        let name = name.into();
        self.limits.check_tensor(&info, &name)?;
        info.validate()?;
        let id = self.push(name, info, None);
        self.graph.inputs.push(id);
        Ok(id)
    }

    /// Adds a constant that owns its data.
    pub fn constant(&mut self, tensor: Tensor) -> Result<TensorId> {
        self.take_memory(size_of::<Tensor>() + tensor.bytes().len())?;
        self.shared_constant("constant", tensor.info().clone(), tensor.into())
    }

    /// Adds a constant whose data is shared, and keeps its identity.
    pub fn shared_constant(
        &mut self,
        name: impl Into<Arc<str>>,
        info: TensorInfo,
        data: Constant,
    ) -> Result<TensorId> {
        let name = name.into();
        self.limits.check_tensor(&info, &name)?;
        data.check(&info).map_err(|error| Error::Tensor(format!("constant `{name}`: {error}")))?;
        self.take_memory(COPIES * operand_size(&info))?;
        Ok(self.push(name, info, Some(data)))
    }

    /// Adds a layer with one output, which the layer's shape rule describes.
    pub fn add(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Result<TensorId> {
        let op = op.into();
        let output = self.infer_one(&op, inputs)?;
        self.add_inferred(op, inputs, &output, output.clone())
    }

    /// Adds a layer with one output, whose data type and quantization are given.
    pub fn add_as(
        &mut self,
        op: impl Into<Op>,
        inputs: &[TensorId],
        data_type: DataType,
        quantization: Option<Quantization>,
    ) -> Result<TensorId> {
        let op = op.into();
        let inferred = self.infer_one(&op, inputs)?;
        let output = TensorInfo::new(data_type, inferred.shape()).with_quantization(quantization);
        self.add_inferred(op, inputs, &inferred, output)
    }

    /// Adds a layer with any number of outputs, which the layer's shape rule describes.
    pub fn add_many(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        let op = op.into();
        let outputs = self.infer(&op, inputs)?;
        self.add_declared(op, inputs, outputs)
    }

    /// Adds a layer whose outputs are given in full, and checks them against its shape rule.
    pub fn add_declared(
        &mut self,
        op: impl Into<Op>,
        inputs: &[TensorId],
        outputs: Vec<TensorInfo>,
    ) -> Result<Vec<TensorId>> {
        let op = op.into();
        let (name, sources) = (self.next_layer_name(&op), self.layer_sources.clone());
        let outputs = outputs.into_iter().map(|info| (name.clone(), info));
        self.add_named(name.clone(), sources, op, inputs, outputs).map(<[_]>::to_vec)
    }

    /// Like [`add_declared`](Self::add_declared), with the layer's name and sources and each
    /// output's name given.
    #[doc(hidden)]
    pub fn add_named(
        &mut self,
        name: Arc<str>,
        sources: Arc<[SourceNode]>,
        op: Op,
        inputs: &[TensorId],
        outputs: impl IntoIterator<Item = (Arc<str>, TensorInfo)>,
    ) -> Result<&[TensorId]> {
        let (names, outputs): (SmallVec<[_; 1]>, SmallVec<[_; 1]>) = outputs.into_iter().unzip();
        self.check_limits(&name, inputs, &outputs)?;
        op.check(&self.infos(inputs)?, &outputs).map_err(|reason| invalid(&name, &op, reason))?;
        let layer = Layer { name, op, inputs: inputs.to_vec(), outputs: Vec::new(), sources };
        self.push_layer(layer, names.into_iter().zip(outputs))
    }

    /// What the shape rule of `op` gives for these inputs. Adds nothing.
    #[doc(hidden)]
    pub fn infer(&self, op: &Op, inputs: &[TensorId]) -> Result<Vec<TensorInfo>> {
        let inferred = op.infer(&self.infos(inputs)?);
        inferred.map_err(|reason| invalid(&self.next_layer_name(op), op, reason))
    }

    /// `input` in another shape. Adds a layer only if the shape differs.
    pub fn reshape(&mut self, input: TensorId, shape: impl AsRef<[usize]>) -> Result<TensorId> {
        if self.operand(input)?.info.shape() == shape.as_ref() {
            return Ok(input);
        }
        self.add(Reshape::new().shape(shape.as_ref().to_vec()), &[input])
    }

    /// `input` with its axes permuted. Adds a layer only if an axis moves.
    pub fn transpose(&mut self, input: TensorId, axes: impl AsRef<[usize]>) -> Result<TensorId> {
        if axes.as_ref().iter().copied().eq(0..self.operand(input)?.info.rank()) {
            return Ok(input);
        }
        self.add(Transpose::new().axes(axes.as_ref().to_vec()), &[input])
    }

    /// Adds a copy of a layer of `source` that reads `inputs`, with its names, sources and outputs.
    #[doc(hidden)]
    pub fn copy_layer(
        &mut self,
        source: &Graph,
        layer: &Layer,
        inputs: &[TensorId],
    ) -> Result<Vec<TensorId>> {
        let output = |&id: &TensorId| (source.operand(id).name.clone(), source.info(id).clone());
        let Layer { name, op, outputs, sources, .. } = layer;
        self.set_sources(sources.clone()).name_layers(name.clone());
        self.add_named(
            name.clone(),
            sources.clone(),
            op.clone(),
            inputs,
            outputs.iter().map(output),
        )
        .map(<[_]>::to_vec)
    }

    /// Adds a copy of all of `source` that reads `inputs`, and returns the copies of its outputs.
    #[doc(hidden)]
    pub fn inline(&mut self, source: &Graph, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        if !self.infos(inputs)?.into_iter().eq(source.inputs.iter().map(|&id| source.info(id))) {
            return Err(Error::Graph("the tensors do not match the graph's inputs".into()));
        }
        let mut copies = vec![TensorId(usize::MAX); source.operands.len()];
        source.inputs.iter().zip(inputs).for_each(|(id, &input)| copies[id.0] = input);
        for (copy, Operand { name, info, constant }) in copies.iter_mut().zip(&source.operands) {
            if constant.is_some() {
                *copy = self.push(name.clone(), info.clone(), constant.clone());
            }
        }
        for layer in &source.layers {
            let inputs: Vec<_> = layer.inputs.iter().map(|id| copies[id.0]).collect();
            let outputs = self.copy_layer(source, layer, &inputs)?;
            layer.outputs.iter().zip(outputs).for_each(|(id, copy)| copies[id.0] = copy);
        }
        Ok(source.outputs.iter().map(|id| copies[id.0]).collect())
    }

    /// Ends the graph with these outputs.
    pub fn finish(mut self, outputs: &[TensorId]) -> Result<Graph> {
        self.infos(outputs)?;
        self.graph.outputs = outputs.to_vec();
        self.graph.check_updates_in_place()?;
        Ok(self.graph)
    }

    /// What has been built, without outputs, for a caller that takes a part of it.
    #[doc(hidden)]
    pub fn into_graph(self) -> Graph {
        self.graph
    }

    fn infer_one(&self, op: &Op, inputs: &[TensorId]) -> Result<TensorInfo> {
        let [output] = self.infer(op, inputs)?.try_into().map_err(|outputs: Vec<_>| {
            let reason = format!("it has {} outputs; add it with `add_many`", outputs.len());
            invalid(&self.next_layer_name(op), op, reason)
        })?;
        Ok(output)
    }

    /// Adds a layer with one output, without applying its shape rule a second time.
    fn add_inferred(
        &mut self,
        op: Op,
        inputs: &[TensorId],
        inferred: &TensorInfo,
        output: TensorInfo,
    ) -> Result<TensorId> {
        let (name, declared) = (self.next_layer_name(&op), std::slice::from_ref(&output));
        self.check_limits(&name, inputs, declared)?;
        let valid = output.validate().map_err(|error| error.to_string());
        valid
            .and_then(|()| op.check_declared(std::slice::from_ref(inferred), declared))
            .map_err(|reason| invalid(&name, &op, reason))?;
        let (output, sources) = ((name.clone(), output), self.layer_sources.clone());
        let layer = Layer { name, op, inputs: inputs.to_vec(), outputs: Vec::new(), sources };
        Ok(self.push_layer(layer, [output].into_iter())?[0])
    }

    fn check_limits(&self, name: &str, inputs: &[TensorId], outputs: &[TensorInfo]) -> Result<()> {
        let count = self.counted_layers + layer_count(inputs.len() + outputs.len());
        self.limits.check(Limit::Layers, count, "the model")?;
        outputs.iter().try_for_each(|info| self.limits.check_tensor(info, name))
    }

    /// Adds a layer that has passed its rule, and gives it these outputs.
    fn push_layer(
        &mut self,
        mut layer: Layer,
        outputs: impl ExactSizeIterator<Item = (Arc<str>, TensorInfo)>,
    ) -> Result<&[TensorId]> {
        layer.op.resolve(&self.infos(&layer.inputs)?);
        let first = self.graph.operands.len();
        layer.outputs = outputs.map(|(name, info)| self.push(name, info, None)).collect();
        let tensors = self.graph.operands[first..].iter().map(|it| operand_size(&it.info));
        let lists = size_of_val(&*layer.inputs) + tensors.sum::<usize>();
        let options = if let Op::Custom(custom) = &layer.op { custom.options.len() } else { 0 };
        self.take_memory(COPIES * (size_of::<Layer>() + lists + options))
            .inspect_err(|_| self.graph.operands.truncate(first))?;
        self.counted_layers += layer_count(layer.inputs.len() + layer.outputs.len());
        self.graph.layers.push(layer);
        Ok(&self.graph.layers[self.graph.layers.len() - 1].outputs)
    }

    fn operand(&self, id: TensorId) -> Result<&Operand> {
        let missing = || Error::Graph(format!("tensor {} belongs to another graph", id.0));
        self.graph.operands.get(id.0).ok_or_else(missing)
    }

    fn infos(&self, ids: &[TensorId]) -> Result<SmallVec<[&TensorInfo; 8]>> {
        let mut infos = SmallVec::with_capacity(ids.len());
        for &id in ids {
            infos.push(&self.operand(id)?.info);
        }
        Ok(infos)
    }

    fn take_memory(&mut self, bytes: usize) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        let layers = self.graph.layers.len();
        let offender = format_args!("holding the model's constants and its first {layers} layers");
        self.limits.check(Limit::TotalBytes, self.bytes, offender)
    }

    fn push(&mut self, name: Arc<str>, info: TensorInfo, constant: Option<Constant>) -> TensorId {
        self.graph.operands.push(Operand { name, info, constant });
        TensorId(self.graph.operands.len() - 1)
    }

    fn next_layer_name(&self, op: &Op) -> Arc<str> {
        let by_place = || format!("{}_{}", op.name(), self.graph.layers.len()).into();
        self.layer_name.clone().unwrap_or_else(by_place)
    }
}

fn invalid(layer: &str, op: &Op, reason: String) -> Error {
    Error::Layer { name: layer.into(), kind: op.name(), reason }
}

/// What a layer with this many inputs and outputs counts as, towards [`Limit::Layers`].
fn layer_count(tensors: usize) -> usize {
    1 + tensors / 16
}

fn operand_size(info: &TensorInfo) -> usize {
    size_of::<Operand>() + size_of_val(info.shape())
}
