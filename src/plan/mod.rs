//! The rules of a plan: what differs, what may be shown, in which order to write, what the
//! server's refusals mean, and what may be deleted. Pure.

pub mod absent;
mod api_error;
pub mod defaults;
mod dependencies;
pub mod diff;
mod fields;
pub mod leftovers;
pub mod managed_fields;
mod no_op;
pub mod order;
pub mod preview;
pub mod quota;
mod redact;
pub mod removal;
pub mod render;
mod secret_values;

pub use api_error::{ApiError, Transient};
pub use dependencies::BundleDependencies;
pub use fields::{Owners, takeovers};
pub use no_op::NoOp;
pub use redact::Redactor;
pub use secret_values::SecretValues;
