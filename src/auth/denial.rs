//! Why a request has no caller.

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("this server needs a token: send `Authorization: Bearer TOKEN`")]
    Missing,
    #[error("the token is not accepted: {0}")]
    Refused(&'static str),
    #[error("{0}")]
    NoCaller(String),
    #[error("the session has ended; sign in again")]
    SessionOver,
    #[error("the token cannot be checked, because its issuer's keys cannot be fetched")]
    IssuerDown,
}
