//! Splits a 1x1 convolution, so that channels that are equal at every pixel are multiplied once.
//!
//! Some models broadcast a *context* vector, such as the image's mean, and concatenate it to each
//! pixel's channels. Then `conv(concat(x, broadcast(context)))` is `conv(x) + conv(context)`.

use tenon_graph::Op;
use tenon_graph::layers::{Binary, Concat, Conv2d, Slice};

use crate::simplify::draft::{Draft, NodeId, ValueId, Values};

const CHANNELS: usize = 3;

/// Some of a convolution's input channels, and their weights.
#[derive(Default)]
struct Term {
    inputs: Values,
    weights: Values,
}

impl Term {
    fn convolve(&self, draft: &mut Draft, bias: Option<ValueId>) -> Option<ValueId> {
        let mut join = |parts: &[ValueId]| match parts {
            &[only] => Some(only),
            _ => draft.add(Concat::new().axis(CHANNELS), parts),
        };
        let mut operands = Values::from_slice(&[join(&self.inputs)?, join(&self.weights)?]);
        operands.extend(bias);
        draft.add(Conv2d::new(), &operands)
    }
}

pub fn split_off_context(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::Conv2d(conv) = &draft[node].op else { return None };
    let (activation, weights) = (conv.activation, draft[node].inputs[1]);
    let (joining, bias) = (draft.private_producer(draft.input(node))?, draft[node].inputs.get(2));
    let (bias, &[filters, 1, 1, _]) = (bias.copied(), draft.shape(weights)) else { return None };
    let fits = *conv == Conv2d::new().activation(activation)
        && matches!(&draft[joining].op, Op::Concat(concat) if concat.axis == CHANNELS)
        && draft[node].inputs.iter().all(|&input| draft.is_f32(input))
        && draft.is_foldable(weights)
        && draft.readers(weights) == 1;
    let parts = fits.then(|| draft[joining].inputs.clone())?;
    let repeated = parts.iter().filter(|&&part| repeated_pixel(draft, part).is_some()).count();
    if repeated == 0 || repeated == parts.len() {
        return None;
    }

    let (mut local, mut context, mut first) = (Term::default(), Term::default(), 0);
    for part in parts {
        let (channels, pixel) = (draft.shape(part)[CHANNELS], repeated_pixel(draft, part));
        let columns = Slice::new().starts(vec![0, 0, 0, first]).steps(vec![1; 4]);
        let term = if pixel.is_some() { &mut context } else { &mut local };
        term.inputs.push(pixel.unwrap_or(part));
        term.weights.push(draft.add(columns.sizes(vec![filters, 1, 1, channels]), &[weights])?);
        first += channels;
    }
    let terms = [local.convolve(draft, None)?, context.convolve(draft, bias)?];
    draft.add_like(Binary::new().activation(activation), &terms, draft.output(node))
}

/// The `[N, 1, 1, C]` tensor that `images` is broadcast or resized from, if any.
fn repeated_pixel(draft: &Draft, images: ValueId) -> Option<ValueId> {
    let (node, shape) = (draft.producer(images)?, draft.shape(images));
    let repeats = matches!(draft[node].op, Op::Resize(_) | Op::Broadcast(_));
    let source = repeats.then(|| draft.input(node))?;
    (draft.shape(source) == [shape[0], 1, 1, shape[CHANNELS]]).then_some(source)
}
