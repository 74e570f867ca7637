use std::process::Command;

use tokio::net::{TcpListener, TcpStream};

use super::*;

const FIRST: &str = "the first of two secrets";
const SECOND: &str = "the second of two secrets";

fn tls_with(secrets: &str, task: &str, more: &[(&str, &str)]) -> Result<Tls, FatalError> {
    let variables = [&[("SLOTINIT_TASK", task)], more].concat();
    let values = Values::from_variables(variables.into_iter().map(|(a, b)| (a.into(), b.into())));
    Tls::new(&values, &Cluster::read(&values, "db-1").unwrap(), &Secrets::parse(secrets).unwrap())
}

fn tls(secrets: &str, task: &str) -> Tls {
    tls_with(secrets, task, &[]).unwrap()
}

fn trusts(client: &Tls, server: &Tls) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (acceptor, connector) = (server.between_members().0, client.between_members().1);
        let accepted = listener.accept().await.unwrap().0;
        tokio::join!(connector.connect(stream), acceptor.accept(accepted)).0.is_ok()
    })
}

#[test]
fn members_trust_each_other_through_a_rotation_and_no_other_cluster() {
    let steps =
        [FIRST.into(), format!("{FIRST}\n{SECOND}"), format!("{SECOND}\n{FIRST}"), SECOND.into()];
    let steps = steps.map(|secrets: String| tls(&secrets, "shop_db.1.x"));
    for pair in steps.windows(2) {
        assert!(trusts(&pair[0], &pair[1]) && trusts(&pair[1], &pair[0]));
    }
    assert!(!trusts(&steps[3], &steps[0]));
    assert!(!trusts(&steps[0], &tls(FIRST, "blog_db.1.x")));
}

#[test]
fn openssl_verifies_each_name_of_the_service_by_its_strict_rules() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in tls(FIRST, "my_shop_db.1.x").files(&["Member-1".into(), "ä".into()]) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let printed = trusted(&Secrets::parse(FIRST).unwrap(), "my_shop_db");
    assert_eq!(printed, std::fs::read_to_string(folder.path().join(TRUSTED)).unwrap());
    let verifies = |name| {
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&folder).args(["verify", "-x509_strict", "-purpose", "sslserver"]);
        openssl.args(["-CAfile", TRUSTED, "-verify_hostname", name, SERVER]);
        openssl.output().unwrap().status.success()
    };
    let names = ["db", "my_shop_db", "tasks.db", "localhost", "member-1", "other"];
    assert_eq!(names.map(verifies), [true, true, true, true, true, false]);
}

#[test]
fn a_users_certificate_is_taken_as_windows_saves_it_and_refused_with_another_key() {
    let folder = tempfile::tempdir().unwrap();
    let halves = || {
        let identity = tls(SECOND, "other_db.1.x").issue(&[]);
        let (key, chain) = identity.split_at(identity.find("-----BEGIN CERT").unwrap());
        (key.to_owned(), chain.to_owned())
    };
    let with = |key: &str, chain: &str| {
        let [key, chain] = [("key", key), ("chain", chain)].map(|(name, text)| {
            let saved = format!("\u{feff}{}", text.trim().replace('\n', "\r\n"));
            std::fs::write(folder.path().join(name), saved).unwrap();
            folder.path().join(name).display().to_string()
        });
        let more = [("SLOTINIT_TLS_KEY_FILE", &*key), ("SLOTINIT_TLS_CERT_FILE", &*chain)];
        tls_with(FIRST, "shop_db.1.x", &more).map_err(|error| error.to_string())
    };
    let ((key, chain), (other_key, _)) = (halves(), halves());
    let [member, server, _] = with(&key, &chain).unwrap().files(&[]);
    assert!(server.1.replace('\r', "").contains(chain.trim()) && !member.1.contains(&chain));
    assert!(with(&other_key, &chain).err().unwrap().contains("not the certificate's"));
    assert!(with("", &chain).err().unwrap().contains("there is no key"));
    assert!(with(&key, "").err().unwrap().contains("there is no certificate"));
}
