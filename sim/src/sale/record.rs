//! The world's record of a sale, and the six findings. It reads committed writes, and knows no design.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::metrics::Meter;
use super::queue::DEAD_LETTERS;
use super::schema::*;
use super::{Order, Sale};
use crate::search::RunStatistics;
use crate::sql::Change;
use crate::{Event, Referee, Scene, Violation};

#[derive(Clone, Copy, Default, Hash)]
struct Account {
    balance: i64,
    /// What it has received, and what it has paid for that.
    goods: i64,
    debited: i64,
}

#[derive(Clone, Copy, Default, Hash)]
struct Progress {
    accepted: bool,
    settled: bool,
    /// Debits less refunds.
    charges: i32,
    units: i32,
}

#[derive(Clone)]
pub struct Record {
    orders: Arc<[Order]>,
    in_redis: bool,
    opening_stock: i64,
    accounts: Vec<Account>,
    /// For each seller, the units in the books and the units sold. A failover can make them disagree.
    stock: Vec<(i64, i64)>,
    progress: Vec<Progress>,
    /// These follow from the rest: how much the balances have shrunk in all, how many users have more goods
    /// than debits, and how many accepted orders have no outcome.
    missing: i64,
    underpaid: usize,
    pending: usize,
    meter: Meter,
}

impl Hash for Record {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.accounts, &self.stock, &self.progress).hash(hasher);
    }
}

impl Record {
    pub fn new(sale: &Sale, in_redis: bool) -> Self {
        Self {
            orders: sale.orders.iter().map(|&(order, _)| order).collect(),
            in_redis,
            opening_stock: sale.stock,
            accounts: sale
                .balances
                .iter()
                .map(|&balance| Account { balance, ..Account::default() })
                .collect(),
            stock: sale.sellers().map(|_| (sale.stock, 0)).collect(),
            progress: vec![Progress::default(); sale.orders.len()],
            missing: 0,
            underpaid: 0,
            pending: 0,
            meter: Meter::new(sale.orders.len()),
        }
    }

    fn order(&self, id: i64) -> Option<Order> {
        self.orders.get((id as usize).wrapping_sub(1)).copied()
    }

    fn progress(&mut self, order: Order) -> &mut Progress {
        &mut self.progress[order.id as usize - 1]
    }

    fn change_account(&mut self, account: i64, change: impl FnOnce(&mut Account)) {
        let account = &mut self.accounts[account as usize];
        let before = *account;
        change(account);
        self.missing += before.balance - account.balance;
        self.underpaid += usize::from(account.goods > account.debited);
        self.underpaid -= usize::from(before.goods > before.debited);
    }

    fn write_balance(&mut self, order: Option<Order>, account: i64, balance: i64, scene: &mut Scene) {
        let debit = self.accounts[account as usize].balance - balance;
        let order = order.filter(|order| order.buyer == account);
        self.change_account(account, |account| {
            account.balance = balance;
            account.debited += order.map_or(0, |_| debit);
        });
        if balance < 0 {
            scene.violated("double-spend", || format!("user {account} has a balance of {}", money(balance)));
        }
        if let Some(order) = order {
            self.progress(order).charges += debit.signum() as i32;
            if self.progress(order).charges > 1 {
                scene.violated("duplicate-charge", || format!("order {} was debited twice", order.id));
            }
        }
    }

    fn write_stock(&mut self, order: Order, units: i64, scene: &mut Scene) {
        let (booked, sold) = &mut self.stock[order.seller as usize];
        let taken = std::mem::replace(booked, units) - units;
        if taken == 0 {
            return;
        }
        *sold += taken;
        if *sold > self.opening_stock {
            scene.violated("oversell", || {
                format!("{sold} units were sold, of {} in stock", self.opening_stock)
            });
        }
        self.change_account(order.buyer, |account| account.goods += taken * order.price);
        self.progress(order).units += taken as i32;
        if self.progress(order).units > 1 {
            scene.violated("duplicate-charge", || format!("order {} took stock twice", order.id));
        }
        self.settle(order, "paid", scene);
        scene.mark_reached(SOME_ORDER_IS_PAID);
    }

    fn settle(&mut self, order: Order, outcome: &'static str, scene: &mut Scene) {
        let Progress { accepted, settled, .. } = *self.progress(order);
        if settled {
            return;
        }
        self.progress(order).settled = true;
        self.pending -= usize::from(accepted);
        self.meter.settled(order.id, outcome, accepted, scene.elapsed_for_statistics());
        scene.progress();
        let (balance, units) =
            (self.accounts[order.buyer as usize].balance, self.stock[order.seller as usize].0);
        if outcome != "paid" && balance >= order.price && units > 0 {
            let (Order { id, buyer, price, .. }, balance) = (order, money(balance));
            let why = || {
                format!(
                    "user {buyer} had {balance} for a price of {}, and the stock was {units}",
                    money(price)
                )
            };
            scene.violated("failed-order", || format!("order {id} was {outcome} although {}", why()));
        }
    }

    fn commit(&mut self, order: Option<Order>, change: &Change, scene: &mut Scene) {
        let Some(row) = change.new else { return };
        match order {
            _ if change.table.is(&ACCOUNTS) => self.write_balance(order, change.id, row[BALANCE], scene),
            Some(order) if change.table.is(&STOCK) => self.write_stock(order, row[UNITS], scene),
            Some(order) if row[STATUS] == REFUSED => self.settle(order, "refused", scene),
            _ => {}
        }
    }

    /// A script's writes are not listed, so the places that this order can change are read.
    fn read_redis(&mut self, order: Order, scene: &mut Scene) {
        for account in [order.buyer, order.seller] {
            self.write_balance(Some(order), account, field(scene, BALANCES_KEY, account), scene);
        }
        self.write_stock(order, field(scene, STOCK_KEY, order.seller), scene);
        if field(scene, OUTCOMES_KEY, order.id) == REFUSED {
            self.settle(order, "refused", scene);
        }
    }

    /// The books go back, and with them the debits. Goods that were handed over stay so.
    fn rewind(&mut self, scene: &mut Scene) {
        for id in 0..self.accounts.len() as i64 {
            let balance = field(scene, BALANCES_KEY, id);
            self.change_account(id, |account| {
                account.debited -= (balance - account.balance).clamp(0, account.debited.max(0));
                account.balance = balance;
            });
        }
        for (seller, (booked, _)) in (0..).zip(&mut self.stock) {
            *booked = field(scene, STOCK_KEY, seller);
        }
    }

    fn audit(&self, scene: &mut Scene) {
        if self.underpaid > 0 {
            scene.violated("double-spend", || {
                let user =
                    self.accounts.iter().position(|account| account.goods > account.debited).unwrap_or(0);
                let Account { goods, debited, .. } = self.accounts[user];
                format!("user {user} received {} of goods for {} debited", money(goods), money(debited))
            });
        }
        if self.missing > 0 {
            scene.violated("money-lost", || {
                format!("{} left the accounts and reached none", money(self.missing))
            });
        }
    }
}

impl Referee for Record {
    fn observe(&mut self, event: Event, scene: &mut Scene) {
        let of_job = |job: Option<u64>| self.order(job? as i64);
        match event {
            Event::JobBegan(id) => self.meter.began(id as i64, self.progress[id as usize - 1].settled),
            Event::JobEnded(id) => self.meter.ended(id as i64),
            Event::Note(name, id) => match self.order(id) {
                Some(order) if name == REFUSED_NOTE => self.settle(order, "refused", scene),
                Some(order) if name == ACCEPTED_NOTE => {
                    self.progress(order).accepted = true;
                    self.pending += usize::from(!self.progress(order).settled);
                    self.meter.accepted(id, self.pending, scene.elapsed_for_statistics());
                }
                _ => {}
            },
            Event::Committed { job, changes } => {
                let order = of_job(job);
                changes.iter().for_each(|change| self.commit(order, change, scene));
            }
            Event::Wrote { job, command } => match (of_job(job), command) {
                (Some(order), [_, key, _]) if key.ends_with(DEAD_LETTERS.as_bytes()) => {
                    self.settle(order, "dead-lettered", scene);
                }
                (Some(order), _) if self.in_redis => self.read_redis(order, scene),
                _ => {}
            },
            Event::Failover if self.in_redis => self.rewind(scene),
            Event::Failover | Event::Expired => {}
            Event::Rest => self.audit(scene),
        }
    }

    fn has_pending_work(&self) -> bool {
        self.pending > 0
    }

    fn get_liveness_violation(&self) -> Violation {
        let first = self.progress.iter().position(|order| order.accepted && !order.settled).unwrap_or(0) + 1;
        let others = if self.pending > 1 {
            format!(", and neither have {} more", self.pending - 1)
        } else {
            String::new()
        };
        Violation {
            kind: "lost-order",
            detail: format!("order {first} was accepted and has no outcome{others}"),
        }
    }

    fn gauges(&self) -> Vec<(String, i64)> {
        const MAX_GAUGES: usize = 5;
        let shop_sells = self.stock.len() == 1;
        let name = |id| if id == 0 { "shop".to_owned() } else { format!("user {id}") };
        let balances = self.accounts.iter().enumerate().skip(usize::from(!shop_sells)).take(MAX_GAUGES);
        let stock = shop_sells.then(|| ("stock".to_owned(), self.stock[0].0));
        balances.map(|(id, account)| (name(id), account.balance)).chain(stock).collect()
    }

    fn measure(&self, statistics: &mut RunStatistics) {
        self.meter.add_to(statistics);
    }
}

fn field(scene: &mut Scene, key: &str, id: i64) -> i64 {
    scene.redis(&[&"HGET", &key, &id]).as_int().unwrap_or(0)
}

/// An amount with commas, such as `120,000`.
fn money(amount: i64) -> String {
    match amount {
        ..0 => format!("-{}", money(-amount)),
        0..1000 => amount.to_string(),
        _ => format!("{},{:03}", money(amount / 1000), amount % 1000),
    }
}
