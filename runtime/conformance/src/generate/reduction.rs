//! Layers that combine the elements along axes, and normalisations.

use tenon::graph::layers::{
    ArgReduce, BatchNorm, CumSum, LayerNorm, LocalResponseNorm, Reduce, ReduceFunction, Softmax,
    TopK,
};
use tenon::graph::{Graph, Layer, Op, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, Outputs, unusable};
use super::elementwise::bounded;
use super::families::Family;
use super::fill::{Values, specials};
use super::quantization::Scales;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("Reduce", reduce, 32, reduce_class).of(ReduceFunction::ALL),
        Family::new("ArgReduce", arg_reduce, 40, |_, _| Class::Exact),
        Family::new("CumSum", cum_sum, 32, |_, _| Class::Sum),
        Family::new("TopK", top_k, 32, |_, _| Class::Moved),
        Family::new("Softmax", softmax, 40, |_, _| Class::Composite).named(SOFTMAX_FORMS),
        Family::new("BatchNorm", batch_norm, 32, |_, _| Class::Composite),
        Family::new("LayerNorm", layer_norm, 32, |_, _| Class::Composite).named(LAYER_NORM_FORMS),
        Family::new("LocalResponseNorm", local_response_norm, 32, |_, _| Class::Composite),
    ]
}

fn reduce_class(_: &Graph, layer: &Layer) -> Class {
    use ReduceFunction::{Max, Min};
    match layer.op {
        Op::Reduce(Reduce { function: Max | Min, .. }) => Class::Exact,
        _ => Class::Sum,
    }
}

pub(super) fn reduce(s: &mut CaseBuilder) -> Outputs {
    use ReduceFunction as F;
    let function = s.variant(if s.is_chain { &[F::Mean, F::Max, F::Min] } else { F::ALL });
    let is_real = s.elements.quantized || s.elements.data_type.is_float();
    let fill = match function {
        F::Product if is_real => {
            s.scales = Scales::Moderate;
            s.spiced(Values::Within(0.9, 1.1), specials::NAN)
        }
        // Whether a mean's sum may overflow is not said.
        F::Mean if !is_real => Values::Within(-100.0, 100.0).into(),
        F::Max | F::Min => s.spiced(Values::Any, specials::ALL),
        _ => s.summands(specials::NOT_FINITE),
    };
    let input = s.any_first_input(0, fill)?;
    let rank = s.shape(input).len();
    // Counted from the last axis, and so that the plainest choice is that axis alone.
    let mask = s.sampler.int("axes", 0..=(1 << rank) - 1) ^ 1;
    let axes = (0..rank).filter(|axis| mask >> (rank - 1 - axis) & 1 == 1).collect();
    s.add_rescaled(Reduce::new().function(function).axes(axes), &[input])
}

/// Values to be ranked, which are often equal, and the axis along which they are.
fn ranked(s: &mut CaseBuilder) -> tenon::graph::Result<(TensorId, usize)> {
    let values = if s.sampler.flag("ties") { Values::Grid(2.0) } else { Values::Any };
    let fill = s.spiced(values, specials::INFINITE);
    let input = s.any_first_input(1, fill)?;
    Ok((input, axis(s, input)))
}

pub(super) fn axis(s: &mut CaseBuilder, input: TensorId) -> usize {
    let rank = s.shape(input).len();
    s.sampler.axis("axis", rank)
}

fn arg_reduce(s: &mut CaseBuilder) -> Outputs {
    let (input, axis) = ranked(s)?;
    let op = ArgReduce::new()
        .axis(axis)
        .smallest(s.sampler.flag("smallest"))
        .last(s.sampler.flag("last"));
    let mut shape = s.shape(input);
    shape[axis] = 1;
    let index_type = s.sampler.pick("index_type", &[DataType::Int64, DataType::Int32]);
    s.add_declared(op, &[input], vec![TensorInfo::new(index_type, shape)])
}

fn top_k(s: &mut CaseBuilder) -> Outputs {
    let (input, axis) = ranked(s)?;
    let size = s.shape(input)[axis];
    let k = s.sampler.int("k", size.min(1)..=size);
    let op = TopK::new().axis(axis).k(k).smallest(s.sampler.flag("smallest"));
    s.add(op, &[input])
}

fn cum_sum(s: &mut CaseBuilder) -> Outputs {
    let fill = s.spiced(Values::Any, specials::NAN);
    let input = s.any_first_input(1, fill)?;
    let op = CumSum::new().axis(axis(s, input)).exclusive(s.sampler.flag("exclusive"));
    let op = op.reverse(s.sampler.flag("reverse"));
    s.add_rescaled(op, &[input])
}

const SOFTMAX_FORMS: &[&str] = &["plain", "log"];

pub(super) fn softmax(s: &mut CaseBuilder) -> Outputs {
    let log = s.variant(if s.is_chain { &[false] } else { &[false, true] });
    s.scales = Scales::Moderate;
    // Large logits overflow unless their maximum is taken off first.
    let offset =
        if s.is_chain { 0.0 } else { s.sampler.seldom(6, "offset", &[0.0, 120.0, -120.0]) };
    let is_shifted = offset != 0.0 && s.elements.data_type.is_float();
    let values = if is_shifted { Values::Within(offset - 4.0, offset + 4.0) } else { Values::Any };
    let beta = s.sampler.seldom(3, "beta", &[1.0, 0.5, 2.0, 0.125, -1.0]);
    let fill = s.spiced(values, if beta > 0.0 { specials::MASKED } else { specials::NAN });
    let input = s.any_first_input(1, fill)?;
    let op = Softmax::new().axis(axis(s, input)).beta(beta).log(log);
    bounded(s, op.into(), input, if log { [-16.0, 0.0] } else { [0.0, 1.0] })
}

/// An input, and the description of a parameter for each of its channels.
fn with_channels(
    s: &mut CaseBuilder,
    values: Values,
) -> tenon::graph::Result<(TensorId, TensorInfo)> {
    let fill = s.spiced(values, specials::NAN);
    let input = s.any_first_input(1, fill)?;
    let channels = *s.shape(input).last().ok_or_else(|| unusable("no channels"))?;
    Ok((input, s.like(input, &[channels])))
}

fn epsilon(s: &mut CaseBuilder) -> f32 {
    s.sampler.pick("epsilon", &[1e-5, 1e-3, 0.5])
}

pub(super) fn batch_norm(s: &mut CaseBuilder) -> Outputs {
    let (input, info) = with_channels(s, Values::Any)?;
    let mut operands = vec![input];
    for name in ["scale", "bias", "mean"] {
        operands.push(s.parameter(name, info.clone(), Values::Within(-1.5, 1.5))?);
    }
    operands.push(s.parameter("variance", info, Values::Within(0.25, 3.0))?);
    let op = BatchNorm::new().epsilon(epsilon(s));
    s.add(op, &operands)
}

const LAYER_NORM_FORMS: &[&str] = &["centred", "rms"];

pub(super) fn layer_norm(s: &mut CaseBuilder) -> Outputs {
    let rms = s.variant(&[false, true]);
    // A mean far from zero defeats a variance that is taken as a difference of squares.
    let is_shifted = !s.is_chain && s.sampler.one_in(6, "offset");
    let values = if is_shifted { Values::Within(96.0, 104.0) } else { Values::Any };
    let (input, info) = with_channels(s, values)?;
    let mut operands = vec![input, s.parameter("scale", info.clone(), Values::Within(-1.5, 1.5))?];
    if s.sampler.flag("bias") {
        operands.push(s.parameter("bias", info, Values::Within(-1.0, 1.0))?);
    }
    let op = LayerNorm::new().rms(rms).epsilon(epsilon(s));
    s.add(op, &operands)
}

fn local_response_norm(s: &mut CaseBuilder) -> Outputs {
    let input = s.any_first_input(1, Values::Any)?;
    let before = s.sampler.int("before", 0..=3);
    let op = LocalResponseNorm::new()
        .before(before)
        .after(if s.sampler.flag("uneven") { s.sampler.int("after", 0..=3) } else { before })
        .bias(s.sampler.pick("bias", &[1.0, 2.0, 0.25]))
        .alpha(s.sampler.pick("alpha", &[1.0, 1e-4, 0.2]))
        .beta(s.sampler.pick("beta", &[0.5, 0.75, 1.0]));
    s.add(op, &[input])
}
