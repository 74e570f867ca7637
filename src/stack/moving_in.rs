//! `slotinit new --from`: the draft for a Compose project whose server is to become a cluster.

use super::Wishes;
use super::draft::{Draft, Step, word};
use super::file::StackFile;
use super::project::Project;
use super::service::{self, Mount, Port, Variable, bare_name, value_of};
use super::to_swarm;
use super::yaml::{Node, Value, name, plain, quoted};
use crate::engines::Blueprint;
use crate::error::FatalError;

/// The images of these makers have start scripts of their own, and keep the data below this path.
const OTHER_MAKERS: [(&str, &str); 2] = [("bitnami", "/bitnami"), ("linuxserver", "/config")];
const INIT_SCRIPTS: &str = "/docker-entrypoint-initdb.d";

pub fn draft(mut project: Project, wishes: &Wishes) -> Result<Draft, FatalError> {
    let file = &mut project.file;
    let (key, engine) = find_server(file, wishes)?;
    let key = &key.to_owned();
    let name = wishes.name.clone().or(Some(project.name.clone()));
    let mut draft = Draft { service: key.into(), name, ..Draft::empty(engine) };
    let server = &file.root["services"][key];
    if server["deploy"]["replicas"].text().is_some_and(|count| count != "1")
        || server["deploy"]["mode"].text() == Some("global")
    {
        return Err(refused(format!(
            "{key} has several replicas. Start from `slotinit new {}`, and name its volumes there",
            engine.driver
        )));
    }
    let variables = service::variables(file, server).ok_or_else(|| {
        refused(format!(
            "cannot read the env_file of {key}. Run this on the machine that has the project"
        ))
    })?;

    let server = &mut file.root["services"][key];
    let data = take_data_mount(server, &variables, &mut draft);
    choose_base(server, &mut draft);
    convert_variables(server, &variables, &mut draft);
    let hosts: Vec<String> = [Some(&**key), server["container_name"].text()]
        .into_iter()
        .flatten()
        .map(Into::into)
        .collect();
    to_swarm::convert(&project, &mut draft);
    drop_what_slotinit_sets(&mut draft);
    preview_options(&mut draft);
    redirect_clients(&hosts, &mut draft);
    let copy = match engine.instead_of_adopt {
        Some(how) => {
            let text = format!("The cluster starts empty, on new volumes. {how}.");
            draft.after.push(Step::new(text, Vec::new()));
            None
        }
        None => Some(adopt(&project.file, data, wishes, &mut draft)?),
    };
    add_last_steps(&project, &mut draft);
    draft.before.extend(copy);
    let tasks = format!("docker stack ps --no-trunc {}", draft.stack());
    draft.after.push(Step::new(
        "See that each application runs. If a task fails again and again, `docker service logs` has the cause.",
        vec![tasks],
    ));
    Ok(draft)
}

/// This comes before the steps that hand the config files to Swarm.
fn preview_options(draft: &mut Draft) {
    let words = service::words(&draft.service()["command"]);
    match draft.engine.preview {
        Some(preview) => {
            let remarks = preview(&draft.config_files, &words);
            draft.before.splice(..0, remarks.iter().map(|it| Step::new(format!("{it}."), Vec::new())));
        }
        None if words.is_empty() && draft.config_files.is_empty() => {}
        None => draft.changes.push(format!(
            "An option of {} that could lose writes is overruled, or refused before any data is opened. The \
             manual's page for the engine lists those",
            draft.service
        )),
    }
}

/// Whatever can go wrong with the new file should do so while the project still runs.
fn add_last_steps(project: &Project, draft: &mut Draft) {
    let containers = format!(
        "$(docker ps --all --quiet --filter label=com.docker.compose.project={})",
        project.name
    );
    let format = "{{println .Name}}{{range .Mounts}}{{println \" \" (or .Name .Source) .Destination}}{{end}}";
    let folder = word(&project.file.folder.display().to_string());
    draft.before.extend([
        Step::new(
            "On the node that runs the project, list its mounts. Each that has data must be in this file, by the same \
             name or path. If the server's is not, run `slotinit new` again with --volume.",
            vec![format!("docker inspect --format '{format}' {containers}")],
        ),
        Step::new(
            "Save this file as stack.yml, and see that Docker takes it.",
            vec!["slotinit check stack.yml && docker stack config --compose-file stack.yml >/dev/null".into()],
        ),
        Step::new(
            "Stop the project. Do not add --volumes, which would delete the data. Older installations call the \
             command `docker-compose`.",
            vec![format!("(cd {folder} && docker compose down)")],
        ),
    ]);
}

fn refused(why: String) -> FatalError {
    FatalError::Refused(why)
}

fn image_of(service: &Node) -> &str {
    service["image"].text().unwrap_or_default()
}

fn find_server<'a>(
    file: &'a StackFile,
    wishes: &Wishes,
) -> Result<(&'a str, &'static Blueprint), FatalError> {
    let mut services: Vec<_> = file.root["services"].entries().iter().collect();
    let all = services.iter().map(|(key, _)| &**key).collect::<Vec<_>>().join(", ");
    services.retain(|(key, _)| wishes.service.as_ref().is_none_or(|wanted| wanted == key));
    let by_image = |service: &Node| {
        Blueprint::all().find(|it| it.images.contains(&bare_name(image_of(service))))
    };
    let found = services.iter().filter_map(|(key, service)| {
        let engine = match (by_image(service), wishes.engine) {
            (Some(found), Some(wanted)) if found.driver != wanted.driver => return None,
            (None, wanted) => wanted.filter(|_| services.len() == 1)?,
            (Some(found), _) => found,
        };
        Some((key.as_str(), engine))
    });
    match found.collect::<Vec<_>>()[..] {
        [one] => Ok(one),
        [] => Err(refused(format!(
            "no service has the image of an engine that slotinit runs. If one is built on such an image, name it \
             with --service and give the engine. The file has {all}"
        ))),
        _ => Err(refused(format!(
            "several services run an engine. Choose one with --service. The file has {all}"
        ))),
    }
}

/// Also takes out the init scripts, which run only on empty data.
fn take_data_mount(server: &mut Node, variables: &[Variable], draft: &mut Draft) -> Option<Mount> {
    let engine = draft.engine;
    let moved_to = engine.data_variable.and_then(|name| value_of(variables, name));
    let maker = OTHER_MAKERS.iter().find(|(maker, _)| image_of(server).contains(maker));
    let items = server.remove("volumes");
    let mounts = || items.items().iter().map(Mount::read).enumerate();
    // The data is in the deepest mount above it. Below a maker's folder, the deeper ones have settings.
    let own = mounts()
        .filter(|(_, it)| engine.has_data_at(&it.target, moved_to))
        .max_by_key(|(_, it)| it.target.len());
    let data = own.or_else(|| {
        let makers = mounts().filter(|(_, it)| {
            !it.is_read_only && maker.is_some_and(|(_, path)| it.target.starts_with(path))
        });
        let (index, mount) = makers.min_by_key(|(_, it)| it.target.len())?;
        Some((index, Mount { target: engine.volumes[0].into(), ..mount }))
    });
    for (index, mount) in
        mounts().filter(|(index, _)| data.as_ref().is_none_or(|(taken, _)| taken != index))
    {
        if mount.target.starts_with(INIT_SCRIPTS) {
            draft
                .changes
                .push(format!("{} is left out, since the data has been through it", mount.target));
        } else {
            server["volumes"].push(items.items()[index].clone());
        }
    }
    data.map(|(_, mount)| mount)
}

fn choose_base(server: &Node, draft: &mut Draft) {
    let image = image_of(server);
    if image.is_empty() || OTHER_MAKERS.iter().any(|(maker, _)| image.contains(maker)) {
        draft.base = Some("IMAGE_OF_YOUR_VERSION".into());
        draft.changes.push("The base must be the official image, or one built on it, in the version that has the data. Its variables may differ from yours".into());
    } else {
        draft.base = Some(image.into());
    }
}

fn convert_variables(server: &mut Node, variables: &[Variable], draft: &mut Draft) {
    let engine = draft.engine;
    let mut environment = Node::default();
    for (name, node) in service::environment(server) {
        environment[&name] = node;
    }
    draft.has_password =
        variables.iter().any(|it| it.name.contains("PASS") || it.name.contains("AUTH"));

    let mut words = service::words(&server["command"]);
    let option = words.iter().position(|word| Some(&**word) == engine.password_option);
    if let Some(index) = option.filter(|index| index + 1 < words.len()) {
        environment[engine.password] = quoted(words.remove(index + 1));
        draft.changes.push(format!(
            "The value of {} is now in {}, since anyone on the host can read a command",
            words.remove(index),
            engine.password
        ));
        server.remove("command");
        words.iter().for_each(|word| server["command"].push(name(word)));
        draft.has_password = true;
    }
    if !draft.has_password {
        draft.changes.push("The file gave the server no password. It now needs the one in the secret db_root, unless its data or its config has accounts".into());
    }
    server["environment"] = environment;
}

fn drop_what_slotinit_sets(draft: &mut Draft) {
    let (engine, key) = (draft.engine, draft.service.clone());
    let server = draft.service();
    let ours =
        ["entrypoint", "healthcheck", "hostname", "init", "read_only", "stop_signal", "user"];
    let dropped: Vec<&str> =
        ours.into_iter().filter(|name| !server.remove(name).is_null()).collect();
    server["deploy"].entries_mut().retain(|(name, _)| ["labels", "resources"].contains(&&**name));
    for mut port in server.remove("ports").items().iter().map(Port::read) {
        if port.target == engine.port.to_string() {
            port.target = engine.primary_port.to_string();
        }
        server["ports"].push(Port { is_in_host_mode: true, ..port }.write());
    }
    if !dropped.is_empty() {
        draft
            .changes
            .push(format!("{key} has lost {}, which slotinit sees to", dropped.join(", ")));
    }
}

/// Gives the primary's port to each variable that names the server's own. `hosts` are the server's names.
fn redirect_clients(hosts: &[String], draft: &mut Draft) {
    let Blueprint { port, primary_port, writes_go_to_primary: true, .. } = *draft.engine else {
        return;
    };
    let (host, mut changed) = (draft.service.clone(), Vec::new());
    for (key, client) in
        draft.root["services"].entries_mut().iter_mut().filter(|(key, _)| *key != host)
    {
        let mut variables = service::environment(client);
        let names_host =
            variables.iter().any(|(_, node)| hosts.iter().any(|host| node.text() == Some(host)));
        let count = changed.len();
        for (name, node) in &mut variables {
            let new = match node.text() {
                Some(text) if names_host && name.contains("PORT") && text == port.to_string() => {
                    Some(primary_port.to_string())
                }
                text => hosts.iter().find_map(|host| {
                    with_port(text?, &format!("{host}:{port}"), &format!("{host}:{primary_port}"))
                }),
            };
            if let Some(new) = new {
                *node = quoted(new);
                changed.push(format!("{name} of {key}"));
            }
        }
        if changed.len() > count {
            client["environment"] = Value::Map(variables).into();
        }
    }
    let done = if changed.is_empty() {
        String::new()
    } else {
        format!(" That is done for {}.", changed.join(", "))
    };
    let text = format!(
        "Have each application connect to port {primary_port} of {host} in place of {port}, so that its writes reach the primary.{done}"
    );
    draft.before.push(Step::new(text, Vec::new()));
}

/// `None` unless the text has `old` as a whole address, and not as a part of another.
fn with_port(text: &str, old: &str, new: &str) -> Option<String> {
    let (before, after) = text.split_once(old)?;
    let goes_on = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (!before.ends_with(goes_on) && !after.starts_with(goes_on))
        .then(|| format!("{before}{new}{after}"))
}

/// Returns the step that backs the data up, once its server has stopped.
fn adopt(
    file: &StackFile,
    data: Option<Mount>,
    wishes: &Wishes,
    draft: &mut Draft,
) -> Result<Step, FatalError> {
    let key = draft.service.clone();
    let target = data.as_ref().map_or(draft.engine.volumes[0], |mount| &mount.target);
    let source = match (&wishes.volume, &data) {
        (Some(volume), _) => {
            let declared = data
                .as_ref()
                .filter(|it| it.host_path().is_none())
                .and_then(|it| it.source.clone());
            let source = declared.unwrap_or(format!("{key}_data"));
            draft.root["volumes"][&source] = Node::default();
            draft.root["volumes"][&source]["name"] = name(volume);
            source
        }
        (None, Some(mount @ Mount { source: Some(source), .. })) => match mount.host_path() {
            Some(path) => {
                let path = file.full_path(path);
                let text =
                    "On the two other nodes, make an empty folder for their copies of the data.";
                draft.before.push(Step::new(text, vec![format!("mkdir -p {}", word(&path))]));
                path
            }
            None => source.clone(),
        },
        _ => {
            return Err(refused(format!(
                "{key} has no named volume at {target}, so Docker has made one up. Find its name in `docker inspect \
                 CONTAINER` before you remove that container, and give it with --volume"
            )));
        }
    };
    draft.adopts = true;
    let server = draft.service();
    server["volumes"].push(quoted(format!("{source}:{target}")));
    server["environment"]["SLOTINIT_BOOTSTRAP"] = plain("never").noted(
        "If no task finds the data, they wait. They never start an empty cluster in its place.",
    );
    add_adoption(draft);
    let volume = &draft.root["volumes"][&source];
    let full_name = volume["name"].text().or(volume["external"]["name"].text()).unwrap_or(&source);
    let copy = format!(
        "docker run --rm --user 0 --volume {}:/data:ro --entrypoint tar {} -cC /data . >{}",
        word(full_name),
        word(draft.base.as_deref().unwrap_or_default()),
        word(&format!("{key}-before.tar"))
    );
    Ok(Step::new("Keep a copy of the stopped server's files.", vec![copy]))
}

fn add_adoption(draft: &mut Draft) {
    let service = format!("{}_{}", draft.stack(), draft.service);
    let task = format!("$(docker ps --quiet --filter name={})", word(&format!("{service}.")));
    let ready = word(&format!("ready://{service}?members=2"));
    draft.after.push(Step::new(
        "On the node with the data, wait until its task says `unadopted`, and make the data the cluster's. It \
         starts once all three tasks run. The last two commands wait for a second copy, and show the state.",
        vec![
            format!("member() {{ docker exec {task} slotinit \"$@\"; }}"),
            "until member status 2>&1 | grep unadopted; do sleep 2; done".into(),
            "member adopt".into(),
            format!("member wait --timeout 1h {ready}"),
            "member status".into(),
        ],
    ));
}
