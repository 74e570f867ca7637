//! What a successor finds on a shared volume, and what the last holder can still do to it.

use super::{Container, NFS3, binary};
use crate::common::until;
use crate::lab::FileSystem::{Gluster, Nfs};
use crate::lab::{Host, Storage};

/// Runs a Perl program, which has no single quotes, as the only copy on the volume.
fn guarded<'a>(host: &'a Host, program: &str) -> Container<'a> {
    let guard = format!("{} --driver single --volume /mnt/vol --", binary());
    let helpers = r#"$| = 1; sub put { open my $f, ">", "/mnt/vol/$_[0]" or die $!; print $f $_[1]; close $f }"#;
    Container::start(host, false, &format!("{guard} perl -e '{helpers}; {program}'"))
}

#[test]
#[ignore = "needs root"]
fn long_on_gluster_a_successor_reads_whole_files_that_were_only_closed() {
    let storage = Storage::new(Gluster);
    let [one, two] = [1, 2].map(|number| storage.client(number, Gluster));
    let old = guarded(
        &one,
        r#"$SIG{TERM} = sub { put "saved", "x" x 900_000; exit }; print "started\n"; sleep"#,
    );
    old.job.await_words("started");
    let new = guarded(&two, r#"print "it has ", (-s "/mnt/vol/saved") + 0, " bytes\n"; sleep"#);
    new.job.await_words("[standing-by]");
    // On a slow link, the file would still be on its way if `close` did not wait for it.
    one.run("tc qdisc add dev eth0 root tbf rate 4mbit burst 32k latency 100ms");
    old.signal("TERM");
    new.job.await_words(" bytes");
    assert!(new.job.output().contains("it has 900000 bytes"), "{}", new.job.output());
    assert!(!new.job.output().contains("silent"), "{}", new.job.output());
}

#[test]
#[ignore = "needs root"]
fn long_on_a_default_nfs_mount_a_successor_finds_the_new_files() {
    let storage = Storage::new(NFS3);
    for (number, options) in [(1, "vers=3"), (3, "vers=4.2")] {
        let [one, two] = [number, number + 1].map(|number| storage.client(number, Nfs(options)));
        let file = format!("jobs/{number}/log");
        let old = guarded(
            &one,
            &format!(
                r#"mkdir "/mnt/vol/$_" for "jobs", "jobs/{number}"; $SIG{{TERM}} = sub {{ put "{file}", "x"; exit }};
                print "started\n"; sleep"#
            ),
        );
        old.job.await_words("started");
        let new =
            guarded(&two, &format!(r#"print -e "/mnt/vol/{file}" ? "found" : "missed", " it\n""#));
        new.job.await_words("[standing-by]");
        // This host remembers the answer, as it would from an earlier run of the program.
        two.run(&format!("test -d /mnt/vol/jobs/{number}; test ! -e /mnt/vol/{file}"));
        old.signal("TERM");
        new.job.wait();
        assert!(new.job.output().contains("found it"), "{options}: {}", new.job.output());
    }
}

#[test]
#[ignore = "needs root"]
fn long_on_nfs_a_late_rename_or_delete_misses_the_successors_files() {
    let storage = Storage::new(NFS3);
    let [one, two] = [1, 2].map(|number| storage.client(number, NFS3));
    let old = guarded(
        &one,
        r#"mkdir "/mnt/vol/$_" for "a", "a/b", "c"; put $_, "old" for "a/b/state", "a/b/draft", "c/log";
        chdir(($child = !fork) ? "/mnt/vol/c" : "/mnt/vol/a/b"); -e for "state", "draft", "log"; print "started\n";
        select undef, undef, undef, 0.05 until -e "/run/cut";
        $child ? unlink "log" : rename "draft", "state"; sleep"#,
    );
    until("both halves have started", || old.job.output().matches("started").count() == 2);
    storage.cut(1);
    one.run("touch /run/cut");
    let new = guarded(&two, r#"put $_, "new" for "a/b/state", "c/log"; print "started\n"; sleep"#);
    new.job.await_words("started");
    storage.heal(1);
    one.run("until touch /mnt/vol/reconnected; do sleep 0.2; done");
    assert_eq!(old.job.wait(), 74);
    assert_eq!(storage.server.run("cd /mnt/vol; cat a/b/state c/log || true"), "newnew");
}
