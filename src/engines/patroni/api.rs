//! Requests to Patroni's REST API.

use std::net::{IpAddr, SocketAddr};

use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::config::{self, API_PORT};
use crate::core::timing;
use crate::engines::support::registered::Run;
use crate::error::EngineError;
use crate::net::http;

const NODE_COUNT: &str = "synchronous_node_count";
/// Holds the user's count while a handover has raised it, for whichever member leads next.
const USUAL_COUNT: &str = "slotinit_usual_node_count";
const LARGEST_ANSWER: usize = 1 << 20;

/// Requests that run at the same time each get a connection of their own.
#[derive(Clone)]
pub struct Api(pub Client);

impl Api {
    pub async fn change(
        &self,
        run: &Run,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<(), EngineError> {
        let (name, password) = config::accounts(run).swap_remove(0);
        let request = self.0.request(method, url(run.spec.address, path)).timeout(timing::HANDOVER);
        match send(request.basic_auth(name, Some(password)).body(body.to_string())).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, text) => Err(EngineError::Refused {
                code: status.as_str().into(),
                text: format!("Patroni answers {status}: {}", text.trim()),
            }),
        }
    }

    /// Returns whether that member is the primary, and what it says of itself.
    pub async fn state(&self, address: IpAddr) -> Result<(bool, Value), EngineError> {
        let (status, text) = send(self.0.get(url(address, "primary"))).await?;
        let state: Value = serde_json::from_str(&text).map_err(EngineError::failed)?;
        // It has the leader's key a moment before its promotion is done.
        let leads = status.is_success() && state["xlog"]["location"].is_u64();
        Ok((leads, state))
    }

    /// Whether etcd has the cluster's settings.
    pub async fn has_settings(&self, run: &Run) -> Result<bool, EngineError> {
        let (status, _) = send(self.0.get(url(run.spec.address, "config"))).await?;
        Ok(status.is_success())
    }

    async fn settings(&self, run: &Run) -> Result<Value, EngineError> {
        let (_, text) = send(self.0.get(url(run.spec.address, "config"))).await?;
        serde_json::from_str(&text).map_err(EngineError::failed)
    }

    /// Makes every replica a synchronous one.
    pub async fn raise_count(&self, run: &Run) -> Result<(), EngineError> {
        let settings = self.settings(run).await?;
        let usual = settings.get(USUAL_COUNT).cloned().unwrap_or(json!([settings[NODE_COUNT]]));
        let raised = json!({NODE_COUNT: run.members().count(), USUAL_COUNT: usual});
        self.change(run, Method::PATCH, "config", raised).await
    }

    pub async fn restore_count(&self, run: &Run) -> Result<(), EngineError> {
        let Some(usual) = self.settings(run).await?[USUAL_COUNT].get(0).cloned() else {
            return Ok(());
        };
        let restored = json!({NODE_COUNT: usual, USUAL_COUNT: null});
        self.change(run, Method::PATCH, "config", restored).await
    }
}

fn url(address: IpAddr, path: &str) -> String {
    format!("http://{}/{path}", SocketAddr::new(address, API_PORT))
}

async fn send(request: RequestBuilder) -> Result<(StatusCode, String), EngineError> {
    let unreachable = |error| EngineError::Unreachable(http::root_cause(error));
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let body = http::body(response, LARGEST_ANSWER).await.map_err(unreachable)?;
    Ok((status, String::from_utf8_lossy(&body.unwrap_or_default()).into_owned()))
}
