//! The list of all kinds of layers. [`Op`] forwards each question to the rule of its kind.

use super::rule::{self, Inferred, Rule, ensure};
use super::*;
use crate::declare::Declared;
use crate::schema::{Attribute, LayerSchema, Level};
use crate::{Error, GraphBuilder, Result, TensorId, TensorInfo};

macro_rules! vocabulary {
    ($($name:ident,)*) => {
        /// What a layer computes: its kind, with that kind's attributes.
        #[derive(Debug, Clone, PartialEq)]
        #[non_exhaustive]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        $(impl From<$name> for Op {
            fn from(descriptor: $name) -> Self {
                Self::$name(descriptor)
            }
        })*

        impl Op {
            /// Describes every kind.
            #[doc(hidden)]
            pub const SCHEMAS: &[&LayerSchema] = &[$($name::SCHEMA),*];

            /// Describes this layer's kind.
            #[doc(hidden)]
            pub fn schema(&self) -> &'static LayerSchema {
                match self { $(Self::$name(_) => $name::SCHEMA,)* }
            }

            /// Reads the numeric form. An unknown kind or attribute is an error, never ignored.
            #[doc(hidden)]
            pub fn decode(kind: u32, attributes: &[Attribute]) -> Result<Self> {
                $(if kind == $name::SCHEMA.kind {
                    return decode(attributes).map(Self::$name);
                })*
                Err(Error::Encoding(format!("layer kind {kind} is unknown")))
            }

            /// Whether the inputs are data, then weights, then an optional bias, as in a
            /// convolution. Backends pack such weights ahead, so the runtime folds them into
            /// constants where it can. An [`Lstm`]'s inputs are in another order, and it gives `false`.
            #[doc(hidden)]
            pub fn has_weights(&self) -> bool {
                match self { $(Self::$name(_) => $name::HAS_WEIGHTS,)* }
            }

            pub(crate) fn work(&self, inputs: &[&TensorInfo], outputs: &[&TensorInfo]) -> u64 {
                match self { $(Self::$name(layer) => rule::work(layer, inputs, outputs),)* }
            }

            pub(crate) fn level(&self, inputs: &[&TensorInfo], outputs: &[&TensorInfo]) -> Level {
                match self { $(Self::$name(layer) => rule::level(layer, inputs, outputs),)* }
            }

            /// See [`Rule::resolve`].
            pub(crate) fn resolve(&mut self, inputs: &[&TensorInfo]) {
                match self { $(Self::$name(layer) => layer.resolve(inputs),)* }
            }

            /// Adds simpler or older layers that compute the same as this layer, and returns their
            /// outputs. Gives `None`, and adds nothing, if there are no such layers for these tensors.
            #[doc(hidden)]
            pub fn decompose(
                &self,
                builder: &mut GraphBuilder,
                inputs: &[TensorId],
            ) -> Result<Option<Vec<TensorId>>> {
                builder.infer(self, inputs)?;
                match self { $(Self::$name(layer) => layer.decompose(builder, inputs),)* }
            }

            fn visit(&self, visit: &mut dyn FnMut(Attribute, Level)) {
                match self { $(Self::$name(layer) => layer.visit(visit),)* }
            }

            fn nan_attribute(&self) -> Option<&'static str> {
                match self { $(Self::$name(layer) => layer.nan_attribute(),)* }
            }

            fn infer_by_rule(&self, inputs: &[&TensorInfo]) -> Inferred {
                match self { $(Self::$name(layer) => layer.infer(inputs),)* }
            }

            fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
                match self { $(Self::$name(layer) => layer.allows(inferred, declared),)* }
            }
        }
    };
}

vocabulary! {
    Conv2d,
    DepthwiseConv2d,
    TransposeConv2d,
    Conv3d,
    Pool2d,
    Pool3d,
    Resize,
    FullyConnected,
    MatMul,
    Unary,
    Clamp,
    Binary,
    Compare,
    Select,
    Cast,
    Quantize,
    Dequantize,
    Reduce,
    ArgReduce,
    CumSum,
    TopK,
    Softmax,
    BatchNorm,
    LayerNorm,
    Reshape,
    Transpose,
    Concat,
    Split,
    Slice,
    Pad,
    Broadcast,
    Gather,
    GatherElements,
    GatherNd,
    ScatterElements,
    ScatterNd,
    DetectionPostProcess,
    Custom,
    Lstm,
    Attention,
    DynamicQuantize,
    IntegerMatMul,
    NonMaxSuppression,
    NonZero,
    LocalResponseNorm,
    Gru,
    Fft,
    RoiAlign,
    IntegerConv2d,
    UpdateSlice,
    Rotary,
}

impl Op {
    /// The name of this layer's kind, such as `Conv2d`.
    pub fn name(&self) -> &'static str {
        self.schema().name
    }

    /// The attributes that are not at their defaults.
    #[doc(hidden)]
    pub fn attributes(&self) -> Vec<Attribute> {
        let mut attributes = Vec::new();
        self.visit(&mut |attribute, _| attributes.push(attribute));
        attributes
    }

    /// The outputs that the shape rule gives for these valid tensors, or why they do not fit.
    #[doc(hidden)]
    pub fn infer(&self, inputs: &[&TensorInfo]) -> Result<Vec<TensorInfo>, String> {
        let outputs = self.infer_by_rule(inputs)?;
        self.nan_attribute().map_or(Ok(outputs), |name| Err(format!("its `{name}` is NaN")))
    }

    /// Checks that the layer can give `outputs` from the valid tensors `inputs`, or says why not.
    #[doc(hidden)]
    pub fn check(&self, inputs: &[&TensorInfo], outputs: &[TensorInfo]) -> Result<(), String> {
        outputs.iter().try_for_each(TensorInfo::validate).map_err(|error| error.to_string())?;
        if matches!(self, Self::Custom(_)) {
            return Ok(());
        }
        self.check_declared(&self.infer(inputs)?, outputs)
    }

    /// The second half of [`check`](Self::check), for a caller that has the inferred outputs.
    pub(crate) fn check_declared(
        &self,
        inferred: &[TensorInfo],
        outputs: &[TensorInfo],
    ) -> Result<(), String> {
        let (expected, found) = (inferred.len(), outputs.len());
        ensure!(expected == found, "it has {expected} outputs, not {found}");
        for (inferred, declared) in inferred.iter().zip(outputs) {
            ensure!(
                inferred.shape() == declared.shape() && self.allows(inferred, declared),
                "its output cannot be {declared}; its inputs give {inferred}"
            );
        }
        Ok(())
    }
}

fn decode<D: Declared>(attributes: &[Attribute]) -> Result<D> {
    let mut descriptor = D::default();
    for attribute @ Attribute { key, value } in attributes {
        let name = D::SCHEMA.name;
        let unknown = || Error::Encoding(format!("{name} has no attribute {key} like {value:?}"));
        descriptor.set(attribute).ok_or_else(unknown)?;
    }
    Ok(descriptor)
}
