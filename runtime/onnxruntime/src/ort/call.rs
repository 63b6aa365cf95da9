//! The tensors of one call to a kernel.
//!
//! With I/O binding, a caller can give an output the memory of an input. Backends count on the two
//! being apart, so such an output is written elsewhere and copied when the run has ended.

use std::ptr::NonNull;

use anyhow::{Result, ensure};
use ort_sys::OrtKernelContext;
use tenon::graph::Shape;
use tenon::{Tensor, TensorInfo, TensorView, TensorViewMut};
use tenon_import::onnx_fragment;

use super::{Lent, SessionThreads};

/// Inputs and outputs go by the numbers of the network's ports.
pub struct Call<'c> {
    context: Lent<'c, OrtKernelContext>,
    inputs: Vec<Input>,
    /// ONNX Runtime's number for each output, unless nothing reads it.
    outputs: &'c [Option<usize>],
}

struct Input {
    info: TensorInfo,
    memory: NonNull<[u8]>,
    /// What stands for a tensor that is not aligned to its elements, as a NumPy array may be.
    copy: Option<Tensor>,
}

/// What a run is given.
pub struct Tensors<'a, 'o> {
    /// `None` for an input that is among the `shared`.
    pub inputs: Vec<Option<TensorView<'o>>>,
    pub shared: Vec<TensorViewMut<'o>>,
    /// Gives an output's memory, once for each.
    pub allocate: &'a mut dyn FnMut(usize, &TensorInfo) -> tenon::Result<TensorViewMut<'o>>,
}

impl<'c> Call<'c> {
    /// `inputs` and `outputs` have ONNX Runtime's number for each port.
    pub fn new(
        context: Lent<'c, OrtKernelContext>,
        inputs: &[usize],
        outputs: &'c [Option<usize>],
    ) -> Result<Self> {
        let inputs =
            inputs.iter().map(|&index| Input::new(context, index)).collect::<Result<_>>()?;
        Ok(Self { context, inputs, outputs })
    }

    pub fn input(&self, port: usize) -> Result<TensorView<'_>> {
        self.inputs[port].view()
    }

    /// Whether the output has the input's memory, which no other input has. Asking fixes the
    /// output's shape, so it must be known to be the input's.
    pub fn is_shared(&self, [input, output]: [usize; 2]) -> Result<bool> {
        let Input { info, memory, copy } = &self.inputs[input];
        let users = self.inputs.iter().filter(|other| overlap(other.memory, *memory));
        Ok(self.output(output, info)? == Some(*memory) && copy.is_none() && users.count() == 1)
    }

    /// Calls `run` with the tensors, on the session's threads. Each pair of an input and an output
    /// in `shared` must [be shared](Self::is_shared).
    pub fn run(
        &mut self,
        shared: &[[usize; 2]],
        run: impl FnOnce(Tensors<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        let mut inputs = Vec::from_iter(self.inputs.iter().map(Some));
        let updated = shared.iter().filter_map(|&[input, _]| inputs[input].take()).map(|input| {
            // SAFETY: the memory is an output's too, so it is writable, and no other input has it.
            TensorViewMut::from_bytes(input.info.clone(), unsafe { &mut *input.memory.as_ptr() })
        });
        let shared = updated.collect::<Result<_, _>>()?;
        let inputs = inputs.into_iter().map(|input| input.map(Input::view).transpose());
        let inputs = inputs.collect::<Result<_>>()?;

        let mut taken = Vec::from_iter(self.inputs.iter().map(|input| input.memory));
        let mut detours = Vec::from_iter(self.outputs.iter().map(|_| None));
        let mut unused = detours.iter_mut();
        let mut allocate = |port: usize, info: &TensorInfo| {
            let memory = self
                .output(port, info)
                .map_err(|error| tenon::Error::Binding(error.to_string()))?;
            if let Some(memory) = memory.filter(|&it| {
                is_aligned(it, info) && !taken.iter().any(|&other| overlap(it, other))
            }) {
                taken.push(memory);
                // SAFETY: ONNX Runtime lends it until the call ends, and nothing else refers to it.
                return Ok(TensorViewMut::from_bytes(info.clone(), unsafe {
                    &mut *memory.as_ptr()
                })?);
            }
            let detour = unused
                .next()
                .ok_or_else(|| tenon::Error::Binding("an output was asked for twice".into()))?;
            Ok(detour.insert((Tensor::zeros(info.clone())?, memory)).0.view_mut())
        };
        SessionThreads::during(self.context, || {
            run(Tensors { inputs, shared, allocate: &mut allocate })
        })?;

        for (tensor, memory) in detours.into_iter().flatten() {
            // SAFETY: as above; the views of the inputs are gone.
            memory
                .into_iter()
                .for_each(|mut memory| unsafe { memory.as_mut() }.copy_from_slice(tensor.bytes()));
        }
        Ok(())
    }

    /// Gives the output this shape. It has no memory if nothing reads it.
    fn output(&self, port: usize, info: &TensorInfo) -> Result<Option<NonNull<[u8]>>> {
        let Some(index) = self.outputs[port] else { return Ok(None) };
        let (api, context) = (self.context.api, self.context.raw().cast_mut());
        let sizes = Vec::from_iter(info.shape().iter().map(|&size| size as i64));
        // SAFETY: the list has this length, and the value lives until the call ends.
        let value = unsafe {
            Lent::new(
                api,
                api.get(|value| {
                    (api.KernelContext_GetOutput)(
                        context,
                        index,
                        sizes.as_ptr(),
                        sizes.len(),
                        value,
                    )
                })?,
            )
        }?;
        // Nothing else holds the content of an `EPContext` node to the node's types.
        let declared = onnx_fragment::data_type(value.type_and_shape()?.0).ok();
        ensure!(
            declared == Some(info.data_type()),
            "output {index} of a partition is {info}, but the model declares another type"
        );
        value.memory().map(Some)
    }
}

impl Input {
    fn new(context: Lent<'_, OrtKernelContext>, index: usize) -> Result<Self> {
        let api = context.api;
        // SAFETY: the value lives until the call ends.
        let value = unsafe {
            Lent::new(
                api,
                api.get(|value| (api.KernelContext_GetInput)(context.raw, index, value))?,
            )
        }?;
        let ((code, sizes), memory) = (value.type_and_shape()?, value.memory()?);
        let shape = Shape::from_iter(sizes.iter().map(|&size| size as usize));
        let info = TensorInfo::new(onnx_fragment::data_type(code)?, shape);
        // SAFETY: nothing has been written yet in this call.
        let copy = (!is_aligned(memory, &info))
            .then(|| Tensor::from_bytes(info.clone(), unsafe { memory.as_ref() }));
        Ok(Self { info, memory, copy: copy.transpose()? })
    }

    fn view(&self) -> Result<TensorView<'_>> {
        // SAFETY: `Call::run` has the call to itself, and lets nothing write what it gives to read.
        let bytes = self.copy.as_ref().map_or(unsafe { self.memory.as_ref() }, Tensor::bytes);
        Ok(TensorView::from_bytes(self.info.clone(), bytes)?)
    }
}

fn is_aligned(memory: NonNull<[u8]>, info: &TensorInfo) -> bool {
    memory.is_empty() || memory.addr().get().is_multiple_of(info.data_type().alignment())
}

fn overlap(one: NonNull<[u8]>, other: NonNull<[u8]>) -> bool {
    let [start, other_start] = [one, other].map(|memory| memory.addr().get());
    start.max(other_start) < (start + one.len()).min(other_start + other.len())
}
