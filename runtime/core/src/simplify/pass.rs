//! The names of the passes.

use std::fmt;
use std::str::FromStr;

/// A simplification that can be switched off. Each keeps a graph's results, up to rounding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// Drops layers that no output needs.
    DeadCode,
    /// Merges layers that compute the same result from the same inputs.
    CommonSubexpressions,
    /// Drops or cheapens layers such as `x * 1`, `pow(x, 2)` and a slice of everything.
    Identities,
    /// Turns a float layer between `Dequantize` and `Quantize` into a quantized layer.
    Quantized,
    /// Cancels transposes and reshapes, also across layers that work in any layout.
    Layout,
    /// Moves transposes into `MatMul`, and turns a `MatMul` with a constant into `FullyConnected`.
    /// Splits a 1x1 convolution so that channels that are equal at every pixel are multiplied once.
    MatrixProducts,
    /// Moves batch normalisation and per-channel arithmetic into weights and biases.
    ChannelArithmetic,
    /// Moves `Pad` into convolutions and pools.
    Padding,
    /// Moves `Clamp` into the layer before it.
    Activations,
    /// Recognises GELU and hard-swish where they are spelt out.
    Functions,
    /// Recognises layer and RMS normalisation where they are spelt out.
    LayerNorm,
    /// Recognises attention and rotary embeddings where they are spelt out.
    Attention,
    /// Moves `Slice` and `Gather` before row-wise layers, so that unused rows are not computed.
    Selections,
    /// Computes, before any run, the layers that depend on no input.
    ConstantFolding,
    /// Lets [`Attention`](Self::Attention) fuse a `Select` that masks keys. The pass is off unless
    /// every backend declares that masked keys cannot affect its results.
    SelectMasks,
    /// Offers an accelerator an equal form of a layer that it refuses: `Uint8` as `Int8`, and a mean
    /// over height and width as a pool or a convolution.
    EqualForms,
}

impl Pass {
    /// Every pass.
    pub const ALL: &[Self] = &[
        Self::DeadCode,
        Self::CommonSubexpressions,
        Self::Identities,
        Self::Quantized,
        Self::Layout,
        Self::MatrixProducts,
        Self::ChannelArithmetic,
        Self::Padding,
        Self::Activations,
        Self::Functions,
        Self::LayerNorm,
        Self::Attention,
        Self::SelectMasks,
        Self::Selections,
        Self::ConstantFolding,
        Self::EqualForms,
    ];

    /// The name that [`FromStr`] reads, such as `constant-folding`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DeadCode => "dead-code",
            Self::CommonSubexpressions => "common-subexpressions",
            Self::Identities => "identities",
            Self::Quantized => "quantized",
            Self::Layout => "layout",
            Self::MatrixProducts => "matrix-products",
            Self::ChannelArithmetic => "channel-arithmetic",
            Self::Padding => "padding",
            Self::Activations => "activations",
            Self::Functions => "functions",
            Self::LayerNorm => "layer-norm",
            Self::Attention => "attention",
            Self::SelectMasks => "select-masks",
            Self::Selections => "selections",
            Self::ConstantFolding => "constant-folding",
            Self::EqualForms => "equal-forms",
        }
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Pass {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|pass| pass.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|pass| pass.name()).collect();
            format!("there is no pass `{name}`; the passes are {}", names.join(", "))
        })
    }
}
