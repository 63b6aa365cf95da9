//! Weights in blocks, whose scales stay in the file.

use fastrand::Rng;
use tenon::{Model, Tensor};
use tenon_graph::DataType::{self, Float32, Int2, Int4, Int64, Uint2, Uint4, Uint8};
use tenon_graph::layers::InputPrecision;
use tenon_graph::{Op, Operand, TensorInfo};

use crate::write::{Graph, floats, halves, ints, node, tensor};
use crate::{BACKENDS, assert_mentions, check, failure, load, open, run};

const BLOCK: usize = 16;

/// A matrix with blocks along its rows.
struct Matrix {
    data_type: DataType,
    shape: [usize; 2],
    values: Vec<i32>,
    scales: Vec<f32>,
    zero_points: Vec<i32>,
}

fn pack(data_type: DataType, values: &[i32]) -> Vec<u8> {
    let bits = data_type.bits();
    let byte =
        |fields: &[i32]| fields.iter().rfold(0, |byte, it| byte << bits | it & !(-1 << bits));
    values.chunks(8 / bits).map(|fields| byte(fields) as u8).collect()
}

fn packed(data_type: DataType, shape: [usize; 2], values: &[i32]) -> Tensor {
    Tensor::from_bytes(TensorInfo::new(data_type, shape), &pack(data_type, values)).unwrap()
}

fn transposed<T: Copy>(values: &[T], columns: usize) -> Vec<T> {
    (0..columns).flat_map(|column| values[column..].iter().step_by(columns).copied()).collect()
}

impl Matrix {
    fn random(data_type: DataType, shape: [usize; 2], zero_point: Option<i32>) -> Self {
        let (mut rng, groups) = (Rng::with_seed(5), shape[0] * shape[1] / BLOCK);
        let (least, most) = data_type.integer_range().unwrap().into_inner();
        let mut integers = |n| Vec::from_iter((0..n).map(|_| rng.i32(least as i32..=most as i32)));
        let (values, zero_points) = (integers(shape[0] * shape[1]), integers(groups));
        let zero_points = zero_point.map_or(zero_points, |shared| vec![shared; groups]);
        let scales = (0..groups).map(|_| f32::from(rng.i8(-8..8)) / 8.0).collect();
        Self { data_type, shape, values, scales, zero_points }
    }

    fn grid(&self) -> [usize; 2] {
        [self.shape[0], self.shape[1] / BLOCK]
    }

    fn row(&self, row: usize) -> Vec<f32> {
        let real = |at: usize| {
            (self.values[at] - self.zero_points[at / BLOCK]) as f32 * self.scales[at / BLOCK]
        };
        (row * self.shape[1]..).take(self.shape[1]).map(real).collect()
    }

    /// The products of every row with `x`.
    fn times(&self, x: &[f32]) -> Vec<f32> {
        let dot = |row| self.row(row).iter().zip(x).map(|(a, b)| a * b).sum();
        (0..self.shape[0]).map(dot).collect()
    }

    /// As ONNX Runtime's operators have it: `w`, `scales` and `zeros`, with each row in whole bytes.
    fn in_bytes(&self) -> Graph {
        let [rows, blocks] = self.grid();
        let bytes = |values: &[i32], length| {
            let rows_of = values.chunks(length).flat_map(|row| pack(self.data_type, row));
            let bytes = Vec::from_iter(rows_of);
            tensor(&[rows, bytes.len() / rows], &bytes)
        };
        Graph::default()
            .constant("w", bytes(&self.values, self.shape[1]))
            .constant("scales", halves(&[rows, blocks], &self.scales))
            .constant("zeros", bytes(&self.zero_points, blocks))
    }

    /// Looks up the `tokens` as `rows`, and multiplies `x` by the same weights.
    fn tied(&self, zeros: &str, accuracy_level: i64) -> Graph {
        let with = |operator: &str, inputs: &str, output| {
            node(&format!("com.microsoft::{operator}"), &format!("{inputs} scales {zeros}"), output)
                .int("bits", self.data_type.bits() as i64)
                .int("block_size", BLOCK as i64)
        };
        let product = with("MatMulNBits", "x w", "y").int("accuracy_level", accuracy_level);
        self.in_bytes()
            .input("tokens", Int64, "n")
            .input("x", Float32, &*format!("1 {}", self.shape[1]))
            .node(with("GatherBlockQuantized", "w tokens", "rows"))
            .node(product.int("N", self.shape[0] as i64).int("K", self.shape[1] as i64))
            .output("rows", DataType::Float16, None)
            .output("y", Float32, None)
    }

    fn inputs(&self) -> [Tensor; 2] {
        let x = Vec::from_iter((0..self.shape[1]).map(|at| (at % 5) as f32 - 2.0));
        [ints(&[2, -1]), floats(&[1, x.len()], &x)]
    }

    /// The rows and the products for [`inputs`](Self::inputs).
    fn answers(&self, rows_as: fn(&[usize], &[f32]) -> Tensor) -> [Tensor; 2] {
        let rows = [self.row(2), self.row(self.shape[0] - 1)].concat();
        let products = self.times(self.inputs()[1].as_slice().unwrap());
        [rows_as(&[2, self.shape[1]], &rows), floats(&[1, self.shape[0]], &products)]
    }
}

/// The kind and the quantized operand of each layer that has one.
fn readers(model: Model, inputs: &[Tensor]) -> Vec<(Op, Operand)> {
    let network = load(model, BACKENDS[0]).unwrap();
    let plans = network.plans_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
    let (graph, mut readers) = (plans[0].graph(), Vec::new());
    for layer in graph.layers() {
        let operands = layer.inputs.iter().map(|&id| graph.operand(id));
        let quantized = operands.filter(|it| it.info.quantization().is_some());
        readers.extend(quantized.map(|it| (layer.op.clone(), it.clone())));
    }
    readers
}

#[test]
fn every_width_is_looked_up_and_multiplied() {
    for data_type in [Uint2, Uint4, Uint8] {
        for (zeros, zero_point) in [("zeros", None), ("", Some(1 << (data_type.bits() - 1)))] {
            // Three blocks leave each row of zero points with a part of a byte to spare.
            let matrix = Matrix::random(data_type, [5, 3 * BLOCK], zero_point);
            check(matrix.tied(zeros, 0).model(21), &matrix.inputs(), &matrix.answers(halves));
        }
    }
}

#[test]
fn scales_and_zero_points_of_a_table_may_be_computed() {
    for data_type in [Uint2, Uint4, Uint8] {
        let matrix = Matrix::random(data_type, [5, 3 * BLOCK], None);
        let gather = node("com.microsoft::GatherBlockQuantized", "w tokens wide same", "rows");
        let graph = (matrix.in_bytes().input("tokens", Int64, "n"))
            .node(node("Cast", "scales", "wide").int("to", 1))
            .node(node("Max", "zeros zeros", "same"))
            .node(gather.int("bits", data_type.bits() as i64).int("block_size", BLOCK as i64))
            .output("rows", Float32, None);
        check(graph.model(21), &matrix.inputs()[..1], &matrix.answers(floats)[..1]);
    }
}

#[test]
fn a_tied_embedding_is_one_constant_whose_scales_stay_in_the_file() {
    let matrix = Matrix::random(Uint4, [1500, 3 * BLOCK], None);
    let model = open(matrix.tied("zeros", 4).model(21)).unwrap();
    let mut keys = Vec::new();
    for tokens in [&[1][..], &[1, 2]] {
        let readers = readers(model.clone(), &[ints(tokens), matrix.inputs()[1].clone()]);
        let [(Op::Gather(_), _), (Op::FullyConnected(product), _)] = &readers[..] else {
            panic!("{readers:?}");
        };
        assert_eq!(product.input_precision, InputPrecision::Int8);
        for (_, weights) in readers {
            let quantization = weights.info.quantization().unwrap();
            let (scales, _) = quantization.as_stored().unwrap();
            assert_eq!(scales.info().data_type(), DataType::Float16);
            assert!(!scales.data().is_resident(), "the scales outlive the network");
            keys.push((weights.constant.unwrap().id(), quantization.identity()));
        }
    }
    assert_eq!(keys, [keys[0]; 4]);
}

#[test]
fn dequantized_blocks_stay_packed_under_a_product_and_a_look_up() {
    for data_type in [Int2, Uint2, Int4, Uint4, Uint8] {
        let matrix = Matrix::random(data_type, [7, 3 * BLOCK], None);
        let (Matrix { shape, values, scales, zero_points, .. }, grid) = (&matrix, matrix.grid());
        let (tall, blocks) = ([shape[1], shape[0]], [grid[1], grid[0]]);
        let dequantize = |inputs, output, axis| {
            node("DequantizeLinear", inputs, output).int("axis", axis).int("block_size", 16)
        };
        let graph = Graph::default()
            .input("tokens", Int64, "n")
            .input("x", Float32, "1 48")
            .constant("table", packed(data_type, *shape, values))
            .constant("s", floats(&grid, scales))
            .constant("z", packed(data_type, grid, zero_points))
            .constant("w", packed(data_type, tall, &transposed(values, shape[1])))
            .constant("ws", floats(&blocks, &transposed(scales, grid[1])))
            .constant("wz", packed(data_type, blocks, &transposed(zero_points, grid[1])))
            .node(dequantize("table s z", "real_table", 1))
            .node(node("Gather", "real_table tokens", "rows"))
            .node(dequantize("w ws wz", "real_w", 0))
            .node(node("MatMul", "x real_w", "y"))
            .output("rows", Float32, None)
            .output("y", Float32, None);
        let file = graph.model(25);
        check(file.clone(), &matrix.inputs(), &matrix.answers(floats));
        let readers = readers(open(file).unwrap(), &matrix.inputs());
        let found = readers.iter().map(|(op, it)| (op.name(), it.info.data_type()));
        assert_eq!(Vec::from_iter(found), [("Gather", data_type), ("FullyConnected", data_type)]);
    }
}

#[test]
fn a_scale_that_is_not_finite_is_refused_wherever_it_lies() {
    for rows in [5, 1500] {
        let mut matrix = Matrix::random(Uint4, [rows, 3 * BLOCK], None);
        matrix.scales[3 * rows - 1] = f32::INFINITY;
        let message = failure(matrix.tied("zeros", 0).model(21), &matrix.inputs());
        assert_mentions(&message, &["inf is no valid scale"]);
    }
}

#[test]
fn scales_in_a_file_that_has_changed_are_an_error() {
    let mut matrix = Matrix::random(Uint4, [3000, 3 * BLOCK], None);
    let path = tempfile::NamedTempFile::new().unwrap();
    for backends in BACKENDS {
        std::fs::write(&path, matrix.tied("zeros", 0).model(21)).unwrap();
        let model = Model::from_file(&path).unwrap();
        // The weights and the zero points, on either side, stay as they were.
        matrix.scales[4500] += 1.0;
        std::fs::write(&path, matrix.tied("zeros", 0).model(21)).unwrap();
        let message = load(model, backends).and_then(|it| run(&it, &matrix.inputs())).unwrap_err();
        assert_mentions(&message, &["the file has changed"]);
    }
}
