//! Where one run's time went.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tenon::{EventKind, ProfileEvent};

use super::table::Table;
use super::text::milliseconds;

#[derive(Default, Clone, Copy)]
struct Sum {
    count: usize,
    time: Duration,
}

impl Sum {
    fn add(&mut self, event: &ProfileEvent) {
        self.count += 1;
        self.time += event.duration;
    }
}

/// Tables by layer, by kind of step and by backend, and a line on the `planning` that came before.
pub fn tables(events: &[ProfileEvent], planning: Duration) -> Vec<String> {
    let is_outermost =
        |it: &&ProfileEvent| matches!(it.kind, EventKind::Subgraph | EventKind::Copy);
    let total: Duration = events.iter().filter(is_outermost).map(|event| event.duration).sum();
    let share = |time: Duration| {
        format!("{:.1}%", 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1))))
    };
    let tables = [by_layer(events, &share), by_kind(events, &share), by_backend(events, &share)];
    let planning = format!("Planning, with packing the weights: {}\n", milliseconds(planning));
    tables.into_iter().flatten().chain([planning]).collect()
}

/// The backend that an event is counted for. A copy within host memory has none.
pub fn owner(event: &ProfileEvent) -> &str {
    if event.backend.is_empty() { "host" } else { &event.backend }
}

type Share<'a> = &'a dyn Fn(Duration) -> String;

/// The layers and copies, with what to call their kind.
fn steps(events: &[ProfileEvent]) -> impl Iterator<Item = (&ProfileEvent, &str)> {
    events.iter().filter_map(|event| match event.kind {
        EventKind::Layer => Some((event, &*event.detail)),
        EventKind::Copy => Some((event, "copy")),
        _ => None,
    })
}

fn by_layer(events: &[ProfileEvent], share: Share) -> Option<String> {
    let mut table = Table::new(["Time", "Share", "Backend", "Kind", "Layer"]).numbers([0, 1]);
    for (event @ ProfileEvent { duration, name, .. }, kind) in steps(events) {
        table.row([&milliseconds(*duration), &share(*duration), &owner(event), &kind, name]);
    }
    table.unless_empty()
}

fn by_kind(events: &[ProfileEvent], share: Share) -> Option<String> {
    let mut sums: BTreeMap<(&str, &str), Sum> = BTreeMap::new();
    for (event, kind) in steps(events) {
        sums.entry((owner(event), kind)).or_default().add(event);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, sum)| Reverse(sum.time));
    let mut table = Table::new(["Time", "Share", "Backend", "Kind", "Count"]).numbers([0, 1, 4]);
    for ((backend, kind), Sum { count, time }) in sums {
        table.row([&milliseconds(time), &share(time), &backend, &kind, &count]);
    }
    table.unless_empty()
}

fn by_backend(events: &[ProfileEvent], share: Share) -> Option<String> {
    let mut sums: BTreeMap<&str, (Sum, Sum)> = BTreeMap::new();
    for event in events.iter().filter(|event| event.kind != EventKind::Planning) {
        let (subgraphs, copies) = sums.entry(owner(event)).or_default();
        match event.kind {
            EventKind::Subgraph => subgraphs.add(event),
            EventKind::Copy => copies.add(event),
            _ => {}
        }
    }
    let header = ["Time", "Share", "Backend", "Subgraphs", "Copies", "Copying"];
    let mut table = Table::new(header).numbers([0, 1, 3, 4, 5]);
    for (backend, (subgraphs, copies)) in sums {
        let (time, copying) = (subgraphs.time + copies.time, milliseconds(copies.time));
        let (share, time) = (share(time), milliseconds(time));
        table.row([&time, &share, &backend, &subgraphs.count, &copies.count, &copying]);
    }
    table.unless_empty()
}
