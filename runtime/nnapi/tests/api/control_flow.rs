//! `IF` and `WHILE`.

use crate::client::{Execution, Model, Type, check, nn};
use crate::rig::*;

fn condition() -> Type {
    Type::new("TENSOR_BOOL8", &[1])
}

impl Model {
    fn reference(&mut self, inner: &Model) -> u32 {
        let operand = self.operand(&Type::new("SUBGRAPH", &[])).unwrap();
        check(nn!(Model_setOperandValueFromModel(self.object.0, operand as i32, inner.object.0)))
            .unwrap();
        operand
    }
}

/// A model of these inputs, whose outputs `body` adds.
fn function(inputs: &[Type], body: impl FnOnce(&mut Model, &[u32]) -> Vec<u32>) -> Model {
    let mut model = Model::new().unwrap();
    let inputs = Vec::from_iter(inputs.iter().map(|input| model.operand(input).unwrap()));
    let outputs = body(&mut model, &inputs);
    model.finish(&inputs, &outputs).unwrap();
    model
}

fn branch(then: &Model, otherwise: &Model) -> Model {
    function(&[condition(), floats(&[2])], |model, inputs| {
        let [then, otherwise] = [then, otherwise].map(|inner| model.reference(inner));
        vec![model.add("IF", &[inputs[0], then, otherwise, inputs[1]], &floats(&[2]))]
    })
}

#[test]
fn each_execution_takes_its_own_branch() {
    let negation = function(&[floats(&[2])], |model, x| vec![model.add("NEG", x, &floats(&[2]))]);
    let model = branch(&polynomial(&[2]), &negation);
    assert_eq!(model.supported(&[device("CpuAcc")]), Ok(vec![true]));
    let compilation = model.compile(&[device("CpuAcc")]).unwrap();
    for (flag, expected) in [(1.0, [2.0, 6.0]), (0.0, [-1.0, -2.0]), (7.0, [2.0, 6.0])] {
        let mut execution = Execution::new(&compilation).unwrap();
        execution.input(&condition(), &[flag]).unwrap();
        execution.input(&floats(&[2]), &[1.0, 2.0]).unwrap();
        execution.output(8).unwrap();
        assert_eq!(execution.result().unwrap(), expected);
    }
}

#[test]
fn a_branch_is_supported_only_if_both_its_models_are() {
    with_settings("", |_| {
        let sine = function(&[floats(&[2])], |model, x| vec![model.add("SIN", x, &floats(&[2]))]);
        let (taken, device) = (polynomial(&[2]), [device("Device")]);
        assert_eq!(branch(&taken, &taken).supported(&device), Ok(vec![true]));
        assert_eq!(branch(&taken, &sine).supported(&device), Ok(vec![false]));
        assert_eq!(branch(&taken, &sine).compile(&device).err(), Some(BAD_DATA));
    });
}

/// `while count < limit { total = step(total, count); count += stride }`, from 0 for both. `total`
/// is the output, `count` is state, and the loop only reads the inputs `limit` and `stride`.
fn counting_loop(total: &Type, step: fn(&mut Model, u32, u32) -> u32) -> Model {
    let one = floats(&[1]);
    let arguments = [total.clone(), one.clone(), one.clone(), one.clone()];
    let goes_on =
        function(&arguments, |model, it| vec![model.add("LESS", &it[1..3], &condition())]);
    let body = function(&arguments, |model, it| {
        vec![step(model, it[0], it[1]), model.binary("ADD", it[1], it[3])]
    });
    function(&arguments[2..], |model, it| {
        let ([goes_on, body], zero) =
            ([&goes_on, &body].map(|it| model.reference(it)), model.constant(&one, &[0.0]));
        vec![model.add("WHILE", &[goes_on, body, zero, zero, it[0], it[1]], total)]
    })
}

/// The loop is compiled once.
fn summing() -> Model {
    counting_loop(&floats(&[1]), |model, total, count| model.binary("ADD", total, count))
}

/// The loop's shapes change, so it is traced turn by turn.
fn listing() -> Model {
    counting_loop(&floats(&[0]), |model, total, count| {
        let axis = model.int(0);
        model.add("CONCATENATION", &[total, count, axis], &floats(&[0]))
    })
}

fn counting(model: &Model, limit: f64, stride: f64, count: usize) -> Execution {
    let mut execution = Execution::new(&model.compile(&[]).unwrap()).unwrap();
    [limit, stride].iter().for_each(|&value| execution.input(&floats(&[1]), &[value]).unwrap());
    execution.output(4 * count).unwrap();
    execution
}

#[test]
fn a_loop_carries_its_state_and_reads_the_rest() {
    assert_eq!(counting(&summing(), 0.0, 1.0, 1).result(), Ok(vec![0.0]));
    assert_eq!(counting(&summing(), 101.0, 2.0, 1).result(), Ok(vec![2550.0]));
    assert_eq!(counting(&listing(), 3.0, 1.0, 4).result(), Ok(vec![0.0, 0.0, 1.0, 2.0]));
}

#[test]
fn an_endless_loop_misses_its_deadline() {
    let timeouts = [nn!(_getDefaultLoopTimeout()), nn!(_getMaximumLoopTimeout())];
    assert_eq!(timeouts, [2_000_000_000, 15_000_000_000]);
    for model in [summing(), listing()] {
        let execution = counting(&model, 1.0, 0.0, 1);
        check(nn!(Execution_setLoopTimeout(execution.object.0, 1_000_000))).unwrap();
        assert_eq!(execution.compute(), Err(MISSED_DEADLINE));
    }
}

#[test]
fn the_models_must_fit_the_operands() {
    let finish = |then: &Model, flag: Type| {
        let mut model = Model::new().unwrap();
        let inputs = [flag, floats(&[2])].map(|input| model.operand(&input).unwrap());
        let inner = model.reference(then);
        let y = model.add("IF", &[inputs[0], inner, inner, inputs[1]], &floats(&[2]));
        model.finish(&inputs, &[y])
    };
    assert_eq!(finish(&polynomial(&[0]), condition()), Ok(()));
    assert_eq!(finish(&polynomial(&[3]), condition()), Err(BAD_DATA));
    assert_eq!(finish(&summing(), condition()), Err(BAD_DATA));
    assert_eq!(finish(&polynomial(&[2]), Type::new("TENSOR_BOOL8", &[2])), Err(BAD_DATA));
}

#[test]
fn a_model_that_many_places_run_is_looked_at_once() {
    let mut inner =
        function(&[condition(), floats(&[2])], |model, it| vec![model.binary("ADD", it[1], it[1])]);
    // Each level runs the next from two places, so there are 2^30 ways through.
    for _ in 0..30 {
        inner = function(&[condition(), floats(&[2])], |model, it| {
            let both = model.reference(&inner);
            vec![model.add("IF", &[it[0], both, both, it[0], it[1]], &floats(&[2]))]
        });
    }
    let mut execution = Execution::new(&inner.compile(&[device("CpuAcc")]).unwrap()).unwrap();
    execution.input(&condition(), &[1.0]).unwrap();
    execution.input(&floats(&[2]), &[1.0, 2.0]).unwrap();
    execution.output(8).unwrap();
    assert_eq!(execution.result(), Ok(vec![2.0, 4.0]));
}
