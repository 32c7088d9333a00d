//! Where the database is, and how to connect to it.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::TlsOptions;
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
}

#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// What each connection runs first. A pooler would refuse or drop these settings as startup options.
    pub settings: String,
}

impl Address {
    pub(super) fn new(database: &Database) -> Result<Self> {
        // The URL may hold a password, so no message repeats it.
        let unusable = |why| Error::Unusable(format!("the database's URL cannot be used: {why}").into());
        let (mut config, tls) = parse(&database.url).map_err(unusable)?;
        config.connect_timeout(CONNECT_TIMEOUT).tcp_user_timeout(CONNECT_TIMEOUT).keepalives_idle(CONNECT_TIMEOUT);
        let tls = MakeRustlsConnect::new(tls.client_config().map_err(unusable)?);

        // A frozen host must not keep its locks. Every statement here has an index, and a plan that was cached while
        // a table was small must still use it.
        let settings = format!(
            "SET search_path = stepbox; SET idle_in_transaction_session_timeout = {}; SET jit = off; \
             SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off",
            (database.lease.as_millis() / 2).min(i32::MAX as u128)
        );
        Ok(Self { config, tls, settings })
    }
}

/// Takes out those of libpq's parameters that `tokio_postgres` does not know, and has it parse the rest.
fn parse(url: &str) -> Result<(Config, TlsOptions), String> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let mut tls = TlsOptions::default();
    let mut trusts_the_system = false;
    let mut others = Vec::new();
    for pair in query.split('&') {
        let Some((name, value)) = url::form_urlencoded::parse(pair.as_bytes()).next() else { continue };
        match (&*name, &*value) {
            ("sslrootcert", "system") => trusts_the_system = true,
            ("sslrootcert", file) => tls.trusted = Some(file.into()),
            ("sslcert", file) => tls.certificate = Some(file.into()),
            ("sslkey", file) => tls.key = Some(file.into()),
            // Whenever TLS is used, the certificate is verified, so all that is left of these is to require it.
            ("sslmode", mode @ ("verify-ca" | "verify-full")) => {
                tls.verify_full = mode == "verify-full";
                others.push("sslmode=require");
            }
            _ => others.push(pair),
        }
    }
    let url = if others.is_empty() { base.into() } else { format!("{base}?{}", others.join("&")) };
    let mut config: Config = url
        .parse()
        .map_err(|why: tokio_postgres::Error| std::error::Error::source(&why).unwrap_or(&why).to_string())?;
    if trusts_the_system {
        // As with libpq, whoever asks for the system's roots never gets a connection without TLS.
        if config.get_ssl_mode() == SslMode::Disable {
            return Err("`sslrootcert=system` needs TLS, which `sslmode=disable` turns off".into());
        }
        config.ssl_mode(SslMode::Require);
    }
    Ok((config, tls))
}
