//! Whatever is wrong in a folder is reported with its reason, and stops nothing else.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tenon::{Origin, Runtime};
use tenon_tests::{PluginFolder, builder};

use crate::support::{
    MINIMAL, arithmetic, assert_says, assert_works, backend, on, reason, runtime,
};

/// A folder with one sound plugin, whose name sorts last.
fn folder() -> PluginFolder {
    let folder = PluginFolder::default();
    folder.add_c("zz", MINIMAL, &[]);
    folder
}

fn loaded_files(runtime: &Runtime) -> Vec<PathBuf> {
    let file = |origin: &Origin| match origin {
        Origin::File(path) => Some(path.clone()),
        _ => None,
    };
    runtime.backends().filter_map(|backend| file(&backend.origin)).collect()
}

/// Asserts that these are passed over for these reasons, and that the sound plugin works.
#[track_caller]
fn assert_skips(folder: &PluginFolder, skipped: &[(&str, &str)]) -> Runtime {
    let runtime = runtime(folder);
    for (name, why) in skipped {
        assert_says(reason(&runtime, &folder.file(name)), why);
    }
    assert_eq!(runtime.discovery().skipped.len(), skipped.len());
    assert_eq!(loaded_files(&runtime), [folder.file("zz")]);
    assert_works(&runtime, "Minimal");
    runtime
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn what_is_no_plugin() {
    let folder = folder();
    fs::write(folder.file("text"), "<html>404 Not Found</html>".repeat(9)).unwrap();
    fs::write(folder.file("empty"), "").unwrap();
    fs::create_dir(folder.file("folder")).unwrap();
    assert!(Command::new("mkfifo").arg(folder.file("pipe")).status().unwrap().success());
    folder.add_c("library", "tests/plugins/no_plugin.c", &[]);
    let skipped = [
        ("text", "it cannot be loaded as a library"),
        ("empty", "it is cut short"),
        ("folder", "it is not a file"),
        ("pipe", "it is not a file"),
        ("library", "it does not export tenon_plugin_entry"),
    ];
    assert_skips(&folder, &skipped);
}

#[cfg(target_os = "linux")]
#[test]
fn a_library_that_was_half_copied_or_lacks_its_driver() {
    let folder = folder();
    let whole = fs::read(folder.file("zz")).unwrap();
    let cuts = [("head", 40), ("page", 4096), ("half", whole.len() / 2), ("most", whole.len() - 1)];
    for (name, length) in cuts {
        fs::write(folder.file(name), &whole[..length]).unwrap();
    }
    folder.add_c("driver", MINIMAL, &["MISSING_SYMBOL"]);
    let mut skipped = cuts.map(|(name, _)| (name, "it is cut short; copy it again")).to_vec();
    skipped.push(("driver", "undefined symbol: vendor_driver_open"));
    assert_skips(&folder, &skipped);
}

#[test]
fn a_table_that_is_wrong() {
    let faults = [
        ("magic", "MAGIC=0x464c457f", "wrong ABI: its table does not begin with TENON_MAGIC"),
        ("short", "SIZE=24", "wrong ABI: its table has 24 bytes"),
        ("level", "LEVEL=0", "wrong ABI: its level is 0"),
        ("table", "NO_TABLE", "it does not work with a host of ABI level 2"),
        ("entry", "RUN=NULL", "its table lacks run"),
        ("dotted", "ID=\"My.Npu\"", "its id \"My.Npu\" is not made of"),
        ("nameless", "ID=NULL", "its id \"\" is not made of"),
        ("reference", "ID=\"CpuRef\"", "CpuRef cannot be replaced"),
        ("queue", "CLAIMS=TENON_CAPABILITY_QUEUES", "its table lacks submit and wait"),
        ("memory", "CLAIMS=TENON_CAPABILITY_TENSOR_HANDLES", "its table lacks create_handle"),
    ];
    let folder = folder();
    for (name, definition, _) in faults {
        folder.add_c(name, MINIMAL, &[definition]);
    }
    let runtime = assert_skips(&folder, &faults.map(|(name, _, why)| (name, why)));
    assert_eq!(backend(&runtime, "CpuRef").origin, Origin::BuiltIn);
}

#[test]
fn the_first_usable_backend_with_an_id_wins() {
    let folder = folder();
    folder.add_c("absent", MINIMAL, &["UNAVAILABLE"]);
    fs::copy(folder.file("zz"), folder.file("zzz")).unwrap();
    let taken = format!("the id Minimal is taken by {}", folder.file("zz").display());
    assert_skips(&folder, &[("absent", "unavailable"), ("zzz", &taken)]);
}

#[test]
fn the_reason_why_a_backend_is_unavailable_reaches_the_user() {
    let folder = folder();
    folder.add_c("npu", MINIMAL, &["UNAVAILABLE", "ID=\"Npu\""]);
    let runtime = assert_skips(&folder, &[("npu", "unavailable: no card is in the slot")]);
    assert_eq!(runtime.discovery().skipped[0].id.as_deref(), Some("Npu"));
    let error = runtime.load_with(arithmetic(), &on(&["Npu", "CpuRef"])).unwrap_err();
    assert_says(error, "the backend Npu cannot be used: unavailable: no card is in the slot");
}

#[test]
fn links_that_lead_nowhere_or_to_what_was_met() {
    let folder = folder();
    symlink("gone.so", folder.file("dangling")).unwrap();
    symlink(folder.file("loop"), folder.file("loop")).unwrap();
    symlink(folder.file("zz"), folder.file("zzz")).unwrap();
    let same = format!("it is the same as {}", folder.file("zz").display());
    let skipped = [("dangling", "a link to nothing"), ("loop", "symbolic links"), ("zzz", &same)];
    assert_skips(&folder, &skipped);
}

#[test]
fn a_chain_of_versioned_links_is_opened_once() {
    let folder = folder();
    let names = ["libnpu_backend.so", "libnpu_backend.so.1", "libnpu_backend.so.1.20.3"];
    let [plain, major, full] = names.map(|name| folder.path().join(name));
    fs::rename(folder.file("zz"), &full).unwrap();
    assert_eq!(loaded_files(&runtime(&folder)), std::slice::from_ref(&full));

    symlink(names[2], &major).unwrap();
    symlink(names[1], &plain).unwrap();
    let runtime = runtime(&folder);
    assert_eq!(loaded_files(&runtime), [plain]);
    assert_says(reason(&runtime, &major), "it is the same as");
    assert_says(reason(&runtime, &full), "it is the same as");
    assert_works(&runtime, "Minimal");
}

#[test]
fn other_names_are_not_opened() {
    let (source, folder) = (folder(), PluginFolder::default());
    let names = ["libnpu.so", "a_backend.so.bak", "a_backend.so.1x", "a_backend.so.", "a_backend"];
    for name in names {
        fs::copy(source.file("zz"), folder.path().join(name)).unwrap();
    }
    let runtime = runtime(&folder);
    assert_eq!(loaded_files(&runtime), [] as [PathBuf; 0]);
    assert_says(reason(&runtime, &folder.path().join(names[0])), "does not end in _backend");
    assert_eq!(runtime.discovery().skipped.len(), 1, "only libraries are reported");
}

#[test]
fn folders_that_are_missing_or_repeated() {
    let folder = folder();
    let (missing, again) = (folder.path().join("missing"), folder.path().join("again"));
    symlink(folder.path(), &again).unwrap();
    let paths = [missing.clone(), folder.file("zz"), folder.path().into(), again.clone()];
    let runtime = paths.iter().fold(builder(), |b, path| b.backend_path(path)).build().unwrap();
    assert_eq!(runtime.discovery().searched, paths);
    assert_eq!(reason(&runtime, &missing), "there is no such folder");
    assert_says(reason(&runtime, &folder.file("zz")), "it is not a folder");
    assert_says(reason(&runtime, &again), "it is the same as");
    assert_works(&runtime, "Minimal");
}

#[test]
fn what_anyone_may_write_to_is_used_only_if_allowed() {
    let (folder, open) = (folder(), PluginFolder::default());
    folder.add_c("file", MINIMAL, &["ID=\"OpenFile\""]);
    set_mode(&folder.file("file"), 0o757);
    open.add_c("inside", MINIMAL, &["ID=\"Inside\""]);
    set_mode(open.path(), 0o1777);
    symlink(open.file("inside"), folder.file("link")).unwrap();
    assert_skips(&folder, &[("file", "anyone may write to"), ("link", "anyone may write to")]);

    let refused = runtime(&open);
    assert_says(reason(&refused, open.path()), "anyone may write to");
    assert_eq!(loaded_files(&refused), [] as [PathBuf; 0]);

    let both = builder().backend_path(open.path()).backend_path(folder.path());
    let allowed = both.allow_world_writable(true).build().unwrap();
    assert_works(&allowed, "OpenFile");
    assert_works(&allowed, "Inside");
}

#[test]
fn nor_is_what_anyone_could_replace_further_up() {
    let (safe, outer) = (folder(), PluginFolder::default());
    let [open, inner, door, hop, slashed] =
        ["open", "open/inner", "open/door", "hop", "slashed"].map(|it| outer.path().join(it));
    std::fs::create_dir_all(&inner).unwrap();
    std::fs::copy(safe.file("zz"), inner.join("zz_backend.so")).unwrap();
    symlink(safe.path(), &door).unwrap();
    symlink("open/door", &hop).unwrap();
    symlink("hop/", &slashed).unwrap();
    for path in [&inner, &door, &hop, &slashed] {
        set_mode(&open, 0o777);
        let refused = builder().backend_path(path).build().unwrap();
        assert_says(reason(&refused, path), "/open; remove that permission");
        set_mode(&open, 0o1777);
        assert_works(&builder().backend_path(path).build().unwrap(), "Minimal");
    }
}

#[test]
fn an_unsafe_name_for_a_folder_does_not_hide_a_safe_one() {
    let (safe, open) = (folder(), PluginFolder::default());
    let door = open.path().join("door");
    symlink(safe.path(), &door).unwrap();
    set_mode(open.path(), 0o777);
    let runtime = builder().backend_path(&door).backend_path(safe.path()).build().unwrap();
    assert_says(reason(&runtime, &door), "anyone may write");
    assert_works(&runtime, "Minimal");
}

#[test]
fn an_earlier_folder_wins_and_runtimes_share_no_registry() {
    let (first, second) = (folder(), folder());
    for (winner, loser) in [(&first, &second), (&second, &first)] {
        let both = builder().backend_path(winner.path()).backend_path(loser.path());
        let runtime = both.build().unwrap();
        assert_eq!(loaded_files(&runtime), [winner.file("zz")]);
        assert_says(reason(&runtime, &loser.file("zz")), "is taken by");
    }
    assert_eq!(loaded_files(&builder().build().unwrap()), [] as [PathBuf; 0]);
}
