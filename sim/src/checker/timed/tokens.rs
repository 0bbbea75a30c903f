//! Tokens in a proof. A process gets the first of its tokens that nothing holds, so that states can repeat.

use crate::runtime::{Error, Payload, Response, Value};
use crate::search::Rng;
use crate::world::{ProcessId, format_token};

const TOKEN_LENGTH: usize = 12;
const TOKEN_BITS: u64 = (1 << (4 * TOKEN_LENGTH)) - 1;

/// The tokens that have been issued, and their complements. Complementing two tokens reverses their order.
#[derive(Default)]
pub(super) struct TokenTable(foldhash::HashSet<u64>);

/// The inverse of [`format_token`].
fn parse_token(text: &[u8]) -> Option<u64> {
    text.iter().rev().try_fold(0, |bits, &digit| Some(bits << 4 | u64::from(char::from(digit).to_digit(16)?)))
}

impl TokenTable {
    pub fn issue_token(&mut self, process: ProcessId, mask: u64, used_tokens: &[u64]) -> String {
        let mut rng = Rng::new(process.0 as u64);
        let mut candidates = std::iter::repeat_with(|| (rng.next_u64() ^ mask) & TOKEN_BITS);
        let token =
            candidates.find(|token| !used_tokens.contains(token)).expect("the candidates are endless");
        self.0.extend([token, token ^ TOKEN_BITS]);
        format_token(token)
    }

    fn find_at(&self, bytes: &[u8], index: usize) -> Option<u64> {
        parse_token(bytes.get(index..index + TOKEN_LENGTH)?).filter(|token| self.0.contains(token))
    }

    pub fn find_tokens(&self, bytes: &[u8]) -> Vec<u64> {
        let length = if self.0.is_empty() { 0 } else { bytes.len() };
        (0..length).filter_map(|index| self.find_at(bytes, index)).collect()
    }

    fn complement_bytes(&self, bytes: &mut [u8]) {
        for index in 0..bytes.len() {
            if let Some(token) = self.find_at(bytes, index) {
                bytes[index..index + TOKEN_LENGTH]
                    .copy_from_slice(format_token(token ^ TOKEN_BITS).as_bytes());
            }
        }
    }

    pub fn complement_text(&self, text: &mut String) {
        let mut bytes = std::mem::take(text).into_bytes();
        self.complement_bytes(&mut bytes);
        *text = String::from_utf8(bytes).expect("only ASCII digits were replaced");
    }

    pub fn complement_payload(&self, payload: &mut Payload) {
        match payload {
            Payload::Command(command) => self.complement_bytes(command.bytes_mut()),
            Payload::Text(text) => self.complement_text(text),
            Payload::None | Payload::Statement(_) => {}
        }
    }

    pub fn complement_response(&self, response: &mut Response) {
        match response {
            Response::Text(text) | Response::Failed(Error::Redis(text)) => self.complement_text(text),
            Response::Redis(value) => self.complement_value(value),
            _ => {}
        }
    }

    fn complement_value(&self, value: &mut Value) {
        match value {
            Value::Bulk(bytes) => self.complement_bytes(bytes),
            Value::Array(items) => items.iter_mut().for_each(|item| self.complement_value(item)),
            Value::Map(pairs) => {
                pairs
                    .iter_mut()
                    .flat_map(|(key, value)| [key, value])
                    .for_each(|item| self.complement_value(item));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_reused_only_if_nothing_holds_it_and_complements_reverse_the_order() {
        let mut table = TokenTable::default();
        let first = table.issue_token(ProcessId(0), 0, &[]);
        assert_eq!(table.issue_token(ProcessId(0), 0, &[]), first);
        let used_tokens = table.find_tokens(format!("lock:{first}!").as_bytes());
        let second = table.issue_token(ProcessId(0), 0, &used_tokens);
        assert_ne!(first, second);

        let mut complements = [first.clone(), second.clone()];
        complements.iter_mut().for_each(|token| table.complement_text(token));
        assert_eq!(complements[0] > complements[1], first < second);
        assert_eq!(complements[0], table.issue_token(ProcessId(0), u64::MAX, &[]));
    }
}
