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
    // Only Java has that setting. What it sets is compared.
    let effective = |config: &Config| Config { jaas: None, ..config.clone() }.effective();
    let expected = effective(&read(JAVA).unwrap());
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
            assert_eq!(effective(&config), expected, "variant {index}");
            assert_eq!(config.password.unwrap().reveal(), r#"a=b;"c\ #d"#, "variant {index}");
        }
    }
}

#[test]
fn a_bad_line_is_reported_by_its_number_and_never_with_a_secret() {
    let cases = [
        ("client.id=\\u12", "hexadecimal"),
        ("linger.ms=soon", "linger.ms=soon is invalid"),
        ("sasl.mechanism=GSSAPI", "expected PLAIN or SCRAM-SHA-256 or SCRAM-SHA-512"),
        ("ssl.crl.location=revoked.pem", "ssl.crl.location cannot be honoured"),
        ("sasl.pasword=hunter2", "the nearest is sasl.password"),
        ("ssl.keystore.type=PKCS11", "cannot be honoured"),
        ("sasl.oauthbearer.assertion.private.key.pem=hunter2", "sasl.oauthbearer.token.command"),
        ("partition.assignment.strategy=rnage", "expected range or roundrobin"),
        ("auto.offset.reset=by_duration:1h", "by_duration:P1DT2H30M"),
        ("sasl.jaas.config=PlainLoginModule required username=\"a\" password=\"hunter2;", "not closed"),
        ("sasl.jaas.config=PlainLoginModule required password=\"hunter2\";", "lacks a username"),
        ("sasl.jaas.config=Krb5LoginModule required password=\"hunter2\";", "no Kerberos"),
    ];
    for (line, expected) in cases {
        let config = read(format!("# first\nacks=\\\n  all\n{line}\nsecurity.protocol=SASL_SSL"));
        let error = config.and_then(|config| config.validate()).unwrap_err().to_string();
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
fn code_may_not_ask_for_what_would_not_happen() {
    let refusal = |key| Config::default().set(key, "1").unwrap_err().to_string();
    assert!(refusal("linger.sm").contains("The nearest is linger.ms"));
    assert!(refusal("group.id").contains("Name the group where"));
    assert!(refusal("ssl.crl.location").contains("cannot be honoured"));
    Config::default().set("enable.auto.commit", "false").unwrap().set("max.block.ms", "1").unwrap();
}

#[test]
fn every_value_that_java_or_librdkafka_takes_is_taken() {
    let cases = [
        ("fetch.min.bytes=0", "fetch.min.bytes=0"),
        ("fetch.wait.max.ms=0", "fetch.max.wait.ms=0"),
        ("retry.backoff.ms=0", "retry.backoff.ms=1"),
        ("metadata.max.age.ms=0", "metadata.max.age.ms=1"),
        ("metadata.max.age.ms=9223372036854775807", "metadata.max.age.ms=2147483647"),
        ("max.partition.fetch.bytes=2147483647", "max.partition.fetch.bytes=2147483647"),
        ("max.request.size=2147483647", "max.request.size=1073741824"),
        ("queue.buffering.max.kbytes=2147483647", "buffer.memory=1073741824"),
        ("queued.max.messages.kbytes=1", "fetch.memory=65536"),
        ("commit.interval.ms=30000", "transaction.timeout.ms=40000"),
        ("heartbeat.interval.ms=15000", "session.timeout.ms=45000"),
        ("session.timeout.ms=300", "heartbeat.interval.ms=100"),
        ("linger.ms=900000", "delivery.timeout.ms=930000"),
        ("acks=0", "acks=1"),
        ("topic.request.required.acks=2", "acks=all"),
        ("enable.idempotence=f", "enable.idempotence=false"),
        ("compression.codec=inherit", "compression.type=lz4"),
        ("partition.assignment.strategy=roundrobin", "partition.assignment.strategy=roundrobin"),
        ("partition.assignment.strategy=a.Sticky", "partition.assignment.strategy=range,cooperative-sticky"),
        ("auto.offset.reset=by_duration:P1DT1H1M1.5S", "auto.offset.reset=by_duration:PT90061.5S"),
        ("bootstrap.servers=\nssl.enabled.protocols=\na stray/line\nword", "bootstrap.servers="),
        ("sasl.mechanism=GSSAPI\nsasl.jaas.config=Krb5LoginModule required;\nssl.keystore.type=PKCS11", "acks=all"),
        ("sasl.jaas.config=/* a */ PlainLoginModule required username=a password=b; // c", "sasl.username=a"),
    ];
    for (file, expected) in cases {
        let config = read(file).unwrap();
        config.validate().and(config.validate_transactions()).and(config.validate_membership()).unwrap();
        let (key, value) = expected.split_once('=').unwrap();
        assert_eq!(config.effective()[key], value, "{file}");
    }
}

#[test]
fn a_later_source_can_correct_a_security_setting() {
    let config =
        read("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=GSSAPI\nsasl.username=a\nsasl.password=b").unwrap();
    assert!(config.validate().is_err());
    config.set("sasl.mechanisms", "PLAIN").unwrap().validate().unwrap();
}

#[test]
fn kafkas_config_providers_fill_in_values() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secrets"), "rack=\\u0061").unwrap();
    std::fs::write(folder.path().join("id"), "b").unwrap();
    let classes = [("f", "File"), ("d", "Directory"), ("e", "EnvVar"), ("v", "Vault")].map(|(name, class)| {
        format!("config.providers.{name}.class=org.apache.kafka.common.config.provider.{class}ConfigProvider\n")
    });
    let client_id = |value: &str| {
        let value = value.replace('@', folder.path().to_str().unwrap());
        read(format!("client.id={value}\nconfig.providers=f, d,e,v\n{}", classes.concat()))
            .map(|config| config.client_id)
    };
    assert_eq!(
        client_id("${f:@/secrets:rack}-${d:@:id}-${e:CARGO_PKG_NAME}-${x:y}${").unwrap(),
        "a-b-oms-engine-${x:y}${"
    );
    assert!(client_id("${f:@/secrets:other}").unwrap_err().cause().ends_with("secrets has no other"));
    assert!(client_id("${v:a:b}").unwrap_err().cause().contains("line 1: the config provider"));
}

#[test]
fn the_region_is_read_from_msks_host_names() {
    let region = |host| {
        let config = Config::new(host).unwrap().set("sasl.mechanism", "AWS_MSK_IAM").unwrap();
        let Ok(Provider::Aws(settings)) = config.token_provider() else { panic!("it is not AWS") };
        settings.region
    };
    assert_eq!(region("b-1.demo.abc123.c2.kafka.eu-west-1.amazonaws.com:9098").unwrap(), "eu-west-1");
    assert_eq!(region("boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098").unwrap(), "us-east-2");
    assert_eq!(region("b-1.demo.abc123.c2.kafka.cn-north-1.amazonaws.com.cn:9098").unwrap(), "cn-north-1");
    assert_eq!([region("kafka.example.com"), region("balancer.elb.amazonaws.com")], [None, None]);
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
    assert!(read("enable.idempotence=true\nacks=1").unwrap().validate_producing().is_err());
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

#[test]
fn pem_text_is_continued_in_both_dialects() {
    for key in ["ssl.keystore.key=", "ssl.key.pem=", "ssl.key.pem=\\\n  "] {
        let config = read(format!("{key}-----BEGIN A-----\\\n  AB==\\\n  -----END A-----\nclient.id=a")).unwrap();
        assert_eq!(config.key_pem.unwrap().reveal(), "-----BEGIN A-----AB==-----END A-----");
        assert_eq!(config.client_id, "a");
    }
}

#[test]
fn a_file_of_librdkafkas_has_numbers_as_c_reads_them() {
    let cases = [
        ("linger.ms=10 # c", "linger.ms=10"),
        ("linger.ms=0.5ms", "linger.ms=0.5"),
        ("linger.ms=1e3", "linger.ms=1000"),
        ("batch.size=0x4000", "batch.size=16384"),
        ("topic.message.timeout.ms=5000ms", "delivery.timeout.ms=5000"),
        ("queue.buffering.max.kbytes=0X400 # c", "buffer.memory=1048576"),
        ("acks=1 # c", "acks=1"),
        ("acks=all", "acks=all"),
        ("connections.max.idle.ms=-1 # c", "connections.max.idle.ms=-1"),
        ("client.id=10 # c", "client.id=10 # c"),
    ];
    for (line, expected) in cases {
        let (key, value) = expected.split_once('=').unwrap();
        assert_eq!(read(format!("{line}\nsocket.keepalive.enable=true")).unwrap().effective()[key], value, "{line}");
    }
    assert!(read("linger.ms=ms\nsocket.keepalive.enable=true").is_err());
    assert!(read("linger.ms=10s").is_err());
}
