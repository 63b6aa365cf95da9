//! Keeps buffers over the host's memory apart.
//!
//! OpenCL leaves commands undefined if their buffers were made over overlapping host memory, even
//! if the buffers are never in use at once. The host does import tensors over the same bytes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use crate::lock;

/// The end of each claim, by its start. It is a static because instances share the address space.
static CLAIMS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// Addresses that no other buffer may be made over, until this is dropped.
pub struct HostRange(usize);

impl HostRange {
    /// `None` if any of the addresses is taken.
    pub fn claim(addresses: Range<usize>) -> Option<Self> {
        let mut claims = lock(&CLAIMS);
        let nearest = claims.range(..addresses.end).next_back();
        if nearest.is_some_and(|(_, &end)| end > addresses.start) {
            return None;
        }
        claims.insert(addresses.start, addresses.end);
        Some(Self(addresses.start))
    }
}

impl Drop for HostRange {
    fn drop(&mut self) {
        // A forked child makes no buffer, and the lock may have stayed with another thread.
        if !super::has_forked() {
            lock(&CLAIMS).remove(&self.0);
        }
    }
}
