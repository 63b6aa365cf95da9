//! A plugin that is installed, but absent or broken, is never passed over in silence.

use tenon::{LoadOptions, Runtime};
use tenon_tests::PluginFolder;

use crate::support::{MINIMAL, arithmetic, assert_right, assert_says, on, runtime};
use tenon_tests::warnings;

/// A folder for each way to be unusable, with what must be said of it.
fn unusable() -> Vec<(PluginFolder, &'static str)> {
    let cases = [
        ("UNAVAILABLE", "no card is in the slot"),
        ("MISSING_SYMBOL", "vendor_driver_open"),
        ("MAGIC=7", "wrong ABI"),
    ];
    let compile = |(definition, said)| {
        let folder = PluginFolder::default();
        folder.add_c("npu", MINIMAL, &[definition]);
        (folder, said)
    };
    let damaged = PluginFolder::default();
    std::fs::write(damaged.file("npu"), "no library, but text of some length ".repeat(10)).unwrap();
    cases.into_iter().map(compile).chain([(damaged, "cannot be loaded")]).collect()
}

#[test]
fn it_gets_one_warning_unless_a_list_leaves_it_out() {
    for (folder, said) in unusable() {
        let (runtime, early) = warnings(|| {
            let runtime = runtime(&folder);
            runtime.load_with(arithmetic(), &on(&["CpuRef"]).strict(true)).unwrap();
            runtime
        });
        assert_eq!(early, [""; 0]);
        let load = |_| assert_right(&runtime.load(arithmetic()).unwrap(), &arithmetic());
        let ((), warnings) = warnings(|| (0..2).for_each(load));
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert_says(&warnings[0], said);
        assert_says(&warnings[0], folder.file("npu").to_str().unwrap());
    }
}

#[test]
fn the_layers_that_the_cpu_runs_meanwhile_have_fallen_back() {
    for (folder, said) in unusable() {
        let runtime = runtime(&folder);
        let network = runtime.load(arithmetic()).unwrap();
        assert_eq!(network.fallbacks().len(), network.plan().unwrap().layers().len());
        network.fallbacks().iter().for_each(|layer| assert_says(layer, said));

        let pinned = LoadOptions::new().pin(tenon::Selector::Name("*".into()), "CpuAcc");
        for options in [on(&["CpuAcc"]), pinned] {
            assert_eq!(runtime.load_with(arithmetic(), &options).unwrap().fallbacks(), []);
        }
    }
}

#[test]
fn it_fails_a_strict_load_and_a_compilation() {
    for (folder, said) in unusable() {
        let (runtime, file) = (runtime(&folder), folder.path().join("compiled"));
        let strict = LoadOptions::new().strict(true);
        assert_says(runtime.load_with(arithmetic(), &strict).unwrap_err(), said);
        assert_says(runtime.load_with(arithmetic(), &on(&["Minimal"])).unwrap_err(), said);
        assert_says(runtime.compile(arithmetic(), &LoadOptions::new(), &file).unwrap_err(), said);
        assert!(!file.exists());
    }
}

#[track_caller]
fn assert_quiet(runtime: &Runtime) {
    let strict = LoadOptions::new().strict(true);
    let (network, warnings) = warnings(|| runtime.load_with(arithmetic(), &strict));
    assert_right(&network.unwrap(), &arithmetic());
    assert_eq!(warnings, [""; 0]);
    assert!(!runtime.discovery().skipped.is_empty());
}

#[test]
fn what_the_default_list_does_not_miss_stays_quiet() {
    // The first of two with one id finds no device, the third is one too many, and a driver's own
    // library lies beside them.
    let folder = PluginFolder::default();
    folder.add_c("a", MINIMAL, &["UNAVAILABLE"]).add_c("b", MINIMAL, &[]).add_c("c", MINIMAL, &[]);
    std::fs::write(folder.path().join("libdriver.so"), "").unwrap();
    let twice = tenon_tests::builder().backend_path(folder.path()).backend_path(folder.path());
    assert_quiet(&twice.build().unwrap());

    let folder = PluginFolder::default();
    folder.add_example("mock_solo", "tenon-mock");
    let only_when_named = tenon_tests::builder().backend_path(folder.path());
    assert_quiet(&only_when_named.option("MockSolo.present", "false").build().unwrap());
}

#[cfg(target_os = "linux")]
#[test]
fn so_it_is_with_a_plugin_that_crashes_in_its_helper() {
    let folder = PluginFolder::default();
    folder.add_c("npu", "tests/plugins/unruly.c", &[]);
    let order = folder.file("npu").with_added_extension("order");
    let build =
        || tenon_tests::isolated(tenon_tests::builder().backend_path(folder.path())).build();
    std::fs::write(&order, "create abort").unwrap();
    for (options, count) in
        [(on(&["CpuRef"]), 0), (on(&["Unruly", "CpuRef"]), 1), (LoadOptions::new(), 1)]
    {
        let ((), warnings) = warnings(|| {
            let runtime = build().unwrap();
            (0..2).for_each(|_| drop(runtime.load_with(arithmetic(), &options).unwrap()));
        });
        assert_eq!(warnings.len(), count, "{warnings:?}");
        warnings.iter().for_each(|warning| assert_says(warning, "SIGABRT"));
    }
    for point in ["create", "create_network", "supports", "optimize", "compile"] {
        std::fs::write(&order, format!("{point} abort")).unwrap();
        let (options, file) = (on(&["Unruly", "CpuRef"]), folder.path().join("compiled"));
        assert_says(
            build().unwrap().compile(arithmetic(), &options, &file).unwrap_err(),
            "SIGABRT",
        );
        assert!(!file.exists());
    }
}

#[test]
fn a_backend_that_fails_in_a_load_gets_a_warning_and_fails_a_compilation() {
    for call in ["before_load", "create_network", "optimize", "compile"] {
        let builder = tenon_tests::builder().backend_path(tenon_tests::mock_folder());
        let builder = builder.option("MockA.compiler", "full").option("MockA.fail_at", call);
        let (runtime, options) = (builder.build().unwrap(), on(&["MockA", "CpuRef"]));
        let (network, warnings) = warnings(|| runtime.load_with(arithmetic(), &options).unwrap());
        assert_right(&network, &arithmetic());
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert_says(&warnings[0], &format!("told to fail at {call}"));

        let folder = PluginFolder::default();
        let file = folder.path().join("compiled");
        let error = runtime.compile(arithmetic(), &options, &file).unwrap_err();
        assert_says(error, &format!("told to fail at {call}"));
        assert!(!file.exists());
    }
}
