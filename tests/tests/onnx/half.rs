//! A float16 operator whose result fits gives that result, whatever its steps would overflow.

use crate::check_node;
use crate::write::{halves, ints, node, tensor};

#[test]
fn sums_may_pass_the_greatest_float16() {
    let large = [halves(&[1], &[40000.0]), halves(&[1], &[-40000.0])];
    check_node(18, node("Mean", "a a a", "y"), &large[..1], &large[..1]);
    check_node(18, node("Sum", "a a b", "y"), &large, &large[..1]);

    let scatter = node("ScatterElements", "a b c", "y").text("reduction", "add");
    let inputs = [large[0].clone(), ints(&[0, 0]), halves(&[2], &[40000.0, -40000.0])];
    check_node(18, scatter, &inputs, &large[..1]);

    let skip = node("com.microsoft::SkipSimplifiedLayerNormalization", "a a b", "y");
    let inputs = [halves(&[1, 1, 2], &[40000.0, -40000.0]), halves(&[2], &[1.0; 2])];
    check_node(18, skip, &inputs, &[halves(&[1, 1, 2], &[1.0, -1.0])]);
}

#[test]
fn products_may_pass_the_greatest_float16() {
    let (x, result) = (halves(&[1, 1], &[512.0]), [halves(&[1, 1], &[1024.0])]);
    let twice = [x.clone(), x.clone()];
    for operator in ["Gemm", "com.microsoft::FusedMatMul"] {
        check_node(18, node(operator, "a b", "y").float("alpha", 1.0 / 256.0), &twice, &result);
    }
    let chain = node("Einsum", "a a b", "y").text("equation", "ij,jk,kl->il");
    check_node(18, chain, &[x.clone(), halves(&[1, 1], &[1.0 / 256.0])], &result);

    let celu = node("Celu", "a", "y").float("alpha", 1.0 / 256.0);
    let unchanged = [x];
    check_node(28, celu, &unchanged, &unchanged);

    let factors = [halves(&[3], &[1.0 / 1024.0, 512.0, 512.0]), tensor(&[], &[0i64])];
    let products = halves(&[3], &[1.0 / 1024.0, 0.5, 256.0]);
    check_node(26, node("CumProd", "a b", "y"), &factors, &[products]);
}

#[test]
fn statistics_may_pass_the_greatest_float16() {
    let training = node("BatchNormalization", "a b c c b", "y").int("training_mode", 1);
    let inputs = [halves(&[2], &[512.0, -512.0]), halves(&[1], &[1.0]), halves(&[1], &[0.0])];
    check_node(15, training, &inputs, &[halves(&[2], &[1.0, -1.0])]);
}

#[test]
fn scores_may_pass_the_greatest_float16() {
    let steps = |values: &[f32]| halves(&[1, 1, values.len(), 1], values);
    let inputs = [steps(&[512.0]), steps(&[512.0, 256.0]), steps(&[3.0, 5.0])];
    for softcap in [0.0, 1e6] {
        let attention = node("Attention", "a b c", "y").float("softcap", softcap);
        check_node(23, attention, &inputs, &[steps(&[3.0])]);
    }
}
