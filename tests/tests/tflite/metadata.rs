//! What a file says about its model.

use tenon::{ImportOptions, Model};

use crate::flat::Field::{Bytes, Children, Int, Text};
use crate::flat::serialize;

fn open(metadata: Vec<u8>, signature: Option<&str>) -> Model {
    let subgraph = |name: &str| vec![(4, Text(name.into()))];
    let file = vec![
        (0, Int(3)),
        (2, Children(vec![subgraph("main"), subgraph("other")])),
        (3, Text("Converted.".into())),
        (4, Children(vec![vec![], vec![(0, Bytes(metadata))]])),
        (6, Children(vec![vec![(0, Text("TFLITE_METADATA".into())), (1, Int(1))]])),
        (7, Children(vec![vec![(2, Text("second".into())), (4, Int(1))]])),
    ];
    let mut options = ImportOptions::default();
    options.signature = signature.map(Into::into);
    let bytes = serialize(&file, "TFL3");
    tenon_tests::keep_seed(&bytes);
    Model::from_bytes(bytes, &options).unwrap()
}

#[test]
fn the_description_and_the_properties_are_read() {
    let texts = vec![(0, Text("Digits".into())), (2, Text("v2".into())), (5, Text("MIT".into()))];
    let model = open(serialize(&texts, "M001"), None);
    let found = model.metadata();
    assert_eq!([&found.description, &found.graph_name], ["Converted.", "main"]);
    let expected = [("name", "Digits"), ("version", "v2"), ("license", "MIT")];
    assert_eq!(found.properties, expected.map(|(key, text)| (key.into(), text.into())).into());
}

#[test]
fn a_signature_gives_its_own_subgraph_whatever_the_buffer_holds() {
    let model = open(b"text".into(), Some("second"));
    assert_eq!(model.metadata().graph_name, "other");
    assert!(model.metadata().properties.is_empty());
}
