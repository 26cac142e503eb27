//! Brings a database to this version's schema. Each migration is one file for each database.

use sqlx::migrate::{MigrateError, Migration, Migrator};

use super::open_error::OpenError;
use super::postgres;
use super::sql::DbConnection;

static SQLITE: Migrator = sqlx::migrate!("./migrations");
static POSTGRES: Migrator = sqlx::migrate!("./migrations/postgres");

/// For the first three, databases in use hold the checksums of SQLite's files.
fn for_postgres() -> Migrator {
    let mut migrations: Vec<Migration> = POSTGRES.iter().cloned().collect();
    for (migration, for_sqlite) in migrations.iter_mut().zip(SQLITE.iter()).take(3) {
        migration.checksum.clone_from(&for_sqlite.checksum);
    }
    Migrator::with_migrations(migrations)
}

pub(super) async fn migrate(db: &mut DbConnection) -> Result<(), OpenError> {
    let outcome = match db {
        DbConnection::Sqlite(db) => SQLITE.run(db).await,
        DbConnection::Postgres(db) => {
            if !postgres::is_utf8(db).await? {
                return Err(OpenError::Encoding);
            }
            for_postgres().run(db).await
        }
    };
    outcome.map_err(|error| match error {
        MigrateError::VersionMissing(_) => OpenError::Newer,
        other => OpenError::Migration(other),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_checksum(migrator: &Migrator) -> String {
        hex::encode(&migrator.iter().next().unwrap().checksum[..8])
    }

    #[test]
    fn a_released_migration_keeps_its_text_and_its_recorded_checksum() {
        assert_eq!(first_checksum(&SQLITE), "a878c414b52d27c0");
        assert_eq!(first_checksum(&for_postgres()), "a878c414b52d27c0");
        assert_eq!(first_checksum(&POSTGRES), "9704bd4e3373e400");
    }

    #[test]
    fn both_databases_have_the_same_migrations() {
        let names = |migrator: &Migrator| {
            Vec::from_iter(migrator.iter().map(|it| (it.version, it.description.clone())))
        };
        assert_eq!(names(&SQLITE), names(&POSTGRES));
    }
}
