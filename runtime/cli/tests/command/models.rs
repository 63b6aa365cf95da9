//! Tiny ONNX files that give their inputs back, and so show what the command made of a file.

/// ONNX's numbers for element types.
pub const FLOAT32: u64 = 1;
pub const UINT8: u64 = 2;
pub const INT8: u64 = 3;
pub const INT32: u64 = 6;
pub const INT64: u64 = 7;
pub const BOOL: u64 = 9;

/// In a shape, a size that is left open.
pub const OPEN: u64 = 0;

/// One input, and the output that repeats it.
pub struct Pair<'a> {
    pub input: &'a str,
    pub output: &'a str,
    pub element: u64,
    pub shape: &'a [u64],
}

/// A model from `x` to `y`.
pub fn echo(element: u64, shape: &[u64]) -> Vec<u8> {
    model("Identity", &[Pair { input: "x", output: "y", element, shape }])
}

/// A model that applies `operator` to each input. Every node is named after its output.
pub fn model(operator: &str, pairs: &[Pair]) -> Vec<u8> {
    let mut graph = Vec::new();
    for pair @ Pair { input, output, .. } in pairs {
        graph.extend(field(
            1,
            [field(1, input), field(2, output), field(3, output), field(4, operator)].concat(),
        ));
        graph.extend(field(11, value_info(input, pair)));
        graph.extend(field(12, value_info(output, pair)));
    }
    of_graph(graph)
}

/// `y = x + w` for one float, where `w` is all of the file `location`.
pub fn with_external_weights(location: &str) -> Vec<u8> {
    let pair = Pair { input: "x", output: "y", element: FLOAT32, shape: &[1] };
    let node = [field(1, "x"), field(1, "w"), field(2, "y"), field(3, "y"), field(4, "Add")];
    let place = field(13, [field(1, "location"), field(2, location)].concat());
    let weights = [number(1, 1), number(2, FLOAT32), field(8, "w"), place, number(14, 1)];
    let (input, output) = (field(11, value_info("x", &pair)), field(12, value_info("y", &pair)));
    of_graph([field(1, node.concat()), field(5, weights.concat()), input, output].concat())
}

/// `y = x + w` for one float, where `w` is an input whose initializer is 3.
pub fn with_optional_input() -> Vec<u8> {
    let pair = Pair { input: "x", output: "y", element: FLOAT32, shape: &[1] };
    let node = [field(1, "x"), field(1, "w"), field(2, "y"), field(4, "Add")];
    let weights = [number(1, 1), number(2, FLOAT32), field(8, "w"), field(9, 3f32.to_le_bytes())];
    let ports =
        [(11, "w"), (11, "x"), (12, "y")].map(|(tag, name)| field(tag, value_info(name, &pair)));
    of_graph([field(1, node.concat()), field(5, weights.concat()), ports.concat()].concat())
}

fn of_graph(graph: Vec<u8>) -> Vec<u8> {
    let (version, operator_set) = (number(1, 8), field(8, number(2, 17)));
    [version, field(7, graph), operator_set].concat()
}

fn value_info(name: &str, pair: &Pair) -> Vec<u8> {
    let axis = |&size: &u64| field(1, if size == OPEN { Vec::new() } else { number(1, size) });
    let shape = Vec::from_iter(pair.shape.iter().flat_map(axis));
    let tensor_type = [number(1, pair.element), field(2, shape)].concat();
    [field(1, name), field(2, field(1, tensor_type))].concat()
}

fn field(tag: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&varint(tag << 3 | 2), &varint(content.len() as u64), content].concat()
}

fn number(tag: u64, value: u64) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

fn varint(value: u64) -> Vec<u8> {
    match value {
        0..128 => vec![value as u8],
        _ => [vec![value as u8 | 128], varint(value >> 7)].concat(),
    }
}
