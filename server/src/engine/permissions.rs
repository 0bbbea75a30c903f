//! Enforcing ACL permissions on clients.

use super::pubsub::Topic;
use super::{Caller, Client, ClientId, Context, Engine};
use crate::acl::{Denial, LogEntry, User};
use crate::command::Command;
use crate::commands;
use crate::error::{CommandError, CommandResult};

impl Engine {
    /// `None` if the client may do everything.
    #[inline]
    pub(crate) fn get_user(&self, id: ClientId) -> Option<&User> {
        let (users, client) = (self.config.users.as_ref()?, &self.clients[id]);
        users.get(client.get_username()).filter(|_| !client.peer.internal)
    }

    /// Checks a request of a client, a transaction or a script, and logs a denial.
    #[cold]
    pub(crate) fn check_permissions(
        &mut self,
        id: ClientId,
        caller: Caller,
        command: &'static Command,
        args: &[&[u8]],
    ) -> CommandResult {
        let Some(Err(denial)) = self.get_user(id).map(|user| user.check_request(command, args)) else {
            return Ok(());
        };
        let (reason, object) = match denial {
            Denial::Command => ("command", command.name.as_bytes()),
            Denial::Key(index) => ("key", args[index]),
            Denial::Channel(index) => ("channel", args[index]),
        };
        let username = self.clients[id].get_username().to_vec();
        self.log_denial(id, caller, reason, object, &username);
        let message = match (caller, denial) {
            (Caller::Transaction, Denial::Command) => {
                "no permission to execute the command or subcommand".into()
            }
            (Caller::Transaction, Denial::Key(_)) => "no permission to touch the specified keys".into(),
            (Caller::Transaction, Denial::Channel(_)) => {
                "no permission to access one of the channels used as arguments".into()
            }
            (_, Denial::Command) => format!(
                "User {} has no permissions to run the '{}' command",
                String::from_utf8_lossy(&username),
                command.name
            ),
            _ => format!("No permissions to access a {reason}"),
        };
        let prefix = match caller {
            Caller::Script => "ERR ACL failure in script:",
            Caller::Transaction => {
                "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This command is no longer allowed for the following reason:"
            }
            Caller::Client | Caller::Retry => "NOPERM",
        };
        Err(CommandError::from(format!("{prefix} {message}")))
    }

    pub(crate) fn log_denial(
        &mut self,
        id: ClientId,
        caller: Caller,
        reason: &'static str,
        object: &[u8],
        username: &[u8],
    ) {
        let client = &self.clients[id];
        let context = match caller {
            Caller::Script => "lua",
            _ if caller == Caller::Transaction || client.transaction.is_some() => "multi",
            _ => "toplevel",
        };
        let client_info = commands::describe_client(client, self.clock.now).trim_end().into();
        let entry = LogEntry {
            reason,
            context,
            object: object.into(),
            username: username.into(),
            client_info,
            updated_ms: self.clock.now,
            ..LogEntry::default()
        };
        let max_length = self.config.get_number("acllog-max-len") as usize;
        self.diagnostics.get_or_insert_default().acl_log.add_entry(entry, max_length);
    }
}

impl Context<'_> {
    /// Closes the connections whose user was deleted, or may no longer use one of their subscriptions.
    pub fn close_unauthorized_connections(&mut self) {
        let Some(users) = &self.engine.config.users else { return };
        let is_authorized = |client: &Client| {
            users.get(client.get_username()).is_some_and(|user| {
                let mut topics = client.subscriptions.iter().flat_map(|topics| topics.iter().enumerate());
                topics.all(|(topic, names)| {
                    let is_pattern = topic == Topic::Pattern as usize;
                    names.keys().all(|name| {
                        user.selectors.iter().any(|selector| selector.allows_channel(name, is_pattern))
                    })
                })
            })
        };
        for id in self.engine.clients.filter_ids(|client| !is_authorized(client)) {
            self.close_connection(id);
        }
    }

    /// Closes another connection at once, or the caller's after its reply.
    pub fn close_connection(&mut self, id: ClientId) {
        if id == self.client_id {
            self.client().close_after_reply()
        } else {
            self.engine.abort_connection(id)
        }
    }
}
