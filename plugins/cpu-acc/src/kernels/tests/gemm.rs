//! Every micro-kernel of the table, through its own staging and packing.

use std::iter::Sum;
use std::ops::Mul;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fastrand::Rng;
use tenon_plugin::graph::layers::Bounds;
use tenon_plugin::graph::{DataType, Quantization, Tensor, TensorInfo, bf16, f16};

use super::UNTOUCHED;
use crate::kernels::{
    Depth, Epilogue, Gemm, Microkernel, PanelSource, Requantizer, Row, Scaling, Span,
};
use crate::memory::SharedSlice;
use crate::testing::{assert_close, bytes, exact_in, floats, isas, lengths};
use crate::weights::{View, Weights};

/// Shorter than, as long as and longer than a NEON vector, which tiles load at once.
const SPANS: [Span; 3] =
    [Span { offset: 4, words: 1 }, Span { offset: 12, words: 4 }, Span { offset: 32, words: 9 }];
/// The words of a row that those spans name.
const WORDS: [usize; 14] = [1, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16];
const ROW_WORDS: usize = 17;

#[test]
fn prefetches_stay_inside_the_weights() {
    let weights = [0; 100];
    for (lookahead, first) in [(4 * 32, 32), (4 * 80, 68), (1 << 20, 68)] {
        let job = Gemm {
            input: &[],
            rows: &[],
            spans: &[Span { offset: 0, words: 3 }, Span { offset: 0, words: 1 }],
            weights: &weights,
            bias: &[],
            columns: 8,
            correction: None,
            epilogue: Epilogue::Int32,
            lookahead,
            output: SharedSlice::read_only(&[]),
            vector_pitch: 0,
        };
        assert_eq!(job.next_weights(8).as_ptr_range(), weights[first..first + 32].as_ptr_range());
    }
}

#[test]
fn every_microkernel_below_at_and_above_its_tile() {
    let rng = &mut Rng::with_seed(1);
    for (isa, kernels) in isas() {
        let table = kernels.microkernels();
        for kernel in
            [&table.float32, &table.skinny, &table.int8].into_iter().chain(&table.specialized)
        {
            let (kernel, spec) = (&**kernel, kernel.spec());
            // A layer that does not divide into panels of two vectors gets some of three.
            for vectors in 1..=if spec.vectors == 2 { 3 } else { spec.vectors } {
                for rows in 1..=2 * spec.rows + 1 {
                    for last in [1, 1 + rows % spec.lanes, spec.lanes - 1, spec.lanes] {
                        let (columns, lanes) =
                            ((vectors - 1) * spec.lanes + last.max(1), vectors * spec.lanes);
                        let context = &format!("{isa}, {}, {rows} by {columns}", spec.name);
                        let case = Case { kernel, rows, columns, lanes, context };
                        match spec.input.is_float() {
                            true => case.check_floats(rng),
                            false => case.check_integers(rng, kernels.dot().is_8_bit()),
                        }
                    }
                }
            }
            println!("{isa}: {} tested", spec.name);
        }
    }
}

#[derive(Clone, Copy)]
struct Case<'a> {
    kernel: &'a dyn Microkernel,
    rows: usize,
    columns: usize,
    /// The width of the panel.
    lanes: usize,
    context: &'a str,
}

impl Case<'_> {
    /// The activations in a word.
    fn per_word(self) -> usize {
        32 / self.kernel.spec().input.bits()
    }

    /// The lengths of the input and of the weights.
    fn sizes(self) -> [usize; 2] {
        [self.rows * ROW_WORDS, self.columns * WORDS.len()].map(|words| words * self.per_word())
    }

    /// The naive product of the input's spans and the weights, by row and column.
    fn product<T>(self, input: &[T], weights: &[T]) -> Vec<Vec<T>>
    where
        T: Copy + Mul<Output = T> + Sum,
    {
        let n = self.per_word();
        let sums = |row: &[T]| {
            let terms = WORDS.map(|word| &row[word * n..][..n]).concat();
            let dot = |filter: &[T]| terms.iter().zip(filter).map(|(&x, &w)| x * w).sum();
            weights.chunks(terms.len()).map(dot).collect()
        };
        input.chunks(ROW_WORDS * n).map(sums).collect()
    }

    /// The staged input and the packed weights.
    fn prepare(self, (flip, input): (u8, &[u8]), weights: Tensor) -> [Vec<u32>; 2] {
        let (spec, span_length) = (self.kernel.spec(), WORDS.len() * self.per_word());
        let mut staged = vec![0; self.rows * ROW_WORDS];
        self.kernel.stage(flip, input, cast_slice_mut(&mut staged));
        let weights =
            &Weights { info: weights.info().clone(), data: weights.into(), view: View::Rows };
        let depth = Depth { spans: 1, span_length, element_size: 4 / self.per_word(), repeats: 0 };
        let (filters, stored, lanes) = (0..self.columns, weights.data.bytes().unwrap(), self.lanes);
        let (mut packed, rows) = (vec![0; spec.weight_words(WORDS.len()) * lanes], &mut Vec::new());
        let mut source =
            PanelSource { weights, filters, stored, lanes, depth, repeated: &[], rows };
        self.kernel.pack(&mut source, &mut packed);
        [staged, packed]
    }

    /// An output row has one element more than the job writes.
    fn output_len(self) -> usize {
        self.rows * (self.columns + 1)
    }

    fn expect<T: Copy>(self, untouched: T, result: impl Fn(usize, usize) -> T) -> Vec<T> {
        let mut output = vec![untouched; self.output_len()];
        for (r, row) in output.chunks_mut(self.columns + 1).enumerate() {
            (0..self.columns).for_each(|c| row[c] = result(r, c));
        }
        output
    }

    fn run<T: Pod>(
        self,
        ([input, weights], bias): (&[Vec<u32>; 2], &[u32]),
        correction: Option<(&[i32], &[i32])>,
        epilogue: Epilogue,
        untouched: T,
    ) -> Vec<T> {
        let (mut output, pitch) = (vec![untouched; self.output_len()], self.columns + 1);
        let row = |row| Row { input: 4 * ROW_WORDS * row, output: size_of::<T>() * pitch * row };
        let job = Gemm {
            input: cast_slice(input),
            rows: &Vec::from_iter((0..self.rows).map(row)),
            spans: &SPANS,
            weights,
            bias,
            columns: self.columns,
            correction,
            epilogue,
            lookahead: (self.columns % 2) << 30,
            output: SharedSlice::new(&mut output),
            vector_pitch: size_of::<T>() * self.kernel.spec().lanes,
        };
        // SAFETY: the output is borrowed exclusively, and the rows ascend.
        unsafe { self.kernel.run(&job) };
        output
    }

    fn check_floats(self, rng: &mut Rng) {
        let [mut a, mut b] = self.sizes().map(|size| floats(rng, size));
        let input = self.kernel.spec().input;
        a.iter_mut().chain(&mut b).for_each(|x| *x = exact_in(input, *x));
        let weights = Tensor::from_slice([self.columns, b.len() / self.columns], &b).unwrap();
        let operands = self.prepare((0, cast_slice(&a)), weights);
        let [bias, extra] = [self.lanes, self.output_len()].map(|size| floats(rng, size));
        let bounds = if rng.bool() { Bounds::NONE } else { Bounds { min: -0.5, max: 0.75 } };
        let residual = rng.bool().then(|| SharedSlice::read_only(cast_slice(&extra)));
        let product = self.product(&a, &b);
        let expected = self.expect(UNTOUCHED, |r, c| {
            let term = residual.map_or(0.0, |_| extra[r * (self.columns + 1) + c]);
            (product[r][c] + bias[c] + term).clamp(bounds.min, bounds.max)
        });
        let epilogue = Epilogue::Float { bounds, residual };
        let found = self.run((&operands, cast_slice(&bias)), None, epilogue, UNTOUCHED);
        assert_close(&found, &expected, 1e-5, self.context);
    }

    /// Runs each integer epilogue. Half of the operands are at an end of their range.
    fn check_integers(self, rng: &mut Rng, takes_correction: bool) {
        let (Self { rows, columns, lanes, context, .. }, spec) = (self, self.kernel.spec());
        let extreme = |byte: u8| [byte, byte, 0, 255][usize::from(byte % 4)];
        let [a, mut b] =
            self.sizes().map(|n| Vec::from_iter(bytes(rng, n).into_iter().map(extreme)));
        if spec.name == "maddubs" {
            // Pairs at the very limit of what the instruction sums without saturating.
            for pair in b.chunks_mut(2) {
                let first = rng.i8(-127..=127);
                let second = first.signum() * (128 - first.unsigned_abs()).min(127).cast_signed();
                pair.copy_from_slice(&[first, second].map(|it| it.cast_unsigned() ^ 0x80));
            }
        }
        let zero = if spec.weights == DataType::Int16 { [0, 255][rng.usize(..2)] } else { 128 };
        let info = TensorInfo::new(DataType::Uint8, [columns, b.len() / columns]);
        let info = info.with_quantization(Quantization::per_tensor(1.0, zero));
        let flip = [0, 0x80][rng.usize(..2)];
        let prepared = self.prepare((flip, &a), Tensor::from_bytes(info, &b).unwrap());
        let [bias, by_lane, by_row] =
            [lanes, lanes, rows].map(|n| Vec::from_iter((0..n).map(|_| rng.i32(-300..300))));
        let operands = (&prepared, cast_slice(&bias));
        let correction = (takes_correction && rng.bool()).then_some((&by_lane[..], &by_row[..]));
        let offset = i32::from(spec.input_offset());
        let product = self.product(
            &Vec::from_iter(a.iter().map(|&x| i32::from(x ^ flip) - offset)),
            &Vec::from_iter(b.iter().map(|&w| i32::from(w) - zero)),
        );
        let sum = |r: usize, c: usize| {
            product[r][c] + bias[c] + correction.map_or(0, |_| by_lane[c] * by_row[r])
        };
        let found = self.run(operands, correction, Epilogue::Int32, -1);
        assert_eq!(found, self.expect(-1, sum), "{context}");

        let [factors, offsets, extra] = [lanes, lanes, self.output_len()].map(|n| floats(rng, n));
        let residual = rng.bool().then(|| SharedSlice::read_only(cast_slice(&extra)));
        let epilogue = Epilogue::Dequantized { factors: &factors, offsets: &offsets, residual };
        let real = |r, c: usize| {
            let term = residual.map_or(0.0, |_| extra[r * (columns + 1) + c]);
            sum(r, c) as f32 * factors[c] + offsets[c] + term
        };
        let found = self.run(operands, correction, epilogue, UNTOUCHED);
        assert_eq!(found, self.expect(UNTOUCHED, real), "{context}");

        // Powers of two leave a single rounding, with or without a fused multiply-add.
        let scales: Vec<_> = (0..lanes).map(|_| 0.5f32.powi(rng.i32(8..13))).collect();
        let scaling = Scaling { scales: &scales, requantizer: Requantizer::new(-6, [-120, 100]) };
        let stored = |r, c: usize| {
            ((sum(r, c) as f32 * scales[c]).round_ties_even() - 6.0).clamp(-120.0, 100.0)
        };
        let found = self.run(operands, correction, Epilogue::Bytes(scaling), i8::MAX);
        assert_eq!(found, self.expect(i8::MAX, |r, c| stored(r, c) as i8), "{context}");
        let found = self.run(operands, correction, Epilogue::CenteredFloats(scaling), UNTOUCHED);
        assert_eq!(found, self.expect(UNTOUCHED, |r, c| stored(r, c) + 6.0), "{context}");
    }
}

/// What lies beyond a span is NaN, which no spare lane may take in.
#[test]
fn skinny_spans_around_a_vector() {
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
            // SAFETY: the output is borrowed exclusively, and the rows ascend.
            unsafe { kernels.microkernels().skinny.run(&job) };
            assert_close(&found, &expected, 1e-5, &format!("{name}, {words} words"));
        }
    }
}

#[test]
fn staging_for_fast_math_rounds_to_the_nearest_and_keeps_nan() {
    let rng = &mut Rng::with_seed(5);
    let ties = [0x3f80_8000, 0x3f81_8000, 0x7f7f_ffff, 0x7f80_0001, u32::MAX, 0xff80_0000];
    let ties = ties.into_iter().chain([0x3f80_1000, 0x3f80_3000, 0x477f_f000, 0x3300_0000]);
    let input = Vec::from_iter(ties.chain((0..999).map(|_| rng.u32(..))));
    let kernels = isas().into_iter().flat_map(|(_, kernels)| kernels.microkernels().specialized);
    let kernels = Vec::from_iter(kernels.filter(|it| it.spec().input.is_float()));
    assert!(!kernels.is_empty());
    for kernel in kernels {
        let mut found = vec![0u16; input.len()];
        kernel.stage(0, cast_slice(&input), cast_slice_mut(&mut found));
        let round = |&bits: &u32| match kernel.spec().input {
            DataType::Float16 => f16::from_f32(f32::from_bits(bits)).to_bits(),
            _ => bf16::from_f32(f32::from_bits(bits)).to_bits(),
        };
        assert!(found.into_iter().eq(input.iter().map(round)));
    }
}
