//! Designs on a stream's consumer group, in which a master reads entries and forks a child for each.

use super::begin;
use crate::sale::queue::{Entry, StreamGroup};
use crate::sale::schema::*;
use crate::sale::{Order, Sale, pay};
use crate::{Error, Io, Model, Result};

pub const STREAM: StreamGroup = StreamGroup(QUEUE);
const CHILDREN: usize = 3;

/// Adds the consumer group, which exists before the first order.
pub fn with_group(model: Model) -> Model {
    model.redis(&[&"XGROUP", &"CREATE", &QUEUE, &StreamGroup::GROUP, &"$", &"MKSTREAM"])
}

/// The next entry: if `reclaims`, one that has been pending for a minute, and otherwise a new one.
pub async fn next_entry(io: &Io, reclaims: bool) -> Result<Option<Entry>> {
    let take = async || {
        let abandoned = if reclaims { STREAM.reclaim(io, 60_000).await? } else { None };
        if abandoned.is_some() { Ok(abandoned) } else { STREAM.read(io, 2000).await }
    };
    io.summarize(take).await
}

/// Whether a failover has taken the group away.
pub fn is_group_gone(error: &Error) -> bool {
    error.has_code("NOGROUP") || error.has_code("UNBLOCKED")
}

/// Adds the producer and the masters, whose children call `handle`.
pub fn masters(
    model: Model,
    sale: &Sale,
    reclaims: bool,
    handle: impl AsyncFn(&Io, Order, &Entry) -> Result + Clone + Send + Sync + 'static,
) -> Model {
    let master = async move |io: &Io| {
        io.wait_for_children(CHILDREN - 1).await;
        match next_entry(io, reclaims).await {
            Ok(Some(entry)) => {
                begin(io, &entry.data).await?;
                io.fork(&[entry.id, entry.data].join(" ")).await;
            }
            Ok(None) => {}
            Err(error) if is_group_gone(&error) => STREAM.create(io, "$").await?,
            Err(error) => return Err(error),
        }
        if io.stopping().await {
            io.wait_for_children(0).await;
        }
        Ok(())
    };
    let child = async move |io: &Io, message: &str| {
        let (id, data) = message.split_once(' ').unwrap_or_default();
        handle(io, Order::decode(data)?, &Entry { id: id.into(), data: data.into() }).await
    };
    with_group(model)
        .producer(sale, async |io: &Io, order: Order| STREAM.add(io, &order.encode()).await)
        .workers("worker", sale.workers, master)
        .children(CHILDREN, child)
}

async fn pay_and_acknowledge(io: &Io, order: Order, entry: &Entry) -> Result {
    io.summarize(async || pay::ordered_rows(io, order).await.map(drop)).await?;
    STREAM.ack(io, entry).await
}

/// Nothing reclaims, so an entry whose reader died stays pending for ever.
pub fn stream_group(sale: &Sale) -> Model {
    masters(sale.in_database(), sale, false, pay_and_acknowledge)
}

/// Entries are reclaimed, including those that were paid and not yet acknowledged.
pub fn stream_reclaim(sale: &Sale) -> Model {
    masters(sale.in_database(), sale, true, pay_and_acknowledge)
}
