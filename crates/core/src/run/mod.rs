//! What can stop a running job, and how that is told to the code that runs it.

mod error;
mod interrupt;

pub use error::Error;
pub use interrupt::Interrupt;
