//! Results as tables, JSON and graphs.

pub mod compiled;
pub mod conformance;
pub mod dot;
pub mod findings;
pub mod junit;
pub mod names;
pub mod outputs;
pub mod placement;
pub mod plan_json;
pub mod profile;
pub mod structure;
pub mod table;
pub mod text;
pub mod trace;
