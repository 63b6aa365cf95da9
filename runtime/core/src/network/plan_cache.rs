//! The traces that a network keeps, with their plans. The least recently used are evicted.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use foldhash::HashSet;
use tenon_graph::{Constant, Graph};

use super::traces::Trace;
use crate::load_options::PlanCacheLimits;
use crate::sync::lock;

/// This many are kept whatever their size.
const LEAST_TRACES: usize = 8;
/// A run searches the list, so it must stay short even if the plans are tiny.
const MOST_TRACES: usize = 512;

/// What a light plan holds for each layer and each tensor, in its graph and its workloads. These
/// are about what `CpuAcc` takes for a transformer.
const LAYER_BYTES: usize = 1024;
const TENSOR_BYTES: usize = 256;

pub(super) struct PlanCache {
    /// The most recently used first.
    entries: Mutex<Vec<Entry>>,
    limits: PlanCacheLimits,
}

struct Entry {
    trace: Arc<Trace>,
    /// An estimate of what evicting it would free. `None` if a backend's share is unknown.
    bytes: Option<u64>,
}

impl PlanCache {
    pub fn new(limits: PlanCacheLimits) -> Self {
        Self { entries: Mutex::default(), limits }
    }

    pub fn find(&self, suits: impl Fn(&Trace) -> bool) -> Option<Arc<Trace>> {
        let mut entries = lock(&self.entries);
        let position = entries.iter().position(|entry| suits(&entry.trace))?;
        entries[..=position].rotate_right(1);
        Some(entries[0].trace.clone())
    }

    /// Adds `trace` and returns it, or returns an equal trace that a concurrent run has just added.
    pub fn insert(&self, trace: Trace) -> Arc<Trace> {
        let previous = lock(&self.entries).first().map(|entry| entry.trace.clone());
        let bytes = own_bytes(&trace, previous.as_deref());
        let mut entries = lock(&self.entries);
        if let Some(twin) = entries.iter().find(|other| other.trace.is_way_of(&trace)) {
            let twin = twin.trace.clone();
            twin.kept.fetch_or(trace.kept.load(Ordering::Relaxed), Ordering::Relaxed);
            drop(entries);
            return twin;
        }
        let trace = Arc::new(trace);
        entries.insert(0, Entry { trace: trace.clone(), bytes });
        let (mut count, mut total) = (0, 0u64);
        let is_surplus = |entry: &mut Entry| {
            if entry.trace.kept.load(Ordering::Relaxed) {
                return false;
            }
            let with_it = total.saturating_add(entry.bytes.unwrap_or(0));
            let fits = entry.bytes.is_some() && with_it <= self.limits.bytes;
            let most = if fits { MOST_TRACES } else { LEAST_TRACES };
            let stays = count < self.limits.plans.unwrap_or(most);
            if stays {
                (count, total) = (count + 1, with_it);
            }
            !stays
        };
        let evicted: Vec<_> = entries.extract_if(.., is_surplus).collect();
        // Destroying workloads can be slow, and other runs are waiting for the list.
        drop(entries);
        drop(evicted);
        trace
    }

    pub fn all(&self) -> Vec<Arc<Trace>> {
        lock(&self.entries).iter().map(|entry| entry.trace.clone()).collect()
    }
}

/// The bytes that `trace` does not share with the trace before it. That leaves out the weights and
/// the common stages, and counts the masks and tables that belong to one shape.
fn own_bytes(trace: &Trace, previous: Option<&Trace>) -> Option<u64> {
    fn constants(graph: &Graph) -> impl Iterator<Item = &Constant> {
        graph.operands().iter().filter_map(|operand| operand.constant.as_ref())
    }

    let (mut stages, mut ids) = (HashSet::default(), HashSet::default());
    for stage in previous.iter().flat_map(|previous| previous.stages()) {
        if stages.insert(Arc::as_ptr(&stage.executable)) {
            ids.extend(constants(stage.executable.graph()).map(Constant::id));
        }
    }
    let mut bytes = trace.expectations(usize::MAX).map(<[u8]>::len).sum::<usize>();
    for stage in trace.stages() {
        if !stage.executable.is_light() {
            return None;
        }
        bytes += size_of_val(stage);
        if stages.insert(Arc::as_ptr(&stage.executable)) {
            let graph = stage.executable.graph();
            bytes += LAYER_BYTES * graph.layers().len() + TENSOR_BYTES * graph.operands().len();
            // The first trace brings in the weights, which all later ones share.
            let own = constants(graph).filter(|it| previous.is_some() && ids.insert(it.id()));
            bytes = own.fold(bytes, |sum, constant| sum.saturating_add(constant.size()));
        }
    }
    Some(bytes as u64)
}
