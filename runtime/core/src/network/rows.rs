//! Copies between a tensor and one that has room for more rows along an axis.

use std::ops::Range;

use tenon_graph::TensorInfo;

/// A tensor seen as lines, each of which holds the rows along one axis.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// The bytes of a row.
    width: usize,
    /// The rows of a line.
    pub count: usize,
}

impl Rows {
    /// `info` has `axis`, and elements of whole bytes.
    pub fn along(info: &TensorInfo, axis: usize) -> Self {
        let inner: usize = info.shape()[axis + 1..].iter().product();
        Self { width: inner * info.data_type().alignment(), count: info.shape()[axis] }
    }

    /// The same lines with another number of rows.
    pub fn with_count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Copies the `rows` of each line of `source` to the same rows of `target`.
    pub fn copy(self, source: &[u8], to: Self, target: &mut [u8], rows: Range<usize>) {
        let bytes = rows.start * self.width..rows.end * self.width;
        if !bytes.is_empty() {
            for (from, to) in source.chunks(self.line()).zip(target.chunks_mut(to.line())) {
                to[bytes.clone()].copy_from_slice(&from[bytes.clone()]);
            }
        }
    }

    pub fn clear(self, target: &mut [u8], rows: Range<usize>) {
        let bytes = rows.start * self.width..rows.end * self.width;
        if !bytes.is_empty() {
            target.chunks_mut(self.line()).for_each(|line| line[bytes.clone()].fill(0));
        }
    }

    fn line(self) -> usize {
        self.count * self.width
    }
}

/// `info` with `count` rows along `axis`.
pub(super) fn resized(info: &TensorInfo, axis: usize, count: usize) -> TensorInfo {
    let mut shape = tenon_graph::Shape::from_slice(info.shape());
    shape[axis] = count;
    info.with_shape(shape)
}
