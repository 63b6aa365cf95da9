//! Scales that are constants, and the layers that read packed weights, on every way to a backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon::graph::DataType::{
    self, BFloat16, Float16, Float32, Int2, Int4, Int8, Uint2, Uint4, Uint8,
};
use tenon::graph::layers::{FullyConnected, Gather, InputPrecision};
use tenon::graph::{
    Constant, ConstantTensor, Error, Granularity, Graph, GraphBuilder, Op, Quantization, Tensor,
    TensorInfo, ZeroPoints, bf16, f16,
};
use tenon::plugin::__private::wire::{EncodedGraph, decode_graph};
use tenon::{LoadOptions, Runtime};
use tenon_tests::PluginFolder;

use crate::support::{
    Quantized, assert_matches, check, check_fails, floats, noise, packed, tensor,
};

const BY_TWO: Granularity = Granularity::Block { axis: 1, size: 2 };

#[test]
fn gathered_rows_are_real_values() {
    // The rows are -2 -1 0 and 1 1 -2, and each ends in a short block.
    let table = packed(Int2, [2, 3], &[0b01_00_11_10, 0b10_01]);
    let table = table.grouped(BY_TWO, &[1.0, 2.0, 3.0, 4.0], &[0, 1, -1, 0]);
    let expected = floats([1, 2, 3], &[6, 6, -8, -2, -1, -2]);
    check(Gather::new(), &[&table, &tensor([1, 2], &[-1i64, 0])], &expected);
    check_fails(Gather::new(), &[&table, &tensor([1], &[2i32])], "outside an axis of size 2");

    let table = tensor([2, 2], &[1u8, 2, 3, 4]).grouped(Granularity::Axis(0), &[1.0, 0.5], &[0, 9]);
    check(Gather::new(), &[&table, &tensor([], &[1i32])], &floats([2], &[-3.0, -2.5]));
}

#[test]
fn stored_parameters_are_the_lists_that_they_hold() {
    let scales = tensor([2, 1], &[0.5, -3.0].map(f16::from_f32));
    // Each row of zero points takes a whole byte.
    let zero_points = ZeroPoints::Stored(packed(Int4, [2, 2], &[0x7f, 0x72]).into());
    let stored = Quantization::stored(BY_TWO, scales.into(), zero_points);
    let loaded = stored.load().unwrap();
    assert_eq!(
        (loaded.scale(1), loaded.zero_point(1), loaded.shared_zero_point()),
        (-3.0, 2, None)
    );
    assert_eq!((stored.scales(), stored.zero_points()), (&[0.5, -3.0][..], &[-1, 2][..]));
    let [same, other] =
        [2, 3].map(|last| Quantization::new(BY_TWO, vec![0.5, -3.0], vec![-1, last]));
    assert!(stored == same && stored != other && same.identity() != other.identity());

    let fits = |data_type, shape: [usize; 2]| {
        TensorInfo::new(data_type, shape).with_quantization(stored.clone()).validate().is_ok()
    };
    assert!(fits(Int4, [2, 2]) && fits(Int8, [2, 1]));
    assert!(!fits(Int4, [2, 3]) && !fits(Uint4, [2, 2]) && !fits(Int2, [2, 2]));
}

/// Multiplies an input by `weights`, and picks three of their rows.
fn tied(weights: &Tensor) -> (Graph, [Tensor; 2]) {
    let inputs = [noise([2, weights.info().shape()[1]], 1), tensor([3], &[1i32, -1, 0])];
    let mut b = GraphBuilder::new();
    let [x, rows] = [0, 1].map(|at| b.input(format!("x{at}"), inputs[at].info().clone()).unwrap());
    let weights = b.constant(weights.clone()).unwrap();
    let outputs =
        [b.add(FullyConnected::new(), &[x, weights]), b.add(Gather::new(), &[weights, rows])];
    (b.finish(&outputs.map(Result::unwrap)).unwrap(), inputs)
}

fn random(data_type: DataType, shape: [usize; 2]) -> Tensor {
    let mut tensor = Tensor::zeros(TensorInfo::new(data_type, shape)).unwrap();
    fastrand::Rng::with_seed(shape[1] as u64).fill(tensor.bytes_mut());
    tensor
}

/// Random weights with stored parameters, by row or in blocks of 8.
fn weights(
    data_type: DataType,
    shape: [usize; 2],
    in_blocks: bool,
    scale_type: DataType,
) -> Tensor {
    let (granularity, grid) = match in_blocks {
        true => (Granularity::Block { axis: 1, size: 8 }, [shape[0], shape[1].div_ceil(8)]),
        false => (Granularity::Axis(0), [shape[0], 1]),
    };
    let scales = (0..grid[0] * grid[1]).map(|at| (at % 7) as f32 / 256.0 - 0.01);
    let scales = match scale_type {
        Float16 => tensor(grid, &Vec::from_iter(scales.map(f16::from_f32))),
        BFloat16 => tensor(grid, &Vec::from_iter(scales.map(bf16::from_f32))),
        _ => tensor(grid, &Vec::from_iter(scales)),
    };
    let zero_points = match scale_type {
        Float32 => ZeroPoints::Shared(1),
        _ => ZeroPoints::Stored(random(data_type, [grid[0], grid[1] + 1]).into()),
    };
    let quantization = Quantization::stored(granularity, scales.into(), zero_points);
    let weights = random(data_type, shape);
    let info = weights.info().clone().with_quantization(quantization);
    weights.with_info(info).unwrap()
}

/// Runs [`tied`] on `backend` alone. `CpuRef` must give the same from lists of the same parameters.
fn compare(runtime: &Runtime, backend: &str, weights: &Tensor) {
    let outputs = |backend, weights| {
        let (graph, inputs) = tied(weights);
        let network = runtime.load_with(graph, &LoadOptions::new().backends([backend])).unwrap();
        network.run(&inputs.each_ref().map(Tensor::view)).unwrap()
    };
    let found = outputs(backend, weights);
    let stored = weights.info().quantization().unwrap();
    let listed =
        weights.clone().grouped(stored.granularity(), stored.scales(), stored.zero_points());
    for (found, expected) in found.iter().zip(&outputs("CpuRef", &listed)) {
        assert_matches(found, expected, &Gather::new().into());
    }
}

/// Both layers of [`tied`] as their decompositions.
fn decomposed(weights: &Tensor) -> Graph {
    let (mut b, inputs) = (GraphBuilder::new(), tied(weights).1);
    let [x, rows] = inputs.map(|input| b.input("", input.info().clone()).unwrap());
    let weights = b.constant(weights.clone()).unwrap();
    let product = FullyConnected::new().input_precision(InputPrecision::Int8);
    let outputs = [(Op::from(product), [x, weights]), (Gather::new().into(), [weights, rows])]
        .map(|(op, inputs)| op.decompose(&mut b, &inputs).unwrap().unwrap()[0]);
    b.finish(&outputs).unwrap()
}

#[test]
fn a_plugin_of_level_1_gets_packed_weights_and_no_table_of_floats() {
    let folder = PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    let runtime = tenon_tests::builder().backend_path(folder.path()).build().unwrap();
    for data_type in [Int2, Uint2, Int4, Uint4, Int8, Uint8] {
        for (columns, in_blocks, scale_type) in
            [(24, true, Float16), (20, true, Float32), (21, true, BFloat16), (24, false, Float16)]
        {
            let weights = weights(data_type, [40, columns], in_blocks, scale_type);
            compare(&runtime, "QuirkyA", &weights);
            let graph = decomposed(&weights);
            let product = graph.layers().iter().find(|it| it.op.name() == "FullyConnected");
            let given = graph.info(product.unwrap().inputs[1]);
            assert_eq!(given.data_type().bits(), data_type.bits().max(4));
            let mut floats = graph.operands().iter().filter(|it| it.info.data_type().is_float());
            assert!(floats.all(|it| it.info.element_count() < 40 * columns), "{given}");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn stored_scales_reach_a_helper_process() {
    let runtime = tenon_tests::isolated(tenon_tests::builder_with_cpu_acc()).build().unwrap();
    // Small constants travel in the message, and large ones in shared memory.
    for rows in [4, 400] {
        compare(&runtime, "CpuAcc", &weights(Uint4, [rows, 64], true, Float16));
    }
    assert!(runtime.process_id("CpuAcc").is_some());
}

#[test]
fn a_compiled_file_keeps_scales_in_their_own_type() {
    let (runtime, file) = (tenon_tests::builder().build().unwrap(), tempfile::NamedTempFile::new());
    let (weights, path) = (weights(Uint2, [9, 32], true, BFloat16), file.unwrap().into_temp_path());
    let ((graph, inputs), options) = (tied(&weights), LoadOptions::new().backends(["CpuRef"]));
    runtime.compile(graph.clone(), &options, &path).unwrap();
    let [fresh, restored] = [options.clone(), options.compiled(&path)]
        .map(|options| runtime.load_with(graph.clone(), &options).unwrap());
    let inputs = inputs.each_ref().map(Tensor::view);
    assert_eq!(restored.run(&inputs).unwrap(), fresh.run(&inputs).unwrap());
    let plan = restored.plan().unwrap();
    let quantization = plan.graph().quantizations().next().unwrap();
    assert_eq!(quantization.load().unwrap().scale_type(), BFloat16);
}

#[test]
fn a_decoded_graph_has_not_read_its_scales_and_a_failed_read_is_an_error() {
    let (reads, info) = (Arc::new(AtomicUsize::new(0)), TensorInfo::new(Float16, [4]));
    let counter = reads.clone();
    let data = Constant::deferred(None, info.clone(), move || {
        counter.fetch_add(1, Ordering::Relaxed);
        Err(Error::Graph("the disk is gone".into()))
    });
    let scales = ConstantTensor::new(info, data).unwrap();
    let quantization = Quantization::stored(BY_TWO, scales, ZeroPoints::Shared(8));
    let info = TensorInfo::new(Uint4, [2, 4]).with_quantization(quantization.clone());
    let (graph, _) = tied(&Tensor::zeros(info.clone()).unwrap());

    let encoded = EncodedGraph::deferring(&graph, 2).unwrap();
    // SAFETY: `encoded` owns what the raw graph points at.
    let decoded = unsafe { decode_graph(&encoded.raw()) }.unwrap().graph;
    let received = decoded.quantizations().next().unwrap();
    assert_eq!((received.identity(), received), (quantization.identity(), &quantization));
    assert_eq!(reads.load(Ordering::Relaxed), 0);

    assert!(received.load().is_err() && EncodedGraph::new(&graph, 2).is_err());
    assert!(received.check_reads().is_ok());
    assert!(
        received.scales().iter().all(|scale| scale.is_nan()) && received.check_reads().is_err()
    );
    let product = graph.extract(&[0], &graph.outputs()[..1]).0;
    let refusal = EncodedGraph::deferring(&product, 1).err().unwrap();
    assert!(refusal.to_string().contains("the disk is gone"), "{refusal}");
}

#[test]
fn a_long_list_crosses_the_abi_without_a_copy() {
    let scales = Vec::from_iter((1..=300u16).map(f32::from));
    let weights = random(Int8, [300, 4]).grouped(Granularity::Axis(0), &scales, &[0; 300]);
    let (graph, _) = tied(&weights);
    let encoded = EncodedGraph::new(&graph, 2).unwrap();
    // SAFETY: `encoded` owns what the raw graph points at.
    let decoded = unsafe { decode_graph(&encoded.raw()) }.unwrap().graph;
    let [sent, received] = [&graph, &decoded].map(|it| it.quantizations().next().unwrap());
    assert!(std::ptr::eq(sent.scales(), received.scales()) && received.scales() == scales);
}
