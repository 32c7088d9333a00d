//! Black-box tests of the library and the binary. They are one program, since each takes long to link.

mod api;
mod checker;
mod cli;
mod effects;
mod egress;
mod embedding;
mod examples;
mod failures;
mod languages;
mod recovery;
mod sandbox;
mod service;
mod steps;
mod store;
mod values;
