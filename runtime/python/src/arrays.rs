//! NumPy's arrays, reached through Python, so that the module is tied to no version of NumPy.

use pyo3::intern;
use pyo3::prelude::{Bound, Py, PyAny, PyAnyMethods, PyResult, Python};
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyDictMethods, PyString, PyTuple, PyType};
use tenon::{DataType, Port};

use crate::memory::{Borrowed, Output};

fn ndarray(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.import(py, "numpy", "ndarray")
}

/// Fails for a type that NumPy lacks.
fn dtype(py: Python<'_>, data_type: DataType) -> PyResult<&Py<PyAny>> {
    const COUNT: usize = DataType::ALL.len();
    static DTYPES: [PyOnceLock<Py<PyAny>>; COUNT] = [const { PyOnceLock::new() }; COUNT];
    let index = DataType::ALL.iter().position(|&it| it == data_type).expect("all are listed");
    DTYPES[index].get_or_try_init(py, || {
        let found = py.import("tenon._arrays")?.call_method1("dtype_of", (data_type.to_string(),));
        found.map(Bound::unbind)
    })
}

/// A new array over the output's memory.
pub fn to_array(py: Python<'_>, Output { info, memory }: Output) -> PyResult<Bound<'_, PyAny>> {
    ndarray(py)?.call1((PyTuple::new(py, info.shape())?, dtype(py, info.data_type())?, memory))
}

/// The memory of each input, if the feed is exactly what the model takes. That is the usual case,
/// and this is several times quicker than the Python code that converts or refuses all others.
pub fn exact_feed(
    feed: &Bound<'_, PyAny>,
    names: &[Py<PyString>],
    ports: &[Port],
) -> Option<Vec<Borrowed>> {
    let py = feed.py();
    let feed = feed.cast_exact::<PyDict>().ok().filter(|feed| feed.len() == ports.len())?;
    let borrow = |(name, port): (&Py<PyString>, &Port)| {
        let array = feed.get_item(name).ok()??;
        let array = array.is_exact_instance(ndarray(py).ok()?).then_some(array)?;
        let (given, wanted) =
            (array.getattr(intern!(py, "dtype")).ok()?, dtype(py, port.data_type).ok()?);
        // An array that came through a pickle has an equal dtype, but not the same object.
        let is_typed = given.is(wanted) || given.eq(wanted).ok()?;
        // The first fails for an array with strides, and the second for a misaligned one.
        let borrowed = is_typed.then(|| Borrowed::new(&array))?.ok()?;
        let fits = port.accepts_shape(borrowed.view(port.data_type).ok()?.info().shape());
        let rank = port.dimensions.as_ref().map(Vec::len);
        (fits && rank.is_none_or(|rank| rank == borrowed.rank())).then_some(borrowed)
    };
    names.iter().zip(ports).map(borrow).collect()
}
