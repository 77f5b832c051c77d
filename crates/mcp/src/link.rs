//! The way to a world: over HTTP from `mwa mcp`, or from inside the server.

use futures::future::BoxFuture;
use mwa_client::{Error, Method, World};
use mwa_protocol::{Answer, Context, GetContext, Identity, Operation, Problem, Request, WorldName};
use mwa_runtime::Runtime;
use mwa_server::Caller;

/// Finds the server and the world. It is asked again after a failure, since a server that starts
/// anew may have another port.
pub type FindWorld = Box<dyn Fn() -> BoxFuture<'static, Result<World, Error>> + Send + Sync>;

pub(crate) enum Origin {
    Remote(FindWorld),
    Local { caller: Caller, runtime: Runtime, world: Option<WorldName> },
}

pub(crate) enum Link {
    Remote(World),
    Local(Local),
}

pub(crate) struct Local {
    caller: Caller,
    runtime: Runtime,
    world: WorldName,
}

impl mwa_graph::Source for Local {
    async fn execute(&self, operation: Operation) -> Result<Answer, Problem> {
        self.caller.execute(&self.world, operation).await
    }
}

impl Origin {
    pub(crate) async fn open(&self) -> Result<(Link, Identity), Error> {
        match self {
            Self::Remote(find) => {
                let world = find().await?;
                let identity = world.client().get("/v1/whoami").await?;
                Ok((Link::Remote(world), identity))
            }
            Self::Local { caller, runtime, world } => {
                let world = match world {
                    Some(world) => world.clone(),
                    None => only_world(runtime).await?,
                };
                let local = Local { caller: caller.clone(), runtime: runtime.clone(), world };
                Ok((Link::Local(local), caller.identity().clone()))
            }
        }
    }
}

async fn only_world(runtime: &Runtime) -> Result<WorldName, Error> {
    match runtime.worlds().await?.as_slice() {
        [only] => Ok(only.clone()),
        [] => Err(Error::Setup("there is no world yet; make one with `mwa init`".into())),
        all => Err(Error::Setup(format!(
            "there are {} worlds; name one in the MCP server's URL, as in /mcp?world=NAME",
            all.len()
        ))),
    }
}

impl Link {
    pub(crate) fn world(&self) -> &WorldName {
        match self {
            Self::Remote(world) => world.name(),
            Self::Local(local) => &local.world,
        }
    }

    pub(crate) async fn call<R: Request>(&self, request: R) -> Result<R::Answer, Error> {
        match self {
            Self::Remote(world) => world.call(request).await,
            Self::Local(local) => Ok(local.caller.call(&local.world, request).await?),
        }
    }

    /// Undoes something that this connection did. Inside the server that works after its token
    /// was revoked too. Says whether it worked.
    pub(crate) async fn tidy<R: Request>(&self, request: R) -> bool {
        match self {
            Self::Remote(world) => world.call(request).await.is_ok(),
            Self::Local(local) => local.runtime.call(&local.world, request).await.is_ok(),
        }
    }

    pub(crate) async fn context(&self, request: &GetContext) -> Result<Context, Error> {
        match self {
            Self::Remote(world) => {
                let route = world.client().route(Method::GET, &world.path("/context"));
                world.client().send(route.query(request)).await
            }
            Self::Local(local) => {
                Ok(mwa_graph::context(local, local.runtime.graph(), &local.world, request).await?)
            }
        }
    }
}
