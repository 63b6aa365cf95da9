//! Layers that take the best few of many scores, and sort no more scores than they need.

mod detection;
mod suppression;
mod top_k;

use bytemuck::{Pod, Zeroable};

pub use self::detection::Detection;
pub use self::suppression::Suppression;
pub use self::top_k::TopK;

/// A score and an index as one integer, which sorts by best score and then by lowest index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
struct Candidate(u64);

impl Candidate {
    /// The indices that fit.
    const LIMIT: usize = u32::MAX as usize;

    /// NaN is greater than every number, and both zeros are equal.
    fn new(score: f32, smallest_is_best: bool, index: usize) -> Self {
        let bits = (score + 0.0).to_bits();
        let ascending = bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31);
        let ascending = if score.is_nan() { u32::MAX } else { ascending };
        let rank = if smallest_is_best { ascending } else { !ascending };
        Self(u64::from(rank) << 32 | index as u64)
    }

    fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

/// The candidates' indices, best first. It sorts `expected` of them, and more only on demand.
fn best_first(candidates: &mut [Candidate], expected: usize) -> impl Iterator<Item = usize> {
    let mut ordered = 0;
    (0..candidates.len()).map(move |place| {
        if place == ordered {
            ordered += order_best(&mut candidates[place..], (3 * place).max(expected));
        }
        candidates[place].index()
    })
}

/// Brings about `count` of the best to the front, in order, and says how many.
fn order_best(candidates: &mut [Candidate], count: usize) -> usize {
    let count = count.clamp(1, candidates.len());
    candidates.select_nth_unstable(count - 1).0.sort_unstable();
    count
}

/// Top, left, bottom and right.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Rectangle([f32; 4]);

impl Rectangle {
    fn area(self) -> f32 {
        let [top, left, bottom, right] = self.0;
        (bottom - top).max(0.0) * (right - left).max(0.0)
    }

    /// Intersection over union.
    fn iou(self, other: Self) -> f32 {
        let (a, b) = (self.0, other.0);
        let shared = Self([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]).area();
        if shared > 0.0 { shared / (self.area() + other.area() - shared) } else { 0.0 }
    }
}
