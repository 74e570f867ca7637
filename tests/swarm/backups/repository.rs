//! The places that a scenario's backups go to.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::common::sh;
use crate::lab::{Host, Job, Lab, project};

pub const KEY: &str = "AGE-SECRET-KEY-1L7YYUJ24ENHX5FAMMCXPC9M7FQYTTF3U8ZA5SX7E9GKWHTR9MTTQ8LZ5PV";
const HOST: usize = 9;
const ADDRESS: &str = "10.77.0.19";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Folder,
    Garage,
    /// Garage behind `gateway.py`.
    GarageWithTls,
    SeaweedFs,
}

pub struct Repository {
    /// Every task has it as `/backups`. With S3 it holds only the gateway's files.
    pub folder: PathBuf,
    variables: Value,
    host: Option<Host>,
    gateway: Option<Job>,
}

impl Repository {
    pub fn new(lab: &Lab, kind: Kind) -> Self {
        lab.secret("slotinit_backup", &format!("\u{feff}# A key\r\n{KEY}\r\n"));
        let folder = PathBuf::from(lab.file("backups/faults", "")).with_file_name("");
        if kind == Kind::Folder {
            let variables = json!({"SLOTINIT_BACKUP": "/backups"});
            return Self { folder, variables, host: None, gateway: None };
        }
        let host = lab.host(HOST);
        let keys =
            if kind == Kind::SeaweedFs { start_seaweedfs(&host) } else { start_garage(&host) };
        let (id, secret) = keys.split_once(' ').unwrap();
        let mut variables = json!({
            "SLOTINIT_BACKUP": "s3://backups/shop", "AWS_ENDPOINT_URL": format!("http://{ADDRESS}:3900"),
            "AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": secret,
        });
        let gateway = (kind == Kind::GarageWithTls).then(|| {
            variables["AWS_ENDPOINT_URL"] = format!("https://{ADDRESS}").into();
            variables["AWS_CA_BUNDLE"] = "/backups/authority.pem".into();
            start_gateway(&host, &folder)
        });
        Self { folder, variables, host: Some(host), gateway }
    }

    /// Adds the backups to the changes for a service.
    pub fn added_to(&self, mut changes: Value) -> Value {
        for (name, value) in self.variables.as_object().unwrap() {
            if changes["environment"][name].is_null() {
                changes["environment"][name] = value.clone();
            }
        }
        let volumes = changes["volumes"].as_array().into_iter().flatten().cloned();
        let mount = format!("{}:/backups", self.folder.display());
        changes["volumes"] = volumes.chain([mount.into()]).collect();
        changes["secrets"] = json!([{"source": "slotinit_backup", "mode": 0o400}]);
        changes
    }

    pub fn secrets(&self) -> Vec<&str> {
        [&KEY[16..]].into_iter().chain(self.variables["AWS_SECRET_ACCESS_KEY"].as_str()).collect()
    }

    /// The gateway answers every such request with a 5xx status, or none for 0.
    pub fn refuse_every(&self, count: usize) {
        std::fs::write(self.folder.join("faults"), count.to_string()).unwrap();
    }

    pub fn gateway_said(&self, words: &str) -> usize {
        self.gateway.as_ref().unwrap().output().matches(words).count()
    }

    /// Stores this many objects in a cluster's folder on S3. They are listed before any backup.
    pub fn litter(&self, cluster: &str, count: usize) {
        let [id, secret] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
            .map(|name| self.variables[name].as_str().unwrap());
        self.host.as_ref().unwrap().run(&format!(
            "curl --silent --fail --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user {id}:{secret} --request PUT \
             --header x-amz-content-sha256:UNSIGNED-PAYLOAD --data x \
             'http://127.0.0.1:3900/backups/shop/{cluster}/0-notes/[1-{count}]'"
        ));
    }
}

/// Returns the key's id and its secret.
fn start_garage(host: &Host) -> String {
    let project = project().display();
    let program = format!(
        "{project}/target/tools/garage/bin/garage --config {project}/images/garage/garage.toml"
    );
    host.start(&format!("RUST_LOG=warn {program} server"));
    host.run(&format!(
        r#"garage() {{ RUST_LOG=error {program} "$@"; }}
        source {project}/images/garage/first-start.sh
        echo "$key_id $key_secret""#
    ))
}

fn start_seaweedfs(host: &Host) -> String {
    let (id, secret) = ("weed-id", "weed-secret-1f3a");
    host.start(&format!(
        "mkdir /var/lib/weed; AWS_ACCESS_KEY_ID={id} AWS_SECRET_ACCESS_KEY={secret} \
         {}/target/tools/seaweedfs/bin/weed server -dir=/var/lib/weed -ip={ADDRESS} -ip.bind=0.0.0.0 \
         -master.volumeSizeLimitMB=64 -volume.max=40 -s3 -s3.port=3900",
        project().display()
    ));
    host.run(&format!(
        "bucket() {{ curl --silent --fail --max-time 5 --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 \
         --user {id}:{secret} --header x-amz-content-sha256:UNSIGNED-PAYLOAD \"$@\" http://127.0.0.1:3900/backups; }}; \
         until bucket --request PUT || bucket --head; do sleep 0.5; done"
    ));
    format!("{id} {secret}")
}

fn start_gateway(host: &Host, folder: &Path) -> Job {
    let certify = r#"cd "$1"; new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        $new -subj /CN=authority -keyout authority.key -out authority.pem 2>&1
        $new -subj /CN=store -CA authority.pem -CAkey authority.key -addext "subjectAltName=IP:$2" \
          -addext basicConstraints=CA:FALSE -keyout server.key -out server.crt 2>&1
        cat server.key server.crt >server.pem"#;
    sh(certify, &[&folder, &ADDRESS]);
    let script = project().join("tests/swarm/backups/gateway.py");
    let job = host.start(&format!("python3 {} {} 3900", script.display(), folder.display()));
    job.await_words("listening");
    job
}
