//! Decides where each tensor of a [`Sequence`] lives.

use std::ops::RangeInclusive;

use tenon_abi::TenonBuffer;
use tenon_graph::{Graph, TensorId};

use super::{Place, Sequence, Step};
use crate::{Error, MemoryBlock, Request, Result, Run, Workload};

/// Collects the steps of a [`Sequence`], in the order in which they run.
pub struct SequenceBuilder<'a> {
    request: &'a Request<'a>,
    graph: &'a Graph,
    steps: Vec<(Step, Vec<TensorId>)>,
    /// For each tensor that has a value: the tensor that owns its bytes. That is the tensor itself,
    /// unless it is an alias.
    roots: Vec<Option<TensorId>>,
    /// By root: the steps that use it.
    lifetimes: Vec<Option<RangeInclusive<usize>>>,
}

impl<'a> SequenceBuilder<'a> {
    pub(super) fn new(request: &'a Request<'a>, graph: &'a Graph) -> Self {
        let constant = |index: usize| {
            graph.tensor_id(index).filter(|&id| graph.operand(id).constant.is_some())
        };
        let mut roots: Vec<_> = (0..graph.operands().len()).map(constant).collect();
        graph.inputs().iter().for_each(|&id| roots[id.index()] = Some(id));
        let steps = Vec::with_capacity(graph.layers().len());
        Self { request, graph, steps, lifetimes: vec![None; roots.len()], roots }
    }

    /// Adds a step that reads and writes these tensors. A profile shows it as `name`, under the
    /// layer with the index `layer`. Tensors inside a fused step are never allocated.
    pub fn push(
        &mut self,
        layer: usize,
        name: &str,
        inputs: &[TensorId],
        outputs: &[TensorId],
        workload: Box<dyn Workload>,
    ) -> Result<()> {
        let mut tensors = inputs.iter().map(|&id| self.root(id)).collect::<Result<Vec<_>>>()?;
        for &output in outputs {
            self.define(output, output)?;
            tensors.push(output);
        }
        self.add_step(Some(layer), name, inputs.len(), tensors, workload);
        Ok(())
    }

    /// Says that `output` is the very bytes of `input`, which costs no step.
    pub fn alias(&mut self, output: TensorId, input: TensorId) -> Result<()> {
        if self.graph().info(output).byte_size() != self.graph().info(input).byte_size() {
            return Err(self.misuse(output, "is not the size of the tensor that it aliases"));
        }
        self.define(output, self.root(input)?)
    }

    /// Plans the memory.
    pub fn finish(mut self) -> Result<Sequence> {
        let graph = self.graph();
        let mut places: Vec<_> = graph
            .operands()
            .iter()
            .map(|operand| operand.constant.clone().map(Place::Constant))
            .collect();
        for (index, id) in graph.inputs().iter().enumerate() {
            places[id.index()] = Some(Place::Input(index));
        }
        // Of an output and its aliases, the output itself gets the tensor: if it is updated in place,
        // only its own buffer holds the data.
        let mut outputs = Vec::from_iter(graph.outputs().iter().copied().enumerate());
        outputs.sort_by_key(|&(_, id)| self.roots[id.index()] != Some(id));
        for (index, id) in outputs {
            let root = self.root(id)?;
            match &mut places[root.index()] {
                free @ None => *free = Some(Place::Output(index)),
                Some(_) => {
                    let copy = self.add_step(None, "copy", 1, vec![root], Box::new(CopyBytes));
                    copy.places.push(Place::Output(index));
                }
            }
        }
        let arena_size = self.place_in_scratch(&mut places)?;
        let bind = |(mut step, tensors): (Step, Vec<TensorId>)| {
            step.places.splice(..0, tensors.iter().filter_map(|id| places[id.index()].clone()));
            step
        };
        let steps: Vec<_> = self.steps.into_iter().map(bind).collect();
        for place in steps.iter().flat_map(|step| &step.places) {
            if let Place::Constant(constant) = place {
                constant.bytes()?;
            }
        }
        let most_buffers = steps.iter().map(|step| step.places.len()).max().unwrap_or(0).max(1);
        let list_size = (most_buffers * size_of::<TenonBuffer>()).next_multiple_of(64);
        let mut sizes = Vec::from_iter(graph.operands().iter().map(|it| it.info.byte_size()));
        graph.updates_in_place().for_each(|(data, _)| sizes[data.index()] = 0);
        let sizes = |ids: &[TensorId]| ids.iter().map(|id| sizes[id.index()]).collect();
        Ok(Sequence {
            steps,
            input_sizes: sizes(graph.inputs()),
            output_sizes: sizes(graph.outputs()),
            list_size,
            scratch_size: list_size + arena_size,
        })
    }

    /// Gives each step its scratch, and each tensor that has no place yet one. Returns the total.
    fn place_in_scratch(&mut self, places: &mut [Option<Place>]) -> Result<usize> {
        let operands = self.graph().operands();
        let (mut tensors, mut blocks) = (Vec::new(), Vec::new());
        for (index, lifetime) in self.lifetimes.iter().enumerate() {
            if let (Some(steps), None) = (lifetime.clone(), &places[index]) {
                tensors.push(index);
                blocks.push(MemoryBlock::new(operands[index].info.byte_size(), steps));
            }
        }
        for (index, (step, _)) in self.steps.iter().enumerate() {
            blocks.push(MemoryBlock::new(step.scratch_size, index..=index));
        }
        let (offsets, total) = self.request.plan_memory(&blocks)?;
        let (tensor_offsets, step_offsets) = offsets.split_at(tensors.len());
        for (&index, &offset) in tensors.iter().zip(tensor_offsets) {
            places[index] = Some(Place::Scratch { offset, size: operands[index].info.byte_size() });
        }
        for ((step, _), &offset) in self.steps.iter_mut().zip(step_offsets) {
            step.scratch_offset = offset;
        }
        Ok(total)
    }

    fn add_step(
        &mut self,
        layer: Option<usize>,
        name: &str,
        input_count: usize,
        roots: Vec<TensorId>,
        workload: Box<dyn Workload>,
    ) -> &mut Step {
        let now = self.steps.len();
        for root in &roots {
            let lifetime = &mut self.lifetimes[root.index()];
            *lifetime = Some(lifetime.as_ref().map_or(now, |steps| *steps.start())..=now);
        }
        let (name, scratch_size, places) = (name.into(), workload.scratch_size(), Vec::new());
        let step =
            Step { name, layer, workload, places, input_count, scratch_offset: 0, scratch_size };
        self.steps.push((step, roots));
        &mut self.steps[now].0
    }

    fn graph(&self) -> &'a Graph {
        self.graph
    }

    fn root(&self, id: TensorId) -> Result<TensorId> {
        self.roots[id.index()].ok_or_else(|| self.misuse(id, "is needed before a step writes it"))
    }

    fn define(&mut self, id: TensorId, root: TensorId) -> Result<()> {
        if self.roots[id.index()].is_some() {
            return Err(self.misuse(id, "is written twice"));
        }
        self.roots[id.index()] = Some(root);
        Ok(())
    }

    fn misuse(&self, id: TensorId, problem: &str) -> Error {
        Error::failed(format!("tensor `{}` {problem}", self.graph().operand(id).name))
    }
}

/// For an output that is an alias of an input, a constant or another output.
struct CopyBytes;

impl Workload for CopyBytes {
    fn run(&self, run: Run<'_>) -> Result<()> {
        run.outputs[0].bytes_mut().copy_from_slice(run.inputs[0].bytes());
        Ok(())
    }
}
