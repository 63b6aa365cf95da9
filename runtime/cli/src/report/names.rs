//! The one rule by which long names are shortened. TFLite's converter joins the names of all that
//! it fuses, which makes names of many hundred characters.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};

const HEAD: usize = 40;
const TAIL: usize = 14;
/// The length of `HEAD…TAIL#89abcdef`.
const LONGEST: usize = HEAD + TAIL + 10;

/// Set by `--wide`.
static ARE_WHOLE: AtomicBool = AtomicBool::new(false);

pub fn keep_whole(whole: bool) {
    ARE_WHOLE.store(whole, Ordering::Relaxed);
}

pub fn are_whole() -> bool {
    ARE_WHOLE.load(Ordering::Relaxed)
}

/// Shortens each word of a table's cell, which may be a name or a sentence that quotes names.
pub fn shortened(cell: &str) -> String {
    let word = |piece: &str| {
        let word = piece.trim_end_matches([' ', '`']);
        shortened_name(word) + &piece[word.len()..]
    };
    cell.split_inclusive([' ', '`']).map(word).collect()
}

/// Shortens only what is in backticks, which is how messages quote names. Paths stay whole.
pub fn shortened_in_message(message: &str) -> String {
    let pieces = message.split('`').enumerate();
    Vec::from_iter(pieces.map(|(at, it)| if at % 2 == 1 { shortened(it) } else { it.into() }))
        .join("`")
}

/// Names often differ only in their middles, so a hash of the whole keeps them apart. A name is
/// shortened alike wherever it is shown.
fn shortened_name(name: &str) -> String {
    let length = name.chars().count();
    if length <= LONGEST || are_whole() {
        return name.into();
    }
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let head = String::from_iter(name.chars().take(HEAD));
    let tail = String::from_iter(name.chars().skip(length - TAIL));
    format!("{head}…{tail}#{:08x}", hasher.finish() as u32)
}
