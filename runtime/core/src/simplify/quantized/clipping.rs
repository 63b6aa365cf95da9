//! Tells a plain rounding from one that stands for an activation.
//!
//! A QDQ quantizer removes a `Relu` or a `Clip`, and lets the range of the tensor before it do the
//! clipping. Nothing in the numbers shows that, but the names do. Exporters name a result after its
//! node, the quantizer names a rounding after the result, and the result of a node whose activation
//! was removed has taken the activation's name.

/// Whether the quantized tensor is known to hold the result of `node` with no activation between.
pub fn is_plain_rounding(tensor: &str, node: &str) -> bool {
    let Some(result) = tensor.strip_suffix("_QuantizeLinear") else { return false };
    match node.strip_prefix("node_") {
        // `torch.export`, for which `val_N` is a step inside one of PyTorch's operators.
        Some(own) => result == own || result.starts_with("val_"),
        // TorchScript, and tf2onnx.
        None => matches!(result.strip_prefix(node), Some("_output_0" | ":0")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exporter_s_name_for_the_node_s_own_result_is_plain() {
        for (result, node, is_plain) in [
            ("/fc/MatMul_output_0", "/fc/MatMul", true),
            ("/act/Clip_output_0", "/fc/MatMul", false),
            ("/fc/MatMul_1_output_0", "/fc/MatMul", false),
            ("dense/MatMul:0", "dense/MatMul", true),
            ("dense/Relu6:0", "dense/MatMul", false),
            ("val_36", "node_MatMul_34", true),
            ("mul_3", "node_mul_3", true),
            ("hardtanh", "node_MatMul_34", false),
            // A node without a name is called after its result, whichever that is.
            ("t3", "t3", false),
        ] {
            let tensor = format!("{result}_QuantizeLinear");
            assert_eq!(is_plain_rounding(&tensor, node), is_plain, "{result} of {node}");
        }
    }
}
