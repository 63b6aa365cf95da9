//! A thread's interruption stops its run wherever that is, and spoils nothing.

use tenon::graph::layers::{Attention, Conv2d, MatMul};
use tenon::graph::{GraphBuilder, Op};
use tenon::{DataType, Error, Model, Tensor, TensorInfo, interruptible};

use crate::graphs::{CHAIN_OUTPUT, answer, chain, input};
use crate::rig::{Rig, on};

#[track_caller]
fn assert_cancelled<T>(result: tenon::Result<T>) {
    let error = result.err();
    assert!(matches!(error, Some(Error::Cancelled)), "{error:?}");
}

/// Each is the only layer of its graph, and would take seconds at the least. A backend that looked
/// only between layers would finish it.
#[test]
fn inside_one_long_layer() {
    let layers: [(Op, &[&[usize]]); 3] = [
        (Conv2d::new().into(), &[&[1, 512, 512, 8], &[64, 63, 63, 8]]),
        (MatMul::new().into(), &[&[32, 1, 256, 1024], &[1, 32, 1024, 128]]),
        (Attention::new().into(), &[&[1, 1, 1 << 16, 16][..]; 3]),
    ];
    for (op, shapes) in layers {
        let mut builder = GraphBuilder::new();
        let zeros = |shape: &&[usize]| Tensor::zeros(TensorInfo::new(DataType::Float32, *shape));
        let tensors = shapes.iter().map(zeros).collect::<Result<Vec<_>, _>>().unwrap();
        let mut inputs = Vec::new();
        for (place, tensor) in tensors.iter().enumerate() {
            inputs.push(match (&op, place) {
                (Op::Conv2d(_), 1) => builder.constant(tensor.clone()).unwrap(),
                _ => builder.input("x", tensor.info().clone()).unwrap(),
            });
        }
        let output = builder.add(op, &inputs).unwrap();
        let graph = builder.finish(&[output]).unwrap();
        let views = Vec::from_iter(tensors.iter().take(graph.inputs().len()).map(Tensor::view));
        for (backend, threads) in [("CpuRef", 1), ("CpuAcc", 1), ("CpuAcc", 2)] {
            let runtime = tenon_tests::builder().threads(threads).build().unwrap();
            let network = runtime.load_with(graph.clone(), &on(&[backend])).unwrap();
            assert_cancelled(interruptible(&|| true, || network.run(&views)));
        }
    }
}

#[test]
fn in_a_backend_that_polls_on_a_thread_of_its_own() {
    let rig = Rig::new("");
    let network = rig.runtime().load_with(chain(), &on(&["MockSolo"])).unwrap();
    rig.close_gate();
    assert_cancelled(interruptible(&|| true, || network.run(&[input().view()])));
    rig.open_gate();
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}

#[test]
fn the_callback_may_run_another_network() {
    let rig = Rig::new("");
    let load = |backend| rig.runtime().load_with(chain(), &on(&[backend])).unwrap();
    let (held, other) = (load("MockA"), load("CpuRef"));
    rig.close_gate();
    let calls = std::cell::Cell::new(0);
    let interrupts = || calls.replace(calls.get() + 1) > 0 || answer(&other) == CHAIN_OUTPUT;
    assert_cancelled(interruptible(&interrupts, || held.run(&[input().view()])));
    assert_eq!(calls.get(), 1);
}

#[test]
fn in_a_compiler() {
    let rig = Rig::new("compiler=full");
    let runtime = rig.runtime();
    rig.close_gate();
    let load = || runtime.load_with(chain(), &on(&["MockA", "CpuRef"]));
    assert_cancelled(interruptible(&|| true, load));
}

#[test]
fn while_another_thread_has_the_device() {
    let rig = Rig::new("concurrent_runs=1");
    let network = rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap();
    rig.close_gate();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| answer(&network));
        rig.await_call("run");
        assert_cancelled(interruptible(&|| true, || network.run(&[input().view()])));
        rig.open_gate();
        assert_eq!(other.join().unwrap(), CHAIN_OUTPUT);
    });
}

#[test]
fn state_stays_as_it_was_even_if_the_run_had_all_but_ended() {
    let total = tenon_tests::workspace().join("runtime/c/tests/total.tflite");
    let (rig, model) = (Rig::new(""), Model::from_file(total).unwrap());
    let mut session = rig.runtime().load_with(model, &on(&["MockA", "CpuRef"])).unwrap().session();
    let inputs = [Tensor::from_slice([2], &[1f32, 2.0]), Tensor::from_slice([2], &[0i8; 2])];
    let inputs = inputs.map(Result::unwrap);
    let mut add = || {
        let outputs = session.run(&inputs.each_ref().map(Tensor::view))?;
        Ok(outputs[0].as_slice::<f32>()?.to_vec())
    };
    assert_eq!(add().unwrap(), [1.0, 2.0]);
    // The first question lets the backend go on, and only the second interrupts.
    rig.close_gate();
    let interrupts = || std::fs::remove_file(rig.path("gate")).is_err();
    assert_cancelled(interruptible(&interrupts, &mut add));
    assert_eq!(add().unwrap(), [2.0, 4.0]);
}
