//! What a model's file says about the model, and about the meaning of an input or output.

use std::collections::BTreeMap;

/// What the file says about the model as a whole. It has no effect on a run.
///
/// A text that the file lacks is empty. Bytes that are not UTF-8 read as U+FFFD.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelMetadata {
    /// The tool that wrote an ONNX file.
    pub producer_name: String,
    /// The version of that tool.
    pub producer_version: String,
    /// An ONNX model's namespace, such as `com.example`.
    pub domain: String,
    /// An ONNX model's own version.
    pub version: Option<i64>,
    /// ONNX's `doc_string`, or TFLite's `description`.
    pub description: String,
    /// The name of the graph that is run.
    pub graph_name: String,
    /// The `doc_string` of an ONNX model's graph.
    pub graph_description: String,
    /// ONNX's `metadata_props`, where the last value of a key counts. From TFLite's metadata,
    /// whichever it has of `name`, `description`, `version`, `author` and `license`.
    pub properties: BTreeMap<String, String>,
}

/// What the file says about a [`Port`](crate::Port) beyond its type and shape. TFLite files may
/// carry this. It describes the model, and has no effect on a run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortMetadata {
    /// How the caller should scale raw values, such as pixels from 0 to 255.
    pub normalization: Option<Normalization>,
    /// The name of a file with a label for each class, in the zip archive that ends the model.
    pub labels: Option<String>,
}

/// A raw value becomes `(value - mean) / std`, and is then quantized if the port is.
///
/// Each list has one finite number, or one for each channel.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Normalization {
    /// What is subtracted.
    pub mean: Vec<f32>,
    /// What the difference is divided by. Never zero.
    pub std: Vec<f32>,
}

impl Normalization {
    /// `None` unless the numbers are as described.
    #[doc(hidden)]
    pub fn new(mean: Vec<f32>, std: Vec<f32>) -> Option<Self> {
        let is_valid = |list: &[f32]| !list.is_empty() && list.iter().all(|it| it.is_finite());
        (is_valid(&mean) && is_valid(&std) && !std.contains(&0.0)).then_some(Self { mean, std })
    }
}

// No NaN gets past the reader.
impl Eq for Normalization {}

impl PortMetadata {
    /// The total length of its lists and texts.
    pub(crate) fn listed(&self) -> usize {
        let numbers = self.normalization.as_ref().map_or(0, |it| it.mean.len() + it.std.len());
        numbers + self.labels.as_ref().map_or(0, String::len)
    }
}
