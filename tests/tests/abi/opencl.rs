//! GpuCl on whatever this machine has. `tests/tests/opencl` has the tests that need a driver.

use std::io::Write;

use tenon::graph::GraphBuilder;
use tenon::graph::layers::Transpose;
use tenon::{LoadOptions, Tensor};
use tenon_tests::PluginFolder;

#[test]
fn gpu_cl_runs_a_layer_or_says_why_it_is_unavailable() {
    let folder = PluginFolder::default();
    folder.add_rust("gpucl", "tenon-gpucl-backend");
    let runtime = tenon_tests::builder().backend_path(folder.path()).build().unwrap();
    let input = Tensor::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap();
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", input.info().clone()).unwrap();
    let y = builder.add(Transpose::new().axes(vec![1, 0]), &[x]).unwrap();

    let options = LoadOptions::new().backends(["GpuCl"]);
    let note = match runtime.load_with(builder.finish(&[y]).unwrap(), &options) {
        Ok(network) => {
            let outputs = network.run(&[input.view()]).unwrap();
            assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [1.0, 3.0, 2.0, 4.0]);
            "GpuCl ran one layer; `cargo test --test opencl` runs its other tests".into()
        }
        Err(error) => {
            assert!(error.to_string().contains("unavailable: no OpenCL"), "{error}");
            format!("skipped the tests on an OpenCL device: {error}")
        }
    };
    // Past the harness, which shows nothing of a test that passes.
    writeln!(std::io::stderr(), "{note}").unwrap();
}
