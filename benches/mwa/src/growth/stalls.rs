//! How long a bystander's write has to wait while its world does something large.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use mwa_protocol::*;
use serde_json::json;

use super::{Job, fan, written};
use crate::{Rig, load::elapsed_ms};

struct Bystander<'a> {
    job: &'a Job,
    /// How long it goes on after the work, so that it meets what the server does a second later.
    tail: Duration,
    longest: Vec<(&'static str, f64)>,
}

impl Bystander<'_> {
    /// Writes without a pause while `work` runs, on a task of its own, and notes the slowest write.
    async fn during<T>(
        &mut self,
        name: &'static str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (world, is_done) = (self.job.0.clone(), Arc::new(AtomicBool::new(false)));
        let (agent, node) = (AgentName::new("bystander")?, NodeName::new("other[bystander]")?);
        let has_ended = is_done.clone();
        let writes = tokio::spawn(async move {
            let mut longest_ms: f64 = 0.0;
            loop {
                let value = Value::from(json!(rand::random::<u32>()));
                let began = Instant::now();
                world.call(Write::new(agent.clone(), node.clone(), value)).await?;
                longest_ms = longest_ms.max(elapsed_ms(began));
                if has_ended.load(Ordering::Relaxed) {
                    return anyhow::Ok(longest_ms);
                }
            }
        });
        let result = Box::pin(work).await;
        tokio::time::sleep(self.tail).await;
        is_done.store(true, Ordering::Relaxed);
        self.longest.push((name, writes.await??));
        result
    }
}

/// For each kind of work, the slowest write in milliseconds.
pub async fn longest(rig: &Rig, size: usize) -> Result<Vec<(&'static str, f64)>> {
    let (job, members) = (Job::on(&rig.stack, fan("style", "review[key]")).await?, size * 5);
    job.write("style", "plain", json!({})).await?;
    job.fill("review", members).await?;
    job.call::<Register>(json!({"agent": "a", "produces": ["review"]})).await?;
    let tail = Duration::from_millis(size as u64 / 8);
    tokio::time::sleep(tail).await;
    let mut bystander = Bystander { job: &job, tail, longest: Vec::new() };

    bystander.during("nothing", async { Ok(()) }).await?;
    let impact =
        bystander.during("impact", job.call::<GetImpact>(json!({"node": "style"}))).await?;
    ensure!(impact.estimate.runs == members as u64, "the impact lacks members");
    bystander.during("cost", job.call::<GetCost>(json!({"family": "review"}))).await?;
    bystander.during("the outline", job.call::<GetOutline>(json!({}))).await?;
    let mut map = fan("style", "review[key]");
    map["nodes"]["goal"] = json!({"affects": ["plan"]});
    (map["nodes"]["plan"], map["nodes"]["task[key]"]) = (json!({}), json!({}));
    let preview = job.call::<ApplyMap>(json!({"map": map, "preview": true}));
    let preview = bystander.during("the preview of a map", preview).await?;
    ensure!(!preview.difference.is_empty(), "the preview shows no difference");
    let change =
        bystander.during("a map change", job.call::<ApplyMap>(json!({"map": map}))).await?;
    ensure!(change.applied, "the map was not changed");
    let large = "x".repeat(size * 1600);
    bystander.during("a write of 16 MB", job.write("other[large]", large, json!({}))).await?;
    let snapshot = async {
        let (earlier, mut number) = (rig.last_snapshot()?, 0);
        while rig.last_snapshot()? == earlier {
            number += 1;
            job.write("other[filler]", format!("{number:050000}"), json!({})).await?;
        }
        Ok(())
    };
    bystander.during("50 KB writes, up to a snapshot", snapshot).await?;
    let edit = async {
        job.write("style", "x".repeat(50_000), json!({})).await?;
        let last = json!({"agent": "a", "after": members - 1, "wait_ms": limits::LONGEST_WAIT_MS});
        ensure!(
            job.call::<GetNotices>(last).await?.seq == members as u64,
            "some redos are missing"
        );
        Ok(())
    };
    bystander.during("a 50 KB edit above them all, and its redos", edit).await?;
    let withdrawal = job.call::<Withdraw>(json!({"agent": "a"}));
    let withdrawal = bystander.during("the withdrawal of them all", withdrawal).await?;
    ensure!(withdrawal.retracted.len() > members, "some facts were not withdrawn");

    job.call::<Register>(json!({"agent": "p", "produces": ["plan"]})).await?;
    plan(&job, members).await?;
    bystander.during("a new plan that drops as many tasks", plan(&job, 0)).await?;
    let left = job.call::<GetWorld>(json!({"family": "task"})).await?.facts;
    ensure!(left.is_empty(), "some tasks are left");
    Ok(bystander.longest)
}

/// Sets a new goal, and answers it with a run that writes so many tasks beside its plan.
async fn plan(job: &Job, tasks: usize) -> Result<()> {
    job.write("goal", tasks, json!({})).await?;
    let given = job.call::<NextWork>(json!({"agent": "p"})).await?;
    let Work { claim, redo, .. } = given.work.context("the plan is not on offer")?;
    let steps = Vec::from_iter((0..tasks).map(|key| written("task", key)));
    for writes in steps.chunks(limits::TRANSACTION_STEPS) {
        let beside = json!({"agent": "p", "run": claim.token, "writes": writes});
        ensure!(job.call::<Transact>(beside).await?.status.is_accepted(), "tasks were refused");
    }
    let answer =
        json!({"agent": "p", "claim": claim.token, "run": claim.token, "based_on": redo.based_on});
    job.write("plan", tasks, answer).await.map(drop)
}
