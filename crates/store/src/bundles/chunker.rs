//! Cuts a text into chunks at places that its content decides, so that two texts which differ a
//! little have most chunks in common. Pure.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read, Write};

use aws_lc_rs::hmac;
use fastcdc::v2020::{Normalization, StreamCDC};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use landfall_core::keyring::{Damaged, Keyring};

const CHUNK: &str = "chunk";
/// Smaller chunks would be shared more often, but compress worse and take more rows.
const AVERAGE_BYTES: usize = 8 << 10;
/// An empty block that ends a deflate stream.
const FINAL_BLOCK: [u8; 5] = [1, 0, 0, 0xff, 0xff];

pub(super) enum Text {
    Plain(String),
    Deflated(Vec<u8>),
}

/// The digests of a text's chunks, in order.
#[derive(Clone)]
pub(super) struct ChunkList {
    pub digest: String,
    pub chunks: Vec<String>,
}

pub(super) struct Chunker<'a> {
    keyring: &'a Keyring,
    key: hmac::Key,
    /// The seed is secret, or the lengths of the chunks would reveal something of their content.
    seed: u64,
}

impl<'a> Chunker<'a> {
    pub fn new(keyring: &'a Keyring) -> Self {
        let key = keyring.chunk_key();
        // No chunk is empty, so this digest is never stored.
        let seed = hmac::sign(&key, b"");
        Self { keyring, key, seed: u64::from_le_bytes(std::array::from_fn(|at| seed.as_ref()[at])) }
    }

    fn digest(&self, bytes: &[u8]) -> String {
        hex::encode(&hmac::sign(&self.key, bytes).as_ref()[..16])
    }

    fn cut(
        &self,
        text: &Text,
        mut take: impl FnMut(String, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let reader: Box<dyn Read> = match text {
            Text::Plain(text) => Box::new(text.as_bytes()),
            Text::Deflated(bytes) => Box::new(DeflateDecoder::new(&bytes[..])),
        };
        let (least, most) = (AVERAGE_BYTES / 4, AVERAGE_BYTES * 4);
        let level = Normalization::Level2;
        for chunk in
            StreamCDC::with_level_and_seed(reader, least, AVERAGE_BYTES, most, level, self.seed)
        {
            let bytes = chunk?.data;
            take(self.digest(&bytes), &bytes)?;
        }
        Ok(())
    }

    pub fn list(&self, text: &Text) -> io::Result<ChunkList> {
        let mut chunks = Vec::new();
        self.cut(text, |digest, _| {
            chunks.push(digest);
            Ok(())
        })?;
        Ok(ChunkList { digest: self.digest(chunks.concat().as_bytes()), chunks })
    }

    /// Seals the text's chunks and adds them to `sealed`, except for the `known` chunks.
    pub fn seal(
        &self,
        text: &Text,
        known: &HashSet<String>,
        sealed: &mut BTreeMap<String, Vec<u8>>,
    ) -> io::Result<()> {
        self.cut(text, |digest, bytes| {
            if !known.contains(&digest) && !sealed.contains_key(&digest) {
                let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
                encoder.write_all(bytes)?;
                // Flushed and not finished, so that chunks can be joined without being inflated.
                encoder.flush()?;
                sealed.insert(digest, self.keyring.seal(CHUNK, encoder.get_ref().clone()));
            }
            Ok(())
        })
    }
}

/// Unseals the chunks, and joins them into one deflate stream.
pub(crate) fn join_chunks(keyring: &Keyring, chunks: Vec<Vec<u8>>) -> Result<Vec<u8>, Damaged> {
    // With room for sealing it again.
    let mut deflated = Vec::with_capacity(chunks.iter().map(Vec::len).sum::<usize>() + 64);
    for chunk in chunks {
        deflated.extend(keyring.unseal(CHUNK, chunk)?);
    }
    deflated.extend(FINAL_BLOCK);
    Ok(deflated)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_text(seed: u64, length: usize) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
    }

    #[test]
    fn joined_chunks_give_the_text_again() {
        let keyring = Keyring::generate();
        let chunker = Chunker::new(&keyring);
        for plain in [random_text(1, 1), random_text(2, 200_000), "é".repeat(100_000)] {
            let text = Text::Plain(plain.clone());
            let mut sealed = BTreeMap::new();
            chunker.seal(&text, &HashSet::new(), &mut sealed).unwrap();
            let list = chunker.list(&text).unwrap();
            let joined =
                join_chunks(&keyring, list.chunks.iter().map(|it| sealed[it].clone()).collect())
                    .unwrap();
            assert_eq!(io::read_to_string(DeflateDecoder::new(&joined[..])).unwrap(), plain);
            assert_eq!(chunker.list(&Text::Deflated(joined)).unwrap().digest, list.digest);
        }
    }

    #[test]
    fn an_insertion_makes_few_new_chunks_and_a_rotation_makes_all_new() {
        let keyring = Keyring::generate();
        let old = random_text(3, 1 << 20);
        let known = Chunker::new(&keyring).list(&Text::Plain(old.clone())).unwrap().chunks;
        let new = Text::Plain(format!("{}!{}", &old[..9000], &old[9000..]));
        let shared = |keyring: &Keyring| {
            let chunks = Chunker::new(keyring).list(&new).unwrap().chunks;
            chunks.iter().filter(|chunk| known.contains(chunk)).count()
        };
        assert!(shared(&keyring) > known.len() / 2);
        assert_eq!(shared(&keyring.with_new_key()), 0);
    }
}
