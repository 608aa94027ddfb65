//! Makes `cargo test --workspace` include `cargo loom` and `cargo steps`.

use std::process::{Command, Output};

fn launch(arguments: &[&str]) -> Output {
    let mut launcher = Command::new(env!("CARGO_BIN_EXE_launch"));
    // Flags that the user has exported must not empty a suite.
    launcher.args(arguments).env("RUSTFLAGS", "--cfg unrelated");
    launcher.output().expect("the launcher starts")
}

fn assert_passes(suite: &str) {
    let Output { status, stdout, stderr } = launch(&[suite]);
    print!("{}{}", String::from_utf8_lossy(&stderr), String::from_utf8_lossy(&stdout));
    assert!(status.success());
}

#[test]
fn the_loom_models_pass() {
    assert_passes("models");
}

#[test]
fn the_step_tests_pass() {
    assert_passes("steps");
}

#[test]
fn a_run_of_no_models_fails() {
    let Output { status, stderr, .. } = launch(&["models", "no model has this name"]);
    assert!(!status.success());
    assert!(String::from_utf8_lossy(&stderr).contains("none of the models ran"));
}
