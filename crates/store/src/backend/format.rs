//! The format of the stored data, as its migrations define it. Each migration has one file for each
//! database.

use sqlx::migrate::{Migration, Migrator};

pub(super) static SQLITE: Migrator = sqlx::migrate!("./migrations");
static POSTGRES: Migrator = sqlx::migrate!("./migrations/postgres");

/// The number of the last migration. Two programs count as the same version if this number is
/// equal.
pub(super) fn format_version() -> i64 {
    SQLITE.iter().map(|migration| migration.version).max().unwrap_or_default()
}

/// PostgreSQL's migrations. The first three get the checksums of SQLite's files, since those are
/// what existing databases have stored.
pub(super) fn for_postgres() -> Migrator {
    let mut migrations: Vec<Migration> = POSTGRES.iter().cloned().collect();
    for (migration, for_sqlite) in migrations.iter_mut().zip(SQLITE.iter()).take(3) {
        migration.checksum.clone_from(&for_sqlite.checksum);
    }
    Migrator::with_migrations(migrations)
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
