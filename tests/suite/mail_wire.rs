//! What goes out over SMTP, and what a step reports of each recipient.

use serde_json::{Value, json};
use stepbox::Policy;
use stepbox_tests::{FaultyRelay, Helper, Lab, free_port, has};

/// Runs a `notify` step that may be retried once, and returns its history entry.
async fn notify(lab: &Lab, to: Value, subject: &str, body: &str) -> Value {
    let step = "- { id: a, notify: { to: '{input.to}', subject: '{input.subject}', body: '{input.body}' }, retry: { count: 1, every: 1ms } }";
    lab.deploy("mail", step).await;
    let id = lab.start("mail", json!({ "to": to, "subject": subject, "body": body })).await;
    lab.finished(&id).await["steps"][0].take()
}

#[tokio::test]
async fn a_mail_is_mime_and_the_host_greets_with_a_real_name() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    notify(&lab, json!("ada@example.com"), "s", "b").await;
    assert!(relay.mails()[0].lines.contains(&"MIME-Version: 1.0".into()));

    lab.set_policy(&(relay.policy() + "ehlo = 'app.example.org'")).await;
    notify(&lab, json!("ada@example.com"), "s", "b").await;
    has!(relay.mails(), [{ "ehlo": "example.com" }, { "ehlo": "app.example.org" }]);

    let refusal = Policy::from_toml(&(relay.policy() + "ehlo = 'two words'")).unwrap_err().to_string();
    assert!(refusal.contains("is not a host name"), "{refusal}");
}

#[tokio::test]
async fn no_line_passes_998_bytes_or_holds_a_bare_line_end() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    let mut to: Vec<String> = (0..99).map(|n| format!("reader-{n}@example.com")).collect();
    to.push(format!("{} <ada@example.com>", "\\".repeat(490)));
    for subject in ["x".repeat(2000), format!("a{}b", " ".repeat(1500)), "x".repeat(900)] {
        for body in ["y".repeat(5000), "one\rtwo\nthree\r\r\n.\r\n".into()] {
            has!(notify(&lab, json!(to), &subject, &body).await, { "status": "succeeded" });
        }
    }
    for line in relay.mails().iter().flat_map(|mail| &mail.lines) {
        assert!(line.len() <= 998 && !line.contains(['\r', '\n']), "{line:?}");
    }
}

#[tokio::test]
async fn a_real_parser_reads_names_and_a_long_subject_as_they_were_given() {
    let folder = tempfile::tempdir().unwrap();
    let port = free_port();
    let server = Helper::start("smtp", port, folder.path()).await;
    let policy =
        format!("effects = ['mail']\n[mail]\nurl = 'smtp://localhost:{port}'\nfrom = 'Shop (EU) <shop@example.com>'");
    let to = json!(["Ada (Sales) <ada@example.com>", "bob@example.com (Bob)", "\"Eve E\" <eve@example.com>"]);
    let subject = "x".repeat(1500);
    notify(&Lab::new(&policy).await, to, &subject, "Grüße").await;
    has!(server.mail(), [{
        "to": ["ada@example.com", "bob@example.com", "eve@example.com"],
        "headers": {
            "from": "\"Shop (EU)\" <shop@example.com>",
            "to": "\"Ada (Sales)\" <ada@example.com>, Bob <bob@example.com>, Eve E <eve@example.com>",
            "subject": subject,
        },
        "body": "~Grüße",
    }]);
}

#[tokio::test]
async fn an_international_domain_needs_no_extension_and_a_name_hides_no_address() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    has!(notify(&lab, json!("Jörg <joerg@bücher.example>"), "s", "b").await, { "status": "succeeded" });
    has!(notify(&lab, json!("jörg@example.com"), "s", "b").await["error"], { "code": "rejected", "message": "~jörg@example.com" });
    has!(notify(&lab, json!("ada@example.com, Bob <bob@example.com>"), "s", "b").await["error"], { "code": "invalid" });
    has!(relay.mails(), [{ "to": ["joerg@xn--bcher-kva.example"] }]);
}

#[tokio::test]
async fn a_refused_recipient_is_named_and_the_others_get_the_mail_once() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    let visit = notify(&lab, json!(["ada@example.com", "unknown@example.com", "bob@example.com"]), "s", "b").await;
    let words = "~took the mail for 2 of 3 recipients, and rejected it for unknown@example.com";
    has!(visit["attempts"], [{ "error": { "class": "permanent", "code": "rejected", "message": words, "detail": "~550" } }]);
    has!(relay.mails(), [{ "to": ["ada@example.com", "bob@example.com"] }]);

    let run = lab.run("- { id: a, notify: { to: unknown@example.com, subject: s, body: b } }").await;
    has!(run, { "unsettled": [], "error": { "code": "rejected", "message": "~unknown@example.com" } });
}

#[tokio::test]
async fn a_retry_goes_only_to_the_recipient_who_was_deferred() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    let visit = notify(&lab, json!(["full@example.com", "ada@example.com"]), "s", "b").await;
    has!(visit, { "status": "succeeded", "attempts": [{ "error": { "code": "deferred", "message": "~full@example.com" } }, {}] });
    has!(relay.mails(), [{ "to": ["ada@example.com"] }, { "to": ["full@example.com"] }]);
}

/// Composing this in quadratic time moves 4 TB of memory, which outlasts any test.
#[tokio::test]
async fn a_large_body_of_short_lines_is_sent() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&(relay.policy() + "[limits]\npayload = '8MiB'\ntimeout = '100s'")).await;
    let lines = 1_500_000;
    has!(notify(&lab, json!("ada@example.com"), "s", &"ab\n".repeat(lines)).await, { "status": "succeeded" });
    assert_eq!(relay.mails()[0].lines.iter().filter(|line| *line == "ab").count(), lines);
}
