//! An accelerator is offered `Uint8` as `Int8`, and a mean as a pool or a convolution.

use tenon::{LoadOptions, Pass, Plan, Runtime, Selector};
use tenon_graph::layers::BinaryFunction::{Add, Max, Mul};
use tenon_graph::layers::UnaryFunction::Sigmoid;
use tenon_graph::layers::{
    Bounds, Cast, Concat, Conv2d, DepthwiseConv2d, Pad, Pool2d, PoolFunction, Quantize, Reduce,
    ReduceFunction, Softmax,
};
use tenon_graph::{DataType, Granularity, Op, Quantization, Tensor, TensorId};

use crate::net::{Net, distance, kinds, lacking, quirky_first, scales, subgraphs};

fn label(net: &mut Net) -> Quantization {
    Quantization::per_tensor(net.pick(&[0.02, 0.05, 0.11]), net.pick(&[0, 3, 128, 200, 255]))
}

fn input(net: &mut Net, shape: &[usize]) -> TensorId {
    let label = label(net);
    let value = net.bytes(DataType::Uint8, shape, label);
    net.input_of(value)
}

fn rescaling(net: &mut Net, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
    let label = label(net);
    net.builder.add_as(op, inputs, DataType::Uint8, Some(label)).unwrap()
}

/// Weights of either sign, with one scale or one for each channel, and any zero point.
fn weights(net: &mut Net, shape: &[usize], axis: usize) -> TensorId {
    let (data_type, zero) =
        net.pick(&[(DataType::Uint8, 128), (DataType::Uint8, 97), (DataType::Int8, 0)]);
    let by_channel =
        Quantization::new(Granularity::Axis(axis), scales(shape[axis]), vec![zero; shape[axis]]);
    let label = net.pick(&[by_channel, Quantization::per_tensor(0.003, zero)]);
    let value = net.bytes(data_type, shape, label);
    net.constant(value)
}

fn conv(net: &mut Net, x: TensorId) -> TensorId {
    let channels = net.shape(x)[3];
    // The wider weights are converted only when they are loaded.
    let filters = net.pick(&[3, 40]);
    let weights = weights(net, &[filters, 3, 3, channels], 0);
    let bias = Vec::from_iter((0..filters).map(|_| net.below(2000) as i32 - 1000));
    let bias = net.constant(Tensor::from_slice([filters], &bias).unwrap());
    let activation = net.pick(&[Bounds::NONE, Bounds { min: 0.0, max: 6.0 }]);
    let op = Conv2d::new().pads_before([1, 1]).pads_after([1, 1]).activation(activation);
    rescaling(net, op, &[x, weights, bias])
}

fn any_layer(net: &mut Net, x: TensorId) -> TensorId {
    let shape = net.shape(x);
    match net.below(9) {
        0 => conv(net, x),
        1 => {
            let weights = weights(net, &[1, 1, 1, shape[3]], 3);
            rescaling(net, DepthwiseConv2d::new(), &[x, weights])
        }
        2 => {
            let (function, other) = (net.pick(&[Add, Mul, Max]), input(net, &shape));
            rescaling(net, function, &[x, other])
        }
        3 => rescaling(net, Sigmoid, &[x]),
        4 => rescaling(net, Softmax::new().axis(3), &[x]),
        5 => net.add(Pool2d::new().window([2, 2]).pads_after([1, 1]), &[x]),
        6 => net.add(Pad::new().before(vec![0, 1, 0, 0]).after(vec![0; 4]), &[x]),
        7 => net.add(Concat::new().axis(2), &[x, x]),
        // This reads the stored values, so it must get them unsigned.
        _ => rescaling(net, Cast::new(), &[x]),
    }
}

/// The plan, once its results are seen to be within `steps` of the reference's.
#[track_caller]
fn placed(net: &Net, runtime: &Runtime, options: LoadOptions, y: &[TensorId], steps: f64) -> Plan {
    let (plan, found) = net.run_on(runtime, &options, y);
    for (found, expected) in found.iter().zip(net.run(y, &[]).1) {
        assert!(distance(found, &expected) <= steps, "{}", kinds(plan.graph()));
    }
    plan
}

#[test]
fn unsigned_graphs_give_equal_results_as_signed() {
    let runtimes = ["Uint8", "Uint8&Unary&Pad&Pool2d"].map(lacking);
    for seed in 0..150 {
        let mut net = Net::new(seed);
        let x = input(&mut net, &[1, 3, 3, 4]);
        let mut tensors = vec![conv(&mut net, x)];
        for _ in 0..5 {
            let x = net.pick(&tensors);
            tensors.push(any_layer(&mut net, x));
        }
        let outputs = [tensors[5], net.pick(&tensors), x];
        let plan = placed(&net, &runtimes[seed as usize % 2], quirky_first(), &outputs, 0.0);
        let layers = plan.graph().layers().iter().zip(plan.layers());
        let mut convolutions = layers.filter(|(layer, _)| matches!(layer.op, Op::Conv2d(_)));
        assert!(convolutions.all(|(_, at)| at.backend == "QuirkyA"), "seed {seed}");
    }
}

#[test]
fn a_region_is_converted_only_at_its_border() {
    let mut net = Net::new(1);
    let x = input(&mut net, &[1, 3, 3, 4]);
    let y = conv(&mut net, x);
    let y = rescaling(&mut net, Sigmoid, &[y]);
    let y = conv(&mut net, y);
    let plan = placed(&net, &lacking("Uint8&Unary"), quirky_first(), &[y], 0.0);
    assert_eq!(kinds(plan.graph()), "Quantize Conv2d Sigmoid Conv2d Quantize");

    let runtime = lacking("Uint8");
    let plan = placed(&net, &runtime, quirky_first(), &[y], 0.0);
    assert_eq!(subgraphs(&plan), ["CpuRef", "QuirkyA", "CpuRef"]);
    let off = quirky_first().disable_passes([Pass::EqualForms]);
    assert_eq!(subgraphs(&placed(&net, &runtime, off, &[y], 0.0)), ["CpuRef"]);
    let native = placed(&net, &lacking(""), quirky_first(), &[y], 0.0);
    assert_eq!(kinds(native.graph()), "Conv2d Sigmoid Conv2d");
}

#[test]
fn a_region_between_floats_needs_no_conversion() {
    let mut net = Net::new(2);
    let x = net.input(&[1, 3, 3, 4]);
    let x = rescaling(&mut net, Quantize::new(), &[x]);
    let y = conv(&mut net, x);
    let y = net.dequantize(y);
    let plan = placed(&net, &lacking("Uint8&Float32"), quirky_first(), &[y], 0.0);
    assert_eq!(kinds(plan.graph()), "Quantize Conv2d Dequantize");
    assert_eq!(subgraphs(&plan), ["CpuRef", "QuirkyA", "CpuRef"]);
}

#[test]
fn a_region_is_not_converted_for_scraps_unless_they_are_pinned() {
    let mut net = Net::new(3);
    let x = input(&mut net, &[1, 3, 3, 8]);
    let y = conv(&mut net, x);
    let y = rescaling(&mut net, Add, &[y, y]);
    let runtime = lacking("Uint8&Conv2d");
    let plan = placed(&net, &runtime, quirky_first(), &[y], 0.0);
    assert_eq!(kinds(plan.graph()), "Conv2d Add");
    let reason = &plan.layers()[1].refusals[0].reason;
    assert!(reason.ends_with("as int8, but the layer's region stays uint8"), "{reason}");
    let pinned = quirky_first().pin(Selector::Kind("Binary".into()), "QuirkyA");
    assert!(subgraphs(&placed(&net, &runtime, pinned, &[y], 0.0)).contains(&"QuirkyA"));
}

#[test]
fn a_refusal_also_says_why_the_signed_form_was_refused() {
    let mut net = Net::new(3);
    let x = input(&mut net, &[1, 3, 3, 8]);
    let y = rescaling(&mut net, Sigmoid, &[x]);
    let plan = placed(&net, &lacking("Uint8&Int8"), quirky_first(), &[y], 0.0);
    let reason = &plan.layers()[0].refusals[0].reason;
    assert_eq!(reason, "it lacks the type Uint8; as int8: it lacks the type Int8");
}

#[test]
fn without_a_backend_for_the_conversions_the_models_own_layers_are_refused() {
    let mut net = Net::new(4);
    let x = input(&mut net, &[1, 3, 3, 4]);
    let y = (0..3).fold(x, |x, _| conv(&mut net, x));
    let (runtime, graph) = (lacking("Uint8"), net.builder.clone().finish(&[y]).unwrap());
    let refused = |options: &LoadOptions| {
        let support = runtime.support(graph.clone(), options).unwrap();
        Vec::from_iter(support.refused.iter().map(|node| node.index))
    };
    let (alone, strict) = (LoadOptions::new().backends(["QuirkyA"]), quirky_first().strict(true));
    assert_eq!([refused(&alone), refused(&strict)], [[0, 1, 2]; 2]);
    let forbidding = strict.forbid(Selector::Kind("Quantize".into()), "QuirkyA");
    for options in [alone.clone().adapters_on_cpu(true), alone.conversions_on_cpu(true), forbidding]
    {
        assert!(refused(&options).is_empty());
        assert_eq!(subgraphs(&placed(&net, &runtime, options, &[y], 0.0))[1], "QuirkyA");
    }
}

fn mean(axes: &[usize]) -> Reduce {
    Reduce::new().function(ReduceFunction::Mean).axes(axes.to_vec())
}

#[test]
fn means_and_average_pools_are_within_a_step() {
    // Each leaves another form as the first that it takes.
    let lacks = ["Reduce&Uint8", "Reduce&Pool2d", "Reduce&DepthwiseConv2d"];
    let runtimes = lacks.map(lacking);
    for seed in 0..240 {
        let mut net = Net::new(seed);
        let shape = [1 + net.below(2), 2 + net.below(9), 2 + net.below(9), 1 + net.below(20)];
        let x = input(&mut net, &shape);
        let axes = net.pick(&[&[1, 2][..], &[1, 2], &[1], &[2]]);
        let which = seed as usize % 3;
        let y = match net.below(4) {
            0 if which == 0 => {
                net.add(Pool2d::new().function(PoolFunction::Average).window([2, 2]), &[x])
            }
            1 => net.add(mean(axes), &[x]),
            _ => rescaling(&mut net, mean(axes), &[x]),
        };
        let plan = placed(&net, &runtimes[which], quirky_first(), &[y], 1.0);
        let [from, to] = [x, y].map(|id| net.builder.info(id).uniform_quantization().unwrap().0);
        let needs_convolution = which == 2 && to < from;
        assert_eq!(subgraphs(&plan).contains(&"QuirkyA"), !needs_convolution, "seed {seed}");
    }
}

#[test]
fn a_window_too_large_for_a_kernel_is_pooled_and_then_rescaled() {
    let mut net = Net::new(5);
    let value = net.bytes(DataType::Int8, &[1, 70, 70, 8], Quantization::per_tensor(0.02, -100));
    let x = net.input_of(value);
    let label = Some(Quantization::per_tensor(0.03, -128));
    let y = net.builder.add_as(mean(&[1, 2]), &[x], DataType::Int8, label).unwrap();
    let plan = placed(&net, &lacking("Reduce&Quantize"), quirky_first(), &[y], 1.0);
    assert_eq!(subgraphs(&plan), ["QuirkyA"]);
}

#[test]
fn only_a_mean_over_height_and_width_is_a_pool() {
    let runtime = lacking("Reduce");
    let sum = Reduce::new().axes(vec![1, 2]);
    for (op, backend) in [(mean(&[1, 2]), "QuirkyA"), (mean(&[2, 3]), "CpuRef"), (sum, "CpuRef")] {
        let mut net = Net::new(6);
        let x = net.input(&[2, 3, 5, 4]);
        let y = net.add(op, &[x]);
        assert_eq!(subgraphs(&placed(&net, &runtime, quirky_first(), &[y], 1e-6)), [backend]);
    }
}
