//! What a host with its own graph, buffers, threads and storage needs of the runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon::DataType::{Float32, Int64};
use tenon::graph::GraphBuilder;
use tenon::graph::layers::MatMul;
use tenon::{Error, Executor, LoadOptions, Model, RunOptions, Scope, Selector, Settings};
use tenon::{Tensor, TensorInfo, TensorViewMut};

use crate::code;
use crate::graphs::{CHAIN_OUTPUT, answer, assert_mentions, backends, chain, input};
use crate::onnx::{self, floats, node};
use crate::rig::{Rig, on};
use crate::writer::{File, Subgraph, builtin, float};

fn model(graph: onnx::Graph) -> Model {
    Model::from_bytes(graph.model(21).0, &Default::default()).unwrap()
}

/// Its nodes are out of order, and the first is dead.
fn dense() -> Model {
    let graph = onnx::Graph::default()
        .input("x", Float32, "1 2")
        .constant("w", floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]))
        .constant("b", floats(&[2], &[1.0, 2.0]))
        .node(node("Neg", "x", "dead"))
        .node(node("Exp", "relu", "exp"))
        .node(node("Transpose", "w", "weights"))
        .node(node("MatMul", "x weights", "product"))
        .node(node("Add", "product b", "sum"))
        .node(node("Relu", "sum", "relu"));
    model(graph.output("exp", Float32, "1 2"))
}

/// The sorted indices of each layer's source nodes.
fn sources(model: Model) -> Vec<Vec<usize>> {
    let runtime = tenon_tests::builder().build().unwrap();
    let plan = runtime.load(model).unwrap().plan().unwrap();
    let sorted = |layer: &tenon::graph::Layer| {
        assert_eq!(layer.sources[0].name, layer.name);
        let mut indices = Vec::from_iter(layer.sources.iter().map(|source| source.index));
        indices.sort_unstable();
        indices
    };
    plan.graph().layers().iter().map(sorted).collect()
}

#[test]
fn a_layer_knows_the_nodes_that_were_fused_and_folded_into_it() {
    assert_eq!(sources(dense()), [vec![2, 3, 4, 5], vec![1]]);
    assert_eq!(sources(chain().into()), [[0], [1], [2], [3]]);

    let mut g = Subgraph::default();
    let x = g.input(float(&[2]));
    let square = g.apply(builtin(code::MUL), &[x, x], float(&[2]));
    let y = g.apply(builtin(code::TANH), &[square], float(&[2]));
    let file = File::new([g.returning(&[y])]).bytes();
    assert_eq!(sources(Model::from_bytes(file, &Default::default()).unwrap()), [[0], [1]]);
}

#[test]
fn a_node_in_a_branch_has_the_index_of_the_node_that_calls_it() {
    let branch = |operator, name| {
        onnx::Graph::default().node(node(operator, "abs", name)).output(name, Float32, "2")
    };
    let choice = node("If", "yes", "y")
        .graph("then_branch", branch("Exp", "exp"))
        .graph("else_branch", branch("Neg", "neg"));
    let graph = onnx::Graph::default().input("x", Float32, "2").constant("yes", onnx::flag(true));
    let graph = graph.node(node("Abs", "x", "abs")).node(choice).output("y", Float32, "2");
    assert_eq!(sources(model(graph)), [[0], [1]]);
}

#[test]
fn branches_that_compute_alike_keep_their_own_names_and_pins() {
    let branch =
        |name| onnx::Graph::default().node(node("Abs", "x", name)).output(name, Float32, "2");
    let choice = node("If", "c", "y")
        .graph("then_branch", branch("left"))
        .graph("else_branch", branch("right"));
    let graph =
        onnx::Graph::default().input("x", Float32, "2").input("c", tenon::DataType::Bool, "");
    let model = model(graph.node(choice).output("y", Float32, "2"));
    let options = on(&["CpuRef"]).pin(Selector::Name("right".into()), "MockA");
    let network = Rig::new("").runtime().load_with(model, &options).unwrap();
    for (condition, expected) in [(true, ("left", "CpuRef")), (false, ("right", "MockA"))] {
        let inputs = [floats(&[2], &[1.0, -2.0]), onnx::flag(condition)];
        let plan = network.plans_for(&inputs.each_ref().map(Tensor::view)).unwrap().pop().unwrap();
        assert_eq!((&*plan.graph().layers()[0].name, &*plan.layers()[0].backend), expected);
    }
}

#[test]
fn asking_for_support_compiles_nothing() {
    let rig = Rig::new("compiler=full refuse=magnitude hand_back=sum");
    let runtime = rig.runtime();
    let refused = runtime.support(chain(), &on(&["MockA"])).unwrap().refused;
    assert_eq!(Vec::from_iter(refused.iter().map(|node| node.index)), [2]);
    assert_mentions(&refused[0].reason, &["MockA: it was told to refuse"]);
    assert_eq!(runtime.support(chain(), &on(&["MockA", "CpuRef"])).unwrap().refused, []);
    assert!(rig.count("optimize") > 0);
    assert_eq!(rig.calls(&["compile", "create_workload"]), [""; 0]);
}

#[test]
fn open_axes_are_tried_at_a_size_that_works() {
    let pairs = |shape| {
        let graph = onnx::Graph::default().input("x", Float32, shape);
        let graph = graph.constant("sizes", onnx::ints(&[-1, 2]));
        let graph = graph.node(node("Abs", "x", "abs")).node(node("Reshape", "abs sizes", "y"));
        model(graph.output("y", Float32, None))
    };
    let runtime = tenon_tests::builder().build().unwrap();
    let support = runtime.support(pairs("batch length"), &LoadOptions::new()).unwrap();
    assert_eq!((&support.input_shapes[0][..], support.refused.len()), (&[1, 256][..], 0));
    let support = runtime.support(pairs("batch 3"), &LoadOptions::new()).unwrap();
    assert_eq!(Vec::from_iter(support.refused.iter().map(|node| node.index)), [1]);
    assert!(!support.is_complete);
}

#[test]
fn a_trial_halts_at_the_node_that_needs_data() {
    let graph =
        onnx::Graph::default().input("x", Float32, "4").input("sizes", tenon::DataType::Int64, "2");
    let graph = graph.node(node("Abs", "x", "abs")).node(node("Reshape", "abs sizes", "y"));
    let (runtime, model) =
        (tenon_tests::builder().build().unwrap(), model(graph.output("y", Float32, None)));
    let support = runtime.support(model, &LoadOptions::new()).unwrap();
    assert_eq!(
        (support.is_complete, support.refused.len(), support.refused[0].index),
        (false, 1, 1)
    );
    assert_mentions(&support.refused[0].reason, &["depend on data"]);
}

#[test]
fn the_last_resort_serves_later_shapes_and_not_the_load() {
    let graph = onnx::Graph::default().input("x", Float32, "n");
    let graph = graph.constant("shape", onnx::ints(&[2])).node(node("Abs", "x", "abs"));
    // At two elements, this is no layer at all.
    let model = model(graph.node(node("Expand", "abs shape", "y")).output("y", Float32, "2"));
    let runtime = Rig::new("refuse=Broadcast").runtime();
    let options = LoadOptions::new().backends(["MockA"]).last_resort(true);

    let network = runtime.load_with(model.clone(), &options.clone().input_shapes([[2]])).unwrap();
    assert_eq!(network.fallbacks(), []);
    let outputs = network.run(&[floats(&[1], &[-3.0]).view()]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [3.0, 3.0]);
    assert_eq!(network.fallbacks()[0].kind, "Broadcast");

    let error = runtime.load_with(model, &options.input_shapes([[1]])).unwrap_err();
    assert_eq!(error.refused_nodes()[0].index, 1);
}

#[test]
fn outputs_are_allocated_once_data_has_decided_their_shapes() {
    let graph = onnx::Graph::default().input("x", Float32, "4").node(node("NonZero", "x", "y"));
    let runtime = tenon_tests::builder().build().unwrap();
    let network = runtime.load(model(graph.output("y", Int64, None))).unwrap();
    let (x, options) = (floats(&[4], &[0.0, 5.0, 0.0, 7.0]), RunOptions::new());

    let mut memory = [-1i64; 4];
    let mut free = Some(&mut memory[..]);
    let allocate = |_, info: &TensorInfo| {
        Ok(TensorViewMut::from_slice(
            info.shape(),
            &mut free.take().unwrap()[..info.element_count()],
        )?)
    };
    let outputs = network.run_allocating(&[x.view()], &options, allocate).unwrap();
    assert_eq!(outputs[0].info().shape(), [1, 2]);
    drop(outputs);
    assert_eq!(memory, [1, 3, -1, -1]);

    let empty = |_, _: &TensorInfo| Ok(TensorViewMut::from_slice([0], &mut [0i64; 0])?);
    let error = network.run_allocating(&[x.view()], &options, empty).unwrap_err();
    assert_mentions(error, &["the output `y` must be int64[1, 2]"]);
    let refuse = |_, _: &TensorInfo| Err(Error::OutOfMemory(16));
    assert!(network.run_allocating(&[x.view()], &options, refuse).unwrap_err().is_out_of_memory());
}

/// A pool that makes this many calls, whatever it is asked for. It panics for `None`.
struct Pool {
    calls: Option<usize>,
    loops: AtomicUsize,
}

impl Executor for Pool {
    fn parallel_for(&self, count: usize, task: &(dyn Fn() + Sync)) {
        self.loops.fetch_add(usize::from((2..=3).contains(&count)), Ordering::Relaxed);
        let calls = self.calls.expect("the pool is broken");
        std::thread::scope(|scope| (0..calls).for_each(|_| drop(scope.spawn(task))));
    }
}

#[test]
fn loops_run_on_the_threads_of_any_executor() {
    let values = Vec::from_iter((0..256 * 256).map(|index| (index % 7) as f32));
    let x = floats(&[256, 256], &values);
    let mut builder = GraphBuilder::new();
    let operand = builder.input("x", x.info().clone()).unwrap();
    let square = builder.add_many(MatMul::new(), &[operand, operand]).unwrap();
    let graph = builder.finish(&square).unwrap();
    let threads = || tenon_tests::builder_with_cpu_acc().threads(3);
    let usual = threads().build().unwrap().load(graph.clone()).unwrap();
    let expected = usual.run(&[x.view()]).unwrap();

    for calls in [Some(3), Some(0), Some(9), None] {
        let pool = Arc::new(Pool { calls, loops: 0.into() });
        let network =
            threads().executor(pool.clone()).build().unwrap().load(graph.clone()).unwrap();
        assert!(network.run(&[x.view()]).unwrap() == expected);
        assert!(pool.loops.swap(0, Ordering::Relaxed) > 0);

        let mut y = Tensor::zeros(x.info().clone()).unwrap();
        let (mut view, options) = (Some(y.view_mut()), RunOptions::new().executor(pool.clone()));
        drop(usual.run_allocating(&[x.view()], &options, |_, _| Ok(view.take().unwrap())).unwrap());
        drop(view);
        assert!(y == expected[0]);
        assert!(pool.loops.swap(0, Ordering::Relaxed) > 0);

        usual.run(&[x.view()]).unwrap();
        assert_eq!(pool.loops.load(Ordering::Relaxed), 0);
    }
}

#[test]
fn a_compiled_model_can_be_bytes() {
    let (rig, options) = (Rig::new("compiler=full refuse=sum"), on(&["MockA", "CpuRef"]));
    let runtime = rig.runtime();
    let bytes = runtime.compile_to_bytes(chain(), &options).unwrap();
    runtime.compile(chain(), &options, rig.path("chain.tenon")).unwrap();
    assert!(bytes == std::fs::read(rig.path("chain.tenon")).unwrap());

    let compiled = rig.count("compile");
    let network = runtime.load_with(chain(), &options.clone().compiled_bytes(&*bytes)).unwrap();
    assert_eq!((answer(&network), rig.count("compile")), (CHAIN_OUTPUT.into(), compiled));
    let cut = options.compiled_bytes(&bytes[..bytes.len() - 1]);
    assert_mentions(
        runtime.load_with(chain(), &cut).unwrap_err(),
        &["<compiled bytes>", "damaged"],
    );
}

#[test]
fn settings_steer_a_runtime_and_a_load() {
    let folder = tenon_tests::mock_folder().to_str().unwrap();
    let pairs = [
        ("default-paths", "False"),
        ("backend-path", folder),
        ("threads", " 3"),
        ("MockA.refuse", "product"),
        ("backends", "MockA, CpuRef"),
        ("pin", "s?m=MockB"),
        ("forbid", "kind:Unary=MockA"),
        ("disable-pass", "all"),
    ];
    let Settings { runtime, load, .. } = Settings::new().set_all(pairs).unwrap();
    let runtime = runtime.build().unwrap();
    let network = runtime.load_with(chain(), &load).unwrap();
    assert_eq!(runtime.thread_count(), 3);
    assert_eq!(backends(&network), ["CpuRef", "MockB", "CpuRef", "CpuRef"]);
    assert_eq!(network.run(&[input().view()]).unwrap()[0].as_slice::<f32>().unwrap(), CHAIN_OUTPUT);
}

#[test]
fn a_wrong_setting_is_named() {
    for (name, value, message) in [
        ("thread", "2", "there is no setting `thread`; did you mean `threads`?"),
        ("threads", "two", "the setting `threads` must be a count, but is `two`"),
        ("strict", "yes", "must be true or false"),
        ("isolate-timeout", "nan", "a number of seconds above 0"),
        ("isolate-timeout", "1e-12", "a number of seconds above 0"),
        ("cache-limit", "1.5G", "a number of bytes"),
        ("pin", "CpuRef", "PATTERN=BACKEND"),
        ("disable-pass", "layout,folding", "there is no pass `folding`"),
        // Safe code must not be able to map a file.
        ("mmap", "true", "does not allow mapping"),
    ] {
        assert_mentions(Settings::new().set(name, value).unwrap_err(), &[message]);
    }
    let error = Settings::within(&[Scope::Network]).set("CpuAcc.isa", "avx2").unwrap_err();
    assert_mentions(error, &["`CpuAcc.isa` is for a runtime"]);
}

#[test]
fn the_manual_lists_every_setting() {
    let page = std::fs::read_to_string(tenon_tests::workspace().join("docs/settings.md")).unwrap();
    for name in Settings::new().names() {
        assert_mentions(&page, &[&format!("| `{name}` |")]);
    }
}
