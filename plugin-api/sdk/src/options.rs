//! Settings that a backend declares, and their values.

use tenon_abi as abi;

use crate::{Error, Result};

/// Declares a setting. The host lists it for users and checks what they give.
#[derive(Debug, Clone, Copy)]
pub struct OptionInfo {
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
    pub(crate) default: DefaultValue,
    pub(crate) choices: &'static [&'static str],
    pub(crate) affects_compiling: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum DefaultValue {
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(&'static str),
}

impl DefaultValue {
    pub fn option_type(self) -> u32 {
        match self {
            Self::Bool(_) => abi::TENON_OPTION_BOOL,
            Self::Integer(_) => abi::TENON_OPTION_INTEGER,
            Self::Real(_) => abi::TENON_OPTION_REAL,
            Self::Text(_) => abi::TENON_OPTION_TEXT,
        }
    }

    pub fn text(self) -> String {
        match self {
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Real(value) => value.to_string(),
            Self::Text(value) => value.into(),
        }
    }
}

impl OptionInfo {
    const fn new(name: &'static str, default: DefaultValue, help: &'static str) -> Self {
        Self { name, help, default, choices: &[], affects_compiling: true }
    }

    /// `true` or `false`.
    pub const fn bool(name: &'static str, default: bool, help: &'static str) -> Self {
        Self::new(name, DefaultValue::Bool(default), help)
    }

    /// A whole number.
    pub const fn integer(name: &'static str, default: i64, help: &'static str) -> Self {
        Self::new(name, DefaultValue::Integer(default), help)
    }

    /// A real number.
    pub const fn real(name: &'static str, default: f64, help: &'static str) -> Self {
        Self::new(name, DefaultValue::Real(default), help)
    }

    /// Any text.
    pub const fn text(name: &'static str, default: &'static str, help: &'static str) -> Self {
        Self::new(name, DefaultValue::Text(default), help)
    }

    /// One of some words, of which the first is the default. It is read as text.
    pub const fn choice(
        name: &'static str,
        choices: &'static [&'static str],
        help: &'static str,
    ) -> Self {
        Self { choices, ..Self::text(name, choices[0], help) }
    }

    /// Says that the value never changes what the backend compiles, so that cached bytes serve
    /// every value. A clock speed or a log level is such an option, and a target is not.
    #[must_use]
    pub const fn run_time_only(self) -> Self {
        Self { affects_compiling: false, ..self }
    }
}

/// The property through which the host learns of [`OptionInfo::run_time_only`], if it is needed.
pub(crate) fn run_time_property(options: &[OptionInfo]) -> Option<(String, String)> {
    let names = options.iter().filter(|option| !option.affects_compiling).map(|option| option.name);
    let names = Vec::from_iter(names).join("|");
    (!names.is_empty()).then(|| ("run_time_options".into(), names))
}

#[derive(Debug, Clone)]
pub(crate) struct OptionValue {
    pub declared: OptionInfo,
    pub text: String,
    pub integer: i64,
    pub real: f64,
}

/// The value of each declared option. Asking for one that was not declared, or was declared with
/// another type, is an error.
#[derive(Debug, Clone)]
pub struct Options(pub(crate) Vec<OptionValue>);

impl Options {
    /// The value of a bool option.
    pub fn bool(&self, name: &str) -> Result<bool> {
        Ok(self.find_as(name, abi::TENON_OPTION_BOOL, "a bool")?.integer != 0)
    }

    /// The value of an integer option.
    pub fn integer(&self, name: &str) -> Result<i64> {
        Ok(self.find_as(name, abi::TENON_OPTION_INTEGER, "an integer")?.integer)
    }

    /// The value of a real option.
    pub fn real(&self, name: &str) -> Result<f64> {
        Ok(self.find_as(name, abi::TENON_OPTION_REAL, "a real")?.real)
    }

    /// The value of any option, as text.
    pub fn text(&self, name: &str) -> Result<&str> {
        Ok(&self.find(name)?.text)
    }

    fn find(&self, name: &str) -> Result<&OptionValue> {
        let undeclared = || Error::failed(format!("it reads the undeclared option `{name}`"));
        self.0.iter().find(|value| value.declared.name == name).ok_or_else(undeclared)
    }

    /// The host fills in only the number that goes with an option's type.
    fn find_as(&self, name: &str, option_type: u32, noun: &str) -> Result<&OptionValue> {
        let value = self.find(name)?;
        if value.declared.default.option_type() != option_type {
            return Err(Error::failed(format!(
                "it reads the option `{name}` as {noun}, but declares another type"
            )));
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_read_only_as_its_own_type_or_as_text() {
        let declared = OptionInfo::real("factor", 2.5, "");
        let options =
            Options(vec![OptionValue { declared, text: "2.5".into(), integer: 0, real: 2.5 }]);
        assert_eq!((options.real("factor"), options.text("factor")), (Ok(2.5), Ok("2.5")));
        assert!(
            options.integer("factor").unwrap_err().to_string().contains("`factor` as an integer")
        );
        assert!(options.bool("factor").unwrap_err().to_string().contains("`factor` as a bool"));
        assert!(options.real("fact").unwrap_err().to_string().contains("undeclared"));
    }
}
