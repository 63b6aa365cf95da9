//! Tensors from and to `ndarray`'s arrays.

use ndarray::{ArrayRef, ArrayView, Dimension, IxDyn};
use tenon_graph::{Element, Error};

use crate::{Result, Tensor, TensorInfo, TensorView, TensorViewMut};

/// Makes a tensor of any `ndarray` array or view. Needs the `ndarray` feature.
///
/// ```
/// use ndarray::array;
/// use tenon::ArrayExt;
///
/// let matrix = array![[1, 2, 3], [4, 5, 6]];
/// assert_eq!(matrix.as_tensor()?.bytes().as_ptr(), matrix.as_ptr().cast());
///
/// // A transposed view is not in row-major order, so it can only be copied.
/// assert!(matrix.t().as_tensor().unwrap_err().to_string().contains("to_tensor"));
/// let transposed = matrix.t().to_tensor()?;
/// assert_eq!(transposed.info().shape(), [3, 2]);
/// assert_eq!(transposed.as_slice::<i32>()?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), tenon::Error>(())
/// ```
pub trait ArrayExt: Sealed {
    /// Borrows the array, which must be dense and in row-major order.
    fn as_tensor(&self) -> Result<TensorView<'_>>;

    /// Borrows such an array as an output of [`run_into`](crate::Network::run_into).
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// use ndarray::{Array2, Array4};
    /// use tenon::ArrayExt;
    ///
    /// let pictures = Array4::<f32>::zeros((3, 8, 8, 1));
    /// let mut scores = Array2::<f32>::zeros((3, 10));
    /// network.run_into(&[pictures.as_tensor()?], &mut [scores.as_tensor_mut()?])?;
    /// assert!((scores.sum() - 3.0).abs() < 1e-4);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    fn as_tensor_mut(&mut self) -> Result<TensorViewMut<'_>>;

    /// Copies the array, whatever its strides.
    fn to_tensor(&self) -> Result<Tensor>;
}

/// Shows a tensor as an `ndarray` view. Needs the `ndarray` feature.
///
/// ```
/// use ndarray::{ArrayView1, ArrayView2};
/// use tenon::{Tensor, TensorExt};
///
/// let tensor = Tensor::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let matrix: ArrayView2<f32> = tensor.as_array()?;
/// assert_eq!(matrix[[1, 0]], 3.0);
///
/// let wrong_rank: tenon::Result<ArrayView1<f32>> = tensor.as_array();
/// let wrong_type: tenon::Result<ArrayView2<i32>> = tensor.as_array();
/// assert!(wrong_rank.is_err() && wrong_type.is_err());
/// # Ok::<(), tenon::Error>(())
/// ```
pub trait TensorExt: Sealed {
    /// Borrows the elements, if they are of type `T` and have the axes of `D`.
    fn as_array<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>>;
}

/// Cannot be named outside the crate, so that the traits can gain methods.
pub trait Sealed {}

impl<T, D> Sealed for ArrayRef<T, D> {}
impl Sealed for Tensor {}
impl Sealed for TensorView<'_> {}

impl<T: Element, D: Dimension> ArrayExt for ArrayRef<T, D> {
    fn as_tensor(&self) -> Result<TensorView<'_>> {
        Ok(TensorView::from_slice(self.shape(), self.as_slice().ok_or_else(not_dense)?)?)
    }

    fn as_tensor_mut(&mut self) -> Result<TensorViewMut<'_>> {
        let shape = tenon_graph::Shape::from(self.shape());
        Ok(TensorViewMut::from_slice(shape, self.as_slice_mut().ok_or_else(not_dense)?)?)
    }

    fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(TensorInfo::new(T::DATA_TYPE, self.shape()))?;
        tensor.as_mut_slice()?.iter_mut().zip(self.iter()).for_each(|(to, from)| *to = *from);
        Ok(tensor)
    }
}

impl TensorExt for Tensor {
    fn as_array<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        array(self.info(), self.as_slice()?)
    }
}

impl TensorExt for TensorView<'_> {
    fn as_array<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        array(self.info(), self.as_slice()?)
    }
}

fn array<'a, T, D: Dimension>(info: &TensorInfo, values: &'a [T]) -> Result<ArrayView<'a, T, D>> {
    let axes = D::NDIM.unwrap_or(info.rank());
    ArrayView::from_shape(IxDyn(info.shape()), values)
        .and_then(ArrayView::into_dimensionality)
        .map_err(|_| Error::Tensor(format!("cannot read {info} as an array of rank {axes}")).into())
}

fn not_dense() -> Error {
    Error::Tensor("the array is not dense and in row-major order; `to_tensor` copies it".into())
}
