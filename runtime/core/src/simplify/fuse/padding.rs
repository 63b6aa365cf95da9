//! Moves padding into the convolution or pool that reads it.

use tenon_graph::layers::{Pad, PadMode, PoolFunction};
use tenon_graph::{DataType, Op};

use super::activation::activation;
use crate::simplify::draft::{Draft, NodeId, ValueId};

pub fn fuse_pad(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let padding = draft.producer(*draft[node].inputs.first()?)?;
    let Op::Pad(pad) = &draft[padding].op else { return None };
    let is_spatial = |cells: &[usize]| matches!(cells, [0, .., 0]);
    if pad.mode != PadMode::Constant || !is_spatial(&pad.before) || !is_spatial(&pad.after) {
        return None;
    }
    let source = draft.input(padding);
    let value =
        draft[padding].inputs.get(1).map_or(Some(0.0), |&value| real_value(draft, value))?;
    let mut op = draft[node].op.clone();
    match &mut op {
        Op::Conv2d(it) if value == 0.0 => widen(&mut it.pads_before, &mut it.pads_after, pad),
        Op::DepthwiseConv2d(it) if value == 0.0 => {
            widen(&mut it.pads_before, &mut it.pads_after, pad);
        }
        Op::Conv3d(it) if value == 0.0 => widen(&mut it.pads_before, &mut it.pads_after, pad),
        // With `ceil_mode`, the number of windows depends on where the unpadded input ends.
        Op::Pool2d(pool) if !pool.ceil_mode && draft.info(source).element_count() > 0 => {
            let counts_all =
                pool.count_padding || [pool.pads_before, pool.pads_after] == [[0; 2]; 2];
            widen(&mut pool.pads_before, &mut pool.pads_after, pad);
            let always_sees_input = pool.windows().iter().all(|window| {
                window.dilation == 1 && window.pad_before.max(window.pad_after) < window.size
            });
            match pool.function {
                PoolFunction::Average if value == 0.0 && counts_all => pool.count_padding = true,
                PoolFunction::Max if always_sees_input && value <= least(draft, source) => {}
                _ => return None,
            }
        }
        _ => return None,
    }
    let mut inputs = draft[node].inputs.clone();
    inputs[0] = source;
    draft.add_like(op, &inputs, draft.output(node))
}

fn widen(before: &mut [usize], after: &mut [usize], pad: &Pad) {
    for (own, added) in [(before, &pad.before), (after, &pad.after)] {
        own.iter_mut().zip(&added[1..]).for_each(|(own, &added)| *own = own.saturating_add(added));
    }
}

/// The real number that a fixed tensor of one element holds.
fn real_value(draft: &Draft, value: ValueId) -> Option<f32> {
    let Some((scale, zero_point)) = draft.info(value).uniform_quantization() else {
        return draft.scalar(value);
    };
    let stored: i32 = match (draft.info(value).data_type(), draft.data(value)?.bytes().ok()?) {
        (DataType::Uint8, &[byte]) => byte.into(),
        (DataType::Int8, &[byte]) => byte.cast_signed().into(),
        (DataType::Int16, &[low, high]) => i16::from_ne_bytes([low, high]).into(),
        _ => return None,
    };
    Some(scale * (stored - zero_point) as f32)
}

/// A lower bound on the real values of `value`.
fn least(draft: &Draft, value: ValueId) -> f32 {
    let info = draft.info(value);
    if let (Some((scale, zero_point)), Some(range)) =
        (info.uniform_quantization(), info.data_type().integer_range())
    {
        return scale * (range.start() - i128::from(zero_point)) as f32;
    }
    let bounds = draft.producer(value).and_then(|node| activation(&draft[node].op));
    bounds.filter(|_| draft.is_f32(value)).map_or(f32::NEG_INFINITY, |bounds| bounds.min)
}
