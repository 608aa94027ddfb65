//! The list page. maud escapes everything that is spliced into it.

use herdless_orders::{Order, Status};
use maud::{DOCTYPE, Markup, html};

use crate::forms::{LONGEST_CUSTOMER, ListForm, page_count};
use crate::totals::Total;

const STYLE: &str = "
    body { font-family: sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem }
    table { width: 100%; border-collapse: collapse; margin: 1rem 0 }
    th, td { text-align: left; padding: 0.2rem 0.5rem; border-bottom: 1px solid #ddd }
    th:last-child, td:last-child { text-align: right }
    form, nav { display: flex; flex-wrap: wrap; gap: 0.75rem; align-items: center }
    input { width: 7rem }";

/// `rows` is `None` when the database could not give them.
pub fn list(form: &ListForm, total: &Total, rows: Option<&[Order]>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "Orders" }
                style { (STYLE) }
            }
            body {
                h1 { "Orders" }
                (filters(form))
                p {
                    strong { (total.value()) " matching" }
                    (format!(", counted {:.1?} ago in {:.1?}", total.age(), total.load_time()))
                    @if total.is_stale() { ". This total is out of date." }
                }
                @match rows {
                    Some(rows) => (table(rows)),
                    None => p { "The database is not answering, so the rows cannot be shown." },
                }
                (pager(form, page_count(*total.value())))
                h2 { "Add an order" }
                (new_order())
            }
        }
    }
}

fn filters(form: &ListForm) -> Markup {
    html! {
        form action="/" {
            label {
                "Status "
                select name="status" { option value="" { "any" } (statuses(&form.status)) }
            }
            label {
                "Customer "
                input name="customer" value=(form.customer) maxlength=(LONGEST_CUSTOMER);
            }
            label {
                "Cents, at least "
                input name="min_cents" type="number" min="0" value=(form.min_cents);
            }
            button { "Filter" }
        }
    }
}

fn table(rows: &[Order]) -> Markup {
    html! {
        table {
            tr { th { "Order" } th { "Customer" } th { "Status" } th { "Cents" } }
            @for row in rows {
                tr { td { (row.id) } td { (row.customer) } td { (row.status) } td { (row.cents) } }
            }
        }
    }
}

fn pager(form: &ListForm, pages: u32) -> Markup {
    let page = form.page();
    html! {
        nav {
            @if page > 1 { a href=(form.link_to(pages.min(page - 1))) { "Previous" } }
            span { "Page " (page) " of " (pages) }
            @if page < pages { a href=(form.link_to(page + 1)) { "Next" } }
        }
    }
}

fn new_order() -> Markup {
    html! {
        form action="/orders" method="post" {
            label { "Status " select name="status" { (statuses("")) } }
            label { "Customer " input name="customer" maxlength=(LONGEST_CUSTOMER) required; }
            label { "Cents " input name="cents" type="number" min="0" required; }
            button { "Add" }
        }
    }
}

fn statuses(chosen: &str) -> Markup {
    html! {
        @for name in Status::ALL.map(Status::name) {
            option selected[name == chosen] { (name) }
        }
    }
}
