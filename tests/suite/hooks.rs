//! Hooks of format 2: signatures, expressions over the request, and responses.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::json;
use sha2::{Digest, Sha256};
use stepbox::{Error, HookAnswer, HookRequest, Policy, RunFilter};
use stepbox_tests::{Lab, Reply, Server, format_2, has};

const SECRET: &str = "It's a Secret to Everybody";

/// Policy lines for the hook `name`, whose URL ends in that name. Its secret is in the file `new` of `folder`.
pub(crate) fn grant(folder: &Path, name: &str, flow: &str, verify: &str) -> String {
    std::fs::write(folder.join("new"), SECRET).unwrap();
    let secrets = ["new", "old"].map(|name| format!("{name} = {{ file = {} }}\n", json!(folder.join(name)))).concat();
    let verify =
        if verify.is_empty() { String::new() } else { format!("verify = {{ {verify}, secret = ['new', 'old'] }}") };
    let sha256 = hex::encode(Sha256::digest(name));
    format!("[secrets]\n{secrets}[triggers.hooks.{name}]\nflow = '{flow}'\nsha256 = '{sha256}'\n{verify}\n")
}

fn sign(secret: &str, text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes())
}

pub(crate) fn stripe_signature(body: &str, seconds_ago: i64) -> String {
    let time = jiff::Timestamp::now().as_second() - seconds_ago;
    format!("t={time},v1={},v1={},v0=00", "00".repeat(32), hex::encode(sign(SECRET, &format!("{time}.{body}"))))
}

struct Receiver {
    lab: Lab,
    secrets: tempfile::TempDir,
}

impl Receiver {
    async fn new(verify: &str, trigger: &str) -> Self {
        let secrets = tempfile::tempdir().unwrap();
        let lab = Lab::new(&grant(secrets.path(), "h", "flow", verify)).await;
        lab.deploy(
            "flow",
            &format_2(&format!("triggers: [{{ hook: h, {trigger} }}]\nsteps: [{{ id: a, set: {{}} }}]")),
        )
        .await;
        Self { lab, secrets }
    }

    async fn post(&self, headers: &[(&str, &str)], body: &str) -> stepbox::Result<HookAnswer> {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.lab.host.hook("h")?.receive(HookRequest::post(headers, body)).await
    }

    async fn runs(&self) -> usize {
        self.lab.tenant.runs(&RunFilter::default()).await.unwrap().runs.len()
    }

    /// The request starts a run, and with another body or without any one header it is refused.
    async fn takes_only(&self, headers: &[(&str, &str)], body: &str) {
        let before = self.runs().await;
        assert!(matches!(self.post(headers, &format!("{body} ")).await, Err(Error::BadSignature(_))));
        for left_out in 0..headers.len() {
            let fewer = [&headers[..left_out], &headers[left_out + 1..]].concat();
            assert!(matches!(self.post(&fewer, body).await, Err(Error::BadSignature(why)) if why.contains("missing")));
        }
        assert_eq!(self.post(headers, body).await.unwrap().status, 202);
        assert_eq!(self.runs().await, before + 1);
    }
}

/// The signatures of GitHub and Standard Webhooks are the examples that they publish.
#[tokio::test]
async fn each_scheme_takes_its_senders_signature_and_no_other() {
    let github = [("X-Hub-Signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")];
    Receiver::new("scheme = 'github'", "").await.takes_only(&github, "Hello, World!").await;

    let shopify = BASE64_STANDARD.encode(sign(SECRET, "{}"));
    Receiver::new("scheme = 'shopify'", "").await.takes_only(&[("X-Shopify-Hmac-Sha256", &shopify)], "{}").await;
    Receiver::new("scheme = 'stripe'", "")
        .await
        .takes_only(&[("Stripe-Signature", &stripe_signature("{}", 0))], "{}")
        .await;

    let now = jiff::Timestamp::now().as_second().to_string();
    let slack = format!("v0={}", hex::encode(sign(SECRET, &format!("v0:{now}:a=1"))));
    let headers = [("X-Slack-Request-Timestamp", &*now), ("X-Slack-Signature", &slack)];
    Receiver::new("scheme = 'slack'", "").await.takes_only(&headers, "a=1").await;

    let sha512 = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, SECRET.as_bytes()), b"{}");
    let plain = "scheme = 'hmac', header = 'X-Sig', prefix = 'v=', algorithm = 'sha512', encoding = 'base64'";
    Receiver::new(plain, "")
        .await
        .takes_only(&[("x-sig", &format!("v={}", BASE64_STANDARD.encode(sha512)))], "{}")
        .await;

    let standard = Receiver::new("scheme = 'standard-webhooks'", "").await;
    std::fs::write(standard.secrets.path().join("old"), "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\n").unwrap();
    let signature = "v1a,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let headers = [
        ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
        ("webhook-timestamp", "1614265330"),
        ("webhook-signature", signature),
    ];
    // It was signed in 2021, so all but its time is right.
    let why = async |body| standard.post(&headers, body).await.unwrap_err().to_string();
    assert!(why(r#"{"test": 2432232314}"#).await.contains("signed more than 5m from now"));
    assert!(why(r#"{"test": 2432232315}"#).await.contains("does not match"));
}

#[tokio::test]
async fn a_signature_is_good_within_the_tolerance_and_by_either_secret_but_never_by_an_empty_one() {
    let receiver = Receiver::new("scheme = 'stripe', tolerance = '1h'", "").await;
    let signed =
        async |seconds_ago| receiver.post(&[("stripe-signature", &stripe_signature("{}", seconds_ago))], "{}").await;
    assert!(signed(3000).await.is_ok() && signed(4000).await.is_err() && signed(-4000).await.is_err());

    let secret = |name, value| std::fs::write(receiver.secrets.path().join(name), value).unwrap();
    secret("new", "another");
    assert!(matches!(signed(0).await, Err(Error::BadSignature(_))));
    secret("old", SECRET);
    assert!(signed(0).await.is_ok());
    secret("new", "");
    secret("old", "");
    assert!(matches!(signed(0).await, Err(Error::Unavailable(_))));
}

#[test]
fn a_policy_names_what_is_wrong_with_its_verify() {
    let folder = tempfile::tempdir().unwrap();
    for (verify, words) in [
        ("scheme = 'strip'", "did you mean `stripe`?"),
        ("scheme = 'hmac'", "`header` is missing"),
        ("scheme = 'github', tolerance = '1m'", "`tolerance` does nothing"),
        ("scheme = 'stripe', header = 'x'", "`header` does nothing"),
    ] {
        let refusal = Policy::from_toml(&grant(folder.path(), "h", "flow", verify)).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn only_the_input_is_stored_and_a_request_that_cannot_give_one_stores_nothing() {
    let receiver = Receiver::new("", "dedupe: '{request.body.id}', input: { tags: '{request.body.tag}' }").await;
    let form = [("Content-Type", "application/x-www-form-urlencoded"), ("Cookie", "private")];
    let long_id = "x".repeat(1000);
    let first = receiver.post(&form, &format!("id={long_id}&tag=a+b&tag=%C3%A9")).await.unwrap();
    assert_eq!(receiver.post(&[], &json!({ "id": long_id, "tag": 1 }).to_string()).await.unwrap(), first);
    let run = receiver.lab.finished(&first.run.unwrap()).await;
    assert_eq!(run["input"], json!({ "tags": ["a b", "é"] }));

    for (body, words) in
        [("{", "not JSON"), (r#"{"tag": 1}"#, "has no `id`"), (r#"{"id": null, "tag": 1}"#, "names no event")]
    {
        let refusal = receiver.post(&[("content-type", "application/json")], body).await.unwrap_err();
        assert!(matches!(&refusal, Error::Invalid(why) if why.contains(words)), "{refusal}");
    }
    assert_eq!(receiver.runs().await, 1);
}

#[tokio::test]
async fn a_sender_is_answered_from_its_request_or_from_the_runs_output() {
    let secrets = tempfile::tempdir().unwrap();
    let server = Server::start("", &[]).await;
    let policy = grant(secrets.path(), "h", "flow", "scheme = 'github'") + &stepbox_tests::tokens("acme");
    server.cli.write("policies/acme.toml", policy);
    let mut server = server;
    server.restart(rustix::process::Signal::TERM).await;
    let text = r#"
        input: { n: u32 }
        triggers:
          - hook: h
            if: request.body.type == "order"
            dedupe: "{request.body.n}"
            respond:
              - { when: has(request.query.challenge), body: "{request.query.challenge}" }
              - { when: has(request.query.xml), contentType: text/xml, body: "<a>{request.query.xml}</a>" }
              - { when: has(request.query.soon), body: "{output}", timeout: 1ms }
              - { status: 201, body: { half: "{output}" }, timeout: 2m }
        steps:
          - { id: slow, if: input.n == 4, wait: { for: 1h } }
        output: "{10 / input.n}""#;
    server.deploy("flow", &format_2(text)).await;
    let get = async |query: &str| Reply::of(server.request(&format!("GET /v1/hooks/h{query}"))).await.unwrap();
    let post = async |query: &str, body: serde_json::Value| {
        let signature = format!("sha256={}", hex::encode(sign(SECRET, &body.to_string())));
        let request = server.request(&format!("POST /v1/hooks/h{query}")).header("x-hub-signature-256", signature);
        Reply::of(request.body(body.to_string())).await.unwrap()
    };

    let handshake = get("?challenge=%3Cscript%3E").await;
    assert_eq!((handshake.status, &*handshake.text), (200, "<script>"));
    for (name, value) in
        [("content-type", "text/plain"), ("x-content-type-options", "nosniff"), ("content-security-policy", "sandbox")]
    {
        assert!(handshake.headers[name].to_str().unwrap().starts_with(value));
    }
    assert_eq!(get("?xml=%3Cb%3E").await.text, "<a>&lt;b&gt;</a>");
    Reply::of(server.request("POST /v1/hooks/h?challenge=x").body("{}")).await.unwrap().is(401);
    assert_eq!(post("", json!({ "type": "other" })).await.is(200), json!({ "ignored": true }));
    assert!(server.runs("").await.is_empty());

    for _ in 0..2 {
        assert_eq!(post("", json!({ "type": "order", "n": 2 })).await.is(201), json!({ "half": 5 }));
    }
    has!(post("", json!({ "type": "order", "n": 0 })).await.is(500), { "id": "~" });
    has!(post("?soon", json!({ "type": "order", "n": 4 })).await.is(202), { "id": "~" });
    has!(post("", json!({ "type": "order", "n": -1 })).await.is(422), { "detail": "~out of range" });
    assert_eq!(server.runs("").await.len(), 3);
}

#[tokio::test]
async fn a_get_starts_a_run_only_for_a_response_that_needs_one_and_never_without_its_signature() {
    let get = async |receiver: &Receiver| {
        receiver.lab.host.hook("h").unwrap().receive(HookRequest::get(Vec::new()).query("a=1")).await
    };
    let needs_run = "input: '{request.query}', respond: { body: '{run.id}' }";
    assert!(matches!(get(&Receiver::new("", "").await).await, Err(Error::Invalid(_))));
    assert_eq!(get(&Receiver::new("", "respond: { status: 204 }").await).await.unwrap().run, None);
    assert!(matches!(get(&Receiver::new("scheme = 'github'", needs_run).await).await, Err(Error::BadSignature(_))));
    for quoting in
        ["if: request.query.b == '1', respond: { body: '{run.id}' }", "respond: { body: '{request.query.b}' }"]
    {
        assert!(matches!(get(&Receiver::new("scheme = 'github'", quoting).await).await, Err(Error::BadSignature(_))));
    }
    let answer = get(&Receiver::new("", needs_run).await).await.unwrap();
    assert_eq!(answer.run, Some(answer.body));
}

#[tokio::test]
async fn a_senders_text_stays_text_in_a_response_of_json() {
    let receiver = Receiver::new("", "respond: { contentType: application/json, body: '{request.raw}' }").await;
    assert_eq!(receiver.post(&[], r#"a"b"#).await.unwrap().body, r#""a\"b""#);
    let trigger = r#"{ hook: h, respond: { contentType: application/json, body: '["{request.raw}"]' } }"#;
    let text = format_2(&format!("triggers: [{trigger}]\nsteps: [{{ id: a, set: {{}} }}]"));
    assert!(receiver.lab.try_deploy("flow", &text).await.unwrap_err().to_string().contains("break out"));
}
