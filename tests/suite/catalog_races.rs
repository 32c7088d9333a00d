//! Two hosts change one tenant's catalog at once. A lock that the test holds stops them where they would cross.

use sha2::{Digest, Sha256};
use stepbox_tests::{Postgres, Server, guest_bytes, has, until};

struct Hosts {
    first: Server,
    second: Server,
    database: Postgres,
}

impl Hosts {
    async fn start() -> Self {
        let database = Postgres::start().await;
        let args = ["--database", &database.url, "--lease", "1m"];
        let (first, second) = tokio::join!(Server::start("", &args), Server::start("", &args));
        Self { first, second, database }
    }

    /// Runs `sql` in a transaction that is rolled back when the client is dropped.
    async fn hold(&self, sql: &str) -> tokio_postgres::Client {
        let (client, connection) = tokio_postgres::connect(&self.database.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(&format!("BEGIN; {sql}")).await.unwrap();
        client
    }

    async fn have_waiting(&self, count: usize) {
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        until("hosts wait for a lock", async || (self.database.sql(waiting).await? == count.to_string()).then_some(()))
            .await;
    }

    /// Has the first host deploy `flow`, while the second is asked to delete what that pins. Returns their statuses.
    async fn deploy_while_deleting(&self, flow: &'static str, pinned: &str) -> (u16, u16) {
        let lock = self.hold("LOCK stepbox.flows IN SHARE MODE").await;
        let delete = async {
            self.have_waiting(1).await;
            let route = format!("DELETE {pinned}");
            let mut delete = std::pin::pin!(self.second.send(&route, ""));
            let answered = tokio::select! { reply = &mut delete => Some(reply), () = self.have_waiting(2) => None };
            drop(lock);
            match answered {
                Some(reply) => reply,
                None => delete.await,
            }
        };
        let (deployed, deleted) = tokio::join!(self.first.send("PUT /v1/flows/flow", flow), delete);
        (deployed.status, deleted.status)
    }
}

/// A component that a custom section of `filler` makes three chunks long.
fn large(filler: u8) -> Vec<u8> {
    [&guest_bytes("add")[..], &[0, 0x82, 0x80, 0x40, 1, b'x'], &vec![filler; 1 << 20]].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_on_one_host_does_not_destroy_an_upload_on_another() {
    let hosts = Hosts::start().await;
    hosts.second.send("PUT /v1/components/unrelated", guest_bytes("add")).await.is(200);
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(large(1))));
    let second_chunk = hosts.hold(&format!("INSERT INTO stepbox.chunks VALUES ('acme', '{digest}', 1, '')")).await;
    let delete = async {
        hosts.have_waiting(1).await;
        assert!(hosts.second.send("DELETE /v1/components/unrelated", "").await.status < 300);
        drop(second_chunk);
    };
    let (uploaded, ()) = tokio::join!(hosts.first.send("PUT /v1/components/large", large(1)), delete);
    has!(uploaded.is(200), { "digest": digest });
    has!(hosts.second.get("/v1/components/large").await, { "digest": digest });
}

#[tokio::test(flavor = "multi_thread")]
async fn two_uploads_of_one_name_get_a_version_each() {
    let hosts = Hosts::start().await;
    let lock = hosts.hold("LOCK stepbox.chunks IN SHARE MODE").await;
    let release = async {
        hosts.have_waiting(2).await;
        drop(lock);
    };
    let route = "PUT /v1/components/large";
    let (first, second, ()) =
        tokio::join!(hosts.first.send(route, large(1)), hosts.second.send(route, large(2)), release);
    let mut versions = [first, second].map(|reply| reply.is(200)["version"].as_u64().unwrap());
    versions.sort_unstable();
    assert_eq!(versions, [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_component_that_a_deploy_is_pinning_is_not_deleted() {
    let hosts = Hosts::start().await;
    hosts.first.send("PUT /v1/components/add", guest_bytes("add")).await.is(200);
    let flow = "name: flow\ncomponents: { add: '' }\nsteps: [{ id: a, uses: add.add-one, with: { n: 1 } }]";
    assert_eq!(hosts.deploy_while_deleting(flow, "/v1/components/add").await, (200, 409));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_flow_that_a_deploy_is_pinning_is_not_deleted() {
    let hosts = Hosts::start().await;
    hosts.first.deploy("child", "- { id: a, set: {} }").await;
    let flow = "name: flow\nflows: { child: '' }\nsteps: [{ id: a, flow: child }]";
    assert_eq!(hosts.deploy_while_deleting(flow, "/v1/flows/child").await, (200, 409));
}
