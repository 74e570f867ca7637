//! What a new user does, on machines that have Docker, the official image's stand-in and the release
//! archive. The commands come from the tutorial, and from the top of the file that `new` prints.

use std::process::Command;

use crate::common::{run, sh, until};
use crate::lab::{Lab, outside_cargo, project};

/// Enough of the official image's entrypoint to run one server under Compose.
const ENTRYPOINT: &str = r#"#!/bin/sh -e
if [ ! -d /var/lib/mysql/mysql ]; then
  mariadb-install-db --user=mysql --skip-test-db
  printf '%s;\n' 'FLUSH PRIVILEGES' "GRANT ALL ON shop.* TO shop IDENTIFIED BY '$MYSQL_PASSWORD'" \
    "ALTER USER root@localhost IDENTIFIED BY '$MYSQL_ROOT_PASSWORD'" 'CREATE DATABASE shop' 'USE shop' |
    cat - /docker-entrypoint-initdb.d/*.sql | mariadbd --user=mysql --bootstrap
fi
exec mariadbd --user=mysql "$@"
"#;

/// Each node has a home folder with the archive in it, and a `/usr/local/bin` of its own.
fn machines() -> Lab {
    let lab = Lab::swarm(3);
    let mut release = Command::new(project().join("images/release"));
    run(outside_cargo(&mut release)
        .arg(lab.dir.join("download"))
        .env("DOCKER_HOST", lab.docker_host(1)))
    .ok();
    let entrypoint = lab.file("image/entrypoint", ENTRYPOINT);
    for node in lab.numbers() {
        lab.docker(1, &format!("node update --label-rm db node{node}")).ok();
        sh(r#"cp -r "$1/download" "$1/home$2""#, &[&lab.dir, &node.to_string()]);
        let script = format!(
            "mkdir /run/upper /run/work
            mount -t overlay -o lowerdir=/usr/local/bin,upperdir=/run/upper,workdir=/run/work bin /usr/local/bin
            base=$(docker images slotinit/base --format '{{{{.Repository}}}}:{{{{.Tag}}}}' | sort | tail -n 1)
            printf '%s\\n' \"FROM $base\" 'COPY entrypoint /' 'ENTRYPOINT [\"sh\", \"-e\", \"/entrypoint\"]' |
              docker build --tag mariadb:11.8 --file - \"$(dirname {entrypoint})\"
            docker rmi $(docker images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' | grep -E '^slotinit/(galera|slotinit)')"
        );
        shell(&lab, node, &script);
    }
    lab
}

/// Runs a script as a user who has logged in on that node.
fn shell(lab: &Lab, node: usize, script: &str) -> String {
    let (dir, file) = (lab.dir.display(), lab.file(&format!("script{node}"), script));
    let start = format!("cd {dir}/home{node}; export DOCKER_HOST={}", lab.docker_host(node));
    lab.on_node(node, &format!("{start}; timeout 600 bash -eu {file} </dev/null"))
}

/// The tutorial's blocks of commands, each of which begins with a comment that says where it runs.
fn tutorial(place: &str) -> Vec<String> {
    let page = std::fs::read_to_string(project().join("docs/tutorial.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let is_placed = |block: &&str| {
        assert!(block.starts_with("# On each node") || block.starts_with("# On the manager"))
    };
    blocks.inspect(is_placed).filter(|block| block.starts_with(place)).map(Into::into).collect()
}

#[test]
#[ignore = "needs root and Docker"]
fn long_every_command_of_the_tutorial_works() {
    let lab = machines();
    lab.service.set("shop_db");
    lab.numbers().for_each(|node| _ = shell(&lab, node, &tutorial("# On each node").concat()));
    let mut steps = tutorial("# On the manager");
    let clean_up = steps.pop().unwrap();
    let said = shell(&lab, 1, &steps.concat());
    eprintln!("{said}");
    assert!(said.contains("Found no mistake in db.") && said.contains("3 of 3 members serve"));
    assert_eq!(
        said.matches("first order").count(),
        2,
        "the row is read before the kill and after it"
    );
    assert!(said.contains("began a new cluster"));
    // The member can be back before its peers have noted that it was away.
    until("the timeline has the absence", || {
        lab.slotinit(&lab.task_on(1), "events").ok().contains("db-node1 stopped answering")
    });
    shell(&lab, 1, &clean_up);
    until("the stack is gone", || lab.tasks().is_empty());
}

/// A server and its application run under Compose on node 1, with rows in the server.
fn machines_with_a_shop() -> Lab {
    let lab = machines();
    let compose = lab.file("shop/docker-compose.yml", include_str!("../tasks/stacks/shop.yml"));
    lab.file("shop/.env", "SHOP_PASSWORD=in-the-env-file\n");
    lab.file(
        "shop/my.cnf",
        "[mysqld]\r\nmax_allowed_packet = 77M\r\ninnodb_flush_log_at_trx_commit = 2\r\n",
    );
    lab.file(
        "shop/schema.sql",
        "CREATE TABLE visits (id SERIAL);\nCREATE TABLE kept AS SELECT 'from before' AS note;\n",
    );
    lab.docker(1, "tag mariadb:11.8 localhost/shop-web").ok();
    shell(
        &lab,
        1,
        &format!("cp -r \"$(dirname {compose})\" . && cd shop && docker-compose up --detach"),
    );
    until("the application writes", || lab.docker(1, "logs shop-web").out.contains("visited"));
    lab
}

#[test]
#[ignore = "needs root, Docker and Compose"]
fn long_a_compose_project_moves_in_by_the_steps_that_new_prints() {
    let lab = machines_with_a_shop();
    lab.service.set("shop_database");
    lab.numbers().for_each(|node| _ = shell(&lab, node, &tutorial("# On each node")[0]));
    let backups = lab.dir.join("backups");
    std::fs::create_dir(&backups).unwrap();
    let new = format!(
        "slotinit new --from shop/docker-compose.yml --image localhost/shop-db --page --backup {}",
        backups.display()
    );
    let stack = shell(&lab, 1, &format!("{new} | tee stack.yml; slotinit check stack.yml >&2"));
    eprintln!("{stack}");

    let commands: Vec<&str> =
        stack.lines().filter_map(|line| line.strip_prefix("#      ")).collect();
    let [build, on_manager @ ..] = &commands[..] else { panic!() };
    lab.numbers().for_each(|node| _ = shell(&lab, node, build));
    let script = on_manager.join("\n").replace("docker compose", "docker-compose");
    let script = script.replace(
        "docker node update --label-add db=true NODE",
        "for n in 1 2 3; do docker node update --label-add db=true node$n; done",
    );
    shell(&lab, 1, &script.replace("NODE", "node1"));
    assert!(shell(&lab, 1, "tar -tf database-before.tar").contains("shop/kept.ibd"));

    let status = "docker exec $(docker ps --quiet --filter name=shop_database) slotinit status";
    until("all is well", || shell(&lab, 1, status).contains("safe on 3 members and in a backup"));
    let query = "SELECT note, @@max_connections, @@max_allowed_packet DIV 1048576 FROM shop.kept";
    assert_eq!(
        lab.task_on(3).sql_as("shop", "in-the-env-file", query).unwrap(),
        "from before\t77\t77"
    );
    let visits = || {
        lab.task_on(3)
            .sql_as("shop", "in-the-env-file", "SELECT COUNT(*) FROM shop.visits")
            .unwrap()
    };
    let before = visits();
    until("the application writes again", || visits() != before);
}

/// The other engines' examples are what `new` prints, and the conformance suite deploys those.
#[test]
#[ignore = "needs root and Docker"]
fn long_the_stack_for_redis_comes_up() {
    let cluster = crate::conformance::Cluster::new(crate::conformance::REDIS, 3);
    let stack =
        cluster.file("redis.yml", &cluster.docker(1, "run --rm slotinit/slotinit new redis").ok());
    ["slotinit", "db_root"].into_iter().for_each(|name| {
        sh(
            r#"openssl rand -hex 16 | DOCKER_HOST=$1 docker secret create "$2" -"#,
            &[&cluster.docker_host(1), &name],
        );
    });
    cluster.deploy_stack("redis_db", &[&stack], serde_json::json!({}));
    cluster.await_synced(3);
}
