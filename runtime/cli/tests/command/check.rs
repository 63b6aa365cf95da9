//! `tenon check`, on `CpuRef` as a plugin with a fault of the test's choice.

use serde_json::{Value, json};

use crate::harness::Folder;

const PLUGIN: &str = "faulty";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.plugins().add_rust(PLUGIN, "tenon-faulty");
    folder
}

fn line(plugin: &str, flags: &str) -> String {
    format!("check {plugin}_backend{} {flags}", std::env::consts::DLL_SUFFIX)
}

/// The report, which the status must agree with.
#[track_caller]
fn report(folder: &Folder, line: &str) -> Value {
    let output = folder.tenon(&format!("{line} --json"));
    let report: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{line}: {}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(output.status.code(), Some(i32::from(report["passed"] == false)), "{line}");
    report
}

#[track_caller]
fn passes(folder: &Folder, flags: &str) -> Value {
    let report = report(folder, &line(PLUGIN, flags));
    assert_eq!(report["passed"], true, "{flags}: {:#}", report["failures"]);
    report
}

/// Demands that the plugin's fault is found as this kind, with these words, and gives the failure.
#[track_caller]
fn catches(folder: &Folder, (fault, flags, kind, words): (&str, &str, &str, &str)) -> Value {
    let flags = format!("--option Faulty.fault={fault} --max-failures 1 --only {flags}");
    let failure = report(folder, &line(PLUGIN, &flags))["failures"][0].take();
    assert_eq!(failure["fault"], kind, "{fault}: {failure:#}");
    let told = format!("{} {}", failure["message"], failure["layers"]);
    assert!(told.contains(words), "{fault}: {failure:#}");
    failure
}

#[test]
fn shrinks_a_failure_to_a_case_that_its_command_replays() {
    let folder = folder();
    let failure = catches(&folder, ("padding", "Conv2d:float32", "wrong-result", "pads_before"));
    assert!(failure["case"].as_str().unwrap().matches(',').count() <= 4, "{failure:#}");
    assert_eq!(failure["reproduced"], true);
    let replay = failure["replay"].as_str().unwrap().replace(['\'', '"'], "");
    let replay = replay.strip_prefix("tenon ").unwrap();
    assert_eq!(report(&folder, replay)["failures"][0]["message"], failure["message"]);
    assert_eq!(report(&folder, &replay.replace("=padding", "=none"))["passed_cases"], 1);
}

#[test]
fn a_case_may_have_its_least_sizes_and_choices_that_a_declaration_adds() {
    let folder = folder();
    let declared = "--option Faulty.declare=hidden_keys=ignored";
    for case in ["Conv2d:float32,filters=1", "Attention:float32,nan=1"] {
        assert_eq!(passes(&folder, &format!("{declared} --replay {case}"))["passed_cases"], 1);
    }
    passes(&folder, &format!("{declared} --only known --budget 0 --skip Attention:float32,nan=1"));
}

#[test]
fn a_crash_is_one_failed_case_and_the_run_goes_on() {
    let (folder, only) = (folder(), "--only known,Clamp:float32 --effort 0.2 --junit out.xml");
    let flags =
        format!("--option Faulty.fault=crash --option Faulty.declare=a=<&>\u{1b}\u{ffff} {only}");
    let report = report(&folder, &line(PLUGIN, &flags));
    let [failure] = &report["failures"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(failure["fault"], "crash");
    assert!(report["failed_cases"].as_u64().unwrap() > 1, "the group goes on: {report:#}");
    assert!(report["passed_cases"].as_u64().unwrap() >= 16, "{report:#}");
    let xml = String::from_utf8(folder.read("out.xml")).unwrap();
    for part in
        [r#"failures="1""#, r#"<failure type="crash""#, "--replay", r"&lt;&amp;&gt;\u{1b}\u{ffff}"]
    {
        assert!(xml.contains(part), "{xml}");
    }
}

#[test]
fn finds_what_a_picky_backend_takes_and_fails_one_that_takes_nothing() {
    let folder = folder();
    let report =
        passes(&folder, "--option Faulty.takes=pointwise --only Conv2d:float32 --effort 0.1");
    assert!(report["groups"][0]["passed"].as_u64().unwrap() >= 20, "{report:#}");

    let output = folder.tenon(&line(PLUGIN, "--option Faulty.takes=nothing --only Clamp:float32"));
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("Clamp: it is picky"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("accepts nothing"));

    // Handing a layer back is no fault, and no pass either.
    for fault in ["second-thoughts", "compiler-hands-back"] {
        let flags = format!("--option Faulty.fault={fault} --only Clamp:float32 --effort 0");
        let report = self::report(&folder, &line(PLUGIN, &flags));
        assert_eq!((&report["passed"], &report["failures"]), (&json!(false), &json!([])));
        assert!(report["groups"][0]["refusal"].as_str().unwrap().starts_with("handed back"));
    }
}

#[test]
fn says_what_it_skips_and_what_it_does_not_try() {
    let folder = folder();
    let faulty = "--option Faulty.fault=swapped-operands --only known --junit out.xml";
    let failing = report(&folder, &line(PLUGIN, faulty));
    assert_eq!(failing["complete"], true);
    let skip = |failure: &Value| format!(" --skip {}", failure["case"].as_str().unwrap());
    let skips = String::from_iter(failing["failures"].as_array().unwrap().iter().map(skip));
    let flags = format!("{faulty} --skip lifecycle+leaks,lifecycle:reload{skips}");

    let report = passes(&folder, &flags);
    assert_eq!(report["complete"], false);
    assert_eq!(
        (&report["groups"][0]["skipped"], &report["groups"][1]["skipped"]),
        (&json!(0), &json!(1))
    );
    assert!(report["not_tried"].to_string().contains("include known:float32,variant=1"));
    let shown = folder.succeed(&line(PLUGIN, &flags));
    for part in [
        "lifecycle reload, lifecycle leaks: every case: it is skipped by name",
        "not tried: it declares no fences",
        "custom operators: no file of cases is given",
        "INCOMPLETE",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    let xml = String::from_utf8(folder.read("out.xml")).unwrap();
    assert!(xml.contains(r#"classname="not tried" name="lifecycle leaks: every case""#), "{xml}");
}

#[test]
fn runs_a_vendors_cases() {
    let folder = Folder::new();
    folder.plugins().add_c("sample", "plugins/sample-c/sample.c", &[]);
    let case = |operator: &str, answer: f64| {
        json!({
            "operator": operator,
            "inputs": [{"type": "float32", "shape": [1, 2], "values": [3, 4]}],
            "outputs": [{"type": "float32", "shape": [1], "values": [answer]}],
        })
    };
    let cases = [case("SumOfSquares", 25.0), case("SumOfSquares", 26.0), case("Other", 0.0)];
    folder.write("cases.json", format!("\u{feff}{}", json!({ "cases": cases })));
    let report = report(&folder, &line("sample", "--only Custom --cases cases.json"));
    let faults =
        report["failures"].as_array().unwrap().iter().map(|it| (&it["group"], &it["fault"]));
    assert_eq!(json!(Vec::from_iter(faults)), json!([[1, "wrong-result"], [2, "refusal"]]));
    assert_eq!(report["groups"][0]["passed"], 2, "alone, and on several threads");

    folder.write("short.json", json!({ "cases": [cases[0]] }).to_string().replace("[3,4]", "[3]"));
    folder.fail(&line("sample", "--cases short.json"), 1, &["short.json", "needs 2 values"]);
    folder.write("wide.json", b"\xff\xfe{\0}\0");
    folder.fail(&line("sample", "--cases wide.json"), 1, &["wide.json", "save it as UTF-8"]);
}

#[test]
fn says_why_a_check_cannot_be_made() {
    let folder = folder();
    folder.fail("check missing.so", 1, &["missing.so"]);
    folder.fail("check labels.txt --only known", 1, &["labels.txt", "cannot be loaded"]);
    for (flags, words) in [
        ("--only Conv", "the families are Conv2d"),
        ("--skip Conv", "no cases of `Conv`"),
        ("--skip Conv2d:qint8,filtres=257", "no use for the choice `filtres=257`"),
        ("--replay Conv2d:qint8,filtres=257", "no use for the choice `filtres=257`"),
        ("--only known --option Faulty.declare=nan=zero", "propagated or unspecified"),
        ("--replay Attention:float32,nan=1", "no use for the choice `nan=1`"),
        (
            "--replay Dequantize:qint8,rank=3,size0=131072,size1=131072,size2=131072,block=3",
            "too many elements",
        ),
        ("--replay Conv2d:float", "no such data type"),
        ("--only known --option Faulty.falt=x", "no option `falt`"),
        ("--only known --option Faulty.fault=crash-at-start", "while being loaded and started"),
        ("--only known --option Faulty.declare=rounding_steps=3", "may only declare 1 or 2"),
        ("--only known --option Faulty.declare=float_arithmetic=int8", "float32 or float16"),
    ] {
        folder.fail(&line(PLUGIN, flags), 1, &[words]);
    }
}

#[test]
#[ignore = "slow; the CI step `conformance` runs it"]
fn catches_each_fault_of_arithmetic() {
    let folder = folder();
    for fault in [
        ("ignored-attribute", "Pool2d:float32", "wrong-result", "count_padding"),
        ("swapped-operands", "known", "wrong-result", "function=Sub"),
        ("truncation", "Binary:qint8", "rounding", "before rounding"),
        ("biased-rounding", "Binary:qint8", "biased-rounding", "errs downwards"),
        ("narrow-bias", "FullyConnected:qint8", "wrong-result", "`bias` int32"),
        ("long-rows", "Softmax:float32", "wrong-result", "3001]"),
        ("short-counter", "Clamp:float32", "wrong-result", "is 0, not"),
        ("ties", "Quantize:float32", "rounding", "rounding=AwayFromZero"),
        ("float16", "FullyConnected:float32", "wrong-result", "FullyConnected"),
        ("lost-nan", "Clamp:float32", "wrong-result", "not NaN"),
        ("skipped-tail", "Clamp:float32", "wrong-result", "never written"),
        ("fusion", "chains:float32", "fusion", "Clamp"),
        ("unchecked-index", "Gather:float32", "missed-error", "must fail"),
        ("false-claim", "Conv2d:float32", "compile", "no dilation after all"),
    ] {
        catches(&folder, fault);
    }
}

#[test]
#[ignore = "slow; the CI step `conformance` runs it"]
fn catches_each_fault_of_memory_and_life() {
    const CLAMP: &str = "Clamp:float32";
    const PADDED: &str = "Clamp:float32 --option Faulty.over_read=16";
    let folder = folder();
    for fault in [
        ("write-past-end", CLAMP, "out-of-bounds", "bytes past the end of"),
        ("write-past-end", PADDED, "out-of-bounds", "where it may only read"),
        ("scratch-overrun", CLAMP, "out-of-bounds", "outside its scratch"),
        ("input-as-scratch", CLAMP, "changed-input", "changed `input`"),
        ("stale-state", CLAMP, "stale-state", "a first run gets this right"),
        ("zeroed-scratch", CLAMP, "stale-state", "a first run gets this right"),
        ("race", CLAMP, "race", "one run at a time is right"),
        ("float-mode", CLAMP, "float-mode", "flushes subnormals"),
        ("leak", "Clamp:float32 --effort 0", "leak", "bytes of the host's memory"),
        ("takes-the-refused", CLAMP, "lifecycle", "a layer that it refuses"),
        ("use-after-release", CLAMP, "lifecycle", "after working memory was released"),
        ("static-state", CLAMP, "lifecycle", "after another instance was destroyed"),
        ("crash-in-supports", CLAMP, "crash", "asked what it supports"),
        ("exit", CLAMP, "crash", "while running"),
        ("hang", "Clamp:float32 --timeout 2", "hang", "while running"),
    ] {
        catches(&folder, fault);
    }
    if cfg!(unix) {
        catches(&folder, ("read-past-end", CLAMP, "out-of-bounds", "before an unreadable page"));
        catches(&folder, ("read-before-start", CLAMP, "out-of-bounds", "after an unreadable page"));
        passes(
            &folder,
            &format!("--option Faulty.fault=read-past-end --only {PADDED} --effort 0.1"),
        );
        catches(&folder, ("released-constant", "Conv2d:float32", "crash", "it must ask for"));
    }
    if cfg!(target_os = "linux") {
        catches(&folder, ("heap-leak", "Clamp:float32 --effort 0", "leak", "larger each time"));
    }
}

#[test]
#[ignore = "slow; the CI step `conformance` runs it"]
fn one_fault_does_not_hide_another_in_its_group() {
    let flags =
        "--option Faulty.fault=two-faults --only Conv2d:float32 --effort 0.2 --skip lifecycle";
    let report = report(&folder(), &line(PLUGIN, flags));
    let cases = report["failures"].as_array().unwrap().iter().map(|it| it["case"].to_string());
    let (clamped, padded): (Vec<_>, Vec<_>) = cases.partition(|case| case.contains("activation"));
    assert!(!clamped.is_empty() && !padded.is_empty(), "{:#}", report["failures"]);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow; the CI step `conformance` runs it"]
fn catches_each_fault_of_a_device() {
    let folder = Folder::new();
    folder.plugins().add_c("device", "tests/plugins/device/device.c", &[]);
    let check = |options: &str, flags: &str| {
        let options = options.split(' ').chain(["journal=/dev/null"]);
        let options = String::from_iter(options.map(|it| format!("--option Device.{it} ")));
        report(&folder, &line("device", &format!("{options}{flags}")))
    };
    const SMALL: &str = "--only Binary:float32,chains:float32 --effort 0 --max-failures 1";
    const FILLED: &str = "--replay budget/Binary:float32,size0=4096,rank=1";
    const BUDGET: &str = "budget=2000000";
    for (fault, options, flags, kind, words) in [
        ("early-start", "queues=true fences=true", SMALL, "fence", "only fences between"),
        ("shallow-queue", "queues=true concurrent_runs=16", SMALL, "race", "the ring is full"),
        ("page-offset", "imports=1", SMALL, "import", "a pointer at an offset"),
        ("page-offset", "imports=2", SMALL, "import", "a descriptor at an offset"),
        ("dense-import", "imports=2", SMALL, "import", "with strides"),
        ("kept-import", "imports=2", SMALL, "leak", "each import leaves"),
        ("exported-copy", "exports=1", SMALL, "export", "the pointer"),
        ("exported-copy", "exports=2", SMALL, "export", "the descriptor"),
        ("element-offset", "sub_tensors=true", SMALL, "sub-tensor", "sub-tensors of one"),
        ("kept-handle", BUDGET, SMALL, "leak", "it is full"),
        ("kept-workload", BUDGET, SMALL, "leak", "it is full"),
        ("kept-network", BUDGET, SMALL, "leak", "it is full"),
        ("kept-workload", BUDGET, FILLED, "leak", "though all were unloaded"),
        ("overcommit", BUDGET, SMALL, "memory-budget", "it is full"),
    ] {
        let failure = check(&format!("fault={fault} {options}"), flags)["failures"][0].take();
        assert_eq!(failure["fault"], kind, "{fault}: {failure:#}");
        assert!(failure["message"].as_str().unwrap().contains(words), "{fault}: {failure:#}");
    }

    let all = "queues=true fences=true concurrent_runs=16 imports=3 exports=3 sub_tensors=true";
    let report = check(&format!("{all} {BUDGET}"), SMALL);
    assert_eq!(report["passed"], true, "{:#}", report["failures"]);
    for scenario in ["concurrent", "fences", "imports", "exports", "subtensors", "leaks", "budget"]
    {
        let group =
            report["groups"].as_array().unwrap().iter().find(|it| it["variant"] == scenario);
        assert_eq!(group.unwrap()["passed"], 1, "{group:#?}");
    }
    let declined = check("imports=2 fault=import", SMALL)["not_tried"].to_string();
    assert!(declined.contains("it declines, so the host copies"), "{declined}");
}

#[test]
#[ignore = "slow; the CI step `conformance` runs it"]
fn declared_arithmetic_is_allowed_and_hides_no_other_fault() {
    let folder = folder();
    let rounding = "--option Faulty.declare=rounding_steps=1";
    let report = passes(
        &folder,
        &format!("--option Faulty.fault=truncation {rounding} --only Binary:qint8 --effort 0.1"),
    );
    assert_eq!(report["backend"]["arithmetic"]["rounding_steps"], 1);
    catches(&folder, ("padding", &format!("Conv2d:qint8 {rounding}"), "wrong-result", "pads"));

    let nan = "Clamp:float32 --option Faulty.declare=nan=unspecified";
    let only = format!("--only Unary:float32,{nan} --effort 0.5 --skip lifecycle");
    let report = passes(&folder, &format!("--option Faulty.fault=lost-nan {only}"));
    assert!(report["not_tried"].to_string().contains("`nan` as `unspecified`"));
    catches(&folder, ("skipped-tail", nan, "wrong-result", "never written"));

    let half = "--option Faulty.declare=float_arithmetic=float16";
    let only = "--only FullyConnected:float32,chains:float32 --effort 0.1";
    let shown =
        folder.succeed(&line(PLUGIN, &format!("--option Faulty.fault=float16 {half} {only}")));
    assert!(shown.contains("float16 (declared)"), "{shown}");
    catches(&folder, ("fusion", &format!("chains:float32 {half}"), "fusion", "Clamp"));
}

#[test]
#[ignore = "slow; the CI step `conformance` runs it"]
fn a_slow_compiler_gets_its_time_and_its_budget() {
    let (folder, slow) =
        (folder(), "--option Faulty.compile_ms=20 --only Clamp:float32,Reshape:float32");
    // One case each, and the typical one that the scenarios need.
    let report = passes(&folder, &format!("{slow} --budget 0"));
    assert!(report["cut_short"].as_str().unwrap().contains("budget"));
    assert_eq!([&report["groups"][0]["passed"], &report["groups"][1]["passed"]], [2, 1]);
    assert_eq!(report["complete"], false);

    // Were the compiler not stopped, this would be a hang, a minute later.
    let endless = "--option Faulty.compile_ms=1000000 --compile-timeout 60 --only Clamp:float32";
    let cut = self::report(&folder, &line(PLUGIN, &format!("{endless} --budget 3")));
    assert_eq!((&cut["passed"], &cut["failures"]), (&json!(false), &json!([])));
    assert_eq!(cut["groups"][0]["not_reached"], 40);
    assert!(cut["not_tried"].to_string().contains("the budget of 3s is spent"), "{cut:#}");

    let one = "--option Faulty.compile_ms=3000 --timeout 2 --replay Clamp:float32";
    passes(&folder, one);
    let hung = self::report(&folder, &line(PLUGIN, &format!("{one} --compile-timeout 2")));
    assert_eq!(hung["failures"][0]["message"], "it hung for 2s while compiling");
}

#[test]
#[ignore = "slow; the CI step `conformance` runs it"]
fn checks_through_isolation() {
    let folder = folder();
    passes(&folder, "--isolate --only known");
    catches(&folder, ("padding", "Conv2d:float32 --isolate", "wrong-result", "pads_before"));
    catches(&folder, ("crash", "Clamp:float32 --isolate", "crash", "SIGABRT"));
    catches(&folder, ("crash-in-supports", "Clamp:float32 --isolate", "crash", "SIGABRT"));
}
