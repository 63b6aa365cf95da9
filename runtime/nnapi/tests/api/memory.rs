//! Memory from descriptors, and memory that the library makes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::null;

use libc::{PROT_READ, PROT_WRITE};

use crate::client::{Execution, Model, Object, Result, api, check, nn};
use crate::rig::*;

/// Runs from `length` bytes at an offset of one memory to as many in another.
fn between(
    compilation: &Object,
    from: (&Object, usize),
    to: (&Object, usize),
    length: usize,
) -> Result {
    let execution = Execution::new(compilation)?;
    check(nn!(Execution_setInputFromMemory(
        execution.object.0,
        0,
        null(),
        from.0.0,
        from.1,
        length
    )))?;
    check(nn!(Execution_setOutputFromMemory(execution.object.0, 0, null(), to.0.0, to.1, length)))?;
    execution.compute()
}

#[test]
fn constants_and_arguments_lie_at_any_offset_of_a_descriptor() {
    let (source, target) = (file_with(5000, &[1.0, 2.0, 10.0, 20.0]), file_with(0, &[]));
    let read_only = memory(&source, 4996, 100, PROT_READ).unwrap();
    let writable = memory(&target, 4100, 100, PROT_READ | PROT_WRITE).unwrap();
    drop(source);
    let mut model = Model::new().unwrap();
    let [x, weights] = [(); 2].map(|()| model.operand(&floats(&[2])).unwrap());
    check(nn!(Model_setOperandValueFromMemory(model.object.0, weights as i32, read_only.0, 12, 8)))
        .unwrap();
    let y = model.binary("ADD", x, weights);
    model.finish(&[x], &[y]).unwrap();
    let compilation = model.compile(&[]).unwrap();
    for offset in [8, 21] {
        between(&compilation, (&read_only, 4), (&writable, offset), 8).unwrap();
        assert_eq!(floats_in(&target, 4100 + offset as u64, 3), [11.0, 22.0, 0.0]);
    }
    assert_eq!(between(&compilation, (&writable, 0), (&read_only, 0), 8), Err(BAD_DATA));
    assert_eq!(between(&compilation, (&read_only, 96), (&writable, 0), 8), Err(BAD_DATA));
    assert_eq!(between(&compilation, (&read_only, usize::MAX), (&writable, 0), 8), Err(BAD_DATA));
}

#[test]
fn two_memories_of_one_file_are_known_to_overlap() {
    let mut model = Model::new().unwrap();
    let (x, axes) =
        (model.operand(&floats(&[2, 3])).unwrap(), model.constant(&ints(&[2]), &[1.0, 0.0]));
    let y = model.add("TRANSPOSE", &[x, axes], &floats(&[3, 2]));
    model.finish(&[x], &[y]).unwrap();
    let both = |file: &File, size| {
        [0, 4].map(|at| memory(file, at, size, PROT_READ | PROT_WRITE).unwrap())
    };
    for id in ["CpuAcc", "CpuRef"] {
        let file = file_with(0, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let [from, to] = both(&file, 24);
        between(&model.compile(&[device(id)]).unwrap(), (&from, 0), (&to, 0), 24).unwrap();
        assert_eq!(floats_in(&file, 4, 6), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0], "{id}");
    }

    let values = Vec::from_iter((0..2000).map(f64::from));
    let file = file_with(0, &values);
    let [from, to] = both(&file, 8000);
    check(nn!(Memory_copy(from.0, to.0))).unwrap();
    assert_eq!(floats_in(&file, 4, 2000), values);
}

#[test]
fn a_device_imports_a_descriptor_once_and_works_in_place() {
    with_settings("Device.imports=2", |journal| {
        let open_files = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let compilation = polynomial(&[2]).compile(&[device("Device")]).unwrap();
        let (source, target) = (file_with(0, &[]), file_with(0, &[]));
        // The device's own buffers have descriptors too.
        execution(&compilation, &[0.0; 2]).compute().unwrap();
        let (before, copies) = (open_files(), journal.count("map"));
        let read_only = memory(&source, 4096, 100, PROT_READ).unwrap();
        let writable = memory(&target, 64, 100, PROT_READ | PROT_WRITE).unwrap();
        for x in [1.0, 2.0, 3.0] {
            source.write_all_at(&floats(&[]).encode(&[x, -1.0]), 4096 + 16).unwrap();
            between(&compilation, (&read_only, 16), (&writable, 8), 8).unwrap();
            assert_eq!(floats_in(&target, 72, 2), [x * x + x, 0.0]);
        }
        assert_eq!(
            ["import descriptor", "run", "map"].map(|call| journal.count(call)),
            [2, 4, copies]
        );
        drop((read_only, writable));
        assert_eq!(open_files(), before);

        // A backend may map what it imports for writing, so it gets a copy of this.
        let path = format!("/proc/self/fd/{}", source.as_raw_fd());
        let read_only = memory(&File::open(path).unwrap(), 4096, 100, PROT_READ).unwrap();
        let writable = memory(&target, 0, 8, PROT_READ | PROT_WRITE).unwrap();
        between(&compilation, (&read_only, 16), (&writable, 0), 8).unwrap();
        assert_eq!((floats_in(&target, 0, 2), journal.count("import")), (vec![12.0, 0.0], 3));
    });
}

#[test]
fn a_descriptor_that_cannot_serve_is_refused() {
    let file = file_with(0, &[]);
    let refusal = |offset, size, protection| memory(&file, offset, size, protection).err();
    assert_eq!(refusal(4096, 2 * 4096 + 1, PROT_READ), Some(BAD_DATA));
    assert_eq!(refusal(usize::MAX, 2, PROT_READ), Some(BAD_DATA));
    assert_eq!([refusal(0, 0, PROT_READ), refusal(0, 4, libc::PROT_EXEC)], [Some(BAD_DATA); 2]);
    let pipe = std::os::fd::OwnedFd::from(std::io::pipe().unwrap().0).into();
    assert_eq!(memory(&pipe, 0, 4, PROT_READ).err(), Some(UNMAPPABLE));
    let mut made = std::ptr::null_mut();
    assert_eq!(nn!(Memory_createFromFd(4, PROT_READ, -1, 0, &mut made)), BAD_DATA);
    assert_eq!(nn!(Memory_createFromAHardwareBuffer([0u8].as_ptr().cast(), &mut made)), UNMAPPABLE);
}

/// Memory that may be the input or the output.
fn allocate(compilation: &Object, dims: &[u32]) -> Object {
    let description = Object::new(api::MemoryDesc_free, |out| nn!(MemoryDesc_create(out))).unwrap();
    check(nn!(MemoryDesc_addInputRole(description.0, compilation.0, 0, 1.0))).unwrap();
    check(nn!(MemoryDesc_addOutputRole(description.0, compilation.0, 0, 0.5))).unwrap();
    check(nn!(MemoryDesc_setDimensions(description.0, dims.len() as u32, dims.as_ptr()))).unwrap();
    check(nn!(MemoryDesc_finish(description.0))).unwrap();
    Object::new(api::Memory_free, |out| nn!(Memory_createFromDesc(description.0, out))).unwrap()
}

#[test]
fn the_librarys_own_memory_carries_a_state_between_executions() {
    let compilation = polynomial(&[0]).compile(&[]).unwrap();
    let (state, open) = (allocate(&compilation, &[2]), allocate(&compilation, &[]));
    let file = file_with(0, &[1.0, 2.0]);
    let mapped = memory(&file, 0, 8, PROT_READ | PROT_WRITE).unwrap();
    let copy = |from: &Object, to: &Object| check(nn!(Memory_copy(from.0, to.0)));

    assert_eq!(between(&compilation, (&state, 0), (&open, 0), 0), Err(OP_FAILED));
    assert_eq!([copy(&state, &mapped), copy(&mapped, &open)], [Err(BAD_DATA); 2]);
    copy(&mapped, &state).unwrap();
    between(&compilation, (&state, 0), (&open, 0), 0).unwrap();
    copy(&open, &state).unwrap();
    between(&compilation, (&state, 0), (&state, 0), 0).unwrap();
    copy(&state, &mapped).unwrap();
    assert_eq!(floats_in(&file, 0, 2), [6.0, 42.0]);

    let stranger = polynomial(&[0]).compile(&[]).unwrap();
    assert_eq!(between(&stranger, (&state, 0), (&open, 0), 0), Err(BAD_DATA));
    assert_eq!(between(&compilation, (&state, 0), (&open, 0), 8), Err(BAD_DATA));
    assert_eq!(copy(&state, &allocate(&compilation, &[3])), Err(BAD_DATA));
}
