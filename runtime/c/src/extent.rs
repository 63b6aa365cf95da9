//! Tells whether two registered tensors share a byte, even where one lies in the other's padding.

use std::cmp::Reverse;

use tenon::TensorInfo;

/// A file's device and inode.
pub(crate) type FileId = (u64, u64);

/// The bytes that a tensor occupies.
pub(crate) struct Extent {
    /// `None` for host memory.
    file: Option<FileId>,
    start: usize,
    /// How many bytes are contiguous.
    run: usize,
    /// The size and stride of each axis outside a run, the widest stride first.
    axes: Vec<(usize, usize)>,
}

/// An extent, or a slice of one along its first axes.
#[derive(Clone, Copy)]
struct Slice<'a> {
    start: usize,
    run: usize,
    axes: &'a [(usize, usize)],
}

impl Extent {
    /// The tensor must be known to fit in its memory, so that no address overflows.
    pub fn new(
        file: Option<FileId>,
        start: usize,
        info: &TensorInfo,
        strides: Option<&[usize]>,
    ) -> Self {
        let Some(strides) = strides.filter(|_| info.byte_size() > 0) else {
            return Self { file, start, run: info.byte_size(), axes: Vec::new() };
        };
        let axes = info.shape().iter().copied().zip(strides.iter().copied());
        let mut axes = Vec::from_iter(axes.filter(|&(size, stride)| size > 1 && stride > 0));
        axes.sort_by_key(|&(_, stride)| Reverse(stride));
        let mut run = info.data_type().alignment();
        while let Some((size, stride)) = axes.pop_if(|(_, stride)| *stride <= run) {
            run += (size - 1) * stride;
        }
        Self { file, start, run, axes }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.file == other.file && self.whole().overlaps(other.whole())
    }

    fn whole(&self) -> Slice<'_> {
        Slice { start: self.start, run: self.run, axes: &self.axes }
    }
}

impl Slice<'_> {
    fn end(self) -> usize {
        let reach = self.axes.iter().map(|(size, stride)| (size - 1) * stride);
        self.start + reach.sum::<usize>() + self.run
    }

    fn widest_stride(self) -> usize {
        self.axes.first().map_or(0, |&(_, stride)| stride)
    }

    /// Cuts up the one with the wider stride, and tries the slices that the other spans.
    fn overlaps(self, other: Self) -> bool {
        if self.start.max(other.start) >= self.end().min(other.end()) {
            return false;
        }
        if self.widest_stride() < other.widest_stride() {
            return other.overlaps(self);
        }
        let Some((&(size, stride), axes)) = self.axes.split_first() else { return true };
        let slice = |index: usize| Self { start: self.start + index * stride, axes, ..self };
        let first = other.start.checked_sub(slice(0).end()).map_or(0, |gap| gap / stride + 1);
        let mut spanned = (first..size).map(slice).take_while(|slice| slice.start < other.end());
        spanned.any(|slice| slice.overlaps(other))
    }
}
