//! Traces a decoder whose pasts and masks have room for more tokens than they hold.

use tenon_graph::TensorId;

use super::Program;
use super::cache_ports::CachePorts;
use crate::error::{ensure, invalid};
use crate::lower::Stride;
use crate::port::positions;
use crate::tracer::Tracer;
use crate::{Port, Result};

/// The outputs of `program`, whose growing presents are as large as its pasts. `length` says how
/// many tokens the pasts hold, which must be at least one, and leave room for the new tokens.
pub(super) fn trace(
    tracer: &mut Tracer<'_>,
    (program, outputs): (&dyn Program, &[Port]),
    cache: &CachePorts,
    mut inputs: Vec<TensorId>,
    length: TensorId,
) -> Result<Vec<TensorId>> {
    let last_axis = |t: &Tracer, x| t.rank(x).saturating_sub(1);
    let growing = cache.entries.iter().filter_map(|it| Some((it.past, it.growing_axis()?)));
    let masks = cache.masks.iter().map(|&mask| (mask, last_axis(tracer, inputs[mask])));
    let (pasts, masks) = (Vec::from_iter(growing), Vec::from_iter(masks));
    let Some(&(first, axis)) = pasts.iter().chain(&masks).next() else {
        return program.trace(tracer, &inputs);
    };
    let [_, count] = CachePorts::count_tokens(&tracer.shape(inputs[cache.tokens]));
    let capacity = tracer.shape(inputs[first])[axis];
    let longest = capacity.checked_sub(count).ok_or_else(|| invalid!("the cache is too small"))?;
    let caches = Vec::from_iter(pasts.iter().map(|&(past, _)| inputs[past]));
    for &(past, axis) in &pasts {
        inputs[past] = tracer.slice_axis(inputs[past], axis, Stride::contiguous(0, longest))?;
    }
    tracer.begin_growth(length, longest, cache.capacity.is_none());
    for (&(past, axis), &whole) in pasts.iter().zip(&caches) {
        tracer.set_past(inputs[past], whole, axis);
    }
    masks.iter().for_each(|&(mask, axis)| tracer.set_growing(inputs[mask], [axis]));

    let results = program.trace(tracer, &inputs)?;
    let presents = positions(cache.entries.iter().map(|entry| entry.present));
    for (index, (&result, port)) in results.iter().zip(outputs).enumerate() {
        let entry = presents.get(&index).map(|&entry| cache.entries[entry]);
        let Some((past, axis)) = entry.and_then(|it| Some((it.past, it.growing_axis()?))) else {
            ensure!(!tracer.is_padded(result), "the output `{}` grows with the cache", port.name);
            continue;
        };
        let mut expected = tracer.shape(inputs[past]);
        expected[axis] = capacity;
        let grows = tracer.growth.is_none() || tracer.growing_axes(result) == [axis];
        ensure!(
            grows && *tracer.info(result) == tracer.info(inputs[past]).with_shape(expected),
            "the output `{}` is not its past with a row for each new token",
            port.name
        );
    }
    Ok(results)
}
