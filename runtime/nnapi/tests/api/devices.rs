//! Devices, the settings, what each device supports, and caching.

use std::ffi::CString;

use crate::client::{Model, check, devices, nn};
use crate::rig::*;

fn names() -> Vec<String> {
    devices().unwrap().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn each_backend_is_a_device() {
    with_settings("", |_| {
        assert_eq!(names(), ["tenon-Device", "tenon-CpuAcc", "tenon-CpuRef"]);
        let (mut kind, mut level, mut version) = (0, 0, std::ptr::null());
        for (id, expected) in [("Device", 4), ("CpuAcc", 2)] {
            check(nn!(Device_getType(device(id), &mut kind))).unwrap();
            check(nn!(Device_getFeatureLevel(device(id), &mut level))).unwrap();
            check(nn!(Device_getVersion(device(id), &mut version))).unwrap();
            assert_eq!((kind, level, version.is_null()), (expected, 31, false));
        }
        assert_eq!(nn!(_getRuntimeFeatureLevel()), 31);
    });
}

#[test]
fn the_released_devices_keep_their_names() {
    let symbols = include_str!("../../../../tests/released/0.2/nnapi-symbols.txt").lines();
    let released = Vec::from_iter(symbols.filter(|line| line.starts_with("tenon-")));
    let found = names();
    assert!(
        !released.is_empty() && released.iter().all(|name| found.contains(&name.to_string())),
        "{found:?}"
    );
}

#[test]
fn a_requested_backend_that_is_unavailable_is_dropped_with_the_reason() {
    let log = with_settings("backends=Npu,Device,CpuRef Device.fault=absent", |_| {
        assert_eq!(names(), ["tenon-CpuRef"]);
        let compilation = polynomial(&[1]).compile(&[]).unwrap();
        assert_eq!(execution(&compilation, &[3.0]).result(), Ok(vec![12.0]));
    });
    let reasons = ["going on with CpuRef", "no backend `Npu`", "the backend Device cannot be used"];
    log.inspect(|log| assert!(reasons.iter().all(|reason| log.contains(reason)), "{log}"));
}

fn has_no_device(settings: &str, reason: &str) {
    let log = with_settings(settings, |_| {
        assert_eq!(devices().err(), Some(UNAVAILABLE_DEVICE));
        assert_eq!(polynomial(&[1]).compile(&[]).err(), Some(UNAVAILABLE_DEVICE));
    });
    log.inspect(|log| assert!(log.contains(reason), "{log}"));
}

#[test]
fn it_fails_when_no_requested_backend_is_left() {
    has_no_device("backends=Npu", "ANeuralNetworks_getDeviceCount: none of the backends");
}

#[test]
fn a_wrong_setting_is_named() {
    has_no_device("thread=2", "TENON_NNAPI_OPTIONS: there is no setting `thread`");
}

#[test]
fn a_device_is_asked_about_each_operation_in_the_clients_order() {
    let log = with_settings("log=info", |journal| {
        let mut model = Model::new().unwrap();
        let [x, square, sine, y] = [(); 4].map(|()| model.operand(&floats(&[2])).unwrap());
        let none = model.int(0);
        model.operation("ADD", &[sine, x, none], &[y]).unwrap();
        model.operation("SIN", &[square], &[sine]).unwrap();
        model.operation("MUL", &[x, x, none], &[square]).unwrap();
        model.finish(&[x], &[y]).unwrap();
        let (alone, helped) = ([device("Device")], [device("CpuAcc"), device("Device")]);
        assert_eq!(model.supported(&alone), Ok(vec![true, false, true]));
        assert_eq!(model.supported(&helped), Ok(vec![true; 3]));
        assert_eq!(journal.count("compile"), 0);
        assert_eq!(model.compile(&alone).err(), Some(BAD_DATA));

        let result = execution(&model.compile(&helped).unwrap(), &[0.0, 2.0]).result().unwrap();
        assert!(result[0] == 0.0 && (result[1] - 4f64.sin() - 2.0).abs() < 1e-6, "{result:?}");
        assert_eq!(journal.count("run"), 2);
    });
    log.inspect(|log| assert!(log.contains("SIN:1 is not supported: Device: "), "{log}"));
}

#[test]
fn a_model_without_shapes_is_refused_by_a_device_that_lacks_an_operation() {
    with_settings("", |_| {
        let mut model = Model::new().unwrap();
        let x = model.operand(&floats(&[0])).unwrap();
        let y = model.add("SIN", &[x], &floats(&[0]));
        model.finish(&[x], &[y]).unwrap();
        assert_eq!(model.compile(&[device("Device")]).err(), Some(BAD_DATA));
        assert!(polynomial(&[0]).compile(&[device("Device")]).is_ok());
    });
}

#[test]
fn an_operation_that_is_not_implemented_is_valid_but_unsupported() {
    let mut model = Model::new().unwrap();
    let x = model.operand(&floats(&[1, 2])).unwrap();
    let (logits, count) = (model.binary("ADD", x, x), model.int(3));
    let seeds = model.constant(&ints(&[2]), &[1.0, 2.0]);
    let drawn = model.add("RANDOM_MULTINOMIAL", &[logits, count, seeds], &ints(&[1, 3]));
    let y = model.add("NEG", &[drawn], &ints(&[1, 3]));
    model.finish(&[x], &[y]).unwrap();
    assert_eq!(model.supported(&[device("CpuRef")]), Ok(vec![true, false, true]));
    assert_eq!(model.compile(&[]).err(), Some(BAD_DATA));
}

#[test]
fn a_cache_folder_spares_the_compiler_and_a_token_cannot_mix_models_up() {
    with_settings("", |journal| {
        let folder = tempfile::tempdir().unwrap();
        let path = CString::new(folder.path().to_str().unwrap()).unwrap();
        for (length, compiled) in [(2, 1), (2, 1), (3, 2), (3, 2)] {
            let compilation = polynomial(&[length]).compilation(&[device("Device")]).unwrap();
            check(nn!(Compilation_setCaching(compilation.0, path.as_ptr(), [7; 32].as_ptr())))
                .unwrap();
            check(nn!(Compilation_finish(compilation.0))).unwrap();
            let result = execution(&compilation, &vec![3.0; length as usize]).result();
            assert_eq!(
                (result, journal.count("compile")),
                (Ok(vec![12.0; length as usize]), compiled)
            );
        }
    });
}

#[test]
fn a_run_that_hangs_misses_its_deadline() {
    with_settings("Device.fault=hang", |_| {
        let compilation = polynomial(&[1]).compile(&[device("Device")]).unwrap();
        let [first, second] = [(); 2].map(|()| execution(&compilation, &[1.0]));
        check(nn!(Execution_setTimeout(first.object.0, 1_000_000))).unwrap();
        assert_eq!(first.compute(), Err(MISSED_DEADLINE));
        let event = second.start_after(&[], 1_000_000).unwrap();
        assert_eq!(nn!(Event_wait(event.0)), MISSED_DEADLINE);

        let late = polynomial(&[1]).compilation(&[device("Device")]).unwrap();
        check(nn!(Compilation_setTimeout(late.0, 1))).unwrap();
        assert_eq!(nn!(Compilation_finish(late.0)), MISSED_DEADLINE);
    });
}
