//! What a job is to other jobs.

use jiff::Timestamp;

use super::JobId;

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Someone has asked for it, and it stands alone.
    Single,
    /// It touches no cluster itself, and lets its children write in order.
    Parent,
    /// It writes when this parent lets it.
    Child(JobId),
    /// It undoes this failed deploy.
    AutomaticRollback(JobId),
    /// It deletes a release whose `ttl` ran out at this time.
    Expiry(Timestamp),
}
