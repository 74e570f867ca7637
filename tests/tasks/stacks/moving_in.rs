//! `slotinit new --from`, as far as its text shows it. `tests/swarm/newcomer.rs` deploys the result.

use std::fs;

use super::{check, docker_config, slotinit};
use crate::common::{Ran, run};

const ENV: &str = "PLACE=./files # relative\nexport HTTP=\"127.0.0.1:80\"\r\nVERSION=15\n";

const MY_CNF: &str = "\u{feff}[mysqld]\r\ninnodb_doublewrite = '0' # quick\r\nskip-networking\r\n\
                      binlog_format=MIXED\r\nbinlog_format = ROW\r\n[client]\r\ndatadir=/elsewhere\r\n";

/// Converts a Compose file in a folder called `My Shop`.
fn convert(compose: &str, options: &str) -> Ran {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("My Shop");
    fs::create_dir(&folder).unwrap();
    for (name, text) in [("compose.yml", compose), ("my.cnf", MY_CNF), (".env", ENV)] {
        fs::write(folder.join(name), text).unwrap();
    }
    run(slotinit(&format!("new {options} --from")).arg(folder.join("compose.yml")))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part} is not in\n{text}"));
}

#[test]
#[ignore = "needs Docker's client"]
fn a_project_keeps_its_data_its_settings_and_its_application() {
    let stack = convert(include_str!("shop.yml"), "").ok();
    assert_eq!(check(&stack).ok(), "Found no mistake in database.");
    assert_has(
        &stack,
        &[
            "--base mariadb:11.8",
            "My Shop/my.cnf'",
            "My Shop/.env'; set +a",
            "member adopt",
            "--volume myshop_dbdata:/data:ro",
        ],
    );
    assert_has(&stack, &["line 2: --innodb-doublewrite could lose", "line 3: "]);
    assert_eq!(stack.matches("my.cnf, line").count(), 2);

    let config = docker_config(&stack);
    assert_has(
        &config,
        &["name: myshop_dbdata", "name: myshop_uploads", "SLOTINIT_BOOTSTRAP: never"],
    );
    assert_has(
        &config,
        &["DB_PORT: \"3307\"", "'root: #1'", "--max-connections=77", "\"$DB_HOST\""],
    );
    assert_has(&config, &["target: /etc/mysql/conf.d/my.cnf", "node.labels.myshop_home == true"]);
    // Swarm would have opened the port that was only on loopback to every network.
    assert!(!config.contains("published") && !config.contains("healthcheck"), "{config}");
}

#[test]
#[ignore = "needs Docker's client"]
fn other_engines_and_layouts_move_in_too() {
    for (service, parts) in [
        (
            "{image: 'postgres:16', volumes: ['./pg:/var/lib/postgresql/data'], ports: ['5432:5432']}, \
             app: {image: a, environment: {URL: 'postgres://db:5432/a', OTHER: 'olddb:5432'}}",
            &["My Shop/pg:/var/lib", "mkdir -p", "target: 5433", "db:5433/a", "olddb:5432"][..],
        ),
        (
            "{image: redis, command: 'redis-server --requirepass ${P:?a b} --save 60 1', volumes: ['data:/data']}",
            &["REDIS_PASSWORD: \"${P:?a b}\"", r#"[redis-server, "--save", "60", "1"]"#],
        ),
        (
            "{image: bitnami/mongodb, volumes: ['data:/bitnami/mongodb']}",
            &["data:/data/db", "IMAGE_OF_YOUR_VERSION"],
        ),
        (
            "{image: 'rabbitmq:4', volumes: ['data:/var/lib/rabbitmq']}",
            &["\"db:/var/lib/rabbitmq", "shovel"],
        ),
    ] {
        let stack =
            convert(&format!("{{services: {{db: {service}}}, volumes: {{data: }}}}"), "").ok();
        assert_has(&stack, parts);
        check(&stack).ok();
        docker_config(&stack.replace("${P:?a b}", "p"));
    }
}

#[test]
#[ignore = "needs Docker's client"]
fn what_compose_and_swarm_read_differently_keeps_its_meaning() {
    let compose = r#"
        services:
          db:
            image: postgres:${VERSION:-16}
            container_name: shop-db
            networks: {back: {ipv4_address: 10.1.0.2}}
            volumes: [outer:/var/lib/postgresql, inner:/var/lib/postgresql/data]
          app:
            image: app
            entrypoint: ""
            command: [migrate]
            restart: "no"
            tmpfs: /tmp
            env_file: [.env, {path: none.env, required: false}]
            environment: {URL: "postgres://shop-db:5432/a"}
            ports: ["${HTTP}:80", {published: "3000", target: 3000, host_ip: 0.0.0.0}]
            volumes: ["${PLACE}:/files", /var/www]
          admin: {image: admin, profiles: [debug], ports: ["8081:80"]}
        networks: {back: {driver: bridge, ipam: {config: [{subnet: 10.1.0.0/24, gateway: 10.1.0.1}]}}}
        volumes: {outer: {external: false}, inner: }"#;
    let stack = convert(compose, "--name other").ok();
    let words = stack.replace("\n#", "").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &words,
        &["--base postgres:15", "/var/www of app is an anonymous", "value for PLACE, export HTTP."],
    );
    assert!(
        stack.find("outer:/var").unwrap() < stack.find("inner:/var").unwrap(),
        "the data's mount comes last"
    );
    // The folder with that file is gone by now.
    let config = docker_config(&stack.replace("env_file:", "# env_file:"));
    assert_has(
        &config,
        &["name: myshop_outer", "My Shop/files", "shop-db:5433", "- shop-db", "published: 3000"],
    );
    assert_has(&config, &["entrypoint:\n      - migrate", "condition: none", "type: tmpfs"]);
    assert!(!config.contains("target: 80\n"), "{config}");
}

#[test]
fn a_project_whose_server_or_data_is_in_doubt_is_refused() {
    let anonymous = "services: {db: {image: mariadb}}";
    convert(anonymous, "").fails(1, "--volume");
    assert_has(&convert(anonymous, "--volume 1f3e").ok(), &["name: \"1f3e\""]);
    convert("services: {db: {image: mariadb, volumes: ['${UNSET}:/var/lib/mysql']}}", "")
        .fails(1, "is not known");
    convert("services: {db: {image: mariadb, extends: other}}", "")
        .fails(1, "docker compose config");
    convert("services: {db: {image: 'mysql:8'}}", "").fails(1, "no service has the image");
    convert("services: {a: {image: mariadb}, b: {image: redis}}", "").fails(1, "--service");
    convert("services: {db: {image: mariadb, deploy: {replicas: 3}}}", "")
        .fails(1, "several replicas");
}
