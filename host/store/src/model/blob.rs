//! What the journal knows of blobs. Their bytes are objects, outside it.
//!
//! A **copy** of a blob begins as a **draft**, whose row is committed before its first object is written. So whatever a
//! crash leaves can be found. Publishing gives it its digest and a first **hold**. With its last hold it is
//! **discarded**: nothing finds it any more, and its objects and then its row are deleted. No two copies share an
//! object, so deleting one can never race with storing the same bytes again.

use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::json::Digest;

use super::id::RunId;

/// What a copy takes besides its bytes: a folder, the end of its last block on disk, and its rows.
pub(crate) const BLOB_OVERHEAD: i64 = 8 << 10;
/// How long a draft, an upload or an attempt's blob is kept if nothing more is heard of it.
pub(crate) const UNUSED_BLOBS_STAY: Duration = Duration::from_secs(86_400);

/// Names one copy of a blob among its tenant's. It is random.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopyId(pub i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredBlob {
    pub copy: CopyId,
    pub size: u64,
}

/// What keeps a blob from being discarded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// Until the run is deleted.
    Run(RunId),
    /// For a day. It ends earlier when a run comes to hold the blob, unless that has been uploaded again meanwhile: the
    /// other uploader may still want it.
    Upload,
    /// Until the last cache entry that names it has expired.
    Cache,
    /// The attempts of one driver of a run, by a random number. It holds until that driver ends, until its host's lease
    /// does, or for a day.
    Attempts(u64),
}

impl Holder {
    /// As it is stored.
    pub(crate) fn number(self) -> i64 {
        match self {
            Self::Run(id) => id.0,
            Self::Upload => 0,
            Self::Cache => -1,
            Self::Attempts(number) => -2 - (number % (1 << 62)) as i64,
        }
    }

    pub(crate) fn ends_with_lease(self) -> bool {
        matches!(self, Self::Attempts(_))
    }
}

/// A hold that a commit adds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BlobHold {
    pub holder: Holder,
    pub digest: Digest,
    /// A later time that the holder has already stays.
    pub expires: Option<Timestamp>,
}
