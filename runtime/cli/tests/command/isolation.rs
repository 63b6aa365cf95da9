//! The command is its own helper, and outlives a plugin that crashes, hangs or prints.

use crate::harness::Folder;

const RUN: &str = "digits.tflite --input seven.png --backend-path .";

fn order(folder: &Folder, order: &str) {
    folder.write(&format!("unruly_backend{}.order", std::env::consts::DLL_SUFFIX), order);
}

fn errors(folder: &Folder, line: &str) -> String {
    String::from_utf8(folder.tenon(line).stderr).unwrap()
}

#[test]
fn a_run_is_finished_elsewhere_or_fails_as_asked() {
    let folder = Folder::with_unruly_plugin();
    let expected = folder.run("digits.tflite --input seven.png");
    assert_eq!(folder.run("digits.tflite --input seven.png --isolate"), expected);
    order(&folder, "run segv");
    let said = "unruly_backend.so died while running, with signal: 11 (SIGSEGV)";
    assert_eq!(folder.run(&format!("{RUN} --isolate")), expected);
    assert!(errors(&folder, &format!("run {RUN} --isolate")).contains(said));
    folder.fail(
        &format!("run {RUN} --isolate --recovery fail"),
        1,
        &["error: backend Unruly", said],
    );
    folder.fail(&format!("run {RUN} --isolate --backends Unruly"), 1, &[said, "no other backend"]);
    let restarted = errors(&folder, &format!("run {RUN} --isolate --recovery restart:2"));
    assert_eq!(restarted.matches(said).count(), 3, "{restarted}");
    folder.fail(&format!("run {RUN} --recovery again"), 2, &["fall-back, fail or restart:N"]);
    folder.fail(&format!("run {RUN} --isolate-timeout 0"), 2, &["seconds above 0"]);
}

#[test]
fn the_list_of_backends_names_a_bad_file_and_stays_json() {
    let folder = Folder::with_unruly_plugin();
    let line = "backends --json --backend-path .";
    let cases =
        [("initialiser abort", "", "SIGABRT"), ("entry hang", "--isolate-timeout 0.3", "hung")];
    for (fault, flags, said) in cases {
        order(&folder, fault);
        let listing = folder.json(&format!("{line} {flags}"));
        let is_named = |skipped: &serde_json::Value| {
            skipped["path"].as_str().unwrap().ends_with("unruly_backend.so")
                && skipped["reason"].as_str().unwrap().contains(said)
        };
        assert!(listing["skipped"].as_array().unwrap().iter().any(is_named), "{listing}");
    }
    order(&folder, "create chatter");
    assert_eq!(folder.json(line)["backends"][0]["id"], "Unruly");
    assert!(errors(&folder, line).contains("a word on its output, and its input has ended"));
}
