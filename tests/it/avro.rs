//! Our Avro against Java's, on seeded pairs of schemas. `AVRO_PAIRS` and `AVRO_SEED` choose others.

use oms_engine::Schemas;
use oms_engine::internals::formats::{read, read_strictly, write};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{judge, setting};

#[derive(Deserialize)]
struct Pair {
    seed: u64,
    writer: String,
    reader: String,
    values: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    datum: String,
    /// In Avro's JSON.
    tagged: String,
    written: Value,
    /// Null if Java cannot read it.
    resolved: Value,
}

/// Whether what we print is what the judge prints.
fn is_same(ours: &Value, javas: &Value) -> bool {
    match (ours, javas) {
        (Value::Number(own), Value::Object(_)) => {
            own.as_f64().map(|own| own as f32) == javas["float"].as_f64().map(|it| it as f32)
        }
        (Value::Number(own), Value::Number(other)) => own == other || own.is_f64() && own.as_f64() == other.as_f64(),
        (Value::Array(own), Value::Array(other)) => {
            own.len() == other.len() && own.iter().zip(other).all(|(own, other)| is_same(own, other))
        }
        (Value::Object(own), Value::Object(other)) => {
            let has = |(name, value): (&String, &Value)| match name.strip_suffix("_hex") {
                Some(name) => other.get(name) == Some(&json!({"hex": value})),
                None => other.get(name).is_some_and(|other| is_same(value, other)),
            };
            own.len() == other.len() && own.iter().all(has)
        }
        _ => ours == javas,
    }
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

#[test]
#[ignore = "needs Java"]
fn values_resolve_as_in_java_and_java_reads_back_what_we_write() {
    let arguments = format!("pairs --count {} --seed {}", setting("AVRO_PAIRS", 2_000), setting("AVRO_SEED", 0));
    let mut rewritten = Vec::new();
    let mut requests = String::new();
    let mut resolved_count = 0;
    for Pair { seed, writer, reader, values } in judge::run(&arguments, "") {
        let schemas = Schemas::new().avro(&writer).unwrap();
        let resolving = schemas.clone().reader(&reader).unwrap();
        for Sample { datum, tagged, written, resolved } in values {
            let case = format!("seed {seed}: {tagged}\nin {writer}\nas {reader}");
            let datum = hex::decode(datum).unwrap();
            let printed = read(&schemas, &datum).unwrap();
            assert!(is_same(&parsed(&printed), &written), "{printed} is not {written}, of {case}");
            match read_strictly(&resolving, &datum) {
                Ok(seen) => assert!(is_same(&parsed(&seen), &resolved), "{seen} is not {resolved}, of {case}"),
                Err(flaw) => assert!(resolved.is_null(), "{flaw}, and not {resolved}, of {case}"),
            }
            resolved_count += usize::from(!resolved.is_null());
            assert_eq!(write(&schemas, &tagged, true), Ok(datum), "{case}");
            let ours = write(&schemas, &printed, false).unwrap_or_else(|flaw| panic!("{flaw}, of {case}"));
            requests += &format!("{}\n", json!({"schema": writer, "datum": hex::encode(ours)}));
            rewritten.push((seed, printed));
        }
    }
    let read_back = judge::run::<Value>("decode", &requests);
    assert_eq!(read_back.len(), rewritten.len());
    for ((seed, printed), javas) in rewritten.iter().zip(&read_back) {
        assert!(is_same(&parsed(printed), &javas["value"]), "seed {seed}: Java reads {printed} back as {javas}");
    }
    assert!((rewritten.len() / 2..rewritten.len()).contains(&resolved_count), "{resolved_count} were resolved");
}
