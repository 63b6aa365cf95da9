//! How much a model may ask of the machine.

use std::fmt;

use crate::{Error, Result, TensorInfo};

/// One of the [`Limits`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// The axes of one tensor. No tensor has more than 64, whatever this is.
    Rank,
    /// The bytes of one tensor, as if none of its axes were empty.
    TensorBytes,
    /// The memory that a model takes for one set of input shapes: its weights as the backends hold
    /// them, its constants, its plans, and a run's inputs, outputs and working memory. Unless it
    /// is set, a model gets seven eighths of what the process may have when the model is opened.
    TotalBytes,
    /// The operators of a model, and the layers that they become once loops are unrolled.
    /// One with a long list of tensors counts several times.
    Layers,
    /// How deep branches, loops and functions lie within each other. No more than 64 levels are
    /// taken, whatever this is.
    Nesting,
    /// The iterations of one loop, or the steps of a recurrent operator that is unrolled.
    LoopIterations,
    /// The operations that prepare the model and compute its constants, for one set of input shapes.
    FoldingWork,
    /// The operations of one run.
    RunWork,
    /// The iterations, in one run, of all the rolled loops whose end depends on data.
    DataIterations,
}

impl Limit {
    /// Every limit.
    pub const ALL: &[Self] = &[
        Self::Rank,
        Self::TensorBytes,
        Self::TotalBytes,
        Self::Layers,
        Self::Nesting,
        Self::LoopIterations,
        Self::FoldingWork,
        Self::RunWork,
        Self::DataIterations,
    ];

    /// The name by which it is [set](Limits::set), such as `tensor_bytes`.
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// The name, what is counted, and the default.
    fn facts(self) -> (&'static str, &'static str, u64) {
        match self {
            Self::Rank => ("rank", "axes", 32),
            Self::TensorBytes => ("tensor_bytes", "bytes", 16 << 30),
            Self::TotalBytes => ("total_bytes", "bytes", 256 << 30),
            Self::Layers => ("layers", "layers", 1 << 20),
            Self::Nesting => ("nesting", "levels of nesting", 32),
            Self::LoopIterations => ("loop_iterations", "iterations", 1 << 16),
            Self::FoldingWork => ("folding_work", "operations", 1 << 34),
            Self::RunWork => ("run_work", "operations", 1 << 50),
            Self::DataIterations => ("data_iterations", "iterations", 1 << 24),
        }
    }

    pub(crate) fn unit(self) -> &'static str {
        self.facts().1
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How much a model may ask of the machine. The defaults lie well above what real models need.
///
/// ```
/// use tenon_graph::{Limit, Limits};
///
/// let mut limits = Limits::new().with(Limit::Layers, 10_000);
/// limits.set("tensor_bytes=64M")?;
/// assert_eq!(limits.get(Limit::TensorBytes), 64 << 20);
/// # Ok::<(), tenon_graph::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    values: [u64; Limit::ALL.len()],
    /// Nobody has set [`Limit::TotalBytes`].
    follows_memory: bool,
}

impl Limits {
    /// No limits at all.
    pub const NONE: Self = Self { values: [u64::MAX; Limit::ALL.len()], follows_memory: false };

    /// The defaults. [`Limit::TotalBytes`] reads as 256 GiB here, and is fitted to the process in
    /// each model that is given these limits.
    pub fn new() -> Self {
        let values = std::array::from_fn(|index| Limit::ALL[index].facts().2);
        Self { values, follows_memory: true }
    }

    /// The most that `limit` allows.
    pub fn get(&self, limit: Limit) -> u64 {
        self.values[limit as usize]
    }

    /// The same limits, with one of them changed.
    #[must_use]
    pub fn with(mut self, limit: Limit, most: u64) -> Self {
        self.values[limit as usize] = most;
        self.follows_memory &= limit != Limit::TotalBytes;
        self
    }

    /// The same limits, with what `memory` gives as [`Limit::TotalBytes`] unless that has been set.
    #[doc(hidden)]
    #[must_use]
    pub fn fit_to_memory(self, memory: impl FnOnce() -> Option<u64>) -> Self {
        let memory = self.follows_memory.then(memory).flatten();
        memory.map_or(self, |bytes| self.with(Limit::TotalBytes, bytes))
    }

    /// Changes one limit, given as `NAME=VALUE`. The value is `none` or a whole number, which `K`,
    /// `M`, `G` or `T` multiplies by a power of 1024.
    pub fn set(&mut self, setting: &str) -> Result<()> {
        let wrong = |reason: &str| Error::Setting(format!("`{setting}` sets no limit: {reason}"));
        let (name, value) = setting.split_once('=').ok_or_else(|| wrong("write NAME=VALUE"))?;
        let &limit = Limit::ALL.iter().find(|it| it.name() == name.trim()).ok_or_else(|| {
            let names: Vec<_> = Limit::ALL.iter().map(|it| it.name()).collect();
            wrong(&format!("the limits are {}", names.join(", ")))
        })?;
        let most = parse_amount(value.trim())
            .ok_or_else(|| wrong("give a whole number such as 4096 or 8G, or `none`"))?;
        *self = self.with(limit, most);
        Ok(())
    }

    /// Fails with [`Error::Limit`] if `needed` is more than `limit` allows. `offender` is the
    /// subject of the message, such as ``the loop `decode` ``, and is only formatted then.
    #[doc(hidden)]
    #[inline]
    pub fn check(
        &self,
        limit: Limit,
        needed: impl TryInto<u64>,
        offender: impl fmt::Display,
    ) -> Result<()> {
        let (needed, allowed) = (needed.try_into().unwrap_or(u64::MAX), self.get(limit));
        if needed <= allowed {
            return Ok(());
        }
        Err(Error::Limit { limit, allowed, needed, offender: offender.to_string() })
    }

    /// Checks the rank and the size of the tensor called `name`. An empty axis counts as one,
    /// since a backend may still walk along the others.
    #[doc(hidden)]
    pub fn check_tensor(&self, info: &TensorInfo, name: &str) -> Result<()> {
        let bytes = info.data_type().size_of(info.extent());
        self.check(Limit::Rank, info.rank(), format_args!("the tensor `{name}`"))?;
        self.check(Limit::TensorBytes, bytes, format_args!("the {info} tensor `{name}`"))
    }
}

#[doc(hidden)]
pub fn parse_amount(text: &str) -> Option<u64> {
    if text == "none" {
        return Some(u64::MAX);
    }
    let scaled = |(suffix, shift)| Some((text.strip_suffix(suffix)?, shift));
    let suffixes = [('K', 10), ('M', 20), ('G', 30), ('T', 40)];
    let (digits, shift) = suffixes.into_iter().find_map(scaled).unwrap_or((text, 0));
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(Limit::ALL.iter().map(|&it| (it.name(), self.get(it)))).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layers::{Concat, UnaryFunction};
    use crate::{DataType, GraphBuilder, Tensor, TensorId};

    #[test]
    fn each_limit_is_set_by_its_name_alone() {
        for &limit in Limit::ALL {
            let mut limits = Limits::new();
            assert_eq!(limits.get(limit), limit.facts().2);
            limits.set(&format!("{limit}=3K")).unwrap();
            assert_eq!(limits, Limits::new().with(limit, 3072));
            limits.set(&format!("{limit} = none")).unwrap();
            assert_eq!(limits.get(limit), u64::MAX);
        }
    }

    #[test]
    fn total_bytes_follows_the_memory_until_it_is_set() {
        let total = |limits: Limits| limits.fit_to_memory(|| Some(5)).get(Limit::TotalBytes);
        assert_eq!(total(Limits::new().with(Limit::Rank, 1)), 5);
        assert_eq!(total(Limits::new().with(Limit::TotalBytes, 256 << 30)), 256 << 30);
        assert_eq!(total(Limits::NONE), u64::MAX);
    }

    #[test]
    fn a_wrong_setting_says_what_is_right() {
        let refusal = |setting| Limits::new().set(setting).unwrap_err().to_string();
        assert!(refusal("rank").contains("NAME=VALUE"));
        assert!(refusal("bytes=1").contains("tensor_bytes, total_bytes"));
        for setting in ["rank=", "rank=-1", "rank=1.5G", "rank=G", "rank=99999999999T"] {
            assert!(refusal(setting).contains("a whole number"), "{setting}");
        }
    }

    #[test]
    fn a_builder_holds_tensors_layers_and_constants_to_its_limits() {
        let mut limits = Limits::new();
        for setting in ["rank=3", "tensor_bytes=64", "layers=2"] {
            limits.set(setting).unwrap();
        }
        let passed = |result: Result<TensorId>| match result {
            Err(Error::Limit { limit, .. }) => Some(limit),
            result => result.map(|_| None).unwrap(),
        };
        let floats = |shape: &[usize]| TensorInfo::new(DataType::Float32, shape);
        let mut b = GraphBuilder::with_limits(limits);
        assert_eq!(passed(b.input("x", floats(&[1; 4]))), Some(Limit::Rank));
        assert_eq!(passed(b.input("x", floats(&[17, 0]))), Some(Limit::TensorBytes));
        let x = b.constant(Tensor::zeros(floats(&[1, 16])).unwrap()).unwrap();
        assert_eq!(passed(b.add(Concat::new(), &[x, x])), Some(Limit::TensorBytes));
        let negations = [(); 3].map(|()| passed(b.add(UnaryFunction::Neg, &[x])));
        assert_eq!(negations, [None, None, Some(Limit::Layers)]);

        let limits = Limits::new().with(Limit::TotalBytes, 100_000);
        let mut b = GraphBuilder::with_limits(limits);
        let constants =
            [(); 2].map(|()| passed(b.constant(Tensor::zeros(floats(&[15_000])).unwrap())));
        assert_eq!(constants, [None, Some(Limit::TotalBytes)]);
        let mut b = GraphBuilder::with_limits(limits);
        let x = b.input("x", floats(&[1])).unwrap();
        let refusal = (0..1000).find_map(|_| passed(b.add(UnaryFunction::Neg, &[x])));
        assert_eq!(refusal, Some(Limit::TotalBytes));
    }

    #[test]
    fn a_refusal_names_the_offender_the_limit_and_the_remedy() {
        let limits = Limits::new().with(Limit::LoopIterations, 10);
        assert_eq!(limits.check(Limit::LoopIterations, 10, "the loop"), Ok(()));
        assert_eq!(
            limits.check(Limit::LoopIterations, 11, "the loop").unwrap_err().to_string(),
            "the loop needs 11 iterations, but the limit `loop_iterations` is 10; if you trust \
             the model, raise it with the setting `loop_iterations=VALUE`"
        );
    }
}
