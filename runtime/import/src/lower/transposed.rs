//! A transposed convolution of volumes, as a `TransposeConv2d` for each phase of the depth's stride.
//!
//! A phase is the output frames whose positions are equal modulo the stride. They use the same few
//! taps on consecutive input frames, which are stacked along the channels. So no inserted zeros
//! are multiplied, and nothing is scattered.

use tenon_graph::layers::{BinaryFunction, Pad, TransposeConv2d};
use tenon_graph::{TensorId, TensorInfo};

use super::Stride;
use crate::Result;
use crate::error::ensure;
use crate::tracer::Tracer;

/// Each phase takes a few layers.
const MAX_PHASES: usize = 1024;

/// The geometry of a transposed convolution, along the depth, the height and the width.
pub(crate) struct TransposeConv3d {
    pub strides: [usize; 3],
    pub dilations: [usize; 3],
    /// What is cut off the start of the result.
    pub pads_before: [usize; 3],
    pub output_size: [usize; 3],
    pub groups: usize,
}

impl TransposeConv3d {
    /// The frames of a phase. The last may lie beyond the output.
    fn frames(&self) -> usize {
        self.output_size[0].div_ceil(self.strides[0])
    }

    /// The taps that reach a phase from an input of `depth` frames. Each comes with the input frame
    /// that it reads for the phase's first frame, which may lie outside the input.
    fn taps(&self, phase: usize, kernel: usize, depth: usize) -> Vec<(usize, i128)> {
        let (stride, start) =
            (self.strides[0] as i128, phase as i128 + self.pads_before[0] as i128);
        let reading = |tap: usize| {
            let distance = start - tap as i128 * self.dilations[0] as i128;
            let first = distance / stride;
            let overlaps = first.max(0) < (first + self.frames() as i128).min(depth as i128);
            (distance % stride == 0 && overlaps).then_some((tap, first))
        };
        (0..kernel).filter_map(reading).collect()
    }
}

impl Tracer<'_> {
    /// Floats `[N, D, H, W, C]` by weights `[O, KD, KH, KW, C / groups]`.
    pub fn transpose_conv_3d(
        &mut self,
        op: &TransposeConv3d,
        [x, weights]: [TensorId; 2],
        bias: Option<TensorId>,
    ) -> Result<TensorId> {
        let ([batch, _, _, _, channels], [filters, _, _, _, group]) =
            (self.dimensions(x)?, self.dimensions(weights)?);
        let ([stride, ..], [depth, height, width]) = (op.strides, op.output_size);
        ensure!(
            group.checked_mul(op.groups) == Some(channels),
            "its weights do not fit {channels} channels"
        );
        ensure!(
            (1..=MAX_PHASES).contains(&stride) && op.dilations[0] > 0,
            "along the depth, its stride must be 1 to {MAX_PHASES} and its dilation at least 1"
        );
        let weights = self.transpose(weights, [0, 2, 3, 1, 4])?;
        let (frames, mut phases) = (batch.saturating_mul(op.frames()), Vec::new());
        for phase in 0..stride.min(depth).max(1) {
            let y = self.phase(op, phase, [x, weights], bias)?;
            let size = height.saturating_mul(width).saturating_mul(filters);
            phases.push(self.reshape(y, [frames, size])?);
        }
        let y = self.concat(&phases, 1)?;
        let whole = op.frames().saturating_mul(phases.len());
        let y = self.reshape(y, [batch, whole, height, width, filters])?;
        self.slice_axis(y, 1, Stride::contiguous(0, depth))
    }

    /// One phase as a batch of images, from weights `[O, KH, KW, KD, C / groups]`.
    fn phase(
        &mut self,
        op: &TransposeConv3d,
        phase: usize,
        [x, weights]: [TensorId; 2],
        bias: Option<TensorId>,
    ) -> Result<TensorId> {
        let ([batch, depth, height, width, channels], [filters, rows, columns, kernel, group]) =
            (self.dimensions(x)?, self.dimensions(weights)?);
        let flat = |[_, height, width]: [usize; 3]| [height, width];
        let is_empty = self.info(weights).element_count() == 0;
        let taps = if is_empty { Vec::new() } else { op.taps(phase, kernel, depth) };
        let images = batch.saturating_mul(op.frames());
        let Some(&(start, _)) = taps.first() else {
            let [height, width] = flat(op.output_size);
            let info = TensorInfo::new(self.data_type(x), [images, height, width, filters]);
            let zeros = self.filled(&info, 0.0)?;
            return bias.map_or(Ok(zeros), |bias| self.binary(BinaryFunction::Add, zeros, bias));
        };
        let step = taps.get(1).map_or(1, |&(next, _)| next - start) as isize;
        let weights = self.slice_axis(weights, 3, Stride { start, step, count: taps.len() })?;
        let weights = self.reshape(weights, [filters, rows, columns, taps.len() * group])?;

        let runs = height.saturating_mul(width).saturating_mul(op.groups);
        let (x, mut stack) = (self.reshape(x, [batch, depth, runs, group])?, Vec::new());
        for &(_, first) in &taps {
            stack.push(self.frames_from(x, first, op.frames())?);
        }
        let x = self.concat(&stack, 3)?;
        let x = self.reshape(x, [images, height, width, taps.len().saturating_mul(channels)])?;
        let layer = TransposeConv2d::new()
            .strides(flat(op.strides))
            .dilations(flat(op.dilations))
            .pads_before(flat(op.pads_before))
            .output_size(flat(op.output_size))
            .groups(op.groups);
        Ok(self.add(layer, &Vec::from_iter([x, weights].into_iter().chain(bias)))?)
    }

    /// `count` indices of the second of four axes, with zeros for those outside it.
    fn frames_from(&mut self, x: TensorId, first: i128, count: usize) -> Result<TensorId> {
        let (start, before) = (first.max(0) as usize, (-first).max(0) as usize);
        let inside = (count - before).min(self.shape(x)[1] - start);
        let x = self.slice_axis(x, 1, Stride::contiguous(start, inside))?;
        if inside == count {
            return Ok(x);
        }
        let after = count - before - inside;
        Ok(self.add(Pad::new().before(vec![0, before, 0, 0]).after(vec![0, after, 0, 0]), &[x])?)
    }
}
