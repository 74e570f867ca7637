//! One cluster's objects in a repository. `docs/formats.md` describes them.

use std::collections::BTreeSet;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::store::{self, Store};
use super::{BackupError, Keys, Result, now};
use crate::config::backup::{BackupConfig, Location};
use crate::core::backup::{Full, Holdings, Piece, Retention, Test, Time, Unusable};
use crate::core::ballot::LogPosition;
use crate::formats::backup_v1::{self, EpochRecord, FORMAT, Manifest, Part, Signed, TestRecord};
use crate::random;

const EPOCH: &str = "epoch.json";
const MANIFEST: &str = "manifest.json";

pub struct Repository {
    store: Box<dyn Store>,
    pub(super) keys: Keys,
}

impl Repository {
    /// It checks the key and the settings, and asks the repository nothing.
    pub fn open(config: &BackupConfig, location: &Location) -> Result<Self> {
        Ok(Self::new(store::open(location)?, Keys::read(&config.key_file)?))
    }

    pub(super) fn new(store: Box<dyn Store>, keys: Keys) -> Self {
        Self { store, keys }
    }

    pub fn holdings(&self) -> Result<Holdings> {
        let mut holdings = Holdings::default();
        let (mut folders, mut finished) = (BTreeSet::new(), BTreeSet::new());
        for path in self.store.list("")? {
            match path.split('/').collect::<Vec<_>>()[..] {
                [epoch, EPOCH] => holdings.epochs.push(epoch.into()),
                [epoch, "full", name, file] => {
                    let folder = format!("{epoch}/full/{name}");
                    finished.extend((file == MANIFEST).then(|| folder.clone()));
                    let began = name.split('-').next().and_then(backup_v1::parse_stamp);
                    folders.extend(began.map(|began| (began, epoch.to_owned(), folder)));
                }
                [epoch, "log", name] => {
                    let piece = |(from, to, time)| Piece {
                        epoch: epoch.into(),
                        path: path.clone(),
                        from,
                        to,
                        time,
                    };
                    holdings.pieces.extend(backup_v1::parse_piece(name).map(piece));
                }
                [_, "tests", _] => match self.read(&path) {
                    Ok(TestRecord { time, backup, failure }) => {
                        let failure =
                            failure.map(|sealed| self.unseal(&path, &sealed)).transpose()?;
                        holdings.tests.push(Test { path, time, backup, failure })
                    }
                    Err(error @ BackupError::Repository(_)) => return Err(error),
                    // Such a test counts as not done, so the next is due all the sooner.
                    Err(_) => {}
                },
                _ => {}
            }
        }
        for (began, epoch, path) in folders {
            match finished.contains(&path).then(|| self.manifest(&path)) {
                Some(Ok(manifest)) => holdings.fulls.push(full(epoch, path, manifest)),
                Some(Err(error @ BackupError::Repository(_))) => return Err(error),
                // The keeper has deleted it since the listing.
                Some(Err(BackupError::Missing(_))) => {}
                other => {
                    let fault = other.and_then(Result::err).map(|error| error.to_string());
                    holdings.unusable.push(Unusable { path, began, fault });
                }
            }
        }
        holdings.fulls.sort_by_key(|full| (full.ended, full.position));
        holdings.tests.sort_by_key(|test| test.time);
        Ok(holdings)
    }

    pub(super) fn note_epoch(
        &self,
        holdings: &mut Holdings,
        epoch: &str,
        driver: &str,
    ) -> Result<()> {
        if !holdings.epochs.iter().any(|known| known == epoch) {
            self.write(
                &format!("{epoch}/{EPOCH}"),
                &EpochRecord { driver: driver.into(), time: now() },
            )?;
            holdings.epochs.push(epoch.into());
        }
        Ok(())
    }

    /// No other keeper has this folder, so the repository needs no lock.
    pub(super) fn new_folder(epoch: &str, began: Time) -> String {
        format!("{epoch}/full/{}", unique_name(began))
    }

    pub(super) fn put_part(&self, folder: &str, index: usize, sealed: Vec<u8>) -> Result<Part> {
        let part =
            Part { bytes: sealed.len() as u64, sha256: hex::encode(Sha256::digest(&sealed)) };
        self.store.put(&part_path(folder, index), sealed).map(|()| part)
    }

    pub(super) fn get_part(
        &self,
        folder: &str,
        index: usize,
        part: &Part,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let path = part_path(folder, index);
        let sealed = self.store.get(&path)?;
        if hex::encode(Sha256::digest(&sealed)) != part.sha256 {
            return Err(BackupError::Altered(path));
        }
        self.keys.open_into(&path, sealed, bytes)
    }

    /// The backup counts from now on.
    pub(super) fn finish(&self, folder: &str, manifest: &Manifest) -> Result<()> {
        self.write(&format!("{folder}/{MANIFEST}"), manifest)
    }

    pub(super) fn manifest(&self, folder: &str) -> Result<Manifest> {
        self.read(&format!("{folder}/{MANIFEST}"))
    }

    pub(super) fn put_piece(
        &self,
        epoch: &str,
        (from, to): (LogPosition, LogPosition),
        time: Time,
        sealed: Vec<u8>,
    ) -> Result<Piece> {
        let stem = format!("{epoch}/log/{}", backup_v1::piece_stem(from, to, time));
        let path = format!("{stem}-{}.age", self.keys.sign(&stem, &sealed));
        self.store.put(&path, sealed)?;
        Ok(Piece { epoch: epoch.into(), path, from, to, time })
    }

    pub(super) fn get_piece(&self, Piece { path, .. }: &Piece) -> Result<Box<dyn Read>> {
        let sealed = self.store.get(path)?;
        let (stem, signature) = path.trim_end_matches(".age").rsplit_once('-').unwrap_or_default();
        if !self.keys.has_signed(stem, &sealed, signature) {
            return Err(BackupError::Altered(path.clone()));
        }
        Ok(Box::new(self.keys.open(path, sealed)?))
    }

    /// A failure may quote the engine, and that a row, so its text is encrypted.
    pub(super) fn note_test(&self, epoch: &str, mut test: TestRecord) -> Result<()> {
        if let Some(text) = &mut test.failure {
            let ((), sealed) = self.keys.seal(|out| Ok(out.write_all(text.as_bytes())?))?;
            *text = BASE64_STANDARD.encode(sealed);
        }
        self.write(&format!("{epoch}/tests/{}.json", unique_name(test.time)), &test)
    }

    fn unseal(&self, path: &str, text: &str) -> Result<String> {
        let sealed = BASE64_STANDARD.decode(text).map_err(BackupError::failed)?;
        Ok(std::io::read_to_string(self.keys.open(path, sealed)?)?)
    }

    pub(super) fn delete(&self, path: &str) -> Result<()> {
        self.store.delete(path)
    }

    /// The manifest goes first, so that half a backup never counts.
    pub(super) fn delete_full(&self, folder: &str) -> Result<()> {
        self.delete(&format!("{folder}/{MANIFEST}"))?;
        self.store.list(&format!("{folder}/"))?.iter().try_for_each(|path| self.delete(path))
    }

    pub(super) fn prune(
        &self,
        holdings: &Holdings,
        retention: Retention,
        epoch: &str,
    ) -> Result<()> {
        let expired = holdings.expired(retention, epoch, now());
        for folder in expired.fulls {
            log::info!("deleting the expired backup {folder}");
            self.delete_full(folder)?;
        }
        expired.objects.into_iter().try_for_each(|path| self.delete(path))?;
        expired.epochs.iter().try_for_each(|epoch| self.delete(&format!("{epoch}/{EPOCH}")))
    }

    fn write(&self, path: &str, content: &impl Serialize) -> Result<()> {
        let content = serde_json::value::to_raw_value(content).expect("a record is plain data");
        let hmac = self.keys.sign(path, content.get().as_bytes());
        let signed = Signed { format: FORMAT, recipient: self.keys.recipient(), hmac, content };
        self.store.put(path, serde_json::to_vec(&signed).expect("a record is plain data"))
    }

    fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let altered = |_| BackupError::Altered(path.into());
        let Signed { format, recipient, hmac, content } =
            serde_json::from_slice(&self.store.get(path)?).map_err(altered)?;
        if format > FORMAT {
            Err(BackupError::LaterFormat(path.into()))
        } else if self.keys.has_signed(path, content.get().as_bytes(), &hmac) {
            serde_json::from_slice(content.get().as_bytes()).map_err(altered)
        } else if self.keys.has(&recipient) {
            Err(BackupError::Altered(path.into()))
        } else {
            let recipient =
                recipient.chars().filter(char::is_ascii_alphanumeric).take(80).collect();
            Err(BackupError::OtherKey { path: path.into(), recipient })
        }
    }
}

fn unique_name(time: Time) -> String {
    format!("{}-{:08x}", backup_v1::stamp(time), random::number() as u32)
}

fn part_path(folder: &str, index: usize) -> String {
    format!("{folder}/{:06}.age", index + 1)
}

fn full(epoch: String, path: String, manifest: Manifest) -> Full {
    Full {
        epoch,
        path,
        driver: manifest.driver,
        version: manifest.engine_version,
        began: manifest.began,
        ended: manifest.ended,
        position: manifest.log.map(|start| start.position()),
        bytes: manifest.bytes,
        stored_bytes: manifest.parts.iter().map(|part| part.bytes).sum(),
    }
}
