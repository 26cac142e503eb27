//! Loads the keyring's data keys, and wraps them again when the sealing key is rotated.

use std::path::Path;

use landfall_core::keyring::{Keyring, SealingKey};

use super::open_error::OpenError;
use super::replicas;
use super::sql::{DbConnection, sql};

/// Reads the sealing key from a file, which is created if the database is new.
pub(crate) async fn key_in_file(
    db: &mut DbConnection,
    path: &Path,
) -> Result<SealingKey, OpenError> {
    if path.exists() {
        Ok(SealingKey::read(path)?)
    } else if sql("SELECT 1 FROM data_keys").gives_a_row(db).await? {
        Err(OpenError::MissingKey(path.to_owned()))
    } else {
        SealingKey::create(path).map_err(|error| OpenError::File(path.to_owned(), error))
    }
}

/// Checks that [`load`] would accept these keys. The database must be PostgreSQL, and may be new or
/// of any format.
pub(crate) async fn check(
    db: &mut DbConnection,
    key: &SealingKey,
    previous: Option<&SealingKey>,
) -> Result<(), OpenError> {
    if !sql("SELECT 1 WHERE to_regclass('data_keys') IS NOT NULL").gives_a_row(&mut *db).await? {
        return Ok(());
    }
    let wrapped = wrapped_keys(db).await?;
    let opens = |key| Keyring::from_wrapped(&wrapped, key).is_some();
    if wrapped.is_empty() || opens(key) || previous.is_some_and(opens) {
        Ok(())
    } else {
        Err(OpenError::WrongKey)
    }
}

async fn wrapped_keys(db: &mut DbConnection) -> sqlx::Result<Vec<Vec<u8>>> {
    sql("SELECT wrapped FROM data_keys ORDER BY id").column(db).await
}

/// Must run within a transaction, so that a rotation is atomic.
pub(crate) async fn load(
    db: &mut DbConnection,
    key: &SealingKey,
    previous: Option<&SealingKey>,
) -> Result<Keyring, OpenError> {
    let wrapped = wrapped_keys(db).await?;
    if let Some(keyring) = Keyring::from_wrapped(&wrapped, key) {
        return Ok(keyring);
    }
    let keyring = if wrapped.is_empty() {
        Keyring::generate()
    } else {
        let old = previous.and_then(|previous| Keyring::from_wrapped(&wrapped, previous));
        old.ok_or(OpenError::WrongKey)?.with_new_key()
    };
    // If a replica with an expired lease is still alive, this makes it rejoin, and so notice the
    // new key.
    replicas::end_leases(db, replicas::LeaseFilter::Expired).await?;
    if sql("SELECT 1 FROM replicas").gives_a_row(&mut *db).await? {
        return Err(OpenError::KeyInUse);
    }
    for (id, data_key) in (0_i64..).zip(keyring.wrapped(key)) {
        let upsert = sql("INSERT INTO data_keys (id, wrapped) VALUES ($1, $2) \
            ON CONFLICT (id) DO UPDATE SET wrapped = excluded.wrapped");
        upsert.bind(id).bind(&data_key[..]).run(&mut *db).await?;
    }
    if !wrapped.is_empty() {
        tracing::info!(
            "the sealing key is rotated; the previous one is needed only for older backups"
        );
    }
    Ok(keyring)
}

/// Whether no rotation has added a data key since the keyring was loaded.
pub(crate) async fn is_current(db: &mut DbConnection, keyring: &Keyring) -> sqlx::Result<bool> {
    Ok(sql("SELECT id FROM data_keys").column::<i64, _>(db).await?.len() == keyring.key_count())
}
