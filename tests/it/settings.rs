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
