//! FlatBuffer tables, read by field number.
//!
//! Every position comes out of the `flatbuffers` verifier at the moment that it is used. No field
//! can be read unverified, and the crate's unsafe accessors are not needed.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::Pod;
use flatbuffers::{InvalidFlatbuffer, Verifier, VerifierOptions, field_index_to_field_offset};

use crate::budget::{reserve, try_collect};
use crate::error::invalid;
use crate::{Error, Result};

const OFFSET_SIZE: usize = size_of::<flatbuffers::UOffsetT>();

/// Tables may share their parts, so a small file could otherwise describe an enormous model.
pub(super) fn limits(file_size: usize) -> VerifierOptions {
    let max_apparent_size = file_size.saturating_mul(64).saturating_add(1 << 20);
    VerifierOptions { max_apparent_size, max_tables: usize::MAX, ..VerifierOptions::default() }
}

pub(super) struct Source<'a> {
    bytes: &'a [u8],
    verifier: RefCell<Verifier<'a, 'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    source: &'a Source<'a>,
    position: usize,
}

impl<'a> Source<'a> {
    pub fn new(bytes: &'a [u8], limits: &'a VerifierOptions) -> Self {
        Self { bytes, verifier: Verifier::new(limits, bytes).into() }
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        self.table_at(0)
    }

    fn verify<T>(
        &self,
        check: impl FnOnce(&mut Verifier) -> Result<T, InvalidFlatbuffer>,
    ) -> Result<T> {
        check(&mut self.verifier.borrow_mut()).map_err(|fault| match fault {
            InvalidFlatbuffer::RangeOutOfBounds { range, .. } => self.truncated(range.end),
            InvalidFlatbuffer::SignedOffsetOutOfBounds {
                soffset: back @ ..0, position, ..
            } => self.truncated(position.saturating_add(back.unsigned_abs() as usize)),
            InvalidFlatbuffer::ApparentSizeTooLarge => {
                invalid!("the TFLite model is damaged: its parts add up to far more than its file")
            }
            fault => invalid!("the TFLite model is damaged: {}", fault.to_string().trim()),
        })
    }

    /// A FlatBuffer does not record its length, so a bad offset looks the same as truncation.
    fn truncated(&self, needed: usize) -> Error {
        invalid!(
            "the TFLite model is truncated or damaged: it has {} of at least {needed} bytes; \
             download it again",
            self.bytes.len()
        )
    }

    fn follow(&self, offset_position: usize) -> Result<usize> {
        let offset = self.verify(|verifier| verifier.get_uoffset(offset_position))?;
        Ok(offset_position.saturating_add(offset as usize))
    }

    fn table_at(&'a self, offset_position: usize) -> Result<Table<'a>> {
        Ok(Table { source: self, position: self.follow(offset_position)? })
    }

    fn span(&self, start: usize, size: usize) -> Result<Range<usize>> {
        self.verify(|verifier| verifier.range_in_buffer(start, size))?;
        Ok(start..start + size)
    }
}

impl<'a> Table<'a> {
    fn locate(self, field: u16) -> Result<Option<usize>> {
        self.source.verify(|verifier| {
            let mut table = verifier.visit_table(self.position)?;
            let position = table.deref(field_index_to_field_offset(field))?;
            table.finish();
            Ok(position)
        })
    }

    pub fn optional<T: Pod>(self, field: u16) -> Result<Option<T>> {
        let Some(position) = self.locate(field)? else { return Ok(None) };
        let range = self.source.span(position, size_of::<T>())?;
        Ok(Some(bytemuck::pod_read_unaligned(&self.source.bytes[range])))
    }

    /// A number whose default is zero.
    pub fn scalar<T: Pod>(self, field: u16) -> Result<T> {
        Ok(self.optional(field)?.unwrap_or_else(T::zeroed))
    }

    /// Describes a field that is set and lies beyond the first `known`, for a message that calls
    /// this table `name`. Writers leave out a field that has its default.
    pub fn unknown_field(self, name: &str, known: u16) -> Result<Option<String>> {
        // This verifies the vtable: its own size, the table's, and then the offset of each field.
        self.locate(0)?;
        let read = |start, size| self.source.span(start, size).map(|at| &self.source.bytes[at]);
        let back: i32 = bytemuck::pod_read_unaligned(read(self.position, size_of::<i32>())?);
        let vtable = self.position.wrapping_sub(back as usize);
        let size: u16 = bytemuck::pod_read_unaligned(read(vtable, size_of::<u16>())?);
        let offsets = read(vtable, size.into())?.chunks_exact(size_of::<u16>()).skip(2);
        let set = offsets.enumerate().skip(known.into()).find(|(_, offset)| *offset != [0, 0]);
        Ok(set.map(|(field, _)| format!("field {field} of its {name}")))
    }

    /// Fails if there is an [`unknown_field`](Self::unknown_field).
    pub fn check_fields(self, name: &str, known: u16) -> Result<()> {
        match self.unknown_field(name, known)? {
            Some(field) => Err(invalid!("{field} is set, and is unknown; use a newer Tenon")),
            None => Ok(()),
        }
    }

    pub fn flag(self, field: u16) -> Result<bool> {
        Ok(self.scalar::<u8>(field)? != 0)
    }

    pub fn table(self, field: u16) -> Result<Option<Self>> {
        self.locate(field)?.map(|position| self.source.table_at(position)).transpose()
    }

    /// Where in the file the elements of a vector lie, if the table has it.
    pub fn extent(self, field: u16, element_size: usize) -> Result<Option<Range<usize>>> {
        let Some(position) = self.locate(field)? else { return Ok(None) };
        let start = self.source.follow(position)?;
        let count = self.source.verify(|verifier| verifier.get_uoffset(start))? as usize;
        self.source.span(start + OFFSET_SIZE, count.saturating_mul(element_size)).map(Some)
    }

    /// A vector of numbers, which is empty if it is left out.
    pub fn vector<T: Pod>(self, field: u16) -> Result<Vec<T>> {
        let bytes = &self.source.bytes[self.extent(field, size_of::<T>())?.unwrap_or_default()];
        try_collect(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned))
    }

    pub fn text(self, field: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.vector(field)?).into_owned())
    }

    pub fn tables(self, field: u16) -> Result<Vec<Self>> {
        let offsets = self.extent(field, OFFSET_SIZE)?.unwrap_or_default().step_by(OFFSET_SIZE);
        let mut tables = Vec::new();
        reserve(&mut tables, offsets.len())?;
        for position in offsets {
            tables.push(self.source.table_at(position)?);
        }
        Ok(tables)
    }

    /// The length of a vector of tables.
    pub fn length(self, field: u16) -> Result<usize> {
        Ok(self.extent(field, OFFSET_SIZE)?.map_or(0, |range| range.len() / OFFSET_SIZE))
    }

    /// Bytes that lie after the FlatBuffer, by the fields that say where and how many.
    pub fn appended(self, offset_field: u16, size_field: u16) -> Result<Option<Range<usize>>> {
        let number =
            |field| Ok::<_, Error>(self.scalar::<u64>(field)?.try_into().unwrap_or(usize::MAX));
        match number(offset_field)? {
            // Writers put 1 there to reserve the field.
            0 | 1 => Ok(None),
            offset => self.source.span(offset, number(size_field)?).map(Some),
        }
    }
}
