//! A list of bindings that costs a steady run no allocation, however long it is.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use super::Binding;

/// Enough for most models. A language model has two ports for each layer, in and out.
const INLINE: usize = 64;

thread_local! {
    /// The empty storage of this thread's longer lists.
    static SPARE: RefCell<Vec<Vec<Binding<'static>>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct Bindings<'a>(SmallVec<[Binding<'a>; INLINE]>);

impl<'a> Bindings<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, binding: Binding<'a>) {
        if self.0.len() == self.0.inline_size()
            && !self.0.spilled()
            && let Ok(Some(spare)) = SPARE.try_with(|spare| spare.borrow_mut().pop())
        {
            let mut longer: Vec<Binding<'a>> = spare;
            longer.extend_from_slice(&self.0);
            self.0 = SmallVec::from_vec(longer);
        }
        self.0.push(binding);
    }
}

impl<'a> Deref for Bindings<'a> {
    type Target = [Binding<'a>];

    fn deref(&self) -> &[Binding<'a>] {
        &self.0
    }
}

impl DerefMut for Bindings<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a> Extend<Binding<'a>> for Bindings<'a> {
    fn extend<I: IntoIterator<Item = Binding<'a>>>(&mut self, bindings: I) {
        bindings.into_iter().for_each(|binding| self.push(binding));
    }
}

impl<'a> FromIterator<Binding<'a>> for Bindings<'a> {
    fn from_iter<I: IntoIterator<Item = Binding<'a>>>(bindings: I) -> Self {
        let mut list = Self::new();
        list.extend(bindings);
        list
    }
}

impl Drop for Bindings<'_> {
    fn drop(&mut self) {
        if self.0.spilled() {
            let mut storage = std::mem::take(&mut self.0).into_vec();
            storage.clear();
            // Collecting in place keeps the allocation, and ends the borrow.
            let storage = storage.into_iter().map(|_| unreachable!("it is empty")).collect();
            // The list is gone while its thread ends.
            _ = SPARE.try_with(|spare| spare.borrow_mut().push(storage));
        }
    }
}
