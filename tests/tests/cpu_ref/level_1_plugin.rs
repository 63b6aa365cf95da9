//! A loaded plugin of level 1 gets each layer of level 2 as its decomposition.

use tenon::graph::layers::{Attention, Fft, Gru, Lstm, RoiAlign, Rotary, UpdateSlice};
use tenon::graph::{Op, Tensor};
use tenon::{LoadOptions, Network, Runtime};
use tenon_tests::PluginFolder;

use crate::support::{assert_matches, floats, graph, noise, run, tensor};

/// `QuirkyA` states level 1, and would accept each layer whole if the host let it see one.
struct Plugin {
    runtime: Runtime,
    _folder: PluginFolder,
}

impl Plugin {
    fn open() -> Self {
        let folder = PluginFolder::default();
        folder.add_example("quirky_a", "tenon-quirky");
        let runtime = tenon_tests::builder().backend_path(folder.path()).build().unwrap();
        Self { runtime, _folder: folder }
    }

    fn compare(&self, op: impl Into<Op>, inputs: &[Tensor]) {
        let (op, inputs) = (op.into(), Vec::from_iter(inputs));
        let graph = graph(&inputs, |builder, ids| builder.add_many(op.clone(), ids).unwrap());
        assert_eq!(graph.level_of(&graph.layers()[0]), 2);
        let network =
            self.runtime.load_with(graph, &LoadOptions::new().backends(["QuirkyA"])).unwrap();
        let found = network.run(&Vec::from_iter(inputs.iter().map(|input| input.view()))).unwrap();
        let expected = run(op.clone(), &inputs).unwrap();
        assert_eq!(found.len(), expected.len());
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_matches(found, expected, &op));
    }
}

fn noises(shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().enumerate().map(|(seed, shape)| noise(shape, seed)).collect()
}

fn lengths() -> Tensor {
    tensor([3], &[2i32, 9, 0])
}

#[test]
fn gru() {
    let plugin = Plugin::open();
    for flags in 0..32 {
        let flag = |bit: usize| flags >> bit & 1 == 1;
        let op = Gru::new().reset_after(flag(0)).reverse(flag(1)).lengths(flag(2)).ungated(flag(3));
        let (rows, op) = (op.part_count() * 5, op.clip(if flag(4) { 0.7 } else { f32::INFINITY }));
        let mut inputs = noises(&[&[4, 3, 6], &[3, 5], &[rows, 6], &[rows, 5], &[rows], &[rows]]);
        inputs.splice(2..2, op.lengths.then(lengths));
        plugin.compare(op, &inputs);
    }
}

#[test]
fn lstm_with_lengths() {
    let plugin = Plugin::open();
    let mut inputs = noises(&[&[4, 3, 6], &[3, 5], &[3, 5], &[20, 6], &[20, 5], &[20]]);
    inputs.insert(3, lengths());
    for reverse in [false, true] {
        plugin.compare(Lstm::new().lengths(true).reverse(reverse), &inputs);
    }
}

#[test]
fn lstm_with_a_gate_clip() {
    let inputs = noises(&[&[4, 3, 6], &[3, 5], &[3, 5], &[20, 6], &[20, 5], &[20]]);
    Plugin::open().compare(Lstm::new().gate_clip(0.4), &inputs);
}

#[test]
fn fft() {
    let plugin = Plugin::open();
    for flags in 0..32 {
        let flag = |bit: usize| flags >> bit & 1 == 1;
        let op = Fft::new().inverse(flag(0)).one_sided(flag(1)).length(6 + usize::from(flag(2)));
        plugin.compare(
            op,
            &[noise([2, if flag(3) { 9 } else { 3 }, 1 + usize::from(flag(4))], flags)],
        );
    }
}

#[test]
fn roi_align() {
    let plugin = Plugin::open();
    let boxes = [
        [1.3, 2.1, 9.7, 8.2],
        [-7.0, -5.0, 30.0, 19.0],
        [4.0, 4.0, 4.2, 4.1],
        [9.0, 8.0, 2.0, 1.0],
        [0.0, 0.0, 7.6, 5.1],
        [40.0, 40.0, 50.0, 50.0],
    ];
    let indices = tensor([6], &[0i64, 1, -1, 0, 1, 0]);
    let inputs = [noise([2, 7, 9, 3], 0), floats([6, 4], boxes.as_flattened()), indices];
    for (ratio, maximum) in [(0, false), (2, false), (1, true), (3, true)] {
        let op = RoiAlign::new().output_size([2, 3]).spatial_scale(0.8);
        let op = op.sampling_ratio(ratio).maximum(maximum);
        plugin.compare(op.clone().half_pixel(true), &inputs);
        plugin.compare(op, &inputs);
    }
}

/// The plugin only adds its masks, and still the NaN in the unused rows must not spread.
#[test]
fn attention_over_a_cache() {
    let plugin = Plugin::open();
    for flags in 1..64 {
        let flag = |bit: usize| flags >> bit & 1 == 1;
        let op = Attention::new().counted(flag(0)).window(if flag(1) { 2 } else { 0 });
        let op = op.soft_cap(if flag(2) { 0.7 } else { 0.0 }).zeroes_nan_weights(flag(3));
        let mut inputs = noises(&[&[3, 4, 3, 4], &[3, 2, 6, 4], &[3, 2, 6, 5]]);
        inputs.extend(flag(5).then(|| noise([1, 4, 3, 6], 9)));
        if op.counted {
            for (input, width) in [(1, 4), (2, 5)] {
                inputs[input].as_mut_slice().unwrap()[2 * width..6 * width].fill(f32::NAN);
            }
            inputs.push(lengths());
        }
        if flags % 16 > 0 {
            plugin.compare(op.scale(0.8).causal(flag(4)), &inputs);
        }
    }
}

#[test]
fn rotary() {
    let plugin = Plugin::open();
    for angles in [[2, 4, 3], [1, 4, 2], [2, 1, 1]] {
        let inputs = noises(&[&[2, 3, 4, 6], &angles, &angles]);
        plugin.compare(Rotary::new(), &inputs);
        plugin.compare(Rotary::new().interleaved(true), &inputs);
    }
}

#[test]
fn update_slice() {
    let plugin = Plugin::open();
    for (axis, starts) in [(0, &[1][..]), (1, &[3]), (1, &[0, -1, 2]), (2, &[-3, 2, 1])] {
        let mut update = [3, 5, 4];
        update[axis] = 2;
        let mut inputs = noises(&[&[3, 5, 4], &update]);
        inputs.push(tensor::<i32>([starts.len()], starts));
        plugin.compare(UpdateSlice::new().axis(axis), &inputs);
        plugin.compare(UpdateSlice::new().axis(axis).in_place(true), &inputs);
    }
}

#[test]
fn roi_align_keeps_nan_and_infinity_in_the_bins_that_sample_them() {
    let mut images = noise([2, 9, 9, 4], 0);
    let cells = images.as_mut_slice::<f32>().unwrap();
    let [near, next] = [1, 2].map(|column| (9 + column) * 4);
    cells[near..][..4].copy_from_slice(&[f32::NAN, f32::INFINITY, -f32::INFINITY, f32::INFINITY]);
    cells[next + 3] = -f32::INFINITY;
    // Around those cells, far from them, and at their place in the other image.
    let boxes = [[0.3, 0.3, 7.1, 7.1], [4.2, 4.2, 7.9, 7.9], [0.3, 0.3, 7.1, 7.1]];
    let inputs = [images, floats([3, 4], boxes.as_flattened()), tensor([3], &[0i64, 0, 1])];
    let op = RoiAlign::new().output_size([2, 2]);
    let expected = run(op.clone(), &Vec::from_iter(&inputs)).unwrap();
    let is_special =
        Vec::from_iter(expected[0].as_slice::<f32>().unwrap().iter().map(|it| !it.is_finite()));
    assert!(is_special[..4] == [true; 4] && !is_special[4..].contains(&true));
    Plugin::open().compare(op, &inputs);
}

#[test]
fn a_plugin_that_lacks_one_part_still_gets_the_others() {
    let inputs = noises(&[&[4, 3, 6], &[3, 5], &[15, 6], &[15, 5], &[15], &[15]]);
    let inputs = Vec::from_iter(&inputs);
    let graph = graph(&inputs, |builder, ids| builder.add_many(Gru::new(), ids).unwrap());
    let folder = PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    let load = |lacks: &str| {
        let builder = tenon_tests::builder().backend_path(folder.path());
        let runtime = builder.option("QuirkyA.lacks", lacks).build().unwrap();
        runtime
            .load_with(graph.clone(), &LoadOptions::new().backends(["QuirkyA", "CpuRef"]))
            .unwrap()
    };
    let left_to_cpu_ref =
        |network: &Network| Vec::from_iter(network.fallbacks().into_iter().map(|layer| layer.kind));
    let network = load("Unary");
    assert_eq!(left_to_cpu_ref(&network), ["Unary"]);
    let found = network.run(&Vec::from_iter(inputs.iter().map(|input| input.view()))).unwrap();
    assert_matches(&found[0], &run(Gru::new(), &inputs).unwrap()[0], &Gru::new().into());
    // Moving data about is no reason to unroll it.
    assert_eq!(left_to_cpu_ref(&load("Unary&Binary&FullyConnected&Slice&Clamp")), ["Gru"]);
}
