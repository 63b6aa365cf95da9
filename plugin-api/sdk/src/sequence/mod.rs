//! A workload made of smaller ones, for backends that run a layer at a time.

mod builder;

use std::time::Instant;

pub use builder::SequenceBuilder;
use tenon_abi::TenonBuffer;
use tenon_graph::{Constant, Layer, Op};

use crate::{Error, Request, Result, Run, Workload};

/// Runs small workloads one after another on host memory.
///
/// The tensors between them and their own scratch share the run's scratch, packed by lifetime and
/// each aligned to 64 bytes. It checks for cancellation between steps, profiles each, and says
/// which layer an error came from.
pub struct Sequence {
    steps: Vec<Step>,
    input_sizes: Vec<usize>,
    output_sizes: Vec<usize>,
    /// The head of the scratch, which holds the buffer list of the step that is running.
    list_size: usize,
    scratch_size: usize,
}

struct Step {
    name: String,
    layer: Option<usize>,
    workload: Box<dyn Workload>,
    /// The inputs, then the outputs.
    places: Vec<Place>,
    input_count: usize,
    scratch_offset: usize,
    scratch_size: usize,
}

#[derive(Clone)]
enum Place {
    Input(usize),
    Output(usize),
    Constant(Constant),
    Scratch { offset: usize, size: usize },
}

impl Sequence {
    /// Starts a sequence whose steps the backend chooses, perhaps fusing several layers into one.
    pub fn builder<'a>(request: &'a Request<'a>) -> SequenceBuilder<'a> {
        SequenceBuilder::new(request, request.graph())
    }

    /// Like [`builder`](Self::builder), for steps on the tensors of the backend's own rewrite of
    /// the request's graph. Its inputs and outputs must be those of the request, in order, and the
    /// `layer` of each step is still an index into the request's graph.
    #[doc(hidden)]
    pub fn builder_for<'a>(
        request: &'a Request<'a>,
        graph: &'a tenon_graph::Graph,
    ) -> SequenceBuilder<'a> {
        SequenceBuilder::new(request, graph)
    }

    /// One step for each layer, given the layer's inputs (constants too) and outputs in order.
    /// A `Reshape` needs none, so `make` is not asked for it.
    pub fn per_layer(
        request: &Request<'_>,
        mut make: impl FnMut(&Layer) -> Result<Box<dyn Workload>>,
    ) -> Result<Self> {
        let mut builder = Self::builder(request);
        for (index, layer) in request.graph().layers().iter().enumerate() {
            request.check_cancelled()?;
            match layer.op {
                Op::Reshape(_) => builder.alias(layer.outputs[0], layer.inputs[0])?,
                _ => builder.push(
                    index,
                    layer.op.name(),
                    &layer.inputs,
                    &layer.outputs,
                    make(layer)?,
                )?,
            }
        }
        builder.finish()
    }

    /// A sequence is safe to call from another workload, which could pass it anything.
    fn fits(&self, run: &Run<'_>) -> bool {
        let size = |buffer: &TenonBuffer| {
            if buffer.handle.is_null() { buffer.size as usize } else { usize::MAX }
        };
        run.inputs.iter().map(|input| size(&input.0)).eq(self.input_sizes.iter().copied())
            && run
                .outputs
                .iter()
                .map(|output| size(&output.0))
                .eq(self.output_sizes.iter().copied())
            && run.scratch.len() >= self.scratch_size
            && run.scratch.as_ptr().cast::<TenonBuffer>().is_aligned()
    }
}

impl Workload for Sequence {
    fn scratch_size(&self) -> usize {
        self.scratch_size
    }

    fn device_size(&self) -> u64 {
        self.steps.iter().map(|step| step.workload.device_size()).sum()
    }

    fn run(&self, run: Run<'_>) -> Result<()> {
        if !self.fits(&run) {
            return Err(Error::failed("the buffers are not those of this sequence's subgraph"));
        }
        let (list, arena) = run.scratch.split_at_mut(self.list_size);
        let (list, arena) = (list.as_mut_ptr().cast::<TenonBuffer>(), arena.as_mut_ptr());
        let host = |data: *const u8, size: usize| TenonBuffer {
            data: data.cast_mut(),
            size: size as u64,
            handle: std::ptr::null_mut(),
        };
        let began = run.control.is_profiling().then(Instant::now);
        for step in &self.steps {
            run.control.check_cancelled()?;
            for (slot, place) in step.places.iter().enumerate() {
                let buffer = match place {
                    Place::Input(index) => run.inputs[*index].0,
                    Place::Output(index) => run.outputs[*index].0,
                    Place::Constant(constant) => host(constant.bytes()?.as_ptr(), constant.size()),
                    Place::Scratch { offset, size } => host(arena.wrapping_add(*offset), *size),
                };
                // SAFETY: the list is aligned, and has room for the step with the most buffers.
                unsafe { list.add(slot).write(buffer) };
            }
            let start = began.map(|began| began.elapsed());
            let mut control = run.control;
            control.origin += start.unwrap_or_default();
            // SAFETY: the builder lets a step write only tensors that nothing has written before,
            // and the host's plan keeps apart all blocks that one step uses.
            let part = unsafe {
                let buffers = std::slice::from_raw_parts_mut(list, step.places.len());
                let (inputs, outputs) = buffers.split_at_mut(step.input_count);
                let scratch = arena.add(step.scratch_offset);
                Run::new(
                    inputs,
                    outputs,
                    std::slice::from_raw_parts_mut(scratch, step.scratch_size),
                    control,
                )
            };
            step.workload
                .run(part)
                .map_err(|error| step.layer.into_iter().fold(error, Error::in_layer))?;
            if let Some((began, start)) = began.zip(start) {
                run.control.record(&step.name, step.layer, start, began.elapsed() - start);
            }
        }
        Ok(())
    }
}
