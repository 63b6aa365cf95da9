//! What a load and a run ask of the driver.

use tenon::graph::layers::{BinaryFunction, Concat};
use tenon::{BufferLayout, Input, Model, Output, RunOptions, SharedMemory};
use tenon::{EdgeStrategy, EventKind, LoadOptions, Network, Tensor};

use crate::graphs::{Case, PICTURE, PICTURE_BYTES, assert_mentions, backends, on};
use crate::shim::{Disguise, Shim};

/// A later run's commands and waits: `>` is a write, `k` a kernel, `<` a read and `.` a wait.
/// It must make no object but one event for each wait, and set no argument.
fn traffic(shim: &Shim, case: &Case, network: &Network) -> String {
    case.assert_runs(network);
    shim.calls();
    case.assert_runs(network);
    let sign = |call: &String| match &**call {
        "clEnqueueWriteBuffer" => Some('>'),
        "clEnqueueNDRangeKernel" => Some('k'),
        "clEnqueueReadBuffer" => Some('<'),
        "clWaitForEvents" | "clFinish" => Some('.'),
        "clEnqueueMarkerWithWaitList" | "an event" | "clFlush" | "clGetEventInfo" => None,
        other => panic!("a later run calls {other}"),
    };
    let calls = shim.calls();
    let signs: String = calls.iter().filter_map(sign).collect();
    assert_eq!(calls.iter().filter(|call| *call == "an event").count(), signs.matches('.').count());
    signs
}

#[test]
fn the_driver_is_left_alone_until_the_backend_is_named() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    let runtime = shim.runtime();
    let network = runtime.load_with(case.graph.clone(), &LoadOptions::new()).unwrap();
    case.assert_runs(&network);
    assert_eq!(shim.calls(), [""; 0]);
    assert_eq!(backends(&case.load(&runtime)), ["GpuCl"; 3]);
}

#[test]
fn devices_are_listed_and_chosen() {
    let shim = Shim::new(Disguise::DiscreteGpu);
    let listing = |wish: &str| {
        let runtime = shim.builder().option("GpuCl.device", wish).build().unwrap();
        let found = runtime.backends().find(|backend| backend.id == "GpuCl");
        let found = found.map(|backend| backend.capabilities.properties[0].clone());
        found.ok_or_else(|| runtime.discovery().skipped[0].reason.clone())
    };
    let first = listing("0").unwrap();
    assert_mentions(format!("{first:?}"), &["device 0", "(gpu, ", "in use"]);
    for wish in ["auto", "gpu", &first.1[1..6].to_uppercase()] {
        assert_eq!(listing(wish).unwrap(), first);
    }
    for wish in ["cpu", "99", "no such name"] {
        assert_mentions(listing(wish).unwrap_err(), &["unavailable", wish, "0: ", &first.1[..6]]);
    }
}

#[test]
fn a_run_waits_only_at_its_edges() {
    let shim = Shim::new(Disguise::DiscreteGpu);
    let runtime = shim.runtime();
    for (case, expected) in [(Case::chain(), ">.kkk.<."), (Case::detour(), ">.kk.<.>.k.<.")] {
        assert_eq!(traffic(&shim, &case, &case.load(&runtime)), expected);
    }
}

#[test]
fn the_host_does_not_wait_between_two_subgraphs_of_the_device() {
    let shim = Shim::new(Disguise::None);
    let case = Case::new(3, |draft| {
        let x = draft.input(&PICTURE);
        let branches = [draft.convolve(x), draft.on_host(x)];
        vec![draft.add(BinaryFunction::Add, &branches)]
    });
    assert_eq!(traffic(&shim, &case, &case.load(&shim.runtime())), ">.k>k..<.");
}

#[test]
fn host_memory_is_imported_where_it_is_shared_and_kept_in_step() {
    for (disguise, strategy) in [
        (Disguise::None, EdgeStrategy::Import),
        (Disguise::CachingGpu, EdgeStrategy::Import),
        (Disguise::DiscreteGpu, EdgeStrategy::Copy),
    ] {
        let (shim, case) = (Shim::new(disguise), Case::detour());
        let network = case.load(&shim.runtime());
        let plan = network.plan().unwrap();
        let inner = plan.edges().iter().filter(|edge| edge.from.is_some() && edge.to.is_some());
        let inner = Vec::from_iter(inner.map(|edge| edge.strategy));
        assert_eq!(inner, [strategy, strategy, EdgeStrategy::Direct], "{disguise:?}");
        // A stale copy would hold this run's values.
        network.run(&[Tensor::zeros(case.inputs[0].info().clone()).unwrap().view()]).unwrap();
        case.assert_runs(&network);
    }
}

#[test]
fn tensors_that_share_host_memory_get_no_overlapping_buffers() {
    for disguise in [Disguise::None, Disguise::CachingGpu] {
        let shim = Shim::new(disguise);
        // The host gives each detour the bytes of an earlier one.
        let case = Case::new(7, |draft| {
            let x = draft.input(&PICTURE);
            let detour = |x, _| {
                let away = draft.on_host(x);
                draft.convolve(away)
            };
            vec![(0..4).fold(x, detour)]
        });
        let network = case.load(&shim.runtime());
        network.run(&[Tensor::zeros(case.inputs[0].info().clone()).unwrap().view()]).unwrap();
        case.assert_runs(&network);
    }
}

#[test]
fn a_join_between_subgraphs_is_made_of_sub_tensors() {
    let shim = Shim::new(Disguise::DiscreteGpu);
    let case = Case::new(4, |draft| {
        let x = draft.input(&PICTURE);
        let parts = [draft.convolve(x), draft.convolve(x)];
        draft.builder.name_layers("join");
        let joined = draft.add(Concat::new().axis(0), &parts);
        draft.builder.name_layers("last");
        vec![draft.convolve(joined)]
    });
    let options = on(&["GpuCl"]).pin(tenon::Selector::Name("join".into()), "CpuRef");
    let network = shim.runtime().load_with(case.graph.clone(), &options).unwrap();
    assert_eq!(traffic(&shim, &case, &network), ">.kkk..<.");
}

#[test]
fn a_second_load_compiles_nothing() {
    let (shim, case, cache) =
        (Shim::new(Disguise::None), Case::detour(), tempfile::tempdir().unwrap());
    let builds = |runtime: &tenon::Runtime| {
        let network = case.load(runtime);
        assert_eq!(backends(&network), ["GpuCl", "GpuCl", "CpuRef", "GpuCl", "GpuCl"]);
        case.assert_runs(&network);
        let calls = shim.calls();
        ["clCreateProgramWithSource", "clCreateProgramWithBinary"]
            .map(|name| calls.iter().filter(|call| *call == name).count())
    };
    let cached = || shim.builder().cache(cache.path()).build().unwrap();
    assert_eq!(builds(&cached()), [2, 0]);
    assert_eq!(builds(&cached()), [0, 2]);

    const CL_INVALID_BINARY: i32 = -42;
    shim.fail("clCreateProgramWithBinary", 0, CL_INVALID_BINARY, false);
    assert_eq!(builds(&cached()), [1, 2], "a binary that the driver refuses is built again");

    let uncached = shim.runtime();
    case.load(&uncached);
    assert_eq!(shim.count("clGetProgramInfo"), 0, "nothing would keep a binary");
    assert_eq!(builds(&uncached), [0, 0], "a runtime's networks share its programs");
}

#[test]
fn a_cache_entry_serves_any_weights() {
    let (shim, cache) = (Shim::new(Disguise::None), tempfile::tempdir().unwrap());
    let builds = [1, 2].map(|seed| {
        let case = Case::new(seed, |draft| {
            let x = draft.input(&PICTURE);
            vec![draft.convolve(x)]
        });
        case.assert_runs(&case.load(&shim.builder().cache(cache.path()).build().unwrap()));
        shim.count("clCreateProgramWithSource")
    });
    assert_eq!(builds, [1, 0]);
    assert_eq!(std::fs::read_dir(cache.path()).unwrap().count(), 1);
}

#[test]
fn a_compiled_file_outlives_the_programs_that_it_holds() {
    let (case, file) = (Case::chain(), tempfile::NamedTempFile::new().unwrap());
    let options = on(&["GpuCl"]);
    // It has another name, and so another fingerprint.
    let shim = Shim::new(Disguise::DiscreteGpu);
    shim.runtime().compile(case.graph.clone(), &options, file.path()).unwrap();
    drop(shim);

    let shim = Shim::new(Disguise::None);
    let network = shim.runtime().load_with(case.graph.clone(), &options.compiled(file.path()));
    case.assert_runs(&network.unwrap());
    assert_eq!(shim.count("clCreateProgramWithBinary"), 0);
}

#[test]
fn an_idle_network_gives_back_all_but_its_weights() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    let network = case.load(&shim.runtime());
    let weights = shim.allocated();
    for _ in 0..2 {
        case.assert_runs(&network);
        assert_eq!(shim.allocated() - weights, 4 * PICTURE_BYTES, "two edges, and two between");
        network.release_memory();
        assert_eq!(shim.allocated(), weights);
    }
}

#[test]
fn a_new_shape_shares_the_programs_the_weights_and_the_pool() {
    let shim = Shim::new(Disguise::None);
    let model = Model::from_file(tenon_tests::workspace().join("tests/examples/digits.tflite"));
    let options = LoadOptions::new().backends(["GpuCl"]).plan_cache_size(2);
    let network = shim.runtime().load_with(model.unwrap(), &options).unwrap();
    let plan = network.plan().unwrap();
    let one = plan.graph().info(plan.graph().inputs()[0]).clone();
    let run = |batch: usize| {
        let input = Tensor::zeros(one.with_shape([&[batch], &one.shape()[1..]].concat())).unwrap();
        network.run(&[input.view()]).unwrap();
        let calls = shim.calls();
        ["clBuildProgram", "clEnqueueWriteBuffer", "clCreateBuffer"]
            .map(|name| calls.iter().filter(|call| *call == name).count())
    };
    run(8);
    assert_eq!(run(7)[..2], [0, 1], "only the input is written");
    assert_eq!(run(6), [0, 1, 0], "the buffers of a plan that is gone serve again");
}

#[test]
fn registered_buffers_are_used_in_place() {
    for disguise in [Disguise::None, Disguise::CachingGpu] {
        let (shim, case) = (Shim::new(disguise), Case::chain());
        let (network, info) = (case.load(&shim.runtime()), case.inputs[0].info());
        let [mut input, mut output] = [(); 2].map(|()| {
            let memory = SharedMemory::new(memmap2::MmapMut::map_anon(PICTURE_BYTES).unwrap());
            network.register(info.clone(), memory, &BufferLayout::default()).unwrap()
        });
        input.bytes_mut().copy_from_slice(case.inputs[0].bytes());
        shim.calls();
        let (inputs, outputs) =
            (&mut [Input::Shared(&mut input)], &mut [Output::Shared(&mut output)]);
        network.run_with(inputs, outputs, &RunOptions::new()).unwrap();
        assert_eq!(shim.count("clWaitForEvents"), 1, "a copy would be waited for");
        case.assert_right(&[Tensor::from_bytes(info.clone(), output.bytes()).unwrap()]);
    }
}

#[test]
fn concurrent_runs_do_not_disturb_each_other() {
    let (shim, case) = (Shim::new(Disguise::None), Case::detour());
    let (network, zeros) =
        (case.load(&shim.runtime()), Tensor::zeros(case.inputs[0].info().clone()).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..30).for_each(|_| case.assert_runs(&network)));
            scope.spawn(|| (0..30).for_each(|_| drop(network.run(&[zeros.view()]).unwrap())));
        }
    });
}

#[test]
fn the_profile_has_the_devices_times() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    let network = case.load(&shim.runtime());
    case.assert_runs(&network);
    assert_eq!(shim.count("a timed queue"), 0);
    let (outputs, events) = network.profile(&[case.inputs[0].view()]).unwrap();
    case.assert_right(&outputs);
    assert_eq!(shim.count("clGetEventProfilingInfo"), 3 * 3);
    let layers = Vec::from_iter(events.iter().filter(|event| event.kind == EventKind::Layer));
    assert_eq!(
        Vec::from_iter(layers.iter().map(|it| (&*it.backend, &*it.detail))),
        [("GpuCl", "convolve"); 3]
    );
    assert!(layers.iter().all(|layer| !layer.duration.is_zero()));
    assert!(layers.windows(2).all(|pair| pair[0].start + pair[0].duration <= pair[1].start));
}
