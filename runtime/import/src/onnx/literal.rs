//! The constant tensors of a file.

use std::sync::Arc;

use bytemuck::cast_slice;
use tenon_graph::{Constant, DataType, Tensor, TensorInfo, TensorView};

use super::external::ExternalFiles;
use super::{proto, types};
use crate::Result;
use crate::budget::{Budget, Effort, reserve};
use crate::error::{ensure, invalid};
use crate::file::{FileBytes, copied_size};

/// A constant that is made at load, so that it has the same id in every specialization.
#[derive(Clone)]
pub(super) struct Literal {
    pub name: Arc<str>,
    pub info: TensorInfo,
    pub data: Constant,
}

impl Literal {
    pub fn new(name: &str, tensor: Tensor) -> Self {
        Self { name: name.into(), info: tensor.info().clone(), data: tensor.into() }
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        Ok(TensorView::from_bytes(self.info.clone(), self.data.bytes()?)?)
    }
}

/// Reads tensors, wherever their data lies.
pub(super) struct Literals<'m> {
    pub file: &'m FileBytes,
    pub budget: &'m Budget,
    pub external: ExternalFiles,
}

impl Literals<'_> {
    pub fn dense(&mut self, tensor: &proto::Tensor) -> Result<Literal> {
        let name = tensor.name.as_str();
        let info = self.describe(name, tensor.data_type, &tensor.shape)?;
        let is_listed = !tensor.is_external && tensor.raw.is_empty();
        self.budget.keep(if is_listed { info.byte_size() } else { copied_size(&info) })?;
        let data = if tensor.is_external {
            self.external.constant(tensor, &info, self.budget)?
        } else if is_listed {
            let listed = FileBytes::new(listed(tensor, info.data_type())?);
            listed.constant(name, &info, 0..listed.bytes().len())?
        } else if !self.file.bytes().as_ptr_range().contains(&tensor.raw.as_ptr()) {
            // A fragment's tensor may have memory of its own.
            FileBytes::new(tensor.raw.clone()).constant(name, &info, 0..tensor.raw.len())?
        } else {
            // `raw` borrows from the file's outline, where weights may read as zeros. So use only
            // its position and length.
            let start = tensor.raw.as_ptr().addr() - self.file.bytes().as_ptr().addr();
            self.file.constant(name, &info, start..start + tensor.raw.len())?
        };
        if info.data_type() == DataType::Bool {
            self.budget.spend(Effort::Read, data.size())?;
            let bytes = data.bytes()?;
            if bytes.iter().any(|&byte| byte > 1) {
                let mut bits = self.budget.zeros(name, info)?;
                bits.bytes_mut().iter_mut().zip(bytes).for_each(|(bit, &byte)| *bit = byte.min(1));
                return Ok(Literal::new(name, bits));
            }
        }
        Ok(Literal { name: name.into(), info, data })
    }

    pub fn sparse(&mut self, tensor: &proto::SparseTensor) -> Result<Literal> {
        let name = tensor.values.name.as_str();
        let info = self.describe(name, tensor.values.data_type, &tensor.shape)?;
        let (values, indices) = (self.dense(&tensor.values)?, self.dense(&tensor.indices)?);
        let indices: &[i64] = indices.view()?.as_slice()?;
        let (count, width) = (values.info.element_count(), info.data_type().bits() / 8);
        // An index is either a position in the flat tensor or one coordinate for each axis.
        let flat = [info.element_count()];
        let axes = if indices.len() == count { &flat } else { info.shape() };
        let fits = width > 0 && !axes.is_empty() && indices.len() == count * axes.len();
        ensure!(fits, "sparse tensor `{name}`: its indices do not go with its values");
        self.budget.spend(Effort::Copy, indices.len())?;
        let mut dense = self.budget.zeros(name, info.clone())?;
        for (index, value) in indices.chunks(axes.len()).zip(values.data.bytes()?.chunks(width)) {
            let position = index.iter().zip(axes).try_fold(0, |position, (&index, &size)| {
                usize::try_from(index).ok().filter(|&i| i < size).map(|i| position * size + i)
            });
            let position = position
                .ok_or_else(|| invalid!("sparse tensor `{name}` has no element {index:?}"))?;
            dense.bytes_mut()[position * width..][..width].copy_from_slice(value);
        }
        Ok(Literal::new(name, dense))
    }

    fn describe(&self, name: &str, data_type: i32, shape: &[i64]) -> Result<TensorInfo> {
        let describe = || -> Result<_> {
            let info = TensorInfo::new(types::data_type(data_type.into())?, types::shape(shape)?);
            self.budget.check_tensor(name, &info)?;
            info.validate()?;
            Ok(info)
        };
        describe().map_err(|error| error.in_tensor(name))
    }
}

/// The bytes of a tensor whose elements are written as a list of numbers.
fn listed(tensor: &proto::Tensor, data_type: DataType) -> Result<Vec<u8>> {
    let (list, stored): (&[u8], _) = match data_type {
        DataType::Float32 => (cast_slice(&tensor.floats), size_of::<f32>()),
        DataType::Float64 => (cast_slice(&tensor.doubles), size_of::<f64>()),
        DataType::Int64 => (cast_slice(&tensor.signed), size_of::<i64>()),
        DataType::Uint32 | DataType::Uint64 => (cast_slice(&tensor.unsigned), size_of::<u64>()),
        _ => (cast_slice(&tensor.narrow), size_of::<i32>()),
    };
    let (width, mut bytes) = (data_type.alignment(), Vec::new());
    reserve(&mut bytes, list.len() / stored * width)?;
    if width == stored {
        bytes.extend_from_slice(list);
    } else {
        list.chunks(stored).for_each(|number| bytes.extend_from_slice(&number[..width]));
    }
    Ok(bytes)
}
