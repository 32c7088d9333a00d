//! Black-box tests of the library and the binary. They are one program, since each takes long to link.

mod api;
mod checker;
mod cli;
mod cluster;
mod conformance;
mod console;
mod crash_loop;
mod docs;
mod effects;
mod egress;
mod embedding;
mod examples;
mod explore;
mod failures;
mod http_wire;
mod languages;
mod lost_answers;
mod mail_wire;
mod recovery;
mod sandbox;
mod service;
mod steps;
mod store;
mod stores;
mod triggers;
mod values;
