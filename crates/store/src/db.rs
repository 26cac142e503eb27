//! What every repository reads and writes through.

use std::sync::Arc;

use landfall_core::keyring::Keyring;

use crate::backend::database::Database;
use crate::backend::lock::Lock;
use crate::backend::signals::Signals;
use crate::backend::sql::{On, Pool};
use crate::commit::Writer;

#[derive(Clone)]
pub(crate) struct Db {
    pub database: Arc<Database>,
    /// This process's name among those that share the database.
    pub replica: Arc<str>,
    pub keyring: Keyring,
    pub readers: Pool,
    pub writer: Writer,
    pub signals: Arc<Signals>,
    /// Held until the process ends, to keep a second server off its files.
    pub _lock: Arc<Lock>,
}

impl Db {
    /// An expression for the database's clock, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> &'static str {
        self.readers.dialect().now_ms()
    }
}

impl<'a> From<&'a Db> for On<'a> {
    fn from(db: &'a Db) -> Self {
        Self::Pool(&db.readers)
    }
}
