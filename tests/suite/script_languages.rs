//! What scripts find of their languages and standard libraries.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::signature;
use serde_json::{Value, json};
use stepbox_tests::{Behaviour, FaultyServer, Lab, Mock, has};

use crate::scripts::{call, upload};

/// Each line of `table` is an expression, ` => `, and the JSON that it gives. After `!` stands a part of what it throws.
async fn assert_values(lab: &Lab, table: &str) {
    let cases: Vec<_> = table.lines().filter_map(|line| line.trim().rsplit_once(" => ")).collect();
    let expressions: Vec<_> = cases.iter().map(|(expression, _)| expression).collect();
    let visit = call(lab, "each", json!({ "expressions": expressions })).await;
    let results = visit["output"].as_array().unwrap_or_else(|| panic!("{visit}"));
    assert_eq!(results.len(), cases.len());
    let is_wrong = |((_, expected), result): &(&(&str, &str), &Value)| match expected.strip_prefix('!') {
        Some(part) => !result["threw"].as_str().is_some_and(|message| message.contains(part)),
        None => **result != serde_json::from_str::<Value>(expected).unwrap(),
    };
    let wrong =
        cases.iter().zip(results).filter(is_wrong).map(|((expression, _), result)| format!("{expression} => {result}"));
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

const JAVASCRIPT: &str = r#"
    export async function each(expressions: string[]) {
      const results = [];
      for (const expression of expressions) {
        results.push(await (async () => (0, eval)(`(async () => (${expression}))()`))().catch((why) => ({ threw: `${why}` })));
      }
      return results;
    }"#;

#[tokio::test]
async fn javascript_has_the_webs_objects_and_says_what_it_lacks() {
    // These expressions read the data of many locales in one attempt.
    let lab = Lab::new("limits.fuel = 100_000_000_000").await;
    upload(&lab, "s.ts", JAVASCRIPT).await;
    assert_values(
        &lab,
        r#"
        new URL("../b?x=1 2", "https://bücher.example/a/c").href => "https://xn--bcher-kva.example/b?x=1%202"
        new TextDecoder("windows-1252").decode(Uint8Array.of(0x80)) + new TextEncoder().encode("é") => "€195,169"
        await new Promise((resolve) => setTimeout(resolve, 5, "late")) => "late"
        ["e\u0301".normalize().length, /^\p{L}+$/u.test("Ωß"), btoa("a"), structuredClone(new Map([[1, 2]])).get(1)] => [1,true,"YQ==",2]
        new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode("abc"))).toHex().slice(0, 8) => "ba7816bf"
        (1234.5).toLocaleString("de-DE", { style: "currency", currency: "EUR" }) => "1.234,50\u00a0€"
        [(1234567.891).toLocaleString(), (1234567).toLocaleString("en-IN"), (0.25).toLocaleString("fr", { style: "percent" })] => ["1,234,567.891","12,34,567","25\u00a0%"]
        new Date(Date.UTC(2030, 6, 1, 12)).toLocaleString("en-GB", { timeZone: "America/New_York" }) => "01/07/2030, 08:00:00"
        new Intl.DateTimeFormat("ja-JP", { dateStyle: "long", timeZone: "Asia/Tokyo" }).format(Date.UTC(2030, 0, 1, 20)) => "2030年1月2日"
        [new Intl.ListFormat("en").format(["a", "b", "c"]), new Intl.RelativeTimeFormat("es").format(-2, "day")] => ["a, b, and c","hace 2 días"]
        ["b", "Ä", "a", "Z"].sort((a, b) => a.localeCompare(b)) => ["a","Ä","b","Z"]
        Math.abs(Date.now() - Date.parse(new Date().toISOString())) < 1000 && new Date().getFullYear() > 2000 => true
        (1).toLocaleString("sw-KE") => !the locale `sw-KE` is not offered
        new Date().toLocaleString("en", { timeZone: "Mars/Olympus" }) => !RangeError
        await crypto.subtle.generateKey() => !is not offered
        new Date(0).toLocaleTimeString("en-US") => "12:00:00 AM"
        new Date(0).toLocaleDateString("th-TH") => !the calendar `buddhist` is not offered
        (function deep(n) { return n && 1 + deep(n - 1); })(1200) => 1200
        typeof native => "undefined"
        "#,
    )
    .await;
}

#[tokio::test]
async fn signatures_for_jwts_are_those_that_others_verify() {
    let lab = Lab::local().await;
    let source = r#"
        export async function sign(key: Uint8Array, algorithm: unknown): Promise<Uint8Array> {
          const imported = await crypto.subtle.importKey(algorithm.name === "HMAC" ? "raw" : "pkcs8", key, algorithm, false, ["sign"]);
          return new Uint8Array(await crypto.subtle.sign(algorithm, imported, new TextEncoder().encode("claims")));
        }"#;
    upload(&lab, "s.ts", source).await;
    let sign = async |key: &[u8], algorithm: Value| {
        let visit = call(&lab, "sign", json!({ "key": BASE64_STANDARD.encode(key), "algorithm": algorithm })).await;
        BASE64_STANDARD.decode(visit["output"].as_str().unwrap_or_else(|| panic!("{visit}"))).unwrap()
    };

    let signed = sign(b"secret", json!({ "name": "HMAC", "hash": "SHA-256" })).await;
    ring::hmac::verify(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"secret"), b"claims", &signed).unwrap();

    let random = ring::rand::SystemRandom::new();
    let key = signature::EcdsaKeyPair::generate_pkcs8(&signature::ECDSA_P256_SHA256_FIXED_SIGNING, &random).unwrap();
    let pair = signature::EcdsaKeyPair::from_pkcs8(&signature::ECDSA_P256_SHA256_FIXED_SIGNING, key.as_ref(), &random)
        .unwrap();
    let signed = sign(key.as_ref(), json!({ "name": "ECDSA", "namedCurve": "P-256", "hash": "SHA-256" })).await;
    let public = signature::KeyPair::public_key(&pair);
    signature::UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, public).verify(b"claims", &signed).unwrap();

    let generate = "process.stdout.write(crypto.generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ type: 'pkcs8', format: 'der' }))";
    let key = std::process::Command::new("node").args(["-e", generate]).output().unwrap().stdout;
    let signed = sign(&key, json!({ "name": "RSASSA-PKCS1-v1_5", "hash": "SHA-256" })).await;
    let pair = signature::RsaKeyPair::from_pkcs8(&key).unwrap();
    signature::UnparsedPublicKey::new(&signature::RSA_PKCS1_2048_8192_SHA256, pair.public())
        .verify(b"claims", &signed)
        .unwrap();
}

const PYTHON: &str = "
import importlib
class Modules(dict):
    def __missing__(self, name):
        return getattr(importlib.import_module('builtins'), name, None) or importlib.import_module(name)
def each(expressions: list[str]):
    for expression in expressions:
        try:
            yield eval(expression, {}, Modules())
        except Exception as why:
            yield {'threw': repr(why)}
";

#[tokio::test]
async fn python_has_its_standard_library_and_says_what_it_lacks() {
    let lab = Lab::local().await;
    upload(&lab, "s.py", PYTHON).await;
    assert_values(
        &lab,
        r#"
        [b"\xef\xbb\xbfa".decode("utf-8-sig"), "я".encode("koi8-r").hex(), "あ".encode("shift_jis").hex()] => ["a","d1","82a0"]
        datetime.datetime.strptime("1 Jul 2030 12 +0000", "%d %b %Y %H %z").astimezone(zoneinfo.ZoneInfo("Europe/Berlin")) => "2030-07-01T14:00:00+02:00"
        [(file := io.BytesIO()) and (made := zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED)).writestr("a", "b"), made.close(), zipfile.ZipFile(file).read("a").decode()] => [null,null,"b"]
        asyncio.run(asyncio.wait_for(asyncio.sleep(0.01, "late"), 60)) => "late"
        [collections.Counter("aab").most_common(1), decimal.Decimal("0.1") * 3, statistics.median([1, 3])] => [[["a",2]],"0.3",2.0]
        sqlite3.connect(":memory:").execute("select 1 + 1").fetchone() => [2]
        [hashlib.sha256(b"abc").hexdigest()[:8], gzip.decompress(gzip.compress(b"a")).decode(), shlex.split("a 'b c'")] => ["ba7816bf","a",["a","b c"]]
        open("/etc/passwd") => !FileNotFoundError
        threading.Thread().start() => !RuntimeError
        [importlib.import_module("email.utils").make_msgid()[0], uuid.uuid1().version, argparse.ArgumentParser().prog] => ["<",1,"s.py"]
        ctypes => !not offered
        ssl.create_default_context() => !not offered
        locale.setlocale(locale.LC_ALL, "de_DE.UTF-8") => !not offered
        "#,
    )
    .await;
}

#[tokio::test]
async fn each_http_client_of_python_goes_through_the_host() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let source = "
import asyncio, json, urllib.request
import httpx, requests
from stepbox import http_read
async def get(url: str):
    async with httpx.AsyncClient() as client:
        later = await client.get(url)
    return [json.load(urllib.request.urlopen(url)), requests.get(url, params={'a': 1}).json(), httpx.get(url).json(), later.json()]
def post(url: str):
    requests.post(url)
";
    upload(&lab, "s.py", source).await;
    has!(call(&lab, "get", json!({ "url": mock.url })).await, { "output": vec![json!({ "id": "ch_1" }); 4] });
    has!(mock.seen(), [{}, {}, { "query": "a=1" }, {}]);
    let closed = json!({ "url": mock.url });
    has!(call(&lab, "post", closed).await["error"], { "code": "denied", "message": "~from stepbox import http_write" });
}

#[tokio::test]
async fn clients_follow_redirects_and_retry_by_their_own_rules() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let python = "
import requests, urllib3
from stepbox import http_write
def log_in(url: str):
    session = requests.Session()
    session.mount('http://', requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(2, status_forcelist=[503])))
    response = session.post(url)
    return [response.status_code, response.url, requests.get(url, allow_redirects=False).status_code]
";
    let javascript = r#"
        import "stepbox:http-write";
        export async function logIn(url) {
          const response = await fetch(url, { method: "POST", body: "x" });
          return [response.status, response.url, (await fetch(url, { redirect: "manual" })).status];
        }"#;
    mock.script("/home", 503, json!({}));
    for (file, source) in [("s.py", python), ("s.js", javascript)] {
        upload(&lab, file, source).await;
        for _ in 0..2 {
            mock.script_raw("/login", 302, &[("location", "/home"), ("set-cookie", "sid=1")], b"");
        }
        let args = json!({ "url": mock.at("/login") });
        has!(call(&lab, "log-in", args.clone()).await, { "output": [200, mock.at("/home"), 302] });

        // A client would go on with a GET, and seem to have made its write.
        mock.script_raw("/login", 301, &[("location", "/home")], b"");
        has!(call(&lab, "log-in", args).await["error"], { "code": "redirected" });
    }
    has!(mock.seen()[1..3], vec![json!({ "method": "GET", "path": "/home", "headers": { "cookie": "sid=1" } }); 2]);
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_does_not_pass_for_one_that_was_never_sent() {
    let server = FaultyServer::start(|_, _| Behaviour::hang_up()).await;
    let lab = Lab::new(&server.policy()).await;
    let source = "
import httpx
from stepbox import http_write
def post(url: str):
    try:
        httpx.post(url)
    except httpx.ConnectError:
        return 'it would be sent again'
";
    upload(&lab, "s.py", source).await;
    has!(call(&lab, "post", json!({ "url": server.url })).await, { "status": "parked", "error": { "inDoubt": true } });
}
