//! Small pieces of text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::Value;

/// Whether a character could control a terminal, reorder bidirectional text or invalidate XML.
pub fn steers(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || reorders || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// Escapes each character for which [`steers`] is true.
pub fn visible(text: &str) -> String {
    let mut visible = String::new();
    for c in text.chars() {
        if steers(c) {
            visible.extend(c.escape_default());
        } else {
            visible.push(c);
        }
    }
    visible
}

/// Like [`visible`], for a message of several lines. All but the first are indented, so that a
/// name with a line break cannot pass for another message.
pub fn visible_lines(text: &str) -> String {
    let lines = text.lines().map(|line| visible(line.strip_prefix("  ").unwrap_or(line)));
    Vec::from_iter(lines).join("\n  ")
}

/// Like [`visible`], for a place in which one huge name must not swamp the rest.
pub fn abridged(text: &str) -> String {
    const LONGEST: usize = 1000;
    match text.char_indices().nth(LONGEST).filter(|_| !super::names::are_whole()) {
        Some((end, _)) => visible(&text[..end]) + "…",
        None => visible(text),
    }
}

/// JSON that is safe to show on a terminal. JSON itself escapes only U+0000 to U+001F.
pub fn json(value: &Value) -> String {
    let mut escaped = String::new();
    for c in format!("{value:#}\n").chars() {
        if c != '\n' && steers(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub fn bytes(count: usize) -> String {
    HumanBytes(count as u64).to_string()
}

pub fn milliseconds(time: Duration) -> String {
    format!("{:.3} ms", time.as_secs_f64() * 1e3)
}

/// A value in a few digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if size < 1e15 && size.fract() == 0.0 => format!("{value}"),
        0.001..100_000.0 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    }
}

/// Such as `1 layer` or `2 layers`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// How often each item occurs, the commonest first.
pub fn tally<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}

/// Such as `35 Conv2d, 1 Softmax`.
pub fn kinds<'a>(kinds: impl IntoIterator<Item = &'a str>) -> String {
    let counts = tally(kinds).into_iter().map(|(kind, count)| format!("{count} {kind}"));
    counts.collect::<Vec<_>>().join(", ")
}
