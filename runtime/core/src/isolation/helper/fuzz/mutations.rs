//! Which messages of a fuzzed conversation are replaced, and by what.
//!
//! An input is a list of replacements with [`SEPARATOR`] between them. Each is the number of a
//! message, a byte that is [`RAW`] or not, and what is sent instead.

use crate::isolation::protocol::Reply;

const SEPARATOR: [u8; 3] = [0xfe, 0xed, 0xbe];
/// Marks a replacement that is sent without framing, and is the last data on its connection.
pub(super) const RAW: u8 = 0xff;

#[derive(Default)]
pub(super) struct Mutations {
    replacements: Vec<(u8, Replacement)>,
    /// The true messages, each as a replacement. Requests and replies take turns.
    pub transcript: Vec<Vec<u8>>,
    /// Whether the host has been told something that it cannot check.
    pub may_change_answer: bool,
}

pub(super) struct Replacement {
    pub is_raw: bool,
    pub bytes: Vec<u8>,
}

impl Mutations {
    pub fn parse(mut input: &[u8]) -> Self {
        let mut mutations = Self::default();
        while let [number, mode, rest @ ..] = input {
            let end = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
            let (bytes, rest) = rest.split_at(end.unwrap_or(rest.len()));
            mutations
                .replacements
                .push((*number, Replacement { is_raw: *mode == RAW, bytes: bytes.into() }));
            input = rest.get(SEPARATOR.len()..).unwrap_or_default();
        }
        mutations
    }

    /// What takes the place of the next message, if anything.
    pub fn replace(&mut self, message: &[u8]) -> Option<Replacement> {
        let number = u8::try_from(self.transcript.len()).ok()?;
        self.transcript.push([&[number, 0], message].concat());
        let position = self.replacements.iter().position(|(which, _)| *which == number)?;
        let (_, replacement) = self.replacements.swap_remove(position);
        // The host cannot detect a changed request, changed substitute layers, or a failure that is
        // turned into a success.
        let is_request = number.is_multiple_of(2);
        let is_trusted = |reply| {
            matches!(reply, Reply::Optimized { .. } | Reply::Failed { .. } | Reply::HandedBack(_))
        };
        self.may_change_answer |= is_request || Reply::decode(message).is_ok_and(is_trusted);
        Some(replacement)
    }
}
