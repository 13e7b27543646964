//! `doctor -b`

use crate::support::admin::set_quota;
use crate::support::{Kafka, Topic, engine, unique};

#[test]
#[ignore = "needs Apache Kafka"]
fn what_is_off_in_a_cluster_is_named_with_its_fix() {
    let kafka = Kafka::shared();
    let b = &kafka.bootstrap;
    let _topic = Topic::configured(b, 1, "min.insync.replicas=2");
    let client = unique("doctor");
    let has_quotas = kafka.release() >= (2, 6);
    if has_quotas {
        set_quota(b, &client, &["producer_byte_rate"], Some(9_000_000.0));
    }
    let options = format!("-X client.id={client} -X transaction.timeout.ms=3600000");
    let report = engine(&format!("doctor -b {b} {options}")).exits(0).stdout;
    for line in [
        "off  brokers: 1\n",
        "ok   listeners: every broker answers\n",
        "off  topics with fewer replicas in sync than min.insync.replicas: '",
        "off  transaction.max.timeout.ms: 900000\n",
        "fix: raise it, or lower transaction.timeout.ms\n",
        "ok   compression.type: producer\n",
    ] {
        assert!(report.contains(line), "{line} is not in:\n{report}");
    }
    assert_eq!(report.contains(&format!("client-id {client} producer_byte_rate=9000000")), has_quotas, "{report}");
}
