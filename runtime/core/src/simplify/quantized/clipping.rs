//! Tells a plain rounding from one that stands for an activation.
//!
//! A QDQ quantizer removes a `Relu` or a `Clip`, and lets the range of the tensor before it do the
//! clipping. Nothing in the numbers shows that, but the names do. Exporters name a result after its
//! node, the quantizer names a rounding after the result, and the result of a node whose activation
//! was removed has taken the activation's name.
//!
//! An activation that the quantizer has left in the model shows in no name: the roundings before and
//! after it are both named after their own nodes. So its `Clamp` must stay, even if it seems idle.

/// What the quantizer appends to a result's name, to name the rounding of that result.
const SUFFIX: &str = "_QuantizeLinear";

/// Whether [`is_plain_rounding`] can hold for this tensor, with any nodes.
pub fn may_seem_plain(tensor: &str) -> bool {
    tensor.ends_with(SUFFIX)
}

/// Whether the quantized tensor is known to hold the result of one of a pattern's `nodes`, with no
/// activation between.
pub fn is_plain_rounding<'a>(tensor: &str, nodes: impl IntoIterator<Item = &'a str>) -> bool {
    let Some(result) = tensor.strip_suffix(SUFFIX) else { return false };
    nodes.into_iter().any(|node| match node.strip_prefix("node_") {
        // `torch.export` names the last node of an operator in lower case, and the steps inside it
        // `val_N`. Other tools call every result that, but keep ONNX's capitals for every node.
        Some(own) => {
            result == own || (result.starts_with("val_") && own.starts_with(char::is_lowercase))
        }
        // TorchScript, and tf2onnx.
        None => matches!(result.strip_prefix(node), Some("_output_0" | ":0")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exporter_s_name_for_the_node_s_own_result_is_plain() {
        for (result, nodes, is_plain) in [
            ("/fc/MatMul_output_0", "/fc/MatMul", true),
            ("/act/Clip_output_0", "/fc/MatMul", false),
            ("/fc/MatMul_1_output_0", "/fc/MatMul", false),
            ("dense/MatMul:0", "dense/MatMul", true),
            ("dense/Relu6:0", "dense/MatMul", false),
            ("val_36", "node_MatMul_34 node_linear_1", true),
            ("val_1", "node_MatMul_0 node_Add_2", false),
            ("mul_3", "node_mul_3", true),
            ("hardtanh", "node_linear node_add", false),
            // A node without a name is called after its result, whichever that is.
            ("t3", "t3", false),
        ] {
            let tensor = format!("{result}_QuantizeLinear");
            assert_eq!(
                is_plain_rounding(&tensor, nodes.split(' ')),
                is_plain,
                "{result} of {nodes}"
            );
        }
    }
}
