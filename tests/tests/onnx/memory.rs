//! Weights that a backend has packed take no memory a second time.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use tenon::{ImportOptions, Limit, Limits, Model, Network, Tensor};
use tenon_graph::DataType::Float32;
use tenon_graph::layers::{FullyConnected, Transpose};
use tenon_graph::{Constant, Error, Graph, GraphBuilder, TensorInfo};

use crate::write::{self, floats, node};

const SIDE: usize = 512;

/// Each element is the index of its column.
fn matrix() -> Tensor {
    floats(&[SIDE, SIDE], &Vec::from_iter((0..SIDE * SIDE).map(|index| (index % SIDE) as f32)))
}

fn check_product(network: &Network, rows: usize) {
    let outputs = network.run(&[floats(&[rows, SIDE], &vec![1.0; rows * SIDE]).view()]).unwrap();
    let expected = Vec::from_iter((0..rows * SIDE).map(|index| (index % SIDE * SIDE) as f32));
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), expected);
}

fn product_with(weights: Constant) -> Graph {
    let mut builder = GraphBuilder::new();
    let input = builder.input("x", TensorInfo::new(Float32, [1, SIDE])).unwrap();
    let weights = builder.shared_constant("w", matrix().info().clone(), weights).unwrap();
    let weights = builder.add(Transpose::new().axes(vec![1, 0]), &[weights]).unwrap();
    let output = builder.add(FullyConnected::new(), &[input, weights]).unwrap();
    builder.finish(&[output]).unwrap()
}

#[test]
fn the_source_of_folded_weights_is_loaded_once_and_dropped() {
    for backend in ["CpuAcc", "CpuRef"] {
        let made = Arc::new((AtomicUsize::new(0), Mutex::new(Weak::new())));
        let record = made.clone();
        let weights = Constant::deferred(None, matrix().info().clone(), move || {
            let data = Arc::new(matrix());
            record.0.fetch_add(1, SeqCst);
            *record.1.lock().unwrap() = Arc::downgrade(&data);
            Ok(data)
        });
        let runtime = tenon_tests::builder_with_cpu_acc().build().unwrap();
        let options = tenon::LoadOptions::new().backends([backend]);
        // With this pass, the layer would read the source and nothing would be folded.
        let options = options.disable_passes([tenon::Pass::MatrixProducts]);
        let network = runtime.load_with(product_with(weights), &options).unwrap();
        check_product(&network, 1);
        assert_eq!((made.0.load(SeqCst), made.1.lock().unwrap().strong_count()), (1, 0));
    }
}

#[test]
fn weights_that_cannot_be_loaded_are_an_error() {
    let weights = Constant::deferred(None, matrix().info().clone(), || Err(Error::OutOfMemory(1)));
    let runtime = tenon_tests::builder_with_cpu_acc().build().unwrap();
    let error = runtime.load(product_with(weights)).err().unwrap().to_string();
    assert!(error.contains("out of memory"), "{error}");
}

#[test]
fn weights_count_at_the_size_that_a_backend_gives_them() {
    // Half a mebibyte of 4-bit weights. Their blocks lie across the sums, so CpuAcc holds them as
    // four mebibytes of float32.
    let weights = write::header("w", 21, &[1024, 1024]).bytes(9, vec![0x11u8; 1 << 19]);
    let file = write::Graph::default()
        .input("x", Float32, "1 1024")
        .initializer(weights)
        .constant("scales", floats(&[1024, 8], &[1.0; 8192]))
        .node(node("DequantizeLinear", "w scales", "real").int("axis", 1).int("block_size", 128))
        .node(node("MatMul", "x real", "y"))
        .output("y", Float32, "1 1024")
        .model(21);
    let model = crate::open(file).unwrap();
    let runtime = tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap();
    let load = |most: u64| {
        runtime.load(model.clone().with_limits(Limits::new().with(Limit::TotalBytes, most)))
    };
    let error = load(3 << 20).unwrap_err();
    assert_eq!(error.limit(), Some(Limit::TotalBytes), "{error}");
    assert!(error.to_string().contains("the weights for CpuAcc"), "{error}");
    // Each network has a count of its own, although they share the backend.
    for network in [(); 4].map(|()| load(10 << 20).unwrap()) {
        let outputs = network.run(&[floats(&[1, 1024], &[1.0; 1024]).view()]).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [1024.0; 1024]);
    }
}

#[test]
fn weights_count_once_however_they_are_folded_and_however_many_plans_share_them() {
    let product = |graph: write::Graph, index: usize| {
        let (weights, output) = (format!("w{index}"), format!("y{index}"));
        let product = node("MatMul", &format!("x {weights}"), &output);
        graph.constant(&weights, matrix()).node(product).output(&output, Float32, "rows 512")
    };
    let graph = (0..8).fold(write::Graph::default().input("x", Float32, "rows 512"), product);
    let model = crate::open(graph.model(18)).unwrap();
    let runtime = tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap();
    for backend in ["CpuAcc", "CpuRef"] {
        let load = |most: u64| {
            let model = model.clone().with_limits(Limits::new().with(Limit::TotalBytes, most));
            let options = tenon::LoadOptions::new().backends([backend]).input_shapes([[1, SIDE]]);
            runtime.load_with(model, &options)
        };
        assert_eq!(load(7 << 20).unwrap_err().limit(), Some(Limit::TotalBytes));
        let network = load(10 << 20).unwrap();
        (1..4).for_each(|rows| check_product(&network, rows));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn mapped_pages_of_packed_weights_leave_memory_at_every_alignment() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = tenon_tests::builder_with_cpu_acc().build().unwrap();
    for name in ["w", "ww", "www", "wwww"] {
        let path = folder.path().join(format!("{name}.onnx"));
        let file = write::Graph::default()
            .input("x", Float32, "rows 512")
            .constant(name, matrix())
            .node(node("MatMul", &format!("x {name}"), "y"))
            .output("y", Float32, "rows 512")
            .model(18);
        std::fs::write(&path, file).unwrap();
        let mut options = ImportOptions::default();
        // SAFETY: nothing writes to the file again.
        unsafe { options.set_mmap(true) };
        let network = runtime.load(Model::from_file_with(&path, &options).unwrap()).unwrap();
        (1..4).for_each(|rows| check_product(&network, rows));

        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let mut mapping = maps.lines().skip_while(|line| !line.ends_with(path.to_str().unwrap()));
        let resident = mapping.find_map(|line| line.strip_prefix("Rss:")).unwrap();
        let kibibytes: usize = resident.trim_end_matches("kB").trim().parse().unwrap();
        assert!(kibibytes <= 128, "{kibibytes} KiB of 1024 are resident");
    }
}
