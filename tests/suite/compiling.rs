//! Large components of one tenant share their compiled functions.

use serde_json::json;
use stepbox_sandbox::{compile, compile_with_cache};
use stepbox_tests::{Server, files_under, guest_bytes, has, with_wit};

/// A guest of over a megabyte, whose `run` gives `number` plus 1275. The first `imports` of two functions are imported.
/// As an interpreter's do, its other functions use a global and a large table, whose size varies with `number`.
fn guest(number: u32, imports: usize) -> Vec<u8> {
    let function = |n| {
        format!(
            "(func $f{n} (param i32) (result i32) (global.set 0 (i32.const {n}))
               (call_indirect (param i32) (result i32) (local.get 0) (i32.const 0)))"
        )
    };
    let functions: String = (1..=50).map(function).collect();
    let calls: String = (1..=50).map(|n| format!("(call $f{n})")).collect();
    let import = |name| format!(r#"(import "wasi:random/{name}" (func (result i64)))"#);
    let names = [r#"random@0.2.0" "get-random-u64"#, r#"insecure@0.2.0" "get-insecure-random-u64"#];
    let imports: String = names[..imports].iter().map(import).collect();
    let (data, size) = ("x".repeat(1 << 20), 1000 + number);
    let module = format!(
        r#"(module {imports} (memory 16) (data (i32.const 0) "{data}") (global (mut i32) (i32.const 0))
            (table {size} {size} funcref) (elem (i32.const 0) $add)
            (func $add (param i32) (result i32) (i32.add (local.get 0) (global.get 0)))
            {functions}
            (func (export "run") (result i32) (i32.const {number}) {calls}))"#
    );
    with_wit(module, WIT)
}

const WIT: &str = "
package a:b;
world w { import wasi:random/random@0.2.0; import wasi:random/insecure@0.2.0; export run: func() -> u32; }
package wasi:random@0.2.0 {
  interface random { get-random-u64: func() -> u64; }
  interface insecure { get-insecure-random-u64: func() -> u64; }
}";

/// Cranelift misses some functions at random. In a guest this small, those can be enough to have the cache written anew.
const TRIES: u32 = 50;

fn functions_of(guest: &[u8], cache: Vec<u8>) -> Vec<u8> {
    compile_with_cache(guest, cache).unwrap().functions
}

#[test]
fn only_what_differs_is_compiled_again_and_the_code_is_the_same() {
    let shares_functions_past_another_component = |_| {
        let first = functions_of(&guest(1, 1), Vec::new());
        let with_another = functions_of(&guest_bytes("add-key"), first.clone());
        assert!(with_another.len() > first.len());
        functions_of(&guest(2, 2), with_another).is_empty()
    };
    assert!((0..TRIES).any(shares_functions_past_another_component));

    let first = functions_of(&guest(1, 1), Vec::new());
    let uncached = compile(&guest(2, 2)).unwrap();
    for length in [0, 1, 40, first.len() - 1, first.len()] {
        assert!(compile_with_cache(&guest(2, 2), first[..length].to_vec()).unwrap().artifact == uncached);
    }
}

#[tokio::test]
async fn each_tenant_has_its_own_functions_and_a_damaged_cache_is_not_used() {
    let own_cache = |cli: &stepbox_tests::Cli, serve: &[&str]| {
        let mut command = cli.command(serve);
        command.env("STEPBOX_CACHE", cli.path("cache"));
        command
    };
    let server = Server::with("", own_cache).await;
    let caches = || {
        let mut files = files_under(&server.cli.path("cache"));
        files.retain(|file| file.file_name().unwrap().to_string_lossy().starts_with("functions-"));
        files
    };
    let cached = || std::fs::read(&caches()[0]).unwrap();
    let upload_and_run = async |number| {
        server.send("PUT /v1/components/c", guest(number, 1)).await.is(200);
        server
            .send("PUT /v1/flows/f", "name: f\ncomponents: { c: c.wasm }\nsteps: [{ id: a, uses: c.run }]")
            .await
            .is(200);
        has!(server.run("f", json!({})).await["steps"][0], { "output": number + 1275 });
    };
    upload_and_run(1).await;
    for number in 2.. {
        let before = cached();
        upload_and_run(number).await;
        if cached() == before {
            break;
        }
        assert!(number < TRIES, "the cache is never used");
    }

    let mut damaged = cached();
    damaged[100] ^= 1;
    std::fs::write(&caches()[0], &damaged).unwrap();
    upload_and_run(100).await;
    assert!(cached() != damaged);

    server.send_as("other-admin", "PUT /v1/components/c", guest(1, 1)).await.is(200);
    assert_eq!(caches().len(), 2);
}
