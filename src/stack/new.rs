//! `slotinit new`: the stack file of a cluster, with the commands that it needs.

use std::path::PathBuf;

use clap::Args;

use super::draft::{Draft, Step, word};
use super::moving_in;
use super::project::Project;
use super::service::SWARM_KEYS;
use super::yaml::{compact, name, plain, quoted};
use crate::config::backup::BackupConfig;
use crate::config::table::Values;
use crate::engines::{Blueprint, Mode};
use crate::error::FatalError;

const BACKUPS: &str = "/backups";

#[derive(Args)]
pub struct Wishes {
    /// With --from, the default is the one in that file
    #[arg(value_parser = Blueprint::parser(), ignore_case = true, required_unless_present = "from")]
    pub engine: Option<&'static Blueprint>,
    /// The stack's name, with which its secrets' names begin [default: the engine, or the Compose project]
    #[arg(long, value_name = "STACK")]
    pub name: Option<String>,
    /// The name of the image that you build [default: the variable IMAGE]
    #[arg(long)]
    image: Option<String>,
    /// Serve the status page, on this port of each member's node
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "8468", value_parser = clap::value_parser!(u16).range(1..))]
    page: Option<u16>,
    /// Take backups, into s3://BUCKET/PREFIX or into a folder that all nodes share
    #[arg(long, value_name = "REPOSITORY")]
    backup: Option<String>,
    /// The address of the S3 server [default: Amazon's]
    #[arg(long, value_name = "URL", requires = "backup")]
    s3_endpoint: Option<String>,
    /// Keep the data on two nodes, and only a witness on the node with this host name
    #[arg(long, value_name = "NODE")]
    witness: Option<String>,
    /// Keep the data in this folder, which each node mounts from NFS, GlusterFS or CephFS
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["witness", "from"])]
    shared: Option<String>,
    /// Start from your Compose file, and take the data of its server over
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The service in that file [default: the one whose image is an engine's]
    #[arg(long, value_name = "NAME", requires = "from")]
    pub service: Option<String>,
    /// The volume with its data, as `docker volume ls` names it [default: from the file]
    #[arg(long, value_name = "NAME", requires = "from")]
    pub volume: Option<String>,
}

pub fn new(wishes: &Wishes) -> Result<String, FatalError> {
    let mut draft = match (&wishes.from, wishes.engine) {
        (Some(path), _) => moving_in::draft(Project::read(path)?, wishes)?,
        (None, engine) => Draft::empty(engine.expect("the parser asks for one of the two")),
    };
    draft.name = wishes.name.clone().or(draft.name);
    refuse_what_cannot_work(&draft, wishes)?;

    let mut steps = vec![add_image(&mut draft, wishes)];
    steps.extend(add_members(&mut draft, wishes));
    let mut secrets = add_secrets(&mut draft);
    if let Some(port) = wishes.page {
        add_page(&mut draft, port, &mut secrets);
    }
    let backups = wishes.backup.as_ref().map(|place| add_backups(&mut draft, place, wishes));
    let text = "On a manager, make the secrets. Swarm never shows one again, so keep the files somewhere safe.";
    steps.push(Step::new(text, secrets));
    steps.extend(backups.into_iter().flatten());
    steps.append(&mut draft.before);
    let option =
        if has_registry(wishes) { "--with-registry-auth" } else { "--resolve-image never" };
    let deploy = format!("docker stack deploy {option} --compose-file stack.yml {}", draft.stack());
    steps.push(Step::new(
        "Deploy this file as stack.yml, or paste it into Portainer.",
        vec![deploy],
    ));
    steps.append(&mut draft.after);

    put_in_order(&mut draft);
    let members = match (&wishes.witness, &wishes.shared) {
        (Some(_), _) => "two members with the data, and a witness that only votes",
        (_, Some(_)) => "three members on one shared volume, so that a task can run on any node",
        _ => "three members, each with a local volume on its own node",
    };
    let Blueprint { title, ports, .. } = draft.engine;
    let mut closing =
        format!("Applications on the stack's network connect to `{}`: {ports}.", draft.service);
    closing.extend(wishes.page.map(|port| {
        format!(" The status page is on port {port} of each member's node, for the user admin.")
    }));
    Ok(draft.write(&format!("{title}: {members}."), &steps, &closing))
}

/// It asks the code that would refuse the same in a task.
fn refuse_what_cannot_work(draft: &Draft, wishes: &Wishes) -> Result<(), FatalError> {
    let usage = |why: &str| Err(FatalError::Usage(why.into()));
    let stack = draft.stack();
    if !stack.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !stack.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        return usage("--name: use letters, digits, '-' and '_', with a letter or digit first");
    }
    if wishes.shared.as_ref().is_some_and(|path| !path.starts_with(['/', '$'])) {
        return usage("--shared: give the folder's full path on the nodes");
    }
    if wishes
        .page
        .is_some_and(|port| [draft.engine.port, draft.engine.primary_port, 7468].contains(&port))
    {
        return usage("--page: the cluster uses that port itself. Choose another");
    }
    let given = [
        ("SLOTINIT_DRIVER", Some(draft.engine.driver)),
        ("SLOTINIT_WITNESS", wishes.witness.as_deref()),
        ("SLOTINIT_BACKUP", wishes.backup.as_deref()),
    ];
    let values = Values::from_variables(
        given.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))),
    );
    Mode::read(&values)?.refuse_idle_settings(&values)?;
    BackupConfig::read(&values, stack, None).map(drop)
}

/// An image under `localhost/` is never pulled from elsewhere, so each node keeps the one that it built.
fn has_registry(wishes: &Wishes) -> bool {
    wishes
        .image
        .as_ref()
        .is_some_and(|image| image.contains('/') && !image.starts_with("localhost/"))
}

fn add_image(draft: &mut Draft, wishes: &Wishes) -> Step {
    let driver = draft.engine.driver;
    let usual = format!("slotinit/{driver}");
    draft.service()["image"] =
        wishes.image.as_deref().map_or(plain(format!("${{IMAGE:-{usual}}}")), name);
    let image = word(wishes.image.as_ref().unwrap_or(&usual));
    let base = match (&draft.base, draft.engine.official_image()) {
        (Some(base), _) => format!(" --base {}", word(base)),
        (None, Some(_)) => String::new(),
        (None, None) => " --base OFFICIAL_IMAGE".into(),
    };
    let build = format!("slotinit image {driver}{base} | docker build --tag {image} -");
    if has_registry(wishes) {
        return Step::new(
            "Build the image, and push it.",
            vec![build, format!("docker push {image}")],
        );
    }
    let warning =
        " Swarm pulls an image if it can, so in production set IMAGE to a name that is yours.";
    let warning = if wishes.image.is_none() { warning } else { "" };
    Step::new(format!("Build the image on each node that is to run it.{warning}"), vec![build])
}

fn add_members(draft: &mut Draft, wishes: &Wishes) -> Option<Step> {
    let (engine, short) = (draft.engine, draft.service.clone());
    if !draft.adopts {
        let source = wishes.shared.clone().unwrap_or_else(|| {
            let is_free = |name: &String| !draft.root["volumes"].has(name);
            let volume = (0..)
                .map(|count| "new_".repeat(count) + &short)
                .find(is_free)
                .expect("there is no end");
            draft.root["volumes"][&volume] = Default::default();
            volume
        });
        draft.service()["volumes"].push(quoted(format!("{source}:{}", engine.volumes[0])));
    }
    if wishes.from.is_none() {
        draft.service()["networks"].push(name(&short));
        draft.root["networks"][&short] = compact(&[("driver", "overlay"), ("attachable", "true")]);
    }

    let service = draft.service();
    service["hostname"] = match wishes.shared {
        Some(_) => quoted(format!("{short}-{{{{.Task.Slot}}}}"))
            .noted("Each slot finds its own seat again, wherever it runs."),
        None => quoted(format!("{short}-{{{{.Node.Hostname}}}}")).noted(
            "A member is named after its node, because its disk stays there while slots move.",
        ),
    };
    service["stop_grace_period"] =
        plain("2m").noted("Longer than SLOTINIT_STOP_TIMEOUT, which is 100s.");
    let variables = &mut service["environment"];
    if wishes.image.is_some() {
        variables["SLOTINIT_DRIVER"] =
            plain(engine.driver).noted("The image sets it too. Here it is for `slotinit check`.");
    }
    variables["SLOTINIT_TASK"] = quoted("{{.Task.Name}}");
    if engine.needs_forward {
        variables["SLOTINIT_FORWARD"] = quoted(format!("{}:{}", engine.primary_port, engine.port));
    }
    if let Some(node) = &wishes.witness {
        variables["SLOTINIT_WITNESS"] = quoted(format!("{short}-{node}"));
    }
    if wishes.shared.is_some() {
        variables["SLOTINIT_STORAGE"] = plain("shared").noted(
            "A share that is not mounted leaves an empty local folder, which is then refused.",
        );
    }

    let deploy = &mut service["deploy"];
    deploy["replicas"] = plain(3);
    deploy["endpoint_mode"] = plain("dnsrr");
    if wishes.shared.is_none() {
        deploy["placement"]["max_replicas_per_node"] = plain(1);
        deploy["placement"]["constraints"].push(plain("node.labels.db == true"));
    }
    deploy["update_config"] = compact(&[
        ("parallelism", "1"),
        ("delay", "5s"),
        ("failure_action", "pause"),
    ])
    .noted(
        "Without a delay, Swarm can start on the next member before it sees that an update failed.",
    );
    deploy["rollback_config"] = compact(&[("parallelism", "1"), ("delay", "5s")]);
    deploy["restart_policy"] = compact(&[("condition", "any"), ("delay", "2s")]);

    let which = match (draft.adopts, &wishes.witness) {
        (true, None) => " One of them must be the node that has the data now.",
        (true, Some(_)) => {
            " They are the node that has the data now, another server, and the witness's node."
        }
        (false, Some(_)) => " One of them is the witness's.",
        (false, None) => "",
    };
    let label = vec!["docker node update --label-add db=true NODE".into()];
    wishes
        .shared
        .is_none()
        .then(|| Step::new(format!("On a manager, label three nodes.{which}"), label))
}

/// Lists a secret in the service and in the stack, and returns its name in the Swarm.
fn add_secret(draft: &mut Draft, short: &str, variable: Option<&str>) -> String {
    let own = draft.name.as_ref().map_or(short.into(), |stack| format!("{stack}_{short}"));
    let variable = variable.filter(|_| draft.name.is_none());
    let secret = &mut draft.root["secrets"][short];
    *secret = compact(&[("external", "true")]);
    secret["name"] =
        variable.map_or(name(&own), |variable| plain(format!("${{{variable}:-{own}}}")));
    // The engine's user reads the administrator's password, and needs none of the others.
    let entry = if short == "db_root" {
        plain(short)
    } else {
        compact(&[("source", short), ("mode", "0400")])
    };
    draft.service()["secrets"].push(entry);
    own
}

fn new_password(secret: &str) -> String {
    format!(
        "openssl rand -hex 16 >{secret}.secret && docker secret create {secret} {secret}.secret"
    )
}

/// Returns the commands that make them.
fn add_secrets(draft: &mut Draft) -> Vec<String> {
    let cluster = add_secret(draft, "slotinit", Some("CLUSTER_SECRET"));
    let entry = &mut draft.root["secrets"]["slotinit"];
    *entry = entry
        .clone()
        .noted("Whoever has this secret can pass for a member, so give each stack its own.");
    let mut commands = vec![
        "umask 077".into(),
        format!("openssl rand -hex 32 | docker secret create {cluster} -"),
    ];
    if !draft.has_password {
        let engine = draft.engine;
        commands.push(new_password(&add_secret(draft, "db_root", Some("ROOT_SECRET"))));
        let variables = &mut draft.service()["environment"];
        for (variable, value) in engine.defaults {
            if !variables.has(variable) {
                variables[variable] = plain(value);
            }
        }
        variables[&format!("{}_FILE", engine.password)] = plain("/run/secrets/db_root");
    }
    commands
}

fn add_page(draft: &mut Draft, port: u16, commands: &mut Vec<String>) {
    commands.push(new_password(&add_secret(draft, "page_password", None)));
    let (service, port) = (draft.service(), port.to_string());
    service["environment"]["SLOTINIT_PAGE_PORT"] = quoted(&port);
    service["environment"]["SLOTINIT_PAGE_PASSWORD_FILE"] = plain("/run/secrets/page_password");
    service["environment"]["SLOTINIT_HOST"] = quoted("{{.Node.Hostname}}");
    service["ports"].push(compact(&[("published", &port), ("target", &port), ("mode", "host")]));
}

fn add_backups(draft: &mut Draft, repository: &str, wishes: &Wishes) -> [Step; 2] {
    let key = add_secret(draft, "slotinit_backup", None);
    let key = Step::new(
        "Make the backups' key, and keep a copy outside the Swarm. No backup opens without it.",
        vec![format!(
            "slotinit backup key >{key}.secret && docker secret create {key} {key}.secret"
        )],
    );
    let repository = repository.trim().trim_start_matches("file://");
    if repository.starts_with('/') {
        draft.service()["volumes"].push(quoted(format!("{repository}:{BACKUPS}")));
        draft.service()["environment"]["SLOTINIT_BACKUP"] = plain(BACKUPS);
        let text = format!(
            "Mount the same share at {repository} on each member's node. The backups go there."
        );
        return [key, Step::new(text, Vec::new())];
    }
    draft.service()["environment"]["SLOTINIT_BACKUP"] = quoted(repository);
    if let Some(address) = &wishes.s3_endpoint {
        draft.service()["environment"]["AWS_ENDPOINT_URL"] = quoted(address);
    }
    let access = [
        ("AWS_ACCESS_KEY_ID_FILE", "s3_id", "ID"),
        ("AWS_SECRET_ACCESS_KEY_FILE", "s3_key", "SECRET"),
    ];
    let commands = access.map(|(variable, short, part)| {
        draft.service()["environment"][variable] = plain(format!("/run/secrets/{short}"));
        format!("docker secret create {} FILE_WITH_ITS_{part}", add_secret(draft, short, None))
    });
    [
        key,
        Step::new(
            "Make the bucket, and an S3 key that may list, get, put and delete in it.",
            commands.into(),
        ),
    ]
}

fn put_in_order(draft: &mut Draft) {
    const SECTIONS: [&str; 6] =
        ["version", "services", "networks", "volumes", "configs", "secrets"];
    draft.root["version"] = quoted("3.8");
    draft.root.entries_mut().sort_by_key(|(key, _)| SECTIONS.iter().position(|it| it == key));
    draft
        .service()
        .entries_mut()
        .sort_by_key(|(key, _)| SWARM_KEYS.iter().position(|it| it == key));
}
