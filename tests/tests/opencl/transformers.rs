//! Decoders as exporters write them stay on the device, and so do their caches.

use tenon::{ImportOptions, LoadOptions, Model, Session, Tensor};

use crate::decoders::{Export, decoder, feed};
use crate::shim::{Disguise, Shim};

fn logits(session: &mut Session, export: Export, end: usize) -> Vec<f32> {
    let inputs = feed(export, &[0, 0], session.cache_length(), end, 0);
    let outputs = session.run(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
    outputs[0].as_slice().unwrap().to_vec()
}

#[test]
fn a_token_moves_only_its_inputs_and_its_logits() {
    let shim = Shim::new(Disguise::DiscreteGpu);
    let runtime = shim.runtime();
    for export in [Export::Concat, Export::GroupQuery, Export::Attention, Export::TensorScatter] {
        let [device, reference] = ["GpuCl", "CpuRef"].map(|backend| {
            let mut options = ImportOptions::default();
            options.kv_cache = Some(40);
            let model = Model::from_bytes(decoder(export), &options).unwrap();
            runtime.load_with(model, &LoadOptions::new().backends([backend])).unwrap()
        });
        let mut sessions = [device.session(), reference.session()];
        for end in [5, 6, 7, 8] {
            shim.calls();
            let [found, expected] = sessions.each_mut().map(|it| logits(it, export, end));
            let is_close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 2e-4);
            assert!(is_close, "{export:?} at {end}: {found:?}, {expected:?}");
        }
        // The logits, and whether an index was out of range.
        let calls = shim.calls();
        let count = |name: &str| calls.iter().filter(|call| *call == name).count();
        assert_eq!(
            ["clEnqueueReadBuffer", "clFlush", "clCreateBuffer", "clSetKernelArg"].map(count),
            [2, 1, 0, 0],
            "{export:?}"
        );

        let inputs = feed(export, &[0, 0], 8, 9, 0);
        let plans =
            sessions[0].plans_for(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
        assert_eq!(plans[0].graph().updates_in_place().count(), 4, "{export:?}");
    }
}
