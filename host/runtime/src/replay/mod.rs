//! Making a recorded attempt again.

pub(crate) mod replayer;
pub(crate) mod report;
