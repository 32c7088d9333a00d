//! A service that embeds Stepbox and offers a writing interface that does nothing.

use axum::serve::ListenerExt;
use stepbox::{Class, Host, Interface, Policy};

pub(crate) async fn serve(address: &str) {
    let outside = Interface::new("test:guests/outside", Class::Writes)
        .function("write", async |_, _: serde::de::IgnoredAny| Ok(()));
    let policy = Policy::from_file("policies/acme.toml").expect("the policy");
    let mut builder = Host::builder().tenant("acme", policy).interface(outside);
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
