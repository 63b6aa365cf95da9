//! What `tenon check` found, as text and as JSON.

use std::collections::BTreeMap;

use anyhow::Result;
use comfy_table::{CellAlignment, presets};
use serde_json::Value;
use tenon_conformance::{Failure, Group, Omission, Report};

use super::table::Table;
use super::text::{counted, visible, visible_lines};

/// Makes the command that replays a case.
pub type Replay<'a> = &'a dyn Fn(&str) -> String;

pub fn json(report: &Report, replay: Replay<'_>) -> Result<Value> {
    let mut value = serde_json::to_value(report)?;
    value["backend"]["properties"] = Value::from_iter(report.backend.properties.clone());
    value["passed"] = report.passed().into();
    value["passed_cases"] = report.passed_cases().into();
    value["failed_cases"] = report.failed_cases().into();
    value["complete"] = report.is_complete().into();
    for (index, failure) in report.failures.iter().enumerate() {
        value["failures"][index]["replay"] = failure.case.as_deref().map(replay).into();
    }
    Ok(value)
}

pub fn text(report: &Report, replay: Replay<'_>) -> String {
    let backend = &report.backend;
    let mut head = Table::without_header();
    head.row([&"Backend", &format!("{} {}", backend.id, backend.version)]);
    head.row([&"Arithmetic", &backend.arithmetic]);
    backend.properties.iter().for_each(|(name, value)| head.row([name, value]));

    let (lifecycle, layers): (Vec<_>, Vec<_>) =
        report.groups.iter().partition(|group| group.data_type.is_empty());
    let mut sections = vec![head.to_string()];
    sections.extend(matrix(&layers));
    sections.extend(refused(&layers));
    sections.extend(scenarios(&lifecycle));
    sections.extend(not_tried(report));
    for failure in &report.failures {
        let title = format!("FAILED {}: {}", report.groups[failure.group].name(), failure.fault);
        let details =
            details(failure, replay).lines().map(|line| format!("  {line}\n")).collect::<String>();
        sections.push(visible_lines(&format!("{title}\n{details}")) + "\n");
    }
    sections.extend(repeats(report));
    let incomplete = match &report.cut_short {
        Some(why) => format!("INCOMPLETE: stopped early, since {why}\n"),
        None if report.is_complete() => String::new(),
        None => "INCOMPLETE: some cases are skipped\n".into(),
    };
    sections.push(format!(
        "{} passed and {} failed in {:.1} s, with seed {}\n{incomplete}",
        counted(report.passed_cases(), "case"),
        report.failed_cases(),
        report.seconds,
        report.seed,
    ));
    sections.join("\n")
}

/// Each omission with the groups that have it, and then the families of which nothing was reached.
fn not_tried(report: &Report) -> Option<String> {
    let mut omissions = Vec::<(String, Vec<&Group>)>::new();
    for Omission { group, what, why, .. } in &report.not_tried {
        let (text, group) = (format!("{what}: {why}"), group.map(|index| &report.groups[index]));
        match omissions.iter_mut().find(|(known, _)| *known == text) {
            Some((_, groups)) => groups.extend(group),
            None => omissions.push((text, Vec::from_iter(group))),
        }
    }
    let untouched = report.groups.iter().filter(|group| group.not_reached > 0 && !was_run(group));
    let untouched = Vec::from_iter(untouched);
    omissions.extend((!untouched.is_empty()).then(|| ("not reached".into(), untouched)));
    let line = |(text, groups): &(String, Vec<&Group>)| match groups.len() {
        0 => text.clone(),
        1..=3 => {
            format!("{}: {text}", Vec::from_iter(groups.iter().map(|it| it.name())).join(", "))
        }
        count => {
            let families = distinct(groups.iter().map(|group| &group.family)).join(", ");
            format!("{count} groups of {families}: {text}")
        }
    };
    let lines = String::from_iter(omissions.iter().map(|it| format!("  {}\n", visible(&line(it)))));
    (!lines.is_empty()).then(|| format!("Not tried\n{lines}"))
}

/// The groups with more failures than are reported.
fn repeats(report: &Report) -> Option<String> {
    let mut table =
        Table::new(["Failed", "Passed", "Group with failures that are not shown"]).numbers([0, 1]);
    for (index, group) in report.groups.iter().enumerate() {
        if group.failed > report.failures.iter().filter(|failure| failure.group == index).count() {
            table.row([&group.failed, &group.passed, &group.name()]);
        }
    }
    table.unless_empty()
}

pub fn details(failure: &Failure, replay: Replay<'_>) -> String {
    let mut lines = vec![failure.message.clone()];
    if failure.reproduced == Some(false) {
        lines.push("it did not fail again in a new process: look for a race, or damage from an earlier case".into());
    }
    lines.extend(failure.layers.iter().cloned());
    lines.extend(failure.case.as_deref().map(replay));
    lines.join("\n")
}

fn was_run(group: &Group) -> bool {
    group.passed + group.failed > 0
}

/// Each item once, where it first occurs.
fn distinct<'a>(items: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut distinct = Vec::new();
    for item in items {
        if !distinct.contains(&item.as_str()) {
            distinct.push(item.as_str());
        }
    }
    distinct
}

/// The cases that passed, by family and data type.
fn matrix(groups: &[&Group]) -> Option<String> {
    let run = || groups.iter().filter(|group| was_run(group));
    let (rows, columns) =
        (distinct(run().map(|it| &it.family)), distinct(run().map(|it| &it.data_type)));
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(["Passed".into()].into_iter().chain(columns.iter().map(|name| short(name))));
    for &family in &rows {
        let cell = |&data_type: &&str| {
            let is_here = |group: &&&Group| group.family == family && group.data_type == data_type;
            cell(&Vec::from_iter(groups.iter().filter(is_here).copied()))
        };
        table.add_row([family.into()].into_iter().chain(columns.iter().map(cell)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 1));
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let legend = "* only some functions or forms   - refused   ? not all tried   q quantized";
    (!rows.is_empty()).then(|| format!("{}\n{legend}\n", table.trim_fmt()))
}

/// Such as `f32` and `qu8`, so that twenty columns fit.
fn short(data_type: &str) -> String {
    data_type.replace("float", "f").replace("uint", "u").replace("int", "i") + " "
}

fn cell(groups: &[&Group]) -> String {
    let is_partial = groups.iter().any(|group| group.refusal.is_some());
    let is_left = groups.iter().any(|group| group.skipped + group.not_reached > 0);
    match groups.iter().map(|group| group.passed).sum() {
        _ if groups.iter().any(|group| group.failed > 0) => "FAIL ".into(),
        0 if is_left => "? ".into(),
        0 => if is_partial { "- " } else { "" }.into(),
        passed if is_left => format!("{passed}?"),
        passed => format!("{passed}{}", if is_partial { "*" } else { " " }),
    }
}

/// The families of which the backend takes nothing, by its reason.
fn refused(groups: &[&Group]) -> Option<String> {
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for family in distinct(groups.iter().map(|group| &group.family)) {
        let mut own = groups.iter().filter(|group| group.family == family);
        let reason = own.clone().find_map(|group| group.refusal.as_deref());
        if let Some(reason) = reason.filter(|_| !own.any(|group| was_run(group))) {
            by_reason.entry(visible(&reason.replace(family, "…"))).or_default().push(family);
        }
    }
    let lines =
        by_reason.iter().map(|(reason, families)| format!("  {}: {reason}\n", families.join(", ")));
    (!by_reason.is_empty()).then(|| format!("Refused\n{}", String::from_iter(lines)))
}

fn scenarios(groups: &[&Group]) -> Option<String> {
    let mut table = Table::new(["Lifecycle", "Result"]);
    for group in groups {
        let result = match &group.refusal {
            _ if group.failed > 0 => "FAIL".into(),
            Some(reason) => format!("not tried: {reason}"),
            None if group.passed == 0 && group.skipped > 0 => "skipped".into(),
            None if group.passed == 0 => "not reached".into(),
            None => format!("{} passed", group.passed),
        };
        table.row([&group.variant, &result]);
    }
    table.unless_empty()
}
