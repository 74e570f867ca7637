//! How Swarm runs a service that has a driver: its volume, its stop, its network and its updates.

use std::path::Path;
use std::time::Duration;

use super::{Driver, Subject};
use crate::stack::file::expand;
use crate::stack::service::{Mount, Port, bare_name};
use crate::stack::yaml::Node;

/// What Swarm gives a task that has no `stop_grace_period`.
const USUAL_GRACE: &str = "10s";

/// `None` if the value depends on a variable that is not set here.
fn value_or(node: &Node, default: &str) -> Option<String> {
    expand(node.text().unwrap_or(default))
}

/// It also leaves out the parts that Docker adds to an official image's name by itself.
fn without_tag(image: &str) -> &str {
    let short = image.rsplit_once("library/").map_or(image, |(_, name)| name);
    short.split([':', '@']).next().unwrap_or(short)
}

impl<'a> Subject<'a> {
    pub(super) fn mounts(&self) -> impl Iterator<Item = (Mount, usize)> + use<'a> {
        self.node["volumes"].items().iter().map(|item| (Mount::read(item), item.line))
    }

    pub(super) fn check_as_member(&mut self, stop_timeout: Option<Duration>) {
        self.check_start();
        let is_on_local_disk = self.check_volume();
        stop_timeout.into_iter().for_each(|time| self.check_grace(time));
        self.check_ports();
        // Plain Compose has no slots, and so names its peers. The rest is for Swarm alone.
        if self.has("SLOTINIT_PEERS") && !self.has("SLOTINIT_TASK") {
            return;
        }
        self.check_endpoint();
        self.check_updates();
        if matches!(self.driver, Driver::Engine(_) | Driver::Recipe) {
            self.check_count();
        }
        if is_on_local_disk && matches!(self.driver, Driver::Engine(_)) {
            self.check_placement();
        }
    }

    fn check_start(&mut self) {
        let (node, image) = (self.node, self.image());
        if let Driver::Engine(engine) = self.driver
            && !self.starts_through_slotinit()
            && engine.official_image().is_some_and(|it| without_tag(it) == without_tag(&image))
        {
            let text = format!(
                "The official image of {} has no slotinit, so each replica would be a database of its own. Build one \
                 with `slotinit image {}`",
                bare_name(&image),
                engine.driver
            );
            self.mistake(node["image"].line, "image", text);
        }
        if node.has("entrypoint") && !self.starts_through_slotinit() {
            self.mistake(
                node["entrypoint"].line,
                "entrypoint",
                "This entrypoint starts the program without slotinit. Remove it",
            );
        }
        let check = &node["healthcheck"];
        let is_ours = check["test"]
            .items()
            .iter()
            .any(|word| word.text().is_some_and(|it| it.contains("slotinit")));
        if (check.has("test") && !is_ours) || check["disable"].text() == Some("true") {
            let text = "Only `slotinit health` lets the tasks find each other, and paces an update. Remove this health check";
            self.mistake(check.line, "health-check", text);
        }
    }

    /// Returns whether the data is known to be in a volume of the node's own.
    fn check_volume(&mut self) -> bool {
        if self.value("SLOTINIT_STORAGE").is_some_and(|it| it.eq_ignore_ascii_case("ephemeral")) {
            return false;
        }
        let (path, engine) = match (self.value("SLOTINIT_VOLUME"), self.driver) {
            (None, Driver::Engine(engine)) if !self.has("SLOTINIT_VOLUME") => {
                (Some(engine.volumes[0]), Some(engine))
            }
            (path, _) => (path, None),
        };
        let has_data = |(mount, _): &(Mount, usize)| match (engine, path, expand(&mount.target)) {
            (Some(engine), _, Some(target)) => {
                engine.has_data_at(&target, engine.data_variable.and_then(|it| self.value(it)))
            }
            (None, Some(path), Some(target)) => Path::new(path).starts_with(target),
            _ => true,
        };
        let Some((mount, line)) =
            self.mounts().filter(has_data).find(|(it, _)| it.source.is_some() && !it.is_read_only)
        else {
            let place = path.map_or(String::new(), |path| format!(" at {path}"));
            let text = format!(
                "It has no named volume{place} that it can write to, so its data would go with each task. Mount one"
            );
            self.mistake(self.node["volumes"].line, "no-volume", text);
            return false;
        };
        let Some(name) = mount.source.as_ref().filter(|_| mount.host_path().is_none()) else {
            return false;
        };
        if !self.root["volumes"].has(name) {
            self.mistake(
                line,
                "no-volume",
                format!("The volume {name} is not declared. Add it to the file's own `volumes`"),
            );
        }
        let volume = &self.root["volumes"][name];
        !volume.has("driver_opts") && volume["driver"].text().is_none_or(|it| it == "local")
    }

    fn check_grace(&mut self, stop_timeout: Duration) {
        let node = &self.node["stop_grace_period"];
        let Some(text) = value_or(node, USUAL_GRACE) else { return };
        let stop = humantime::format_duration(stop_timeout);
        let has_dockers_units = text
            .split(|c: char| c.is_ascii_digit() || c == '.')
            .all(|unit| ["", "h", "m", "s", "ms"].contains(&unit));
        let why = match humantime::parse_duration(&text).ok().filter(|_| has_dockers_units) {
            Some(grace) if grace > stop_timeout => return,
            Some(_) => format!(
                "Docker kills a task {text} after its stop signal, and a safe stop can take {stop}"
            ),
            None => "Docker needs a time whose unit is h, m or s".into(),
        };
        let enough = (stop_timeout.as_secs() + 20).div_ceil(60);
        self.mistake(
            node.line,
            "grace-period",
            format!("{why}. Set `stop_grace_period: {enough}m`"),
        );
    }

    fn check_ports(&mut self) {
        let own = self.value("SLOTINIT_PORT").unwrap_or("7468").to_owned();
        for item in self.node["ports"].items() {
            if Port::read(item).target == own {
                let text = format!(
                    "Port {own} shows the cluster to anyone, with no password. Publish SLOTINIT_PAGE_PORT in its place"
                );
                self.mistake(item.line, "open-port", text);
            }
        }
    }

    fn check_endpoint(&mut self) {
        let node = &self.node["deploy"]["endpoint_mode"];
        match value_or(node, "vip").as_deref() {
            None => {}
            Some("dnsrr") => {
                for item in
                    self.node["ports"].items().iter().filter(|it| !Port::read(it).is_in_host_mode)
                {
                    let text = "Under dnsrr, Swarm publishes a port only in the form {published: N, target: N, mode: host}";
                    self.mistake(item.line, "endpoint-mode", text);
                }
            }
            Some("vip") => {
                let text = "Swarm's virtual IP drops a connection that is idle for 15 minutes. \
                            Set `endpoint_mode: dnsrr` under `deploy`";
                self.mistake(node.line, "endpoint-mode", text);
            }
            Some(_) => {
                self.mistake(node.line, "endpoint-mode", "Swarm has no such mode. Write `dnsrr`")
            }
        }
    }

    fn check_updates(&mut self) {
        let deploy = &self.node["deploy"];
        for key in ["update_config", "rollback_config"] {
            let (parallelism, failure) =
                (&deploy[key]["parallelism"], &deploy[key]["failure_action"]);
            if value_or(parallelism, "1").is_some_and(|count| count != "1") {
                let text = "Swarm would stop several tasks at once, and with them the service. Set `parallelism: 1`";
                self.mistake(parallelism.line, "parallel-update", text);
            }
            if value_or(failure, "pause").as_deref() == Some("continue") {
                let text =
                    "A bad update would go on until no task is left. Set `failure_action: pause`";
                self.mistake(failure.line, "parallel-update", text);
            }
        }
        let policy = &deploy["restart_policy"];
        let attempts = value_or(&policy["max_attempts"], "0");
        if value_or(&policy["condition"], "any").is_some_and(|it| it != "any")
            || attempts.is_some_and(|it| it != "0")
        {
            let text = "A task that has ended may never come back. Set `condition: any`, with no `max_attempts`";
            self.mistake(policy.line, "restart-policy", text);
        }
    }

    fn is_global(&self) -> bool {
        self.node["deploy"]["mode"].text() == Some("global")
    }

    fn replicas(&self) -> Option<u32> {
        value_or(&self.node["deploy"]["replicas"], "1")?.parse().ok()
    }

    fn check_count(&mut self) {
        const EXPECT: &str = "SLOTINIT_BOOTSTRAP_EXPECT";
        let deploy = &self.node["deploy"];
        if self.is_global() {
            if !self.has(EXPECT) {
                self.mistake(
                    deploy["mode"].line,
                    "replicas",
                    format!("Global tasks cannot count themselves. Set {EXPECT}"),
                );
            }
            return;
        }
        let expected = if self.has(EXPECT) {
            self.value(EXPECT).and_then(|it| it.parse().ok())
        } else {
            Some(3)
        };
        if let Some((replicas, expected)) =
            self.replicas().zip(expected).filter(|(has, needs)| (1..*needs).contains(has))
        {
            let text = format!(
                "A first start waits for {expected} tasks, and the service has {replicas}. Set `replicas: {expected}`, or {EXPECT}"
            );
            self.mistake(deploy["replicas"].line, "replicas", text);
        }
    }

    fn check_placement(&mut self) {
        let placement = &self.node["deploy"]["placement"];
        let has_host_port =
            self.node["ports"].items().iter().any(|it| Port::read(it).is_in_host_mode);
        let is_spread = self.is_global() || has_host_port || self.replicas() == Some(1);
        if !is_spread
            && value_or(&placement["max_replicas_per_node"], "0").is_some_and(|it| it != "1")
        {
            let text = "Two members could share one node, and be lost with its disk. Set `max_replicas_per_node: 1` under `placement`";
            self.mistake(placement.line, "placement", text);
        }
        if !self.is_global() && placement["constraints"].items().is_empty() {
            let text = "Swarm can move a task away from its data. Label the nodes, and add a constraint such as `node.labels.db == true`";
            self.mistake(placement.line, "placement", text);
        }
    }
}
