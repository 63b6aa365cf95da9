//! What an operator sees of its node at load.

use tenon_graph::DataType;

use super::compile::Compiler;
use super::literal::Literal;
use super::program::{Body, Slot};
use super::proto::{self, AttributeKind};
use super::types;
use crate::budget::Budget;
use crate::error::{bail, ensure, invalid};
use crate::lower::to_size;
use crate::{Error, Result};

/// A node whose attributes are consumed as they are read. A node with an attribute left over is
/// refused, so that no attribute is ignored by accident.
pub(super) struct Node<'c, 'm> {
    pub(super) compiler: &'c mut Compiler<'m>,
    pub(super) attributes: Vec<(&'m str, &'m proto::Attribute)>,
    pub(super) inputs: &'c [Option<Slot>],
    pub(super) proto: &'m proto::Node,
    pub name: &'c str,
    /// The version of the node's domain that the model, or the function, imports.
    pub opset: i64,
}

impl<'m> Node<'_, 'm> {
    pub fn budget(&self) -> &Budget {
        self.compiler.literals.budget
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.proto.outputs.len()
    }

    pub fn has_input(&self, index: usize) -> bool {
        matches!(self.inputs.get(index), Some(Some(_)))
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.proto.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// Whether an input is in the file, so that it is the same in every trace unless it is fed.
    pub fn is_constant(&self, index: usize) -> bool {
        matches!(self.inputs.get(index), Some(&Some(slot)) if self.compiler.is_constant(slot))
    }

    /// An input, if it is an initializer or a `Constant`, reshaped or not. Once a lowering has
    /// taken it, it can no longer be fed.
    pub fn constant(&self, index: usize) -> Option<&Literal> {
        self.compiler.constant((*self.inputs.get(index)?)?)
    }

    pub fn refuse_input(&self, index: usize, name: &str) -> Result<()> {
        ensure!(!self.has_input(index), "its input `{name}` is unsupported");
        Ok(())
    }

    pub fn refuse_output(&self, index: usize, name: &str) -> Result<()> {
        ensure!(!self.has_output(index), "its output `{name}` is unsupported");
        Ok(())
    }

    /// Takes attributes that cannot change the result.
    pub fn ignore(&mut self, names: &[&str]) {
        self.attributes.retain(|(name, _)| !names.contains(name));
    }

    pub fn optional_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, AttributeKind::Integer)?.map(|a| a.integer.unwrap_or(0)))
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&mut self, name: &str) -> Result<i64> {
        self.optional_int(name)?.ok_or_else(|| missing(name))
    }

    /// Takes an attribute of which only one value is supported.
    pub fn only(&mut self, name: &str, supported: i64) -> Result<()> {
        let value = self.int(name, supported)?;
        ensure!(value == supported, "`{name}` = {value} is unsupported");
        Ok(())
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// A number that is not negative.
    pub fn size(&mut self, name: &str, default: usize) -> Result<usize> {
        let size = self.optional_int(name)?.map_or(Ok(default), to_size);
        size.map_err(|_| invalid!("`{name}` must not be negative"))
    }

    /// A positive number, which is required unless there is a default.
    pub fn count(&mut self, name: &str, default: impl Into<Option<usize>>) -> Result<usize> {
        let default = default.into().map(|default| default as i64);
        let count = self.optional_int(name)?.or(default).ok_or_else(|| missing(name))?;
        ensure!((1..=i32::MAX.into()).contains(&count), "`{name}` = {count} is out of range");
        Ok(count as usize)
    }

    pub fn optional_float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.take(name, AttributeKind::Float)?.map(|a| a.float.unwrap_or(0.0)))
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.take(name, AttributeKind::Integers)?.map(|a| a.integers.clone()))
    }

    pub fn required_ints(&mut self, name: &str) -> Result<Vec<i64>> {
        self.ints(name)?.ok_or_else(|| missing(name))
    }

    /// Numbers from `least` up, small enough to multiply. Empty if the attribute is absent.
    pub fn sizes(&mut self, name: &str, least: i64) -> Result<Vec<usize>> {
        let values = self.ints(name)?.unwrap_or_default();
        let in_range = values.iter().all(|value| (least..=1 << 30).contains(value));
        ensure!(in_range, "`{name}` = {values:?} is out of range");
        Ok(values.into_iter().map(|value| value as usize).collect())
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.take(name, AttributeKind::Floats)?.map(|a| a.floats.clone()))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let attribute = self.take(name, AttributeKind::Text)?;
        Ok(attribute.map(|a| String::from_utf8_lossy(a.text.as_deref().unwrap_or(b"")).into()))
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let texts = self.take(name, AttributeKind::Texts)?.into_iter().flat_map(|a| &a.texts);
        Ok(texts.map(|text| String::from_utf8_lossy(text).into()).collect())
    }

    /// Maps a string attribute to one of `choices`. The first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(word) = self.text(name)? else { return Ok(choices[0].1) };
        match choices.iter().find(|(choice, _)| *choice == word) {
            Some(&(_, value)) => Ok(value),
            None => bail!("`{name}` = \"{word}\" is unsupported"),
        }
    }

    /// Some operators write 0 for no data type.
    pub fn data_type(&mut self, name: &str) -> Result<Option<DataType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(types::data_type).transpose()
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Literal>> {
        let tensor = self.take(name, AttributeKind::Tensor)?.and_then(|a| a.tensor.as_deref());
        tensor.map(|tensor| self.compiler.literals.dense(tensor)).transpose()
    }

    pub fn sparse_tensor(&mut self, name: &str) -> Result<Option<Literal>> {
        let attribute = self.take(name, AttributeKind::SparseTensor)?;
        let tensor = attribute.and_then(|a| a.sparse_tensor.as_deref());
        tensor.map(|tensor| self.compiler.literals.sparse(tensor)).transpose()
    }

    pub fn optional_graph(&mut self, name: &str) -> Result<Option<Body>> {
        let graph = self.take(name, AttributeKind::Graph)?.and_then(|a| a.graph.as_deref());
        // Wrapped as an `Error::Node`, a subgraph's error ends the load instead of being a refusal.
        let body = graph.map(|graph| self.compiler.graph(graph)).transpose();
        body.map_err(|cause| cause.in_node(self.name, &self.proto.operator, None))
    }

    pub fn graph(&mut self, name: &str) -> Result<Body> {
        self.optional_graph(name)?.ok_or_else(|| missing(name))
    }

    fn take(&mut self, name: &str, kind: AttributeKind) -> Result<Option<&'m proto::Attribute>> {
        let Some(index) = self.attributes.iter().position(|(key, _)| *key == name) else {
            return Ok(None);
        };
        let (_, attribute) = self.attributes.swap_remove(index);
        ensure!(attribute.kind == kind as i32, "the attribute `{name}` must be of kind {kind:?}");
        Ok(Some(attribute))
    }
}

pub(super) fn missing(name: &str) -> Error {
    invalid!("the attribute `{name}` is missing")
}
