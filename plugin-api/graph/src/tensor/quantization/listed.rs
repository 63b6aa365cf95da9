//! Scales and zero points as lists in memory.

use std::ops::RangeInclusive;

use super::Granularity;

#[derive(Debug)]
pub(super) struct Listed {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
    // Found once, since a tensor is validated at every new shape.
    pub invalid_scale: Option<f32>,
    /// The least and the greatest.
    extreme_zero_points: [i32; 2],
}

impl Listed {
    pub fn new(granularity: Granularity, scales: Vec<f32>, zero_points: Vec<i32>) -> Self {
        // Block quantizers use the sign of a scale, and pruned channels have a scale of zero.
        let positive = granularity == Granularity::Tensor;
        let invalid_scale =
            scales.iter().copied().find(|s| !s.is_finite() || (positive && *s <= 0.0));
        let first = zero_points.first().copied().unwrap_or(0);
        let extreme_zero_points =
            zero_points.iter().fold([first; 2], |[least, most], &z| [z.min(least), z.max(most)]);
        Self { scales, zero_points, invalid_scale, extreme_zero_points }
    }

    pub fn shared_zero_point(&self) -> Option<i32> {
        let [least, most] = self.extreme_zero_points;
        (least == most).then_some(least)
    }

    pub fn check(&self, groups: usize, range: RangeInclusive<i128>) -> Result<(), String> {
        let (scales, zero_points) = (self.scales.len(), self.zero_points.len());
        if scales != groups || zero_points != groups {
            return Err(format!(
                "it needs {groups} scales and zero points, but has {scales} and {zero_points}"
            ));
        }
        if let Some(scale) = self.invalid_scale {
            return Err(format!("{scale} is no valid scale"));
        }
        self.extreme_zero_points.into_iter().try_for_each(|zero| check_zero_point(zero, &range))
    }
}

pub(super) fn check_zero_point(zero: i32, range: &RangeInclusive<i128>) -> Result<(), String> {
    if range.contains(&zero.into()) {
        return Ok(());
    }
    Err(format!("the zero point {zero} is out of range"))
}
