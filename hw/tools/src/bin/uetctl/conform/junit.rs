//! The results as JUnit XML, with a test suite for each profile.

use std::fs::File;
use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::report::{Record, count};
use super::verdict::Stop;

type Xml = Writer<Vec<u8>>;

/// XML cannot hold most control characters, even escaped.
fn allowed(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// `error` is what ended the run early. It is a test of its own, so that the file shows no success.
pub fn write(mut file: File, records: &[Record], error: Option<&anyhow::Error>) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| {
            (records.chunk_by(|a, b| a.case.profile == b.case.profile))
                .try_for_each(|records| write_suite(xml, records))?;
            error.map_or(Ok(()), |error| write_error(xml, error))
        })?;
    file.write_all(&xml.into_inner())
}

fn write_suite(xml: &mut Xml, records: &[Record]) -> io::Result<()> {
    xml.create_element("testsuite")
        .with_attribute(("name", records[0].case.profile.name()))
        .with_attribute(("tests", &*records.len().to_string()))
        .with_attribute(("failures", &*count(records, "failed").to_string()))
        .with_attribute(("skipped", &*count(records, "skipped").to_string()))
        .write_inner_content(|xml| records.iter().try_for_each(|it| write_case(xml, it)))
        .map(drop)
}

fn write_case(xml: &mut Xml, record: &Record) -> io::Result<()> {
    let case = (xml.create_element("testcase"))
        .with_attribute(("classname", record.case.profile.name()))
        .with_attribute(("name", &*record.case.name))
        .with_attribute(("time", &*format!("{:.3}", record.elapsed.as_secs_f64())));
    let Some(stop) = &record.stop else {
        return case.write_empty().map(drop);
    };
    let (message, details) = (stop.to_string(), allowed(&record.details().join("\n")));
    case.write_inner_content(|xml| {
        let with_message = ("message", &*message);
        let element = match stop {
            Stop::Failed(_) => xml.create_element("failure").with_attribute(with_message),
            Stop::Skipped(_) => xml.create_element("skipped").with_attribute(with_message),
            Stop::Disputed(_) => xml.create_element("system-out"),
        };
        element
            .write_text_content(BytesText::new(&details))
            .map(drop)
    })
    .map(drop)
}

fn write_error(xml: &mut Xml, error: &anyhow::Error) -> io::Result<()> {
    let message = allowed(&format!("{error:#}"));
    let error = |xml: &mut Xml| {
        let element = xml.create_element("error");
        (element.with_attribute(("message", &*message)).write_empty()).map(drop)
    };
    let case = |xml: &mut Xml| {
        let element = (xml.create_element("testcase")).with_attribute(("name", "the run ends"));
        element.write_inner_content(error).map(drop)
    };
    xml.create_element("testsuite")
        .with_attributes([("name", "uetctl conform"), ("tests", "1"), ("errors", "1")])
        .write_inner_content(case)
        .map(drop)
}
