//! Random numbers from the kernel, fit for secrets.

pub fn number() -> u64 {
    getrandom::u64().expect("the kernel gives random numbers")
}

/// 128 bits, as hexadecimal digits.
pub fn text() -> String {
    format!("{:016x}{:016x}", number(), number())
}
