//! The macros with which an enumeration or a layer is declared, once.
//!
//! Numbers are written out because they are the ABI: a released one never changes.

/// Declares an enumeration. Each value reads `Name = code @ level`.
macro_rules! choice {
    (
        $(#[doc = $doc:literal])*
        $name:ident { $($(#[doc = $value_doc:literal])* $value:ident = $code:literal @ $level:literal,)* }
    ) => {
        $(#[doc = $doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[doc = $value_doc])* $value = $code,)* }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$value),*];

            /// The values' names, numbers and levels.
            #[doc(hidden)]
            pub const SCHEMA: &$crate::schema::ChoiceSchema = &$crate::schema::ChoiceSchema {
                name: stringify!($name),
                values: &[$($crate::schema::ChoiceValue {
                    name: stringify!($value),
                    code: $code,
                    level: $level,
                    doc: &[$($value_doc),*],
                }),*],
            };

            /// The value with this number.
            #[doc(hidden)]
            pub fn from_code(code: u32) -> Option<Self> {
                Self::ALL.iter().copied().find(|&value| value as u32 == code)
            }

            /// The ABI level that introduced this value.
            #[doc(hidden)]
            pub fn level(self) -> $crate::schema::Level {
                match self { $(Self::$value => $level,)* }
            }
        }

        impl $crate::schema::Field for $name {
            const CHOICES: Option<&'static $crate::schema::ChoiceSchema> = Some(Self::SCHEMA);

            fn encode(&self) -> $crate::schema::Value {
                $crate::schema::Field::encode(&(*self as usize))
            }
            fn decode(value: &$crate::schema::Value) -> Option<Self> {
                Self::from_code(<usize as $crate::schema::Field>::decode(value)?.try_into().ok()?)
            }
            fn level(&self) -> $crate::schema::Level {
                Self::level(*self)
            }
        }
    };
}

/// Declares a layer's descriptor. The head reads `Name = kind @ level`, and each attribute
/// `key @ level => name: Type = default`.
macro_rules! layer {
    (
        $(#[doc = $doc:literal])*
        $name:ident = $kind:literal @ $level:literal {$(
            $(#[doc = $field_doc:literal])*
            $key:literal @ $field_level:literal => $field:ident: $type:ty = $default:expr,
        )*}
    ) => {
        $(#[doc = $doc])*
        #[derive(Debug, Clone, PartialEq)]
        #[non_exhaustive]
        pub struct $name { $($(#[doc = $field_doc])* pub $field: $type,)* }

        impl $name {
            /// The layer with every attribute at its default.
            pub fn new() -> Self {
                Self { $($field: $default,)* }
            }
            $(
                #[doc = concat!("Sets `", stringify!($field), "`.")]
                #[must_use]
                pub fn $field(mut self, value: $type) -> Self {
                    self.$field = value;
                    self
                }
            )*
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl $crate::declare::Declared for $name {
            const SCHEMA: &'static $crate::schema::LayerSchema = &$crate::schema::LayerSchema {
                name: stringify!($name),
                kind: $kind,
                level: $level,
                doc: &[$($doc),*],
                attributes: &[$($crate::schema::AttributeSchema {
                    name: stringify!($field),
                    key: $key,
                    level: $field_level,
                    doc: &[$($field_doc),*],
                    choices: <$type as $crate::schema::Field>::CHOICES,
                    default: || <$type as $crate::schema::Field>::encode(&$default),
                }),*],
            };

            fn visit(&self, _visit: &mut dyn FnMut($crate::schema::Attribute, $crate::schema::Level)) {
                $({
                    let default: $type = $default;
                    if self.$field != default {
                        let value = $crate::schema::Field::encode(&self.$field);
                        let level = $crate::schema::Field::level(&self.$field).max($field_level);
                        _visit($crate::schema::Attribute { key: $key, value }, level);
                    }
                })*
            }

            fn nan_attribute(&self) -> Option<&'static str> {
                $(if $crate::schema::Field::has_nan(&self.$field) {
                    return Some(stringify!($field));
                })*
                None
            }

            fn set(&mut self, _attribute: &$crate::schema::Attribute) -> Option<()> {
                $(if _attribute.key == $key {
                    self.$field = $crate::schema::Field::decode(&_attribute.value)?;
                    return Some(());
                })*
                None
            }
        }
    };
}

pub(crate) use {choice, layer};

use crate::schema::{Attribute, LayerSchema, Level};

/// What [`layer!`] derives from a declaration.
pub(crate) trait Declared: Default {
    const SCHEMA: &'static LayerSchema;

    /// Passes each attribute that is not at its default, with the level that it needs.
    fn visit(&self, visit: &mut dyn FnMut(Attribute, Level));

    /// The lowest level that knows the kind, and every attribute and choice that is in use.
    fn declared_level(&self) -> Level {
        let mut highest = Self::SCHEMA.level;
        self.visit(&mut |_, level| highest = highest.max(level));
        highest
    }

    /// The name of an attribute that is NaN. A valid layer has no such attribute.
    fn nan_attribute(&self) -> Option<&'static str>;

    /// Fails if the key is unknown or the value has the wrong form.
    fn set(&mut self, attribute: &Attribute) -> Option<()>;
}
