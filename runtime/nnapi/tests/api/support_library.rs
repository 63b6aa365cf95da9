//! The table that Android drives a support library through.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use crate::client::api::{self, Handle};
use crate::client::{Model, check, nn};
use crate::rig::*;

/// The function at this place, as a `T`.
fn entry<T: Copy>(place: usize) -> T {
    assert!(place < 78 && size_of::<T>() == size_of::<usize>());
    // SAFETY: 78 functions follow the feature level.
    unsafe { api::_getSLDriverImpl().add(1).cast::<T>().add(place).read() }
}

#[test]
fn the_table_has_the_functions_in_the_order_of_their_names() {
    // SAFETY: the table begins with its feature level.
    assert_eq!(unsafe { *api::_getSLDriverImpl() }, 31);
    let source = include_str!("../../src/api/table.rs");
    let names =
        Vec::from_iter(source.lines().filter_map(|line| line.trim().strip_suffix(" as _,")));
    assert!(names.len() == 78 && names[..71].is_sorted(), "{names:?}");
    let known = [
        (0, api::Burst_create as *const ()),
        (23, api::Execution_burstCompute as _),
        (51, api::Model_addOperand as _),
        (70, api::_getRuntimeFeatureLevel as _),
    ];
    known.into_iter().for_each(|(place, function)| assert_eq!(entry::<*const ()>(place), function));
}

#[test]
fn devices_are_ranked_and_have_no_extensions() {
    #[repr(C)]
    struct OperandPerformance(i32, [f32; 2]);

    extern "C" fn note(
        OperandPerformance(code, [time, _]): OperandPerformance,
        all: &mut Vec<(i32, f32)>,
    ) {
        all.push((code, time));
    }

    type Callback = extern "C" fn(OperandPerformance, &mut Vec<(i32, f32)>);
    let performance: extern "C" fn(Handle, i32, &mut [f32; 2]) -> c_int = entry(73);
    let for_each: extern "C" fn(Handle, &mut Vec<(i32, f32)>, Callback) -> c_int = entry(74);
    let extensions: extern "C" fn(Handle, &mut u32) -> c_int = entry(75);
    let name: extern "C" fn(Handle, u32, &mut *const c_char) -> c_int = entry(76);
    let types: extern "C" fn(Handle, u32, *mut c_void, Callback) -> c_int = entry(77);

    let [fast, slow] = ["CpuAcc", "CpuRef"].map(device);
    let (mut fast_figures, mut slow_figures, mut all, mut count) =
        ([0.0; 2], [0.0; 2], Vec::new(), 1);
    assert_eq!(
        [performance(fast, 1, &mut fast_figures), performance(slow, 3, &mut slow_figures)],
        [0; 2]
    );
    assert!(0.0 < fast_figures[0] && fast_figures[0] < 1.0 && 1.0 < slow_figures[0]);
    assert_eq!(performance(fast, 4, &mut [0.0; 2]), BAD_DATA);
    assert_eq!(for_each(fast, &mut all, note), 0);
    assert_eq!(all, Vec::from_iter((0..15).map(|code| (code, fast_figures[0]))));
    assert_eq!((extensions(fast, &mut count), count), (0, 0));
    let refusals =
        [name(fast, 0, &mut std::ptr::null()), types(fast, 0, std::ptr::null_mut(), note)];
    assert_eq!(refusals, [BAD_DATA; 2]);
}

#[test]
fn a_cache_file_spares_the_compiler_unless_it_is_damaged_or_another_models() {
    with_settings("", |journal| {
        type SetCaching = extern "C" fn(Handle, &c_int, u32, *const c_int, u32, &[u8; 32]) -> c_int;
        let set_caching: SetCaching = entry(71);
        let files_needed: extern "C" fn(Handle, &mut u32, &mut u32) -> c_int = entry(72);
        for (id, expected) in [("Device", 1), ("CpuAcc", 0)] {
            let (mut models, mut data) = (9, 9);
            assert_eq!(
                (files_needed(device(id), &mut models, &mut data), models, data),
                (0, expected, 0)
            );
        }

        let file = tempfile::tempfile().unwrap();
        let run = |model: &Model| {
            let compilation = model.compilation(&[device("Device")]).unwrap();
            check(set_caching(compilation.0, &file.as_raw_fd(), 1, std::ptr::null(), 0, &[7; 32]))
                .unwrap();
            check(nn!(Compilation_finish(compilation.0))).unwrap();
            (execution(&compilation, &[3.0]).result().unwrap()[0], journal.count("compile"))
        };
        let mut negation = Model::new().unwrap();
        let x = negation.operand(&floats(&[1])).unwrap();
        let y = negation.add("NEG", &[x], &floats(&[1]));
        negation.finish(&[x], &[y]).unwrap();
        assert_eq!([run(&polynomial(&[1])), run(&polynomial(&[1]))], [(12.0, 1); 2]);
        assert_eq!([run(&negation), run(&negation)], [(-3.0, 2); 2]);
        file.write_all_at(b"damage", 100).unwrap();
        assert_eq!([run(&negation), run(&negation)], [(-3.0, 3); 2]);
    });
}
