//! The bytes that a compiled file's header points at.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tenon_graph::{Constant, Error};
use tenon_import::{Model, ModelFile};

use super::{INCONSISTENT, Result};
use crate::compile::aligned_copy;

#[derive(Serialize, Deserialize, Clone, Copy)]
pub(super) struct Span {
    start: usize,
    end: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) enum StoredConstant {
    /// Weights that the model's own file holds are not stored again.
    #[serde(rename = "model")]
    Model(Span),
    #[serde(rename = "data")]
    Data(Span),
}

#[derive(Default)]
pub(super) struct Writer<'a> {
    model: Option<&'a ModelFile>,
    data: Vec<u8>,
    constants: Vec<StoredConstant>,
    by_id: HashMap<u64, usize>,
    failure: Option<Error>,
}

impl<'a> Writer<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model: model.file(), ..Self::default() }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Span {
        let start = self.data.len();
        match self.data.try_reserve(bytes.len()) {
            Ok(()) => self.data.extend_from_slice(bytes),
            Err(_) => self.failure = Some(Error::OutOfMemory(start + bytes.len())),
        }
        Span { start, end: self.data.len() }
    }

    /// Stores `constant` once, and returns its index among the file's constants.
    pub fn constant(&mut self, constant: &Constant) -> usize {
        if let Some(&index) = self.by_id.get(&constant.id()) {
            return index;
        }
        let stored = match self.model.and_then(|file| file.range_of(constant)) {
            Some(Range { start, end }) => StoredConstant::Model(Span { start, end }),
            None => {
                let loaded = constant.load();
                let bytes = loaded.as_ref().map_err(Clone::clone).and_then(Constant::bytes);
                let bytes = bytes.map_err(|error| self.failure = Some(error)).unwrap_or_default();
                StoredConstant::Data(self.append(bytes))
            }
        };
        self.constants.push(stored);
        *self.by_id.entry(constant.id()).or_insert(self.constants.len() - 1)
    }

    /// Fails if there was no memory for something, or a constant could not be read.
    pub fn finish(self) -> Result<(Vec<StoredConstant>, Vec<u8>)> {
        self.failure.map_or(Ok((self.constants, self.data)), |error| Err(error.into()))
    }
}

pub(super) struct Reader<'a> {
    model: Option<&'a ModelFile>,
    data: &'a [u8],
    /// How many more bytes may be taken, so that overlapping spans cannot multiply a file's size.
    unused: usize,
}

impl<'a> Reader<'a> {
    pub fn new(model: &'a Model, data: &'a [u8]) -> Self {
        Self { model: model.file(), data, unused: data.len() }
    }

    pub fn take(&mut self, Span { start, end }: Span) -> Result<&'a [u8]> {
        let bytes = self.data.get(start..end).ok_or(INCONSISTENT)?;
        self.unused = self.unused.checked_sub(bytes.len()).ok_or(INCONSISTENT)?;
        Ok(bytes)
    }

    pub fn constant(&mut self, stored: &StoredConstant) -> Result<Constant> {
        Ok(match *stored {
            StoredConstant::Model(Span { start, end }) => {
                self.model.and_then(|file| file.constant_at(start..end)).ok_or(INCONSISTENT)?
            }
            StoredConstant::Data(span) => aligned_copy(self.take(span)?)?.into(),
        })
    }
}
