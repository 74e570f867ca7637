//! The built binary as an init. The ignored tests make it a real PID 1, and need root.

mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use common::{Ran, get, run, sh, until};

const BINARY: &str = env!("CARGO_BIN_EXE_slotinit");

fn slotinit(args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(args);
    command
}

/// `before` is a command that ends by running the rest of its arguments in its own place.
fn pid1_after(before: &[&str], args: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc", "--kill-child"])
        .args(before)
        .arg(BINARY)
        .args(args);
    command
}

fn pid1(args: &[&str]) -> Command {
    pid1_after(&[], args)
}

fn script(text: &str) -> Ran {
    run(&mut pid1(&["--", "bash", "-c", text]))
}

/// An init whose command has printed "ready".
struct Running {
    outer: Child,
    init: String,
    lines: std::io::Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(mut command: Command) -> Self {
        let mut outer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(outer.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "ready");
        let own = outer.id().to_string();
        let init = if command.get_program() == BINARY { own } else { sh("pgrep -P $1", &[&own]) };
        Self { outer, init, lines }
    }

    fn signal(&self, name: &str) {
        sh("kill -s $1 $2", &[&name, &self.init]);
    }

    fn line(&mut self) -> String {
        self.lines.next().unwrap().unwrap()
    }

    fn code(&mut self) -> i32 {
        get("the init exits", || self.outer.try_wait().unwrap()).code().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.outer.kill();
        let _ = self.outer.wait();
    }
}

/// Waits for signals, for a bounded time, and leaves no process behind.
const IDLE: &str = "echo ready; while ((SECONDS < 300)); do read -rt 0.05; done";

#[test]
#[ignore = "needs root"]
fn every_exit_status_comes_back() {
    assert_eq!(script("echo $PPID").ok(), "1");
    for code in 0..=255 {
        assert_eq!(run(&mut pid1(&["sh", "-c", &format!("exit {code}")])).code, code);
    }
    for signal in [9, 15, 40] {
        assert_eq!(script(&format!("kill -{signal} $$")).code, 128 + signal);
    }
    run(&mut pid1(&["no-such-program"])).fails(127, "cannot find \"no-such-program\"");
    run(&mut pid1(&["/etc/passwd"])).fails(126, "cannot run");
    assert_eq!(
        run(&mut pid1_after(&["env", "--ignore-signal=CHLD"], &["sh", "-c", "exit 7"])).code,
        7
    );
}

#[test]
#[ignore = "needs root"]
fn signals_are_relayed_and_rewritten_once() {
    let traps =
        format!("for s in HUP USR1 USR2 QUIT WINCH 40; do trap \"echo $s\" $s; done; {IDLE}");
    let mut init = Running::start(pid1(&[
        "-r",
        "10:12",
        "--rewrite",
        "USR2:quit",
        "-r",
        "2:0",
        "bash",
        "-c",
        &traps,
    ]));
    init.signal("INT");
    for (sent, seen) in
        [("HUP", "HUP"), ("WINCH", "WINCH"), ("40", "40"), ("USR1", "USR2"), ("USR2", "QUIT")]
    {
        init.signal(sent);
        assert_eq!(init.line(), seen);
    }
    init.signal("TERM");
    assert_eq!(init.code(), 143);
}

#[test]
#[ignore = "needs root"]
fn only_the_child_is_signalled_unless_its_group_is_asked_for() {
    let family = format!(
        "trap exit USR1; (trap 'echo USR1' USR1; trap 'echo TERM; exit' TERM; {IDLE}) <&0 & wait $!"
    );
    for (options, first) in
        [(&["--"][..], "TERM"), (&["-g", "--single-child"], "TERM"), (&["-sg"], "USR1")]
    {
        let mut init = Running::start(pid1(&[options, &["bash", "-c", &family]].concat()));
        init.signal("USR1");
        assert_eq!(init.line(), first, "{options:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_stopped_child_and_a_signal_from_before_the_start_still_end_it() {
    let mut init = Running::start(pid1(&["bash", "-c", "echo ready; kill -STOP $$; sleep 300"]));
    until("the child has stopped", || sh("ps -o stat= --ppid $1", &[&init.init]).starts_with('T'));
    init.signal("TERM");
    assert_eq!(init.code(), 143);

    let early = ["env", "--block-signal=TERM", "perl", "-e", "kill 'TERM', $$; exec @ARGV"];
    assert_eq!(run(&mut pid1_after(&early, &["sleep", "300"])).code, 143);
}

#[test]
#[ignore = "needs root"]
fn the_child_starts_with_no_signal_blocked_or_ignored() {
    let before = ["env", "--ignore-signal=INT,PIPE,TSTP", "--block-signal=USR1"];
    let masks =
        run(&mut pid1_after(&before, &["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])).ok();
    let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap();
    // The C library keeps 32 and 33 for itself.
    assert_eq!(masks.lines().map(|line| mask(line) & !(0b11 << 31)).collect::<Vec<_>>(), [0, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_storm_of_orphans_leaves_no_zombie() {
    let mut init = Running::start(pid1(&[
        "bash",
        "-c",
        &format!("for i in {{1..500}}; do (exit 9 &); done; {IDLE}"),
    ]));
    until("only the child is left", || sh("ps -o pid= --ppid $1 | wc -l", &[&init.init]) == "1");
    assert_eq!(
        fs::read_dir(format!("/proc/{}/task", init.init)).unwrap().count(),
        1,
        "there is no thread"
    );
    init.signal("TERM");
    assert_eq!(init.code(), 143);
}

/// A daemon in its own session, which takes a while to save after TERM.
fn check_daemons(launch: impl Fn(&[&str]) -> Command) {
    let daemon = |on_term: &str| {
        format!(
            "read -r < <(setsid bash -c 'trap \"{on_term}\" TERM; echo up; exec >&2; while ((SECONDS < 300)); do sleep 0.05; done' &); exit 3"
        )
    };
    let ran = run(&mut launch(&["bash", "-c", &daemon("sleep 0.3; echo saved >&2; exit")]));
    ran.fails(3, "saved");
    run(&mut launch(&["--stop-timeout", "200ms", "bash", "-c", &daemon("")]))
        .fails(3, "killing the processes that outlasted");
}

#[test]
#[ignore = "needs root"]
fn daemons_get_term_and_time_to_save() {
    check_daemons(pid1);
}

#[test]
fn as_a_subreaper_it_ends_its_own_descendants_and_no_others() {
    let mut bystander = Running::start(slotinit(&["bash", "-c", IDLE]));
    check_daemons(slotinit);
    assert!(bystander.outer.try_wait().unwrap().is_none());
    bystander.signal("TERM");
    assert_eq!(bystander.code(), 143);
}

#[test]
#[ignore = "needs root"]
fn it_switches_user_without_nss() {
    let who = ["bash", "-c", "echo $(id -u) $(id -G) $HOME"];
    let switch = |before: &[&str], user: &str| {
        run(&mut pid1_after(before, &[&["--user", user], &who[..]].concat()))
    };
    assert_eq!(switch(&[], "nobody").ok(), "65534 65534 /nonexistent");
    assert_eq!(switch(&[], "4321:77").ok(), "4321 77 /");
    switch(&[], "ghost").fails(78, "there is no user \"ghost\"");

    let folder = tempfile::tempdir().unwrap();
    let copy =
        sh(r#"chmod 755 "$1"; cp "$2" "$1"; echo "$1/slotinit""#, &[&folder.path(), &BINARY]);
    let as_4321 = |user: &str| {
        run(Command::new(&copy)
            .uid(4321)
            .gid(4321)
            .current_dir("/")
            .args(["--user", user, "id", "-u"]))
    };
    assert_eq!(as_4321("4321").ok(), "4321");
    as_4321("0").fails(78, "cannot become \"0\" while running as user 4321");
    run(Command::new("setpriv").args(["--ruid=4321", &copy, "id"])).fails(64, "must not be setuid");
}

#[test]
#[ignore = "needs root"]
fn after_a_switch_of_user_root_still_reaches_its_output() {
    // As in a container, nobody has the right to trace other processes.
    let job = r#""$1" --user nobody sh -c 'echo $PPID; exec sleep 60' |
                 { read -r init; readlink "/proc/$init/fd/1"; kill "$init"; }"#;
    let args = ["--bounding-set=-sys_ptrace", "bash", "-c", job, "bash", BINARY];
    assert!(run(Command::new("setpriv").args(args)).ok().starts_with("pipe:"));
}

#[test]
fn a_script_without_a_first_line_for_the_kernel_runs_with_many_arguments() {
    let folder = tempfile::tempdir().unwrap();
    let job = r#"echo 'echo $#' >"$2/old"; chmod +x "$2/old"; "$1" -- "$2/old" $(seq 60000)"#;
    assert_eq!(sh(job, &[&BINARY, &folder.path()]), "60000");
}

#[test]
#[ignore = "needs root"]
fn a_user_that_it_could_not_signal_is_refused() {
    let mut command = pid1_after(&["setpriv", "--bounding-set=-kill"], &["--user", "4321", "true"]);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(78));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cap_add: [KILL]"));
}

#[test]
#[ignore = "needs root"]
fn a_signal_that_it_may_not_send_is_logged_and_not_fatal() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = pid1_after(
        &["setpriv", "--bounding-set=-kill"],
        &["--", "setpriv", "--reuid=4321", "sh", "-c", "echo ready; read x; exit 5"],
    );
    command.stderr(log.reopen().unwrap()).current_dir("/");
    let mut init = Running::start(command);
    init.signal("TERM");
    until("it says why", || fs::read_to_string(&log).unwrap().contains("CAP_KILL"));
    drop(init.outer.stdin.take());
    assert_eq!(init.code(), 5);
}

#[test]
#[ignore = "needs root"]
fn it_runs_in_an_empty_root() {
    let root = tempfile::tempdir().unwrap();
    sh(r#"cp "$1" "$2""#, &[&BINARY, &root.path()]);
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "chroot"]).arg(root.path());
    assert!(
        run(command.args(["/slotinit", "--user", "5", "--", "/slotinit", "--version"]))
            .ok()
            .starts_with("slotinit ")
    );
}

#[test]
#[ignore = "needs root"]
fn a_shell_on_a_terminal_has_job_control() {
    let line = format!(
        "unshare --pid --fork --mount-proc setsid --ctty {BINARY} -- bash --norc -ic 'echo flags $-'"
    );
    let said =
        run(Command::new("script").args(["--quiet", "--return", "--command", &line, "/dev/null"]))
            .ok();
    assert!(
        said.starts_with("flags ") && said.contains('m') && !said.contains("job control"),
        "{said}"
    );
}

#[test]
fn it_lets_go_of_its_folder_and_its_descriptors() {
    let check = "until [[ $(readlink /proc/$PPID/cwd) == / && ! -e /proc/$PPID/fd/7 ]] || ((SECONDS > 60)); do :; done; \
                 echo $PWD $((SECONDS <= 60)) $((LISTEN_PID == $$)); cat <&7";
    let said =
        sh(r#"cd /usr; LISTEN_PID=$$ exec "$1" bash -c "$2" 7<<<passed"#, &[&BINARY, &check]);
    assert_eq!(said, "/usr 1 1\npassed");
}

#[test]
fn a_closed_or_full_log_neither_kills_nor_stalls_it() {
    for close in [true, false] {
        let (reader, writer) = std::io::pipe().unwrap();
        let _reader = (!close).then_some(reader);
        let noisy = "trap : USR1; trap 'exit 1' PIPE; echo ready; for i in {1..3000}; do kill -USR1 $PPID; read -rt 0.0001; done; exit 4";
        let mut command = slotinit(&["-v", "bash", "-c", noisy]);
        command.stderr(writer);
        assert_eq!(Running::start(command).code(), 4);
    }
}

#[test]
fn the_options_of_tini_work_and_the_command_keeps_its_own() {
    assert_eq!(
        run(&mut slotinit(&["-e", "3", "-e", "143", "-w", "-vv", "--", "sh", "-c", "kill $$"]))
            .code,
        0
    );
    assert_eq!(
        run(&mut slotinit(&["echo", "-g", "--driver", "--", "status"])).ok(),
        "-g --driver -- status"
    );
    assert_eq!(sh(r#""$1" printf %s $'\xff' | od -An -tx1"#, &[&BINARY]), "ff");
    run(&mut slotinit(&["--", "status"])).fails(127, "cannot find \"status\"");
    run(&mut slotinit(&[])).fails(64, "there is no command");
    run(&mut slotinit(&["-r", "15", "true"])).fails(64, "FROM:TO");

    let folder = tempfile::tempdir().unwrap();
    let orphaned = r#"cd "$2"; mkfifo up; "$1" -p SIGUSR1 bash -c 'trap "touch told; exit" USR1; echo >up; while ((SECONDS < 300)); do sleep 0.05; done' >&- 2>&- & read <up"#;
    sh(orphaned, &[&BINARY, &folder.path()]);
    until("its parent's death is signalled", || Path::exists(&folder.path().join("told")));
}

#[test]
fn a_misspelt_variable_gets_a_warning_and_a_wrong_value_an_error() {
    let ran =
        run(slotinit(&["true"]).env("SLOTINIT_DRIVRE", "x").env("SLOTINIT_LOG_FORMAT", " 'JSON' "));
    let line: serde_json::Value = serde_json::from_str(&ran.err).unwrap();
    assert!(
        line["message"].as_str().unwrap().ends_with("Did you mean SLOTINIT_DRIVER?")
            && ran.code == 0
    );
    run(slotinit(&["true"]).env("SLOTINIT_DRIVER", "galrea"))
        .fails(78, "SLOTINIT_DRIVER=\"galrea\": use one of");
    run(&mut slotinit(&["status"])).fails(69, "no agent answers");
    run(&mut slotinit(&["health"])).fails(1, "no agent answers");
}

#[test]
fn the_binary_is_position_independent() {
    const ET_DYN: u16 = 3;
    let binary = fs::read(BINARY).unwrap();
    assert!(binary.starts_with(b"\x7fELF"));
    assert_eq!(u16::from_ne_bytes([binary[16], binary[17]]), ET_DYN);
}

/// Swarm kills a task that is not healthy by the end of that period, even one that receives a copy.
#[test]
fn every_images_health_check_has_a_start_period_of_a_year() {
    let checks =
        sh(r#"grep -H ^HEALTHCHECK "$1"/images/*/Dockerfile"#, &[&env!("CARGO_MANIFEST_DIR")]);
    for check in checks.lines() {
        assert!(check.contains(" --start-period=8760h "), "{check}");
    }
}
