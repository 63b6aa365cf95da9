//! What a file says about its model.

use tenon::Model;
use tenon_graph::DataType::Float32;

use crate::open;
use crate::write::{Graph, Message, floats, node};

fn plain() -> Message {
    Graph::default()
        .input("x", Float32, "65536")
        .constant("w", floats(&[1 << 16], &vec![1.0; 1 << 16]))
        .node(node("Add", "x w", "y"))
        .output("y", Float32, "65536")
        .model(18)
}

fn property(key: &str, value: impl AsRef<[u8]>) -> Message {
    Message::default().bytes(1, key).bytes(2, value)
}

#[test]
fn every_field_is_read_from_a_file_whose_weights_stay_on_disk() {
    let characters = "字\n".repeat(50_000);
    // Protobuf merges this second graph into the first.
    let graph = Message::default().bytes(2, "main").bytes(10, "adds");
    let file = plain().bytes(2, "hand").bytes(3, "1.2").bytes(4, "com.example").int(5, 7);
    let file = file.bytes(6, "a sum").bytes(7, graph).bytes(14, property("rate", "8000"));
    let file = file.bytes(14, property("characters", &characters)).bytes(14, property("rate", "1"));
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.onnx"), file).unwrap();

    let model = Model::from_file(folder.path().join("model.onnx")).unwrap();
    let found = model.metadata();
    assert_eq!([&found.producer_name, &found.producer_version], ["hand", "1.2"]);
    assert_eq!([&found.domain, &found.description], ["com.example", "a sum"]);
    assert_eq!([&found.graph_name, &found.graph_description], ["main", "adds"]);
    assert_eq!(found.version, Some(7));
    let expected = [("characters".into(), characters), ("rate".into(), "1".into())];
    assert!(found.properties == expected.into());
}

#[test]
fn absent_or_faulty_metadata_stops_nothing() {
    assert_eq!(*open(plain()).unwrap().metadata(), Default::default());
    assert_eq!(*open(plain().int(6, 1)).unwrap().metadata(), Default::default());

    let model = open(plain().bytes(6, b"caf\xe9").bytes(14, property("raw", b"\xff"))).unwrap();
    assert_eq!(model.metadata().description, "caf\u{fffd}");
    assert_eq!(model.metadata().properties["raw"], "\u{fffd}");
}
