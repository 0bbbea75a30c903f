//! SORT.

use super::prelude::*;
use crate::acl::Selector;
use crate::db::Db;
use crate::float;
use crate::types::{Edit, Hash, List, View, ZSet};

pub const COMMANDS: &[Command] = &[
    Command::new("sort", -2, WRITE | DENYOOM, Keys::Sort, sort),
    Command::new("sort_ro", -2, READONLY, Keys::Sort, sort),
];

#[derive(Default)]
struct Order<'a> {
    descending: bool,
    alpha: bool,
    limit: Option<(i64, i64)>,
    store: Option<&'a [u8]>,
    by: Option<&'a [u8]>,
    /// A BY pattern with no star leaves the items as they are.
    unsorted: bool,
    get: Vec<&'a [u8]>,
}

fn parse_order<'a>(cx: &Context, key: &[u8], args: &'a [&'a [u8]]) -> CommandResult<Order<'a>> {
    let (mut options, mut order) = (Options(args), Order::default());
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"asc" => order.descending = false,
            b"desc" => order.descending = true,
            b"alpha" => order.alpha = true,
            b"limit" => {
                let (offset, count) = (options.value()?, options.value()?);
                order.limit = Some((parse::int(offset)?, parse::int(count)?));
            }
            b"store" if cx.command.has(WRITE) => order.store = Some(options.value()?),
            b"by" => {
                let pattern = *order.by.insert(options.value()?);
                if until_nul(pattern).contains(&b'*') {
                    cx.check_sort_pattern("BY", key, pattern)?;
                } else {
                    order.unsorted = true;
                }
            }
            b"get" => {
                let pattern = options.value()?;
                if until_nul(pattern) != b"#" {
                    cx.check_sort_pattern("GET", key, pattern)?;
                }
                order.get.push(pattern);
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok(order)
}

/// Reads the keys that patterns name, and notes them for the statistics and the `keymiss` event.
struct Lookups<'a> {
    db: &'a Db,
    hits: u64,
    misses: Vec<Vec<u8>>,
}

impl<'a> Lookups<'a> {
    fn get<T: View + ?Sized>(&mut self, key: Vec<u8>) -> Option<&'a T> {
        let object = self.db.get(&key);
        if object.is_some() {
            self.hits += 1
        } else {
            self.misses.push(key)
        }
        T::view(object?)
    }

    /// The value that a pattern such as `weight_*` or `user:*->age` names for an item.
    fn value(&mut self, pattern: &[u8], item: &'a [u8]) -> Option<&'a [u8]> {
        if pattern == b"#" {
            return Some(item);
        }
        let (prefix, rest) = pattern.split_at(memchr::memchr(b'*', until_nul(pattern))?);
        match memchr::memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => {
                let hash = self.get::<Hash>([prefix, item, &rest[1..arrow]].concat())?;
                hash.fields().get(&rest[arrow + 2..]).map(|value| &**value)
            }
            None => self.get([prefix, item, &rest[1..]].concat()),
        }
    }
}

fn sort_items<'a>(lookups: &mut Lookups<'a>, items: &mut [&'a [u8]], order: &Order) -> CommandResult {
    let mut weight = |item| order.by.map_or(Some(item), |pattern| lookups.value(pattern, item));
    let direct = |ordering: std::cmp::Ordering| if order.descending { ordering.reverse() } else { ordering };
    let mut weighted: Vec<_> = items.iter().map(|&item| (weight(item), item)).collect();
    if order.alpha {
        // Unless it stores the result, Redis compares C strings.
        if order.store.is_none() {
            weighted.iter_mut().for_each(|(weight, _)| *weight = weight.map(until_nul));
        }
        weighted.sort_by(|a, b| direct(a.0.cmp(&b.0)));
        items.iter_mut().zip(weighted).for_each(|(slot, (_, item))| *slot = item);
        return Ok(());
    }
    let score = |text: &[u8]| match float::parse_double(text) {
        // Adding zero turns -0 into 0.
        Some(score) => Ok(score + 0.0),
        None => Err(CommandError::new("ERR One or more scores can't be converted into double")),
    };
    let scored = weighted.into_iter().map(|(weight, item)| Ok((weight.map_or(Ok(0.0), score)?, item)));
    let mut scored = scored.collect::<CommandResult<Vec<(f64, _)>>>()?;
    scored.sort_unstable_by(|a, b| direct(a.0.total_cmp(&b.0).then_with(|| a.1.cmp(b.1))));
    items.iter_mut().zip(scored).for_each(|(slot, (_, item))| *slot = item);
    Ok(())
}

/// The values to reply with or to store.
fn select<'a>(
    lookups: &mut Lookups<'a>,
    key: &[u8],
    mut order: Order,
    in_script: bool,
) -> CommandResult<Vec<Option<&'a [u8]>>> {
    let object = lookups.db.get(key);
    let mut items: Vec<&[u8]> = match object {
        None => Vec::new(),
        Some(Object::List(list)) => list.iter().map(|item| &**item).collect(),
        Some(Object::Set(set)) => set.members().keys().map(|item| &**item).collect(),
        Some(Object::ZSet(zset)) => {
            let mut members = Vec::with_capacity(zset.len());
            zset.for_each(0..zset.len(), false, |member, _| members.push(member));
            members
        }
        Some(_) => return Err(WRONG_TYPE),
    };
    let is_set = object.is_some_and(|object| object.kind() == Kind::Set);
    if order.unsorted && is_set && (order.store.is_some() || in_script) {
        // What is stored, or seen by a script, must not depend on a set's internal order.
        (order.unsorted, order.alpha, order.by) = (false, true, None);
    }
    if !order.unsorted {
        sort_items(lookups, &mut items, &order)?;
    } else if order.descending && !is_set {
        items.reverse();
    }
    let (offset, count) = order.limit.unwrap_or((0, -1));
    let window = items.iter().skip(offset.max(0) as usize).take(usize::try_from(count).unwrap_or(usize::MAX));
    let patterns: &[&[u8]] = if order.get.is_empty() { &[b"#"] } else { &order.get };
    let projections = window.flat_map(|item| patterns.iter().map(move |pattern| (pattern, item)));
    Ok(projections.map(|(pattern, item)| lookups.value(pattern, item)).collect())
}

fn sort(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let order = parse_order(cx, args[0], &args[1..])?;
    let selectors = cx.engine.get_user(cx.client_id).map(|user| &user.selectors);
    if selectors.is_some_and(|selectors| !selectors.iter().any(Selector::can_read_all_keys))
        && let Some(option) =
            order.by.filter(|_| !order.unsorted).map(|_| "BY").or(order.get.first().map(|_| "GET"))
    {
        return Err(format!("ERR {option} option of SORT denied due to insufficient ACL permissions.").into());
    }
    let is_observer = cx.engine.is_observer;
    if let Some(object) = cx.lookup_for_read(args[0]).map(|index| cx.get_object_mut(index))
        && ZSet::view(object).is_some_and(ZSet::is_compact)
        && !is_observer
    {
        ZSet::edit(object).map(ZSet::convert_to_skiplist);
    }
    let (store, mut lookups) = (order.store, Lookups { db: cx.keyspace(), hits: 0, misses: Vec::new() });
    let values = select(&mut lookups, args[0], order, cx.caller == crate::engine::Caller::Script);
    let stored = values.map(|values| {
        if store.is_some() {
            out.count(values.len());
            return values.into_iter().map(|value| value.unwrap_or_default().into()).collect();
        }
        out.array(values.len());
        values.into_iter().for_each(|value| out.bulk_or_null(value));
        List::new()
    });
    let Lookups { hits, misses, .. } = lookups;
    cx.engine.stats.hits += hits;
    misses.iter().for_each(|key| _ = cx.lookup_for_read(key));
    stored.map(|list| store.map_or((), |key| cx.store(key, list.wrap(), Class::List, "sortstore")))
}
