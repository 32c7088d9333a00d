//! Components that the command line pulls from OCI registries.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};
use stepbox_sandbox::digest;
use stepbox_tests::{Cli, Mock, Process, Reply, Said, client, free_port, guest_bytes, has, root, until};

/// The user `ada`, with the password `secret`.
const USERS: &str = "ada:$2b$04$0vIOJ0Mbs7XxY.YM8PFOReKTTY9n3xDwpyy1b45OAVe/EnqkQv60e";

async fn push(address: &str, media_type: &str, layer: Vec<u8>) {
    let repository = format!("http://{address}/v2/steps/add");
    let send =
        async |request: reqwest::RequestBuilder| Reply::of(request.basic_auth("ada", Some("secret"))).await.unwrap();
    let mut descriptors = Vec::new();
    for (media_type, bytes) in [("application/vnd.wasm.config.v0+json", b"{}".to_vec()), (media_type, layer)] {
        descriptors.push(json!({ "mediaType": media_type, "digest": digest(&bytes), "size": bytes.len() }));
        let begun = send(client().post(format!("{repository}/blobs/uploads/"))).await;
        let url = format!("{}&digest={}", begun.headers["location"].to_str().unwrap(), digest(&bytes));
        send(client().put(url).body(bytes)).await.is(201);
    }
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let manifest =
        json!({ "schemaVersion": 2, "mediaType": kind, "config": descriptors[0], "layers": [descriptors[1]] });
    send(client().put(format!("{repository}/manifests/v1")).header("content-type", kind).body(manifest.to_string()))
        .await
        .is(201);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_component_is_pulled_with_dockers_credentials_and_stays_what_its_lock_says() {
    let cli = Cli::default();
    let address = format!("127.0.0.1:{}", free_port());
    let settings = json!({
        "version": "0.1",
        "storage": { "filesystem": { "rootdirectory": cli.path("registry") } },
        "http": { "addr": address },
        "auth": { "htpasswd": { "realm": "test", "path": cli.path("users") } },
    });
    cli.write("registry.yml", settings.to_string()).write("users", USERS);
    let mut registry =
        Process::spawn(Command::new(root(".tools/docker-registry")).arg("serve").arg(cli.path("registry.yml")));
    until("the registry listens", async || tokio::net::TcpStream::connect(&address).await.ok()).await;
    push(&address, "application/wasm", b"junk".into()).await;

    let url = format!("oci://{address}/steps/add:v1");
    let flow = format!(
        "format: 2\nname: f\ncomponents: {{ add: '{url}' }}\nsteps: [{{ id: a, uses: add.add-one, with: {{ n: 1 }} }}]\noutput: '{{steps.a}}'"
    );
    cli.write("flows/f.yaml", flow);
    let stepbox = |args: &[&str], cache: &str| {
        let mut command = cli.command(args);
        Said::of(
            command.env("STEPBOX_CACHE", cli.path(cache)).env("DOCKER_CONFIG", cli.path("docker")).env("NO_PROXY", "*"),
        )
    };
    let run = |cache: &str| stepbox(&["run", "flows/f.yaml"], cache);
    assert!(run("first").exits(2).err.contains("docker login"));
    cli.write(
        "docker/config.json",
        json!({ "auths": { &address: { "auth": BASE64_STANDARD.encode("ada:secret") } } }).to_string(),
    );
    assert!(run("first").exits(2).err.contains("not WebAssembly"));
    push(&address, "application/wasm", guest_bytes("add")).await;
    assert!(stepbox(&["inspect", &url], "first").exits(0).out.contains("add-one"));
    assert_eq!(run("first").exits(0).json(), 2);
    let lock = std::fs::read_to_string(cli.path("flows/stepbox.lock")).unwrap();
    has!(serde_json::from_str::<Value>(&lock).unwrap()[&url], { "component": digest(&guest_bytes("add")) });

    push(&address, "application/vnd.oci.image.layer.v1.tar", b"not a component".into()).await;
    assert_eq!(run("second").exits(0).json(), 2);
    std::fs::remove_file(cli.path("flows/stepbox.lock")).unwrap();
    assert!(run("second").exits(2).err.contains("0 layers of WebAssembly"));

    cli.write("flows/stepbox.lock", lock);
    let stored = stepbox_tests::files_under(&cli.path("registry"));
    let layer = stored.iter().find(|file| std::fs::read(file).unwrap() == guest_bytes("add")).unwrap();
    std::fs::write(layer, vec![0; guest_bytes("add").len()]).unwrap();
    assert!(run("third").exits(2).err.contains("digest"));

    registry.end_with(Signal::KILL);
    assert_eq!(run("first").exits(0).json(), 2);
}

/// Runs `inspect` on `name`, a tag or a digest, of the repository `add` that `mock` stands in for.
fn inspect_at(mock: &Mock, name: &str) -> Said {
    let cli = Cli::default();
    let mut command = cli.command(&["inspect", &format!("{}/add{name}", mock.url.replace("http://", "oci://"))]);
    Said::of(
        command.env("STEPBOX_CACHE", cli.path("cache")).env("DOCKER_CONFIG", cli.path("docker")).env("NO_PROXY", "*"),
    )
}

fn manifest_of(layer: &[u8]) -> Value {
    json!({
        "schemaVersion": 2,
        "config": { "mediaType": "application/vnd.wasm.config.v0+json", "digest": digest(b"{}"), "size": 2 },
        "layers": [{ "mediaType": "application/wasm", "digest": digest(layer), "size": layer.len() }],
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manifest_is_refused_if_it_is_too_large_or_is_not_the_one_that_was_named() {
    let mock = Mock::start().await;
    let mut manifest = manifest_of(b"layer");
    let other = digest(b"another manifest");
    mock.script(&format!("/v2/add/manifests/{other}"), 200, manifest.clone());
    let refusal = inspect_at(&mock, &format!("@{other}")).exits(2).err;
    assert!(refusal.contains("its manifest does not have the digest"), "{refusal}");

    manifest["annotations"] = json!({ "padding": "x".repeat(4 << 20) });
    mock.script("/v2/add/manifests/v1", 200, manifest);
    let refusal = inspect_at(&mock, ":v1").exits(2).err;
    assert!(refusal.contains("its manifest is larger than the limit"), "{refusal}");

    mock.script_raw("/v2/add/manifests/v1", 500, &[], &vec![b'x'; 1 << 20]);
    let refusal = inspect_at(&mock, ":v1").exits(2).err;
    assert!(refusal.contains("the registry answers 500") && refusal.len() < 2000, "{refusal}");
    assert!(mock.paths().iter().all(|path| !path.contains("/blobs/")));
}

fn ask_for_a_token(mock: &Mock) {
    let challenge = format!(r#"Bearer realm="{}",service="test""#, mock.at("/token"));
    mock.script_raw("/v2/", 401, &[("www-authenticate", &challenge)], b"");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registry_that_gives_tokens_gets_its_token_with_each_request() {
    let mock = Mock::start().await;
    ask_for_a_token(&mock);
    let layer = guest_bytes("add");
    mock.script("/token", 200, json!({ "token": "pass" }));
    mock.script("/v2/add/manifests/v1", 200, manifest_of(&layer));
    mock.script_raw(&format!("/v2/add/blobs/{}", digest(&layer)), 200, &[], &layer);

    assert!(inspect_at(&mock, ":v1").exits(0).out.contains("add-one"));
    let pulls = mock.seen().into_iter().filter(|seen| seen.path.starts_with("/v2/add/"));
    assert_eq!(Vec::from_iter(pulls.map(|seen| seen.headers["authorization"].clone())), ["Bearer pass"; 2]);
    let login = mock.seen().into_iter().find(|seen| seen.path == "/token").unwrap();
    assert_eq!(login.query, "scope=repository%3Aadd%3Apull&service=test");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_services_answer_is_refused_if_it_is_too_large_or_has_no_token() {
    let mock = Mock::start().await;
    for (answer, cause) in [
        (json!({ "token": "pass", "padding": "x".repeat(1 << 20) }), "is larger than the limit"),
        (json!({ "expires_in": 60 }), "gives no token"),
    ] {
        ask_for_a_token(&mock);
        mock.script("/token", 200, answer);
        let refusal = inspect_at(&mock, ":v1").exits(2).err;
        assert!(refusal.contains(&format!("its token service {cause}")), "{refusal}");
    }
    assert!(mock.paths().iter().all(|path| !path.contains("/manifests/")));
}
