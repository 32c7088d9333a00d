//! A service that embeds Stepbox and offers a writing interface that does nothing.

use axum::serve::ListenerExt;
use stepbox::{Class, Host, Interface, Policy};

pub(crate) async fn serve(address: &str) {
    let outside = Interface::new("test:guests/outside", Class::Writes)
        .function("write", async |_, _: serde::de::IgnoredAny| Ok(()));
    let mut builder = Host::builder().interface(outside);
    for tenant in ["acme", "other"] {
        builder = builder.tenant(tenant, Policy::from_file(format!("policies/{tenant}.toml")).expect("the policy"));
    }
    if let Ok(url) = std::env::var("DATABASE") {
        builder = builder.database(url);
    }
    let host = builder.build().await.expect("the host opens");
    let listener = tokio::net::TcpListener::bind(address).await.expect("the port");
    let listener = listener.tap_io(|stream| {
        if let Err(error) = stream.set_nodelay(true) {
            eprintln!("cannot set TCP_NODELAY: {error}");
        }
    });
    println!("listening");
    axum::serve(listener, stepbox_server::router(host)).await.expect("it serves");
}
