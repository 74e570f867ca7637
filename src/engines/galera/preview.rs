//! What a task will say of a user's options, worked out before the deploy and without the server.

use std::path::Path;

use super::config::{Config, Sources};
use super::options::{Environment, Options};

/// Each of `files` is a path on this machine, and its place in the task.
pub(super) fn remarks(files: &[(String, String)], arguments: &[String]) -> Vec<String> {
    let mut remarks = Vec::new();
    for (path, _) in files.iter().filter(|(_, target)| target.ends_with(".cnf")) {
        match Config::read(Sources::Only(path.into()), Path::new("")) {
            // What the file includes from this machine will not be in the task.
            Ok(config) => remarks.extend(
                config
                    .server_options()
                    .filter(|(place, _)| place.starts_with(path))
                    .flat_map(|(place, option)| judge(place, [option.as_str()])),
            ),
            Err(error) => remarks.push(error.to_string()),
        }
    }
    remarks.extend(judge("The service's command", arguments.iter().map(String::as_str)));
    remarks
}

fn judge<'a>(place: &str, options: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let volume = Path::new(super::PROFILE.volume);
    let environment = Environment { volume, allows_unsafe: false, vanishes: |_| false };
    let remarks =
        Options::parse(options).check(&environment).map_or_else(|it| vec![it], |it| it.remarks);
    remarks.iter().map(|remark| format!("{place}: {}", remark.text)).collect()
}
