//! Ways through the elements of tensors.

/// Visits every position of a shape, and tracks where each of `K` operands has it.
pub(crate) struct Walk<const K: usize> {
    outer: Vec<Axis<K>>,
    /// The innermost axis, which is left to the caller's own loop.
    pub row: Axis<K>,
}

#[derive(Clone, Copy)]
pub(crate) struct Axis<const K: usize> {
    pub size: usize,
    pub strides: [isize; K],
}

impl<const K: usize> Axis<K> {
    /// The offsets `count` steps along this axis.
    pub fn advance(&self, offsets: [usize; K], count: usize) -> [usize; K] {
        std::array::from_fn(|k| offsets[k].wrapping_add_signed(self.strides[k] * count as isize))
    }
}

impl<const K: usize> Walk<K> {
    /// Axes that every operand runs through in one go are merged, so that rows are long.
    pub fn new(shape: &[usize], strides: [Vec<isize>; K]) -> Self {
        let mut axes: Vec<Axis<K>> = Vec::new();
        for (index, &size) in shape.iter().enumerate().filter(|(_, size)| **size != 1) {
            let strides = strides.each_ref().map(|strides| strides[index]);
            match axes.last_mut() {
                Some(last) if last.strides == strides.map(|stride| stride * size as isize) => {
                    *last = Axis { size: last.size * size, strides };
                }
                _ => axes.push(Axis { size, strides }),
            }
        }
        let row = axes.pop().unwrap_or(Axis { size: 1, strides: [0; K] });
        Self { outer: axes, row }
    }

    /// A walk over `shape` with dense operands that broadcast to it. Their rows' strides are 0 or 1.
    pub fn broadcast(shape: &[usize], operands: [&[usize]; K]) -> Self {
        Self::new(shape, operands.map(strides))
    }

    /// The walk without its innermost axis, unless that is its only one.
    pub fn outer(&self) -> Option<Self> {
        let (row, outer) = self.outer.split_last()?;
        Some(Self { outer: outer.to_vec(), row: *row })
    }

    /// Passes the offsets of the start of each row, in order.
    pub fn rows(&self, start: [usize; K], visit: &mut dyn FnMut([usize; K])) {
        fn descend<const K: usize>(
            axes: &[Axis<K>],
            at: [usize; K],
            visit: &mut dyn FnMut([usize; K]),
        ) {
            let Some((axis, inner)) = axes.split_first() else { return visit(at) };
            tenon_plugin::checkpoint_after(axis.size.saturating_mul(64));
            (0..axis.size).for_each(|index| descend(inner, axis.advance(at, index), visit));
        }
        // The axes before an empty one may be very long.
        if self.row.size > 0 && self.outer.iter().all(|axis| axis.size > 0) {
            descend(&self.outer, start, visit);
        }
    }

    /// Passes the offsets of each position, in order.
    pub fn each(&self, mut visit: impl FnMut([usize; K])) {
        self.rows([0; K], &mut |at| {
            (0..self.row.size).for_each(|i| visit(self.row.advance(at, i)))
        });
    }
}

/// The strides of a dense tensor. Along an axis of size 1 the stride is 0, so that it broadcasts.
pub(crate) fn strides(shape: &[usize]) -> Vec<isize> {
    let stride = |axis: usize| if shape[axis] == 1 { 0 } else { product(&shape[axis + 1..]) };
    (0..shape.len()).map(|axis| stride(axis) as isize).collect()
}

pub(crate) fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// Row `index` of a matrix that is `width` wide, which may be 0.
pub(crate) fn row<T>(matrix: &[T], index: usize, width: usize) -> &[T] {
    &matrix[index * width..][..width]
}

pub(crate) fn row_mut<T>(matrix: &mut [T], index: usize, width: usize) -> &mut [T] {
    &mut matrix[index * width..][..width]
}

/// The lines of elements along one axis of a tensor.
#[derive(Clone, Copy)]
pub(crate) struct Lanes {
    pub count: usize,
    pub length: usize,
    stride: usize,
}

impl Lanes {
    pub fn new(shape: &[usize], axis: usize) -> Self {
        let stride = product(&shape[axis + 1..]);
        Self { count: product(&shape[..axis]) * stride, length: shape[axis], stride }
    }

    /// The offsets of the elements of one lane.
    pub fn offsets(self, lane: usize) -> impl Iterator<Item = usize> {
        let offset = self.locate(lane);
        (0..self.length).map(offset)
    }

    /// Gives the offset of each index along one lane.
    pub fn locate(self, lane: usize) -> impl Fn(usize) -> usize + Copy {
        tenon_plugin::checkpoint_after(self.length);
        let start = lane / self.stride * self.stride * self.length + lane % self.stride;
        move |index| start + index * self.stride
    }
}
