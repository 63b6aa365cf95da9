//! What a file's metadata says about its ports, and inputs that are resized.

use tenon::{ImportOptions, Model};

use crate::writer::{File, Subgraph, builtin, custom, float, floats, ints, metadata};
use crate::{code, import, load, numbers, run_on_zeros, values};

fn described(metadata: Vec<u8>) -> File {
    let graph = Subgraph::single(builtin(code::TANH), &[float(&[3])], &[float(&[3])]);
    File { metadata: vec![("other", vec![1]), ("TFLITE_METADATA", metadata)], ..graph.into() }
}

#[test]
fn metadata_gives_the_normalization_and_the_labels() {
    let model = import(described(metadata(&[1., 2., 3.], &[4.], "names.txt"))).unwrap();
    let normalization = model.inputs()[0].metadata.normalization.as_ref().unwrap();
    assert_eq!([&normalization.mean[..], &normalization.std], [&[1., 2., 3.][..], &[4.]]);
    assert_eq!(model.outputs()[0].metadata.labels.as_deref(), Some("names.txt"));
}

#[test]
fn faulty_metadata_says_nothing_and_stops_nothing() {
    let whole = metadata(&[1.], &[2.], "names.txt");
    for bytes in [metadata(&[1.], &[0.], ""), whole[..whole.len() / 2].into(), b"text".into()] {
        let model = import(described(bytes)).unwrap();
        assert_eq!(model.inputs()[0].metadata, Default::default());
        run_on_zeros(&model).unwrap();
    }
}

#[test]
fn a_fixed_input_can_be_resized() {
    let operands = [float(&[1, 2]), floats(&[2], &[10., 20.])];
    let original = import(Subgraph::single(builtin(code::ADD), &operands, &[float(&[1, 2])]));
    let original = original.unwrap();
    let model = original.clone().with_input_shape(0, &[2, 1, 2]).unwrap();
    assert_eq!(original.inputs()[0].to_string(), "float32[1, 2]");
    assert_eq!(model.outputs()[0].to_string(), "float32[..]");
    let x = values(&model.inputs()[0].info(&[2, 1, 2]), &[1., 2., 3., 4.]);
    let y = &load(&model).unwrap().run(&[x.view()]).unwrap()[0];
    assert_eq!((y.info().shape(), numbers(y)), (&[2, 1, 2][..], vec![11., 22., 13., 24.]));
}

#[test]
fn a_shape_that_does_not_suit_the_operators_is_refused() {
    let operands = [float(&[1, 2]), ints(&[1], &[2])];
    let graph = Subgraph::single(builtin(code::RESHAPE), &operands, &[float(&[2]).named("flat")]);
    let model = import(graph).unwrap().with_input_shape(0, &[3, 2]).unwrap();
    let error = run_on_zeros(&model).unwrap_err().to_string();
    assert!(error.contains("node `flat` (RESHAPE)") && error.contains("[3, 2]"), "{error}");

    let graph = Subgraph::single(custom("Vendor", &[]), &[float(&[1])], &[float(&[1])]);
    let error = import(graph).unwrap().with_input_shape(0, &[2]).unwrap_err().to_string();
    assert!(error.contains("custom operator Vendor"), "{error}");
}

#[test]
fn an_input_can_be_resized_when_only_the_last_logits_are_kept() {
    let logits = float(&[1, 2, 1]).named("logits");
    let graph =
        Subgraph::single(builtin(code::ADD), &[float(&[1, 2, 1]), floats(&[], &[10.])], &[logits]);
    let mut options = ImportOptions::default();
    options.logits_to_keep = Some(1);
    let model = Model::from_bytes(File::from(graph).bytes(), &options).unwrap();
    let model = model.with_input_shape(0, &[1, 3, 1]).unwrap();
    let x = values(&model.inputs()[0].info(&[1, 3, 1]), &[1., 2., 3.]);
    assert_eq!(numbers(&load(&model).unwrap().run(&[x.view()]).unwrap()[0]), [13.]);
}

#[test]
fn a_past_that_is_resized_is_an_ordinary_input() {
    let operands = [float(&[1, -1]).named("past"), float(&[1]).named("tokens")];
    let graph = Subgraph::single(builtin(code::ADD), &operands, &[float(&[]).named("present")]);
    let model = import(graph).unwrap();
    assert!(model.cache_ports().is_some());
    let model = model.with_input_shape(0, &[2]).unwrap();
    assert!(model.cache_ports().is_none());
    assert_eq!(numbers(&run_on_zeros(&model).unwrap()[0]), [0., 0.]);
}
