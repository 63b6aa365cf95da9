//! Each kernel below, at and above its tile, vector and team.

use tenon::DataType::{self, Bool, Float32, Int4, Int8, Int32, Int64, Uint2, Uint4, Uint8};
use tenon::graph::layers::{
    ArgReduce, Attention, Binary, BinaryFunction, Cast, Compare, Comparison, Concat, Conv2d,
    CumSum, DepthwiseConv2d, FullyConnected, Gather, GatherElements, GatherNd, IntegerMatMul,
    Interpolation, LayerNorm, MatMul, Pad, PadMode, Pool2d, PoolFunction, Reduce, ReduceFunction,
    Resize, Rotary, Sampling, Select, Slice, Softmax, Transpose, TransposeConv2d, UnaryFunction,
    UpdateSlice,
};
use tenon::graph::{Granularity, Op, Quantization, TensorId};
use tenon::{Tensor, TensorInfo};

use crate::graphs::{Draft, compare};

impl Draft {
    fn picture(&mut self, channels: usize) -> TensorId {
        let ([batch], [height, width]) = (self.sizes(1, 2), self.sizes(5, 9));
        self.input(&[batch, height, width, channels])
    }

    /// `x`, `weights` and perhaps a bias.
    fn operands(&mut self, x: TensorId, weights: TensorId, filters: usize) -> Vec<TensorId> {
        let bias = self.random.bool().then(|| self.constant(&[filters]));
        [x, weights].into_iter().chain(bias).collect()
    }

    fn weights(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        granularity: Granularity,
    ) -> TensorId {
        let value = self.quantized(data_type, shape, granularity, 0.01);
        self.builder.constant(value).unwrap()
    }

    /// An index for each element of `shape`, into an axis of `size`.
    fn indices(&mut self, shape: &[usize], size: usize) -> TensorId {
        let data_type = self.pick(&[Int32, Int64]);
        self.integers(data_type, shape, -(size as i32)..size as i32)
    }

    /// An input of floats or of integers.
    fn data(&mut self, shape: &[usize]) -> TensorId {
        match self.pick(&[Float32, Int32, Int64]) {
            Float32 => self.input(shape),
            data_type => self.integers(data_type, shape, -9..9),
        }
    }
}

#[test]
fn convolutions() {
    compare(|d| {
        let ([groups, height, width], depth, filters) =
            (d.sizes(1, 3), d.around_vector(), d.around_vector());
        let (x, weights) =
            (d.picture(groups * depth), d.constant(&[groups * filters, height, width, depth]));
        let (inputs, bounds) = (d.operands(x, weights, groups * filters), d.bounds());
        let [strides, dilations, before, after] =
            [(1, 3), (1, 2), (0, 3), (0, 3)].map(|(a, b)| d.sizes(a, b));
        if d.random.bool() {
            let op = Conv2d::new().groups(groups).strides(strides).dilations(dilations);
            return d.add(op.pads_before(before).pads_after(after).activation(bounds), &inputs);
        }
        let op = TransposeConv2d::new().groups(groups).strides(strides).dilations(dilations);
        let size = d.sizes(1, 14);
        d.add(op.pads_before(before).output_size(size).activation(bounds), &inputs)
    });
}

#[test]
fn depthwise_convolutions_and_pools() {
    compare(|d| {
        let (channels, [multiplier, height, width], bounds) =
            (d.around_vector(), d.sizes(1, 3), d.bounds());
        let [strides, dilations, before, after] =
            [(1, 3), (1, 2), (0, 3), (0, 3)].map(|(a, b)| d.sizes(a, b));
        let x = d.picture(channels);
        if d.random.bool() {
            let weights = d.constant(&[1, height, width, channels * multiplier]);
            let inputs = d.operands(x, weights, channels * multiplier);
            let op = DepthwiseConv2d::new().strides(strides).dilations(dilations);
            return d.add(op.pads_before(before).pads_after(after).activation(bounds), &inputs);
        }
        let op = Pool2d::new().function(d.pick(PoolFunction::ALL)).window([height, width]);
        let op = op.strides(strides).dilations(dilations).pads_before(before).pads_after(after);
        let op = op.count_padding(d.random.bool()).ceil_mode(d.random.bool());
        d.add(op.activation(bounds), &[x])
    });
}

#[test]
fn matrix_products() {
    compare(|d| {
        let [rows, depth, columns] = [(); 3].map(|()| d.around_vector());
        let (batch, [swap_a, swap_b, is_layer]) =
            (d.sizes::<2>(1, 3), [(); 3].map(|()| d.random.bool()));
        if is_layer {
            let (x, shape) = (d.input(&[batch[0], rows, depth]), [columns, depth]);
            let weights = if swap_a { d.constant(&shape) } else { d.input(&shape) };
            let (inputs, bounds) = (d.operands(x, weights, columns), d.bounds());
            return d.add(FullyConnected::new().activation(bounds), &inputs);
        }
        let inputs = [(swap_a, rows, depth), (swap_b, depth, columns)].map(|(swap, m, n)| {
            let shape = [d.thinned(&batch), if swap { vec![n, m] } else { vec![m, n] }].concat();
            d.input(&shape)
        });
        d.add(MatMul::new().transpose_a(swap_a).transpose_b(swap_b), &inputs)
    });
}

#[test]
fn lines() {
    compare(|d| {
        let ([outer, inner], length) = (d.sizes(1, 5), d.pick(&[1, 7, 31, 32, 100, 257, 1500]));
        match d.random.u8(..3) {
            0 => {
                let op = Softmax::new().axis(1).beta(d.pick(&[1.0, -3.0])).log(d.random.bool());
                let x = d.input(&[outer, length, inner]);
                d.add(op, &[x])
            }
            1 => {
                let (x, scale) = (d.input(&[outer, inner, length]), d.constant(&[length]));
                let (inputs, rms) = (d.operands(x, scale, length), d.random.bool());
                d.add(LayerNorm::new().rms(rms), &inputs)
            }
            _ => {
                let (x, function) =
                    (d.input(&[outer, 2, length, inner]), d.pick(&ReduceFunction::ALL[..4]));
                let magnitude = d.add(UnaryFunction::Abs, &[x]);
                d.add(Reduce::new().function(function).axes(vec![1, 2]), &[magnitude])
            }
        }
    });
}

#[test]
fn broadcasts_and_resizes() {
    compare(|d| {
        let shape = [&d.sizes::<3>(1, 6)[..], &[d.around_vector()]].concat();
        let inputs = [d.thinned(&shape), d.thinned(&shape)].map(|shape| d.input(&shape));
        let op = Binary::new().function(d.pick(&[BinaryFunction::Sub, BinaryFunction::Prelu]));
        let (bounds, size) = (d.bounds(), d.sizes(1, 11));
        let x = d.add(op.activation(bounds), &inputs);
        let op = Resize::new().size(size).interpolation(d.pick(Interpolation::ALL));
        let op = op.sampling(d.pick(Sampling::ALL));
        d.add(op, &[x])
    });
}

#[test]
fn movements() {
    compare(|d| {
        let (channels, axis) = (d.around_vector(), d.random.usize(..4));
        let x = d.picture(channels);
        let op = Pad::new().before(d.sizes::<4>(0, 3).to_vec()).after(d.sizes::<4>(0, 3).to_vec());
        let (op, value) = (op.mode(d.pick(PadMode::ALL)), d.constant(&[1]));
        let padded = d.add(op, &[x, value]);
        let negated = d.add(UnaryFunction::Neg, &[padded]);
        let joined = d.add(Concat::new().axis(axis), &[padded, negated]);
        let mut axes = vec![0, 1, 2, 3];
        d.random.shuffle(&mut axes);
        let turned = d.add(Transpose::new().axes(axes), &[joined]);
        let shape = d.builder.info(turned).shape().to_vec();
        let [last, halved] = [|n| n - 1, |n: usize| n.div_ceil(2)]
            .map(|f| Vec::from_iter(shape.iter().copied().map(f)));
        d.add(Slice::new().starts(last).steps(vec![-2; 4]).sizes(halved), &[turned])
    });
}

#[test]
fn attention_with_nan_in_a_hidden_key() {
    compare(|d| {
        let ([batch, groups, sharing], [length, past]) = (d.sizes(1, 2), d.sizes(1, 6));
        let (depth, width, causal) = (d.around_vector(), d.around_vector(), d.random.bool());
        let (heads, sources) = (groups * sharing, length + past * d.pick(&[1, 9]));
        let mut operands = vec![d.input(&[batch, heads, length, depth])];
        for size in [depth, width] {
            operands.push(d.input(&[batch, groups, sources, size]));
            d.last_input()[sources * size - 1] = f32::NAN;
        }
        if !causal || d.random.bool() {
            let shape = [d.thinned(&[batch, heads, length]), vec![sources]].concat();
            let hiding = d.pick(&[f32::NEG_INFINITY, f32::MIN]);
            operands.push(d.input(&shape));
            d.last_input().chunks_mut(sources).for_each(|row| row[sources - 1] = hiding);
        }
        d.add(Attention::new().scale(0.4).causal(causal), &operands)
    });
}

#[test]
fn equal_values_have_their_own_mean() {
    compare(|d| {
        let (length, level) = (d.pick(&[3, 100, 777]), 1234.5 + d.random.f32());
        let x = d.input(&[2, length]);
        d.last_input().fill(level);
        let mean = d.add(Reduce::new().function(ReduceFunction::Mean).axes(vec![1]), &[x]);
        d.add(BinaryFunction::Sub, &[x, mean])
    });
}

#[test]
fn eight_bit_layers() {
    compare(|d| {
        let (data_type, [depth, filters]) =
            (d.pick(&[Int8, Uint8]), [(); 2].map(|()| d.around_vector()));
        let ([height, width], bounds) = (d.sizes(1, 3), d.bounds());
        let x = d.quantized(data_type, &[1, height, width, depth], Granularity::Tensor, 0.02);
        let x = d.given(x);
        let (op, shape, axis): (Op, _, _) = match d.random.u8(..5) {
            0 => (
                Conv2d::new().pads_before([1, 2]).pads_after([1, 0]).activation(bounds).into(),
                vec![filters, 3, 3, depth],
                0,
            ),
            1 => (
                DepthwiseConv2d::new().pads_after([1, 1]).activation(bounds).into(),
                vec![1, 2, 2, depth],
                3,
            ),
            2 => (FullyConnected::new().activation(bounds).into(), vec![filters, depth], 0),
            3 => {
                let op = Pool2d::new().function(d.pick(PoolFunction::ALL)).window([height, 2]);
                return d.add(op.pads_before([0, 1]).count_padding(true), &[x]);
            }
            _ => {
                let quantization = Quantization::per_tensor(0.1, 9);
                return d
                    .builder
                    .add_as(MatMul::new().transpose_b(true), &[x, x], data_type, Some(quantization))
                    .unwrap();
            }
        };
        let granularity = d.pick(&[Granularity::Tensor, Granularity::Axis(axis)]);
        let weights = d.weights(data_type, &shape, granularity);
        let bias = Vec::from_iter((0..shape[axis]).map(|_| d.random.i32(-9000..9000)));
        let bias = d.builder.constant(Tensor::from_slice([bias.len()], &bias).unwrap()).unwrap();
        let quantization = Quantization::per_tensor(0.1, 100);
        d.builder.add_as(op, &[x, weights, bias], data_type, Some(quantization)).unwrap()
    });
}

#[test]
fn integer_products() {
    compare(|d| {
        let ([batch], [rows, depth, columns]) =
            (d.sizes(1, 2), [(); 3].map(|()| d.around_vector()));
        let types = [(); 2].map(|()| d.pick(&[Int8, Uint8]));
        let shapes = [
            vec![batch, rows, depth],
            vec![batch, depth, columns],
            d.thinned(&[batch, rows, 1]),
            d.thinned(&[batch, 1, columns]),
        ];
        let inputs =
            Vec::from_iter(shapes.iter().zip(types.repeat(2)).map(|(shape, data_type)| {
                let mut value = Tensor::zeros(TensorInfo::new(data_type, shape)).unwrap();
                d.random.fill(value.bytes_mut());
                d.given(value)
            }));
        d.add(IntegerMatMul::new(), &inputs)
    });
}

#[test]
fn packed_weights() {
    compare(|d| {
        let (filters, depth) = (d.around_vector(), d.pick(&[5, 32, 70, 130, 515]));
        let blocks = Granularity::Block { axis: 1, size: d.pick(&[3, 16, 32]) };
        let (data_type, granularity) = (
            d.pick(&[Int4, Uint4, Uint2, Int8, Uint8]),
            d.pick(&[Granularity::Axis(0), blocks, blocks]),
        );
        let (weights, [rows]) =
            (d.weights(data_type, &[filters, depth], granularity), d.sizes(1, 6));
        if d.random.u8(..3) == 0 {
            let indices = d.indices(&[rows], filters);
            return d.builder.add_as(Gather::new(), &[weights, indices], Float32, None).unwrap();
        }
        let x = d.input(&[rows, depth]);
        let inputs = d.operands(x, weights, filters);
        d.add(FullyConnected::new(), &inputs)
    });
}

#[test]
fn gathers_and_updates() {
    compare(|d| {
        let (shape, axis) =
            ([&d.sizes::<2>(1, 4)[..], &[d.around_vector()]].concat(), d.random.usize(..3));
        let (data, [picks]) = (d.data(&shape), d.sizes(1, 9));
        let mut part = shape.clone();
        part[axis] = picks.min(shape[axis]);
        match d.random.u8(..4) {
            0 => {
                let (batch_axes, indices) =
                    (axis.min(picks % 2), d.indices(&[shape[0], picks], shape[axis]));
                d.add(Gather::new().axis(axis).batch_axes(batch_axes), &[data, indices])
            }
            1 => {
                let indices = d.indices(&part, shape[axis]);
                d.add(GatherElements::new().axis(axis), &[data, indices])
            }
            2 => {
                let indices = d.indices(&[picks, axis + 1], *shape[..=axis].iter().min().unwrap());
                d.add(GatherNd::new(), &[data, indices])
            }
            _ => {
                let update = Slice::new().starts(vec![0; 3]).steps(vec![1; 3]).sizes(part.clone());
                let (negated, room) =
                    (d.add(UnaryFunction::Neg, &[data]), shape[axis] - part[axis]);
                let (update, count) =
                    (d.add(update, &[negated]), d.pick(&[1, shape[0]][..=axis.min(1)]));
                let starts = d.integers(Int32, &[count], -1..room as i32 + 1);
                d.add(UpdateSlice::new().axis(axis), &[data, update, starts])
            }
        }
    });
}

#[test]
fn masks_and_positions() {
    compare(|d| {
        let (data_type, shape) =
            (d.pick(&[Int32, Int64]), [d.random.usize(1..4), d.pick(&[1, 9, 70, 300])]);
        let (thinned, divisors) = (d.thinned(&shape), d.pick(&[1..5, -5..0].each_ref()).clone());
        let [a, b] =
            [d.integers(data_type, &shape, -50..50), d.integers(data_type, &thinned, divisors)];
        let functions = Vec::from_iter(
            BinaryFunction::ALL
                .iter()
                .copied()
                .filter(|it| !matches!(it, BinaryFunction::Pow | BinaryFunction::Atan2)),
        );
        let function = d.pick(&functions);
        let (number, comparison) = (d.add(function, &[a, b]), d.pick(Comparison::ALL));
        let mask = d.add(Compare::new().comparison(comparison), &[number, b]);
        let (x, [reverse, exclusive]) = (d.input(&shape), [(); 2].map(|()| d.random.bool()));
        match d.random.u8(..4) {
            0 => {
                let cast = d.builder.add_as(Cast::new(), &[number], Float32, None).unwrap();
                d.add(Select::new(), &[mask, x, cast])
            }
            1 => d.add(CumSum::new().axis(1).reverse(reverse).exclusive(exclusive), &[number]),
            2 => {
                let input = d.pick(&[x, number]);
                d.add(ArgReduce::new().axis(1).last(reverse).smallest(exclusive), &[input])
            }
            _ => {
                let function =
                    d.pick(&[ReduceFunction::Sum, ReduceFunction::Max, ReduceFunction::Min]);
                let reduced = d.add(Reduce::new().function(function).axes(vec![1]), &[number]);
                let to = d.pick(&[Bool, Int8, Int64]);
                d.builder.add_as(Cast::new(), &[reduced], to, None).unwrap()
            }
        }
    });
}

#[test]
fn attention_over_a_cache() {
    compare(|d| {
        let ([batch, groups, sharing], [length]) = (d.sizes(1, 2), d.sizes(1, 5));
        let (depth, room) = (2 * d.pick(&[1, 4, 9]), d.pick(&[6, 40, 150]));
        let (queries, [pairs]) =
            (d.input(&[batch, length, groups * sharing, depth]), d.sizes(1, depth / 2));
        let turn = || Transpose::new().axes(vec![0, 2, 1, 3]);
        let (queries, interleaved) = (d.add(turn(), &[queries]), d.random.bool());
        let [cosines, sines] = [(); 2].map(|()| d.input(&[1, length, pairs]));
        let mut operands =
            vec![d.add(Rotary::new().interleaved(interleaved), &[queries, cosines, sines])];
        for _ in 0..2 {
            operands.push(d.input(&[batch, groups, room, depth]));
            // No count reaches the last row.
            d.last_input()[room * depth - 1] = f32::NAN;
        }
        operands.push(d.integers(Int32, &[batch], -1..room as i32));
        let op = Attention::new()
            .scale(0.4)
            .counted(true)
            .causal(d.random.bool())
            .window(d.pick(&[0, 3, 20]));
        let op = op.soft_cap(d.pick(&[0.0, 0.5])).zeroes_nan_weights(d.random.bool());
        let result = d.add(op, &operands);
        d.add(turn(), &[result])
    });
}
