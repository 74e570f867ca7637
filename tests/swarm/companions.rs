//! An application that waits for Galera, and Galera's hooks, sidecars and metrics.

use serde_json::json;

use crate::common::{check_metrics, get, until};
use crate::lab::{CURRENT, Lab, SERVICE};

const JOB: &str = r#"bash -c 'note() { echo "job: $1 $(date +%s%3N)"; }; note start; trap "sleep 2; note stop; exit" TERM; sleep 3000 & wait'"#;

#[test]
#[ignore = "needs root and Docker"]
fn long_an_application_waits_for_galera_and_a_primary_only_sidecar_never_runs_twice() {
    let lab = Lab::swarm(1);
    let application = json!({
        "image": CURRENT,
        "environment": {"SLOTINIT_DRIVER": "", "SLOTINIT_WAIT_FOR": "ready://db"},
        "command": ["sh", "-c", r#"MYSQL_PWD=$(tr -d '\r' </run/secrets/db_root) mariadb -h db -uroot -Nse "SELECT 'app: answered' FROM mysql.db LIMIT 1"; echo "app: status $?""#],
        "healthcheck": {"disable": true},
        "secrets": ["db_root"],
        "networks": ["db"],
        "deploy": {"endpoint_mode": "dnsrr", "restart_policy": {"condition": "none"}},
    });
    let environment = json!({
        "SLOTINIT_SIDECAR_JOB": JOB,
        "SLOTINIT_SIDECAR_JOB_WITH": "primary, volume",
        "SLOTINIT_HOOK_AFTER_BOOTSTRAP": r#"sh -c 'echo "hook: $SLOTINIT_NAME $SLOTINIT_SLOT $SLOTINIT_LEASE $SLOTINIT_DATA [$SLOTINIT_PEER_ADDRESSES]"'"#,
    });
    lab.deploy_engine(SERVICE, json!({"db": {"environment": environment}, "app": application}));
    until("the application has run", || lab.count("app: status") == 1);
    assert!(
        lab.count("app: status 0") == 1 && lab.count("[await-targets] Waiting for ready://db") > 0
    );

    let tasks = lab.await_cluster(3);
    let runs_in_primary = || {
        get("the job runs in the primary", || {
            let mut tasks = lab.tasks().into_iter();
            tasks.find(|task| {
                task.command_lines().contains("sleep 3000")
                    && task.get("/primary").is_some_and(|it| it.0 == 200)
            })
        })
    };
    let first = runs_in_primary();
    let metrics = first.get("/metrics").unwrap().1;
    for line in ["quorum 1", "primary 1", r#"members{state="synced"} 3"#, "set_aside_bytes 0"] {
        assert!(metrics.contains(&format!("\nslotinit_{line}\n")), "{metrics}");
    }
    check_metrics(&metrics);
    lab.slotinit(&tasks[1], "doctor").ok();

    lab.slotinit(&first, "handover").ok();
    until("it has moved", || runs_in_primary() != first);
    lab.roll(|| lab.update("--force"));
    runs_in_primary();
    assert!(lab.turns("job: ").len() >= 2);
    let log = lab.log();
    let hooks: Vec<&str> = log.lines().filter_map(|line| line.split("hook: ").nth(1)).collect();
    assert!(
        hooks.len() == 1
            && hooks[0].starts_with("db-1 1 1 /var/lib/mysql/slotinit.seats/db-1/data [10."),
        "{hooks:?}"
    );
}
