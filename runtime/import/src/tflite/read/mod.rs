//! Turns a `.tflite` file into a [`Description`]. Each `field` module numbers the fields of one of
//! the format's tables, as far as they are read. Its `COUNT` is how many the schema has: a later
//! field that is set could change what the table means, so it is refused.

mod builtin_options;
mod flex;
mod metadata;
mod node;
mod quantization;
mod sparse;
mod table;
mod tensor;

use std::ops::Range;

pub(super) use flex::flex_options;
use table::{Source, Table};

use super::description::{Description, Signature, Subgraph};
use crate::budget::{Budget, Effort, reserve};
use crate::error::{bail, ensure};
use crate::file::FileBytes;
use crate::{ModelMetadata, Result};

const SCHEMA_VERSION: u32 = 3;

mod model_field {
    pub const VERSION: u16 = 0;
    pub const OPERATOR_CODES: u16 = 1;
    pub const SUBGRAPHS: u16 = 2;
    pub const DESCRIPTION: u16 = 3;
    pub const BUFFERS: u16 = 4;
    pub const METADATA: u16 = 6;
    pub const SIGNATURES: u16 = 7;
}

mod buffer_field {
    pub const DATA: u16 = 0;
    pub const OFFSET: u16 = 1;
    pub const SIZE: u16 = 2;
    pub const COUNT: u16 = 3;
}

mod metadata_field {
    pub const NAME: u16 = 0;
    pub const BUFFER: u16 = 1;
}

mod subgraph_field {
    pub const TENSORS: u16 = 0;
    pub const INPUTS: u16 = 1;
    pub const OUTPUTS: u16 = 2;
    pub const OPERATORS: u16 = 3;
    pub const NAME: u16 = 4;
}

mod signature_field {
    pub const INPUTS: u16 = 0;
    pub const OUTPUTS: u16 = 1;
    pub const KEY: u16 = 2;
    pub const SUBGRAPH: u16 = 4;
}

mod alias_field {
    pub const NAME: u16 = 0;
    pub const TENSOR: u16 = 1;
}

/// What the subgraphs of a file share.
struct Shared<'a> {
    file: &'a FileBytes,
    budget: &'a Budget,
    buffers: Vec<Range<usize>>,
    operator_codes: Vec<Table<'a>>,
}

pub(super) fn model(file: &FileBytes, budget: &Budget) -> Result<Description> {
    let limits = table::limits(file.bytes().len());
    let source = Source::new(file.bytes(), &limits);
    let model = source.root()?;
    let version: u32 = model.scalar(model_field::VERSION)?;
    ensure!(
        version == SCHEMA_VERSION,
        "the TFLite schema version is {version}, not {SCHEMA_VERSION}"
    );
    let shared = Shared {
        file,
        budget,
        buffers: each(model, model_field::BUFFERS, buffer)?,
        operator_codes: model.tables(model_field::OPERATOR_CODES)?,
    };
    ensure!(
        named_buffer(model, "COMPRESSION_METADATA")?.is_none(),
        "its weights are compressed for TFLite Micro; use the model from before that step"
    );
    let subgraphs = each(model, model_field::SUBGRAPHS, |table| subgraph(table, &shared))?;
    ensure!(!subgraphs.is_empty(), "the TFLite model has no subgraph");
    let signatures = each(model, model_field::SIGNATURES, |table| signature(table, &subgraphs))?;
    let described = named_buffer(model, metadata::BUFFER_NAME)?.map(|index| {
        let range = shared.buffers[checked_index(index, shared.buffers.len(), "buffer")?].clone();
        metadata::ports(&file.bytes()[range], &subgraphs)
    });
    // No run depends on metadata, so invalid metadata only gives a warning.
    let metadata = described.transpose().unwrap_or_else(|error| {
        tracing::warn!("the model's metadata cannot be used: {error}");
        None
    });
    Ok(Description { subgraphs, signatures, metadata: metadata.unwrap_or_default() })
}

/// What the file says about the model, and about the subgraph that `signature` leads to.
pub(super) fn model_metadata(file: &[u8], signature: Option<&str>) -> Result<ModelMetadata> {
    let limits = table::limits(file.len());
    let source = Source::new(file, &limits);
    let model = source.root()?;
    let element = |field, index: u32, what| {
        let tables = model.tables(field)?;
        checked_index(index, tables.len(), what).map(|index| tables[index])
    };
    let mut entry = 0;
    for table in model.tables(model_field::SIGNATURES)? {
        if signature == Some(&table.text(signature_field::KEY)?) {
            entry = table.scalar(signature_field::SUBGRAPH)?;
            break;
        }
    }
    let properties = named_buffer(model, metadata::BUFFER_NAME)?.map(|index| {
        metadata::properties(&file[buffer(element(model_field::BUFFERS, index, "buffer")?)?])
    });
    Ok(ModelMetadata {
        description: model.text(model_field::DESCRIPTION)?,
        graph_name: element(model_field::SUBGRAPHS, entry, "subgraph")?
            .text(subgraph_field::NAME)?,
        // Reading the ports has warned of a faulty buffer already.
        properties: properties.and_then(Result::ok).unwrap_or_default(),
        ..ModelMetadata::default()
    })
}

/// The index of the buffer that the model's list of metadata has under `name`.
fn named_buffer(model: Table, name: &str) -> Result<Option<u32>> {
    for entry in model.tables(model_field::METADATA)? {
        if entry.text(metadata_field::NAME)? == name {
            return entry.scalar(metadata_field::BUFFER).map(Some);
        }
    }
    Ok(None)
}

fn each<'a, T>(
    parent: Table<'a>,
    field: u16,
    mut read: impl FnMut(Table<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let (tables, mut all) = (parent.tables(field)?, Vec::new());
    reserve(&mut all, tables.len())?;
    for table in tables {
        all.push(read(table)?);
    }
    Ok(all)
}

/// `index`, if it picks one of `count` things of the kind `what`.
fn checked_index(index: impl Into<i64>, count: usize, what: &str) -> Result<usize> {
    let index = index.into();
    match usize::try_from(index) {
        Ok(index) if index < count => Ok(index),
        _ => bail!("the TFLite model is damaged: it refers to {what} {index}, but has {count}"),
    }
}

fn tensor_indices(table: Table, field: u16, count: usize) -> Result<Vec<usize>> {
    table
        .vector::<i32>(field)?
        .into_iter()
        .map(|index| checked_index(index, count, "tensor"))
        .collect()
}

fn buffer(table: Table) -> Result<Range<usize>> {
    table.check_fields("buffer", buffer_field::COUNT)?;
    match table.appended(buffer_field::OFFSET, buffer_field::SIZE)? {
        Some(range) => Ok(range),
        None => Ok(table.extent(buffer_field::DATA, 1)?.unwrap_or_default()),
    }
}

fn subgraph<'a>(table: Table<'a>, shared: &Shared<'a>) -> Result<Subgraph> {
    shared.budget.count_operators(table.length(subgraph_field::OPERATORS)?)?;
    let tensors = tensor::tensors(&table.tables(subgraph_field::TENSORS)?, shared)?;
    let mut position = 0;
    let nodes = each(table, subgraph_field::OPERATORS, |table| {
        position += 1;
        node::node(position - 1, table, &tensors, shared)
    })?;
    let inputs = tensor_indices(table, subgraph_field::INPUTS, tensors.len())?;
    let outputs = tensor_indices(table, subgraph_field::OUTPUTS, tensors.len())?;
    // Ports and messages copy these names, and many tensors can point at one long string.
    let ports = inputs.iter().chain(&outputs).map(|&index| &tensors[index].name);
    for name in ports.chain(nodes.iter().map(|node| &node.name)) {
        shared.budget.spend(Effort::Copy, name.len())?;
    }
    Ok(Subgraph { tensors, inputs, outputs, nodes })
}

fn signature(table: Table, subgraphs: &[Subgraph]) -> Result<Signature> {
    let subgraph: u32 = table.scalar(signature_field::SUBGRAPH)?;
    let subgraph = checked_index(subgraph, subgraphs.len(), "subgraph")?;
    let alias = |alias: Table| {
        let tensor: u32 = alias.scalar(alias_field::TENSOR)?;
        let tensor = checked_index(tensor, subgraphs[subgraph].tensors.len(), "tensor")?;
        Ok((alias.text(alias_field::NAME)?, tensor))
    };
    Ok(Signature {
        key: table.text(signature_field::KEY)?,
        subgraph,
        inputs: each(table, signature_field::INPUTS, alias)?,
        outputs: each(table, signature_field::OUTPUTS, alias)?,
    })
}
