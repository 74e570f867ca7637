use super::secret::{Secrets, read_text};
use super::*;
use crate::core::Slot;

fn values(pairs: &[(&str, &str)]) -> Values {
    let task = [("TASK", "shop_db.2.x7kq")];
    let pairs = task.iter().chain(pairs);
    Values::from_variables(
        pairs.map(|(name, value)| (format!("SLOTINIT_{name}").into(), value.into())),
    )
}

fn read(pairs: &[(&str, &str)]) -> Result<Cluster, FatalError> {
    Cluster::read(&values(pairs), "db-node1")
}

#[test]
fn the_task_name_gives_the_service_the_slot_and_the_peers() {
    let cluster = read(&[]).unwrap();
    assert_eq!(cluster.name, "shop_db");
    assert_eq!(cluster.peers, ["tasks.shop_db"]);
    assert_eq!(cluster.identity.slot, Some(Slot::Number(2)));
    assert_eq!(cluster.identity.name, "db-node1");

    let node = "ab3defghij0lmnopqrstuvwxy";
    let global = read(&[("TASK", &format!("a.b_db.{node}.x7kq"))]).unwrap();
    assert_eq!(global.name, "a.b_db");
    assert_eq!(global.identity.slot, Some(Slot::Node(node.into())));
}

#[test]
fn values_work_as_people_type_them() {
    let clean = [("BOOTSTRAP", "never"), ("PORT", "7000"), ("PEERS", "a,b"), ("STORAGE", "local")];
    let typed = [
        ("TASK", "\"shop_db.2.x7kq\""),
        ("BOOTSTRAP", " Never\r"),
        ("PORT", "'7000'"),
        ("PEERS", "\"a\", \"b\","),
        ("STORAGE", "“LOCAL”"),
        ("NAME", ""),
    ];
    assert_eq!(read(&typed).unwrap(), read(&clean).unwrap());
    for time in ["90", "90s", "90 S", "1m 30s", "\"1M30S\""] {
        let basics = Basics::read(&values(&[("STOP_TIMEOUT", time)])).unwrap();
        assert_eq!(basics.stop_timeout, Duration::from_secs(90), "{time}");
    }
}

#[test]
fn a_wrong_value_names_its_setting_and_the_remedy() {
    for (name, value, remedy) in [
        ("SLOT", "{{.Task.Slot}}", "docker stack deploy"),
        ("SLOT", "0", "number from 1"),
        ("SLOT", "one", "number from 1"),
        ("TASK", "db", "{{.Task.Name}}"),
        ("PORT", "70000", "1 to 65535"),
        ("BOOTSTRAP", "yes", "auto, never"),
        ("BOOTSTRAP_EXPECT", "0", "1 to 99"),
        ("PEERS", "db:7468", "without ports"),
        ("ADDRESS", "10.0.1", "CIDR"),
        ("NAME", "../x", "letters, digits"),
    ] {
        let error = read(&[(name, value)]).unwrap_err().to_string();
        assert!(error.contains(&format!("SLOTINIT_{name}=")) && error.contains(remedy), "{error}");
    }
    assert!(read(&[("TASK", "")]).unwrap_err().to_string().contains("SLOTINIT_TASK is not set"));
}

#[test]
fn a_misspelt_variable_gets_the_nearest_name() {
    let warnings = values(&[("BOOTSTRAP_EXCEPT", "3"), ("port", "1")]).warnings;
    assert!(warnings[0].ends_with("Did you mean SLOTINIT_BOOTSTRAP_EXPECT?"), "{warnings:?}");
    assert!(warnings[1].ends_with("Did you mean SLOTINIT_PORT?"), "{warnings:?}");
}

#[test]
fn a_secret_file_reads_the_same_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let keys = |text: &str| {
        std::fs::write(file.path(), text).unwrap();
        Secrets::read(file.path()).map(|secrets| secrets.keys("test"))
    };
    let clean = keys("0123456789abcdef\nfedcba9876543210\n").unwrap();
    assert_ne!(clean[0], clean[1]);
    assert_eq!(keys("\u{feff}0123456789abcdef \r\n\r\nfedcba9876543210").unwrap(), clean);
    assert!(keys("\n").unwrap_err().to_string().contains("it is empty"));
    let short = keys("0123456789abcdef\nhunter2\n").unwrap_err().to_string();
    assert!(short.contains("line 2") && !short.contains("hunter2"), "{short}");
    assert!(read_text("/dev/zero".as_ref()).is_err());
}

#[test]
fn a_list_of_targets_splits_outside_quotes_only() {
    let read = |text| {
        let companions = companions::HookConfig::read(&values(&[("WAIT_FOR", text)]));
        companions.map(|it| it.targets)
    };
    let (port, test) = (target::Target::parse("db:1").unwrap(), ["test", "-e", "a,b"]);
    let test = target::Target::Command(test.map(Into::into).into());
    for text in [
        "db:1, exec:test -e 'a,b'",
        "db:1,\"exec:test -e a,b\"",
        "tcp://db:1 'exec:test -e a,b',",
        "\"db:1, EXEC:test -e 'a,b'\"",
    ] {
        assert_eq!(read(text).unwrap(), [port.clone(), test.clone()], "{text}");
    }
    assert_eq!(read("\"exec:test -e 'a,b'\"").unwrap(), [test]);
    let error = read("db:1, exec:PASSWORD=hunter2 check").unwrap_err().to_string();
    assert!(error.contains("target 2") && error.contains("`env`") && !error.contains("hunter2"));
}

#[test]
fn a_forwarded_port_is_checked() {
    let pairs = read(&[("FORWARD", "3307:3306, '8000:80:proxy'")]).unwrap().forwarding.pairs;
    let ports: Vec<_> = pairs.iter().map(|it| (it.listen, it.target, it.proxy.is_some())).collect();
    assert_eq!(ports, [(3307, 3306, false), (8000, 80, true)]);
    for wrong in ["3306", "3306:3306", "1:2,1:3", "7468:80", "1:2:tls", "0:1"] {
        assert!(
            read(&[("FORWARD", wrong)]).unwrap_err().to_string().contains("SLOTINIT_FORWARD="),
            "{wrong}"
        );
    }
}

#[test]
fn a_host_names_ordinal_is_a_slot_only_in_kubernetes() {
    let slot = |more: &[(&str, &str)]| {
        let variables = [&[("SLOTINIT_PEERS", "db"), ("SLOTINIT_CLUSTER", "db")], more].concat();
        let values = Values::from_variables(variables.iter().map(|(a, b)| (a.into(), b.into())));
        Cluster::read(&values, "db-2").unwrap().identity.slot
    };
    assert_eq!(slot(&[]), None);
    assert_eq!(slot(&[("KUBERNETES_SERVICE_HOST", "10.0.0.1")]), Some(Slot::Number(3)));
}
