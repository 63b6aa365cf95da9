//! What a GEMM's epilogue needs for each column, laid out by lane. None of it depends on the
//! input's shape, so the plans of all shapes share one copy.

use tenon_plugin::Result;
use tenon_plugin::graph::Constant;

use super::conv::Output;
use super::widening::Widening;
use super::{Conv, Panel};
use crate::codec::Codec;
use crate::kernels::Spec;

pub struct Lanes {
    pub bias: Vec<u32>,
    /// The factor of a window's sum that corrects for the weights' zero point, if they need that.
    pub corrections: Vec<i32>,
    /// The factor that requantizes a sum, if the output is quantized.
    pub scales: Vec<f32>,
    pub widening: Option<Widening>,
    origin: Origin,
}

/// All that the lanes depend on, besides the packed weights.
type Origin = (Option<u64>, Codec, Option<Codec>);

fn origin(conv: &Conv) -> Origin {
    let output = if let Output::Real(codec) = conv.output { Some(codec) } else { None };
    (conv.bias.as_ref().map(Constant::id), conv.input, output)
}

impl Lanes {
    /// `weight_sums` are those that follow the packed panels.
    pub fn new(
        conv: &Conv,
        (spec, panels): (Spec, &[Panel]),
        weight_sums: &[u32],
        needs_corrections: bool,
    ) -> Result<Self> {
        let (weights, biases) = (&conv.weights, conv.biases()?);
        let (mut bias, mut scales) = (by_lane(panels, |column| biases[column]), Vec::new());
        if let (Codec::Bytes(input), Some(_)) = (conv.input, conv.requantizer()) {
            correct_for_zero_point(spec, &mut bias, weight_sums, input.unsigned_zero());
            scales = by_lane(panels, |column| conv.scale(column));
        }
        let correction = |column| weights.signed_offset() - weights.quantization(column).1;
        let corrections = if needs_corrections { by_lane(panels, correction) } else { Vec::new() };
        let widening = conv.narrow.map(|format| {
            let zero = |column| weights.quantization(column).1 + i32::from(weights.flip());
            let offsets = by_lane(panels, |column| format.offset(zero(column)));
            let scales = by_lane(panels, |column| weights.quantization(column).0);
            Widening { format, offsets, scales }
        });
        Ok(Self { bias, corrections, scales, widening, origin: origin(conv) })
    }

    /// Whether these lanes also serve `conv`, which has the same packed weights.
    pub fn serve(&self, conv: &Conv) -> bool {
        self.origin == origin(conv) && self.widening.as_ref().map(|it| it.format) == conv.narrow
    }
}

/// Folds the input's zero point into the bias: `sum((x - z) * w)` is `sum(x * w) - z * sum(w)`.
/// `zero` is the zero point of the input in unsigned form.
pub fn correct_for_zero_point(spec: Spec, bias: &mut [u32], weight_sums: &[u32], zero: i32) {
    let zero = zero - i32::from(spec.input_offset());
    for (bias, sum) in bias.iter_mut().zip(weight_sums) {
        *bias = bias.wrapping_sub(sum.wrapping_mul(zero.cast_unsigned()));
    }
}

/// `value` of each column, laid out by lane. Lanes without a column get zero.
fn by_lane<T: Clone + Default>(panels: &[Panel], value: impl Fn(usize) -> T) -> Vec<T> {
    let mut values = Vec::with_capacity(panels.iter().map(|panel| panel.lanes).sum());
    for panel in panels {
        values.extend((panel.first_column..).take(panel.columns).map(&value));
        values.resize(panel.first_lane + panel.lanes, T::default());
    }
    values
}
