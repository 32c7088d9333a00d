//! Labels: names and values by which runs are found.

use std::collections::BTreeMap;

use crate::text::{NAME_RULE, is_name, quote};

pub const MAX_LABELS: usize = 32;
const MAX_VALUE_BYTES: usize = 256;

pub type Labels = BTreeMap<String, String>;

/// Says why a run cannot have this label, if it cannot.
pub fn check(name: &str, value: &str) -> Result<(), String> {
    if !is_name(name) {
        return Err(format!("{} cannot name a label: {NAME_RULE}", quote(name)));
    }
    if value.len() > MAX_VALUE_BYTES || value.contains(char::is_control) {
        return Err(format!(
            "label `{name}` cannot be {}: a value has up to {MAX_VALUE_BYTES} bytes, and no control characters",
            quote(value)
        ));
    }
    Ok(())
}

/// Reads `NAME=VALUE`.
pub fn parse(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once('=').ok_or_else(|| format!("{} is not a label: write `NAME=VALUE`", quote(text)))?;
    check(name, value)?;
    Ok((name.into(), value.into()))
}

/// What a store finds runs by: one of their labels, or a fact that the host looks for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(String);

/// The host's own tags begin with a dot, which no label's name does.
impl Tag {
    pub fn label(name: &str, value: &str) -> Self {
        Self(format!("{name}={value}"))
    }

    /// The run waits for `flow` to be unpaused.
    pub fn paused(flow: &str) -> Self {
        Self(format!(".paused={flow}"))
    }

    /// The run has taken some version of a plug-in. `path` is `NAME/OWNER`.
    pub fn used_plugin(path: &str) -> Self {
        Self(format!(".used={path}"))
    }

    /// One of the run's attempts at a plug-in has failed.
    pub fn failed_plugin(path: &str) -> Self {
        Self(format!(".failed={path}"))
    }

    /// The run was stored unfinished with this version of a plug-in.
    pub fn pinned_plugin(path: &str, version: u32) -> Self {
        Self(format!(".pinned={path}/{version}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
