//! A service that embeds Stepbox and gives steps its own ledger.
//!
//! After `make demo`, run it from the checkout with `cargo run --example embed`. It shows a transfer and a refused
//! fallback, and then serves until Ctrl-C. With `-- --once` it ends before serving.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::routing::put;
use axum::{Router, middleware};
use parking_lot::Mutex;
use serde_json::json;
use stepbox::{CallContext, Class, Host, Interface, Policy, Role, Tenant};
use stepbox_server::Caller;

type Failed = Box<dyn std::error::Error + Send + Sync>;

const PAY: &str = "
name: pay
components: { ledger: ledger.wasm }
input: { payer: string, to: string, cents: s64 }
steps:
  - { id: move, uses: ledger.transfer, with: '{input}', idempotent: true, retry: { count: 3 } }
  - { id: done, set: { balance: '{steps.move}' } }";

const REFUSED: &str = "
name: refused
components: { ledger: ledger.wasm, list-price: list_price.wasm }
steps:
  - id: quote
    uses: list-price.quote
    with: { sku: tea, quantity: 1 }
    fallback: { uses: ledger.transfer, with: { payer: shop, to: ada, cents: 450 } }";

#[derive(serde::Deserialize)]
struct Entry {
    account: String,
    cents: i64,
}

#[derive(Default)]
struct Books {
    balances: HashMap<(String, String), i64>,
    /// By idempotency key, so that a retry posts nothing twice.
    answers: HashMap<String, i64>,
}

fn ledger() -> Interface {
    let books = Arc::new(Mutex::new(Books::default()));
    Interface::new("acme:ledger/post", Class::Writes).function("entry", move |call: CallContext, entry: Entry| {
        let Books { balances, answers } = &mut *books.lock();
        let post = || {
            *balances
                .entry((call.tenant, entry.account))
                .and_modify(|sum| *sum = sum.saturating_add(entry.cents))
                .or_insert(entry.cents)
        };
        std::future::ready(Ok(*answers.entry(call.idempotency_key).or_insert_with(post)))
    })
}

/// Adds a tenant to the running host, with the flow `pay`.
async fn welcome(host: &Host, name: &str) -> Result<Tenant, Failed> {
    let tenant = host.set_tenant(name, Policy::from_toml("effects = ['acme:ledger/post']")?).await?;
    tenant.upload("ledger", tokio::fs::read("guest-examples/build/ledger.wasm").await?).await?;
    tenant.deploy(PAY).await?;
    Ok(tenant)
}

fn service(host: &Host) -> Router {
    // Stands in for the service's own sign-in: this one believes a header, and so listens on loopback alone.
    let sign_in = async |State(host): State<Host>, mut request: Request| {
        if let Some(tenant) = request.headers().get("x-tenant").and_then(|name| host.tenant(name.to_str().ok()?).ok()) {
            request.extensions_mut().insert(Caller::new(tenant, Role::Operator));
        }
        request
    };
    let add_tenant = async |State(host): State<Host>, Path(name): Path<String>| {
        welcome(&host, &name)
            .await
            .map(|_| StatusCode::CREATED)
            .map_err(|why| (StatusCode::BAD_REQUEST, why.to_string()))
    };
    let api = stepbox_server::router(host.clone()).layer(middleware::map_request_with_state(host.clone(), sign_in));
    Router::new().route("/tenants/{name}", put(add_tenant)).with_state(host.clone()).nest("/workflows", api)
}

#[tokio::main]
async fn main() -> Result<(), Failed> {
    let data = tempfile::tempdir()?;
    let host = Host::builder().data_dir(data.path()).interface(ledger()).build().await?;
    let service = service(&host);

    let acme = welcome(&host, "acme").await?;
    let run = acme.start("pay", &json!({ "payer": "shop", "to": "ada", "cents": 450 })).await?.finished().await?;
    println!("The transfer {}: {}", run.status, run.record);
    acme.upload("list-price", tokio::fs::read("guest-examples/build/list_price.wasm").await?).await?;
    println!("The ledger as a fallback is refused:\n{}", acme.deploy(REFUSED).await.err().ok_or("it was deployed")?);

    if !std::env::args().any(|argument| argument == "--once") {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:7421").await?;
        println!("\nTry:\n  curl -X PUT 127.0.0.1:7421/tenants/globex");
        println!(
            r#"  curl -H 'x-tenant: globex' -d '{{"payer": "a", "to": "b", "cents": 5}}' '127.0.0.1:7421/workflows/v1/flows/pay/runs?wait=5s'"#
        );
        axum::serve(listener, service).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
    }
    host.shutdown().await;
    Ok(())
}
