//! A script whose top level has run, and the form in which it leaves the loader's process and is cached.

use stepbox_core::recording::TopLevel;

use super::snapshot::Snapshot;

const MAGIC: &[u8] = b"snapshot";

/// A script whose top level has run.
#[derive(Debug)]
pub struct LoadedScript {
    /// The JSON of a [`crate::Description`].
    pub description: String,
    pub(super) snapshot: Snapshot,
    pub(super) top_level: TopLevel,
}

impl LoadedScript {
    /// The size of its snapshot.
    pub fn size(&self) -> u64 {
        self.snapshot.size()
    }

    /// The top level's seed and time, the number of pages, and then the description and each patch after its length. Numbers
    /// are little-endian.
    pub fn to_bytes(&self) -> Vec<u8> {
        let TopLevel { seed, time } = self.top_level;
        let mut bytes = [MAGIC, &seed, &time.to_le_bytes(), &self.snapshot.pages.to_le_bytes()].concat();
        for part in [self.description.as_bytes()].into_iter().chain(self.snapshot.patches.iter().map(Vec::as_slice)) {
            bytes.extend((part.len() as u32).to_le_bytes());
            bytes.extend(part);
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (seed, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let top_level = TopLevel { seed: *seed, time: u64::from_le_bytes(*time) };
        let (pages, mut rest) = rest.split_first_chunk()?;
        let mut parts = Vec::new();
        while let Some((length, tail)) = rest.split_first_chunk() {
            let (part, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            parts.push(part.to_vec());
            rest = tail;
        }
        let mut parts = parts.into_iter();
        let description = String::from_utf8(parts.next()?).ok()?;
        Some(Self {
            description,
            top_level,
            snapshot: Snapshot { pages: u32::from_le_bytes(*pages), patches: parts.collect() },
        })
    }
}
