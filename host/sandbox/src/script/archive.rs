//! A script's files, and the tar archive in which they are uploaded and stored.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path};

use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::text::quote;

use crate::binary::invalid_component;

const MAX_FILES: usize = 20_000;
const MAX_PATH_BYTES: usize = 1024;
/// The last file of a stored archive. It holds the digest of the engine, so that the script's own digest covers that too.
const ENGINE_FILE: &str = ".stepbox-engine";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Language {
    /// TypeScript too.
    JavaScript,
    Python,
}

impl Language {
    pub const ALL: [Self; 2] = [Self::JavaScript, Self::Python];

    pub fn of_file(path: impl AsRef<Path>) -> Option<Self> {
        match path.as_ref().extension()?.to_str()? {
            "js" | "mjs" | "ts" | "mts" => Some(Self::JavaScript),
            "py" => Some(Self::Python),
            _ => None,
        }
    }

    /// The stem of its engine's file.
    pub fn name(self) -> &'static str {
        match self {
            Self::JavaScript => "javascript",
            Self::Python => "python",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Script {
    pub language: Language,
    /// The file whose functions are the script's.
    pub entry: String,
    /// By relative path, the entry included.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The digest of the engine that it runs on, once a host has chosen one.
    pub engine: Option<String>,
}

impl Script {
    /// `None` unless `entry` has the extension of a script.
    pub fn of_one_file(entry: &str, source: Vec<u8>) -> Option<Self> {
        let language = Language::of_file(entry)?;
        Some(Self { language, entry: entry.into(), files: [(entry.into(), source)].into(), engine: None })
    }

    /// Whether `bytes` begin as a tar archive does.
    pub fn is_archive(bytes: &[u8]) -> bool {
        !bytes.starts_with(b"\0asm") && matches!(bytes.get(257..263), Some(b"ustar\0" | b"ustar "))
    }

    /// The first file is the entry.
    pub fn from_archive(bytes: &[u8]) -> Result<Self, Diagnostic> {
        let help = "make it with `tar cf - SCRIPT OTHER-FILES`, or use `stepbox upload`";
        let refuse = |why: String| invalid_component(format!("the archive cannot be used: {why}"), help);
        let files = read_files(bytes).map_err(|why| refuse(why.to_string()))?;
        let Some((entry, _)) = files.first() else { return Err(refuse("it has no file".into())) };
        let Some(language) = Language::of_file(entry) else {
            return Err(refuse(format!("its first file, {}, is not a `.js`, `.ts` or `.py`", quote(entry))));
        };
        let entry = entry.clone();
        if language == Language::Python && entry.contains('/') {
            return Err(refuse(format!("a Python script must be at its top, and {} is in a folder", quote(&entry))));
        }
        let mut files: BTreeMap<_, _> = files.into_iter().collect();
        let engine = files.remove(ENGINE_FILE).map(|digest| String::from_utf8_lossy(&digest).into());
        Ok(Self { language, entry, files, engine })
    }

    /// The same files always give the same bytes.
    pub fn to_archive(&self) -> Result<Vec<u8>, Diagnostic> {
        self.write_files().map_err(|why| invalid_component(format!("it cannot be archived: {why}"), "rename the file"))
    }

    fn write_files(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        let mut append = |path: &str, contents: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, path, contents)
        };
        let (entry, others): (Vec<_>, Vec<_>) = self.files.iter().partition(|(path, _)| **path == self.entry);
        for (path, contents) in entry.into_iter().chain(others) {
            append(path, contents)?;
        }
        if let Some(digest) = &self.engine {
            append(ENGINE_FILE, digest.as_bytes())?;
        }
        archive.into_inner()
    }
}

fn read_files(bytes: &[u8]) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(bytes).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        let path = relative_path(&entry.path()?)?;
        if !kind.is_file() {
            return Err(io::Error::other(format!("{} is not a regular file", quote(&path))));
        }
        if files.len() == MAX_FILES {
            return Err(io::Error::other(format!("it has more than {MAX_FILES} files")));
        }
        let mut contents = Vec::new();
        if entry.read_to_end(&mut contents)? as u64 != entry.size() {
            return Err(io::Error::other(format!("it ends within {}", quote(&path))));
        }
        // macOS puts a file's attributes before it, under such a name.
        if !path.rsplit('/').next().is_some_and(|name| name.starts_with("._")) {
            files.push((path, contents));
        }
    }
    Ok(files)
}

fn relative_path(path: &Path) -> io::Result<String> {
    let name = |part| match part {
        Component::Normal(name) => name.to_str(),
        _ => None,
    };
    let names: Option<Vec<&str>> = path.components().filter(|part| *part != Component::CurDir).map(name).collect();
    match names.map(|names| names.join("/")) {
        Some(joined) if (1..=MAX_PATH_BYTES).contains(&joined.len()) => Ok(joined),
        _ => Err(io::Error::other(format!(
            "{} is not a relative path without `..`, in UTF-8 and of up to {MAX_PATH_BYTES} bytes",
            quote(&path.to_string_lossy())
        ))),
    }
}
