//! Layers that work element by element, and changes of type.

use tenon::graph::layers::{
    Binary, BinaryFunction, Cast, Clamp, Compare, Comparison, Dequantize, DynamicQuantize,
    Quantize, Rounding, Select, Unary, UnaryFunction,
};
use tenon::graph::{Graph, Layer, Op, Quantization, Result, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, Outputs, unusable};
use super::families::Family;
use super::fill::{Fill, Values, specials};
use super::quantization::Scales;
use crate::recipe::Elements;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("Unary", unary, 16, unary_class).of(UnaryFunction::ALL),
        Family::new("Clamp", clamp, 40, |_, _| Class::Exact),
        Family::new("Binary", binary, 40, binary_class).of(BinaryFunction::ALL),
        Family::new("Compare", compare, 16, |_, _| Class::Exact).of(Comparison::ALL),
        Family::new("Select", select, 40, |_, _| Class::Moved),
        Family::new("Cast", cast, 12, cast_class).to(DataType::ALL),
        Family::new("Quantize", quantize, 32, |_, _| Class::Rounded).to(Elements::all_quantized()),
        Family::new("Dequantize", dequantize, 24, |_, _| Class::Rounded).to(FLOATS),
        Family::new("DynamicQuantize", dynamic_quantize, 40, |_, _| Class::Rounded),
    ]
}

fn unary_class(_: &Graph, layer: &Layer) -> Class {
    use UnaryFunction as F;
    let Op::Unary(op) = &layer.op else { unreachable!("{} is not unary", layer.op.name()) };
    match op.function {
        F::Abs | F::Neg | F::Sign | F::Ceil | F::Floor | F::Round | F::Not | F::IsNan => {
            Class::Exact
        }
        F::Square | F::Sqrt | F::Rsqrt | F::Reciprocal | F::LeakyRelu => Class::Rounded,
        _ => Class::Function,
    }
}

fn binary_class(_: &Graph, layer: &Layer) -> Class {
    use BinaryFunction as F;
    let Op::Binary(op) = &layer.op else { unreachable!("{} is not binary", layer.op.name()) };
    match op.function {
        F::Add | F::Sub | F::Mul | F::Div | F::SquaredDifference | F::Prelu => Class::Rounded,
        F::Pow | F::Atan2 | F::FloorMod | F::Rem => Class::Function,
        _ => Class::Exact,
    }
}

fn cast_class(graph: &Graph, layer: &Layer) -> Class {
    let [from, to] = [layer.inputs[0], layer.outputs[0]].map(|id| graph.info(id).data_type());
    // A backend may convert to a narrow float by way of `Float32`, and so round twice.
    let is_wider = from.bits() == 64 || (from.bits() == 32 && from != DataType::Float32);
    if is_wider && to.is_float() && from != to { Class::Rounded } else { Class::Moved }
}

pub(super) fn unary(s: &mut CaseBuilder) -> Outputs {
    use UnaryFunction as F;
    let gentle = [F::Neg, F::Abs, F::Sigmoid, F::Tanh, F::HardSwish, F::HardSigmoid, F::LeakyRelu];
    let gentle = [&gentle[..], &[F::Gelu, F::GeluTanh, F::Elu]].concat();
    let function = s.variant(if s.is_chain { &gentle } else { F::ALL });
    let (values, specials) = match function {
        F::Ceil | F::Floor | F::Round | F::Sign => {
            s.scales = Scales::Dyadic;
            (Values::Grid(0.25), specials::ALL)
        }
        F::Abs | F::Neg | F::Not | F::IsNan => (Values::Any, specials::ALL),
        F::Sqrt | F::Rsqrt | F::Log => (Values::Within(-0.25, 4.0), specials::FUNCTION),
        F::Asin | F::Acos | F::Atanh => (Values::Within(-1.05, 1.05), specials::FUNCTION),
        F::Sin | F::Cos | F::Tan => {
            s.scales = Scales::Moderate;
            (Values::Any, specials::LARGE)
        }
        // Minus infinity times zero: their formulas and their limits disagree.
        F::HardSwish | F::Gelu | F::GeluTanh => (Values::Any, specials::LARGE),
        _ => (Values::Any, specials::FUNCTION),
    };
    let fill = s.spiced(values, specials);
    let input = s.any_first_input(0, fill)?;
    let mut op = Unary::new().function(function);
    if matches!(function, F::HardSigmoid | F::LeakyRelu | F::Elu) {
        op = op.alpha(s.sampler.pick("alpha", &[0.2, 0.01, 1.0, 1.75, -0.5]));
    }
    if function == F::HardSigmoid {
        op = op.beta(s.sampler.pick("beta", &[0.5, 0.0, 0.8]));
    }
    match function {
        F::Sigmoid => bounded(s, op.into(), input, [0.0, 1.0]),
        F::Tanh => bounded(s, op.into(), input, [-1.0, 1.0]),
        _ => s.add_rescaled(op, &[input]),
    }
}

/// Adds a layer whose results lie in `range`. TFLite fixes the quantization of those to fit it.
pub(super) fn bounded(
    s: &mut CaseBuilder,
    op: Op,
    input: TensorId,
    [least, most]: [f32; 2],
) -> Outputs {
    let info = s.builder.info(input).clone();
    let range = info.data_type().integer_range().filter(|_| s.elements.quantized);
    let Some(range) = range.filter(|_| !s.sampler.one_in(3, "free_scale")) else {
        return s.add_rescaled(op, &[input]);
    };
    let is_symmetric = info.data_type().bits() > 8 && *range.start() < 0;
    let least = if is_symmetric { -(most.max(-least)) } else { least };
    let most = if is_symmetric { -least } else { most };
    let scale = (most - least) / (range.end() - range.start() + 1) as f32;
    let zero_point = (range.start() + (-least / scale) as i128).min(*range.end());
    let quantization = Quantization::per_tensor(scale, zero_point as i32);
    s.add_declared(op, &[input], vec![info.with_quantization(quantization)])
}

pub(super) fn clamp(s: &mut CaseBuilder) -> Outputs {
    let fill = s.spiced(Values::Any, specials::ALL);
    let (input, bounds) = (s.any_first_input(0, fill)?, s.activation());
    s.add_rescaled(Clamp::new().bounds(bounds), &[input])
}

pub(super) fn binary(s: &mut CaseBuilder) -> Outputs {
    use BinaryFunction as F;
    let gentle = [F::Add, F::Mul, F::Sub, F::Max, F::Min, F::Prelu, F::Add, F::Mul];
    let function = s.variant(if s.is_chain { &gentle } else { F::ALL });
    let is_real = s.elements.quantized || s.elements.data_type.is_float();
    let bits = s.elements.data_type.bits() as i128;
    let (a, b, specials) = match function {
        F::Div | F::FloorDiv | F::FloorMod | F::Rem if !is_real => {
            let is_stray = s.sampler.one_in(12, "zero_divisor");
            (Values::Any, if is_stray { Values::Stored(0, 2) } else { Values::Divisors }, &[][..])
        }
        F::FloorDiv | F::FloorMod | F::Rem => {
            s.scales = Scales::Dyadic;
            (Values::Grid(0.125), Values::Divisors, &[f64::NAN][..])
        }
        F::Pow if !is_real => (Values::Grid(1.0), Values::Stored(0, 9), &[][..]),
        F::Pow => {
            s.scales = Scales::Dyadic;
            (Values::Within(-0.5, 4.0), Values::Grid(0.5), specials::INFINITE)
        }
        F::ShiftLeft | F::ShiftRight => (Values::Any, Values::Stored(0, bits + 1), &[][..]),
        F::Min | F::Max => (Values::Any, Values::Any, specials::ALL),
        _ => (Values::Any, Values::Any, specials::FUNCTION),
    };
    let fills = [s.spiced(a, specials), s.spiced(b, specials)];
    let operands = pair(s, fills)?;
    let op = Binary::new().function(function);
    let is_bitwise = matches!(function, F::And | F::Or | F::Xor | F::ShiftLeft | F::ShiftRight);
    let op = if is_bitwise { op } else { op.activation(s.activation()) };
    s.add_rescaled(op, &operands)
}

/// Two operands, either of which may be a constant or be broadcast.
fn pair(s: &mut CaseBuilder, [first, second]: [Fill; 2]) -> Result<[TensorId; 2]> {
    if s.is_chain {
        let x = s.any_first_input(0, first)?;
        let other = sibling(s, x, second)?;
        return Ok(if s.sampler.one_in(3, "swapped") { [other, x] } else { [x, other] });
    }
    let shape = s.sampler.shape(0);
    let shapes = ["broadcast_a", "broadcast_b"].map(|name| s.sampler.narrowed(name, &shape));
    let constant = s.sampler.pick("constant", &["", "b", "a", ""]);
    let (a, b) = (s.tensor("a", &shapes[0]), s.tensor("b", &shapes[1]));
    let a = s.operand("a", a, first, constant == "a")?;
    Ok([a, s.operand("b", b, second, constant == "b")?])
}

/// What a chain combines `x` with: an earlier link, as in a residual block, or a new tensor.
fn sibling(s: &mut CaseBuilder, x: TensorId, fill: Fill) -> Result<TensorId> {
    let shape = s.shape(x);
    let fits =
        |&&id: &&TensorId| s.shape(id) == shape && Elements::of(s.builder.info(id)) == s.elements;
    let earlier = Vec::from_iter(s.links.iter().filter(fits).copied());
    if s.sampler.flag("residual") {
        return Ok(s.sampler.pick("link", &earlier));
    }
    let shape = s.sampler.narrowed("broadcast", &shape);
    let info = s.tensor("b", &shape);
    s.either("b", info, fill)
}

fn compare(s: &mut CaseBuilder) -> Outputs {
    let comparison = s.variant(Comparison::ALL);
    s.scales = Scales::Dyadic;
    let values = if s.sampler.one_in(3, "spread") { Values::Any } else { Values::Grid(1.0) };
    let fill = s.spiced(values, specials::ALL);
    let operands = pair(s, [fill.clone(), fill])?;
    s.add(Compare::new().comparison(comparison), &operands)
}

fn select(s: &mut CaseBuilder) -> Outputs {
    let (shape, fill) = (s.sampler.shape(0), s.spiced(Values::Any, specials::ALL));
    let [condition, a, b] = ["condition", "a", "b"]
        .map(|name| s.sampler.narrowed(&format!("broadcast_{name}"), &shape));
    let condition =
        s.either("condition", TensorInfo::new(DataType::Bool, condition), Values::Any)?;
    let a = s.first_input(&a, fill.clone())?;
    let b = s.either("b", s.like(a, &b), fill)?;
    s.add(Select::new(), &[condition, a, b])
}

fn cast(s: &mut CaseBuilder) -> Outputs {
    let target = s.variant(DataType::ALL);
    let values = s.sampler.pick("values", &[0, 1, 2]);
    let values = [Values::Any, Values::Within(-300.0, 300.0), Values::Grid(0.5)][values].clone();
    let fill = s.spiced(values, specials::ALL);
    let input = s.any_first_input(0, fill)?;
    let quantized = target.is_integer() && target.bits() <= 32 && s.sampler.one_in(8, "labelled");
    let output = s.tensor_of(Elements { data_type: target, quantized }, "output", &s.shape(input));
    s.add_declared(Cast::new(), &[input], vec![output])
}

/// `info`, now and then with a scale for each index along an axis, or for each block.
fn grouped(s: &mut CaseBuilder, info: TensorInfo) -> TensorInfo {
    match s.sampler.seldom(4, "block", &[0, 1, 1, 4, 32]) {
        size if size == 0 || info.rank() == 0 || s.is_chain => info,
        size => {
            let axis = s.sampler.axis("scale_axis", info.rank());
            s.in_groups(info, axis, Some(size).filter(|&size| size > 1))
        }
    }
}

pub(super) fn quantize(s: &mut CaseBuilder) -> Outputs {
    let targets = Vec::from_iter(Elements::all_quantized());
    let target = s.variant(if s.is_chain { &targets[..2] } else { &targets });
    let mut values = Values::Any;
    if !s.is_chain && s.sampler.flag("ties") {
        s.scales = Scales::Dyadic;
        values = Values::Grid(2.0 / f64::from(target.data_type.bits() as u32).exp2());
    }
    let fill = s.spiced(values, specials::INFINITE);
    let input = s.any_first_input(0, fill)?;
    let output = s.tensor_of(target, "output", &s.shape(input));
    let (output, rounding) = (grouped(s, output), s.sampler.pick("rounding", Rounding::ALL));
    s.add_declared(Quantize::new().rounding(rounding), &[input], vec![output])
}

const FLOATS: &[DataType] =
    &[DataType::Float32, DataType::Float16, DataType::BFloat16, DataType::Float64];

pub(super) fn dequantize(s: &mut CaseBuilder) -> Outputs {
    let target = s.variant(if s.is_chain { &FLOATS[..1] } else { FLOATS });
    let input = if s.is_chain {
        s.any_first_input(0, Values::Any)?
    } else {
        let shape = s.sampler.shape(0);
        let info = s.tensor("input", &shape);
        let info = grouped(s, info);
        s.operand("input", info, Values::Any, false)?
    };
    s.add_declared(Dequantize::new(), &[input], vec![TensorInfo::new(target, s.shape(input))])
}

fn dynamic_quantize(s: &mut CaseBuilder) -> Outputs {
    let ranges = [[-4.0, 4.0], [1.0, 4.0], [-4.0, -1.0], [-0.01, 0.3], [0.0, 0.0]];
    let [least, most] = s.sampler.pick("range", &ranges);
    let input = s.any_first_input(0, Values::Within(least, most))?;
    if s.builder.info(input).element_count() == 0 {
        return Err(unusable("no range"));
    }
    s.add(DynamicQuantize::new(), &[input])
}
