//! One topic's partitions, by their numbers. Kafka numbers them from 0 with no gaps, so they need no keys.

#[derive(Debug)]
pub struct Slots<T>(Vec<Option<T>>);

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Slots<T> {
    /// With those that are known only to exist, because a higher one does.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, number: i32) -> Option<&T> {
        self.0.get(usize::try_from(number).ok()?)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, number: i32) -> Option<&mut T> {
        self.0.get_mut(usize::try_from(number).ok()?)?.as_mut()
    }

    /// By how many `count` would grow to hold it. No room is enough for a negative number.
    pub fn lacking_for(&self, number: i32) -> usize {
        usize::try_from(number).map_or(usize::MAX, |index| (index + 1).saturating_sub(self.count()))
    }

    /// Check `lacking_for` against a limit first, as the number comes from outside.
    pub fn get_or_add(&mut self, number: i32) -> Option<&mut T>
    where
        T: Default,
    {
        let index = usize::try_from(number).ok()?;
        if index >= self.0.capacity() {
            // Doubling would leave a quarter of a large cluster's room unused.
            self.0.reserve_exact(self.lacking_for(number).max(self.count() / 8));
        }
        self.0.resize_with(self.count().max(index + 1), || None);
        Some(self.0.get_mut(index)?.get_or_insert_default())
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, &T)> {
        (0..).zip(&self.0).filter_map(|(number, slot)| Some((number, slot.as_ref()?)))
    }

    /// `None` if `convert` is for any.
    pub fn try_map<U>(&self, mut convert: impl FnMut(&T) -> Option<U>) -> Option<Slots<U>> {
        let mut converted = Vec::with_capacity(self.count());
        for slot in &self.0 {
            converted.push(if let Some(value) = slot { Some(convert(value)?) } else { None });
        }
        Some(Slots(converted))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }
}
