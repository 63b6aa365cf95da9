//! The whole contract crosses into a helper: an isolated backend does what it does in the host.

use std::time::Instant;

use tenon::graph::GraphBuilder;
use tenon::graph::layers::BinaryFunction;
use tenon::{Cancellation, DataType, Error, EventKind, Model, Recovery, RunOptions, Runtime};
use tenon::{Tensor, TensorInfo};

use crate::code;
use crate::flat::Field::{Ints, Text};
use crate::graphs::{CHAIN_OUTPUT, answer, backends, chain, input};
use crate::rig::{Rig, on};
use crate::writer::{File, RESOURCE, Subgraph, builtin, custom, float, tensor};

/// A crash is an error here, so that no fall-back can stand in for the helper.
fn isolated(rig: &Rig) -> Runtime {
    tenon_tests::isolated(rig.builder()).recovery(Recovery::Fail).build().unwrap()
}

fn model(subgraph: Subgraph) -> Model {
    Model::from_bytes(File::new([subgraph]).bytes(), &Default::default()).unwrap()
}

#[test]
fn every_kind_of_device_gets_the_same_layers_and_gives_the_same_answer() {
    let devices = [
        "alignment=4096 over_read=100",
        "handles=true sub_tensors=true refuse=magnitude concurrent_runs=1",
        "handles=true queues=true fences=true imports=both exports=both",
        "handles=true budget=8",
        "all_or_nothing=true refuse=sum",
        "compiler=full fuse=well hand_back=negation",
        "compiler=full fuse=well reject=Custom",
        "reject=magnitude",
        "fuse=cycle",
        "fail_at=create_workload",
    ];
    for settings in devices {
        let rig = Rig::new(settings);
        let [inside, outside] = [rig.runtime(), isolated(&rig)].map(|runtime| {
            let network = runtime.load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
            assert_eq!(answer(&network), CHAIN_OUTPUT, "{settings}");
            let mut description = runtime.backend("MockA").unwrap().clone();
            assert_eq!(description.isolated, runtime.process_id("MockA").is_some());
            description.isolated = false;
            (network.plan().unwrap().layers().to_vec(), format!("{description:?}"))
        });
        assert_eq!(inside, outside, "{settings}");
    }
}

#[test]
fn a_single_threaded_backend_serves_many_threads() {
    let rig = Rig::new("");
    let network = isolated(&rig).load_with(chain(), &on(&["MockSolo"])).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| assert_eq!(answer(&network), CHAIN_OUTPUT)));
        }
    });
}

#[test]
fn runs_are_under_way_at_once_and_only_the_cancelled_one_stops() {
    let rig = Rig::new("");
    let network = isolated(&rig).load_with(chain(), &on(&["MockA"])).unwrap();
    let cancellation = Cancellation::new();
    rig.close_gate();
    let [stopped, patient] = [RunOptions::new().cancellation(&cancellation), RunOptions::new()]
        .map(|options| network.spawn(vec![input()], &options).unwrap());
    let began = Instant::now();
    while rig.count("run") < 2 {
        assert!(began.elapsed().as_secs() < 50, "the second run never began");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    cancellation.cancel();
    assert!(matches!(stopped.wait(), Err(Error::Cancelled)));
    rig.open_gate();
    assert_eq!(patient.wait().unwrap()[0].as_slice::<f32>().unwrap(), CHAIN_OUTPUT);
    (0..2).for_each(|_| assert_eq!(answer(&network), CHAIN_OUTPUT));
}

#[test]
fn its_events_reach_the_profile() {
    let rig = Rig::new("handles=true");
    let network = isolated(&rig).load_with(chain(), &on(&["MockA"])).unwrap();
    let (_, events) = network.profile(&[input().view()]).unwrap();
    let reported = events.iter().filter(|event| event.kind == EventKind::Backend);
    assert_eq!(
        Vec::from_iter(reported.map(|event| &*event.name).filter(|name| name.contains("host"))),
        ["copy from the host: x", "copy to the host: negation"]
    );
    assert!(events.iter().any(|event| event.name == "mock kernel" && event.backend == "MockA"));

    let runtime = tenon_tests::isolated(tenon_tests::builder_with_cpu_acc()).build().unwrap();
    let network = runtime.load_with(chain(), &on(&["CpuAcc"])).unwrap();
    let (_, events) = network.profile(&[input().view()]).unwrap();
    assert!(events.iter().any(|event| event.kind == EventKind::Layer && event.name == "product"));
}

#[test]
fn what_it_compiles_is_cached_by_the_host() {
    let rig = Rig::new("compiler=full");
    for isolates in [true, true, false] {
        let builder = tenon_tests::with_helper(rig.builder()).isolate_all(isolates);
        let runtime = builder.cache(rig.path("cache")).build().unwrap();
        assert_eq!(answer(&runtime.load_with(chain(), &on(&["MockA"])).unwrap()), CHAIN_OUTPUT);
    }
    assert_eq!(rig.count("compile"), 1);
}

#[test]
fn weights_are_shared_once_and_freed_with_their_network() {
    let values = Vec::from_iter((0..50_000).map(|index| index as f32));
    let weights = Tensor::from_slice([values.len()], &values).unwrap();
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", TensorInfo::new(DataType::Float32, [values.len()])).unwrap();
    let constant = builder.constant(weights.clone()).unwrap();
    let product = builder.add(BinaryFunction::Mul, &[x, constant]).unwrap();
    let sum = builder.add(BinaryFunction::Add, &[product, constant]).unwrap();
    let graph = builder.finish(&[sum]).unwrap();

    let rig = Rig::new("fuse=well compiler=full");
    let runtime = isolated(&rig);
    let mappings = || {
        let maps = format!("/proc/{}/maps", runtime.process_id("MockA").unwrap());
        let maps = std::fs::read_to_string(maps).unwrap();
        let shared = maps.lines().filter(|line| line.contains("memfd:tenon"));
        let mut modes =
            Vec::from_iter(shared.map(|line| line.split(' ').nth(1).unwrap().to_owned()));
        modes.sort();
        modes
    };
    let network = runtime.load_with(graph, &on(&["MockA"])).unwrap();
    assert_eq!(mappings(), ["r--s"]);
    let outputs = network.run(&[weights.view()]).unwrap();
    let expected = Vec::from_iter(values.iter().map(|value| value * value + value));
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), expected);
    assert_eq!(mappings(), ["r--s", "rw-s"]);
    drop(network);
    // The helper's thread unmaps its tensors when it sees its line closed.
    let began = Instant::now();
    while !mappings().is_empty() {
        assert!(began.elapsed().as_secs() < 120, "{:?}", mappings());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[test]
fn it_supplies_a_custom_operator() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[2, 2]));
    let y = g.apply(custom("Scale", &[]), &[x], float(&[1]));
    let network = isolated(&Rig::new("")).load_with(model(g.returning(&[y])), &on(&["MockA"]));
    assert_eq!(answer(&network.unwrap()), [3.0, -6.0, 9.0, -12.0]);
}

#[test]
fn recurrent_state_survives_a_crash_in_the_middle_of_a_run() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[1]));
    let name = builtin(code::VAR_HANDLE).options(111, &[Text(String::new()), Text("total".into())]);
    let variable = g.apply(name, &[], tensor(RESOURCE, &[]));
    let before = g.apply(builtin(code::READ_VARIABLE), &[variable], float(&[1]));
    let after = g.apply(builtin(code::ADD), &[before, x], float(&[1]));
    g.node(builtin(code::ASSIGN_VARIABLE), &[variable, after], &[]);
    let model = model(g.returning(&[after]));

    for (recovery, home) in [(Recovery::FallBack, "CpuRef"), (Recovery::Restart(1), "MockA")] {
        let rig = Rig::new("handles=true");
        let runtime = tenon_tests::isolated(rig.builder()).recovery(recovery).build().unwrap();
        let network = runtime.load_with(model.clone(), &on(&["MockA", "CpuRef"])).unwrap();
        let (mut session, five) = (network.session(), Tensor::from_slice([1], &[5f32]).unwrap());
        let mut add = || session.run(&[five.view()]).unwrap()[0].as_slice::<f32>().unwrap()[0];
        assert_eq!([add(), add()], [5.0, 10.0]);
        std::fs::write(rig.path("MockA"), "").unwrap();
        rig.close_gate();
        let helper = runtime.process_id("MockA").unwrap();
        std::thread::scope(|scope| {
            let third = scope.spawn(&mut add);
            rig.await_call("run");
            // SAFETY: it is our own child, which has not been reaped.
            assert_eq!(unsafe { libc::kill(helper as i32, libc::SIGKILL) }, 0);
            rig.open_gate();
            assert_eq!(third.join().unwrap(), 15.0);
        });
        assert_eq!(add(), 20.0);
        assert!(backends(&network).iter().all(|backend| backend == home));
    }
}

#[test]
fn a_death_that_is_found_while_planning_a_run_goes_by_the_recovery() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[1]).with(7, Ints(vec![-1])));
    let twice = g.apply(builtin(code::ADD), &[x, x], float(&[1]));
    let model = model(g.returning(&[twice]));

    for (recovery, runs) in
        [(Recovery::FallBack, 0), (Recovery::Restart(1), 1), (Recovery::Fail, 0)]
    {
        let rig = Rig::new("");
        let runtime = tenon_tests::isolated(rig.builder()).recovery(recovery).build().unwrap();
        let network = runtime.load_with(model.clone(), &on(&["MockA", "CpuRef"])).unwrap();
        let helper = runtime.process_id("MockA").unwrap();
        // SAFETY: it is our own child, which has not been reaped.
        assert_eq!(unsafe { libc::kill(helper as i32, libc::SIGKILL) }, 0);
        let longer = Tensor::from_slice([2], &[1f32, 2.0]).unwrap();
        match network.run(&[longer.view()]) {
            Err(Error::Backend { cause, .. }) if recovery == Recovery::Fail => {
                assert_eq!(cause.kind(), tenon::plugin::ErrorKind::DeviceLost);
            }
            outcome => {
                assert_ne!(recovery, Recovery::Fail);
                assert_eq!(outcome.unwrap()[0].as_slice::<f32>().unwrap(), [2.0, 4.0]);
            }
        }
        assert_eq!(rig.count("run"), runs, "{recovery:?}");
    }
}
