//! Which locks a write takes in PostgreSQL. SQLite has one writer, and needs none.

/// Which locks a write takes, and whether it needs this replica's lease. One that does is dropped
/// if the replica has lost that.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TxMode {
    /// It runs alone among all replicas' writes.
    Exclusive,
    ExclusiveLeased,
    /// It touches the queue or the feed, which have one order. Its first step runs beside other
    /// replicas' writes, and its second takes turns with theirs.
    Ordered,
    OrderedLeased,
    /// It touches only what this replica holds or is leasing, and so runs beside other replicas' writes.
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
