//! Uses the Rust API of Tenon 0.1, with the plugins `Level1` and `Sdk01`.
//!
//! Usage, from the release's folder: client PLUGIN_FOLDER EMPTY_FOLDER

use std::alloc::System;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tenon::graph::layers::{BinaryFunction, FullyConnected, UnaryFunction};
use tenon::graph::{Granularity, Graph, GraphBuilder, Quantization};
use tenon::{
    ArrayExt, BufferLayout, Cancellation, DataType, Dimension, EdgeStrategy, Error, EventKind,
    GreedyPacking, ImportOptions, Input, Limit, Limits, LoadOptions, MemoryBlock, MemoryStrategy,
    Model, ModelError, Network, NoReuse, OptionKind, Origin, Output, Pass, Priority, Recovery,
    Result, RunOptions, Runtime, RuntimeBuilder, Selector, SharedMemory, Tensor, TensorExt,
    TensorInfo, TensorView, TensorViewMut,
};

const X: [f32; 8] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
/// What double.onnx makes of `X`.
const Y: [f32; 6] = [8.0, 5.0, 13.0, 4.0, 9.0, 25.0];

fn main() -> Result<()> {
    tenon::helper_main();
    let [plugins, work] = [1, 2].map(|at| PathBuf::from(std::env::args_os().nth(at).unwrap()));
    let builder = || Runtime::builder().default_paths(false).backend_path(&plugins);
    let runtime = builder()
        .backend_file(work.join("nowhere"))
        .allow_world_writable(true)
        .threads(2)
        .option("Level1.factor", "2")
        .allocator("Level1", Arc::new(System))
        .cache(work.join("cache"))
        .cache_limit(1 << 20)
        .recovery(Recovery::Restart(1))
        .build()?;
    backends(&runtime)?;
    models()?;
    plans(&runtime)?;
    runs(&runtime.load_with(Model::from_file("models/double.onnx")?, &on("Level1"))?)?;
    shapes_and_state(&runtime)?;
    stored_files(&runtime, builder(), &work)?;
    rust_plugin(builder)
}

fn on(backend: &str) -> LoadOptions {
    LoadOptions::new().backends([backend, "CpuRef"])
}

fn run(network: &Network) -> Result<Vec<f32>> {
    Ok(network.run(&[TensorView::from_slice([2, 4], &X)?])?[0].as_slice()?.to_vec())
}

fn graph(steps: &[&str]) -> Result<Graph> {
    let mut builder = GraphBuilder::new();
    let mut x = builder.input("x", TensorInfo::new(DataType::Float32, [2, 4]))?;
    for &step in steps {
        builder.name_layers(step);
        x = match step {
            "twice" => builder.add(BinaryFunction::Add, &[x, x])?,
            "product" => {
                let steps = Quantization::new(Granularity::Axis(0), vec![0.5, 2.0], vec![0, 0]);
                let info = TensorInfo::new(DataType::Int8, [2, 4]).with_quantization(steps);
                let weights =
                    builder.constant(Tensor::from_bytes(info, &[1, 2, 3, 4, 0, 0, 0, 1])?)?;
                builder.add(FullyConnected::new(), &[x, weights])?
            }
            _ => builder.add(UnaryFunction::Neg, &[x])?,
        };
    }
    builder.name_tensor(x, "y");
    Ok(builder.finish(&[x])?)
}

fn backends(runtime: &Runtime) -> Result<()> {
    let level1 = runtime.backend("Level1")?;
    assert!(matches!(&level1.origin, Origin::File(path) if path.exists()));
    assert_eq!((&*level1.version, level1.level, level1.priority), ("1.0", 1, 200));
    assert!(level1.only_when_named && level1.capabilities.compiles);
    assert!(!level1.single_threaded && !level1.layout_checked && !level1.isolated);
    let memory = &level1.options[0];
    assert_eq!([&memory.name, &memory.default, &memory.value], ["memory", "host", "host"]);
    assert!(
        memory.kind == OptionKind::Text && memory.choices.len() == 2 && !memory.help.is_empty()
    );
    assert!(runtime.backends().len() > runtime.default_backends().count());
    assert_eq!(runtime.backend("CpuRef")?.origin, Origin::BuiltIn);
    let (discovery, skipped) = (runtime.discovery(), &runtime.discovery().skipped[0]);
    assert!(discovery.searched.len() == 1 && skipped.path.ends_with("nowhere"));
    assert!(skipped.id.is_none() && !skipped.reason.is_empty() && runtime.thread_count() == 2);
    assert!(runtime.refusal("Level1", &graph(&["product"])?, 0)?.is_some());
    assert!(matches!(runtime.backend("Nothing"), Err(Error::Setting(_))));
    Ok(())
}

fn models() -> Result<()> {
    let mut options = ImportOptions::default();
    (options.copy, options.signature) = (true, None);
    options.limits = Limits::new().with(Limit::Layers, 100);
    options.limits.set("rank=4")?;
    let model = Model::from_file_with("models/digits.tflite", &options)?;
    assert!(model.path().is_some() && model.limits().get(Limit::Rank) == 4);
    let (port, shape) = (&model.inputs()[0], [3, 8, 8, 1]);
    let dimensions = port.dimensions.as_deref().unwrap();
    assert!(matches!(dimensions, [Dimension::Variable { .. }, Dimension::Fixed(8), ..]));
    assert!(port.accepts_shape(&shape) && port.info(&shape).byte_size() == 768);
    assert_eq!((&*port.name, port.data_type), ("picture", DataType::Float32));
    assert_eq!(model.outputs()[0].default_shape().unwrap()[..], [1, 10]);
    let total = Model::from_bytes(std::fs::read("models/total.tflite").unwrap(), &options)?;
    assert_eq!(total.inputs()[1].quantization, Some(Quantization::per_tensor(0.5, -3)));
    assert_eq!(total.states().len(), 1);
    assert!(matches!(Model::from_file("nowhere"), Err(ModelError::Io { .. })));
    Ok(())
}

fn plans(runtime: &Runtime) -> Result<()> {
    struct Either;

    impl MemoryStrategy for Either {
        fn offsets(&self, blocks: &[MemoryBlock]) -> Vec<usize> {
            let is_plain = |block: &MemoryBlock| block.size < 64 || block.steps.is_empty();
            if blocks.iter().any(is_plain) {
                &NoReuse as &dyn MemoryStrategy
            } else {
                &GreedyPacking
            }
            .offsets(blocks)
        }
    }

    let (steps, seen) = (["twice", "product"], Arc::new(AtomicUsize::new(0)));
    let counter = seen.clone();
    let options = on("Level1")
        .pin(Selector::Name("tw*".into()), "Level1")
        .forbid(Selector::Kind("FullyConnected".into()), "Level1")
        .min_subgraph_size(1)
        .disable_passes([Pass::Identities, "layout".parse().unwrap()])
        .memory_strategy(Either)
        .cancellation(&Cancellation::new())
        .on_progress(|backend, fraction| assert!(!backend.is_empty() && fraction <= 1.0))
        .on_tensor(move |_, _, tensor| {
            counter.fetch_add(tensor.info().element_count(), Ordering::Relaxed);
        });
    let network = runtime.load_with(graph(&steps)?, &options)?;
    assert_eq!((run(&network)?, seen.load(Ordering::Relaxed)), (vec![20.0, 12.0, 60.0, 28.0], 12));
    let plan = network.plan()?;
    let (last, subgraphs) = (plan.layers().last().unwrap(), plan.subgraphs());
    assert_eq!([&last.backend, &last.refusals[0].backend], ["CpuRef", "Level1"]);
    assert!(subgraphs[last.subgraph].layers.contains(&(plan.graph().layers().len() - 1)));
    assert!(subgraphs[0].backend == "Level1" && !subgraphs[0].is_view);
    let edge = plan.edges().iter().find(|edge| edge.from == Some(0) && edge.to == Some(1)).unwrap();
    assert!(edge.strategy <= EdgeStrategy::Copy && plan.graph().info(edge.tensor).rank() == 2);
    assert!(plan.memory().least <= plan.memory().planned);
    assert_eq!(plan.fallbacks(), network.fallbacks());
    assert_eq!(
        [&plan.fallbacks()[0].name, &plan.fallbacks()[0].kind],
        ["product", "FullyConnected"]
    );
    match runtime.load_with(graph(&steps)?, &on("Level1").strict(true)) {
        Err(Error::Unplaced { layers, .. }) => assert_eq!(layers[0].name, "product"),
        other => panic!("{other:?}"),
    }
    Ok(())
}

fn runs(network: &Network) -> Result<()> {
    let (x, mut y) = (Tensor::from_slice([2, 4], &X)?, [0.0f32; 6]);
    network.run_into(&[x.view()], &mut [TensorViewMut::from_slice([2, 3], &mut y)?])?;
    assert_eq!(y, Y);
    assert!(matches!(network.run(&[]), Err(Error::Binding(_))));
    network.release_memory();

    let mut output = Tensor::zeros(network.outputs()[0].info(&[2, 3]))?;
    let layout = BufferLayout::default().offset(0).strides([16, 4]);
    // SAFETY: nothing else has the file.
    #[cfg(unix)]
    #[deny(unused_unsafe)]
    drop(unsafe { SharedMemory::from_descriptor(tempfile::tempfile().unwrap().into()) });
    let mut frame = network.register(x.info().clone(), SharedMemory::new(vec![0; 32]), &layout)?;
    frame.bytes_mut().copy_from_slice(x.bytes());
    let (stop, deadline) = (Cancellation::new(), Instant::now() + Duration::from_secs(600));
    let options = RunOptions::new().priority(Priority::High).deadline(deadline).cancellation(&stop);
    let inputs = &mut [Input::Shared(&mut frame)];
    network.run_with(inputs, &mut [Output::Tensor(output.view_mut())], &options)?;
    assert_eq!(output.as_slice::<f32>()?, Y);

    let array: ndarray::ArrayView2<f32> = x.as_array()?;
    assert_eq!(array.to_tensor()?.bytes(), x.bytes());
    let (outputs, events) = network.profile(&[array.as_tensor()?])?;
    let layer = events.iter().find(|it| it.kind == EventKind::Layer && it.backend == "Level1");
    assert_eq!(layer.map(|it| (&*it.detail, it.duration.as_nanos())), Some(("step", 1)));
    assert_eq!(network.spawn(vec![x.clone()], &options)?.wait()?[0].bytes(), outputs[0].bytes());
    let (sender, receiver) = mpsc::channel();
    stop.cancel();
    network.spawn_then(vec![x], &options, move |result| sender.send(result).unwrap())?;
    assert!(stop.is_cancelled() && matches!(receiver.recv(), Ok(Err(Error::Cancelled))));
    Ok(())
}

fn shapes_and_state(runtime: &Runtime) -> Result<()> {
    let options = LoadOptions::new().input_shapes([[2, 8, 8, 1]]).plan_cache_size(1);
    let digits = Model::from_file("models/digits.tflite")?;
    let network = runtime.load_with(digits, &options.compile_in_runs(false))?;
    let pictures = Tensor::zeros(network.inputs()[0].info(&[3, 8, 8, 1]))?;
    assert!(matches!(network.run(&[pictures.view()]), Err(Error::NotPrepared(_))));
    network.prepare(&[[3, 8, 8, 1]])?;
    assert_eq!(network.plans_for(&[pictures.view()])?.len(), 1);
    assert_eq!(
        network.run(&[pictures.view()])?[0].info(),
        &network.output_infos(&[[3, 8, 8, 1]])?[0]
    );

    let mut session = runtime.load(Model::from_file("models/total.tflite")?)?.session();
    let inputs = [TensorView::from_slice([2], &X[1..3])?, TensorView::from_slice([2], &[1i8, -5])?];
    let mut outputs = session.run(&inputs)?;
    session.run_into(&inputs, &mut Vec::from_iter(outputs.iter_mut().map(Tensor::view_mut)))?;
    assert_eq!(outputs[0].as_slice::<f32>()?, [2.0, 4.0]);
    session.reset();
    assert_eq!(session.run(&inputs)?[0].as_slice::<f32>()?, [1.0, 2.0]);
    Ok(())
}

/// Files for a graph that is built in code: those written now, and those that the release wrote.
fn stored_files(runtime: &Runtime, builder: RuntimeBuilder, work: &Path) -> Result<()> {
    let (graph, options) = (graph(&["twice", "product"])?, on("Level1"));
    let compiler = builder.compile_only(true).build()?;
    compiler.compile(graph.clone(), &options, work.join("graph.compiled"))?;
    let inputs = [TensorView::from_slice([2, 4], &X)?];
    let trials =
        runtime.tune(graph.clone(), &options, &inputs, work.join("graph.placement.json"))?;
    assert!(trials[0].subgraphs >= trials[0].backends.len() && trials[0].time > Duration::ZERO);
    for folder in [work, Path::new("stored")] {
        let compiled = options.clone().compiled(folder.join("graph.compiled"));
        for options in [compiled, LoadOptions::new().tuned(folder.join("graph.placement.json"))] {
            assert_eq!(
                run(&runtime.load_with(graph.clone(), &options)?)?,
                [20.0, 12.0, 60.0, 28.0]
            );
        }
    }
    let wrong = runtime.load_with(graph, &options.compiled("stored/double.compiled"));
    assert!(matches!(wrong, Err(Error::CompiledFile { .. })));
    Ok(())
}

fn rust_plugin(builder: impl Fn() -> RuntimeBuilder) -> Result<()> {
    let placement = |network: &Network| -> Result<Vec<String>> {
        Ok(network.plan()?.layers().iter().map(|layer| layer.backend.clone()).collect())
    };
    let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    let isolated = builder()
        .isolate("Sdk01")
        .isolate_all(false)
        .isolation_timeout(Duration::from_secs(90))
        .helper(std::env::current_exe().unwrap())
        .helper_arguments(["ignored"]);
    for (builder, is_isolated) in [(builder().thread_pool(pool), false), (isolated, true)] {
        let runtime = builder.build()?;
        assert!(runtime.backend("Sdk01")?.layout_checked);
        assert_eq!(runtime.process_id("Sdk01").is_some(), is_isolated);
        let steps = graph(&["negated", "twice", "unwanted"])?;
        let network = runtime.load_with(steps, &on("Sdk01").disable_passes(Pass::ALL.to_vec()))?;
        assert_eq!(placement(&network)?, ["Sdk01", "Sdk01", "CpuRef"]);
        assert_eq!(run(&network)?, X.map(|x| x * 2.0));
        let network = runtime.load_with(Model::from_file("models/double.onnx")?, &on("Sdk01"))?;
        assert_eq!(run(&network)?, Y);
    }
    let device = builder().option("Sdk01.memory", "own").option("Sdk01.queues", "true").build()?;
    let network = device.load_with(graph(&["negated"])?, &on("Sdk01").strict(true))?;
    assert_eq!(run(&network)?, X.map(|x| -x));
    Ok(())
}
