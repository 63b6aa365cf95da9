//! What an ONNX file says about its model. It is decoded apart from the graph, since no run depends
//! on it, and its texts are taken as bytes, since writers do not always keep to UTF-8.

use bytes::Bytes;
use prost::Message;

use crate::error::invalid;
use crate::{ModelMetadata, Result};

#[derive(Message)]
struct Model {
    #[prost(bytes = "bytes", tag = "2")]
    producer_name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    producer_version: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    domain: Bytes,
    #[prost(int64, optional, tag = "5")]
    version: Option<i64>,
    #[prost(bytes = "bytes", tag = "6")]
    description: Bytes,
    #[prost(message, required, tag = "7")]
    graph: Graph,
    #[prost(message, repeated, tag = "14")]
    properties: Vec<Property>,
}

#[derive(Message)]
struct Graph {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    description: Bytes,
}

#[derive(Message)]
pub(super) struct Property {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// `file` must have passed the survey.
pub(super) fn read(file: Bytes) -> Result<ModelMetadata> {
    let model = Model::decode(file).map_err(|error| invalid!("{error}"))?;
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(ModelMetadata {
        producer_name: text(&model.producer_name),
        producer_version: text(&model.producer_version),
        domain: text(&model.domain),
        version: model.version,
        description: text(&model.description),
        graph_name: text(&model.graph.name),
        graph_description: text(&model.graph.description),
        properties: model.properties.iter().map(|it| (text(&it.key), text(&it.value))).collect(),
    })
}
