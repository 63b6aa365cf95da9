//! The layers that read an input at the positions which have been worked out.

use tenon_graph::layers::{Interpolation, ReduceFunction, Resize, Sampling, UnaryFunction};
use tenon_graph::{DataType, TensorId};

use super::{Mode, Resizing, Stretch};
use crate::Result;
use crate::budget::reserve;
use crate::onnx::call::Call;

/// A filter of up to this many taps is summed one tap at a time, which needs no tensor of all terms.
const MOST_SEPARATE_TAPS: usize = 64;

impl Resizing {
    pub(super) fn as_layer(
        &self,
        stretches: &[Stretch],
        positions: &[Vec<f64>],
        data_type: DataType,
    ) -> Option<Resize> {
        let interpolation = match self.mode {
            Mode::Nearest if data_type != DataType::Bool => Interpolation::Nearest,
            Mode::Linear if data_type.is_float() && !self.antialias => Interpolation::Bilinear,
            _ => return None,
        };
        let size = match stretches {
            [_, _, width] => [1, width.to],
            [_, _, height, width] => [height.to, width.to],
            _ => return None,
        };
        let is_possible = (0..2).all(|axis| is_identity(&stretches[axis], &positions[axis]))
            && stretches.iter().all(|stretch| stretch.from > 0);
        let matches = |&sampling: &Sampling| {
            stretches.iter().zip(positions).skip(2).all(|(stretch, positions)| {
                let own = |index| layer_position(stretch, index, interpolation, sampling);
                positions.iter().enumerate().all(|(index, &x)| (x - own(index)).abs() < 1e-5)
            })
        };
        let samplings = [Sampling::Asymmetric, Sampling::HalfPixel, Sampling::AlignCorners];
        let sampling = samplings.into_iter().find(matches).filter(|_| is_possible)?;
        Some(Resize::new().size(size).interpolation(interpolation).sampling(sampling))
    }

    pub(super) fn gather(
        &self,
        c: &mut Call,
        input: TensorId,
        stretches: &[Stretch],
        positions: &[Vec<f64>],
    ) -> Result<TensorId> {
        let mut x = if self.mode == Mode::Nearest { input } else { c.widen(input)? };
        for (axis, (stretch, positions)) in stretches.iter().zip(positions).enumerate() {
            if is_identity(stretch, positions) {
                continue;
            }
            x = if self.mode == Mode::Nearest {
                let indices = c.floats(DataType::Int64, &[stretch.to], positions)?;
                c.gather(x, indices, axis)?
            } else {
                self.filter(c, x, axis, stretch, positions)?
            };
        }
        for (axis, positions) in positions.iter().enumerate() {
            if positions.iter().any(|x| x.is_nan()) {
                let is_inside = c.table(DataType::Bool, &[positions.len()], |i| {
                    (!positions[i].is_nan()).into()
                })?;
                let is_inside = c.along(is_inside, axis, stretches.len())?;
                x = c.keep(is_inside, x, self.extrapolation)?;
            }
        }
        if c.data_type(x).is_float() && !c.data_type(input).is_float() {
            x = match (self.mode, self.antialias) {
                // ONNX Runtime truncates these, as the cast does. The factor keeps a sum that
                // should be whole from falling just short.
                (Mode::Linear, false) => {
                    let is_single = c.data_type(x) == DataType::Float32;
                    c.times(x, 1.0 + if is_single { 5e-7 } else { 1e-15 })?
                }
                _ => c.unary(UnaryFunction::Round, x)?,
            };
        }
        c.cast_like(x, input)
    }

    /// The weighted sum of the samples around each position.
    fn filter(
        &self,
        c: &mut Call,
        x: TensorId,
        axis: usize,
        stretch: &Stretch,
        positions: &[f64],
    ) -> Result<TensorId> {
        let sharpness =
            if self.antialias { (stretch.scale[0] / stretch.scale[1]).min(1.0) } else { 1.0 };
        let reach = (if self.mode == Mode::Cubic { 2.0 } else { 1.0 } / sharpness).ceil();
        let shape = [stretch.to, (2.0 * reach) as usize];
        let last = stretch.from as f64 - 1.0;
        let (count, mut indices, mut weights) =
            (c.charge_table(DataType::Int64, &shape)?, Vec::new(), Vec::new());
        reserve(&mut indices, count)?;
        reserve(&mut weights, count)?;
        for &position in positions {
            let samples = (1..=shape[1]).map(|tap| position.floor() - reach + tap as f64);
            let weight = |sample: f64| match self.exclude_outside && !(0.0..=last).contains(&sample)
            {
                true => 0.0,
                false => self.kernel(((sample - position) * sharpness).abs()),
            };
            let total: f64 = samples.clone().map(weight).sum();
            weights.extend(samples.clone().map(|sample| weight(sample) / total));
            indices.extend(samples.map(|sample| sample.clamp(0.0, last)));
        }
        // Along the last axis each sample would be gathered alone, so that axis trades places.
        let inner = if axis + 1 == c.rank(x) { axis.saturating_sub(1) } else { axis };
        let (x, data_type) = (c.move_axis(x, axis, inner)?, c.data_type(x));
        let trailing = vec![1; c.rank(x) - inner - 1];
        let terms = |c: &mut Call, shape: &[usize], [indices, weights]: [&[f64]; 2]| {
            let indices = c.floats(DataType::Int64, shape, indices)?;
            let weights = c.floats(data_type, &[shape, &trailing].concat(), weights)?;
            let samples = c.gather(x, indices, inner)?;
            c.times(samples, weights)
        };
        let sums = if (1..=MOST_SEPARATE_TAPS).contains(&shape[1]) {
            let term = |c: &mut Call, tap: usize| {
                let [indices, weights] = [&indices, &weights]
                    .map(|all| Vec::from_iter(all.iter().copied().skip(tap).step_by(shape[1])));
                terms(c, &shape[..1], [&indices, &weights])
            };
            (1..shape[1]).try_fold(term(c, 0)?, |sum, tap| {
                let next = term(c, tap)?;
                c.plus(sum, next)
            })?
        } else {
            let terms = terms(c, &shape, [&indices, &weights])?;
            c.reduce(ReduceFunction::Sum, terms, &[inner + 1], false)?
        };
        c.move_axis(sums, inner, axis)
    }

    fn kernel(&self, distance: f64) -> f64 {
        let (x, a) = (distance, self.cubic_a);
        match self.mode {
            Mode::Cubic if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Mode::Cubic if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            _ => (1.0 - x).max(0.0),
        }
    }
}

fn is_identity(stretch: &Stretch, positions: &[f64]) -> bool {
    positions.iter().copied().eq((0..stretch.from).map(|index| index as f64))
}

/// The source position that the `Resize` layer samples for output `index`.
fn layer_position(
    stretch: &Stretch,
    index: usize,
    interpolation: Interpolation,
    sampling: Sampling,
) -> f64 {
    let (from, to, index) = (stretch.from as f64, stretch.to as f64, index as f64);
    let (position, nearest) = match sampling {
        Sampling::HalfPixel => ((index + 0.5) * from / to - 0.5, (index + 0.5) * from / to),
        Sampling::AlignCorners => {
            let position = index * (from - 1.0) / (to - 1.0).max(1.0);
            (position, position + 0.5)
        }
        _ => (index * from / to, index * from / to),
    };
    if interpolation == Interpolation::Nearest { nearest.floor() } else { position }
        .clamp(0.0, from - 1.0)
}
