//! Galera on what users bring: an old config file, a dump, and data with tables that do not replicate.

use serde_json::json;

use crate::common::{get, run, sh, until};
use crate::lab::{CURRENT, Lab, Task};
use crate::operator::{by_hand, old_database};

const OLD_CONFIG: &str = "[client]
port = 3306
socket = /var/run/mysqld/mysqld.sock

[mysqld_safe]
nice = 0

[mysqld]
user = mysql
pid-file = /var/run/mysqld/mysqld.pid
socket = /var/run/mysqld/mysqld.sock
basedir = /usr
datadir = /var/lib/mysql
tmpdir = /tmp
skip-external-locking
bind-address = 0.0.0.0
key_buffer_size = 16M
query_cache_size = 16M
default-storage-engine = MyISAM
enforce-storage-engine = InnoDB
character-set-server = latin1
log_bin = /var/lib/mysql/mysql-bin
expire_logs_days = 10
slow_query_log = 1
slow_query_log_file = /var/lib/mysql/slow.log
innodb_data_home_dir = /var/lib/mysql
innodb_flush_log_at_trx_commit = 2

[mysqldump]
quick
";

const DUMP: &str = "CREATE DATABASE shop; USE shop; SET SESSION enforce_storage_engine=NULL;
CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, item CHAR(20), FULLTEXT (item)) ENGINE=MyISAM ROW_FORMAT=FIXED;
LOCK TABLES orders WRITE; INSERT orders VALUES (1, 'from the dump'); UNLOCK TABLES;
CREATE USER app IDENTIFIED BY 'its password'; GRANT ALL ON shop.* TO app;";

#[test]
#[ignore = "needs root and Docker"]
fn long_the_example_serves_an_application_from_an_old_config_and_a_dump() {
    let lab = Lab::swarm(1);
    lab.file("image/my.cnf", OLD_CONFIG);
    lab.file("image/dump.sql", DUMP);
    let recipe = format!(
        "FROM {CURRENT}\nCOPY my.cnf /etc/mysql/conf.d/\nCOPY dump.sql /docker-entrypoint-initdb.d/"
    );
    let context = lab.file("image/Dockerfile", &recipe).replace("/Dockerfile", "");
    lab.docker(1, &format!("build --tag {CURRENT} {context}")).ok();
    assert!(lab.example("up", "galera").contains("3 of 3 members serve"));

    let application = |host: &str, port: &str, sql: &str| {
        let mut docker = lab.client(1);
        docker.args(["run", "--rm", "--network", "galera_db", "--entrypoint", "mariadb", CURRENT]);
        run(docker.args([
            "-h",
            host,
            "-P",
            port,
            "-uapp",
            "-pits password",
            "-N",
            "shop",
            "-e",
            sql,
        ]))
        .ok()
    };
    application("db", "3307", "INSERT orders (item) VALUES ('from the network')");
    for task in lab.tasks() {
        let address = task.member()["address"].as_str().unwrap().to_owned();
        let items = application(&address, "3306", "SELECT item FROM orders ORDER BY id");
        assert_eq!(items, "from the dump\nfrom the network");
        // This is how the official image's healthcheck.sh logs in.
        let check = format!(
            "exec {} mariadb --defaults-extra-file=/var/lib/mysql/.my-healthcheck.cnf -N -e status",
            task.container
        );
        assert!(lab.docker(1, &check).ok().contains("slotinit_check@localhost"));
    }
    assert_eq!(sh(r#"ls "$1""#, &[&lab.volume(1)]), "slotinit.seats");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_an_adopted_myisam_table_is_named_takes_no_write_and_outlives_a_full_copy() {
    let lab = Lab::swarm(3);
    let table = "CREATE TABLE data.flat (id INT) ENGINE=MyISAM; INSERT data.flat VALUES (1), (2)";
    let binary_log = "--log-bin=/data/mysql-bin --skip-name-resolve";
    by_hand(&lab, 2, &lab.volume(2), binary_log, &format!("{}; {table}", old_database()));
    lab.deploy(json!({"command": ["--log-bin=/var/lib/mysql/mysql-bin"]}));
    lab.await_reason(1, "unadopted");
    lab.slotinit(&lab.task_on(1), "adopt").ok();
    let task = lab.await_cluster(3).remove(0);
    let risk = |task: &Task| {
        let said = lab.slotinit(task, "status").ok();
        said.lines().find(|line| line.starts_with("AT RISK")).map(str::to_owned)
    };
    let named = get("the table is named", || risk(&task));
    assert!(named.contains("MyISAM table `data`.`flat`"), "{named}");
    assert!(lab.slotinit(&task, "doctor").out.contains("FAULT    [unreplicated-table]"));
    assert!(!task.get("/status").unwrap().1.contains("flat"));
    assert!(task.try_sql("INSERT data.flat VALUES (3)").is_err());

    // A member that has missed more than the others can send gets a full copy.
    lab.label(3, false);
    lab.await_cluster(2);
    lab.task_on(1).sql("CREATE TABLE data.large (bytes LONGBLOB)");
    for _ in 0..20 {
        lab.task_on(1).sql("INSERT data.large VALUES (REPEAT('x', 10000000)); TRUNCATE data.large");
    }
    lab.label(3, true);
    lab.await_cluster(3);
    assert_eq!(lab.full_copies(), 3);
    sh(r#"test -s "$1"/slotinit.aside/*/data/data/flat.MYD"#, &[&lab.volume(3)]);

    let task = lab.task_on(1);
    task.sql(named.rsplit_once("run: ").unwrap().1);
    task.sql("INSERT data.flat VALUES (3)");
    lab.tasks().iter().for_each(|task| assert_eq!(task.sql("SELECT SUM(id) FROM data.flat"), "6"));
    until("nothing is at risk", || risk(&task).is_none());

    task.sql("SET GLOBAL wsrep_reject_queries=ALL");
    lab.await_reason(1, "unreachable");
    until("its peers say so", || lab.log_of(&lab.task_on(2)).contains("db-node1 needs help"));
}
