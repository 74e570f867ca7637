//! Every task's log, also after Swarm has removed the task.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Lab, Task, project};
use crate::common::sh;

fn lines(path: &Path) -> Vec<(String, String)> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let entries = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries
        .filter_map(|entry| Some((entry["time"].as_str()?.into(), entry["log"].as_str()?.into())))
        .collect()
}

/// Where the running test leaves its logs.
pub fn failure_folder() -> PathBuf {
    let test = std::thread::current().name().unwrap_or("test").replace("::", "-");
    let folder = project().join("target/lab-logs").join(test);
    let _ = fs::remove_dir_all(&folder);
    let _ = fs::create_dir_all(&folder);
    folder
}

impl Lab {
    pub(super) fn keep_logs(&self) {
        let _ = fs::create_dir(self.dir.join("logs"));
        for number in self.numbers() {
            for container in fs::read_dir(self.disk(number).join("data/containers"))
                .into_iter()
                .flatten()
                .flatten()
            {
                let id = container.file_name().into_string().unwrap();
                let kept = self.dir.join(format!("logs/node{number}-{id:.12}"));
                let _ = fs::hard_link(container.path().join(format!("{id}-json.log")), kept);
            }
        }
    }

    pub fn log_of(&self, task: &Task) -> String {
        self.log_where(|name| name.ends_with(&task.container[..12]))
    }

    /// What all tasks have said so far, in order of time. It only grows.
    pub fn log(&self) -> String {
        self.log_where(|_| true)
    }

    pub fn count(&self, words: &str) -> usize {
        self.log().matches(words).count()
    }

    /// The words must be slotinit's own. A message that is reworded so fails the test, which would
    /// otherwise pass for ever.
    #[track_caller]
    pub fn assert_never_said(&self, words: &str) {
        sh(r#"grep -qF "$1" "$2""#, &[&words, &env!("CARGO_BIN_EXE_slotinit")]);
        assert_eq!(self.count(words), 0, "{words}");
    }

    /// Checks that a program's runs never overlapped, by its lines `PREFIX start|stop MILLISECONDS`.
    /// Returns the time from each stop to the next start.
    #[track_caller]
    pub fn turns(&self, prefix: &str) -> Vec<u64> {
        let log = self.log();
        let notes = log.lines().filter_map(|line| line.split_once(prefix)?.1.split_once(' '));
        let mut notes: Vec<(u64, &str)> =
            notes.map(|(what, time)| (time.parse().unwrap(), what)).collect();
        notes.sort();
        let in_turn =
            notes.iter().zip(["start", "stop"].iter().cycle()).all(|(note, due)| note.1 == *due);
        assert!(notes.len() > 2 && in_turn, "{notes:?}");
        notes[1..].chunks_exact(2).map(|pair| pair[1].0 - pair[0].0).collect()
    }

    pub fn full_copies(&self) -> usize {
        self.count("Proceeding with SST")
    }

    /// Each line with Docker's time for it.
    pub fn timed_log(&self) -> Vec<(String, String)> {
        self.lines_where(|_| true)
    }

    fn log_where(&self, wanted: impl Fn(&str) -> bool) -> String {
        self.lines_where(wanted).into_iter().map(|(_, line)| line).collect()
    }

    fn lines_where(&self, wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.keep_logs();
        let mut all = Vec::new();
        for file in fs::read_dir(self.dir.join("logs")).unwrap().flatten() {
            let name = file.file_name().into_string().unwrap();
            if wanted(&name) {
                all.extend(
                    lines(&file.path())
                        .into_iter()
                        .map(|(time, line)| (time, format!("{name:.10} {line}"))),
                );
            }
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all
    }

    pub(super) fn save_logs(&self) {
        let folder = failure_folder();
        let log = self.log();
        let _ = fs::write(folder.join("tasks.log"), &log);
        let _ = fs::write(
            folder.join("tasks.txt"),
            self.docker(1, &format!("service ps --no-trunc {}", self.service.get())).out,
        );
        for number in self.numbers() {
            let _ = fs::copy(
                self.disk(number).join("dockerd.log"),
                folder.join(format!("dockerd-{number}.log")),
            );
        }
        let mut ours: Vec<&str> = log
            .lines()
            .filter(|line| line.contains("Z slotinit ") || line.contains("[ERROR]"))
            .collect();
        // A lasting wait repeats itself, and would push out the lines that say how it began.
        ours.retain(|line| !line.contains(" So far: "));
        for task in self.tasks() {
            let log = self.log_of(&task);
            let lines: Vec<&str> = log.lines().filter(|line| !line.contains(" So far: ")).collect();
            if task.get("/ready").is_none_or(|(code, _)| code != 200) {
                eprintln!("{}", lines[lines.len().saturating_sub(12)..].join("\n"));
            }
        }
        eprintln!(
            "{}\nAll logs are in {}",
            ours[ours.len().saturating_sub(12)..].join("\n"),
            folder.display()
        );
    }
}
