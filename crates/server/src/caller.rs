//! Who sent a request, and what they may do.

use axum::Extension;
use axum::extract::FromRequestParts;
use mwa_protocol::{Access, Answer, Code, Identity, Operation, Problem, Request, WorldName};
use mwa_runtime::{Runtime, telemetry::Trace};
use tokio_util::sync::CancellationToken;

/// The holder of a valid token. Front ends reach worlds through it, so that no check is skipped.
#[derive(Clone, FromRequestParts)]
#[from_request(via(Extension))]
pub struct Caller {
    identity: Identity,
    revoked: CancellationToken,
    runtime: Runtime,
}

impl Caller {
    pub(crate) fn new(identity: Identity, revoked: CancellationToken, runtime: Runtime) -> Self {
        Self { identity, revoked, runtime }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Cancelled when the token is revoked or expires.
    pub fn revoked(&self) -> &CancellationToken {
        &self.revoked
    }

    /// Runs the operation if this caller may.
    pub async fn execute(
        &self,
        world: &WorldName,
        operation: Operation,
    ) -> Result<Answer, Problem> {
        self.execute_within(world, operation, None).await
    }

    /// [`Self::execute`], as part of the caller's trace.
    pub(crate) async fn execute_within(
        &self,
        world: &WorldName,
        operation: Operation,
        parent: Option<&Trace>,
    ) -> Result<Answer, Problem> {
        self.permit(world, operation.access())?;
        self.runtime.execute_within(world, operation, parent).await
    }

    /// [`Self::execute`], typed.
    pub async fn call<R: Request>(
        &self,
        world: &WorldName,
        request: R,
    ) -> Result<R::Answer, Problem> {
        self.execute(world, request.into()).await?.try_into()
    }

    pub fn permit(&self, world: &WorldName, access: Access<'_>) -> Result<(), Problem> {
        if self.revoked.is_cancelled() {
            return Err(invalid_token());
        }
        let detail = match (&self.identity, access) {
            (Identity::Admin, _) => return Ok(()),
            (Identity::Agent { world: own, .. } | Identity::Reader { world: own }, _)
                if own != world =>
            {
                format!("this token is for the world {own}, not {world}")
            }
            (_, Access::Read) => return Ok(()),
            (Identity::Reader { .. }, _) => {
                "this token is read-only; `mwa token create --agent NAME` makes one for an agent"
                    .to_owned()
            }
            (_, Access::Admin) => return self.permit_admin(),
            (Identity::Agents, Access::Act(agent)) if agent.is_user() => {
                "only the admin token may act as `user`; use an agent's name".to_owned()
            }
            (Identity::Agent { agent: own, .. }, Access::Act(agent) | Access::Hear(agent))
                if own != agent =>
            {
                format!("this token is for the agent {own}, not {agent}")
            }
            // An issued token lives no longer than its world, so its `Create` only compares maps.
            (_, Access::Act(_) | Access::Hear(_) | Access::Create) => return Ok(()),
        };
        Err(Problem::new(Code::Forbidden, detail))
    }

    pub fn permit_admin(&self) -> Result<(), Problem> {
        if self.identity == Identity::Admin {
            return Ok(());
        }
        let detail = "this needs the admin token, which `mwa up` keeps in admin.json";
        Err(Problem::new(Code::Forbidden, detail))
    }
}

pub(crate) fn invalid_token() -> Problem {
    let detail = "the token is wrong, revoked or expired; `mwa connection` shows this server's \
                  tokens and `mwa token create` makes a new one";
    Problem::new(Code::Unauthorized, detail)
}
