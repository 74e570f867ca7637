//! How a stack file runs Galera.

use crate::engines::Blueprint;

pub const GALERA: Blueprint = Blueprint {
    driver: "galera",
    title: "MariaDB Galera",
    dockerfile: include_str!("../../../images/galera/Dockerfile"),
    images: &["mariadb", "mariadb-galera"],
    volumes: &[super::PROFILE.volume],
    data_variable: None,
    port: 3306,
    primary_port: 3307,
    needs_forward: true,
    writes_go_to_primary: true,
    ports: "port 3307 is always the one primary, and port 3306 is any member",
    password: "MARIADB_ROOT_PASSWORD",
    password_option: None,
    defaults: &[],
    variables: &[
        "MARIADB_ROOT_HOST",
        "MARIADB_DATABASE",
        "MARIADB_USER",
        "MARIADB_PASSWORD",
        "MARIADB_AUTO_UPGRADE",
        "MARIADB_ALLOW_UNSAFE",
        "MYSQL_ROOT_PASSWORD",
        "MYSQL_ROOT_HOST",
        "MYSQL_DATABASE",
        "MYSQL_USER",
        "MYSQL_PASSWORD",
    ],
    preview: Some(super::preview::remarks),
    instead_of_adopt: None,
};
