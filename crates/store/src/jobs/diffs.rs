//! A job's diffs, which are read a page at a time since they can be large.

use landfall_core::job::{Diff, Resource};
use landfall_core::object::size;

use crate::error::{Result, decode};

/// A range of consecutive objects whose diffs are read together.
pub struct DiffPage {
    pub(super) first: i64,
    pub(super) last: i64,
    pub bytes: usize,
}

/// Resources with their diffs, as text.
pub struct StoredDiffs(pub(super) Vec<(String, String)>);

impl StoredDiffs {
    /// The length of the diffs, counted as in [`DiffPage::bytes`].
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(_, diff)| diff.len()).sum()
    }

    /// The memory that the largest diff takes once it is parsed. It is about as slow as parsing.
    pub fn largest_size(&self) -> usize {
        self.0.iter().map(|(_, diff)| size::of_json(diff)).max().unwrap_or_default()
    }

    /// Parses lazily, one diff at a time.
    pub fn parse(self) -> impl Iterator<Item = Result<(Resource, Diff)>> {
        let parse = |(resource, diff)| Ok((decode("resource", resource)?, decode("diff", diff)?));
        self.0.into_iter().map(parse)
    }
}
