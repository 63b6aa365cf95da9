//! However a graph is split among backends, and whatever memory they have, the answer is `CpuRef`'s.

use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tenon::graph::layers::{BinaryFunction, Concat, Split, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder, TensorId};
use tenon::{DataType, LoadOptions, NoReuse, Selector, Tensor, TensorInfo};

use crate::rig::{Rig, on};

const BACKENDS: [&str; 3] = ["MockA", "MockB", "CpuRef"];
const COLUMNS: usize = 4;

/// A layer's kind, the tensors that it reads and its backend, each taken modulo what there is.
type Choice = (u8, usize, usize, usize);

fn ramp(rows: usize, seed: usize) -> Tensor {
    let values: Vec<_> =
        (0..rows * COLUMNS).map(|i| ((i * 7 + seed * 13) % 17) as f32 / 8.0 - 1.0).collect();
    Tensor::from_slice([rows, COLUMNS], &values).unwrap()
}

fn graph(choices: &[Choice], outputs: &[usize]) -> tenon::graph::Result<Graph> {
    let mut b = GraphBuilder::new();
    let info = TensorInfo::new(DataType::Float32, [4, COLUMNS]);
    let mut tensors =
        vec![b.input("x", info.clone())?, b.input("y", info)?, b.constant(ramp(4, 9))?];
    for (index, &(kind, first, second, backend)) in choices.iter().enumerate() {
        // Half of the picks are recent tensors, so that there are long paths too.
        let pick = |among: &[TensorId], n: usize| {
            among[among.len() - 1 - n / 2 % among.len().min([3, 99][n % 2])]
        };
        let x = pick(&tensors, first);
        let (rows, shape) = (b.info(x).shape()[0], b.info(x).shape().to_vec());
        let alike = pick(
            &Vec::from_iter(tensors.iter().copied().filter(|&id| b.info(id).shape() == shape)),
            second,
        );
        b.name_layers(format!("{index}@{}", BACKENDS[backend % 3]));
        tensors.extend(match kind % 8 {
            0 => b.add_many(UnaryFunction::Neg, &[x])?,
            1 => b.add_many(BinaryFunction::Add, &[x, alike])?,
            2 => b.add_many(BinaryFunction::Sub, &[x, alike])?,
            3 => {
                let weights = b.constant(ramp(rows, index))?;
                let product = b.add(BinaryFunction::Mul, &[x, weights])?;
                b.add_many(BinaryFunction::Add, &[product, alike])?
            }
            4 if rows < 64 => b.add_many(Concat::new(), &[x, pick(&tensors, second)])?,
            5 => b.add_many(Split::new().sizes(vec![rows / 2, rows - rows / 2]), &[x])?,
            6 => {
                let flat = b.reshape(x, [rows * COLUMNS])?;
                vec![b.reshape(flat, shape)?]
            }
            _ => b.add_many(UnaryFunction::Abs, &[x])?,
        });
    }
    let picked = outputs.iter().map(|&n| tensors[n % tensors.len()]).chain(tensors.last().copied());
    b.finish(&Vec::from_iter(picked))
}

fn device(
    backend: &'static str,
    handles: impl Strategy<Value = bool>,
) -> impl Strategy<Value = String> {
    let sources = || select(&["none", "pointer", "descriptor", "both"][..]);
    let needs =
        (select(&[0, 16, 256][..]), select(&[0, 0, 40][..]), 0..2, select(&["never", "well"][..]));
    (handles, sources(), sources(), any::<[bool; 5]>(), needs).prop_map(
        move |(handles, imports, exports, [a, b, sub_tensors, queues, fences], (alignment, over_read, runs, fuse))| {
            let declines = a && b;
            let settings = format!(
                "handles={handles} imports={imports} exports={exports} declines={declines} sub_tensors={sub_tensors} \
                 queues={queues} fences={fences} alignment={alignment} over_read={over_read} concurrent_runs={runs} fuse={fuse} journal="
            );
            settings.split(' ').map(|setting| format!("{backend}.{setting} ")).collect()
        },
    )
}

proptest::proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_split_equals_cpu_ref_alone(
        choices in proptest::collection::vec(any::<Choice>(), 1..24),
        outputs in proptest::collection::vec(any::<usize>(), 0..4),
        first in device("MockA", proptest::strategy::Just(true)),
        second in device("MockB", any::<bool>()),
        [simplifies, reuses] in any::<[bool; 2]>(),
    ) {
        let graph = graph(&choices, &outputs).unwrap();
        let runtime = Rig::new(&(first + &second)).builder().threads(1).build().unwrap();
        let mut options = if simplifies { LoadOptions::new() } else { on(&["CpuRef"]) };
        for backend in BACKENDS {
            options = options.pin(Selector::Name(format!("*@{backend}")), backend);
        }
        let split = runtime.load_with(graph.clone(), &options).unwrap();
        let alone = on(&["CpuRef"]);
        let alone = runtime.load_with(graph, &if reuses { alone } else { alone.memory_strategy(NoReuse) }).unwrap();
        // The second run finds whatever the first has left in the working memory.
        for seed in [0, 5] {
            let inputs = [ramp(4, seed), ramp(4, seed + 1)];
            let views = [inputs[0].view(), inputs[1].view()];
            for (found, expected) in split.run(&views).unwrap().iter().zip(alone.run(&views).unwrap()) {
                proptest::prop_assert_eq!(found.info(), expected.info());
                proptest::prop_assert_eq!(found.as_slice::<f32>().unwrap(), expected.as_slice::<f32>().unwrap());
            }
        }
    }
}
