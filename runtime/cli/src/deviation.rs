//! How far one list of numbers is from another.

use crate::numbers::distance;

pub struct Deviation {
    pub greatest: f64,
    pub root_mean_square: f64,
}

impl Deviation {
    pub fn between(expected: &[f64], found: &[f64]) -> Self {
        Self::of(expected.iter().zip(found).map(|(&expected, &found)| distance(expected, found)))
    }

    pub fn of(distances: impl ExactSizeIterator<Item = f64>) -> Self {
        let (count, mut greatest, mut squares) = (distances.len(), 0.0, 0.0);
        for distance in distances {
            squares += distance * distance;
            greatest = distance.max(greatest);
        }
        Self { greatest, root_mean_square: (squares / count.max(1) as f64).sqrt() }
    }
}

/// The position of the element with this row-major index.
pub fn coordinates(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (coordinate, &size) in position.iter_mut().zip(shape).rev() {
        (*coordinate, index) = (index % size.max(1), index / size.max(1));
    }
    position
}
