//! Immutable, shared tensor data with an identity.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError, Weak};

use super::{Tensor, TensorInfo};
use crate::Result;

type Bytes = dyn AsRef<[u8]> + Send + Sync;
type Storage = Arc<Bytes>;

/// The data of a constant tensor: part of a model's file, or bytes of its own. Cheap to clone.
///
/// It may be *deferred*: its bytes are then made when they are asked for. So weights that a
/// backend has packed into a form of its own take no memory a second time.
#[derive(Clone)]
pub struct Constant {
    id: u64,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Held(Storage, Range<usize>),
    Deferred(Arc<Recipe>),
}

struct Recipe {
    info: TensorInfo,
    make: Box<dyn Fn() -> Result<Storage> + Send + Sync>,
    /// Those who need the bytes at the same time share them.
    made: Mutex<Option<Weak<Bytes>>>,
    kept: OnceLock<Storage>,
}

impl Recipe {
    fn load(&self) -> Result<Storage> {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(storage) = made.as_ref().and_then(Weak::upgrade) {
            return Ok(storage);
        }
        let storage = (self.make)()?;
        self.info.check_data((*storage).as_ref())?;
        *made = Some(Arc::downgrade(&storage));
        Ok(storage)
    }
}

impl Constant {
    /// A new constant over part of `storage`, or `None` if `range` lies outside it.
    pub fn new(storage: Storage, range: Range<usize>) -> Option<Self> {
        (*storage).as_ref().get(range.clone())?;
        Some(Self { id: fresh_id(), data: Data::Held(storage, range) })
    }

    /// A constant that already has an identity, such as one that has crossed the ABI.
    #[doc(hidden)]
    pub fn with_id(id: u64, storage: Storage) -> Self {
        let range = 0..(*storage).as_ref().len();
        Self { id, data: Data::Held(storage, range) }
    }

    /// A deferred constant, with a new identity unless it is given one. `make` must give the same
    /// bytes each time, or fail.
    #[doc(hidden)]
    pub fn deferred(
        id: Option<u64>,
        info: TensorInfo,
        make: impl Fn() -> Result<Storage> + Send + Sync + 'static,
    ) -> Self {
        let recipe =
            Recipe { info, make: Box::new(make), made: Mutex::new(None), kept: OnceLock::new() };
        Self { id: id.unwrap_or_else(fresh_id), data: Data::Deferred(Arc::new(recipe)) }
    }

    /// The identity. Constants with equal ids hold equal bytes, in every plan of a network, so a
    /// backend can key its packed weights by it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The length of the data, which is not made for this.
    pub fn size(&self) -> usize {
        match &self.data {
            Data::Held(_, range) => range.len(),
            Data::Deferred(recipe) => recipe.info.byte_size(),
        }
    }

    /// Whether the data would have to be loaded, and nothing has asked to keep it.
    #[doc(hidden)]
    pub fn is_deferred(&self) -> bool {
        matches!(&self.data, Data::Deferred(recipe) if recipe.kept.get().is_none())
    }

    /// Whether the data is in memory now, whoever holds it.
    #[doc(hidden)]
    pub fn is_resident(&self) -> bool {
        let Data::Deferred(recipe) = &self.data else { return true };
        let made = recipe.made.lock().unwrap_or_else(PoisonError::into_inner);
        made.as_ref().is_some_and(|storage| storage.strong_count() > 0)
    }

    /// The same constant with its data at hand, which stays in memory for as long as the result.
    pub fn load(&self) -> Result<Self> {
        match &self.data {
            Data::Held(..) => Ok(self.clone()),
            Data::Deferred(recipe) => Ok(Self::with_id(self.id, recipe.load()?)),
        }
    }

    /// The data, which from now on stays in memory for as long as this constant and its clones.
    /// It fails only if the constant is deferred, and memory runs out or the model's file has changed.
    pub fn bytes(&self) -> Result<&[u8]> {
        let recipe = match &self.data {
            Data::Held(storage, range) => return Ok(&(**storage).as_ref()[range.clone()]),
            Data::Deferred(recipe) => recipe,
        };
        let storage = match recipe.kept.get() {
            Some(storage) => storage,
            None => recipe.load().map(|storage| recipe.kept.get_or_init(|| storage))?,
        };
        Ok((**storage).as_ref())
    }

    /// Whether this can be the data of such a tensor. If it can, it stays deferred.
    pub(crate) fn check(&self, info: &TensorInfo) -> Result<()> {
        match &self.data {
            Data::Deferred(recipe)
                if info.validate().is_ok()
                    && info.byte_size() == self.size()
                    && info.data_type().alignment() <= recipe.info.data_type().alignment() =>
            {
                Ok(())
            }
            _ => info.check_data(self.bytes()?),
        }
    }
}

/// Each library has its own copy of this counter, so each starts somewhere else.
fn fresh_id() -> u64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| RandomState::new().hash_one(0).into());
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self::with_id(fresh_id(), Arc::new(tensor))
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Constant({:#x}, {} bytes)", self.id, self.size())
    }
}
