//! Statements that both SQLite and PostgreSQL accept. Every value is a bound parameter.

/// Creates the table, given the database's own spelling of a self-numbering column.
pub fn create_table(id_type: &'static str) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS herdless_orders (
            id {id_type} PRIMARY KEY,
            customer TEXT NOT NULL,
            status TEXT NOT NULL,
            cents BIGINT NOT NULL)"
    )
}

/// Appends sample orders, the same on every run. Parameters: how many orders, how many customers.
pub const ADD_SAMPLES: &str = "
    WITH RECURSIVE numbers(n) AS (
        SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
    INSERT INTO herdless_orders (customer, status, cents)
    SELECT 'customer-' || (n % $2),
           CASE WHEN n % 10 = 0 THEN 'open' WHEN n % 10 < 3 THEN 'paid' ELSE 'shipped' END,
           100 + n * 7919 % 49999
    FROM numbers";

/// Parameters: customer, status, cents.
pub const ADD: &str = "INSERT INTO herdless_orders (customer, status, cents) VALUES ($1, $2, $3)";

macro_rules! matching_orders {
    () => {
        "FROM herdless_orders WHERE id > $1 AND cents >= $2
         AND (CAST($3 AS TEXT) IS NULL OR status = $3)
         AND (CAST($4 AS TEXT) IS NULL OR customer = $4)"
    };
}

/// Parameters: the fields of a [`Filter`](crate::Filter), in order.
pub const COUNT: &str = concat!("SELECT COUNT(*) ", matching_orders!());

/// Parameters: those of [`COUNT`], then the limit and the offset.
pub const PAGE: &str = concat!(
    "SELECT id, customer, status, cents ",
    matching_orders!(),
    " ORDER BY id DESC LIMIT $5 OFFSET $6"
);
