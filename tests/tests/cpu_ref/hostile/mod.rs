//! Layers with arbitrary, extreme attributes, shapes, types and data: whatever the validator lets
//! through must run. The fuzz target `graph` shares these files, except `reach`.

mod builder;
mod fuzz_input;
mod layers;
mod reach;
mod trial;
mod weights;

use std::collections::BTreeSet;

use tenon::graph::Op;

#[test]
fn whatever_is_valid_runs_on_both_cpu_backends() {
    const CASES: u64 = 400;
    let (mut kinds, mut ran) = (BTreeSet::new(), 0);
    let runtimes = trial::runtimes(tenon_tests::builder_with_cpu_acc);
    for seed in 0..CASES {
        let mut bytes = [0; 512];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        tenon_tests::keep_seed(&bytes);
        if let Some(graph) = trial::build_and_run(&runtimes, &bytes) {
            kinds.extend(graph.layers().iter().map(|layer| layer.op.name()));
            ran += 1;
        }
    }
    assert!(ran > CASES * 2 / 3, "only {ran} cases ran");
    let missed = Op::SCHEMAS.iter().filter(|it| !kinds.contains(it.name));
    assert_eq!(Vec::from_iter(missed.map(|it| it.name)), ["Custom"], "see `layers::fit`");
}
