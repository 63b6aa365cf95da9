//! The generator must reach each of CpuAcc's rarer kernels, or fuzzing says nothing about them.

use tenon::graph::layers::{InputPrecision, ScatterFunction};
use tenon::graph::{Granularity, Graph, Layer, Op};
use tenon::{LoadOptions, Pass, Runtime, TensorInfo};

use super::fuzz_input::FuzzInput;
use super::weights::MOST_SMALL_WEIGHTS;
use super::{builder, trial};

/// For each kernel, the [`words`] of a layer that takes it.
const KERNELS: &[&str] = &[
    "FullyConnected float32 blocks 2-bit rounded",
    "FullyConnected float32 blocks 2-bit exact gemv",
    "FullyConnected float32 blocks 2-bit exact gemm",
    "FullyConnected float32 blocks 4-bit rounded",
    "FullyConnected float32 blocks 4-bit exact gemv",
    "FullyConnected float32 blocks 4-bit exact gemm deep",
    "FullyConnected float32 blocks 8-bit rounded",
    "FullyConnected float32 blocks 8-bit exact gemv",
    "FullyConnected float32 blocks 8-bit exact gemm",
    "FullyConnected float32 blocks float16-scales",
    "FullyConnected float32 blocks bfloat16-scales",
    "FullyConnected float32 blocks zero-points",
    "FullyConnected float32 blocks tied",
    "FullyConnected float32 by-float32 large tied",
    "FullyConnected float32 by-float16 large gemv",
    "FullyConnected float32 by-bfloat16 large gemm",
    "FullyConnected float32 by-filter 8-bit large exact",
    "FullyConnected float32 by-filter 8-bit large rounded",
    "FullyConnected int8 by-filter large",
    "Conv2d float32 by-float16",
    "Conv2d float32 by-filter deep rounded",
    "Conv2d float32 variable",
    "Conv3d float32 by-float32",
    "Conv3d int8",
    "IntegerConv2d",
    "Gather blocks 2-bit",
    "Gather blocks 4-bit",
    "Gather by-filter 8-bit",
    "Attention float32 decoding cache counted",
    "Attention float32 decoding cache window",
    "Attention float32 prompt cache counted",
    "Attention float32 prompt cache window",
    "Attention float16 decoding cache",
    "Attention float16 prompt cache",
    "UpdateSlice in-place",
    "Rotary float32",
    "Gru float32 lengths",
    "Lstm float32 lengths",
    "Fft float32",
    "RoiAlign float32",
    "Pool3d float32",
    "ScatterElements combining",
    "ScatterNd combining",
];

/// What decides which kernel a layer takes.
fn words(graph: &Graph, layer: &Layer) -> Vec<String> {
    let operand = |place: usize| graph.operand(layer.inputs[place]);
    let input = &operand(0).info;
    let mut words = vec![layer.op.name().into(), input.data_type().to_string()];
    // The generator's other counts are mostly zero, which leaves no work.
    let is_counting = |place: usize| {
        let counts =
            operand(place).constant.as_ref().map(|it| it.bytes().unwrap().as_chunks::<4>().0);
        counts.is_some_and(|counts| counts.iter().any(|&it| i32::from_ne_bytes(it) > 1))
    };
    let precision = |it: InputPrecision| {
        [("exact", it == InputPrecision::Full), ("rounded", it != InputPrecision::Full)]
    };
    let mut facts = Vec::new();
    match &layer.op {
        Op::Conv2d(op) => facts.extend(precision(op.input_precision)),
        Op::FullyConnected(op) => {
            let rows: usize = input.shape().iter().rev().skip(1).product();
            let is_lookup =
                |it: &Layer| it.op.name() == "Gather" && it.inputs[0] == layer.inputs[1];
            facts.extend(precision(op.input_precision));
            facts.push((if rows <= 2 { "gemv" } else { "gemm" }, true));
            facts.push(("tied", graph.layers().iter().any(is_lookup)));
        }
        Op::Attention(op) => facts.extend([
            ("decoding", input.shape()[2] <= 2),
            ("prompt", input.shape()[2] > 8),
            ("cache", operand(1).info.shape()[2] > 64),
            ("counted", op.counted && is_counting(layer.inputs.len() - 1)),
            ("window", op.window > 0 && !op.counted),
        ]),
        Op::UpdateSlice(op) => facts.push(("in-place", op.in_place && is_counting(2))),
        Op::Gru(op) => facts.push(("lengths", op.lengths && is_counting(2))),
        Op::Lstm(op) => facts.push(("lengths", op.lengths && is_counting(3))),
        Op::ScatterElements(op) => {
            facts.push(("combining", op.function != ScatterFunction::Replace))
        }
        Op::ScatterNd(op) => facts.push(("combining", op.function != ScatterFunction::Replace)),
        _ => {}
    }
    words.extend(facts.into_iter().filter(|fact| fact.1).map(|fact| fact.0.to_owned()));
    if layer.op.has_weights() || layer.op.name() == "Gather" {
        let weights = operand(layer.op.has_weights().into());
        let least_deep = if layer.op.name() == "Conv2d" { 32 } else { 600 };
        match weights.constant {
            Some(_) => words.extend(words_of_weights(&weights.info, least_deep)),
            None => words.push("variable".into()),
        }
    }
    words
}

fn words_of_weights(info: &TensorInfo, least_deep: usize) -> Vec<String> {
    let depth: usize = info.shape()[1..].iter().product();
    let mut words = vec![format!("by-{}", info.data_type())];
    words.extend((info.element_count() > MOST_SMALL_WEIGHTS).then(|| "large".to_owned()));
    words.extend((depth >= least_deep).then(|| "deep".to_owned()));
    let Some(quantization) = info.quantization() else { return words };
    words.push(format!("{}-bit", info.data_type().bits()));
    match quantization.granularity() {
        Granularity::Axis(0) => words.push("by-filter".into()),
        Granularity::Block { axis: 1, size }
            if size < depth && size.is_multiple_of(16) && info.data_type().bits() <= 8 =>
        {
            words.push("blocks".into());
        }
        _ => {}
    }
    let stored = quantization.as_stored();
    words.extend(stored.map(|(scales, _)| format!("{}-scales", scales.info().data_type())));
    words.extend(quantization.shared_zero_point().is_none().then(|| "zero-points".to_owned()));
    words
}

/// Whether CpuAcc takes a layer as it is.
fn is_taken(runtime: &Runtime, graph: &Graph, index: usize) -> bool {
    let alone = graph.extract(&[index], &graph.layers()[index].outputs).0;
    let options = LoadOptions::new().backends(["CpuAcc"]).disable_passes(Pass::ALL.iter().copied());
    runtime.load_with(alone, &options).is_ok_and(
        |network| matches!(network.plan().unwrap().layers(), [layer] if layer.refusals.is_empty()),
    )
}

/// Only a graph that reaches a new kernel is run. It also becomes a seed for the fuzzer.
#[test]
fn the_generator_reaches_the_rarer_kernels() {
    let runtimes = trial::runtimes(tenon_tests::builder_with_cpu_acc);
    let mut missed = KERNELS.to_vec();
    for seed in 0..100_000 {
        let mut bytes = [0; 512];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        let Some(kind) = missed.get(seed as usize % missed.len().max(1)) else { return };
        let is_wanted = |name| kind.split(' ').next() == Some(name);
        // The first byte picks the runtime. The next two make one layer of the wanted kind.
        bytes[1] = 0;
        bytes[2] = Op::SCHEMAS.iter().position(|it| is_wanted(it.name)).unwrap() as u8;
        let Some(graph) = builder::graph(&mut FuzzInput(&bytes[1..])) else { continue };
        for (index, layer) in graph.layers().iter().enumerate() {
            let words = words(&graph, layer);
            let is_reached = |kernel: &&str| kernel.split(' ').all(|it| words.contains(&it.into()));
            let runs = |runtime: usize| {
                bytes[0] = runtime as u8;
                tenon_tests::keep_seed(&bytes);
                trial::build_and_run(&runtimes, &bytes).is_some()
            };
            if missed.iter().any(is_reached)
                && (0..runtimes.len()).all(runs)
                && is_taken(&runtimes[0], &graph, index)
            {
                missed.retain(|kernel| !is_reached(kernel));
            }
        }
    }
    panic!("no graph reaches {missed:#?}");
}
