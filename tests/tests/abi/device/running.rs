//! Queues, limits on threads, and runs that fail or are stopped.

use std::time::{Duration, Instant};

use tenon::graph::layers::{BinaryFunction, UnaryFunction};
use tenon::plugin::ErrorKind;
use tenon::{Error, Input, Network, Output, Recovery, RunOptions, Tensor};

use super::Device;
use crate::support::{arithmetic, assert_right, backend, expected, float, graph, inputs, run};

const QUEUES: [&str; 2] = ["queues=false", "queues=true"];

fn run_from_many_threads(networks: &[Network]) {
    let (graph, expected) = (arithmetic(), expected(&arithmetic()));
    std::thread::scope(|scope| {
        for network in networks.iter().cycle().take(6) {
            scope
                .spawn(|| (0..4).for_each(|_| assert_eq!(run(network, &graph).unwrap(), expected)));
        }
    });
}

#[test]
fn a_queue_is_waited_for_before_its_results_are_read() {
    let graph = graph(|b, x, y| {
        let product = b.add(BinaryFunction::Mul, &[x, y]).unwrap();
        let size = b.add(UnaryFunction::Abs, &[product]).unwrap();
        vec![b.add(BinaryFunction::Add, &[size, product]).unwrap()]
    });
    for sharing in ["imports=0", "imports=1", "exports=1"] {
        let mut device = Device::new(&[]);
        assert_right(&device.load(&["queues=true", sharing], &graph), &graph);
        assert_eq!(device.take(&["run", "submit", "wait"]), ["submit", "wait"].repeat(2));
    }
}

#[test]
fn the_limit_on_concurrent_runs_is_reached_and_holds_across_networks() {
    for (queues, limit) in QUEUES.into_iter().flat_map(|queues| [(queues, 1), (queues, 3)]) {
        let mut device = Device::new(&[]);
        let runtime =
            device.runtime(&[queues, "fault=linger", &format!("concurrent_runs={limit}")]);
        run_from_many_threads(&[(); 2].map(|()| runtime.load(arithmetic()).unwrap()));
        drop(runtime);
        assert_eq!(device.take(&["destroy"]), [format!("destroy after {limit} at once")]);
    }
}

#[test]
fn a_single_threaded_backend_is_called_on_one_thread() {
    for queues in QUEUES {
        // The plugin looks at its thread in every entry.
        let mut device = Device::new(&["SINGLE_THREADED"]);
        let runtime = device.runtime(&[queues]);
        assert!(backend(&runtime, "Device").single_threaded);
        let network = std::thread::spawn(move || runtime.load(arithmetic())).join().unwrap();
        run_from_many_threads(&[network.unwrap()]);
        assert_eq!(device.take(&["run", "submit"]).len(), 24);
    }
}

#[test]
fn a_failure_crosses_with_its_status_and_frees_the_device() {
    for queues in QUEUES {
        let mut device = Device::new(&[]);
        let builder = device.builder(&[queues, "fault=run", "concurrent_runs=1"]);
        let network = builder.recovery(Recovery::Fail).build().unwrap().load(arithmetic()).unwrap();
        for _ in 0..2 {
            let error = run(&network, &arithmetic()).unwrap_err();
            assert_eq!(error.to_string(), "backend Device: the card fell out");
            let kind = ErrorKind::DeviceLost;
            assert!(matches!(error, Error::Backend { cause, .. } if cause.kind() == kind));
        }
        assert_eq!(device.take(&["after_run"]), ["after_run 0 failed"; 2]);
    }
}

#[test]
fn a_deadline_stops_a_device_that_hangs() {
    for queues in QUEUES {
        let mut device = Device::new(&[]);
        let network = device.load(&[queues, "fault=hang"], &arithmetic());
        let (inputs, mut output) = (inputs(&arithmetic()), Tensor::zeros(float([2, 4])).unwrap());
        // On a busy machine, a short deadline may pass before the device is reached.
        let reaches_the_device = |milliseconds| {
            let deadline = Instant::now() + Duration::from_millis(milliseconds);
            let outcome = network.run_with(
                &mut [Input::Tensor(inputs[0].view()), Input::Tensor(inputs[1].view())],
                &mut [Output::Tensor(output.view_mut())],
                &RunOptions::new().deadline(deadline),
            );
            assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");
            !device.take(&["run", "wait"]).is_empty()
        };
        assert!([20, 200, 2000, 20_000].into_iter().any(reaches_the_device));
    }
}
