//! Tensors, and the types that a graph declares for them.

use std::ffi::c_char;
use std::ptr::{self, NonNull};

use anyhow::{Result, ensure};
use ort_sys::{ONNXType, OrtTensorTypeAndShapeInfo, OrtValue, OrtValueInfo};
use tenon_import::onnx_fragment::{self, Dimension, Shape, TensorType, Type, ValueInfo};

use super::{Lent, c_str};

/// ONNX's number for an element type. The C API has three of them in another order.
fn onnx_type(code: i32) -> i32 {
    match code {
        24 => 25,
        25 => 26,
        26 => 24,
        same => same,
    }
}

impl<'a> Lent<'a, OrtValue> {
    /// A tensor's element type, by ONNX's number, and its shape.
    pub(super) fn type_and_shape(self) -> Result<(i32, &'a [i64])> {
        let (mut code, mut sizes, mut rank) = (0, ptr::null(), 0);
        // SAFETY: the value owns the `rank` sizes. The type is a C enum.
        unsafe {
            let read = self.api.GetTensorElementTypeAndShapeDataReference;
            self.api.check(read(self.raw, (&raw mut code).cast(), &mut sizes, &mut rank))?;
            Ok((
                onnx_type(code),
                if rank == 0 { &[] } else { std::slice::from_raw_parts(sizes, rank) },
            ))
        }
    }

    /// Where a tensor of numbers has its elements.
    pub(super) fn memory(self) -> Result<NonNull<[u8]>> {
        let (start, size) =
            (self.get(self.api.GetTensorData)?, self.get(self.api.GetTensorSizeInBytes)?);
        let start = NonNull::new(start.cast_mut().cast());
        ensure!(start.is_some() || size == 0, "a tensor has no memory");
        Ok(NonNull::slice_from_raw_parts(start.unwrap_or(NonNull::dangling()), size))
    }

    /// A constant's description, and its bytes. Those are empty for a type that Tenon lacks.
    pub(super) fn constant(self, name: String) -> Result<(onnx_fragment::Tensor, &'a [u8])> {
        let (data_type, shape) = self.type_and_shape()?;
        let header =
            onnx_fragment::Tensor { name, data_type, shape: shape.into(), ..Default::default() };
        if onnx_fragment::data_type(data_type).is_err() {
            return Ok((header, &[]));
        }
        // SAFETY: the value owns the memory, and nothing writes to a constant.
        Ok((header, unsafe { self.memory()?.as_ref() }))
    }
}

impl Lent<'_, OrtValueInfo> {
    pub(super) fn name(self) -> Result<String> {
        self.text(self.api.GetValueInfoName)
    }

    pub(super) fn declaration(self) -> Result<ValueInfo> {
        let (api, name) = (self.api, self.name()?);
        let Some(kind) = self.part(api.GetValueInfoTypeInfo)? else {
            return Ok(ValueInfo { name, kind: None });
        };
        let is_tensor =
            kind.code(api.GetOnnxTypeFromTypeInfo)? == ONNXType::ONNX_TYPE_TENSOR as i32;
        let tensor = if is_tensor { kind.part(api.CastTypeInfoToTensorInfo)? } else { None };
        let tensor = tensor.map(Lent::tensor_type).transpose()?;
        Ok(ValueInfo { name, kind: Some(Type { tensor }) })
    }
}

impl Lent<'_, OrtTensorTypeAndShapeInfo> {
    fn tensor_type(self) -> Result<TensorType> {
        let (api, rank) = (self.api, self.get(self.api.GetDimensionsCount)?);
        let (mut sizes, mut names) = (vec![0; rank], vec![ptr::null::<c_char>(); rank]);
        // SAFETY: both lists have room for each axis, and the object owns the names.
        let shape = unsafe {
            api.check((api.GetDimensions)(self.raw, sizes.as_mut_ptr(), rank))?;
            api.check((api.GetSymbolicDimensions)(self.raw, names.as_mut_ptr(), rank))?;
            let dimensions = sizes.into_iter().zip(names).map(|(size, name)| Dimension {
                size: (size >= 0).then_some(size),
                name: c_str(name).to_string_lossy().into(),
            });
            (api.TensorTypeAndShape_HasShape)(self.raw)
                .then(|| Shape { dimensions: dimensions.collect() })
        };
        Ok(TensorType { data_type: onnx_type(self.code(api.GetTensorElementType)?), shape })
    }
}
