//! Reads one thing that a command names: a text, a component, a policy or an input.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use stepbox::{Diagnostic, Policy};
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::document::MAX_BYTES;
use stepbox_core::json::Json;
use stepbox_sandbox::Language;

use crate::output::{Refusal, Result};
use crate::scripts::{self, Sources};
use crate::watch::Watched;
use crate::{disk, oci};

/// No policy allows a larger component or input.
pub(super) const MAX_FILE: u64 = 512 << 20;

/// The tenant of local commands that are given no policy.
pub(crate) const LOCAL_TENANT: &str = "local";

/// Something that was read from disk, or the diagnostic that says why it could not be.
pub(super) type ReadResult<T> = std::result::Result<T, Diagnostic>;

/// Reads up to one byte more than `limit`, so that the caller can tell that the file is too large.
fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unreadable(code: Code, path: &Path, why: impl Display, help: &str) -> Diagnostic {
    diagnostic(code, disk::unreadable(path, why), help)
}

pub(crate) fn read_text(path: &Path) -> ReadResult<String> {
    let bytes =
        read_limited(path, MAX_BYTES as u64).map_err(|why| unreadable(Code::Syntax, path, why, "check the path"))?;
    if bytes.len() > MAX_BYTES {
        let why = format!("it is larger than the limit of {MAX_BYTES} bytes");
        return Err(unreadable(Code::Syntax, path, why, "move data into the run's input or a component"));
    }
    String::from_utf8(bytes)
        .map_err(|why| unreadable(Code::Syntax, path, format!("it is not UTF-8 ({why})"), "save it as UTF-8"))
}

/// A script is read as the archive of all its files.
pub(crate) fn read_component(path: &Path, limit: Option<u64>, seen: &mut Watched) -> ReadResult<Vec<u8>> {
    let limit = limit.unwrap_or(MAX_FILE);
    if let Some(url) = path.to_str().filter(|text| text.starts_with(oci::SCHEME)) {
        return oci::read_unpinned(url, limit);
    }
    let read = |path: &Path| read_code(path, limit);
    seen.add(path);
    match Language::of_file(path) {
        Some(language) => scripts::gather(path, language, Sources { read: &read, seen }),
        None => read(path),
    }
}

fn read_code(path: &Path, limit: u64) -> ReadResult<Vec<u8>> {
    let bytes = read_limited(path, limit).map_err(|why| {
        let advice =
            if Language::of_file(path).is_some() { "check the path" } else { "build it first, or check the path" };
        unreadable(Code::InvalidComponent, path, why, &format!("{advice}; in a flow it starts at the flow's folder"))
    })?;
    if bytes.len() as u64 > limit {
        let why = format!("it is larger than {limit} bytes");
        return Err(unreadable(Code::InvalidComponent, path, why, "raise `limits.component` in the tenant's policy"));
    }
    Ok(bytes)
}

pub(crate) fn read_policy(path: &Path) -> Result<Policy> {
    let text = read_text(path)?;
    Policy::from_file(path).map_err(|why| Refusal::from(why).in_file(path, &text))
}

/// A tenant's name and its policy.
pub(crate) struct TenantPolicy {
    pub name: String,
    pub policy: Policy,
}

impl TenantPolicy {
    /// The tenant is named after its policy's file. Without a file it is the local tenant.
    pub(crate) fn read(path: Option<&Path>) -> Result<Self> {
        match path {
            Some(path) => Ok(Self { name: stem(path), policy: read_policy(path)? }),
            None => Ok(Self { name: LOCAL_TENANT.into(), policy: Policy::local() }),
        }
    }
}

pub(crate) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// Reads an argument of the form `JSON`, `@FILE` or `@-`.
pub(crate) fn read_json(argument: &str) -> Result<Json> {
    let cannot_read = |why: io::Error| format!("`{argument}` cannot be read: {why}");
    let text = match argument.strip_prefix('@') {
        Some("-") => io::read_to_string(io::stdin().take(MAX_FILE)).map_err(cannot_read)?,
        Some(path) => File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE))).map_err(cannot_read)?,
        None => argument.into(),
    };
    let help = "keys and text need double quotes, as in '{\"sku\": \"tea\"}'; `@FILE` reads a file";
    let value = stepbox_core::document::source(&text)
        .parse::<Json>()
        .map_err(|why| diagnostic(Code::Syntax, format!("the input is not JSON: {why}"), help))?;
    Ok(value)
}
