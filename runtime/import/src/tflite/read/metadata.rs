//! The model's metadata: a second FlatBuffer, of identifier `M001`, that describes the model and
//! its ports.

use std::collections::{BTreeMap, HashMap};

use super::each;
use super::table::{self, Source, Table};
use crate::error::{ensure, invalid};
use crate::tflite::description::Subgraph;
use crate::{Normalization, PortMetadata, Result};

/// What the model's list of metadata calls this FlatBuffer.
pub(super) const BUFFER_NAME: &str = "TFLITE_METADATA";

const SUBGRAPHS: u16 = 3;

/// The fields that hold a text about the model.
const PROPERTIES: [(&str, u16); 5] =
    [("name", 0), ("description", 1), ("version", 2), ("author", 4), ("license", 5)];

mod subgraph_field {
    pub const INPUTS: u16 = 2;
    pub const OUTPUTS: u16 = 3;
}

mod port_field {
    pub const PROCESSING_STEPS: u16 = 4;
    pub const FILES: u16 = 6;
}

mod step_field {
    pub const TYPE: u16 = 0;
    pub const OPTIONS: u16 = 1;
}

mod normalization_field {
    pub const MEAN: u16 = 0;
    pub const STD: u16 = 1;
}

mod file_field {
    pub const NAME: u16 = 0;
    pub const TYPE: u16 = 2;
}

/// The type of a processing step.
const NORMALIZATION: u8 = 1;
/// The type of a file that names each index along an axis.
const AXIS_LABELS: u8 = 2;

fn check_format(bytes: &[u8]) -> Result<()> {
    ensure!(bytes.get(4..8) == Some(b"M001"), "its format is unknown");
    Ok(())
}

/// What `bytes` say about the model.
pub(super) fn properties(bytes: &[u8]) -> Result<BTreeMap<String, String>> {
    check_format(bytes)?;
    let limits = table::limits(bytes.len());
    let source = Source::new(bytes, &limits);
    let mut properties = BTreeMap::new();
    for (name, field) in PROPERTIES {
        properties.insert(name.to_owned(), source.root()?.text(field)?);
    }
    properties.retain(|_, text| !text.is_empty());
    Ok(properties)
}

/// What `bytes` say about each port, by its subgraph and its tensor.
pub(super) fn ports(
    bytes: &[u8],
    subgraphs: &[Subgraph],
) -> Result<HashMap<(usize, usize), PortMetadata>> {
    check_format(bytes)?;
    let limits = table::limits(bytes.len());
    let source = Source::new(bytes, &limits);
    let mut ports = HashMap::new();
    let described = source.root()?.tables(SUBGRAPHS)?;
    for (index, (table, subgraph)) in described.into_iter().zip(subgraphs).enumerate() {
        // Inputs come last, so that their metadata wins for a tensor that is also an output.
        for (field, tensors, role) in [
            (subgraph_field::OUTPUTS, &subgraph.outputs, "outputs"),
            (subgraph_field::INPUTS, &subgraph.inputs, "inputs"),
        ] {
            let described = each(table, field, port)?;
            let (found, needed) = (described.len(), tensors.len());
            ensure!(found == needed || found == 0, "it describes {found} of {needed} {role}");
            ports.extend(tensors.iter().map(|&tensor| (index, tensor)).zip(described));
        }
    }
    Ok(ports)
}

fn port(table: Table) -> Result<PortMetadata> {
    let mut port = PortMetadata::default();
    for step in table.tables(port_field::PROCESSING_STEPS)? {
        if step.scalar::<u8>(step_field::TYPE)? == NORMALIZATION
            && let Some(options) = step.table(step_field::OPTIONS)?
        {
            ensure!(port.normalization.is_none(), "it normalizes one tensor twice");
            port.normalization = Some(normalization(options)?);
        }
    }
    // Use the first label file. Later ones are translations.
    for file in table.tables(port_field::FILES)? {
        if port.labels.is_none() && file.scalar::<u8>(file_field::TYPE)? == AXIS_LABELS {
            port.labels = Some(file.text(file_field::NAME)?);
        }
    }
    Ok(port)
}

fn normalization(table: Table) -> Result<Normalization> {
    let mean: Vec<f32> = table.vector(normalization_field::MEAN)?;
    let std: Vec<f32> = table.vector(normalization_field::STD)?;
    Normalization::new(mean.clone(), std.clone()).ok_or_else(|| {
        invalid!("a mean of {mean:?} and a deviation of {std:?} are no normalization")
    })
}
