//! What `tenon check` found, as JUnit's XML: a test case for each group of cases, and a skipped one
//! for each thing that was not tried.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use tenon_conformance::{Failure, Group, Report};

use super::conformance::{Replay, details};
use super::text::visible;

type Xml = Writer<Vec<u8>>;

pub fn encode(report: &Report, replay: Replay<'_>) -> io::Result<Vec<u8>> {
    let accepts_nothing = !report.passed() && report.failures.is_empty();
    let skipped = report.groups.iter().filter(|group| group.passed + group.failed == 0).count();
    let failed = report.groups.iter().filter(|group| group.failed > 0).count();
    let (tests, omitted) = (report.groups.len(), report.not_tried.len());
    let facts = [
        ("name", visible(&report.backend.id)),
        ("tests", (tests + omitted + usize::from(accepts_nothing)).to_string()),
        ("failures", (failed + usize::from(accepts_nothing)).to_string()),
        ("errors", "0".into()),
        ("skipped", (skipped + omitted).to_string()),
        ("time", format!("{:.3}", report.seconds)),
    ];
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suite = xml
        .create_element("testsuite")
        .with_attributes(facts.iter().map(|(key, value)| (*key, &**value)));
    suite.write_inner_content(|xml| {
        xml.create_element("properties").write_inner_content(|xml| properties(xml, report))?;
        for (index, group) in report.groups.iter().enumerate() {
            let failures = report.failures.iter().filter(|failure| failure.group == index);
            test_case(xml, group, &Vec::from_iter(failures), replay)?;
        }
        for omission in &report.not_tried {
            let group = omission.group.map(|index| report.groups[index].name() + ": ");
            let name = visible(&(group.unwrap_or_default() + &omission.what));
            let case = xml
                .create_element("testcase")
                .with_attributes([("classname", "not tried"), ("name", &name)]);
            case.write_inner_content(|xml| note(xml, "skipped", &omission.why))?;
        }
        if accepts_nothing {
            let case = xml
                .create_element("testcase")
                .with_attributes([("classname", "support"), ("name", "support")]);
            case.write_inner_content(|xml| note(xml, "failure", "no case has passed"))?;
        }
        Ok(())
    })?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

fn properties(xml: &mut Xml, report: &Report) -> io::Result<()> {
    let backend = &report.backend;
    let own = [
        ("version".to_string(), backend.version.clone()),
        ("seed".into(), report.seed.to_string()),
        ("arithmetic".into(), backend.arithmetic.to_string()),
        ("complete".into(), report.is_complete().to_string()),
    ];
    let cut_short = report.cut_short.clone().map(|reason| ("cut_short".into(), reason));
    for (name, value) in own.iter().chain(&cut_short).chain(&backend.properties) {
        let attributes = [("name", &*visible(name)), ("value", &*visible(value))];
        xml.create_element("property").with_attributes(attributes).write_empty()?;
    }
    Ok(())
}

fn test_case(
    xml: &mut Xml,
    group: &Group,
    failures: &[&Failure],
    replay: Replay<'_>,
) -> io::Result<()> {
    let (name, time) = (visible(&group.name()), format!("{:.3}", group.seconds));
    let attributes = [("classname", &*group.family), ("name", &name), ("time", &time)];
    let case = xml.create_element("testcase").with_attributes(attributes);
    match failures.first() {
        Some(failure) => case.write_inner_content(|xml| {
            let attributes =
                [("type", &*failure.fault.to_string()), ("message", &*visible(&failure.message))];
            let all = Vec::from_iter(failures.iter().map(|it| details(it, replay))).join("\n\n");
            let details = Vec::from_iter(all.lines().map(visible)).join("\n");
            let element = xml.create_element("failure").with_attributes(attributes);
            element.write_text_content(BytesText::new(&details)).map(drop)
        }),
        None if group.passed > 0 => case.write_empty(),
        None => {
            let otherwise = if group.skipped > 0 { "skipped by name" } else { "not reached" };
            let reason = group.refusal.as_deref().unwrap_or(otherwise);
            case.write_inner_content(|xml| note(xml, "skipped", reason))
        }
    }
    .map(drop)
}

fn note(xml: &mut Xml, element: &str, message: &str) -> io::Result<()> {
    xml.create_element(element)
        .with_attribute(("message", &*visible(message)))
        .write_empty()
        .map(drop)
}
