//! The rules of Stepbox: types and values, policies, flows, the checker and the run state machine.
//!
//! Nothing here does I/O, reads a clock or draws a random number. This package is internal: its API
//! may change in any release. Programs use the `stepbox` package.

pub mod backtest;
pub mod blob;
pub mod body;
pub mod check;
pub mod coordination;
pub mod diagnostic;
pub mod document;
pub mod effect;
pub mod explore;
pub mod expression;
pub mod failure;
pub mod flow;
pub mod history;
pub mod json;
pub mod kv;
pub mod label;
pub mod machine;
pub mod metering;
pub mod policy;
pub mod protocol;
pub mod rate;
pub mod recording;
pub mod signature;
pub mod stored;
pub mod testing;
pub mod text;
pub mod trace;
pub mod types;
pub mod units;
pub mod value;
