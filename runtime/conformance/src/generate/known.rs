//! Faults that other runtimes have had, with answers worked out from the layers' definitions.

use tenon::graph::layers::{
    BinaryFunction, Concat, Conv2d, DepthwiseConv2d, Interpolation, Pool2d, PoolFunction, Resize,
    Sampling, Softmax, TransposeConv2d,
};
use tenon::graph::{Granularity, Op, Quantization};
use tenon::{DataType, Tensor, TensorInfo};

use super::KnownAnswer;
use crate::numbers::from_stored;

fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    from_stored(&TensorInfo::new(DataType::Float32, shape), values)
}

fn int8(shape: &[usize], quantization: Quantization, values: &[f64]) -> Tensor {
    from_stored(&TensorInfo::new(DataType::Int8, shape).with_quantization(quantization), values)
}

fn input(tensor: Tensor) -> (Tensor, bool) {
    (tensor, false)
}

fn constant(tensor: Tensor) -> (Tensor, bool) {
    (tensor, true)
}

fn worked(
    name: &str,
    op: impl Into<Op>,
    operands: &[(Tensor, bool)],
    answer: Tensor,
) -> KnownAnswer {
    let (name, op, operands) = (name.into(), op.into(), operands.into());
    KnownAnswer { name, op, operands, answers: vec![answer], tolerance: None }
}

pub(super) fn all() -> Vec<KnownAnswer> {
    [operand_order(), convolutions(), sampling(), edges()].concat()
}

fn operand_order() -> Vec<KnownAnswer> {
    use BinaryFunction::{Div, Sub};
    let row = |values: [f64; 2]| floats(&[1, 2], &values);
    let (x, two) = (input(row([3.0, 5.0])), constant(floats(&[1, 1], &[2.0])));
    let scaled = |scale, values: &[f64]| {
        int8(&[1, values.len()], Quantization::per_tensor(scale, 0), values)
    };
    let (steps, one) = (input(scaled(0.5, &[6.0, 10.0])), constant(scaled(0.25, &[4.0])));
    let (ordered, swapped) = ([x.clone(), two.clone()], [two, x]);
    vec![
        worked("subtracting a constant", Sub, &ordered, row([1.0, 3.0])),
        worked("subtracting from a constant", Sub, &swapped, row([-1.0, -3.0])),
        worked("dividing by a constant", Div, &ordered, row([1.5, 2.5])),
        worked("dividing a constant", Div, &swapped, row([2.0 / 3.0, 0.4])),
        worked(
            "subtracting a constant of another scale",
            Sub,
            &[steps.clone(), one.clone()],
            scaled(0.125, &[16.0, 32.0]),
        ),
        worked(
            "subtracting from a constant of another scale",
            Sub,
            &[one, steps],
            scaled(0.125, &[-16.0, -32.0]),
        ),
    ]
}

fn convolutions() -> Vec<KnownAnswer> {
    let unit = || Quantization::per_tensor(1.0, 0);
    let per_channel = Quantization::new(Granularity::Axis(3), vec![1.0, 2.0, 3.0, 4.0], vec![0; 4]);
    let single = |value| floats(&[1; 4], &[value]);
    vec![
        worked(
            "per-channel scales with a depth multiplier",
            DepthwiseConv2d::new(),
            &[
                input(int8(&[1, 1, 1, 2], unit(), &[4.0; 2])),
                constant(int8(&[1, 1, 1, 4], per_channel, &[1.0; 4])),
            ],
            int8(&[1, 1, 1, 4], unit(), &[4.0, 8.0, 12.0, 16.0]),
        ),
        worked(
            "a transposed convolution's stated output size",
            TransposeConv2d::new().strides([2; 2]).output_size([3; 2]),
            &[input(single(1.0)), constant(floats(&[1, 2, 2, 1], &[1.0; 4]))],
            floats(&[1, 3, 3, 1], &[1.0, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        ),
        worked(
            "subnormal weights",
            Conv2d::new(),
            &[input(single(2.0)), constant(single(1e-40))],
            single(2e-40),
        ),
    ]
}

fn sampling() -> Vec<KnownAnswer> {
    let row = |values: &[f64]| floats(&[1, 1, values.len(), 1], values);
    let resize = |name, sampling, answer: [f64; 4]| {
        let op = Resize::new().size([1, 4]).interpolation(Interpolation::Bilinear);
        worked(name, op.sampling(sampling), &[input(row(&[0.0, 4.0]))], row(&answer))
    };
    let pool = Pool2d::new().function(PoolFunction::Average).window([1, 2]).strides([1, 2]);
    vec![
        worked(
            "a last window beyond the padding",
            pool.ceil_mode(true).count_padding(true),
            &[input(row(&[2.0, 4.0, 6.0]))],
            row(&[3.0, 6.0]),
        ),
        resize("half-pixel sampling", Sampling::HalfPixel, [0.0, 1.0, 3.0, 4.0]),
        resize("aligned corners", Sampling::AlignCorners, [0.0, 4.0 / 3.0, 8.0 / 3.0, 4.0]),
        resize("asymmetric sampling", Sampling::Asymmetric, [0.0, 2.0, 4.0, 4.0]),
    ]
}

fn edges() -> Vec<KnownAnswer> {
    let list = |values: &[f64]| floats(&[values.len()], values);
    let (empty, seven) = (input(list(&[])), input(list(&[7.0])));
    vec![
        worked("joining an empty tensor", Concat::new(), &[empty.clone(), seven], list(&[7.0])),
        worked("an empty output", Concat::new(), &[empty.clone(), empty], list(&[])),
        worked(
            "less than a vector before an unreadable page",
            Softmax::new(),
            &[input(list(&[0.0; 3]))],
            list(&[1.0 / 3.0; 3]),
        ),
    ]
}
