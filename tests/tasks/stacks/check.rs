//! Each mistake that `slotinit check` knows, made once in a stack that is otherwise right.

use std::fs;

use super::{check, new, project, slotinit};
use crate::common::run;

#[test]
fn each_mistake_is_found_alone_and_on_its_line() {
    let good = new("galera --backup /mnt/backups");
    let task = "SLOTINIT_TASK: \"{{.Task.Name}}\"";
    let beside_task = |line: &str| format!("{task}\n      {line}");
    let in_service = |line: &str| format!("{line}\n    deploy:");
    for (old, new, code, words) in [
        ("\"db:/var/lib/mysql\"", "/var/lib/mysql".into(), "no-volume", "go with each task"),
        ("db:/var/lib/mysql", "db:/var/lib/mariadb".into(), "no-volume", "at /var/lib/mysql"),
        ("db:/var/lib/mysql", "data:/var/lib/mysql".into(), "no-volume", "not declared"),
        ("period: 2m", "period: 1m30s".into(), "grace-period", "stop_grace_period: 2m"),
        ("period: 2m", "period: 120".into(), "grace-period", "unit"),
        ("period: 2m", "period: 2min".into(), "grace-period", "unit"),
        (
            "update_config: {parallelism",
            "update_config: {paralelism".into(),
            "misspelt",
            "`parallelism`?",
        ),
        ("mode: dnsrr", "mode: vip".into(), "endpoint-mode", "dnsrr"),
        ("mode: dnsrr", "mode: dns-rr".into(), "endpoint-mode", "no such mode"),
        ("deploy:", in_service("ports: [\"3306:3307\"]"), "endpoint-mode", "mode: host"),
        (
            "update_config: {parallelism: 1",
            "update_config: {parallelism: 0".into(),
            "parallel-update",
            "at once",
        ),
        ("action: pause", "action: continue".into(), "parallel-update", "pause"),
        ("condition: any", "condition: on-failure".into(), "restart-policy", "condition: any"),
        ("SLOTINIT_FORWARD", "SLOTINIT_FOWARD".into(), "misspelt", "SLOTINIT_FORWARD?"),
        ("SLOTINIT_FORWARD", "SLOTINT_FORWARD".into(), "misspelt", "SLOTINIT_FORWARD?"),
        (
            "ROOT_PASSWORD_FILE",
            "ROOT_PASWORD_FILE".into(),
            "misspelt",
            "MARIADB_ROOT_PASSWORD_FILE?",
        ),
        ("    networks:", "    netwroks:".into(), "misspelt", "`networks`?"),
        ("3307:3306", "3306".into(), "setting", "LISTEN:TARGET"),
        ("{{.Task.Name}}", "{{.Task.name}}".into(), "setting", "template"),
        (task, beside_task("SLOTINIT_PAGE_PORT: 8468"), "setting", "needs a password"),
        ("BACKUP: /backups", "BACKUP: /var/lib/mysql/b".into(), "setting", "to protect"),
        ("/run/secrets/db_root", "/run/secrets/root".into(), "secret", "the secret root"),
        ("replicas: 3", "replicas: 2".into(), "replicas", "waits for 3"),
        ("per_node: 1", "per_node: 2".into(), "placement", "share one node"),
        ("${IMAGE:-slotinit/galera}", "mariadb:11.4".into(), "image", "slotinit image galera"),
        (
            "deploy:",
            in_service("entrypoint: docker-entrypoint.sh"),
            "entrypoint",
            "without slotinit",
        ),
        (
            "deploy:",
            in_service("healthcheck: {test: [CMD, healthcheck.sh]}"),
            "health-check",
            "slotinit health",
        ),
        (
            "deploy:",
            in_service("ports: [{published: 1, target: 7468, mode: host}]"),
            "open-port",
            "no password",
        ),
    ] {
        let stack = good.replacen(old, &new, 1);
        let said = check(&stack);
        let changed =
            stack.lines().zip(good.lines()).position(|(new, old)| new != old).unwrap() + 1;
        // A mistake in the placement is named on the line that begins that part.
        let line = changed - usize::from(code == "placement");
        assert!(said.code == 1 && said.out.ends_with("Found 1 mistake.\n"), "{new}: {said:?}");
        assert!(said.out.starts_with(&format!("-:{line}: [{code}] db: ")), "{new}: {said:?}");
        assert!(said.out.contains(words), "{new}: {said:?}");
    }
}

#[test]
fn what_is_left_out_is_found_too() {
    let good = new("postgres");
    for (key, code) in [
        ("    volumes:", "no-volume"),
        ("stop_grace_period", "grace-period"),
        ("endpoint_mode", "endpoint-mode"),
        ("SLOTINIT_TASK", "setting"),
        ("    secrets:", "secret"),
        ("constraints", "placement"),
    ] {
        let stack: String = good.split_inclusive('\n').filter(|line| !line.contains(key)).collect();
        assert!(check(&stack).out.contains(&format!("[{code}]")), "{key}");
    }
}

#[test]
fn every_example_passes() {
    let examples = fs::read_dir(project().join("examples")).unwrap().map(|it| it.unwrap().path());
    let files = examples.flat_map(|it| ["stack.yml", "compose.yml"].map(|name| it.join(name)));
    let checked = files.filter(|it| it.exists()).map(|it| run(slotinit("check").arg(it)).ok());
    assert!(checked.count() > 15);
}

#[test]
fn a_file_gives_the_same_however_it_is_saved_or_written() {
    let stack = new("galera").replace("period: 2m", "period: 9s");
    let expected = check(&stack).out;
    assert_eq!(check(&format!("\u{feff}{}", stack.replace('\n', " \r\n"))).out, expected);

    let other_forms = r#"
        x-deploy: &deploy
          replicas: ${COUNT:-3}
          endpoint_mode: dnsrr
          placement: {max_replicas_per_node: 1, constraints: [node.role == worker]}
        services:
          data:
            image: ${REGISTRY}/ours:1
            environment:
              - SLOTINIT_TASK={{ .Task.Name }}
              - SLOTINIT_BACKUP=${REPOSITORY}
              - SLOTINIT_BACKUP_KEEP="7 days"
              - POSTGRES_PASSWORD
              - PGDATA=/pg/data
            secrets: [{source: ours, target: slotinit}, slotinit_backup]
            volumes: [{type: volume, source: pg, target: /pg/}]
            stop_grace_period: 1m41s
            deploy: {<<: *deploy}
        volumes: {pg: }
        secrets: {ours: {external: true}, slotinit_backup: {external: true}}"#;
    assert_eq!(check(other_forms).ok(), "Found no mistake in data.");
}

#[test]
fn a_file_that_cannot_be_checked_never_passes() {
    check("services:\n\tdb: {}").fails(1, "line 2");
    check("").fails(1, "no `services`");
    run(&mut slotinit("check /dev/zero")).fails(1, "larger than 1 MiB");
    assert_eq!(check("services: {web: {image: nginx}}").code, 1);
    let unread = check("services: {db: {image: slotinit/galera, env_file: none.env}}");
    assert!(unread.code == 1 && unread.out.contains("env_file cannot be read"), "{unread:?}");
}
