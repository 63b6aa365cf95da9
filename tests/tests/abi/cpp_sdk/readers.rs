//! What C++ reads of a layer, through C's readers, against what Rust holds; and the guard.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use tenon::graph::layers::{Conv2d, Custom};
use tenon::graph::schema::{Attribute, AttributeSchema, Value};
use tenon::graph::{Granularity, Graph, GraphBuilder, Op, Quantization};
use tenon::{DataType, Tensor, TensorInfo};
use tenon_plugin::__private::abi::{self, TenonAttribute, TenonPlugin, TenonStatus, Void};

use super::{compile, folder_with};
use crate::support::{assert_says, float, on};

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| compile(&["tests/plugins/reader.cpp"]));

/// Gives each layer to the table's `supports`. The host would pass only layers whose tensors suit
/// their attributes, and these have no tensors.
fn ask(ops: &[Op]) -> Vec<(TenonStatus, String)> {
    unsafe extern "C" fn write(context: *mut Void, text: *const c_char) {
        // SAFETY: the context is the string below, and the text ends in a zero.
        unsafe { *context.cast::<String>() = CStr::from_ptr(text).to_string_lossy().into() };
    }
    let folder = folder_with(&LIBRARY);
    // SAFETY: the library is the test's own, and each call follows the contract. The structs that
    // are zeroed hold only numbers and pointers that may be null.
    unsafe {
        let library = libloading::Library::new(folder.file("cpp")).unwrap();
        let entry = library.get::<extern "C" fn(u32) -> *const TenonPlugin>(b"tenon_plugin_entry");
        let (table, mut backend, mut reason) = (&*entry.unwrap()(2), null_mut(), String::new());
        let message = abi::TenonMessage { context: (&raw mut reason).cast(), write };
        let status = table.instance.create.unwrap()(&std::mem::zeroed(), &mut backend, &message);
        assert_eq!(status, abi::TENON_OK);
        let answers = Vec::from_iter(ops.iter().map(|op| {
            let attributes = op.attributes();
            let attributes = Vec::from_iter(attributes.iter().map(encode));
            let layer = abi::TenonLayer {
                name: c"".as_ptr(),
                kind: op.schema().kind,
                attributes: if attributes.is_empty() { null() } else { attributes.as_ptr() },
                attribute_count: attributes.len() as u32,
                ..std::mem::zeroed()
            };
            let graph = abi::TenonGraph { layers: &layer, layer_count: 1, ..std::mem::zeroed() };
            let status = table.core.supports.unwrap()(backend, &graph, &message);
            (status, std::mem::take(&mut *message.context.cast::<String>()))
        }));
        table.instance.destroy.unwrap()(backend);
        answers
    }
}

fn encode(Attribute { key, value }: &Attribute) -> TenonAttribute {
    let (value_type, count, values) = match value {
        Value::Ints(it) => (abi::TENON_ATTRIBUTE_INTS, it.len(), it.as_ptr().cast()),
        Value::Floats(it) => (abi::TENON_ATTRIBUTE_FLOATS, it.len(), it.as_ptr().cast()),
        Value::Bytes(it) => (abi::TENON_ATTRIBUTE_BYTES, it.len(), it.as_ptr().cast()),
    };
    TenonAttribute { key: *key, value_type, count: count as u64, values }
}

/// Values to try, of which the attribute's type takes some. Each number differs from its
/// neighbours, and from those of other attributes.
fn candidates(attribute: &AttributeSchema) -> Vec<Attribute> {
    let own = i64::from(attribute.key) * 10;
    let ints = |first: i64, count: usize| Value::Ints((first..).take(count).collect());
    let values = match ((attribute.default)(), attribute.choices) {
        (_, Some(choices)) => {
            Vec::from_iter(choices.values.iter().map(|it| ints(it.code.into(), 1)))
        }
        (Value::Ints(default), _) => {
            let count = if default.is_empty() { 5 } else { default.len() };
            [0, 1, -own, own, own << 40].map(|first| ints(first, count)).into()
        }
        (Value::Floats(default), _) => {
            vec![Value::Floats((own..).take(default.len()).map(|it| it as f32 / -7.0).collect())]
        }
        (Value::Bytes(_), _) => vec![Value::Bytes(format!("text{own}").into())],
    };
    Vec::from_iter(values.into_iter().map(|value| Attribute { key: attribute.key, value }))
}

/// The names and the numbers in a text, whatever stands between them.
fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_.+-".contains(c));
    let number = |word: &str| match (word.parse::<i64>(), word.parse::<f32>()) {
        (Ok(integer), _) => integer.to_string(),
        (_, Ok(float)) => float.to_string(),
        _ => word.to_owned(),
    };
    words.filter(|word| !["", "Bounds", "min", "max"].contains(word)).map(number).collect()
}

#[test]
#[ignore = "needs a C++ compiler"]
fn every_attribute_reads_as_in_rust_at_its_default_and_away_from_it() {
    let mut ops = Vec::new();
    for layer in Op::SCHEMAS {
        let decode = |attributes: &[Attribute]| Op::decode(layer.kind, attributes).ok();
        let (default, mut all) = (decode(&[]).unwrap(), Vec::new());
        for attribute in layer.attributes {
            let alone = |it: Attribute| Some((decode(std::slice::from_ref(&it))?, it));
            let changed = candidates(attribute).into_iter().filter_map(alone);
            let (changed, values): (Vec<_>, Vec<_>) = changed.filter(|it| it.0 != default).unzip();
            all.push(values.last().unwrap_or_else(|| panic!("{attribute:?} is untried")).clone());
            ops.extend(changed);
        }
        ops.extend([default, decode(&all).unwrap()]);
    }
    for (op, (status, read)) in ops.iter().zip(ask(&ops)) {
        assert_eq!(status, abi::TENON_UNSUPPORTED, "{read}");
        // Rust names the kind twice: as the variant, and as its struct.
        assert_eq!(words(&read), words(&format!("{op:?}"))[1..], "{read}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn every_exception_becomes_a_status_and_a_reason() {
    let cases = [
        ("busy", abi::TENON_BUSY, "try later"),
        ("ok", abi::TENON_FAILED, "no error at all"),
        ("memory", abi::TENON_OUT_OF_MEMORY, "out of memory"),
        ("standard", abi::TENON_FAILED, "the driver's words"),
        ("integer", abi::TENON_FAILED, "an exception that is not a std::exception"),
        ("kind", abi::TENON_UNSUPPORTED, "Custom is not Conv2d"),
    ];
    let ops = cases.map(|(how, ..)| Custom::new().operator(how.into()).into());
    assert_eq!(ask(&ops), cases.map(|(_, status, reason)| (status, reason.to_owned())));
}

/// Why a runtime cannot load `graph` on the plugin.
fn refusal(graph: Graph) -> String {
    let folder = folder_with(&LIBRARY);
    let runtime = tenon_tests::builder().backend_path(folder.path()).threads(4).build().unwrap();
    let options = on(&["Reader"]).disable_passes(tenon::Pass::ALL.iter().copied());
    runtime.load_with(graph, &options).err().unwrap().to_string()
}

#[test]
#[ignore = "needs a C++ compiler"]
fn an_exception_in_a_task_reaches_the_caller_of_the_loop() {
    let mut b = GraphBuilder::new();
    let x = b.input("x", float([1])).unwrap();
    let y = b.add_declared(Custom::new().operator("task".into()), &[x], vec![float([1])]).unwrap();
    assert_says(refusal(b.finish(&y).unwrap()), "task 900 threw");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn tensors_from_the_host_have_their_types_shapes_and_quantization() {
    let mut b = GraphBuilder::new();
    let uniform = Quantization::per_tensor(0.5, 3);
    let by_channel = Quantization::new(Granularity::Axis(0), vec![0.25, 2.0], vec![0, -1]);
    let x = TensorInfo::new(DataType::Uint8, [1, 4, 4, 3]).with_quantization(uniform.clone());
    let weights = TensorInfo::new(DataType::Int8, [2, 1, 1, 3]).with_quantization(by_channel);
    let inputs = [
        b.input("x", x).unwrap(),
        b.constant(Tensor::zeros(weights).unwrap()).unwrap(),
        b.constant(Tensor::from_slice([2], &[1, 2]).unwrap()).unwrap(),
    ];
    let y = b.add_as(Conv2d::new().strides([2, 1]), &inputs, DataType::Uint8, Some(uniform));
    assert_says(
        refusal(b.finish(&[y.unwrap()]).unwrap()),
        "Conv2d strides=[2, 1] dilations=[1, 1] pads_before=[0, 0] pads_after=[0, 0] \
         activation=[-inf, inf] groups=1 input_precision=Full; uint8[1, 4, 4, 3] axis -1 0.5@3; \
         int8[2, 1, 1, 3] axis 0 0.25@0 2@-1; int32[2]",
    );
}
