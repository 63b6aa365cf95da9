//! `libneuralnetworks.so`: Android's Neural Networks API at feature level 5, served by Tenon.
//!
//! `api` has the C functions, and is all that knows of C. Each of the API's objects has a module.
//! A finished `model` is translated for the importer, which lowers its operations. A `compilation`
//! is a loaded network, and an `execution` is a run of it. See docs/nnapi.md.

#![cfg(unix)]

mod api;
mod caching;
mod compilation;
mod device;
mod error;
mod event;
mod execution;
mod memory;
mod model;
mod setup;
mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic has been reported as the call's status, and leaves no object half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
