//! Damaged replies, taken as far as the host takes them: each is refused or valid, and none panics.

use tenon_graph::layers::{BinaryFunction, Conv2d};
use tenon_graph::{DataType, Graph, GraphBuilder, Tensor, TensorInfo};

use super::description::Description;
use super::frame::Frame;
use super::graphs::SentGraph;
use super::protocol::{Event, Reply, Substitution};
use super::proxy::optimization;
use crate::Runtime;
use crate::compile::StoredTensor;

fn graph() -> tenon_graph::Result<Graph> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", TensorInfo::new(DataType::Float32, [1, 3, 3, 2]))?;
    let weights = builder.constant(Tensor::from_slice([2, 1, 1, 2], &[1f32; 4])?)?;
    let y = builder.add(Conv2d::new(), &[x, weights])?;
    let sum = builder.add(BinaryFunction::Add, &[y, x])?;
    builder.finish(&[sum])
}

/// Whether the host would accept this stream.
fn accepts(stream: &[u8], subgraph: &Graph) -> bool {
    match Frame::default().receive(stream).map(Reply::decode) {
        Ok(Ok(Reply::Optimized { handed_back, substitutions })) => {
            optimization::restore(subgraph, handed_back, substitutions).is_ok()
        }
        Ok(Ok(Reply::Outputs(outputs))) => outputs.iter().all(|output| output.info().is_ok()),
        Ok(Ok(reply)) => reply.into_result().is_ok(),
        _ => false,
    }
}

#[test]
fn no_damage_to_a_reply_is_fatal() {
    let graph = graph().unwrap();
    let runtime = Runtime::builder().default_paths(false).build().unwrap();
    let replacement = SentGraph::new(&graph, |_| None);
    let substitution =
        Substitution { layers: vec![0, 1], replacement, inputs: vec![0], outputs: vec![3] };
    let replies = [
        Reply::Optimized { handed_back: Vec::new(), substitutions: vec![substitution] },
        Reply::Outputs(vec![StoredTensor::unnamed(graph.info(graph.outputs()[0]))]),
        Reply::Created(Box::new(Description::new(runtime.backend("CpuRef").unwrap()))),
        Reply::Ran(vec![Event {
            name: "step".into(),
            layer: Some(1),
            start_ns: 2,
            duration_ns: 3,
        }]),
        Reply::Compiled(vec![7; 20]),
    ];
    let huge = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
    for reply in replies {
        let (mut frame, mut stream) = (Frame::default(), Vec::new());
        frame.encode(&reply).and_then(|()| frame.send(&mut stream)).unwrap();
        assert!(accepts(&stream, &graph));
        for at in 0..stream.len() {
            assert!(!accepts(&stream[..at], &graph), "a reply was cut short at {at}");
            for bytes in [&[0][..], &[1], &[stream[at] ^ 2], &[0x7f], &[0xff], &huge] {
                let mut damaged = [&stream[..at], bytes, &stream[at + 1..]].concat();
                let length = damaged.len() as u32 - 8;
                if at >= 8 {
                    damaged[4..8].copy_from_slice(&length.to_le_bytes());
                }
                accepts(&damaged, &graph);
            }
        }
    }
}
