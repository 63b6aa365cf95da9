//! The mock's arithmetic. Every tensor of a subgraph is a stretch of one list of floats, in
//! which an index keeps its bits.

use std::cell::Cell;
use std::ops::Range;

use tenon_plugin::graph::layers::{BinaryFunction, Bounds, UnaryFunction};
use tenon_plugin::graph::{DataType, Graph, Layer, Op, TensorId};
use tenon_plugin::{Error, MemoryBlock, Request, Result};

pub enum Kernel {
    /// Each output element from the inputs' elements at its index, and a parameter.
    Map(fn([f32; 3], f32) -> f32, f32),
    /// The inputs' elements, one after another, become the outputs'.
    Move,
    /// `UpdateSlice` with one start.
    Update(Rows),
    /// `Gather` of whole rows.
    Pick(Rows),
}

/// A tensor as blocks of `count` rows, each of `length` elements.
#[derive(Clone, Copy)]
pub struct Rows {
    count: usize,
    length: usize,
}

impl Rows {
    fn along(shape: &[usize], axis: usize) -> Self {
        Self { count: shape[axis], length: shape[axis + 1..].iter().product() }
    }

    /// The place of each element of these rows in `tensor`, block by block.
    fn elements(
        self,
        tensor: &Range<usize>,
        rows: impl Iterator<Item = i32> + Clone,
    ) -> impl Iterator<Item = usize> {
        let start = move |row: i32| row.rem_euclid(self.count as i32) as usize * self.length;
        let blocks = tensor.clone().step_by(self.count * self.length);
        let starts = blocks.flat_map(move |block| rows.clone().map(move |row| block + start(row)));
        starts.flat_map(move |start| start..start + self.length)
    }
}

/// The kernel of a layer that moves rows of `float32` by the `Int32` indices in its last input.
fn indexing_kernel(graph: &Graph, layer: &Layer) -> Option<Kernel> {
    let (data, indices) = (graph.info(*layer.inputs.first()?), graph.info(*layer.inputs.last()?));
    let kernel = match &layer.op {
        Op::UpdateSlice(update) if indices.element_count() == 1 => {
            Kernel::Update(Rows::along(data.shape(), update.axis))
        }
        Op::Gather(gather) if gather.batch_axes == 0 => {
            Kernel::Pick(Rows::along(data.shape(), gather.axis))
        }
        _ => return None,
    };
    let types = [data.data_type(), indices.data_type()];
    (types == [DataType::Float32, DataType::Int32] && data.byte_size() > 0).then_some(kernel)
}

pub fn kernel(graph: &Graph, layer: &Layer, factor: f32) -> Result<Kernel> {
    if let Some(kernel) = indexing_kernel(graph, layer) {
        return Ok(kernel);
    }
    let mut tensors = layer.inputs.iter().chain(&layer.outputs);
    if layer.outputs.is_empty()
        || tensors.any(|&id| graph.info(id).data_type() != DataType::Float32)
    {
        return Err(Error::unsupported("only float32"));
    }
    let shape = |id: TensorId| graph.info(id).shape();
    let function: fn([f32; 3], f32) -> f32 = match &layer.op {
        Op::Reshape(_) => return Ok(Kernel::Move),
        Op::Concat(concat) if concat.axis == 0 => return Ok(Kernel::Move),
        Op::Split(split) if split.axis == 0 => return Ok(Kernel::Move),
        _ if layer
            .inputs
            .iter()
            .chain(&layer.outputs)
            .any(|&id| shape(id) != shape(layer.outputs[0])) =>
        {
            return Err(Error::unsupported("no broadcasting"));
        }
        Op::Unary(unary) if unary.function == UnaryFunction::Neg => |[x, ..], _| -x,
        Op::Unary(unary) if unary.function == UnaryFunction::Abs => |[x, ..], _| x.abs(),
        Op::Binary(binary) if binary.activation == Bounds::NONE => match binary.function {
            BinaryFunction::Add => |[a, b, _], _| a + b,
            BinaryFunction::Sub => |[a, b, _], _| a - b,
            BinaryFunction::Mul => |[a, b, _], _| a * b,
            _ => return Err(Error::unsupported("no such function")),
        },
        Op::Custom(custom) if custom.operator == "Scale" => |[x, ..], factor| x * factor,
        Op::Custom(custom) if custom.operator == "MulAdd" => |[a, b, c], _| a * b + c,
        _ => return Err(Error::unsupported("no such layer")),
    };
    Ok(Kernel::Map(function, factor))
}

type Stretches = Vec<Range<usize>>;

pub struct Program {
    pub inputs: Stretches,
    pub outputs: Stretches,
    /// By input: the output that holds its value, if it is updated in place.
    pub updated: Vec<Option<usize>>,
    pub size: usize,
    constants: Vec<(Range<usize>, Vec<f32>)>,
    steps: Vec<(Kernel, Stretches, Stretches)>,
}

impl Program {
    pub fn new(request: &Request<'_>, factor: f32) -> Result<Self> {
        let graph = request.graph();
        let block = |operand: &tenon_plugin::graph::Operand| {
            MemoryBlock::new(operand.info.byte_size(), 0..=0)
        };
        let (offsets, size) =
            request.plan_memory(&Vec::from_iter(graph.operands().iter().map(block)))?;
        let stretch = |index: usize| {
            offsets[index] / 4..offsets[index] / 4 + graph.operands()[index].info.element_count()
        };
        let stretches = |ids: &[TensorId]| Vec::from_iter(ids.iter().map(|id| stretch(id.index())));
        let mut constants = Vec::new();
        for (index, operand) in graph.operands().iter().enumerate() {
            if let Some(value) = operand.value()? {
                let (words, _) = value.bytes().as_chunks();
                let floats = words.iter().copied().map(f32::from_ne_bytes).collect();
                constants.push((stretch(index), floats));
            }
        }
        let step = |layer: &Layer| {
            Ok((kernel(graph, layer, factor)?, stretches(&layer.inputs), stretches(&layer.outputs)))
        };
        let steps = graph.layers().iter().map(step).collect::<Result<_>>()?;
        let updated = |&input: &TensorId| {
            let (_, output) = graph.updates_in_place().find(|&(data, _)| data == input)?;
            graph.outputs().iter().position(|&id| id == output)
        };
        Ok(Self {
            updated: graph.inputs().iter().map(updated).collect(),
            inputs: stretches(graph.inputs()),
            outputs: stretches(graph.outputs()),
            size,
            constants,
            steps,
        })
    }

    pub fn execute(&self, floats: &mut [f32]) {
        for (stretch, values) in &self.constants {
            floats[stretch.clone()].copy_from_slice(values);
        }
        for (kernel, inputs, outputs) in &self.steps {
            let targets = outputs.iter().cloned().flatten();
            match kernel {
                Kernel::Move => inputs
                    .iter()
                    .cloned()
                    .flatten()
                    .zip(targets)
                    .for_each(|(from, to)| floats[to] = floats[from]),
                Kernel::Update(rows) => {
                    floats.copy_within(inputs[0].clone(), outputs[0].start);
                    let start = floats[inputs[2].start].to_bits() as i32;
                    let count = inputs[1].len() * rows.count / inputs[0].len();
                    let targets = rows.elements(&outputs[0], start..start + count as i32);
                    inputs[1].clone().zip(targets).for_each(|(from, to)| floats[to] = floats[from]);
                }
                Kernel::Pick(rows) => {
                    let cells = Cell::from_mut(&mut *floats).as_slice_of_cells();
                    let indices = cells[inputs[1].clone()].iter();
                    let indices = indices.map(|index| index.get().to_bits() as i32);
                    let sources = rows.elements(&inputs[0], indices);
                    sources.zip(targets).for_each(|(from, to)| cells[to].set(cells[from].get()));
                }
                Kernel::Map(function, parameter) => {
                    for (index, target) in targets.enumerate() {
                        let operand = |slot: usize| {
                            inputs.get(slot).map_or(0.0, |input| floats[input.start + index])
                        };
                        floats[target] = function([0, 1, 2].map(operand), *parameter);
                    }
                }
            }
        }
    }
}
