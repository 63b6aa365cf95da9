//! A file on disk whose reads return the bytes that it had when opened, or else fail.
//!
//! Size and timestamps cannot detect a change. `cp -p` restores them and a coarse clock hides a
//! write, while `touch`, a rename or a new link changes them with no harm to the content. So
//! opening reads the file once and keeps a checksum of each block, and every later read is
//! compared.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use twox_hash::XxHash3_64;

use crate::{Error, mistake};

/// The bytes that one checksum covers.
pub(super) const BLOCK: usize = 4 << 10;

/// How much is read at once: little enough to be checksummed while still in the CPU's cache.
const PIECE: usize = 64 * BLOCK;

/// A model may have a data file for each tensor, and a process may have only 256 descriptors.
const MAX_OPEN: usize = 128;

static OPEN: AtomicUsize = AtomicUsize::new(0);

pub(super) struct CheckedFile {
    path: PathBuf,
    handle: Handle,
    size: usize,
    checksums: Vec<u64>,
    last_failure: Mutex<Option<(Instant, io::Error)>>,
}

enum Handle {
    /// An open descriptor, which survives the file's deletion or replacement by a rename.
    Open(File),
    /// The file is opened again for each read, by this absolute path.
    Closed(PathBuf),
}

impl CheckedFile {
    pub fn new(path: &Path, file: File) -> io::Result<Self> {
        let before = stamp(&file)?;
        let size = usize::try_from(before.0).map_err(|_| ErrorKind::FileTooLarge)?;
        let mut checksums = Vec::new();
        checksums.try_reserve_exact(size.div_ceil(BLOCK))?;
        read_pieces(size, |start, piece| {
            read_exact_at(&file, start, piece)?;
            checksums.extend(piece.chunks(BLOCK).map(XxHash3_64::oneshot));
            Ok(())
        })?;
        let is_undisturbed = stamp(&file)? == before;
        let take_one = |open| (open < MAX_OPEN).then_some(open + 1);
        let handle = match OPEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one) {
            Ok(_) => Handle::Open(file),
            Err(_) => Handle::Closed(path.canonicalize()?),
        };
        let last_failure = Mutex::default();
        let file = Self { path: path.into(), handle, size, checksums, last_failure };
        if !is_undisturbed {
            // The file changed while it was read. Read it again to verify the checksums.
            file.for_each_piece(|_| {})?;
        }
        Ok(file)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Fills `destination` from `start` on, which must lie within the file.
    pub fn read(&self, mut start: usize, mut destination: &mut [u8]) -> io::Result<()> {
        self.with_file(|file| {
            while !destination.is_empty() {
                let (skipped, whole) =
                    (start % BLOCK, destination.len().min(PIECE) / BLOCK * BLOCK);
                let count = if skipped == 0 && whole > 0 {
                    self.read_blocks(file, start, &mut destination[..whole])?;
                    whole
                } else {
                    let block = &mut [0; BLOCK][..BLOCK.min(self.size - (start - skipped))];
                    self.read_blocks(file, start - skipped, block)?;
                    let count = destination.len().min(BLOCK - skipped);
                    destination[..count].copy_from_slice(&block[skipped..][..count]);
                    count
                };
                (start, destination) =
                    (start + count, &mut std::mem::take(&mut destination)[count..]);
            }
            Ok(())
        })
    }

    pub fn for_each_piece(&self, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        self.with_file(|file| {
            read_pieces(self.size, |start, piece| {
                self.read_blocks(file, start, piece).map(|()| visit(piece))
            })
        })
    }

    /// Names the file in the failure of a read.
    pub fn error(&self, cause: io::Error) -> Error {
        Error::Io { path: self.path.clone(), cause }
    }

    pub fn failure_since(&self, start: Instant) -> Option<Error> {
        let failure = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, cause) = failure.as_ref().filter(|(time, _)| *time >= start)?;
        Some(self.error(duplicate(cause)))
    }

    fn with_file(&self, read: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let outcome = match &self.handle {
            Handle::Open(file) => read(file),
            Handle::Closed(path) => open_regular(path).and_then(|file| read(&file)),
        };
        outcome.inspect_err(|cause| {
            let mut failure = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner);
            *failure = Some((Instant::now(), duplicate(cause)));
        })
    }

    fn read_blocks(&self, file: &File, start: usize, blocks: &mut [u8]) -> io::Result<()> {
        read_exact_at(file, start, blocks)?;
        let expected = &self.checksums[start / BLOCK..][..blocks.len().div_ceil(BLOCK)];
        let found = blocks.chunks(BLOCK).map(XxHash3_64::oneshot);
        if found.eq(expected.iter().copied()) { Ok(()) } else { Err(changed()) }
    }
}

impl Drop for CheckedFile {
    fn drop(&mut self) {
        if let Handle::Open(_) = self.handle {
            OPEN.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::new(ErrorKind::IsADirectory, mistake::folder(path)));
    }
    // Opening a pipe can wait for ever, and a device may have no end.
    if !metadata.is_file() {
        let reason = "this is a pipe or a device; save the model as a file";
        return Err(io::Error::new(ErrorKind::InvalidInput, reason));
    }
    File::open(path)
}

/// The first bytes of a file that has just been opened.
pub(super) fn head(file: &File, most: usize) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(most);
    file.take(most as u64).read_to_end(&mut head).map(|_| head)
}

fn changed() -> io::Error {
    let reason = "the file has changed since the model was opened; open the model again, and \
                  replace a file that is in use by renaming a new one over it";
    io::Error::new(ErrorKind::InvalidData, reason)
}

fn duplicate(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

/// The file's size, and when it was last written.
fn stamp(file: &File) -> io::Result<(u64, impl PartialEq + use<>)> {
    let metadata = file.metadata()?;
    #[cfg(unix)]
    let time = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let time = metadata.modified().ok();
    Ok((metadata.len(), time))
}

/// Calls `read` with the offset of each piece of a file, and a buffer for the piece.
fn read_pieces(
    size: usize,
    mut read: impl FnMut(usize, &mut [u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut room = bytemuck::allocation::try_zeroed_vec(PIECE.min(size))
        .map_err(|()| ErrorKind::OutOfMemory)?;
    (0..size).step_by(PIECE).try_for_each(|start| read(start, &mut room[..PIECE.min(size - start)]))
}

/// Uses no shared position, so threads and forked children can read at once.
fn read_exact_at(file: &File, start: usize, destination: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < destination.len() {
        let (rest, offset) = (&mut destination[done..], (start + done) as u64);
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(file, rest, offset);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(file, rest, offset);
        match read {
            Ok(0) => return Err(changed()),
            Ok(count) => done += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_exact_at_every_boundary_and_fails_where_a_byte_has_changed() {
        let size = PIECE + 2 * BLOCK + 5;
        let mut content = Vec::from_iter((0..size).map(|index| (index % 251) as u8));
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, &content).unwrap();
        let file = CheckedFile::new(&path, File::open(&path).unwrap()).unwrap();
        let changed = 2 * BLOCK + 1;
        content[changed] ^= 1;
        let edges = [0, 1, BLOCK - 1, BLOCK, 2 * BLOCK, 3 * BLOCK, PIECE + 1, size - 5, size];
        for is_changed in [false, true] {
            let mut content = content.clone();
            content[changed] ^= u8::from(!is_changed);
            std::fs::write(&path, &content).unwrap();
            for (index, &start) in edges.iter().enumerate() {
                for &end in &edges[index + 1..] {
                    let mut found = vec![0; end - start];
                    let read = file.read(start, &mut found).is_ok();
                    assert_eq!(read, !(is_changed && (start..end).contains(&changed)));
                    assert!(!read || found == content[start..end], "{start}..{end}");
                }
            }
        }
    }
}
