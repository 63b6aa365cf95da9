//! Null pointers, wrong indices, calls in the wrong state and invalid models get their codes.

use std::ptr::{null, null_mut};

use crate::client::api::{self, ChannelScales, OperandType};
use crate::client::{Execution, Model, Object, Type, nn};
use crate::rig::*;

/// Each call must give the status.
macro_rules! all_give {
    ($status:expr; $($name:ident $arguments:tt),* $(,)?) => {
        $(assert_eq!(nn!($name $arguments), $status, stringify!($name $arguments));)*
    };
}

#[test]
fn a_null_argument_is_unexpected() {
    let (model, cpu, none) = (polynomial(&[1]), device("CpuAcc"), null_mut());
    let (compilation, building) = (model.compile(&[cpu]).unwrap(), Model::new().unwrap());
    let execution = Execution::new(&compilation).unwrap();
    let [m, b, c, e] = [model.object.0, building.object.0, compilation.0, execution.object.0];
    let (mut out, mut count, mut number, mut truth, mut time) = (none, 0, 0, false, 0);
    let (declared, name, token) = (floats(&[]).raw(), c"x".as_ptr(), [0; 32].as_ptr());
    all_give! { UNEXPECTED_NULL;
        _getDeviceCount(null_mut()), _getDevice(0, null_mut()),
        Device_getName(none, &mut null()), Device_getName(cpu, null_mut()),
        Device_getVersion(none, &mut null()), Device_getType(none, &mut number),
        Device_getFeatureLevel(cpu, null_mut()), Device_wait(none),
        Device_getExtensionSupport(cpu, null(), &mut truth),
        Model_create(null_mut()), Model_finish(none), Model_addOperand(none, &declared),
        Model_addOperand(b, null()), Model_setOperandValue(none, 0, token, 4),
        Model_setOperandValue(b, 0, null(), 4), Model_setOperandValueFromMemory(b, 0, none, 0, 4),
        Model_setOperandValueFromModel(b, 0, none), Model_setOperandValueFromModel(none, 0, m),
        Model_setOperandSymmPerChannelQuantParams(b, 0, null()),
        Model_addOperation(b, 0, 1, null(), 1, &count), Model_addOperation(none, 0, 1, &count, 1, &count),
        Model_identifyInputsAndOutputs(b, 1, &count, 1, null()),
        Model_relaxComputationFloat32toFloat16(none, true),
        Model_getSupportedOperationsForDevices(m, null(), 1, &mut truth),
        Model_getSupportedOperationsForDevices(m, &none, 1, &mut truth),
        Model_getSupportedOperationsForDevices(m, &cpu, 1, null_mut()),
        Model_getExtensionOperandType(b, null(), 0, &mut number),
        Model_getExtensionOperationType(none, name, 0, &mut number),
        Model_setOperandExtensionData(b, 0, null(), 1),
        Compilation_create(none, &mut out), Compilation_create(m, null_mut()),
        Compilation_createForDevices(m, &none, 1, &mut out), Compilation_finish(none),
        Compilation_setPreference(none, 0), Compilation_setPriority(none, 100),
        Compilation_setTimeout(none, 0), Compilation_setCaching(c, null(), token),
        Compilation_setCaching(c, name, null()),
        Compilation_getPreferredMemoryAlignmentForInput(none, 0, &mut count),
        Compilation_getPreferredMemoryPaddingForOutput(c, 0, null_mut()),
        Execution_create(none, &mut out), Execution_create(c, null_mut()),
        Execution_setInput(none, 0, null(), token, 4), Execution_setInput(e, 0, null(), null(), 4),
        Execution_setOutput(e, 0, null(), null_mut(), 4),
        Execution_setInputFromMemory(e, 0, null(), none, 0, 4),
        Execution_setOutputFromMemory(e, 0, null(), none, 0, 4),
        Execution_setReusable(none, true), Execution_enableInputAndOutputPadding(none, true),
        Execution_setMeasureTiming(none, true), Execution_setTimeout(none, 0),
        Execution_setLoopTimeout(none, 0), Execution_compute(none),
        Execution_startCompute(none, &mut out), Execution_startCompute(e, null_mut()),
        Execution_startComputeWithDependencies(e, null(), 1, 0, &mut out),
        Execution_startComputeWithDependencies(e, &none, 1, 0, &mut out),
        Execution_burstCompute(e, none), Burst_create(none, &mut out),
        Execution_getOutputOperandRank(e, 0, null_mut()),
        Execution_getOutputOperandDimensions(e, 0, null_mut()),
        Execution_getDuration(none, 0, &mut time),
        Event_wait(none), Event_createFromSyncFenceFd(1, null_mut()),
        Event_getSyncFenceFd(none, &mut number),
        Memory_createFromFd(4, 1, 1, 0, null_mut()), Memory_createFromAHardwareBuffer(null(), &mut out),
        Memory_createFromDesc(none, &mut out), Memory_copy(none, none),
        MemoryDesc_create(null_mut()), MemoryDesc_addInputRole(none, c, 0, 1.0),
        MemoryDesc_addOutputRole(none, c, 0, 1.0), MemoryDesc_setDimensions(none, 0, null()),
        MemoryDesc_finish(none),
    }
    assert_eq!((out, number), (none, -1));
    let frees = [api::Model_free, api::Compilation_free, api::Execution_free, api::Burst_free];
    for free in frees.into_iter().chain([api::Event_free, api::Memory_free, api::MemoryDesc_free]) {
        // SAFETY: each takes null.
        unsafe { free(none) };
    }
}

#[test]
fn a_wrong_index_or_value_is_bad_data() {
    let (model, cpu, mut building) = (polynomial(&[1]), device("CpuAcc"), Model::new().unwrap());
    let (compilation, unfinished) = (model.compile(&[]).unwrap(), model.compilation(&[]).unwrap());
    let (fresh, done) = (Execution::new(&compilation).unwrap(), execution(&compilation, &[1.0]));
    let burst =
        Object::new(api::Burst_free, |out| nn!(Burst_create(model.compile(&[]).unwrap().0, out)));
    let description = Object::new(api::MemoryDesc_free, |out| nn!(MemoryDesc_create(out))).unwrap();
    done.compute().unwrap();
    building.operand(&floats(&[1])).unwrap();
    building.operand(&floats(&[0])).unwrap();
    let [m, b, c, u] = [model.object.0, building.object.0, compilation.0, unfinished.0];
    let (e, d, burst) = (fresh.object.0, done.object.0, burst.unwrap());
    let (mut out, mut count, mut number, mut time, mut buffer) = (null_mut(), 0, 0, 0, [0; 8]);
    let (data, longer, other) = (buffer.as_mut_ptr(), floats(&[2]), ints(&[1]));
    let scales = ChannelScales { axis: 0, count: 1, scales: &1.0 };
    all_give! { BAD_DATA;
        _getDevice(1000, &mut out),
        Model_setOperandValue(b, 2, data, 4), Model_setOperandValue(b, -1, data, 4),
        Model_setOperandValue(b, 0, data, 8), Model_setOperandValue(b, 1, data, 4),
        Model_setOperandValueFromModel(b, 0, m), Model_setOperandSymmPerChannelQuantParams(b, 0, &scales),
        Model_addOperation(b, 102, 1, &0, 1, &1), Model_addOperation(b, -1, 1, &0, 1, &1),
        Model_addOperation(b, 19, 1, &0, 1, &2), Model_identifyInputsAndOutputs(b, 1, &0, 1, &0),
        Model_getExtensionOperandType(b, c"x".as_ptr(), 0, &mut number),
        Model_getSupportedOperationsForDevices(m, &cpu, 0, [false; 2].as_mut_ptr()),
        Compilation_createForDevices(m, [cpu; 2].as_ptr(), 2, &mut out),
        Compilation_setPreference(u, 3), Compilation_setPriority(u, 0), Compilation_setTimeout(u, 1),
        Compilation_getPreferredMemoryAlignmentForInput(c, 1, &mut count),
        Compilation_getPreferredMemoryPaddingForOutput(c, 1, &mut count),
        Execution_setInput(e, 1, null(), data, 4), Execution_setInput(e, -1, null(), data, 4),
        Execution_setInput(e, 0, null(), data, 8), Execution_setInput(e, 0, null(), data, 3),
        Execution_setInput(e, 0, null(), null(), 0), Execution_setInput(e, 0, &longer.raw(), data, 8),
        Execution_setInput(e, 0, &other.raw(), data, 4), Execution_setOutput(e, 1, null(), data, 4),
        Execution_setOutput(e, 0, null(), data, 0), Execution_compute(e),
        Execution_setTimeout(e, 1), Execution_setMeasureTiming(e, true),
        Execution_burstCompute(e, burst.0), Execution_getOutputOperandRank(d, 1, &mut count),
        Execution_getDuration(d, 4, &mut time), Event_createFromSyncFenceFd(-1, &mut out),
        MemoryDesc_addInputRole(description.0, c, 1, 1.0), MemoryDesc_addInputRole(description.0, c, 0, 0.0),
        MemoryDesc_addOutputRole(description.0, u, 0, 1.0), MemoryDesc_finish(description.0),
    }
    all_give! { 0; Compilation_getPreferredMemoryAlignmentForOutput(c, 0, &mut count) }
    assert!(count.is_power_of_two() && count >= 4);
}

#[test]
fn a_call_in_the_wrong_state_is_bad_state() {
    let (model, cpu, building) = (polynomial(&[1]), device("CpuAcc"), Model::new().unwrap());
    let (compilation, unfinished) =
        (model.compile(&[cpu]).unwrap(), model.compilation(&[]).unwrap());
    let [set, done] = [(); 2].map(|()| execution(&compilation, &[1.0]));
    let description = Object::new(api::MemoryDesc_free, |out| nn!(MemoryDesc_create(out))).unwrap();
    done.compute().unwrap();
    let [m, b, c, u] = [model.object.0, building.object.0, compilation.0, unfinished.0];
    let (e, d, data) = (set.object.0, done.object.0, [0; 32].as_ptr());
    let (mut out, mut count, mut time) = (null_mut(), 0, 0);
    all_give! { BAD_STATE;
        Model_finish(m), Model_addOperand(m, &floats(&[]).raw()), Model_setOperandValue(m, 0, data, 4),
        Model_addOperation(m, 19, 1, &0, 1, &1), Model_identifyInputsAndOutputs(m, 1, &0, 1, &1),
        Model_relaxComputationFloat32toFloat16(m, true), Model_setOperandValueFromModel(b, 0, b),
        Model_getSupportedOperationsForDevices(b, &cpu, 1, &mut false), Compilation_create(b, &mut out),
        Compilation_finish(c), Compilation_setPreference(c, 0), Compilation_setPriority(c, 100),
        Compilation_setTimeout(c, 1), Compilation_setCaching(c, c"x".as_ptr(), data),
        Compilation_getPreferredMemoryAlignmentForInput(u, 0, &mut count),
        Execution_create(u, &mut out), Burst_create(u, &mut out),
        Execution_setInput(e, 0, null(), data, 4), Execution_enableInputAndOutputPadding(e, true),
        Execution_getOutputOperandRank(e, 0, &mut count), Execution_getDuration(e, 0, &mut time),
        Execution_compute(d), Execution_startCompute(d, &mut out), Execution_setReusable(d, true),
        Execution_setLoopTimeout(d, 1), Execution_getDuration(d, 0, &mut time),
        Memory_createFromDesc(description.0, &mut out),
    }
}

#[test]
fn an_invalid_operand_type_is_refused() {
    let mut model = Model::new().unwrap();
    let symmetric = Type { name: "TENSOR_QUANT8_SYMM".into(), ..bytes(&[1], 1.0, 1) };
    for declared in [
        Type::new("NO_SUCH_TYPE", &[]),
        Type::new("INT32", &[1]),
        Type { scale: 1.0, ..floats(&[1]) },
        floats(&[1 << 15, 1 << 15]),
        floats(&[1; 65]),
        bytes(&[1], 0.0, 0),
        bytes(&[1], f32::NAN, 0),
        bytes(&[1], 1.0, 256),
        symmetric,
    ] {
        assert_eq!(model.operand(&declared), Err(BAD_DATA), "{declared:?}");
    }
    let declared = OperandType { rank: 2, ..floats(&[]).raw() };
    assert_eq!(nn!(Model_addOperand(model.object.0, &declared)), BAD_DATA);
}

#[test]
fn an_operation_with_the_wrong_operands_is_refused() {
    let mut model = Model::new().unwrap();
    let [x, y, whole] =
        [floats(&[1]), floats(&[1]), ints(&[1])].map(|it| model.operand(&it).unwrap());
    let (none, stored) = (model.int(0), model.operand(&bytes(&[1, 1], 0.5, 0)).unwrap());
    let [right, wrong] =
        [0.25, 0.5].map(|scale| model.operand(&Type { scale, ..ints(&[1]) }).unwrap());
    for (name, inputs, outputs) in [
        ("ADD", &[x, x][..], &[y][..]),
        ("ADD", &[x, x, none, none], &[y]),
        ("ADD", &[x, whole, none], &[y]),
        ("ADD", &[x, x, none], &[whole]),
        ("ADD", &[x, x, none], &[]),
        ("SIN", &[whole], &[whole]),
        ("CONCATENATION", &[none], &[y]),
        ("SOFTMAX", &[x, none], &[y]),
        ("WHILE", &[x], &[y]),
        ("FULLY_CONNECTED", &[stored, stored, wrong, none], &[stored]),
    ] {
        assert_eq!(model.operation(name, inputs, outputs), Err(BAD_DATA), "{name} {inputs:?}");
    }
    assert_eq!(
        model.operation("FULLY_CONNECTED", &[stored, stored, right, none], &[stored]),
        Ok(())
    );
}

#[test]
fn an_invalid_graph_is_refused_and_stays_so() {
    // Operand 0 is the input, 1 the output, and 4 is omitted.
    let graphs: [&[(u32, u32)]; 6] = [
        &[],
        &[(2, 1)],
        &[(0, 1), (0, 1)],
        &[(0, 1), (1, 0)],
        &[(2, 3), (3, 2), (3, 1)],
        &[(4, 1)],
    ];
    for edges in graphs {
        let mut model = Model::new().unwrap();
        (0..5).for_each(|_| _ = model.operand(&floats(&[1])).unwrap());
        model.set(4, &[]).unwrap();
        edges.iter().for_each(|&(from, to)| model.operation("NEG", &[from], &[to]).unwrap());
        assert_eq!(model.finish(&[0], &[1]), Err(BAD_DATA), "{edges:?}");
        assert_eq!(model.compile(&[]).err(), Some(BAD_STATE));
    }
}
