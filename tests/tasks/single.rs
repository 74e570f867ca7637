//! The `single` driver, with each task a real PID 1 on one machine's disk.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use crate::common::{sh, throughout, until};
use crate::task::{Node, Task};

/// Notes its start and its stop in the file `journal`.
const PROGRAM: &str = r#"echo "start $1 $SLOTINIT_LEASE" >>journal
    trap 'echo "stop $1" >>journal; exit' TERM
    while ((SECONDS < 300)); do echo tick; sleep 0.05; done"#;

pub fn start<'a>(node: &'a Node, name: &str, options: &str) -> Task<'a> {
    let options = format!("--driver single --volume volume --name {name} {options}");
    node.start(&options, &["bash", "-c", PROGRAM, "-", name])
}

pub fn has_started(node: &Node, name: &str) {
    until("the program starts", || {
        node.journal().last().is_some_and(|line| line.starts_with(&format!("start {name} ")))
    });
}

fn ticks(task: &Task) -> usize {
    task.log().matches("tick\n").count()
}

#[test]
#[ignore = "needs root"]
fn one_of_three_runs_and_the_seat_moves_with_a_growing_token() {
    for storage in ["--storage local", "--storage shared"] {
        let node = Node::new();
        fs::write(node.path("volume/config.xml"), "mine").unwrap();
        let a = start(&node, "a", storage);
        has_started(&node, "a");
        let [b, c] = ["b", "c"].map(|name| start(&node, name, storage));
        for standby in [&b, &c] {
            standby.await_reason("standing-by");
            until("it is healthy", || standby.slotinit("health").code == 0);
            assert_eq!([standby.get("/ready").0, standby.get("/primary").0], [503, 503]);
        }
        assert_eq!([a.get("/ready").0, a.get("/primary").0], [200, 200]);
        assert!(b.slotinit("status").ok().contains("serving, primary"));

        a.slotinit("handover nobody").fails(1, "keeps it");
        b.slotinit("handover c").fails(1, "run this in a");
        a.slotinit("handover c").ok();
        has_started(&node, "c");
        b.await_log("while c holds");
        b.slotinit("handover").ok();
        has_started(&node, "b");
        assert_eq!(c.stop(), 0);
        assert_eq!(b.stop(), 0);
        has_started(&node, "a");
        let order =
            ["start a 1", "stop a", "start c 2", "stop c", "start b 3", "stop b", "start a 4"];
        assert_eq!(node.journal(), order);
        assert_eq!(
            sh("cd $1; ls -A | xargs; cat config.xml", &[&node.path("volume")]),
            ".slotinit config.xml\nmine"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_newer_task_of_the_same_slot_takes_over_and_the_older_takes_it_back() {
    let node = Node::new();
    let old = start(&node, "old", "--slot 1");
    has_started(&node, "old");
    let broken = node.start("--driver single --volume volume --slot 1", &["no-such-program"]);
    assert_eq!(broken.wait(), 127);
    until("it is back", || node.journal().len() == 3);
    let new = start(&node, "new", "--slot 1");
    has_started(&node, "new");
    old.await_reason("standing-by");
    throughout(2, "the older one does not ask", || node.journal().len() == 5);
    new.signal("KILL");
    has_started(&node, "old");
}

#[test]
#[ignore = "needs root"]
fn the_programs_end_and_its_stop_signal_come_through() {
    let node = Node::new();
    let task = |options: &str, script| {
        node.start(&format!("--driver single --volume volume {options}"), &["bash", "-c", script])
    };
    assert_eq!(task("", "exit 7").wait(), 7);
    assert_eq!(task("--ready exec:false", "exit 0").wait(), 70);
    let traps = "trap 'exit 3' QUIT; trap 'exit 4' WINCH; trap '' TERM; echo up; while :; do sleep 0.05; done";
    for (options, signal, code) in
        [("", "QUIT", 3), ("-r TERM:WINCH", "TERM", 4), ("--stop-timeout 1s", "TERM", 137)]
    {
        let task = task(options, traps);
        task.await_log("up\n");
        task.signal(signal);
        assert_eq!(task.wait(), code);
    }
    let lost = node.start("--driver single --volume nowhere", &["true"]);
    assert!(lost.wait() == 74 && lost.log().contains("Mount a volume there"));
}

#[test]
#[ignore = "needs root"]
fn each_kind_of_probe_says_when_the_program_serves() {
    let node = Node::new();
    let probed = |probe: &str, make_ready: &dyn Fn(&Task)| {
        let task = start(&node, "a", &format!("--ready {probe}"));
        task.await_reason("await-ready");
        assert_eq!(task.slotinit("health").code, 1);
        make_ready(&task);
        task.await_reason("running");
        assert_eq!(task.slotinit("health").code, 0);
        task
    };
    let task =
        probed("\"exec:test -e 'a flag'\"", &|_| fs::write(node.path("a flag"), "").unwrap());
    fs::remove_file(node.path("a flag")).unwrap();
    task.await_reason("await-ready");
    assert_eq!((task.slotinit("health").code, task.stop()), (0, 0));
    probed("tcp://:8080", &|task| {
        let _server = TcpListener::bind("127.0.0.1:8080").unwrap();
        task.await_reason("running");
    })
    .stop();
    let server = TcpListener::bind("127.0.0.1:8081").unwrap();
    probed("http://user:hunter2@localhost:8081/up", &|task| {
        for (status, reason) in [("500 No", "500"), ("302 Found", "[running]")] {
            until("the answer counts", || {
                let (mut client, _) = server.accept().unwrap();
                let _ = client
                    .read(&mut [0; 1024])
                    .and_then(|_| write!(client, "HTTP/1.0 {status}\r\n\r\n"));
                task.log().contains(reason)
            });
        }
        assert!(!task.log().contains("hunter2"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_holder_whose_volume_hangs_freezes_then_thaws_or_kills() {
    let node = Node::new();
    let holder = start(&node, "a", "--storage shared --lease-ttl 5s");
    has_started(&node, "a");
    assert_eq!(sh("ls -l /proc/$1/fd | grep -c volume || true", &[&holder.pid()]), "0");
    let helper = sh("pgrep -P $1 slotinit-volume", &[&holder.pid()]);
    let hang = || {
        sh("kill -STOP $1", &[&helper]);
        holder.await_reason("frozen");
    };
    hang();
    holder.await_log("[frozen]");
    let frozen_at = ticks(&holder);
    holder.signal("CONT");
    throughout(2, "nothing wakes it", || {
        ticks(&holder) == frozen_at && holder.slotinit("health").code == 0
    });
    sh("kill -CONT $1", &[&helper]);
    until("it resumes", || ticks(&holder) > frozen_at);

    let standby = start(&node, "b", "--storage shared --takeover manual");
    standby.await_reason("standing-by");
    standby.slotinit("recover --yes").fails(1, "no takeover waits");
    hang();
    standby.await_reason("holder-locked");
    assert_eq!(holder.stop(), 74);
    standby.await_reason("holder-vanished");
    standby.slotinit("recover").fails(1, "--yes");
    assert_eq!(node.journal(), ["start a 1"]);
    standby.slotinit("recover --yes").ok();
    has_started(&node, "b");
}

#[test]
#[ignore = "needs root"]
fn a_holder_whose_lease_is_deleted_kills_its_program() {
    for storage in ["--storage local", "--storage shared"] {
        let node = Node::new();
        let holder = start(&node, "a", storage);
        holder.await_reason("running");
        has_started(&node, "a");
        fs::rename(node.path("volume/.slotinit"), node.path("away")).unwrap();
        assert!(holder.wait() == 74 && holder.log().contains("its files were deleted"));
        assert_eq!(node.journal(), ["start a 1"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_task_that_could_not_signal_its_program_is_refused_before_it_starts() {
    let node = Node::new();
    let without_kill = ["setpriv", "--bounding-set", "-kill", "--inh-caps", "-kill"];
    for options in ["--user 12345", "--user 12345 --driver single --volume volume"] {
        let task = node.start_after(&without_kill, options, &["echo", "it has run"]);
        assert_eq!(task.wait(), 78);
        assert!(task.log().contains("`cap_add: [KILL]`") && !task.log().contains("it has run"));
    }
}

/// Has the kernel answer each record lock with ENOLCK, as NFSv3 can without its lock service.
fn without_locks() -> String {
    let (fcntl, prctl, first, last) =
        (libc::SYS_fcntl, libc::SYS_prctl, libc::F_OFD_GETLK, libc::F_OFD_SETLKW);
    let (refuse, allow) = (libc::SECCOMP_RET_ERRNO | libc::ENOLCK as u32, libc::SECCOMP_RET_ALLOW);
    format!(
        "my $filter = pack '(SCCL)*', 0x20,0,0,0, 0x15,0,4,{fcntl}, 0x20,0,0,24, 0x35,0,2,{first}, 0x25,1,0,{last},
            6,0,0,{refuse}, 6,0,0,{allow};
        syscall({prctl}, 22, 2, pack 'Sx6P', 7, $filter) == 0 or die $!; exec @ARGV"
    )
}

#[test]
#[ignore = "needs root"]
fn a_lock_that_fails_is_neither_free_nor_busy() {
    let node = Node::new();
    let lockless = |name, options: &str| {
        let options = format!("--driver single --volume volume --name {name} {options}");
        node.start_after(
            &["perl", "-e", &without_locks()],
            &options,
            &["bash", "-c", PROGRAM, "-", name],
        )
    };
    let local = lockless("local", "--storage local");
    local.await_log("the volume's lock fails (ENOLCK");
    assert!(local.stop() == 0 && node.journal().is_empty());

    let a = lockless("a", "--storage shared --lease-ttl 5s");
    a.await_log("it refuses locks (ENOLCK)");
    has_started(&node, "a");
    let _b = lockless("b", "--storage shared --lease-ttl 5s");
    throughout(7, "the numbered lease alone excludes", || node.journal().len() == 1);
    a.signal("KILL");
    has_started(&node, "b");
}
