//! Walks over strided tensors, as the kernels' vectors of eight axes.

use tenon_plugin::Result;

use super::require;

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
            match axes.last_mut() {
                Some((outer_size, outer)) if *outer == inner.map(|step| step * size as isize) => {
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

/// The steps of a dense tensor. They are zero along axes of size 1, which so broadcast.
pub fn steps(shape: &[usize]) -> Vec<isize> {
    let step = |axis: usize| match shape[axis] {
        1 => 0,
        _ => shape[axis + 1..].iter().product::<usize>() as isize,
    };
    (0..shape.len()).map(step).collect()
}
