//! A constant together with its description.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use super::packing::{read_bits, write_bits};
use super::{Constant, Tensor, TensorInfo};
use crate::{Error, Result};

/// A constant and the description that it fits. Cheap to clone.
#[derive(Debug, Clone)]
pub struct ConstantTensor {
    pub(super) info: TensorInfo,
    pub(super) data: Constant,
}

impl ConstantTensor {
    /// Fails unless `data` has the size and the alignment that `info` needs. It stays deferred.
    pub fn new(info: TensorInfo, data: Constant) -> Result<Self> {
        data.check(&info).map(|()| Self { info, data })
    }

    /// A deferred tensor, whose zeroed bytes `fill` writes. `key` must hold all that they depend on:
    /// the id comes from it, and so is the same at every shape.
    pub(crate) fn derived(
        key: impl Hash,
        info: TensorInfo,
        fill: impl Fn(&mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let plain = TensorInfo::new(info.data_type(), info.shape());
        let id = id_from((key, info.data_type() as u32, info.shape()));
        let data = Constant::deferred(Some(id), plain.clone(), move || {
            let mut tensor = Tensor::zeros(plain.clone())?;
            fill(tensor.bytes_mut())?;
            Ok(Arc::new(tensor))
        });
        Self { info, data }
    }

    /// The description.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The data.
    pub fn data(&self) -> &Constant {
        &self.data
    }

    /// The same tensor with its data at hand. See [`Constant::load`].
    pub fn load(&self) -> Result<Self> {
        Ok(Self { info: self.info.clone(), data: self.data.load()? })
    }

    /// The transpose of a matrix of any type and quantization, which is made when it is loaded.
    #[doc(hidden)]
    pub fn transposed(&self) -> Result<Self> {
        let &[rows, columns] = self.info.shape() else {
            return Err(Error::Tensor(format!("{} is no matrix", self.info)));
        };
        let quantization = self.info.quantization().map(|it| it.transposed(&self.info));
        let quantization = quantization.transpose()?;
        let Self { info, data } = self.transposed_as([rows, columns]);
        let info = info.with_quantization(quantization);
        info.validate().map(|()| Self { info, data })
    }

    /// The transpose of the stored elements, taken as a matrix of this shape.
    pub(super) fn transposed_as(&self, [rows, columns]: [usize; 2]) -> Self {
        /// This many rows are read side by side, so that both matrices stay in the cache.
        const BAND: usize = 64;

        let (source, data_type) = (self.data.clone(), self.info.data_type());
        let info = TensorInfo::new(data_type, [columns, rows]);
        Self::derived(("transposed", source.id()), info, move |transposed| {
            let (source, width) = (source.load()?, data_type.bits());
            let source = source.bytes()?;
            for first in (0..rows).step_by(BAND) {
                for column in 0..columns {
                    for row in first..rows.min(first + BAND) {
                        let bits = read_bits(source, width, row * columns + column);
                        write_bits(transposed, width, column * rows + row, bits);
                    }
                }
            }
            Ok(())
        })
    }
}

impl From<Tensor> for ConstantTensor {
    fn from(tensor: Tensor) -> Self {
        Self { info: tensor.info().clone(), data: tensor.into() }
    }
}

/// Compares the ids of the data, and reads nothing.
impl PartialEq for ConstantTensor {
    fn eq(&self, other: &Self) -> bool {
        self.data.id() == other.data.id() && self.info == other.info
    }
}

/// An id for whatever `key` determines. The hash is keyed, so that no file can aim at a collision.
pub(super) fn id_from(key: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(key)
}
