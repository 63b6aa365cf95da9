//! Attention, and the rotation of its queries and keys.

use tenon::graph::layers::{Attention, Rotary};
use tenon::graph::{Result, TensorId};
use tenon::{Tensor, TensorInfo};

use super::builder::{CaseBuilder, Outputs, unusable};
use super::families::Family;
use super::fill::{Fill, Values, specials};
use crate::numbers;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("Attention", attention, 80, |_, _| Class::Composite).named(Form::NAMES),
        Family::new("Rotary", rotary, 32, |_, _| Class::Sum),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// What level 1 has.
    Plain,
    Counted,
    Modified,
}

impl Form {
    const NAMES: &[&str] = &["plain", "counted", "window, soft cap or zeroed NaN weights"];
    const ALL: &[Self] = &[Self::Plain, Self::Counted, Self::Modified];
}

fn attention(s: &mut CaseBuilder) -> Outputs {
    let form = s.variant(Form::ALL);
    let (batch, groups) = (s.sampler.int("batch", 1..=2), s.sampler.int("groups", 1..=3));
    let (heads, causal) = (groups * s.sampler.int("heads", 1..=3), s.sampler.flag("causal"));
    let length = s.sampler.size("queries") * s.sampler.seldom(8, "long", &[1, 5]);
    let mut sources = s.sampler.size("keys") + if causal { length - 1 } else { 0 };
    if form != Form::Plain {
        sources += s.sampler.seldom(3, "past", &[0, 61, 200]);
    }
    let depth = s.sampler.width("depth");
    let width = if s.sampler.flag("other_width") { s.sampler.width("width") } else { depth };
    s.afford(&[batch, heads, length, sources, depth + width])?;
    let scale = s.sampler.pick("scale", &[1.0, 1.0, 0.5, 2.0]) / (depth as f32).sqrt();
    let op = modify(s, form, Attention::new().scale(scale).causal(causal));
    let counts = Vec::from_iter((0..batch).filter(|_| op.counted).map(|row| {
        let unused = s.sampler.int(&format!("unused{row}"), 0..=sources);
        let stray = s.sampler.seldom(12, &format!("stray{row}"), &[None, Some(-1), Some(i32::MAX)]);
        stray.unwrap_or((sources - unused) as i32)
    }));

    let queries = s.first_input(&[batch, heads, length, depth], Values::Within(-2.0, 2.0))?;
    // Level 1 lets a backend add its masks, so only one that promises more is given NaN. Where the
    // weights are zeroed, NaN in a value may or may not show.
    let has_nan = s.arithmetic.ignores_hidden_keys && !s.is_chain && s.sampler.flag("nan");
    let fill = |values, has_nan| Fill { values, specials: vec![f64::NAN; usize::from(has_nan)] };
    let keys = s.like(queries, &[batch, groups, sources, depth]);
    let keys = cache(s, "keys", keys, fill(Values::Within(-2.0, 2.0), has_nan), &counts)?;
    let values = s.like(queries, &[batch, groups, sources, width]);
    let fill = fill(Values::Any, has_nan && !op.zeroes_nan_weights);
    let mut operands = vec![queries, keys, cache(s, "values", values, fill, &counts)?];
    if s.sampler.flag("mask") {
        let shape = s.sampler.narrowed("mask_axes", &[batch, heads, length, sources]);
        let specials = vec![f64::NEG_INFINITY; usize::from(s.sampler.flag("hidden_keys"))];
        let fill = Fill { values: Values::Any, specials };
        operands.push(s.either("mask", s.like(queries, &shape), fill)?);
    }
    if op.counted {
        let counts = Tensor::from_slice([batch], &counts)?;
        operands.push(s.operand("counts", counts.info().clone(), Values::Given(counts), false)?);
    }
    s.add(op, &operands)
}

/// Sets the attributes of level 2.
fn modify(s: &mut CaseBuilder, form: Form, op: Attention) -> Attention {
    let changes = match form {
        Form::Plain => 0,
        Form::Counted => s.sampler.seldom(2, "changes", &[0, 1, 2, 3, 4, 5, 6, 7]),
        Form::Modified => s.sampler.int("changes", 1..=7),
    };
    let window = if changes & 1 == 0 { 0 } else { s.sampler.size("window") };
    let cap = if changes & 2 == 0 { 0.0 } else { s.sampler.pick("soft_cap", &[1.5, 50.0]) };
    let op = op.counted(form == Form::Counted).window(window).soft_cap(cap);
    op.zeroes_nan_weights(changes & 4 != 0)
}

/// Keys or values, with NaN in the rows beyond the `counts`, if there are any.
fn cache(
    s: &mut CaseBuilder,
    name: &str,
    info: TensorInfo,
    fill: Fill,
    counts: &[i32],
) -> Result<TensorId> {
    if counts.is_empty() {
        return s.operand(name, info, fill, false);
    }
    if !info.data_type().is_float() {
        return Err(unusable("only floats can be NaN"));
    }
    s.afford_tensor(&info)?;
    let [groups, sources, width] = [1, 2, 3].map(|axis| info.shape()[axis]);
    let mut all = numbers::stored(&fill.tensor(&info, &mut s.data, s.arithmetic.float16).view());
    for (group, rows) in all.chunks_mut(sources * width).enumerate() {
        let count = counts[group / groups].clamp(0, sources as i32) as usize;
        rows[count * width..].fill(f64::NAN);
    }
    let given = Values::Given(numbers::from_stored(&info, &all));
    s.operand(name, info, given, false)
}

fn rotary(s: &mut CaseBuilder) -> Outputs {
    let (batch, heads) = (s.sampler.int("batch", 1..=3), s.sampler.int("heads", 1..=4));
    let (length, pairs) = (s.sampler.size("length"), s.sampler.width("pairs"));
    let depth = 2 * pairs + s.sampler.seldom(3, "copied", &[0, 1, 8, 19]);
    let fill = s.spiced(Values::Any, specials::NAN);
    let input = s.first_input(&[batch, heads, length, depth], fill)?;
    let shape = [s.sampler.narrowed("shared", &[batch, length]), vec![pairs]].concat();
    let mut operands = vec![input];
    for name in ["cosines", "sines"] {
        operands.push(s.either(name, s.like(input, &shape), Values::Within(-1.0, 1.0))?);
    }
    let interleaved = s.sampler.flag("interleaved");
    s.add(Rotary::new().interleaved(interleaved), &operands)
}
