//! Reads and writes a tensor's elements as numbers, through its quantization.

use tenon_plugin::graph::layers::{Bounds, Rounding};
use tenon_plugin::graph::{DataType, Granularity, LoadedQuantization, Quantization, TensorInfo};

use crate::number::{Number, load, store};

/// What the number for a quantized element is. Other elements are just themselves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    /// The value that the element stands for.
    Real,
    /// Its distance from the zero point, which is what integer arithmetic works on.
    Steps,
    /// The element as it is stored.
    Stored,
}

#[derive(Clone)]
pub(crate) struct Format {
    info: TensorInfo,
    /// `None` if the elements are read as they are stored.
    parameters: Option<LoadedQuantization>,
    unit: Unit,
    rounding: Rounding,
}

impl Format {
    pub fn new(info: &TensorInfo, unit: Unit) -> Self {
        let load = |it: &Quantization| it.load().expect("the workload's creator holds them loaded");
        let parameters = info.quantization().filter(|_| unit != Unit::Stored).map(load);
        Self { info: info.clone(), parameters, unit, rounding: Rounding::AwayFromZero }
    }

    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    pub fn element_count(&self) -> usize {
        self.info.element_count()
    }

    /// Fills `values` from element `start` on.
    pub fn read<N: Number>(&self, bytes: &[u8], start: usize, values: &mut [N]) {
        // A whole tensor can take seconds, in which the run may be cancelled.
        const CHUNK: usize = 1 << 16;
        for (start, values) in (start..).step_by(CHUNK).zip(values.chunks_mut(CHUNK)) {
            tenon_plugin::checkpoint_after(values.len());
            load(self.info.data_type(), bytes, start, values);
            self.convert(start, values, |stored, scale, zero| (stored - zero) * f64::from(scale));
        }
    }

    /// Stores `values`, which it overwrites, from element `start` on.
    pub fn write<N: Number>(&self, values: &mut [N], bytes: &mut [u8], start: usize) {
        let is_narrow = self.info.data_type().bits() <= 16;
        self.convert(start, values, |value, scale, zero| {
            // Both formats divide in single precision, and that decides what counts as a tie.
            let steps = value / f64::from(scale);
            let steps = if is_narrow { f64::from(steps as f32) } else { steps };
            match self.rounding {
                _ if steps.is_nan() => zero,
                Rounding::ToEven => steps.round_ties_even() + zero,
                _ => steps.round() + zero,
            }
        });
        store(self.info.data_type(), values, bytes, start);
    }

    /// Replaces each value of a quantized tensor by a function of it, its scale and its zero point.
    fn convert<N: Number>(&self, start: usize, values: &mut [N], f: impl Fn(f64, f32, f64) -> f64) {
        let (Some(quantization), Some(parameters)) = (self.info.quantization(), &self.parameters)
        else {
            return;
        };
        let look_up = |group| {
            let scale = if self.unit == Unit::Real { parameters.scale(group) } else { 1.0 };
            (scale, f64::from(parameters.zero_point(group)))
        };
        let mut done = 0;
        while done < values.len() {
            let run = Groups::at(quantization, self.info.shape(), start + done);
            let length = run.length.min(values.len() - done);
            let first = look_up(run.first);
            for (index, value) in values[done..][..length].iter_mut().enumerate() {
                let (scale, zero) = if run.step == 0 { first } else { look_up(run.first + index) };
                *value = N::from_real(f(value.to_real(), scale, zero));
            }
            done += length;
        }
    }
}

/// Consecutive elements whose scales are one and the same (`step` 0) or consecutive too (`step` 1).
struct Groups {
    first: usize,
    step: usize,
    length: usize,
}

impl Groups {
    fn at(quantization: &Quantization, shape: &[usize], element: usize) -> Self {
        let (axis, block) = match quantization.granularity() {
            Granularity::Axis(axis) => (axis, None),
            Granularity::Block { axis, size } => (axis, Some(size)),
            _ => return Self { first: 0, step: 0, length: usize::MAX },
        };
        let (size, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let (outer, along, within) =
            (element / inner / size, element / inner % size, element % inner);
        let Some(block) = block else {
            return match inner {
                1 => Self { first: along, step: 1, length: size - along },
                _ => Self { first: along, step: 0, length: inner - within },
            };
        };
        let first = (outer * size.div_ceil(block) + along / block) * inner + within;
        match inner {
            1 => Self { first, step: 0, length: (block - along % block).min(size - along) },
            _ => Self { first, step: 1, length: inner - within },
        }
    }
}

/// The scale of a tensor that has only one, or 1 if it is not quantized.
pub(crate) fn scale(info: &TensorInfo) -> f32 {
    info.uniform_quantization().map_or(1.0, |(scale, _)| scale)
}

/// The scales of weights, for [`of_channel`].
pub(crate) fn scales(weights: &TensorInfo) -> &[f32] {
    weights.quantization().map_or(&[1.0], Quantization::scales)
}

/// A channel's entry in a list that has one for each channel, or one for all.
pub(crate) fn of_channel<T: Copy>(values: &[T], channel: usize) -> T {
    values[channel.min(values.len() - 1)]
}

/// The limits of an activation in the [`Unit::Steps`] of `output`.
pub(crate) fn step_limits(bounds: Bounds, output: &TensorInfo) -> [f64; 2] {
    match output.uniform_quantization() {
        Some((scale, _)) => [bounds.min, bounds.max].map(|limit| (limit / scale).round().into()),
        None => f64::limits(bounds, DataType::Float64),
    }
}
