//! Orders the steps, and takes each tensor to its readers: directly, by import or by copy. It waits
//! for a submitted part only once that part's outputs are needed.
//!
//! A tensor's *home* is where its producer writes it. A *replica* is where one domain reads it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tenon_abi::{TENON_SOURCE_FILE_DESCRIPTOR, TENON_SOURCE_HOST_POINTER};
use tenon_graph::{Graph, TensorId};
use tenon_plugin::Capabilities;

use super::ports::{self, Update};
use super::views::Views;
use super::{
    Domain, Location, Port, Region, RegionSource, Schedule, Sharing, Slot, SlotSource, Step, Task,
    Twin,
};
use crate::backend::Workload;
use crate::place::{Part, Placement};
use crate::{Edge, EdgeStrategy};

/// A tensor's location in one domain, and how the tensor got there.
type Replica = (Location, EdgeStrategy);

struct Router<'a> {
    graph: &'a Graph,
    workloads: &'a [Arc<Workload>],
    views: &'a Views,
    schedule: Schedule,
    /// By tensor: the parts that read it.
    readers: Vec<Vec<usize>>,
    containers: HashSet<TensorId>,
    /// The region assigned to each tensor so far. The tensor may not have been written there yet.
    regions: HashMap<TensorId, usize>,
    replicas: HashMap<(TensorId, Domain), Replica>,
    /// The parts that have been submitted and not waited for.
    pending: Vec<usize>,
    /// By tensor: the parts that write its bytes. A view passes on the writers of its inputs.
    writers: Vec<Vec<usize>>,
    updates: Vec<Update>,
}

/// With `is_observed`, each part is waited for at once and no port replaces a slot, so that the
/// `on_tensor` callback can read every tensor.
pub(super) fn route(
    placement: &Placement,
    workloads: &[Arc<Workload>],
    views: &Views,
    is_observed: bool,
) -> Schedule {
    let Placement { graph, parts, .. } = placement;
    let mut readers = vec![Vec::new(); graph.operands().len()];
    for (index, part) in parts.iter().enumerate() {
        part.inputs.iter().for_each(|input| readers[input.index()].push(index));
    }
    let mut router = Router {
        graph,
        workloads,
        views,
        schedule: Schedule::default(),
        readers,
        containers: views.containers().collect(),
        regions: HashMap::new(),
        replicas: HashMap::new(),
        pending: Vec::new(),
        writers: vec![Vec::new(); graph.operands().len()],
        updates: Vec::new(),
    };
    router.open_ports();
    for (index, part) in parts.iter().enumerate() {
        router.add_part(index, part);
        if is_observed {
            router.wait_for(index);
        }
    }
    router.deliver_outputs();
    let Router { mut schedule, replicas, updates, .. } = router;
    if !is_observed {
        let home = |tensor| {
            let (location, _) = replicas.get(&(tensor, views.home(tensor)))?;
            (views.root(tensor).0 == tensor).then_some(*location)
        };
        ports::find_replaceable_slots(&mut schedule, graph.inputs().len(), home);
    }
    ports::pair_updates(&mut schedule, graph, &updates);
    schedule
}

impl<'a> Router<'a> {
    fn capabilities(&self, part: usize) -> &'a Capabilities {
        self.workloads[part].backend().capabilities()
    }

    fn size(&self, tensor: TensorId) -> usize {
        self.graph.info(tensor).byte_size()
    }

    /// Adds a region for each port. Where possible, the tensor lives directly in that region.
    fn open_ports(&mut self) {
        let inputs = self.graph.inputs().iter().map(|&input| (input, input));
        let outputs = self.graph.outputs().iter().map(|&output| match self.views.home(output) {
            None => (output, self.views.root(output).0),
            Some(_) => (output, output),
        });
        for (tensor, holder) in inputs.chain(outputs) {
            let region = self.add_region(RegionSource::Port, self.size(tensor));
            if self.size(holder) == self.size(tensor)
                && self.graph.operand(holder).constant.is_none()
            {
                self.regions.entry(holder).or_insert(region);
            }
            self.schedule.ports.push(Port { region, ..Port::default() });
        }
    }

    fn add_part(&mut self, index: usize, part: &Part) {
        let mut writers: Vec<_> =
            part.inputs.iter().flat_map(|input| &self.writers[input.index()]).copied().collect();
        writers.sort_unstable();
        writers.dedup();
        for output in &part.outputs {
            self.writers[output.index()] =
                if self.views.is_view[index] { writers.clone() } else { vec![index] };
        }
        if self.views.is_view[index] {
            for &input in &part.inputs {
                self.add_edge(input, Some(index), EdgeStrategy::Direct);
            }
            return self.schedule.tasks.push(None);
        }
        let mut buffers = Vec::new();
        let updated = updates_in_place(part);
        for &input in &part.inputs {
            if let Some(&output) = updated.get(&input) {
                buffers.push((self.prefill(input, output, index), 0));
                continue;
            }
            let (location, strategy) = self.fetch(input, Some(index));
            let strategy = strategy.max(self.cost_of_padding(location, index));
            self.add_edge(input, Some(index), strategy);
            buffers.push((location, self.size(input)));
        }
        for &output in &part.outputs {
            buffers.push((self.home(output), self.size(output)));
        }
        for &(location, _) in &buffers {
            self.require_alignment(location, index);
        }
        let scratch = self.add_region(RegionSource::Arena, self.workloads[index].scratch_size);
        self.schedule.regions[scratch].owner = Some(index);
        let fences = writers.into_iter().filter(|writer| self.pending.contains(writer)).collect();
        let task = Task { buffers, input_count: part.inputs.len(), scratch, fences };
        self.schedule.tasks.push(Some(task));
        if self.capabilities(index).queues {
            self.pending.push(index);
            self.add_step(Step::Submit(index));
        } else {
            self.add_step(Step::Run(index));
        }
    }

    /// Puts `data` where the part `reader` will update it to `output`. Returns the place of the
    /// part's empty input.
    fn prefill(&mut self, data: TensorId, output: TensorId, reader: usize) -> Location {
        let ((from, _), to) = (self.fetch(data, None), self.home(output));
        let port = self.input_port(data, from);
        self.updates.extend(port.map(|port| Update { port, output, home: to }));
        self.add_step(Step::Transfer { tensor: data, from, to, skip_if: port.map(Sharing::Port) });
        self.add_edge(data, Some(reader), EdgeStrategy::Direct);
        Location::Host { region: self.add_region(RegionSource::Empty, 0), offset: 0 }
    }

    /// The port of `tensor`, which lies at `location`, if it is an input.
    fn input_port(&self, tensor: TensorId, location: Location) -> Option<usize> {
        let Location::Host { region, .. } = location else { return None };
        (self.graph.inputs().get(region) == Some(&tensor)).then_some(region)
    }

    fn deliver_outputs(&mut self) {
        for (index, &tensor) in self.graph.outputs().iter().enumerate() {
            let port = self.schedule.ports[self.graph.inputs().len() + index].region;
            let (from, mut strategy) = self.fetch(tensor, None);
            if !matches!(from, Location::Host { region, .. } if region == port) {
                let to = Location::Host { region: port, offset: 0 };
                let twin = self.input_port(tensor, from).map(Twin::Repeats);
                let skip_if = twin.map(|_| Sharing::Port(port));
                self.schedule.ports[port].twin = twin;
                self.add_step(Step::Transfer { tensor, from, to, skip_if });
                strategy = EdgeStrategy::Copy;
            }
            let padding =
                self.views.producers[tensor.index()].map(|part| self.cost_of_padding(from, part));
            self.add_edge(tensor, None, strategy.max(padding.unwrap_or(strategy)));
        }
        self.pending.clone().into_iter().for_each(|part| self.wait_for(part));
    }

    fn can_fence(&self, writer: usize, reader: usize) -> bool {
        Arc::ptr_eq(&self.workloads[writer].network, &self.workloads[reader].network)
            && self.capabilities(reader).queues
            && self.capabilities(reader).fences
    }

    fn wait_for(&mut self, part: usize) {
        if let Some(position) = self.pending.iter().position(|&pending| pending == part) {
            self.pending.remove(position);
            // The part's fences finish before it does. Wait for them first, so that the error
            // reported is the first failure and not a consequence.
            let fences = self.schedule.tasks[part].iter().flat_map(|task| task.fences.clone());
            Vec::from_iter(fences).into_iter().for_each(|fence| self.wait_for(fence));
            self.add_step(Step::Wait(part));
        }
    }

    /// Gives host memory the alignment and padding that the backend of `part` needs.
    fn require_alignment(&mut self, location: Location, part: usize) {
        if let Location::Host { region, .. } = location {
            let (needs, region) = (self.capabilities(part), &mut self.schedule.regions[region]);
            region.alignment = region.alignment.max(needs.alignment as usize);
            region.over_read = region.over_read.max(needs.over_read as usize);
            region.owner.get_or_insert(part);
        }
    }

    /// A backend that reads past a tensor's end needs a copy of a port, because the caller's buffer
    /// may have no padding.
    fn cost_of_padding(&self, location: Location, part: usize) -> EdgeStrategy {
        let is_port =
            matches!(location, Location::Host { region, .. } if region < self.schedule.ports.len());
        if is_port && self.capabilities(part).over_read > 0 {
            EdgeStrategy::Copy
        } else {
            EdgeStrategy::Direct
        }
    }

    fn region_of(&mut self, tensor: TensorId) -> usize {
        if let Some(&region) = self.regions.get(&tensor) {
            return region;
        }
        let source = self
            .graph
            .operand(tensor)
            .constant
            .clone()
            .map_or(RegionSource::Arena, RegionSource::Constant);
        let region = self.add_region(source, self.size(tensor));
        *self.regions.entry(tensor).or_insert(region)
    }

    fn add_region(&mut self, source: RegionSource, size: usize) -> usize {
        let region = Region {
            source,
            size,
            alignment: 1,
            over_read: 0,
            block: None,
            owner: None,
            steps: None,
            uses: 0,
        };
        self.schedule.regions.push(region);
        self.schedule.regions.len() - 1
    }

    fn add_slot(&mut self, part: usize, tensor: TensorId, source: SlotSource) -> usize {
        self.schedule.slots.push(Slot { part, tensor, source });
        self.schedule.slots.len() - 1
    }

    fn add_edge(&mut self, tensor: TensorId, to: Option<usize>, strategy: EdgeStrategy) {
        self.schedule.edges.push(Edge {
            tensor,
            from: self.views.producers[tensor.index()],
            to,
            strategy,
        });
    }

    /// Adds a step, and extends the lifetime of each region that the step uses.
    fn add_step(&mut self, step: Step) {
        let Schedule { steps, tasks, regions, slots, .. } = &mut self.schedule;
        let now = steps.len();
        let mut touch = |location: Location| {
            let region = match location {
                Location::Host { region, .. } => &mut regions[region],
                Location::Slot(slot) => match slots[slot].source {
                    SlotSource::Host { region, .. } => &mut regions[region],
                    _ => return,
                },
            };
            region.steps = Some(region.steps.as_ref().map_or(now, |steps| *steps.start())..=now);
            region.uses += 1;
        };
        match step {
            Step::Transfer { from, to, .. } => [from, to].into_iter().for_each(touch),
            Step::Run(part) | Step::Submit(part) | Step::Wait(part) => {
                if let Some(task) = &tasks[part] {
                    task.buffers.iter().for_each(|&(location, _)| touch(location));
                    touch(Location::Host { region: task.scratch, offset: 0 });
                }
            }
        }
        steps.push(step);
    }

    /// Where `tensor` is written.
    fn home(&mut self, tensor: TensorId) -> Location {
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
    fn fetch(&mut self, tensor: TensorId, reader: Option<usize>) -> Replica {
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

/// The output that each input of `part` becomes, for those that it updates in place.
fn updates_in_place(part: &Part) -> HashMap<TensorId, TensorId> {
    let own = part.graph.inputs().iter().chain(part.graph.outputs());
    let mut updates = part.graph.updates_in_place().peekable();
    if updates.peek().is_none() {
        return HashMap::new();
    }
    let outer: HashMap<_, _> = own.zip(part.inputs.iter().chain(&part.outputs)).collect();
    updates.map(|(data, output)| (*outer[&data], *outer[&output])).collect()
}

fn strategy_of(sharing: Option<Sharing>) -> EdgeStrategy {
    if sharing.is_some() { EdgeStrategy::Import } else { EdgeStrategy::Copy }
}
