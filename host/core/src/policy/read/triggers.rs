//! `[triggers]`.

use super::Reader;
use crate::diagnostic::Problems;
use crate::document::Node;
use crate::policy::{HookGrant, Nats, Triggers};

const NATS_KEYS: &[&str] = &["url", "streams", "token", "username", "password", "credentials", "ca"];

impl Reader<'_> {
    pub(super) fn triggers(&mut self, node: &Node) -> Option<Triggers> {
        let fields = self.problems.fields(node, &["cron", "hooks", "jetstream"])?;
        Some(Triggers {
            cron: self.flag(fields, "cron"),
            hooks: self.table(fields.get("hooks"), Self::hook),
            jetstream: self.table(fields.get("jetstream"), Self::nats),
        })
    }

    fn hook(&mut self, node: &Node) -> Option<HookGrant> {
        let fields = self.problems.fields(node, &["flow", "sha256", "verify"])?;
        let flow = self.problems.needed(fields, "flow", Problems::name);
        let sha256 = self.sha256(fields, "hook");
        let verify = fields.get("verify").and_then(|node| self.verification(node));
        Some(HookGrant { flow: flow?.into(), sha256: sha256?, verify })
    }

    fn nats(&mut self, node: &Node) -> Option<Nats> {
        let fields = self.problems.fields(node, NATS_KEYS)?;
        let token = fields.get("token").and_then(|node| self.secret_reference(node));
        let credentials = fields.get("credentials").and_then(|node| self.secret_reference(node));
        // Released policies may have a `username` alone, which has no effect.
        let login = if fields.has("password") { self.login(fields) } else { None };
        let login = login.map(|login| (login.username, login.password_secret));

        let streams = self.problems.required(fields, "streams");
        let streams = self.list(streams, |reader, stream| reader.problems.name(stream).map(String::from));
        let help = "write `nats://HOST:PORT` or `tls://HOST:PORT`; a login has keys of its own";
        let url = self.server_url(fields, &["nats", "tls"], "a NATS server", help)?;
        Some(Nats { url: url.into(), streams, token, login, credentials, ca: self.path(fields, "ca") })
    }
}
