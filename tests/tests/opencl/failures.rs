//! A driver that fails gives a clear error or a fall-back. `Shim` checks that nothing is leaked.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon::graph::layers::{BinaryFunction, FullyConnected, Gather};
use tenon::{Recovery, RuntimeBuilder, Tensor};

use crate::graphs::{Case, PICTURE_BYTES, assert_mentions, backends, first_refusal, on};
use crate::shim::{Disguise, Shim};

const CL_DEVICE_NOT_AVAILABLE: i32 = -2;
const CL_MEM_OBJECT_ALLOCATION_FAILURE: i32 = -4;
const CL_OUT_OF_RESOURCES: i32 = -5;
const CL_PLATFORM_NOT_FOUND_KHR: i32 = -1001;

#[test]
fn without_a_driver_the_backend_is_unavailable() {
    let shim = Shim::new(Disguise::None);
    shim.fail("clGetPlatformIDs", 0, CL_PLATFORM_NOT_FOUND_KHR, true);
    let error = shim.runtime().load_with(Case::chain().graph, &on(&["GpuCl"])).unwrap_err();
    assert_mentions(error, &["GpuCl", "unavailable: no OpenCL driver is installed"]);
}

#[test]
fn a_failed_build_falls_back_with_the_compilers_log() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    shim.break_source();
    let runtime = shim.runtime();
    let network = case.load(&runtime);
    assert_eq!(backends(&network), ["CpuRef"; 3]);
    assert_mentions(first_refusal(&network), &["cannot build", "convolve", "no_such_name"]);
    case.assert_runs(&network);
    let alone = runtime.load_with(case.graph.clone(), &on(&["GpuCl"]));
    assert_mentions(alone.unwrap_err(), &["no_such_name"]);
    assert_eq!(shim.count("clBuildProgram"), 1);
}

#[test]
fn weights_that_do_not_fit_fall_back() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    shim.limit_memory(6000);
    let network = case.load(&shim.runtime());
    assert_mentions(first_refusal(&network), &["out of memory", "ALLOCATION_FAILURE"]);
    assert_eq!(shim.allocated(), 0);
    case.assert_runs(&network);
}

#[test]
fn a_subgraph_beyond_the_memory_option_falls_back() {
    let shim = Shim::new(Disguise::None);
    let case = Case::new(5, |draft| {
        let x = draft.input(&[1, 130, 130, 8]);
        vec![draft.convolve(x)]
    });
    let load =
        |mebibytes| case.load(&shim.builder().option("GpuCl.memory", mebibytes).build().unwrap());
    assert_mentions(first_refusal(&load("1")), &["memory budget"]);
    assert_eq!(backends(&load("2")), ["GpuCl"]);
}

#[test]
fn weights_beyond_the_memory_option_are_not_uploaded() {
    let shim = Shim::new(Disguise::None);
    let case = Case::new(6, |draft| {
        let inputs = [draft.input(&[1, 400]), draft.constant(&[400, 400])];
        vec![draft.add(FullyConnected::new(), &inputs)]
    });
    let runtime = shim.builder().option("GpuCl.memory", "1").build().unwrap();
    let first = case.load(&runtime);
    assert_mentions(first_refusal(&case.load(&runtime)), &["out of memory", "GpuCl.memory"]);
    assert_eq!(shim.count("clCreateBuffer"), 1);
    drop(first);
    assert_eq!(backends(&case.load(&runtime)), ["GpuCl"]);
}

#[test]
fn a_run_without_memory_fails_and_the_next_may_succeed() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    let network = case.load(&shim.runtime());
    let weights = shim.allocated();
    for pictures in 0..4 {
        shim.limit_memory(weights + pictures * PICTURE_BYTES);
        assert_mentions(case.run(&network).unwrap_err(), &["GpuCl", "out of memory"]);
    }
    shim.limit_memory(weights + 4 * PICTURE_BYTES);
    case.assert_runs(&network);
}

#[test]
fn bad_data_fails_its_own_run_and_names_the_layer() {
    let shim = Shim::new(Disguise::None);
    let case = Case::new(8, |draft| {
        let [index, divisor] =
            [6i64, 2].map(|it| draft.given(Tensor::from_slice([1], &[it]).unwrap()));
        draft.builder.name_layers("halve");
        let (index, table) =
            (draft.add(BinaryFunction::Div, &[index, divisor]), draft.constant(&[5, 9]));
        draft.builder.name_layers("embed");
        vec![draft.add(Gather::new(), &[table, index])]
    });
    let network = shim.runtime().load_with(case.graph.clone(), &on(&["GpuCl"])).unwrap();
    for (numbers, parts) in [
        ([10i64, 2], ["embed", "the index 5 is outside an axis of size 5"]),
        ([-1 << 40, 1], ["embed", "the index -1099511627776 is outside"]),
        ([1, 0], ["halve", "divided by zero"]),
    ] {
        let inputs = numbers.map(|it| Tensor::from_slice([1], &[it]).unwrap());
        assert_mentions(network.run(&inputs.each_ref().map(Tensor::view)).unwrap_err(), &parts);
        case.assert_runs(&network);
    }
}

#[test]
fn a_run_on_a_lost_device_is_finished_elsewhere() {
    let (shim, case) = (Shim::new(Disguise::None), Case::detour());
    let runtime = shim.runtime();
    let network = case.load(&runtime);
    case.assert_runs(&network);
    shim.fail("clWaitForEvents", 2, CL_OUT_OF_RESOURCES, true);
    case.assert_runs(&network);
    shim.calls();
    case.assert_runs(&network);
    assert_mentions(first_refusal(&case.load(&runtime)), &["lost"]);
    assert_eq!(shim.calls(), [""; 0], "a lost device is asked nothing more");
}

#[test]
fn a_restart_opens_the_device_again() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    let network = case.load(&shim.builder().recovery(Recovery::Restart(1)).build().unwrap());
    shim.fail("clWaitForEvents", 1, CL_OUT_OF_RESOURCES, false);
    shim.calls();
    case.assert_runs(&network);
    assert_eq!(shim.count("clCreateContext"), 1);
    assert_eq!(backends(&network), ["GpuCl"; 3]);
}

#[test]
fn a_host_that_wants_no_recovery_is_told_of_the_loss() {
    for call in
        ["clEnqueueNDRangeKernel", "clGetEventInfo", "clEnqueueReadBuffer", "clCreateBuffer"]
    {
        let (shim, case) = (Shim::new(Disguise::None), Case::chain());
        let network = case.load(&shim.builder().recovery(Recovery::Fail).build().unwrap());
        shim.fail(call, 0, CL_OUT_OF_RESOURCES, true);
        assert_mentions(case.run(&network).unwrap_err(), &["GpuCl", "is lost", "OUT_OF_RESOURCES"]);
    }
}

#[test]
fn a_forked_child_does_without_the_device() {
    let (shim, case) = (Shim::new(Disguise::None), Case::chain());
    let network = case.load(&shim.builder().threads(1).build().unwrap());
    case.assert_runs(&network);
    // SAFETY: the other tests are waiting for the shim, and the child only runs and leaves.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(120);
            let ran = catch_unwind(AssertUnwindSafe(|| case.assert_runs(&network)));
            libc::_exit(ran.is_err().into());
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
    case.assert_runs(&network);
}

/// Fails the first, a middle and the last call of each function, from the start to the unload.
#[test]
fn any_call_may_fail() {
    let (case, cache) = (Case::detour(), tempfile::tempdir().unwrap());
    let attempt = |builder: RuntimeBuilder| {
        let runtime = builder.cache(cache.path()).build()?;
        case.run(&runtime.load_with(case.graph.clone(), &on(&["GpuCl", "CpuRef"]))?)
    };
    let (shim, mut counts) = (Shim::new(Disguise::None), BTreeMap::<_, usize>::new());
    attempt(shim.builder()).unwrap();
    shim.calls();
    attempt(shim.builder()).unwrap();
    let calls = shim.calls().into_iter().filter(|call| call.starts_with("cl"));
    calls.for_each(|call| *counts.entry(call).or_default() += 1);
    drop(shim);

    let mut errors = 0;
    for (call, count) in counts {
        let mut skips = vec![0, count / 2, count - 1];
        skips.dedup();
        let faults = [(CL_MEM_OBJECT_ALLOCATION_FAILURE, false), (CL_DEVICE_NOT_AVAILABLE, true)];
        for (skip, (code, stays)) in skips.into_iter().flat_map(|skip| faults.map(|it| (skip, it)))
        {
            let shim = Shim::new(Disguise::None);
            shim.fail(&call, skip, code, stays);
            match attempt(shim.builder()) {
                Ok(outputs) => case.assert_right(&outputs),
                Err(error) => {
                    let is_lost = stays && !error.to_string().contains("unavailable");
                    assert!(!is_lost, "no fall-back after {call} {skip}: {error}");
                    assert_mentions(error, &["GpuCl", &format!("({code})")]);
                    errors += 1;
                }
            }
            assert_eq!(shim.objects(), 0, "after {call} {skip} gave {code}");
        }
    }
    assert!(errors > 0, "no fault took effect");
}
