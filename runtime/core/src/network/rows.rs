//! Copies between a tensor and one that has room for more rows along an axis.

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

    /// The bytes of this many rows.
    pub fn bytes(self, rows: usize) -> usize {
        rows * self.width
    }

    /// The bytes of a line, and at least 1, so that an empty tensor can be cut into none.
    pub fn line(self) -> usize {
        self.bytes(self.count).max(1)
    }

    /// Copies the rows that both have from each line of `source` to `target`.
    pub fn copy(self, source: &[u8], to: Self, target: &mut [u8]) {
        let size = self.bytes(self.count.min(to.count));
        for (from, to) in source.chunks(self.line()).zip(target.chunks_mut(to.line())) {
            to[..size].copy_from_slice(&from[..size]);
        }
    }
}

/// `info` with `count` rows along `axis`.
pub(super) fn resized(info: &TensorInfo, axis: usize, count: usize) -> TensorInfo {
    let mut shape = tenon_graph::Shape::from_slice(info.shape());
    shape[axis] = count;
    info.with_shape(shape)
}
