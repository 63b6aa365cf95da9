//! The traces that a network keeps, with their plans. The least recently used are evicted.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::traces::Trace;
use crate::sync::lock;

pub(super) struct PlanCache {
    /// The most recently used first.
    list: Mutex<Vec<Arc<Trace>>>,
    capacity: usize,
}

impl PlanCache {
    pub fn new(capacity: usize) -> Self {
        Self { list: Mutex::default(), capacity }
    }

    pub fn find(&self, suits: impl Fn(&Trace) -> bool) -> Option<Arc<Trace>> {
        let mut list = lock(&self.list);
        let position = list.iter().position(|trace| suits(trace))?;
        list[..=position].rotate_right(1);
        Some(list[0].clone())
    }

    /// Adds `trace` and returns it, or returns an equal trace that a concurrent run has just added.
    pub fn insert(&self, trace: Trace) -> Arc<Trace> {
        let (mut list, mut seen) = (lock(&self.list), 0);
        if let Some(twin) = list.iter().find(|other| other.is_way_of(&trace)).cloned() {
            twin.kept.fetch_or(trace.kept.load(Ordering::Relaxed), Ordering::Relaxed);
            drop(list);
            return twin;
        }
        let trace = Arc::new(trace);
        list.insert(0, trace.clone());
        let is_surplus = |trace: &mut Arc<Trace>| {
            let is_evictable = !trace.kept.load(Ordering::Relaxed);
            seen += usize::from(is_evictable);
            is_evictable && seen > self.capacity
        };
        let evicted: Vec<_> = list.extract_if(.., is_surplus).collect();
        // Destroying workloads can be slow, and other runs are waiting for the list.
        drop(list);
        drop(evicted);
        trace
    }

    pub fn all(&self) -> Vec<Arc<Trace>> {
        lock(&self.list).clone()
    }
}
