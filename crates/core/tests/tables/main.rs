//! Cases that a pure function decides. `tests/api` keeps a case of each topic, to show that the
//! server calls that function.
//!
//! One binary, so that the tests link once.

mod forecast;
mod objects;

mod confirmation;
mod convergence;
mod diagnosis;
mod effects;
mod graph;
mod health;
mod images;
mod import;
mod marks;
mod masks;
mod options;
mod preflight;
mod recordings;
mod rights;
mod stacks;
mod uploads;
