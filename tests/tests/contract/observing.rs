//! Profiles, intermediate tensors and the log.

use std::sync::{Arc, Mutex};

use tenon::EventKind;

use crate::graphs::{CHAIN_OUTPUT, answer, backends, chain, input};
use crate::rig::{Rig, on};

#[test]
fn a_profile_has_subgraphs_layers_copies_and_the_backends_own_events() {
    let rig = Rig::new("handles=true refuse=Unary");
    let network = rig.runtime().load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
    let (outputs, events) = network.profile(&[input().view()]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), CHAIN_OUTPUT);
    let of_kind = |kind| {
        let events = events.iter().filter(|event| event.kind == kind);
        Vec::from_iter(
            events.map(|event| format!("{} {} {}", event.backend, event.name, event.detail)),
        )
    };
    assert_eq!(of_kind(EventKind::Subgraph), ["MockA subgraph 0 ", "CpuRef subgraph 1 "]);
    assert_eq!(of_kind(EventKind::Layer), ["CpuRef magnitude Unary", "CpuRef negation Unary"]);
    assert_eq!(of_kind(EventKind::Copy), ["MockA x from the host", "MockA sum to the host"]);
    assert_eq!(of_kind(EventKind::Backend), ["MockA mock kernel "]);
}

#[test]
fn every_intermediate_tensor_is_shown_wherever_it_lives() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let options = on(&["MockA", "CpuRef"]).on_tensor(move |layer, _, value| {
        sink.lock().unwrap().push((layer.name.to_string(), value.as_slice::<f32>().unwrap()[1]));
    });
    let rig = Rig::new("handles=true queues=true fuse=well refuse=magnitude");
    assert_eq!(answer(&rig.runtime().load_with(chain(), &options).unwrap()), CHAIN_OUTPUT);
    let expected = [("product", 4.0), ("sum", 2.0), ("magnitude", 2.0), ("negation", -2.0)];
    assert_eq!(*seen.lock().unwrap(), expected.map(|(name, value)| (name.to_string(), value)));
}

#[test]
fn looking_at_tensors_moves_no_layer() {
    let options = on(&["MockA", "CpuRef"]).min_subgraph_size(2).on_tensor(|_, _, _| {});
    let network = Rig::new("").runtime().load_with(chain(), &options).unwrap();
    assert_eq!(backends(&network), ["MockA"; 4]);
}

#[test]
fn a_plugins_log_reaches_the_hosts_subscriber() {
    let (_, warnings) = tenon_tests::warnings(|| Rig::new("").runtime());
    assert!(warnings.contains(&"message=the mock has started;backend=\"MockB\";".into()));
}
