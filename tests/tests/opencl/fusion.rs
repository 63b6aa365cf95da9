//! Tails and views: layers that get no launch of their own.

use tenon::DataType::{Float32, Int8};
use tenon::graph::layers::{
    Binary, BinaryFunction, Broadcast, Dequantize, FullyConnected, MatMul, Pool2d, Quantize, Slice,
    Split, Transpose, UnaryFunction,
};
use tenon::graph::{Quantization, TensorId};

use crate::graphs::{Case, Draft, PICTURE, compare, on};
use crate::shim::{Disguise, Shim};

fn launches(body: impl FnOnce(&mut Draft) -> Vec<TensorId>) -> usize {
    let (shim, case) = (Shim::new(Disguise::None), Case::new(0, body));
    case.assert_runs(&shim.runtime().load_with(case.graph.clone(), &on(&["GpuCl"])).unwrap());
    shim.count("clEnqueueNDRangeKernel")
}

impl Draft {
    fn silu(&mut self, x: TensorId) -> TensorId {
        let gate = self.add(UnaryFunction::Sigmoid, &[x]);
        self.add(BinaryFunction::Mul, &[x, gate])
    }

    fn project(&mut self, x: TensorId, units: usize) -> TensorId {
        let weights = self.constant(&[units, *self.shape(x).last().unwrap()]);
        self.add(FullyConnected::new(), &[x, weights])
    }

    /// A layer that a tail may take, or that may come between two such layers.
    fn follower(&mut self, x: TensorId) -> TensorId {
        use BinaryFunction::{Max, Mul, Prelu, Sub};
        let mut shape = self.shape(x);
        match self.random.u8(..6) {
            0 => self.silu(x),
            1 => {
                let function =
                    self.pick(&[UnaryFunction::Gelu, UnaryFunction::Tanh, UnaryFunction::Neg]);
                self.add(function, &[x])
            }
            2 => {
                self.random.shuffle(&mut shape);
                self.builder.reshape(x, shape).unwrap()
            }
            _ => {
                let shape = self.thinned(&shape);
                let mut inputs = [x, self.input(&shape)];
                self.random.shuffle(&mut inputs);
                let op = Binary::new().function(self.pick(&[Sub, Sub, Mul, Max, Prelu]));
                let bounds = self.bounds();
                self.add(op.activation(bounds), &inputs)
            }
        }
    }
}

#[test]
fn any_tail_after_any_kernel() {
    compare(|d| {
        let shape = [&d.sizes::<3>(1, 3)[..], &[d.around_vector()]].concat();
        let (x, units) = (d.input(&shape), d.around_vector());
        let head = match d.random.u8(..4) {
            0 => d.project(x, units),
            1 => d.add(Pool2d::new().window([shape[1], 1]), &[x]),
            2 => d.add(MatMul::new().transpose_b(true), &[x, x]),
            _ => x,
        };
        (0..d.random.u8(1..6)).fold(head, |x, _| d.follower(x))
    });
}

#[test]
fn any_view_of_any_view() {
    compare(|d| {
        let shape = [&d.sizes::<2>(1, 4)[..], &[d.around_vector()]].concat();
        let mut x = d.input(&shape);
        for _ in 0..d.random.u8(1..6) {
            let (shape, mut axes) = (d.shape(x), vec![0, 1, 2]);
            d.random.shuffle(&mut axes);
            let (axis, size) = (axes[0], shape[axes[0]]);
            x = match d.random.u8(..5) {
                0 => d.add(Transpose::new().axes(axes), &[x]),
                1 if size > 1 => d
                    .builder
                    .add_many(Split::new().axis(axis).sizes(vec![1, size - 1]), &[x])
                    .unwrap()[1],
                1 => {
                    d.add(Broadcast::new().shape(shape.iter().map(|&it| it.max(2)).collect()), &[x])
                }
                2 => {
                    let (mut starts, mut steps) = (vec![0; 3], vec![1; 3]);
                    (starts[axis], steps[axis]) = (size - 1, -1);
                    d.add(Slice::new().starts(starts).steps(steps).sizes(shape), &[x])
                }
                _ => d.follower(x),
            };
        }
        x
    });
}

#[test]
fn a_gated_block_takes_a_launch_for_each_product() {
    for rows in [1, 5] {
        let count = launches(|d| {
            let x = d.input(&[rows, 16]);
            let [gate, up] = [(); 2].map(|()| d.project(x, 24));
            let gate = d.silu(gate);
            let product = d.add(BinaryFunction::Mul, &[gate, up]);
            let down = d.project(product, 16);
            vec![d.add(BinaryFunction::Add, &[x, down])]
        });
        assert_eq!(count, 3);
    }
}

#[test]
fn a_result_that_the_caller_reads_ends_a_tail() {
    let count = launches(|d| {
        let x = d.input(&PICTURE);
        let first = d.convolve(x);
        let second = d.add(BinaryFunction::Add, &[first, x]);
        vec![second, d.add(UnaryFunction::Tanh, &[second])]
    });
    assert_eq!(count, 2);
}

#[test]
fn a_tail_rounds_and_saturates_where_its_layers_would() {
    let count = launches(|d| {
        let (x, quantization) = (d.input(&[3, 9]), Quantization::per_tensor(1.0 / 128.0, 100));
        let stored = d.builder.add_as(Quantize::new(), &[x], Int8, Some(quantization)).unwrap();
        let real = d.builder.add_as(Dequantize::new(), &[stored], Float32, None).unwrap();
        vec![d.add(BinaryFunction::Sub, &[x, real])]
    });
    assert_eq!(count, 1);
}
