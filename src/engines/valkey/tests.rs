use super::accounts::hashed;
use super::grammar::Directive;
use super::options::{COMMAND, EXTRA_FLAGS, Given, Options};
use super::{image, trial};
use crate::error::EngineError;

/// A working folder with config files in it. The volume is `/data`.
struct Setup {
    folder: tempfile::TempDir,
    password: Option<&'static str>,
    allows_empty: bool,
    flags: &'static str,
}

impl Setup {
    fn with(config: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("valkey.conf"), config).unwrap();
        Self { folder, password: None, allows_empty: true, flags: "" }
    }

    fn and(self, name: &str, text: &str) -> Self {
        std::fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    fn read(&self, arguments: &[&str]) -> Result<Options, EngineError> {
        let flags = self.flags.split_whitespace().map(|word| (EXTRA_FLAGS, word.as_bytes()));
        Options::read(Given {
            arguments: arguments
                .iter()
                .map(|word| (COMMAND, word.as_bytes()))
                .chain(flags)
                .collect(),
            password: self.password.map(Into::into),
            allows_empty: self.allows_empty,
            allows_unsafe: false,
            modules: vec!["/modules/json.so".into()],
            volume: "/data".as_ref(),
            working_folder: self.folder.path().into(),
        })
    }

    fn shorten(&self, text: &str) -> String {
        text.replace(&format!("{}/", self.folder.path().display()), "")
    }

    /// The lines that the server gets, which begin with `start`.
    fn lines(&self, arguments: &[&str], start: &str) -> Vec<String> {
        let directives =
            self.read(arguments).unwrap().directives("/seat/data".as_ref(), "/seat/tmp".as_ref());
        let lines = directives.iter().map(|directive| directive.line().trim_end().to_owned());
        lines.filter(|line| line.starts_with(start)).collect()
    }

    fn users(&self) -> Vec<String> {
        let users = self.read(&["valkey.conf"]).unwrap().accounts.users;
        let own_part =
            |line: &str| line.split(" -config|rewrite").next().unwrap().trim_end().to_owned();
        users.iter().map(|user| own_part(&user.line())).collect()
    }

    fn refusal(&self) -> String {
        match self.read(&["valkey.conf"]) {
            Err(EngineError::Config(text)) => self.shorten(&text),
            _ => panic!("the settings are not refused"),
        }
    }
}

#[test]
fn a_password_in_the_file_holds_even_where_none_is_demanded() {
    let expected = [format!("user default on nopass ~* &* +@all {}", hashed(b"a \"b\"\n\xff"))];
    for allows_empty in [true, false] {
        let setup = Setup { allows_empty, ..Setup::with(r#"RequirePass "a \"b\"\n\xff""#) };
        assert_eq!(setup.users(), expected);
    }
    let both = Setup { password: Some("other"), ..Setup::with("\nrequirepass 'it\\'s'") };
    assert!(both.refusal().starts_with("valkey.conf, line 2: `requirepass` differs"));
    assert_eq!(Setup { password: Some("it's"), ..both }.users().len(), 1);
}

#[test]
fn the_users_own_line_for_the_default_account_is_the_only_one() {
    let rewritten = "user default on nopass sanitize-payload ~* &* +@all";
    let setup = Setup { allows_empty: false, ..Setup::with(rewritten) };
    assert!(setup.refusal().starts_with("no password is set"));
    let setup = Setup { password: Some("secret"), ..setup };
    assert_eq!(setup.users(), [format!("{rewritten} {}", hashed(b"secret"))]);

    let limited = Setup { allows_empty: false, ..Setup::with("user default on >Secret ~* +@read") };
    let of_sentinel = limited.read(&["valkey.conf"]).unwrap().accounts.of_sentinel;
    assert!(of_sentinel.accepts(b"Secret") && !of_sentinel.accepts(b"secret"));
    assert!(
        Setup { password: Some("secret"), ..limited }.refusal().contains("line 1: this line lacks")
    );
}

#[test]
fn a_limited_default_account_gets_its_rules_only_once_the_log_is_loaded() {
    let accounts = |config| Setup::with(config).read(&["valkey.conf"]).unwrap().accounts;
    let limited = accounts("user default on '>a b' +@read");
    assert_eq!(limited.at_start()[0].line(), "user default off ~* &* +@all\n");
    let command = limited.once_loaded().unwrap().join(&b',');
    assert!(command.starts_with(b"ACL,SETUSER,default,reset,on,>a b,+@read,-config|rewrite,"));
    assert_eq!(accounts("user app on >x +@read").once_loaded(), None);
}

#[test]
fn an_access_lists_file_gives_its_accounts() {
    let setup = Setup::with("aclfile users.acl")
        .and("users.acl", "user default off\r\n\r\nuser app on >it's +@all\r\n");
    let users = Setup { allows_empty: false, ..setup }.users();
    assert_eq!(users, ["user default off", r#"user app on "\x3e\x69\x74\x27\x73" +@all"#]);
}

#[test]
fn a_disabled_command_that_the_members_need_is_forbidden_to_every_client() {
    let setup =
        Setup::with("rename-command CONFIG \"\"\nrename-command KEYS \"\"\nuser app on >x +@all");
    assert_eq!(setup.lines(&["valkey.conf"], "rename"), ["rename-command KEYS \"\""]);
    let users = setup.users();
    assert!(
        users.len() == 2 && users.iter().all(|user| user.ends_with("+@all -CONFIG -acl|setuser"))
    );
}

#[test]
fn each_refusal_has_its_file_and_line_and_no_password() {
    let cases = [
        ("port 7000", "the members need port 6379"),
        ("SLAVEOF other 6379", "slotinit chooses the primary"),
        ("cluster-enabled yes", "this driver runs one primary"),
        ("rename-command config hunter2", "the members need this command"),
        ("unixsocket /data/db.sock", "slotinit serves this socket"),
        ("requirepass hunter2 more", "`requirepass` takes one value"),
        ("requirepass \"hunter2", "a quote is not closed"),
        ("requirepass 'hunter2'x", "a quote is not closed"),
        ("requirepass hunter2\rport 1", "this is not plain text"),
        ("user slotinit on >hunter2", "slotinit logs in"),
        ("user default off >hunter2", "no client could log in"),
        ("include valkey.conf", "this file includes itself"),
        ("include none.conf", "cannot read none.conf"),
    ];
    for (line, cause) in cases {
        let error = Setup::with(format!("# A comment\n\n{line}\n")).refusal();
        assert!(error.starts_with(&format!("valkey.conf, line 3: {cause}")), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
    let error = Setup::with("").read(&["--requirepass", "hunter2"]).err().unwrap().to_string();
    assert!(error.starts_with("--requirepass in the command: others can read"), "{error}");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in [
        "save 60 1\nhz 5\n",
        "\u{feff}save 60 1\r\n\r\n\tHZ \t\"5\"  ",
        "  # it's\nsave '60' 1\nhz 5",
    ] {
        assert_eq!(Setup::with(text).lines(&["valkey.conf"], "")[..2], ["save 60 1", "hz 5"]);
    }
}

#[test]
fn includes_options_and_extra_flags_follow_in_the_servers_order() {
    let setup = Setup::with("hz 1\ninclude *.part\ninclude none/*\nhz 4")
        .and("b.part", "hz 3")
        .and("a.part", "hz 2");
    let setup =
        Setup { flags: "--hz 7  --requirepass secret", ..setup.and(".hidden.part", "hz 0") };
    let arguments = ["valkey.conf", "--save", "--hz", "5", "--hz 6", "--save", "60", "1"];
    assert_eq!(
        setup.lines(&arguments, "hz"),
        (1..=7).map(|hz| format!("hz {hz}")).collect::<Vec<_>>()
    );
    assert_eq!(setup.lines(&arguments, "save"), ["save \"\"", "save 60 1"]);
    assert!(setup.users()[0].ends_with(&hashed(b"secret")));
}

#[test]
fn what_the_server_writes_in_the_volume_goes_into_the_seat() {
    let setup = Setup::with(
        "logfile /var/log/x\nlogfile /data/logs/db.log\npidfile ../pid\nunixsocket /run/db.sock\ndir /data\nbind 127.0.0.1",
    );
    let lines = setup.lines(&["valkey.conf"], "");
    assert_eq!(lines[0], "unixsocket /run/db.sock");
    assert_eq!(lines[2..], ["logfile /seat/data/db.log", "pidfile /seat/tmp/pid"]);
    let notices = setup.read(&["valkey.conf"]).unwrap().notices;
    assert!(setup.shorten(&notices[2]).starts_with("valkey.conf, line 6: `bind` is not used"));
}

#[test]
fn the_images_modules_are_loaded_once() {
    assert_eq!(Setup::with("").lines(&[], "loadmodule"), ["loadmodule /modules/json.so"]);
    let own = Setup::with("loadmodule /modules//json.so depth 3");
    assert_eq!(own.lines(&["valkey.conf"], "loadmodule"), ["loadmodule /modules/json.so depth 3"]);
}

#[test]
fn no_client_passes_for_a_local_one() {
    let setup = Setup::with("enable-module-command yes\nenable-module-command LOCAL");
    let options = setup.read(&["valkey.conf"]).unwrap();
    assert!(setup.lines(&["valkey.conf"], "enable").is_empty());
    assert!(options.notices.concat().contains("counts as `no`"));
}

#[test]
fn a_config_file_alone_is_a_command() {
    for line in [&["a.conf", "--hz"][..], &["/bin/docker-entrypoint.sh", "a.conf", "--hz"]] {
        let line: Vec<_> = line.iter().map(Into::into).collect();
        assert_eq!(
            image::command(&line, &["valkey-server"]).unwrap(),
            ["valkey-server", "a.conf", "--hz"]
        );
    }
}

#[test]
fn a_file_in_the_volume_is_found_by_its_bare_name_and_bars_an_adoption() {
    let volume = Setup::with("hz 5").folder;
    let options = Options::read(Given {
        arguments: vec![(COMMAND, b"valkey.conf")],
        password: None,
        allows_empty: true,
        allows_unsafe: false,
        modules: Vec::new(),
        volume: volume.path(),
        working_folder: "/".into(),
    });
    let options = options.unwrap();
    assert_eq!(options.directives(volume.path(), volume.path())[0].line(), "hz 5\n");
    assert!(
        options
            .refuse_inputs_in(volume.path())
            .unwrap_err()
            .to_string()
            .contains("valkey.conf, which")
    );
    assert_eq!(options.refuse_inputs_in(&volume.path().join("data")), Ok(()));
}

#[test]
fn the_servers_complaint_gets_a_place_and_loses_its_quotation() {
    let directives = [
        Directive::new("first", "requirepas", &[b"hunter2"]),
        Directive::new("second", "user", &[b"app", b">hunter2"]),
        Directive::new("third", "loadmodule", &[b"/none.so"]),
    ];
    let cases = [
        (
            "Reading the configuration file, at line 2\n>>> 'user app >hunter2'\nError in user declaration '>hunter2': Syntax error",
            "second: the server refuses this: Syntax error",
        ),
        (
            "1:M # >>> 'requirepas hunter2'\n1:M # aborting",
            "first: the server refuses this: neither it nor a module has such a setting",
        ),
        ("1:M # WARNING Memory\n1:M # No /none.so.", "third: the server refuses this: No /none.so"),
    ];
    for (output, explained) in cases {
        assert_eq!(trial::explain(output, &directives), explained);
    }
}

#[test]
fn the_stock_files_way_of_flushing_is_overruled_aloud() {
    let setup = Setup::with("appendfsync everysec");
    assert_eq!(setup.lines(&["valkey.conf"], "appendfsync"), [""; 0]);
    let notices = setup.read(&["valkey.conf"]).unwrap().notices;
    assert!(notices[0].contains("line 1: `appendfsync` is not used"), "{notices:?}");
}
