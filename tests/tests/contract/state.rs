//! Where a session's state lives: on a device, in the host, or in memory that a helper shares.

use tenon::{Error, Model, Network, Recovery, Runtime, Selector, Session, Tensor};

use crate::decoder::{self, step};
use crate::graphs::assert_mentions;
use crate::rig::{Rig, on};

const LAYERS: usize = 3;
/// What the decoder multiplies a token by.
const GAIN: f32 = 6.0;
const CAPACITY: usize = 1000;
const CACHE_BYTES: usize = CAPACITY * 8;

/// A rig whose settings are `MockB`'s, since only it updates in place.
fn rig(settings: &str) -> Rig {
    Rig::new(&String::from_iter(settings.split_whitespace().map(|it| format!("MockB.{it} "))))
}

fn load(runtime: &Runtime, capacity: usize) -> Network {
    runtime.load_with(decoder::model(LAYERS, capacity), &on(&["MockB", "CpuRef"])).unwrap()
}

/// How often `MockB` has done this to a tensor of a cache's size.
fn cache_calls(rig: &Rig, call: &str) -> usize {
    let line = format!("{call} {CACHE_BYTES}");
    rig.journal_of("MockB").iter().filter(|it| **it == line).count()
}

fn cache_traffic(rig: &Rig) -> [usize; 3] {
    ["create_handle", "upload", "download"].map(|call| cache_calls(rig, call))
}

/// A session whose cache holds the tokens 1 to 4, the last of them from a step of its own.
fn begun(network: &Network) -> Session {
    let mut session = network.session();
    assert_eq!(step(&mut session, &[1.0, 2.0, 3.0], &[1]).unwrap(), [2.0 * GAIN]);
    assert_eq!(step(&mut session, &[4.0], &[0]).unwrap(), [GAIN]);
    session
}

/// Feeds the next tokens of 1, 2, 3 and so on, and checks that the cache holds them all.
#[track_caller]
fn go_on(session: &mut Session, count: usize) {
    let length = session.cache_length() + count;
    let all = Vec::from_iter((1..=length).map(|token| token as f32));
    let picked = step(session, &all[length - count..], &Vec::from_iter(0..length as i32));
    assert_eq!(picked.unwrap(), Vec::from_iter(all.iter().map(|token| token * GAIN)));
}

#[test]
fn every_kind_of_backend_keeps_the_same_cache_with_and_without_a_helper() {
    let kinds = [
        "",
        "alignment=4096 over_read=5000",
        "refuse=UpdateSlice",
        "handles=true",
        "handles=true refuse=Gather",
        "handles=true refuse=UpdateSlice",
        "handles=true queues=true fences=true imports=both exports=both sub_tensors=true",
        "handles=true imports=pointer declines=true",
    ];
    for settings in kinds {
        let rig = rig(settings);
        let isolated = tenon_tests::isolated(rig.builder()).recovery(Recovery::Fail).build();
        for runtime in [rig.runtime(), isolated.unwrap()] {
            let mut session = begun(&load(&runtime, 12));
            go_on(&mut session, 2);
            let mut branch = session.clone();
            step(&mut session, &[50.0, 60.0], &[0]).unwrap();
            session.truncate_cache(5).unwrap();
            go_on(&mut session, 1);
            go_on(&mut branch, 6);
            session.reset();
            go_on(&mut session, 1);
            go_on(&mut session, 1);
        }
    }
}

#[test]
fn a_cache_stays_in_one_handle_that_every_plan_uses() {
    let rig = rig("handles=true");
    let network = load(&rig.runtime(), CAPACITY);
    let mut session = begun(&network);
    for count in [1, 1, 3, 1, 2] {
        go_on(&mut session, count);
        network.release_memory();
    }
    assert_eq!(cache_traffic(&rig), [LAYERS, LAYERS, 0]);

    let mut copy = session.clone();
    go_on(&mut session, 1);
    assert_eq!(cache_traffic(&rig), [LAYERS, LAYERS, LAYERS]);
    go_on(&mut copy, 1);
    assert_eq!(cache_traffic(&rig), [2 * LAYERS, 2 * LAYERS, LAYERS]);

    drop((network, session, copy));
    let journal = rig.journal_of("MockB");
    let last = |call: &str| journal.iter().rposition(|line| line.starts_with(call)).unwrap();
    assert!(last("destroy_handle") < last("release") && last("release") < last("destroy_network"));
    assert!(last("destroy_network") < last("after_unload"));
}

#[test]
fn a_device_needs_room_for_only_one_copy_of_a_cache() {
    let rig = rig(&format!("handles=true budget={}", LAYERS * CACHE_BYTES + CACHE_BYTES / 2));
    let network = load(&rig.runtime(), CAPACITY);
    let (mut first, mut second) = (begun(&network), network.session());
    assert_eq!(cache_calls(&rig, "create_handle"), LAYERS);
    go_on(&mut second, 2);
    assert!(step(&mut second, &[3.0], &[0]).unwrap_err().is_out_of_memory());
    go_on(&mut first, 1);
    first.reset();
    go_on(&mut second, 1);
}

/// Its state is the total of its first input, which is also its first output.
fn counter(runtime: &Runtime) -> Session {
    let model = Model::from_file(tenon_tests::workspace().join("runtime/c/tests/total.tflite"));
    runtime.load_with(model.unwrap(), &on(&["MockA", "CpuRef"])).unwrap().session()
}

fn count(session: &mut Session) -> tenon::Result<f32> {
    let inputs = [Tensor::from_slice([2], &[1f32; 2])?, Tensor::from_slice([2], &[0i8; 2])?];
    Ok(session.run(&inputs.each_ref().map(Tensor::view))?[0].as_slice::<f32>()?[1])
}

#[test]
fn a_device_of_level_1_swaps_two_handles() {
    let rig = Rig::new("handles=true");
    let mut session = counter(&rig.runtime());
    for run in 1..=5 {
        assert_eq!(count(&mut session).unwrap(), run as f32);
    }
    // The state is uploaded once, and backed up in each run.
    let calls = ["create_handle", "upload", "download"].map(|call| rig.count(call));
    assert_eq!(calls, [1 + 2, 1 + 5, 5 + 5]);
}

#[test]
fn a_run_that_fails_or_is_only_profiled_leaves_the_state() {
    let rig = rig("handles=true");
    let model = decoder::model(LAYERS, CAPACITY);
    // The mock takes any index. `CpuRef` refuses one that is out of range, after the updates.
    let options = on(&["MockB", "CpuRef"]).pin(Selector::Kind("Gather".into()), "CpuRef");
    let mut session = begun(&rig.runtime().load_with(model, &options).unwrap());
    step(&mut session, &[9.0], &[1 << 20]).unwrap_err();
    let inputs = decoder::inputs(&[7.0], &[4]);
    let inputs = inputs.each_ref().map(Tensor::view);
    let (outputs, events) = session.profile(&inputs).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap()[0], 7.0 * GAIN);
    assert!(events.iter().any(|event| event.backend == "MockB"));
    let plans = session.plans_for(&inputs).unwrap();
    assert_eq!(plans[0].graph().updates_in_place().count(), LAYERS);
    assert_eq!(session.cache_length(), 4);
    go_on(&mut session, 1);
}

#[test]
fn recurrent_state_outlasts_its_device() {
    let rig = Rig::new("handles=true");
    let unplugged = rig.path("unplugged");
    let builder = rig.builder().option("MockA.unplugged", unplugged.to_str().unwrap());
    let mut session = counter(&builder.build().unwrap());
    assert_eq!([count(&mut session).unwrap(), count(&mut session).unwrap()], [1.0, 2.0]);
    std::fs::write(&unplugged, "").unwrap();
    assert_eq!([count(&mut session).unwrap(), count(&mut session).unwrap()], [3.0, 4.0]);
}

#[test]
fn a_cache_is_lost_with_its_device_and_a_reset_starts_anew() {
    for recovery in [Recovery::FallBack, Recovery::Restart(1), Recovery::Fail] {
        let rig = rig("handles=true");
        let unplugged = rig.path("unplugged");
        let builder = rig.builder().option("MockB.unplugged", unplugged.to_str().unwrap());
        let mut session = begun(&load(&builder.recovery(recovery).build().unwrap(), CAPACITY));
        let mut saved = session.clone();
        std::fs::write(&unplugged, "").unwrap();
        step(&mut session, &[5.0], &[0]).unwrap_err();
        std::fs::remove_file(&unplugged).unwrap();
        for mut session in [session.clone(), session] {
            let error = step(&mut session, &[5.0], &[0]).unwrap_err();
            assert!(matches!(error, Error::StateLost(_)), "{recovery:?}: {error}");
            assert_mentions(error, &["MockB", "unplugged", "reset"]);
            session.reset();
            go_on(&mut session, 2);
        }
        go_on(&mut saved, 1);
    }
}

#[test]
fn state_outlasts_the_loss_of_another_device() {
    let rig = Rig::new("MockB.handles=true");
    let unplugged = rig.path("unplugged");
    let builder = rig.builder().option("MockA.unplugged", unplugged.to_str().unwrap());
    let options = on(&["MockA", "MockB", "CpuRef"]).pin(Selector::Kind("Gather".into()), "MockB");
    let network = builder.build().unwrap().load_with(decoder::model(LAYERS, CAPACITY), &options);
    let mut session = begun(&network.unwrap());
    std::fs::write(&unplugged, "").unwrap();
    assert_eq!(step(&mut session, &[5.0], &[3]).unwrap(), [4.0 * GAIN]);
    go_on(&mut session, 1);
    assert_eq!(cache_traffic(&rig), [2 * LAYERS, 2 * LAYERS, LAYERS]);
    let journal = rig.journal_of("MockB");
    let first = |call: &str| journal.iter().position(|line| line.starts_with(call)).unwrap();
    assert!(first("destroy_network") < first("after_unload"));
}

#[cfg(target_os = "linux")]
mod isolated {
    use super::*;

    /// The resident kilobytes of each writable block that the helper shares with the host.
    fn shared_blocks(runtime: &Runtime) -> Vec<usize> {
        let path = format!("/proc/{}/smaps", runtime.process_id("MockB").unwrap());
        let maps = std::fs::read_to_string(path).unwrap();
        let resident = |block: &str| {
            let figure = block.split_once("\nRss:")?.1.split_whitespace().next()?;
            block.lines().next()?.contains("memfd:tenon").then(|| figure.parse().unwrap())
        };
        maps.split(" rw-s ").skip(1).filter_map(resident).collect()
    }

    #[test]
    fn the_helper_updates_a_cache_where_it_lies() {
        const CACHE_KILOBYTES: usize = 256;
        let rig = rig("over_read=64");
        let runtime = tenon_tests::isolated(rig.builder()).build().unwrap();
        let mut session = begun(&load(&runtime, CACHE_KILOBYTES * 1024 / 8));
        go_on(&mut session, 1);
        // The mock reads all of each cache. The block through which tensors are copied stays small.
        let blocks = shared_blocks(&runtime);
        let large = blocks.iter().filter(|&&kilobytes| kilobytes >= CACHE_KILOBYTES);
        assert_eq!(large.count(), LAYERS, "{blocks:?}");
        assert!(blocks.iter().sum::<usize>() < (LAYERS + 1) * CACHE_KILOBYTES, "{blocks:?}");
        let inputs = decoder::inputs(&[7.0], &[4]);
        let (_, events) = session.profile(&inputs.each_ref().map(Tensor::view)).unwrap();
        assert!(!events.iter().any(|event| event.name.contains("state")), "{events:?}");
    }

    #[test]
    fn a_device_imports_the_shared_cache_once() {
        let rig = rig("handles=true imports=pointer");
        let runtime = tenon_tests::isolated(rig.builder()).build().unwrap();
        let mut session = begun(&load(&runtime, CAPACITY));
        let imports =
            || rig.journal_of("MockB").iter().filter(|it| *it == "import pointer").count();
        [1, 2, 1].into_iter().for_each(|count| go_on(&mut session, count));
        assert_eq!(([0; 3], LAYERS), (cache_traffic(&rig), imports()));
        let blocks = shared_blocks(&runtime).len();
        session.reset();
        assert_eq!(shared_blocks(&runtime).len(), blocks - LAYERS);
    }

    #[test]
    fn a_shared_cache_outlasts_its_helper() {
        for recovery in [Recovery::FallBack, Recovery::Restart(1)] {
            let rig = rig("");
            let runtime = tenon_tests::isolated(rig.builder()).recovery(recovery).build().unwrap();
            let mut session = begun(&load(&runtime, CAPACITY));
            let helper = runtime.process_id("MockB").unwrap();
            // SAFETY: it is our own child, which has not been reaped.
            assert_eq!(unsafe { libc::kill(helper as i32, libc::SIGKILL) }, 0);
            go_on(&mut session, 1);
            go_on(&mut session, 2);
        }
    }

    #[test]
    fn a_forked_child_keeps_off_its_parents_shared_cache() {
        let rig = rig("");
        let runtime = tenon_tests::isolated(rig.builder()).build().unwrap();
        let session = crate::process::in_child(begun(&load(&runtime, CAPACITY)), |session| {
            session.truncate_cache(1).unwrap();
            let refused = matches!(step(session, &[9.0], &[0]), Err(Error::StateLost(_)));
            session.reset();
            go_on(session, 2);
            go_on(session, 1);
            refused
        });
        go_on(&mut { session }, 1);
    }
}

/// C cannot write a model, so its tests read this one.
#[test]
fn the_decoder_of_the_tests_in_c_is_current() {
    let (path, bytes) =
        (tenon_tests::workspace().join("runtime/c/tests/decoder.onnx"), decoder::file(1));
    if std::env::var_os("TENON_BLESS").is_some() {
        std::fs::write(&path, &bytes).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == bytes, "stale; run the tests with TENON_BLESS=1");
}
