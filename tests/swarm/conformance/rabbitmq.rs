//! The scenarios of RabbitMQ.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::RABBITMQ;
use super::cluster::{Cluster, Engine, is_ready};
use crate::common::{Ran, get, run, sh, throughout, until};
use crate::lab::{Images, Lab, SECRET, Task};

suite!(RABBITMQ, long_a_first_start_and_a_full_outage);
scenarios!(RABBITMQ => a_first_start = super::faults::first_start);
scenarios!(RABBITMQ =>
    long_the_example = super::moving_in::example,
    long_a_stranger_and_foreign_data_are_refused = super::particular::refusals,
    long_unfit_settings_are_refused = unfit_settings,
    long_one_member_converts_classic_queues_and_grows = classic_queues,
    long_classic_queues_of_the_release_keep_working = classic_queues_of_the_release,
    long_an_update_from_the_release_and_back = super::faults::update_from_the_release_and_back,
    long_queues_outlive_a_lost_disk_and_a_recovery = lost_disks,
    long_queues_of_five_members_outlive_a_scale_down = scale_down,
    long_a_hung_member_and_a_cut_log_lose_nothing = hang_and_cut_log,
    long_a_replica_that_cannot_read_its_log_is_copied_anew = unreadable_replica,
    long_a_power_loss_in_the_boot_after_a_crash_empties_no_table = power_loss_in_a_boot,
    long_a_queue_outlives_an_outage_just_after_its_declaration = outage_after_a_declaration,
    long_an_emptied_list_of_feature_flags_is_put_back = emptied_feature_flags,
    long_a_node_that_has_lost_a_vital_part_starts_again = lost_parts,
    long_a_node_that_waits_for_a_lost_write_starts_again = lost_write,
    long_a_node_whose_name_server_has_forgotten_a_peer_boots = forgotten_peer,
    long_the_tick_time_is_short_unless_the_user_sets_it = tick_time,
);
scenarios!(RABBITMQ.newest() =>
    long_newest_first_start_and_full_outage = super::faults::first_start_and_outage,
    long_newest_unfit_settings_are_refused = unfit_settings,
    long_newest_converts_classic_queues_and_grows = classic_queues,
    long_newest_queues_outlive_a_lost_disk_and_a_recovery = lost_disks,
    long_newest_hung_member_and_cut_log_lose_nothing = hang_and_cut_log,
    long_newest_node_that_has_lost_a_vital_part_starts_again = lost_parts,
    long_newest_node_that_waits_for_a_lost_write_starts_again = lost_write,
    long_newest_node_whose_name_server_has_forgotten_a_peer_boots = forgotten_peer,
);

fn shell(cluster: &Cluster, task: &Task, line: &str) -> Ran {
    run(Lab::client(cluster, task.node).args(["exec", &task.container, "sh", "-c", line]))
}

/// The command in backquotes that follows `words` in the task's status.
fn await_remedy(cluster: &Cluster, task: &Task, words: &str) -> String {
    get(&format!("the status says `{words}`"), || {
        let status = cluster.slotinit(task, "status").out;
        Some(status.split_once(words)?.1.split('`').nth(1)?.to_owned())
    })
}

/// Each of `queues` is a name and a type.
#[track_caller]
fn await_replicas(cluster: &Cluster, task: &Task, queues: &[&str], count: usize) {
    until(&format!("{queues:?} have {count} replicas"), || {
        let listed = cluster.client(task, "queues").out;
        queues.iter().all(|queue| listed.lines().any(|line| line == format!("{queue} {count}")))
    });
}

#[track_caller]
fn assert_holds(cluster: &Cluster, task: &Task, queue: &str, count: usize) {
    assert_eq!(cluster.client(task, &format!("take {queue}")).ok().trim(), count.to_string());
}

/// A cluster of one, without writers.
fn deploy_one(cluster: &Cluster, mut changes: Value) -> Task {
    changes["environment"] = json!({"SLOTINIT_BOOTSTRAP_EXPECT": "1"});
    changes["deploy"] = json!({"replicas": 1});
    cluster.deploy_with(changes, json!({"deploy": {"mode": "replicated", "replicas": 0}}));
    cluster.primary()
}

fn unfit_settings(engine: Engine) {
    let cluster = Cluster::new(engine, 1);
    let secret = cluster.file("secret", SECRET);
    let start = |options: &str| {
        let ours = "--network none --env SLOTINIT_PEERS=127.0.0.1 --env SLOTINIT_CLUSTER=db \
            --env SLOTINIT_BOOTSTRAP_EXPECT=1 --volume db:/var/lib/rabbitmq";
        let mount = format!("--volume {secret}:/run/secrets/slotinit");
        cluster.docker(1, &format!("run --rm {ours} {mount} {options} {}", cluster.image()))
    };
    for (name, text, words) in [
        ("rabbitmq.conf", "# Ours\nheartbeet = 5\n", "rabbitmq.conf, line 2: "),
        ("rabbitmq.conf", "listeners.tcp.1 = 127.0.0.1:5672", "line 1: remove listeners.tcp"),
        ("conf.d/20.conf", "\ndefault_queue_type=classic\n", "line 2: remove default_queue_type"),
        (
            "rabbitmq.conf",
            "cluster_formation.classic_config.nodes.1 = rabbit@old\n",
            "slotinit forms the cluster",
        ),
        (
            "advanced.config",
            "[{ra,\n[{wal_sync_method, none}]}].",
            "line 2: remove wal_sync_method",
        ),
        ("rabbitmq-env.conf", "NODENAME=rabbit@old\n", "line 1: remove NODENAME"),
        ("enabled_plugins", "[rabbitmq_management]\n", "enabled_plugins, line 1: write a list"),
        // The file names itself.
        ("rabbitmq.conf", "load_definitions = /etc/rabbitmq/rabbitmq.conf", "must be JSON"),
    ] {
        let file = cluster.file("settings", text);
        start(&format!("--volume {file}:/etc/rabbitmq/{name}")).fails(78, words);
    }
    start("--env RABBITMQ_SSL_KEYFILE=/key").fails(78, "no longer reads RABBITMQ_SSL_KEYFILE");
    start("--env RABBITMQ_ERLANG_COOKIE=old").fails(78, "unset RABBITMQ_ERLANG_COOKIE");
    start("--env RABBITMQ_DEFAULT_USER=me").fails(78, "the first start needs an account");
}

/// It has one member, since a node takes the time over from peers that run.
fn tick_time(engine: Engine) {
    let cluster = Cluster::new(engine, 1);
    let seconds = |task: &Task| {
        shell(&cluster, task, "rabbitmqctl eval 'net_kernel:get_net_ticktime().'").ok()
    };
    assert_eq!(seconds(&deploy_one(&cluster, json!({}))), "10");
    let own = cluster.file("rabbitmq.conf", "net_ticktime = 120\n");
    let volumes = json!({"volumes": [format!("{own}:/etc/rabbitmq/rabbitmq.conf")]});
    cluster.replace_each(|| drop(deploy_one(&cluster, volumes)));
    assert_eq!(seconds(&cluster.primary()), "120");
}

fn classic_queues(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let definitions = json!({
        "vhosts": [{"name": "/", "metadata": {"default_queue_type": "classic"}}],
        "queues": [{"vhost": "/", "name": "defined", "durable": true, "arguments": {}}],
    });
    let volumes = [
        ("definitions.json", definitions.to_string()),
        ("rabbitmq.conf", "load_definitions = /etc/rabbitmq/definitions.json\n".into()),
    ];
    let volumes =
        volumes.map(|(name, text)| format!("{}:/etc/rabbitmq/{name}", cluster.file(name, &text)));
    let task = deploy_one(&cluster, json!({"volumes": volumes}));
    cluster.client(&task, "put plain 1").ok();
    // A quorum queue would drop the message at its 21st delivery.
    cluster.client(&task, "reject plain 30").ok();
    cluster.client(&task, "put old 2 x-queue-type=classic").ok();

    let convert = await_remedy(&cluster, &task, "one disk only: queue 'old'");
    let said = shell(&cluster, &task, &convert).ok();
    assert!(said.contains("take its 2 messages first"), "{said}");
    assert_holds(&cluster, &task, "old", 2);
    shell(&cluster, &task, &convert).ok();
    cluster.client(&task, "send old 1").ok();
    cluster.client(&task, "put old 2 x-queue-type=classic").ok();
    until("the risk is gone", || !cluster.slotinit(&task, "status").out.contains("one disk only"));

    cluster.scale(3);
    cluster.await_synced(3);
    await_replicas(&cluster, &task, &["defined quorum", "old quorum", "plain quorum"], 3);
    assert_holds(&cluster, &task, "old", 3);
    assert_holds(&cluster, &task, "plain", 1);
    assert_eq!(cluster.count(r#"<<"slotinit">>"#), 0, "the engine logs the probe");
}

fn classic_queues_of_the_release(engine: Engine) {
    let cluster = Cluster::with_images(engine, 1, Images::WithRelease(engine.image));
    let task = deploy_one(&cluster, json!({"image": format!("{}:released", cluster.image())}));
    cluster.client(&task, "put old 2").ok();
    await_replicas(&cluster, &task, &["old classic"], 1);

    cluster.replace_each(|| cluster.update(&format!("--image {}", cluster.image())));
    let task = cluster.primary();
    let convert = await_remedy(&cluster, &task, "one disk only: queue 'old'");
    assert!(cluster.slotinit(&task, "doctor").out.contains(&convert));
    cluster.client(&task, "put old 1").ok();
    assert_holds(&cluster, &task, "old", 3);
    shell(&cluster, &task, &convert).ok();
    cluster.client(&task, "put new 1").ok();
    cluster.client(&task, "put old 1").ok();
    await_replicas(&cluster, &task, &["old quorum", "new quorum"], 1);

    cluster.replace_each(|| cluster.roll_back());
    let task = cluster.primary();
    cluster.client(&task, "put old 1").ok();
    assert_holds(&cluster, &task, "old", 2);
}

fn lost_disks(engine: Engine) {
    const REPLICATED: &[&str] = &["writes quorum", "lone quorum", "log stream"];
    let cluster = Cluster::running(engine, 3);
    let doomed = cluster.task_on(2);
    for queue in [
        "lone 5 x-quorum-initial-group-size=1",
        "log 7 x-queue-type=stream x-initial-cluster-size=1",
        "old 1 x-queue-type=classic",
    ] {
        cluster.client(&doomed, &format!("put {queue}")).ok();
    }
    let task = cluster.task_on(1);
    await_replicas(&cluster, &task, REPLICATED, 3);

    // After a clean stop, the engine's own list of queues no longer has that member's classic ones.
    cluster.label(2, false);
    until("it has stopped", || !cluster.tasks().contains(&doomed));
    cluster.wipe(2);
    cluster.label(2, true);
    let give_up = get("its replacement is held up", || {
        let log = cluster.log();
        let refusal = log.split_once("has the only copy of the classic queue 'old'")?.1;
        Some(refusal.split('`').nth(3)?.to_owned())
    });
    assert!(!is_ready(&cluster.task_on(2)));
    assert!(shell(&cluster, &task, &give_up).ok().contains("It is empty now"));
    cluster.audit(3);
    await_replicas(&cluster, &task, &[REPLICATED, &["old quorum"]].concat(), 3);
    cluster.client(&task, "send old 2").ok();

    // Only the disk that was copied last is left.
    cluster.client(&cluster.task_on(3), "put gone 1 x-queue-type=classic").ok();
    cluster.docker(1, "service rm rabbitmq_writer").ok();
    until("the writers are gone", || {
        let writers = |node| cluster.docker(node, "ps --quiet --filter name=_writer").ok();
        cluster.numbers().all(|node| writers(node).is_empty())
    });
    cluster.await_copies();
    cluster.crash(1..=3);
    [1, 3].into_iter().for_each(|node| cluster.wipe(node));
    cluster.numbers().for_each(|node| cluster.boot(node));
    let recover = get("the survivor says what ends the wait", || {
        let reason = cluster.slotinit(&cluster.task_on(2), "status").out;
        let remedy = reason.split_once("`slotinit ")?.1.split_once('`')?.0.to_owned();
        (remedy.matches('@').count() == 2).then_some(remedy)
    });
    cluster.slotinit(&cluster.task_on(2), &format!("{recover} --yes")).ok();
    cluster.await_synced(3);
    cluster.await_copies();
    let task = cluster.task_on(1);
    await_replicas(&cluster, &task, &[REPLICATED, &["gone quorum"]].concat(), 3);
    for (queue, count) in [("lone", 5), ("log", 7), ("old", 2), ("gone", 0)] {
        cluster.client(&task, &format!("send {queue} 1")).ok();
        assert_holds(&cluster, &task, queue, count + 1);
    }
}

fn scale_down(engine: Engine) {
    let cluster = Cluster::running(engine, 5);
    cluster.scale(5);
    let tasks = cluster.audit(5);
    // With three replicas each, some would have two of them on the members that leave.
    let queues: Vec<String> = tasks.iter().map(|task| format!("on{}", task.node)).collect();
    for (task, queue) in tasks.iter().zip(&queues) {
        cluster.client(task, &format!("put {queue} 3")).ok();
    }
    cluster.client(&tasks[4], "put log 3 x-queue-type=stream").ok();
    let kinds: Vec<String> = queues.iter().map(|queue| format!("{queue} quorum")).collect();
    let kinds: Vec<&str> = kinds.iter().map(String::as_str).chain(["log stream"]).collect();
    await_replicas(&cluster, &tasks[0], &kinds, 5);

    cluster.scale(3);
    until("two have left", || cluster.tasks().len() == 3);
    let task = cluster.primary();
    cluster.forget_absent(&task, 3);
    cluster.audit(3);
    await_replicas(&cluster, &task, &kinds, 3);
    for queue in queues.iter().map(String::as_str).chain(["log"]) {
        assert_holds(&cluster, &task, queue, 3);
    }
}

fn hang_and_cut_log(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let hung = cluster.task_on(1);
    hung.signal_engine(Signal::SIGSTOP);
    until("the hung member is not ready", || !is_ready(&hung));
    // Its agent would start the engine again, which would then catch up.
    hung.signal(Signal::SIGSTOP);
    (0..4).for_each(|_| cluster.await_writes());

    // The last writes were on members 2 and 3 alone. The byte keeps the cut off a record's end.
    cluster.crash(1..=3);
    let cut = r#"log=$(find "$1" -path '*/quorum/*.wal' | sort | tail -n 1)
        truncate --size $(($(stat --format %s "$log") * 6 / 10)) "$log" && printf @ >>"$log""#;
    sh(cut, &[&cluster.volume(3)]);
    [1, 3].into_iter().for_each(|node| cluster.boot(node));
    until("the damage is found", || cluster.count("is cut short or garbled") > 0);
    throughout(60, "those two do not serve", || !cluster.tasks().iter().any(is_ready));
    cluster.boot(2);
    cluster.audit(3);
}

fn unreadable_replica(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    // A start moves the entries from the write-ahead log into a segment.
    let old = cluster.task_on(3);
    old.signal(Signal::SIGTERM);
    until("it is gone", || !cluster.tasks().contains(&old));
    cluster.audit(3);
    cluster.crash([3]);
    let garble = r#"segment=$(find "$1" -path '*/quorum/*/2F_WRI*.segment' | sort | head -n 1)
        printf garbled | dd of="$segment" bs=1 conv=notrunc seek=$(($(stat --format %s "$segment") - 500))"#;
    sh(garble, &[&cluster.volume(3)]);
    cluster.boot(3);
    cluster.audit(3);
    await_replicas(&cluster, &cluster.task_on(3), &["writes quorum"], 3);
    assert_eq!(cluster.count("keeps crashing, so it is copied anew"), 1);
}

fn emptied_feature_flags(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    cluster.crash(1..=3);
    for node in 1..=3 {
        let empty = r#"find "$1" -name '*-feature_flags' -exec truncate --size 0 {} +"#;
        sh(empty, &[&cluster.volume(node)]);
        cluster.boot(node);
    }
    cluster.audit(3);
    assert_eq!(cluster.count("so its last copy replaces it"), 3);
}

/// Until its next vote, a node has no reason to flush the tables that it has repaired.
fn power_loss_in_a_boot(engine: Engine) {
    let cluster = Cluster::on(Lab::with_own_disks(3, Images::Engine(engine.image)), engine);
    cluster.deploy(json!({}));
    cluster.audit(3);
    let volumes = cluster.volumes(1).display().to_string();
    let folder = format!("{volumes}/*/_data/slotinit.seats/*/data/rabbit@*/quorum/*");
    let stat =
        |field: &str| cluster.on_node(1, &format!("stat --format {field} {folder}/meta.dets"));
    let first_inode = stat("%i");
    cluster.task_on(1).signal_each("beam.smp", Signal::SIGKILL);
    until("the repaired table is in place", || stat("%i") != first_inode);
    // The flush of any other file would also make the new name last.
    cluster.on_node(1, &format!("sync {folder}"));
    cluster.cut_power(&[1]);
    cluster.boot(1);
    assert_ne!(stat("%s").trim(), "0", "the table is empty");
    cluster.audit(3);
}

fn eval(cluster: &Cluster, task: &Task, code: &str) -> Ran {
    shell(cluster, task, &format!("rabbitmqctl eval '{code}.'"))
}

/// What such an outage leaves is made by hand, since it has only half a second in which to strike.
fn outage_after_a_declaration(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let strike_after = |damage: &str| {
        let old = cluster.tasks();
        let everywhere = format!("erpc:multicall([node() | nodes()], fun() -> {damage} end)");
        assert_eq!(eval(&cluster, &old[0], &everywhere).ok().matches("{ok,ok}").count(), 3);
        old.iter().for_each(|task| task.signal(Signal::SIGKILL));
        until("they are gone", || cluster.tasks().iter().all(|task| !old.contains(task)));
        cluster.await_synced(3);
        cluster.await_writes();
    };
    strike_after(
        "#{names := #{directory_rev := Names}} = ra_system:fetch(quorum_queues), \
         ok = dets:delete_all_objects(Names), dets:sync(Names)",
    );
    cluster.audit(3);

    // The replicas of this queue have not even been made.
    strike_after(
        "Id = {list_to_atom(\"%2F_writes\"), node()}, ra:force_delete_server(quorum_queues, Id)",
    );
}

/// A full disk ends these processes, but only if they write just then.
fn lost_parts(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let task = cluster.task_on(2);
    let virtual_host = r#"element(2, rabbit_vhost_sup_sup:get_vhost_sup(<<"/">>))"#;
    // A virtual host is started again at its first failures.
    let kill_often = format!(
        "[begin catch exit({virtual_host}, kill), timer:sleep(100) end || _ <- lists:seq(1, 20)]"
    );
    for fault in ["exit(whereis(ra_log_wal), kill)", &kill_often] {
        let engine = task.process("beam.smp").unwrap();
        eval(&cluster, &task, fault);
        until("the node has ended", || !task.processes().contains(&engine));
        cluster.audit(3);
    }
    // An orderly stop of the application is no failure.
    let engine = task.process("beam.smp").unwrap();
    shell(&cluster, &task, "rabbitmqctl stop_app && rabbitmqctl start_app").ok();
    cluster.audit(3);
    assert!(task.processes().contains(&engine));
}

/// A boot starts each virtual host in the same way, but leaves a cut only a moment in which to strike.
fn lost_write(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let leads_the_store = |task: &Task| {
        let code = "ra_leaderboard:lookup_leader(rabbitmq_metadata) == {rabbitmq_metadata, node()}";
        eval(&cluster, task, code).out.trim() == "true"
    };
    shell(&cluster, &cluster.task_on(1), "rabbitmqctl add_vhost empty").ok();
    let leader =
        get("the store has a leader", || cluster.tasks().into_iter().find(leads_the_store));
    let others: Vec<_> = cluster.tasks().into_iter().filter(|task| *task != leader).collect();
    let engine = leader.process("beam.smp").unwrap();

    cluster.cut(leader.node);
    let restart = r#"ok = rabbit_vhost_sup_sup:stop_and_delete_vhost(<<"empty">>),
        spawn(rabbit_vhost_sup_sup, start_vhost, [<<"empty">>])"#;
    eval(&cluster, &leader, restart).ok();
    until("another member leads the store", || others.iter().any(leads_the_store));
    throughout(25, "a node without a majority waits", || leader.processes().contains(&engine));
    cluster.heal(leader.node);

    // This member's next boot waits for the virtual hosts of every other.
    cluster.kill_engine(&others[0]);
    cluster.audit(3);
    assert_eq!(cluster.count("the metadata store has lost its write"), 1);
}

/// Erlang sends itself this message when an attempt to reach a peer fails. That the peer connects
/// just before it is a matter of milliseconds.
fn forgotten_peer(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let task = cluster.task_on(2);
    let engine = task.process("beam.smp").unwrap();
    let boot = "rabbit:stop(), global_name_server ! {extra_nodedown, hd(nodes())}, spawn(rabbit, start, [])";
    eval(&cluster, &task, boot).ok();
    until("the node has booted", || {
        eval(&cluster, &task, "rabbit:is_booted()").out.trim() == "true"
    });
    cluster.audit(3);
    assert!(task.processes().contains(&engine));
    assert_eq!(cluster.count("name server is out of step"), 1);
}
