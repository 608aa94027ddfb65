//! Builds and runs one suite with the library under that suite's cfg.
//!
//! An alias alone would not do: an exported `RUSTFLAGS` overrides its flags, and leaves an empty
//! suite that passes.

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};

fn main() -> ExitCode {
    match launch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn launch() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let suite = arguments.next().unwrap_or_default();
    let (flags, targets) = match suite.as_str() {
        "models" => ("--cfg loom --cfg crossbeam_loom", &["--test=models"][..]),
        "steps" => ("--cfg herdless_steps", &["--test=hits", "--test=stopped"][..]),
        _ => return Err("usage: launch models|steps [TEST ARGUMENTS]".into()),
    };
    // A folder of its own, so that neither build undoes or waits for the other.
    let launcher = env::current_exe()?;
    let target = launcher.ancestors().nth(2).ok_or("the launcher is not in a target folder")?;

    let mut cargo = Command::new(env!("CARGO"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["test", "--profile", "loom", "--target-dir"])
        .arg(target.join(&suite))
        .args(targets)
        .arg("--")
        .args(arguments)
        .env("RUSTFLAGS", flags)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .stdout(Stdio::piped())
        .spawn()?;
    let report = relay(cargo.stdout.take().expect("it is piped"))?;

    if !cargo.wait()?.success() {
        return Err(format!("the {suite} failed").into());
    }
    let has_tests = |line: &str| {
        line.ends_with(": test") || line.starts_with("running ") && line != "running 0 tests"
    };
    if !report.lines().any(has_tests) {
        return Err(format!("none of the {suite} ran").into());
    }
    Ok(())
}

/// Prints the output as it comes, and returns all of it.
fn relay(mut output: impl Read) -> io::Result<String> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    while let length @ 1.. = output.read(&mut buffer)? {
        io::stdout().write_all(&buffer[..length])?;
        io::stdout().flush()?;
        all.extend_from_slice(&buffer[..length]);
    }
    Ok(String::from_utf8_lossy(&all).into_owned())
}
