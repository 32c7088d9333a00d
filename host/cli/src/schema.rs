//! `stepbox schema`: JSON Schemas of the files that people write, for their editors.

use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Schema {
    Flow,
    Policy,
    Test,
}

impl Schema {
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Flow => include_str!("../schemas/flow.json"),
            Self::Policy => include_str!("../schemas/policy.json"),
            Self::Test => include_str!("../schemas/test.json"),
        }
    }
}
