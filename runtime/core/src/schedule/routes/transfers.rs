//! Takes each tensor to its readers: directly, by import or by copy.
//!
//! A tensor's *home* is where its producer writes it. A *replica* is where one domain reads it.

use tenon_abi::{TENON_SOURCE_FILE_DESCRIPTOR, TENON_SOURCE_HOST_POINTER};
use tenon_graph::TensorId;

use super::Router;
use crate::EdgeStrategy;
use crate::schedule::{Location, RegionSource, Sharing, Slot, SlotSource, Step};

/// A tensor's location in one domain, and how the tensor got there.
pub(super) type Replica = (Location, EdgeStrategy);

impl Router<'_> {
    /// Where `tensor` is written.
    pub(super) fn home(&mut self, tensor: TensorId) -> Location {
        let domain = self.views.home(tensor);
        if let Some(&(location, _)) = self.replicas.get(&(tensor, domain)) {
            return location;
        }
        let location = match (
            self.views.root(tensor),
            self.views.producers[tensor.index()].filter(|_| domain.is_some()),
        ) {
            ((root, within), _) if root != tensor => match self.home(root) {
                Location::Host { region, offset } => {
                    Location::Host { region, offset: offset + within }
                }
                Location::Slot(slot) => {
                    let source = SlotSource::Within { slot, offset: within };
                    Location::Slot(self.add_slot(self.schedule.slots[slot].part, tensor, source))
                }
            },
            (_, None) => Location::Host { region: self.region_of(tensor), offset: 0 },
            (_, Some(producer)) => {
                let part = self.runner_in(producer);
                let source = if self.is_better_on_host(tensor, part) {
                    let region = self.region_of(tensor);
                    self.require_alignment(Location::Host { region, offset: 0 }, part);
                    SlotSource::Host { region, offset: 0 }
                } else {
                    SlotSource::Own
                };
                Location::Slot(self.add_slot(part, tensor, source))
            }
        };
        self.replicas.insert((tensor, domain), (location, EdgeStrategy::Direct));
        location
    }

    /// The latest part up to `part` that is in the same domain and is not a view. A view takes the
    /// domain of its inputs, so its own backend may be the wrong one to create a slot.
    fn runner_in(&self, part: usize) -> usize {
        let runs_there = |&other: &usize| {
            !self.views.is_view[other] && self.views.domains[other] == self.views.domains[part]
        };
        (0..=part).rfind(runs_there).unwrap_or(part)
    }

    /// Whether a device should write `tensor` to imported host memory, because some reader cannot
    /// share the device's own memory.
    fn is_better_on_host(&self, tensor: TensorId, producer: usize) -> bool {
        let is_out_of_reach = |&reader: &usize| match self.views.domains[reader] {
            domain if domain == self.views.domains[producer] => false,
            Some(_) => self.common_source(producer, reader).is_none(),
            None => !self.capabilities(producer).exports.host_pointer,
        };
        self.capabilities(producer).imports.host_pointer
            && !self.containers.contains(&tensor)
            && !self.regions.contains_key(&tensor)
            && self.readers[tensor.index()].iter().any(is_out_of_reach)
    }

    fn common_source(&self, exporter: usize, importer: usize) -> Option<u32> {
        let (gives, takes) =
            (self.capabilities(exporter).exports, self.capabilities(importer).imports);
        let descriptor = (gives.file_descriptor && takes.file_descriptor)
            .then_some(TENON_SOURCE_FILE_DESCRIPTOR);
        descriptor
            .or((gives.host_pointer && takes.host_pointer).then_some(TENON_SOURCE_HOST_POINTER))
    }

    /// Brings `tensor` to the domain of `reader`, or to the host.
    pub(super) fn fetch(&mut self, tensor: TensorId, reader: Option<usize>) -> Replica {
        for writer in self.writers[tensor.index()].clone() {
            if !reader.is_some_and(|reader| self.can_fence(writer, reader)) {
                self.wait_for(writer);
            }
        }
        let (home, domain) = (self.home(tensor), reader.and_then(|part| self.views.domains[part]));
        if let Some(&replica) = self.replicas.get(&(tensor, domain)) {
            return replica;
        }
        let replica = match (reader.filter(|_| domain.is_some()), home) {
            (None, Location::Slot(slot)) => self.download(tensor, slot),
            (None, host) => (host, EdgeStrategy::Direct),
            (Some(reader), home) => {
                self.share(tensor, home, reader).unwrap_or_else(|| self.upload(tensor, reader))
            }
        };
        self.replicas.insert((tensor, domain), replica);
        replica
    }

    fn download(&mut self, tensor: TensorId, slot: usize) -> Replica {
        let (region, Slot { part, source, .. }) =
            (self.region_of(tensor), self.schedule.slots[slot]);
        let held = &mut self.schedule.regions[region];
        let skip_if = match (source, &held.source) {
            (SlotSource::Host { .. }, _) => Some(Sharing::Slot(slot)),
            (_, RegionSource::Arena)
                if self.workloads[part].backend().capabilities().exports.host_pointer =>
            {
                held.source = RegionSource::Export(slot);
                Some(Sharing::Region(region))
            }
            _ => None,
        };
        let to = Location::Host { region, offset: 0 };
        self.add_step(Step::Transfer { tensor, from: Location::Slot(slot), to, skip_if });
        (to, strategy_of(skip_if))
    }

    fn upload(&mut self, tensor: TensorId, reader: usize) -> Replica {
        let (from, so_far) = self.fetch(tensor, None);
        // A slot imports its memory once, and only arena memory keeps its address between runs.
        let source = match from {
            Location::Host { region, offset }
                if matches!(self.schedule.regions[region].source, RegionSource::Arena)
                    && self.capabilities(reader).imports.host_pointer
                    && offset
                        .is_multiple_of(self.capabilities(reader).alignment.max(1) as usize) =>
            {
                self.require_alignment(from, reader);
                SlotSource::Host { region, offset }
            }
            _ => SlotSource::Own,
        };
        let slot = self.add_slot(reader, tensor, source);
        let skip_if = matches!(source, SlotSource::Host { .. }).then_some(Sharing::Slot(slot));
        self.add_step(Step::Transfer { tensor, from, to: Location::Slot(slot), skip_if });
        (Location::Slot(slot), strategy_of(skip_if).max(so_far))
    }

    /// Shares a slot between two devices, if one exports what the other imports. Should sharing
    /// fail when the slot is created, the tensor is copied through host memory.
    fn share(&mut self, tensor: TensorId, home: Location, reader: usize) -> Option<Replica> {
        let Location::Slot(original) = home else { return None };
        let Slot { part, source: held, .. } = self.schedule.slots[original];
        let source = self
            .common_source(part, reader)
            .filter(|_| !matches!(held, SlotSource::Host { .. }))?;
        let slot = self.add_slot(reader, tensor, SlotSource::Shared { slot: original, source });
        let detour = Location::Host {
            region: self.add_region(RegionSource::Arena, self.size(tensor)),
            offset: 0,
        };
        for (from, to) in [(home, detour), (detour, Location::Slot(slot))] {
            self.add_step(Step::Transfer { tensor, from, to, skip_if: Some(Sharing::Slot(slot)) });
        }
        Some((Location::Slot(slot), EdgeStrategy::Import))
    }
}

fn strategy_of(sharing: Option<Sharing>) -> EdgeStrategy {
    if sharing.is_some() { EdgeStrategy::Import } else { EdgeStrategy::Copy }
}
