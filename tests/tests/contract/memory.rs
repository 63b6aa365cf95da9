//! Memory strategies and allocators.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::test_runner::{Config, RngSeed};
use tenon::graph::layers::UnaryFunction;
use tenon::{Error, GreedyPacking, MemoryBlock, MemoryStrategy, Model, NoReuse, Selector, Tensor};

use crate::code;
use crate::flat::Field::Ints;
use crate::graphs::{CHAIN_OUTPUT, answer, assert_mentions, build, chain, input};
use crate::rig::{Rig, on};
use crate::writer::{File, Subgraph, builtin, float};

#[test]
fn a_long_chain_needs_room_for_two_tensors() {
    let graph = || {
        build(|b, x| (0..100).try_fold(x, |x, _| b.add(UnaryFunction::Neg, &[x])).map(|y| vec![y]))
    };
    let runtime = Rig::new("").runtime();
    let planned =
        |options| runtime.load_with(graph(), &options).unwrap().plan().unwrap().memory().planned;
    // Blocks are rounded up to 64 bytes, and the sequence keeps one for its list of buffers.
    assert_eq!(planned(on(&["CpuRef"])), (2 + 1) * 64);
    assert_eq!(planned(on(&["CpuRef"]).memory_strategy(NoReuse)), (99 + 1) * 64);
}

struct Fixed(fn(&[MemoryBlock]) -> Vec<usize>);

impl MemoryStrategy for Fixed {
    fn offsets(&self, blocks: &[MemoryBlock]) -> Vec<usize> {
        self.0(blocks)
    }
}

#[test]
fn a_wrong_strategy_is_caught() {
    let runtime = Rig::new("").runtime();
    for (strategy, reason) in [
        (Fixed(|blocks| vec![0; blocks.len()]), "overlap"),
        (Fixed(|blocks| (0..blocks.len()).map(|i| i * 1001).collect()), "no multiple of 64"),
        (Fixed(|_| Vec::new()), "0 offsets"),
    ] {
        let error =
            runtime.load_with(chain(), &on(&["CpuRef"]).memory_strategy(strategy)).unwrap_err();
        assert_mentions(error, &["the memory strategy is wrong", reason]);
    }
}

proptest::proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn greedy_packing_keeps_living_blocks_apart(blocks in proptest::collection::vec((0..40usize, 0..60usize, 0..40usize), 0..50)) {
        let block = |&(size, first, length): &(usize, usize, usize)| MemoryBlock::new(size * 64, first..=first + length);
        let blocks: Vec<_> = blocks.iter().map(block).collect();
        let offsets = GreedyPacking.offsets(&blocks);
        for step in 0..100 {
            let alive = blocks.iter().zip(&offsets).filter(|(block, _)| block.size > 0 && block.steps.contains(&step));
            let mut spans: Vec<_> = alive.map(|(block, &start)| (start, start + block.size)).collect();
            spans.sort_unstable();
            proptest::prop_assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0));
        }
    }
}

struct Metered {
    held: AtomicUsize,
    limit: usize,
}

// SAFETY: it passes everything on to the system's allocator, or refuses.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.held.load(Ordering::Relaxed) + layout.size() > self.limit {
            return std::ptr::null_mut();
        }
        self.held.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        self.held.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(data, layout) }
    }
}

#[test]
fn a_backends_memory_comes_from_its_own_allocator() {
    let (rig, meter) = (Rig::new(""), Arc::new(Metered { held: 0.into(), limit: usize::MAX }));
    let held = || meter.held.load(Ordering::Relaxed);
    let runtime = rig.builder().allocator("MockA", meter.clone()).build().unwrap();
    answer(&runtime.load_with(chain(), &on(&["MockB", "CpuRef"])).unwrap());
    assert_eq!(held(), 0);

    let network = runtime
        .load_with(chain(), &on(&["MockA"]).pin(Selector::Kind("Unary".into()), "CpuRef"))
        .unwrap();
    assert_eq!(held(), 1000, "what the mock allocates for a workload");
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    assert!(held() > 1000, "its scratch and its output");
    network.release_memory();
    assert_eq!(held(), 1000);
    drop(network);
    assert_eq!(held(), 0);
}

#[test]
fn the_plans_of_all_shapes_share_one_working_memory() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[1]).with(7, Ints(vec![-1])));
    let square = g.apply(builtin(code::MUL), &[x, x], float(&[1]));
    let y = g.apply(builtin(code::ADD), &[square, x], float(&[1]));
    let bytes = File::new([g.returning(&[y])]).bytes();
    let model = Model::from_bytes(bytes, &Default::default()).unwrap();
    let meter = Arc::new(Metered { held: 0.into(), limit: usize::MAX });
    let runtime = Rig::new("").builder().allocator("CpuRef", meter.clone()).build().unwrap();
    let network = runtime.load_with(model, &on(&["CpuRef"])).unwrap();
    let held_after = |lengths: &[usize]| {
        for &length in lengths {
            let input = Tensor::from_slice([length], &vec![3f32; length]).unwrap();
            let outputs = network.run(&[input.view()]).unwrap();
            assert_eq!(outputs[0].as_slice::<f32>().unwrap(), vec![12.0; length]);
        }
        meter.held.load(Ordering::Relaxed)
    };
    let largest = held_after(&[9000]);
    assert_eq!(held_after(&[8000, 10, 8500, 9000, 10]), largest);
    assert!(held_after(&[9100, 10, 9200, 9000]) < 2 * largest);
    network.release_memory();
    assert!(held_after(&[10]) < largest / 10);
}

#[test]
fn an_allocator_that_refuses_gives_an_error() {
    let rig = Rig::new("");
    let runtime = rig
        .builder()
        .allocator("MockA", Arc::new(Metered { held: 0.into(), limit: 1000 }))
        .build()
        .unwrap();
    let network = runtime.load_with(chain(), &on(&["MockA"])).unwrap();
    assert!(matches!(network.run(&[input().view()]), Err(Error::OutOfMemory(_))));
}
