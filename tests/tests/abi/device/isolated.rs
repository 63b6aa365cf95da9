//! The device, which checks every rule of the contract, sees them kept by a helper too.

use tenon::Recovery;

use super::Device;
use crate::support::{arithmetic, assert_right, on};

#[test]
fn a_helper_makes_the_calls_that_the_host_would() {
    let variants: [(&[&str], &[&str]); 3] = [
        (&[], &["fuses=true"]),
        (&["COPIES"], &["queues=true", "imports=1"]),
        (&["SINGLE_THREADED"], &["queues=true", "exports=1"]),
    ];
    for (definitions, options) in variants {
        let [inside, outside] = [false, true].map(|isolates| {
            let device = Device::new(definitions);
            let builder = tenon_tests::with_helper(device.builder(options)).isolate_all(isolates);
            let runtime = builder.recovery(Recovery::Fail).build().unwrap();
            let network = runtime.load_with(arithmetic(), &on(&["Device"])).unwrap();
            for _ in 0..2 {
                assert_right(&network, &arithmetic());
                network.release_memory();
            }
            drop((network, runtime));
            device.journal()
        });
        assert_eq!(inside, outside);
    }
}
