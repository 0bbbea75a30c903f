//! The plan's `[[invariant]]` conditions.

use redouble_server::Value;
use redouble_sim::report::StepKind;

use super::{Context, EventKind, World};
use crate::error::Result;
use crate::plan::{Condition, Invariant};
use crate::system::Address;

impl World {
    fn evaluate_invariant(&mut self, context: &mut Context, invariant: &Invariant) -> Result<bool> {
        let result = match &invariant.condition {
            Condition::Lua(script) => {
                match self.redis.get_master().query(0, &[b"EVAL", script.as_bytes(), b"0"]) {
                    Value::Error(message) => Err(message.to_string()),
                    reply => Ok(!reply.is_null() && reply.as_int() != Some(0)),
                }
            }
            Condition::Sql { gate_index, query } => {
                let address = Address::Tcp(context.environment.gates[*gate_index].address);
                // As in a CHECK constraint, NULL does not violate the condition.
                context.system.query_upstream(self.upstreams, &address, query)?.and_then(|value| match value
                    .as_deref()
                {
                    None | Some("1" | "t") => Ok(true),
                    Some("0" | "f") => Ok(false),
                    Some(other) => Err(format!("`sql` must return a boolean, got {other:?}")),
                })
            }
        };
        result.or_else(|message| {
            context.system.check_limits(&|| format!("the invariant {:?} had not ended", invariant.name))?;
            let problem = format!("the invariant {:?} cannot be evaluated: {message}", invariant.name);
            Err(context.environment.plan.make_line_error(invariant.line, problem))
        })
    }

    pub(super) fn check_initial_invariants(&mut self, context: &mut Context) -> Result<()> {
        let plan = &context.environment.plan;
        for invariant in &plan.invariants {
            if !self.evaluate_invariant(context, invariant)? {
                let problem = format!(
                    "the invariant {:?} is false after `setup`, before any worker has run",
                    invariant.name
                );
                return Err(plan.make_line_error(invariant.line, problem));
            }
        }
        Ok(())
    }

    /// Checks the invariants over the store that a step of `kind` has changed.
    pub(super) fn check_invariants(&mut self, context: &mut Context, kind: StepKind) -> Result<()> {
        for (index, invariant) in context.environment.plan.invariants.iter().enumerate() {
            let is_affected = matches!(invariant.condition, Condition::Lua(_)) == (kind == StepKind::Redis);
            if is_affected
                && self.has_started
                && self.violated_invariant.is_none()
                && !self.evaluate_invariant(context, invariant)?
            {
                self.violated_invariant = Some(index);
                self.emit(context, None, EventKind::InvariantViolated);
            }
        }
        Ok(())
    }
}
