//! A PostgreSQL server of a test's own, on a free loopback port.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Helper, Process, Said, free_port, root};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub process: Process,
    /// Without parameters.
    pub url: String,
    pub folder: TempDir,
    command: Command,
}

impl Postgres {
    pub async fn start() -> Self {
        Self::with(false).await
    }

    /// With `tls` it takes no other connection, and its authority's certificate is `ca.pem` in its folder.
    pub async fn with(tls: bool) -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let port = free_port();
        let user = rustix::process::geteuid().is_root().then_some(NOBODY);
        chown(folder.path(), user, user).expect("the folder is handed over");
        let program = |name: &str| {
            let mut command = Command::new(root(".tools/postgres").canonicalize().expect("run `make test`").join(name));
            command.current_dir(folder.path()).env("LC_ALL", "C").args(["-D", "data"]);
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command
        };
        Said::of(program("initdb").args(["--no-sync", "-U", "stepbox", "-A", "trust", "-E", "UTF8"])).exits(0);
        let mut command = program("postgres");
        command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""]);
        if tls {
            Helper::start("https", free_port(), folder.path()).await;
            let key = folder.path().join("server.pem");
            chown(&key, user, user)
                .and_then(|()| std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)))
                .expect("the key");
            std::fs::write(folder.path().join("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust")
                .expect("the rules");
            command.args(["-l", "-c", "ssl_cert_file=../server.pem", "-c", "ssl_key_file=../server.pem"]);
        }
        let mut process = Process::spawn(&mut command);
        process.says("ready to accept connections").await;
        Self { process, url: format!("postgres://stepbox@127.0.0.1:{port}/postgres"), folder, command }
    }

    /// Stops it as a crash would, so that it recovers from its log.
    pub fn crash(&mut self) {
        self.process.end_with(Signal::QUIT);
    }

    pub async fn start_again(&mut self) {
        self.process = Process::spawn(&mut self.command);
        self.process.says("ready to accept connections").await;
    }

    /// The first column of the last row, as text.
    pub async fn sql(&self, sql: &str) -> Option<String> {
        let (client, connection) =
            tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.expect("a connection");
        tokio::spawn(connection);
        let answers = client.simple_query(sql).await.expect("the statement runs");
        answers.iter().rev().find_map(|answer| {
            if let tokio_postgres::SimpleQueryMessage::Row(row) = answer { row.get(0).map(String::from) } else { None }
        })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
