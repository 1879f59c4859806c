//! A bounds-checked reader over however much of a frame has arrived.

/// Real structs carry at most a handful of tags. The limit keeps re-parsing a split unit cheap.
pub(super) const MAX_TAGS: u32 = 64;

/// Why parsing cannot go on with the bytes at hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The current unit needs at least this many more bytes.
    Short(usize),
    /// This many more bytes are opaque; parsing resumes after them.
    Skip(usize),
    Corrupt,
    TooLarge,
}

pub type Parse<T> = Result<T, Stop>;

/// Parsers read one small unit, record it, then [`commit`](Self::commit). After a
/// [`Stop::Short`] they are called again from the last commit, so a unit may only assign before
/// its last read, never append.
pub struct Reader<'a> {
    rest: &'a [u8],
    uncommitted: usize,
    /// Offset in the frame of the byte after `rest`.
    end: usize,
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], offset: usize) -> Self {
        Self { rest: bytes, uncommitted: bytes.len(), end: offset + bytes.len(), flexible: false }
    }

    /// Offset of the next byte, counted from the byte after the frame's size prefix.
    pub fn offset(&self) -> usize {
        self.end - self.rest.len()
    }

    #[inline]
    pub fn commit(&mut self) {
        self.uncommitted = self.rest.len();
    }

    /// How many bytes at the end of the slice lie after the last commit.
    pub fn uncommitted(&self) -> usize {
        self.uncommitted
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The bytes that `read` goes through.
    pub fn raw(&mut self, read: impl FnOnce(&mut Self) -> Parse<()>) -> Parse<&'a [u8]> {
        let before = self.rest;
        read(self)?;
        before.get(..before.len() - self.rest.len()).ok_or(Stop::Corrupt)
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Parse<&'a [u8]> {
        let (head, rest) = self.rest.split_at_checked(count).ok_or_else(|| Stop::Short(count - self.rest.len()))?;
        self.rest = rest;
        Ok(head)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Parse<&'a [u8; N]> {
        let (head, rest) = self.rest.split_first_chunk().ok_or_else(|| Stop::Short(N - self.rest.len()))?;
        self.rest = rest;
        Ok(head)
    }

    /// Takes up to `most` entries for as long as `entry` recognises them, and returns how many.
    /// `entry` gets the bytes at hand and returns what follows its own.
    #[inline]
    pub fn take_while(&mut self, most: usize, mut entry: impl FnMut(&'a [u8]) -> Option<&'a [u8]>) -> usize {
        let (mut rest, mut taken) = (self.rest, 0);
        while taken < most
            && let Some(after) = entry(rest)
        {
            (rest, taken) = (after, taken + 1);
        }
        self.rest = rest;
        self.commit();
        taken
    }

    /// Passes over `count` bytes that are never looked at, and commits.
    #[inline]
    pub fn skip_opaque(&mut self, count: usize) -> Parse<()> {
        let here = count.min(self.rest.len());
        self.take(here)?;
        self.commit();
        if here == count { Ok(()) } else { Err(Stop::Skip(count - here)) }
    }

    /// Passes over a fixed-size field that only some versions have.
    #[inline]
    pub fn pass_if(&mut self, present: bool, size: usize) -> Parse<()> {
        self.take(if present { size } else { 0 }).map(drop)
    }

    #[inline]
    pub fn i16(&mut self) -> Parse<i16> {
        self.array().copied().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Parse<i32> {
        self.array().copied().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Parse<i64> {
        self.array().copied().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn uvarint(&mut self) -> Parse<u32> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = *self.array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Stop::Corrupt)
    }

    /// The length of an array or of a bytes field. Null counts as empty.
    #[inline]
    pub fn length(&mut self) -> Parse<usize> {
        if self.flexible { Ok(self.uvarint()?.saturating_sub(1) as usize) } else { non_negative(self.i32()?) }
    }

    /// A string in the encoding of the message. Null counts as empty.
    #[inline]
    pub fn string(&mut self) -> Parse<&'a [u8]> {
        if self.flexible {
            let length = self.length()?;
            self.take(length)
        } else {
            self.classic_string()
        }
    }

    pub fn classic_string(&mut self) -> Parse<&'a [u8]> {
        let length = non_negative(self.i16()?.into())?;
        self.take(length)
    }

    pub fn i32_array(&mut self) -> Parse<impl Iterator<Item = i32> + use<'a>> {
        let size = self.length()?.checked_mul(4).ok_or(Stop::Corrupt)?;
        Ok(self.take(size)?.as_chunks().0.iter().copied().map(i32::from_be_bytes))
    }

    #[inline]
    pub fn skip_tags(&mut self) -> Parse<()> {
        self.tags(|_, _, _| Ok(()))
    }

    /// Visits each tagged field with its tag, the offset of its size, and a reader of its data.
    #[inline]
    pub fn tags(&mut self, mut visit: impl FnMut(u32, usize, &mut Reader<'a>) -> Parse<()>) -> Parse<()> {
        if !self.flexible {
            return Ok(());
        }
        let count = self.uvarint()?;
        if count > MAX_TAGS {
            return Err(Stop::Corrupt);
        }
        for _ in 0..count {
            let tag = self.uvarint()?;
            let size_offset = self.offset();
            let size = self.uvarint()? as usize;
            let offset = self.offset();
            let mut data = Reader::new(self.take(size)?, offset);
            data.flexible = true;
            // The data is all here, so running short of it means that the field lies.
            visit(tag, size_offset, &mut data).map_err(|_| Stop::Corrupt)?;
        }
        Ok(())
    }
}

#[inline]
fn non_negative(length: i32) -> Parse<usize> {
    if length == -1 { Ok(0) } else { usize::try_from(length).map_err(|_| Stop::Corrupt) }
}
