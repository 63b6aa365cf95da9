//! The option `precision`. Only a driver with `cl_khr_fp16` multiplies in float16: `tests/rusticl/run`.

use tenon::graph::layers::{Attention, BinaryFunction, FullyConnected};
use tenon::{Runtime, Tensor};

use crate::graphs::{Case, PICTURE_BYTES, on};
use crate::shim::{Disguise, Shim};

fn runtime(shim: &Shim, precision: &str) -> Runtime {
    shim.builder().option("GpuCl.precision", precision).build().unwrap()
}

#[test]
fn float16_halves_the_weights_and_the_tensors_between_layers() {
    let (shim, mut case) = (Shim::new(Disguise::None), Case::chain());
    case.tolerance = 1e-2;
    let [full, stored, computed] = ["float32", "float16-storage", "float16"].map(|precision| {
        let network = case.load(&runtime(&shim, precision));
        let weights = shim.allocated();
        case.assert_runs(&network);
        [weights, shim.allocated() - weights - 2 * PICTURE_BYTES]
    });
    assert_eq!([stored, computed], [full.map(|bytes| bytes / 2); 2]);
}

#[test]
fn float16_storage_sums_in_float32_and_leaves_masks_their_range() {
    let shim = Shim::new(Disguise::None);
    let mut case = Case::new(9, |d| {
        // In float16, a sum of ones stops at 2,048.
        let ones = |shape: &[usize]| {
            Tensor::from_slice(shape, &vec![1f32; shape.iter().product()]).unwrap()
        };
        let inputs = [d.given(ones(&[4, 3000])), d.builder.constant(ones(&[8, 3000])).unwrap()];
        let sums = d.add(FullyConnected::new(), &inputs);

        // In float16 this mask would be minus infinity, and the result NaN.
        let (x, weights) = (d.input(&[1, 1, 4, 8]), d.constant(&[8, 8]));
        let x = d.add(FullyConnected::new(), &[x, weights]);
        let lowest = Tensor::from_slice([1; 4], &[f32::MIN]).unwrap();
        let inputs = [d.given(ones(&[1, 1, 1, 4])), d.builder.constant(lowest).unwrap()];
        let mask = d.add(BinaryFunction::Mul, &inputs);
        vec![sums, d.add(Attention::new(), &[x, x, x, mask])]
    });
    case.tolerance = 4e-3;
    let runtime = runtime(&shim, "float16-storage");
    case.assert_runs(&runtime.load_with(case.graph.clone(), &on(&["GpuCl"])).unwrap());
}
