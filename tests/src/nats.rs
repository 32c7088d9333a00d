//! A NATS server with JetStream, of a test's own, on a free loopback port.

use std::process::Command;

use async_nats::jetstream::{self, stream};
use futures_util::TryStreamExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, free_port, root, until};

pub struct Nats {
    pub url: String,
    pub jetstream: jetstream::Context,
    _process: Process,
    _folder: TempDir,
}

impl Nats {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let port = free_port().to_string();
        let mut command = Command::new(root(".tools/nats-server"));
        let mut process =
            Process::spawn(command.args(["-a", "127.0.0.1", "-p", &port, "-js", "-sd"]).arg(folder.path()));
        process.says("Server is ready").await;
        let url = format!("nats://127.0.0.1:{port}");
        let client = async_nats::connect(&url).await.expect("a connection");
        Self { url, jetstream: jetstream::new(client), _process: process, _folder: folder }
    }

    pub async fn create_stream(&self, name: &str, subject: &str) -> stream::Stream {
        let config = stream::Config { name: name.into(), subjects: vec![subject.into()], ..Default::default() };
        self.jetstream.create_stream(config).await.expect("the stream is created")
    }

    /// Returns once the message is stored.
    pub async fn publish(&self, subject: &str, data: &Value) {
        let stored = self.jetstream.publish(subject.to_owned(), data.to_string().into()).await;
        stored.expect("the message is sent").await.expect("the message is stored");
    }

    pub async fn consumers(&self, stream: &str) -> Vec<jetstream::consumer::Info> {
        let stream = self.jetstream.get_stream(stream).await.expect("the stream");
        // While a consumer is being deleted, the server can answer with a list that the client cannot read.
        until("the consumers are listed", async || stream.consumers().try_collect().await.ok()).await
    }
}
