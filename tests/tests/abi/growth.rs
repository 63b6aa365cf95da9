//! Plugins of other levels, and tables that are shorter, longer or laid out otherwise than the host's.

use std::ffi::{CStr, c_char};

use tenon::Runtime;
use tenon::graph::Op;
use tenon::plugin::__private::abi::{BLOCKS, LAYOUT_SERIES, TENON_NEWEST_LEVEL};
use tenon_tests::PluginFolder;

use crate::support::{MINIMAL, assert_works, backend, reason, runtime};

fn minimal(definitions: &[&str]) -> Runtime {
    runtime(PluginFolder::default().add_c("minimal", MINIMAL, definitions))
}

/// A Rust plugin that was compiled against this copy of the contract, next to a sound one.
fn altered(copy: &CStr, series: u32) -> (PluginFolder, Runtime) {
    let folder = PluginFolder::default();
    folder.add_rust("altered", "tenon-wrong-layout").add_c("minimal", MINIMAL, &[]);
    // SAFETY: the library is ours, and has this function. It stays open while the runtime opens it.
    let runtime = unsafe {
        let library = libloading::Library::new(folder.file("altered")).unwrap();
        let choose = library.get::<unsafe extern "C" fn(*const c_char, u32)>("choose_layouts");
        choose.unwrap()(copy.as_ptr(), series);
        runtime(&folder)
    };
    assert_works(&runtime, "Minimal");
    (folder, runtime)
}

#[test]
fn cpu_ref_is_of_the_newest_level_and_no_layer_is_newer() {
    assert_eq!(backend(&minimal(&[]), "CpuRef").level, TENON_NEWEST_LEVEL);
    for layer in Op::SCHEMAS {
        let attributes = layer.attributes.iter();
        let choices = attributes.clone().filter_map(|it| it.choices).flat_map(|it| it.values);
        let levels = attributes.map(|it| it.level).chain(choices.map(|it| it.level));
        assert!(levels.fold(layer.level, Ord::max) <= TENON_NEWEST_LEVEL, "{}", layer.name);
    }
}

#[test]
fn nothing_is_read_past_a_table_with_only_the_required_entries() {
    assert_works(&minimal(&["AT_PAGE_END"]), "Minimal");
}

#[test]
fn a_block_counts_only_if_the_size_covers_all_of_it() {
    let end = BLOCKS[1].end;
    // Its `create` fails, and lies well before the end of that block.
    assert_works(&minimal(&["UNAVAILABLE", &format!("SIZE={}", end - 1)]), "Minimal");
    let covered = minimal(&["UNAVAILABLE", &format!("SIZE={end}")]);
    assert_eq!(covered.discovery().skipped[0].reason, "unavailable: no card is in the slot");
}

#[test]
fn host_and_plugin_work_at_the_lower_of_their_levels() {
    // A longer table does not raise the level, and its extra entries abort if they are called.
    let cases: [(&[&str], u32); 6] = [
        (&[], 1),
        (&["ONLY_HOST=1"], 1),
        (&["LONGER"], 1),
        (&["LEVEL=2"], 2),
        (&["AT_PAGE_END", "LEVEL=2"], 2),
        (&["LONGER", "LEVEL=7"], TENON_NEWEST_LEVEL),
    ];
    for (definitions, level) in cases {
        let runtime = minimal(definitions);
        assert_eq!(backend(&runtime, "Minimal").level, level, "{definitions:?}");
        assert_works(&runtime, "Minimal");
    }
}

#[test]
fn a_wrong_layout_is_refused_in_one_line_that_names_the_field() {
    let cases = [
        (c"narrowed", "TenonAttribute.count"),
        (c"renamed", "TenonCapabilities.over_read"),
        (c"parameter", "TenonQueueBlock.wait"),
        (c"extended", "TenonOptionValue"),
    ];
    for (copy, field) in cases {
        let (folder, runtime) = altered(copy, LAYOUT_SERIES);
        let expected = format!("wrong ABI: the layout of {field} differs from the host's");
        assert_eq!(reason(&runtime, &folder.file("altered")), expected);
    }
}

#[test]
fn layouts_are_checked_where_they_can_be() {
    let (_, runtime) = altered(c"faithful", LAYOUT_SERIES);
    assert!(backend(&runtime, "Altered").layout_checked, "a later 1.x of tenon-abi passes");
    assert!(backend(&runtime, "CpuRef").layout_checked);
    assert!(!backend(&runtime, "Minimal").layout_checked, "C has no layouts");

    let (_, runtime) = altered(c"narrowed", LAYOUT_SERIES + 1);
    assert!(!backend(&runtime, "Altered").layout_checked, "another series cannot be read");
}
