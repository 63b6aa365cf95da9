//! The types that a file declares, as Tenon's.

use tenon_graph::{DataType, Shape};

use super::proto;
use crate::error::{bail, invalid};
use crate::{Dimension, Port, Result};

/// The data type with this ONNX number.
pub(super) fn data_type(code: i64) -> Result<DataType> {
    let lacking = |name: &str| Err(invalid!("the data type {name} is unsupported"));
    Ok(match code {
        1 => DataType::Float32,
        2 => DataType::Uint8,
        3 => DataType::Int8,
        4 => DataType::Uint16,
        5 => DataType::Int16,
        6 => DataType::Int32,
        7 => DataType::Int64,
        9 => DataType::Bool,
        10 => DataType::Float16,
        11 => DataType::Float64,
        12 => DataType::Uint32,
        13 => DataType::Uint64,
        16 => DataType::BFloat16,
        21 => DataType::Uint4,
        22 => DataType::Int4,
        25 => DataType::Uint2,
        26 => DataType::Int2,
        0 => bail!("the file states no data type"),
        8 => return lacking("string"),
        14 | 15 => return lacking("complex"),
        17..=20 | 24 => return lacking("float8"),
        23 => return lacking("float4"),
        27 | 28 => return lacking("float6"),
        _ => return lacking(&format!("number {code}")),
    })
}

/// Sizes as a shape, unless one is negative.
pub(super) fn shape(sizes: &[i64]) -> Result<Shape> {
    let shape = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<_, _>>();
    shape.map_err(|_| invalid!("{sizes:?} must not be negative"))
}

/// The tensor that `info` declares.
pub fn port(info: &proto::ValueInfo) -> Result<Port> {
    port_or(info, None)
}

/// Like [`port`], with a data type for the case that the file states none.
pub(super) fn port_or(info: &proto::ValueInfo, default: Option<DataType>) -> Result<Port> {
    let (code, shape) = match &info.kind {
        Some(proto::Type { tensor: Some(tensor) }) => (tensor.data_type, tensor.shape.as_ref()),
        Some(_) => bail!("it is no plain tensor"),
        None => (0, None),
    };
    Ok(Port {
        name: info.name.clone(),
        data_type: default.filter(|_| code == 0).map_or_else(|| data_type(code.into()), Ok)?,
        dimensions: shape.map(|shape| shape.dimensions.iter().map(dimension).collect()),
        quantization: None,
        metadata: Default::default(),
    })
}

/// Some exporters write -1 for an open size.
fn dimension(dimension: &proto::Dimension) -> Dimension {
    match dimension.size.map(usize::try_from) {
        Some(Ok(size)) => Dimension::Fixed(size),
        _ => Dimension::Variable { name: dimension.name.clone(), default: None },
    }
}
