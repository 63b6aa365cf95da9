//! Operations, above all where Android's differ from TFLite's.

use crate::client::api::ChannelScales;
use crate::client::{Execution, Model, Result, Type, check, nn};
use crate::rig::*;

#[derive(Clone)]
enum Operand {
    Input(Type, Vec<f64>),
    Constant(Type, Vec<f64>),
}

use Operand::{Constant, Input};

fn values<T: Into<f64> + Copy>(values: &[T]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn x<T: Into<f64> + Copy>(dims: &[u32], data: &[T]) -> Operand {
    Input(floats(dims), values(data))
}

fn weights<T: Into<f64> + Copy>(dims: &[u32], data: &[T]) -> Operand {
    Constant(floats(dims), values(data))
}

fn list(data: &[i32]) -> Operand {
    Constant(ints(&[data.len() as u32]), values(data))
}

fn scalar(name: &str, value: impl Into<f64>) -> Operand {
    Constant(Type::new(name, &[]), vec![value.into()])
}

fn numbers(all: &[i32]) -> Vec<Operand> {
    all.iter().map(|&value| scalar("INT32", value)).collect()
}

fn flag(value: bool) -> Operand {
    scalar("BOOL", value)
}

fn omitted() -> Operand {
    Constant(floats(&[0]), Vec::new())
}

/// Each output's shape and values. The model leaves the shapes open.
type Outputs = Vec<(Vec<u32>, Vec<f64>)>;

fn run_on(id: &str, name: &str, operands: &[Operand], outputs: &[Type]) -> Result<Outputs> {
    let (mut model, mut inputs) = (Model::new()?, Vec::new());
    for operand @ (Input(declared, data) | Constant(declared, data)) in operands {
        let index = model.operand(declared)?;
        match operand {
            Input(..) => inputs.push((index, declared, data)),
            Constant(..) => model.set(index, data)?,
        }
    }
    let written = outputs.iter().map(|output| model.operand(output)).collect::<Result<Vec<_>>>()?;
    model.operation(name, &Vec::from_iter(0..operands.len() as u32), &written)?;
    model.finish(&Vec::from_iter(inputs.iter().map(|input| input.0)), &written)?;
    let mut execution = Execution::new(&model.compile(&[device(id)])?)?;
    inputs.iter().try_for_each(|(_, declared, data)| execution.input(declared, data))?;
    outputs
        .iter()
        .try_for_each(|it| execution.output(if it.name == "INT32" { 4 } else { 1 << 14 }))?;
    execution.compute()?;
    let read = |(index, output): (usize, &Type)| {
        let (shape, mut data) =
            (execution.shape(index).0, output.decode(&execution.outputs[index]));
        data.truncate(shape.iter().product::<u32>() as usize);
        (shape, data)
    };
    Ok(outputs.iter().enumerate().map(read).collect())
}

/// Both CPU backends must agree.
fn run(name: &str, operands: &[Operand], outputs: &[Type]) -> Result<Outputs> {
    let reference = run_on("CpuRef", name, operands, outputs);
    assert_eq!(run_on("CpuAcc", name, operands, outputs), reference, "{name}");
    reference
}

fn gives<T: Into<f64> + Copy>(name: &str, operands: &[Operand], shape: &[u32], expected: &[T]) {
    let (Input(first, _) | Constant(first, _)) = &operands[0];
    let output = Type { dims: Vec::new(), ..first.clone() };
    assert_eq!(
        run(name, operands, &[output]),
        Ok(vec![(shape.into(), values(expected))]),
        "{name}"
    );
}

#[test]
fn convolutions_agree_with_their_definition() {
    let mut random = fastrand::Rng::with_seed(20);
    for _ in 0..60 {
        let mut pick = |range| random.u32(range);
        let [groups, depth, multiplier] = [1..3, 1..4, 1..3].map(&mut pick);
        let [height, width, rows, columns] = [5..8, 5..8, 1..4, 1..4].map(&mut pick);
        let [left, right, top, bottom] = [0..3, 0..3, 0..3, 0..3].map(&mut pick);
        let [across, down, form, layout] = [1..3, 1..3, 0..3, 0..2].map(&mut pick);
        let (name, groups, depth, dilation) = match form {
            0 => ("CONV_2D", 1, depth, pick(1..3)),
            1 => ("DEPTHWISE_CONV_2D", groups, 1, pick(1..3)),
            _ => ("GROUPED_CONV_2D", groups, depth, 1),
        };
        let (channels, filters, is_nchw) = (groups * depth, groups * multiplier, layout == 1);
        let mut fill = |count| Vec::from_iter((0..count).map(|_| random.i32(-4..5)));
        let (input, filter) =
            (fill(height * width * channels), fill(filters * rows * columns * depth));
        let bias = fill(filters);

        let dims = |[h, w, c]: [u32; 3]| if is_nchw { [1, c, h, w] } else { [1, h, w, c] };
        let place = |[h, w, c]: [u32; 3], y: u32, x: u32, k: u32| {
            (if is_nchw { (k * h + y) * w + x } else { (y * w + x) * c + k }) as usize
        };
        let (from, to) = (
            [height, width, channels],
            [
                (height + top + bottom - rows) / down + 1,
                (width + left + right - (columns - 1) * dilation - 1) / across + 1,
                filters,
            ],
        );
        let cells =
            |[a, b, c]: [u32; 3]| (0..a * b * c).map(move |i| (i / c / b, i / c % b, i % c));
        let mut expected = vec![0; cells(to).count()];
        for (y, x, o) in cells(to) {
            let term = |(row, column, k): (u32, u32, u32)| {
                let y = (y * down + row).checked_sub(top).filter(|&y| y < height)?;
                let x =
                    (x * across + column * dilation).checked_sub(left).filter(|&x| x < width)?;
                let tap = match form {
                    1 => (row * columns + column) * filters + o,
                    _ => ((o * rows + row) * columns + column) * depth + k,
                };
                Some(input[place(from, y, x, o / multiplier * depth + k)] * filter[tap as usize])
            };
            let sum: i32 = cells([rows, columns, depth]).filter_map(term).sum();
            expected[place(to, y, x, o)] = (sum + bias[o as usize]).clamp(0, 6);
        }

        let kernel =
            if form == 1 { [1, rows, columns, filters] } else { [filters, rows, columns, depth] };
        let mut operands =
            vec![x(&dims(from), &input), weights(&kernel, &filter), weights(&[filters], &bias)];
        operands.extend(numbers(&[left, right, top, bottom, across, down].map(|n| n as i32)));
        operands.extend(
            [None, Some(multiplier), Some(groups)][form as usize].map(|n| scalar("INT32", n)),
        );
        operands.extend([scalar("INT32", 3), flag(is_nchw)]);
        if form != 2 {
            operands.extend(numbers(&[dilation as i32, 1]));
        }
        gives(name, &operands, &dims(to), &expected);
    }
}

#[test]
fn a_transposed_convolution_takes_pads_or_an_output_shape() {
    let head =
        [x(&[1, 1, 2, 1], &[1, 10]), weights(&[1, 1, 3, 1], &[1, 2, 3]), weights(&[1], &[100])];
    let explicit = |pads: [i32; 2]| {
        [&head[..], &numbers(&[pads[0], pads[1], 0, 0, 2, 1, 0]), &[flag(false)]].concat()
    };
    gives("TRANSPOSE_CONV_2D", &explicit([1, 0]), &[1, 1, 4, 1], &[102, 113, 120, 130]);
    gives("TRANSPOSE_CONV_2D", &explicit([2, -1]), &[1, 1, 4, 1], &[113, 120, 130, 100]);
    let same =
        [&head[..], &[list(&[1, 1, 4, 1])], &numbers(&[1, 2, 1, 0]), &[flag(false)]].concat();
    gives("TRANSPOSE_CONV_2D", &same, &[1, 1, 4, 1], &[101, 102, 113, 120]);
}

#[test]
fn pictures_may_be_nchw() {
    let picture = x(&[1, 2, 1, 2], &[1, 3, 10, 30]);
    let with = |rest: &[Operand]| [std::slice::from_ref(&picture), rest, &[flag(true)]].concat();
    gives(
        "AVERAGE_POOL_2D",
        &with(&numbers(&[1, 0, 0, 0, 1, 1, 2, 1, 0])),
        &[1, 2, 1, 2],
        &[1, 2, 10, 20],
    );
    gives("MAX_POOL_2D", &with(&numbers(&[2, 1, 1, 2, 1, 0])), &[1, 2, 1, 1], &[3, 30]);
    let factors = [scalar("FLOAT32", 2.4), scalar("FLOAT32", 1.0)];
    gives("RESIZE_BILINEAR", &with(&factors), &[1, 2, 1, 4], &[1, 2, 3, 3, 10, 20, 30, 30]);
    gives("RESIZE_NEAREST_NEIGHBOR", &with(&numbers(&[1, 2])), &[1, 2, 2, 1], &[1, 1, 10, 10]);
    let pads = Constant(ints(&[2, 2]), vec![0.0; 4]);
    gives("SPACE_TO_BATCH_ND", &with(&[list(&[1, 2]), pads]), &[2, 2, 1, 1], &[1, 10, 3, 30]);
    let settings = [2.0, 5.0, 0.0].map(|value| scalar("FLOAT32", value));
    gives("INSTANCE_NORMALIZATION", &with(&settings), &[1, 2, 1, 2], &[3, 7, 3, 7]);
}

#[test]
fn normalisations_take_any_axis() {
    let columns = x(&[2, 2], &[0, 8, 4, 0]);
    gives("L2_NORMALIZATION", &[columns.clone(), scalar("INT32", 0)], &[2, 2], &[0, 1, 1, 0]);
    let steep = [columns, scalar("FLOAT32", 100.0), scalar("INT32", -2)];
    gives("SOFTMAX", &steep, &[2, 2], &[0, 1, 1, 0]);
    // The squares do not fit 16 bits.
    let large = Input(Type::new("TENSOR_FLOAT16", &[2]), vec![0.0, 1000.0]);
    gives("L2_NORMALIZATION", &[large], &[2], &[0, 1]);
}

#[test]
fn integers_divide_downwards_and_saturate_in_a_cast() {
    let [a, b] =
        [[5, -5, 5, -5, 5], [2, 2, -2, -2, 0]].map(|data| Input(ints(&[5]), values(&data)));
    gives("DIV", &[a, b, scalar("INT32", 0)], &[5], &[2, -3, -3, 2, 0]);
    let wide = Input(ints(&[3]), values(&[-1, 7, 256]));
    let cast = run("CAST", &[wide], &[bytes(&[], 4.0, 100)]);
    assert_eq!(cast, Ok(vec![(vec![3], values(&[0, 7, 255]))]));
}

#[test]
fn of_equal_elements_the_later_ranks_first() {
    let ranked =
        run("TOPK_V2", &[x(&[4], &[5, 9, 5, 1]), scalar("INT32", 3)], &[floats(&[]), ints(&[])]);
    assert_eq!(ranked, Ok(vec![(vec![3], values(&[9, 5, 5])), (vec![3], values(&[1, 2, 0]))]));
}

#[test]
fn a_tensor_keeps_one_axis_and_a_scalar_has_none() {
    let matrix = x(&[2, 2], &[1, 2, 3, 6]);
    gives("MEAN", &[matrix.clone(), list(&[0, -1]), scalar("INT32", 0)], &[1], &[3]);
    let corner =
        [&[matrix.clone(), list(&[1, 0]), list(&[2, 1]), list(&[1, 1])], &numbers(&[0, 0, 3])[..]];
    gives("STRIDED_SLICE", &corner.concat(), &[1], &[3]);
    gives("SQUEEZE", &[x(&[1, 1], &[4]), Constant(ints(&[0]), Vec::new())], &[1], &[4]);
    assert_eq!(run("RANK", &[matrix], &[Type::new("INT32", &[])]), Ok(vec![(vec![], vec![2.0])]));
}

#[test]
fn elements_are_moved_as_android_says() {
    let six = x(&[1, 6], &[0, 1, 2, 3, 4, 5]);
    gives(
        "CHANNEL_SHUFFLE",
        &[&[six], &numbers(&[2, 1])[..]].concat(),
        &[1, 6],
        &[0, 3, 1, 4, 2, 5],
    );
    let no_axes = Constant(ints(&[0]), Vec::new());
    gives("TRANSPOSE", &[x(&[2, 2], &[1, 2, 3, 4]), no_axes], &[2, 2], &[1, 3, 2, 4]);
    let (stored, pads) =
        (Input(bytes(&[1], 0.5, 100), vec![7.0]), Constant(ints(&[1, 2]), vec![1.0, 0.0]));
    gives("PAD_V2", &[stored, pads, scalar("INT32", 9)], &[2], &[9, 7]);
}

#[test]
fn parameters_may_come_with_the_execution() {
    let mut model = Model::new().unwrap();
    let [x, axis] =
        [floats(&[1, 2]), Type::new("INT32", &[])].map(|it| model.operand(&it).unwrap());
    let y = model.add("CONCATENATION", &[x, x, axis], &floats(&[0, 0]));
    model.finish(&[x, axis], &[y]).unwrap();
    let compilation = model.compile(&[]).unwrap();
    for (axis, shape) in [(0.0, [2, 2]), (1.0, [1, 4]), (0.0, [2, 2])] {
        let mut execution = Execution::new(&compilation).unwrap();
        execution.input(&floats(&[1, 2]), &[1.0, 2.0]).unwrap();
        execution.input(&Type::new("INT32", &[]), &[axis]).unwrap();
        execution.output(16).unwrap();
        assert_eq!(execution.result(), Ok(vec![1.0, 2.0, 1.0, 2.0]));
        assert_eq!(execution.shape(0).0, shape);
    }
}

#[test]
fn an_index_that_is_out_of_range_fails_the_execution() {
    let table = weights(&[2, 1], &[10, 20]);
    let lookup = |index| {
        run("EMBEDDING_LOOKUP", &[Input(ints(&[1]), vec![index]), table.clone()], &[floats(&[])])
    };
    assert_eq!(lookup(1.0), Ok(vec![(vec![1, 1], vec![20.0])]));
    assert!(lookup(2.0).is_err() && lookup(-1.0).is_err());
}

#[test]
fn any_byte_but_zero_is_true() {
    let mask = |data: &[i32]| (Type::new("TENSOR_BOOL8", &[3]), values(data));
    let ((declared, a), (_, b)) = (mask(&[2, 255, 4]), mask(&[1, 16, 0]));
    gives("LOGICAL_AND", &[Input(declared.clone(), a), Constant(declared, b)], &[3], &[1, 1, 0]);
}

#[test]
fn uint8_activations_meet_weights_with_a_scale_for_each_channel() {
    let mut model = Model::new().unwrap();
    let x = model.operand(&bytes(&[1, 1, 1, 2], 0.5, 128)).unwrap();
    let filter = Type::new("TENSOR_QUANT8_SYMM_PER_CHANNEL", &[2, 1, 1, 2]);
    let filter = model.constant(&filter, &[1.0, -2.0, 3.0, 4.0]);
    let scales = [1.0, 0.25];
    let scales = ChannelScales { axis: 0, count: 2, scales: scales.as_ptr() };
    check(nn!(Model_setOperandSymmPerChannelQuantParams(model.object.0, filter as i32, &scales)))
        .unwrap();
    let bias = model.constant(&ints(&[2]), &[4.0, -8.0]);
    let inputs = [&[x, filter, bias][..], &[2, 1, 1, 0].map(|value| model.int(value))].concat();
    let y = model.add("CONV_2D", &inputs, &bytes(&[1, 1, 1, 2], 1.0, 100));
    model.finish(&[x], &[y]).unwrap();
    for id in ["CpuRef", "CpuAcc"] {
        let mut execution = Execution::new(&model.compile(&[device(id)]).unwrap()).unwrap();
        execution.input(&model.operands[0], &[136.0, 138.0]).unwrap();
        execution.output(2).unwrap();
        execution.compute().unwrap();
        // The input is 4 and 5: 4 - 10 + 2, and 3 + 5 - 1.
        assert_eq!(execution.outputs[0], [96, 107], "{id}");
    }
}

#[test]
fn an_auxiliary_input_is_more_features_or_the_backward_sequence() {
    let (one, zero) = (weights(&[1, 1], &[1]), weights(&[1, 1], &[0]));
    let direction = [one.clone(), one, weights(&[1], &[0]), zero];
    let run_with = |auxiliary_weights: Operand| {
        let (sequence, auxiliary) = ([x(&[2, 1, 1], &[1, 2])], x(&[2, 1, 1], &[10, 20]));
        let rest = [auxiliary, auxiliary_weights.clone(), auxiliary_weights, scalar("INT32", 0)];
        let operands = [&sequence[..], &direction, &direction, &rest, &[flag(true), flag(false)]];
        let outputs = run("BIDIRECTIONAL_SEQUENCE_RNN", &operands.concat(), &vec![floats(&[]); 4]);
        Vec::from_iter(outputs.unwrap().into_iter().flat_map(|(_, data)| data))
    };
    assert_eq!(run_with(weights(&[1, 1], &[2])), values(&[21, 63, 63, 42, 63, 63]));
    assert_eq!(run_with(omitted()), values(&[1, 3, 30, 20, 3, 30]));
}

#[test]
fn the_state_of_an_svdf_ends_in_a_zero() {
    let filters = [weights(&[1, 1], &[2]), weights(&[1, 3], &[100, 10, 1]), omitted()];
    let operands =
        [&[x(&[1, 1], &[3])], &filters[..], &[x(&[1, 3], &[4, 5, 9])], &numbers(&[1, 0])];
    let outputs = run("SVDF", &operands.concat(), &[floats(&[]), floats(&[])]);
    assert_eq!(outputs, Ok(vec![(vec![1, 3], values(&[5, 6, 0])), (vec![1, 1], vec![456.0])]));
}

#[test]
fn an_lstm_takes_the_sigmoid_and_inputs_that_an_execution_omits() {
    let (zero, bias, absent) =
        (weights(&[1, 1], &[0]), weights(&[1], &[0]), Input(floats(&[1, 1]), Vec::new()));
    let gates = [absent, zero.clone(), zero.clone(), zero];
    let (peepholes, projection) = (vec![omitted(); 3], vec![omitted(); 2]);
    let biases = [omitted(), bias.clone(), bias.clone(), bias];
    let rest = [
        x(&[1, 1], &[0]),
        x(&[1, 1], &[-0.5]),
        scalar("INT32", 6),
        scalar("FLOAT32", 0),
        scalar("FLOAT32", 0),
    ];
    let operands =
        [&[x(&[1, 1], &[1])], &gates[..], &gates, &peepholes, &biases, &projection, &rest];
    let outputs = run("LSTM", &operands.concat(), &vec![floats(&[]); 4]).unwrap();
    // Every gate is a half, so the cell becomes -0.25 + 0.25.
    let expected =
        [([1, 3], vec![0.0; 3]), ([1, 1], vec![0.25]), ([1, 1], vec![0.0]), ([1, 1], vec![0.25])];
    assert_eq!(outputs, expected.map(|(shape, data)| (shape.to_vec(), data)));
}

#[test]
fn the_uint8_lstm_multiplies_the_input_by_its_first_recurrent_weights() {
    let state = |value| Input(bytes(&[1, 1], 1.0 / 128.0, 128), vec![value]);
    let weight = |value| Constant(bytes(&[1, 1], 1.0 / 16.0, 0), vec![value]);
    let cell = Type { name: "TENSOR_QUANT16_SYMM".into(), ..bytes(&[1, 1], 1.0 / 2048.0, 0) };
    let bias = Constant(Type { scale: 1.0 / 2048.0, ..ints(&[1]) }, vec![0.0]);
    // The input is a half, the states are zero, and only the cell gate has a weight.
    let weights = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 32.0, 0.0].map(weight);
    let rest = [Input(cell.clone(), vec![0.0]), state(128.0)];
    let operands = [&[state(192.0)], &weights[..], &vec![bias; 4], &rest].concat();
    let outputs = run(
        "QUANTIZED_16BIT_LSTM",
        &operands,
        &[Type { dims: Vec::new(), ..cell }, bytes(&[], 1.0 / 128.0, 128)],
    );
    assert_eq!(outputs.unwrap()[0].1, [(0.5 * 1f64.tanh() * 2048.0).round()]);
}

/// The cell states of an int8 LSTM with coupled gates and normalisation, after one step from zero.
/// Its cell gate sums to `sums`, and its forget gate to nothing.
fn normalised_cells(sums: [i32; 4], norm_scale: i32, bias: i32) -> Vec<f64> {
    let typed = |name: &str, dims: &[u32], scale| Type {
        name: format!("TENSOR_{name}"),
        ..bytes(dims, scale, 0)
    };
    let matrix = |columns: u32, data: &[i32]| {
        Constant(typed("QUANT8_SYMM", &[4, columns], 1.0), values(data))
    };
    let absent = |name| Constant(typed(name, &[0], 1.0), Vec::new());
    let (none, silent) = (matrix(1, &[0; 4]), matrix(4, &[0; 16]));
    // Not quite 2^-15, as Android's own tests write it.
    let (hidden, cell) =
        (typed("QUANT8_ASYMM_SIGNED", &[1, 4], 1.0), typed("QUANT16_SYMM", &[1, 4], 3.05176e-5));
    let norm = Constant(typed("QUANT16_SYMM", &[4], 1.0 / 4096.0), values(&[norm_scale; 4]));
    let (no_bytes, no_words, no_bias) =
        (absent("QUANT8_SYMM"), absent("QUANT16_SYMM"), absent("INT32"));
    let mut operands = vec![Input(typed("QUANT8_ASYMM_SIGNED", &[1, 1], 1.0), vec![1.0])];
    operands.extend([no_bytes.clone(), none.clone(), matrix(1, &sums), none]);
    operands.extend([no_bytes.clone(), silent.clone(), silent.clone(), silent]);
    operands.extend(vec![no_words.clone(); 3]);
    operands.extend([
        no_bias.clone(),
        list(&[0; 4]),
        list(&[bias; 4]),
        list(&[0; 4]),
        no_bytes,
        no_bias,
    ]);
    operands.extend([&hidden, &cell].map(|state| Input(state.clone(), vec![0.0; 4])));
    operands.extend([no_words, norm.clone(), norm.clone(), norm]);
    operands.extend([0, 0, 1, 1, 1, 1].map(|value| scalar("FLOAT32", value)));
    operands.extend([scalar("INT32", 0), scalar("FLOAT32", 1)]);
    let open = |it: &Type| Type { dims: Vec::new(), ..it.clone() };
    run("QUANTIZED_LSTM", &operands, &[&hidden, &cell, &hidden].map(open)).unwrap().remove(1).1
}

#[test]
fn the_int8_lstm_rounds_as_android_does() {
    // A variance of 2.5 counts as 2, so the sums become 1024 / sqrt(2) = 724 and 1448 1024ths.
    let found = normalised_cells([-2, -1, 1, 2], 1024, 0);
    let expected =
        [-1448.0, -724.0, 724.0, 1448.0].map(|steps: f64| (steps / 4096.0).tanh() * 16384.0);
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 6.0), "{found:?} {expected:?}");
    // The cell gate is 32767 / 32768, and the input gate is 32767 - 16384.
    assert_eq!(normalised_cells([0; 4], 0, 32767 * 1024), [16383.0; 4]);
}

#[test]
fn a_detector_takes_a_batch_and_may_count_the_background() {
    let scores = x(&[2, 2, 3], &[0.0, 0.25, 0.75, 0.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    let mut operands =
        vec![scores, x(&[2, 2, 4], &[0; 16]), weights(&[2, 4], &[1, 1, 2, 2, 9, 9, 2, 2])];
    operands.extend(
        vec![scalar("FLOAT32", 1); 4].into_iter().chain([flag(false)]).chain(numbers(&[2, 1, 1])),
    );
    operands.extend([scalar("FLOAT32", 0.5), scalar("FLOAT32", 0.5), flag(true)]);
    let outputs = run(
        "DETECTION_POSTPROCESSING",
        &operands,
        &[floats(&[]), floats(&[]), ints(&[]), ints(&[])],
    );
    let expected = [
        (vec![2, 2], vec![0.75, 0.0, 1.0, 0.0]),
        (vec![2, 2, 4], values(&[0, 0, 2, 2, 0, 0, 0, 0, 8, 8, 10, 10, 0, 0, 0, 0])),
        (vec![2, 2], values(&[2, 0, 1, 0])),
        (vec![2], values(&[1, 1])),
    ];
    assert_eq!(outputs, Ok(expected.into()));
}

#[test]
fn shapes_that_do_not_fit_are_bad_data() {
    let refused = |name, operands: &[Operand], output: Type| {
        assert_eq!(run(name, operands, &[output]), Err(BAD_DATA), "{name}");
    };
    let (matrix, picture) = (x(&[2, 2], &[1; 4]), x(&[1, 1, 1, 4], &[1; 4]));
    refused("RELU", std::slice::from_ref(&matrix), floats(&[4]));
    refused("RELU", &[x(&[1; 5], &[1])], floats(&[]));
    let row = [&[matrix, list(&[0, 0]), list(&[2, 2]), list(&[1, 1])], &numbers(&[0, 0, 1])[..]];
    refused("STRIDED_SLICE", &row.concat(), floats(&[]));
    // TFLite would take this for two groups.
    let head = [picture, weights(&[2, 1, 1, 2], &[1; 4]), weights(&[2], &[0; 2])];
    refused("CONV_2D", &[&head[..], &numbers(&[2, 1, 1, 0])].concat(), floats(&[]));
}

#[test]
fn no_parameter_makes_the_library_panic() {
    const ODD: [i32; 9] = [i32::MIN, -2, -1, 0, 1, 1, 2, 3, i32::MAX];
    let picture = x(&[1, 2, 2, 4], &[1; 16]);
    let (filter, bias) = (weights(&[1, 1, 1, 4], &[1; 4]), weights(&[1], &[1]));
    let convolution = [picture.clone(), filter, bias];
    let forms: [(&str, &[Operand], usize, bool); 12] = [
        ("CONV_2D", &convolution, 7, false),
        ("DEPTHWISE_CONV_2D", &convolution, 5, false),
        ("GROUPED_CONV_2D", &convolution, 5, true),
        ("TRANSPOSE_CONV_2D", &convolution, 7, true),
        ("AVERAGE_POOL_2D", &convolution[..1], 6, true),
        ("MAX_POOL_2D", &convolution[..1], 9, false),
        ("RESIZE_BILINEAR", &convolution[..1], 2, true),
        ("DEPTH_TO_SPACE", &convolution[..1], 1, true),
        ("CHANNEL_SHUFFLE", &convolution[..1], 2, false),
        ("SPLIT", &convolution[..1], 2, false),
        ("EXPAND_DIMS", &convolution[..1], 1, false),
        ("L2_NORMALIZATION", &convolution[..1], 1, false),
    ];
    let (mut random, mut ran) = (fastrand::Rng::with_seed(21), 0);
    for &(name, head, count, has_layout) in forms.iter().cycle().take(600) {
        let mut operands = head.to_vec();
        let pick = |_| if random.u8(..3) == 0 { ODD[random.usize(..ODD.len())] } else { 1 };
        let parameters = Vec::from_iter((0..count).map(pick));
        operands.extend(
            numbers(&parameters).into_iter().chain(has_layout.then(|| flag(random.bool()))),
        );
        // A panic would be reported as a failed operation.
        let outcome = run_on("CpuAcc", name, &operands, &[floats(&[])]);
        assert_ne!(outcome, Err(OP_FAILED), "{name} {parameters:?}");
        ran += usize::from(outcome.is_ok());
    }
    assert!((100..500).contains(&ran), "{ran}");
}
