//! The console, in headless Chromium. `tests/browser/console.mjs` does the clicking.

use std::process::Command;

use stepbox_tests::{Mock, Said, Server, root};

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_signs_in_uploads_starts_and_recovers_and_text_stays_text() {
    let world = Mock::start().await;
    let server = Server::start(
        &format!(
            "{}[mail]\nurl = 'smtp://127.0.0.1:{}'\nfrom = 'a@example.com'\n",
            world.policy(),
            stepbox_tests::free_port()
        ),
        &[],
    )
    .await;
    for flow in ["checkout", "order"] {
        server
            .deploy(flow, &std::fs::read_to_string(root(&format!("guest-examples/flows/{flow}.yaml"))).unwrap())
            .await;
    }
    let hostile = "
        input: { text: string, n: u64 }
        steps:
          - { id: pause, wait: { signal: go, type: { ok: bool } } }
          - { id: speak, uses: keys.run, with: { ops: [[log, '{input.text}'], [value, '{input}']] } }
          - { id: price, uses: pricing.quote, with: { sku: '{input.text}', quantity: 1 }, onError: stumble }
          - { id: stumble, uses: keys.run, with: { ops: [[before, 2, [trap]]] } }";
    server.deploy("hostile", hostile).await;
    server
        .deploy("doubt", "- { id: pay, uses: outside.run, with: { ops: [[post, '{vars.api}/pay', ''], [trap]] } }")
        .await;
    let mut browser = Command::new("node");
    browser.arg(root("tests/browser/console.mjs")).arg(&server.url).current_dir(root(""));
    tokio::task::block_in_place(|| Said::of(&mut browser)).exits(0);
}
