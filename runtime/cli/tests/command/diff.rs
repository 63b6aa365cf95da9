//! `tenon diff`, on a plugin that is wrong where it is told to be.

use serde_json::{Value, json};

use crate::code;
use crate::flat::Field::{Int, Text};
use crate::harness::Folder;
use crate::writer::{
    BOOL, File, RESOURCE, Spec, Subgraph, builtin, custom, float, floats, int8, ints, tensor,
};

const ABS: i32 = 101;
const DIGITS: &str = "digits.tflite -i seven.png";

/// `options` are `QuirkyA`'s, with spaces between them.
fn line(model: &str, options: &str) -> String {
    let options = options.split_whitespace().map(|option| format!(" --option QuirkyA.{option}"));
    format!("diff {model} --backend-path . --backends QuirkyA{}", String::from_iter(options))
}

/// The kinds of the layers at the first fault, and the whole report.
#[track_caller]
fn first_fault(folder: &Folder, model: &str, options: &str) -> (Vec<String>, Value) {
    let output = folder.tenon(&(line(model, options) + " --json"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        panic!("{}", String::from_utf8_lossy(&output.stderr));
    });
    assert_eq!(output.status.code(), Some(i32::from(!report["first"].is_null())));
    let kind = |index: &Value| report["layers"][index.as_u64().unwrap() as usize]["kind"].as_str();
    let layers = report["first"]["layers"].as_array().into_iter().flatten();
    (layers.map(|index| kind(index).unwrap().into()).collect(), report)
}

fn column<'a>(report: &'a Value, key: &str) -> Vec<&'a Value> {
    report["layers"].as_array().unwrap().iter().map(|layer| &layer[key]).collect()
}

#[test]
fn a_right_backend_is_clean() {
    let folder = Folder::with_quirky_plugins();
    let shown = folder.succeed(&(line(DIGITS, "") + " --profile trace.json"));
    assert!(shown.contains("Layers: 7 right. Stretches: 10 right."), "{shown}");
    assert!(folder.path("trace.json").exists());
    #[cfg(feature = "cpu-acc")]
    assert!(folder.succeed(&format!("diff {DIGITS} --backends CpuAcc")).contains("7 right"));
}

#[test]
fn an_error_shows_where_it_is_made_and_does_not_snowball() {
    let folder = Folder::with_quirky_plugins();
    let (first, report) = first_fault(&folder, DIGITS, "wrong=Pool2d by=0.25");
    assert_eq!((first, &report["first"]["layers"]), (vec!["Pool2d".into()], &json!([1])));
    let errors = column(&report, "error").into_iter().map(|error| error.as_f64().unwrap());
    let errors = Vec::from_iter(errors.map(|error| (error * 1e4).round() / 1e4));
    assert_eq!(errors, [0.0, 0.25, 0.0, 0.25, 0.0, 0.0, 0.0]);
    assert!(report["fused"].is_null());
    let parts = ["WRONG", "2 wrong", "QuirkyA first leaves CpuRef at Pool2d", "[0, 0, 0, 0]"];
    folder.find_fault(&line(DIGITS, "wrong=Pool2d"), &parts);
    folder.find_fault(&line(DIGITS, "fails=Softmax"), &["at Softmax `scores`", "told to fail"]);
}

#[test]
fn a_fault_of_a_subgraph_is_narrowed_to_the_layers_that_it_needs() {
    let folder = Folder::with_quirky_plugins();
    for (options, least) in [
        ("wrong=Conv2d&Pool2d by=0.01", &["Conv2d", "Pool2d"][..]),
        ("wrong=Conv2d&Reshape&Softmax", &["Conv2d", "Reshape", "Softmax"]),
        ("fails=Pool2d&Softmax", &["Pool2d", "Softmax"]),
    ] {
        let (first, report) = first_fault(&folder, DIGITS, options);
        assert_eq!(first, least, "{report:#}");
        assert!(column(&report, "result").iter().all(|result| *result == "right"));
    }
    folder.find_fault(&line(DIGITS, "wrong=Conv2d&Pool2d"), &["Wrong only together"]);
}

#[test]
fn a_stretch_may_be_as_far_off_as_its_layers_magnify_rounding() {
    // One step of the magnitude is four of the sum.
    let spec = |scale| int8(&[1, 64], scale, 0);
    let mut g = Subgraph::default();
    let x = g.input(spec(0.01));
    let magnitude = g.apply(builtin(ABS), &[x], spec(0.1));
    let sum = g.apply(builtin(code::ADD), &[magnitude, magnitude], spec(0.05));
    let folder = Folder::with_quirky_plugins();
    folder.write("m", File::new([g.returning(&[sum])]).bytes());
    assert_eq!(first_fault(&folder, "m", "wrong=Binary by=1").0, [""; 0]);
    assert_eq!(first_fault(&folder, "m", "wrong=Binary by=4").0, ["Binary"]);
    assert_eq!(first_fault(&folder, "m", "wrong=Unary&Binary by=4").0, [""; 0]);
    assert_eq!(first_fault(&folder, "m", "wrong=Unary&Binary by=12").0, ["Unary", "Binary"]);
}

#[test]
fn a_float16_backend_may_round_the_tensors_inside_a_stretch() {
    const POW: i32 = 78;
    // The power makes an error in the magnitude a hundred times as large.
    let mut g = Subgraph::default();
    let (x, exponent) = (g.input(float(&[1])), g.tensor(floats(&[1], &[100.5])));
    let magnitude = g.apply(builtin(ABS), &[x], float(&[1]));
    let power = g.apply(builtin(POW), &[magnitude, exponent], float(&[1]));
    let folder = Folder::with_quirky_plugins();
    folder.write("m", File::new([g.returning(&[power])]).bytes());
    folder.write("x", "1.001");
    let fault =
        |options| first_fault(&folder, "m -i x", &format!("wrong=Unary&Binary {options}")).0;
    assert_eq!(fault("by=0.05"), ["Unary", "Binary"]);
    assert_eq!(fault("by=0.05 float16=true"), [""; 0]);
    assert_eq!(fault("by=1 float16=true"), ["Unary", "Binary"]);
}

#[test]
fn a_mean_is_tested_in_the_form_that_the_backend_gets() {
    const MEAN: i32 = 40;
    let mut g = Subgraph::default();
    let (x, axes) = (g.input(int8(&[1, 3, 3, 256], 0.09, 0)), g.tensor(ints(&[2], &[1, 2])));
    let mean = g.apply(builtin(MEAN), &[x, axes], int8(&[1, 256], 0.1, 0));
    let folder = Folder::with_quirky_plugins();
    folder.write("m", File::new([g.returning(&[mean])]).bytes());
    // The second form rounds twice.
    for (lacks, form) in [("Reduce", "DepthwiseConv2d"), ("Reduce&DepthwiseConv2d", "Pool2d")] {
        let (first, report) = first_fault(&folder, "m", &format!("lacks={lacks}"));
        assert!(first.is_empty() && report["layers"][0]["result"] == "right", "{report:#}");
        let faulty = format!("lacks={lacks} wrong={form} by=3");
        assert_eq!(first_fault(&folder, "m", &faulty).0, ["Reduce"]);
    }
}

/// `tenon diff` on this model and the plugin `Faulty`, with these options.
fn faulty(model: Subgraph, options: &str) -> (Folder, String) {
    let folder = Folder::new();
    folder.plugins().add_rust("faulty", "tenon-faulty");
    folder.write("m", File::new([model]).bytes());
    (folder, format!("diff m --backend-path . --backends Faulty --option Faulty.{options}"))
}

#[test]
fn rounding_that_errs_to_one_side_is_wrong_though_no_element_is() {
    let terms = [int8(&[128, 1], 0.0173, 0), int8(&[1, 128], 0.0111, 0)];
    let sum = Subgraph::single(builtin(code::ADD), &terms, &[int8(&[128, 128], 0.0291, 0)]);
    let (folder, line) = faulty(sum, "fault=biased-rounding");
    folder.find_fault(&line, &["1 step", "-0.0", "rounding errs downwards"]);
    let declared = folder.json(&format!("{line} --option Faulty.declare=rounding_steps=1 --json"));
    let bias = declared["layers"][0]["bias"].as_f64().unwrap();
    assert!((bias + 0.08).abs() < 0.02, "{bias}");
}

#[test]
fn a_backend_may_declare_that_nan_is_unspecified() {
    const SQRT: i32 = 75;
    let mut g = Subgraph::default();
    let x = g.input(float(&[2]));
    let root = g.apply(builtin(SQRT), &[x], float(&[2]));
    let sum = g.apply(builtin(code::ADD), &[root, x], float(&[2]));
    let (folder, line) = faulty(g.returning(&[sum]), "fault=lost-nan -i x");
    folder.write("x", "-1 4");
    folder.find_fault(&line, &["not NaN"]);
    let report = folder.json(&format!("{line} --option Faulty.declare=nan=unspecified --json"));
    assert_eq!(column(&report, "result"), ["right", "skipped"]);
    assert_eq!(report["layers"][1]["detail"], "reads NaN");
}

#[test]
fn a_fault_in_the_body_of_a_loop_is_found() {
    let with = |operator, constant, result: Spec| {
        Subgraph::single(builtin(operator), &[float(&[1]), floats(&[1], &[constant])], &[result])
    };
    let repeat = builtin(code::WHILE).options(93, &[Int(1), Int(2)]);
    let main = Subgraph::single(repeat, &[float(&[1])], &[float(&[1])]);
    let (condition, body) =
        (with(code::LESS, 9.0, tensor(BOOL, &[1])), with(code::MUL, 3.0, float(&[1])));
    let folder = Folder::with_quirky_plugins();
    folder.write("m", File::new([main, condition, body]).bytes());
    folder.write("x", "0.001");
    assert_eq!(first_fault(&folder, "m -i x", "").0, [""; 0]);
    let (first, report) = first_fault(&folder, "m -i x", "wrong=Binary");
    assert_eq!(first, ["Binary"]);
    let kinds = column(&report, "kind");
    assert_eq!(kinds.iter().filter(|kind| **kind == "Binary").count(), 1, "one row for all turns");
}

#[test]
fn a_fault_that_the_first_state_hides_shows_in_a_later_step() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[1]));
    let name = builtin(code::VAR_HANDLE).options(111, &[Text(String::new()), Text("total".into())]);
    let variable = g.apply(name, &[], tensor(RESOURCE, &[]));
    let before = g.apply(builtin(code::READ_VARIABLE), &[variable], float(&[1]));
    let after = g.apply(builtin(code::ADD), &[before, x], float(&[1]));
    g.node(builtin(code::ASSIGN_VARIABLE), &[variable, after], &[]);
    let folder = Folder::with_quirky_plugins();
    folder.write("m", File::new([g.returning(&[after])]).bytes());
    assert_eq!(first_fault(&folder, "m --steps 1", "wrong=Binary spares_zero=true").0, [""; 0]);
    assert_eq!(first_fault(&folder, "m", "wrong=Binary spares_zero=true").0, ["Binary"]);
}

#[test]
fn a_custom_operator_runs_on_its_plugin_and_the_layers_around_it_are_tested() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[2, 3]));
    let magnitudes = g.apply(builtin(ABS), &[x], float(&[2, 3]));
    let sums = g.apply(custom("SumOfSquares", &[]), &[magnitudes], float(&[2]));
    let doubled = g.apply(builtin(code::ADD), &[sums, sums], float(&[2]));
    let folder = Folder::with_quirky_plugins();
    folder.write("m", File::new([g.returning(&[doubled])]).bytes());
    folder.write("x", "1 -2 3 0 -4 0");
    folder.fail(&line("m -i x", ""), 1, &["SumOfSquares"]);

    folder.plugins().add_c("sample", "plugins/sample-c/sample.c", &[]);
    let model = "m -i x --backends QuirkyA,SampleC";
    let (_, report) = first_fault(&folder, model, "");
    assert_eq!(column(&report, "backend"), ["QuirkyA", "SampleC", "QuirkyA"]);
    assert_eq!(column(&report, "result"), ["right", "skipped", "right"]);
    assert_eq!(report["layers"][2]["peak"], 32.0, "twice the plugin's 16");
    assert_eq!(first_fault(&folder, model, "wrong=Binary").0, ["Binary"]);
}

#[test]
fn an_isolated_crash_is_a_finding_at_its_layers() {
    let folder = Folder::with_quirky_plugins();
    let isolated = format!("{DIGITS} --isolate");
    assert_eq!(first_fault(&folder, &isolated, "fails=Softmax aborts=true").0, ["Softmax"]);
    let (first, _) = first_fault(&folder, &isolated, "fails=Conv2d&Pool2d aborts=true");
    assert_eq!(first, ["Conv2d", "Pool2d"]);
}

#[test]
fn comparing_nothing_is_no_success() {
    let folder = Folder::with_quirky_plugins();
    folder.fail(&(line(DIGITS, "") + " --forbid *=QuirkyA"), 1, &["nothing was compared"]);
    folder.fail("diff digits.tflite --backends CpuRef", 1, &["is the reference"]);
    folder.fail("diff digits.tflite --backends Npu", 1, &["no backend `Npu`"]);
}
