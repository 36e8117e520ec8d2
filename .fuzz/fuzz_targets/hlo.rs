#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| xlake::fuzz::hlo(bytes));
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, room: usize, seed: u32| {
    xlake_fuzz::mutate_message(bytes, size, room, seed)
});
