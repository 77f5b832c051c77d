//! The span of a change, from its arrival at a server to its answer.

use mwa_protocol::{Access, Answer, Operation, Problem, Receipt, TransactionReceipt, WorldName};
use opentelemetry::{
    Context, KeyValue,
    trace::{Span, SpanBuilder, SpanKind, Status},
};

use super::{Trace, export::tracer, trace::number, word};

/// Dropping it ends the span.
pub struct RequestSpan(Box<opentelemetry_sdk::trace::Span>);

impl RequestSpan {
    /// None while traces are off, for an operation that changes no fact, and if it is not sampled.
    pub fn begin(world: &WorldName, operation: &Operation, parent: Option<&Trace>) -> Option<Self> {
        let tracer = tracer()?;
        let name = match operation {
            Operation::Write(_) => "mwa.write",
            Operation::Retract(_) => "mwa.retract",
            Operation::Transact(_) => "mwa.transact",
            Operation::Withdraw(_) => "mwa.withdraw",
            Operation::Resolve(_) => "mwa.resolve",
            Operation::ApplyMap(_) => "mwa.apply_map",
            _ => return None,
        };
        let mut attributes = vec![KeyValue::new("mwa.world", world.to_string())];
        if let Access::Act(agent) = operation.access() {
            attributes.push(KeyValue::new("mwa.agent", agent.to_string()));
        }
        let span = SpanBuilder::from_name(name).with_kind(SpanKind::Server);
        let parent = parent.map_or_else(Context::new, Trace::context);
        let span = span.with_attributes(attributes).start_with_context(tracer, &parent);
        span.is_recording().then(|| Self(Box::new(span)))
    }

    pub fn trace(&self) -> Trace {
        Trace::of(&*self.0)
    }

    pub fn end(mut self, result: &Result<Answer, Problem>) {
        match result {
            Ok(
                Answer::Receipt(Receipt { status, revision, .. })
                | Answer::TransactionReceipt(TransactionReceipt { status, revision, .. }),
            ) => {
                self.0.set_attribute(KeyValue::new("mwa.status", word(status)));
                self.0.set_attribute(number("mwa.revision", revision.0));
            }
            Ok(_) => {}
            // The detail could quote a value.
            Err(problem) => {
                self.0.set_attribute(KeyValue::new("error.type", word(problem.code)));
                self.0.set_status(Status::error(word(problem.code)));
            }
        }
    }
}
