//! Writes the body of an answer to a file, or to standard output.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use axum::body::Body;
use futures_util::TryStreamExt;

use crate::disk::{self, Readers, unwritable};
use crate::output::{Output, Result};

pub(crate) async fn print(body: Body) -> Result<()> {
    copy(body, &mut io::stdout()).await?;
    Ok(())
}

/// A regular file is replaced only once all has come. A link, a pipe or a device such as `/dev/stdout` is written to.
pub(crate) async fn save(body: Body, file: &Path, output: Output) -> Result<()> {
    let is_special = file.symlink_metadata().is_ok_and(|metadata| !metadata.is_file());
    let size = if is_special {
        copy(body, &mut File::create(file).map_err(|why| unwritable(file, why))?).await?
    } else {
        let mut draft = disk::draft_of(file, Readers::ByUmask).map_err(|why| unwritable(file, why))?;
        let size = copy(body, &mut draft).await?;
        draft.persist(file).map_err(|why| unwritable(file, why.error))?;
        size
    };
    output.file_written(file, size);
    Ok(())
}

/// Returns the size.
async fn copy(body: Body, to: &mut impl Write) -> Result<usize> {
    let mut chunks = body.into_data_stream();
    let mut size = 0;
    while let Some(chunk) = chunks.try_next().await.map_err(|why| format!("the download was cut short: {why}"))? {
        to.write_all(&chunk)?;
        size += chunk.len();
    }
    to.flush()?;
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_link_is_written_through_and_a_broken_download_leaves_the_file_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let link = folder.path().join("link");
        std::os::unix::fs::symlink(&file, &link).unwrap();
        let output = Output { json: false };
        assert!(save("whole".into(), &link, output).await.is_ok());
        assert!(link.is_symlink());

        let broken = futures_util::stream::iter([Ok("half"), Err(io::Error::other("gone"))]);
        assert!(save(Body::from_stream(broken), &file, output).await.is_err());
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "whole");
    }
}
