//! The profiles in an archive, as sources. The archive is opened once, when one of them is first read.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::archive::{self, Member};
use super::layout::is_profile_name;
use super::store::Stamp;
use super::{Layout, Origin, Source};
use crate::error::{Error, Result};
use crate::xspace::Data;

pub(super) struct Archive {
    pub file: Source,
    members: OnceLock<Result<BTreeMap<String, Member>>>,
}

fn by_name(stored: &Data) -> Result<BTreeMap<String, Member>> {
    Ok(archive::members(stored, is_profile_name)?.into_iter().map(|member| (member.name.clone(), member)).collect())
}

impl Archive {
    pub fn unopened(file: Source) -> Self {
        Self { file, members: OnceLock::new() }
    }

    pub fn member(&self, name: &str) -> Result<Data> {
        let members = self.members.get_or_init(|| by_name(&self.file.stored()?)).as_ref().map_err(Error::clone)?;
        let member = members.get(name).ok_or_else(Error::still_changing)?;
        member.data.clone().map_err(|reason| Error::BadInput(reason.into()))
    }
}

impl Source {
    /// The archive that holds it.
    pub fn archive(&self) -> Option<&Source> {
        if let Origin::Member(archive, _) = &self.origin { Some(&archive.file) } else { None }
    }

    /// As [`Self::known_members`] takes it.
    pub fn as_member(&self) -> Option<(String, u64, i64)> {
        let Origin::Member(_, name) = &self.origin else { return None };
        Some((name.clone(), self.stamp.size, self.stamp.modified_unix_ns))
    }

    pub(super) fn members(&self, stored: &Data, layout: &Layout) -> Result<Vec<Source>> {
        let members = by_name(stored)?;
        let size = |member: &Member| member.data.as_ref().map_or(0, |data| data.size);
        let known: Vec<_> =
            members.values().map(|member| (member.name.clone(), size(member), member.modified_unix_ns)).collect();
        Ok(self.sources_in(Ok(members).into(), &known, layout))
    }

    /// From each one's name, size and modification time, without opening the archive.
    pub fn known_members(&self, known: &[(String, u64, i64)], layout: &Layout) -> Vec<Source> {
        self.sources_in(OnceLock::new(), known, layout)
    }

    fn sources_in(
        &self,
        members: OnceLock<Result<BTreeMap<String, Member>>>,
        known: &[(String, u64, i64)],
        layout: &Layout,
    ) -> Vec<Source> {
        let archive = Arc::new(Archive { file: self.clone(), members });
        let source = |(name, size, modified_unix_ns): &(String, u64, i64)| {
            // A member's own time is too coarse to show a change.
            let stamp = Stamp { size: *size, version: self.stamp.version.clone(), modified_unix_ns: *modified_unix_ns };
            Source::new(self.path.join(name), stamp, Origin::Member(archive.clone(), name.clone()), layout)
        };
        known.iter().map(source).collect()
    }
}
