//! The tensors of a subgraph.

use std::ops::Range;

use tenon_graph::{Constant, DataType, TensorInfo};

use super::table::Table;
use super::{Shared, checked_index, quantization, sparse};
use crate::Result;
use crate::budget::{Budget, Effort, reserve};
use crate::file::copied_size;
use crate::lower::to_size;
use crate::tflite::description::{Content, Declared};

mod field {
    pub const SHAPE: u16 = 0;
    pub const TYPE: u16 = 1;
    pub const BUFFER: u16 = 2;
    pub const NAME: u16 = 3;
    pub const QUANTIZATION: u16 = 4;
    pub const IS_VARIABLE: u16 = 5;
    pub const SPARSITY: u16 = 6;
    pub const SHAPE_SIGNATURE: u16 = 7;
    pub const HAS_RANK: u16 = 8;
    pub const EXTERNAL_BUFFER: u16 = 10;
    pub const COUNT: u16 = 11;
}

pub(super) fn tensors(tables: &[Table], shared: &Shared) -> Result<Vec<Declared>> {
    let mut tensors = Vec::new();
    reserve(&mut tensors, tables.len())?;
    for (index, &table) in tables.iter().enumerate() {
        let name = Some(table.text(field::NAME)?).filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| format!("tensor {index}"));
        let mut tensor =
            declaration(table, &name, shared.budget).map_err(|error| error.in_tensor(&name))?;
        tensor.data = data(table, &tensor, shared)?;
        tensors.push(tensor);
    }
    // Quantization is read in a second pass, since scales can be other tensors.
    for (index, table) in tables.iter().enumerate() {
        if let Some(parameters) = table.table(field::QUANTIZATION)? {
            quantization::apply(parameters, &mut tensors, index, shared.budget)
                .map_err(|error| error.in_tensor(&tensors[index].name))?;
        }
    }
    Ok(tensors)
}

fn declaration(table: Table, name: &str, budget: &Budget) -> Result<Declared> {
    let (sizes, signature) =
        (table.vector::<i32>(field::SHAPE)?, table.vector::<i32>(field::SHAPE_SIGNATURE)?);
    budget.check_rank(name, sizes.len())?;
    let is_open = |&axis: &usize| sizes[axis] == -1 || signature.get(axis) == Some(&-1);
    let size = |&size: &i32| if size == -1 { Ok(1) } else { to_size(size.into()) };
    let is_external = table.scalar::<u32>(field::EXTERNAL_BUFFER)? != 0;
    let content = match table.unknown_field("declaration", field::COUNT)? {
        Some(field) => newer_kind(name, &field),
        None if is_external => Content::Unsupported("data in another file".into()),
        None => content(table.scalar(field::TYPE)?),
    };
    let tensor = Declared {
        name: name.into(),
        content,
        shape: sizes.iter().map(size).collect::<Result<_>>()?,
        open_axes: (0..sizes.len()).filter(is_open).collect(),
        has_rank: !sizes.is_empty() || table.flag(field::HAS_RANK)?,
        quantization: None,
        data: None,
        is_variable: table.flag(field::IS_VARIABLE)?,
    };
    tensor.info().map_or(Ok(()), |info| info.validate())?;
    Ok(tensor)
}

/// What the tensor `name` holds if its `field` is set and unknown.
pub(super) fn newer_kind(name: &str, field: &str) -> Content {
    Content::Unsupported(format!("a kind that only a newer Tenon knows: `{name}` sets {field}"))
}

fn content(code: i8) -> Content {
    let lacking = |name: &str| Content::Unsupported(format!("type {name}"));
    Content::Numbers(match code {
        0 => DataType::Float32,
        1 => DataType::Float16,
        2 => DataType::Int32,
        3 => DataType::Uint8,
        4 => DataType::Int64,
        6 => DataType::Bool,
        7 => DataType::Int16,
        9 => DataType::Int8,
        10 => DataType::Float64,
        12 => DataType::Uint64,
        15 => DataType::Uint32,
        16 => DataType::Uint16,
        17 => DataType::Int4,
        18 => DataType::BFloat16,
        19 => DataType::Int2,
        20 => DataType::Uint4,
        8 => return Content::Complex,
        13 => return Content::Resource,
        5 => return lacking("string"),
        11 => return lacking("complex128"),
        14 => return lacking("variant"),
        21 | 22 => return lacking("float8"),
        other => return lacking(&other.to_string()),
    })
}

fn data(table: Table, tensor: &Declared, shared: &Shared) -> Result<Option<Constant>> {
    let range = match table.scalar::<u32>(field::BUFFER)? {
        0 => Range::default(),
        index => shared.buffers[checked_index(index, shared.buffers.len(), "buffer")?].clone(),
    };
    let sparsity = table.table(field::SPARSITY)?;
    let info = match tensor.content {
        _ if range.is_empty() && sparsity.is_none() => return Ok(None),
        Content::Numbers(data_type) => TensorInfo::new(data_type, &tensor.shape),
        Content::Complex => TensorInfo::new(DataType::Uint64, &tensor.shape),
        _ => return Ok(None),
    };
    let Some(sparsity) = sparsity else {
        shared.budget.check_tensor(&tensor.name, &info)?;
        shared.budget.keep(copied_size(&info))?;
        // Some writers pad their buffers.
        let end = range.end.min(range.start.saturating_add(info.byte_size()));
        return shared.file.constant(&tensor.name, &info, range.start..end).map(Some);
    };
    shared.budget.keep_tensor(&tensor.name, &info)?;
    shared.budget.spend(Effort::Copy, info.element_count())?;
    let stored = &shared.file.bytes()[range];
    let dense = sparse::layout(sparsity).and_then(|layout| layout.densify(info, stored));
    dense.map(|dense| Some(dense.into())).map_err(|error| error.in_tensor(&tensor.name))
}
