//! The rules of a plan: what differs, what may be shown, in which order to write, what the
//! server's refusals mean, and what may be deleted. Pure.

pub mod absent;
pub mod defaults;
pub mod diff;
mod fields;
pub mod handover;
pub mod leftovers;
mod no_op;
pub mod order;
pub mod preview;
mod provisions;
pub mod quota;
mod redact;
mod refusal;
pub mod removal;
pub mod render;
mod secret_values;

pub use fields::{Owners, takeovers};
pub use no_op::NoOp;
pub use provisions::Provisions;
pub use redact::Redactor;
pub use refusal::{Ailment, Refusal};
pub use secret_values::SecretValues;
