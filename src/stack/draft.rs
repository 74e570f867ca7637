//! A stack file in the making, with the instructions that stand at its top.

use super::yaml::Node;
use crate::engines::Blueprint;

const WIDTH: usize = 108;

pub struct Draft {
    pub engine: &'static Blueprint,
    pub root: Node,
    /// The service that runs the engine.
    pub service: String,
    /// The stack's name, unless it is only the engine's.
    pub name: Option<String>,
    /// The image to add slotinit to, unless that is the official one.
    pub base: Option<String>,
    pub has_password: bool,
    /// The service has a volume with data already.
    pub adopts: bool,
    /// Each of the server's config files: its path, and its place in the task.
    pub config_files: Vec<(String, String)>,
    /// What to do once the secrets are made, and before the deploy.
    pub before: Vec<Step>,
    pub after: Vec<Step>,
    /// What differs from the user's own file.
    pub changes: Vec<String>,
}

pub struct Step {
    pub text: String,
    pub commands: Vec<String>,
}

impl Step {
    pub fn new(text: impl Into<String>, commands: Vec<String>) -> Self {
        Self { text: text.into(), commands }
    }
}

impl Draft {
    pub fn empty(engine: &'static Blueprint) -> Self {
        Self {
            engine,
            root: Node::default(),
            service: "db".into(),
            name: None,
            base: None,
            has_password: false,
            adopts: false,
            config_files: Vec::new(),
            before: Vec::new(),
            after: Vec::new(),
            changes: Vec::new(),
        }
    }

    pub fn service(&mut self) -> &mut Node {
        &mut self.root["services"][&self.service]
    }

    pub fn stack(&self) -> &str {
        self.name.as_deref().unwrap_or(self.engine.driver)
    }

    /// `opening` says what the stack is, and `closing` how to connect to it.
    pub fn write(&self, opening: &str, steps: &[Step], closing: &str) -> String {
        let mut lines = wrap("", opening);
        lines.push(String::new());
        for (index, step) in steps.iter().enumerate() {
            lines.extend(wrap(&format!("{}. ", index + 1), &step.text));
            lines.extend(step.commands.iter().map(|command| format!("     {command}")));
        }
        lines.push(String::new());
        lines.extend(wrap("", closing));
        if !self.changes.is_empty() {
            lines.extend([String::new(), "What else differs from your file:".into()]);
            lines.extend(self.changes.iter().flat_map(|change| wrap("- ", &format!("{change}."))));
        }
        // No name from the user's file may end the comment that it is in.
        let ends_line = |c: char| c.is_control() || (c.is_whitespace() && c != ' ');
        let comment = |line: &String| {
            format!("# {}", line.replace(ends_line, " ")).trim_end().to_owned() + "\n"
        };
        let mut text = lines.iter().map(comment).collect();
        self.root.write(0, &mut text);
        text
    }
}

/// A user's text as one word of a shell's command.
pub fn word(text: &str) -> String {
    let is_safe = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@=".contains(c));
    if is_safe { text.into() } else { shlex::try_quote(text).unwrap_or_default().into() }
}

fn wrap(lead: &str, text: &str) -> Vec<String> {
    let mut lines = vec![lead.to_owned()];
    for word in text.split_inclusive(' ') {
        if lines[lines.len() - 1].len() + word.len() > WIDTH {
            lines.push(" ".repeat(lead.len()));
        }
        lines.last_mut().expect("there is a first line").push_str(word);
    }
    lines
}
