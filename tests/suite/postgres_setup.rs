//! PostgreSQL as administrators set it up: behind a pooler, with narrow rights, and with certificates of their own.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use stepbox_tests::{Cli, Postgres, Process, Said, Server, free_port, has, root, tokens};

async fn serve(url: &str) -> Server {
    Server::start("", &["--database", url]).await
}

async fn runs_a_flow(server: &Server) {
    server.deploy("flow", "- { id: a, set: { n: 1 } }").await;
    has!(server.run("flow", json!({})).await, { "status": "completed" });
}

/// Checks that a server refuses to start, with `words`.
async fn refusal(url: &str, words: &str) {
    let cli = Cli::default();
    cli.write("policies/acme.toml", tokens("acme"));
    let address = format!("127.0.0.1:{}", free_port());
    let mut process =
        Process::spawn(&mut cli.command(&["serve", "--policies", "policies", "--listen", &address, "--database", url]));
    process.says(words).await;
    assert!(!process.log().contains("listening"));
}

/// A PgBouncer in session mode before `database`, and the URL that leads through it.
async fn pgbouncer(database: &Postgres, settings: &str) -> (Process, String) {
    // A role that is called `stepbox` would find the schema of its own name by default.
    database
        .sql("CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO app; GRANT ALL ON SCHEMA public TO app")
        .await;
    let folder = database.folder.path();
    let target = url_port(&database.url);
    let port = free_port();
    let config = format!(
        "[databases]\npostgres = host=127.0.0.1 port={target} user=app\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = session\ndefault_pool_size = 30\n{settings}\n"
    );
    std::fs::write(folder.join("pgbouncer.ini"), config).unwrap();
    // Like PostgreSQL, it refuses to run as root.
    let owner = folder.metadata().unwrap();
    let mut command = Command::new(root(".tools/pgbouncer").canonicalize().expect("run `make test`"));
    let mut process =
        Process::spawn(command.arg("pgbouncer.ini").current_dir(folder).uid(owner.uid()).gid(owner.gid()));
    process.says("process up").await;
    (process, format!("postgres://app@127.0.0.1:{port}/postgres"))
}

fn url_port(url: &str) -> u16 {
    reqwest::Url::parse(url).unwrap().port().unwrap()
}

async fn works_behind_pgbouncer(settings: &str) {
    let database = Postgres::start().await;
    let (_pooler, url) = pgbouncer(&database, settings).await;
    let first = serve(&url).await;
    runs_a_flow(&first).await;
    let schemas = "SELECT string_agg(schemaname, ',') FROM pg_tables WHERE tablename = 'runs'";
    assert_eq!(database.sql(schemas).await.unwrap(), "stepbox");

    // Only a notice can make the first host let go of this run.
    let second = serve(&url).await;
    first.deploy("sleeps", "- { id: a, uses: probe.sleep, with: { ms: 3600000 }, limits: { timeout: 10s } }").await;
    let id = first.begin("sleeps", json!({})).await;
    assert!(second.send(&format!("POST /v1/runs/{id}/cancel"), "").await.status < 300);
    has!(first.get(&format!("/v1/runs/{id}?wait=1m")).await, { "status": "cancelled" });
}

#[tokio::test(flavor = "multi_thread")]
async fn hosts_work_behind_pgbouncer() {
    works_behind_pgbouncer("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hosts_work_behind_a_pgbouncer_that_drops_startup_options() {
    works_behind_pgbouncer("ignore_startup_parameters = options").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_needs_no_more_than_a_schema_that_was_made_for_it() {
    let database = Postgres::start().await;
    let url = database.url.replace("stepbox@", "narrow@");
    database
        .sql("CREATE ROLE narrow LOGIN; CREATE SCHEMA stepbox; GRANT USAGE, CREATE ON SCHEMA stepbox TO narrow")
        .await;
    runs_a_flow(&serve(&url).await).await;

    database.sql("DROP SCHEMA stepbox CASCADE").await;
    refusal(&url, "CREATE SCHEMA stepbox AUTHORIZATION").await;
    database.sql("CREATE SCHEMA stepbox").await;
    refusal(&url, "needs USAGE and CREATE").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sslrootcert_system_means_the_roots_of_the_system_and_requires_tls() {
    let secure = Postgres::with(true).await;
    let url = format!("{}?sslrootcert=system", secure.url);
    let trusting = Server::with("", |cli, serve| {
        let mut command = cli.command(&[serve, &["--database", &url]].concat());
        command.env("SSL_CERT_FILE", secure.folder.path().join("ca.pem"));
        command
    });
    runs_a_flow(&trusting.await).await;
    refusal(&url, "certificate").await;

    let plain = Postgres::start().await;
    refusal(&format!("{}?sslrootcert=system", plain.url), "does not support TLS").await;
    refusal(&format!("{}?sslrootcert=system&sslmode=disable", plain.url), "needs TLS").await;
}

/// Makes `NAME.crt` and `NAME.key` as PostgreSQL's manual does, and returns their path without the extension.
fn self_signed(database: &Postgres, name: &str, subject: &str, more: &[&str]) -> String {
    let folder = database.folder.path();
    let stem = folder.join(name).display().to_string();
    let key = format!("{stem}.key");
    let mut openssl = Command::new("openssl");
    openssl.args("req -new -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1".split(' '));
    Said::of(openssl.args(["-subj", subject, "-out", &format!("{stem}.crt"), "-keyout", &key]).args(more)).exits(0);
    chown(Path::new(&key), Some(folder.metadata().unwrap().uid()), None).unwrap();
    stem
}

/// Restarts the server so that it takes only TLS, with the certificate at `stem`. `method` is for `pg_hba.conf`.
async fn restart_with_tls(database: &mut Postgres, stem: &str, method: &str, settings: &str) {
    let data = database.folder.path().join("data");
    let settings = format!("ssl = on\nssl_cert_file = '{stem}.crt'\nssl_key_file = '{stem}.key'\n{settings}\n");
    std::fs::write(data.join("postgresql.auto.conf"), settings).unwrap();
    std::fs::write(data.join("pg_hba.conf"), format!("hostssl all all 127.0.0.1/32 {method}\n")).unwrap();
    database.crash();
    database.start_again().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_self_signed_certificate_can_be_pinned() {
    let mut database = Postgres::start().await;
    let base = database.url.clone();
    let url = |mode: &str, stem: &str| format!("{base}?sslmode={mode}&sslrootcert={stem}.crt");
    let by_subject = self_signed(&database, "subject", "/CN=127.0.0.1", &[]);
    let by_extension = self_signed(&database, "extension", "/CN=db", &["-addext", "subjectAltName=IP:127.0.0.1"]);
    let misnamed = self_signed(&database, "misnamed", "/CN=127.0.0.1", &["-addext", "subjectAltName=DNS:db.example"]);

    restart_with_tls(&mut database, &by_subject, "trust", "").await;
    runs_a_flow(&serve(&url("verify-full", &by_subject)).await).await;
    refusal(&url("require", &misnamed), "certificate").await;

    restart_with_tls(&mut database, &by_extension, "trust", "").await;
    serve(&url("verify-full", &by_extension)).await;

    restart_with_tls(&mut database, &misnamed, "trust", "").await;
    serve(&url("verify-ca", &misnamed)).await;
    refusal(&url("verify-full", &misnamed), "not valid for name").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_logs_in_with_a_client_certificate() {
    let mut database = Postgres::start().await;
    let leaf = ["-addext", "basicConstraints=critical,CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"];
    let server = self_signed(&database, "server", "/CN=db", &leaf);
    let client = self_signed(&database, "client", "/CN=stepbox", &[]);
    restart_with_tls(&mut database, &server, "cert", &format!("ssl_ca_file = '{client}.crt'")).await;

    let url = format!("{}?sslmode=verify-full&sslrootcert={server}.crt", database.url);
    runs_a_flow(&serve(&format!("{url}&sslcert={client}.crt&sslkey={client}.key")).await).await;
    refusal(&url, "requires a valid client certificate").await;
    refusal(&format!("{url}&sslcert={client}.crt"), "must both be given").await;
    refusal(&format!("{url}&sslcert={client}.crt&sslkey={server}.key"), "cannot be used together").await;
    refusal(&format!("{url}&sslcert={client}.crt&sslkey={client}.crt"), "unencrypted key").await;
}
