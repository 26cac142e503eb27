//! Who a credential stands for, and how much of the server each may take.

mod callers;
mod claims;
mod client_address;
mod denial;
mod oidc;
mod provider;
mod rate;
mod session;
mod share;
mod stream_limiter;

pub use callers::{CHOSEN_CALLER, Callers, Proof, Reloads, new_token};
pub use client_address::{ClientLimiter, Peer};
pub use denial::Denial;
pub use provider::{AuthorizationCode, Provider, ProviderError, SignInProvider};
pub use rate::RateLimiter;
pub use session::{SessionError, Sessions};
pub use share::Share;
pub use stream_limiter::{StreamLimiter, StreamPermit};
