//! Layers of real models' sizes, whose costs are too large for a 32-bit `usize`. They are only
//! compiled, since that is where the costs are estimated.

use tenon::graph::layers::{Conv2d, DepthwiseConv2d, Gather, MatMul};
use tenon::graph::{DataType, GraphBuilder, Tensor, TensorId, TensorInfo};

use crate::harness::runtimes;

fn input(builder: &mut GraphBuilder, name: &str, shape: &[usize]) -> TensorId {
    builder.input(name, TensorInfo::new(DataType::Float32, shape)).unwrap()
}

fn weights(builder: &mut GraphBuilder, shape: &[usize]) -> TensorId {
    builder.constant(Tensor::zeros(TensorInfo::new(DataType::Float32, shape)).unwrap()).unwrap()
}

#[track_caller]
fn assert_compiles(make: impl FnOnce(&mut GraphBuilder) -> TensorId) {
    let mut builder = GraphBuilder::new();
    let output = make(&mut builder);
    let plan = runtimes()[0].load(&builder.finish(&[output]).unwrap()).plan().unwrap();
    assert!(plan.subgraphs().iter().all(|subgraph| subgraph.backend == "CpuAcc"));
}

#[test]
fn a_product_of_large_matrices_compiles() {
    assert_compiles(|b| {
        let factors = ["a", "b"].map(|name| input(b, name, &[4096, 4096]));
        b.add(MatMul::new(), &factors).unwrap()
    });
}

#[test]
fn convolutions_of_a_large_picture_compile() {
    assert_compiles(|b| {
        let inputs = [input(b, "x", &[1, 1024, 1024, 64]), weights(b, &[64, 5, 5, 64])];
        b.add(Conv2d::new(), &inputs).unwrap()
    });
    assert_compiles(|b| {
        let inputs = [input(b, "x", &[1, 256, 256, 16]), weights(b, &[96, 1, 1, 16])];
        let inputs = [b.add(Conv2d::new(), &inputs).unwrap(), weights(b, &[1, 3, 3, 96])];
        b.add(DepthwiseConv2d::new(), &inputs).unwrap()
    });
}

#[test]
fn a_lookup_in_a_table_of_berts_size_compiles() {
    assert_compiles(|b| {
        let tokens = b.input("tokens", TensorInfo::new(DataType::Int32, [8])).unwrap();
        let table = input(b, "table", &[30_522, 768]);
        b.add(Gather::new(), &[table, tokens]).unwrap()
    });
}
