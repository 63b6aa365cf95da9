//! Handles, and memory that is shared instead of copied.

use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd};

use tenon::graph::Graph;
use tenon::graph::layers::{BinaryFunction, Concat, Split, UnaryFunction};
use tenon::{
    BufferLayout, EdgeStrategy, Input, Network, Output, RunOptions, Selector, SharedMemory,
};

use super::Device;
use crate::support::{
    arithmetic, assert_right, assert_says, expected, float, graph, inputs, on, placement,
};

const MOVES: &[&str] = &["map", "read", "write"];

/// On the device, on the host, and on the device again.
fn there_and_back() -> Graph {
    graph(|b, x, y| {
        let product = b.add(BinaryFunction::Mul, &[x, y]).unwrap();
        let size = b.add(UnaryFunction::Abs, &[product]).unwrap();
        vec![b.name_layers("last").add(UnaryFunction::Neg, &[size]).unwrap()]
    })
}

/// How tensors travel between subgraphs.
fn inner_edges(network: &Network) -> Vec<EdgeStrategy> {
    let plan = network.plan().unwrap();
    let inner = plan.edges().iter().filter(|edge| edge.from.is_some() && edge.to.is_some());
    inner.map(|edge| edge.strategy).collect()
}

/// The copies that a run after the first makes, both of which must be right.
fn moves(device: &mut Device, network: &Network, graph: &Graph) -> Vec<String> {
    assert_right(network, graph);
    device.take(&[]);
    assert_right(network, graph);
    device.take(MOVES)
}

#[test]
fn private_memory_is_reached_by_mapping_or_by_copying() {
    for (build, write, read) in [(&[][..], "map write", "map read"), (&["COPIES"], "write", "read")]
    {
        let (mut device, graph) = (Device::new(build), there_and_back());
        let network = device.load(&[], &graph);
        assert_eq!(placement(&network), ["Device", "CpuRef", "Device"]);
        assert_eq!(inner_edges(&network), [EdgeStrategy::Copy; 2]);
        assert_eq!(moves(&mut device, &network, &graph), [write, write, read, write, read]);
    }
}

#[test]
fn edges_to_and_from_the_host_are_imported_or_exported() {
    use EdgeStrategy::{Copy, Import};
    // The caller's own two inputs and one output are always copied.
    let cases: [(&[&str], _, _); 4] = [
        (&["imports=1"], [Import, Import], 3),
        (&["exports=1"], [Import, Copy], 4),
        (&["imports=1", "fault=import"], [Import, Import], 5),
        (&["exports=1", "fault=export"], [Import, Copy], 5),
    ];
    for (options, edges, copies) in cases {
        let (mut device, graph) = (Device::new(&[]), there_and_back());
        let network = device.load(options, &graph);
        assert_eq!(inner_edges(&network), edges, "{options:?}");
        assert_eq!(moves(&mut device, &network, &graph).len(), copies, "{options:?}");
    }
}

#[test]
fn two_devices_share_a_descriptor() {
    let graph = graph(|b, x, y| {
        let product = b.add(BinaryFunction::Mul, &[x, y]).unwrap();
        vec![b.name_layers("last").add(UnaryFunction::Neg, &[product]).unwrap()]
    });
    for (fault, shares) in [("fault=none", true), ("fault=import", false)] {
        let (first, mut second) = (Device::new(&[]), Device::second());
        let builder = second.add_to(first.builder(&["exports=2"]), &["imports=2", fault]);
        let options = on(&["Device"]).pin(Selector::Name("last".into()), "Second");
        let network = builder.build().unwrap().load_with(graph.clone(), &options).unwrap();
        assert_eq!(inner_edges(&network), [EdgeStrategy::Import]);
        let copies = if shares { &["map read"][..] } else { &["map write", "map read"] };
        assert_eq!(moves(&mut second, &network, &graph), copies);
        assert_says(first.journal(), "export descriptor");
        assert_eq!(second.journal().contains("import descriptor"), shares);
    }
}

const FRAME: usize = 128;
const PADDING: u8 = 0xa5;

fn memfd() -> SharedMemory {
    // SAFETY: the name is a C string, and the new descriptor is nobody else's.
    let file = unsafe { File::from_raw_fd(libc::memfd_create(c"frame".as_ptr(), 0)) };
    file.set_len(FRAME as u64).unwrap();
    // SAFETY: nothing else has the descriptor.
    unsafe { SharedMemory::from_descriptor(OwnedFd::from(file)) }.unwrap()
}

fn host_memory() -> SharedMemory {
    SharedMemory::new(vec![0; FRAME])
}

/// The bytes of a frame whose two rows begin at 16 and are `pitch` apart.
fn frame(values: &[f32], pitch: usize) -> Vec<u8> {
    let mut bytes = vec![PADDING; FRAME];
    for (row, values) in values.chunks(4).enumerate() {
        bytes[16 + row * pitch..][..16].copy_from_slice(bytemuck::cast_slice(values));
    }
    bytes
}

/// Runs twice with the first input and the output in frames. Gives the imports and the copies.
fn run_in_frames(options: &[&str], memory: fn() -> SharedMemory, pitch: usize) -> Vec<String> {
    let (mut device, graph) = (Device::new(&[]), arithmetic());
    let (network, inputs) = (device.load(options, &graph), inputs(&graph));
    let layout = BufferLayout::default().offset(16);
    let layout = if pitch == 16 { layout } else { layout.strides([pitch, 4]) };
    let [mut x, mut result] =
        [(); 2].map(|()| network.register(float([2, 4]), memory(), &layout).unwrap());
    for (values, wanted) in
        [(&[0.0; 8][..], &[-0.0; 8][..]), (inputs[0].as_slice().unwrap(), &expected(&graph)[0])]
    {
        x.bytes_mut().copy_from_slice(&frame(values, pitch));
        result.bytes_mut().fill(PADDING);
        let given = &mut [Input::Shared(&mut x), Input::Tensor(inputs[1].view())];
        network.run_with(given, &mut [Output::Shared(&mut result)], &RunOptions::new()).unwrap();
        assert_eq!(result.bytes(), frame(wanted, pitch));
    }
    device.take(&["import", "map"])
}

#[test]
fn registered_frames_are_imported_once_and_used_in_place() {
    let cases: [(_, fn() -> _, _, _); 5] = [
        ("imports=1", host_memory, 16, "import pointer"),
        ("imports=1", host_memory, 48, "import pointer strided"),
        ("imports=3", memfd, 16, "import descriptor"),
        ("imports=2", memfd, 48, "import descriptor strided"),
        ("imports=1", memfd, 48, "import pointer strided"),
    ];
    for (option, memory, pitch, import) in cases {
        // Only the second input, which is not registered, is copied.
        let calls = run_in_frames(&[option], memory, pitch);
        assert_eq!(calls, [import, import, "map write", "map write"]);
    }
}

#[test]
fn frames_that_cannot_be_imported_are_copied() {
    for options in [&[][..], &["imports=2"], &["imports=1", "fault=import"]] {
        let calls = run_in_frames(options, host_memory, 48);
        assert_eq!(calls, ["map write", "map write", "map read"].repeat(2));
    }
}

#[test]
fn sub_tensors_join_and_split_without_a_copy() {
    let graph = graph(|b, x, y| {
        let product = b.add(BinaryFunction::Mul, &[x, y]).unwrap();
        let sum = b.add(BinaryFunction::Add, &[x, y]).unwrap();
        let joined = b.add(Concat::new(), &[product, sum]).unwrap();
        let squared = b.add(BinaryFunction::Mul, &[joined, joined]).unwrap();
        let halves = b.add_many(Split::new().sizes(vec![2, 2]), &[squared]).unwrap();
        vec![b.add(BinaryFunction::Add, &halves).unwrap()]
    });
    for (option, views, copies) in [("sub_tensors=true", 2, 3), ("sub_tensors=false", 0, 9)] {
        let mut device = Device::new(&[]);
        let network = device.load(&[option], &graph);
        let plan = network.plan().unwrap();
        assert_eq!(plan.subgraphs().iter().filter(|subgraph| subgraph.is_view).count(), views);
        assert_eq!(moves(&mut device, &network, &graph).len(), copies);
        assert_eq!(device.journal().matches("sub_tensor at 32").count(), views);
    }
}

#[test]
fn a_subgraph_that_exceeds_the_memory_budget_runs_elsewhere() {
    // Two inputs and an output of 32 bytes each.
    for (budget, backend) in [("budget=96", "Device"), ("budget=95", "CpuRef")] {
        let device = Device::new(&[]);
        let network = device.load(&[budget], &arithmetic());
        assert_eq!(placement(&network), [backend; 3]);
        assert_right(&network, &arithmetic());
    }
}
