//! Debian's Chromium on node 1, driven through WebDriver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::common::{get, until};
use crate::lab::{Lab, project};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser<'a> {
    lab: &'a Lab,
    session: String,
}

fn post(lab: &Lab, path: &str, body: &Value) -> Option<Value> {
    lab.inside_node(1, || {
        let (mut stream, body) = (TcpStream::connect("127.0.0.1:9515").ok()?, body.to_string());
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()?;
        let mut answer = BufReader::new(stream);
        answer.by_ref().lines().map_while(Result::ok).find(String::is_empty)?;
        let mut values = serde_json::Deserializer::from_reader(answer).into_iter::<Value>();
        Some(values.next()?.ok()?["value"].take())
    })
}

impl<'a> Browser<'a> {
    /// It ends with its node.
    pub fn start(lab: &'a Lab) -> Self {
        let dir = lab.dir.display();
        lab.on_node(
            1,
            &format!("HOME={dir} TMPDIR=/run chromedriver --port=9515 >{dir}/browser.log 2>&1 &"),
        );
        let options = json!({"args": ["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--hide-scrollbars"]});
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}});
        let session = get("the browser starts", || post(lab, "/session", &wanted));
        let id = session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}"));
        Self { lab, session: format!("/session/{id}") }
    }

    fn call(&self, command: &str, body: Value) -> Value {
        let answer = post(self.lab, &format!("{}/{command}", self.session), &body).unwrap();
        assert!(answer["error"].is_null(), "{command}: {answer}");
        answer
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    /// Opens the address in a new window, and returns that window.
    pub fn open(&self, address: &str) -> Value {
        let window = self.call("window/new", json!({"type": "window"}))["handle"].take();
        self.switch_to(&window);
        self.show_as(1100, "light");
        self.call("url", json!({"url": address}));
        window
    }

    pub fn switch_to(&self, window: &Value) {
        self.call("window", json!({"handle": window}));
    }

    pub fn show_as(&self, width: u32, scheme: &str) {
        let screen =
            json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": width < 600});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a person reads in the elements that the selector finds.
    pub fn text(&self, selector: &str) -> String {
        let all = format!(
            "[...document.querySelectorAll({selector:?})].map(it => it.innerText).join('\\n')"
        );
        self.evaluate(&all).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, words: &str) {
        let mut shown = String::new();
        until(&format!("{selector} says {words:?}"), || {
            let text = self.text(selector);
            if !text.contains(words) && std::mem::replace(&mut shown, text.clone()) != text {
                eprintln!("{selector}: {text:?}");
            }
            text.contains(words)
        });
    }

    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.call(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// Saves the whole page in `target/screenshots`.
    pub fn photograph(&self, name: &str) {
        let picture =
            self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
        let folder = project().join("target/screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), bytes).unwrap();
    }
}
