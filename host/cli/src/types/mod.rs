//! `stepbox types`: a flow's input, output and signals, as the JSON that the API takes and gives.

mod python;
mod typescript;

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use heck::ToUpperCamelCase;
use serde_json::json;
use stepbox_core::flow::Flow;
use stepbox_core::types::{Int, Type};

use crate::args::Interfaces;
use crate::output::{Exit, Output, Result};
use crate::project::{Inspector, Project, TenantPolicy};

#[derive(Args)]
pub(crate) struct TypesArgs {
    flow: PathBuf,
    #[arg(long)]
    lang: ClientLanguage,
    /// The tenant's policy, whose `vars` give types to what reads them
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    interfaces: Interfaces,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClientLanguage {
    Python,
    Typescript,
}

pub(crate) fn run(args: &TypesArgs, output: Output) -> Result<Exit> {
    let policy = TenantPolicy::read(args.policy.as_deref())?.policy;
    let grants = args.policy.is_some().then_some(&policy);
    let (flow, _warnings) =
        Project::read(&args.flow, grants)?.check(grants, &mut Inspector::offering(&args.interfaces)?)?;
    let mut names = Names::default();
    let roots = roots(&flow, &mut names);
    let source = match args.lang {
        ClientLanguage::Python => python::source(&flow.name, &roots, names),
        ClientLanguage::Typescript => typescript::source(&flow.name, &roots),
    };
    output.result(&json!({ "source": source }), || source.clone());
    Ok(Exit::Success)
}

/// One of the types that are written.
struct Root<'f> {
    name: String,
    ty: &'f Type,
    /// Whether the program sends it, and so may leave its optional fields out.
    is_sent: bool,
    /// Whether its own optional fields may be missing. The record lacks those that no step has set.
    is_partial: bool,
}

fn roots<'f>(flow: &'f Flow, names: &mut Names) -> Vec<Root<'f>> {
    let mut root = |what: &str, ty, is_sent| Root {
        name: names.unique(&format!("{} {what}", flow.name)),
        ty,
        is_sent,
        is_partial: is_sent || flow.output.is_none(),
    };
    let mut roots = vec![root("input", &flow.accepted_input, true), root("output", &flow.result, false)];
    roots.extend(flow.signals.iter().map(|(name, ty)| root(&format!("{name} signal"), ty, true)));
    roots
}

/// The names of types that are taken.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    fn unique(&mut self, words: &str) -> String {
        let mut name = words.replace(|c: char| !c.is_ascii_alphanumeric(), " ").to_upper_camel_case();
        if !name.starts_with(char::is_alphabetic) {
            name.insert_str(0, "Flow");
        }
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

/// Where options nest, JSON wraps the inner one as it does this case of a variant.
fn some(inner: &Type) -> (String, Type) {
    ("some".into(), inner.clone())
}

fn blob_handle() -> Type {
    let fields = [("blob", Type::String), ("size", Type::Int(Int::U32)), ("type", Type::String)];
    Type::Record(fields.map(|(name, ty)| (name.to_owned(), ty)).into())
}
