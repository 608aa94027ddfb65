//! The orders, in whichever database was chosen.

use anyhow::Result;
use herdless_orders::{Filter, NewOrder, Order, Sqlite};

use crate::postgres::Postgres;

pub const CONNECTIONS: usize = 8;

#[derive(Clone)]
pub enum Database {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

impl Database {
    pub async fn open(postgres_url: Option<&str>, orders: u32) -> Result<Self> {
        Ok(match postgres_url {
            None => Self::Sqlite(Sqlite::create(orders, CONNECTIONS).await?),
            Some(url) => Self::Postgres(Postgres::open(url, orders, CONNECTIONS).await?),
        })
    }

    pub async fn count(&self, filter: &Filter) -> Result<i64> {
        match self {
            Self::Sqlite(db) => db.count(filter).await,
            Self::Postgres(db) => db.count(filter).await,
        }
    }

    pub async fn page(&self, filter: &Filter, limit: i64, offset: i64) -> Result<Vec<Order>> {
        match self {
            Self::Sqlite(db) => db.page(filter, limit, offset).await,
            Self::Postgres(db) => db.page(filter, limit, offset).await,
        }
    }

    pub async fn add(&self, order: NewOrder) -> Result<()> {
        match self {
            Self::Sqlite(db) => db.add(order).await,
            Self::Postgres(db) => db.add(order).await,
        }
    }
}

/// Whether a statement failed for want of a connection, and so certainly changed nothing.
pub fn was_never_sent(error: &anyhow::Error) -> bool {
    error.is::<deadpool_postgres::PoolError>()
}
