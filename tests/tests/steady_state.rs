//! A run at a known shape allocates nothing, counted at `malloc` so that plugins count too.
//!
//! The count is of the whole process, so this program holds one test.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[allow(dead_code)]
#[path = "contract/decoder.rs"]
mod decoder;
#[allow(dead_code)]
#[path = "onnx/decoders.rs"]
mod decoders;
#[allow(dead_code)]
#[path = "onnx/write.rs"]
mod write;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon::graph::layers::{
    Attention, Conv2d, Fft, Gru, Reshape, RoiAlign, Rotary, Softmax, UnaryFunction, UpdateSlice,
};
use tenon::graph::{Graph, GraphBuilder};
use tenon::{DataType, LoadOptions, Model, Network, Selector, Tensor, TensorInfo};
// The name under which `decoder` looks for it.
use write as onnx;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

macro_rules! count {
    ($($name:ident($($argument:ident: $type:ty),*) = $real:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> *mut c_void {
            unsafe extern "C" { fn $real($($argument: $type),*) -> *mut c_void; }
            ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
            // SAFETY: glibc's own implementation, with the caller's arguments.
            unsafe { $real($($argument),*) }
        }
    )*};
}

count! {
    malloc(size: usize) = __libc_malloc;
    calloc(count: usize, size: usize) = __libc_calloc;
    realloc(data: *mut c_void, size: usize) = __libc_realloc;
    aligned_alloc(alignment: usize, size: usize) = __libc_memalign;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(
    data: *mut *mut c_void,
    alignment: usize,
    size: usize,
) -> c_int {
    // SAFETY: the caller gives a place for the pointer, and a valid alignment.
    unsafe {
        *data = aligned_alloc(alignment, size);
        if (*data).is_null() { libc::ENOMEM } else { 0 }
    }
}

/// Large enough that `CpuAcc` uses its threads.
fn graph() -> tenon::graph::Result<Graph> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", TensorInfo::new(DataType::Float32, [1, 48, 48, 16]))?;
    let weights = b.constant(Tensor::from_slice([16, 3, 3, 16], &[0.01f32; 2304])?)?;
    let x = b.add(Conv2d::new(), &[x, weights])?;
    let x = b.name_layers("mock").add(UnaryFunction::Abs, &[x])?;
    let x = b.name_layers("reference").add(Reshape::new().shape(vec![46, 46 * 16]), &[x])?;
    let y = b.add(Softmax::new().axis(1), &[x])?;
    b.finish(&[y])
}

/// A loop that reads and gives a row in each turn, and adds noise.
fn noisy_scan() -> Model {
    use DataType::Float32;
    use write::{Graph, floats, node};

    let body = Graph::default()
        .input("sum", Float32, None)
        .input("row", Float32, None)
        .node(node("RandomNormalLike", "row", "noise"))
        .node(node("Sum", "sum row noise", "next"))
        .output("next", Float32, None)
        .output("next", Float32, None);
    let graph = Graph::default()
        .input("x", Float32, "40 100")
        .constant("zero", floats(&[100], &[0.0; 100]))
        .node(node("Scan", "zero x", "total sums").graph("body", body).int("num_scan_inputs", 1))
        .node(node("RandomUniformLike", "sums", "scales"))
        .node(node("Mul", "sums scales", "y"))
        .output("y", Float32, None);
    Model::from_bytes(graph.model(18), &Default::default()).unwrap()
}

/// Layers whose kernels keep lists and tables.
fn graph_with_tables() -> tenon::graph::Result<Graph> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", TensorInfo::new(DataType::Float32, [1, 4, 166, 1]))?;
    let spectra = b.add(Fft::new().length(166).one_sided(true), &[x])?;
    let boxes = b.constant(Tensor::from_slice([1, 4], &[0f32, 0.0, 50.0, 3.0])?)?;
    let indices = b.constant(Tensor::from_slice([1], &[0i64])?)?;
    let bins = b.add(RoiAlign::new().output_size([3, 1]), &[spectra, boxes, indices])?;
    let mut inputs = vec![b.reshape(bins, [3, 1, 2])?];
    for shape in [&[1, 2][..], &[6, 2], &[6, 2], &[6], &[6]] {
        inputs.push(b.constant(Tensor::zeros(TensorInfo::new(DataType::Float32, shape))?)?);
    }
    let outputs = b.add_many(Gru::new(), &inputs)?;
    b.finish(&outputs)
}

/// Some tokens of a decoder, whose cache is the graph's input.
fn graph_with_cache(tokens: usize) -> tenon::graph::Result<Graph> {
    let mut b = GraphBuilder::new();
    let cache = b.input("cache", TensorInfo::new(DataType::Float32, [1, 1, 200, 8]))?;
    let [new, angles] = [&[1, 1, tokens, 8][..], &[1, tokens, 4]]
        .map(|shape| b.constant(Tensor::zeros(TensorInfo::new(DataType::Float32, shape))?));
    let [start, count] =
        [90, 90 + tokens as i32].map(|it| b.constant(Tensor::from_slice([1], &[it])?));
    let (new, angles) = (new?, angles?);
    let cache = b.add(UpdateSlice::new().axis(2).in_place(true), &[cache, new, start?])?;
    let y = b.add(Attention::new().causal(true).counted(true), &[new, cache, cache, count?])?;
    let y = b.add(Rotary::new(), &[y, angles, angles])?;
    b.finish(&[y, cache])
}

/// The allocations of each of some runs after the first.
fn allocations(network: &Network) -> Vec<usize> {
    let port = &network.inputs()[0];
    let input = Tensor::zeros(port.info(&port.default_shape().unwrap())).unwrap();
    let mut outputs = network.run(&[input.view()]).unwrap();
    let mut views: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
    let mut count = |_| {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        network.run_into(&[input.view()], &mut views).unwrap();
        ALLOCATIONS.load(Ordering::Relaxed) - before
    };
    (0..10).map(&mut count).collect()
}

/// The allocations of each of some steps of a decoder, once it is under way.
fn allocations_in_session(network: &Network) -> Vec<usize> {
    let (mut session, inputs) = (network.session(), decoder::inputs(&[1.0], &[0]));
    let inputs = inputs.each_ref().map(Tensor::view);
    let mut logits = session.run(&inputs).unwrap();
    let mut count = |_| {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        session.run_into(&inputs, &mut [logits[0].view_mut()]).unwrap();
        ALLOCATIONS.load(Ordering::Relaxed) - before
    };
    Vec::from_iter((0..12).map(&mut count)).split_off(2)
}

/// The allocations for each of some tokens, in a session that keeps its cache.
fn allocations_for_tokens(runtime: &tenon::Runtime, export: decoders::Export) -> Vec<usize> {
    let mut options = tenon::ImportOptions::default();
    options.kv_cache = Some(64);
    let model = Model::from_bytes(decoders::decoder(export), &options).unwrap();
    let mut session = runtime.load(model).unwrap().session();
    let mut logits =
        Tensor::from_slice([1, 1, decoders::VOCABULARY], &[0f32; decoders::VOCABULARY]).unwrap();
    let mut count = |at| {
        let inputs = decoders::feed(export, &[0], at, at + 1, 0);
        let (inputs, mut outputs) =
            (Vec::from_iter(inputs.iter().map(Tensor::view)), [logits.view_mut()]);
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        session.run_into(&inputs, &mut outputs).unwrap();
        ALLOCATIONS.load(Ordering::Relaxed) - before
    };
    // The first token and the second each have a plan of their own.
    Vec::from_iter((0..12).map(&mut count)).split_off(2)
}

#[test]
fn a_steady_run_allocates_nothing() {
    let runtime = |threads, queues: bool| {
        let builder = tenon_tests::builder_with_cpu_acc()
            .backend_path(tenon_tests::mock_folder())
            .threads(threads);
        let builder = builder.option("MockA.handles", "true").option("MockA.concurrent_runs", "1");
        builder.option("MockA.queues", queues.to_string()).build().unwrap()
    };
    let split = |mock| {
        let options = LoadOptions::new()
            .backends(["CpuAcc", "CpuRef"])
            .pin(Selector::Name("mock".into()), mock);
        options.pin(Selector::Name("reference".into()), "CpuRef")
    };
    for mock in ["MockA", "MockB", "MockSolo"] {
        assert_eq!(
            allocations(&runtime(1, false).load_with(graph().unwrap(), &split(mock)).unwrap()),
            [0; 10],
            "{mock}"
        );
    }
    let digits =
        Model::from_file(tenon_tests::workspace().join("tests/examples/digits.tflite")).unwrap();
    for backend in ["CpuAcc", "CpuRef"] {
        let network = runtime(1, false)
            .load_with(digits.clone(), &LoadOptions::new().backends([backend, "CpuRef"]));
        assert_eq!(allocations(&network.unwrap()), [0; 10], "{backend}");
        let alone = LoadOptions::new().backends([backend]);
        let network = runtime(1, false).load_with(graph_with_tables().unwrap(), &alone);
        assert_eq!(allocations(&network.unwrap()), [0; 10], "{backend}");
        for tokens in [1, 20] {
            let network = runtime(1, false).load_with(graph_with_cache(tokens).unwrap(), &alone);
            assert_eq!(allocations(&network.unwrap()), [0; 10], "{backend}, {tokens} tokens");
        }
    }

    assert_eq!(allocations(&runtime(1, false).load(noisy_scan()).unwrap()), [0; 10]);

    // A session's cache costs none either, wherever it lives and however many tensors it has.
    let on_device = tenon_tests::builder().backend_path(tenon_tests::mock_folder()).threads(1);
    let on_device = on_device.option("MockB.handles", "true").build().unwrap();
    let in_helper = tenon_tests::isolated(tenon_tests::builder_with_cpu_acc()).build().unwrap();
    for (runtime, backend, layers) in [
        (&runtime(1, false), "CpuAcc", 200),
        (&runtime(1, false), "CpuRef", 60),
        (&on_device, "MockB", 60),
        (&in_helper, "CpuAcc", 60),
    ] {
        let options = LoadOptions::new().backends([backend, "CpuRef"]);
        let network = runtime.load_with(decoder::model(layers, 16), &options).unwrap();
        assert_eq!(allocations_in_session(&network), [0; 10], "{backend}");
    }
    for export in [decoders::Export::Concat, decoders::Export::Merged, decoders::Export::GroupQuery]
    {
        assert_eq!(allocations_for_tokens(&runtime(1, false), export), [0; 10], "{export:?}");
    }

    // Nor does the way to a helper, in the host.
    let isolated = tenon_tests::isolated(tenon_tests::builder_with_cpu_acc()).build().unwrap();
    assert_eq!(allocations(&isolated.load(digits).unwrap()), [0; 10]);

    // The mock's queue allocates inside its library, which shows that the count sees plugins.
    assert!(
        allocations(&runtime(1, true).load_with(graph().unwrap(), &split("MockA")).unwrap())
            .iter()
            .all(|&n| n > 0)
    );

    // Waking a helper that has gone idle allocates its job. With the pool's only thread taken,
    // the helper is never idle and never comes, so every loop takes the shared path and no more.
    let pool = std::sync::Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let (taken, (_release, released)) =
        (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    pool.spawn(move || {
        taken.0.send(()).unwrap();
        released.recv().unwrap_err();
    });
    taken.1.recv().unwrap();
    let threaded =
        tenon_tests::builder_with_cpu_acc().thread_pool(pool).threads(2).build().unwrap();
    assert_eq!(allocations(&threaded.load(graph().unwrap()).unwrap()), [0; 10]);
}
