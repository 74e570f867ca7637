use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::parts::{self, PART_BYTES};
use super::store::{self, Store};
use super::*;
use crate::config::backup::Location;
use crate::formats::backup_v1::Manifest;

/// A store whose objects a test can harm. It is full at `most` of them.
#[derive(Clone, Default)]
struct Memory {
    objects: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    most: Option<usize>,
}

impl Store for Memory {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let mut objects = self.objects.lock().unwrap();
        if Some(objects.len()) == self.most {
            return Err(BackupError::Repository("it is full".into()));
        }
        objects.insert(path.into(), bytes);
        Ok(())
    }

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        self.objects.lock().unwrap().get(path).cloned().ok_or(BackupError::Missing(path.into()))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self
            .objects
            .lock()
            .unwrap()
            .keys()
            .filter(|it| it.starts_with(folder))
            .cloned()
            .collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.objects.lock().unwrap().remove(path);
        Ok(())
    }
}

fn keys(text: &str) -> std::result::Result<Keys, crate::error::FatalError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Keys::read(file.path())
}

fn open(store: &Memory, key: &str) -> Repository {
    Repository::new(Box::new(store.clone()), keys(key).unwrap())
}

fn take(repository: &Repository, data: &[u8]) -> Result<String> {
    let folder = Repository::new_folder("1-a", now());
    let ((), bytes, parts) =
        parts::upload(repository, &folder, &|_| {}, |out| Ok(out.write_all(data)?))?;
    let (driver, began, ended) = ("any".into(), now(), now());
    repository.finish(
        &folder,
        &Manifest { driver, engine_version: [1, 0], began, ended, log: None, bytes, parts },
    )?;
    Ok(folder)
}

fn fetch(repository: &Repository, folder: &str) -> Result<Vec<u8>> {
    let (parts, mut data) = (repository.manifest(folder)?.parts, Vec::new());
    parts::download(repository, folder, &parts, &|_| Ok(()), |stream| {
        Ok(stream.read_to_end(&mut data).map(drop)?)
    })?;
    Ok(data)
}

/// Each part differs from the others.
fn data(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index >> 20) as u8).collect()
}

#[test]
fn a_stream_of_any_length_comes_back_whole() {
    let repository = open(&Memory::default(), &Keys::generate());
    for length in [0, 1, PART_BYTES, 3 * PART_BYTES + 1] {
        let (data, folder) = (data(length), take(&repository, &data(length)).unwrap());
        assert!(fetch(&repository, &folder).unwrap() == data, "{length}");
    }
}

#[test]
fn a_part_that_is_cut_swapped_or_missing_fails_the_restore() {
    let store = Memory::default();
    let repository = open(&store, &Keys::generate());
    let folder = take(&repository, &data(PART_BYTES + 9)).unwrap();
    let [first, last] = [1, 2].map(|number| format!("{folder}/00000{number}.age"));
    let whole = store.get(&last).unwrap();
    for harmed in [whole[..whole.len() - 1].to_vec(), store.get(&first).unwrap()] {
        store.put(&last, harmed).unwrap();
        assert!(
            matches!(fetch(&repository, &folder), Err(BackupError::Altered(path)) if path == last)
        );
    }
    store.delete(&last).unwrap();
    assert!(matches!(fetch(&repository, &folder), Err(BackupError::Missing(_))));
}

#[test]
fn a_full_repository_leaves_no_backup_that_counts() {
    let repository = open(&Memory { most: Some(1), ..Memory::default() }, &Keys::generate());
    assert!(matches!(take(&repository, &data(PART_BYTES + 1)), Err(BackupError::Repository(_))));
    let holdings = repository.holdings().unwrap();
    assert!(holdings.fulls.is_empty() && !holdings.is_empty());
}

#[test]
fn another_key_is_named_and_an_old_key_in_the_file_still_opens_its_backups() {
    let (store, old, new) = (Memory::default(), Keys::generate(), Keys::generate());
    let folder = take(&open(&store, &old), b"rows").unwrap();
    let refusal =
        open(&store, &new).holdings().unwrap().restore_point(None).unwrap_err().to_string();
    assert!(refusal.contains(&keys(&old).unwrap().recipient()), "{refusal}");
    assert_eq!(fetch(&open(&store, &format!("{new}\n{old}")), &folder).unwrap(), b"rows");
}

#[test]
fn a_manifest_or_a_piece_does_not_pass_under_another_name() {
    let store = Memory::default();
    let repository = open(&store, &Keys::generate());
    let folder = take(&repository, b"rows").unwrap();
    store
        .put("1-a/full/x/manifest.json", store.get(&format!("{folder}/manifest.json")).unwrap())
        .unwrap();
    assert!(matches!(repository.manifest("1-a/full/x"), Err(BackupError::Altered(_))));

    let ((), sealed) = repository.keys.seal(|out| Ok(out.write_all(b"log")?)).unwrap();
    let mut piece = repository.put_piece("1-a", Default::default(), now(), sealed.clone()).unwrap();
    assert_eq!(repository.holdings().unwrap().pieces, [piece.clone()]);
    assert!(repository.get_piece(&piece).is_ok());
    piece.path = piece.path.replace("1-a", "2-b");
    store.put(&piece.path, sealed).unwrap();
    assert!(matches!(repository.get_piece(&piece), Err(BackupError::Altered(_))));
}

#[test]
fn a_key_file_may_be_saved_in_any_way_and_a_refusal_quotes_none_of_it() {
    let key = Keys::generate();
    let public = keys(&key).unwrap().recipient();
    let saved = format!("\u{feff}{} \r\n\r\n", key.replace('\n', "\r\n  "));
    assert_eq!(keys(&saved).unwrap().recipient(), public);
    for text in ["", "# only a comment", &public, &key[..key.len() - 1]] {
        let refusal = keys(text).err().unwrap().to_string();
        assert!(
            refusal.contains("slotinit backup key")
                && !refusal.contains(&key[key.len() - 30..][..20])
        );
    }
}

#[test]
fn a_folder_that_is_not_mounted_is_no_empty_repository() {
    let root = tempfile::tempdir().unwrap().path().join("missing");
    let store =
        store::open(&Location::Folder { root: root.clone(), cluster: "db".into() }).unwrap();
    assert!(matches!(store.list(""), Err(BackupError::Repository(_))));
    assert!(store.put("1-a/epoch.json", Vec::new()).is_err() && !root.exists());
}

#[test]
fn a_tool_that_stands_still_while_it_does_harm_is_killed() {
    let (volume, data, scratch) = Default::default();
    let site = Site { has_terminal: false, volume, data, scratch, owner: None, is_in_use: true };
    let mut tool = std::process::Command::new("sleep");
    tool.arg("600");
    let error = site.stream_while_harmless(tool, &mut std::io::sink(), || true).unwrap_err();
    assert!(error.to_string().contains("stood still"), "{error}");
}
