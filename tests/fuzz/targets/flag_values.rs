#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| leaderlens::fuzzing::flag_values(input));
