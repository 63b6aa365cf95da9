//! Finds the constants that a compiler has copied into its blob unchanged.
//!
//! A compiled file stores such a constant once, and can still give it to whoever asks for it. So
//! this saving needs no promise from the backend.

use blake3::Hash;
use foldhash::HashMap;
use tenon_graph::{Constant, Result};

/// A constant is looked for by this many of its bytes.
const ANCHOR: usize = 16;

/// Smaller constants are not worth looking for.
const SMALLEST: usize = 64;

/// How often a constant's anchor may be met in vain. This keeps the search linear.
const ATTEMPTS: u8 = 8;

struct Wanted {
    id: u64,
    size: usize,
    hash: Hash,
    /// Where its anchor is within it.
    offset: usize,
    attempts: u8,
}

/// The id and position of each of `constants` that is found in `blob`. They do not overlap.
pub(super) fn find<'a>(
    blob: &[u8],
    constants: impl Iterator<Item = &'a Constant>,
) -> Result<Vec<(u64, usize)>> {
    let mut wanted: HashMap<[u8; ANCHOR], Vec<Wanted>> = HashMap::default();
    for constant in constants.filter(|it| (SMALLEST..=blob.len()).contains(&it.size())) {
        let loaded = constant.load()?;
        let (id, bytes) = (constant.id(), loaded.bytes()?);
        let (offset, anchor) = anchor_of(bytes);
        let (size, hash) = (bytes.len(), blake3::hash(bytes));
        wanted.entry(anchor).or_default().push(Wanted { id, size, hash, offset, attempts: 0 });
    }
    // `free` is the end of the last constant that was found.
    let (mut found, mut free, mut position) = (Vec::new(), 0, 0);
    while let Some(window) = blob[position..].first_chunk().filter(|_| !wanted.is_empty()) {
        let mut next = position + 1;
        if let Some(candidates) = wanted.get_mut(window) {
            let start_of = |candidate: &mut Wanted| {
                let start = position.checked_sub(candidate.offset).filter(|&it| it >= free)?;
                candidate.attempts += 1;
                let bytes = blob[start..].get(..candidate.size)?;
                (blake3::hash(bytes) == candidate.hash).then_some(start)
            };
            let hit = candidates.iter_mut().map(start_of).enumerate().find(|(_, it)| it.is_some());
            if let Some((index, Some(start))) = hit {
                let Wanted { id, size, .. } = candidates.swap_remove(index);
                found.push((id, start));
                (free, next) = (start + size, start + size);
            }
            candidates.retain(|candidate| candidate.attempts < ATTEMPTS);
            if candidates.is_empty() {
                wanted.remove(window);
            }
        }
        position = next;
    }
    Ok(found)
}

/// The first stretch of varied bytes, or else the very first. Zeros would be met everywhere.
fn anchor_of(bytes: &[u8]) -> (usize, [u8; ANCHOR]) {
    let (windows, _) = bytes.as_chunks::<ANCHOR>();
    let is_varied = |window: &[u8; ANCHOR]| {
        (0..ANCHOR).filter(|&at| !window[..at].contains(&window[at])).count() >= ANCHOR / 2
    };
    let index = windows.iter().position(is_varied).unwrap_or(0);
    (index * ANCHOR, windows[index])
}

#[cfg(test)]
mod tests {
    use tenon_graph::Tensor;

    use super::*;

    fn constant(bytes: &[u8]) -> Constant {
        Tensor::from_slice([bytes.len()], bytes).unwrap().into()
    }

    #[test]
    fn only_whole_copies_are_found_and_each_once() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut noise = |size| Vec::from_iter((0..size).map(|_| random.u8(..)));
        let (first, altered) = (noise(500), noise(300));
        let begins_with_zeros = [vec![0; 200], noise(100)].concat();
        let blob = [&noise(7), &first, &altered[..299], &[0; 999], &begins_with_zeros[..], &first];
        let constants = [&first, &first, &altered, &begins_with_zeros].map(|it| constant(it));
        let found = find(&blob.concat(), constants.iter()).unwrap();
        let ids = constants.map(|constant| constant.id());
        assert_eq!(found, [(ids[0], 7), (ids[3], 1805), (ids[1], 2105)]);
    }

    #[test]
    fn a_constant_whose_anchor_is_everywhere_is_given_up() {
        let almost = constant(&[vec![0; 1 << 20], vec![1]].concat());
        assert_eq!(find(&vec![0; 4 << 20], [&almost].into_iter()).unwrap(), []);
    }
}
