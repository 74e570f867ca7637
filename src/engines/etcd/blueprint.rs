//! How a stack file runs etcd.

use crate::engines::Blueprint;

pub const ETCD: Blueprint = Blueprint {
    driver: "etcd",
    title: "etcd",
    dockerfile: include_str!("../../../images/etcd/Dockerfile"),
    images: &["etcd"],
    volumes: &[super::PROFILE.volume],
    data_variable: None,
    port: 2379,
    primary_port: 2381,
    needs_forward: true,
    writes_go_to_primary: false,
    ports: "port 2379 is any member, and port 2381 is the leader",
    password: "ETCD_ROOT_PASSWORD",
    password_option: None,
    defaults: &[("ETCD_AUTO_COMPACTION_RETENTION", "1h")],
    variables: &["ALLOW_NONE_AUTHENTICATION"],
    preview: None,
    instead_of_adopt: None,
};
