//! Asking every known address for its report, each at its own pace, and answering in turn.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use ipnet::Ipv4Net;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::directory::{Directory, Outcome};
use super::dns::Dns;
use super::wire::{self, Answer, Keys, Question, Signed, Unchanged};
use super::{PeerReports, Report, address, http, neighbours};
use crate::background;
use crate::config::Cluster;
use crate::core::timing;
use crate::error::FatalError;
use crate::random;

pub struct Exchange {
    keys: Keys,
    port: u16,
    client: reqwest::Client,
    own: watch::Receiver<Arc<Report>>,
    address: OnceLock<IpAddr>,
    /// The network that the peers are on, if that is known before any of them has answered.
    network: Option<Ipv4Net>,
    directory: Mutex<Directory>,
    /// The last answer given.
    told: Mutex<Option<Answer>>,
    /// Notified when a peer that was at rest says that it no longer is.
    stirred: Notify,
    /// Notified when a peer says that clients wait for an election.
    alarmed: Notify,
    /// Notified when a peer's report has changed.
    pub news: Notify,
    /// The same for a second listener, which the agent also tells of its own reports.
    pub any_news: Notify,
}

impl Exchange {
    /// Starts looking for peers. `own` sets the pace.
    pub fn start(
        settings: &Cluster,
        keys: Keys,
        own: watch::Receiver<Arc<Report>>,
    ) -> Result<Arc<Self>, FatalError> {
        let chosen = address::chosen(settings)?;
        let client = http::client()?;
        let this = Arc::new(Self {
            keys,
            port: settings.port,
            client,
            own,
            address: chosen.map_or_else(OnceLock::new, OnceLock::from),
            network: neighbours::network(settings, chosen),
            directory: Mutex::default(),
            told: Mutex::default(),
            stirred: Notify::new(),
            alarmed: Notify::new(),
            news: Notify::new(),
            any_news: Notify::new(),
        });
        for name in settings.peers.iter().cloned() {
            if let Ok(address) = name.parse() {
                this.list(&name, vec![address]);
                background::spawn(this.clone().keep_listed(name, None));
            } else {
                let dns = Dns::new().map_err(|why| {
                    FatalError::Settings(format!(
                        "cannot look up {name}: {why}. Check /etc/resolv.conf"
                    ))
                })?;
                this.list(&name, Vec::new());
                background::spawn(this.clone().keep_listed(name, Some(dns)));
            }
        }
        if let Some(network) = this.network {
            background::spawn(this.clone().ask_neighbours(network));
        }
        Ok(this)
    }

    pub fn heard(&self) -> PeerReports {
        self.directory().heard(self.own.borrow().task.run)
    }

    /// The address on the network where the peers are. With `settle`, it never changes again.
    pub fn address(&self, settle: bool) -> Option<IpAddr> {
        self.address.get().copied().or_else(|| {
            let found = self.directory().answering().find_map(address::towards);
            // A peer may start its engine on this task's very first report, which so needs the address.
            let found = found.or(self.network.map(|network| network.addr().into()));
            let found = found.or_else(|| settle.then(address::any)?)?;
            Some(if settle { *self.address.get_or_init(|| found) } else { found })
        })
    }

    /// Holds back the answer to a peer that has the current one and would rather wait for the next.
    /// An election so takes a round trip for each of its rounds, and no pause between them.
    pub async fn await_news(&self, body: &[u8], signature: &[u8]) {
        let Some(Question { has, waits: true, .. }) = self.keys.open(body, signature) else {
            return;
        };
        self.alarmed.notify_waiters();
        let mut own = self.own.clone();
        let current = own.borrow_and_update().clone();
        let told = self.told.lock().expect("a panic ends the process").clone();
        if told.is_some_and(|told| has == Some(told.edition) && told.report == current) {
            let _ = timeout(timing::PEER_POLL_FAST, own.changed()).await;
        }
    }

    /// `None` unless the question is signed by a peer.
    pub fn answer(
        self: &Arc<Self>,
        body: &[u8],
        signature: &[u8],
        report: Arc<Report>,
    ) -> Option<Signed> {
        let Question { nonce, from, has, changing, .. } = self.keys.open(body, signature)?;
        self.meet(from);
        if changing && self.directory().report_at(from).is_some_and(Report::is_steady) {
            self.stirred.notify_waiters();
        }
        let known: Vec<IpAddr> = self.directory().answering().collect();
        let mut told = self.told.lock().expect("a panic ends the process");
        let is_same = |told: &Answer| Arc::ptr_eq(&told.report, &report) || told.report == report;
        let same = told.take().filter(|told| told.known == known && is_same(told));
        let edition = same.map_or_else(random::number, |told| told.edition);
        let answer = told.insert(Answer { nonce, report, known, edition });
        if has == Some(edition) {
            Some(self.keys.sign(&Unchanged { nonce: answer.nonce.clone() }))
        } else {
            Some(self.keys.sign(answer))
        }
    }

    async fn keep_listed(self: Arc<Self>, name: String, dns: Option<Dns>) {
        loop {
            let addresses = match &dns {
                Some(dns) => dns.lookup(&name).await,
                None => name.parse().into_iter().collect(),
            };
            self.list(&name, addresses);
            let steady = self.own.borrow().is_steady();
            sleep(if steady {
                crate::ticks::until_tick(timing::DNS_POLL_STEADY)
            } else {
                timing::DNS_POLL_FAST
            })
            .await;
        }
    }

    /// Finds the other members after an outage, some seconds before DNS would list them.
    async fn ask_neighbours(self: Arc<Self>, network: Ipv4Net) {
        // Beside a live cluster, DNS has answered by then.
        sleep(timing::DNS_POLL_FAST).await;
        let seeks = self.own.clone().wait_for(|own| own.seeks_members()).await.is_ok();
        if seeks && self.directory().lists_nobody() {
            for address in neighbours::around(network) {
                background::spawn(self.clone().ask_neighbour(address));
            }
        }
    }

    /// A member that gets the question asks back, from its own address. This one is not kept, since
    /// it may be another service's, or the virtual IP of this one.
    async fn ask_neighbour(self: Arc<Self>, address: IpAddr) {
        while self.own.borrow().seeks_members() && self.directory().lists_nobody() {
            match self.ask(address, &mut None).await {
                Outcome::Report(_) | Outcome::Stranger => return,
                Outcome::Silent if self.own.borrow().healthy => {
                    sleep(timing::PEER_POLL_LARGE).await
                }
                Outcome::Silent => sleep(timing::PEER_POLL_FAST).await,
            }
        }
    }

    fn list(self: &Arc<Self>, name: &str, addresses: Vec<IpAddr>) {
        self.directory().listed.insert(name.to_owned(), addresses.iter().copied().collect());
        addresses.into_iter().for_each(|address| self.meet(address));
    }

    /// Begins to ask at this address, unless it does so already.
    pub fn meet(self: &Arc<Self>, address: IpAddr) {
        if self.directory().add(address) {
            background::spawn(self.clone().keep_asking(address));
        }
    }

    async fn keep_asking(self: Arc<Self>, address: IpAddr) {
        let mut last = None;
        while self.directory().keep(address) {
            let asked = Instant::now();
            let outcome = self.ask(address, &mut last).await;
            if self.directory().record(address, asked, outcome) {
                self.news.notify_one();
                self.any_news.notify_one();
            }
            self.pause(address, asked).await;
        }
    }

    /// Whether the next question to this address is one that waits for news.
    fn is_urgent(&self, address: IpAddr) -> bool {
        let own = self.own.borrow();
        let directory = self.directory();
        let peer = directory.report_at(address).filter(|peer| peer.task.run != own.task.run);
        peer.is_some_and(|peer| peer.is_urgent() || own.is_urgent())
    }

    async fn pause(&self, address: IpAddr, asked: Instant) {
        let mut own = self.own.clone();
        let usual = async {
            self.rest(address).await;
            sleep_until(asked + timing::PEER_POLL_FAST).await;
        };
        // An address that refuses at once must not be asked without a pause.
        let answers = self.directory().report_at(address).is_some();
        if !self.is_urgent(address) {
            let was_urgent = own.borrow().is_urgent();
            tokio::select! {
                () = usual => {}
                () = self.alarmed.notified(), if answers => {}
                _ = own.wait_for(|own| own.is_urgent()), if !was_urgent => {}
            }
        }
        sleep_until(asked + timing::POLL_URGENT).await;
    }

    /// Returns at once while either side is changing.
    async fn rest(&self, address: IpAddr) {
        let mut own = self.own.clone();
        let run = own.borrow().task.run;
        let pace = self.directory().pace_at_rest(address, run);
        let Some(pace) = pace else { return };
        tokio::select! {
            () = sleep(crate::ticks::until_tick(pace)) => {}
            () = self.stirred.notified() => {}
            _ = own.wait_for(|own| !own.is_steady()) => {}
        }
    }

    async fn ask(self: &Arc<Self>, address: IpAddr, last: &mut Option<Answer>) -> Outcome {
        let Some(from) = self.address.get().copied().or_else(|| address::towards(address)) else {
            return Outcome::Silent;
        };
        let has = last.as_ref().map(|answer| answer.edition);
        let changing = !self.own.borrow().is_steady();
        let waits = self.is_urgent(address);
        let question = Question { nonce: random::text(), from, has, changing, waits };
        let Signed { body, signature } = self.keys.sign(&question);
        let url = format!("http://{}{}", SocketAddr::new(address, self.port), wire::PATH);
        let send =
            || self.client.post(&url).header(wire::SIGNATURE, &signature).body(body.clone()).send();
        let response = match send().await {
            // A peer that closed a kept connection just then is not silent.
            Err(error) if !(error.is_connect() || error.is_timeout() || is_gibberish(&error)) => {
                send().await
            }
            response => response,
        };
        let answer = match response {
            Ok(response) => self.read(response, last.as_ref()).await,
            Err(error) => Err(error),
        };
        match answer {
            Ok(Some(answer)) if answer.nonce == question.nonce => {
                answer.known.iter().for_each(|address| self.meet(*address));
                Outcome::Report(last.insert(answer).report.clone())
            }
            Err(error) if !is_gibberish(&error) => Outcome::Silent,
            _ => Outcome::Stranger,
        }
    }

    async fn read(
        &self,
        response: reqwest::Response,
        last: Option<&Answer>,
    ) -> reqwest::Result<Option<Answer>> {
        let Some(signature) = response.headers().get(wire::SIGNATURE).cloned() else {
            return Ok(None);
        };
        let Some(body) = http::body(response, wire::LARGEST_ANSWER).await? else { return Ok(None) };
        Ok(self.keys.open(&body, signature.as_bytes()).or_else(|| {
            let Unchanged { nonce } = self.keys.open(&body, signature.as_bytes())?;
            Some(Answer { nonce, ..last?.clone() })
        }))
    }

    fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().expect("a panic ends the process")
    }
}

/// Whether something answered, and not in HTTP.
fn is_gibberish(error: &reqwest::Error) -> bool {
    http::causes(error)
        .any(|cause| cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::super::tests::{OLD, at_rest, keys, with_exchange};
    use super::*;

    #[test]
    fn a_peer_that_begins_to_change_ends_the_rest() {
        let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        with_exchange(&peer.local_addr().unwrap().port().to_string(), async |exchange| {
            let from = [127, 0, 0, 1].into();
            exchange.directory().record(from, Instant::now(), Outcome::Report(at_rest(2).into()));
            // No timer fires here, as nothing yields to the runtime.
            let mut rest = pin!(exchange.rest(from));
            let mut is_over =
                || rest.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
            assert!(!is_over());
            for changing in [false, true] {
                let question =
                    Question { nonce: "1".into(), from, has: None, changing, waits: false };
                let Signed { body, signature } = keys(OLD, "db").sign(&question);
                exchange.answer(&body, signature.as_bytes(), at_rest(1).into()).unwrap();
                assert_eq!(is_over(), changing);
            }
        });
    }
}
