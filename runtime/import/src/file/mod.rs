//! The files of a model, and the constants that are read from them.
//!
//! A [`ModelFile`] lasts as long as its model, and gives the bytes that the file had when it was
//! opened or an error. By default the bytes stay on disk, where [`checked`] guards them. A parser
//! gets a [`FileBytes`], which is dropped once the model is imported. Large constants are
//! *deferred*: they are read only when something loads them.

mod checked;
mod outline;
mod pages;

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use memmap2::{Mmap, MmapMut};
use tenon_graph::{Constant, DataType, Limits, Tensor, TensorInfo};

use self::checked::CheckedFile;
pub use self::pages::PageReuse;
use self::pages::Pages;
use crate::error::{ensure, invalid};
use crate::{Error, ImportOptions, Result, mistake};

/// Constants of at least this many bytes are deferred.
pub(crate) const LARGE: usize = 8 << 10;

/// A file of up to this size is kept in memory, which costs less than a descriptor. A fuzzer's
/// files are small, and should reach the reading from disk.
const SMALL_FILE: usize = if cfg!(fuzzing) { 0 } else { 64 << 10 };

/// How much of a mapping is copied or hashed before its pages are dropped.
const PIECE: usize = 4 << 20;

/// A copy of at least this size gets its own mapping. Huge pages are quick to fault in, and unlike
/// heap memory, a mapping returns to the system as soon as the weights are packed.
const HUGE_PAGE: usize = 2 << 20;

type Storage = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// How many bytes [`ModelFile::constant`] may copy right away for this tensor. Callers charge for
/// them, since any number of tensors can point at the same bytes of the file.
pub(crate) fn copied_size(info: &TensorInfo) -> usize {
    Some(info.byte_size()).filter(|&size| size < LARGE).unwrap_or(0)
}

/// Where a file's bytes stay while its model is in use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    OnDisk,
    Copied,
    /// Only [`ImportOptions::set_mmap`](crate::ImportOptions::set_mmap) leads here.
    Mapped,
}

/// A model's own file or one of its data files, as it was when it was opened. Cheap to clone.
#[doc(hidden)]
#[derive(Clone)]
pub struct ModelFile(Arc<Shared>);

struct Shared {
    content: Content,
    /// By constant id: the position in the file of each deferred constant that is aligned there.
    ranges: Mutex<HashMap<u64, Range<usize>>>,
}

enum Content {
    OnDisk(CheckedFile),
    Mapped(Mmap),
    InMemory(Storage),
}

impl ModelFile {
    /// A file whose content is in memory.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::new(Content::InMemory(Arc::new(bytes)))
    }

    fn new(content: Content) -> Self {
        Self(Arc::new(Shared { content, ranges: Mutex::default() }))
    }

    /// `vet` is shown the file's first bytes, and may refuse it before the rest is read.
    pub(crate) fn open(
        path: &Path,
        access: Access,
        vet: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Self> {
        let unreadable = |cause| Error::Io { path: path.into(), cause };
        let file = checked::open_regular(path).map_err(unreadable)?;
        vet(&checked::head(&file, mistake::HEAD).map_err(unreadable)?)?;
        if access == Access::Mapped {
            // SAFETY: the caller of `ImportOptions::set_mmap` promised not to change the file.
            let map = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
            return Ok(Self::new(Content::Mapped(map)));
        }
        let file = Self::new(Content::OnDisk(CheckedFile::new(path, file).map_err(unreadable)?));
        if access == Access::OnDisk && file.size() > SMALL_FILE {
            return Ok(file);
        }
        Ok(Self::new(Content::InMemory(file.copy(0..file.size())?)))
    }

    /// Opens a file that is no model, but is kept as one is. `vet` may refuse it by its first bytes.
    pub fn open_other(
        path: &Path,
        options: &ImportOptions,
        vet: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let vet = |head: &[u8]| vet(head).map_err(|cause| Error::Io { path: path.into(), cause });
        Self::open(path, options.access(), vet).map_err(|error| match error {
            Error::Io { cause, .. } => cause,
            error => io::Error::other(error),
        })
    }

    /// The bytes of `range`, which must lie within the file, aligned as `malloc` would align them.
    /// They are copied unless they are in memory at such an address.
    pub fn aligned(&self, range: Range<usize>) -> tenon_graph::Result<Storage> {
        let in_memory = self.in_memory().get(range.clone()).filter(|bytes| !bytes.is_empty());
        self.load(range, in_memory.is_some_and(|bytes| bytes.as_ptr().addr().is_multiple_of(16)))
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        match &self.0.content {
            Content::OnDisk(file) => file.size(),
            _ => self.in_memory().len(),
        }
    }

    /// Shows `visit` all of its bytes, a piece at a time.
    pub fn for_each_piece(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        if let Content::OnDisk(file) = &self.0.content {
            return file.for_each_piece(visit).map_err(|cause| file.error(cause));
        }
        for (piece, start) in self.in_memory().chunks(PIECE).zip((0..).step_by(PIECE)) {
            visit(piece);
            self.drop_pages(start..start + piece.len());
        }
        Ok(())
    }

    /// Where the file holds `constant`, if that is large, and aligned in the file.
    pub fn range_of(&self, constant: &Constant) -> Option<Range<usize>> {
        self.0.ranges.lock().unwrap_or_else(PoisonError::into_inner).get(&constant.id()).cloned()
    }

    /// A deferred constant of these bytes, usable as any element type that `range` is aligned for.
    pub fn constant_at(&self, range: Range<usize>) -> Option<Constant> {
        let is_aligned =
            |kind: &DataType| (range.start | range.end).is_multiple_of(kind.alignment());
        let widest = [DataType::Uint64, DataType::Uint32, DataType::Uint16, DataType::Uint8];
        let widest = widest.into_iter().find(is_aligned)?;
        let info = TensorInfo::new(widest, [range.len() / widest.alignment()]);
        (range.start <= range.end && range.end <= self.size()).then(|| self.defer(&info, range))
    }

    /// Why the file could not be read, if that has happened since `start`.
    pub fn failure_since(&self, start: Instant) -> Option<Error> {
        let Content::OnDisk(file) = &self.0.content else { return None };
        file.failure_since(start)
    }

    /// The data of the tensor `name`. Unless it is small, it is read only when it is loaded.
    pub(crate) fn constant(
        &self,
        name: &str,
        info: &TensorInfo,
        range: Range<usize>,
    ) -> Result<Constant> {
        let beyond = || invalid!("tensor `{name}`: its data lies beyond the end of the file");
        if range.start > range.end || range.end > self.size() {
            return Err(beyond());
        }
        let (found, needed) = (range.len(), info.byte_size());
        ensure!(found == needed, "tensor `{name}`: {info} needs {needed} bytes, but has {found}");
        if needed >= LARGE {
            let constant = self.defer(info, range.clone());
            if range.start.is_multiple_of(info.data_type().alignment()) {
                let mut ranges = self.0.ranges.lock().unwrap_or_else(PoisonError::into_inner);
                ranges.insert(constant.id(), range);
            }
            return Ok(constant);
        }
        match &self.0.content {
            Content::InMemory(bytes) if self.can_lend(info, &range) => {
                Constant::new(bytes.clone(), range).ok_or_else(beyond)
            }
            // Copy a small tensor: reading it from a mapping would fault in the weights around it.
            _ => Constant::new(self.copy(range)?, 0..needed).ok_or_else(beyond),
        }
    }

    fn defer(&self, info: &TensorInfo, range: Range<usize>) -> Constant {
        let (file, is_lent) = (self.clone(), self.can_lend(info, &range));
        Constant::deferred(None, info.clone(), move || file.load(range.clone(), is_lent))
    }

    fn load(&self, range: Range<usize>, is_lent: bool) -> tenon_graph::Result<Storage> {
        if is_lent {
            return Ok(Arc::new(Loan { file: self.clone(), range }));
        }
        self.copy(range).map_err(|error| match error {
            Error::Graph(error) => error,
            error => tenon_graph::Error::Graph(error.to_string()),
        })
    }

    /// Whether these bytes are in memory, and aligned for such a tensor.
    fn can_lend(&self, info: &TensorInfo, range: &Range<usize>) -> bool {
        let is_aligned =
            |bytes: &[u8]| bytes.as_ptr().addr().is_multiple_of(info.data_type().alignment());
        !matches!(self.0.content, Content::OnDisk(_))
            && is_aligned(&self.in_memory()[range.clone()])
    }

    /// Empty for a file that stays on disk.
    fn in_memory(&self) -> &[u8] {
        match &self.0.content {
            Content::OnDisk(_) => &[],
            Content::Mapped(map) => map,
            Content::InMemory(bytes) => (**bytes).as_ref(),
        }
    }

    /// A copy that is aligned for any type.
    fn copy(&self, range: Range<usize>) -> Result<Storage> {
        if range.len() < HUGE_PAGE {
            let mut tensor = Tensor::zeros(TensorInfo::new(DataType::Uint8, [range.len()]))?;
            self.read(range.start, tensor.bytes_mut())?;
            return Ok(Arc::new(tensor));
        }
        Ok(Arc::new(Pages::new(range.len(), |pages| self.read(range.start, pages))?))
    }

    fn read(&self, start: usize, destination: &mut [u8]) -> Result<()> {
        if let Content::OnDisk(file) = &self.0.content {
            return file.read(start, destination).map_err(|cause| file.error(cause));
        }
        for (piece, start) in destination.chunks_mut(PIECE).zip((start..).step_by(PIECE)) {
            let range = start..start + piece.len();
            piece.copy_from_slice(&self.in_memory()[range.clone()]);
            if piece.len() >= LARGE {
                self.drop_pages(range);
            }
        }
        Ok(())
    }

    /// Gives back the memory behind part of a mapping. It comes back if it is read again.
    #[cfg(unix)]
    fn drop_pages(&self, range: Range<usize>) {
        /// A fault may map a block of up to this size around it.
        const BLOCK: usize = 2 << 20;

        let Content::Mapped(map) = &self.0.content else { return };
        let start = range.start.saturating_sub(BLOCK);
        let length = map.len().min(range.end + BLOCK) - start;
        // SAFETY: the mapping is shared and read-only, so dropped pages read as they did.
        let dropped = unsafe {
            map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, length)
        };
        dropped.unwrap_or_else(|error| tracing::debug!("a model's pages stay in memory: {error}"));
    }

    #[cfg(not(unix))]
    fn drop_pages(&self, _: Range<usize>) {}
}

/// Zeros that take no memory until they are written.
fn zeroed_pages(size: usize) -> Result<MmapMut> {
    Ok(MmapMut::map_anon(size).map_err(|_| tenon_graph::Error::OutOfMemory(size))?)
}

/// Part of a file in memory that is being read in place.
struct Loan {
    file: ModelFile,
    range: Range<usize>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.file.in_memory()[self.range.clone()]
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.file.drop_pages(self.range.clone());
    }
}

/// A file while it is parsed. Cheap to clone.
#[derive(Clone)]
pub(crate) struct FileBytes {
    file: ModelFile,
    /// For a file that stays on disk: a copy in memory without the weights.
    outline: Option<Arc<MmapMut>>,
}

impl FileBytes {
    pub fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { file: ModelFile::from_bytes(bytes), outline: None }
    }

    pub fn of(file: &ModelFile, limits: &Limits) -> Result<Self> {
        let outline = match &file.0.content {
            Content::OnDisk(file) => Some(Arc::new(outline::read(file, limits)?)),
            _ => None,
        };
        Ok(Self { file: file.clone(), outline })
    }

    pub fn whole(&self) -> &ModelFile {
        &self.file
    }

    /// The whole file, except that the elements of dense tensors may read as zeros: take those
    /// from [`constant`](Self::constant). [`outline`] says which tensors these are.
    pub fn bytes(&self) -> &[u8] {
        match &self.outline {
            Some(outline) => outline,
            None => self.file.in_memory(),
        }
    }

    /// The data of the tensor `name`.
    pub fn constant(&self, name: &str, info: &TensorInfo, range: Range<usize>) -> Result<Constant> {
        self.file.constant(name, info, range)
    }
}
