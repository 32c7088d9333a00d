//! A service that embeds Stepbox and offers a writing interface that does nothing.

use axum::serve::ListenerExt;
use stepbox::{Class, Host, Interface, Policy};

pub(crate) async fn serve(address: &str) {
    let outside = Interface::new("test:guests/outside", Class::Writes)
        .function("write", async |_, _: serde::de::IgnoredAny| Ok(()));
    let policy = Policy::from_file("policies/acme.toml").expect("the policy");
    let builder = Host::builder().tenant("acme", policy).interface(outside);
    let host = std::env::var("DATABASE")
        .into_iter()
        .fold(builder, stepbox::HostBuilder::database)
        .build()
        .await
        .expect("the host opens");
    let listener =
        tokio::net::TcpListener::bind(address).await.expect("the port").tap_io(|stream| _ = stream.set_nodelay(true));
    println!("listening");
    axum::serve(listener, stepbox_server::router(host)).await.expect("it serves");
}
