//! Each kernel below, at and above its tile, vector and team, at both widths of vector.

use tenon::graph::TensorId;
use tenon::graph::layers::{
    Attention, Binary, BinaryFunction, Bounds, Concat, Conv2d, DepthwiseConv2d, FullyConnected,
    Interpolation, LayerNorm, MatMul, Pad, PadMode, Pool2d, PoolFunction, Reduce, ReduceFunction,
    Resize, Sampling, Slice, Softmax, Transpose, TransposeConv2d, UnaryFunction,
};

use crate::graphs::{Case, Draft, on};
use crate::shim::{Disguise, Shim};

fn compare(body: fn(&mut Draft) -> TensorId) {
    for disguise in [Disguise::None, Disguise::DiscreteGpu] {
        let shim = Shim::new(disguise);
        let runtime = shim.runtime();
        for seed in 0..60 {
            let case = Case::new(seed, |draft| vec![body(draft)]);
            case.assert_runs(&runtime.load_with(case.graph.clone(), &on(&["GpuCl"])).unwrap());
        }
    }
}

impl Draft {
    fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.random.usize(..values.len())]
    }

    fn around_vector(&mut self) -> usize {
        self.pick(&[1, 3, 4, 7, 8, 9, 15, 16, 17, 33])
    }

    fn sizes<const N: usize>(&mut self, least: usize, most: usize) -> [usize; N] {
        std::array::from_fn(|_| self.random.usize(least..=most))
    }

    fn picture(&mut self, channels: usize) -> TensorId {
        let ([batch], [height, width]) = (self.sizes(1, 2), self.sizes(5, 9));
        self.input(&[batch, height, width, channels])
    }

    /// `x`, `weights` and perhaps a bias.
    fn operands(&mut self, x: TensorId, weights: TensorId, filters: usize) -> Vec<TensorId> {
        let bias = self.random.bool().then(|| self.constant(&[filters]));
        [x, weights].into_iter().chain(bias).collect()
    }

    fn bounds(&mut self) -> Bounds {
        self.pick(&[Bounds::NONE, Bounds::RELU, Bounds { min: -0.5, max: 0.25 }])
    }

    /// Some of `shape`'s axes become 1.
    fn thinned(&mut self, shape: &[usize]) -> Vec<usize> {
        shape.iter().map(|&size| self.pick(&[1, size, size])).collect()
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
