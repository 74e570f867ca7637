//! Backups: a tar of a member's files, copied while that member is locked.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use bson::rawdoc;
use serde::{Deserialize, Serialize};

use super::wire::{Client, each, number};
use crate::backup::files::{self as backup_files, Snapshot};
use crate::backup::{
    self, BackupError, Backups, LogStart, OpenCopy, Result, Running, Site, Source, Tool,
};
use crate::core::record::Version;
use crate::core::timing;
use crate::error::EngineError;
use crate::storage::files;

/// It is in the private folder while slotinit may hold the lock, which outlasts a connection.
pub(super) const LOCKED: &str = "locked";
/// The config of the server that checks a restore names this folder as its data.
pub(super) const DATA: &str = "/slotinit-restored-data";
/// These are a primary and a secondary.
const HEALTHY: [Option<i64>; 2] = [Some(1), Some(2)];

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive {
    pub(super) private: PathBuf,
    /// The running member's address and key.
    pub(super) login: Option<(SocketAddr, Option<String>)>,
    /// A server that is in no set, without its config file.
    pub(super) server: Tool,
    pub(super) config: String,
}

impl Archive {
    fn client(&self) -> Result<Client> {
        let (address, key) = self.login.clone().ok_or_else(crate::engines::support::not_running)?;
        Ok(Client::new(address, key))
    }

    /// Starts a server that is in no set, on a free port of loopback, and waits until it answers.
    fn start_alone(
        &self,
        site: &Site,
        folder: &Path,
        private: &Path,
        options: &[&str],
    ) -> Result<(Running, SocketAddr)> {
        let config = private.join("alone.conf");
        let text = self.config.replace(DATA, &folder.to_string_lossy());
        files::replace(&config, text.as_bytes(), site.owner)?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut server = self.server.command();
        server.arg("--config").arg(config).arg("--dbpath").arg(folder).args(options);
        server.arg(format!("--port={}", address.port()));
        server.args(["--nounixsocket", "--wiredTigerCacheSizeGB=0.25"]);
        let mut server = site.start_server(server)?;
        let (runtime, mut client) = (backup::runtime()?, Client::new(address, None));
        server.await_answer(|| runtime.block_on(client.query(rawdoc! {"hello": 1})).is_ok())?;
        Ok((server, address))
    }
}

/// Ends a lock that slotinit has taken. A locked server takes no write, and does not stop.
pub(super) async fn unlock(
    client: &mut Client,
    private: &Path,
) -> std::result::Result<(), EngineError> {
    let marker = private.join(LOCKED);
    if !marker.exists() {
        return Ok(());
    }
    let unlocked = client.call("admin", rawdoc! {"fsyncUnlock": 1}, timing::STATEMENT).await;
    if !matches!(unlocked, Err(EngineError::Unreachable(_))) {
        files::remove(&marker)?;
    }
    unlocked.map(drop)
}

/// A locked member confirms nothing, so the others must be a majority by themselves.
async fn check_others(client: &mut Client) -> Result<()> {
    let status = client.query(rawdoc! {"replSetGetStatus": 1}).await?;
    let others = || each(&status, "members").filter(|member| member.get_bool("self").is_err());
    let healthy = others().filter(|member| HEALTHY.contains(&number(member, "state"))).count();
    // A set of one or two has no better time.
    if others().count() < 2 {
        Ok(())
    } else if number(&status, "myState") == HEALTHY[0] {
        Err(BackupError::failed(
            "a lock on the primary would stop all writes. Run this in another member",
        ))
    } else if 2 * healthy <= others().count() + 1 {
        Err(BackupError::failed(
            "a lock on this member would stop all writes. Bring the absent members back",
        ))
    } else {
        Ok(())
    }
}

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        let (runtime, mut client) = (backup::runtime()?, self.client()?);
        runtime.block_on(check_others(&mut client))?;
        let mut snapshot = Snapshot::begin(site, |name| {
            ["mongod.lock", "diagnostic.data", "_tmp"].contains(&name)
        })?;
        runtime.block_on(check_others(&mut client))?;
        files::replace(&self.private.join(LOCKED), b"", None)?;
        let locked = runtime.block_on(client.call(
            "admin",
            rawdoc! {"fsync": 1, "lock": true},
            timing::ACTION,
        ));
        let completed = locked.map_err(BackupError::from).and_then(|_| snapshot.complete());
        if !self.private.join(LOCKED).exists() {
            return Err(BackupError::failed("the member was stopped during the copy"));
        }
        let unlocked = runtime.block_on(unlock(&mut client, &self.private));
        completed.and(unlocked.map_err(Into::into))?;
        snapshot.write_tar(out).map(|()| None)
    }

    fn tidy(&self, site: &Site) -> Result<()> {
        site.block_on(async { Ok(unlock(&mut self.client()?, &self.private).await?) })
    }

    /// A later series may refuse the data until its compatibility version has been raised.
    fn can_restore(&self, taken: Version, own: Version) -> bool {
        super::versions::can_open(own, &[taken].into()).is_ok()
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        backup_files::unpack(site, source.full, folder)?;
        let (server, address) = self.start_alone(site, folder, &self.private, &[])?;
        let mut client = Client::new(address, None);
        if backup::runtime()?.block_on(super::last(&mut client, "oplog.rs"))?.is_none() {
            return Err(BackupError::failed("the restored data has no oplog"));
        }
        server.stop()
    }

    fn open_copy(&self, site: &Site, folder: &Path, private: &Path) -> Result<OpenCopy> {
        backup::copy_data(site, folder)?;
        // The server then applies the end of its oplog, and takes no write.
        let options = ["--setParameter=recoverFromOplogAsStandalone=true"];
        let (server, address) = self.start_alone(site, folder, private, &options)?;
        let address = address.to_string();
        Ok(OpenCopy {
            server,
            client: vec!["mongosh".into(), address.clone()],
            address,
            variables: Vec::new(),
        })
    }
}
