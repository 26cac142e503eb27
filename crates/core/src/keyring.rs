//! Seals what may hold secrets, so that neither the database nor a backup gives them away.
//!
//! Data is sealed with data keys, which the database holds sealed by the operator's key. Rotating
//! that key therefore rewrites a few rows, in one transaction, and adds a data key for new data.

use std::cell::Cell;
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::object::json;
use crate::random;

const DATA_KEY: &str = "data key";

thread_local! {
    /// Reused, since a new encoder allocates 300 KB, which costs more than deflating a small
    /// object.
    static IDLE_ENCODER: Cell<Option<DeflateEncoder<Vec<u8>>>> = const { Cell::new(None) };
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("a sealing key is 64 hex digits, such as `openssl rand -hex 32` prints")]
    Malformed,
    #[error("cannot use {}", .0.display())]
    File(PathBuf, #[source] std::io::Error),
}

/// Sealed data cannot be opened. The text says what kind of data it was.
#[derive(Debug)]
pub struct Damaged(pub &'static str);

#[derive(Clone)]
pub struct SealingKey {
    bytes: [u8; 32],
    cipher: Arc<RandomizedNonceKey>,
}

impl SealingKey {
    fn new(bytes: [u8; 32]) -> Self {
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, &bytes);
        Self { bytes, cipher: Arc::new(cipher.expect("32 bytes are an AES-256 key")) }
    }

    pub fn parse(text: &str) -> Result<Self, KeyError> {
        hex::FromHex::from_hex(text.trim()).map(Self::new).map_err(|_| KeyError::Malformed)
    }

    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let text = std::fs::read_to_string(path);
        Self::parse(&text.map_err(|error| KeyError::File(path.to_owned(), error))?)
    }

    /// Writes the file atomically and syncs it, so that nothing is sealed with a key that a crash
    /// could lose.
    pub fn create(path: &Path) -> std::io::Result<Self> {
        let key = Self::new(random::secure_bytes());
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new()
            .permissions(std::fs::Permissions::from_mode(0o600))
            .tempfile_in(folder)?;
        writeln!(file, "{}", hex::encode(key.bytes))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        std::fs::File::open(folder)?.sync_all().map(|()| key)
    }

    /// The ciphertext and its tag, then the nonce. `context` must be given again to open it.
    fn seal(&self, context: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = self
            .cipher
            .seal_in_place_append_tag(Aad::from(context), &mut bytes)
            .expect("the input is below GCM's 64 GiB");
        bytes.extend_from_slice(nonce.as_ref());
        bytes
    }

    fn open(&self, context: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = bytes.split_off(bytes.len().checked_sub(NONCE_LEN)?);
        let length = self
            .cipher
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

    /// A key for signing, which is different for each purpose.
    fn derive(&self, purpose: &str) -> hmac::Key {
        let derived =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.bytes), purpose.as_bytes());
        hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())
    }
}

/// The data keys, by id. There is at least one, and new data is sealed with the last.
#[derive(Clone)]
pub struct Keyring(Arc<[SealingKey]>);

impl Keyring {
    /// The keyring of a new database.
    pub fn generate() -> Self {
        Self(Arc::new([SealingKey::new(random::secure_bytes())]))
    }

    /// `None` if there are no data keys, or `key` did not wrap them.
    pub fn from_wrapped(wrapped: &[Vec<u8>], key: &SealingKey) -> Option<Self> {
        let open = |bytes: &Vec<u8>| key.open(DATA_KEY, bytes.clone())?.try_into().ok();
        let keys: Vec<SealingKey> =
            wrapped.iter().map(|bytes| open(bytes).map(SealingKey::new)).collect::<Option<_>>()?;
        (!keys.is_empty()).then(|| Self(keys.into()))
    }

    /// The data keys as they are stored, in the order of their ids.
    pub fn wrapped(&self, key: &SealingKey) -> Vec<Vec<u8>> {
        self.0.iter().map(|data_key| key.seal(DATA_KEY, data_key.bytes.to_vec())).collect()
    }

    pub fn with_new_key(&self) -> Self {
        Self(self.0.iter().cloned().chain([SealingKey::new(random::secure_bytes())]).collect())
    }

    pub fn key_count(&self) -> usize {
        self.0.len()
    }

    /// What [`SealingKey::seal`] gives, then the data key's id in four bytes.
    pub fn seal(&self, context: &str, bytes: Vec<u8>) -> Vec<u8> {
        let id = self.0.len() - 1;
        let mut sealed = self.0[id].seal(context, bytes);
        sealed.extend_from_slice(&u32::try_from(id).unwrap_or(u32::MAX).to_be_bytes());
        sealed
    }

    pub fn unseal(&self, context: &'static str, mut sealed: Vec<u8>) -> Result<Vec<u8>, Damaged> {
        let id = sealed.split_last_chunk().map(|(_, id)| u32::from_be_bytes(*id) as usize);
        sealed.truncate(sealed.len().saturating_sub(4));
        id.and_then(|id| self.0.get(id)?.open(context, sealed)).ok_or(Damaged(context))
    }

    /// For a bundle or an input. Slow for a large one: not for the async runtime's own threads.
    pub fn seal_bundle(&self, bundle: &impl Serialize) -> SealedBundle {
        let new = || DeflateEncoder::new(Vec::new(), Compression::fast());
        let mut encoder = IDLE_ENCODER.take().unwrap_or_else(new);
        let mut buffered = BufWriter::new(&mut encoder);
        let written = serde_json::to_writer(&mut buffered, bundle).map_err(std::io::Error::from);
        let deflated = written.and_then(|()| buffered.into_inner()?.reset(Vec::new()));
        IDLE_ENCODER.set(Some(encoder));
        self.seal_deflated(deflated.expect("writing to memory succeeds"))
    }

    /// For a bundle's JSON that is deflated already.
    pub fn seal_deflated(&self, deflated: Vec<u8>) -> SealedBundle {
        SealedBundle(self.seal("bundle", deflated))
    }

    pub fn unseal_deflated(&self, sealed: SealedBundle) -> Result<Vec<u8>, Damaged> {
        self.unseal("bundle", sealed.0)
    }

    /// As slow as [`Self::seal_bundle`].
    pub fn unseal_bundle<T: DeserializeOwned>(&self, sealed: SealedBundle) -> Result<T, Damaged> {
        let mut text = Vec::new();
        let deflated = self.unseal_deflated(sealed)?;
        DeflateDecoder::new(&deflated[..]).read_to_end(&mut text).map_err(|_| Damaged("bundle"))?;
        drop(deflated);
        json::parse(&text).map_err(|_| Damaged("bundle"))
    }

    /// A keyed digest, so that it cannot be used to guess the secrets in `pieces`. A key rotation
    /// does not change it.
    pub fn digest<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut digest = hmac::Context::with_key(&self.0[0].derive("request digest"));
        for piece in pieces {
            digest.update(&(piece.len() as u64).to_be_bytes());
            digest.update(piece);
        }
        hex::encode(digest.sign())
    }

    /// The key for the digests of chunks. A rotation changes it, so that a new job never shares a
    /// chunk that an old key has sealed.
    pub fn chunk_key(&self) -> hmac::Key {
        self.0[self.0.len() - 1].derive("chunk digest")
    }

    /// The key that signs share tokens. A rotation changes it, and so revokes them.
    pub fn share_key(&self) -> hmac::Key {
        self.0[self.0.len() - 1].derive("share token")
    }

    /// The key for the digests of sessions' tokens. A rotation changes it, and so ends them.
    pub fn session_key(&self) -> hmac::Key {
        self.0[self.0.len() - 1].derive("session token")
    }
}

/// A bundle as it is stored. Any job may use it, so a retry or rollback only copies it.
#[derive(Clone)]
pub struct SealedBundle(pub Vec<u8>);

impl SealedBundle {
    /// Whether opening it takes less time than handing it to another thread.
    pub fn is_small(&self) -> bool {
        self.0.len() < 4096
    }
}
