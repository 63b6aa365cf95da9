//! Which recurrent operators become one layer.

use fastrand::Rng;
use tenon::{LoadOptions, Network, Tensor};
use tenon_graph::DataType::{Float32, Int32};
use tenon_graph::Op;
use tenon_tests::PluginFolder;

use crate::write::{Graph, Message, Node, attribute, floats, node, tensor};
use crate::{BACKENDS, check_runs, load, open, run};

const STEPS: usize = 4;

fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut random = Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 2.0 * random.f32() - 1.0);
    floats(shape, &Vec::from_iter(values))
}

/// An LSTM of five cells with peepholes. Its inputs are two sequences and their lengths.
fn lstm(attributes: impl Fn(Node) -> Node) -> Message {
    let graph = Graph::default().input("x", Float32, "4 2 3").input("lengths", Int32, "2");
    let graph = graph.constant("w", noise(&[1, 20, 3], 1)).constant("r", noise(&[1, 20, 5], 2));
    let graph = graph.constant("b", noise(&[1, 40], 3)).constant("p", noise(&[1, 15], 4));
    let graph = graph.node(attributes(node("LSTM", "x w r b lengths _ _ p", "y")));
    graph.output("y", Float32, None).model(14)
}

fn inputs(lengths: [usize; 2]) -> [Tensor; 2] {
    [noise(&[STEPS, 2, 3], 0), tensor(&[2], &lengths.map(|length| length as i32))]
}

/// The `Lstm` layers of a run on these inputs.
fn whole_layers(network: &Network, inputs: &[Tensor]) -> Vec<Op> {
    let plans = network.plans_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
    let layers = plans.iter().flat_map(|plan| plan.graph().layers());
    layers.filter(|layer| matches!(layer.op, Op::Lstm(_))).map(|layer| layer.op.clone()).collect()
}

#[test]
fn an_lstm_with_a_clip_or_coupled_gates_is_one_layer_that_equals_its_unrolled_steps() {
    let inputs = inputs([STEPS, 2]);
    for (clip, coupled) in [(0.6, 0), (100.0, 1), (0.6, 1)] {
        let usual = |node: Node| node.float("clip", clip).int("input_forget", coupled);
        // The same function as `Tanh`, under a name that the layer does not have.
        let unusual = |node| {
            let names = attribute("activations", 8).names(9, "Sigmoid Tanh ScaledTanh");
            let node = usual(node).with(names);
            node.floats("activation_alpha", &[1.0]).floats("activation_beta", &[1.0])
        };
        let (whole, unrolled) = (open(lstm(usual)).unwrap(), open(lstm(unusual)).unwrap());
        let unrolled = load(unrolled, BACKENDS[0]).unwrap();
        assert_eq!(whole_layers(&unrolled, &inputs), []);
        assert_eq!(whole_layers(&load(whole.clone(), BACKENDS[1]).unwrap(), &inputs).len(), 1);
        check_runs(whole, &[(&inputs, &run(&unrolled, &inputs).unwrap())]);
    }
}

#[test]
fn an_lstm_whose_lengths_cover_every_step_reaches_a_level_1_plugin_whole() {
    let folder = PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    let runtime = tenon_tests::builder().backend_path(folder.path()).build().unwrap();
    let model = open(lstm(|node| node)).unwrap();
    let options = LoadOptions::new().backends(["QuirkyA"]);
    let network = runtime.load_with(model.clone(), &options).unwrap();
    let (full, ragged) = (inputs([STEPS; 2]), inputs([STEPS, 2]));
    assert!(matches!(&whole_layers(&network, &full)[..], [Op::Lstm(layer)] if !layer.lengths));
    let [from_full, from_ragged] = [&full, &ragged].map(|inputs| run(&network, inputs).unwrap());
    check_runs(model, &[(&full, &from_full), (&ragged, &from_ragged)]);
}
