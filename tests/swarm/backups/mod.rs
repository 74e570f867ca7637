//! Backups and restores, with each engine's own tools and real S3 servers.

mod disaster;
mod guards;
mod point_in_time;
mod programs;
mod repository;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::common::{get, until};
use crate::conformance::{
    Cluster, ETCD, Engine, GALERA, MONGODB, NATS, POSTGRES, RABBITMQ, REDIS, VALKEY,
};
use crate::lab::{Lab, Task};
pub use repository::{KEY, Kind, Repository};

macro_rules! scenarios {
    ($($name:ident = $scenario:expr;)+) => {$(
        #[test]
        #[ignore = "needs root and Docker"]
        fn $name() {
            $scenario;
        }
    )+};
}

scenarios! {
    postgres_gets_a_dropped_table_back = point_in_time::dropped_table(POSTGRES, Kind::Folder);
    long_postgres_gets_a_dropped_table_back_from_seaweedfs = point_in_time::dropped_table(POSTGRES, Kind::SeaweedFs);
    long_galera_gets_a_dropped_table_back = point_in_time::dropped_table(GALERA, Kind::Folder);
    long_galera_gets_a_dropped_table_back_from_garage = point_in_time::dropped_table(GALERA, Kind::Garage);
    long_postgres_mends_a_gap_in_its_log = point_in_time::gap(POSTGRES);
    long_galera_mends_a_gap_in_its_log = point_in_time::gap(GALERA);
    long_postgres_ships_from_the_member_that_has_the_log = point_in_time::only_the_primary_has_the_log(POSTGRES);
    long_galera_ships_from_the_member_that_has_the_log = point_in_time::only_the_primary_has_the_log(GALERA);
    long_galera_knows_that_it_ran_without_its_log = point_in_time::unlogged_writes();
    long_postgres_is_restored_with_standard_tools = point_in_time::by_hand();

    long_postgres_outlives_its_disks = disaster::all_disks_lost(POSTGRES, Kind::GarageWithTls);
    long_galera_outlives_its_disks = disaster::all_disks_lost(GALERA, Kind::GarageWithTls);
    long_etcd_outlives_its_disks = disaster::all_disks_lost(ETCD, Kind::Garage);
    long_valkey_outlives_its_disks = disaster::all_disks_lost(VALKEY, Kind::SeaweedFs);
    long_redis_outlives_its_disks = disaster::all_disks_lost(REDIS, Kind::Folder);
    long_mongodb_outlives_its_disks = disaster::all_disks_lost(MONGODB, Kind::Garage);
    long_nats_outlives_its_disks = disaster::all_disks_lost(NATS, Kind::Folder);
    long_rabbitmq_outlives_its_disks = disaster::all_disks_lost(RABBITMQ, Kind::Folder);
    long_a_staging_copy_and_a_restore_without_a_command = disaster::unasked(VALKEY);
    long_single_outlives_its_disk = programs::single();
    long_a_recipe_outlives_its_disks = programs::recipe();
    long_the_example_runs = programs::example();

    long_a_failing_repository_stops_nothing_and_is_never_empty = guards::failing_repository(POSTGRES);
    long_a_backup_and_a_restore_are_killed = guards::killed(POSTGRES);
    long_a_restore_that_cannot_work_touches_nothing = guards::refusals(POSTGRES);
}

/// A cluster under writes, with its repository.
pub struct Protected {
    // The cluster goes last, as it has the switch.
    pub repository: Repository,
    cluster: Cluster,
}

impl Deref for Protected {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Protected {
    /// Nothing is deployed yet.
    fn new(engine: Engine, kind: Kind) -> Self {
        Self::of(Cluster::new(engine, 3), kind)
    }

    pub fn of(cluster: Cluster, kind: Kind) -> Self {
        Self { repository: Repository::new(&cluster, kind), cluster }
    }

    /// It has taken its first backup and tested it, without a command.
    fn running(engine: Engine, kind: Kind) -> Self {
        let this = Self::new(engine, kind);
        this.start();
        this
    }

    fn start(&self) {
        self.deploy(self.repository.added_to(json!({})));
        self.audit(3);
        await_first_test(self);
    }

    fn listing(&self) -> Value {
        let listed = self.slotinit(&self.task_on(1), "backup list --json").ok();
        serde_json::from_str(&listed).unwrap()
    }

    pub fn keeper(&self) -> Task {
        get("one member keeps the backups", || {
            let is_keeper = |task: &Task| {
                let line = task.command_lines();
                line.contains("slotinit-backup") && task.is_healthy()
            };
            let mut keepers: Vec<Task> = self.tasks().into_iter().filter(is_keeper).collect();
            keepers.pop().filter(|_| keepers.is_empty())
        })
    }

    /// Runs SQL on the primary.
    pub fn query(&self, statement: &str) -> String {
        let task = self.primary();
        let words = ["exec", &task.container, &self.script(), "query", statement];
        crate::common::run(self.cluster.deref().client(task.node).args(words)).ok()
    }

    fn assert_no_secret_was_shown(&self) {
        let shown = self.tasks().iter().map(Task::command_lines).collect::<String>() + &self.log();
        assert!(self.repository.secrets().iter().all(|secret| !shown.contains(secret)));
    }
}

/// The value of the metric `slotinit_backup_NAME`, as any task gives it.
fn metric(lab: &Lab, name: &str) -> Option<u64> {
    let (_, metrics) = lab.tasks().first()?.get("/metrics")?;
    let line = metrics.lines().find(|line| line.starts_with(&format!("slotinit_backup_{name}")))?;
    line.rsplit(' ').next()?.parse().ok()
}

pub fn await_first_test(lab: &Lab) {
    let passed = get("the first backup is tested", || metric(lab, "test_passed"));
    assert_eq!(passed, 1);
}

/// Every node crashes, and comes back with an empty volume.
fn destroy(lab: &Lab) {
    lab.numbers().for_each(|node| drop(lab.volume(node)));
    lab.crash(lab.numbers());
    lab.numbers().for_each(|node| lab.wipe(node));
    lab.numbers().for_each(|node| lab.boot(node));
}

fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Waits for the next second of the clock, and returns it.
fn next_second() -> u64 {
    let last = now();
    until("a second has passed", || now() > last);
    now()
}

fn typed(time: u64) -> String {
    jiff::Timestamp::from_second(time as i64).unwrap().to_string()
}
