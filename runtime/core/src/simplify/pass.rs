//! The names of the passes.

use std::fmt;
use std::str::FromStr;

/// A simplification that can be switched off. Each keeps a graph's results, up to rounding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// Drops layers that no output needs.
    DeadCode,
    /// Computes once what several layers compute alike.
    CommonSubexpressions,
    /// Drops or cheapens layers such as `x * 1`, `pow(x, 2)` and a slice of everything.
    Identities,
    /// Turns a float layer between `Dequantize` and `Quantize` into a quantized layer.
    Quantized,
    /// Cancels transposes and reshapes, also across layers that work in any layout.
    Layout,
    /// Moves transposes into `MatMul`, makes a product with a constant `FullyConnected`, and
    /// multiplies only once the channels that are the same at every pixel.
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
    /// Recognises attention where it is spelt out.
    Attention,
    /// Lets [`Attention`](Self::Attention) take in a `Select` that hides keys. It is off unless every
    /// backend declares that hidden keys never reach its results.
    SelectMasks,
    /// Moves `Slice` and `Gather` above the layers whose other rows they would throw away.
    Selections,
    /// Computes ahead what depends on no input.
    ConstantFolding,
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
