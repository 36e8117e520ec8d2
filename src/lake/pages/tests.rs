//! What is encoded here, the parquet crate's own reader has to decode.

use std::ops::ControlFlow;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::lake::reader::{OpenFile, visit_rows};
use crate::lake::{Cell, ColumnType, Staging, Table, TableWriter};
use crate::xspace::Data;

/// Runs of every length, of numbers of every width.
fn any_column() -> impl Strategy<Value = Vec<Option<i64>>> {
    let number = (any::<i64>(), 0..64).prop_map(|(bits, shift)| bits >> shift);
    let value = prop_oneof![4 => number.prop_map(Some), 1 => prop::sample::select(&[None, None, Some(i64::MIN), Some(i64::MAX)][..])];
    let runs = prop::collection::vec((value, prop_oneof![4 => Just(1), 1 => 1..150_usize]), 1..120);
    runs.prop_map(|runs| runs.into_iter().flat_map(|(value, count)| std::iter::repeat_n(value, count)).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::with_cases(24) })]

    #[test]
    fn rows_come_back_as_they_were_written(numbers in any_column(), name in prop::sample::select(&["input_pipeline", "hlo_stats"][..])) {
        let (table, folder) = (Table::named(name), tempfile::tempdir().unwrap());
        let row = |number: &Option<i64>| {
            let cells = table.columns.iter().map(|column| match (number.or(column.required.then_some(0)), column.kind) {
                (None, _) => Cell::Null,
                (Some(number), ColumnType::Bool) => (number % 3 == 0).into(),
                (Some(number), ColumnType::Int32) => (number & i64::from(i32::MAX)).into(),
                (Some(number), ColumnType::Double) => (number as f64).into(),
                (Some(number), ColumnType::String) => format!("é{number}").into(),
                (Some(number), _) => number.into(),
            });
            cells.collect::<Vec<_>>()
        };
        let names: Vec<_> = table.columns.iter().map(|column| &*column.name).collect();
        let (mut writer, mut read) = (TableWriter::new(table, Staging::at(folder.path().join("staging")).unwrap()), Vec::new());
        for number in &numbers {
            writer.push(&[&names.iter().copied().zip(row(number)).collect::<Vec<_>>()]).unwrap();
        }
        let written = writer.into_file().unwrap();
        let bytes = std::fs::read(written.path().unwrap().get()).unwrap();
        let file = OpenFile::new(Data::new(bytes.clone(), bytes.len() as u64), "test".into()).unwrap();
        let _ = file.read(&names, |batch| visit_rows(batch, &names, |cell| {
            read.push((0..names.len()).map(cell).collect::<Vec<_>>());
            Ok(ControlFlow::Continue(()))
        }));
        prop_assert!(read == numbers.iter().map(row).collect::<Vec<_>>());
    }
}
