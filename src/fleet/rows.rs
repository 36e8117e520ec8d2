//! Reads some columns of some captures.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use crate::error::Result;
use crate::lake::{Cell, Snapshot, Table};

/// A cell that is read as the type its column has. NULL is `None`.
pub struct Field(pub Cell<'static>);

impl Field {
    pub fn text(&self) -> Option<&str> {
        if let Cell::Text(text) = &self.0 { Some(text) } else { None }
    }

    /// For a column that is never NULL.
    pub fn name(&self) -> &str {
        self.text().unwrap_or_default()
    }

    pub fn owned(&self) -> Option<String> {
        self.text().map(str::to_owned)
    }

    pub fn int(&self) -> Option<i64> {
        match self.0 {
            Cell::Int(number) => number.try_into().ok(),
            Cell::Time(micros) => Some(micros),
            _ => None,
        }
    }

    /// As a term of a sum, to which NULL adds nothing.
    pub fn amount(&self) -> i128 {
        self.int().unwrap_or(0).into()
    }

    pub fn is_true(&self) -> bool {
        self.0 == Cell::Bool(true)
    }
}

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub snapshot: &'a Snapshot,
    pub captures: &'a BTreeSet<String>,
}

impl Rows<'_> {
    pub fn each<const N: usize>(
        self,
        table: &'static str,
        columns: [&str; N],
        mut visit: impl FnMut([Field; N]),
    ) -> Result<()> {
        self.snapshot.read_rows(Table::named(table), Some(self.captures), &columns, |cell| {
            visit(std::array::from_fn(|column| Field(cell(column))));
            Ok(ControlFlow::Continue(()))
        })
    }

    /// The captures whose pipeline left the table out.
    pub fn lacking(&self, table: &str) -> impl Iterator<Item = &String> {
        let has = move |id: &String| self.snapshot.manifest.captures[id].tables.contains_key(table);
        self.captures.iter().filter(move |id| !has(id))
    }
}

/// The value under a text key, which is copied only when it is new.
pub fn slot<'a, T: Default>(map: &'a mut hashbrown::HashMap<String, T>, key: &str) -> &'a mut T {
    map.entry_ref(key).or_default()
}
