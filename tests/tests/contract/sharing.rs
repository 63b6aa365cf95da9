//! How tensors cross between memories: directly, by import or by copy.

use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use tenon::EdgeStrategy::{self, Copy, Direct, Import};
use tenon::graph::layers::{BinaryFunction, Concat, Split, UnaryFunction};
use tenon::{
    BufferLayout, Input, Network, Output, RunOptions, Selector, SharedMemory, Tensor, TensorView,
};

use crate::graphs::{CHAIN_OUTPUT, INPUT, answer, assert_mentions, build, chain, info};
use crate::rig::{Rig, on};

/// `magnitude` on `middle`, between layers on `outer`.
fn sandwich(rig: &Rig, outer: &str, middle: &str) -> Network {
    let options = on(&[outer]).pin(Selector::Name("magnitude".into()), middle);
    let network = rig.runtime().load_with(chain(), &options).unwrap();
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    network
}

fn strategies(network: &Network) -> Vec<EdgeStrategy> {
    network.plan().unwrap().edges().iter().map(|edge| edge.strategy).collect()
}

fn copies(rig: &Rig) -> usize {
    rig.calls(&["upload", "download"]).len()
}

#[test]
fn each_edge_takes_the_cheapest_way_that_both_sides_allow() {
    for (settings, expected, copy_count) in [
        ("", [Direct, Direct, Direct, Direct], 0),
        ("handles=true", [Direct, Copy, Copy, Direct], 2),
        ("handles=true imports=descriptor", [Direct, Copy, Copy, Direct], 2),
        ("handles=true imports=pointer", [Direct, Import, Import, Direct], 0),
        ("handles=true exports=pointer", [Direct, Copy, Import, Direct], 1),
        (
            "handles=true imports=pointer exports=pointer declines=true",
            [Direct, Import, Import, Direct],
            2,
        ),
    ] {
        let rig = Rig::new(settings);
        assert_eq!(strategies(&sandwich(&rig, "CpuRef", "MockA")), expected, "{settings}");
        assert_eq!(copies(&rig), copy_count, "{settings}");
    }
}

#[test]
fn two_devices_share_a_descriptor() {
    let both = "handles=true imports=descriptor exports=descriptor";
    let rig = Rig::new(&format!(
        "{both} {}",
        both.replace(' ', " MockB.").replace("handles", "MockB.handles")
    ));
    assert_eq!(strategies(&sandwich(&rig, "MockB", "MockA")), [Copy, Import, Import, Copy]);
    assert_eq!((rig.calls(&["import"]), copies(&rig)), (vec!["import descriptor".into()], 0));
}

#[test]
fn concatenating_and_splitting_move_nothing() {
    let graph = || {
        build(|b, x| {
            let halves = [b.add(UnaryFunction::Neg, &[x])?, b.add(UnaryFunction::Abs, &[x])?];
            let joined = b.name_layers("view").add(Concat::new(), &halves)?;
            let doubled = b.name_layers("double").add(BinaryFunction::Add, &[joined, joined])?;
            let parts =
                b.name_layers("view").add_many(Split::new().sizes(vec![2, 2]), &[doubled])?;
            b.name_layers("difference").add_many(BinaryFunction::Sub, &parts)
        })
    };
    for (settings, view_count, copy_count) in [
        ("", 2, 0),
        ("handles=true sub_tensors=true", 2, 2),
        ("handles=true", 0, 8),
        ("alignment=64", 0, 0),
    ] {
        let rig = Rig::new(&format!("refuse=view {settings}"));
        let network = rig.runtime().load_with(graph(), &on(&["MockA", "CpuRef"])).unwrap();
        assert_eq!(answer(&network), [-4.0, 0.0, -12.0, 0.0]);
        let views =
            network.plan().unwrap().subgraphs().iter().filter(|subgraph| subgraph.is_view).count();
        assert_eq!((views, copies(&rig)), (view_count, copy_count), "{settings}");
    }
}

#[test]
fn a_callers_buffer_is_copied_only_when_it_does_not_suit() {
    // The mock panics at a misaligned buffer, and reads as far past the end as it has declared.
    let pages = memmap2::MmapOptions::new().len(1 << 17).map_anon().unwrap();
    let (end, start) = (1 << 16, pages.as_ptr());
    // SAFETY: the second half of our own mapping, which nothing refers to.
    assert_eq!(unsafe { libc::mprotect(start.add(end) as _, end, libc::PROT_NONE) }, 0);
    for (settings, strategy) in [("alignment=256", Direct), ("over_read=100", Copy)] {
        let network = Rig::new(settings).runtime().load_with(chain(), &on(&["MockA"])).unwrap();
        assert_eq!(strategies(&network), [strategy; 2]);
        // SAFETY: the last readable bytes of the mapping.
        let last = unsafe {
            std::slice::from_raw_parts_mut(start.add(end - 16).cast::<f32>().cast_mut(), 4)
        };
        last.copy_from_slice(&INPUT);
        let outputs = network.run(&[TensorView::from_slice([2, 2], last).unwrap()]).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), CHAIN_OUTPUT);
    }
}

fn memfd(size: u64) -> File {
    // SAFETY: the name is a C string, and the new descriptor is ours alone.
    let file =
        File::from(unsafe { OwnedFd::from_raw_fd(libc::memfd_create(c"frame".as_ptr(), 0)) });
    file.set_len(size).unwrap();
    file
}

#[test]
fn padded_frames_are_registered_once_and_reused() {
    for (settings, imports, copy_count) in [
        ("handles=true imports=descriptor", 2, 0),
        ("handles=true imports=pointer", 2, 0),
        ("handles=true", 0, 6),
        ("", 0, 0),
    ] {
        let rig = Rig::new(settings);
        let network = rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap();
        let (camera, display) = (memfd(100), memfd(100));
        let register = |file: &File| {
            let descriptor = file.try_clone().unwrap().into();
            // SAFETY: the files are only read and written between runs, and keep their size.
            let memory = unsafe { SharedMemory::from_descriptor(descriptor) }.unwrap();
            network
                .register(info(), memory, &BufferLayout::default().offset(12).strides([32, 4]))
                .unwrap()
        };
        let (mut frame, mut result) = (register(&camera), register(&display));
        for value in [1.0f32, 2.0, 3.0] {
            camera.write_all_at(bytemuck::bytes_of(&[value, 0.0]), 12).unwrap();
            camera.write_all_at(bytemuck::bytes_of(&[-2.0, value]), 44).unwrap();
            network
                .run_with(
                    &mut [Input::Shared(&mut frame)],
                    &mut [Output::Shared(&mut result)],
                    &RunOptions::new(),
                )
                .unwrap();
            let mut expected = [0.0; 25];
            (expected[3], expected[4], expected[11], expected[12]) =
                (-value * value - value, 0.0, -2.0, -value * value - value);
            let mut shown = [0.0f32; 25];
            display.read_exact_at(bytemuck::cast_slice_mut(&mut shown), 0).unwrap();
            assert_eq!(shown, expected, "{settings}");
        }
        assert_eq!((rig.count("import"), copies(&rig)), (imports, copy_count), "{settings}");
        assert_eq!(answer(&network), CHAIN_OUTPUT, "a plain tensor after a registered one");
    }
}

#[test]
fn a_profile_shows_each_copy_of_a_registered_buffer() {
    for (settings, pitch, expected) in [
        ("handles=true imports=pointer", 32, 0),
        ("", 8, 0),
        ("", 32, 2),
        ("handles=true", 8, 2),
        ("handles=true", 32, 4),
    ] {
        let network = Rig::new(settings).runtime().load_with(chain(), &on(&["MockA"])).unwrap();
        let [mut frame, mut result] = [(); 2].map(|()| {
            // SAFETY: nothing else has the file.
            let memory = unsafe { SharedMemory::from_descriptor(memfd(100).into()) }.unwrap();
            network.register(info(), memory, &BufferLayout::default().strides([pitch, 4])).unwrap()
        });
        let profiler = tenon::Profiler::new();
        let options = RunOptions::new().profiler(&profiler);
        let (frame, result) = (Input::Shared(&mut frame), Output::Shared(&mut result));
        network.session().run_with(&mut [frame], &mut [result], &options).unwrap();
        let events = profiler.take_events();
        let count = |kind| events.iter().filter(|event| event.kind == kind).count();
        let counts = [tenon::EventKind::Subgraph, tenon::EventKind::Copy].map(count);
        assert_eq!(counts, [1, expected], "{settings} {pitch}");
    }
}

#[test]
fn read_only_memory_is_an_input_and_never_an_output() {
    let network = Rig::new("").runtime().load_with(chain(), &on(&["CpuRef"])).unwrap();
    let [mut frame, mut result] = [(); 2].map(|()| {
        // SAFETY: nothing else has the descriptor.
        let memory = unsafe { SharedMemory::from_read_only_descriptor(memfd(16).into()) }.unwrap();
        network.register(info(), memory, &BufferLayout::default()).unwrap()
    });
    assert_eq!((frame.bytes().len(), frame.bytes_mut().len()), (16, 0));
    let (mut inputs, options) = ([Input::Shared(&mut frame)], RunOptions::new());
    let outputs = network.session().run_to_tensors(&mut inputs, &options).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [0.0; 4]);
    let refusal = network.run_with(&mut inputs, &mut [Output::Shared(&mut result)], &options);
    assert_mentions(refusal.unwrap_err(), &["is in read-only memory"]);
}

#[test]
fn a_registered_buffer_may_be_misaligned_but_must_hold_its_tensor() {
    let network = Rig::new("").runtime().load_with(chain(), &on(&["CpuRef"])).unwrap();
    let register =
        |layout: BufferLayout| network.register(info(), SharedMemory::new(vec![0u8; 17]), &layout);
    assert_mentions(
        register(BufferLayout::default().offset(2)).unwrap_err(),
        &["ends at byte 18 of a buffer of 17"],
    );
    assert_mentions(
        register(BufferLayout::default().strides([usize::MAX, 4])).unwrap_err(),
        &["buffer of 17"],
    );
    assert_mentions(register(BufferLayout::default().strides([4])).unwrap_err(), &["strides [4]"]);

    let (mut buffer, mut output) =
        (register(BufferLayout::default().offset(1)).unwrap(), Tensor::zeros(info()).unwrap());
    buffer.bytes_mut()[1..].copy_from_slice(bytemuck::bytes_of(&INPUT));
    network
        .run_with(
            &mut [Input::Shared(&mut buffer)],
            &mut [Output::Tensor(output.view_mut())],
            &RunOptions::new(),
        )
        .unwrap();
    assert_eq!(output.as_slice::<f32>().unwrap(), CHAIN_OUTPUT);
}
