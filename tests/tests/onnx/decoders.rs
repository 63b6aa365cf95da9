//! Tiny language models, in the forms that exporters give them. Each has two blocks of four heads
//! in two groups, and takes `input_ids` and `attention_mask`.

use tenon_graph::DataType::{Bool, Float32, Int64};
use tenon_graph::Tensor;

use super::write::{Graph, Message, Node, flags, floats, ints, node, scalar, tensor};

pub const VOCABULARY: usize = 11;
/// The positions that the tables cover.
pub const POSITIONS: usize = 600;
const BLOCKS: usize = 2;
const HEAD: usize = 4;
const WIDTH: usize = 4 * HEAD;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Export {
    /// Optimum's: `Concat`, a mask that is gathered from the flattened padding, and guarded softmaxes.
    Concat,
    /// An older one, whose causal mask is sliced from a table and assigned to with `ScatterND`.
    Sliced,
    /// `Concat` in the branches of an `If`, with cross-attention to `encoder_hidden_states` `[B, 3, 16]`.
    Merged,
    /// ONNX Runtime GenAI's, with rotation and a window. It does not declare the width of a head.
    GroupQuery,
    /// The standard's `Attention`, with a past, a window and a soft cap.
    Attention,
    /// The standard's `TensorScatter` into a static cache. It takes `write_indices` and no mask.
    TensorScatter,
}

#[derive(Default)]
struct Writer {
    graph: Graph,
    names: usize,
}

/// Numbers between -1 and 1 that depend on `seed`.
pub fn noise(shape: &[usize], seed: usize) -> Tensor {
    let value = |index: usize| ((index * 7919 + seed * 104_729) as f32 * 0.618).sin();
    floats(shape, &Vec::from_iter((0..shape.iter().product()).map(value)))
}

impl Writer {
    fn edit(&mut self, edit: impl FnOnce(Graph) -> Graph) {
        self.graph = edit(std::mem::take(&mut self.graph));
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("t{}", self.names)
    }

    fn constant(&mut self, value: Tensor) -> String {
        let name = self.name();
        self.edit(|graph| graph.constant(&name, value));
        name
    }

    fn ints(&mut self, values: &[i64]) -> String {
        self.constant(ints(values))
    }

    fn op_with(&mut self, operator: &str, inputs: &[&str], set: impl Fn(Node) -> Node) -> String {
        let name = self.name();
        self.edit(|graph| graph.node(set(node(operator, &inputs.join(" "), &name))));
        name
    }

    fn op(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.op_with(operator, inputs, |node| node)
    }

    /// An operator whose last input is a list of integers.
    fn by(&mut self, operator: &str, x: &str, list: &[i64]) -> String {
        let list = self.ints(list);
        self.op(operator, &[x, &list])
    }

    fn join(&mut self, parts: &[&str], axis: i64) -> String {
        self.op_with("Concat", parts, |node| node.int("axis", axis))
    }

    fn cast(&mut self, x: &str, code: i64) -> String {
        self.op_with("Cast", &[x], |node| node.int("to", code))
    }

    /// The size of one axis, as a list.
    fn size(&mut self, x: &str, axis: i64) -> String {
        let shape = self.op("Shape", &[x]);
        self.by("Gather", &shape, &[axis])
    }

    fn range(&mut self, start: &str, limit: &str) -> String {
        let [start, limit] = [start, limit].map(|bound| self.op("Squeeze", &[bound]));
        let step = self.constant(scalar(1i64));
        self.op("Range", &[&start, &limit, &step])
    }

    fn linear(&mut self, x: &str, units: usize, seed: usize) -> String {
        let weights = self.constant(noise(&[WIDTH, units], seed));
        let y = self.op("MatMul", &[x, &weights]);
        self.op("Tanh", &[&y])
    }

    fn heads(&mut self, x: &str) -> String {
        let x = self.by("Reshape", x, &[0, 0, -1, HEAD as i64]);
        self.op_with("Transpose", &[&x], |node| node.ints("perm", &[0, 2, 1, 3]))
    }

    fn merge_heads(&mut self, x: &str) -> String {
        let x = self.op_with("Transpose", &[x], |node| node.ints("perm", &[0, 2, 1, 3]));
        self.by("Reshape", &x, &[0, 0, -1])
    }

    /// Each of two groups twice, with all the shape arithmetic that PyTorch writes for it.
    fn repeat(&mut self, x: &str) -> String {
        let [batch, steps] = [0, 2].map(|axis| self.size(x, axis));
        let [two, four, open] = [2, 4, -1].map(|size| self.ints(&[size]));
        let shape = self.join(&[&batch, &two, &two, &steps, &four], 0);
        let is_open = self.op("Equal", &[&shape, &open]);
        let one = self.ints(&[1]);
        let shape = self.op("Where", &[&is_open, &one, &shape]);
        let x = self.by("Unsqueeze", x, &[2]);
        let x = self.op("Expand", &[&x, &shape]);
        let shape = self.join(&[&batch, &four, &steps, &four], 0);
        self.op("Reshape", &[&x, &shape])
    }

    fn attend(&mut self, [queries, keys, values]: [&str; 3], mask: Option<&str>) -> String {
        let [keys, values] = [keys, values].map(|x| self.repeat(x));
        let keys = self.op_with("Transpose", &[&keys], |node| node.ints("perm", &[0, 1, 3, 2]));
        let scale = self.constant(scalar(0.7f32));
        let keys = self.op("Mul", &[&keys, &scale]);
        let mut scores = self.op("MatMul", &[queries, &keys]);
        if let Some(mask) = mask {
            let (start, end, axis) = (self.ints(&[0]), self.size(&values, 2), self.ints(&[3]));
            let mask = self.op("Slice", &[mask, &start, &end, &axis]);
            scores = self.op("Add", &[&scores, &mask]);
        }
        let weights = self.op("Softmax", &[&scores]);
        let (is_nan, zero) = (self.op("IsNaN", &[&weights]), self.constant(scalar(0f32)));
        let weights = self.op("Where", &[&is_nan, &zero, &weights]);
        let y = self.op("MatMul", &[&weights, &values]);
        self.merge_heads(&y)
    }

    fn additive(&mut self, is_seen: &str) -> String {
        let [zero, least] = [0.0, f32::MIN].map(|value| self.constant(scalar(value)));
        self.op("Where", &[is_seen, &zero, &least])
    }

    fn gathered_mask(&mut self, past: &str, total: &str) -> String {
        let (zero, batch) = (self.ints(&[0]), self.size("input_ids", 0));
        let [rows, places, keys] = [(&*zero, &*batch), (past, total), (&zero, total)]
            .map(|(start, limit)| self.range(start, limit));
        let rows = self.by("Reshape", &rows, &[-1, 1, 1, 1]);
        let places = self.by("Reshape", &places, &[1, 1, -1, 1]);
        let is_earlier = self.op("LessOrEqual", &[&keys, &places]);
        let flags = self.cast("attention_mask", 9);
        let pitch = self.size(&flags, 1);
        let flat = self.op_with("Flatten", &[&flags], |node| node.int("axis", 2));
        let firsts = self.op("Mul", &[&rows, &pitch]);
        let indices = self.op("Add", &[&keys, &firsts]);
        let is_real = self.op("Gather", &[&flat, &indices]);
        let (is_real, shape) = (self.by("Reshape", &is_real, &[-1]), self.op("Shape", &[&indices]));
        let is_real = self.op("Reshape", &[&is_real, &shape]);
        let is_seen = self.op("And", &[&is_earlier, &is_real]);
        self.additive(&is_seen)
    }

    /// `mask = table[past:total, :total]`, and then `mask[:, b, :] = mask & padding[b]` for all `b`.
    fn sliced_mask(&mut self, past: &str, total: &str) -> String {
        let lower = (0..POSITIONS * POSITIONS).map(|at| u8::from(at % POSITIONS <= at / POSITIONS));
        let table = self.constant(flags(&[POSITIONS, POSITIONS], &Vec::from_iter(lower)));
        let (zero, batch) = (self.ints(&[0]), self.size("input_ids", 0));
        let (starts, ends) = (self.join(&[past, &zero], 0), self.join(&[total, total], 0));
        let is_earlier = self.op("Slice", &[&table, &starts, &ends]);
        let is_real = self.cast("attention_mask", 9);
        let is_real = self.by("Unsqueeze", &is_real, &[1]);
        let is_seen = self.op("And", &[&is_earlier, &is_real]);
        let (updates, shape) = (self.additive(&is_seen), self.op("Shape", &[&is_seen]));
        let count = self.size("input_ids", 1);
        let along = [(&*batch, [-1, 1, 1]), (&count, [1, -1, 1]), (total, [1, 1, -1])];
        let coordinates = along.map(|(limit, sizes)| {
            let numbers = self.range(&zero, limit);
            let numbers = self.by("Reshape", &numbers, &sizes);
            let numbers = self.op("Expand", &[&numbers, &shape]);
            self.by("Unsqueeze", &numbers, &[3])
        });
        let indices = self.join(&coordinates.each_ref().map(String::as_str), 3);
        let zeros = self.op("ConstantOfShape", &[&shape]);
        let mask = self.op("ScatterND", &[&zeros, &indices, &updates]);
        self.by("Unsqueeze", &mask, &[1])
    }

    fn rename(&mut self, x: &str, name: &str) {
        self.edit(|graph| graph.node(node("Identity", x, name)).output(name, Float32, None));
    }

    /// The whole model. Its outputs' names end in `suffix`.
    fn body(&mut self, export: Export, has_past: bool, suffix: &str) {
        let count = self.size("input_ids", 1);
        let past = match export {
            Export::TensorScatter => self.by("Gather", "write_indices", &[0]),
            _ if has_past => self.size("past_key_values.0.key", 2),
            _ => self.ints(&[0]),
        };
        let total = self.op("Add", &[&past, &count]);
        let [words, places] = [(VOCABULARY, 1), (POSITIONS, 2)]
            .map(|(rows, seed)| self.constant(noise(&[rows, WIDTH], seed)));
        let mut x = self.op("Gather", &[&words, "input_ids"]);
        let mut mask = String::new();
        match export {
            Export::Concat | Export::Merged => mask = self.gathered_mask(&past, &total),
            Export::Sliced => {
                let rows = self.op("Slice", &[&places, &past, &total]);
                (x, mask) = (self.op("Add", &[&x, &rows]), self.sliced_mask(&past, &total));
            }
            Export::Attention => {
                let flags = self.cast("attention_mask", 9);
                mask = self.by("Unsqueeze", &flags, &[1, 2]);
            }
            Export::GroupQuery | Export::TensorScatter => {}
        }
        for block in 0..BLOCKS {
            let [q, k, v] = [(WIDTH, 3), (WIDTH / 2, 4), (WIDTH / 2, 5)]
                .map(|(units, seed)| self.linear(&x, units, seed + 10 * block));
            let pasts = ["key", "value"].map(|role| format!("past_key_values.{block}.{role}"));
            let presents = ["key", "value"].map(|role| format!("present.{block}.{role}{suffix}"));
            let y = match export {
                Export::Concat | Export::Sliced | Export::Merged => {
                    let [q, mut k, mut v] = [q, k, v].map(|x| self.heads(&x));
                    if has_past {
                        (k, v) = (self.join(&[&pasts[0], &k], 2), self.join(&[&pasts[1], &v], 2));
                    }
                    self.rename(&k, &presents[0]);
                    self.rename(&v, &presents[1]);
                    self.attend([&q, &k, &v], Some(&mask))
                }
                _ => self.fused(export, [&q, &k, &v], [&pasts, &presents], [&mask, &total]),
            };
            x = self.op("Add", &[&x, &y]);
        }
        if export == Export::Merged {
            let mut cross = "past_key_values.0.encoder.key".to_string();
            let present = match has_past {
                true => self.constant(floats(&[0, 2, 1, HEAD], &[])),
                false => {
                    let keys = self.linear("encoder_hidden_states", WIDTH / 2, 7);
                    cross = self.heads(&keys);
                    cross.clone()
                }
            };
            self.rename(&present, &format!("present.0.encoder.key{suffix}"));
            let queries = self.heads(&x);
            let y = self.attend([&queries, &cross, &cross], None);
            x = self.op("Add", &[&x, &y]);
        }
        let weights = self.constant(noise(&[WIDTH, VOCABULARY], 6));
        let logits = self.op("MatMul", &[&x, &weights]);
        self.rename(&logits, &format!("logits{suffix}"));
    }

    /// Attention as one operator, which also gives the presents.
    fn fused(
        &mut self,
        export: Export,
        [q, k, v]: [&str; 3],
        [pasts, presents]: [&[String; 2]; 2],
        [mask, total]: [&str; 2],
    ) -> String {
        let (y, pasts_in) = (self.name(), pasts.join(" "));
        let outputs = format!("{y} {}", presents.join(" "));
        let standard = |inputs: String, outputs: &str| {
            let attention = node("Attention", &inputs, outputs).int("is_causal", 1);
            attention.int("q_num_heads", 4).int("kv_num_heads", 2).int("left_window_size", 5)
        };
        let attention = match export {
            Export::GroupQuery => {
                let (sums, one) = (self.by("ReduceSum", "attention_mask", &[1]), self.ints(&[1]));
                let (lasts, total) =
                    (self.op("Sub", &[&sums, &one]), self.size("attention_mask", 1));
                let [lasts, total] = [lasts, total].map(|x| self.cast(&x, 6));
                let [cos, sin] = [8, 9].map(|seed| self.constant(noise(&[POSITIONS, 2], seed)));
                let inputs = format!("{q} {k} {v} {pasts_in} {lasts} {total} {cos} {sin}");
                let grouped = node("com.microsoft::GroupQueryAttention", &inputs, &outputs);
                let grouped = grouped.int("num_heads", 4).int("kv_num_heads", 2);
                grouped.int("do_rotary", 1).int("local_window_size", 6)
            }
            Export::Attention => {
                standard(format!("{q} {k} {v} {mask} {pasts_in}"), &outputs).float("softcap", 2.0)
            }
            _ => {
                for ((past, new), present) in pasts.iter().zip([k, v]).zip(presents) {
                    let inputs = format!("{past} {} write_indices", self.heads(new));
                    self.edit(|graph| graph.node(node("TensorScatter", &inputs, present)));
                }
                let batch = self.op("Shape", &["write_indices"]);
                let (q, filled) = (self.heads(q), self.op("Expand", &[total, &batch]));
                standard(format!("{q} {} _ _ _ {filled}", presents.join(" ")), &y)
            }
        };
        self.edit(|graph| graph.node(attention));
        self.edit(|graph| presents.iter().fold(graph, |all, name| all.output(name, Float32, None)));
        if export == Export::TensorScatter { self.merge_heads(&y) } else { y }
    }
}

/// The model's own inputs come first, then the pasts. Its presents are followed by `logits`.
pub fn decoder(export: Export) -> Message {
    let mut graph = Graph::default().input("input_ids", Int64, "batch tokens");
    graph = match export {
        Export::TensorScatter => graph.input("write_indices", Int64, "batch"),
        _ => graph.input("attention_mask", Int64, "batch total"),
    };
    let mut names = Vec::new();
    if export == Export::Merged {
        graph = Graph::default()
            .input("input_ids", Int64, "batch tokens")
            .input("decoder_attention_mask", Int64, "batch total")
            .input("encoder_hidden_states", Float32, "batch 3 16")
            .input("use_cache_branch", Bool, "1")
            .node(node("Identity", "decoder_attention_mask", "attention_mask"));
    }
    let shape = if export == Export::GroupQuery { "batch 2 past width" } else { "batch 2 past 4" };
    let own = (0..BLOCKS).flat_map(|block| ["key", "value"].map(|role| format!("{block}.{role}")));
    for name in own.chain((export == Export::Merged).then(|| "0.encoder.key".into())) {
        graph = graph.input(&format!("past_key_values.{name}"), Float32, shape);
        names.push(format!("present.{name}"));
    }
    if export != Export::Merged {
        let mut writer = Writer { graph, names: 0 };
        writer.body(export, true, "");
        return writer.graph.model(25);
    }
    names.push("logits".into());
    let [with_past, without] = [true, false].map(|has_past| {
        let mut writer = Writer::default();
        writer.body(export, has_past, ".branch");
        writer.graph
    });
    let branch = node("If", "use_cache_branch", &names.join(" "));
    graph = graph.node(branch.graph("then_branch", with_past).graph("else_branch", without));
    names.iter().fold(graph, |graph, name| graph.output(name, Float32, None)).model(25)
}

/// The inputs other than the cache for the tokens `start..end` of a batch of `text`. Row `r` begins
/// with `padding[r]` tokens of padding.
pub fn feed(
    export: Export,
    padding: &[usize],
    start: usize,
    end: usize,
    text: usize,
) -> Vec<Tensor> {
    let (batch, rows) = (padding.len(), || padding.iter().enumerate());
    let word = |row: usize, at: usize| ((at * at + 3 * row + text * at) % VOCABULARY) as i64;
    let ids = rows().flat_map(|(row, _)| (start..end).map(move |at| word(row, at)));
    let mask = rows().flat_map(|(_, &first)| (0..end).map(move |at| i64::from(at >= first)));
    let mut inputs = vec![tensor(&[batch, end - start], &Vec::from_iter(ids))];
    inputs.push(match export {
        Export::TensorScatter => ints(&vec![start as i64; batch]),
        _ => tensor(&[batch, end], &Vec::from_iter(mask)),
    });
    inputs.extend((export == Export::Merged).then(|| noise(&[batch, 3, WIDTH], 12)));
    inputs
}
