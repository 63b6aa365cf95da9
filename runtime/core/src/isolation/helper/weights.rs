//! The constants that the host has shared. The plugin reads them where they lie.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use memmap2::Mmap;
use tenon_graph::{Constant, Graph};

use crate::backend::Outcome;
use crate::compile::Omissions;
use crate::isolation::graphs::{Place, SentGraph};
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Weights(Mutex<HashMap<u64, Arc<Mmap>>>);

/// A constant that the plugin has retained keeps its region mapped.
struct Slice(Arc<Mmap>, Range<usize>);

impl AsRef<[u8]> for Slice {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl Weights {
    pub fn add(&self, region: u64, file: &File) -> io::Result<()> {
        // SAFETY: the host has finished writing it, and closes it.
        let mapping = unsafe { Mmap::map(file) }?;
        lock(&self.0).insert(region, Arc::new(mapping));
        Ok(())
    }

    pub fn forget(&self, regions: &[u64]) {
        regions.iter().for_each(|region| drop(lock(&self.0).remove(region)));
    }

    pub fn restore(&self, graph: &SentGraph) -> Outcome<Graph> {
        self.restore_noting(graph, &mut Omissions::default())
    }

    /// `withheld` makes the constants that came without data.
    pub fn restore_noting(&self, graph: &SentGraph, withheld: &mut Omissions) -> Outcome<Graph> {
        Ok(graph.restore_noting(withheld, |id, Place { region, offset, size }| {
            let mapping = lock(&self.0).get(&region)?.clone();
            let range = offset..offset.checked_add(size).filter(|&end| end <= mapping.len())?;
            Some(Constant::with_id(id, Arc::new(Slice(mapping, range))))
        })?)
    }
}
