use bytemuck::cast_slice;
use fastrand::Rng;
use tenon_plugin::graph::bf16;
use tenon_plugin::graph::layers::Bounds;

use super::UNTOUCHED;
use crate::kernels::{Epilogue, Gemm, Kernels, Requantizer, Row, Scaling, Span, to_bfloat};
use crate::memory::SharedSlice;
use crate::simd::{Dot, Shortcut};
use crate::testing::{assert_close, bytes, floats, isas, lengths};

/// Below, at and above the words that one load brings where multipliers take a lane.
const SPANS: [Span; 3] =
    [Span { offset: 4, words: 1 }, Span { offset: 12, words: 4 }, Span { offset: 32, words: 9 }];
/// The words of a row that those spans name.
const WORDS: [usize; 14] = [1, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16];
const ROW_WORDS: usize = 17;

type Factors<'a> = (&'a [i32], &'a [i32]);

#[derive(Debug, Clone, Copy)]
struct Shape {
    rows: usize,
    columns: usize,
    /// Those of the panel.
    lanes: usize,
    lookahead: usize,
    kernel: Kernel,
}

#[derive(Debug, Clone, Copy)]
enum Kernel {
    Tiles,
    Shortcut,
    Lengthwise,
}

impl Shape {
    fn all(kernels: &dyn Kernels) -> Vec<Self> {
        let (lanes, mut shapes) = (kernels.lanes(), Vec::new());
        for vectors in 1..=kernels.panel_vectors().max(3) {
            for rows in (1..=14).chain([17]) {
                for tail in [1, 1 + rows % lanes, lanes - 1, lanes] {
                    shapes.push(Self {
                        rows,
                        columns: (vectors - 1) * lanes + tail,
                        lanes: vectors * lanes,
                        lookahead: (tail % 2) << 30,
                        kernel: Kernel::Tiles,
                    });
                }
            }
        }
        shapes
    }

    /// An output row has one cell more than the job writes.
    fn cells(self) -> usize {
        self.rows * (self.columns + 1)
    }

    fn expect<T: Copy>(self, untouched: T, cell: impl Fn(usize, usize) -> T) -> Vec<T> {
        let pitch = self.columns + 1;
        let at = |i: usize| {
            if i % pitch == self.columns { untouched } else { cell(i / pitch, i % pitch) }
        };
        (0..self.cells()).map(at).collect()
    }

    fn run<T: bytemuck::Pod>(
        self,
        kernels: &dyn Kernels,
        operands: [&[u32]; 3],
        (correction, epilogue): (Option<Factors>, Epilogue),
        untouched: T,
    ) -> Vec<T> {
        let ([input, weights, bias], mut output) = (operands, vec![untouched; self.cells()]);
        let row = |row| Row {
            input: 4 * ROW_WORDS * row,
            output: size_of::<T>() * (self.columns + 1) * row,
        };
        let job = Gemm {
            input: cast_slice(input),
            rows: &Vec::from_iter((0..self.rows).map(row)),
            spans: &SPANS,
            weights,
            bias,
            columns: self.columns,
            correction,
            epilogue,
            lookahead: self.lookahead,
            output: SharedSlice::new(&mut output),
            vector_pitch: size_of::<T>() * kernels.lanes(),
        };
        // SAFETY: the output is borrowed exclusively, and the table ascends.
        unsafe {
            match self.kernel {
                Kernel::Tiles => kernels.product(&job),
                Kernel::Shortcut => kernels.shortcut_product(&job),
                Kernel::Lengthwise => kernels.lengthwise_product(&job),
            }
        };
        output
    }
}

#[test]
fn floats_with_a_residual_and_bounds() {
    let rng = &mut Rng::with_seed(1);
    for (name, kernels) in isas() {
        let lengthwise =
            |rows| Shape { rows, columns: 1, lanes: 1, lookahead: 0, kernel: Kernel::Lengthwise };
        for shape in Shape::all(&*kernels).into_iter().chain((1..=17).map(lengthwise)) {
            let Shape { rows, columns, lanes, .. } = shape;
            let sizes = [rows * ROW_WORDS, WORDS.len() * lanes, lanes, shape.cells()];
            let [input, weights, bias, terms] = sizes.map(|size| floats(rng, size));
            let bounds = if rng.bool() { Bounds::NONE } else { Bounds { min: -0.5, max: 0.75 } };
            let residual = rng.bool().then(|| SharedSlice::read_only(cast_slice(&terms)));
            let expected = shape.expect(UNTOUCHED, |r, c| {
                let product = |(k, word)| input[r * ROW_WORDS + word] * weights[k * lanes + c];
                let sum: f32 = WORDS.into_iter().enumerate().map(product).sum();
                let term = residual.map_or(0.0, |_| terms[r * (columns + 1) + c]);
                (sum + bias[c] + term).clamp(bounds.min, bounds.max)
            });
            let operands = [&input, &weights, &bias].map(|values| cast_slice(values));
            let found = shape.run(
                &*kernels,
                operands,
                (None, Epilogue::Float { bounds, residual }),
                UNTOUCHED,
            );
            assert_close(&found, &expected, 1e-5, &format!("{name}, {shape:?}"));
        }
    }
}

/// What lies beyond a span is NaN, which no spare lane may take in.
#[test]
fn lengthwise_spans_around_a_vector() {
    let rng = &mut Rng::with_seed(6);
    for (name, kernels) in isas() {
        for words in lengths(kernels.lanes()) {
            let [mut input, mut weights] = [5, 1].map(|rows| floats(rng, rows * (words + 1)));
            let sum = |row: &[f32]| (0..words).fold(0.5, |sum, k| sum + row[k] * weights[k]);
            let expected = Vec::from_iter(input.chunks(words + 1).map(sum));
            input.chunks_mut(words + 1).chain([&mut *weights]).for_each(|it| it[words] = f32::NAN);
            let row = |row| Row { input: 4 * (words + 1) * row, output: 4 * row };
            let mut found = [UNTOUCHED; 5];
            let job = Gemm {
                input: cast_slice(&input),
                rows: &[0, 1, 2, 3, 4].map(row),
                spans: &[Span { offset: 0, words }],
                weights: cast_slice(&weights),
                bias: &[0.5f32.to_bits()],
                columns: 1,
                correction: None,
                epilogue: Epilogue::Float { bounds: Bounds::NONE, residual: None },
                lookahead: 0,
                output: SharedSlice::new(&mut found),
                vector_pitch: 0,
            };
            // SAFETY: the output is borrowed exclusively, and the table ascends.
            unsafe { kernels.lengthwise_product(&job) };
            assert_close(&found, &expected, 1e-5, &format!("{name}, {words} words"));
        }
    }
}

/// Words of activations and of weights, with their elements. Half of the values are extreme.
fn integer_words(rng: &mut Rng, dot: Dot, count: usize, are_weights: bool) -> (Vec<u32>, Vec<i32>) {
    let per_word = if dot == Dot::I16I16 { 2 } else { 4 };
    let extreme = |byte: u8| [byte, byte, 0, 255][usize::from(byte % 4)];
    let elements = bytes(rng, count * per_word).into_iter().map(|byte| i32::from(extreme(byte)));
    let values: Vec<_> = match (are_weights, dot) {
        (false, _) => elements.map(|value| value - i32::from(dot.offset())).collect(),
        (true, Dot::I16I16) => elements.map(|value| 2 * value - 255).collect(),
        (true, _) => elements.map(|value| value - 128).collect(),
    };
    let word = |values: &[i32]| match *values {
        [a, b] => bytemuck::cast([a as i16, b as i16]),
        _ => u32::from_ne_bytes([0, 1, 2, 3].map(|place| values[place] as u8)),
    };
    (values.chunks(per_word).map(word).collect(), values)
}

#[test]
fn integers_to_sums_reals_steps_and_bytes() {
    let rng = &mut Rng::with_seed(2);
    for (name, kernels) in isas() {
        for shape in Shape::all(&*kernels) {
            let (Shape { rows, lanes, .. }, dot) = (shape, kernels.dot());
            let (input, a) = integer_words(rng, dot, rows * ROW_WORDS, false);
            let (weights, b) = integer_words(rng, dot, WORDS.len() * lanes, true);
            let [bias, by_lane, by_row] =
                [lanes, lanes, rows].map(|n| Vec::from_iter((0..n).map(|_| rng.i32(-300..300))));
            let n = a.len() / input.len();
            let sum = |r: usize, c: usize| {
                let term = |i: usize| {
                    a[(r * ROW_WORDS + WORDS[i / n]) * n + i % n]
                        * b[(i / n * lanes + c) * n + i % n]
                };
                bias[c] + (0..WORDS.len() * n).map(term).sum::<i32>()
            };
            let (operands, context) =
                ([&input, &weights, cast_slice(&bias)], format!("{name}, {shape:?}"));
            let correction = (dot.is_8_bit() && rng.bool()).then_some((&by_lane[..], &by_row[..]));
            let sum =
                |r: usize, c: usize| sum(r, c) + correction.map_or(0, |_| by_lane[c] * by_row[r]);
            let found = shape.run(&*kernels, operands, (correction, Epilogue::Int32), -1);
            assert_eq!(found, shape.expect(-1, sum), "{context}");

            let [factors, offsets, terms] = [lanes, lanes, shape.cells()].map(|n| floats(rng, n));
            let residual = rng.bool().then(|| SharedSlice::read_only(cast_slice(&terms)));
            let epilogue = Epilogue::Dequantized { factors: &factors, offsets: &offsets, residual };
            let real = |r, c: usize| {
                let term = residual.map_or(0.0, |_| terms[r * (shape.columns + 1) + c]);
                sum(r, c) as f32 * factors[c] + offsets[c] + term
            };
            let found = shape.run(&*kernels, operands, (correction, epilogue), UNTOUCHED);
            assert_eq!(found, shape.expect(UNTOUCHED, real), "{context}");

            // Powers of two leave a single rounding, with or without a fused multiply-add.
            let scales: Vec<_> = (0..lanes).map(|_| 0.5f32.powi(rng.i32(8..13))).collect();
            let scaling =
                Scaling { scales: &scales, requantizer: Requantizer::new(-6, [-120, 100]) };
            let stored = |r, c: usize| {
                ((sum(r, c) as f32 * scales[c]).round_ties_even() - 6.0).clamp(-120.0, 100.0)
            };
            let found =
                shape.run(&*kernels, operands, (correction, Epilogue::Bytes(scaling)), i8::MAX);
            assert_eq!(found, shape.expect(i8::MAX, |r, c| stored(r, c) as i8), "{context}");
            let found = shape.run(
                &*kernels,
                operands,
                (correction, Epilogue::CenteredFloats(scaling)),
                UNTOUCHED,
            );
            assert_eq!(found, shape.expect(UNTOUCHED, |r, c| stored(r, c) + 6.0), "{context}");
        }
    }
}

/// Calls `test` for each shape of each level whose shortcut is this one.
fn for_shortcut(shortcut: Shortcut, mut test: impl FnMut(&str, &dyn Kernels, Shape)) {
    for (name, kernels) in isas().iter().filter(|(_, it)| it.shortcut() == Some(shortcut)) {
        println!("{name}: {shortcut:?} tested");
        for shape in Shape::all(&**kernels) {
            test(name, &**kernels, Shape { kernel: Kernel::Shortcut, ..shape });
        }
    }
}

/// The pairs of elements whose products make the sum at a row and column, for `n` to a word.
fn terms(shape: Shape, n: usize, r: usize, c: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..WORDS.len() * n).map(move |i| {
        ((r * ROW_WORDS + WORDS[i / n]) * n + i % n, (i / n * shape.lanes + c) * n + i % n)
    })
}

#[test]
fn small_quads_are_exact_up_to_their_limit() {
    let rng = &mut Rng::with_seed(3);
    for_shortcut(Shortcut::SmallQuads, |name, kernels, shape| {
        let (input, a) = integer_words(rng, Dot::U8I8, shape.rows * ROW_WORDS, false);
        let pair = |_| {
            let first = rng.i8(-127..=127);
            [first, first.signum() * (128 - first.unsigned_abs()).min(127).cast_signed()]
        };
        let b: Vec<i8> = (0..2 * WORDS.len() * shape.lanes).flat_map(pair).collect();
        let operands = [&input, &bytemuck::pod_collect_to_vec(&b), &vec![0; shape.lanes]];
        let found = shape.run(kernels, operands.map(Vec::as_slice), (None, Epilogue::Int32), -1);
        let sum = |r, c| terms(shape, 4, r, c).map(|(i, j)| a[i] * i32::from(b[j])).sum();
        assert_eq!(found, shape.expect(-1, sum), "{name}, {shape:?}");
    });
}

#[test]
fn bfloats_are_summed_as_floats() {
    let rng = &mut Rng::with_seed(4);
    for_shortcut(Shortcut::Bfloats, |name, kernels, shape| {
        let [a, b] = [shape.rows * ROW_WORDS, WORDS.len() * shape.lanes].map(|words| {
            Vec::from_iter(floats(rng, 2 * words).iter().map(|it| to_bfloat(it.to_bits())))
        });
        let bias = floats(rng, shape.lanes);
        let [input, weights] = [&a, &b].map(|it| bytemuck::pod_collect_to_vec::<u16, u32>(it));
        let epilogue = Epilogue::Float { bounds: Bounds::NONE, residual: None };
        let found =
            shape.run(kernels, [&input, &weights, cast_slice(&bias)], (None, epilogue), UNTOUCHED);
        let real = |bfloat: u16| f32::from_bits(u32::from(bfloat) << 16);
        let sum = |r, c: usize| {
            bias[c] + terms(shape, 2, r, c).map(|(i, j)| real(a[i]) * real(b[j])).sum::<f32>()
        };
        assert_close(&found, &shape.expect(UNTOUCHED, sum), 1e-5, &format!("{name}, {shape:?}"));
    });
}

#[test]
fn bfloats_round_to_the_nearest_and_keep_nan() {
    let rng = &mut Rng::with_seed(5);
    let ties = [0x3f80_8000, 0x3f81_8000, 0x7f7f_ffff, 0x7f80_0001, u32::MAX, 0xff80_0000];
    let input = Vec::from_iter(ties.into_iter().chain((0..999).map(|_| rng.u32(..))));
    let expected = input.iter().map(|&bits| bf16::from_f32(f32::from_bits(bits)).to_bits());
    for (name, kernels) in isas() {
        let mut found = vec![0; input.len()];
        kernels.stage_bfloats(&input, &mut found);
        assert!(found.into_iter().eq(expected.clone()), "{name}");
    }
}
