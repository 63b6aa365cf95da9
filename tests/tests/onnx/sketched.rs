//! Writes the ONNX file of a [sketch]. The number after an operator is the model's opset, `ms.`
//! before it is ONNX Runtime's domain, and the option `{N,a,b}` is a subgraph of `N` inputs that
//! gives back those at `a` and `b`, or else the outer graph's first tensor.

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
    let nodes = sketch::parse(sketch)?;
    let (mut graph, mut declared, mut made) = (Graph::default(), 0, 0);
    for (place, sketched) in nodes.iter().enumerate() {
        let mut inputs = String::new();
        for operand in &sketched.inputs {
            inputs += &match operand {
                Operand::New(tensor) => {
                    graph = declare(graph, &format!("t{declared}"), tensor);
                    declared += 1;
                    format!("t{} ", declared - 1)
                }
                Operand::Output(index) => format!("y{index} "),
                Operand::Absent => "_ ".into(),
            };
        }
        let names = Vec::from_iter((made..).take(sketched.outputs.len()).map(|i| format!("y{i}")));
        made += names.len();
        let operator = sketched.operator.replace("ms.", "com.microsoft::");
        let bare = node(&operator, &inputs, &names.join(" "));
        graph = graph.node(sketched.options.iter().fold(bare, with_option));
        for (name, tensor) in names.iter().zip(&sketched.outputs) {
            if place + 1 == nodes.len() {
                graph = graph.output(name, tensor.data_type, &*sizes(tensor));
            } else if !GIVE_NO_TENSOR.contains(&sketched.operator) {
                // This keeps the node alive, and has its type inferred and checked.
                graph = graph.untyped_output(name);
            }
        }
    }
    let preview = Message::default().bytes(1, "ai.onnx.preview").int(2, 1);
    Some(graph.model(nodes[0].number.unwrap_or(29).into()).bytes(8, preview).0)
}

fn sizes(tensor: &Tensor) -> String {
    tensor.shape.iter().map(|size| format!("{size} ")).collect()
}

fn constant(name: &str, tensor: &Tensor) -> Option<Message> {
    Some(header(name, type_code(tensor.data_type), &tensor.shape).bytes(9, tensor.data.as_ref()?))
}

fn declare(graph: Graph, name: &str, tensor: &Tensor) -> Graph {
    match constant(name, tensor) {
        Some(constant) => graph.initializer(constant),
        None => graph.input(name, tensor.data_type, &*sizes(tensor)),
    }
}

fn with_option(node: Node, &(name, value): &(&str, &str)) -> Node {
    if let Ok(number) = value.parse() {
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
        node.graph(name, subgraph(&numbers))
    } else if value.contains('+') {
        node.with(value.split('+').fold(attribute(name, 8), |all, one| all.bytes(9, one)))
    } else {
        // `>` would begin the outputs.
        node.text(name, &value.replace('~', "->"))
    }
}

fn subgraph(numbers: &[u8]) -> Graph {
    let (&count, results) = numbers.split_first().unwrap_or((&0, &[]));
    let graph = (0..count).fold(Graph::default(), |g, i| g.input(&format!("in{i}"), Float32, None));
    results.iter().fold(graph, |graph, &index| {
        graph.output(&if index < count { format!("in{index}") } else { "t0".into() }, Float32, "2")
    })
}
