//! The completions, Portainer's templates and Grafana's dashboard.

use std::fs;

use serde_json::{Value, json};

use super::{project, slotinit};
use crate::common::{run, sh};

fn example(name: &str) -> Value {
    serde_json::from_slice(&fs::read(project().join("examples").join(name)).unwrap()).unwrap()
}

#[test]
fn bash_completes_a_command_and_an_engine() {
    let script = run(&mut slotinit("completions bash")).ok();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script).unwrap();
    let complete = r#"set +eu; source "$1"; COMP_WORDS=($2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _slotinit slotinit "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    assert_eq!(sh(complete, &[&file.path(), &"slotinit ev"]), "events");
    assert_eq!(sh(complete, &[&file.path(), &"slotinit new gal"]), "galera");
}

#[test]
fn each_of_portainers_templates_asks_for_just_the_variables_of_its_stack() {
    let templates = example("portainer.json");
    assert!(templates["templates"].as_array().unwrap().len() >= 7);
    for template in templates["templates"].as_array().unwrap() {
        let stack = project().join(template["repository"]["stackfile"].as_str().unwrap());
        let used = sh(r#"grep -o '[$]{[A-Z_]*' "$1" | cut -c3- | sort -u"#, &[&stack]);
        let fields = template["env"].as_array().unwrap().iter();
        let mut asked: Vec<&str> = fields.map(|field| field["name"].as_str().unwrap()).collect();
        asked.sort();
        assert_eq!(asked.join("\n"), used, "{stack:?}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_takes_each_query_of_the_dashboard_and_each_of_its_metrics_exists() {
    let dashboard = example("grafana.json");
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let rules: Vec<Value> =
        targets.map(|target| json!({"record": "query", "expr": target["expr"]})).collect();
    assert!(rules.len() >= 10);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "all", "rules": rules}]}).to_string()).unwrap();
    sh(
        r#""$1/target/tools/usr/bin/promtool" check rules --lint=none "$2""#,
        &[&project(), &file.path()],
    );

    let source = fs::read_to_string(project().join("src/api/metrics.rs")).unwrap();
    for name in sh("grep -o 'slotinit_[a-z_]*' $1 | cut -d_ -f2-", &[&file.path()]).lines() {
        assert!(source.contains(&format!("(\"{name}\", ")), "there is no metric {name}");
    }
}
