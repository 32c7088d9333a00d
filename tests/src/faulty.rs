//! An HTTP server and an SMTP relay on loopback that misbehave on request: they hang up, stall and answer late.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::Seen;

type Connection = BufReader<TcpStream>;

/// What a [`FaultyServer`] does once it has read a whole request.
pub enum Behaviour {
    /// Writes these bytes, and waits for the next request. If they are no whole response, the client is left waiting.
    Send(Vec<u8>),
    /// The same, but only after [`FaultyServer::release`].
    SendLate(Vec<u8>),
    SendAndHangUp(Vec<u8>),
    /// Acts as a proxy for a `CONNECT` to an address on loopback.
    Tunnel,
}

impl Behaviour {
    pub fn answer(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Self {
        Self::Send(http_response(status, headers, body))
    }

    pub fn hang_up() -> Self {
        Self::SendAndHangUp(Vec::new())
    }

    pub fn never_answer() -> Self {
        Self::Send(Vec::new())
    }
}

pub fn http_response(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut head = format!("HTTP/1.1 {status} Status\r\nContent-Length: {}\r\n", body.as_ref().len());
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    [head.as_bytes(), b"\r\n", body.as_ref()].concat()
}

/// An HTTP server whose every answer a test chooses, byte for byte.
#[derive(Clone)]
pub struct FaultyServer {
    pub address: SocketAddr,
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    /// Closed to release late answers.
    gate: Arc<Semaphore>,
}

impl FaultyServer {
    /// `choose` is given each request, whose `path` includes the query, and the number of requests before it.
    pub async fn start(choose: impl Fn(&Seen, usize) -> Behaviour + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let address = listener.local_addr().expect("an address");
        let server =
            Self { address, url: format!("http://{address}"), seen: Arc::default(), gate: Semaphore::new(0).into() };
        let choose = Arc::new(choose);
        let serving = server.clone();
        accept_all(listener, move |connection| serving.clone().serve(connection, choose.clone()));
        server
    }

    async fn serve(
        self,
        mut connection: Connection,
        choose: Arc<impl Fn(&Seen, usize) -> Behaviour>,
    ) -> io::Result<()> {
        loop {
            let request = read_request(&mut connection).await?;
            let behaviour = {
                let mut seen = self.seen.lock();
                seen.push(request.clone());
                choose(&request, seen.len() - 1)
            };
            match behaviour {
                Behaviour::Send(bytes) => connection.write_all(&bytes).await?,
                Behaviour::SendLate(bytes) => {
                    let _closed = self.gate.acquire().await;
                    connection.write_all(&bytes).await?;
                }
                Behaviour::SendAndHangUp(bytes) => return connection.write_all(&bytes).await,
                Behaviour::Tunnel => return tunnel(connection, &request.path).await,
            }
        }
    }

    /// An `[[http]]` entry that allows reading and writing here.
    pub fn entry(&self) -> String {
        format!("[[http]]\norigin = '{}'\neffects = ['http-read', 'http-write']\n", self.url)
    }

    /// A policy that grants every effect, allows this server and names it `{vars.api}`. It ends inside `[[http]]`.
    pub fn policy(&self) -> String {
        let effects = serde_json::json!(stepbox_core::effect::GRANTS);
        format!("effects = {effects}\nvars = {{ api = '{}' }}\n{}", self.url, self.entry())
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub async fn has_seen(&self, path: &str) {
        let find = async || self.seen().into_iter().find(|seen| seen.path == path);
        crate::until(&format!("{path} is requested"), find).await;
    }

    /// Lets late answers go, from now on.
    pub fn release(&self) {
        self.gate.close();
    }
}

/// Serves each connection in a task. An error only means that the client has gone.
fn accept_all<F>(listener: TcpListener, serve: impl Fn(Connection) -> F + Send + 'static)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(stream)));
        }
    });
}

/// A line without its CRLF.
async fn read_line(connection: &mut Connection) -> io::Result<String> {
    let mut line = String::new();
    connection.read_line(&mut line).await?;
    let line = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(line.to_owned())
}

async fn read_request(connection: &mut Connection) -> io::Result<Seen> {
    let request_line = read_line(connection).await?;
    let [method, path, _version] = request_line.split(' ').collect::<Vec<_>>()[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = read_line(connection).await?.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let length = headers.get("content-length").map_or(0, |length| length.parse().expect("a length"));
    let mut bytes = vec![0; length];
    connection.read_exact(&mut bytes).await?;
    let body = String::from_utf8_lossy(&bytes).into_owned();
    let query = path.split_once('?').map_or("", |(_, query)| query).into();
    Ok(Seen { method: method.into(), path: path.into(), query, headers, body, bytes: bytes.into() })
}

async fn tunnel(mut client: Connection, destination: &str) -> io::Result<()> {
    let address: SocketAddr = destination.parse().expect("the proxy is given an address, not a name");
    assert!(address.ip().is_loopback(), "{address} is not on loopback");
    let Ok(mut server) = TcpStream::connect(address).await else {
        return client.write_all(&http_response(502, &[], "")).await;
    };
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

/// A mail that a [`FaultyRelay`] has read to its end.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct RelayedMail {
    pub ehlo: String,
    /// The recipients that were accepted.
    pub to: Vec<String>,
    /// Headers and body as they were sent, without their CRLFs.
    pub lines: Vec<String>,
}

/// An SMTP relay, without extensions. The part of a recipient before its `@` says what happens:
///
/// - `unknown` is refused with 550.
/// - `full` is deferred with 452 the first time.
/// - `drop-early` makes it hang up at `DATA`.
/// - `drop-late` makes it take the mail, and hang up without saying so.
#[derive(Clone)]
pub struct FaultyRelay {
    port: u16,
    mails: Arc<Mutex<Vec<RelayedMail>>>,
    has_deferred: Arc<Mutex<bool>>,
}

impl FaultyRelay {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let port = listener.local_addr().expect("an address").port();
        let relay = Self { port, mails: Arc::default(), has_deferred: Arc::default() };
        let serving = relay.clone();
        accept_all(listener, move |connection| serving.clone().serve(connection));
        relay
    }

    async fn serve(self, mut connection: Connection) -> io::Result<()> {
        let mut mail = RelayedMail::default();
        let mut reply = "220 ready";
        loop {
            connection.write_all(format!("{reply}\r\n").as_bytes()).await?;
            let command = read_line(&mut connection).await?;
            reply = "250 ok";
            if let Some(name) = command.strip_prefix("EHLO ") {
                mail.ehlo = name.into();
            } else if let Some(recipient) = command.strip_prefix("RCPT TO:") {
                let recipient = recipient.trim_matches(['<', '>']);
                match self.refusal(recipient) {
                    Some(refusal) => reply = refusal,
                    None => mail.to.push(recipient.into()),
                }
            } else if command == "DATA" {
                if mail.is_for("drop-early@") {
                    return Ok(());
                }
                connection.write_all(b"354 go on\r\n").await?;
                mail.lines = read_data(&mut connection).await?;
                self.mails.lock().push(mail.clone());
                if mail.is_for("drop-late@") {
                    return Ok(());
                }
            }
        }
    }

    fn refusal(&self, recipient: &str) -> Option<&'static str> {
        let mut has_deferred = self.has_deferred.lock();
        if recipient.starts_with("unknown@") {
            Some("550 no such user")
        } else if recipient.starts_with("full@") && !*has_deferred {
            *has_deferred = true;
            Some("452 mailbox full")
        } else {
            None
        }
    }

    /// A policy that grants every effect and names this relay. It ends inside `[mail]`.
    pub fn policy(&self) -> String {
        let effects = serde_json::json!(stepbox_core::effect::GRANTS);
        format!("effects = {effects}\n[mail]\nurl = 'smtp://127.0.0.1:{}'\nfrom = 'orders@example.com'\n", self.port)
    }

    pub fn mails(&self) -> Vec<RelayedMail> {
        self.mails.lock().clone()
    }
}

impl RelayedMail {
    fn is_for(&self, prefix: &str) -> bool {
        self.to.iter().any(|recipient| recipient.starts_with(prefix))
    }
}

async fn read_data(connection: &mut Connection) -> io::Result<Vec<String>> {
    let mut lines = Vec::new();
    loop {
        let line = read_line(connection).await?;
        if line == "." {
            return Ok(lines);
        }
        lines.push(line);
    }
}
