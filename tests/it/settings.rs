//! Settings as the command line takes them in and prints them.

use std::fs;

use crate::support::{Finished, Running, engine, engine_command};

fn printed(file: &str, variables: &[(&str, &str)], options: &str) -> Finished {
    let path = tempfile::NamedTempFile::new().unwrap();
    let mut command = engine_command();
    fs::write(&path, file).unwrap();
    command.env("OMS_COMMAND_CONFIG", path.path()).envs(variables.iter().copied());
    Running::start(command, &format!("config {options}")).finish()
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let file = "linger.ms=1\nbatch.size=1\nclient.id=file\nbootstrap.servers=file:1\nsasl.password=hunter2";
    let variables = [("OMS_LINGER_MS", "2"), ("OMS_BATCH_SIZE", "2"), ("OMS_BOOTSTRAP_SERVERS", "variable:2")];
    let run = printed(file, &variables, "-X queue.buffering.max.ms=3 -b flag:3");
    let lines = ["linger.ms=3", "batch.size=2", "client.id=file", "bootstrap.servers=flag:3", "sasl.password=[hidden]"];
    for expected in lines {
        assert!(run.stdout.lines().any(|line| line == expected), "{expected}:\n{}{}", run.stdout, run.stderr);
    }
}

#[test]
fn only_slips_and_keys_that_would_be_missed_draw_a_warning() {
    let file = "key.serializer=a.B\nclient.dns.lookup=use_all_dns_ips\nschema.registry.url=x\nretries=9\n\
                enable.auto.commit=false\nlingre.ms=7\ngroup.id=g";
    let run = printed(file, &[("OMS_HOME", "/opt"), ("OMS_BATCHSIZE", "1")], "");
    run.says("line 6: lingre.ms is not a setting, and is ignored; the nearest is linger.ms");
    run.says("line 7: group.id is ignored").says("OMS_BATCHSIZE: ");
    assert_eq!((run.code, run.stderr.lines().count()), (Some(0), 3), "{}", run.stderr);
}

#[test]
fn a_bad_line_or_a_missing_file_is_wrong_usage() {
    assert_eq!(printed("acks=all\n\nacks=most", &[], "").says("line 3: acks=most is invalid").code, Some(2));
    assert_eq!(printed("security.protocol=SASL_SSL", &[], "").says("needs sasl.mechanism").code, Some(2));
    engine("config --command-config absent.properties").exits(2).says("absent.properties");
}

#[test]
fn bash_completes_an_option() {
    let script = engine("completions bash").exits(0).stdout;
    let complete = "COMP_WORDS=(oms-engine produce --command-c); COMP_CWORD=2; \
                    $(complete -p oms-engine | grep -o '_oms[^ ]*') oms-engine --command-c produce; echo $COMPREPLY";
    let run = Running::start(std::process::Command::new("bash"), "").input(format!("{script}\n{complete}\n"));
    assert_eq!(run.exits(0).stdout, "--command-config\n");
}

#[test]
fn a_misplaced_secret_is_never_shown() {
    let pem = "-----BEGIN PRIVATE KEY-----\\\nhunter2\\\n-----END PRIVATE KEY-----";
    let cases = [
        ("ssl.key.pem=-----BEGIN PRIVATE KEY-----\nMIhunter2AB==\n-----END PRIVATE KEY-----", 0, "line 2: a key that"),
        ("sasl.password=\nhunter2 and more", 0, "line 2: a key that is not shown"),
        ("sasl.passwordhunter2==", 0, "line 1: a key that is not shown"),
        ("security.protocol=SASL_SSL sasl.password=hunter2", 2, "runs on into sasl.password"),
        ("client.id=a, ssl.key.pem=hunter2", 2, "runs on into ssl.key.pem"),
        ("security.protocol=SASL_SSL other=hunter2", 2, "security.protocol=SASL_SSL[hidden] is invalid"),
        ("bootstrap.servers=a:1 other=hunter2", 2, "is not HOST:PORT"),
        ("bootstrap.servers=me:hunter2@a:1", 2, "is not HOST:PORT"),
        ("partition.assignment.strategy=a.B sasl.password=hunter2", 0, "is taken as"),
        (&format!("security.protocol=SSL\nssl.key.location={pem}"), 2, "put the text in ssl.key.pem"),
        (&format!("ssl.keystore.location={pem}"), 0, "the ssl.* settings are not used"),
        (&format!("schema.registry.ssl.keystore.location={pem}"), 0, ""),
        ("schema.registry.url=http://a?hunter2\nsasl.oauthbearer.token.endpoint.url=http://a/b?key=hunter2", 0, ""),
    ];
    let check = |run: Finished, code, complaint: &str| {
        assert_eq!(run.says(complaint).code, Some(code), "{}", run.stderr);
        assert!(!run.stdout.contains("hunter2") && !run.stderr.contains("hunter2"), "{}{}", run.stdout, run.stderr);
        assert!(!run.stderr.contains("the nearest"), "{}", run.stderr);
    };
    for (file, code, complaint) in cases {
        check(printed(file, &[], ""), code, complaint);
    }
    for property in ["sasl.password hunter2==", "schema.registry.ssl.key.password hunter2=="] {
        let mut command = engine_command();
        command.args(["config", "-X", property]);
        check(Running::start(command, "").finish(), 0, "-X: a key that is not shown");
    }
}

#[test]
fn a_pipe_that_no_one_writes_to_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut run = engine(&format!("config -X security.protocol=SSL -X ssl.ca.location={}", pipe.display()));
    run.runs_until_it_says(&format!("waiting for the trust store {}", pipe.display()));
}
