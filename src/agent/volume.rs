//! A member's volume: its data directory, and the file that says who it is and what it was last told.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Error;
use super::machine::{Conversion, DataFormat};
use crate::engine::Paths;
use crate::engine::process::kill_strays;
use crate::protocol::{Assignment, Attempt, Disk, Gap, MemberId, Ordinal, UnknownFields};
use crate::util::{remove_path, rename_durably, size_of_tree, write_atomically};

const FORMAT: u32 = 1;

/// The contents of `member.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub format: u32,
    pub id: MemberId,
    pub ordinal: Ordinal,
    /// The engine and major version that made the data, such as `postgresql 17`.
    #[serde(default)]
    pub series: Option<String>,
    /// The version of the last server that was started on the data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// What the image sorted text with when the member last admitted clients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collator: Option<String>,
    /// `data` is being rewound or removed, and is worth nothing if that is cut short.
    #[serde(default)]
    pub spoiled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversion: Option<Conversion>,
    /// That of the converted data, once it is whole. When `series` is the same, it is taking the old data's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converted_series: Option<String>,
    /// See `protocol::Gap`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// The data holds commits that a rolled-back primary has lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
    #[serde(default)]
    pub assignment: Option<Assignment>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// A volume's bytes, as df counts them: what is reserved for root is neither used nor free.
pub struct Space {
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

impl Space {
    pub fn of(paths: &Paths) -> io::Result<Self> {
        let space = nix::sys::statvfs::statvfs(&paths.volume)?;
        let blocks = [space.blocks(), space.blocks().saturating_sub(space.blocks_free()), space.blocks_available()];
        let [total, used, free] = blocks.map(|count| count.saturating_mul(space.fragment_size()));
        Ok(Self { total, used, free })
    }
}

pub fn disk(paths: &Paths) -> Option<Disk> {
    let Space { total, used, free } = Space::of(paths).ok()?;
    Some(Disk {
        bytes: total,
        used_percent: used.saturating_mul(100).checked_div(used + free)?.try_into().ok()?,
        free_bytes: free.checked_ilog2().map_or(0, |power| 1 << power),
    })
}

pub struct Volume {
    paths: Paths,
    pub stored: Stored,
    /// Keeps a second agent off the volume, such as that of a pod which was force-deleted.
    _lock: File,
}

impl Volume {
    pub fn open(paths: &Paths, ordinal: Ordinal) -> Result<Self, Error> {
        let lock = File::create(paths.volume.join("lock"))?;
        lock.try_lock().map_err(|_| Error::VolumeInUse)?;
        let fresh = Stored {
            format: FORMAT,
            id: MemberId(rand::random()),
            ordinal,
            series: None,
            version: None,
            collator: None,
            spoiled: false,
            conversion: None,
            converted_series: None,
            gaps: Vec::new(),
            set_aside: false,
            assignment: None,
            unknown: UnknownFields::new(),
        };
        let stored = match fs::read(file(paths)) {
            Ok(json) => serde_json::from_slice::<Stored>(&json).map_err(Error::MemberFile)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => fresh.clone(),
            Err(error) => return Err(error.into()),
        };
        if stored.format > FORMAT {
            return Err(Error::NewerFormat(stored.format));
        }
        let mut volume = Self { paths: paths.clone(), stored, _lock: lock };
        volume.finish_adoption()?;
        // A copy of another pod's volume must not answer for that member, nor a volume whose data was removed.
        if volume.stored.ordinal != ordinal || (volume.stored.series.is_some() && !data_may_exist(paths)) {
            volume.stored = Stored { id: fresh.id, ordinal, ..volume.stored };
        }
        volume.tidy()?;
        volume.save(|_| {})?;
        Ok(volume)
    }

    pub fn has_data(&self) -> bool {
        !self.stored.spoiled && (data_may_exist(&self.paths) || self.is_adopting())
    }

    pub fn format(&self) -> DataFormat {
        let series = self.stored.series.as_ref().and_then(|series| series.rsplit(' ').next()).map(String::from);
        DataFormat { series, conversion: self.stored.conversion }
    }

    pub fn save(&mut self, edit: impl FnOnce(&mut Stored)) -> io::Result<()> {
        let mut stored = self.stored.clone();
        edit(&mut stored);
        let json = serde_json::to_vec_pretty(&stored)?;
        // A full volume must still let the agent start, so what is already there isn't written again.
        if fs::read(file(&self.paths)).ok().as_ref() != Some(&json) {
            write_atomically(&file(&self.paths), json)?;
        }
        self.stored = stored;
        Ok(())
    }

    /// Removes what a build left unfinished.
    pub fn tidy(&mut self) -> io::Result<()> {
        for directory in [self.paths.staging(), self.paths.scratch()] {
            kill_strays(&directory);
            remove_path(&directory)?;
        }
        if self.stored.spoiled {
            kill_strays(&self.paths.data());
            remove_path(&self.paths.data())?;
            remove_path(&self.handover())?;
        }
        if !data_may_exist(&self.paths) {
            self.save(|stored| (stored.spoiled, stored.series) = (false, None))?;
        }
        Ok(())
    }

    /// Gives up the data. From here on this is another member, which has promised nothing.
    pub fn spoil(&mut self) -> io::Result<()> {
        self.save(|stored| (stored.id, stored.spoiled) = (MemberId(rand::random()), true))
    }

    /// The data is gone, so this is another member. Nothing is removed, in case a person only moved it aside.
    pub fn disown(&mut self) -> io::Result<()> {
        self.stored.id = MemberId(rand::random());
        self.save(|_| {})
    }

    /// Makes the staged directory the data, in place of any that is there.
    pub fn adopt_staged(&mut self, series: String) -> io::Result<()> {
        if data_may_exist(&self.paths) {
            self.spoil()?;
            remove_path(&self.paths.data())?;
        }
        remove_path(&self.handover())?;
        self.save(|stored| (stored.spoiled, stored.series, stored.version) = (false, Some(series), None))?;
        rename_durably(&self.paths.staging(), &self.paths.data())
    }

    /// The note comes first: from then on, the old data may need `Convert::undo_conversion`.
    pub fn begin_conversion(&mut self, attempt: Attempt) -> io::Result<()> {
        self.save(|stored| stored.conversion = Some(Conversion { attempt, is_whole: false }))?;
        remove_path(&self.paths.upgrade())?;
        fs::create_dir(self.paths.upgrade())
    }

    pub fn drop_converted(&mut self) -> io::Result<()> {
        self.finish_adoption()?;
        remove_path(&self.paths.upgrade())?;
        self.save(|stored| (stored.conversion, stored.converted_series) = (None, None))
    }

    pub fn adopt_converted(&mut self) -> io::Result<()> {
        self.save(|stored| (stored.series, stored.version) = (stored.converted_series.clone(), None))?;
        self.finish_adoption()
    }

    fn is_adopting(&self) -> bool {
        self.stored.converted_series.is_some() && self.stored.converted_series == self.stored.series
    }

    /// It takes two renames, and a crash may come between them.
    fn finish_adoption(&mut self) -> io::Result<()> {
        let (data, converted, upgrade) = (self.paths.data(), self.paths.converted(), self.paths.upgrade());
        if self.is_adopting() {
            if converted.try_exists()? && data.try_exists()? {
                rename_durably(&data, &upgrade.join("old"))?;
            }
            if converted.try_exists()? {
                rename_durably(&converted, &data)?;
            }
            self.save(|stored| (stored.conversion, stored.converted_series) = (None, None))?;
        }
        // Clients are waiting, and the old data has as many files as the new.
        if self.stored.conversion.is_none() && upgrade.try_exists()? {
            std::thread::spawn(move || {
                remove_path(&upgrade).inspect_err(|error| tracing::warn!("can't remove the old data: {error}"))
            });
        }
        Ok(())
    }

    /// Whether a second copy of the data would fit, with room to spare.
    pub fn fits_second_copy(&self) -> io::Result<bool> {
        Ok(Space::of(&self.paths)?.free > size_of_tree(&self.paths.data())?.saturating_mul(2))
    }

    fn handover(&self) -> PathBuf {
        self.paths.volume.join("data.handover")
    }

    /// After a change of the pod's user the files are open to its group, but PostgreSQL must own their directory.
    /// So they move into a new one. If that is cut short, they first move back.
    fn take_over(&self) -> io::Result<()> {
        let (data, handover) = (self.paths.data(), self.handover());
        let move_all = |from: &Path, to: &Path| {
            let entries = fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()?;
            entries.iter().try_for_each(|entry| rename_durably(&entry.path(), &to.join(entry.file_name())))
        };
        if handover.try_exists()? {
            move_all(&handover, &data)?;
            fs::remove_dir(&handover)?;
        }
        if fs::metadata(&data)?.uid() == nix::unistd::geteuid().as_raw() {
            return Ok(());
        }
        fs::create_dir(&handover)?;
        move_all(&data, &handover)?;
        rename_durably(&handover, &data)
    }

    /// Readies the data directory for its server.
    pub fn prepare_start(&self) -> io::Result<()> {
        kill_strays(&self.paths.data());
        self.take_over()?;
        // The kubelet may have opened it to the pod's group, which PostgreSQL refuses.
        fs::set_permissions(self.paths.data(), fs::Permissions::from_mode(0o700))
    }
}

/// A disk that doesn't answer is not an empty one.
fn data_may_exist(paths: &Paths) -> bool {
    paths.data().try_exists().unwrap_or(true)
}

fn file(paths: &Paths) -> PathBuf {
    paths.volume.join("member.json")
}
