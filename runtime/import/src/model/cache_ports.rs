//! Finds the ports through which a decoder passes its key-value cache.
//!
//! A *past* is an input that holds earlier tokens' keys or values, and its *present* is the output
//! that the caller feeds back to it in the next run.

use std::collections::{HashMap, HashSet};

use super::Imported;
use crate::error::{bail, ensure};
use crate::port::positions;
use crate::{Dimension, Port, Result};

/// What exporters write in a past's name, and in its place in the present's.
const NAMES: &[[&str; 2]] = &[["past_key_values", "present"], ["past", "present"]];
const TOKENS: &[&str] = &["decoder_input_ids", "input_ids", "inputs_embeds", "tokens"];
/// The input by which one of Optimum's merged decoders is told whether its pasts hold anything.
const BRANCH: &str = "use_cache_branch";

/// A decoder's cache, by the numbers of its ports.
#[derive(Debug, Clone)]
pub struct CachePorts {
    /// The most tokens that a session keeps. If it is `None`, the caller feeds the pasts.
    pub capacity: Option<usize>,
    /// The input that has an element, or a row, for each new token.
    pub tokens: usize,
    /// The input whose last axis has the position of each new token.
    pub positions: Option<usize>,
    /// The inputs whose last axis has an element for each token so far, old and new.
    pub masks: Vec<usize>,
    /// Those that change in every run come first.
    pub entries: Vec<CacheEntry>,
    pub(super) branch: Option<usize>,
}

/// One past and its present.
#[derive(Debug, Clone, Copy)]
pub struct CacheEntry {
    /// The input.
    pub past: usize,
    /// The output.
    pub present: usize,
    pub(super) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The present is longer than the past along this axis, by the new tokens.
    Growing(usize),
    /// The present is the past with some rows replaced.
    Static,
    /// The keys or values of an encoder's output, which only the first run computes.
    Encoder,
}

impl CacheEntry {
    /// The axis along which the present is longer than the past, if it is.
    pub fn growing_axis(&self) -> Option<usize> {
        if let Kind::Growing(axis) = self.kind { Some(axis) } else { None }
    }
}

impl CachePorts {
    /// The batch size and the number of new tokens, from the shape of [`tokens`](Self::tokens).
    pub fn count_tokens(shape: &[usize]) -> [usize; 2] {
        match *shape {
            [] => [1, 1],
            [count] => [1, count],
            [batch, count, ..] => [batch, count],
        }
    }

    /// The entries that grow, if there are any. A caller who feeds the pasts gives the others the
    /// same shape in every run.
    pub(crate) fn fed(model: &Imported) -> Option<Self> {
        let mut cache = Self::find(model).ok()?;
        cache.entries.retain(|entry| entry.growing_axis().is_some());
        Some(cache).filter(|cache| !cache.entries.is_empty())
    }

    /// Fails with the reason if the model has no cache that can be kept.
    pub(super) fn find(model: &Imported) -> Result<Self> {
        let Imported { inputs, outputs, program, .. } = model;
        let scatters: HashMap<_, _> =
            program.scatters().into_iter().rev().map(|[past, present]| (past, present)).collect();
        let output_positions = positions(outputs.iter().map(|output| &output.name));
        let mut entries = Vec::new();
        for (past, port) in inputs.iter().enumerate() {
            let by_name = || {
                let names = NAMES.iter().filter(|[old, _]| port.name.contains(old));
                let mut names = names.map(|[old, new]| port.name.replacen(old, new, 1));
                names.find_map(|name| output_positions.get(&name).copied())
            };
            if let Some(&present) = scatters.get(&past) {
                entries.push(CacheEntry { past, present, kind: Kind::Static });
            } else if let Some(present) = by_name() {
                entries.push(CacheEntry { past, present, kind: kind_of(port)? });
            }
        }
        let mut presents = HashSet::new();
        let is_shared = entries.iter().any(|entry| !presents.insert(entry.present));
        ensure!(!is_shared, "two of its pasts have the same present");
        entries.sort_by_key(|entry| entry.kind == Kind::Encoder);
        ensure!(
            entries.first().is_some_and(|entry| entry.kind != Kind::Encoder),
            "it has no input such as `past_key_values.0.key` with an output such as \
             `present.0.key`; export it with its past"
        );
        ensure!(model.states.is_empty(), "it has recurrent state beside its cache");
        let is_named = |part: &str, index: usize| inputs[index].name.contains(part);
        let pasts: HashSet<_> = entries.iter().map(|entry| entry.past).collect();
        let others = (0..inputs.len()).filter(|input| !pasts.contains(input));
        let place = |name: &str| others.clone().find(|&it| inputs[it].name == name);
        let by_part = || others.clone().find(|&it| TOKENS.iter().any(|part| is_named(part, it)));
        let Some(tokens) = TOKENS.iter().find_map(|name| place(name)).or_else(by_part) else {
            bail!("none of its inputs has a name for tokens, such as `input_ids`");
        };
        let has_encoder = inputs.iter().any(is_of_encoder);
        let static_axes = HashSet::<_>::from_iter(entries.iter().filter_map(|entry| {
            let port = Some(&inputs[entry.past]).filter(|_| entry.kind == Kind::Static)?;
            Some(&port.dimensions.as_ref()?[length_axis(port)?])
        }));
        let is_growing_mask = |&index: &usize| {
            let last = inputs[index].dimensions.as_ref().and_then(|axes| axes.last());
            // Beside an encoder, a mask that does not name the decoder is the encoder's.
            is_named("mask", index)
                && (!has_encoder || is_named("decoder", index))
                && last.is_some_and(|last| is_open(last) && !static_axes.contains(last))
        };
        let masks = others.clone().filter(is_growing_mask).collect();
        let (positions, branch) = (place("position_ids"), place(BRANCH));
        Ok(Self { capacity: None, tokens, positions, masks, entries, branch })
    }
}

fn kind_of(past: &Port) -> Result<Kind> {
    match length_axis(past) {
        _ if is_of_encoder(past) => Ok(Kind::Encoder),
        Some(axis) => Ok(Kind::Growing(axis)),
        None => bail!(
            "the input `{}` is {past}, with no axis of open length: it is recurrent state, which \
             cannot be cut back like a cache",
            past.name
        ),
    }
}

fn is_of_encoder(port: &Port) -> bool {
    port.name.contains("encoder") || port.name.contains("cross")
}

fn is_open(dimension: &Dimension) -> bool {
    matches!(dimension, Dimension::Variable { .. })
}

/// The first axis of open size, unless its name says that it is another one.
pub(super) fn batch_axis(past: &Port) -> Option<usize> {
    let axes = past.dimensions.as_ref()?;
    let first = axes.iter().position(is_open)?;
    (first == 0 || axes[first].to_string().contains("batch")).then_some(first)
}

/// The axis of open size that counts a past's tokens.
pub(super) fn length_axis(past: &Port) -> Option<usize> {
    let axes = past.dimensions.as_ref()?;
    let open = (0..axes.len()).filter(|&it| is_open(&axes[it]) && Some(it) != batch_axis(past));
    let is_named =
        |&axis: &usize| ["seq", "len"].iter().any(|it| axes[axis].to_string().contains(it));
    let is_usual = |&axis: &usize| axis + 2 == axes.len();
    open.clone().find(is_named).or(open.clone().find(is_usual)).or(open.min())
}
