//! The results of tests as JUnit XML: a suite for each file.

use std::io;
use std::path::Path;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{FileReport, report};
use crate::output::sanitize;

type Xml = Writer<Vec<u8>>;

pub(super) fn write(path: &Path, files: &[FileReport]) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| files.iter().try_for_each(|file| write_suite(xml, file)))?;
    std::fs::write(path, xml.into_inner())
}

/// XML has no way to write these characters.
fn legal(text: &str) -> String {
    sanitize(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn write_suite(xml: &mut Xml, file: &FileReport) -> io::Result<()> {
    let name = legal(&file.file.to_string_lossy());
    let tests = &file.report.tests;
    let errors = usize::from(!file.diagnostics.is_empty());
    let failures = tests.iter().filter(|test| !test.problems.is_empty()).count();
    let counts = [("tests", tests.len() + errors), ("failures", failures), ("errors", errors)]
        .map(|(key, count)| (key, count.to_string()));
    let suite = xml.create_element("testsuite").with_attribute(("name", &*name));
    suite.with_attributes(counts.iter().map(|(key, count)| (*key, &**count))).write_inner_content(|xml| {
        for test in tests {
            let title = legal(&test.name);
            let seconds = format!("{:.3}", test.ms / 1000.0);
            let case = xml.create_element("testcase").with_attributes([
                ("name", &*title),
                ("classname", &*name),
                ("time", &*seconds),
            ]);
            match test.problems.first() {
                None => case.write_empty()?,
                Some(first) => case.write_inner_content(|xml| {
                    write_fault(xml, "failure", &first.message, &report::failure(file, test))
                })?,
            };
        }
        if let Some(first) = file.diagnostics.first() {
            let all = Vec::from_iter(file.diagnostics.iter().map(|located| located.diagnostic.to_string()));
            let case = xml.create_element("testcase").with_attributes([("name", &*name), ("classname", &*name)]);
            case.write_inner_content(|xml| write_fault(xml, "error", &first.diagnostic.message, &all.join("\n")))?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_fault(xml: &mut Xml, kind: &str, message: &str, text: &str) -> io::Result<()> {
    xml.create_element(kind)
        .with_attribute(("message", &*legal(message)))
        .write_text_content(BytesText::new(&legal(text)))?;
    Ok(())
}
