//! Rotary embeddings as Hugging Face's models spell them out.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{Add, Mul};
use tenon_graph::layers::UnaryFunction::{Cos, Neg, Sin};
use tenon_graph::layers::{Concat, Gather, Slice};
use tenon_graph::{Tensor, TensorId};

use crate::net::{Net, kinds};

/// Rotates a new input by tables `[2, 3, 4]`, with its halves taken from these `starts`.
fn rotate(net: &mut Net, tables: [TensorId; 2], starts: [usize; 2]) -> TensorId {
    let x = net.input(&[2, 5, 3, 4]);
    let [cosines, sines] = tables.map(|table| net.reshape(table, &[2, 1, 3, 4]));
    let [first, second] = starts.map(|start| {
        let half = Slice::new().starts(vec![0, 0, 0, start]).steps(vec![1; 4]);
        net.add(half.sizes(vec![2, 5, 3, 2]), &[x])
    });
    let negated = net.add(Neg, &[second]);
    let turned = net.add(Concat::new().axis(3), &[negated, first]);
    let terms = [net.add(Mul, &[x, cosines]), net.add(Mul, &[sines, turned])];
    net.add(Add, &terms)
}

fn computed_tables(net: &mut Net, is_doubled: bool) -> [TensorId; 2] {
    let first = net.input(&[2, 3, 2]);
    let second = if is_doubled { first } else { net.input(&[2, 3, 2]) };
    let angles = net.add(Concat::new().axis(2), &[first, second]);
    [Cos, Sin].map(|function| net.add(function, &[angles]))
}

fn stored_tables(net: &mut Net, last: f32) -> [TensorId; 2] {
    let positions = net.input_of(Tensor::from_slice([2, 3], &[0i32, 1, 1, 1, 0, 0]).unwrap());
    [[1.0, 0.9, 1.0, 0.9, 0.5, 0.3, 0.5, 0.3], [0.0, 0.1, 0.0, 0.1, 0.8, 0.7, 0.8, last]].map(
        |it| {
            let table = net.floats(&[2, 4], &it);
            net.add(Gather::new(), &[table, positions])
        },
    )
}

#[test]
fn rotate_half_by_doubled_angles_is_rotary() {
    let mut net = Net::new(1);
    let tables = computed_tables(&mut net, true);
    let outputs = [(); 2].map(|()| rotate(&mut net, tables, [0, 2]));
    let layers = kinds(&net.simplified_without(&outputs, &[]));
    // Both rotations share the halved tables.
    assert!(layers.ends_with("Rotary Rotary") && layers.matches("Slice").count() == 2, "{layers}");

    let tables = stored_tables(&mut net, 0.7);
    let y = rotate(&mut net, tables, [0, 2]);
    assert!(kinds(&net.simplified_without(&[y], &[])).ends_with("Rotary"));
    assert!(kinds(&net.simplified_without(&[y], &[Pass::Attention])).ends_with("Add"));
}

#[test]
fn unequal_halves_and_other_slices_stay() {
    let mut net = Net::new(2);
    let misses = [
        (computed_tables(&mut net, false), [0, 2]),
        (stored_tables(&mut net, 0.6), [0, 2]),
        (computed_tables(&mut net, true), [2, 0]),
        (computed_tables(&mut net, true), [0, 1]),
    ];
    for (tables, starts) in misses {
        let y = rotate(&mut net, tables, starts);
        net.is_left_by(&[y], Pass::Attention);
    }
}
