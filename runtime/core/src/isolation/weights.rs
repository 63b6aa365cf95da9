//! Copies each large constant into shared memory once, however many calls mention it.
//!
//! A *region* here is one shared file of constants. A *sweep* frees regions that no `Lease` holds.

use std::collections::{HashMap, HashSet};
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::Arc;

use tenon_graph::{Constant, Graph};

use super::exchange::Call;
use super::graphs::{Place, SentGraph};
use super::protocol::Request;
use super::{Process, os};
use crate::backend::Outcome;
use crate::memory::ALIGNMENT;

/// Importers make constants up to this size anew for each plan, so sharing them would not pay.
const LARGEST_INLINE: usize = 1024;

/// What the helper has mapped. The host keeps neither a mapping nor a descriptor of it.
#[derive(Default)]
pub(super) struct Weights {
    places: HashMap<u64, Place>,
    regions: HashMap<u64, SharedFile>,
    next_region: u64,
    /// Whether a graph has been sent since the last sweep.
    was_used: bool,
}

struct SharedFile {
    holders: Arc<()>,
    was_used: bool,
}

/// Keeps a graph's constants in the helper.
pub(super) struct Lease {
    _regions: Vec<Arc<()>>,
}

impl Weights {
    /// The constants whose ids are `withheld` are not read.
    pub fn send(
        &mut self,
        process: &Process,
        graph: &Graph,
        withheld: &HashSet<u64>,
    ) -> Outcome<(SentGraph, Lease)> {
        let is_sent = |c: &&Constant| !withheld.contains(&c.id());
        let large = || graph.constants().filter(|c| c.size() > LARGEST_INLINE).filter(is_sent);
        let mut seen = HashSet::new();
        let is_new = |c: &&Constant| !self.places.contains_key(&c.id()) && seen.insert(c.id());
        let new: Vec<_> = large().filter(is_new).collect();
        if !new.is_empty() {
            self.share(process, &new)?;
        }
        let mut held = Vec::new();
        for place in large().filter_map(|constant| self.places.get(&constant.id())) {
            if let Some(region) = self.regions.get_mut(&place.region) {
                region.was_used = true;
                held.push(region.holders.clone());
            }
        }
        self.was_used = true;
        let locate = |c: &Constant| self.places.get(&c.id()).copied().filter(|_| is_sent(&c));
        let sent = SentGraph::withholding(graph, withheld, locate)?;
        Ok((sent, Lease { _regions: held }))
    }

    /// Sweeps after a run, but keeps what the latest plan sent, even for layers that the backend
    /// refused. A model that meets a new shape in every run will send those constants again.
    pub fn sweep_stale(&mut self, process: &Process) {
        if std::mem::take(&mut self.was_used) {
            self.forget(process, |region| !std::mem::take(&mut region.was_used));
        }
    }

    /// Frees every region without a lease. Called after a load or an unload.
    pub fn sweep(&mut self, process: &Process) {
        self.was_used = false;
        self.forget(process, |_| true);
    }

    fn share(&mut self, process: &Process, constants: &[&Constant]) -> Outcome {
        let (region, mut end) = (self.next_region, 0usize);
        let place = |constant: &&Constant| {
            let (offset, size) = (end.next_multiple_of(ALIGNMENT), constant.size());
            end = offset + size;
            Place { region, offset, size }
        };
        let places: Vec<_> = constants.iter().map(place).collect();
        let fill = || -> io::Result<_> {
            let mut file = os::shared_memory(end)?;
            for (constant, place) in constants.iter().zip(&places) {
                file.seek(SeekFrom::Start(place.offset as u64))?;
                file.write_all(
                    constant.load().map_err(io::Error::other)?.bytes().map_err(io::Error::other)?,
                )?;
            }
            Ok(file)
        };
        let file = fill().map_err(|error| super::process::no_memory(end, &error))?;
        self.next_region += 1;
        process
            .begin(Call::new("taking weights"))?
            .give(&Request::ShareWeights { region }, &file)?;
        self.places.extend(constants.iter().map(|constant| constant.id()).zip(places));
        self.regions.insert(region, SharedFile { holders: Arc::default(), was_used: true });
        Ok(())
    }

    fn forget(&mut self, process: &Process, mut may_go: impl FnMut(&mut SharedFile) -> bool) {
        let goes = |_: &u64, region: &mut SharedFile| {
            may_go(region) && Arc::strong_count(&region.holders) == 1
        };
        let gone: Vec<_> = self.regions.extract_if(goes).map(|(region, _)| region).collect();
        if !gone.is_empty() {
            self.places.retain(|_, place| self.regions.contains_key(&place.region));
            drop(process.tell("freeing weights", &Request::ForgetWeights(gone)));
        }
    }
}
