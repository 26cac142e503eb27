//! Which locks a write takes in PostgreSQL. SQLite has one writer, and needs none.
//!
//! There are two advisory locks, both held until the commit:
//!
//! - Every transaction begins by taking the *write lock*, either shared or exclusive.
//! - The *commit-order lock* is always exclusive. It is taken between the first and second steps of
//!   a transaction's writes, and gives the queue and the feed one order across all replicas.
//!
//! Writes that share a transaction get the strongest locks that any of them asks for.

/// Which locks a write takes, and whether it needs this replica's lease.
///
/// Choose a `Leased` mode for a write on behalf of a job or a callback that this replica holds. If
/// the replica has lost its lease, such a write fails without running.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TxMode {
    /// Takes the write lock exclusively, so no other replica writes meanwhile. Choose it to change
    /// rows that another replica may be changing, or to decide on data that must not change.
    Exclusive,
    /// [`Self::Exclusive`], and needs the lease.
    ExclusiveLeased,
    /// Takes the write lock shared, and then the commit-order lock for the second step. Choose it
    /// to add, admit or hand back a job, or to append to the feed.
    Ordered,
    /// [`Self::Ordered`], and needs the lease.
    OrderedLeased,
    /// Takes only the write lock, shared, and needs the lease. Choose it for a write that touches
    /// only rows which this replica holds or is leasing.
    SharedLeased,
}

impl TxMode {
    pub fn needs_lease(self) -> bool {
        !matches!(self, Self::Exclusive | Self::Ordered)
    }

    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::Exclusive | Self::ExclusiveLeased)
    }

    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Ordered | Self::OrderedLeased)
    }
}
