//! The console, in headless Chromium. Each file in `tests/browser` gets a server of its own.

use std::process::Command;

use stepbox_tests::{Mock, SECRET_KEY, Said, Server, free_port, guest_bytes, root};

const POLICY_SECRET: &str = "a-secret-of-the-policy";

async fn in_browser(file: &str) {
    let world = Mock::start().await;
    // Nothing listens there, so each mail fails.
    let mail = format!("[mail]\nurl = 'smtp://127.0.0.1:{}'\nfrom = 'a@example.com'\n", free_port());
    let policy =
        format!("{}{mail}[triggers]\ncron = true\n[secrets]\nkey = {{ env = 'POLICY_SECRET' }}\n", world.policy());
    let server = Server::with(&policy, |cli, serve| {
        let mut command = cli.command(serve);
        command.env("STEPBOX_SECRET_KEY", SECRET_KEY).env("POLICY_SECRET", POLICY_SECRET);
        command
    })
    .await;
    for guest in ["keys", "outside", "stages"] {
        server.send(&format!("PUT /v1/components/{guest}"), guest_bytes(guest)).await.is(200);
    }

    let mut node = Command::new("node");
    node.arg("--test-reporter=spec").arg(format!("tests/browser/{file}.test.mjs")).current_dir(root(""));
    node.env("POLICY_SECRET", POLICY_SECRET);
    node.env("SERVER_URL", &server.url).env("SERVER_PID", server.process.pid().to_string());
    tokio::task::block_in_place(|| Said::of(&mut node)).exits(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_acts_once_and_on_what_is_on_the_screen() {
    in_browser("acting").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_shows_what_is_so() {
    in_browser("showing").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_stays_out_of_the_way() {
    in_browser("working").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_does_its_job_and_is_accessible() {
    in_browser("pages").await;
}
