//! `--watch`: does a command again whenever one of its files is saved.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::output::{Exit, Output, Result, note};
use crate::signals::stop_signal;

/// Looking at names, and not at open files, also sees editors that save by renaming.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// `command` adds the files that it reads to those that it is given.
pub(crate) async fn repeat(output: Output, command: impl AsyncFn(&mut Watched) -> Result<Exit>) -> Result<Exit> {
    // One listener for all rounds, so that a signal during a run also ends the watching.
    let mut stop = tokio::spawn(stop_signal());
    loop {
        let mut files = Watched::default();
        if let Err(refusal) = command(&mut files).await {
            output.refuse(&refusal);
        }
        note("Watching for changes. Ctrl-C ends this.");
        tokio::select! {
            biased;
            _ = &mut stop => return Ok(Exit::Success),
            () = files.changed() => {}
        }
    }
}

/// Files, each as it was before it was first read.
#[derive(Default)]
pub(crate) struct Watched {
    versions: BTreeMap<PathBuf, Option<Version>>,
}

type Version = (SystemTime, u64, u64);

fn version_of(file: &Path) -> Option<Version> {
    let metadata = file.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len(), metadata.ino()))
}

impl Watched {
    pub(crate) fn add(&mut self, file: &Path) {
        self.versions.entry(file.into()).or_insert_with(|| version_of(file));
    }

    async fn changed(&self) {
        while self.versions.iter().all(|(file, version)| version_of(file) == *version) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        // An editor may be between emptying a file and writing it.
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
