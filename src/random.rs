//! Random numbers from the kernel, fit for secrets.

pub fn number() -> u64 {
    getrandom::u64().expect("the kernel gives random numbers")
}

pub fn bytes<const COUNT: usize>() -> [u8; COUNT] {
    let mut bytes = [0; COUNT];
    getrandom::fill(&mut bytes).expect("the kernel gives random numbers");
    bytes
}

/// 128 bits, as hexadecimal digits.
pub fn text() -> String {
    format!("{:016x}{:016x}", number(), number())
}
