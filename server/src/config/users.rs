//! The ACL users in a configuration.

use std::sync::Arc;

use super::Config;
use crate::acl::{DEFAULT_USER, User, Users};
use crate::error::CommandResult;

impl Config {
    pub fn get_users(&self) -> Arc<Users> {
        let default_only =
            || Arc::new([(DEFAULT_USER.into(), User::new_default(self.password.as_deref()))].into());
        self.users.clone().unwrap_or_else(default_only)
    }

    /// Creates or changes a user. After an error nothing has changed.
    pub fn set_user(&mut self, name: &[u8], rules: &[&[u8]]) -> CommandResult {
        if name.iter().any(|&byte| byte == 0 || byte.is_ascii_whitespace()) {
            return Err("ERR Usernames can't contain spaces or null characters".into());
        }
        let allows_all_channels = self.text("acl-pubsub-default") == "allchannels";
        let mut user = self.get_users().get(name).cloned().unwrap_or_else(|| User::new(allows_all_channels));
        user.apply_rules(rules, allows_all_channels)?;
        self.users = Some(self.get_users());
        self.edit_users(|users| _ = users.insert(name.into(), user));
        Ok(())
    }

    /// Returns whether the user existed.
    pub fn remove_user(&mut self, name: &[u8]) -> bool {
        let mut existed = false;
        self.edit_users(|users| existed = users.remove(name).is_some());
        existed
    }

    /// `requirepass`.
    pub(super) fn set_default_password(&mut self, password: Option<&[u8]>) {
        self.password = password.map(Into::into);
        self.requires_authentication = password.is_some();
        self.edit_users(|users| {
            users.get_mut(DEFAULT_USER).into_iter().for_each(|user| user.set_only_password(password))
        });
    }

    fn edit_users(&mut self, edit: impl FnOnce(&mut Users)) {
        if let Some(users) = &mut self.users {
            edit(Arc::make_mut(users));
            self.requires_authentication =
                !users[DEFAULT_USER].is_enabled || !users[DEFAULT_USER].accepts_any_password;
        }
        self.update_derived_flags();
    }

    pub fn accepts_credentials(&self, username: &[u8], password: &[u8]) -> bool {
        match &self.users {
            Some(users) => users.get(username).is_some_and(|user| user.accepts_password(password)),
            // Digests are compared so that the time taken reveals nothing about the password.
            None => {
                let digest = |text: &[u8]| sha1_smol::Sha1::from(text).digest();
                username == DEFAULT_USER
                    && self.password.as_ref().is_none_or(|expected| digest(expected) == digest(password))
            }
        }
    }
}
