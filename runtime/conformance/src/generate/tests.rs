//! Keeps the suite from falling behind the vocabulary.

use std::collections::BTreeSet;

use tenon::graph::Op;
use tenon::graph::schema::Value;
use tenon::{DataType, LoadOptions, Runtime};

use super::{Case, Catalogue, KNOWN};
use crate::recipe::{Elements, Recipe};
use crate::{Arithmetic, Tolerance};

/// What the case's first layer shows: each attribute as set or not, and the value of each choice.
fn facts(case: &Case) -> Vec<String> {
    let op = &case.graph.layers()[0].op;
    let (kind, set) = (op.name(), op.attributes());
    let mut facts = vec![kind.to_string()];
    for schema in op.schema().attributes {
        let given = set.iter().find(|attribute| attribute.key == schema.key);
        facts.extend(given.map(|_| format!("{kind}.{}", schema.name)));
        let value = given.map_or_else(schema.default, |attribute| attribute.value.clone());
        if let (Some(_), Value::Ints(code)) = (schema.choices, value) {
            facts.push(format!("{kind}.{}={}", schema.name, code[0]));
        }
    }
    facts
}

#[test]
fn every_kind_attribute_and_value_has_a_case() {
    let mut missing = BTreeSet::new();
    // A custom layer's cases are its vendor's.
    for layer in Op::SCHEMAS.iter().filter(|layer| layer.name != "Custom") {
        missing.insert(layer.name.to_string());
        for attribute in layer.attributes {
            let name = format!("{}.{}", layer.name, attribute.name);
            let choices = attribute.choices.iter().flat_map(|choices| choices.values);
            missing.extend(choices.map(|choice| format!("{name}={}", choice.code)));
            missing.insert(name);
        }
    }
    let catalogue = Catalogue::new(Vec::new());
    for cell in catalogue.cells(|family| family.starts_with(char::is_uppercase)) {
        let kind = &cell.plainest.family;
        for seed in 0..cell.cases as u64 {
            if !missing.iter().any(|fact| fact.split('.').next() == Some(kind)) {
                break;
            }
            if let Ok(case) = catalogue.random_case(&cell.plainest, seed, 1.0) {
                facts(&case).iter().for_each(|fact| _ = missing.remove(fact));
            }
        }
    }
    assert!(missing.is_empty(), "no case has {missing:?}");
}

#[test]
fn every_data_type_has_cells() {
    let cells = Catalogue::new(Vec::new()).cells(|family| family == "Cast");
    for &data_type in DataType::ALL {
        let is_of_type = |cell: &&super::Cell| cell.plainest.elements == Elements::plain(data_type);
        assert_eq!(cells.iter().filter(is_of_type).count(), DataType::ALL.len(), "{data_type}");
    }
}

#[test]
fn a_recipe_makes_its_case_again() {
    let catalogue = Catalogue::new(Vec::new());
    let mut made = 0;
    for (seed, cell) in (0..).zip(catalogue.cells(|family| family == "chains")) {
        let Ok(case) = catalogue.random_case(&cell.plainest, seed, 0.6) else { continue };
        let recipe: Recipe = case.recipe.to_string().parse().unwrap();
        let again = catalogue.case(&recipe).unwrap();
        assert_eq!((again.describe(), again.inputs(1)), (case.describe(), case.inputs(1)));
        assert_eq!(again.recipe, case.recipe);
        made += 1;
    }
    assert!(made > 20, "only {made} cases were made");
}

#[test]
fn the_reference_gives_the_worked_answers() {
    let runtime = Runtime::builder().default_paths(false).build().unwrap();
    let catalogue = Catalogue::new(Vec::new());
    for cell in catalogue.cells(|family| family == KNOWN) {
        let case = catalogue.case(&cell.plainest).unwrap();
        let options = LoadOptions::new().backends(["CpuRef"]);
        let (network, inputs) = (runtime.load_with(case.graph.clone(), &options), case.inputs(0));
        let found = network.unwrap().run(&Vec::from_iter(inputs.iter().map(|x| x.view()))).unwrap();
        let tolerance =
            Tolerance::new(&case.graph, &case.graph.layers()[0], 0, Arithmetic::default());
        let comparison = tolerance.compare(&case.answers.unwrap()[0].view(), &found[0].view());
        assert_eq!(comparison.worst, None, "{}", cell.variant);
    }
}
