//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// The same cases on every run. `PROPTEST_CASES` asks for more of them.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x1a4d_fa11), failure_persistence: None, ..Config::default() }
}

pub fn yaml(text: &str) -> Value {
    crate::manifest::plain_value(text.as_bytes()).unwrap()
}

pub fn manifest(object: Value) -> crate::manifest::Manifest {
    crate::manifest::Manifest::new(object, crate::job::Location { file: String::new(), line: 0 })
}
