//! Runs a graph that the validator has let through, on both CPU backends. A fault is a panic.

use tenon::graph::{Graph, Op, TensorId};
use tenon::{Error, Limit, Limits, LoadOptions, Model, Pass, Runtime, RuntimeBuilder};
use tenon::{TensorView, TensorViewMut};

use super::builder;
use super::fuzz_input::FuzzInput;

/// Within this, a run takes milliseconds. So one that takes long does work that is not counted.
const MOST_WORK: u64 = 1 << 21;

/// Runtimes with several instruction sets and numbers of threads. `builder` must provide `CpuAcc`.
pub fn runtimes(builder: impl Fn() -> RuntimeBuilder) -> [Runtime; 4] {
    // Within `MOST_WORK`, only narrow vectors make a product last long enough for threads.
    let choices =
        [("auto", 1, "false"), ("avx2", 3, "false"), ("portable", 3, "false"), ("auto", 2, "true")];
    choices.map(|(isa, threads, fast_math)| {
        let builder = builder().threads(threads).option("CpuAcc.fast_math", fast_math);
        builder.option("CpuAcc.isa", isa).build().unwrap()
    })
}

/// Gives the graph that `bytes` stand for, if it has run to its end.
pub fn build_and_run(runtimes: &[Runtime], bytes: &[u8]) -> Option<Graph> {
    let mut fuzz = FuzzInput(bytes);
    let runtime = &runtimes[fuzz.below(runtimes.len())];
    let graph = builder::graph(&mut fuzz)?;
    let inputs = Vec::from_iter(graph.inputs().iter().map(|&id| fuzz.data(graph.info(id))));
    if std::env::var_os("TENON_SHOW_GRAPH").is_some() {
        eprintln!("{}", describe(&graph));
    }
    let run = |options: LoadOptions| match run(runtime, &graph, &inputs, &options) {
        Ok(outputs) => Some(outputs),
        Err(error) if is_expected(&error) => None,
        Err(error) => panic!("{error}, with {options:?} on\n{}", describe(&graph)),
    };
    let reference = LoadOptions::new().backends(["CpuRef"]);
    let fast = LoadOptions::new().backends(["CpuAcc", "CpuRef"]);
    let bare = |options: &LoadOptions| options.clone().disable_passes(Pass::ALL.iter().copied());
    let (expected, others) = (run(bare(&reference)), [run(bare(&fast)), run(reference), run(fast)]);
    if graph.layers().iter().all(|layer| only_moves(&layer.op)) && expected.is_some() {
        assert!(others.iter().all(|found| *found == expected), "{}", describe(&graph));
    }
    expected.map(|_| graph)
}

fn run(
    runtime: &Runtime,
    graph: &Graph,
    inputs: &[Vec<u8>],
    options: &LoadOptions,
) -> tenon::Result<Vec<Vec<u8>>> {
    let limits = Limits::NONE.with(Limit::RunWork, MOST_WORK).with(Limit::FoldingWork, MOST_WORK);
    let limits = limits.with(Limit::TotalBytes, 256 << 20);
    let network = runtime.load_with(Model::from(graph.clone()).with_limits(limits), options)?;
    // Placement would pass over a backend that panics.
    for refusal in network.plan()?.layers().iter().flat_map(|layer| &layer.refusals) {
        assert!(!refusal.reason.contains("panic"), "{refusal} on\n{}", describe(graph));
    }
    let info = |id: &TensorId| graph.info(*id).clone();
    let mut outputs =
        Vec::from_iter(graph.outputs().iter().map(|id| vec![0xa5; info(id).byte_size()]));
    let views =
        graph.inputs().iter().zip(inputs).map(|(id, x)| TensorView::from_bytes(info(id), x));
    let targets = graph.outputs().iter().zip(&mut outputs);
    let targets = targets.map(|(id, y)| TensorViewMut::from_bytes(info(id), y));
    let mut targets = targets.collect::<Result<Vec<_>, _>>()?;
    network.run_into(&views.collect::<Result<Vec<_>, _>>()?, &mut targets)?;
    Ok(outputs)
}

/// A limit, or what only the data can get wrong.
fn is_expected(error: &Error) -> bool {
    let text = error.to_string();
    let is_of_data = ["is outside an axis", "divided by zero"].iter().any(|it| text.contains(it));
    error.limit().is_some() || (matches!(error, Error::Backend { .. }) && is_of_data)
}

/// Every backend must give the very same bytes for these.
fn only_moves(op: &Op) -> bool {
    let kinds = ["Reshape", "Transpose", "Concat", "Split", "Slice", "Pad", "Broadcast", "Select"];
    kinds.contains(&op.name())
        || op.name().starts_with("Gather")
        || matches!(op, Op::UpdateSlice(_))
}

fn describe(graph: &Graph) -> String {
    let tensors = |ids: &[TensorId]| {
        let tensor = |&id: &TensorId| {
            let constant = if graph.operand(id).constant.is_some() { " constant" } else { "" };
            format!("#{}{constant} {}", id.index(), graph.info(id))
        };
        Vec::from_iter(ids.iter().map(tensor)).join(", ")
    };
    let lines = graph.layers().iter().map(|layer| {
        format!(
            "{:?}\n  from {}\n  to {}\n",
            layer.op,
            tensors(&layer.inputs),
            tensors(&layer.outputs)
        )
    });
    format!("{}outputs {}", String::from_iter(lines), tensors(graph.outputs()))
}
