//! What a model's file says about the meaning of an input or output.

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

// No NaN gets past the reader.
impl Eq for Normalization {}

impl PortMetadata {
    /// The total length of its lists and texts.
    pub(crate) fn listed(&self) -> usize {
        let numbers = self.normalization.as_ref().map_or(0, |it| it.mean.len() + it.std.len());
        numbers + self.labels.as_ref().map_or(0, String::len)
    }
}
