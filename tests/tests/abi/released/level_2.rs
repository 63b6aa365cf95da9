//! The plugin of level 2, and the files that Tenon 0.2 stored with it.

use std::sync::Arc;

use tenon::graph::layers::{
    Attention, Cast, Fft, FullyConnected, Gather, Gru, InputPrecision, IntegerConv2d, Lstm,
    RoiAlign, Rotary, UpdateSlice,
};
use tenon::graph::{
    Constant, ConstantTensor, Granularity, Graph, GraphBuilder, Op, Quantization, TensorId,
    ZeroPoints, bf16, f16,
};
use tenon::{DataType, LoadOptions, Network, Tensor, TensorInfo};

use super::{FrozenPlugin, released, stored_cache};
use crate::support::{assert_right, float, graph, on, placement, run, values};

const BOTH: &[&str] = &["Level2", "CpuRef"];

fn plugin() -> FrozenPlugin {
    FrozenPlugin::new("0.2", "level2", &[])
}

fn integers(data_type: DataType, shape: &[usize], quantization: Option<Quantization>) -> Tensor {
    let info = TensorInfo::new(data_type, shape).with_quantization(quantization);
    let bytes = Vec::from_iter((0..info.byte_size()).map(|index| (index * 89 + 13) as u8));
    Tensor::from_bytes(info, &bytes).unwrap()
}

/// As if it still lay in a model's file.
fn deferred(tensor: Tensor) -> ConstantTensor {
    let (info, tensor) = (tensor.info().clone(), Arc::new(tensor));
    let data = Constant::deferred(None, info.clone(), move || Ok(tensor.clone()));
    ConstantTensor::new(info, data).unwrap()
}

fn floats(b: &mut GraphBuilder, shape: &[usize], seed: usize) -> TensorId {
    b.constant(values(shape, seed)).unwrap()
}

fn counts(b: &mut GraphBuilder, counts: &[i32]) -> TensorId {
    b.constant(Tensor::from_slice([counts.len()], counts).unwrap()).unwrap()
}

/// A block of a decoder, with narrow weights in each form. All of it but a cast suits the plugin.
fn decoder(b: &mut GraphBuilder) -> Vec<TensorId> {
    let scales = Vec::from_iter((1..=24).map(|it| f16::from_f32(it as f32 / 64.0)));
    let by_block = Quantization::stored(
        Granularity::Block { axis: 1, size: 4 },
        deferred(Tensor::from_slice([6, 4], &scales).unwrap()),
        ZeroPoints::Stored(integers(DataType::Uint4, &[6, 6], None).into()),
    );
    let scales = Vec::from_iter((0..300).map(|it| 0.01 + it as f32 / 4096.0));
    let by_row = Quantization::new(Granularity::Axis(0), scales, vec![-1; 300]);
    let short = Vec::from_iter((0..2400).map(|it| bf16::from_f32((it % 7 - 3) as f32 / 64.0)));

    let tokens = b.input("tokens", float([1, 4, 3])).unwrap();
    let tokens = b.add_as(Cast::new(), &[tokens], DataType::Int32, None).unwrap();
    let table = b.constant(integers(DataType::Uint4, &[6, 16], Some(by_block))).unwrap();
    let mut x = b.add(Gather::new(), &[table, tokens]).unwrap();
    for (layer, weights) in [
        (
            FullyConnected::new().input_precision(InputPrecision::Int8),
            integers(DataType::Int2, &[300, 16], Some(by_row)),
        ),
        (
            FullyConnected::new().transposed_weights(true),
            Tensor::from_slice([300, 8], &short).unwrap(),
        ),
    ] {
        let weights = b.constant(weights).unwrap();
        x = b.add(layer, &[x, weights]).unwrap();
    }
    let angles = [1, 2].map(|seed| floats(b, &[1, 3, 3], seed));
    let queries = b.add(Rotary::new().interleaved(true), &[x, angles[0], angles[1]]).unwrap();
    let [cache, rows] = [7, 3].map(|length| b.input("keys", float([1, 2, length, 8])).unwrap());
    let (start, count) = (counts(b, &[2]), counts(b, &[5]));
    let cache = b.add(UpdateSlice::new().axis(2), &[cache, rows, start]).unwrap();
    let attention = Attention::new().causal(true).counted(true).window(3).soft_cap(2.0);
    vec![b.add(attention.zeroes_nan_weights(true), &[queries, cache, cache, count]).unwrap(), x]
}

/// The kinds and attributes of level 2 that the plugin leaves to `CpuRef`.
fn others(b: &mut GraphBuilder) -> Vec<TensorId> {
    let (sequence, lengths) = (b.input("sequence", float([3, 2, 2])).unwrap(), counts(b, &[3, 2]));
    let state = floats(b, &[2, 2], 3);
    let mut cell = |op: Op, states: &[TensorId], shapes: &[&[usize]]| {
        let weights = shapes.iter().enumerate().map(|(seed, shape)| floats(b, shape, seed));
        let inputs = [&[sequence], states, &[lengths], &Vec::from_iter(weights)].concat();
        b.add_many(op, &inputs).unwrap()[0]
    };
    let gru = Gru::new().reset_after(true).reverse(true).clip(3.0).lengths(true);
    let gru = cell(gru.into(), &[state], &[&[6, 2], &[6, 2], &[6], &[6]]);
    let lstm = Lstm::new().lengths(true).gate_clip(1.5);
    let lstm = cell(lstm.into(), &[state, state], &[&[8, 2], &[8, 2], &[8]]);

    let spectrum = b.add(Fft::new().length(3).inverse(true), &[sequence]).unwrap();
    let image = b.input("image", float([1, 4, 4, 2])).unwrap();
    let boxes = b.constant(Tensor::from_slice([1, 4], &[0.5f32, 0.0, 3.5, 2.5]).unwrap()).unwrap();
    let (first, bins) = (counts(b, &[0]), RoiAlign::new().output_size([2, 2]).half_pixel(true));
    let regions = b.add(bins, &[image, boxes, first]).unwrap();

    let mut inputs = vec![b.add_as(Cast::new(), &[image], DataType::Int8, None).unwrap()];
    for shape in [&[2, 3, 3, 2][..], &[1], &[2]] {
        inputs.push(b.constant(integers(DataType::Int8, shape, None)).unwrap());
    }
    let sums = b.add(IntegerConv2d::new().pads_before([1, 0]), &inputs).unwrap();
    vec![
        gru,
        lstm,
        spectrum,
        regions,
        b.add_as(Cast::new(), &[sums], DataType::Float32, None).unwrap(),
    ]
}

/// What `stored/level2.compiled` was compiled from.
fn every_kind() -> Graph {
    let mut b = GraphBuilder::new();
    let outputs = [decoder(&mut b), others(&mut b)].concat();
    b.finish(&outputs).unwrap()
}

/// Three products, of which the plugin's compiler hands back the second.
fn partly_unwanted() -> Graph {
    graph(|b, mut x, _| {
        for (seed, name) in ["first", "unwanted", "last"].into_iter().enumerate() {
            let weights = floats(b, &[4, 4], seed);
            x = b.name_layers(name).add(FullyConnected::new(), &[x, weights]).unwrap();
        }
        vec![x]
    })
}

/// Asserts that a network of [`every_kind`] gives what it gave when level 2 was frozen.
#[track_caller]
fn assert_unchanged(network: &Network) {
    let recorded = std::fs::read(released("0.2/stored/level2.outputs.json")).unwrap();
    let recorded: Vec<Vec<f32>> = serde_json::from_slice(&recorded).unwrap();
    let found = run(network, &every_kind()).unwrap();
    assert_eq!(found.len(), recorded.len());
    for (found, recorded) in found.iter().zip(&recorded) {
        let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * b.abs().max(1.0);
        let is_same = found.len() == recorded.len() && found.iter().zip(recorded).all(is_near);
        assert!(is_same, "{found:?} was {recorded:?}");
    }
}

#[test]
fn the_c_plugin_runs_its_layers_and_the_others_keep_their_meaning() {
    let plugin = plugin();
    let network = plugin.builder().build().unwrap().load_with(every_kind(), &on(BOTH)).unwrap();
    assert_eq!(placement(&network).iter().filter(|it| *it == "Level2").count(), 6);
    assert_unchanged(&network);
    plugin.assert_called("supports stored_scales loaded_scales");
}

#[test]
fn light_workloads_are_made_without_a_question() {
    let (plugin, graph) = (plugin(), partly_unwanted());
    let network = plugin.builder().build().unwrap().load_with(graph.clone(), &on(BOTH)).unwrap();
    assert_right(&network, &graph);
    assert_eq!((placement(&network), plugin.calls("supports")), (vec!["Level2".into(); 3], 0));
}

#[test]
fn the_stored_files_are_used() {
    let (plugin, graph) = (plugin(), partly_unwanted());
    let builder = || plugin.builder().option("Level2.compiles", "true");
    let file = released("0.2/stored/level2.compiled");
    assert_unchanged(&builder().build().unwrap().load_compiled(file, &LoadOptions::new()).unwrap());

    // The entries were written under another clock, which does not affect compiling.
    let cache = stored_cache("0.2");
    for (builder, compiles) in [(builder().cache(cache.path()), false), (builder(), true)] {
        let runtime = builder.option("Level2.clock", "2").build().unwrap();
        let network = runtime.load_with(graph.clone(), &on(BOTH)).unwrap();
        assert_right(&network, &graph);
        assert_eq!(placement(&network), ["Level2", "CpuRef", "Level2"]);
        assert_eq!([plugin.calls("compile") > 0, plugin.calls("hand_back") > 0], [compiles; 2]);
    }
}

#[test]
fn weight_independent_bytes_serve_other_scales_but_not_another_axis() {
    let (plugin, cache) = (plugin(), tempfile::tempdir().unwrap());
    let builder = plugin.builder().option("Level2.compiles", "true").cache(cache.path());
    let runtime = builder.build().unwrap();
    let compiles = [(0, 0.5), (0, 0.25), (1, 0.25)].map(|(axis, scale)| {
        let scales =
            Quantization::new(Granularity::Axis(axis), vec![scale, 1.0, 2.0, 4.0], vec![0; 4]);
        let graph = graph(|b, x, _| {
            let weights = b.constant(integers(DataType::Int8, &[4, 4], Some(scales))).unwrap();
            vec![b.add(FullyConnected::new(), &[x, weights]).unwrap()]
        });
        assert_right(&runtime.load_with(graph.clone(), &on(BOTH)).unwrap(), &graph);
        plugin.calls("compile")
    });
    assert_eq!(compiles, [1, 1, 2]);
}
