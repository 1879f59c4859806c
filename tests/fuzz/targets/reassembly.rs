#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| leaderlens::fuzzing::reassembly(input));
