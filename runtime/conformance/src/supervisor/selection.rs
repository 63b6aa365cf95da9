//! The cases that the caller has asked for, and those that the caller has asked to skip.

use super::score::LIFECYCLE;
use crate::generate::{Catalogue, Cell, VARIANT};
use crate::recipe::{Elements, Recipe, Scenario};
use crate::{Error, Group, Result};

/// The cells that `only` names, each as `FAMILY[:TYPE]`, or all if it names none.
pub(super) fn cells(only: &[String], catalogue: &Catalogue) -> Result<Vec<Cell>> {
    if only.is_empty() {
        return Ok(catalogue.cells(|_| true));
    }
    let wanted = Vec::from_iter(only.iter().map(|text| text.split_once(':').unwrap_or((text, ""))));
    let matches = |&(family, elements): &(&str, &str), recipe: &Recipe| {
        family.eq_ignore_ascii_case(&recipe.family)
            && (elements.is_empty() || elements == recipe.elements.to_string())
    };
    let mut cells =
        catalogue.cells(|name| wanted.iter().any(|(family, _)| family.eq_ignore_ascii_case(name)));
    for (text, wish) in only.iter().zip(&wanted) {
        if !cells.iter().any(|cell| matches(wish, &cell.plainest)) {
            return Err(unknown(text, catalogue));
        }
    }
    cells.retain(|cell| wanted.iter().any(|wish| matches(wish, &cell.plainest)));
    Ok(cells)
}

/// The case that a user's `text` names. A choice that the case ignores is a typing error.
pub(super) fn named_case(text: &str, recipe: &Recipe, catalogue: &Catalogue) -> Result<Recipe> {
    let wrong = |why| Error::Selection(format!("`{text}` is not a case: {why}"));
    let case = catalogue.case(recipe).map_err(wrong)?;
    let is_used = |name: &str| name == VARIANT || case.choices.iter().any(|it| it.name == name);
    match recipe.choices.iter().find(|(name, value)| *value > 0 && !is_used(name)) {
        Some((name, value)) => Err(wrong(format!("it has no use for the choice `{name}={value}`"))),
        None => Ok(case.recipe),
    }
}

fn unknown(text: &str, catalogue: &Catalogue) -> Error {
    let families = Vec::from_iter(catalogue.family_names()).join(", ");
    let types = Vec::from_iter(Elements::all().map(|it| it.to_string())).join(", ");
    Error::Selection(format!(
        "there are no cases of `{text}`; the families are {families}; the types are {types}"
    ))
}

#[derive(Default)]
pub(super) struct Skips {
    /// The first words of groups' names.
    groups: Vec<String>,
    cases: Vec<Recipe>,
}

/// Whether `name` is `start`, or begins with its words.
fn begins_with(name: &str, start: &str) -> bool {
    format!("{name} ").to_lowercase().starts_with(&format!("{start} ").to_lowercase())
}

impl Skips {
    /// A name that matches nothing is an error, since it would hide a typing error.
    pub fn new(names: &[String], catalogue: &Catalogue) -> Result<Self> {
        let mut skips = Self::default();
        for text in names {
            match text.parse::<Recipe>() {
                Ok(recipe)
                    if !recipe.choices.is_empty() || recipe.scenario != Scenario::Guarded =>
                {
                    skips.cases.push(named_case(text, &recipe, catalogue)?);
                }
                Err(why) if text.contains('=') => return Err(Error::Selection(why)),
                _ if is_a_group(text, catalogue) => skips.groups.push(text.clone()),
                _ => {
                    for part in text.split(',') {
                        let start = part.replacen(':', " ", 2);
                        if !is_a_group(&start, catalogue) {
                            return Err(unknown(part, catalogue));
                        }
                        skips.groups.push(start);
                    }
                }
            }
        }
        Ok(skips)
    }

    pub fn has_group(&self, group: &Group) -> bool {
        self.groups.iter().any(|start| begins_with(&group.name(), start))
    }

    /// The case on whose account `recipe` is skipped, if it is.
    pub fn cover(&self, recipe: &Recipe) -> Option<&Recipe> {
        self.cases.iter().find(|skipped| recipe.includes(skipped))
    }
}

fn is_a_group(start: &str, catalogue: &Catalogue) -> bool {
    let cells = catalogue.cells(|family| begins_with(start, family));
    let cells = cells.iter().map(|Cell { plainest, variant, .. }| {
        format!("{} {} {variant}", plainest.family, plainest.elements)
    });
    let scenarios = Scenario::LIFECYCLE.map(|scenario| format!("{LIFECYCLE} {}", scenario.name()));
    cells.chain(scenarios).any(|name| begins_with(&name, start))
}
