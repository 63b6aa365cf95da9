//! Guesses good placements from the times of single layers. Only a measurement decides among them.

use std::ops::Range;

/// A rough price of changing backends, in seconds: a hand-over, and a copy of each byte.
const HAND_OVER: f64 = 1e-6;
const PER_BYTE: f64 = 1e-10;
/// What a change really costs depends on the devices and on the fusion that it breaks, so each of
/// these multiples of the rough price gives a proposal.
const PRICE_FACTORS: [f64; 7] = [1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 0.0];

/// A layer, in the order of a run.
pub(super) struct Costs {
    pub input_bytes: usize,
    /// Its seconds on each backend; infinite on one that does not take it.
    pub seconds: Vec<f64>,
}

/// Placements, as a backend's index for each layer.
pub(super) fn mixtures(layers: &[Costs]) -> impl Iterator<Item = Vec<usize>> {
    PRICE_FACTORS.into_iter().map(|factor| cheapest_path(layers, factor))
}

/// The placement with the least sum of the layers' times and the changes' prices.
fn cheapest_path(layers: &[Costs], price_factor: f64) -> Vec<usize> {
    let Some(first) = layers.first() else { return Vec::new() };
    // For each backend: the cost of the best path that ends on it, and each layer's predecessor.
    let mut totals = vec![0.0; first.seconds.len()];
    let mut predecessors = Vec::new();
    for layer in layers {
        let best = index_of_least(&totals);
        let changed =
            totals[best] + price_factor * (HAND_OVER + PER_BYTE * layer.input_bytes as f64);
        let from = |(backend, &total): (usize, &f64)| if total <= changed { backend } else { best };
        predecessors.push(Vec::from_iter(totals.iter().enumerate().map(from)));
        // A layer that was timed nowhere goes with its neighbours.
        let is_timed = layer.seconds.iter().any(|seconds| seconds.is_finite());
        for (total, seconds) in totals.iter_mut().zip(&layer.seconds) {
            *total = total.min(changed) + if is_timed { *seconds } else { 0.0 };
        }
    }
    let (mut path, mut backend) = (vec![0; layers.len()], index_of_least(&totals));
    for (slot, from) in path.iter_mut().zip(&predecessors).rev() {
        (*slot, backend) = (backend, from[backend]);
    }
    path
}

fn index_of_least(values: &[f64]) -> usize {
    (0..values.len()).min_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0)
}

/// The ways to give a stretch of `path` to a neighbour's backend, which saves a change or two, each
/// with the seconds that its layers lose. The most promising come first.
pub(super) fn mergers(layers: &[Costs], path: &[usize]) -> Vec<(Range<usize>, usize, f64)> {
    let (mut found, mut start) = (Vec::new(), 0);
    for stretch in path.chunk_by(|a, b| a == b) {
        let range = start..start + stretch.len();
        let mut neighbours =
            Vec::from_iter(path[..start].last().into_iter().chain(path.get(range.end)));
        neighbours.dedup();
        for &backend in neighbours {
            let loss = |layer: &Costs| layer.seconds[backend] - layer.seconds[stretch[0]];
            found.push((
                range.clone(),
                backend,
                layers[range.clone()].iter().map(loss).sum::<f64>(),
            ));
        }
        start = range.end;
    }
    found.retain(|(.., loss)| loss.is_finite());
    found.sort_by(|a, b| a.2.total_cmp(&b.2));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEVER: f64 = f64::INFINITY;

    fn layers(microseconds: &[[f64; 2]]) -> Vec<Costs> {
        let costs = |pair: &[f64; 2]| pair.iter().map(|time| time * 1e-6).collect();
        microseconds.iter().map(|pair| Costs { input_bytes: 0, seconds: costs(pair) }).collect()
    }

    #[test]
    fn a_layer_moves_only_if_that_pays_for_the_changes() {
        let layers = layers(&[[10.0, 90.0], [20.0, 10.0], [10.0, 90.0], [NEVER, 500.0]]);
        assert_eq!(cheapest_path(&layers, 4.0), [0, 1, 0, 1]);
        assert_eq!(cheapest_path(&layers, 16.0), [0, 0, 0, 1]);
        assert_eq!(cheapest_path(&layers, 256.0), [1, 1, 1, 1]);
    }

    #[test]
    fn a_stretch_is_offered_only_to_a_neighbour_that_takes_it() {
        let layers = layers(&[[10.0, 90.0], [20.0, 10.0], [10.0, 50.0], [NEVER, 500.0]]);
        let moves = mergers(&layers, &[0, 1, 0, 1]).into_iter().map(|(range, to, _)| (range, to));
        assert_eq!(Vec::from_iter(moves), [(1..2, 0), (2..3, 1), (0..1, 1)]);
    }
}
