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

type BoxError = Box<dyn std::error::Error + Send + Sync>;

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

impl Books {
    /// Posts an entry, and returns the account's new balance.
    fn post(&mut self, call: CallContext, entry: Entry) -> i64 {
        if let Some(balance) = self.answers.get(&call.idempotency_key) {
            return *balance;
        }
        let balance = self.balances.entry((call.tenant, entry.account)).or_default();
        *balance = balance.saturating_add(entry.cents);
        self.answers.insert(call.idempotency_key, *balance);
        *balance
    }
}

fn ledger() -> Interface {
    let books = Arc::new(Mutex::new(Books::default()));
    Interface::new("acme:ledger/post", Class::Writes).function("entry", move |call: CallContext, entry: Entry| {
        let balance = books.lock().post(call, entry);
        std::future::ready(Ok(balance))
    })
}

/// Adds a tenant to the running host, with the flow `pay`.
async fn welcome(host: &Host, name: &str) -> Result<Tenant, BoxError> {
    let tenant = host.set_tenant(name, Policy::from_toml("effects = ['acme:ledger/post']")?).await?;
    tenant.upload("ledger", tokio::fs::read("guest-examples/build/ledger.wasm").await?).await?;
    tenant.deploy(PAY).await?;
    Ok(tenant)
}

fn service(host: &Host) -> Router {
    // Stands in for the service's own sign-in: this one believes a header, and so listens on loopback alone.
    let sign_in = async |State(host): State<Host>, mut request: Request| {
        let name = request.headers().get("x-tenant").and_then(|name| name.to_str().ok());
        if let Some(name) = name
            && let Ok(tenant) = host.tenant(name)
        {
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
async fn main() -> Result<(), BoxError> {
    let data = tempfile::tempdir()?;
    let host = Host::builder().data_dir(data.path()).interface(ledger()).build().await?;
    let service = service(&host);

    let acme = welcome(&host, "acme").await?;
    let run = acme.start("pay", &json!({ "payer": "shop", "to": "ada", "cents": 450 })).await?.finished().await?;
    println!("The transfer {}: {}", run.status, run.record);
    acme.upload("list-price", tokio::fs::read("guest-examples/build/list_price.wasm").await?).await?;
    match acme.deploy(REFUSED).await {
        Err(refusal) => println!("The ledger as a fallback is refused:\n{refusal}"),
        Ok(_) => return Err("the ledger was accepted as a fallback".into()),
    }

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
