//! Decoders whose cache a session keeps, or the caller feeds. Both must give the logits that one run
//! on the whole text gives, which has no cache to get wrong.

use std::time::Duration;

use tenon::{Error, ImportOptions, LoadOptions, Model, Network, Session};
use tenon_graph::DataType::{Bool, Float16, Float32, Int32, Int64};
use tenon_graph::{Op, Tensor, TensorInfo};
use tenon_tests::PluginFolder;

use crate::decoders::{Export, POSITIONS, VOCABULARY, decoder, feed, noise};
use crate::write::{Graph, Message, Node, flags, floats, halves, ints, node, scalar, tensor};
use crate::{BACKENDS, assert_mentions, load, open, run};

const EXPORTS: [Export; 6] = [
    Export::Concat,
    Export::Sliced,
    Export::Merged,
    Export::GroupQuery,
    Export::Attention,
    Export::TensorScatter,
];

fn open_cached(file: Message, capacity: usize) -> Result<Model, String> {
    let mut options = ImportOptions::default();
    options.kv_cache = Some(capacity);
    Model::from_bytes(file, &options).map_err(|error| error.to_string())
}

fn cached(export: Export, capacity: usize, backends: &[&str]) -> Network {
    load(open_cached(decoder(export), capacity).unwrap(), backends).unwrap()
}

/// The inputs of the model as it is exported, before any token.
fn with_empty_pasts(export: Export, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
    let (batch, is_merged) = (inputs[0].info().shape()[0], export == Export::Merged);
    let rows = if export == Export::TensorScatter { 40 } else { 0 };
    let past = Tensor::zeros(TensorInfo::new(Float32, [batch, 2, rows, 4])).unwrap();
    inputs.extend(is_merged.then(|| flags(&[1], &[0])));
    inputs.extend(vec![past; 4 + usize::from(is_merged)]);
    inputs
}

/// A batch of texts, with the logits of all their tokens.
struct Text {
    export: Export,
    padding: Vec<usize>,
    seed: usize,
    logits: Tensor,
}

impl Text {
    fn new(export: Export, padding: &[usize], length: usize, seed: usize) -> Self {
        let network = load(open(decoder(export)).unwrap(), BACKENDS[1]).unwrap();
        let inputs = with_empty_pasts(export, feed(export, padding, 0, length, seed));
        let logits = run(&network, &inputs).unwrap().pop().unwrap();
        Self { export, padding: padding.to_vec(), seed, logits }
    }

    fn feed(&self, start: usize, end: usize) -> Vec<Tensor> {
        feed(self.export, &self.padding, start, end, self.seed)
    }

    /// Checks the logits of the tokens up to `end`, except those of padding.
    #[track_caller]
    fn check(&self, logits: &Tensor, end: usize) {
        let (count, length) = (logits.info().shape()[1], self.logits.info().shape()[1]);
        let expected = Vec::from_iter(self.logits.as_slice::<f32>().unwrap().chunks(VOCABULARY));
        for (index, found) in logits.as_slice::<f32>().unwrap().chunks(VOCABULARY).enumerate() {
            let (row, at) = (index / count, end - count + index % count);
            let expected = expected[row * length + at];
            let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-4);
            let export = self.export;
            assert!(
                is_close || at < self.padding[row],
                "{export:?} at {at}: {found:?}, {expected:?}"
            );
        }
    }

    fn try_to(&self, session: &mut Session, end: usize) -> tenon::Result<Vec<Tensor>> {
        let inputs = self.feed(session.cache_length(), end);
        session.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))
    }

    /// Feeds the text up to each of `ends` in turn.
    #[track_caller]
    fn advance(&self, session: &mut Session, ends: &[usize]) {
        for &end in ends {
            self.check(&self.try_to(session, end).unwrap()[0], end);
            assert_eq!(session.cache_length(), end);
        }
    }
}

fn paddings(export: Export) -> [&'static [usize]; 2] {
    let takes_padding = !matches!(export, Export::GroupQuery | Export::TensorScatter);
    [&[0], if takes_padding { &[2, 0, 4] } else { &[0, 0] }]
}

#[test]
fn a_kept_cache_gives_the_logits_of_the_whole_text() {
    for export in EXPORTS {
        for (backends, padding) in BACKENDS.into_iter().zip(paddings(export).into_iter().rev()) {
            let (text, network) = (Text::new(export, padding, 20, 0), cached(export, 20, backends));
            assert_eq!(network.outputs().len(), 1);
            let mut session = network.session();
            text.advance(&mut session, &[3, 4, 5, 9, 10, 19, 20]);
            // With one token in the cache and 19 new ones, only one length is possible.
            session.truncate_cache(1).unwrap();
            text.advance(&mut session, &[20]);
            session.reset();
            Text::new(export, &[0; 4], 6, 1).advance(&mut session, &[1, 2, 6]);
        }
    }
}

#[test]
fn a_token_makes_no_plan_and_writes_only_its_rows() {
    for export in EXPORTS {
        let (text, network) = (Text::new(export, &[0], 12, 0), cached(export, 500, BACKENDS[1]));
        let mut session = network.session();
        text.advance(&mut session, &[4, 5]);
        let planned = network.planning_time();
        text.advance(&mut session, &[6, 7, 8, 9, 10, 11]);
        assert_eq!(network.planning_time(), planned, "{export:?}");
        let inputs = text.feed(11, 12);
        let stages = session.stages_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
        let [stage] = &stages[..] else { panic!("{export:?} has {} stages", stages.len()) };
        assert_eq!(stage.plan.graph().updates_in_place().count(), 4, "{export:?}");
        let layers = stage.plan.graph().layers().iter();
        let counted = layers.filter(|it| matches!(&it.op, Op::Attention(op) if op.counted));
        assert_eq!(counted.count(), 2, "{export:?}");
        assert_eq!(network.fallbacks(), [], "{export:?}");
    }
}

#[test]
fn the_released_plugin_of_level_2_updates_the_cache_in_place() {
    let folder = PluginFolder::default();
    folder.add_c("level2", "tests/released/0.2/c-plugin/plugin.c", &[]);
    let runtime = tenon_tests::builder().backend_path(folder.path()).build().unwrap();
    for export in EXPORTS {
        let options = LoadOptions::new().backends(["Level2", "CpuRef"]);
        let network =
            runtime.load_with(open_cached(decoder(export), 12).unwrap(), &options).unwrap();
        let (text, mut session) =
            (Text::new(export, paddings(export)[1], 12, 0), network.session());
        text.advance(&mut session, &[5, 6, 8, 9]);
        let inputs = text.feed(9, 10);
        let stages = session.stages_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
        let layers = stages[0].plan.graph().layers().iter().zip(stages[0].plan.layers());
        let updates = layers.filter(|(it, _)| matches!(&it.op, Op::UpdateSlice(op) if op.in_place));
        assert_eq!(Vec::from_iter(updates.map(|(_, it)| it.backend.clone())), ["Level2"; 4]);
    }
}

#[test]
fn plugins_of_level_1_give_the_same_logits() {
    let folder = PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    folder.add_c("level1", "tests/released/0.1/c-plugin/plugin.c", &[]);
    let runtime = tenon_tests::builder().backend_path(folder.path()).build().unwrap();
    // `QuirkyA` takes every layer of level 1, so it needs no other backend.
    for (export, backends) in EXPORTS
        .into_iter()
        .flat_map(|export| [(export, &["QuirkyA"][..]), (export, &["Level1", "CpuRef"])])
    {
        let options = LoadOptions::new().backends(backends.iter().copied());
        let network =
            runtime.load_with(open_cached(decoder(export), 12).unwrap(), &options).unwrap();
        let (text, mut session) =
            (Text::new(export, paddings(export)[1], 12, 0), network.session());
        text.advance(&mut session, &[5, 6, 8, 9]);
        let inputs = text.feed(9, 10);
        let stages = session.stages_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
        assert!(stages[0].plan.layers().iter().any(|layer| layer.backend == backends[0]));
    }
}

#[test]
fn a_cache_that_is_cut_back_forgets_the_rest() {
    for export in EXPORTS {
        let [first, second] = [0, 1].map(|seed| Text::new(export, &[0], 12, seed));
        let mut session = cached(export, 16, BACKENDS[1]).session();
        // The two texts share only their first token.
        first.advance(&mut session, &[1, 12]);
        let mut copy = session.clone();
        session.truncate_cache(1).unwrap();
        second.advance(&mut session, &[2, 5]);
        copy.truncate_cache(10).unwrap();
        first.advance(&mut copy, &[11]);
        assert_mentions(&session.truncate_cache(6).unwrap_err().to_string(), &["holds only 5"]);
        session.truncate_cache(0).unwrap();
        first.advance(&mut session, &[2, 3]);
    }
}

#[test]
fn a_run_that_fails_leaves_the_cache_intact() {
    for export in EXPORTS {
        let text = Text::new(export, &[0], 9, 0);
        let mut session = cached(export, 8, BACKENDS[1]).session();
        for reached in [0, 5] {
            let error = text.try_to(&mut session, 9).unwrap_err();
            assert!(
                matches!(error, Error::CacheFull { length, capacity: 8, .. } if length == reached)
            );
            let mut inputs = text.feed(reached, reached + 1);
            inputs[0].as_mut_slice::<i64>().unwrap()[0] = 99;
            let error = session.run(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap_err();
            assert_mentions(&error.to_string(), &["99"]);
            text.advance(&mut session, &[reached + 1, (reached + 5).min(8)]);
        }
    }
    let mut session = cached(Export::Concat, 8, BACKENDS[1]).session();
    let inputs = feed(Export::Concat, &[0], 3, 4, 0);
    let error = session.run(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap_err();
    assert_mentions(&error.to_string(), &["`attention_mask` must cover the 0 tokens", "[1, 4]"]);
    Text::new(Export::Concat, &[0], 3, 0).advance(&mut session, &[3]);
    let error = Text::new(Export::Concat, &[0, 0], 4, 0).try_to(&mut session, 4).unwrap_err();
    assert_mentions(&error.to_string(), &["has 2 rows", "begun with 1"]);
}

#[test]
fn the_ordinary_loop_plans_once_for_many_lengths() {
    for export in EXPORTS.into_iter().filter(|&export| export != Export::TensorScatter) {
        let text = Text::new(export, paddings(export)[1], 14, 0);
        let [network, exact] =
            [(); 2].map(|()| load(open(decoder(export)).unwrap(), BACKENDS[1]).unwrap());
        let mut inputs = with_empty_pasts(export, text.feed(0, 5));
        let (first_past, mut planned) =
            (inputs.len() - 4 - usize::from(export == Export::Merged), None);
        for end in 5..14 {
            let mut outputs = run(&network, &inputs).unwrap();
            text.check(&outputs.pop().unwrap(), end);
            // A plan that was prepared for these very shapes is used instead.
            exact.plans_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
            for (found, expected) in outputs.iter().zip(run(&exact, &inputs).unwrap()) {
                assert_eq!(found.info(), expected.info());
                let [found, expected] = [found, &expected].map(|it| it.as_slice::<f32>().unwrap());
                assert!(
                    found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-4),
                    "{export:?}"
                );
            }
            outputs.truncate(if end == 5 { 5 } else { 4 });
            inputs.splice(first_past..first_past + outputs.len(), outputs);
            inputs.splice(..2, text.feed(end, end + 1).into_iter().take(2));
            if export == Export::Merged {
                inputs[3] = flags(&[1], &[1]);
            }
            if end > 5 {
                let time: &mut Duration = planned.get_or_insert(network.planning_time());
                assert_eq!(network.planning_time(), *time, "{export:?}");
            }
        }
    }
}

#[test]
fn the_ordinary_loop_takes_any_past_and_rows_of_any_length() {
    let export = Export::GroupQuery;
    let [network, exact] =
        [(); 2].map(|()| load(open(decoder(export)).unwrap(), BACKENDS[1]).unwrap());
    for (seed, padding) in [[0, 0], [0, 2], [0, 0]].iter().enumerate() {
        // To this operator, a mask with zeros says that the row is shorter.
        let mut inputs = feed(export, padding, 6, 7, 0);
        inputs.extend((0..4).map(|past| noise(&[2, 2, 6, 4], 4 * seed + past)));
        exact.plans_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
        let [found, expected] = [&network, &exact].map(|it| run(it, &inputs).unwrap());
        for (found, expected) in found.iter().zip(&expected) {
            let [found, expected] = [found, expected].map(|it| it.as_slice::<f32>().unwrap());
            // Beyond a row's length, the exact plan gives zeros.
            assert!(found.iter().zip(expected).all(|(a, b)| *b == 0.0 || (a - b).abs() < 2e-4));
        }
        assert_eq!(found[0].as_slice::<f32>().unwrap().last() == Some(&0.0), padding[1] > 0);
    }
}

#[test]
fn prepared_plans_serve_a_whole_conversation() {
    let options = LoadOptions::new().compile_in_runs(false);
    let model = open_cached(decoder(Export::Concat), 8).unwrap();
    let runtime = tenon_tests::builder().build().unwrap();
    assert_mentions(
        &runtime.compile_to_bytes(model.clone(), &options).unwrap_err().to_string(),
        &["one plan", "`kv-cache`"],
    );
    let network = runtime.load_with(model, &options).unwrap();
    for count in [1, 3] {
        network.prepare(&[[1, count]; 2]).unwrap();
    }
    let (text, mut session) = (Text::new(Export::Concat, &[0], 8, 0), network.session());
    text.advance(&mut session, &[3, 4, 5]);
    assert!(matches!(text.try_to(&mut session, 7), Err(Error::NotPrepared(_))));
    text.advance(&mut session, &[8]);
}

#[test]
fn only_the_last_logits_are_computed() {
    let mut options = ImportOptions::default();
    (options.kv_cache, options.logits_to_keep) = (Some(16), Some(2));
    let model = Model::from_bytes(decoder(Export::GroupQuery), &options).unwrap();
    let (text, network) =
        (Text::new(Export::GroupQuery, &[0], 9, 0), load(model, BACKENDS[1]).unwrap());
    let mut session = network.session();
    for (end, rows) in [(5, 2), (6, 1), (9, 2)] {
        let logits = text.try_to(&mut session, end).unwrap().remove(0);
        assert_eq!(logits.info().shape(), [1, rows, VOCABULARY]);
        text.check(&logits, end);
    }
    for plan in
        network.plans_for(&Vec::from_iter(text.feed(0, 5).iter().map(Tensor::view))).unwrap()
    {
        let shapes = Vec::from_iter(plan.graph().operands().iter().map(|it| it.info.shape()));
        assert!(!shapes.contains(&&[1, 5, VOCABULARY][..]));
    }
}

/// A decoder whose present is the past and the tokens, and whose logits are `nodes` of that.
fn summarizing(nodes: impl IntoIterator<Item = Node>) -> Message {
    let graph = Graph::default()
        .input("input_ids", Int64, "1 tokens")
        .input("past", Float32, "1 length")
        .constant("zero", ints(&[0]))
        .constant("one", ints(&[1]))
        .constant("minus_three", ints(&[-3]))
        .constant("two_rows", ints(&[2, 1]))
        .constant("nine_rows", ints(&[9, 1]))
        .constant("rows_of_nine", ints(&[-1, 9]))
        .constant("table", floats(&[9], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]))
        .constant("end", ints(&[i64::MAX]))
        .node(node("Cast", "input_ids", "new").int("to", 1))
        .node(node("Concat", "past new", "present").int("axis", 1));
    let graph = nodes.into_iter().fold(graph, Graph::node);
    graph.output("logits", Float32, None).output("present", Float32, None).model(17)
}

#[test]
fn sizes_and_indices_are_those_of_the_filled_part() {
    let count = [node("Shape", "present", "shape"), node("Cast", "shape", "logits").int("to", 1)];
    let last_but_one = [
        node("Sub", "minus_three zero", "back"),
        node("Add", "back one", "index"),
        node("Gather", "present index", "logits").int("axis", 1),
    ];
    let by_coordinates = [
        node("Concat", "zero minus_three", "coordinates").int("axis", 0),
        node("GatherND", "present coordinates", "logits"),
    ];
    // The end of a table, as long as the cache: ALiBi in MPT.
    let from_table = [
        node("Shape", "present", "total").int("start", 1),
        node("Neg", "minus_three", "three"),
        node("Mul", "three three", "nine"),
        node("Sub", "nine total", "first"),
        node("Slice", "table first end", "weights"),
        node("MatMul", "present weights", "logits"),
    ];
    let twice = [node("Tile", "present two_rows", "rows"), node("ReduceSum", "rows", "logits")];
    let kept = [
        node("Dropout", "present", "same mask"),
        node("Cast", "mask", "ones").int("to", 1),
        node("ReduceSum", "ones", "logits"),
    ];
    let cases: [(Vec<Node>, &[f32]); 9] = [
        (kept.into(), &[3.0]),
        (by_coordinates.into(), &[-5.0]),
        (from_table.into(), &[-30.0 - 49.0 - 16.0]),
        (twice.into(), &[-28.0]),
        (count.into(), &[1.0, 3.0]),
        (last_but_one.into(), &[-7.0]),
        (vec![node("ReduceMax", "present", "logits")], &[-2.0]),
        (vec![node("ReduceSum", "present one", "logits")], &[-14.0]),
        (vec![node("Transpose", "present", "t"), node("MatMul", "present t", "logits")], &[78.0]),
    ];
    for (nodes, expected) in cases {
        let network = load(open_cached(summarizing(nodes), 9).unwrap(), BACKENDS[1]).unwrap();
        let mut session = network.session();
        let say = |session: &mut Session, words: &[i64]| {
            let ids = Tensor::from_slice([1, words.len()], words).unwrap();
            session.run(&[ids.view()]).unwrap().remove(0)
        };
        say(&mut session, &[-5, -7, 100, 100, 100]);
        session.truncate_cache(2).unwrap();
        assert_eq!(say(&mut session, &[-2]).as_slice::<f32>().unwrap(), expected);
    }
}

#[test]
fn a_float16_cache_is_read_as_it_lies_under_a_float32_mask() {
    let graph = Graph::default()
        .input("input_ids", Float16, "1 1 tokens 2")
        .input("attention_mask", Bool, "1 1 1 total")
        .input("past", Float16, "1 1 length 2")
        .constant("seen", floats(&[], &[0.0]))
        .constant("hidden", floats(&[], &[f32::NEG_INFINITY]))
        .node(node("Concat", "past input_ids", "present").int("axis", 2))
        .node(node("Transpose", "present", "keys").ints("perm", &[0, 1, 3, 2]))
        .node(node("MatMul", "input_ids keys", "narrow"))
        .node(node("Cast", "narrow", "scores").int("to", 1))
        .node(node("Where", "attention_mask seen hidden", "mask"))
        .node(node("Add", "scores mask", "masked"))
        .node(node("Softmax", "masked", "wide"))
        .node(node("Cast", "present", "values").int("to", 1))
        .node(node("MatMul", "wide values", "mixed"))
        .node(node("Cast", "mixed", "logits").int("to", 10))
        .output("logits", Float16, None)
        .output("present", Float16, None);
    let network = load(open_cached(graph.model(17), 50).unwrap(), BACKENDS[1]).unwrap();
    let mut session = network.session();
    let inputs = |token: [f32; 2], mask: &[u8]| {
        [halves(&[1, 1, 1, 2], &token), flags(&[1, 1, 1, mask.len()], mask)]
    };
    session.run(&inputs([4.0, 2.0], &[1]).each_ref().map(Tensor::view)).unwrap();
    session.run(&inputs([9.0, 9.0], &[1, 0]).each_ref().map(Tensor::view)).unwrap();
    let last = inputs([0.0, 0.0], &[1, 0, 1]);
    let plan = session.plans_for(&last.each_ref().map(Tensor::view)).unwrap().remove(0);
    let is_cache = |info: &&TensorInfo| info.element_count() == 100;
    let caches = plan.graph().operands().iter().map(|it| &it.info).filter(is_cache);
    assert_eq!(Vec::from_iter(caches.map(TensorInfo::data_type)), [Float16; 2]);
    let logits = session.run(&last.each_ref().map(Tensor::view)).unwrap();
    assert_eq!(logits, [halves(&[1, 1, 1, 2], &[2.0, 1.0])]);
}

#[test]
fn a_causal_operator_must_not_get_the_cache_as_new_keys() {
    let file = |is_causal| {
        let attention = node("Attention", "input_ids present present", "logits");
        let attention = attention.int("q_num_heads", 1).int("kv_num_heads", 1);
        let graph = Graph::default()
            .input("input_ids", Float32, "1 tokens 1")
            .input("past", Float32, "1 length 1")
            .node(node("Concat", "past input_ids", "present").int("axis", 1))
            .node(attention.int("is_causal", is_causal));
        graph.output("logits", Float32, None).output("present", Float32, None).model(23)
    };
    let [plain, causal] = [0, 1].map(|it| load(open_cached(file(it), 9).unwrap(), BACKENDS[1]));
    assert_mentions(&causal.unwrap_err(), &["gets the cache as new keys"]);
    let mut session = plain.unwrap().session();
    session.run(&[floats(&[1, 1, 1], &[6.0]).view()]).unwrap();
    let logits = session.run(&[floats(&[1, 1, 1], &[0.0]).view()]).unwrap();
    assert_eq!(logits, [floats(&[1, 1, 1], &[3.0])]);
}

#[test]
fn a_windowed_cache_is_served_only_where_the_session_keeps_it() {
    let inputs = "zeros zeros input_ids past.k past.v last total";
    let attention =
        node("com.microsoft::GroupQueryAttention", inputs, "logits present.k present.v");
    let attention = attention.int("num_heads", 1).int("kv_num_heads", 1);
    let file = Graph::default()
        .input("input_ids", Float32, "1 tokens 1")
        .input("last", Int32, "1")
        .input("total", Int32, "")
        .input("past.k", Float32, "1 1 window 1")
        .input("past.v", Float32, "1 1 window 1")
        .node(node("Sub", "input_ids input_ids", "zeros"))
        .node(attention.int("local_window_size", 2).int("sliding_window_cache", 1));
    let outputs = ["logits", "present.k", "present.v"].into_iter();
    let file = outputs.fold(file, |graph, name| graph.output(name, Float32, None)).model(21);
    assert_mentions(&open(file.clone()).unwrap_err(), &["`sliding_window_cache`", "`kv-cache`"]);
    let mut session = load(open_cached(file, 9).unwrap(), BACKENDS[1]).unwrap().session();
    for (at, (value, mean)) in (0i32..).zip([(2.0, 2.0), (4.0, 3.0), (8.0, 6.0), (2.0, 5.0)]) {
        let inputs = [floats(&[1, 1, 1], &[value]), tensor(&[1], &[at]), scalar(at + 1)];
        let logits = session.run(&inputs.each_ref().map(Tensor::view)).unwrap();
        assert_eq!(logits, [floats(&[1, 1, 1], &[mean])]);
    }
}

#[test]
fn a_cache_that_cannot_be_kept_is_refused_at_the_load() {
    let refusal = |file, capacity| {
        let error =
            open_cached(file, capacity).and_then(|model| load(model, BACKENDS[1])).unwrap_err();
        assert_mentions(&error, &["key-value cache cannot be kept"]);
        error
    };
    let mean = || summarizing([node("ReduceMean", "present", "logits").named("average")]);
    assert_mentions(&refusal(mean(), 9), &["`average` (ReduceMean)"]);
    let window = [node("Slice", "present minus_three end one", "logits")];
    assert_mentions(&refusal(summarizing(window), 9), &["(Slice)", "some lengths only"]);
    assert_mentions(
        &refusal(summarizing([node("Neg", "present", "logits")]), 9),
        &["`logits` grows"],
    );
    // With a full cache, this reshape would change nothing.
    let regrouped = [
        node("Tile", "present nine_rows", "rows"),
        node("Reshape", "rows rows_of_nine", "groups"),
        node("ReduceSum", "groups one", "sums"),
        node("ReduceMax", "sums", "logits"),
    ];
    assert_mentions(&refusal(summarizing(regrouped), 9), &["(Reshape)", "with another axis"]);
    assert_mentions(&refusal(decoder(Export::Sliced), POSITIONS + 1), &["lower capacity"]);
    assert_mentions(&refusal(decoder(Export::Concat), 0), &["capacity must be"]);
    let plain = Graph::default().input("x", Float32, "1").output("x", Float32, "1").model(17);
    assert_mentions(&refusal(plain, 9), &["export it with its past"]);

    // The caller can still feed such a cache.
    let network = load(open(mean()).unwrap(), BACKENDS[1]).unwrap();
    let inputs = [Tensor::from_slice([1, 1], &[6i64]).unwrap(), floats(&[1, 2], &[1.0, 2.0])];
    assert_eq!(run(&network, &inputs).unwrap()[0], floats(&[1, 1], &[3.0]));

    // Even one whose present does not grow as its ports suggest.
    let sliding = Graph::default()
        .input("input_ids", Int64, "1 tokens")
        .input("past", Float32, "1 length")
        .node(node("Neg", "past", "present"))
        .output("present", Float32, None);
    let network = load(open(sliding.model(17)).unwrap(), BACKENDS[1]).unwrap();
    assert_eq!(run(&network, &inputs).unwrap(), [floats(&[1, 2], &[-1.0, -2.0])]);
}

#[test]
fn a_past_is_not_taken_for_the_tokens() {
    let buffer = Graph::default()
        .input("tokens", Int64, "4")
        .constant("at", tensor(&[1, 1], &[0i64]))
        .node(node("ScatterND", "tokens at new", "next"))
        .output("next", Int64, "4");
    let alone = buffer.clone().constant("new", ints(&[7])).model(17);
    assert_mentions(&open_cached(alone, 4).unwrap_err(), &["a name for tokens"]);

    let fed = buffer.input("new", Int64, "1").input("new_tokens", Int64, "1 1").model(17);
    let model = open_cached(fed, 4).unwrap();
    assert_eq!(model.inputs()[model.cache_ports().unwrap().tokens].name, "new_tokens");
}

#[test]
fn countless_pasts_each_find_their_present() {
    const COUNT: usize = 20_000;
    let mut graph = Graph::default().input("input_ids", Int64, "1 tokens");
    for index in 0..COUNT {
        let (past, present) = (format!("past.{index}"), format!("present.{index}"));
        graph = graph.input(&past, Float32, "1 past").node(node("Identity", &past, &present));
        graph = graph.output(&format!("present.{}", COUNT - 1 - index), Float32, None);
    }
    let model = Model::from_bytes(graph.model(17), &ImportOptions::default()).unwrap();
    let pairs = model.cache_ports().unwrap().entries.iter().map(|it| (it.past, it.present));
    assert!(pairs.eq((1..=COUNT).zip((0..COUNT).rev())));
}
