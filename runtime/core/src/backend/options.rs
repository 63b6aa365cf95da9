//! Checks a user's settings against the options that a backend declares.

use tenon_abi::{self as abi, TenonOption};
use tenon_plugin::__private::wire;
use tenon_plugin::Capabilities;

use super::{OptionDescription, OptionKind, PluginTable};
use crate::suggest::hint;
use crate::{Error, Result};

/// One `Backend.name=value`.
#[derive(Debug, Clone)]
pub(crate) struct Setting {
    pub backend: String,
    pub name: String,
    pub value: String,
}

/// The backend's options, each with the last of its settings or its default.
pub(crate) fn resolve(table: &PluginTable, settings: &[Setting]) -> Result<Vec<OptionDescription>> {
    let (id, block) = (&table.id, &table.raw.instance);
    // SAFETY: the table is valid, so it lists this many valid options.
    let mut options: Vec<_> = unsafe {
        wire::slice(block.options, block.option_count).iter().map(|raw| describe(raw)).collect()
    };
    for Setting { name, value, .. } in settings.iter().filter(|setting| setting.backend == *id) {
        let Some(option) = options.iter_mut().find(|option| option.name == *name) else {
            let hint = hint(name, options.iter().map(|option| option.name.as_str()));
            return Err(Error::Setting(format!("{id} has no option `{name}`; {hint}")));
        };
        option.value.clone_from(value);
        let wrong = |why: String| Error::Setting(format!("{id}.{name} cannot be `{value}`; {why}"));
        if !option.choices.is_empty() && !option.choices.contains(value) {
            return Err(wrong(hint(value, option.choices.iter().map(String::as_str))));
        }
        numbers(option).map_err(|expected| wrong(format!("give {expected}")))?;
    }
    Ok(options)
}

/// Marks the options that the property `run_time_options` names.
pub(super) fn mark_run_time(options: &mut [OptionDescription], capabilities: &Capabilities) {
    let lists = capabilities.properties.iter().filter(|(name, _)| name == "run_time_options");
    for name in lists.flat_map(|(_, names)| names.split('|')) {
        let named = options.iter_mut().filter(|option| option.name == name);
        named.for_each(|option| option.affects_compiling = false);
    }
}

/// An option's value as the ABI's integer and real, or what it should have been.
pub(super) fn numbers(option: &OptionDescription) -> Result<(i64, f64), &'static str> {
    let text = &option.value;
    Ok(match option.kind {
        OptionKind::Bool => (text.parse::<bool>().or(Err("true or false"))?.into(), 0.0),
        OptionKind::Integer => (text.parse().or(Err("a whole number"))?, 0.0),
        OptionKind::Real => (0, text.parse().or(Err("a number"))?),
        OptionKind::Text => (0, 0.0),
    })
}

unsafe fn describe(raw: &TenonOption) -> OptionDescription {
    // SAFETY: the caller passes a valid option, whose texts are null or C strings.
    let [name, help, default, choices] = [raw.name, raw.help, raw.default_value, raw.choices]
        .map(|text| unsafe { wire::string(text) });
    let kind = match raw.option_type {
        abi::TENON_OPTION_BOOL => OptionKind::Bool,
        abi::TENON_OPTION_INTEGER => OptionKind::Integer,
        abi::TENON_OPTION_REAL => OptionKind::Real,
        _ => OptionKind::Text,
    };
    let choices = choices.split_terminator('|').map(String::from).collect();
    OptionDescription {
        name,
        kind,
        value: default.clone(),
        default,
        help,
        choices,
        affects_compiling: true,
    }
}
