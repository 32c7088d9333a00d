//! Opens a TCP connection to an address that the policy allows, directly or through its proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioIo;
use stepbox_core::failure::Failure;
use stepbox_core::policy::{HttpRule, Proxy, is_public};
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use super::request::basic_auth;
use crate::access::Access;
use crate::effects::{denied, unreachable};
use crate::secrets::Secrets;

/// How many of a name's addresses the proxy is asked for, one after another.
const MAX_TUNNEL_ADDRESSES: usize = 4;
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);

type Connection = TokioIo<TcpStream>;

#[derive(Clone)]
pub(super) struct Connector {
    resolver: Resolver,
    proxy: Option<Proxy>,
    secrets: Arc<Secrets>,
}

impl Connector {
    pub(super) fn new(access: &Access, rule: &HttpRule) -> Self {
        Self {
            resolver: if rule.allows_private() { Resolver::AnyAddress } else { Resolver::PublicOnly },
            proxy: if rule.uses_proxy { access.policy().proxy.clone() } else { None },
            secrets: access.secrets.clone(),
        }
    }

    async fn connect(self, destination: Uri) -> Result<Connection, BoxError> {
        match &self.proxy {
            Some(proxy) => self.connect_through(proxy, &destination).await,
            None => Ok(tcp_connector(self.resolver).oneshot(destination).await?),
        }
    }

    /// The proxy is given an address and never a name, so that it cannot resolve the name to another.
    async fn connect_through(&self, proxy: &Proxy, destination: &Uri) -> Result<Connection, BoxError> {
        let addresses = self.addresses_of(destination).await?;
        // The operator named the proxy, so its own address may be private.
        let mut tunnel = Tunnel::new(proxy.url.as_str().parse()?, tcp_connector(Resolver::AnyAddress));
        if let Some(login) = &proxy.login {
            let password = self.secrets.get(&login.password_secret).await?;
            tunnel = tunnel.with_auth(basic_auth(login.username.as_bytes(), password.as_bytes()));
        }

        let mut last_error: BoxError = "the name has no address".into();
        for address in addresses.into_iter().take(MAX_TUNNEL_ADDRESSES) {
            let uri: Uri = format!("http://{address}").parse()?;
            match tunnel.clone().oneshot(uri).await {
                Ok(connection) => return Ok(connection),
                Err(why) => {
                    let peer = format!("the proxy {}, asked for {address}", proxy.url.authority());
                    last_error = unreachable(&why, &peer).into();
                }
            }
        }
        Err(last_error)
    }

    async fn addresses_of(&self, destination: &Uri) -> Result<Vec<SocketAddr>, BoxError> {
        let host = destination.host().unwrap_or_default().trim_matches(['[', ']']);
        let default_port = if destination.scheme_str() == Some("https") { 443 } else { 80 };
        let port = destination.port_u16().unwrap_or(default_port);
        // An origin that is an address means what it says.
        if let Ok(address) = host.parse() {
            return Ok(vec![SocketAddr::new(address, port)]);
        }
        self.resolver.resolve(host, port).await
    }
}

impl Service<Uri> for Connector {
    type Response = Connection;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Connection, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, destination: Uri) -> Self::Future {
        Box::pin(self.clone().connect(destination))
    }
}

fn tcp_connector(resolver: Resolver) -> HttpConnector<Resolver> {
    let mut connector = HttpConnector::new_with_resolver(resolver);
    // TLS is added around this connector, so it sees `https` URIs too.
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    connector.set_keepalive_interval(Some(TCP_KEEPALIVE));
    connector.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(2 * TCP_KEEPALIVE));
    connector
}

/// Checks a name's addresses and hands on the same ones, so that a second look-up cannot swap them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Resolver {
    PublicOnly,
    AnyAddress,
}

impl Resolver {
    async fn resolve(self, name: &str, port: u16) -> Result<Vec<SocketAddr>, BoxError> {
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name, port)).await?.collect();
        if self == Self::PublicOnly {
            check_public(name, &addresses)?;
        }
        Ok(addresses)
    }
}

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let resolver = *self;
        // hyper puts the URI's port in place of this 0.
        Box::pin(async move { Ok(resolver.resolve(name.as_str(), 0).await?.into_iter()) })
    }
}

fn check_public(name: &str, addresses: &[SocketAddr]) -> Result<(), Failure> {
    if addresses.iter().all(|address| is_public(address.ip())) {
        return Ok(());
    }
    Err(denied(format!(
        "`{name}` resolves to an address that is not public; `private = true` in its `[[http]]` entry would allow that"
    )))
}

#[cfg(test)]
mod tests {
    use stepbox_core::policy::Policy;

    use super::*;

    #[test]
    fn a_name_that_resolves_to_a_mapped_loopback_address_is_refused() {
        let addresses = ["93.184.216.34:0", "[::ffff:127.0.0.1]:0"].map(|address| address.parse().unwrap());
        let refusal = check_public("api.example.com", &addresses).unwrap_err();
        assert_eq!(refusal.code, "denied");
        assert!(refusal.message.contains("private = true"));
        assert_eq!(check_public("api.example.com", &addresses[..1]), Ok(()));
    }

    #[tokio::test]
    async fn a_private_address_is_refused_before_connecting_to_it_or_to_the_proxy() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://localhost:{}", listener.local_addr().unwrap().port());
        for proxy in [String::new(), format!("proxy.url = '{url}'")] {
            let text = format!("{proxy}\n[[http]]\norigin = 'http://api.example.com'");
            let access = Access::new("acme".into(), Policy::parse(&text, "".as_ref()).unwrap().into(), None);
            let connector = Connector::new(&access, &access.policy().http[0]);
            let error = connector.connect(url.parse().unwrap()).await.unwrap_err();
            assert!(format!("{error:?}").contains("not public"), "{error:?}");
            assert!(listener.accept().is_err());
        }
    }
}
