//! Gives parameters of either form as lists. Those of the stored form are made when first asked for.

use std::sync::OnceLock;

use super::{Form, LoadedQuantization, Quantization, Stored, ZeroPoints};
use crate::{DataType, Error, Result};

impl Quantization {
    /// The scale of each group.
    ///
    /// Stored scales are read for this, and stay in memory from then on, so prefer
    /// [`load`](Self::load). Where that would fail, they are all NaN, and the SDK fails the
    /// creation of the workload that asked.
    pub fn scales(&self) -> &[f32] {
        match &self.0.form {
            Form::Listed(listed) => &listed.scales,
            Form::Stored(it) => self.scale_list(it).unwrap_or_else(|error| &it.fail(error).1),
        }
    }

    /// The zero point of each group. Stored ones are read as for [`scales`](Self::scales).
    pub fn zero_points(&self) -> &[i32] {
        match &self.0.form {
            Form::Listed(listed) => &listed.zero_points,
            Form::Stored(it) => self.zero_point_list(it).unwrap_or_else(|error| &it.fail(error).2),
        }
    }

    /// [`scales`](Self::scales) and [`zero_points`](Self::zero_points), or why they cannot be read.
    #[doc(hidden)]
    pub fn lists(&self) -> Result<(&[f32], &[i32])> {
        match &self.0.form {
            Form::Listed(listed) => Ok((&listed.scales, &listed.zero_points)),
            Form::Stored(stored) => Ok((self.scale_list(stored)?, self.zero_point_list(stored)?)),
        }
    }

    /// Fails if [`scales`](Self::scales) or [`zero_points`](Self::zero_points) has given a wrong list.
    #[doc(hidden)]
    pub fn check_reads(&self) -> Result<()> {
        let Form::Stored(stored) = &self.0.form else { return Ok(()) };
        stored.failure.get().map_or(Ok(()), |(error, ..)| Err(error.clone()))
    }

    fn scale_list<'a>(&self, stored: &'a Stored) -> Result<&'a [f32]> {
        let scales = &stored.scales;
        if scales.info().data_type() != DataType::Float32 {
            return self.list(&stored.scale_list, LoadedQuantization::scale);
        }
        let bytes = scales.data().bytes()?;
        if stored.checked.get().is_none() {
            self.load()?;
        }
        // Only an empty slice can be misaligned.
        Ok(bytemuck::try_cast_slice(bytes).unwrap_or_default())
    }

    fn zero_point_list<'a>(&self, stored: &'a Stored) -> Result<&'a [i32]> {
        match stored.zero_points {
            ZeroPoints::Shared(zero) => {
                remember(&stored.zero_point_list, || collect(stored.count(), |_| zero))
            }
            _ => self.list(&stored.zero_point_list, LoadedQuantization::zero_point),
        }
    }

    fn list<'a, T>(
        &self,
        list: &'a OnceLock<Vec<T>>,
        read: impl Fn(&LoadedQuantization, usize) -> T,
    ) -> Result<&'a [T]> {
        remember(list, || {
            let loaded = self.load()?;
            collect(loaded.group_count(), |group| read(&loaded, group))
        })
    }
}

impl Stored {
    fn fail(&self, error: Error) -> &(Error, Vec<f32>, Vec<i32>) {
        self.failure.get_or_init(|| (error, vec![f32::NAN; self.count()], vec![0; self.count()]))
    }
}

fn remember<T>(list: &OnceLock<Vec<T>>, make: impl FnOnce() -> Result<Vec<T>>) -> Result<&[T]> {
    match list.get() {
        Some(list) => Ok(list),
        None => make().map(|made| &list.get_or_init(|| made)[..]),
    }
}

fn collect<T>(count: usize, item: impl Fn(usize) -> T) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(count).map_err(|_| Error::OutOfMemory(count * size_of::<T>()))?;
    list.extend((0..count).map(item));
    Ok(list)
}
