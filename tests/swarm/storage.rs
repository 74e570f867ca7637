//! The lease on real shared file systems, with a machine for each client.

pub mod eviction;
mod successors;

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use serde_json::Value;

use crate::common::{get, number, throughout, until};
use crate::lab::FileSystem::{self, *};
use crate::lab::{Host, Job, Storage, project};

pub const NFS4: FileSystem = Nfs("vers=4.2,lookupcache=positive");
pub const NFS3: FileSystem = Nfs("vers=3,lookupcache=positive");

fn binary() -> String {
    std::env::var("BINARY").unwrap_or(env!("CARGO_BIN_EXE_slotinit").into())
}

/// A process 1 in namespaces of its own. All have the same host name.
struct Container<'a> {
    host: &'a Host,
    job: Job,
    pid: String,
}

impl<'a> Container<'a> {
    /// `apart` gives it a network of its own, so that a host can have several.
    fn start(host: &'a Host, apart: bool, command: &str) -> Self {
        let net = if apart { "--net" } else { "" };
        let job = host.start(&format!(
            r#"unshare --pid {net} --uts --fork --mount-proc bash -c 'hostname same; ip link set lo up; exec "$@"' - {command} &
            until pgrep -P $!; do kill -0 $!; done | sed 's/^/pid /'
            wait $!"#
        ));
        let pid = get("it starts", || {
            job.output().lines().find_map(|line| Some(line.strip_prefix("pid ")?.to_owned()))
        });
        Self { host, job, pid }
    }

    /// `options` of `None` runs the program without slotinit.
    fn saver(host: &'a Host, options: Option<&str>, name: &str) -> Self {
        let guard = options
            .map(|options| format!("{} --driver single --volume /mnt/vol {options} --", binary()));
        let program = project().join("tests/swarm/saver.pl");
        Self::start(
            host,
            false,
            &format!("{} perl {} {name}", guard.unwrap_or_default(), program.display()),
        )
    }

    fn exec(&self, line: &str) -> String {
        self.host.run(&format!(
            "nsenter --target {} --pid --net --mount {} {line}",
            self.pid,
            binary()
        ))
    }

    fn reason(&self) -> String {
        serde_json::from_str::<Value>(&self.exec("status --json")).unwrap()["reason"]["code"]
            .as_str()
            .unwrap()
            .into()
    }

    /// It may have ended already.
    fn signal(&self, name: &str) {
        if self.job.code().is_none() {
            self.host.run(&format!("kill -{name} {} || true", self.pid));
        }
    }

    fn signal_all(&self, name: &str) {
        self.host.run(&format!(
            "cd /proc; for pid in [0-9]*; do [[ ! $pid/ns/pid -ef {}/ns/pid ]] || kill -{name} $pid || true; done",
            self.pid
        ));
    }

    fn ticks(&self) -> Vec<String> {
        self.job.output().lines().filter(|line| line.starts_with("tick ")).map(Into::into).collect()
    }
}

/// The holder's storage stalls for 25 s, and nobody takes over.
fn stall(storage: &Storage, old: &Container) {
    storage.cut(1);
    let cut = Instant::now();
    old.job.await_words("[frozen]");
    assert!(old.exec("health").contains("[frozen]") && old.reason() == "frozen");
    let ticks = old.ticks().len();
    until("the stall is over", || {
        assert_eq!(old.ticks().len(), ticks, "the program runs on without its lease");
        cut.elapsed().as_millis() > 24_500
    });
    storage.heal(1);
    old.job.await_words("thawed");
    until("the program resumes", || old.ticks().len() > ticks + 5);
    assert!(old.ticks().iter().all(|tick| *tick == old.ticks()[0]) && old.reason() == "running");
}

/// The holder is cut off, replaced, reconnected and told to stop. Returns what a new client sees.
fn cut_off(file_system: FileSystem, options: Option<&str>, stalls_first: bool) -> String {
    timed_cut_off(&Storage::new(file_system), file_system, options, stalls_first).0
}

/// Also returns the seconds from the cut until the successor has written.
fn timed_cut_off(
    storage: &Storage,
    file_system: FileSystem,
    options: Option<&str>,
    stalls_first: bool,
) -> (String, f64) {
    let [one, two] = [1, 2].map(|number| storage.client(number, file_system));
    let old = Container::saver(&one, options, "old");
    old.job.await_words("started");
    let stand_by = || {
        let new = Container::saver(&two, options, "new");
        new.job.await_words("[standing-by]");
        new
    };
    // On NFSv3 no lock holds a standby back, so it would take over during the stall.
    let mut new = (options.is_some() && file_system != NFS3).then(stand_by);
    if stalls_first {
        stall(storage, &old);
    }
    new = new.or_else(|| options.map(|_| stand_by()));
    new.iter().for_each(|new| assert!(new.ticks().is_empty()));

    storage.cut(1);
    let cut = Instant::now();
    let new = new.unwrap_or_else(|| Container::saver(&two, None, "new"));
    new.job.await_words("started");
    let seconds = cut.elapsed().as_secs_f64();
    eprintln!(
        "{file_system:?}: the successor wrote {seconds:.1} s after the cut:\n{}",
        new.job.output()
    );
    storage.heal(1);
    // An evicted Ceph client never returns.
    if !matches!(file_system, CephFuse | CephKernel) {
        one.run("until touch /mnt/vol/reconnected; do sleep 0.2; done");
    }
    old.signal("TERM");
    let code = old.job.wait();
    assert!(
        options.is_none() || (code == 74 && !old.job.output().contains("saving")),
        "{}",
        old.job.output()
    );
    one.run("sync -f /mnt/vol || true");
    (storage.client(3, file_system).run("cd /mnt/vol; cat state; ls | grep saved || true"), seconds)
}

#[test]
#[ignore = "needs root"]
fn on_gluster_a_stall_is_a_pause_and_a_cut_off_holder_cannot_save() {
    assert_eq!(cut_off(Gluster, Some(""), true), "new");
}

#[test]
#[ignore = "needs root"]
fn long_on_nfs4_a_stall_is_a_pause_and_a_cut_off_holder_cannot_save() {
    assert_eq!(cut_off(NFS4, Some(""), true), "new");
}

#[test]
#[ignore = "needs root"]
fn long_on_nfs3_a_stall_is_a_pause_and_a_cut_off_holder_cannot_save() {
    assert_eq!(cut_off(NFS3, Some(""), true), "new");
}

#[test]
#[ignore = "needs root"]
fn long_on_ceph_fuse_a_stall_is_a_pause_and_a_cut_off_holder_cannot_save() {
    assert_eq!(cut_off(CephFuse, Some(""), true), "new");
}

#[test]
#[ignore = "needs root"]
fn long_on_kernel_ceph_a_stall_is_a_pause_and_a_cut_off_holder_cannot_save() {
    assert_eq!(cut_off(CephKernel, Some(""), true), "new");
}

#[test]
#[ignore = "needs root"]
fn long_without_slotinit_the_cut_off_program_ruins_its_successors_state() {
    for file_system in [Gluster, NFS4, NFS3] {
        let seen = cut_off(file_system, None, false);
        assert!(
            seen.starts_with("old, saved") && seen.ends_with("saved-by-old"),
            "{file_system:?}: {seen}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn long_without_new_inodes_a_killed_holders_writes_land_on_nfs() {
    assert_eq!(cut_off(NFS3, Some("--takeover fast"), false), "old");
}

#[test]
#[ignore = "needs root"]
fn long_an_nfs_server_and_clients_with_any_options_exclude_each_other() {
    let storage = Storage::new(NFS4);
    let client = storage.client(1, NFS4);
    let lax = storage.client(2, Nfs("vers=3,nolock,soft"));
    let three = storage.client(3, NFS3);
    let hosts =
        [(&storage.server, "server"), (&client, "client"), (&lax, "lax"), (&three, "three")];
    let start = |(host, name): (_, &str)| {
        let task = Container::saver(host, Some(&format!("--name {name} --peers 10.77.0.19")), name);
        until("it has looked at the lease", || {
            task.job.output().contains("INFO [") || task.job.output().contains("WARN [")
        });
        task
    };
    let tasks = hosts.map(start);
    ["nolock", "soft mount", "[holder-unseen]"]
        .iter()
        .for_each(|words| tasks[2].job.await_words(words));

    let doctor = |index: usize| tasks[index].exec("doctor || true");
    assert!(
        doctor(1).contains("10.77.0.19 has this volume, and sees a lock on it"),
        "{}",
        doctor(1)
    );
    assert!(
        doctor(2).contains("[locks] A lock on /mnt/vol does not exclude 10.77.0.19"),
        "{}",
        doctor(2)
    );

    for (from, to) in [(0, 1), (1, 2), (2, 3), (3, 0)] {
        until("it runs", || tasks[from].reason() == "running");
        let before = tasks.each_ref().map(|task| task.ticks().len());
        let others_rest =
            || (0..4).all(|index| index == from || tasks[index].ticks().len() == before[index]);
        throughout(20, "only the holder runs", others_rest);
        assert!(tasks[from].ticks().len() > before[from]);
        tasks[from].exec(&format!("handover {}", hosts[to].1));
    }
    until("the server has it again", || {
        tasks[0].reason() == "running" && tasks[1].reason() == "standing-by"
    });
    tasks[0].signal("KILL");
    until("a client that sees locks takes over", || {
        [1, 3].iter().any(|index| tasks[*index].reason() == "running")
    });
}

#[test]
#[ignore = "needs root"]
fn long_twenty_contenders_that_are_killed_and_paused_never_overlap() {
    let storage = Storage::new(Gluster);
    let hosts = [1, 2].map(|number| storage.client(number, Gluster));
    // It is on this machine's own disk, so its lines are in the order of time.
    let journal = storage.dir.join("journal");
    let start = |index: usize| {
        let program = r#"bash -c 'while echo $SLOTINIT_LEASE $1 >>$2; do sleep 0.05; done' -"#;
        let guard = format!(
            "{} --driver single --volume /mnt/vol --lease-ttl 5s --takeover fast",
            binary()
        );
        Container::start(
            &hosts[index % 2],
            true,
            &format!("{guard} -- {program} {index} {}", journal.display()),
        )
    };
    let entries = || -> Vec<(u64, usize)> {
        let text = fs::read_to_string(&journal).unwrap_or_default();
        let entry = |line: &str| {
            line.split_once(' ').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap()))
        };
        text.split_inclusive('\n').filter_map(|line| entry(line.strip_suffix('\n')?)).collect()
    };
    let mut tasks: Vec<Container> = (0..20).map(start).collect();
    let mut random = fastrand::Rng::with_seed(number("SEED").unwrap_or(1));
    for _ in 0..number("ROUNDS").unwrap_or(200) {
        let known = entries().len();
        let (_, holder) = get("a program runs", || entries().get(known + 1..)?.last().copied());
        let index = if random.bool() { holder } else { random.usize(..20) };
        if random.bool() {
            tasks[index].signal("KILL");
            tasks[index].job.wait();
            tasks[index] = start(index);
        } else {
            tasks[index].signal_all("STOP");
            let seconds = if index == holder { random.u64(..8) } else { 1 };
            throughout(seconds, "the holder keeps its seat", || {
                entries().last().unwrap().1 == holder
            });
            tasks[index].signal_all("CONT");
        }
    }
    let entries = entries();
    assert!(
        entries.is_sorted_by_key(|(number, _)| *number),
        "an earlier holder wrote after a later one"
    );
    let holders: BTreeMap<u64, usize> = entries.iter().copied().collect();
    assert!(
        entries.iter().all(|(number, index)| holders[number] == *index),
        "two holders had one number"
    );
    eprintln!("{} holders wrote {} lines in order", holders.len(), entries.len());
    assert!(holders.len() > 1);
}
