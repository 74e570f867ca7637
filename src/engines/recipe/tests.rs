use super::*;
use crate::verify::fuzz::fuzz_text;

const SMALL: &str = "format = 1\n[probes]\nready = { tcp = 80 }\n";
const WHOLE: &str = include_str!("sample.toml");

fn shown(text: &str, value: &str) -> Result<String, EngineError> {
    let recipe = Recipe::parse(text)?;
    recipe.describe(&recipe.values.iter().map(|(name, _)| (name.clone(), value.into())).collect())
}

fn loaded(bytes: &[u8]) -> Result<&'static Recipe, EngineError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Recipe::load(file.path())
}

fn with_template(template: &str) -> String {
    format!("{SMALL}[values]\nv = {{ env = 'V' }}\n[files]\nf = '''\n{template}'''")
}

/// The text of a file whose template is `template`.
fn filled(template: &str, value: &str) -> Result<String, EngineError> {
    let text = with_template(template);
    Ok(shown(&text, value)?.split_once("join:\n    ").unwrap().1.trim_end().replace("\n    ", "\n"))
}

#[test]
fn a_recipe_loads_the_same_however_it_was_saved() {
    let given = ["user", "password", "config"].map(|name| (name.into(), "x".into())).into();
    let spaced = WHOLE
        .replace(" = ", "\t=  ")
        .replace("{{host}}", "{{ host }}")
        .replace("|json", " | json ");
    let others =
        [WHOLE.replace('\n', "\r\n"), format!("\u{feff}{WHOLE}"), spaced, WHOLE.trim_end().into()];
    for text in others {
        assert_eq!(loaded(text.as_bytes()).unwrap().describe(&given), shown(WHOLE, "x"));
    }
}

#[test]
fn what_is_no_recipe_is_refused() {
    let wide: Vec<u8> = "\u{feff}format = 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let deep = format!("format = 1\nname = {}", "[".repeat(50_000));
    let cases = [
        (&wide[..], "UTF-8"),
        (&[b'#'; 1 << 20], "64 KiB"),
        (b"", "format = 1"),
        (deep.as_bytes(), "line 2"),
    ];
    for (bytes, words) in cases {
        let error = loaded(bytes).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(Recipe::load("/dev/zero".as_ref()).err().unwrap().to_string().contains("not a file"));
}

#[test]
fn each_mistake_has_its_line() {
    let after = |text: &str| format!("{SMALL}{text}");
    let before = |text: &str| SMALL.replace("[probes]", &format!("{text}\n[probes]"));
    let secret = "[values]\np = { env = 'P', secret = true }\n";
    let cases = [
        ("\nformat = 2\nnew = true".into(), "line 2: this slotinit reads only"),
        ("format = 1\n\nname = 'x'\n".into(), "line 3: say when a member serves"),
        (before("majorty = true"), "line 2: unknown field `majorty`"),
        (before("together = true"), "line 2: `together` needs"),
        (before("data = '../x'"), "line 2: give a path below"),
        (before("stop_signal = 'HALT'"), "line 2: \"HALT\" is no signal"),
        (after("synced = { tcp = 0 }"), "line 4: invalid value"),
        (after("synced = { tcp = 1, http = 2 }"), "line 4: give one of"),
        (after("synced = 'true'"), "line 4: invalid type"),
        (after("[start]\njoin = 'app --join'"), "line 5: invalid type"),
        (after("[start]\njoin = []"), "line 5: name a program"),
        (after("[start]\njoin = [\n'app',\n'{{key.a}}']"), "line 7: key.a is a secret"),
        (
            after(&format!("{secret}[actions]\nadmit = {{ run = ['a{{{{p}}}}'] }}")),
            "line 7: p is a secret",
        ),
        (after("[actions]\nhandover = { tcp = 1 }"), "line 5: `handover` needs"),
        (after("[values]\nhost = { env = 'H' }"), "line 5: name the value"),
        (after("[env]\nA = '{{member.host}}'"), "line 5: member.host belongs in a loop"),
        (after("[files]\nf = '''\na\n{{hots}}'''"), "line 7: there is no value hots"),
        (after("[files]\nf = '''\n{{#members}}\n'''"), "line 6: end this loop"),
        (after("[files]\nf = '{{host'"), "line 5: close this"),
        (after("[files]\nf = '{{host|yaml}}'"), "line 5: after the bar"),
        (after("[files]\n'../f' = ''"), "line 5: give the file a name"),
    ];
    for (text, start) in cases {
        let error = Recipe::parse(&text).err().expect(&text).to_string();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn loops_and_braces() {
    let lines = filled("{{#others}}\n{{member.number}}={{member.host}}\n{{/others}}\nend", "");
    assert_eq!(lines.unwrap(), "2=member-2\n3=member-3\nend");
    assert_eq!(
        filled("{{{#members ', '}}{{member.number}}{{/members}}} {{open}}", "").unwrap(),
        "{1, 2, 3} {{"
    );
}

#[test]
fn a_value_stays_text() {
    let value = "a'\"<\n{{host}}ä";
    let error = filled("{{v}}", value).unwrap_err().to_string();
    assert!(error.contains("{{v|json}}") && !error.contains('ä'), "{error}");
    assert_eq!(
        serde_json::from_str::<String>(&filled("{{v|json}}", value).unwrap()).unwrap(),
        value
    );
    assert_eq!(shlex::split(&filled("{{v|shell}}", value).unwrap()).unwrap(), [value]);
    assert_eq!(filled("{{v|xml}} {{v|properties}}", "a<\n").unwrap(), r"a&#60;&#10; a\u003c\u000a");
}

#[test]
fn the_manuals_recipes_are_valid() {
    let page = include_str!("../../../docs/recipes.md");
    let mut blocks =
        page.split("```toml\n").skip(1).map(|block| block.split("```").next().unwrap());
    assert_eq!(blocks.next().unwrap(), include_str!("../../../examples/in-turn/recipe.toml"));
    assert!(
        shown(&format!("format = 1\n{}", blocks.collect::<String>()), "x")
            .unwrap()
            .contains("--new-cluster")
    );
}

#[test]
fn fuzz_recipes() {
    let names_its_line =
        |error: &EngineError| assert!(error.to_string().starts_with("line "), "{error}");
    fuzz_text(&[WHOLE, SMALL], |text| shown(text, "x").inspect_err(names_its_line).is_ok());
}

#[test]
fn fuzz_templates() {
    let samples = [
        "{{#members ','}}\n{{member.host}}:{{member.number}}{{/members}}",
        "{{{v|json}} {{ key.a | xml }}",
    ];
    fuzz_text(&samples, |template| shown(&with_template(template), "'a\" é").is_ok());
}
