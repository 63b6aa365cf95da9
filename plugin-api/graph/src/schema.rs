//! The numeric form of layers, and the tables that describe it.
//!
//! A layer crosses the ABI as a kind and a list of keyed attributes. The C constants, the stored
//! form and the documentation are all derived from the tables here, and those from each layer's
//! one declaration.

use smallvec::{SmallVec, smallvec};

/// An ABI level. Every kind, attribute, choice and data type records the level that introduced it.
pub type Level = u32;

/// An attribute's value. A single number is a list of one.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// Integers, flags and the codes of choices.
    Ints(SmallVec<[i64; 4]>),
    /// Real numbers.
    Floats(SmallVec<[f32; 4]>),
    /// Text or opaque data.
    Bytes(Vec<u8>),
}

/// One attribute of a layer that differs from its default.
#[derive(Debug, Clone, PartialEq)]
pub struct Attribute {
    /// Unique within the layer's kind.
    pub key: u32,
    /// The value.
    pub value: Value,
}

/// Describes one kind of layer.
#[derive(Debug)]
#[non_exhaustive]
pub struct LayerSchema {
    /// The kind's name.
    pub name: &'static str,
    /// The kind's number.
    pub kind: u32,
    /// The level that introduced it.
    pub level: Level,
    /// Its documentation, by line.
    pub doc: &'static [&'static str],
    /// Its attributes.
    pub attributes: &'static [AttributeSchema],
}

/// Describes one attribute of a kind of layer.
#[derive(Debug)]
#[non_exhaustive]
pub struct AttributeSchema {
    /// The attribute's name.
    pub name: &'static str,
    /// Its key.
    pub key: u32,
    /// The level that introduced it.
    pub level: Level,
    /// Its documentation, by line.
    pub doc: &'static [&'static str],
    /// The values that it chooses among, if it is a choice.
    pub choices: Option<&'static ChoiceSchema>,
    /// Gives the value that it has when it is left out.
    pub default: fn() -> Value,
}

/// Describes an enumeration.
#[derive(Debug)]
#[non_exhaustive]
pub struct ChoiceSchema {
    /// The enumeration's name.
    pub name: &'static str,
    /// Its values.
    pub values: &'static [ChoiceValue],
}

/// Describes one value of an enumeration.
#[derive(Debug)]
#[non_exhaustive]
pub struct ChoiceValue {
    /// The value's name.
    pub name: &'static str,
    /// Its number.
    pub code: u32,
    /// The level that introduced it.
    pub level: Level,
    /// Its documentation, by line.
    pub doc: &'static [&'static str],
}

/// A type that an attribute can have.
pub(crate) trait Field: Sized + PartialEq {
    const CHOICES: Option<&'static ChoiceSchema> = None;

    fn encode(&self) -> Value;
    fn decode(value: &Value) -> Option<Self>;
    fn level(&self) -> Level {
        1
    }
    fn has_nan(&self) -> bool {
        false
    }
}

/// Sizes beyond `i64` describe no tensor, so saturating keeps them invalid.
fn encode_ints<T: Copy + TryInto<i64>>(values: &[T]) -> Value {
    Value::Ints(values.iter().map(|&value| value.try_into().unwrap_or(i64::MAX)).collect())
}

fn decode_ints<T: TryFrom<i64>, C: FromIterator<T>>(value: &Value) -> Option<C> {
    let Value::Ints(ints) = value else { return None };
    ints.iter().map(|&int| T::try_from(int).ok()).collect()
}

impl Field for Vec<usize> {
    fn encode(&self) -> Value {
        encode_ints(self)
    }
    fn decode(value: &Value) -> Option<Self> {
        decode_ints::<usize, _>(value)
    }
}

impl Field for Vec<isize> {
    fn encode(&self) -> Value {
        encode_ints(self)
    }
    fn decode(value: &Value) -> Option<Self> {
        decode_ints::<isize, _>(value)
    }
}

impl<const N: usize> Field for [usize; N] {
    fn encode(&self) -> Value {
        encode_ints(self)
    }
    fn decode(value: &Value) -> Option<Self> {
        decode_ints::<usize, SmallVec<[usize; N]>>(value)?.into_inner().ok()
    }
}

impl Field for usize {
    fn encode(&self) -> Value {
        [*self].encode()
    }
    fn decode(value: &Value) -> Option<Self> {
        Field::decode(value).map(|[size]: [usize; 1]| size)
    }
}

impl Field for i32 {
    fn encode(&self) -> Value {
        vec![*self as isize].encode()
    }
    fn decode(value: &Value) -> Option<Self> {
        let [int] = Vec::<isize>::decode(value)?.try_into().ok()?;
        int.try_into().ok()
    }
}

impl Field for bool {
    fn encode(&self) -> Value {
        usize::from(*self).encode()
    }
    fn decode(value: &Value) -> Option<Self> {
        usize::decode(value).filter(|&flag| flag <= 1).map(|flag| flag == 1)
    }
}

impl<const N: usize> Field for [f32; N] {
    fn encode(&self) -> Value {
        Value::Floats(SmallVec::from_slice(self))
    }
    fn decode(value: &Value) -> Option<Self> {
        let Value::Floats(floats) = value else { return None };
        floats.as_slice().try_into().ok()
    }
    fn has_nan(&self) -> bool {
        self.iter().any(|float| float.is_nan())
    }
}

impl Field for f32 {
    fn encode(&self) -> Value {
        Value::Floats(smallvec![*self])
    }
    fn decode(value: &Value) -> Option<Self> {
        Field::decode(value).map(|[float]: [f32; 1]| float)
    }
    fn has_nan(&self) -> bool {
        self.is_nan()
    }
}

impl Field for Vec<u8> {
    fn encode(&self) -> Value {
        Value::Bytes(self.clone())
    }
    fn decode(value: &Value) -> Option<Self> {
        let Value::Bytes(bytes) = value else { return None };
        Some(bytes.clone())
    }
}

impl Field for String {
    fn encode(&self) -> Value {
        Value::Bytes(self.clone().into_bytes())
    }
    fn decode(value: &Value) -> Option<Self> {
        String::from_utf8(Field::decode(value)?).ok()
    }
}
