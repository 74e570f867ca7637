//! Writes on every member, with each acknowledgement recorded, and the audit of them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use mysql_async::prelude::Queryable;

use super::task::{self, Task, block_on, connect, patiently};
use super::{Lab, ROOT_PASSWORD};
use crate::common::until;

/// Bounds the load at 10 writes a second for each writer.
const PACE: Duration = Duration::from_millis(100);
const WRITERS: usize = 3;

#[derive(Default)]
struct Book {
    port: u16,
    stop: AtomicBool,
    next: AtomicU64,
    /// Each row, with the container that acknowledged it.
    acknowledged: Mutex<Vec<(u64, String)>>,
}

pub struct Load {
    book: Arc<Book>,
    writers: Vec<JoinHandle<()>>,
}

impl Lab {
    /// Starts the writers, and returns once each member has acknowledged writes.
    pub fn write(&self) -> Load {
        self.write_through(3306)
    }

    pub fn write_through(&self, port: u16) -> Load {
        let tasks = self.tasks();
        tasks[0].sql("CREATE DATABASE audit; CREATE TABLE audit.writes (id BIGINT PRIMARY KEY, noise CHAR(36))");
        let book = Arc::new(Book { port, ..Book::default() });
        let writer = |index| {
            let (book, lab) = (book.clone(), self.name().to_owned());
            std::thread::spawn(move || book.keep_writing(&lab, index))
        };
        let load = Load { writers: (0..WRITERS).map(writer).collect(), book };
        tasks.iter().take(WRITERS).for_each(|task| load.await_writes_on(task));
        load
    }
}

impl Book {
    fn keep_writing(&self, lab: &str, index: usize) {
        while !self.stop.load(SeqCst) {
            if let Some(task) = task::find(lab).get(index) {
                task.inside(|| block_on(self.write_for_a_while(task)));
            }
            std::thread::sleep(PACE * 5);
        }
    }

    async fn write_for_a_while(&self, task: &Task) -> Result<(), String> {
        let mut connection = connect(("127.0.0.1", self.port), "root", ROOT_PASSWORD).await?;
        let mut pace = tokio::time::interval(PACE);
        for _ in (0..40).take_while(|_| !self.stop.load(SeqCst)) {
            pace.tick().await;
            let id = self.next.fetch_add(1, SeqCst);
            patiently(
                connection.query_drop(format!("INSERT INTO audit.writes VALUES ({id}, UUID())")),
            )
            .await?;
            self.acknowledged.lock().unwrap().push((id, task.container.clone()));
        }
        patiently(connection.disconnect()).await
    }
}

impl Load {
    pub fn acknowledged_by(&self, task: &Task) -> usize {
        self.book
            .acknowledged
            .lock()
            .unwrap()
            .iter()
            .filter(|(_, by)| *by == task.container)
            .count()
    }

    #[track_caller]
    pub fn await_writes_on(&self, task: &Task) {
        let before = self.acknowledged_by(task);
        until("the member takes writes", || self.acknowledged_by(task) >= before + 10);
    }

    /// Returns the acknowledged rows.
    pub fn stop(mut self) -> BTreeSet<u64> {
        self.book.stop.store(true, SeqCst);
        self.writers.drain(..).for_each(|writer| writer.join().unwrap());
        self.book.acknowledged.lock().unwrap().iter().map(|(id, _)| *id).collect()
    }

    /// Waits for a whole cluster that takes writes, and checks that each member has them all.
    #[track_caller]
    pub fn audit(self, lab: &Lab, members: usize) {
        lab.await_cluster(members).iter().take(WRITERS).for_each(|task| self.await_writes_on(task));
        lab.audit(&self.stop());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.book.stop.store(true, SeqCst);
    }
}

impl Lab {
    #[track_caller]
    pub fn audit(&self, acknowledged: &BTreeSet<u64>) {
        let copies = self.tasks().into_iter().map(|task| {
            let rows = task.sql("SET STATEMENT wsrep_sync_wait=1 FOR SELECT id, noise FROM audit.writes ORDER BY id");
            let ids: BTreeSet<u64> = rows.lines().map(|row| row.split('\t').next().unwrap().parse().unwrap()).collect();
            let lost: Vec<&u64> = acknowledged.difference(&ids).collect();
            assert!(lost.is_empty(), "{task:?} lacks the acknowledged rows {lost:?}");
            (rows, task.sql("CHECKSUM TABLE audit.writes EXTENDED"))
        });
        let copies: BTreeSet<_> = copies.collect();
        assert!(
            !acknowledged.is_empty() && copies.len() == 1,
            "the members hold {} different copies",
            copies.len()
        );
        eprintln!("audit: every member has all {} acknowledged rows", acknowledged.len());
    }
}
