//! One suite for every backend of the store, written against its traits.

mod admin;
mod backends;
mod blobs;
mod catalog;
mod commits;
mod errors;
mod keys;
mod runs;
mod sharing;
mod triggers;
mod writes;

/// Runs each of a module's tests on each of the backends named.
macro_rules! on {
    ([$($backend:ident),*] $tests:tt) => {
        $($crate::conformance::on!($backend $tests);)*
    };
    ($backend:ident { $($test:ident)* }) => {
        mod $backend {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let backend = $crate::conformance::backends::Backend::$backend();
                super::$test(&backend.await).await;
            }
        )*}
    };
}
use on;
