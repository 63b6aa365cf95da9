//! The bytes that a compiled file's header points at.

use std::io::{self, Write};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tenon_graph::Constant;
use tenon_import::ModelFile;

use super::{INCONSISTENT, Result};
use crate::compile::stored_graph::deferred_bytes;

/// The data and each piece of it begin at a multiple of this in the file, so that a mapped file's
/// weights can be used where they lie.
pub(super) const ALIGNMENT: usize = 64;

/// Smaller pieces are read at once, as a model's small tensors are.
const LARGE: usize = 8 << 10;

#[derive(Serialize, Deserialize, Clone, Copy)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
pub(super) enum StoredConstant {
    /// In the model's own file.
    #[serde(rename = "model")]
    Model(Span),
    #[serde(rename = "data")]
    Data(Span),
    /// In the part of the data that is a blob, whose compiler copied the constant unchanged.
    #[serde(rename = "blob")]
    Blob(Span),
    /// Nowhere, since nothing reads it. This is its size.
    #[serde(rename = "omitted")]
    Omitted(usize),
}

impl Span {
    pub fn len(self) -> usize {
        self.end.saturating_sub(self.start)
    }
}

impl From<Range<usize>> for Span {
    fn from(Range { start, end }: Range<usize>) -> Self {
        Self { start, end }
    }
}

/// The pieces of data that a file will have. Each is loaded only while it is written.
#[derive(Default)]
pub(super) struct Layout {
    pieces: Vec<(usize, Constant)>,
    pub size: usize,
}

impl Layout {
    pub fn append(&mut self, piece: &Constant) -> Span {
        let start = self.size.next_multiple_of(ALIGNMENT);
        self.pieces.push((start, piece.clone()));
        self.size = start + piece.size();
        Span { start, end: self.size }
    }

    pub fn write(&self, sink: &mut dyn Write) -> io::Result<()> {
        let mut end = 0;
        for (start, piece) in &self.pieces {
            sink.write_all(&[0; ALIGNMENT][..start - end])?;
            let loaded = piece.load().map_err(io::Error::other)?;
            sink.write_all(loaded.bytes().map_err(io::Error::other)?)?;
            end = start + piece.size();
        }
        Ok(())
    }
}

/// Gives out pieces of a file's data, but no more bytes than the data has. So overlapping spans
/// cannot multiply a file's size.
pub(super) struct Reader<'a> {
    file: &'a ModelFile,
    /// Where the data begins in the file.
    start: usize,
    unused: usize,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a ModelFile, start: usize) -> Self {
        Self { file, start, unused: file.size() - start }
    }

    pub fn take(&mut self, Span { start, end }: Span) -> Result<Constant> {
        if start > end || end > self.file.size() - self.start {
            return Err(INCONSISTENT.into());
        }
        self.unused = self.unused.checked_sub(end - start).ok_or(INCONSISTENT)?;
        let (file, range) = (self.file.clone(), self.start + start..self.start + end);
        let piece = deferred_bytes(None, range.len(), move || file.aligned(range.clone()));
        Ok(if piece.size() < LARGE { piece.load()? } else { piece })
    }
}
