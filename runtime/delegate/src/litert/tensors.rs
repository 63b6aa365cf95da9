//! LiteRT's tensors, as the importer declares them.

use std::ffi::c_int;

use anyhow::{Result, bail};
use tenon::DataType;
use tenon::graph::{Constant, Granularity, Shape};
use tenon_import::fragment::{self, Content, Declared, Level, Sparsity};

use super::abi::{self, Array};
use super::{Context, text};

impl Context {
    /// Every tensor. One that Tenon cannot take says why, and keeps its nodes with LiteRT.
    ///
    /// # Safety
    ///
    /// Constants borrow from LiteRT's model, so they must not outlive the interpreter.
    pub unsafe fn declare_tensors(&self) -> Vec<Declared> {
        let mut declared: Vec<_> = self.tensors().iter().map(outline).collect();
        for (index, tensor) in self.tensors().iter().enumerate() {
            // SAFETY: the caller's promise.
            let completed = self
                .shape(index)
                .and_then(|shape| unsafe { complete(&mut declared[index], tensor, shape) });
            completed.unwrap_or_else(|error| disown(&mut declared[index], &error));
        }
        // Scales can be tensors themselves, so they come second.
        for (index, tensor) in self.tensors().iter().enumerate() {
            quantize(&mut declared, index, &tensor.quantization)
                .unwrap_or_else(|error| disown(&mut declared[index], &error));
        }
        declared
    }
}

fn disown(tensor: &mut Declared, error: &anyhow::Error) {
    tensor.content = Content::Unsupported(format!("a form that Tenon cannot read ({error:#})"));
}

fn outline(tensor: &abi::Tensor) -> Declared {
    Declared {
        // SAFETY: a name is null or a C string.
        name: unsafe { text(tensor.name) }.into(),
        content: content(tensor.element_type),
        shape: Shape::new(),
        open_axes: Vec::new(),
        has_rank: true,
        quantization: None,
        data: None,
        is_variable: tensor.is_variable,
    }
}

/// These numbers are not the file's.
fn content(element_type: c_int) -> Content {
    let lacking = |name: &str| Content::Unsupported(format!("type {name}"));
    Content::Numbers(match element_type {
        1 => DataType::Float32,
        2 => DataType::Int32,
        3 => DataType::Uint8,
        4 => DataType::Int64,
        6 => DataType::Bool,
        7 => DataType::Int16,
        9 => DataType::Int8,
        10 => DataType::Float16,
        11 => DataType::Float64,
        13 => DataType::Uint64,
        16 => DataType::Uint32,
        17 => DataType::Uint16,
        18 => DataType::Int4,
        19 => DataType::BFloat16,
        20 => DataType::Int2,
        21 => DataType::Uint4,
        5 => return lacking("string"),
        8 | 12 => return lacking("complex"),
        14 => return lacking("resource"),
        15 => return lacking("variant"),
        22 | 23 => return lacking("float8"),
        other => return lacking(&other.to_string()),
    })
}

/// Adds the shape and the data.
///
/// # Safety
///
/// As for [`Context::declare_tensors`].
unsafe fn complete(declared: &mut Declared, tensor: &abi::Tensor, shape: Shape) -> Result<()> {
    // SAFETY: the signature is null or lives as long as the tensor.
    let signature = unsafe { Array::elements(tensor.dims_signature) };
    declared.open_axes = (0..shape.len()).filter(|&a| signature.get(a) == Some(&-1)).collect();
    declared.shape = shape;
    let Ok(info) = declared.info() else { return Ok(()) };
    info.validate()?;
    if tensor.allocation_type != abi::allocation::READ_ONLY || tensor.data.is_null() {
        return Ok(());
    }
    // SAFETY: the model is never written and outlives its interpreter; and the caller's promise.
    let (bytes, sparsity): (&'static [u8], _) =
        unsafe { (abi::slice(tensor.data, tensor.bytes), tensor.sparsity.as_ref()) };
    declared.data = Some(match sparsity {
        Some(sparsity) => Constant::from(layout(sparsity).densify(info, bytes)?),
        None => fragment::constant(&declared.name, &info, bytes)?,
    });
    Ok(())
}

fn layout(sparsity: &abi::Sparsity) -> Sparsity {
    // A negative number becomes one that is out of range.
    let indices = |array: *const abi::IntArray| {
        // SAFETY: the arrays are null or live as long as the tensor.
        unsafe { Array::elements(array) }.iter().map(|&index| index as u32 as usize).collect()
    };
    let level = |level: &abi::DimensionMetadata| match level.is_sparse {
        0 => Level::Dense(level.dense_size as usize),
        _ => Level::Listed {
            segments: indices(level.array_segments),
            indices: indices(level.array_indices),
        },
    };
    // SAFETY: as above.
    let levels = unsafe { abi::slice(sparsity.dim_metadata, sparsity.dim_metadata_size) };
    Sparsity {
        order: indices(sparsity.traversal_order),
        blocked: indices(sparsity.block_map),
        levels: levels.iter().map(level).collect(),
    }
}

fn quantize(tensors: &mut [Declared], index: usize, stored: &abi::Quantization) -> Result<()> {
    match stored.kind {
        kind if kind == abi::quantization::NONE || stored.params.is_null() => {}
        // SAFETY: the kind tells the struct, which lives as long as the tensor.
        abi::quantization::AFFINE => unsafe {
            let affine = &*stored.params.cast::<abi::AffineQuantization>();
            let scales = Array::elements(affine.scale).to_vec();
            let zero_points = Array::elements(affine.zero_point).iter().map(|&zero| zero.into());
            let zero_points: Vec<_> = zero_points.collect();
            tensors[index].quantize(scales, &zero_points, affine.quantized_dimension)?;
        },
        abi::quantization::BLOCKWISE => {
            // SAFETY: as above.
            let blockwise = unsafe { &*stored.params.cast::<abi::BlockwiseQuantization>() };
            let other = |at: i32| tensors.get(usize::try_from(at).ok()?).cloned();
            let Some(scales) = other(blockwise.scale) else { bail!("its blocks have no scales") };
            // As in a file, 0 is also what writers leave in the field when they mean none.
            let count = |tensor: &Declared| {
                tensor.shape.iter().fold(1, |all, &size| size.saturating_mul(all))
            };
            let may_be_meant = |first: &Declared| {
                blockwise.scale != 0
                    && first.data.is_some()
                    && [1, count(&scales)].contains(&count(first))
            };
            let zero_points = other(blockwise.zero_point)
                .filter(|it| blockwise.zero_point != 0 || may_be_meant(it));
            let axis = tensors[index].shape.len().saturating_sub(1);
            let blocks = Granularity::Block { axis, size: blockwise.blocksize.try_into()? };
            fragment::quantize_blocks(&mut tensors[index], blocks, &scales, zero_points.as_ref())?;
        }
        kind => bail!("its quantization is of kind {kind}"),
    }
    Ok(())
}
