//! Branches, loops, composites and state.

use crate::code;
use crate::flat::Field::{Byte, Child, Float, Int, Ints, Text};
use crate::writer::{
    BOOL, FLOAT32, File, INT16, INT32, Operator, RESOURCE, Spec, Subgraph, UINT8, builtin, float,
    floats, int8, ints, tensor,
};
use crate::{check, check_all, check_sequence, failure, import, load};

/// `x` and a constant under a binary operator.
fn with_constant(operator: i32, constant: f32, result_type: u8) -> Subgraph {
    Subgraph::single(
        builtin(operator),
        &[float(&[]), floats(&[], &[constant])],
        &[tensor(result_type, &[])],
    )
}

fn times(factor: f32) -> Subgraph {
    with_constant(code::MUL, factor, FLOAT32)
}

fn caller(operator: Operator) -> Subgraph {
    Subgraph::single(operator, &[float(&[])], &[float(&[])])
}

/// Multiplies `x` by `factor` while it is below 100.
pub fn growth(factor: f32) -> File {
    let repeat = builtin(code::WHILE).options(93, &[Int(1), Int(2)]);
    File::new([caller(repeat), with_constant(code::LESS, 100., BOOL), times(factor)])
}

#[test]
fn a_loop_runs_as_often_as_its_data_says() {
    check_sequence(
        growth(3.),
        &[(&[2.], &[162.]), (&[500.], &[500.]), (&[50.], &[150.]), (&[2.], &[162.])],
    );
}

#[test]
fn a_loop_may_grow_its_tensor() {
    let mut condition = Subgraph::default();
    let (x, five) = (condition.input(float(&[1])), condition.tensor(ints(&[], &[5])));
    let size = condition.apply(builtin(code::SHAPE), &[x], tensor(INT32, &[1]));
    let is_short = condition.apply(builtin(code::LESS), &[size, five], tensor(BOOL, &[1]));
    let mut body = Subgraph::default();
    let x = body.input(float(&[1]));
    let twice = body.apply(builtin(code::CONCATENATION), &[x, x], float(&[]));
    let main = Subgraph::single(
        builtin(code::WHILE).options(93, &[Int(1), Int(2)]),
        &[float(&[1])],
        &[float(&[])],
    );
    check(
        File::new([main, condition.returning(&[is_short]), body.returning(&[twice])]),
        &[&[7.]],
        &[8],
        &[7.; 8],
    );
}

/// Sums the rows of `x` for `turns` turns, and lists the sums as Keras does, in a `TensorList`. With
/// `is_sliced` the list is cut and joined again, and otherwise it is updated.
fn running_sums(rows: i32, turns: i32, is_sliced: bool) -> File {
    let (index, row, list) = (tensor(INT32, &[]), float(&[2]), float(&[rows, 2]));
    let begin = || {
        let mut g = Subgraph::default();
        let inputs = [&index, &list, &row, &list].map(|spec| g.input(spec.clone()));
        (g, inputs)
    };
    let (mut condition, [i, ..]) = begin();
    let end = condition.tensor(ints(&[], &[turns]));
    let goes_on = condition.apply(builtin(code::LESS), &[i, end], tensor(BOOL, &[]));

    let (mut g, [i, sums, sum, x]) = begin();
    let [one, single, zero, all] = [(&[][..], 1), (&[1], 1), (&[1], 0), (&[1], -1)]
        .map(|(shape, value)| g.tensor(ints(shape, &[value])));
    let [origin, rest, wide] = [[0, 0], [-1, -1], [1, 2]].map(|pair| g.tensor(ints(&[2], &pair)));
    let next = g.apply(builtin(code::ADD), &[i, one], index.clone());
    let item = g.apply(builtin(code::GATHER), &[x, i], row.clone());
    let sum = g.apply(builtin(code::ADD), &[sum, item], row.clone());
    let update = g.apply(builtin(code::RESHAPE), &[sum, wide], float(&[1, 2]));
    let [at, before, after] = [(i, zero), (i, all), (next, zero)].map(|(first, second)| {
        let first = g.apply(builtin(code::RESHAPE), &[first, single], tensor(INT32, &[1]));
        g.apply(builtin(code::CONCATENATION), &[first, second], tensor(INT32, &[2]))
    });
    let sums = if is_sliced {
        let head = g.apply(builtin(code::SLICE), &[sums, origin, before], float(&[]));
        let tail = g.apply(builtin(code::SLICE), &[sums, after, rest], float(&[]));
        g.apply(builtin(code::CONCATENATION), &[head, update, tail], list.clone())
    } else {
        g.apply(builtin(code::DYNAMIC_UPDATE_SLICE), &[sums, update, at], list.clone())
    };

    let mut main = Subgraph::default();
    let input = main.input(list.clone());
    let [first, nothing] = [ints(&[], &[0]), floats(&[2], &[0., 0.])].map(|it| main.tensor(it));
    let repeat = builtin(code::WHILE).options(93, &[Int(1), Int(2)]);
    let results =
        main.node(repeat, &[first, input, nothing, input], &[index, list.clone(), row, list]);
    let subgraphs = [main.returning(&[results[1]]), condition.returning(&[goes_on])];
    File::new(Vec::from_iter(subgraphs.into_iter().chain([g.returning(&[next, sums, sum, x])])))
}

#[test]
fn a_loop_that_fills_a_list_is_compiled_once() {
    for (turns, is_sliced) in [(5, true), (30, true), (5, false), (30, false)] {
        let (file, x) = (running_sums(32, turns, is_sliced), [1., 2.].repeat(32));
        let sum = |row: i32| if row < turns { f64::from(row + 1) } else { 1. };
        let sums = Vec::from_iter((0..32).flat_map(|row| [sum(row), 2. * sum(row)]));
        let plans = load(&import(running_sums(32, turns, is_sliced)).unwrap()).unwrap().plans();
        assert_eq!(plans.unwrap().len() > 1, turns == 30);
        check(file, &[&x], &[32, 2], &sums);
    }
    assert!(failure(running_sums(32, 33, true)).contains("index 32"));
}

#[test]
fn a_loop_s_body_may_assign_to_a_variable() {
    let mut body = Subgraph::default();
    let (x, one, total) =
        (body.input(float(&[])), body.tensor(floats(&[], &[1.])), open_total(&mut body));
    let old = body.apply(builtin(code::READ_VARIABLE), &[total], float(&[]));
    let new = body.apply(builtin(code::ADD), &[old, x], float(&[]));
    body.node(builtin(code::ASSIGN_VARIABLE), &[total, new], &[]);
    let next = body.apply(builtin(code::ADD), &[x, one], float(&[]));
    let mut g = Subgraph::default();
    let x = g.input(float(&[]));
    g.apply(builtin(code::WHILE).options(93, &[Int(1), Int(2)]), &[x], float(&[]));
    let total = open_total(&mut g);
    let y = g.apply(builtin(code::READ_VARIABLE), &[total], float(&[]));
    let condition = with_constant(code::LESS, 5., BOOL);
    check_sequence(
        File::new([g.returning(&[y]), condition, body.returning(&[next])]),
        &[(&[1.], &[10.]), (&[9.], &[10.]), (&[3.], &[17.])],
    );
}

#[test]
fn a_branch_follows_each_runs_condition() {
    let mut g = Subgraph::default();
    let (x, zero) = (g.input(float(&[])), g.tensor(floats(&[], &[0.])));
    let is_negative = g.apply(builtin(code::LESS), &[x, zero], tensor(BOOL, &[]));
    let y =
        g.apply(builtin(code::IF).options(92, &[Int(1), Int(2)]), &[is_negative, x], float(&[]));
    let file = File::new([g.returning(&[y]), times(-1.), times(10.)]);
    check_sequence(file, &[(&[-3.], &[3.]), (&[4.], &[40.]), (&[-5.], &[5.])]);
}

fn composite(subgraph: i32) -> Subgraph {
    let options = Child(vec![(0, Text("vendor.scale".into())), (1, Int(subgraph))]);
    caller(builtin(code::STABLEHLO_COMPOSITE).with(11, Byte(21)).with(12, options))
}

#[test]
fn a_composite_is_its_decomposition() {
    check(File::new([composite(1), times(3.)]), &[&[2.]], &[], &[6.]);
}

fn open_total(g: &mut Subgraph) -> i32 {
    let operator =
        builtin(code::VAR_HANDLE).options(111, &[Text(String::new()), Text("total".into())]);
    g.apply(operator, &[], tensor(RESOURCE, &[]))
}

/// Adds its input to a variable that starts at 100: a constant, or else the square of 10.
pub fn accumulator(computed: bool) -> File {
    let mut start = Subgraph::default();
    let (total, mut first) =
        (open_total(&mut start), start.tensor(floats(&[], &[if computed { 10. } else { 100. }])));
    if computed {
        first = start.apply(builtin(code::MUL), &[first, first], float(&[]));
    }
    start.node(builtin(code::ASSIGN_VARIABLE), &[total, first], &[]);

    let mut g = Subgraph::default();
    let x = g.input(float(&[]));
    g.node(builtin(code::CALL_ONCE).options(103, &[Int(1)]), &[], &[]);
    let total = open_total(&mut g);
    let old = g.apply(builtin(code::READ_VARIABLE), &[total], float(&[]));
    let new = g.apply(builtin(code::ADD), &[old, x], float(&[]));
    g.node(builtin(code::ASSIGN_VARIABLE), &[total, new], &[]);
    let y = g.apply(builtin(code::READ_VARIABLE), &[total], float(&[]));
    File::new([g.returning(&[y]), start])
}

#[test]
fn a_variable_is_set_once_and_then_kept() {
    for computed in [false, true] {
        check_sequence(
            accumulator(computed),
            &[(&[1.], &[101.]), (&[2.], &[103.]), (&[4.], &[107.])],
        );
    }
}

/// One cell over two steps, with no activation. Its input, forget and output gates stay at 1, a
/// half and a half, so the cell becomes `cell / 2 + x + hidden` and the hidden state half of that.
pub fn lstm() -> Subgraph {
    let mut g = Subgraph::default();
    let mut inputs = vec![g.input(float(&[1, 2, 1]))];
    inputs.extend(
        [0., 0., 1., 0., 0., 0., 1., 0.].map(|weight| g.tensor(floats(&[1, 1], &[weight]))),
    );
    inputs.extend([-1; 3]);
    inputs.extend([100., 0., 0., 0.].map(|bias| g.tensor(floats(&[1], &[bias]))));
    inputs.extend([-1; 2]);
    inputs.extend([0; 2].map(|_| g.tensor(float(&[1, 1]).variable())));
    let y = g.apply(
        builtin(code::UNIDIRECTIONAL_SEQUENCE_LSTM).options(71, &[Byte(0), Float(0.)]),
        &inputs,
        float(&[]),
    );
    g.returning(&[y])
}

#[test]
fn an_lstm_goes_on_where_the_last_run_ended() {
    check_sequence(lstm(), &[(&[4., 8.], &[2., 6.]), (&[2., -6.], &[7., 4.])]);
}

#[test]
fn the_basic_lstm_also_gives_its_joined_input_and_its_sums() {
    let inner_results = |operands: &[Spec], results: &[Spec]| {
        let basic = builtin(code::LSTM).options(14, &[Byte(4), Float(0.), Float(0.), Byte(1)]);
        // The results are declared after the five operands.
        Subgraph::single(basic, operands, results).returning(&[7, 8])
    };
    let (one, weights) = (|| float(&[1, 1]), [1u8, 2, 3, 4, 5, 6, 7, 8]);
    let matrix = floats(&[4, 2], &weights.map(f32::from));
    let operands = [one(), one(), matrix, floats(&[4], &[0., 0., 0., 100.]), one()];
    check_all(
        inner_results(&operands, &[one(), one(), float(&[1, 2]), float(&[1, 4])]),
        &[&[1.], &[10.], &[0.]],
        &[(&[1, 2], &[1., 10.]), (&[1, 4], &[21., 43., 65., 187.])],
    );

    // A step of the input times a step of the weights is a step of the sums.
    let bytes = |shape: &[i32]| tensor(UINT8, shape).scales(0, &[1. / 128.], 128);
    let words = |shape: &[i32], scale| tensor(INT16, shape).scales(0, &[scale], 0);
    let matrix = tensor(UINT8, &[4, 2]).scales(0, &[1. / 32.], 1).data(&weights);
    let (one, cell) = (|| bytes(&[1, 1]), || words(&[1, 1], 1. / 2048.));
    let operands = [one(), one(), matrix, ints(&[4], &[0, 0, 0, 100]), cell()];
    check_all(
        inner_results(&operands, &[one(), cell(), bytes(&[1, 2]), words(&[1, 4], 1. / 4096.)]),
        &[&[129.], &[138.], &[0.]],
        &[(&[1, 2], &[129., 138.]), (&[1, 4], &[10., 32., 54., 176.])],
    );
}

/// One cell, whose result is stored in steps of 1/128 and whose state is declared as `state`.
fn integer_lstm(state: Spec) -> Subgraph {
    let mut g = Subgraph::default();
    let mut inputs = vec![g.input(int8(&[1, 1, 1], 0.125, 0))];
    // Real weights of 8, 0, 0.5 and 8, on an input of 1.
    let weights = [(1., 8i8), (1., 0), (0.0625, 8), (2., 4), (1., 0), (1., 0), (1., 0), (1., 0)];
    inputs.extend(weights.map(|(scale, weight)| g.tensor(int8(&[1, 1], scale, 0).data(&[weight]))));
    inputs.extend([-1; 3]);
    inputs.extend([0; 4].map(|bias| g.tensor(ints(&[1], &[bias]))));
    inputs.extend([-1; 2]);
    inputs.push(g.tensor(state.variable()));
    inputs.push(g.tensor(tensor(INT16, &[1, 1]).scales(0, &[1. / 4096.], 0).variable()));
    let inner = [0; 5].map(|_| g.tensor(int8(&[0], 1. / 128., 0)));
    let operator = builtin(code::UNIDIRECTIONAL_SEQUENCE_LSTM)
        .options(71, &[Byte(4)])
        .with(8, Ints(inner.into()));
    let y = g.apply(operator, &inputs, int8(&[], 1. / 128., 0));
    g.returning(&[y])
}

#[test]
fn an_integer_lstm_keeps_a_scale_for_each_gate() {
    // The cell is tanh(0.5) = 0.462 and then 1.5 times that. 128 tanh(cell) is 55.2 and 76.8.
    let runs: [(&[f64], &[f64]); 2] = [(&[8.], &[55.]), (&[8.], &[77.])];
    check_sequence(integer_lstm(int8(&[1, 1], 1. / 128., 0)), &runs);
    // The stored results do not depend on how the state is declared.
    check_sequence(integer_lstm(int8(&[1, 1], 0.01, 7)), &runs);
}

#[test]
fn svdf_remembers_its_last_features() {
    let mut g = Subgraph::default();
    let inputs = [
        g.input(float(&[1, 1])),
        g.tensor(floats(&[1, 1], &[2.])),
        g.tensor(floats(&[1, 2], &[10., 1.])),
        g.tensor(floats(&[1], &[0.5])),
        g.tensor(float(&[1, 2]).variable()),
    ];
    let y = g.apply(builtin(code::SVDF).options(6, &[Int(1)]), &inputs, float(&[]));
    check_sequence(g.returning(&[y]), &[(&[1.], &[2.5]), (&[3.], &[26.5]), (&[0.], &[60.5])]);
}
