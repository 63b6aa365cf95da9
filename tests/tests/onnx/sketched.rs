//! Writes the ONNX file of a [sketch]. The number after an operator is the model's opset, `ms.`
//! before it is ONNX Runtime's domain, and the option `{N,a,b}` is a subgraph of `N` inputs that
//! gives back those at `a` and `b`, or else the outer graph's first tensor. The option `#1` is the
//! first graph that follows the model's own.

use tenon_graph::DataType::Float32;

use crate::damage::sketch::{self, Operand, Tensor};
use crate::write::{Graph, Message, Node, attribute, header, node, type_code};

const GIVE_NO_TENSOR: [&str; 8] = [
    "Optional",
    "OptionalGetElement",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceMap",
    "SplitToSequence",
];

pub fn file(sketch: &str) -> Option<Vec<u8>> {
    let sketched = sketch::parse(sketch)?;
    let outputs = sketched.iter().flatten().flat_map(|node| &node.outputs).enumerate();
    let names = Vec::from_iter(outputs.map(|(i, it)| it.name.clone().unwrap_or(format!("y{i}"))));
    let (mut graphs, mut first) = (vec![Graph::default(); sketched.len()], names.len());
    for (index, nodes) in sketched.iter().enumerate().rev() {
        first -= nodes.iter().map(|node| node.outputs.len()).sum::<usize>();
        graphs[index] = graph(nodes, &"t".repeat(index + 1), (&names, first), &mut graphs)?;
    }
    let preview = Message::default().bytes(1, "ai.onnx.preview").int(2, 1);
    let opset = sketched[0][0].number.unwrap_or(29);
    Some(graphs.swap_remove(0).model(opset.into()).bytes(8, preview).0)
}

/// The names of its new tensors begin with `prefix`, and those of its outputs are `names[made..]`.
fn graph(
    nodes: &[sketch::Node],
    prefix: &str,
    (names, mut made): (&[String], usize),
    graphs: &mut [Graph],
) -> Option<Graph> {
    let (mut graph, mut declared) = (Graph::default(), 0);
    let lists_outputs = nodes.iter().any(|node| node.operator == "out");
    for (place, sketched) in nodes.iter().enumerate() {
        let mut inputs = Vec::new();
        for operand in &sketched.inputs {
            inputs.push(match operand {
                Operand::New(tensor) => {
                    let name = tensor.name.clone().unwrap_or(format!("{prefix}{declared}"));
                    (graph, declared) = (declare(graph, &name, tensor), declared + 1);
                    name
                }
                Operand::Output(index) => names.get(*index)?.clone(),
                Operand::Absent => "_".into(),
            });
        }
        let own = &names[made..][..sketched.outputs.len()];
        made += own.len();
        let outputs = own.iter().zip(&sketched.outputs);
        graph = match sketched.operator {
            "in" => outputs.clone().fold(graph, |graph, (name, it)| declare(graph, name, it)),
            "out" => inputs.iter().fold(graph, |graph, name| graph.untyped_output(name)),
            operator => {
                let operator = operator.replace("ms.", "com.microsoft::");
                let bare = node(&operator, &inputs.join(" "), &own.join(" "));
                graph.node(sketched.options.iter().fold(bare, |n, it| with_option(n, it, graphs)))
            }
        };
        for (name, tensor) in outputs.filter(|_| !lists_outputs) {
            if place + 1 == nodes.len() {
                graph = graph.output(name, tensor.data_type, &*sizes(tensor));
            } else if !GIVE_NO_TENSOR.contains(&sketched.operator) {
                // This keeps the node alive, and has its type inferred and checked.
                graph = graph.untyped_output(name);
            }
        }
    }
    Some(graph)
}

fn sizes(tensor: &Tensor) -> String {
    tensor.shape.iter().map(|size| format!("{size} ")).collect()
}

fn constant(name: &str, tensor: &Tensor) -> Option<Message> {
    Some(header(name, type_code(tensor.data_type), &tensor.shape).bytes(9, tensor.data.as_ref()?))
}

fn declare(graph: Graph, name: &str, tensor: &Tensor) -> Graph {
    match constant(name, tensor) {
        Some(constant) if tensor.is_variable => {
            graph.initializer(constant).input(name, tensor.data_type, &*sizes(tensor))
        }
        Some(constant) => graph.initializer(constant),
        None => graph.input(name, tensor.data_type, &*sizes(tensor)),
    }
}

fn with_option(node: Node, &(name, value): &(&str, &str), graphs: &mut [Graph]) -> Node {
    if let Some(graph) =
        value.strip_prefix('#').and_then(|it| graphs.get_mut(it.parse::<usize>().ok()?))
    {
        // Each graph is used once, so that the file cannot outgrow the sketch.
        with_graph(node, name, std::mem::take(graph))
    } else if let Ok(number) = value.parse() {
        node.int(name, number)
    } else if let Ok(number) = value.parse() {
        node.float(name, number)
    } else if let Some(numbers) = sketch::list(value) {
        node.ints(name, &numbers)
    } else if let Some(numbers) = sketch::list(value) {
        node.floats(name, &numbers)
    } else if let Some(tensor) = sketch::tensor(value).and_then(|it| constant("", &it)) {
        node.with(attribute(name, 4).bytes(5, tensor))
    } else if let Some(numbers) = sketch::list(&value.replace('{', "[").replace('}', "]")) {
        with_graph(node, name, subgraph(&numbers))
    } else if value.contains('+') {
        node.with(value.split('+').fold(attribute(name, 8), |all, one| all.bytes(9, one)))
    } else {
        // `>` would begin the outputs.
        node.text(name, &value.replace('~', "->"))
    }
}

/// ONNX Runtime wants a name for each subgraph.
fn with_graph(node: Node, name: &str, graph: Graph) -> Node {
    node.graph(name, Graph(graph.0.bytes(2, name)))
}

fn subgraph(numbers: &[u8]) -> Graph {
    let (&count, results) = numbers.split_first().unwrap_or((&0, &[]));
    let graph = (0..count).fold(Graph::default(), |g, i| g.input(&format!("in{i}"), Float32, None));
    results.iter().fold(graph, |graph, &index| {
        graph.output(&if index < count { format!("in{index}") } else { "t0".into() }, Float32, "2")
    })
}
