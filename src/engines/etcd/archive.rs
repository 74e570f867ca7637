//! Backups: a member's snapshot, which is the file that `etcdctl snapshot save` would write.

use std::ffi::OsString;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::api::{Api, Password};
use super::{REVISION_BUMP, data};
use crate::backup::{self, BackupError, Backups, LogStart, OpenCopy, Result, Site, Source, files};
use crate::core::timing;
use crate::net::http;
use crate::random;

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive {
    pub(super) program: OsString,
    pub(super) address: SocketAddr,
    pub(super) passwords: Vec<Password>,
}

/// One line of the gateway's stream.
#[derive(Deserialize)]
struct Message {
    result: Option<Chunk>,
}

#[derive(Deserialize)]
struct Chunk {
    blob: String,
}

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        site.block_on(async {
            let mut api = Api::with_passwords(self.address, self.passwords.clone())?;
            // This member then has every write from before the backup.
            api.read().await?;
            let mut response = api.snapshot().await?;
            let (mut unread, mut last) = (Vec::new(), 0);
            while let Some(chunk) = (timeout(timing::ACTION, response.chunk()).await)
                .map_err(BackupError::failed)?
                .map_err(|error| BackupError::failed(http::root_cause(error)))?
            {
                unread.extend(chunk);
                while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    let line = serde_json::from_slice(unread.drain(..=end).as_slice());
                    let Ok(Message { result: Some(chunk) }) = line else {
                        return Err(broken_off());
                    };
                    let bytes = BASE64.decode(chunk.blob).map_err(|_| broken_off())?;
                    out.write_all(&bytes)?;
                    last = bytes.len();
                }
            }
            // The last message is the snapshot's SHA-256.
            if last == 32 && unread.is_empty() { Ok(None) } else { Err(broken_off()) }
        })
    }

    /// The tool checks the snapshot's own checksum. Clients may have seen later revisions, and must
    /// not take the restored ones for those.
    /// With a quota of one byte, it refuses every write that would add a key.
    fn open_copy(&self, site: &Site, folder: &Path, _: &Path) -> Result<OpenCopy> {
        backup::copy_data(site, folder)?;
        let listeners = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let [clients, peers] = listeners.map(|listener| listener?.local_addr());
        let (clients, peers) = (clients?, peers?);
        let mut server = Command::new(&self.program);
        // It refuses a variable that a flag repeats.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_"))
        {
            server.env_remove(name);
        }
        server.arg("--data-dir").arg(folder).args([
            "--force-new-cluster",
            "--quota-backend-bytes=1",
            &format!("--listen-client-urls=http://{clients}"),
            &format!("--advertise-client-urls=http://{clients}"),
            &format!("--listen-peer-urls=http://{peers}"),
        ]);
        let mut server = site.start_server(server)?;
        let api = Api::with_passwords(clients, self.passwords.clone())?;
        let runtime = backup::runtime()?;
        server.await_answer(|| runtime.block_on(api.pages().catch_up()).is_ok())?;
        let client = ["etcdctl", "get", "--prefix", "", "--user=root"].map(Into::into).into();
        let variables = vec![("ETCDCTL_ENDPOINTS", clients.to_string().into())];
        Ok(OpenCopy { server, address: clients.to_string(), variables, client })
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        let (snapshot, made) = (site.scratch.join("snapshot.db"), site.scratch.join("made"));
        files::save(site, source.full, &snapshot)?;
        site.need_room(snapshot.metadata()?.len())?;
        let mut restore = Command::new("etcdutl");
        restore.args(["snapshot", "restore"]).arg(&snapshot).arg("--data-dir").arg(&made).args([
            format!("--bump-revision={REVISION_BUMP}"),
            "--mark-compacted".into(),
            format!("--initial-cluster-token={}", random::text()),
        ]);
        site.run(restore)?;
        Ok(std::fs::rename(made.join(data::MEMBER), folder.join(data::MEMBER))?)
    }
}

fn broken_off() -> BackupError {
    BackupError::failed("etcd has broken off its snapshot. Its own log says why")
}
