//! Checks an operation's operands against one of its forms.
//!
//! A form lists the inputs, then `->`, then the outputs, each by a word for its type:
//!
//! | Word | Type |
//! |---|---|
//! | `T` | The operation's tensor type, which is the same throughout |
//! | `filter` | `T`, or weights with a scale for each channel if `T` is quantized |
//! | `bias` | `T` if that is a float, and otherwise `TENSOR_INT32` |
//! | `boxes` | `T` if that is a float, and otherwise `TENSOR_QUANT16_ASYMM` |
//! | `real` | `FLOAT16` if `T` is `TENSOR_FLOAT16`, and otherwise `FLOAT32` |
//! | `element` | `real` if `T` is a float, and otherwise `INT32` |
//! | `int`, `bool` | `INT32`, `BOOL` |
//! | `sizes` | `TENSOR_INT32` whose values decide shapes |
//! | `i32`, `f32`, `f16`, `mask` | Tensors of these elements |
//! | `u8`, `i8`, `u16`, `s8`, `s16` | Quantized tensors. Those with `s` are symmetric. |
//! | `any` | Any tensor |
//!
//! `a/b` is either. `?` marks an input that may be omitted, `*3` repeats a word, and `+` repeats it
//! as often as needed. The list may end at any `|`, and the inputs after one may be omitted too.

use super::operand::Kind;

/// What an input is to its operation.
#[derive(Clone, Copy, Default)]
pub struct Role {
    pub may_be_omitted: bool,
    /// Whether its value decides what the layers are.
    pub is_parameter: bool,
}

/// The roles of the inputs, if the operands fit `form` with one of `types` as `T`.
pub fn fit(form: &str, types: &[Kind], inputs: &[Kind], outputs: &[Kind]) -> Option<Vec<Role>> {
    let (input_words, output_words) = form.split_once("->")?;
    let (input_words, output_words) =
        (expand(input_words, inputs.len())?, expand(output_words, outputs.len())?);
    let operands = || input_words.iter().zip(inputs).chain(output_words.iter().zip(outputs));
    let fits = |&t: &Kind| {
        operands().all(|((word, _), &kind)| word.split('/').any(|word| admits(word, t, kind)))
    };
    let role = |(&(word, may_be_omitted), kind): (&(&str, bool), &Kind)| Role {
        may_be_omitted,
        is_parameter: word == "sizes" || !kind.is_tensor(),
    };
    types.iter().any(fits).then(|| input_words.iter().zip(inputs).map(role).collect())
}

/// One word for each of `count` operands, with whether the operand may be omitted.
fn expand(list: &str, count: usize) -> Option<Vec<(&str, bool)>> {
    let (mut words, mut is_tail) = (Vec::new(), false);
    let mut rest = list.split_whitespace();
    while let Some(word) = rest.next() {
        let (word, times) = match (word, word.split_once('*'), word.strip_suffix('+')) {
            ("|", ..) if words.len() == count => break,
            ("|", ..) => {
                is_tail = true;
                continue;
            }
            (_, Some((word, times)), _) => (word, times.parse().ok()?),
            (_, _, Some(word)) => (word, count.saturating_sub(rest.clone().count()).max(1)),
            _ => (word, 1),
        };
        let entry = (word.trim_end_matches('?'), is_tail || word.ends_with('?'));
        words.extend(std::iter::repeat_n(entry, times));
    }
    (words.len() == count).then_some(words)
}

fn admits(word: &str, t: Kind, kind: Kind) -> bool {
    let is_float = t.data_type().is_float();
    let real = if t == Kind::TensorFloat16 { Kind::Float16 } else { Kind::Float32 };
    kind == match word {
        "any" => return kind.is_tensor(),
        "filter" if !is_float && kind != t => Kind::TensorQuant8SymmPerChannel,
        "bias" if !is_float => Kind::TensorInt32,
        "boxes" if !is_float => Kind::TensorQuant16Asymm,
        "element" if !is_float => Kind::Int32,
        "T" | "filter" | "bias" | "boxes" => t,
        "real" | "element" => real,
        "int" => Kind::Int32,
        "bool" => Kind::Bool,
        "sizes" | "i32" => Kind::TensorInt32,
        "f32" => Kind::TensorFloat32,
        "f16" => Kind::TensorFloat16,
        "mask" => Kind::TensorBool8,
        "u8" => Kind::TensorQuant8Asymm,
        "i8" => Kind::TensorQuant8AsymmSigned,
        "u16" => Kind::TensorQuant16Asymm,
        "s8" => Kind::TensorQuant8Symm,
        "s16" => Kind::TensorQuant16Symm,
        _ => return false,
    }
}
