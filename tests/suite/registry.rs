//! Components that the command line pulls from a real OCI registry.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};
use stepbox_sandbox::digest;
use stepbox_tests::{Cli, Process, Reply, Said, client, free_port, guest_bytes, has, root, until};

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
