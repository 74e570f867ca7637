//! The scenarios of PostgreSQL.

mod lone;

use nix::sys::signal::Signal;
use serde_json::json;

use super::elected::{lead_on, standbys};
use super::{Cluster, Engine, History, POSTGRES};
use crate::common::{Ran, sh, until};
use crate::lab::{Images, Task};

suite!(POSTGRES, all);
scenarios!(POSTGRES =>
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
    long_init_scripts_run_once = super::moving_in::postgres_init_scripts,
    long_a_hung_primary_and_a_full_disk = super::faults::hang_full_disk_and_hasty_discard,
    long_a_damaged_primary_decides_nothing = super::elected::damaged_primary,
    long_a_standby_whose_new_timeline_is_cut_takes_a_copy = cut_before_the_switch,
    long_an_unconfirmed_write_is_kept_and_any_majority_returns = super::elected::unconfirmed_write_and_any_majority,
    long_patronis_volumes_are_moved = super::elected::move_from_the_release,
    long_real_clients_ride_through_a_failover = clients,
    long_limits_rise_and_fall_and_lost_wal_is_made_up_for = limits_and_lost_wal,
    long_a_major_upgrade_and_the_way_back = upgrade,
    long_an_open_transaction_with_many_savepoints_stops_nobody = many_savepoints,
    long_version_15_is_rewound = oldest,
    long_the_images_variables_and_the_users_files = lone::own_files,
    long_data_from_elsewhere = lone::foreign_data,
);
scenarios!(POSTGRES.newest() =>
    long_version_18_with_pgvector_and_a_preloaded_library = extensions,
    long_version_18_in_its_own_layout = lone::layout_of_18,
);

/// Runs a query in a task, through one of its ports.
fn ask(cluster: &Cluster, task: &Task, port: u16, query: &str) -> Ran {
    let line =
        format!("/clients/postgres sql --host=127.0.0.1 --port={port} <<'END'\n{query}\nEND");
    cluster.shell(task, &line)
}

fn await_everywhere(cluster: &Cluster, query: &str, answer: &str) {
    until(&format!("{query} gives {answer}"), || {
        let tasks = cluster.tasks();
        tasks.len() == 3
            && tasks.iter().all(|task| ask(cluster, task, 5432, query).out.trim() == answer)
    });
}

/// The new timeline's first segment is cut before the point that the standby's tables have reached.
/// The old timeline's file is whole, but the server no longer reads it.
fn cut_before_the_switch(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.deploy_with(json!({}), History::writers(20, "forwarded"));
    cluster.audit(3);
    lead_on(&cluster, 1);
    let standby = cluster.task_on(3);
    ask(&cluster, &standby, 5433, "CHECKPOINT").ok();
    History::of(&cluster).await_more();
    ask(&cluster, &standby, 5432, "CHECKPOINT").ok();
    History::of(&cluster).await_more();
    let applied = "SELECT (pg_last_wal_replay_lsn() - '0/0') % (16 << 20)";
    let applied = ask(&cluster, &standby, 5432, applied).ok();
    History::of(&cluster).await_more();
    // With no new checkpoint to go by, this only notes how far the tables have come.
    ask(&cluster, &standby, 5432, "CHECKPOINT").ok();
    lead_on(&cluster, 2);
    History::of(&cluster).await_more();

    cluster.crash([3]);
    let cut = r#"cd "$1"; truncate --size "$2" "$(ls -t pg_wal/0*[0-9A-F] | sed -n 1p)""#;
    sh(cut, &[&super::voters::data(&cluster, 3), &applied]);
    cluster.boot(3);
    until("its data is set aside", || cluster.count("the data is set aside in") > 0);
    cluster.audit(3);
}

fn clients(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.deploy_with(json!({}), History::writers(20, "forwarded member"));
    cluster.audit(3);
    let (primary, own) = (lead_on(&cluster, 2), cluster.task_on(1));
    for task in [&primary, &own] {
        let is_standby = |port| ask(&cluster, task, port, "SELECT pg_is_in_recovery()").ok();
        assert_eq!([is_standby(5433), is_standby(5434)], ["f", "t"]);
    }
    let members = "SELECT count(*) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) JOIN pg_authid ON oid = usesysid \
                   WHERE ssl AND NOT rolsuper AND rolpassword LIKE 'SCRAM%'";
    assert_eq!(ask(&cluster, &own, 5433, members).ok(), "2");
    cluster.shell(&own, "psql -h db -U slotinit_agent postgres -c ''").fails(2, "rejects");
    ask(&cluster, &own, 5433, "DROP ROLE slotinit_agent").fails(3, "cannot be dropped");

    // pgbench ends with its connection, and psql makes a new one.
    let pgbench = "/clients/postgres pgbench --host=127.0.0.1 --port=5433";
    cluster.shell(&own, &format!("{pgbench} --initialize")).ok();
    let is_running = "SELECT count(*) > 0 FROM pgbench_history";
    std::thread::scope(|scope| {
        let mut docker = crate::lab::Lab::client(&cluster, 1);
        let line = format!(
            "until {pgbench} --no-vacuum --client=2 --rate=100 --time=8; do sleep 0.2; done"
        );
        docker.args(["exec", &own.container, "bash", "-c", &line]);
        let run = scope.spawn(move || crate::common::run(&mut docker));
        until("pgbench writes", || ask(&cluster, &own, 5433, is_running).out.trim() == "t");
        primary.signal_each("postgres", Signal::SIGKILL);
        let ran = run.join().unwrap();
        assert!(ran.code == 0 && ran.err.contains("aborted"), "{ran:?}");
    });
    let balanced =
        "SELECT sum(abalance) = (SELECT sum(delta) FROM pgbench_history) FROM pgbench_accounts";
    await_everywhere(&cluster, balanced, "t");
    cluster.audit(3);

    // A superuser must not leave the primary without its quorum.
    let primary = cluster.primary();
    ask(
        &cluster,
        &primary,
        5432,
        "ALTER SYSTEM SET synchronous_standby_names = '';\nSELECT pg_reload_conf()",
    )
    .ok();
    until("it is noticed", || cluster.log_of(&primary).contains("[settings-changed]"));
    cluster.audit(3);
    assert!(super::rival_terms(&History::of(&cluster).operations()).is_empty());
}

/// A standby takes no connection until it has seen such a transaction end.
fn many_savepoints(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let crash_with_one_open = |nodes: &[usize]| {
        let primary = lead_on(&cluster, 2);
        let script = "DO $$ BEGIN FOR n IN 1..99 LOOP BEGIN INSERT INTO writes VALUES ('open' || n); \
                      EXCEPTION WHEN division_by_zero THEN NULL; END; END LOOP; PERFORM pg_sleep(999); END $$";
        let line = format!("/clients/postgres sql <<'END' &>/dev/null &\n{script}\nEND");
        cluster.shell(&primary, &line).ok();
        let sleeps = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        until("it is open", || ask(&cluster, &primary, 5432, sleeps).ok() == "1");
        for task in [primary].into_iter().chain(standbys(&cluster)) {
            ask(&cluster, &task, 5432, "CHECKPOINT").ok();
            cluster.await_writes();
        }
        cluster.crash(nodes.iter().copied());
        nodes.iter().for_each(|node| cluster.boot(*node));
        cluster.audit(3);
    };
    crash_with_one_open(&[2]);
    crash_with_one_open(&[1, 2, 3]);
}

fn limits_and_lost_wal(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let deploy = |connections: u32| {
        let line = format!(
            "-c max_connections={connections} -c max_slot_wal_keep_size=16MB -c wal_keep_size=0"
        );
        cluster.deploy(json!({"command": line.split(' ').collect::<Vec<_>>()}));
    };
    deploy(60);
    cluster.audit(3);
    for connections in [150, 40] {
        cluster.replace_each(|| deploy(connections));
        await_everywhere(&cluster, "SHOW max_connections", &connections.to_string());
        cluster.audit(3);
    }

    let primary = lead_on(&cluster, 1);
    let [away, _] = standbys(&cluster);
    cluster.crash([away.node]);
    for _ in 0..4 {
        ask(
            &cluster,
            &primary,
            5432,
            "INSERT INTO writes VALUES ('filler');\nSELECT pg_switch_wal();\nCHECKPOINT",
        )
        .ok();
    }
    let copies = cluster.count("starting backup recovery");
    cluster.boot(away.node);
    cluster.audit(3);
    assert_eq!(cluster.count("starting backup recovery"), copies + 1);
    cluster.assert_never_said("the data is set aside");
}

fn upgrade(engine: Engine) {
    let cluster = Cluster::with_images(engine, 3, Images::TwoPostgres);
    cluster
        .deploy(json!({"image": "slotinit/postgres:both-old", "command": ["-c", "work_mem=9MB"]}));
    cluster.await_synced(3);
    cluster.await_writes();
    cluster.slotinit(&cluster.primary(), "upgrade --yes").fails(1, "no later version");
    cluster.replace_each(|| cluster.update("--image slotinit/postgres:both"));
    cluster.await_synced(3);
    let has_major = |major: &str| {
        await_everywhere(
            &cluster,
            "SELECT current_setting('server_version_num')::int / 10000",
            major,
        );
        cluster.await_synced(3);
    };
    has_major("16");
    cluster.slotinit(&standbys(&cluster)[0], "upgrade --yes").fails(1, "in the primary's task");
    cluster.slotinit(&cluster.primary(), "upgrade").fails(1, "Add --yes");

    // pg_upgrade refuses a column of this type.
    ask(&cluster, &cluster.primary(), 5432, "CREATE TABLE unfit (it regproc)").ok();
    cluster.slotinit(&cluster.primary(), "upgrade --yes").ok();
    until("it is given up", || cluster.count("the cluster goes on as it was") > 0);
    assert!(cluster.log().contains("public.unfit.it"));
    has_major("16");
    cluster.await_writes();
    cluster.assert_never_said("the data is set aside");

    ask(
        &cluster,
        &cluster.primary(),
        5432,
        "DROP TABLE unfit;\nINSERT INTO writes VALUES ('before')",
    )
    .ok();
    cluster.slotinit(&cluster.primary(), "upgrade --yes").ok();
    has_major("17");
    cluster.await_writes();
    cluster.await_copies();
    await_everywhere(&cluster, "SHOW work_mem", "9MB");

    let primary = lead_on(&cluster, standbys(&cluster)[0].node);
    ask(&cluster, &primary, 5432, "INSERT INTO writes VALUES ('after')").ok();
    cluster.slotinit(&primary, "upgrade --undo").fails(1, "every write since then will be missing");
    cluster.slotinit(&primary, "upgrade --undo --yes").ok();
    has_major("16");
    await_everywhere(&cluster, "SELECT key FROM writes WHERE key IN ('before', 'after')", "before");
    cluster.await_writes();
}

/// Has the primary crash with a write that no standby has. It must come back by a rewind.
fn rewind(cluster: &Cluster) {
    let old = lead_on(cluster, 2);
    // Version 15's tool finds the timeline only in the last checkpoint.
    ask(cluster, &old, 5432, "CHECKPOINT").ok();
    cluster.cut(old.node);
    assert_ne!(cluster.client(&old, "put_here orphan").code, 0);
    until("another leads", || cluster.primary() != old);
    cluster.heal(old.node);
    cluster.audit(3);
    assert!(cluster.log_of(&old).contains("pg_rewind: Done"));
}

fn oldest(engine: Engine) {
    let cluster = Cluster::with_images(engine, 3, Images::Oldest(engine.image));
    cluster.deploy(json!({}));
    cluster.audit(3);
    await_everywhere(&cluster, "SELECT current_setting('server_version_num')::int / 10000", "15");
    rewind(&cluster);
}

fn extensions(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let script = "CREATE EXTENSION vector; CREATE EXTENSION pg_stat_statements;
        CREATE TABLE points AS SELECT id, ARRAY[id, 0]::vector(2) AS at FROM generate_series(1, 99) id;
        CREATE INDEX ON points USING hnsw (at vector_l2_ops); SELECT count(*) FROM pg_stat_statements";
    let script = cluster.file("vector.sql", script);
    cluster.deploy(json!({
        "command": ["postgres", "-c", "shared_preload_libraries=pg_stat_statements"],
        "volumes": [format!("{script}:/docker-entrypoint-initdb.d/vector.sql")],
    }));
    cluster.audit(3);
    rewind(&cluster);
    await_everywhere(&cluster, "SELECT id FROM points ORDER BY at <-> '[41.9, 0]' LIMIT 1", "42");
    await_everywhere(&cluster, "SELECT count(*) > 0 FROM pg_stat_statements", "t");
    assert_eq!(sh(r#"cat "$1"/slotinit.seats/*/data/PG_VERSION"#, &[&cluster.volume(1)]), "18");
}
