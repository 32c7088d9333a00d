//! Where the database is, and how to connect to it.

use std::path::Path;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::model::{Error, Result};

/// For a connection to be made, or found dead.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before connecting again.
pub(super) const RECONNECT: Duration = Duration::from_millis(200);

/// Where a shared store is.
pub struct Database {
    /// `postgres://USER:PASSWORD@HOST/NAME`, with libpq's parameters.
    pub url: String,
    pub lease: Duration,
    /// Trusts the system's roots, and those in the file that `sslrootcert` names.
    pub tls: fn(Option<&Path>) -> Result<rustls::ClientConfig, String>,
}

#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    pub(super) fn new(Database { url, lease, tls }: &Database) -> Result<Self> {
        // The URL may hold a password, so no message repeats it.
        let unusable =
            |why: &dyn std::fmt::Display| Error::Unusable(format!("the database's URL cannot be used: {why}").into());
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (roots, others): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| pair.starts_with("sslrootcert="));
        let root =
            roots.last().and_then(|pair| url::form_urlencoded::parse(pair.as_bytes()).next()).map(|(_, path)| path);
        // Whenever TLS is used, the certificate and the name are verified.
        let others = others
            .join("&")
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let url = if others.is_empty() { base.into() } else { format!("{base}?{others}") };
        let mut config: Config = url
            .parse()
            .map_err(|why: tokio_postgres::Error| unusable(std::error::Error::source(&why).unwrap_or(&why)))?;

        // A frozen host must not keep its locks. Every statement here has an index, and a plan that was cached while
        // a table was small must still use it.
        let options = format!(
            "{} -c search_path=stepbox -c idle_in_transaction_session_timeout={} -c jit=off -c enable_seqscan=off -c enable_hashjoin=off -c enable_mergejoin=off",
            config.get_options().unwrap_or_default(),
            lease.as_millis() / 2
        );
        config
            .options(options)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_user_timeout(CONNECT_TIMEOUT)
            .keepalives_idle(CONNECT_TIMEOUT);
        let tls = tls(root.as_deref().map(Path::new)).map_err(|why| unusable(&why))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}
