//! What the accelerator's template does beyond the arithmetic, which `tenon check` tests.

use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use tenon::graph::layers::Conv2d;
use tenon::graph::{Graph, GraphBuilder, Quantization};
use tenon::{
    BufferLayout, DataType, Error, Input, LoadOptions, Network, Output, RunOptions, Runtime,
    RuntimeBuilder, SharedMemory, Tensor, TensorInfo,
};
use tenon_tests::PluginFolder;

use super::{compile, folder_with};
use crate::support::{on, placement};

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let files = ["backend.cpp", "compiler.cpp", "compiler.hpp", "driver.cpp", "driver.hpp"];
    compile(&files.map(|file| format!("runtime/cli/templates/accelerator/{file}")))
});

const INPUT: [i8; 4] = [-100, -1, 0, 100];

fn builder(folder: &PluginFolder) -> RuntimeBuilder {
    tenon_tests::builder().backend_path(folder.path())
}

fn int8(shape: [usize; 4]) -> TensorInfo {
    TensorInfo::new(DataType::Int8, shape).with_quantization(Quantization::per_tensor(1.0, 0))
}

/// A convolution for each bias, which adds the bias.
fn chain(biases: &[i32]) -> Graph {
    let mut b = GraphBuilder::new();
    let mut x = b.input("x", int8([1, 2, 2, 1])).unwrap();
    for &bias in biases {
        let weight = b.constant(Tensor::from_bytes(int8([1; 4]), &[1]).unwrap()).unwrap();
        let bias = b.constant(Tensor::from_slice([1], &[bias]).unwrap()).unwrap();
        let quantization = Some(Quantization::per_tensor(1.0, 0));
        x = b.add_as(Conv2d::new(), &[x, weight, bias], DataType::Int8, quantization).unwrap();
    }
    b.finish(&[x]).unwrap()
}

fn run(network: &Network) -> Vec<i8> {
    let input = Tensor::from_bytes(int8([1, 2, 2, 1]), bytemuck::cast_slice(&INPUT)).unwrap();
    network.run(&[input.view()]).unwrap()[0].as_slice().unwrap().to_vec()
}

/// The network, and the progress that its compiler reported.
fn load(runtime: &Runtime, graph: &Graph, options: LoadOptions) -> (Network, Vec<f32>) {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let shared = reports.clone();
    let options = options.on_progress(move |_, fraction| shared.lock().unwrap().push(fraction));
    (runtime.load_with(graph.clone(), &options).unwrap(), reports.lock().unwrap().clone())
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_layer_that_could_overflow_is_handed_back_alone_and_the_cache_remembers() {
    let (folder, graph) = (folder_with(&LIBRARY), chain(&[1, 2, 3, i32::MAX - 200, -4, -5, -6]));
    for compiles in [true, false] {
        let runtime = builder(&folder).cache(folder.path().join("cache")).build().unwrap();
        let (network, progress) = load(&runtime, &graph, on(&["Npu", "CpuRef"]));
        assert_eq!(placement(&network), ["Npu", "Npu", "Npu", "CpuRef", "Npu", "Npu", "Npu"]);
        let plan = network.plan().unwrap();
        let reason = &plan.layers()[3].refusals[0].reason;
        assert_eq!(reason, "handed back: its sums could overflow 32 bits");
        assert_eq!((run(&network), !progress.is_empty()), (vec![127 - 15; 4], compiles));
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_target_keys_the_cache_and_a_run_time_option_does_not() {
    let (folder, graph) = (folder_with(&LIBRARY), chain(&[1, 2, 3, 4]));
    let all = [0.25, 0.5, 0.75, 1.0];
    for (option, value, reports) in
        [("poll_us", "1000", &all[..]), ("poll_us", "50", &[]), ("target", "small", &all)]
    {
        let builder = builder(&folder).cache(folder.path().join("cache"));
        let runtime = builder.option(format!("Npu.{option}"), value).build().unwrap();
        let (network, progress) = load(&runtime, &graph, on(&["Npu"]));
        assert_eq!((run(&network), &progress[..]), (vec![-90, 9, 10, 110], reports), "{option}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn it_compiles_ahead_without_the_device() {
    let (folder, graph) = (folder_with(&LIBRARY), chain(&[1, 2, 3]));
    let file = folder.path().join("model.tenon");
    let compiler = builder(&folder).compile_only(true).build().unwrap();
    compiler.compile(graph.clone(), &on(&["Npu"]), &file).unwrap();
    let runtime = builder(&folder).option("Npu.poll_us", "7").build().unwrap();
    let (network, progress) = load(&runtime, &graph, on(&["Npu"]).compiled(file));
    assert_eq!((run(&network), progress), (vec![-94, 5, 6, 106], vec![]));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn frames_are_used_where_they_lie_also_beyond_the_first_page() {
    let folder = folder_with(&LIBRARY);
    let runtime = builder(&folder).build().unwrap();
    let network = runtime.load_with(chain(&[1, 2, 3]), &on(&["Npu"])).unwrap();
    let from_a_file = || {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 17).unwrap();
        // SAFETY: nothing else has the descriptor.
        unsafe { SharedMemory::from_descriptor(OwnedFd::from(file)) }.unwrap()
    };
    let memories: [fn() -> _; 2] = [from_a_file, || SharedMemory::new(vec![0; 1 << 17])];
    for (memory, offset) in memories.into_iter().flat_map(|it| [(it, 3), (it, 70_001)]) {
        let layout = BufferLayout::default().offset(offset);
        let [mut x, mut y] =
            [(); 2].map(|()| network.register(int8([1, 2, 2, 1]), memory(), &layout).unwrap());
        x.bytes_mut()[offset..][..4].copy_from_slice(bytemuck::cast_slice(&INPUT));
        let (inputs, outputs) = (&mut [Input::Shared(&mut x)], &mut [Output::Shared(&mut y)]);
        network.run_with(inputs, outputs, &RunOptions::new()).unwrap();
        let mut expected = vec![0; 1 << 17];
        expected[offset..][..4].copy_from_slice(bytemuck::cast_slice(&[-94i8, 5, 6, 106]));
        assert!(y.bytes() == expected, "at {offset}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_deadline_stops_a_job_of_hours_and_the_device_goes_on() {
    let folder = folder_with(&LIBRARY);
    let runtime = builder(&folder).build().unwrap();
    let mut b = GraphBuilder::new();
    let image = int8([1, 2048, 2048, 1]);
    let mut x = b.input("x", image.clone()).unwrap();
    let filter = b.constant(Tensor::zeros(int8([1, 255, 255, 1])).unwrap()).unwrap();
    for _ in 0..3 {
        let quantization = Some(Quantization::per_tensor(1.0, 0));
        x = b.add_as(Conv2d::new(), &[x, filter], DataType::Int8, quantization).unwrap();
    }
    let mut output = Tensor::zeros(b.info(x).clone()).unwrap();
    let slow = runtime.load_with(b.finish(&[x]).unwrap(), &on(&["Npu"])).unwrap();
    let input = Tensor::zeros(image).unwrap();
    let options =
        RunOptions::new().deadline(Instant::now() + std::time::Duration::from_millis(200));
    let (inputs, outputs) =
        (&mut [Input::Tensor(input.view())], &mut [Output::Tensor(output.view_mut())]);
    let outcome = slow.run_with(inputs, outputs, &options);
    assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");
    let next = runtime.load_with(chain(&[1, 2, 3]), &on(&["Npu"])).unwrap();
    assert_eq!(run(&next), [-94, 5, 6, 106]);
}
