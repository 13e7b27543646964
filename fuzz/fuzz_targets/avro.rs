#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    oms_engine::internals::formats::fuzz_avro(input);
});
