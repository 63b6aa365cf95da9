//! Casts, comparisons and integer arithmetic, which are exact.

use tenon::graph::DataType::{
    self, BFloat16, Bool, Float16, Float32, Float64, Int8, Int16, Int32, Int64, Uint8, Uint16,
    Uint32, Uint64,
};
use tenon::graph::layers::{
    Binary, BinaryFunction, Bounds, Cast, Clamp, Compare, Comparison, Select, UnaryFunction,
};
use tenon::graph::{Tensor, TensorId, TensorInfo};

use crate::case::Case;
use crate::elementwise::narrowed;
use crate::harness::{failure, for_exact_cases};

const INTEGERS: &[DataType] = &[Int32, Int64, Int8, Uint8, Int16, Uint16, Uint32];
const ALL: &[DataType] = &[
    Float32, Float16, BFloat16, Float64, Bool, Int8, Uint8, Int16, Uint16, Int32, Uint32, Int64,
    Uint64,
];

/// Below, at and above a piece, and now and then enough for a second thread.
fn shape(case: &mut Case) -> Vec<usize> {
    match case.rng.u8(..8) {
        0 => vec![case.pick(&[1, 60]), case.pick(&[255, 256, 257])],
        1 => Vec::new(),
        _ => case.shape(),
    }
}

/// Integers that broadcast to `shape`: of any size, or all small so that some are equal.
fn integers(case: &mut Case, shape: &[usize], with_zero: bool) -> TensorId {
    let info = TensorInfo::new(case.data_type, narrowed(case, shape));
    let (size, is_small) = (case.data_type.alignment(), case.rng.bool());
    let mut tensor = case.fill(info, 0.0);
    for element in tensor.bytes_mut().chunks_mut(size) {
        if is_small {
            element.copy_from_slice(&case.rng.i64(-3..9).to_le_bytes()[..size]);
        }
        if !with_zero && element.iter().all(|&byte| byte == 0) {
            element.fill(0xff);
        }
    }
    case.given(tensor)
}

#[test]
fn casts_between_all_types() {
    for &to in ALL {
        for_exact_cases(ALL.len() as u64, ALL, |case| {
            // Which NaN one float type makes of another's is left open.
            case.special_floats = !to.is_float();
            let (info, magnitude) =
                (TensorInfo::new(case.data_type, [3, 91]), case.pick(&[3.0, 6e4]));
            let x = case.input_like(info, magnitude);
            vec![case.builder.add_as(Cast::new(), &[x], to, None).unwrap()]
        });
    }
}

#[test]
fn comparisons() {
    use Comparison::*;
    for_exact_cases(4 * ALL.len() as u64, ALL, |case| {
        case.special_floats = true;
        let (shape, is_plain) = (shape(case), case.data_type.is_integer() && case.rng.bool());
        let operands = [0; 2].map(|_| {
            let narrow = narrowed(case, &shape);
            if is_plain { integers(case, &shape, true) } else { case.input(&narrow, 1.0) }
        });
        let compare = |comparison| Compare::new().comparison(comparison);
        let all = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual].map(compare);
        let pairs = all.into_iter().flat_map(|op| [(op.clone(), operands), (op, [operands[0]; 2])]);
        pairs.map(|(op, operands)| case.builder.add(op, &operands).unwrap()).collect()
    });
}

#[test]
fn integer_functions_of_two_values() {
    use BinaryFunction::*;
    for_exact_cases(28, INTEGERS, |case| {
        let shape = shape(case);
        let [a, b, c] = [true, false, false].map(|with_zero| integers(case, &shape, with_zero));
        let bounds = case.pick(&[Bounds::NONE, Bounds::NONE, Bounds { min: -2.5, max: 100.5 }]);
        let mut add = |function, operands: [TensorId; 2]| {
            case.builder
                .add(Binary::new().function(function).activation(bounds), &operands)
                .unwrap()
        };
        let dividing = [Div, FloorDiv, FloorMod, Rem].map(|function| add(function, [a, b]));
        let others = [
            Add,
            Sub,
            Mul,
            Min,
            Max,
            SquaredDifference,
            Prelu,
            And,
            Or,
            Xor,
            ShiftLeft,
            ShiftRight,
        ]
        .map(|function| add(function, [b, a]));
        [&dividing[..], &others, &[add(Pow, [c, a])]].concat()
    });
}

#[test]
fn integer_functions_of_one_value() {
    use UnaryFunction::{Abs, Neg, Not, Sign, Square};
    for_exact_cases(14, INTEGERS, |case| {
        let shape = shape(case);
        let x = integers(case, &shape, true);
        let clamp = Clamp::new().bounds(Bounds { min: -2.5, max: 7.5 }).into();
        let ops = [Abs.into(), Neg.into(), Not.into(), Sign.into(), Square.into(), clamp];
        ops.map(|op: tenon::graph::Op| case.builder.add(op, &[x]).unwrap()).into()
    });
}

#[test]
fn logic_and_selection() {
    for_exact_cases(2 * ALL.len() as u64, ALL, |case| {
        let shape = shape(case);
        let info = case.info(&[], 1.0);
        let truth = TensorInfo::new(Bool, []);
        let [a, b, yes, no] = [&truth, &truth, &info, &info].map(|info| {
            let info = info.with_shape(narrowed(case, &shape));
            case.input_like(info, 1.0)
        });
        let mut results = vec![case.builder.add(Select::new(), &[a, yes, no]).unwrap()];
        results.push(case.builder.add(UnaryFunction::Not, &[a]).unwrap());
        let functions = [BinaryFunction::And, BinaryFunction::Or, BinaryFunction::Xor];
        results.extend(functions.map(|function| case.builder.add(function, &[a, b]).unwrap()));
        results
    });
}

#[test]
fn an_integer_division_by_zero_fails_the_run() {
    use BinaryFunction::{Div, FloorDiv, FloorMod, Pow, Rem};
    for function in [Div, FloorDiv, FloorMod, Rem, Pow] {
        let mut case = Case::new(0, Int32);
        let operands =
            [[4, 0, 1], [2, -1, 0]].map(|it| case.given(Tensor::from_slice([3], &it).unwrap()));
        let y = case.builder.add(function, &operands).unwrap();
        assert!(failure(case, y).contains("divided by zero"), "{function:?}");
    }
}
