//! The released contract for guests.

use stepbox_tests::Lab;
use wit_parser::{ManglingAndAbi, Resolve};

use super::releases;

/// A guest that imports every function of the contract at `path`.
fn guest_importing_everything(path: &std::path::Path) -> Vec<u8> {
    let mut resolve = Resolve::default();
    let contract = resolve.push_file(path).unwrap();
    let mut imports = String::new();
    for interface in resolve.packages[contract].interfaces.values() {
        imports += &format!("import {};\n", resolve.id_of(*interface).unwrap());
    }
    let world = format!("package test:released;\nworld guest {{\n{imports}export run: func();\n}}");
    let package = resolve.push_str("world.wit", &world).unwrap();
    let world = resolve.select_world(&[package], None).unwrap();
    let mut module = wit_component::dummy_module(&resolve, world, ManglingAndAbi::Standard32);
    wit_component::embed_component_metadata(&mut module, &resolve, world, wit_component::StringEncoding::UTF8).unwrap();
    module
}

#[tokio::test]
async fn a_guest_that_imports_the_whole_released_contract_links() {
    let lab = Lab::new(&format!("effects = {}", serde_json::json!(stepbox_core::effect::GRANTS))).await;
    for release in releases() {
        lab.tenant.upload("guest", guest_importing_everything(&release.join("wit/host.wit"))).await.unwrap();
        let run = lab.run("components: { guest: guest.wasm }\nsteps: [{ id: a, uses: guest.run }]").await;
        // Its one function traps, which it gets to do only once every import has been linked with its released type.
        assert_eq!(run["error"]["code"], "trap", "{run}");
    }
}
