//! A network's packed weights, which all of its plans share.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytemuck::Pod;
use tenon_plugin::Result;
use tenon_plugin::graph::{DataType, Quantization};

use crate::machine::{Allocation, Machine};
use crate::memory::{elements, elements_mut};
use crate::slabs::Slabs;
use crate::weights::{View, Weights};

/// How many derived tables a packing remembers. Each layer that shares it may have its own.
const MAX_DERIVED: usize = 16;

/// Weights in the order in which a kernel reads them.
pub struct Packed {
    memory: Allocation,
    /// Tables that steps have derived from these weights, for as long as a step holds them.
    derived: Mutex<Vec<Weak<dyn Any + Send + Sync>>>,
}

impl Packed {
    pub fn words<T: Pod>(&self) -> &[T] {
        elements(&self.memory)
    }

    /// A table that another plan has derived from these weights and that `suits`, or a new one.
    pub fn derived<T: Any + Send + Sync>(
        &self,
        suits: impl Fn(&T) -> bool,
        derive: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let mut tables = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        let mut alive = tables.iter().filter_map(|table| table.upgrade()?.downcast().ok());
        if let Some(table) = alive.find(|table: &Arc<T>| suits(table)) {
            return Ok(table);
        }
        let table = Arc::new(derive()?);
        tables.truncate(MAX_DERIVED - 1);
        tables.insert(0, Arc::<T>::downgrade(&table));
        Ok(table)
    }
}

/// All that a packing depends on, besides the constant's bytes.
#[derive(PartialEq)]
struct Key {
    data_type: DataType,
    quantization: Option<Quantization>,
    view: View,
    name: &'static str,
    layout: Vec<usize>,
}

type Forms = Vec<(Key, Weak<Packed>)>;

/// By the id of the constant.
type Packings = HashMap<u64, Forms>;

/// Packs each constant once for each form in which it is needed.
///
/// A packing lasts as long as a step holds it. Weights may be computed from an input's shape, so
/// keeping them all would let a network grow with every new shape.
#[derive(Default)]
pub struct WeightCache {
    packings: Mutex<Packings>,
    slabs: Slabs,
}

impl WeightCache {
    /// The packed weights. On a miss it loads the weights, and `pack` fills `words` zeroed words.
    /// The `key` must distinguish all the ways in which `pack` may arrange the weights.
    pub fn get<T: Pod>(
        &self,
        machine: &Machine,
        weights: &Weights,
        key: (&'static str, &[usize]),
        words: usize,
        pack: impl FnOnce(&Weights, &mut [T]),
    ) -> Result<Arc<Packed>> {
        self.get_or_make(weights, key, || {
            // Allocate first, so that the host can refuse the memory before the weights are expanded.
            let mut memory = self.allocate(machine, words.saturating_mul(size_of::<T>()))?;
            let loaded = Weights { data: weights.data.load()?, ..weights.clone() };
            pack(&loaded, elements_mut(&mut memory));
            Ok(memory)
        })
    }

    /// Memory for a packing.
    pub fn allocate(&self, machine: &Machine, size: usize) -> Result<Allocation> {
        self.slabs.allocate(machine, size)
    }

    /// Like [`get`](Self::get), for a packing whose size is known only once the weights are read.
    pub fn get_or_make(
        &self,
        weights: &Weights,
        (name, layout): (&'static str, &[usize]),
        make: impl FnOnce() -> Result<Allocation>,
    ) -> Result<Arc<Packed>> {
        let form = Key {
            data_type: weights.info.data_type(),
            quantization: weights.info.quantization().cloned(),
            view: weights.view.clone(),
            name,
            layout: layout.to_vec(),
        };
        if let Some(packed) = self.with_forms(weights, |forms| find(forms, &form)) {
            return Ok(packed);
        }
        // No lock is held here. If two plans race, the first packing to finish serves both.
        let memory = make()?;
        Ok(self.with_forms(weights, |forms| {
            find(forms, &form).unwrap_or_else(|| {
                let packed = Arc::new(Packed { memory, derived: Mutex::default() });
                forms.push((form, Arc::downgrade(&packed)));
                packed
            })
        }))
    }

    fn with_forms<R>(&self, weights: &Weights, action: impl FnOnce(&mut Forms) -> R) -> R {
        let mut packings = self.packings.lock().unwrap_or_else(PoisonError::into_inner);
        if packings.len() == packings.capacity() {
            packings.retain(|_, forms| forms.iter().any(|(_, packed)| packed.strong_count() > 0));
            // Doubling the capacity amortizes the cost of these sweeps.
            let left = packings.len();
            packings.reserve(left);
        }
        let forms = packings.entry(weights.data.id()).or_default();
        forms.retain(|(_, packed)| packed.strong_count() > 0);
        action(forms)
    }
}

fn find(forms: &Forms, form: &Key) -> Option<Arc<Packed>> {
    forms.iter().find(|it| it.0 == *form).and_then(|it| it.1.upgrade())
}

#[cfg(test)]
mod tests {
    use tenon_plugin::graph::Tensor;

    use super::*;
    use crate::machine::Caches;
    use crate::testing::{Threads, isas};

    #[test]
    fn a_packing_is_shared_while_it_is_held_and_no_longer() {
        let machine = Machine::new(isas().remove(0).1, Caches::detect(), Box::new(Threads(1)));
        let fresh = || {
            let tensor = Tensor::from_slice([1, 1], &[0f32]).unwrap();
            Weights { info: tensor.info().clone(), data: tensor.into(), view: View::Rows }
        };
        let cache = WeightCache::default();
        let get = |weights: &Weights, layout: usize, mark: u8| {
            cache.get(&machine, weights, ("", &[layout]), 1, |_, bytes| bytes[0] = mark).unwrap()
        };
        let weights = fresh();
        let held = get(&weights, 0, 1);
        assert_eq!(get(&weights, 1, 2).words::<u8>(), [2]);
        assert_eq!(get(&weights, 1, 3).words::<u8>(), [3]);
        (0..1000).for_each(|_| drop(get(&fresh(), 0, 4)));
        assert!(Arc::ptr_eq(&held, &get(&weights, 0, 5)));
        assert!(cache.packings.lock().unwrap().len() < 16);
    }
}
