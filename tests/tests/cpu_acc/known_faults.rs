//! Faults that other runtimes have had.

use std::hint::black_box;

use tenon::graph::layers::{
    BinaryFunction, Concat, Conv2d, DepthwiseConv2d, Interpolation, Pool2d, PoolFunction, Resize,
    Sampling, TransposeConv2d,
};
use tenon::graph::{DataType, Granularity, Op, Quantization, Tensor, TensorId, TensorInfo};

use crate::case::Case;
use crate::harness::{assert_exact, left_to_cpu_ref, runtimes};

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(shape, values).unwrap()
}

fn bytes(shape: &[usize], values: &[u8], quantization: Quantization) -> Tensor {
    Tensor::from_bytes(
        TensorInfo::new(DataType::Int8, shape).with_quantization(quantization),
        values,
    )
    .unwrap()
}

/// A case with one input and some constants.
fn case_of<const N: usize>(
    input: Tensor,
    constants: [Tensor; N],
) -> (Case, TensorId, [TensorId; N]) {
    let mut case = Case::new(0, input.info().data_type());
    let x = case.given(input);
    let constants = constants.map(|tensor| case.builder.constant(tensor).unwrap());
    (case, x, constants)
}

#[test]
fn broadcasting_keeps_the_order_of_operands() {
    use BinaryFunction::{Div, Sub};
    for (function, swapped, expected) in [
        (Sub, false, [2.0f32, 6.0]),
        (Sub, true, [-2.0, -6.0]),
        (Div, false, [2.0, 4.0]),
        (Div, true, [0.5, 0.25]),
    ] {
        let (mut case, x, [two]) = case_of(floats(&[1, 2], &[4.0, 8.0]), [floats(&[1, 1], &[2.0])]);
        let y = case.add(function, &if swapped { [two, x] } else { [x, two] }, 0.0);
        assert_exact(case, y, &expected);

        let scale = |scale| Quantization::per_tensor(scale, 0);
        let (mut case, x, [two]) =
            case_of(bytes(&[1, 2], &[8, 16], scale(0.5)), [bytes(&[1, 1], &[1], scale(2.0))]);
        let y = case.builder.add_as(
            function,
            &if swapped { [two, x] } else { [x, two] },
            DataType::Int8,
            Some(scale(0.25)),
        );
        assert_exact(case, y.unwrap(), &expected.map(|value| (4.0 * value) as i8));
    }
}

#[test]
fn scales_follow_the_channels_of_a_depth_multiplier() {
    let scales = Quantization::new(Granularity::Axis(3), vec![1.0, 2.0, 3.0, 4.0], vec![0; 4]);
    let input = bytes(&[1, 1, 1, 2], &[4, 4], Quantization::per_tensor(1.0, 0));
    let (mut case, x, [weights]) = case_of(input, [bytes(&[1, 1, 1, 4], &[1; 4], scales)]);
    let y = case.builder.add(DepthwiseConv2d::new(), &[x, weights]).unwrap();
    assert_exact(case, y, &[4i8, 8, 12, 16]);
}

#[test]
fn a_transposed_convolution_has_its_stated_size() {
    let (mut case, x, [weights]) =
        case_of(floats(&[1; 4], &[1.0]), [floats(&[1, 2, 2, 1], &[1.0; 4])]);
    let y =
        case.add(TransposeConv2d::new().strides([2; 2]).output_size([3; 2]), &[x, weights], 0.0);
    assert_exact(case, y, &[1.0f32, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn the_last_window_counts_no_cells_beyond_the_padding() {
    let (mut case, x, []) = case_of(floats(&[1, 1, 3, 1], &[2.0, 4.0, 6.0]), []);
    let op = Pool2d::new().function(PoolFunction::Average).window([1, 2]).strides([1, 2]);
    let y = case.add(op.ceil_mode(true).count_padding(true), &[x], 0.0);
    assert_exact(case, y, &[3.0f32, 6.0]);
}

#[test]
fn resizing_samples_where_it_is_told() {
    for (sampling, expected) in [
        (Sampling::HalfPixel, [0.0f32, 1.0, 3.0, 4.0]),
        (Sampling::AlignCorners, [0.0, 4.0 / 3.0, 8.0 / 3.0, 4.0]),
        (Sampling::Asymmetric, [0.0, 2.0, 4.0, 4.0]),
    ] {
        let (mut case, x, []) = case_of(floats(&[1, 1, 2, 1], &[0.0, 4.0]), []);
        let op =
            Resize::new().size([1, 4]).interpolation(Interpolation::Bilinear).sampling(sampling);
        let y = case.add(op, &[x], 0.0);
        assert_exact(case, y, &expected);
    }
}

#[test]
fn resizing_keeps_an_infinity_that_is_sampled_exactly() {
    let hidden = f32::NEG_INFINITY;
    let (mut case, x, []) = case_of(floats(&[1, 1, 2, 1], &[hidden, 4.0]), []);
    let y = case.add(Resize::new().size([1, 4]).interpolation(Interpolation::Bilinear), &[x], 0.0);
    assert_exact(case, y, &[hidden, hidden, 4.0, 4.0]);
}

/// A quantizer gives a saturated bias to a channel whose weights are nearly zero.
#[test]
fn a_saturated_bias_does_not_wrap() {
    let layers: [(Op, &[usize]); 2] =
        [(Conv2d::new().into(), &[2, 1, 3, 2]), (DepthwiseConv2d::new().into(), &[1, 1, 3, 2])];
    for (op, shape) in layers {
        let input = bytes(&[1, 1, 3, 2], &[100; 6], Quantization::per_tensor(1.0, 0));
        let count = shape.iter().product();
        let weights = bytes(shape, &vec![127; count], Quantization::per_tensor(2f32.powi(-25), 0));
        let bias = Tensor::from_slice([2], &[i32::MAX, i32::MIN]).unwrap();
        let (mut case, x, [weights, bias]) = case_of(input, [weights, bias]);
        let steps = Some(Quantization::per_tensor(1.0, 0));
        let y = case.builder.add_as(op, &[x, weights, bias], DataType::Int8, steps).unwrap();
        assert_exact(case, y, &[64i8, -64]);
    }
}

#[test]
fn the_zero_point_of_a_bias_is_subtracted() {
    let steps = |zero_point| Quantization::per_tensor(1.0, zero_point);
    // A bias of 64 bits would take the float32 fallback.
    for bias in [Tensor::from_slice([1], &[30i32]), Tensor::from_slice([1], &[30i64])] {
        let bias = bias.unwrap();
        let shifted = bias.info().clone().with_quantization(steps(20));
        let constants = [bytes(&[1; 4], &[3], steps(0)), bias.with_info(shifted).unwrap()];
        let (mut case, x, [weights, bias]) = case_of(bytes(&[1; 4], &[2], steps(0)), constants);
        let y = case.builder.add(Conv2d::new(), &[x, weights, bias]).unwrap();
        assert_eq!(left_to_cpu_ref(case, y, "zero points of its bias").bytes(), [16]);
    }
}

#[test]
fn an_image_too_long_for_a_table_is_refused() {
    let (mut case, x, []) = case_of(floats(&[1, 1, 1, 1], &[0.0]), []);
    let y = case.add(Resize::new().size([1, (1 << 24) + 1]), &[x], 0.0);
    let (runtime, graph) = (tenon_tests::builder_with_cpu_acc().build(), case.builder.finish(&[y]));
    let options = tenon::LoadOptions::new().backends(["CpuAcc"]);
    let refusal = runtime.unwrap().load_with(graph.unwrap(), &options).unwrap_err().to_string();
    assert!(refusal.contains("must be at most 2^24"), "{refusal}");
}

#[test]
fn an_empty_tensor_can_be_joined() {
    let (mut case, x, [seven]) = case_of(floats(&[0], &[]), [floats(&[1], &[7.0])]);
    let y = case.add(Concat::new(), &[x, seven], 0.0);
    assert_exact(case, y, &[7.0f32]);
}

#[test]
fn convolutions_flush_subnormals_on_every_thread_and_the_mode_is_restored() {
    let (input, weights) =
        (floats(&[1, 64, 64, 16], &[1.0; 1 << 16]), floats(&[16, 1, 1, 16], &[1e-40; 256]));
    let (mut case, x, [weights]) = case_of(input, [weights]);
    let y = case.add(Conv2d::new(), &[x, weights], 0.0);
    let graph = case.builder.finish(&[y]).unwrap();
    for subject in runtimes() {
        let outputs = subject.load(&graph).run(&[case.inputs[0].view()]).unwrap();
        if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            assert!(outputs[0].bytes().iter().all(|&byte| byte == 0));
        }
        assert_ne!((black_box(1e-40f32) * black_box(2.0)).to_bits(), 0);
    }
}
