//! Hands archived WAL to a recovering server, one segment at a time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::stat::Mode;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::logs::Segment;
use super::timelines;
use crate::engine::Result;
use crate::engine::recovery::Replay;
use crate::protocol::Position;
use crate::util::remove_path;

/// The server asks us for each file through two pipes, with nothing but the shell's own commands.
pub(super) const RESTORE_COMMAND: &str = r#"echo %f %p >"$PIPES/wanted" && read code <"$PIPES/answer" && exit $code"#;

/// Answers `RESTORE_COMMAND`.
pub(super) struct Supplier<'a> {
    replay: Replay<'a>,
    data: PathBuf,
    wanted: BufReader<pipe::Receiver>,
    answer: pipe::Sender,
    /// That of the primary which archived the last piece that is needed, unless it is the first of all.
    pub timeline: Option<u32>,
    histories: BTreeMap<String, Vec<u8>>,
    /// The piece at hand, and its directory.
    fetched: Option<(usize, PathBuf)>,
    /// The piece that the server has just been given.
    given: Option<usize>,
}

impl<'a> Supplier<'a> {
    pub async fn open(replay: Replay<'a>, data: &Path, pipes: &Path) -> Result<Self> {
        let (wanted, answer) = (pipes.join("wanted"), pipes.join("answer"));
        for path in [&wanted, &answer] {
            remove_path(path)?;
            nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR).map_err(io::Error::from)?;
        }
        let last = replay.last;
        let directory = (replay.fetch)(last).await?;
        let newest = timelines::in_directory(&directory)?.pop();
        let mut histories = BTreeMap::new();
        if let Some((number, path)) = &newest {
            histories.insert(timelines::file_name(*number), fs::read(path)?);
        }
        Ok(Self {
            wanted: BufReader::new(pipe::OpenOptions::new().read_write(true).open_receiver(wanted)?),
            answer: pipe::OpenOptions::new().read_write(true).open_sender(answer)?,
            timeline: newest.map(|(number, _)| number),
            histories,
            fetched: Some((last, directory)),
            given: None,
            data: data.into(),
            replay,
        })
    }

    /// It stops only between two fetches, so that none goes on writing afterwards.
    pub async fn serve(&mut self, mut stop: oneshot::Receiver<()>) -> Result<()> {
        loop {
            let mut line = String::new();
            tokio::select! {
                read = self.wanted.read_line(&mut line) => read?,
                _ = &mut stop => return Ok(()),
            };
            let (name, path) = line.trim().split_once(' ').unwrap_or_default();
            let found = self.supply(name, &self.data.join(path)).await?;
            self.answer.write_all(if found { b"0\n" } else { b"1\n" }).await?;
            self.read_ahead().await;
        }
    }

    /// Fetches the next piece while the server replays. A failure shows when the server asks for that piece.
    async fn read_ahead(&mut self) {
        if let Some(next) = self.given.take().map(|index| index + 1).filter(|next| *next <= self.replay.last) {
            self.fetched = (self.replay.fetch)(next).await.ok().map(|directory| (next, directory));
        }
    }

    async fn supply(&mut self, name: &str, into: &Path) -> Result<bool> {
        if let Some(history) = self.histories.get(name) {
            fs::write(into, history)?;
            return Ok(true);
        }
        // Each piece is one segment.
        let holds = |span: &std::ops::Range<Position>| {
            Segment::parse(name).is_some_and(|segment| segment.start(span.end.0 - span.start.0) == span.start)
        };
        let Some(index) = (self.replay.first..self.replay.spans.len()).find(|index| holds(&self.replay.spans[*index]))
        else {
            return Ok(false);
        };
        let directory = match self.fetched.take() {
            Some((at_hand, directory)) if at_hand == index => directory,
            _ => match (self.replay.fetch)(index).await {
                // The server reads ahead of what it replays. If it did need this piece, it would say so and stop.
                Err(_) if index > self.replay.last => return Ok(false),
                fetched => fetched?,
            },
        };
        let file = directory.join(name);
        if !file.try_exists()? {
            // It is of another timeline, for which the server asks next.
            self.fetched = Some((index, directory));
            return Ok(false);
        }
        fs::rename(file, into)?;
        self.given = Some(index);
        Ok(true)
    }
}
