use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_4};

use fastrand::Rng;
use tenon_plugin::graph::layers::Bounds;

use super::UNTOUCHED;
use crate::kernels::{
    Binary, ByteBinary, Conversion, Function, Operator, PackPlanes, Quant8, Quantizer, Side,
};
use crate::testing::{assert_close, bytes, floats, isas, lengths};

/// By its series, which has no cancellation in this form.
fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    let terms = (1..150).scan(x, |term, n| {
        *term *= 2.0 * x * x / f64::from(2 * n + 1);
        Some(*term)
    });
    FRAC_2_SQRT_PI * (-x * x).exp() * (x + terms.sum::<f64>())
}

type Naive = fn(f64) -> f64;

const FUNCTIONS: &[(Function, Naive)] = &[
    (Function::Clamp(Bounds::RELU6), |x| x.clamp(0.0, 6.0)),
    (Function::FromInteger, |x| (x as f32).to_bits().cast_signed().into()),
    (Function::Abs, f64::abs),
    (Function::Neg, |x| -x),
    (Function::Square, |x| x * x),
    (Function::Sqrt, f64::sqrt),
    (Function::Rsqrt, |x| x.sqrt().recip()),
    (Function::Reciprocal, f64::recip),
    (Function::Exp, f64::exp),
    (Function::Tanh, f64::tanh),
    (Function::Erf, erf),
    (Function::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    (Function::Swish, |x| x / (1.0 + (-x).exp())),
    (Function::HardSigmoid { slope: 0.25, offset: 0.5 }, |x| (x / 4.0 + 0.5).clamp(0.0, 1.0)),
    (Function::HardSwish, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
    (Function::LeakyRelu(0.25), |x| if x < 0.0 { x / 4.0 } else { x }),
    (Function::Elu(2.0), |x| if x < 0.0 { 2.0 * x.exp_m1() } else { x }),
    (Function::Gelu, |x| x * (1.0 + erf(x * FRAC_1_SQRT_2)) / 2.0),
    (Function::GeluTanh, |x| {
        x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044_715 * x * x * x)).tanh()) / 2.0
    }),
    (Function::Log, f64::ln),
    (Function::Softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
    (Function::Sin, f64::sin),
    (Function::Cos, f64::cos),
    (Function::Scalar(f32::atan), f64::atan),
];

#[test]
fn functions_of_one_value() {
    let mut input =
        vec![0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 88.7, 88.8, -87.0, -200.0, 1e20];
    input.extend((-300..300).map(|step| step as f32 / 31.0));
    for &(function, naive) in FUNCTIONS {
        let expected: Vec<_> = input.iter().map(|&x| naive(x.into()) as f32).collect();
        for (name, kernels) in isas() {
            for len in lengths(kernels.lanes()).into_iter().chain([input.len()]) {
                let mut found = vec![UNTOUCHED; len + 1];
                kernels.unary(function, Some(&input[..len]), &mut found[..len]);
                assert_eq!(found.pop(), Some(UNTOUCHED));
                assert_close(&found, &expected[..len], 1e-6, &format!("{name}, {function:?}"));
            }
        }
    }
}

#[test]
fn small_results_keep_their_precision() {
    let input: Vec<_> = (1..80).map(|step| -(0.7f32.powi(step))).collect();
    let far: Vec<_> = (1..80).map(|step| -step as f32).collect();
    for &(function, naive) in FUNCTIONS {
        let input = match function {
            Function::Tanh | Function::Erf | Function::Elu(_) | Function::Sin => &input,
            Function::Exp | Function::Sigmoid | Function::Softplus => &far,
            _ => continue,
        };
        for (name, kernels) in isas() {
            let mut ratios = input.clone();
            kernels.unary(function, None, &mut ratios);
            ratios.iter_mut().zip(input).for_each(|(y, &x)| *y /= naive(x.into()) as f32);
            assert_close(&ratios, &vec![1.0; input.len()], 1e-6, &format!("{name}, {function:?}"));
        }
    }
}

/// Calls `agrees(exact, found)` for each result of each instruction set, computed in place.
fn assert_all(function: Function, naive: Naive, input: &[f32], agrees: impl Fn(f64, f32) -> bool) {
    let expected = Vec::from_iter(input.iter().map(|&x| naive(x.into())));
    for (name, kernels) in isas() {
        let mut found = input.to_vec();
        kernels.unary(function, None, &mut found);
        for ((x, &exact), y) in input.iter().zip(&expected).zip(found) {
            let is_right = if exact.is_nan() { y.is_nan() } else { agrees(exact, y) };
            assert!(is_right, "{name}: {function:?} of {x:e} is {y:e}");
        }
    }
}

fn is_exact(exact: f64, found: f32) -> bool {
    f64::from(found).to_bits() == exact.to_bits()
}

/// Floats of every sign and exponent, including subnormals and NaN.
fn any_floats() -> Vec<f32> {
    let mut rng = Rng::with_seed(0);
    let ends = [0.0, -0.0, 1.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::from_bits(1)];
    (0..50_000).map(|_| f32::from_bits(rng.u32(..))).chain(ends).collect()
}

#[test]
fn sines_of_any_angle() {
    // Reduction cancels most at whole quadrants, and the series are worst between them.
    let eighths = (-70_000..70_000).map(|n| (f64::from(n) * FRAC_PI_4) as f32);
    let input = Vec::from_iter(any_floats().into_iter().chain(eighths));
    for (function, naive) in [(Function::Sin, f64::sin as Naive), (Function::Cos, f64::cos)] {
        assert_all(function, naive, &input, |exact, y| {
            (f64::from(y) - exact).abs() < 2e-7 && y.abs() <= 1.0
        });
        assert_all(function, naive, &[0.0, -0.0], is_exact);
    }
}

#[test]
fn logarithms_of_any_float() {
    let near_one = (-2000..2000).map(|n| 1.0 + (n as f32 / 2000.0).powi(3));
    let input = Vec::from_iter(any_floats().into_iter().chain(near_one));
    assert_all(Function::Log, f64::ln, &input, |exact, y| match exact.is_infinite() {
        true => is_exact(exact, y),
        false => (f64::from(y) - exact).abs() <= 4e-7 * exact.abs(),
    });
}

#[test]
fn rounding_is_exact() {
    let quarters =
        (-40..40).map(|n| n as f32 / 4.0).chain([8_388_607.5, -8_388_607.5, 8_388_609.0]);
    let input = Vec::from_iter(any_floats().into_iter().chain(quarters));
    for (function, naive) in [
        (Function::Round, f64::round_ties_even as Naive),
        (Function::Floor, f64::floor),
        (Function::Ceil, f64::ceil),
    ] {
        assert_all(function, naive, &input, is_exact);
    }
}

#[test]
fn functions_of_two_values() {
    type Naive = fn(f32, f32) -> f32;
    let operators: [(Operator, Naive); 8] = [
        (Operator::Add, |a, b| a + b),
        (Operator::Sub, |a, b| a - b),
        (Operator::Mul, |a, b| a * b),
        (Operator::Div, |a, b| a / b),
        (Operator::Min, |a, b| if a < b || a.is_nan() { a } else { b }),
        (Operator::Max, |a, b| if a > b || a.is_nan() { a } else { b }),
        (Operator::SquaredDifference, |a, b| (a - b) * (a - b)),
        (Operator::Prelu, |a, b| if a < 0.0 { a * b } else { a }),
    ];
    let (rng, bounds) = (&mut Rng::with_seed(4), Bounds { min: -0.9, max: 1.5 });
    for (name, kernels) in isas() {
        for (columns, (operator, naive)) in lengths(kernels.lanes())
            .into_iter()
            .chain([16, 32])
            .flat_map(|n| operators.map(|op| (n, op)))
        {
            let [mut a, mut b] = [0; 2].map(|_| floats(rng, 3 * columns));
            (a[rng.usize(..3 * columns)], b[rng.usize(..3 * columns)]) = (f32::NAN, f32::NAN);
            let at = |side, cell: usize| match side {
                Side::Output => a[cell],
                Side::Rows(values, pitch) => values[cell / columns * pitch + cell % columns],
                Side::Scalars(values, pitch) => values[cell / columns * pitch],
            };
            for sides in [
                [Side::Rows(&a, columns), Side::Rows(&b, 0)],
                [Side::Output, Side::Scalars(&b, 1)],
                [Side::Scalars(&b, 0), Side::Output],
            ] {
                let result = |cell| {
                    naive(at(sides[0], cell), at(sides[1], cell)).clamp(bounds.min, bounds.max)
                };
                let mut found = a.clone();
                kernels.binary(&Binary { operator, sides, columns, bounds }, &mut found);
                let expected: Vec<_> = (0..3 * columns).map(result).collect();
                assert_close(&found, &expected, 0.0, &format!("{name}, {operator:?}, {columns}"));
            }
        }
    }
}

const FORMATS: [Quant8; 2] = [
    Quant8 { signed: true, scale: 0.25, zero_point: -7 },
    Quant8 { signed: false, scale: 3.0, zero_point: 200 },
];

fn centered(format: Quant8, byte: u8) -> f32 {
    (if format.signed { byte.cast_signed().into() } else { i32::from(byte) } - format.zero_point)
        as f32
}

#[test]
fn bytes_to_floats_and_back() {
    let rng = &mut Rng::with_seed(5);
    for (name, kernels) in isas() {
        for (len, format) in
            lengths(kernels.lanes()).into_iter().flat_map(|n| FORMATS.map(|it| (n, it)))
        {
            let (stored, mut found) = (bytes(rng, len), vec![UNTOUCHED; len + 1]);
            kernels.dequantize(format, &stored, &mut found);
            let expected = stored.iter().map(|&byte| centered(format, byte) * format.scale);
            assert_eq!(found, Vec::from_iter(expected.chain([UNTOUCHED])), "{name}");

            let mut values: Vec<_> =
                (0..len).map(|_| rng.i32(-1200..1200) as f32 / 4.0 * format.scale).collect();
            values[rng.usize(..len)] =
                [f32::NAN, f32::INFINITY, -1e30, 0.5f32.next_down() * format.scale][len % 4];
            for to_even in [false, true] {
                let (range, mut found) =
                    (format.range().map(|limit| limit * 9 / 10), vec![9; len + 1]);
                kernels.quantize(
                    Quantizer { bytes: format, range, to_even },
                    &values,
                    &mut found[..len],
                );
                let round = if to_even { f32::round_ties_even } else { f32::round };
                let stored =
                    |x: &f32| (round(x / format.scale) as i32).saturating_add(format.zero_point);
                let expected = values.iter().map(|x| stored(x).clamp(range[0], range[1]) as u8);
                assert_eq!(found, Vec::from_iter(expected.chain([9])), "{name}, {values:?}");
            }
        }
    }
}

/// NEON divides by multiplying, which must not move any value across a tie.
#[test]
fn quantizing_divides_exactly_around_ties() {
    for (name, kernels) in isas() {
        let rng = &mut Rng::with_seed(8);
        for case in 0..60 {
            let scale = (1.0 + rng.f32()) * 2f32.powi(rng.i32(-118..98));
            let bytes = Quant8 { signed: false, scale, zero_point: rng.i32(0..256) };
            let (range, to_even) = ([rng.i32(0..40), 255], case % 2 == 0);
            let ties = (0..160).map(|_| (rng.i32(-256..256) as f32 + 0.5) * scale);
            let mut values = Vec::from_iter(ties.flat_map(|x| [x.next_down(), x, x.next_up()]));
            values[..4].copy_from_slice(&[f32::NAN, f32::INFINITY, f32::MIN, -0.0]);
            let mut found = vec![0; values.len()];
            kernels.quantize(Quantizer { bytes, range, to_even }, &values, &mut found);
            let round = if to_even { f32::round_ties_even } else { f32::round };
            let stored = |x: &f32| (round(x / scale) as i32).saturating_add(bytes.zero_point);
            let expected = values.iter().map(|x| stored(x).clamp(range[0], range[1]) as u8);
            assert_eq!(found, Vec::from_iter(expected), "{name}, {bytes:?}");
        }
    }
}

#[test]
fn fused_bytes_round_as_the_separate_kernels_do() {
    let rng = &mut Rng::with_seed(10);
    type Naive = fn(f32, f32) -> f32;
    let operators: [(_, Naive); 3] = [
        (Operator::Add, |a, b| a + b),
        (Operator::Sub, |a, b| a - b),
        (Operator::Mul, |a, b| a * b),
    ];
    for (name, kernels) in isas() {
        for ((operator, naive), len) in
            operators.into_iter().flat_map(|it| [15, 16, 17, 999].map(|len| (it, len)))
        {
            let (formats, sides) = ([FORMATS[0], FORMATS[1]], [(); 2].map(|()| bytes(rng, len)));
            let bytes = Quant8 { signed: true, scale: 0.3 + 9.0 * rng.f32(), zero_point: -3 };
            let quantizer = Quantizer { bytes, range: [-100, 127], to_even: false };
            let real = |side: usize, at: usize| {
                centered(formats[side], sides[side][at]) * formats[side].scale
            };
            let reals = Vec::from_iter((0..len).map(|at| naive(real(0, at), real(1, at))));
            let (mut expected, mut found) = (sides[0].clone(), sides[0].clone());
            let job =
                ByteBinary { operator, operands: [None, Some(&sides[1])], formats, quantizer };
            let done = kernels.byte_binary(&job, &mut found);
            assert_eq!(done, if name.starts_with("neon") { len - len % 16 } else { 0 }, "{name}");
            kernels.quantize(quantizer, &reals, &mut expected[..done]);
            assert_eq!(found, expected, "{name}, {operator:?}");
        }
    }
}

#[test]
fn bytes_are_looked_up_in_place_or_not() {
    let rng = &mut Rng::with_seed(9);
    let table: [u8; 256] = std::array::from_fn(|_| rng.u8(..));
    for (name, kernels) in isas() {
        for len in [1, 15, 16, 17, 999] {
            let (mut input, mut found) = (bytes(rng, len), vec![0; len]);
            let expected = Vec::from_iter(input.iter().map(|&byte| table[usize::from(byte)]));
            kernels.look_up(&table, Some(&input), &mut found);
            kernels.look_up(&table, None, &mut input);
            assert_eq!([&found, &input], [&expected; 2], "{name}");
        }
    }
}

#[test]
fn pixels_are_packed_into_planes() {
    let (rng, pixels) = (&mut Rng::with_seed(7), 5);
    let [first, second] = [0, 1].map(|index| Conversion::CenteredFloats(FORMATS[index]));
    for (name, kernels) in isas() {
        let (lanes, plane_size) = (kernels.lanes(), 6 * kernels.lanes());
        for channels in lengths(lanes) {
            let count = (pixels - 1) * (channels + 2) + channels;
            let (stored, reals) = (bytes(rng, count), floats(rng, count));
            for conversion in [Conversion::Floats, first, second, Conversion::Flip(0x80)] {
                let are_floats = matches!(conversion, Conversion::Floats);
                let input = if are_floats { bytemuck::cast_slice(&reals) } else { &stored[..] };
                let pixel_pitch = (channels + 2) * input.len() / count;
                let mut planes = vec![u32::MAX; channels.div_ceil(lanes) * plane_size];
                let job =
                    PackPlanes { input, conversion, pixel_pitch, pixels, channels, plane_size };
                kernels.pack_planes(&job, &mut planes);
                for (x, channel) in (0..=pixels).flat_map(|x| (0..channels).map(move |c| (x, c))) {
                    let index = x * (channels + 2) + channel;
                    let expected = (x < pixels).then(|| match conversion {
                        Conversion::Floats => reals[index].to_ne_bytes().to_vec(),
                        Conversion::CenteredFloats(it) => {
                            centered(it, stored[index]).to_ne_bytes().to_vec()
                        }
                        Conversion::Flip(flip) => vec![stored[index] ^ flip],
                    });
                    let size = if let Conversion::Flip(_) = conversion { 1 } else { 4 };
                    let plane: &[u8] =
                        bytemuck::cast_slice(&planes[channel / lanes * plane_size..]);
                    let found = &plane[(x * lanes + channel % lanes) * size..][..size];
                    assert_eq!(
                        found,
                        expected.unwrap_or(vec![0xff; size]),
                        "{name}, {conversion:?}"
                    );
                }
            }
        }
    }
}
