//! The time that an upload takes, for a tenant's first component in a language and for later ones.

use std::time::Instant;

use stepbox_tests::{Server, guest_bytes};

use crate::Plan;
use crate::report::Report;

/// Each guest has other functions and imports than those before it.
const UPLOADS: [(&str, [&str; 3]); 2] =
    [("Python", ["new-python", "python", "sales"]), ("TypeScript", ["new-typescript", "typescript", "webhook"])];

pub(crate) async fn run(plan: &Plan) -> Report {
    let mut report = Report::new("uploads of built components, seconds");
    let build = &plan.builds.all()[0];
    let with_empty_cache = |cli: &stepbox_tests::Cli, serve: &[&str]| {
        let mut command = build.stepbox(cli, serve);
        command.env("STEPBOX_CACHE", cli.path("cache"));
        command
    };
    let server = Server::with("", with_empty_cache).await;
    for (language, guests) in UPLOADS {
        for (place, guest) in ["first", "second", "third"].into_iter().zip(guests) {
            let bytes = guest_bytes(guest);
            let began = Instant::now();
            server.send(&format!("PUT /v1/components/{guest}"), bytes).await.is(200);
            report.add(build, &format!("{language}: the {place}"), began.elapsed().as_secs_f64());
        }
    }
    report
}
