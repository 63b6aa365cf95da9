//! The ways in which a file stores weights, shapes and signatures.

use tenon::graph::f16;
use tenon::{Dimension, ImportOptions, Model};

use crate::code;
use crate::flat::Field::{Byte, Bytes, Child, Children, Int, Ints, Text};
use crate::writer::{
    FLOAT16, File, INT4, INT8, INT32, Subgraph, builtin, float, floats, int8, ints, tensor,
};
use crate::{check, import, layers, load, numbers, values};

/// Multiplies `[1, 10, 100, 1000]` by weights `[2, 4]`, which `declare` adds.
fn product(declare: impl FnOnce(&mut Subgraph) -> i32) -> Subgraph {
    let mut g = Subgraph::default();
    let (x, weights) = (g.input(float(&[1, 4])), declare(&mut g));
    let y = g.apply(builtin(code::FULLY_CONNECTED), &[x, weights, -1], float(&[]));
    g.returning(&[y])
}

fn check_product(file: impl Into<File>, expected: [f64; 2]) {
    check(file, &[&[1., 10., 100., 1000.]], &[1, 2], &expected);
}

const INT2: i8 = 19;
const WEIGHTS: [f32; 8] = [1., 2., 3., 4., 0., 0., -1., 2.];

#[test]
fn float16_weights_are_widened() {
    let graph = product(|g| {
        let halves = g.tensor(tensor(FLOAT16, &[2, 4]).data(&WEIGHTS.map(f16::from_f32)));
        g.apply(builtin(code::DEQUANTIZE), &[halves], float(&[]))
    });
    check_product(graph, [4321., 1900.]);
}

#[test]
fn quantized_weights_meet_a_float_input() {
    let weights = tensor(INT8, &[2, 4]).scales(0, &[1., 0.5], 0).data(&WEIGHTS.map(|w| w as i8));
    check_product(product(|g| g.tensor(weights)), [4321., 950.]);
}

/// `WEIGHTS` in 4 bits, with a scale for each two of them.
fn in_blocks(g: &mut Subgraph) -> i32 {
    let scales = g.tensor(tensor(FLOAT16, &[2, 2]).data(&[1., 2., 3., 4.].map(f16::from_f32)));
    let blocks = Child(vec![(0, Int(scales)), (1, Int(-1)), (2, Int(2))]);
    g.tensor(
        tensor(INT4, &[2, 4])
            .with(4, Child(vec![(4, Byte(2)), (5, blocks)]))
            .data(&[0x21u8, 0x43, 0x00, 0x2f]),
    )
}

pub fn blockwise_product() -> Subgraph {
    product(in_blocks)
}

#[test]
fn four_bit_weights_have_a_scale_for_each_block() {
    check_product(blockwise_product(), [8621., 7600.]);

    let mut g = Subgraph::default();
    let (rows, table) = (g.input(tensor(INT32, &[2])), in_blocks(&mut g));
    let y = g.apply(builtin(code::EMBEDDING_LOOKUP), &[rows, table], float(&[]));
    check(g.returning(&[y]), &[&[1., 0.]], &[2, 4], &[0., 0., -4., 8., 1., 2., 6., 8.]);
}

#[test]
fn two_bit_weights_stay_packed() {
    // The rows are 1 0 -1 -2 and -2 1 1 0.
    let weights = || tensor(INT2 as _, &[2, 4]).scales(0, &[1., 0.5], 0).data(&[0xb1u8, 0x16]);
    check_product(product(|g| g.tensor(weights())), [-2099., 54.]);

    let mut g = Subgraph::default();
    let (rows, table) = (g.input(tensor(INT32, &[1])), g.tensor(weights()));
    let y = g.apply(builtin(code::EMBEDDING_LOOKUP), &[rows, table], float(&[]));
    let look_up = g.returning(&[y]);
    check(look_up.clone(), &[&[1.]], &[1, 4], &[-1., 0.5, 0.5, 0.]);
    for graph in [look_up, product(|g| g.tensor(weights()))] {
        let graph = layers(&import(graph).unwrap());
        let read = graph.layers().iter().flat_map(|layer| &layer.inputs);
        assert_eq!(read.filter(|&&id| graph.info(id).data_type().bits() == 2).count(), 1);
        assert_eq!(graph.layers().len(), 1);
    }
}

/// `WEIGHTS` without their one empty block of 1 by 2.
pub fn sparse_product() -> Subgraph {
    let dense = |size| vec![(1, Int(size))];
    let list = |values: &[u8]| Child(vec![(0, Bytes(values.into()))]);
    let listed = vec![
        (0, Byte(1)),
        (2, Byte(3)),
        (3, list(&[0, 2, 3])),
        (4, Byte(3)),
        (5, list(&[0, 1, 1])),
    ];
    let layout = vec![
        (0, Ints(vec![0, 1, 2])),
        (1, Ints(vec![1])),
        (2, Children(vec![dense(2), listed, dense(2)])),
    ];
    product(|g| {
        let sparse = g.tensor(floats(&[2, 4], &[1., 2., 3., 4., -1., 2.]).with(6, Child(layout)));
        g.apply(builtin(code::DENSIFY), &[sparse], float(&[]))
    })
}

#[test]
fn sparse_blocks_go_to_their_places() {
    check_product(sparse_product(), [4321., 1900.]);
}

#[test]
fn buffers_may_follow_the_flatbuffer_at_any_alignment() {
    let graph = product(|g| {
        g.tensor(int8(&[1], 1.0, 0).data(&[0i8]));
        g.tensor(floats(&[2, 4], &WEIGHTS))
    });
    check_product(File { appended: true, ..graph.into() }, [4321., 1900.]);
}

#[test]
fn weights_stay_in_the_file_and_keep_their_identity() {
    let file = File::from(product(|g| g.tensor(floats(&[2, 4], &WEIGHTS)))).bytes();
    let place = file.as_ptr_range();
    let model = Model::from_bytes(file, &ImportOptions::default()).unwrap();
    let weights =
        || layers(&model).operands().iter().find_map(|operand| operand.constant.clone()).unwrap();
    assert_eq!(weights().id(), weights().id());
    assert!(place.contains(&weights().bytes().unwrap().as_ptr()));
}

#[test]
fn a_large_file_on_disk_gives_every_kind_of_weights() {
    const WIDTH: i32 = 40_000;
    let ones = vec![1.0; WIDTH as usize];
    let mut g = Subgraph::default();
    let x = g.input(float(&[1, WIDTH]));
    let levels = vec![vec![(1, Int(1))], vec![(1, Int(WIDTH))]];
    let layout = Child(vec![(0, Ints(vec![0, 1])), (2, Children(levels))]);
    let sparse = g.tensor(floats(&[1, WIDTH], &ones).with(6, layout));
    let two_bits = tensor(INT2 as _, &[1, WIDTH]).scales(0, &[1.], 0).data(&[0x55u8; 10_000]);
    let weights = [
        g.tensor(floats(&[1, WIDTH], &ones)),
        g.apply(builtin(code::DENSIFY), &[sparse], float(&[])),
        g.tensor(two_bits),
    ];
    let sums = weights.map(|w| g.apply(builtin(code::FULLY_CONNECTED), &[x, w, -1], float(&[])));
    let (mut file, path) =
        (File::from(g.returning(&sums)), tempfile::NamedTempFile::new().unwrap());
    for appended in [false, true] {
        file.appended = appended;
        std::fs::write(&path, file.bytes()).unwrap();
        let model = Model::from_file(&path).unwrap();
        let input = tenon::Tensor::from_slice([1, ones.len()], &ones).unwrap();
        for sum in load(&model).unwrap().run(&[input.view()]).unwrap() {
            crate::assert_near(&sum, &[WIDTH.into()]);
        }
        std::fs::write(&path, vec![0; file.bytes().len()]).unwrap();
        assert!(load(&model).unwrap_err().to_string().contains("the file has changed"));
    }
}

#[test]
fn layers_are_named_after_their_outputs() {
    let graph =
        Subgraph::single(builtin(code::TANH), &[float(&[1])], &[float(&[]).named("block/tanh")]);
    assert_eq!(&*layers(&import(graph).unwrap()).layers()[0].name, "block/tanh");
}

#[test]
fn an_open_axis_takes_any_size() {
    // A half for each row, summed.
    let mut g = Subgraph::default();
    let x = g.input(float(&[1, 2]).with(7, Ints(vec![-1, 2])));
    let shape = g.apply(builtin(code::SHAPE), &[x], tensor(INT32, &[2]));
    let half = g.tensor(floats(&[], &[0.5]));
    let halves = g.apply(builtin(code::FILL), &[shape, half], float(&[1, 2]));
    let first = g.tensor(ints(&[], &[0]));
    let y = g.apply(builtin(code::SUM), &[halves, first], float(&[2]));
    let model = import(g.returning(&[y])).unwrap();

    let dimensions = model.inputs()[0].dimensions.as_deref().unwrap();
    assert!(matches!(
        dimensions,
        [Dimension::Variable { default: Some(1), .. }, Dimension::Fixed(2)]
    ));
    let network = load(&model).unwrap();
    for rows in [1, 5, 0] {
        let x = values(&model.inputs()[0].info(&[rows, 2]), &vec![0.; rows * 2]);
        assert_eq!(numbers(&network.run(&[x.view()]).unwrap()[0]), [rows as f64 / 2.; 2]);
    }
}

pub fn two_signatures() -> File {
    let graph = |code| Subgraph::single(builtin(code), &[float(&[1]), float(&[1])], &[float(&[1])]);
    let alias = |name: &str, tensor| vec![(0, Text(name.into())), (1, Int(tensor))];
    let inputs = Children(vec![alias("subtrahend", 1), alias("minuend", 0)]);
    let signature = vec![
        (0, inputs),
        (1, Children(vec![alias("difference", 2)])),
        (2, Text("subtract".into())),
        (4, Int(1)),
    ];
    // No signature leads to the last subgraph, so it need not be supported.
    File {
        signatures: vec![signature],
        ..File::new([graph(code::ADD), graph(code::SUB), graph(code::HASHTABLE)])
    }
}

#[test]
fn a_signature_has_its_own_subgraph_names_and_order() {
    check(two_signatures(), &[&[1.], &[5.]], &[1], &[6.]);
    let with_signature = |key: &str| {
        let mut options = ImportOptions::default();
        options.signature = Some(key.into());
        Model::from_bytes(two_signatures().bytes(), &options)
    };
    let model = with_signature("subtract").unwrap();
    assert_eq!([&model.inputs()[0].name, &model.outputs()[0].name], ["subtrahend", "difference"]);
    let [one, five] = [1., 5.].map(|value| values(&model.inputs()[0].info(&[1]), &[value]));
    assert_eq!(numbers(&load(&model).unwrap().run(&[one.view(), five.view()]).unwrap()[0]), [4.]);

    let error = with_signature("divide").unwrap_err().to_string();
    assert_eq!(error, "the model has no signature `divide`; it has `subtract`");
}

#[test]
fn ports_of_one_name_are_kept_apart() {
    let x = float(&[1]).named("x");
    let model =
        import(Subgraph::single(builtin(code::ADD), &[x.clone(), x], &[float(&[])])).unwrap();
    assert_eq!([&model.inputs()[0].name, &model.inputs()[1].name], ["x", "x#1"]);
}
