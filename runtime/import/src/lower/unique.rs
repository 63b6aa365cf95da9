//! `Unique`. No layer computes it, so it is done while tracing, and each new input needs a plan.

use std::cmp::Ordering;

use tenon_graph::{DataType, TensorId};

use super::{to_f64s, to_i64s};
use crate::Result;
use crate::budget::{Effort, try_collect};
use crate::tracer::Tracer;

impl Tracer<'_> {
    /// Groups the equal slices along the first axis of `rows`, of which there are `count`: in
    /// ascending order if `is_sorted`, else as they occur. Gives the first index of each group, the
    /// group of each slice, and the size of each group.
    pub fn unique(
        &mut self,
        rows: TensorId,
        count: usize,
        is_sorted: bool,
    ) -> Result<[TensorId; 3]> {
        let comparisons = self.info(rows).element_count().max(count);
        self.budget.spend(Effort::Compute, comparisons)?;
        let (rows, mut order) = (self.value(rows)?, try_collect(0..count)?);
        let mut groups = if rows.info().data_type().is_float() {
            // Adding 0.0 turns -0.0 into 0.0, which `total_cmp` would tell apart.
            equal_rows(&to_f64s(&rows)?, &mut order, |a, b| (a + 0.0).total_cmp(&(b + 0.0)))?
        } else {
            equal_rows(&to_i64s(&rows)?, &mut order, i64::cmp)?
        };
        if !is_sorted {
            groups.sort_unstable();
        }
        let mut places = try_collect(std::iter::repeat_n(0, count))?;
        for (place, members) in (0..).zip(&groups) {
            members.iter().for_each(|&member| places[member] = place);
        }
        let firsts = self.table(DataType::Int64, &[groups.len()], |at| groups[at][0] as f64)?;
        let sizes = self.table(DataType::Int64, &[groups.len()], |at| groups[at].len() as f64)?;
        Ok([firsts, self.indices(&places)?, sizes])
    }
}

/// Sorts the indices of the rows, and cuts them into runs of equal rows, each ascending.
fn equal_rows<'a, T>(
    values: &[T],
    indices: &'a mut [usize],
    compare: fn(&T, &T) -> Ordering,
) -> Result<Vec<&'a [usize]>> {
    let width = values.len() / indices.len().max(1);
    let row = |index: &usize| &values[index * width..][..width];
    let order = |a: &usize, b: &usize| {
        let mut orders = row(a).iter().zip(row(b)).map(|(a, b)| compare(a, b));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    indices.sort_unstable_by(|a, b| order(a, b).then(a.cmp(b)));
    try_collect(indices.chunk_by(|a, b| order(a, b).is_eq()))
}
