//! Publishing and subscribing.

use super::prelude::*;
use crate::deployment::node::Message;
use crate::engine::client::Replies;
use crate::engine::pubsub::Topic::{self, Channel, Pattern, Shard};
use crate::glob;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "subscribe",
        -2,
        DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE | SUBSCRIBER,
        Keys::None,
        |cx, args, out| subscribe(cx, args, Channel, out),
    ),
    Command::new(
        "psubscribe",
        -2,
        DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE | SUBSCRIBER,
        Keys::None,
        |cx, args, out| subscribe(cx, args, Pattern, out),
    ),
    Command::new(
        "ssubscribe",
        -2,
        DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE | SUBSCRIBER,
        Keys::ALL,
        |cx, args, out| subscribe(cx, args, Shard, out),
    ),
    Command::new(
        "unsubscribe",
        -1,
        PUBSUB | NOSCRIPT | LOADING | STALE | SUBSCRIBER,
        Keys::None,
        |cx, args, out| unsubscribe(cx, args, Channel, out),
    ),
    Command::new(
        "punsubscribe",
        -1,
        PUBSUB | NOSCRIPT | LOADING | STALE | SUBSCRIBER,
        Keys::None,
        |cx, args, out| unsubscribe(cx, args, Pattern, out),
    ),
    Command::new(
        "sunsubscribe",
        -1,
        PUBSUB | NOSCRIPT | LOADING | STALE | SUBSCRIBER,
        Keys::ALL,
        |cx, args, out| unsubscribe(cx, args, Shard, out),
    ),
    Command::new("publish", 3, PUBSUB | LOADING | STALE | FAST | MAY_WRITE, Keys::None, |cx, args, out| {
        publish(cx, args, Channel, out)
    }),
    Command::new("spublish", 3, PUBSUB | LOADING | STALE | FAST | MAY_WRITE, Keys::FIRST, |cx, args, out| {
        publish(cx, args, Shard, out)
    }),
    Command::new("pubsub|channels", -2, PUBSUB | LOADING | STALE, Keys::None, |cx, args, out| {
        channels(cx, args, Channel, out)
    }),
    Command::new("pubsub|shardchannels", -2, PUBSUB | LOADING | STALE, Keys::None, |cx, args, out| {
        channels(cx, args, Shard, out)
    }),
    Command::new("pubsub|numsub", -2, PUBSUB | LOADING | STALE, Keys::None, |cx, args, out| {
        numsub(cx, args, Channel, out)
    }),
    Command::new("pubsub|shardnumsub", -2, PUBSUB | LOADING | STALE, Keys::None, |cx, args, out| {
        numsub(cx, args, Shard, out)
    }),
    Command::new("pubsub|numpat", 2, PUBSUB | LOADING | STALE, Keys::None, pubsub_numpat),
    Command::new("pubsub|help", 2, LOADING | STALE, Keys::None, super::help),
];

fn write_confirmation(cx: &mut Context, topic: Topic, name: Option<&[u8]>, out: &mut Reply) {
    let counted: &[Topic] = if topic == Shard { &[Shard] } else { &[Channel, Pattern] };
    let (kind, client) = (cx.command.name, cx.client());
    // A confirmation is a message and not a reply, so CLIENT REPLY does not silence it.
    let out = if matches!(client.replies, Replies::Off | Replies::Skip) { &mut client.out } else { out };
    out.push(3);
    out.bulk(kind);
    out.bulk_or_null(name);
    let own = client.subscriptions.as_ref();
    out.count(own.map_or(0, |own| counted.iter().map(|&topic| own[topic as usize].len()).sum()));
}

fn subscribe(cx: &mut Context, names: &[&[u8]], topic: Topic, out: &mut Reply) -> CommandResult {
    if topic == Shard && !cx.can_block() {
        return Err("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client".into());
    }
    for name in names {
        cx.engine.subscribe(cx.client_id, topic, name);
        write_confirmation(cx, topic, Some(name), out);
    }
    Ok(())
}

fn unsubscribe(cx: &mut Context, names: &[&[u8]], topic: Topic, out: &mut Reply) -> CommandResult {
    let names: Vec<Blob> = match &cx.client().subscriptions {
        Some(own) if names.is_empty() => own[topic as usize].keys().cloned().collect(),
        _ => crate::blob::copy_args(names),
    };
    if names.is_empty() {
        write_confirmation(cx, topic, None, out);
    }
    for name in &names {
        cx.engine.unsubscribe(cx.client_id, topic, name);
        write_confirmation(cx, topic, Some(name), out);
    }
    Ok(())
}

fn publish(cx: &mut Context, args: &[&[u8]], topic: Topic, out: &mut Reply) -> CommandResult {
    out.count(cx.engine.publish(topic, args[0], args[1]));
    if let Some(node) = &mut cx.engine.node {
        node.outbox.push(Message::Published { topic, channel: args[0].into(), payload: args[1].into() });
    }
    Ok(())
}

fn channels(cx: &mut Context, args: &[&[u8]], topic: Topic, out: &mut Reply) -> CommandResult {
    if args.len() > 1 {
        return Err(MISUSED_SUBCOMMAND);
    }
    let names = cx.engine.pubsub.0[topic as usize].keys();
    out.counted_bulks(names.filter(|name| args.first().is_none_or(|pattern| glob::matches(pattern, name))));
    Ok(())
}

fn numsub(cx: &mut Context, names: &[&[u8]], topic: Topic, out: &mut Reply) -> CommandResult {
    out.array(names.len() * 2);
    for name in names {
        out.bulk(name);
        out.count(cx.engine.pubsub.0[topic as usize].get(name).map_or(0, Vec::len));
    }
    Ok(())
}

fn pubsub_numpat(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.count(cx.engine.pubsub.0[Pattern as usize].len());
    Ok(())
}
