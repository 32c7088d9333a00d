//! Restate, serving the workloads of `tests/bench/peers/restate_service.mjs`.

use std::process::Command;

use rustix::process::Signal;
use stepbox_tests::{Process, root};

/// It stops when this is dropped.
pub(crate) struct Restate(Process);

impl Restate {
    pub(crate) async fn start() -> Self {
        let mut command = Command::new(root("tests/bench/peers/run"));
        let mut restate = Self(Process::spawn(command.arg("restate").env("PEERS_HOME", root(".tools/peers"))));
        restate.0.says("listening").await;
        restate
    }
}

impl Drop for Restate {
    fn drop(&mut self) {
        // The script then stops the processes that it has started.
        self.0.end_with(Signal::TERM);
    }
}

pub(crate) fn url(path: &str) -> String {
    format!("http://127.0.0.1:8080{path}")
}
