//! Walks over strided tensors, as the kernels' vectors of eight axes.

use tenon_plugin::Result;

use super::{Launch, require};
use crate::kernels::WIDTH;

pub const RANK: usize = 8;

/// A shape, and the distance between neighbours along each of its axes in `N` tensors.
pub struct Walk<const N: usize> {
    pub shape: [usize; RANK],
    pub steps: [[isize; RANK]; N],
}

impl<const N: usize> Walk<N> {
    /// Merges the axes that every tensor walks as one, which saves divisions and lengthens rows.
    pub fn new(shape: &[usize], steps: [&[isize]; N]) -> Result<Self> {
        let mut axes: Vec<(usize, [isize; N])> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size > 1) {
            let inner = steps.map(|steps| steps[axis]);
            let spans = |outer: &[isize; N]| {
                (0..N).all(|n| outer[n] as i64 == inner[n] as i64 * size as i64)
            };
            match axes.last_mut() {
                Some((outer_size, outer)) if spans(outer) => {
                    (*outer_size, *outer) = (*outer_size * size, inner);
                }
                _ => axes.push((size, inner)),
            }
        }
        require_rank(axes.len())?;
        Ok(Self {
            shape: widen(axes.iter().map(|&(size, _)| size), 1),
            steps: std::array::from_fn(|n| widen(axes.iter().map(|(_, steps)| steps[n]), 0)),
        })
    }

    /// Kernels cut the innermost axis into vectors. This adds one of size 1, so that each work-item
    /// has one element.
    pub fn by_element(self) -> Result<Self> {
        require_rank(self.shape.iter().filter(|&&size| size > 1).count() + 1)?;
        Ok(Self {
            shape: widen(self.shape.into_iter().chain([1]), 1),
            steps: self.steps.map(|steps| widen(steps.into_iter().chain([0]), 0)),
        })
    }

    /// Goes by element unless the lanes of a vector are at one place in each of these tensors.
    pub fn sharing(self, tensors: &[usize]) -> Result<Self> {
        let is_shared = tensors.iter().all(|&tensor| self.steps[tensor][RANK - 1] == 0);
        if is_shared { Ok(self) } else { self.by_element() }
    }

    pub fn vector_count(&self) -> usize {
        vector_count(&self.shape)
    }

    /// Adds the shape, and then each tensor's steps.
    pub fn pass(&self, launch: Launch) -> Launch {
        self.steps.into_iter().fold(launch.with(self.shape), Launch::with)
    }
}

/// The work-items for a tensor whose innermost axis is cut into vectors.
pub fn vector_count(shape: &[usize]) -> usize {
    let (innermost, outer) = shape.split_last().unwrap_or((&1, &[]));
    product(outer) * innermost.div_ceil(WIDTH)
}

pub fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

pub fn require_rank(rank: usize) -> Result<()> {
    require(rank <= RANK, "its kernels have at most 8 axes")
}

/// The last eight values, with `filler` before them if there are fewer.
pub fn widen<T: Copy>(values: impl DoubleEndedIterator<Item = T>, filler: T) -> [T; RANK] {
    let mut wide = [filler; RANK];
    wide.iter_mut().rev().zip(values.rev()).for_each(|(slot, value)| *slot = value);
    wide
}

/// The values of a tensor that has four axes.
pub fn four<T: Copy>(values: &[T]) -> [T; 4] {
    std::array::from_fn(|axis| values[axis])
}

/// The steps of a dense tensor. They are zero along axes of size 1, which so broadcast.
pub fn steps(shape: &[usize]) -> Vec<isize> {
    let step = |axis: usize| match shape[axis] {
        1 => 0,
        _ => product(&shape[axis + 1..]) as isize,
    };
    (0..shape.len()).map(step).collect()
}
