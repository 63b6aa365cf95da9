//! The formats that the command reads and writes.

pub mod drafts;
pub mod labels;
pub mod names;
pub mod npy;
pub mod npz;
pub mod picture;
pub mod text;

use std::path::Path;

use anyhow::{Result, ensure};
use image::DynamicImage;
use tenon::{Tensor, TensorInfo};

/// What a file of tensors holds.
pub enum Contents {
    One(Content),
    /// Arrays, with their keys.
    Archive(Vec<(String, Content)>),
}

/// What stands for one tensor.
pub enum Content {
    Array(Array),
    Picture(DynamicImage),
    Text(text::Numbers),
}

/// An array that is not decoded until the expected type and shape are known.
pub enum Array {
    File(Vec<u8>),
    Member(npz::Member),
}

impl Array {
    /// `admit` sees the type and shape before any memory is spent on them.
    pub fn read(&self, admit: impl FnOnce(&TensorInfo) -> Result<()>) -> Result<Tensor> {
        match self {
            Self::File(content) => npy::read(&content[..], content.len() as u64, admit),
            Self::Member(member) => member.read(admit),
        }
    }
}

/// Reads a file, whose format is told from its content.
pub fn read(path: &Path) -> Result<Contents> {
    let bytes = std::fs::read(path)?;
    if npz::MAGIC.iter().any(|magic| bytes.starts_with(magic)) {
        let members = npz::list(bytes.into())?;
        ensure!(
            !members.is_empty(),
            "it is an archive with no .npy arrays; save a spreadsheet as CSV"
        );
        let array = |(key, member)| (key, Content::Array(Array::Member(member)));
        return Ok(Contents::Archive(members.into_iter().map(array).collect()));
    }
    Ok(Contents::One(if bytes.starts_with(npy::MAGIC) {
        Content::Array(Array::File(bytes))
    } else if let Some(format) = picture::format(&bytes) {
        Content::Picture(picture::decode(&bytes, format)?)
    } else {
        Content::Text(text::read(&bytes)?)
    }))
}
