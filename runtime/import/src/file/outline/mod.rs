//! Reads a file's *outline*: everything but the weights.
//!
//! A parser wants the file as one slice, but only notes the position of a large tensor. So the
//! slice is an anonymous mapping, whose pages of weights are never written and take no memory. The
//! two modules below find the weights. If they cannot follow a file, all of it is read, and the
//! parser reports what is wrong.

mod onnx;
mod tflite;

use std::ops::Range;

use memmap2::MmapMut;
use tenon_graph::{Limit, Limits};

use super::checked::{BLOCK, CheckedFile};
use super::{LARGE, zeroed_pages};
use crate::Result;

pub(super) fn read(file: &CheckedFile, limits: &Limits) -> Result<MmapMut> {
    let pages = zeroed_pages(file.size())?;
    // With huge pages, writing one byte would commit 2 MiB.
    #[cfg(target_os = "linux")]
    drop(pages.advise(memmap2::Advice::NoHugePage));
    let is_read = vec![false; file.size().div_ceil(BLOCK)];
    let mut outline = Outline { file, limits, pages, is_read, bytes_read: 0 };
    let weights = match outline.get(0..8).is_some_and(crate::tflite::recognizes) {
        true => tflite::weights(&mut outline),
        false => onnx::weights(&mut outline),
    };
    let mut weights = weights.unwrap_or_default();
    weights.retain(|range| range.len() >= LARGE && range.end <= file.size());
    weights.sort_by_key(|range| range.start);
    let mut position = 0;
    for range in weights {
        outline.fill(position..range.start)?;
        position = position.max(range.end);
    }
    outline.fill(position..file.size())?;
    Ok(outline.pages)
}

struct Outline<'a> {
    file: &'a CheckedFile,
    limits: &'a Limits,
    pages: MmapMut,
    /// By block.
    is_read: Vec<bool>,
    bytes_read: usize,
}

impl Outline<'_> {
    fn size(&self) -> usize {
        self.file.size()
    }

    /// Reads `range` on demand. An error is dropped here, and recurs when the rest is read.
    fn get(&mut self, range: Range<usize>) -> Option<&[u8]> {
        self.pages.get(range.clone())?;
        self.fill(range.clone()).ok()?;
        Some(&self.pages[range])
    }

    fn array<const N: usize>(&mut self, start: usize) -> Option<[u8; N]> {
        self.get(start..start.checked_add(N)?)?.try_into().ok()
    }

    fn fill(&mut self, range: Range<usize>) -> Result<()> {
        let mut start = range.start / BLOCK * BLOCK;
        let blocks = self.is_read.get_mut(range.start / BLOCK..range.end.div_ceil(BLOCK));
        for run in blocks.unwrap_or_default().chunk_by_mut(|a, b| a == b) {
            let end = self.file.size().min(start + run.len() * BLOCK);
            if !run[0] {
                let bytes_read = self.bytes_read + (end - start);
                self.limits.check(Limit::TotalBytes, bytes_read, "reading the model")?;
                let read = self.file.read(start, &mut self.pages[start..end]);
                read.map_err(|cause| self.file.error(cause))?;
                self.bytes_read = bytes_read;
                run.fill(true);
            }
            start = end;
        }
        Ok(())
    }
}
