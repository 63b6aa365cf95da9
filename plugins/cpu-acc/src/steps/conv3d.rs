//! A convolution of volumes, as a `Conv2d` for each frame of the output.
//!
//! The input frames that an output frame reads are stacked along the channels, and the weights are
//! reordered to match. So `Conv3d` has every type, micro-kernel and algorithm that `Conv2d` has.
//! Only a few frames are stacked at a time, and each stacked value is multiplied many times.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use tenon_plugin::graph::layers::{self, Conv2d, Window};
use tenon_plugin::graph::{Constant, Granularity, Graph, Layer, Tensor, TensorInfo};
use tenon_plugin::{Error, Result};

use super::copy::{Axis, copy_line};
use super::post_ops::PostOps;
use super::{Buffers, Step};
use crate::machine::{Machine, Workers};
use crate::memory::{split_scratch, total_scratch};

/// Small frames go through the `Conv2d` in batches of about this many output pixels.
const BATCH_PIXELS: usize = 1024;

/// How a layer's frames are stacked.
pub struct Stacking {
    /// The layer on stacked frames.
    pub op: Conv2d,
    /// That layer's input, weights and output, for one batch of frames.
    pub infos: [TensorInfo; 3],
    /// How many batches the output has.
    pub batches: usize,
    window: Window,
    /// The frames of a volume, in the input and in the output.
    depths: [usize; 2],
    /// The bytes of an input frame.
    frame_size: usize,
    /// Real zero, for each channel of one group of a pixel.
    zeros: Vec<u8>,
}

impl Stacking {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Conv3d) -> Result<Self> {
        let infos @ [input, weights, output] =
            [layer.inputs[0], layer.inputs[1], layer.outputs[0]].map(|id| graph.info(id));
        let [
            [batch, depth, height, width, channels],
            [filters, kernel @ .., group],
            [_, frames, rows, columns, _],
        ] = infos.map(|info| std::array::from_fn::<_, 5, _>(|axis| info.shape()[axis]));
        let granularity = weights.quantization().map(|it| it.granularity());
        if !matches!(granularity, None | Some(Granularity::Tensor | Granularity::Axis(0)))
            || weights.data_type().bits().min(input.data_type().bits()) < 8
        {
            return Err(Error::unsupported("it needs whole bytes, and at most a scale per filter"));
        }
        if kernel[0] / 64 > depth {
            return Err(Error::unsupported("its padding is far larger than its volumes"));
        }
        let most = BATCH_PIXELS.div_ceil(rows * columns);
        let count = (1..=most).rev().find(|&it| (batch * frames).is_multiple_of(it)).unwrap_or(1);
        let zero = i64::from(input.uniform_quantization().map_or(0, |(_, zero)| zero));
        let flat = |[_, height, width]: [usize; 3]| [height, width];
        Ok(Self {
            op: Conv2d::new()
                .strides(flat(op.strides))
                .dilations(flat(op.dilations))
                .pads_before(flat(op.pads_before))
                .pads_after(flat(op.pads_after))
                .groups(op.groups)
                .activation(op.activation),
            infos: [
                input.with_shape([count, height, width, kernel[0] * channels]),
                weights.with_shape([filters, kernel[1], kernel[2], kernel[0] * group]),
                output.with_shape([count, rows, columns, filters]),
            ],
            batches: batch * frames / count,
            window: op.windows(kernel)[0],
            depths: [depth, frames],
            frame_size: input.byte_size() / (batch * depth),
            zeros: zero.to_le_bytes()[..input.data_type().alignment()].repeat(group),
        })
    }

    /// The reordered weights. Their id hashes all that they depend on, so later plans hit the cache.
    pub fn constant_weights(&self, stored: &Constant) -> Constant {
        let (stored, info, depth) = (stored.clone(), self.infos[1].clone(), self.window.size);
        let mut identity = DefaultHasher::new();
        ("stacked", stored.id(), info.shape(), depth).hash(&mut identity);
        Constant::deferred(Some(identity.finish()), info.clone(), move || {
            let mut tensor = Tensor::zeros(info.clone())?;
            reorder(&info, depth, stored.load()?.bytes()?, tensor.bytes_mut());
            Ok(Arc::new(tensor))
        })
    }

    /// Whether each output frame reads just the input frame of the same index.
    fn is_in_place(&self) -> bool {
        let Window { size, stride, pad_before, pad_after, .. } = self.window;
        (size, stride, pad_before, pad_after) == (1, 1, 0, 0)
    }

    /// The input of one batch, whose pixels are `[group][tap][channel]`.
    fn stack<'a>(&self, input: &'a [u8], batch: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let (size, run) = (self.window.size * self.frame_size, self.zeros.len());
        let first = batch * self.infos[0].shape()[0];
        if self.is_in_place() {
            return &input[first * size..][..self.infos[0].byte_size()];
        }
        let axis =
            Axis { size: self.frame_size / run, from: run as isize, to: self.window.size * run };
        for (frame, stacked) in (first..).zip(scratch.chunks_mut(size)) {
            let (volume, position) = (frame / self.depths[1], frame % self.depths[1]);
            for tap in 0..self.window.size {
                let to = &mut stacked[tap * run..];
                match self.window.source(position, tap, self.depths[0]) {
                    Some(source) => {
                        let start = (volume * self.depths[0] + source) * self.frame_size;
                        copy_line(axis, run, (input, start), to);
                    }
                    None => copy_line(Axis { from: 0, ..axis }, run, (&self.zeros, 0), to),
                }
            }
        }
        scratch
    }
}

/// Moves the depth inwards: from `[O, KD, KH, KW, C]` to `stacked`, which is `[O, KH, KW, KD * C]`.
fn reorder(stacked: &TensorInfo, depth: usize, from: &[u8], to: &mut [u8]) {
    let (size, area) = (to.len() / stacked.shape()[0], stacked.shape()[1] * stacked.shape()[2]);
    let run = size / area / depth;
    let axis = Axis { size: area, from: run as isize, to: depth * run };
    for (from, to) in from.chunks(size).zip(to.chunks_mut(size)) {
        for tap in 0..depth {
            copy_line(axis, run, (from, tap * area * run), &mut to[tap * run..]);
        }
    }
}

pub struct Conv3d {
    stacking: Stacking,
    /// Computes one batch.
    conv2d: Box<dyn Step>,
    /// The bytes of the reordered weights if they are an input, and otherwise zero.
    weights_size: usize,
    /// The bytes of a stacked batch, and of the scratch memory of `conv2d`.
    parts: [usize; 2],
    post_ops: PostOps,
    workers: Workers,
}

impl Conv3d {
    /// `threads` share the batches. If they are several, `conv2d` must use only one.
    pub fn new(
        machine: &Machine,
        stacking: Stacking,
        (conv2d, reads_weights): (Box<dyn Step>, bool),
        threads: usize,
        post_ops: PostOps,
    ) -> Self {
        let stacked = if stacking.is_in_place() { 0 } else { stacking.infos[0].byte_size() };
        let parts = [stacked, conv2d.scratch_size()];
        let weights_size = if reads_weights { stacking.infos[1].byte_size() } else { 0 };
        let workers = machine.workers(threads, total_scratch(parts));
        Self { stacking, conv2d, weights_size, parts, post_ops, workers }
    }
}

impl Step for Conv3d {
    fn scratch_size(&self) -> usize {
        total_scratch([self.weights_size, self.workers.scratch_size()])
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let Stacking { infos: [_, weights_info, batch], window, .. } = &self.stacking;
        let [weights, scratch] =
            split_scratch(scratch, [self.weights_size, self.workers.scratch_size()]);
        if !weights.is_empty() {
            reorder(weights_info, window.size, inputs(1), weights);
        }
        let (weights, failure) = (&*weights, OnceLock::new());
        self.workers.run_chunks(
            machine,
            (output, batch.byte_size()),
            scratch,
            |index, output, scratch| {
                let [stacked, scratch] = split_scratch(scratch, self.parts);
                let stacked = self.stacking.stack(inputs(0), index, stacked);
                let operands = &|place| match place {
                    0 => stacked,
                    1 => weights,
                    _ => inputs(place),
                };
                let buffers =
                    Buffers { inputs: operands, output, more_outputs: Default::default(), scratch };
                match self.conv2d.run(machine, buffers) {
                    Ok(()) => {
                        self.post_ops.apply(machine, inputs, index * batch.element_count(), output)
                    }
                    Err(error) => drop(failure.set(error)),
                }
            },
        );
        failure.into_inner().map_or(Ok(()), Err)
    }
}
