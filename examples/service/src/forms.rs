//! What browsers send, and its checking. Fields arrive as text, since a blank one means "any".

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use herdless_orders::{Filter, NewOrder};
use serde::{Deserialize, Serialize};

const PAGE_SIZE: i64 = 25;
pub const LONGEST_CUSTOMER: usize = 64;

/// The query string of the list page.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListForm {
    pub status: String,
    pub customer: String,
    pub min_cents: String,
    pub page: Option<NonZeroU32>,
}

impl ListForm {
    pub fn filter(&self) -> Result<Filter> {
        let min_cents = unless_blank(&self.min_cents, |text| cents("min_cents", text))?;
        Ok(Filter {
            status: unless_blank(&self.status, str::parse)?,
            customer: unless_blank(&self.customer, customer)?,
            min_cents: min_cents.unwrap_or(0),
            ..Filter::default()
        })
    }

    pub fn page(&self) -> u32 {
        self.page.map_or(1, NonZeroU32::get)
    }

    /// The page's rows, as SQL's `LIMIT` and `OFFSET`.
    pub fn limit_and_offset(&self) -> (i64, i64) {
        (PAGE_SIZE, i64::from(self.page() - 1) * PAGE_SIZE)
    }

    /// The address of another page of the same list.
    pub fn link_to(&self, page: u32) -> String {
        let form = Self { page: NonZeroU32::new(page), ..self.clone() };
        let query = serde_urlencoded::to_string(form).expect("text and numbers always encode");
        format!("/?{query}")
    }
}

/// How many pages a list has; an empty list has one.
pub fn page_count(total: i64) -> u32 {
    u32::try_from((total - 1).max(0) / PAGE_SIZE + 1).unwrap_or(u32::MAX)
}

/// The body of a request to add an order.
#[derive(Deserialize)]
pub struct OrderForm {
    customer: String,
    status: String,
    cents: String,
}

impl OrderForm {
    pub fn order(&self) -> Result<NewOrder> {
        Ok(NewOrder {
            customer: customer(self.customer.trim())?,
            status: self.status.parse()?,
            cents: cents("cents", self.cents.trim())?,
        })
    }
}

fn unless_blank<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    let filled = Some(text.trim()).filter(|text| !text.is_empty());
    filled.map(parse).transpose()
}

fn customer(name: &str) -> Result<String> {
    ensure!(
        (1..=LONGEST_CUSTOMER).contains(&name.chars().count()) && !name.contains(char::is_control),
        "customer must be 1 to {LONGEST_CUSTOMER} printable characters"
    );
    Ok(name.to_owned())
}

fn cents(field: &str, text: &str) -> Result<i64> {
    let cents = text.parse().ok().filter(|cents| *cents >= 0);
    cents.with_context(|| format!("{field} must be a whole number, 0 or more, not {text:?}"))
}
