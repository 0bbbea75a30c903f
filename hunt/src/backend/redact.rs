//! Recognises text that may hold a credential, so that stories and traces leave it out.

use std::sync::LazyLock;

use regex_lite::Regex;

/// What a story shows in place of a credential.
pub const PLACEHOLDER: &str = "***";

const CREDENTIAL_WORDS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "identified",
    "credential",
    "crypt",
    "api_key",
    "apikey",
    "api-key",
    "api_token",
    "access_token",
    "auth_token",
    "refresh_token",
    "remember_token",
    "private_key",
    "authentication_string",
];

static URL_WITH_PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(://[^/\s:]*:)[^\s@]+@").expect("the pattern is valid"));

/// Whether `text` names a credential, as a column or a keyword does, or has a URL with a password.
pub fn mentions_credential(text: &str) -> bool {
    let lowercase = text.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| lowercase.contains(word))
        || (text.contains("://") && URL_WITH_PASSWORD.is_match(text))
}

/// Replaces the password of each URL in `text`.
pub fn redact_urls(text: &str) -> String {
    if !text.contains("://") {
        return text.to_owned();
    }
    URL_WITH_PASSWORD.replace_all(text, format!("${{1}}{PLACEHOLDER}@")).into_owned()
}
