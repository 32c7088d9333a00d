//! Where a host keeps its blobs, and the client for that place.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use tokio::sync::OnceCell;
use url::Url;

use crate::model::{Cause, Error, Result};

pub(super) enum Location {
    /// It is made when it is first used.
    Folder(PathBuf, OnceCell<LocalFileSystem>),
    S3(PrefixStore<AmazonS3>),
    Memory(InMemory),
}

impl Location {
    pub(super) fn parse(location: Option<&str>, data_dir: &Path) -> Result<Self> {
        match location {
            Some(url) if url.contains("://") || url.starts_with("s3:") => match connect(url) {
                Ok(bucket) => Ok(Self::S3(bucket)),
                // The URL may hold a secret, so it is not shown.
                Err(why) => Err(Error::Unusable(format!("the URL for blobs cannot be used: {why}").into())),
            },
            Some("") | None => Ok(Self::Folder(data_dir.join("blobs"), OnceCell::new())),
            Some(folder) => Ok(Self::Folder(folder.into(), OnceCell::new())),
        }
    }

    pub(super) async fn store(&self) -> Result<&dyn ObjectStore> {
        match self {
            Self::S3(bucket) => Ok(bucket),
            Self::Memory(store) => Ok(store),
            Self::Folder(folder, store) => match store.get_or_try_init(async || open_folder(folder)).await {
                Ok(store) => Ok(store),
                Err(why) => {
                    let is_full = why.kind() == std::io::ErrorKind::StorageFull;
                    let cause = Cause::new(format!("the folder `{}` cannot hold blobs: {why}", folder.display()), why);
                    Err(if is_full { Error::Unavailable(cause) } else { Error::Unusable(cause) })
                }
            },
        }
    }
}

fn open_folder(folder: &Path) -> std::io::Result<LocalFileSystem> {
    DirBuilder::new().mode(0o700).recursive(true).create(folder)?;
    File::open(folder.join(".."))?.sync_all()?;
    Ok(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))
}

/// The URL's query has settings that override those of the `AWS_` variables.
fn connect(url: &str) -> Result<PrefixStore<AmazonS3>, Box<dyn std::error::Error>> {
    let url = Url::parse(url)?;
    let Some(bucket) = url.host_str().filter(|_| url.scheme() == "s3") else {
        return Err("give a folder, or `s3://BUCKET/PREFIX`".into());
    };
    // The client needs a default provider. This fails only if there is one already, and then that one serves.
    #[expect(deprecated, reason = "it is the provider that the host is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    // Callers wait out a long outage themselves.
    let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    for (name, value) in url.query_pairs() {
        let key =
            name.parse().map_err(|_| "its query has a setting that is not known; write a `&` in a value as `%26`")?;
        builder = builder.with_config(key, value);
    }
    check_endpoint(&builder)?;
    Ok(PrefixStore::new(builder.build()?, object_store::path::Path::from_url_path(url.path())?))
}

/// The client would find these faults only in each request, where they look like an outage.
fn check_endpoint(builder: &AmazonS3Builder) -> Result<(), &'static str> {
    let Some(endpoint) = builder.get_config_value(&AmazonS3ConfigKey::Endpoint) else { return Ok(()) };
    let allow_http = builder.get_config_value(&AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
    match Url::parse(&endpoint).as_ref().map(Url::scheme) {
        Ok("http") if allow_http.as_deref() == Some("false") => {
            Err("an endpoint with `http://` needs AWS_ALLOW_HTTP=true")
        }
        Ok("http" | "https") => Ok(()),
        _ => Err("the endpoint must begin with `https://`"),
    }
}
