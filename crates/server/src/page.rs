//! Pages of the lists that the server makes itself.

use mwa_protocol::{Problem, limits};
use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Page {
    #[param(minimum = 1)]
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

impl Page {
    /// This page of `items` in the order of their unique keys, and the cursor of the next.
    pub(crate) fn cut<T>(
        &self,
        mut items: Vec<T>,
        key: impl Fn(&T) -> String,
    ) -> Result<(Vec<T>, Option<String>), Problem> {
        let limit = self.limit.unwrap_or(limits::DEFAULT_PAGE).min(limits::LONGEST_PAGE);
        if limit == 0 {
            return Err(Problem::invalid("limit must be at least 1"));
        }
        if let Some(cursor) = &self.cursor {
            items.retain(|item| key(item) > *cursor);
        }
        items.sort_by_cached_key(&key);
        let next = (items.len() > limit).then(|| key(&items[limit - 1]));
        items.truncate(limit);
        Ok((items, next))
    }
}
