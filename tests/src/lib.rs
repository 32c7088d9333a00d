//! What the tests, the soak and the benchmarks share: real hosts, real guests and real servers on loopback.

pub mod crash;
mod faulty;
mod lab;
mod mock;
mod nats;
mod postgres;
mod process;
mod s3;
mod server;
pub mod simulation;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};

use wit_parser::{Resolve, WorldId};

pub use self::faulty::{Behaviour, FaultyRelay, FaultyServer, RelayedMail, http_response};
pub use self::lab::{Lab, expand, format_2};
pub use self::mock::{Mock, Seen};
pub use self::nats::Nats;
pub use self::postgres::Postgres;
pub use self::process::{Cli, Helper, Process, Said, cpu_of_thread};
pub use self::s3::S3;
pub use self::server::{Reply, Server, client, tokens};

/// For `--host-token` and `--secret-key`.
pub const HOST_TOKEN: &str = "the-token-of-this-hosts-own-operator";
pub const SECRET_KEY: &str = "a-key-of-at-least-thirty-two-characters";

/// How long a test waits for what should happen at once. It only bounds a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A path in the checkout.
pub fn root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// The file of a test guest or an example, by the name that flows give it.
pub fn guest(name: &str) -> Option<PathBuf> {
    let example = format!("guest-examples/build/{}.wasm", name.replace('-', "_"));
    let [typescript, python] = ["ts", "py"].map(|extension| format!("tests/guests/scripts/{name}.{extension}"));
    let places = [format!("target/guests/{name}.wasm"), example, typescript, python];
    places.iter().map(|path| root(path)).find(|path| path.exists())
}

/// What a guest is uploaded as. A script's name has its extension.
pub fn upload_name(name: &str) -> String {
    match guest(name).as_deref().and_then(Path::extension).and_then(|extension| extension.to_str()) {
        Some(extension @ ("ts" | "py")) => format!("{name}.{extension}"),
        _ => name.into(),
    }
}

pub fn guest_bytes(name: &str) -> Vec<u8> {
    std::fs::read(guest(name).unwrap_or_else(|| panic!("`{name}` is not built; run `make examples guests`")))
        .expect("a guest")
}

/// The one world in `wit`, which may use the host's interfaces.
fn world_of(wit: &str) -> (Resolve, WorldId) {
    let mut resolve = Resolve::default();
    resolve.push_str("host.wit", stepbox_sandbox::WIT).expect("valid WIT");
    let package = resolve.push_str("world.wit", wit).expect("valid WIT");
    let world = resolve.select_world(&[package], None).expect("one world");
    (resolve, world)
}

/// A guest of the one world in `wit`, made of a core module in text or binary form.
pub fn with_wit(module: impl AsRef<[u8]>, wit: &str) -> Vec<u8> {
    let (resolve, world) = world_of(wit);
    let mut module = wat::parse_bytes(module.as_ref()).expect("a module").into_owned();
    wit_component::embed_component_metadata(&mut module, &resolve, world, wit_component::StringEncoding::UTF8)
        .expect("its WIT fits");
    module
}

/// A guest of the one world in `wit`, whose every function traps.
pub fn trapping(wit: &str) -> Vec<u8> {
    let (resolve, world) = world_of(wit);
    with_wit(wit_component::dummy_module(&resolve, world, wit_parser::ManglingAndAbi::Standard32), wit)
}

/// The `stepbox` binary of the profile that this program was built in, unless `STEPBOX_TEST_BINARY` names another.
pub fn binary() -> PathBuf {
    if let Some(path) = std::env::var_os("STEPBOX_TEST_BINARY") {
        return path.into();
    }
    let own = std::env::current_exe().expect("this program's path");
    own.ancestors().map(|folder| folder.join("stepbox")).find(|path| path.is_file()).expect("run `make host` first")
}

/// Native code is shared between tests, since an interpreter takes many seconds to compile.
pub fn artifacts() -> PathBuf {
    root("target/guests/artifacts")
}

/// A port on which nothing listens yet. It is below the range that the kernel hands out, so it stays free.
pub fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
    candidates.take(1000).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

/// `length` characters of Base64, which differ with `seed` and compress to no less than three quarters.
pub fn incompressible(seed: u64, length: usize) -> String {
    let mut bytes = vec![0; length.div_ceil(4) * 3];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    let mut text = BASE64_STANDARD.encode(bytes);
    text.truncate(length);
    text
}

/// Every file under `folder`, which need not be there.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Whether any file under `folder` has `text`.
pub fn is_on_disk(folder: &Path, text: &str) -> bool {
    let has_text = |bytes: Vec<u8>| bytes.windows(text.len()).any(|window| window == text.as_bytes());
    files_under(folder).iter().filter_map(|file| std::fs::read(file).ok()).any(has_text)
}

/// A file for `guest-examples/import`, of at least `bytes`. Every hundredth row is to be rejected.
pub fn customers_csv(bytes: usize) -> String {
    let mut csv = String::from("id,name,email,balance\r\n");
    for id in 1.. {
        let at = if id % 100 == 0 { " at " } else { "@" };
        csv += &format!(
            "{id},\"Customer {id:08}, Sons & Daughters Ltd\",customer.{id:08}{at}example.com,{}.50\r\n",
            id % 9973
        );
        if csv.len() >= bytes {
            break;
        }
    }
    csv
}

/// Waits until `ask` gives something.
pub async fn until<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = ask().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Whether `whole` has all that `part` has. Text that begins with `~` need only occur.
pub fn includes(whole: &serde_json::Value, part: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object, String};
    match (whole, part) {
        (Object(_), Object(part)) => part.iter().all(|(key, part)| includes(&whole[key], part)),
        (Array(whole), Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| includes(whole, part))
        }
        (String(whole), String(part)) if part.starts_with('~') => whole.contains(&part[1..]),
        _ => whole == part,
    }
}

/// Asserts [`includes`] of a value and a JSON literal.
#[macro_export]
macro_rules! has {
    ($whole:expr, $($part:tt)+) => {{
        let (whole, part) = (serde_json::json!($whole), serde_json::json!($($part)+));
        assert!($crate::includes(&whole, &part), "expected {part}\nin {:.5000}", whole.to_string());
    }};
}
