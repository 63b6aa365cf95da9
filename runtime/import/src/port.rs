//! The inputs and outputs that a model declares.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;

use tenon_graph::{DataType, Quantization, TensorInfo};

use crate::PortMetadata;

/// The size of one axis of a [`Port`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// The same in every run.
    Fixed(usize),
    /// Known only at run time.
    #[non_exhaustive]
    Variable {
        /// What the model calls it. May be empty.
        name: String,
        /// The size that the file suggests, if it does.
        default: Option<usize>,
    },
}

/// An input or output of a model.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The name.
    pub name: String,
    /// How an element is stored.
    pub data_type: DataType,
    /// The axes, unless the file leaves even their number open.
    pub dimensions: Option<Vec<Dimension>>,
    /// What the stored integers stand for, if they are quantized.
    pub quantization: Option<Quantization>,
    /// What else the file says about it.
    pub metadata: PortMetadata,
}

impl Port {
    /// The port of a tensor whose shape is known.
    #[doc(hidden)]
    pub fn fixed(name: &str, info: &TensorInfo) -> Self {
        Self {
            name: name.into(),
            data_type: info.data_type(),
            dimensions: Some(info.shape().iter().copied().map(Dimension::Fixed).collect()),
            quantization: info.quantization().cloned(),
            metadata: PortMetadata::default(),
        }
    }

    /// A tensor for this port in the given shape.
    pub fn info(&self, shape: &[usize]) -> TensorInfo {
        TensorInfo::new(self.data_type, shape).with_quantization(self.quantization.clone())
    }

    /// The shape, if every axis is fixed or has a default.
    pub fn default_shape(&self) -> Option<Vec<usize>> {
        self.dimensions.as_ref()?.iter().map(Dimension::default_size).collect()
    }

    /// The shape with 1 wherever the file neither fixes nor suggests a size.
    #[doc(hidden)]
    pub fn least_shape(&self) -> Vec<usize> {
        self.dimensions.iter().flatten().map(|it| it.default_size().unwrap_or(1)).collect()
    }

    /// Whether a tensor of this shape fits. A scalar may come with any number of axes of size 1.
    pub fn accepts_shape(&self, shape: &[usize]) -> bool {
        let fits = |(dimension, size): (&Dimension, &usize)| match dimension {
            Dimension::Fixed(fixed) => fixed == size,
            Dimension::Variable { .. } => true,
        };
        self.dimensions.as_ref().is_none_or(|dimensions| match dimensions.is_empty() {
            true => shape.iter().all(|&size| size == 1),
            false => dimensions.len() == shape.len() && dimensions.iter().zip(shape).all(fits),
        })
    }
}

impl Dimension {
    fn default_size(&self) -> Option<usize> {
        match *self {
            Self::Fixed(size) => Some(size),
            Self::Variable { default, .. } => default,
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Variable { name, .. } if name.is_empty() => f.write_str("?"),
            Self::Variable { name, .. } => f.write_str(name),
        }
    }
}

/// Shows the type and shape, such as `float32[batch, 10]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dimensions) = &self.dimensions else {
            return write!(f, "{}[..]", self.data_type);
        };
        let sizes: Vec<_> = dimensions.iter().map(Dimension::to_string).collect();
        write!(f, "{}[{}]", self.data_type, sizes.join(", "))
    }
}

/// Where each key first occurs. A file may have too many ports to search their list for each one.
pub(crate) fn positions<K: Eq + Hash>(keys: impl IntoIterator<Item = K>) -> HashMap<K, usize> {
    let mut positions = HashMap::new();
    for (position, key) in keys.into_iter().enumerate() {
        positions.entry(key).or_insert(position);
    }
    positions
}
