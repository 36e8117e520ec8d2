//! What is said of an archive, or a member of one, that cannot be read.

use crate::support::space::{encode, event, host};
use crate::support::{Scratch, in_repository};

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[test]
fn each_is_rejected_with_its_own_cause() {
    let (scratch, small) = (Scratch::new(), encode([host().line("main", [event("a", 0, 1)])]));
    let parts = std::fs::read(in_repository("tests/captures/tf-continuous/host0.xplane.riegeli")).unwrap();
    let whole = tar(&[("a.xplane.riegeli", &parts), ("b.xplane.pb", &small)]);
    let mut damaged = whole.clone();
    damaged[512 + parts.len()] ^= 1;
    let members: [(_, &[u8]); 4] = [
        ("inner.xplane.pb", &whole),
        ("packed.xplane.pb", &zstd(&small)),
        ("parts.xplane.riegeli", &parts),
        ("short.xplane.riegeli", &parts[..5000]),
    ];
    scratch.write("cut.tar", &whole[..whole.len() - 1030]);
    scratch.write("cut.tar.zst", &zstd(&whole[..whole.len() - 1024]));
    scratch.write("damaged.tar", &damaged);
    scratch.write("mixed.tar.zst", &zstd(&tar(&members)));
    let outcome = scratch.run(&["ingest", "cut.tar", "cut.tar.zst", "damaged.tar", "mixed.tar.zst"]);
    let causes = [
        "cut.tar: cut off",
        "cut.tar.zst: cut off",
        "damaged.tar: a damaged archive",
        "inner.xplane.pb: an archive, not an XSpace",
        "short.xplane.riegeli: cut off",
    ];
    assert!(outcome.status == 3 && causes.iter().all(|cause| outcome.stderr.contains(cause)), "{}", outcome.stderr);
    assert_eq!(scratch.rows("hosts host,event_count --sort host"), ["packed,1", "parts,468"]);
}
