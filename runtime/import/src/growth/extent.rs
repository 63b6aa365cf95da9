//! Whole numbers that depend on the length of a key-value cache.

use std::fmt;
use std::ops::{Add, Sub};

/// `slope * length + offset`. Sums saturate, since files write `i64::MAX` for "to the end".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Extent {
    pub slope: i64,
    pub offset: i64,
}

impl Extent {
    /// The extent that has these values at two different lengths, if its slope is whole.
    pub fn through(lengths: [i64; 2], values: [i64; 2]) -> Option<Self> {
        let (rise, run) = (values[1].checked_sub(values[0])?, lengths[1] - lengths[0]);
        let slope = (rise % run == 0).then_some(rise / run)?;
        Some(Self { slope, offset: values[0].checked_sub(slope.checked_mul(lengths[0])?)? })
    }

    pub fn at(self, length: i64) -> i64 {
        self.slope.saturating_mul(length).saturating_add(self.offset)
    }

    /// The lesser and the greater, unless they change places between the two lengths.
    pub fn order(self, other: Self, lengths: [i64; 2]) -> Option<[Self; 2]> {
        let is_below = |a: Self, b: Self| lengths.iter().all(|&it| a.at(it) <= b.at(it));
        [[self, other], [other, self]].into_iter().find(|&[a, b]| is_below(a, b))
    }
}

impl From<i64> for Extent {
    fn from(offset: i64) -> Self {
        Self { slope: 0, offset }
    }
}

impl Add for Extent {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let slope = self.slope.saturating_add(other.slope);
        Self { slope, offset: self.offset.saturating_add(other.offset) }
    }
}

impl Sub for Extent {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let slope = self.slope.saturating_sub(other.slope);
        Self { slope, offset: self.offset.saturating_sub(other.offset) }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.slope {
            0 => write!(f, "{}", self.offset),
            1 => write!(f, "the cache's length {:+}", self.offset),
            slope => write!(f, "{slope} times the cache's length {:+}", self.offset),
        }
    }
}
