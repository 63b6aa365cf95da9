//! How a caller's tensor can spare a port its copy: as a handle, or by serving two ports at once.
//!
//! The ports' regions are made first, so a port has the index of its region.

use std::collections::{HashMap, HashSet};

use tenon_graph::{Graph, TensorId};

use super::{Location, Schedule, Sharing, Slot, SlotSource, Step};

#[derive(Default)]
pub(crate) struct Port {
    pub region: usize,
    /// The slot in which a device reads or writes the tensor, if a session's handle can replace it.
    pub slot: Option<usize>,
    /// Whether the region is needed even when the slot is replaced.
    pub is_used_on_host: bool,
    /// Whether a registered buffer can replace the slot too, since nothing else is copied to or from it.
    pub takes_imports: bool,
    pub twin: Option<Twin>,
}

/// Another port that may be bound to the same state.
#[derive(Clone, Copy)]
pub(crate) enum Twin {
    /// This input is updated in place, and becomes that output.
    UpdatedInto(usize),
    /// This output is that input, updated in place.
    Updates(usize),
    /// This output is that input, as it is.
    Repeats(usize),
}

/// An input that a part updates in place.
pub(super) struct Update {
    pub port: usize,
    pub output: TensorId,
    /// Where the part writes.
    pub home: Location,
}

/// `home` gives where a tensor is written, unless it is a view of another.
pub(super) fn find_replaceable_slots(
    schedule: &mut Schedule,
    input_count: usize,
    home: impl Fn(TensorId) -> Option<Location>,
) {
    let Schedule { steps, regions, slots, ports, .. } = schedule;
    let lender = |slot: &Slot| match slot.source {
        SlotSource::Shared { slot, .. } | SlotSource::Within { slot, .. } => Some(slot),
        _ => None,
    };
    let mut taken: HashSet<_> = slots.iter().filter_map(lender).collect();
    let mut copies = vec![0; slots.len()];
    for step in &*steps {
        if let Step::Transfer { from: Location::Slot(slot), .. }
        | Step::Transfer { to: Location::Slot(slot), .. } = step
        {
            copies[*slot] += 1;
        }
    }
    // Backwards, so that of two outputs with one tensor the later gets the slot: states come last.
    for step in steps.iter_mut().rev() {
        let Step::Transfer { tensor, from, to, skip_if: skip_if @ None } = step else { continue };
        let (index, slot, is_direct) = match (*from, *to, home(*tensor)) {
            (Location::Host { region, .. }, Location::Slot(slot), Some(_))
                if region < input_count =>
            {
                (region, slot, true)
            }
            (from, Location::Host { region, .. }, Some(Location::Slot(slot)))
                if region < ports.len() =>
            {
                (region, slot, matches!(from, Location::Slot(_)))
            }
            _ => continue,
        };
        let port = &mut ports[index];
        if port.slot.is_none()
            && matches!(slots[slot].source, SlotSource::Own)
            && taken.insert(slot)
        {
            (port.slot, port.is_used_on_host) = (Some(slot), regions[index].uses > 1);
            port.takes_imports = is_direct && !port.is_used_on_host && copies[slot] == 1;
            if index < input_count || !port.is_used_on_host {
                *skip_if = Some(Sharing::Port(index));
            }
        }
    }
}

/// Makes twins of each input and the output in whose own memory it is updated.
pub(super) fn pair_updates(schedule: &mut Schedule, graph: &Graph, updates: &[Update]) {
    if updates.is_empty() {
        return;
    }
    let outputs: HashMap<_, _> = graph.outputs().iter().zip(graph.inputs().len()..).collect();
    for &Update { port: input, output, home } in updates {
        let is_home = |&port: &usize| match home {
            Location::Host { region, .. } => region == port,
            Location::Slot(slot) => schedule.ports[port].slot == Some(slot),
        };
        if let Some(output) = outputs.get(&output).copied().filter(is_home) {
            schedule.ports[input].twin = Some(Twin::UpdatedInto(output));
            schedule.ports[output].twin = Some(Twin::Updates(input));
        }
    }
}
