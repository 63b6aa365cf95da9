//! The ways to run: open shapes, bursts, reuse, the background and fences.

use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use crate::client::{Execution, Model, Object, api, check, nn};
use crate::rig::*;

#[test]
fn dimensions_and_ranks_may_be_left_to_each_execution() {
    for dims in [&[0][..], &[]] {
        let compilation = polynomial(dims).compile(&[]).unwrap();
        for length in [1, 5, 2] {
            let execution = execution(&compilation, &vec![2.0; length]);
            assert_eq!(execution.result(), Ok(vec![6.0; length]));
            assert_eq!(execution.shape(0), (vec![length as u32], Ok(())));
        }
    }
}

#[test]
fn an_output_without_room_still_tells_its_shape() {
    let mut execution = Execution::new(&polynomial(&[0, 0]).compile(&[]).unwrap()).unwrap();
    execution.input(&floats(&[2, 3]), &[1.0; 6]).unwrap();
    execution.output(20).unwrap();
    assert_eq!(execution.compute(), Err(INSUFFICIENT_SIZE));
    assert_eq!(execution.shape(0), (vec![2, 3], Err(INSUFFICIENT_SIZE)));
    assert_eq!(execution.outputs[0], [0xA5; 20]);
}

#[test]
fn buffers_may_be_misaligned_padded_shared_or_omitted() {
    let mut model = Model::new().unwrap();
    let x = model.operand(&floats(&[2])).unwrap();
    let outputs = ["NEG", "ABS"].map(|name| model.add(name, &[x], &floats(&[2])));
    model.finish(&[x], &outputs).unwrap();
    let compilation = model.compile(&[]).unwrap();
    // The offsets of the input and the outputs, and what the first output gets.
    for (from, to, other, expected) in [
        (1, 19, Some(38), Ok([3.0, -4.0])),
        (0, 0, Some(16), Ok([3.0, -4.0])),
        (0, 16, None, Ok([3.0, -4.0])),
        (0, 16, Some(24), Err(BAD_DATA)),
    ] {
        let (execution, mut words) = (Execution::new(&compilation).unwrap(), [0u64; 8]);
        let (handle, bytes) = (execution.object.0, bytemuck::bytes_of_mut(&mut words));
        bytes[from..][..8].copy_from_slice(&floats(&[]).encode(&[-3.0, 4.0]));
        let start = bytes.as_mut_ptr();
        let (other, length) = other.map_or((null_mut(), 0), |at| (start.wrapping_add(at), 16));
        check(nn!(Execution_enableInputAndOutputPadding(handle, true))).unwrap();
        check(nn!(Execution_setInput(handle, 0, null(), start.add(from), 16))).unwrap();
        check(nn!(Execution_setOutput(handle, 0, null(), start.add(to), 16))).unwrap();
        check(nn!(Execution_setOutput(handle, 1, null(), other, length))).unwrap();
        let result = execution.compute().map(|()| floats(&[]).decode(&bytes[to..][..8]));
        assert_eq!(result, expected.map(Vec::from));
    }
}

#[test]
fn a_reusable_execution_reads_its_buffers_anew() {
    let compilation = polynomial(&[1]).compile(&[]).unwrap();
    let burst = Object::new(api::Burst_free, |out| nn!(Burst_create(compilation.0, out))).unwrap();
    let (execution, mut cells) = (Execution::new(&compilation).unwrap(), [0f32; 2]);
    let (handle, x) = (execution.object.0, cells.as_mut_ptr());
    check(nn!(Execution_setReusable(handle, true))).unwrap();
    check(nn!(Execution_setInput(handle, 0, null(), x.cast(), 4))).unwrap();
    check(nn!(Execution_setOutput(handle, 0, null(), x.add(1).cast(), 4))).unwrap();
    let start = || Object::new(api::Event_free, |out| nn!(Execution_startCompute(handle, out)));
    let ways: [&dyn Fn() -> i32; 4] = [
        &|| nn!(Execution_compute(handle)),
        &|| nn!(Execution_burstCompute(handle, burst.0)),
        &|| nn!(Event_wait(start().unwrap().0)),
        &|| nn!(Event_wait(execution.start_after(&[], 0).unwrap().0)),
    ];
    for (value, compute) in [1.0, 2.0, 3.0, 4.0].into_iter().zip(ways) {
        // SAFETY: both cells are alive, and no computation is under way when they are touched.
        let result = unsafe { (x.write(value), compute(), x.add(1).read()) };
        assert_eq!(result, ((), 0, value * value + value));
    }
}

#[test]
fn many_threads_share_a_compilation_at_any_priority() {
    for priority in [90, 100, 110] {
        let compilation = polynomial(&[0]).compilation(&[]).unwrap();
        check(nn!(Compilation_setPriority(compilation.0, priority))).unwrap();
        check(nn!(Compilation_setPreference(compilation.0, 2))).unwrap();
        check(nn!(Compilation_finish(compilation.0))).unwrap();
        let executions =
            Vec::from_iter((1..=24).map(|n| execution(&compilation, &vec![n as f64; n])));
        let start = |it: &Execution| {
            Object::new(api::Event_free, |out| nn!(Execution_startCompute(it.object.0, out)))
        };
        let events = Vec::from_iter(executions.iter().map(|execution| start(execution).unwrap()));
        drop(compilation);
        for (n, (execution, event)) in (1..).zip(executions.iter().zip(events)) {
            assert_eq!(nn!(Event_wait(event.0)), 0);
            assert_eq!(execution.floats(), vec![(n * n + n) as f64; n]);
        }
    }
}

fn event_of(fence: &impl AsRawFd) -> Object {
    Object::new(api::Event_free, |out| nn!(Event_createFromSyncFenceFd(fence.as_raw_fd(), out)))
        .unwrap()
}

fn fence_of(event: &Object) -> OwnedFd {
    let mut fence = -1;
    check(nn!(Event_getSyncFenceFd(event.0, &mut fence))).unwrap();
    // SAFETY: the library has made it for the caller.
    unsafe { OwnedFd::from_raw_fd(fence) }
}

/// What Android's `sync_wait` would say: nothing in time, or whether it has succeeded.
fn polled(fence: &OwnedFd, milliseconds: i32) -> Option<bool> {
    let mut entry = libc::pollfd { fd: fence.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: it is given one entry.
    (unsafe { libc::poll(&mut entry, 1, milliseconds) } == 1)
        .then_some(entry.revents & libc::POLLERR == 0)
}

#[test]
fn executions_wait_for_fences_and_for_each_other() {
    let compilation = polynomial(&[1]).compile(&[device("CpuAcc")]).unwrap();
    let (gate, mut opener) = std::io::pipe().unwrap();
    let (mut first, mut second) =
        (execution(&compilation, &[2.0]), Execution::new(&compilation).unwrap());
    check(nn!(Execution_setInput(second.object.0, 0, null(), first.outputs[0].as_mut_ptr(), 4)))
        .unwrap();
    second.output(4).unwrap();
    check(nn!(Execution_setMeasureTiming(second.object.0, true))).unwrap();

    let first_event = first.start_after(&[event_of(&gate).0], 0).unwrap();
    let second_event = second.start_after(&[event_of(&fence_of(&first_event)).0], 0).unwrap();
    let fence = fence_of(&second_event);
    assert_eq!((polled(&fence, 0), second.compute()), (None, Err(BAD_STATE)));
    opener.write_all(&[0]).unwrap();
    assert_eq!(nn!(Event_wait(second_event.0)), 0);
    assert_eq!((polled(&fence, 0), second.floats()), (Some(true), vec![42.0]));

    let [on_hardware, in_driver, fenced_on_hardware, fenced_in_driver] = [0, 1, 2, 3].map(|code| {
        let mut duration = 0;
        check(nn!(Execution_getDuration(second.object.0, code, &mut duration)))
            .map(|()| duration)
            .unwrap()
    });
    assert!(0 < on_hardware && on_hardware == fenced_on_hardware);
    assert!(on_hardware <= fenced_in_driver && fenced_in_driver < in_driver);
}

#[test]
fn a_failure_passes_down_a_chain_and_nothing_more_runs() {
    let compilation = polynomial(&[1]).compile(&[device("CpuAcc")]).unwrap();
    let (gate, _opener) = std::io::pipe().unwrap();
    let [first, second, third] = [(); 3].map(|()| execution(&compilation, &[2.0]));
    check(nn!(Execution_setTimeout(first.object.0, 1_000_000))).unwrap();
    let late = first.start_after(&[event_of(&gate).0], 0).unwrap();
    let by_event = second.start_after(&[late.0], 0).unwrap();
    let by_fence = third.start_after(&[event_of(&fence_of(&by_event)).0], 0).unwrap();
    let statuses = [&late, &by_event, &by_fence].map(|event| nn!(Event_wait(event.0)));
    assert_eq!(statuses, [MISSED_DEADLINE, OP_FAILED, OP_FAILED]);
    assert_eq!(polled(&fence_of(&by_fence), -1), Some(false));
    assert!([first, second, third].iter().all(|execution| execution.outputs[0] == [0xA5; 4]));
}
