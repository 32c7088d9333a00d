//! Lays JSON objects out as a table, for people.

use serde_json::Value;

/// A value as a cell of a table.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            text.parse::<jiff::Timestamp>().map_or_else(|_| text.clone(), |time| format!("{time:.0}"))
        }
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// A row for each item, and a column for each field.
pub(crate) fn table(items: &[Value], fields: &[&str]) -> String {
    if items.is_empty() {
        return "There are none.".into();
    }
    let mut rows = vec![fields.iter().map(|field| field.trim_end_matches("At").to_uppercase()).collect::<Vec<_>>()];
    rows.extend(items.iter().map(|item| fields.iter().map(|field| cell(&item[field])).collect()));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..fields.len()).map(width).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
