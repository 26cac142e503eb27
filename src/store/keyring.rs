//! Seals what may hold secrets, so that neither the database nor a backup gives them away.
//!
//! Data is sealed with data keys, which the database holds sealed by the operator's key. Rotating
//! that key therefore rewrites a few rows, in one transaction, and adds a data key for new data.

use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::sql::{DbConnection, sql};
use super::{Error, OpenError, Result, Store, decode, lease};
use crate::manifest::Bundle;
use crate::random;

#[derive(Clone)]
pub struct SealingKey([u8; 32]);

impl SealingKey {
    pub fn parse(text: &str) -> Result<Self, OpenError> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| OpenError::MalformedKey)
    }

    pub fn read(path: &Path) -> Result<Self, OpenError> {
        Self::parse(
            &std::fs::read_to_string(path)
                .map_err(|error| OpenError::File(path.to_owned(), error))?,
        )
    }

    /// The key in a file, which is made if the database is new.
    pub(super) async fn beside(db: &mut DbConnection, path: &Path) -> Result<Self, OpenError> {
        if path.exists() {
            Self::read(path)
        } else if sql("SELECT 1 FROM data_keys").run(db).await? {
            Err(OpenError::MissingKey(path.to_owned()))
        } else {
            Self::create(path).map_err(|error| OpenError::File(path.to_owned(), error))
        }
    }

    /// The key is whole and on disk before anything is sealed with it.
    fn create(path: &Path) -> std::io::Result<Self> {
        let key = Self(random::secure_bytes());
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new()
            .permissions(std::fs::Permissions::from_mode(0o600))
            .tempfile_in(folder)?;
        writeln!(file, "{}", hex::encode(key.0))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        std::fs::File::open(folder)?.sync_all().map(|()| key)
    }

    fn cipher(&self) -> RandomizedNonceKey {
        RandomizedNonceKey::new(&AES_256_GCM, &self.0).expect("32 bytes are an AES-256 key")
    }

    /// The ciphertext and its tag, then the nonce. `context` must be given again to open it.
    fn seal(&self, context: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = self
            .cipher()
            .seal_in_place_append_tag(Aad::from(context), &mut bytes)
            .expect("the input is below GCM's 64 GiB");
        bytes.extend_from_slice(nonce.as_ref());
        bytes
    }

    fn open(&self, context: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = bytes.split_off(bytes.len().checked_sub(NONCE_LEN)?);
        let length = self
            .cipher()
            .open_in_place(
                Nonce::try_assume_unique_for_key(&nonce).ok()?,
                Aad::from(context),
                &mut bytes,
            )
            .ok()?
            .len();
        bytes.truncate(length);
        Some(bytes)
    }
}

/// The data keys, by id. New data is sealed with the last.
pub(super) struct Keyring(Vec<SealingKey>);

impl Keyring {
    /// Within a transaction, so that a rotation is whole or not at all.
    pub async fn open(
        db: &mut DbConnection,
        key: &SealingKey,
        previous: Option<&SealingKey>,
    ) -> Result<Self, OpenError> {
        const CONTEXT: &str = "data key";
        let wrapped: Vec<Vec<u8>> =
            sql("SELECT wrapped FROM data_keys ORDER BY id").column(&mut *db).await?;
        let unwrap = |key: &SealingKey| -> Option<Vec<SealingKey>> {
            wrapped
                .iter()
                .map(|bytes| Some(SealingKey(key.open(CONTEXT, bytes.clone())?.try_into().ok()?)))
                .collect()
        };
        let mut keys = match unwrap(key) {
            Some(keys) if !keys.is_empty() => return Ok(Self(keys)),
            Some(none) => none,
            None => previous.and_then(unwrap).ok_or(OpenError::WrongKey)?,
        };
        // One that only seems dead then has to rejoin, and so learns of the new key.
        lease::end(db, lease::LeaseFilter::Expired).await?;
        if sql("SELECT 1 FROM replicas").run(&mut *db).await? {
            return Err(OpenError::KeyInUse);
        }
        keys.push(SealingKey(random::secure_bytes()));
        for (id, data_key) in (0_i64..).zip(&keys) {
            let upsert = sql(
                "INSERT INTO data_keys VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET wrapped = excluded.wrapped",
            );
            upsert.bind(id).bind(&key.seal(CONTEXT, data_key.0.to_vec())[..]).run(&mut *db).await?;
        }
        if keys.len() > 1 {
            tracing::info!(
                "the sealing key is rotated; the previous one is needed only for older backups"
            );
        }
        Ok(Self(keys))
    }

    /// Whether no rotation has added a key since it was opened.
    pub async fn is_current(&self, db: &mut DbConnection) -> sqlx::Result<bool> {
        Ok(sql("SELECT id FROM data_keys").column::<i64>(db).await?.len() == self.0.len())
    }

    /// What [`SealingKey::seal`] gives, then the data key's id in four bytes.
    pub fn seal(&self, context: &str, bytes: Vec<u8>) -> Vec<u8> {
        let id = self.0.len() - 1;
        let mut sealed = self.0[id].seal(context, bytes);
        sealed.extend_from_slice(&u32::try_from(id).unwrap_or(u32::MAX).to_be_bytes());
        sealed
    }

    pub fn unseal(&self, context: &'static str, mut sealed: Vec<u8>) -> Result<Vec<u8>> {
        let id = sealed.split_last_chunk().map(|(_, id)| u32::from_be_bytes(*id) as usize);
        sealed.truncate(sealed.len().saturating_sub(4));
        id.and_then(|id| self.0.get(id)?.open(context, sealed)).ok_or(Error::Damaged(context))
    }

    fn signer(&self, data_key: &SealingKey, purpose: &str) -> hmac::Key {
        let derived =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &data_key.0), purpose.as_bytes());
        hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())
    }
}

/// A bundle as it is stored. Any job may use it, so a retry or rollback only copies it.
#[derive(Clone)]
pub struct SealedBundle(pub(super) Vec<u8>);

impl SealedBundle {
    /// Whether opening it takes less time than handing it to another thread.
    pub fn is_small(&self) -> bool {
        self.0.len() < 4096
    }
}

impl Store {
    /// Slow for a large bundle: not for the async runtime's own threads.
    pub fn seal(&self, bundle: &Bundle) -> SealedBundle {
        let mut encoder = BufWriter::new(DeflateEncoder::new(Vec::new(), Compression::fast()));
        let written = serde_json::to_writer(&mut encoder, bundle).map_err(std::io::Error::from);
        let deflated = written.and_then(|()| encoder.into_inner()?.finish());
        SealedBundle(self.keyring.seal("bundle", deflated.expect("writing to memory succeeds")))
    }

    /// As slow as [`Self::seal`].
    pub fn unseal(&self, sealed: SealedBundle) -> Result<Bundle> {
        let mut text = Vec::new();
        let deflated = self.keyring.unseal("bundle", sealed.0)?;
        DeflateDecoder::new(&deflated[..])
            .read_to_end(&mut text)
            .map_err(|_| Error::Damaged("bundle"))?;
        decode("bundle", text)
    }

    /// A digest of a request that cannot be used to guess at its secrets. It outlasts a rotation.
    pub fn request_digest<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut digest =
            hmac::Context::with_key(&self.keyring.signer(&self.keyring.0[0], "request digest"));
        for piece in pieces {
            digest.update(&(piece.len() as u64).to_be_bytes());
            digest.update(piece);
        }
        hex::encode(digest.sign())
    }

    /// The key that signs share tokens. A rotation changes it, and so revokes them.
    pub fn share_key(&self) -> hmac::Key {
        self.keyring.signer(&self.keyring.0[self.keyring.0.len() - 1], "share token")
    }
}
