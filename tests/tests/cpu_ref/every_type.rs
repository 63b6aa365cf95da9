//! Whatever a layer's rule admits must run: every data type, scalars and empty tensors.

use std::collections::BTreeSet;

use tenon::graph::{DataType, Op, Quantization, Tensor, TensorInfo};

use crate::support::run;

const SHAPES: [&[usize]; 12] = [
    &[],
    &[0],
    &[1],
    &[1, 1],
    &[0, 1],
    &[1, 0],
    &[1, 2, 4],
    &[2, 1, 2],
    &[1, 1, 1, 1],
    &[1, 1, 1, 0],
    &[0, 1, 1, 1],
    &[1; 5],
];

/// A first operand, and what all the others are.
fn operand_pairs() -> Vec<[TensorInfo; 2]> {
    let plain = DataType::ALL.iter().map(|&data_type| TensorInfo::new(data_type, []));
    let integers = plain.clone().filter(|info| info.data_type().is_integer());
    let quantized = integers.map(|info| info.with_quantization(Quantization::per_tensor(0.5, 1)));
    let weights =
        TensorInfo::new(DataType::Int8, []).with_quantization(Quantization::per_tensor(2.0, 0));
    let mut pairs = Vec::new();
    for first in plain.chain(quantized) {
        for other in [&first, &weights, &TensorInfo::new(DataType::Int32, [])] {
            for shape in SHAPES {
                pairs.extend(SHAPES.map(|rest| [first.with_shape(shape), other.with_shape(rest)]));
            }
        }
    }
    pairs
}

#[test]
fn every_valid_layer_runs() {
    let (pairs, mut tried) = (operand_pairs(), BTreeSet::new());
    for schema in Op::SCHEMAS {
        let op = Op::decode(schema.kind, &[]).unwrap();
        for [first, other] in &pairs {
            let most = [first, other, other, other, other];
            for infos in (1..=most.len()).map(|count| &most[..count]) {
                let valid = op.infer(infos).is_ok_and(|outputs| op.check(infos, &outputs).is_ok());
                if !valid || !tried.insert(format!("{} {infos:?}", schema.name)) {
                    continue;
                }
                let inputs =
                    Vec::from_iter(infos.iter().map(|&info| Tensor::zeros(info.clone()).unwrap()));
                // No index fits an empty axis.
                if let Err(error) = run(op.clone(), &Vec::from_iter(&inputs)) {
                    assert!(
                        error.to_string().contains("axis of size 0"),
                        "{op:?} of {infos:?}: {error}"
                    );
                }
            }
        }
    }
    assert!(tried.len() > 5000, "only {} layers were valid", tried.len());
}
