//! In a process with little memory and time, a model runs or is refused under the default limits.
//! It never aborts, as it would if its bookkeeping were not counted.

use std::process::Command;

use tenon::{Limit, Model, Tensor};
use tenon_graph::DataType::{Bool, Float32, Int64};

use crate::write::{Graph, Message, floats, header, ints, node, scalar};

const MEBIBYTE: u64 = 1 << 20;

/// Makes the calling test go on in a child process. Gives whether this is the child.
fn is_child() -> bool {
    const MARK: &str = "TENON_TEST_IS_CHILD";
    if std::env::var_os(MARK).is_some() {
        cap(libc::RLIMIT_CPU as _, 60);
        return true;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    // Each thread's own arena would reserve addresses in steps larger than these caps.
    child.args(["--exact", &test]).env(MARK, "").env("MALLOC_ARENA_MAX", "1");
    // A backtrace takes more memory than is left, and then hangs.
    child.env("RUST_BACKTRACE", "0");
    let output = child.output().unwrap();
    let text = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap()).concat();
    assert!(output.status.success() && text.contains(" 1 passed"), "{}: {text}", output.status);
    false
}

fn cap(resource: i32, most: u64) {
    let limit = libc::rlimit { rlim_cur: most as _, rlim_max: most as _ };
    // SAFETY: `limit` is readable.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}

/// A figure of the process's status, in bytes.
fn status(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    figure.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}

/// Leaves this process 32 MiB more, and gives what opens and runs a file in it.
fn capped(resource: i32, usage: &str) -> impl Fn(Message) -> tenon::Result<Vec<Tensor>> + use<> {
    let runtime = tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap();
    cap(resource, status(usage) + 32 * MEBIBYTE);
    move |file| {
        let network = runtime.load(Model::from_bytes(file, &Default::default())?)?;
        network.run(&[floats(&[1], &[1.0]).view()])
    }
}

#[track_caller]
fn assert_refused(outcome: tenon::Result<Vec<Tensor>>) {
    let error = outcome.unwrap_err();
    assert_eq!(error.limit(), Some(Limit::TotalBytes), "{error}");
}

fn with_ports(graph: Graph) -> Message {
    graph.input("x", Float32, "1").output("y", Float32, None).model(18)
}

/// Makes `a` a copy of `given`, by a shape that needs the turn `i`. So the loop cannot be rolled.
const UNROLLING: [(&str, &str, &str); 3] =
    [("Range", "i i turns", "empty"), ("Shape", "empty", "same"), ("Reshape", "given same", "a")];

/// `body` makes `b` and the condition `again` from `a`, the turn `i` and the condition `go`.
fn repeat(turns: i64, body: &[(&str, &str, &str)]) -> Message {
    let ports =
        Graph::default().input("i", Int64, "").input("go", Bool, "").input("given", Float32, "1");
    let ports = ports.output("again", Bool, None).output("b", Float32, "1");
    let body = UNROLLING
        .iter()
        .chain(body)
        .fold(ports, |graph, (op, from, to)| graph.node(node(op, from, to)));
    let graph =
        Graph::default().constant("turns", scalar(turns)).constant("on", crate::write::flag(true));
    let graph = graph.constant("far", scalar(1e30f32));
    with_ports(graph.node(node("Loop", "turns on x", "y").graph("body", body)))
}

/// Lengthens the loop until it is refused, so that one of the lengths lies just within the limit.
fn lengthen(resource: i32, usage: &str, fits: i64, body: &[(&str, &str, &str)]) {
    let run = capped(resource, usage);
    // A process that has already run a model has less left, so each length gets a child.
    let is_refused = |turns| {
        // SAFETY: this process has no other thread at work, and the child does not return.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::_exit(match run(repeat(turns, body)) {
                    Ok(_) => 0,
                    Err(error) if error.limit() == Some(Limit::TotalBytes) => 1,
                    Err(_) => 2,
                });
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
            assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) < 2, "{turns}: {status}");
            libc::WEXITSTATUS(status) == 1
        }
    };
    let lengths = std::iter::successors(Some(fits), |turns| Some(turns + turns / 8));
    let refused =
        lengths.take_while(|&turns| turns < 65_000).find(|&turns| is_refused(turns)).unwrap();
    assert!(refused > fits, "{fits} turns fit with room to spare");
    assert!(is_refused(65_000));
}

#[test]
fn an_unrolled_loop_runs_or_is_refused_at_any_length() {
    if is_child() {
        let body = [("Mish", "a", "c"), ("Mish", "c", "b"), ("Identity", "go", "again")];
        lengthen(libc::RLIMIT_AS as _, "VmSize:", 600, &body);
    }
}

#[test]
fn a_loop_with_a_plan_for_each_turn_runs_or_is_refused_at_any_length() {
    if is_child() {
        let body = [("CastLike", "i a", "c"), ("Add", "a c", "b"), ("Less", "b far", "again")];
        lengthen(libc::RLIMIT_DATA as _, "VmData:", 900, &body);
    }
}

#[test]
fn a_loop_s_memory_does_not_grow_with_its_turns() {
    if !is_child() {
        return;
    }
    let run = capped(libc::RLIMIT_AS as _, "VmSize:");
    // Each turn carries a mebibyte, so all of them would take 40.
    let count_up = |again: &str, more: &[(&str, &str, &str)]| {
        let ports = Graph::default().input("i", Int64, "").input("go", Bool, "");
        let body = ports.input("given", Float32, None).output(again, Bool, None);
        let nodes = [("Add", "a x", "b"), ("ReduceMax", "b", "most"), ("Less", "most far", "low")];
        let nodes = nodes.iter().chain(more).map(|(op, from, to)| node(op, from, to));
        let body = nodes.fold(body.output("b", Float32, None), Graph::node);
        let graph = Graph::default()
            .constant("turns", scalar(40i64))
            .constant("far", scalar(1e30f32))
            .constant("shape", ints(&[1 << 18]))
            .node(node("Expand", "x shape", "wide"))
            .node(node("Loop", "turns _ wide", "last").graph("body", body));
        run(with_ports(graph.node(node("ReduceMin", "last", "y")))).unwrap()
    };
    let rolling = [("Identity", "given", "a")];
    for outputs in
        [count_up("go", &rolling), count_up("low", &rolling), count_up("low", &UNROLLING)]
    {
        assert_eq!(outputs, [floats(&[1], &[41.0])]);
    }
}

#[test]
fn a_run_that_cannot_have_its_memory_is_not_planned() {
    if is_child() {
        let run = capped(libc::RLIMIT_AS as _, "VmSize:");
        let spread = |count| {
            let graph = Graph::default().constant("shape", ints(&[count]));
            with_ports(graph.node(node("Expand", "x shape", "y")))
        };
        assert_eq!(run(spread(4 << 20)).unwrap()[0].info().shape(), [4 << 20]);
        assert_refused(run(spread(8 << 20)));
    }
}

/// Multiplies by each of these matrices.
fn products(weights: impl Iterator<Item = (String, Message)>) -> Message {
    let product = |graph: Graph, (name, matrix): (String, Message)| {
        let output = format!("by_{name}");
        let product = node("MatMul", &format!("x {name}"), &output);
        graph.initializer(matrix).node(product).output(&output, Float32, None)
    };
    weights.fold(Graph::default().input("x", Float32, "1 256"), product).model(18)
}

#[test]
fn a_file_is_not_in_memory_while_it_is_opened_nor_beside_its_packed_weights() {
    if is_child() {
        let path = tempfile::NamedTempFile::new().unwrap();
        let matrix = |index| {
            let name = format!("w{index}");
            (name.clone(), header(&name, 1, &[256, 2048]).bytes(9, vec![0x3f; 2 << 20]))
        };
        std::fs::write(&path, products((0..16).map(matrix))).unwrap();
        let runtime = tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap();
        // SAFETY: it only hands free memory back.
        #[cfg(target_env = "gnu")]
        unsafe {
            libc::malloc_trim(0)
        };
        // This resets the peak.
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let before = status("VmRSS:");
        let growth = || status("VmHWM:").saturating_sub(before) / MEBIBYTE;
        let model = Model::from_file(&path).unwrap();
        assert!(growth() < 8, "opening 32 MiB took {}", growth());
        let _network = runtime.load(model).unwrap();
        assert!((32..52).contains(&growth()), "loading 32 MiB took {}", growth());
    }
}

#[test]
fn a_model_may_have_more_data_files_than_the_process_has_descriptors() {
    if is_child() {
        let (folder, ones) = (tempfile::tempdir().unwrap(), floats(&[256, 80], &[1.0; 256 * 80]));
        let matrix = |index| {
            let name = format!("w{index}");
            std::fs::write(folder.path().join(&name), ones.bytes()).unwrap();
            let location = Message::default().bytes(1, "location").bytes(2, &name);
            (name.clone(), header(&name, 1, &[256, 80]).bytes(13, location).int(14, 1))
        };
        std::fs::write(folder.path().join("model.onnx"), products((0..300).map(matrix))).unwrap();
        let runtime = tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap();
        cap(libc::RLIMIT_NOFILE as _, 256);
        let model = Model::from_file(folder.path().join("model.onnx")).unwrap();
        let input = floats(&[1, 256], &[1.0; 256]);
        let outputs = runtime.load(model.clone()).unwrap().run(&[input.view()]).unwrap();
        assert!(outputs == vec![floats(&[1, 80], &[256.0; 80]); 300]);

        std::fs::write(folder.path().join("w299"), vec![0; ones.bytes().len()]).unwrap();
        let error = runtime.load(model).unwrap_err().to_string();
        assert!(error.contains("w299: the file has changed"), "{error}");
    }
}
