use std::io::Write;

use super::*;

const JAVA: &str = r#"# Made for the Java client
bootstrap.servers = one:9093,\
    two:9093
! another comment, which does not go on \
security.protocol: SASL_SSL
sasl.mechanism SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username='zo\u00eb' \
    password="a=b;\\"c\\\\ #d";
key.serializer=org.apache.kafka.common.serialization.StringSerializer
buffer.memory=1048576
linger.ms=0.5
"#;

const LIBRDKAFKA: &str = r#"metadata.broker.list=one:9093,two:9093
security.protocol=sasl_ssl
sasl.mechanisms=SCRAM-SHA-512
sasl.username=zoë
sasl.password=a=b;"c\ #d
socket.keepalive.enable=true
queue.buffering.max.kbytes=1024
queue.buffering.max.ms=0.5
"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Config> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    Config::from_file(file.path())
}

#[test]
fn both_dialects_give_the_same_settings_however_they_were_saved() {
    let expected = read(JAVA).unwrap().effective();
    let values = ["bootstrap.servers", "buffer.memory", "linger.ms", "sasl.username"].map(|key| &expected[key]);
    assert_eq!(values, ["one:9093,two:9093", "1048576", "0.5", "zoë"]);
    for text in [JAVA, LIBRDKAFKA] {
        let variants: [Vec<u8>; 8] = [
            text.into(),
            text.replace('\n', "\r\n").into(),
            format!("\u{feff}{text}").into(),
            format!("\n\n  # a comment\n{text}\n\t\n").into(),
            text.replace('\n', "  \n  ").into(),
            text.trim_end().into(),
            text.chars().map(|latin1| latin1 as u8).collect(),
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            let config = read(variant).unwrap();
            assert_eq!(config.effective(), expected, "variant {index}");
            assert_eq!(config.password.unwrap().reveal(), r#"a=b;"c\ #d"#, "variant {index}");
        }
    }
}

#[test]
fn a_bad_line_is_reported_by_its_number_and_never_with_a_secret() {
    let cases = [
        ("hunter2", "not KEY=VALUE"),
        ("client.id=\\u12", "hexadecimal"),
        ("linger.ms=soon", "linger.ms=soon is invalid"),
        ("sasl.mechanism=GSSAPI", "expected PLAIN or SCRAM-SHA-256 or SCRAM-SHA-512"),
        ("ssl.crl.location=revoked.pem", "ssl.crl.location cannot be honoured"),
        ("sasl.pasword=hunter2", "the nearest is sasl.password"),
        ("ssl.keystore.type=PKCS11", "cannot be honoured"),
        ("enable.ssl.certificate.verification=false", "always checked"),
        ("sasl.jaas.config=PlainLoginModule required username=\"a\" password=\"hunter2;", "not closed"),
        ("sasl.jaas.config=PlainLoginModule required password=\"hunter2\";", "lacks a username"),
        ("sasl.jaas.config=Krb5LoginModule required password=\"hunter2\";", "no Kerberos"),
    ];
    for (line, expected) in cases {
        let error = read(format!("# first\nacks=\\\n  all\n{line}\n")).unwrap_err().to_string();
        assert!(error.contains(" line 4: ") && error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn debug_output_hides_every_secret() {
    let keys = Config::KEYS.iter().filter(|key| key.ends_with(".password") || key.ends_with(".key"));
    let shown = format!("{:?}", keys.fold(Config::default(), |config, key| config.set(key, "hunter2").unwrap()));
    assert!(!shown.contains("hunter2") && shown.matches("[hidden]").count() == 5, "{shown}");
}

#[test]
fn code_may_not_set_a_key_that_would_do_nothing() {
    let refusal = |key| Config::default().set(key, "1").unwrap_err().to_string();
    assert!(refusal("linger.sm").contains("The nearest is linger.ms"));
    assert!(refusal("enable.auto.commit").contains("other clients only"));
}

#[test]
fn a_rack_is_taken_from_a_file_and_an_empty_one_is_none() {
    assert_eq!(read("client.rack=use1-az2").unwrap().rack.as_deref(), Some("use1-az2"));
    assert_eq!(read("client.rack=").unwrap().rack, None);
}

#[test]
fn idempotence_follows_acks_unless_it_was_chosen() {
    assert!(!read("acks=1").unwrap().idempotence);
    assert!(read("acks=1\nrequest.required.acks=-1").unwrap().idempotence);
    assert!(!read("enable.idempotence=false\nacks=all").unwrap().idempotence);
    assert!(read("enable.idempotence=true\nacks=1").unwrap().validate().is_err());
}

#[test]
fn zero_copy_sends_are_refused_under_tls() {
    assert!(read("socket.zero.copy=true").unwrap().validate().is_ok());
    let refusal = read("socket.zero.copy=true\nsecurity.protocol=SSL").unwrap().validate().unwrap_err();
    assert!(refusal.remedy().contains("socket.zero.copy"), "{refusal}");
}

#[test]
fn the_manual_gives_every_setting_with_its_default_and_every_alias() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md")).unwrap();
    for (key, default) in Config::default().effective() {
        let row = format!("| `{key}` | {default} |").replace("|  |", "| |");
        assert!(manual.contains(&row), "docs/configuration.md lacks the row: {row}");
    }
    for (alias, key) in dialect::ALIASES {
        assert!(manual.contains(&format!("| `{alias}` | `{key}`")), "{alias}");
    }
}
