//! The node processes, as the first process sees them. Each ends when its input closes.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};

use crate::messages::{Order, Report};

pub struct Processes(Vec<(Child, Lines<BufReader<ChildStdout>>)>);

impl Processes {
    /// Returns once all have connected.
    pub fn start(count: u16, url: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--join", url]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut processes = Self(Vec::new());
        for _ in 0..count {
            let mut child = command.spawn()?;
            let output = child.stdout.take().expect("it is piped");
            processes.0.push((child, BufReader::new(output).lines()));
        }
        processes.hear_all()?;
        Ok(processes)
    }

    /// `turn` wraps round, so that the nodes can take turns.
    pub fn tell(&mut self, turn: usize, order: Order) -> Result<()> {
        let mut input = self.0[turn % self.0.len()].0.stdin.as_ref().expect("it is piped");
        Ok(input.write_all((serde_json::to_string(&order)? + "\n").as_bytes())?)
    }

    pub fn hear(&mut self, turn: usize) -> Result<Report> {
        let index = turn % self.0.len();
        Ok(serde_json::from_str(&self.0[index].1.next().context("a node has exited")??)?)
    }

    pub fn hear_all(&mut self) -> Result<Vec<Report>> {
        (0..self.0.len()).map(|node| self.hear(node)).collect()
    }

    pub fn ask_all(&mut self, order: Order) -> Result<Vec<Report>> {
        (0..self.0.len()).try_for_each(|node| self.tell(node, order))?;
        self.hear_all()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for (child, _) in &mut self.0 {
            // `wait` closes the input first.
            let _ = child.wait();
        }
    }
}
