//! The orders in PostgreSQL.

use std::time::Duration;

use anyhow::{Context, Result};
use deadpool_postgres::tokio_postgres::types::ToSql;
use deadpool_postgres::tokio_postgres::{NoTls, Row};
use deadpool_postgres::{Manager, Pool, Runtime};
use herdless_orders::{Filter, NewOrder, Order, SAMPLE_CUSTOMERS, Status, sql};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

type Parameter<'a> = &'a (dyn ToSql + Sync);

#[derive(Clone)]
pub struct Postgres(Pool);

impl Postgres {
    /// Connects, and fills the table with sample orders unless it has rows.
    pub async fn open(url: &str, orders: u32, connections: usize) -> Result<Self> {
        let config =
            url.parse().context("--database-url must look like postgres://user@host/database")?;
        let pool = Pool::builder(Manager::new(config, NoTls))
            .max_size(connections)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .wait_timeout(Some(CONNECT_TIMEOUT))
            .build()?;
        let db = Self(pool);
        db.query(&sql::create_table("BIGSERIAL"), &[])
            .await
            .context("cannot create the table herdless_orders in PostgreSQL")?;
        if db.page(&Filter::default(), 1, 0).await?.is_empty() {
            let (orders, customers) = (i64::from(orders), i64::from(SAMPLE_CUSTOMERS));
            db.query(sql::ADD_SAMPLES, &[&orders, &customers]).await?;
            db.query("ANALYZE herdless_orders", &[]).await?;
        }
        Ok(db)
    }

    pub async fn count(&self, filter: &Filter) -> Result<i64> {
        let rows = self.query_matching(sql::COUNT, filter, &[]).await?;
        Ok(rows.first().context("COUNT gave no row")?.try_get(0)?)
    }

    pub async fn page(&self, filter: &Filter, limit: i64, offset: i64) -> Result<Vec<Order>> {
        let range: [Parameter; 2] = [&limit, &offset];
        let rows = self.query_matching(sql::PAGE, filter, &range).await?;
        let order = |row: &Row| {
            Ok(Order {
                id: row.try_get("id")?,
                customer: row.try_get("customer")?,
                status: row.try_get("status")?,
                cents: row.try_get("cents")?,
            })
        };
        rows.iter().map(order).collect()
    }

    pub async fn add(&self, order: NewOrder) -> Result<()> {
        let status = order.status.name();
        self.query(sql::ADD, &[&order.customer, &status, &order.cents]).await?;
        Ok(())
    }

    async fn query_matching(
        &self,
        sql: &str,
        filter: &Filter,
        more: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        let status = filter.status.map(Status::name);
        let matching: [Parameter; 4] =
            [&filter.after_id, &filter.min_cents, &status, &filter.customer];
        self.query(sql, &[&matching, more].concat()).await
    }

    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let client = self.0.get().await?;
        let statement = client.prepare_cached(sql).await?;
        Ok(client.query(&statement, parameters).await?)
    }
}
