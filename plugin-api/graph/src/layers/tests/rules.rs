//! Shape rules: what they give, and what they refuse.

use crate::DataType::{Bool, Float32, Int4, Int8, Int16, Int32, Int64, Uint8};
use crate::layers::*;
use crate::{DataType, Granularity, Quantization, TensorInfo};

fn floats(shape: &[usize]) -> TensorInfo {
    TensorInfo::new(Float32, shape)
}

fn indices(shape: &[usize]) -> TensorInfo {
    TensorInfo::new(Int64, shape)
}

fn quantized(data_type: DataType, shape: &[usize]) -> TensorInfo {
    TensorInfo::new(data_type, shape).with_quantization(Quantization::per_tensor(0.5, 0))
}

fn along(axis: usize, shape: &[usize]) -> TensorInfo {
    let (scales, zeros) = (vec![0.5; shape[axis]], vec![0; shape[axis]]);
    TensorInfo::new(Int8, shape).with_quantization(Quantization::new(
        Granularity::Axis(axis),
        scales,
        zeros,
    ))
}

fn infer(op: impl Into<Op>, inputs: &[TensorInfo]) -> Result<Vec<TensorInfo>, String> {
    op.into().infer(&Vec::from_iter(inputs))
}

#[track_caller]
fn gives(op: impl Into<Op>, inputs: &[TensorInfo], shapes: &[&[usize]]) {
    let outputs = infer(op, inputs).unwrap();
    assert_eq!(Vec::from_iter(outputs.iter().map(TensorInfo::shape)), shapes);
}

#[track_caller]
fn refuses(op: impl Into<Op>, inputs: &[TensorInfo], words: &str) {
    let reason = infer(op, inputs).unwrap_err();
    assert!(reason.contains(words), "{reason}");
}

#[test]
fn convolutions() {
    let (input, weights) = (floats(&[2, 9, 8, 6]), floats(&[4, 3, 2, 3]));
    let operands = [input.clone(), weights.clone()];
    let conv = Conv2d::new().groups(2).strides([2, 1]).dilations([1, 3]).pads_before([1, 0]);
    gives(conv.clone(), &operands, &[&[2, 4, 5, 4]]);
    refuses(conv.clone().groups(1), &operands, "do not fit 6 channels");
    refuses(conv.clone().strides([0, 1]), &operands, "out of range");
    refuses(conv.clone().dilations([9, 1]), &operands, "does not fit");
    refuses(conv, &[input.clone(), weights, floats(&[3])], "must have shape [4]");
    gives(TransposeConv2d::new().groups(2).output_size([5, 7]), &operands, &[&[2, 5, 7, 4]]);
    gives(DepthwiseConv2d::new(), &[input, floats(&[1, 3, 3, 12])], &[&[2, 7, 6, 12]]);
}

#[test]
fn weights_are_quantized_along_their_output_channels() {
    let input = quantized(Int8, &[1, 3, 3, 2]);
    let with_axis = |axis| [input.clone(), along(axis, &[1, 1, 1, 2])];
    gives(DepthwiseConv2d::new(), &with_axis(3), &[&[1, 3, 3, 2]]);
    refuses(DepthwiseConv2d::new(), &with_axis(0), "do not go with");
    refuses(Conv2d::new(), &with_axis(3), "do not go with");
    gives(FullyConnected::new(), &[floats(&[5, 2]), quantized(Int4, &[3, 2])], &[&[5, 3]]);
    refuses(FullyConnected::new(), &[input, floats(&[3, 2])], "do not go with");
}

#[test]
fn a_ceil_mode_window_starts_before_the_input_ends() {
    let pool = Pool2d::new().window([2, 2]).strides([2, 2]).ceil_mode(true);
    gives(pool.clone(), &[floats(&[1, 5, 4, 1])], &[&[1, 3, 2, 1]]);
    gives(pool.pads_after([1, 1]), &[floats(&[1, 5, 4, 1])], &[&[1, 3, 2, 1]]);
}

#[test]
fn the_place_of_an_extreme_fits_32_bits() {
    gives(ArgReduce::new(), &[floats(&[1 << 31])], &[&[1]]);
    refuses(ArgReduce::new(), &[floats(&[(1 << 31) + 1])], "longer than");
}

#[test]
fn broadcasting() {
    gives(Binary::new(), &[floats(&[3, 1, 0]), floats(&[1, 2, 1])], &[&[3, 2, 0]]);
    refuses(Binary::new(), &[floats(&[3, 2]), floats(&[2])], "one rank");
    refuses(Binary::new(), &[floats(&[3]), floats(&[2])], "do not broadcast");
    refuses(Binary::new(), &[floats(&[3]), indices(&[3])], "cannot combine");
    refuses(Binary::new(), &[TensorInfo::new(Bool, [1]), TensorInfo::new(Bool, [1])], "numbers");
    let product = MatMul::new().transpose_b(true);
    gives(product, &[floats(&[2, 1, 3, 4]), floats(&[1, 5, 6, 4])], &[&[2, 5, 3, 6]]);
}

#[test]
fn movement() {
    let input = [floats(&[2, 5])];
    let backwards = Slice::new().starts(vec![0, 4]).steps(vec![1, -2]);
    gives(backwards.clone().sizes(vec![2, 3]), &input, &[&[2, 3]]);
    refuses(backwards.sizes(vec![2, 4]), &input, "reads outside");
    gives(Split::new().axis(1).sizes(vec![5, 0]), &input, &[&[2, 5], &[2, 0]]);
    refuses(Transpose::new().axes(vec![1, 1]), &input, "no permutation");
    refuses(Reshape::new().shape(vec![usize::MAX, 2]), &input, "cannot take the shape");
    refuses(Reshape::new().shape(vec![4]), &[along(0, &[2, 2])], "one scale");
    let moved = infer(Transpose::new().axes(vec![1, 2, 0]), &[along(0, &[2, 3, 4])]);
    assert_eq!(moved.unwrap(), [along(2, &[3, 4, 2])]);
}

#[test]
fn indexing() {
    let data = floats(&[2, 3, 4, 5]);
    gives(Gather::new().axis(2).batch_axes(1), &[data.clone(), indices(&[2, 7])], &[&[2, 3, 7, 5]]);
    gives(GatherNd::new().batch_axes(1), &[data.clone(), indices(&[2, 6, 2])], &[&[2, 6, 5]]);
    refuses(GatherNd::new(), &[data.clone(), indices(&[5])], "no coordinates");
    refuses(Gather::new(), &[data.clone(), floats(&[1])], "cannot hold indices");
    refuses(
        ScatterNd::new(),
        &[data.clone(), indices(&[1, 3]), floats(&[1, 4])],
        "updates must be",
    );
    gives(NonZero::new(), &[data], &[&[120, 4], &[1]]);
    let suppression = NonMaxSuppression::new().max_per_class(usize::MAX);
    gives(suppression, &[floats(&[2, 7, 4]), floats(&[2, 3, 7])], &[&[42, 3], &[1]]);
}

#[test]
fn attention() {
    let operands = [floats(&[2, 6, 3, 8]), floats(&[2, 2, 5, 8]), floats(&[2, 2, 5, 4])];
    gives(Attention::new().causal(true), &operands, &[&[2, 6, 3, 4]]);
    let masked = |mask: &[usize]| [&operands[..], &[floats(mask)]].concat();
    gives(Attention::new(), &masked(&[2, 1, 1, 5]), &[&[2, 6, 3, 4]]);
    refuses(Attention::new(), &masked(&[2, 2, 3, 5]), "do not broadcast");
    let few_keys = [floats(&[1, 1, 3, 8]), floats(&[1, 1, 2, 8]), floats(&[1, 1, 2, 8])];
    refuses(Attention::new().causal(true), &few_keys, "as many keys");
    let counted = |counts| [&operands[..], &[counts]].concat();
    let op = Attention::new().counted(true);
    gives(op.clone(), &counted(TensorInfo::new(Int32, [2])), &[&[2, 6, 3, 4]]);
    refuses(op, &counted(indices(&[2])), "the counts of keys must be");
    refuses(Attention::new().soft_cap(-1.0), &operands, "no valid soft cap");
}

#[test]
fn rotary() {
    let with = |angles: &[usize]| [floats(&[2, 6, 3, 9]), floats(angles), floats(angles)];
    gives(Rotary::new(), &with(&[1, 3, 4]), &[&[2, 6, 3, 9]]);
    refuses(Rotary::new(), &with(&[1, 3, 5]), "cannot rotate 5 pairs");
    refuses(Rotary::new(), &with(&[1, 2, 4]), "do not go with");
}

#[test]
fn update_slice() {
    let with = |update: &[usize], starts: usize| {
        [floats(&[2, 5, 3]), floats(update), TensorInfo::new(Int32, [starts])]
    };
    let op = || UpdateSlice::new().axis(1);
    gives(op(), &with(&[2, 4, 3], 2), &[&[2, 5, 3]]);
    refuses(op(), &with(&[2, 6, 3], 1), "does not fit");
    refuses(op(), &with(&[1, 4, 3], 1), "does not fit");
    refuses(op().axis(0), &with(&[1, 5, 3], 2), "cannot hold the starts");
}

#[test]
fn lstm() {
    let mut inputs = vec![
        quantized(Int8, &[7, 2, 5]),
        quantized(Int8, &[2, 3]),
        quantized(Int16, &[2, 4]),
        along(0, &[12, 5]),
        along(0, &[12, 3]),
        TensorInfo::new(Int32, [12]),
        quantized(Int8, &[3, 4]),
        TensorInfo::new(Int32, [3]),
    ];
    let layer = Lstm::new().coupled_gates(true).projection(true);
    gives(layer.clone(), &inputs, &[&[7, 2, 3], &[2, 3], &[2, 4]]);
    refuses(layer.clone().peephole(true), &inputs, "do not fit its flags");
    refuses(layer.clone().coupled_gates(false), &inputs, "must be [16, 5]");
    refuses(layer.clone().cell_clip(f32::NAN), &inputs, "clips must be positive");
    inputs[2] = floats(&[2, 4]);
    refuses(layer, &inputs, "cell state cannot be");
}

#[test]
fn integer_products_take_a_zero_point_for_each_row_or_column() {
    let with_zeros =
        |a: [usize; 2], b: [usize; 2]| [[2, 3], [3, 4], a, b].map(|it| TensorInfo::new(Uint8, it));
    gives(IntegerMatMul::new(), &with_zeros([2, 1], [1, 4]), &[&[2, 4]]);
    refuses(IntegerMatMul::new(), &with_zeros([1, 3], [1, 1]), "cannot be the zero point");
}

#[test]
fn only_layers_that_compute_may_rescale() {
    let input = quantized(Int8, &[1, 1, 1, 2]);
    let rescaled = [input.clone().with_quantization(Quantization::per_tensor(2.0, 1))];
    assert!(Op::from(Unary::new()).check(&[&input], &rescaled).is_ok());
    assert!(Op::from(Unary::new()).check(&[&input], &[floats(input.shape())]).is_err());
    assert!(Op::from(Pool2d::new()).check(&[&input], &rescaled).is_err());
    assert!(Op::from(Concat::new()).check(&[&input], &rescaled).is_err());
}

#[test]
fn no_rule_panics_on_odd_operands() {
    let shapes: [&[usize]; 7] = [&[], &[0], &[2], &[2, 0], &[1, 2, 4], &[1, 0, 2, 2], &[1; 5]];
    let tensors =
        shapes.iter().flat_map(|shape| [floats(shape), indices(shape), quantized(Int8, shape)]);
    let tensors: Vec<_> = tensors.collect();
    for schema in Op::SCHEMAS {
        let op = Op::decode(schema.kind, &[]).unwrap();
        assert!(op.infer(&[]).is_err(), "{} accepts no inputs", schema.name);
        for (first, rest) in tensors.iter().flat_map(|a| tensors.iter().map(move |b| (a, b))) {
            for count in 1..=6 {
                let inputs = [first, rest, rest, rest, rest, rest];
                let outputs = op.infer(&inputs[..count]).unwrap_or_default();
                assert!(outputs.iter().all(|output| output.validate().is_ok()), "{op:?}");
            }
        }
    }
}

#[test]
fn no_attribute_is_nan() {
    refuses(Softmax::new().beta(f32::NAN), &[floats(&[2])], "its `beta` is NaN");
    let operands = [floats(&[1, 2, 4]), floats(&[1, 2, 1]), floats(&[2, 4])];
    refuses(DetectionPostProcess::new().scales([1.0, f32::NAN, 1.0, 1.0]), &operands, "`scales`");
}

#[test]
fn attributes_that_make_no_difference_are_brought_into_range() {
    let resolved = |op: Op, inputs: &[TensorInfo]| {
        let mut builder = crate::GraphBuilder::new();
        let ids = Vec::from_iter(inputs.iter().map(|it| builder.input("", it.clone()).unwrap()));
        builder.add_many(op, &ids).unwrap();
        builder.graph().layers()[0].op.clone()
    };
    let slice =
        |starts, steps| Slice::new().starts(starts).steps(steps).sizes(vec![0, 1, 2]).into();
    assert_eq!(
        resolved(slice(vec![usize::MAX, 2, 4], vec![1, isize::MIN, -3]), &[floats(&[2, 3, 5])]),
        slice(vec![2, 2, 4], vec![1, 1, -3])
    );
    let norm = LocalResponseNorm::new().before(2);
    assert_eq!(
        resolved(norm.clone().after(usize::MAX).into(), &[floats(&[7])]),
        norm.after(7).into()
    );
}
