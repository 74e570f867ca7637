//! What a user brings to PostgreSQL, tried on a cluster of one in a plain container.

use super::super::Engine;
use super::super::lone::Lone;
use crate::common::{Ran, feed, run, sh};
use crate::lab::Lab;

const UP_TO_17: &str = "/var/lib/postgresql/data";
const PASSWORD: &str = "-e POSTGRES_PASSWORD=secret";

impl Lone {
    fn psql(&self, options: &str, query: &str) -> Ran {
        let line = format!("exec -i db psql -XAt -v ON_ERROR_STOP=1 {options}");
        feed(Lab::client(&self.0, 1).args(line.split(' ')), query)
    }

    /// A server without slotinit makes data in `$PGDATA`, runs a query, and stops. `then` is a script.
    fn plain_postgres(&self, options: &str, query: &str, then: &str) {
        let script = format!(
            r#"install -d -o postgres "$PGDATA"; chown -R postgres {}; as='setpriv --reuid=postgres --regid=postgres --clear-groups'
            $as initdb; $as pg_ctl start; psql -U postgres -c "$0"; $as pg_ctl stop; cd "$PGDATA"; {then}"#,
            self.1
        );
        let container = self.container(&format!("--rm --entrypoint sh {options}"));
        run(Lab::client(&self.0, 1)
            .args(container.split_whitespace())
            .args(["-ec", &script, query]))
        .ok();
    }

    fn start_anew(&self) {
        self.0.docker(1, "rm --force db");
        self.0.wipe(1);
    }
}

pub fn own_files(engine: Engine) {
    let lone = Lone::new(engine, UP_TO_17);
    lone.start("", "");
    lone.is_refused("Set POSTGRES_PASSWORD_FILE");

    // An executable script runs apart, so its `exit` ends nothing else.
    let apart = lone.0.file(
        "init/1.sh",
        "#!/bin/sh\necho \"work_mem = 7MB\" >>\"$PGDATA/postgresql.conf\"\nexit 0",
    );
    sh(r#"chmod +x "$1""#, &[&apart]);
    lone.0.file("init/2.sh", r#""${psql[@]}" <<<'CREATE TABLE made AS SELECT current_user AS by'"#);
    lone.0.file("arguments", "--data-checksums --locale='C'");
    let variables = format!(
        "{PASSWORD} -e POSTGRES_USER=The-Boss -e POSTGRES_DB=shop -e POSTGRES_INITDB_ARGS_FILE=/files/arguments \
         -e PGDATA={UP_TO_17}/pgdata -e POSTGRES_INITDB_WALDIR=/wal -e PGPASSWORD=secret -v {}/files/init:/docker-entrypoint-initdb.d",
        lone.0.dir.display()
    );
    lone.start(
        &variables,
        "-c max_connections=33 -c wal_level=minimal -c max_wal_senders=0 -c restore_command=false",
    );
    lone.await_words("[serving]");
    let shown = "TABLE made; SHOW data_checksums; SHOW work_mem; SHOW max_connections";
    assert_eq!(lone.psql("-U The-Boss shop", shown).ok(), "The-Boss\non\n7MB\n33");
    assert_eq!(
        lone.psql("-U The-Boss shop", "SHOW wal_level; SHOW restore_command").ok(),
        "replica"
    );
    lone.psql("-U The-Boss shop", "DROP DATABASE postgres").ok();
    lone.psql("-U The-Boss shop", "DROP DATABASE slotinit WITH (FORCE)").fails(3, "template");
    // A large parallel query would not fit in Docker's own /dev/shm.
    assert_eq!(
        lone.psql("-U The-Boss -h 127.0.0.1 -p 5433 shop", "SHOW dynamic_shared_memory_type").ok(),
        "sysv"
    );

    lone.0.file("hba.conf", "local all all trust\r\nhost shop all all reject\r\n");
    let config = "fsync = off\r\nlisten_addresses = localhost\r\nwal_level = minimal\r\nmax_wal_senders = 0\r\n\
                  data_directory = '/nowhere'\r\nhba_file = '/files/hba.conf'\r\nwork_mem = 5MB";
    lone.0.file("own.conf", config);
    lone.start("", "-c config_file=/files/own.conf");
    lone.await_words("[serving]");
    assert_eq!(lone.psql("-U The-Boss shop", "SHOW work_mem; SHOW fsync").ok(), "5MB\non");
    assert!(lone.log().contains("fsync = off is not used"));
    lone.psql("-U The-Boss -h 127.0.0.1 shop", "").fails(2, "rejects");

    lone.0.file("hba.conf", "local all all trust\nhost all all all password-please");
    lone.start("", "-c config_file=/files/own.conf");
    lone.await_words("/files/hba.conf, line 2");
    assert!(!lone.log().contains("[serving]"));

    lone.start("", "-c hba_file=/files/mistyped.conf");
    lone.await_words("/files/mistyped.conf does not exist");
    assert!(!lone.log().contains("[serving]"));

    lone.0.file("own.conf", "work_mem = 5MB\n\nwork_men = 6MB");
    lone.start("", "-c config_file=/files/own.conf");
    lone.await_words(r#"in file "/files/own.conf" line 3"#);
    lone.start("", "-c synchronous_standby_names=*");
    lone.is_refused("take synchronous_standby_names out");

    lone.start("-e SLOTINIT_DRIVER=patroni", "patroni");
    lone.await_words("scale the service to zero");
    assert_ne!(lone.0.docker(1, "exec db slotinit health").code, 0);

    lone.start_anew();
    sh(r#"chown 1234 "$1""#, &[&lone.0.volume(1)]);
    lone.start("--user 1234 -e POSTGRES_HOST_AUTH_METHOD=trust", "");
    lone.await_words("[serving]");
    assert_eq!(lone.psql("-U postgres -h 127.0.0.1", "SELECT 1").ok(), "1");
}

pub fn foreign_data(engine: Engine) {
    let lone = Lone::new(engine, UP_TO_17);
    let table = "CREATE TABLE old AS SELECT 'row' AS it";

    // Bitnami's image has the data in `data`, under another user, and its config files elsewhere.
    let as_bitnami = "rm postgresql.conf pg_hba.conf pg_ident.conf; chown -R 1001 ..; chmod 775 .";
    lone.plain_postgres(&format!("-e PGDATA={UP_TO_17}/data"), table, as_bitnami);
    lone.adopt("", "");
    lone.await_words("[serving]");
    assert_eq!(lone.psql("-U postgres", "TABLE old").ok(), "row");

    // A config file has full paths into the data folder, which moves.
    let own_paths = r#"printf "%s = '$PGDATA/%s'\n" hba_file pg_hba.conf ssl_cert_file own.pem ssl_key_file own.pem >>postgresql.conf
        echo 'ssl = on' >>postgresql.conf; cp /files/own.pem .; chown postgres own.pem; chmod 600 own.pem"#;
    let certificate = r#"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -keyout - >"$1""#;
    sh(certificate, &[&lone.0.file("own.pem", "")]);
    lone.start_anew();
    lone.plain_postgres("", table, own_paths);
    lone.adopt("", "");
    lone.await_words("[serving]");
    let verified = "-U postgres postgresql://own?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=/files/own.pem";
    assert_eq!(lone.psql(verified, "TABLE old").ok(), "row");

    for (query, then, refusal) in [
        ("CREATE UNLOGGED TABLE old AS SELECT 1", "", "unlogged table"),
        (table, "mv pg_wal wal; ln -s wal pg_wal", "leads out of the data folder"),
        (table, "echo 14 >PG_VERSION", "PostgreSQL 14's"),
    ] {
        lone.start_anew();
        lone.plain_postgres("", query, then);
        lone.adopt("", "");
        lone.await_words(refusal);
        assert!(lone.0.volume(1).join("PG_VERSION").exists());
    }
}

pub fn layout_of_18(engine: Engine) {
    let lone = Lone::new(engine, "/var/lib/postgresql");
    lone.plain_postgres(
        "",
        "CREATE TABLE old AS SELECT 'row' AS it",
        "test -e /var/lib/postgresql/18/docker/PG_VERSION",
    );
    lone.adopt("", "");
    lone.await_words("[serving]");
    assert_eq!(lone.psql("-U postgres", "TABLE old").ok(), "row");
}
