//! Makes graphs, validating each tensor and layer as it is added.

use std::sync::Arc;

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
        Ok(self.add_declared(op, inputs, vec![output])?[0])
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
        let output = TensorInfo::new(data_type, self.infer_one(&op, inputs)?.shape());
        Ok(self.add_declared(op, inputs, vec![output.with_quantization(quantization)])?[0])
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
        let mut op = op.into();
        let name = self.next_layer_name(&op);
        let count = self.counted_layers + 1 + (inputs.len() + outputs.len()) / 16;
        self.limits.check(Limit::Layers, count, "the model")?;
        outputs.iter().try_for_each(|info| self.limits.check_tensor(info, &name))?;
        let infos = self.infos(inputs)?;
        op.check(&infos, &outputs).map_err(|reason| self.invalid(&op, reason))?;
        op.resolve(&infos);
        let lists = size_of_val(inputs) + outputs.iter().map(operand_size).sum::<usize>();
        let options = if let Op::Custom(custom) = &op { custom.options.len() } else { 0 };
        self.take_memory(COPIES * (size_of::<Layer>() + lists + options))?;
        self.counted_layers = count;
        let outputs: Vec<_> =
            outputs.into_iter().map(|info| self.push(name.clone(), info, None)).collect();
        let sources = self.layer_sources.clone();
        let layer = Layer { name, op, inputs: inputs.to_vec(), outputs: outputs.clone(), sources };
        self.graph.layers.push(layer);
        Ok(outputs)
    }

    /// What the shape rule of `op` gives for these inputs. Adds nothing.
    #[doc(hidden)]
    pub fn infer(&self, op: &Op, inputs: &[TensorId]) -> Result<Vec<TensorInfo>> {
        op.infer(&self.infos(inputs)?).map_err(|reason| self.invalid(op, reason))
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
        let infos = layer.outputs.iter().map(|&id| source.info(id).clone()).collect();
        self.set_sources(layer.sources.clone());
        let copies =
            self.name_layers(layer.name.clone()).add_declared(layer.op.clone(), inputs, infos)?;
        for (&copy, &original) in copies.iter().zip(&layer.outputs) {
            self.name_tensor(copy, source.operand(original).name.clone());
        }
        Ok(copies)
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
        Ok(self.graph)
    }

    fn infer_one(&self, op: &Op, inputs: &[TensorId]) -> Result<TensorInfo> {
        let [output] = self.infer(op, inputs)?.try_into().map_err(|outputs: Vec<_>| {
            self.invalid(op, format!("it has {} outputs; add it with `add_many`", outputs.len()))
        })?;
        Ok(output)
    }

    fn operand(&self, id: TensorId) -> Result<&Operand> {
        let missing = || Error::Graph(format!("tensor {} belongs to another graph", id.0));
        self.graph.operands.get(id.0).ok_or_else(missing)
    }

    fn infos(&self, ids: &[TensorId]) -> Result<Vec<&TensorInfo>> {
        ids.iter().map(|&id| Ok(&self.operand(id)?.info)).collect()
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

    fn invalid(&self, op: &Op, reason: String) -> Error {
        Error::Layer { name: self.next_layer_name(op).to_string(), kind: op.name(), reason }
    }
}

fn operand_size(info: &TensorInfo) -> usize {
    size_of::<Operand>() + size_of_val(info.shape())
}
