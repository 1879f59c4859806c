#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| leaderlens::fuzzing::event_log(input));
