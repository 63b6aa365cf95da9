//! Uses what Tenon 0.2 added to the Rust API, with the backend `Sdk02` linked in.
//!
//! Usage, from the release's folder: client EMPTY_FOLDER

mod plugin;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tenon::graph::layers::Gather;
use tenon::graph::{Granularity, Graph, GraphBuilder, Quantization, SourceNode, ZeroPoints};
use tenon::{
    CompiledFile, DataType, Error, EventKind, Executor, ImportOptions, Input, Limit, LoadOptions,
    Model, ModelMetadata, Network, Normalization, Output, Pass, Plan, PortMetadata, Priority,
    Profiler, RefusedNode, Result, RunOptions, Runtime, Session, Settings, SharedMemory, Support,
    Tensor, TensorInfo, TensorView, TensorViewMut,
};

/// Its output `y` is `x` times `gain`, which is 3 unless it is fed. Its other output is noise.
const GAIN: &str = "models/gain.onnx";

fn main() -> Result<()> {
    let work = PathBuf::from(std::env::args_os().nth(1).unwrap());
    let runtime = Runtime::builder().default_paths(false).register::<plugin::Sdk02>().build()?;
    models(&runtime)?;
    runs(&runtime)?;
    settings_and_cache()?;
    compiled_files(&runtime, &work)?;
    backend(&runtime)
}

fn row() -> Result<TensorView<'static>> {
    Ok(TensorView::from_slice([1, 2], &[1f32, 2.0])?)
}

fn first(outputs: Vec<Tensor>) -> Vec<f32> {
    outputs[0].as_slice().unwrap().to_vec()
}

fn models(runtime: &Runtime) -> Result<()> {
    let mut options = ImportOptions::default();
    // SAFETY: nothing writes to the model.
    unsafe { options.set_mmap(true) };
    options.limits = options.limits.with(Limit::DataIterations, 10);
    let model = Model::from_file_with(GAIN, &options)?;
    assert_eq!(
        (model.is_compiled(), model.kv_cache(), model.logits_to_keep()),
        (false, None, None)
    );

    let about: &ModelMetadata = model.metadata();
    let texts: [&String; 6] = [
        &about.producer_name,
        &about.producer_version,
        &about.domain,
        &about.description,
        &about.graph_name,
        &about.graph_description,
    ];
    assert_eq!(texts, ["tenon", "0.2", "example", "x times gain", "amplifier", "multiplies"]);
    assert_eq!(about.version, Some(7i64));
    assert_eq!(about.properties, BTreeMap::from([("unit".to_owned(), "volt".to_owned())]));
    let port: &PortMetadata = &model.inputs()[0].metadata;
    let scaling = |it: &Normalization| -> [Vec<f32>; 2] { [it.mean.clone(), it.std.clone()] };
    assert_eq!(
        (port.labels.as_deref(), port.normalization.as_ref().map(scaling)),
        (None::<&str>, None)
    );

    assert_eq!(model.optional_inputs()[0].name, "gain");
    let fed = runtime.load(model.feeding("gain")?)?;
    assert_eq!(first(fed.run(&[row()?, TensorView::from_slice([], &[10f32])?])?), [10.0, 20.0]);
    let digits =
        Model::from_file("../0.1/models/digits.tflite")?.with_input_shape(0, &[1, 8, 8, 1])?;
    assert_eq!(digits.inputs().len(), 1);

    let noise = |seed: u64| -> Result<Tensor> {
        Ok(runtime
            .load_with(model.clone(), &LoadOptions::new().seed(seed))?
            .run(&[row()?])?
            .remove(1))
    };
    assert!(noise(1)? == noise(1)? && noise(1)? != noise(2)?);
    Ok(())
}

struct Inline;

impl Executor for Inline {
    fn parallel_for(&self, _count: usize, task: &(dyn Fn() + Sync)) {
        task();
    }
}

fn runs(runtime: &Runtime) -> Result<()> {
    Runtime::builder().default_paths(false).executor(Arc::new(Inline)).build()?;
    let options =
        LoadOptions::new().input_shapes([[1, 2]]).plan_cache_bytes(1 << 20).last_resort(true);
    let options = options.disable_passes([Pass::EqualForms, Pass::SelectMasks]);
    let network: Network = runtime.load_with(Model::from_file(GAIN)?, &options)?;
    let plans: [Vec<Plan>; 2] = [network.plans()?, network.plans_at(&[[3, 2]])?];
    assert_eq!(plans.map(|it| it.len()), [1, 1]);
    assert!(network.planning_time() > Duration::ZERO);

    let profiler = Profiler::new();
    let options = RunOptions::new().profiler(&profiler).executor(Arc::new(Inline));
    let options = options.loop_timeout(Duration::from_secs(60));
    let mut memory = [[0f32; 16]; 2];
    let mut unused = memory.iter_mut();
    let five = TensorView::from_slice([5, 2], &[1f32; 10])?;
    let outputs = network.run_allocating(&[five], &options, |_: usize, info: &TensorInfo| {
        let values = &mut unused.next().unwrap()[..info.element_count()];
        Ok(TensorViewMut::from_slice(info.shape(), values)?)
    })?;
    assert_eq!(outputs.len(), 2);
    assert!(memory.iter().any(|values| values[..10] == [3.0; 10]));
    assert!(profiler.take_events().iter().any(|event| event.kind == EventKind::Planning));

    let mut session: Session = network.session();
    assert_eq!(session.plans_for(&[row()?])?.len(), 1);
    let (mut outputs, events) = session.profile(&[row()?])?;
    assert!(!events.is_empty());
    let mut targets = Vec::from_iter(outputs.iter_mut().map(|it| Output::Tensor(it.view_mut())));
    session.run_with(&mut [Input::Tensor(row()?)], &mut targets, &RunOptions::new())?;
    assert_eq!(
        first(session.run_to_tensors(&mut [Input::Tensor(row()?)], &RunOptions::new())?),
        [3.0, 6.0]
    );

    let (sender, receiver) = mpsc::channel();
    network.enqueue(Priority::High, move || sender.send(()).unwrap())?;
    receiver.recv().unwrap();
    let asked = AtomicUsize::new(0);
    let never = || asked.fetch_add(1, Ordering::Relaxed) == usize::MAX;
    assert_eq!(first(tenon::interruptible(&never, || network.run(&[row()?]))?), [3.0, 6.0]);

    let descriptor = OwnedFd::from(std::fs::File::open(GAIN).unwrap());
    // SAFETY: nothing writes to the file.
    let _: SharedMemory = unsafe { SharedMemory::from_read_only_descriptor(descriptor) }?;
    Ok(())
}

/// decoder.onnx appends its tokens, of two floats each, to its cache, and gives the row `pick`.
fn settings_and_cache() -> Result<()> {
    // SAFETY: nothing writes to the model.
    let settings = unsafe { Settings::new().allow_mmap() }.set("kv-cache", "3")?;
    let settings = settings.set_all([("logits-to-keep", "1"), ("default-paths", "false")])?;
    let limits: [Option<usize>; 2] = [settings.import.kv_cache, settings.import.logits_to_keep];
    assert_eq!(limits, [Some(3), Some(1)]);
    let plain = settings.open_bytes(std::fs::read(GAIN).unwrap());
    assert!(plain.is_err(), "it has no cache");
    let model = settings.open("models/decoder.onnx")?;
    let mut session = settings.runtime.build()?.load_with(model, &settings.load)?.session();

    let inputs = [
        TensorView::from_slice([1, 2, 2], &[1f32, 2.0, 3.0, 4.0])?,
        TensorView::from_slice([1], &[1i32])?,
    ];
    assert_eq!((first(session.run(&inputs)?), session.cache_length()), (vec![3.0, 4.0], 2usize));
    match session.run(&inputs) {
        Err(Error::CacheFull { length: 2usize, added: 2usize, capacity: 3usize, .. }) => {}
        Err(Error::StateLost(reason)) => panic!("{reason}"),
        other => panic!("{other:?}"),
    }
    session.truncate_cache(1)?;
    assert_eq!(first(session.run(&inputs)?), [1.0, 2.0]);
    Ok(())
}

fn compiled_files(runtime: &Runtime, work: &Path) -> Result<()> {
    let (model, file) = (Model::from_file(GAIN)?, work.join("gain.compiled"));
    let options = LoadOptions::new().input_shapes([[1, 2]]).cache(work.join("cache"));
    let bytes: Vec<u8> = runtime.compile_to_bytes(model.clone(), &options)?;
    runtime.compile(model.clone(), &options.clone().weights_in_model(false), &file)?;
    let opened = [
        CompiledFile::open(&file, &ImportOptions::default())?,
        CompiledFile::from_bytes(bytes.clone(), &ImportOptions::default())?,
    ];
    let networks = [
        runtime.load_compiled(&file, &LoadOptions::new().ignore_fingerprints(true))?,
        runtime.load(opened[0].model()?)?,
        runtime.load(opened[1].model()?)?,
        runtime.load_with(model, &options.compiled_bytes(bytes))?,
    ];
    for network in networks {
        assert_eq!(first(network.run(&[row()?])?), [3.0, 6.0]);
    }
    Ok(())
}

fn lookup(name: &str) -> Result<Graph> {
    let scales = Tensor::from_slice([2], &[0.5f32, 2.0])?.into();
    let by_row = Quantization::stored(Granularity::Axis(0), scales, ZeroPoints::Shared(1));
    let table = TensorInfo::new(DataType::Int8, [2, 2]).with_quantization(by_row);
    let mut builder = GraphBuilder::new();
    let rows = builder.input("rows", TensorInfo::new(DataType::Int32, [1]))?;
    let table = builder.constant(Tensor::from_bytes(table, &[1, 2, 3, 4])?)?;
    let picked = builder.name_layers(name).add(Gather::new(), &[table, rows])?;
    Ok(builder.finish(&[picked])?)
}

fn backend(runtime: &Runtime) -> Result<()> {
    let described = runtime.backends().find(|backend| backend.id == "Sdk02").unwrap();
    assert!(!described.options[0].affects_compiling);
    let options = LoadOptions::new().backends(["Sdk02", "CpuRef"]);
    for (name, expected) in [("wanted", "Sdk02"), ("unwanted", "CpuRef")] {
        let network = runtime.load_with(lookup(name)?, &options)?;
        let plan = network.plan()?;
        let SourceNode { index, name: source, .. } = &plan.graph().layers()[0].sources[0];
        assert_eq!((*index, &**source, &*plan.layers()[0].backend), (0usize, name, expected));
        assert!(network.fallbacks().iter().all(|fallback| fallback.backend == "CpuRef"));
        assert_eq!(first(network.run(&[TensorView::from_slice([1], &[1i32])?])?), [4.0, 6.0]);
        let error = network.run(&[TensorView::from_slice([1], &[2i32])?]).unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
    }

    let support: Support =
        runtime.support(Model::from_file(GAIN)?, &LoadOptions::new().backends(["Sdk02"]))?;
    let RefusedNode { index, reason, .. } = &support.refused[0];
    let _: (&usize, &Vec<Vec<usize>>) = (index, &support.input_shapes);
    assert!(support.is_complete && reason.contains("it only looks up rows"), "{reason}");
    Ok(())
}
